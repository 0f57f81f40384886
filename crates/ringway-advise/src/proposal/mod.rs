//! From the traffic and a sample of the keys to a topology.

mod choose;
mod mend;
mod warnings;
mod weights;

pub use choose::{PLENTY, Prefix, Verdict};
pub use mend::Mended;
use ringway::{Group, Node, Placement, Topology};

use crate::traffic::Keys;
use crate::{Sample, Traffic};

pub struct Advice {
    pub topology: Topology,
    /// The largest first.
    pub prefixes: Vec<Prefix>,
    pub mended: Vec<Mended>,
    /// `None` without a sample.
    pub memory: Option<Vec<NodeMemory>>,
    /// It works only on a pool of one node, as this is. So the topology is unchanged.
    pub one_node_command: Option<String>,
    pub warnings: Vec<String>,
}

/// What the keys of a node take, in bytes.
#[derive(Clone, Copy, Default)]
pub struct NodeMemory {
    pub before: f64,
    pub after: f64,
}

impl Advice {
    /// `grown` is the traffic's topology, with any new nodes after its own.
    pub fn new(
        traffic: Traffic,
        grown: &Topology,
        sample: Option<&Sample>,
    ) -> Result<Self, ringway::Error> {
        let databases = traffic.databases();
        let mut keys = traffic.keys;
        let old = keys.placement.clone();
        for sampled in sample.iter().flat_map(|sample| &sample.keys) {
            let tally = &mut keys.reach(&sampled.key).0.own;
            tally.stored_keys += sampled.keys;
            tally.stored_bytes += sampled.bytes;
        }
        let one_node_command =
            keys.one_node_command.clone().filter(|_| old.topology().nodes().len() == 1);
        if let Some(command) = &one_node_command {
            keys.tie_all(command);
        }
        let mending = mend::mend(&mut keys);
        let mut choice = choose::choose(&mut keys, &mending);
        choice.prefixes.sort_by(|a, b| {
            let by_use = b.bytes.total_cmp(&a.bytes).then(b.requests.total_cmp(&a.requests));
            by_use.then_with(|| a.prefix.cmp(&b.prefix))
        });

        let new = if one_node_command.is_some() {
            old.clone()
        } else {
            let splits = choice.prefixes.iter().any(|it| it.split_transaction.is_some());
            let databases = (databases > keys.owned_databases()).then_some(databases);
            let reshapes =
                grown.nodes().len() > old.topology().nodes().len() || !choice.spread.is_empty();
            let (groups, spread) = grouping(&keys, &mending, &choice, reshapes);
            let mut topology = with_settings(grown, databases, splits)?;
            topology.set_groups(groups, spread)?;
            let placement = Placement::new(&topology)?;
            let sample = sample.filter(|_| reshapes);
            let sizes = node_sizes(old.topology(), grown);
            sample.and_then(|it| weights::even_out(&placement, &sizes, it)).unwrap_or(placement)
        };
        let mut advice = Self {
            topology: new.topology().clone(),
            prefixes: choice.prefixes,
            mended: mending.changes,
            memory: sample.map(|sample| memory(&old, &new, sample)),
            one_node_command,
            warnings: Vec::new(),
        };
        advice.warnings = warnings::about(&advice, &keys, sample, &new);
        Ok(advice)
    }
}

/// If `reshapes`, weights may change, so every group is pinned where it is.
fn grouping(
    keys: &Keys,
    mending: &mend::Mending,
    choice: &choose::Choice,
    reshapes: bool,
) -> (Vec<Group>, Vec<String>) {
    let groups = mending.groups.iter().enumerate().map(|(place, group)| {
        let excepted = choice.excepted.iter().filter(|it| it.1 == place).map(|it| it.0.clone());
        let group = mend::with_more(group, &excepted.collect::<Vec<_>>());
        match keys.placement.locate_group(group.name()) {
            Some(node) if reshapes && group.node().is_none() => group.with_node(node.name()),
            _ => group,
        }
    });
    // One that is no longer than `key_prefix` is the same as "".
    let is_taken = |prefix: &str| {
        mending.has_taken(prefix)
            || (keys.regions[0].prefix.starts_with(prefix) && mending.has_taken(""))
    };
    let kept = keys.placement.topology().spread().iter().filter(|prefix| !is_taken(prefix));
    (groups.collect(), kept.chain(&choice.spread).cloned().collect())
}

/// It has no groups yet.
fn with_settings(
    topology: &Topology,
    databases: Option<u32>,
    splits_transactions: bool,
) -> Result<Topology, ringway::Error> {
    let mut changed = Vec::new();
    changed.extend(databases.map(|count| ("databases", count.to_string())));
    changed.extend(splits_transactions.then(|| ("split_transactions", true.to_string())));
    let is_replaced =
        |key: &str| changed.iter().any(|it| it.0 == key) || (key == "db" && databases.is_some());
    let kept = topology.options().filter(|(key, _)| !is_replaced(key));
    let options = kept.chain(changed.iter().map(|(key, value)| (*key, value.as_str())));
    let builder = Topology::builder().scheme(topology.scheme()).nodes(topology.nodes().to_vec());
    options.fold(builder, |builder, (key, value)| builder.option(key, value)).build()
}

/// How much each node should hold beside the others. Weights say so, unless they make up for groups.
fn node_sizes(old: &Topology, grown: &Topology) -> Vec<f64> {
    let has_sizes = old.groups().is_empty() && old.nodes().len() > 1;
    let size = |node: &Node| match has_sizes {
        true => node.weight(),
        false => f64::from(u8::from(grown.holds_keys(node))),
    };
    grown.nodes().iter().map(size).collect()
}

/// The nodes that the sample's numbers stand for, by their places.
fn holders(topology: &Topology) -> Vec<usize> {
    (0..topology.nodes().len()).filter(|&at| topology.holds_keys(&topology.nodes()[at])).collect()
}

fn memory(old: &Placement, new: &Placement, sample: &Sample) -> Vec<NodeMemory> {
    let (nodes, holders) = (new.topology().nodes(), holders(old.topology()));
    let mut memory = vec![NodeMemory::default(); nodes.len()];
    for sampled in &sample.keys {
        memory[holders[sampled.node]].before += sampled.bytes;
        if let Some(owner) = new.locate(&sampled.key).and_then(|it| nodes.element_offset(it)) {
            memory[owner].after += sampled.bytes;
        }
    }
    memory
}
