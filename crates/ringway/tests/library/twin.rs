//! Each scheme's rule written the slow and obvious way. It shares no code with the library.

use ringway::{Node, Topology};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use crate::support::live;

/// The failover order, zones aside.
pub fn order<'a>(topology: &'a Topology, key: &[u8]) -> Vec<&'a str> {
    let mut nodes = live(topology);
    nodes.sort_by_key(|node| node.name());
    let hash = xxh3_64(key);
    match topology.scheme().name() {
        "ring" => nodes.sort_by_cached_key(|node| {
            ring_points(topology, node).map(|point| point.wrapping_sub((hash >> 32) as u32)).min()
        }),
        other => panic!("{other} has no twin"),
    }
    nodes.into_iter().map(Node::name).collect()
}

pub fn ring_points(topology: &Topology, node: &Node) -> impl Iterator<Item = u32> + use<> {
    let count = ((milliweight(node) * number(topology, "points") + 500) / 1000).max(1);
    let seed = xxh3_64(node.name().as_bytes());
    (0..count).map(move |number| (xxh3_64_with_seed(&number.to_le_bytes(), seed) >> 32) as u32)
}

/// Sorts an order by how many earlier nodes share each node's zone.
pub fn across_zones<'a>(topology: &Topology, order: &[&'a str]) -> Vec<&'a str> {
    let zone =
        |name: &str| topology.nodes().iter().find(|node| node.name() == name).unwrap().zone();
    let mut sorted = order.to_vec();
    sorted.sort_by_key(|name| {
        let earlier = order.iter().take_while(|other| *other != name);
        earlier.filter(|other| zone(other).is_some() && zone(other) == zone(name)).count()
    });
    sorted
}

fn milliweight(node: &Node) -> u64 {
    (node.weight() * 1000.0).round() as u64
}

fn number(topology: &Topology, key: &str) -> u64 {
    topology.option(key).unwrap().parse().unwrap()
}
