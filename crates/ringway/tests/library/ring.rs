use std::collections::HashMap;

use ringway::{Node, Placement, Plan, Topology};

use crate::support::*;
use crate::twin;

fn ring(points: u32, nodes: impl IntoIterator<Item = Node>) -> Topology {
    Topology::builder().option("points", points).nodes(nodes).build().unwrap()
}

/// Searches for two nodes that each have a point at one position. The smaller name comes first.
fn colliding_nodes(topology: &Topology) -> ([Node; 2], u32) {
    let mut holders = HashMap::new();
    for node in numbered(usize::MAX) {
        for position in twin::ring_points(topology, &node) {
            if let Some(other) = holders.insert(position, node.clone()) {
                let mut pair = [other, node];
                pair.sort_by(|a, b| a.name().cmp(b.name()));
                return (pair, position);
            }
        }
    }
    unreachable!()
}

#[test]
fn a_shared_point_goes_to_the_smaller_name_and_survives_its_removal() {
    // One point a node takes the wide layout, and 160 the packed one.
    for points in [1, 160] {
        let ([winner, loser], position) = colliding_nodes(&ring(points, []));
        let third = Node::new("third");
        let reference = ring(points, [winner.clone(), loser.clone(), third.clone()]);
        let all_points =
            reference.nodes().iter().flat_map(|node| twin::ring_points(&reference, node));
        let arc = all_points
            .map(|point| position.wrapping_sub(point))
            .filter(|&gap| gap > 0)
            .min()
            .unwrap();
        let hash = |key: &String| (xxhash_rust::xxh3::xxh3_64(key.as_bytes()) >> 32) as u32;
        let key = (0..)
            .map(|n| n.to_string())
            .find(|key| position.wrapping_sub(hash(key)) < arc)
            .unwrap();

        for nodes in [[&winner, &loser, &third], [&third, &loser, &winner]] {
            let topology = ring(points, nodes.map(Node::clone));
            assert_eq!(order(&place(&topology), &key), [winner.name(), loser.name(), "third"]);
            for (gone, kept) in [(&winner, &loser), (&loser, &winner)] {
                let mut rest = topology.clone();
                rest.remove_node(gone.name()).unwrap();
                assert_eq!(owner(&place(&rest), &key), kept.name());
                let never_there = place(&ring(points, [kept.clone(), third.clone()]));
                assert_eq!(Plan::between(&place(&rest), &never_there).moved_share(), 0.0);
            }
        }
    }
}

#[test]
fn shares_and_flows_are_exactly_the_lengths_of_the_arcs() {
    for (points, nodes) in [(1, 5), (160, 7), (160, 33)] {
        let (old, new) =
            (ring(points, numbered(nodes)), ring(points + 1, numbered(nodes + 1).skip(1)));
        let points_of = |topology: &Topology| {
            let mut points = Vec::new();
            for node in topology.nodes() {
                points.extend(
                    twin::ring_points(topology, node).map(|point| (point, node.name().to_owned())),
                );
            }
            points.sort();
            points
        };
        let rings = [points_of(&old), points_of(&new)];
        let mut ends: Vec<u32> = rings.iter().flatten().map(|point| point.0).collect();
        ends.sort_unstable();
        let (mut lengths, mut previous) = (HashMap::new(), *ends.last().unwrap());
        for end in ends {
            let owners = rings
                .each_ref()
                .map(|ring| &*ring.iter().find(|point| point.0 >= end).unwrap_or(&ring[0]).1);
            *lengths.entry(owners).or_insert(0.0) +=
                f64::from(end.wrapping_sub(previous)) / 2f64.powi(32);
            previous = end;
        }
        let old = place(&old);
        for share in old.shares() {
            let owned = lengths.iter().filter(|([from, _], _)| *from == share.node().name());
            assert_eq!(share.share(), owned.map(|(_, length)| length).sum::<f64>());
        }
        let plan = Plan::between(&old, &place(&new));
        lengths.retain(|[from, to], length| from != to && *length > 0.0);
        let flows = plan.flows().iter().map(|flow| ([flow.from(), flow.to()], flow.share()));
        assert_eq!(flows.collect::<HashMap<_, _>>(), lengths);
        assert!(plan.is_exact());
    }
}

#[test]
fn balance_matches_lamping_and_veach() {
    for (points, expected) in [(10, 0.315), (100, 0.0997), (1000, 0.0316)] {
        let placement = place(&ring(points, numbered(1000)));
        let squares: f64 =
            placement.shares().iter().map(|share| (share.share() * 1000.0 - 1.0).powi(2)).sum();
        assert_near((squares / 1000.0).sqrt(), expected, expected * 0.08);
    }
}

#[test]
fn the_lightest_weight_still_gets_a_point() {
    let placement = place(&ring(
        1,
        [Node::new("heavy").with_weight(50.0), Node::new("light").with_weight(0.001)],
    ));
    assert!(placement.shares()[1].share() > 0.0);
}

#[test]
fn names_that_run_into_numbers_share_no_points() {
    let topology = ring(200, []);
    let [short, long] = ["node1", "node11"]
        .map(|name| twin::ring_points(&topology, &Node::new(name)).collect::<Vec<_>>());
    assert!(short.iter().all(|point| !long.contains(point)));
}

#[test]
fn a_ring_takes_little_over_six_bytes_a_point() {
    // Just past a power of two, where an entry has the fewest bits to spare.
    for nodes in [10, 129, 1025, 8193] {
        let topology = ring(160, numbered(nodes));
        let bytes = allocation_counter::measure(|| drop(place(&topology))).bytes_max;
        assert!(place(&topology).memory() as f64 / (nodes * 160) as f64 <= 6.5);
        assert!(bytes < (nodes * 160 * 7 + 20_000) as u64, "{nodes} nodes peak at {bytes} bytes");
    }
}

#[test]
fn a_large_ring_matches_the_twin() {
    let topology = ring(160, numbered(1025));
    let placement = place(&topology);
    for key in random_keys(&mut fastrand::Rng::with_seed(1), 10) {
        assert_eq!(order(&placement, &key), twin::of(&topology)(&key));
    }
}

#[test]
fn too_many_points_are_refused_before_any_is_made() {
    let mut topology = ring(1000, numbered(2));
    topology.set_weight("node-1", 1e6).unwrap();
    let mut message = String::new();
    let allocated = allocation_counter::measure(|| {
        message = Placement::new(&topology).unwrap_err().to_string()
    });
    assert!(allocated.bytes_total < 10_000);
    assert!(message.ends_with("set points = 20, or divide every weight by 100"), "{message}");
    assert!(refusal(&topology.to_string()).starts_with("line 11: "));
}

#[test]
fn the_minimum_is_what_the_weights_give_up() {
    let three = ring(1000, numbered(3));
    let mut heavier = three.clone();
    heavier.set_weight("node-0", 2.0).unwrap();
    for (new, minimum) in [
        (ring(1000, numbered(4)), 0.25),
        (ring(1000, numbered(2)), 1.0 / 3.0),
        (heavier, 1.0 / 6.0),
    ] {
        let plan = Plan::between(&place(&three), &place(&new));
        assert_near(plan.minimum_share(), minimum, 1e-12);
        assert_near(plan.moved_share(), minimum, 0.03);
    }
}
