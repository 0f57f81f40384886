//! Every scheme, option and reading of the nodes that is worth trying, the likeliest first.

use std::collections::HashSet;

use ringway::{Node, Scheme, Topology, TopologyBuilder};

use crate::variants::{plain_node, settings_under};

/// What programs give groupcache and the tutorials' class.
const USUAL_POINTS: [&str; 16] = [
    "1", "2", "3", "4", "5", "10", "20", "40", "50", "100", "128", "150", "160", "200", "500",
    "1000",
];

/// A topology still to be given a hash tag. It has the given nodes, in their order.
#[derive(Clone)]
pub struct Candidate {
    pub builder: TopologyBuilder,
    pub topology: Topology,
    /// How its nodes differ from those given.
    pub reading: &'static str,
}

pub fn all(given: &Topology) -> Vec<Candidate> {
    let mut schemes: Vec<_> = Scheme::all().collect();
    schemes.sort_by_key(|scheme| (*scheme != given.scheme(), !scheme.is_compatible()));
    let (mut candidates, mut fingerprints) = (Vec::new(), HashSet::new());
    for (reading, nodes) in readings(given) {
        for &scheme in
            schemes.iter().filter(|&&scheme| reading != DOUBLED || scheme == Scheme::SPYMEMCACHED)
        {
            let as_given = scheme == given.scheme() && reading.is_empty();
            let nodes = if as_given { given.nodes() } else { &nodes };
            for builder in with_every_option(
                settings_under(given, scheme, false).nodes(nodes.to_vec()),
                scheme,
                given,
            ) {
                let topology = builder
                    .clone()
                    .build()
                    .ok()
                    .filter(|topology| fingerprints.insert(topology.fingerprint()));
                candidates.extend(topology.map(|topology| Candidate {
                    builder,
                    topology,
                    reading,
                }));
            }
        }
    }
    candidates
}

/// spymemcached places keys differently once it is given weights, even equal ones.
const DOUBLED: &str = "given equal weights";

/// Clients are often told less than their operators think.
fn readings(given: &Topology) -> Vec<(&'static str, Vec<Node>)> {
    let read = |keep_names, weight: fn(f64) -> f64| {
        let plain = given
            .nodes()
            .iter()
            .map(|node| plain_node(node, keep_names).with_weight(weight(node.weight())));
        plain.collect()
    };
    vec![
        ("", read(true, |weight| weight)),
        ("by address", read(false, |weight| weight)),
        ("without weights", read(true, |weight| weight.ceil().min(1.0))),
        ("by address, without weights", read(false, |weight| weight.ceil().min(1.0))),
        (DOUBLED, read(true, |weight| weight.ceil().min(1.0) * 2.0)),
    ]
}

/// Each option takes the given value, its default, and then each of its other values.
fn with_every_option(
    builder: TopologyBuilder,
    scheme: Scheme,
    given: &Topology,
) -> Vec<TopologyBuilder> {
    scheme.options().fold(vec![builder], |builders, (key, words)| {
        let others = if key == "points" && scheme.is_compatible() { &USUAL_POINTS } else { words };
        let own = given.option(key).filter(|_| scheme == given.scheme());
        let choices =
            || own.map(Some).into_iter().chain([None]).chain(others.iter().copied().map(Some));
        let with = |builder: &TopologyBuilder, choice: Option<&str>| {
            choice.into_iter().fold(builder.clone(), |builder, value| builder.option(key, value))
        };
        builders
            .iter()
            .flat_map(|builder| choices().map(move |choice| with(builder, choice)))
            .collect()
    })
}
