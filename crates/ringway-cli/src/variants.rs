//! Carries a user's nodes and settings over to another scheme.

use std::collections::HashMap;

use ringway::{Group, Node, Placement, Scheme, Topology, TopologyBuilder};

/// Starts a topology with no nodes or groups, and with `topology`'s access settings, and perhaps its tag.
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

/// The same node without its slots and its id, and without its name unless `keep_name`.
pub fn plain_node(node: &Node, keep_name: bool) -> Node {
    let plain = match node.address() {
        Some(address) if keep_name && node.is_named() => {
            Node::new(node.name()).with_address(address)
        }
        Some(address) => Node::unnamed(address),
        None => {
            node.sentinel_name().into_iter().fold(Node::new(node.name()), Node::with_sentinel_name)
        }
    };
    node.zone().into_iter().fold(plain.with_weight(node.weight()), Node::with_zone)
}

/// The same topology with every key spread.
pub fn without_groups(topology: &Topology) -> Topology {
    let mut plain = topology.clone();
    plain.set_groups([], [""; 0]).expect("there is nothing to refuse");
    plain
}

/// `variant` with the groups of `given`. It has the same nodes in order, perhaps by other names.
pub fn with_groups_of(given: &Topology, variant: &Topology) -> Result<Topology, ringway::Error> {
    let names =
        given.nodes().iter().zip(variant.nodes()).map(|(old, new)| (old.name(), new.name()));
    let names: HashMap<_, _> = names.collect();
    let repinned = |group: &Group| match group.node() {
        Some(node) => group.clone().with_node(names[node]),
        None => group.clone(),
    };
    let mut grouped = variant.clone();
    grouped.set_groups(given.groups().iter().map(repinned), given.spread())?;
    Ok(grouped)
}

/// Tells the keys that the scheme places from those of groups, and is cheap to build.
pub fn spread_filter(topology: &Topology) -> impl Fn(&[u8]) -> bool + use<> {
    let unpinned = |group: &Group| Group::new(group.name()).with_prefixes(group.prefixes());
    let builder = Topology::builder().groups(topology.groups().iter().map(unpinned));
    let prefixes = builder.spread(topology.spread()).build().and_then(|it| Placement::new(&it));
    let prefixes = prefixes.expect("the groups were checked, and there are no nodes");
    move |key| prefixes.group(key).is_none()
}
