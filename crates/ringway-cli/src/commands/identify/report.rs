use std::collections::{BTreeMap, HashSet};
use std::fmt;

use ringway::Topology;

use super::sample::Sample;
use super::score::Scored;
use super::{separate, slot_map};
use crate::failure::{Failure, Result};
use crate::output::{Table, counted, percent, wrapped};
use crate::variants::with_groups_of;

const RANKED: usize = 10;
const PRINTED: usize = 5;
/// More rivals than this mean that the sample is far too small for it to matter which.
const MOST_RIVALS: usize = 40;
/// Strays can by luck favour a wrong candidate, but hardly by more keys than this.
const LUCKY_KEYS: usize = 2;

#[derive(serde::Serialize)]
pub struct Report {
    /// `one`, `several` or `none`.
    verdict: &'static str,
    pub topology: Option<String>,
    keys: usize,
    ranking: Vec<Ranked>,
    separating_keys: Vec<String>,
    notes: Vec<String>,
}

#[derive(serde::Serialize)]
struct Ranked {
    scheme: &'static str,
    options: BTreeMap<&'static str, String>,
    nodes: &'static str,
    agreement: f64,
}

impl Report {
    /// `scored` has the best first. The winner gets the groups of `given`.
    pub fn new(scored: &[Scored], sample: &Sample, given: &Topology) -> Result<Self> {
        let keys = sample.keys.len();
        // Of the readings of the nodes under one scheme and its options, only the best is listed.
        let mut listed = HashSet::new();
        let ranking =
            scored.iter().map(Ranked::new).filter(|ranked| listed.insert(ranked.to_string()));
        let ranking = ranking.take(RANKED).collect();
        let mut report = Self {
            verdict: "none",
            topology: None,
            keys,
            ranking,
            separating_keys: Vec::new(),
            notes: Vec::new(),
        };
        let mut fitting = scored.iter().filter(|scored| scored.fits);
        let Some(winner) = fitting.next() else { return Ok(report) };
        let found = with_groups_of(given, &winner.topology);
        report.topology =
            Some(found.map_err(|error| Failure::Failed(error.to_string()))?.to_string());

        let misses = |scored: &Scored| ((1.0 - scored.agreement) * keys as f64).round() as usize;
        let strays = misses(winner);
        let rivals = fitting.take_while(|rival| misses(rival) <= strays + strays.min(LUCKY_KEYS));
        report.weigh(winner, &rivals.take(MOST_RIVALS).collect::<Vec<_>>());
        if strays > 0 {
            report.notes.push(format!(
                "It disagrees on {}: strays, or a sign that a weight or an address is slightly off.",
                counted(strays, "key")
            ));
        }
        if winner.reading == slot_map::READING {
            report.notes.push("The ends of the slot ranges are guesses; import the output of CLUSTER NODES for the true ones.".to_owned());
        } else if winner.topology.option("hash_tag").is_none()
            && !sample.keys.iter().any(|key| key.contains(&b'{'))
        {
            report.notes.push(
                "No key holds a {tag}, so the sample cannot show whether the client uses tags."
                    .to_owned(),
            );
        }
        Ok(report)
    }

    fn weigh(&mut self, winner: &Scored, rivals: &[&Scored]) {
        let topologies: Vec<_> = rivals.iter().map(|rival| &rival.topology).collect();
        let separated = separate::keys(&winner.topology, &topologies);
        let alike = rivals.iter().zip(&separated).filter(|(_, keys)| keys.is_empty());
        let mut alike: Vec<_> = alike.map(|(rival, _)| rival.topology.scheme().name()).collect();
        alike.retain(|scheme| *scheme != winner.topology.scheme().name());
        alike.sort_unstable();
        alike.dedup();
        for key in separated.into_iter().flatten() {
            if !self.separating_keys.contains(&key) && self.separating_keys.len() < 12 {
                self.separating_keys.push(key);
            }
        }
        let name = Ranked::new(winner).to_string();
        if self.separating_keys.is_empty() {
            self.verdict = "one";
            self.notes.push(format!("Found: {name}."));
        } else {
            self.verdict = "several";
            self.notes.push(format!(
                "Several fit, and {name} is only the first. To separate them, store these keys through the \
                 client, and add where they land to the sample: {}",
                self.separating_keys.join(" ")
            ));
        }
        if !alike.is_empty() {
            self.notes.push(format!(
                "On these nodes a form of {} gives the same owners, though on other nodes it may \
                 not.",
                alike.join(" or ")
            ));
        }
    }
}

impl Ranked {
    fn new(scored: &Scored) -> Self {
        let (topology, scheme) = (&scored.topology, scored.topology.scheme());
        let keys = scheme.options().map(|(key, _)| key).chain(["hash_tag"]);
        Self {
            scheme: scheme.name(),
            options: keys.filter_map(|key| Some((key, topology.option(key)?.to_owned()))).collect(),
            nodes: if scored.reading.is_empty() { "as given" } else { scored.reading },
            agreement: scored.agreement,
        }
    }

    fn options_text(&self) -> String {
        self.options
            .iter()
            .map(|(key, value)| format!("{key}={value}"))
            .collect::<Vec<_>>()
            .join(" ")
    }
}

impl fmt::Display for Ranked {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(format!("{} {}", self.scheme, self.options_text()).trim_end())
    }
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let heading = format!("of {}", counted(self.keys, "key"));
        let mut table = Table::new(&["scheme", "options", "nodes"], &[&heading]);
        for ranked in self.ranking.iter().take(PRINTED) {
            let cells = [
                ranked.scheme.to_owned(),
                ranked.options_text(),
                ranked.nodes.to_owned(),
                percent(ranked.agreement),
            ];
            table.row(cells, String::new());
        }
        writeln!(f, "{table}")?;
        self.notes.iter().try_for_each(|note| writeln!(f, "{}", wrapped(note)))
    }
}
