//! What is allowed in a placement under any scheme, but probably not meant.

use std::collections::HashMap;

use crate::error::quoted;
use crate::schemes::Weights;
use crate::{Node, Placement, Topology};

pub(crate) fn of(placement: &Placement) -> Vec<String> {
    let topology = placement.topology();
    let mut warnings = of_topology(topology);
    warnings.extend(topology.scheme().rules().warnings(topology));
    warnings.extend(
        [
            starved(placement),
            unnamed(topology),
            shared_address(topology),
            partly_zoned(topology),
            hard_to_retype(topology),
            needless_spread(topology),
            unowned_keys(placement),
        ]
        .into_iter()
        .flatten(),
    );
    warnings
}

pub(crate) fn of_topology(topology: &Topology) -> Vec<String> {
    let (scheme, traits) = (topology.scheme(), topology.traits());
    let weighted =
        live(topology).filter(|node| traits.weights == Weights::Ignored && node.weight() != 1.0);
    let weights = listed(weighted)
        .map(|nodes| format!("{scheme} ignores weights here, as the original does: {nodes}"));
    let tag = topology.option("hash_tag").filter(|_| traits.lacks_tags).map(|_| {
        format!("the original {scheme} has no hash_tag, so it puts keys that hold a tag elsewhere")
    });
    let addressless =
        live(topology).filter(|node| traits.hashes_address && node.address().is_none());
    let addresses = listed(addressless).map(|nodes| {
        format!("{scheme} hashes addresses, and a name stands in where there is none: {nodes}; add the address that the original is given")
    });
    let groups = (traits.is_compatible && !topology.groups().is_empty())
        .then(|| format!("the original {scheme} has no groups, so it puts their keys elsewhere"));
    [weights, tag, addresses, groups].into_iter().flatten().collect()
}

/// Names the first few of `nodes`, or returns `None` if there are none.
fn listed<'a>(nodes: impl IntoIterator<Item = &'a Node>) -> Option<String> {
    let mut nodes = nodes.into_iter().fuse();
    let names: Vec<_> = nodes.by_ref().take(3).map(|node| quoted(node.name())).collect();
    match nodes.count() {
        0 => (!names.is_empty()).then(|| names.join(", ")),
        more => Some(format!("{} and {more} more", names.join(", "))),
    }
}

fn live(topology: &Topology) -> impl Iterator<Item = &Node> {
    topology.live_nodes().map(|(_, node)| node)
}

fn starved(placement: &Placement) -> Option<String> {
    let shares = placement.shares();
    let starved = shares.iter().filter(|share| share.share() == 0.0 && share.target() > 0.0);
    let nodes = listed(starved.map(|share| share.node()))?;
    Some(format!(
        "no key goes to {nodes}, with no points or slots that a key can reach; check the weights"
    ))
}

fn unnamed(topology: &Topology) -> Option<String> {
    // Listed slots stay with their node, whatever it is called.
    let unnamed = || live(topology).filter(|node| !node.is_named() && node.slots().is_none());
    let (nodes, first, scheme) = (listed(unnamed())?, unnamed().next()?, topology.scheme());
    let cure = if topology.traits().hashes_address {
        format!("under {scheme} a name would not prevent that")
    } else {
        format!(
            "name = {} on the first, and likewise on the others, would prevent that",
            quoted(&scheme.rules().stem(first))
        )
    };
    Some(format!("an unnamed node's keys move if its address changes: {nodes}; {cure}"))
}

fn shared_address(topology: &Topology) -> Option<String> {
    let mut first_at = HashMap::new();
    topology.nodes().iter().filter(|node| topology.holds_keys(node)).find_map(|node| {
        let first = first_at.insert(node.location()?, node)?;
        Some(format!(
            "{} and {} have the same address, so one server takes the keys of both",
            quoted(first.name()),
            quoted(node.name())
        ))
    })
}

fn partly_zoned(topology: &Topology) -> Option<String> {
    live(topology).find_map(Node::zone)?;
    let nodes = listed(live(topology).filter(|node| node.zone().is_none()))?;
    Some(format!("a node without a zone counts as a zone of its own: {nodes}"))
}

fn hard_to_retype(topology: &Topology) -> Option<String> {
    let is_combining = |c| matches!(c, '\u{300}'..='\u{36f}' | '\u{3099}'..='\u{309a}');
    let is_tricky = |name: &str| name.trim() != name || name.contains(is_combining);
    let nodes = listed(live(topology).filter(|node| is_tricky(node.name())))?;
    Some(format!(
        "outer spaces and combining accents are part of a name, so a copy that looks the same \
         may own other keys: {nodes}"
    ))
}

fn needless_spread(topology: &Topology) -> Option<String> {
    (topology.groups().is_empty() && !topology.spread().is_empty()).then(|| {
        "`spread` does nothing without a group, since every key is spread; to keep the other keys \
         together, add a group with prefixes = [\"\"]"
            .to_owned()
    })
}

/// With every weight 0, a pool still looks alive through its pinned groups.
fn unowned_keys(placement: &Placement) -> Option<String> {
    let has_pins = placement.topology().groups().iter().any(|group| group.node().is_some());
    (has_pins && !placement.owns_every_key()).then(|| {
        "every weight is 0, so only the keys of pinned groups have an owner; give a node some weight"
            .to_owned()
    })
}
