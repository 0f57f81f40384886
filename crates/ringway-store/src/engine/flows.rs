//! Between which nodes a key could move, whether or not such a key exists yet.

use std::collections::BTreeSet;

use ringway::{Group, Node, Placement, Plan};

/// Pairs of an old owner's name and a new one's. It may hold more than can really occur.
pub(super) fn possible(old: &Placement, new: &Placement) -> BTreeSet<(String, String)> {
    let plan = Plan::between(old, new);
    let mut flows: BTreeSet<_> =
        plan.flows().iter().map(|flow| (flow.from().to_owned(), flow.to().to_owned())).collect();

    // The plan's flows are those of keys that are spread on both sides. Any other key is treated
    // as is its longest prefix among those that either side lists.
    let prefixes = [old, new].map(Placement::topology).into_iter().flat_map(|topology| {
        topology.groups().iter().flat_map(Group::prefixes).chain(topology.spread())
    });
    let homes: BTreeSet<_> =
        prefixes.map(|prefix| (home_of(old, prefix), home_of(new, prefix))).collect();
    for (from, to) in homes.into_iter().filter(|homes| *homes != (None, None)) {
        for from in holders(old, from) {
            flows.extend(holders(new, to).map(|to| (from.to_owned(), to.to_owned())));
        }
    }
    flows
}

/// The one node of the keys with this prefix, unless they are spread.
fn home_of<'a>(placement: &'a Placement, prefix: &str) -> Option<&'a str> {
    placement.locate_group(placement.group(prefix)?.name()).map(Node::name)
}

fn holders<'a>(placement: &'a Placement, home: Option<&'a str>) -> impl Iterator<Item = &'a str> {
    let nodes = if home.is_none() { placement.topology().nodes() } else { &[] };
    home.into_iter().chain(nodes.iter().filter(|node| node.weight() > 0.0).map(Node::name))
}

#[cfg(test)]
mod tests {
    use ringway::Topology;

    use super::*;

    /// Node `z` has weight 0.
    fn placement(pin: Option<&str>, spread: &[&str]) -> Placement {
        let group = pin.map(|node| Group::new("jobs").with_prefixes(["job:"]).with_node(node));
        let nodes = [Node::new("a"), Node::new("b"), Node::new("z").with_weight(0.0)];
        let builder = Topology::builder().nodes(nodes).groups(group).spread(spread.to_vec());
        Placement::new(&builder.build().unwrap()).unwrap()
    }

    #[test]
    fn every_change_to_a_group_has_its_flows() {
        let flows = |old: &Placement, new: &Placement| {
            let moving = possible(old, new).into_iter().filter(|(from, to)| from != to);
            moving.map(|(from, to)| from + &to).collect::<Vec<_>>().join(" ")
        };
        let [none, on_a, on_z] = [None, Some("a"), Some("z")].map(|pin| placement(pin, &[]));
        assert_eq!(flows(&on_a, &on_a), "");
        assert_eq!(flows(&on_a, &on_z), "az");
        assert_eq!(flows(&none, &on_z), "az bz");
        assert_eq!(flows(&on_a, &none), "ab");
        assert_eq!(flows(&on_z, &placement(Some("z"), &["job:log:"])), "za zb");
    }
}
