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
    for (_, node) in nodes {
        field("name", node.name());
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
    format!("{:016x}", hasher.digest())
}
