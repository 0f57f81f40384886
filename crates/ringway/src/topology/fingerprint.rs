//! The fingerprint is a stored format: for a given topology it must never change.

use xxhash_rust::xxh3::Xxh3Default;

use super::Topology;
use crate::schemes::Drained;

pub(super) fn of(topology: &Topology) -> String {
    let mut hasher = Xxh3Default::new();
    // Lengths keep neighbouring fields apart, and keys let absent ones leave no trace.
    let mut field = |key: &str, value: &str| {
        hasher.update(format!("{key}={}:{value}", value.len()).as_bytes());
    };
    field("scheme", topology.scheme().name());
    for (rule, value) in topology.resolved().of_placement() {
        field(rule.key, value);
    }
    let nodes = if topology.traits().is_ordered {
        topology.live_nodes().collect()
    } else {
        topology.live_nodes_by_name()
    };
    let ids = topology.traits().has_ids.then(|| topology.ids());
    for (index, node) in nodes {
        field("name", node.name());
        ids.iter().for_each(|ids| field("id", &ids[usize::from(index)].to_string()));
        let stem = topology.scheme().rules().stem(node);
        if stem != node.name() {
            field("stem", &stem);
        }
        match node.slots() {
            Some(slots) => field("slots", slots),
            None => field("weight", &topology.weight_of(node).to_string()),
        }
        if let Some(zone) = node.zone() {
            field("zone", zone);
        }
    }
    if topology.traits().drained == Drained::Counted {
        field("nodes", &topology.nodes().len().to_string());
    }
    for prefix in sorted(topology.spread()) {
        field("spread", prefix);
    }
    let mut groups: Vec<_> = topology.groups().iter().collect();
    groups.sort_unstable_by_key(|group| group.name());
    for group in groups {
        field("group", group.name());
        for prefix in sorted(group.prefixes()) {
            field("prefix", prefix);
        }
        if let Some(node) = group.node() {
            field("pin", node);
        }
    }
    // Such a node leads its groups' failover order, so its zone decides who follows.
    let holders =
        topology.nodes().iter().filter(|node| node.is_drained() && topology.holds_keys(node));
    let mut zoned: Vec<_> = holders.filter_map(|node| Some((node.name(), node.zone()?))).collect();
    zoned.sort_unstable();
    for (name, zone) in zoned {
        field("drained", name);
        field("zone", zone);
    }
    format!("{:016x}", hasher.digest())
}

fn sorted(prefixes: &[String]) -> Vec<&String> {
    let mut prefixes: Vec<_> = prefixes.iter().collect();
    prefixes.sort_unstable();
    prefixes
}
