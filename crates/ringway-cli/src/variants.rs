//! Carries a user's nodes and settings over to another scheme.

use ringway::{Node, Scheme, Topology, TopologyBuilder};

/// Starts a topology with no nodes, and with `topology`'s access settings, and perhaps its tag.
pub fn settings_under(topology: &Topology, scheme: Scheme, keep_tag: bool) -> TopologyBuilder {
    let is_general = |key: &str| match key {
        "hash_tag" => keep_tag,
        _ => topology.scheme().options().all(|(own, _)| own != key),
    };
    let general = topology.options().filter(|(key, _)| is_general(key));
    general.fold(Topology::builder().scheme(scheme), |builder, (key, value)| {
        builder.option(key, value)
    })
}

/// The same node without its slots, and without its name unless `keep_name`.
pub fn plain_node(node: &Node, keep_name: bool) -> Node {
    let plain = match node.address() {
        Some(address) if keep_name && node.is_named() => {
            Node::new(node.name()).with_address(address)
        }
        Some(address) => Node::unnamed(address),
        None => Node::new(node.name()),
    };
    node.zone().into_iter().fold(plain.with_weight(node.weight()), Node::with_zone)
}
