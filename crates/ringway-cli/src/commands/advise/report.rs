use std::fmt;

use ringway::Topology;
use ringway_advise::{Advice, PLENTY, Tie, TieKind, Verdict};
use ringway_backend::quoted_key;

use crate::output::{Table, bar, bytes, counted, percent, wrapped};

/// The rest are in the JSON.
const SHOWN_PREFIXES: usize = 30;

/// Sizes are `None` if the nodes could not be sampled.
#[derive(serde::Serialize)]
pub struct Report<'a> {
    pub requests: u64,
    pub seconds: f64,
    pub prefixes: Vec<PrefixReport<'a>>,
    nodes: Vec<NodeReport<'a>>,
    spread: &'a [String],
    groups: Vec<GroupReport<'a>>,
    databases: Option<u32>,
    split_transactions: bool,
    warnings: &'a [String],
    /// Why a setting is new, by its key.
    #[serde(skip)]
    pub settings: Vec<(&'static str, String)>,
    /// What changes in a group and why, by its name.
    #[serde(skip)]
    pub mended: Vec<(&'a str, String)>,
    #[serde(skip)]
    is_unchanged: bool,
}

#[derive(serde::Serialize)]
pub struct PrefixReport<'a> {
    pub prefix: &'a str,
    keys: Option<u64>,
    bytes: Option<u64>,
    pub seen_keys: u64,
    request_share: f64,
    spread: bool,
    pub group: Option<&'a str>,
    /// The command that keeps it from being spread.
    tied_by: Option<&'a str>,
    pub reason: Option<String>,
}

#[derive(serde::Serialize)]
struct NodeReport<'a> {
    name: &'a str,
    weight: f64,
    bytes_before: Option<u64>,
    bytes_after: Option<u64>,
}

#[derive(serde::Serialize)]
struct GroupReport<'a> {
    name: &'a str,
    prefixes: &'a [String],
    node: Option<&'a str>,
}

impl<'a> Report<'a> {
    pub fn new(advice: &'a Advice, old: &Topology, requests: u64, seconds: f64) -> Self {
        let new = &advice.topology;
        let sampled = |figure: f64| advice.memory.as_ref().map(|_| figure.round() as u64);
        let prefixes = advice.prefixes.iter().map(|it| PrefixReport {
            prefix: &it.prefix,
            keys: sampled(it.keys),
            bytes: sampled(it.bytes),
            seen_keys: it.seen_keys,
            request_share: it.requests / requests as f64,
            spread: it.verdict == Verdict::Spread,
            group: it.group.as_deref(),
            tied_by: if let Verdict::Tied(tie) = &it.verdict { Some(&tie.command) } else { None },
            reason: reason(it),
        });
        let nodes = new.nodes().iter().enumerate().map(|(place, node)| {
            let memory = advice.memory.as_ref().map(|memory| memory[place]);
            NodeReport {
                name: node.name(),
                weight: node.weight(),
                bytes_before: memory.map(|it| it.before.round() as u64),
                bytes_after: memory.map(|it| it.after.round() as u64),
            }
        });
        let groups = new.groups().iter().map(|group| GroupReport {
            name: group.name(),
            prefixes: group.prefixes(),
            node: group.node(),
        });
        Self {
            requests,
            seconds: (seconds * 1e3).round() / 1e3,
            prefixes: prefixes.collect(),
            nodes: nodes.collect(),
            spread: new.spread(),
            groups: groups.collect(),
            databases: new.option("databases").and_then(|it| it.parse().ok()),
            split_transactions: new.option("split_transactions") == Some("true"),
            warnings: &advice.warnings,
            settings: new_settings(advice, old),
            mended: advice.mended.iter().map(|it| (&*it.group, mended(it, new))).collect(),
            is_unchanged: new == old,
        }
    }

    pub fn traffic(&self) -> String {
        format!("{} in {:.0} s", counted(self.requests, "request"), self.seconds.max(1.0))
    }

    fn prefix_table(&self) -> Table {
        let mut table =
            Table::new(&["prefix", "advice"], &["keys", "size", "keys seen", "requests"]);
        for it in self.prefixes.iter().take(SHOWN_PREFIXES) {
            let advice = it.group.map_or("spread".to_owned(), |group| format!("group {group}"));
            let (keys, seen) = (it.keys.map_or("?".to_owned(), |it| it.to_string()), it.seen_keys);
            let cells = [
                label(it.prefix),
                advice,
                keys,
                size(it.bytes),
                seen.to_string(),
                percent(it.request_share),
            ];
            table.row(cells, String::new());
        }
        table
    }

    fn node_table(&self) -> Table {
        let mut table = Table::new(&["node"], &["weight", "before", "after"]);
        let largest = self.nodes.iter().filter_map(|node| node.bytes_after).max().unwrap_or(0);
        for node in &self.nodes {
            let cells = [node.name.to_owned(), node.weight.to_string()];
            let cells = cells.into_iter().chain([node.bytes_before, node.bytes_after].map(size));
            table.row(cells, bar(node.bytes_after.unwrap_or(0) as f64, largest as f64));
        }
        table
    }
}

impl fmt::Display for Report<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}", self.prefix_table())?;
        if let Some(more @ 1..) = self.prefixes.len().checked_sub(SHOWN_PREFIXES) {
            writeln!(f, "and {more} more, which --json lists")?;
        }
        let shown = self.prefixes.iter().take(SHOWN_PREFIXES);
        let reasons =
            shown.filter_map(|it| Some(format!("{}: {}", label(it.prefix), it.reason.as_ref()?)));
        let reasons: Vec<_> = reasons.collect();
        if !reasons.is_empty() {
            writeln!(f, "\nWhy these are not spread:\n  {}", reasons.join("\n  "))?;
        }
        writeln!(f, "\n{}", self.node_table())?;
        for (_, change) in self.mended.iter().chain(&self.settings) {
            writeln!(f, "{}\n", wrapped(change))?;
        }
        let caveat = format!(
            "{}This advice covers only the traffic seen: {}. A job that did not run then may use \
             other keys together, so check the spread prefixes against what you know of the \
             application.",
            if self.is_unchanged { "The topology stays as it is. " } else { "" },
            self.traffic()
        );
        writeln!(f, "{}", wrapped(&caveat))
    }
}

fn size(count: Option<u64>) -> String {
    count.map_or("?".to_owned(), |count| bytes(count as f64))
}

pub fn label(prefix: &str) -> String {
    if prefix.is_empty() { "the rest".to_owned() } else { quoted_key(prefix.as_bytes()) }
}

fn reason(prefix: &ringway_advise::Prefix) -> Option<String> {
    Some(match &prefix.verdict {
        Verdict::Spread => return None,
        Verdict::Tied(tie) => describe(tie),
        Verdict::TooFew => {
            format!(
                "the traffic had only {}, and at least {PLENTY} are needed to judge",
                counted(prefix.seen_keys, "key")
            )
        }
        Verdict::Unseen => "the traffic had none of these keys".to_owned(),
        Verdict::NoPrefix => "these keys have no prefix of their own".to_owned(),
        Verdict::Grouped => "the topology puts it in a group".to_owned(),
    })
}

fn describe(Tie { command, kind, keys }: &Tie) -> String {
    let keys: Vec<_> = keys.iter().map(|key| quoted_key(key)).collect();
    let [first, last] = [keys.first(), keys.last()].map(|key| key.map_or("", String::as_str));
    match kind {
        TieKind::Together | TieKind::Splittable => format!("{command} uses {first} with {last}"),
        TieKind::UnusedTag => {
            format!(
                "{command} uses {first} with {last}; hash_tag = \"{{}}\" would keep those together"
            )
        }
        TieKind::Tagged => {
            format!("{command} uses {first} with {last}, so they cannot both be spread")
        }
        TieKind::Undeclared => format!("{command} declares {first}, and its script touches {last}"),
        TieKind::NoneDeclared => {
            format!("{command} declares no key, and its script touches {last}")
        }
        TieKind::MayMakeUp => {
            format!("{command} declares {first}, and its script may build other key names")
        }
        TieKind::Pattern => format!("{command} may use any key that starts with {last}"),
        TieKind::UnknownCommand => {
            format!("{command} may use one of these keys, and its key arguments are unknown")
        }
        TieKind::WholeServer => format!("{command} works only on a pool of one node"),
    }
}

fn mended(mended: &ringway_advise::Mended, new: &Topology) -> String {
    let group = new.groups().iter().find(|group| group.name() == mended.group);
    let node = group.and_then(|it| it.node()).map(|it| format!(" on {it}")).unwrap_or_default();
    let prefixes: Vec<_> = mended.prefixes.iter().map(|prefix| label(prefix)).collect();
    let change = match prefixes.is_empty() {
        true => format!("will be{node}"),
        false => format!("takes {}{node}", prefixes.join(", ")),
    };
    let cause = mended.tie.as_ref().map(|tie| format!(", because {}", describe(tie)));
    format!("The group {:?} {change}{}.", mended.group, cause.unwrap_or_default())
}

fn new_settings(advice: &Advice, old: &Topology) -> Vec<(&'static str, String)> {
    let is_new = |key| advice.topology.option(key).filter(|&value| old.option(key) != Some(value));
    let databases = is_new("databases").map(|count| {
        format!("The new topology sets databases = {count}, to cover the highest database that the traffic used.")
    });
    let split = advice.prefixes.iter().find_map(|it| it.split_transaction.as_ref());
    let split = split.filter(|_| is_new("split_transactions").is_some()).map(|tie| {
        format!(
            "The new topology sets split_transactions, because {}. Such a transaction of plain \
             reads and writes is then atomic on each node only: a reader may see it half done, \
             and a failure may leave it half done. Where that matters, move the prefix from \
             `spread` to a group.",
            describe(tie)
        )
    });
    let settings = [("databases", databases), ("split_transactions", split)];
    settings.into_iter().filter_map(|(key, text)| Some((key, text?))).collect()
}
