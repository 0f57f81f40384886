//! The fingerprint is a stored format: for a given topology it must never change.

use xxhash_rust::xxh3::Xxh3Default;

use super::Topology;

pub(super) fn of(topology: &Topology) -> String {
    let mut hasher = Xxh3Default::new();
    // Lengths keep neighbouring fields apart, and keys let absent ones leave no trace.
    let mut field = |key: &str, value: &str| {
        hasher.update(format!("{key}={}:{value}", value.len()).as_bytes());
    };
    field("scheme", topology.scheme().name());
    for (rule, value) in topology.options().of_placement() {
        field(rule.key, value);
    }
    let nodes = if topology.scheme().rules().is_ordered() {
        topology.live_nodes().collect()
    } else {
        topology.live_nodes_by_name()
    };
    for (_, node) in nodes {
        field("name", node.name());
        match node.slots() {
            Some(slots) => field("slots", slots),
            None => field("weight", &node.milliweight().to_string()),
        }
        if let Some(zone) = node.zone() {
            field("zone", zone);
        }
    }
    format!("{:016x}", hasher.digest())
}
