use std::collections::{HashMap, HashSet};
use std::fmt;

use ringway::{Placement, Plan, Scheme, Topology};

use super::groups::{Groups, both_spread_some_key};
use crate::figures::{live_nodes, modulo_share, untouched_share};
use crate::output::{Table, bar, bytes, counted, percent};

/// The table lists this many flows; JSON has them all.
const LISTED_FLOWS: usize = 20;

#[derive(serde::Serialize)]
pub struct Report<'a> {
    pub moved_share: f64,
    pub minimum_share: f64,
    pub modulo_share: f64,
    pub untouched_share: f64,
    pub exact: bool,
    pub keys: Option<u64>,
    pub moved_keys: Option<u64>,
    pub bytes: Option<u64>,
    pub moved_bytes: Option<u64>,
    pub flows: Vec<Flow<'a>>,
    pub groups: Groups<'a>,
    pub warnings: Vec<String>,
    #[serde(skip)]
    has_spread_keys: bool,
    #[serde(skip)]
    weighted: bool,
}

#[derive(serde::Serialize)]
pub struct Flow<'a> {
    pub from: &'a str,
    pub to: &'a str,
    pub share: f64,
    pub keys: Option<u64>,
    pub bytes: Option<u64>,
}

/// The sizes that a scan found.
#[derive(Default)]
pub struct Bytes {
    total: u64,
    moved: HashMap<(String, String), u64>,
}

impl Bytes {
    pub fn add(&mut self, from: &str, to: &str, bytes: u64) {
        self.total += bytes;
        if from != to {
            *self.moved.entry((from.to_owned(), to.to_owned())).or_default() += bytes;
        }
    }
}

impl<'a> Report<'a> {
    pub fn new(old: &Placement, new: &Placement, plan: &'a Plan, bytes: Option<&Bytes>) -> Self {
        let (before, after) = (old.topology(), new.topology());
        let keys_of = |share: f64| plan.keys().map(|keys| (share * keys as f64).round() as u64);
        let flows = plan.flows().iter().map(|flow| Flow {
            from: flow.from(),
            to: flow.to(),
            share: flow.share(),
            keys: keys_of(flow.share()),
            bytes: bytes.and_then(|bytes| {
                bytes.moved.get(&(flow.from().to_owned(), flow.to().to_owned())).copied()
            }),
        });
        let mut warnings = new.warnings();
        warnings.extend(readdressed(before, after));
        warnings.extend(renumbered(before, after, plan));
        if before.option("hash_tag") != after.option("hash_tag") {
            warnings.push("the hash tag changes, so keys that contain a tag may move too; pass your own keys with --keys to count them".to_owned());
        }
        Self {
            moved_share: plan.moved_share(),
            minimum_share: plan.minimum_share(),
            modulo_share: modulo_share(before, after),
            untouched_share: untouched_share(before, after, plan),
            exact: plan.is_exact(),
            keys: plan.keys(),
            moved_keys: keys_of(plan.moved_share()),
            bytes: bytes.map(|bytes| bytes.total),
            moved_bytes: bytes.map(|bytes| bytes.moved.values().sum()),
            flows: flows.collect(),
            groups: Groups::new(plan),
            warnings,
            has_spread_keys: both_spread_some_key(old, new),
            weighted: is_weighted(before) || is_weighted(after),
        }
    }

    /// How the figures were found.
    pub fn method(&self) -> String {
        match (self.keys.zip(self.moved_keys), self.exact) {
            (None, _) => "Exact: counted over every hash.".to_owned(),
            (Some((keys, moved)), true) => {
                format!("Counted on your {}: {moved} would move.", counted(keys, "key"))
            }
            (Some((keys, _)), false) => format!("Estimated: sampled on {keys} fixed keys."),
        }
    }

    /// The keys that the plan's own figures are of.
    pub fn subject(&self) -> &'static str {
        if self.groups.is_empty() || self.counts_own_keys() { "keys" } else { "spread keys" }
    }

    /// What the figures leave out, when there are groups.
    pub fn scope(&self) -> Option<&'static str> {
        let words = match (self.counts_own_keys(), self.has_spread_keys) {
            (true, _) => {
                "This plan counts the keys in groups too; the other two figures come from the \
                 weights alone."
            }
            (_, true) => {
                "Shares count only keys that are spread before and after; --keys or --scan counts groups too."
            }
            (_, false) => {
                "No key is spread both before and after, so these shares apply to no real key; \
                 use --keys or --scan."
            }
        };
        (!self.groups.is_empty()).then_some(words)
    }

    fn counts_own_keys(&self) -> bool {
        self.exact && self.keys.is_some()
    }

    pub fn headline(&self) -> [(&'static str, f64); 3] {
        let modulo = if self.weighted { "hash % n, which has no weights" } else { "hash % n" };
        [
            ("this plan", self.moved_share),
            ("least possible", self.minimum_share),
            (modulo, self.modulo_share),
        ]
    }

    fn flow_table(&self) -> Table {
        let own_keys = self.counts_own_keys();
        let mut table =
            Table::new(&["from", "to"], if own_keys { &["keys", "share"] } else { &["share"] });
        for flow in self.flows.iter().take(LISTED_FLOWS) {
            let keys = flow.keys.filter(|_| own_keys).map(|keys| keys.to_string());
            let cells = [flow.from, flow.to].map(str::to_owned).into_iter().chain(keys);
            table.row(cells.chain([percent(flow.share)]), bar(flow.share, self.moved_share));
        }
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut headline = Table::new(&[&format!("{} that move", self.subject())], &["share"]);
        for (label, share) in self.headline() {
            headline.row([label.to_owned(), percent(share)], bar(share, 1.0));
        }
        writeln!(f, "{headline}")?;
        if !self.flows.is_empty() {
            write!(f, "{}", self.flow_table())?;
            if let Some(rest) = self.flows.get(LISTED_FLOWS..).filter(|rest| !rest.is_empty()) {
                let share = percent(rest.iter().map(|flow| flow.share).sum());
                writeln!(
                    f,
                    "and {share} in {}; --json lists all",
                    counted(rest.len(), "smaller flow")
                )?;
            }
            writeln!(f)?;
        }
        if let Some(scope) = self.scope() {
            writeln!(f, "{}\n{scope}", self.groups.table())?;
        }
        if self.untouched_share > 0.0 {
            let share = percent(self.untouched_share);
            writeln!(
                f,
                "{share} of the {} move between nodes that do not change.",
                self.subject()
            )?;
        }
        writeln!(f, "{}", self.method())?;
        if let Some((moved, total)) = self.moved_bytes.zip(self.bytes) {
            writeln!(f, "That is about {} of {}.", bytes(moved as f64), bytes(total as f64))?;
        }
        let counts_groups = self.counts_own_keys() && !self.groups.is_empty();
        if self.moved_share < self.minimum_share * 0.999 && !counts_groups {
            let cause = match self.keys {
                None => "the nodes' real shares do not match their weights exactly",
                Some(_) => "these keys do not fall on the nodes exactly by weight",
            };
            writeln!(f, "This is under {} because {cause}.", percent(self.minimum_share))?;
        }
        Ok(())
    }
}

fn is_weighted(topology: &Topology) -> bool {
    let first = live_nodes(topology).next().map(|node| node.weight());
    live_nodes(topology).any(|node| Some(node.weight()) != first)
}

/// A plan goes by names, so it says nothing of a name that changes server, or the reverse.
fn readdressed(old: &Topology, new: &Topology) -> Option<String> {
    fn addressed(topology: &Topology) -> impl Iterator<Item = (&str, &str)> {
        let holders = topology.nodes().iter().filter(|node| topology.holds_keys(node));
        holders.filter_map(|node| Some((node.name(), node.location()?)))
    }
    let address_of: HashMap<_, _> = addressed(old).collect();
    let name_at: HashMap<_, _> = addressed(old).map(|(name, address)| (address, name)).collect();
    addressed(new).find_map(|(name, address)| match (address_of.get(name), name_at.get(address)) {
        (Some(&before), _) if before != address => Some(format!(
            "{name:?} goes from {before} to {address}; its keys keep their owner, but if that is \
             another server, their data must be copied there"
        )),
        (None, Some(before)) => Some(format!(
            "{address} is {before:?} before and {name:?} after; a plan matches nodes by name, so \
             it counts keys that stay on that server as moved"
        )),
        _ => None,
    })
}

/// Jump knows nodes by their place in the list, so only its end may change cheaply.
fn renumbered(old: &Topology, new: &Topology, plan: &Plan) -> Option<String> {
    let is_jump = old.scheme() == Scheme::JUMP && new.scheme() == Scheme::JUMP;
    let stays: HashSet<_> = live_nodes(old).map(|node| node.name()).collect();
    let mut places = live_nodes(old).zip(live_nodes(new));
    let (_, shifted) = places
        .find(|(old, new)| is_jump && old.name() != new.name() && stays.contains(new.name()))?;
    Some(format!(
        "jump moves the fewest keys only when nodes join or leave at the end of the list; here \
         {:?} changes its place, so {} of the keys move instead of {}",
        shifted.name(),
        percent(plan.moved_share()),
        percent(plan.minimum_share())
    ))
}
