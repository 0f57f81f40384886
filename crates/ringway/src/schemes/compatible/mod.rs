//! Schemes that place keys exactly as another system does, faults included.

mod dalli;
mod dialect;
mod envoy;
mod go_redis;
mod groupcache;
mod haproxy;
mod libmemcached;
mod md5_tutorial;
mod memcached_clients;
mod nginx;
mod pymemcache;
mod spymemcached;
mod twemproxy;
mod uhashring;

use std::collections::HashMap;

use super::{Drained, Traits, Weights};
use crate::error::quoted;
use crate::topology::{Node, Topology};

/// What most originals have in common.
const USUAL: Traits = Traits {
    is_compatible: true,
    lacks_tags: true,
    is_ordered: true,
    weights: Weights::Whole,
    drained: Drained::LeftOut,
    ..Traits::NATIVE
};

const MEMCACHED_PORT: &str = "11211";

/// A node without an address is taken to be named after it.
fn address_of(node: &Node) -> &str {
    node.address().unwrap_or(node.name())
}

/// Splits off the port, if the address ends in a colon and digits.
fn host_and_port(address: &str) -> (&str, Option<&str>) {
    match address.rsplit_once(':') {
        Some((host, port)) if port.bytes().all(|byte| byte.is_ascii_digit()) => (host, Some(port)),
        _ => (address, None),
    }
}

/// `host:port`, or only the host on memcached's own port.
fn short_address(node: &Node) -> &str {
    match host_and_port(address_of(node)) {
        (host, Some(MEMCACHED_PORT)) => host,
        _ => address_of(node),
    }
}

/// `host:port` with the port always there and no brackets, or the path of a Unix socket.
fn full_address(node: &Node) -> String {
    let address = address_of(node).strip_prefix("unix:").unwrap_or(address_of(node));
    if address.starts_with('/') {
        return address.to_owned();
    }
    let (host, port) = host_and_port(address);
    format!("{}:{}", host.trim_matches(['[', ']']), port.unwrap_or(MEMCACHED_PORT))
}

fn whole_weight(node: &Node) -> u64 {
    node.milliweight() / 1000
}

/// Warns of two nodes with a label in common, in a scheme that runs names into numbers.
///
/// `split` takes a name and a count of digits. If the name is another with that many digits
/// attached, it returns the other, and the least number that spells those digits out.
fn colliding_labels(
    topology: &Topology,
    split: fn(&str, usize) -> Option<(&str, String)>,
) -> Vec<String> {
    let points = topology.resolved().number("points");
    let nodes: HashMap<_, _> = topology.live_nodes().map(|(_, node)| (node.name(), node)).collect();
    let is_used = |number: &str| {
        number.parse().is_ok_and(|parsed: u32| parsed < points && parsed.to_string() == number)
    };
    let collision = topology.live_nodes().find_map(|(_, node)| {
        let mut splits = (1..10).filter_map(|digits| split(node.name(), digits));
        let (other, _) =
            splits.find(|(other, number)| nodes.contains_key(other) && is_used(number))?;
        Some(format!(
            "the labels of {} and {} collide, because {} runs names into numbers; the node listed \
             later takes the points that they share",
            quoted(other),
            quoted(node.name()),
            topology.scheme()
        ))
    });
    Vec::from_iter(collision)
}
