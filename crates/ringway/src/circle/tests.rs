//! The search against a naive twin, at hashes that no key can be chosen to hit.

use fastrand::Rng;

use super::*;

/// Every node in the order met from `hash`; among equals, the point given first.
fn naive_order(points: &[Point], hash: u32) -> Vec<NodeIndex> {
    let mut points = points.to_vec();
    points.sort_by_key(|point| point.position.wrapping_sub(hash));
    distinct(points.iter().map(|point| point.node))
}

fn distinct(nodes: impl Iterator<Item = NodeIndex>) -> Vec<NodeIndex> {
    let mut seen = std::collections::HashSet::new();
    nodes.filter(|node| seen.insert(*node)).collect()
}

/// Returns whether the points were packed.
fn check(points: &[Point], rng: &mut Rng) -> bool {
    let seed = rng.get_seed();
    let top_node = points.iter().map(|point| point.node).max().unwrap();
    let circle = Circle::new(points.iter().copied(), points.len(), usize::from(top_node) + 1);
    let arcs: Vec<_> = circle.arcs().collect();
    assert!(arcs.is_sorted_by(|a, b| a.last < b.last), "seed {seed}");
    assert_eq!(arcs.last().unwrap().last, u32::MAX, "seed {seed}");

    let positions = || points.iter().map(|point| point.position);
    let mut edges = vec![0, u32::MAX, positions().min().unwrap(), positions().max().unwrap()];
    for edge in &edges {
        for hash in [*edge, edge.wrapping_add(1)] {
            assert_eq!(distinct(circle.walk(hash)), naive_order(points, hash), "seed {seed}");
        }
    }
    edges.extend(positions().chain((0..100).map(|_| rng.u32(..))));
    for hash in edges.iter().flat_map(|edge| [edge.wrapping_sub(1), *edge, edge.wrapping_add(1)]) {
        let nearest = points.iter().min_by_key(|point| point.position.wrapping_sub(hash)).unwrap();
        assert_eq!(circle.owner(hash), nearest.node, "seed {seed}, hash {hash}");
        assert_eq!(
            circle.owner_off_points(hash),
            (nearest.position != hash).then_some(nearest.node)
        );
        let arc = arcs[arcs.partition_point(|arc| arc.last < hash)];
        assert_eq!(arc.node, nearest.node, "seed {seed}, hash {hash}");
    }
    matches!(circle, Circle::Packed(_))
}

fn random_points(rng: &mut Rng, nodes: NodeIndex, count: usize) -> Vec<Point> {
    (0..count).map(|_| Point { position: rng.u32(..), node: rng.u16(..nodes) }).collect()
}

#[test]
fn both_layouts_match_the_twin_on_either_side_of_the_packing_limit() {
    let packed = (0..300).filter(|&seed| {
        let mut rng = Rng::with_seed(seed);
        let nodes = rng.u16(1..20);
        let count = rng.usize(1..=usize::from(nodes) * 80);
        check(&random_points(&mut rng, nodes, count), &mut rng)
    });
    assert!((50..250).contains(&packed.count()));
}

#[test]
fn shared_positions_and_long_runs_match_the_twin() {
    let packed = (0..100).filter(|&seed| {
        let mut rng = Rng::with_seed(seed);
        let mut points = random_points(&mut rng, 4, 600);
        for centre in [0, u32::MAX, rng.u32(..)] {
            for _ in 0..rng.usize(1..50) {
                let position = centre.saturating_add_signed(rng.i32(-3..=3));
                points.push(Point { position, node: rng.u16(..4) });
            }
        }
        check(&points, &mut rng)
    });
    assert!(packed.count() > 50);
}

#[test]
fn a_gap_of_any_width_matches_the_twin() {
    for seed in 0..100 {
        let mut rng = Rng::with_seed(seed);
        let mut points = random_points(&mut rng, 4, 800);
        let (start, width) = (rng.u32(..), rng.u32(1 << 28..1 << 30));
        points.retain(|point| point.position.wrapping_sub(start) > width);
        check(&points, &mut rng);
    }
}

#[test]
fn bunched_points_fall_back_to_wide_entries() {
    let mut rng = Rng::with_seed(1);
    let mut points = random_points(&mut rng, 5, 800);
    points.iter_mut().for_each(|point| point.position >>= 17);
    assert!(!check(&points, &mut rng));
}

#[test]
fn an_overfull_bin_loses_no_point() {
    // 32 nodes make 32 bins, here of about 64 points each and with room for half as many again.
    for seed in 0..10 {
        let mut rng = Rng::with_seed(seed);
        let mut points = random_points(&mut rng, 32, 2048);
        let bin = rng.u32(..32) << 27;
        points.extend((0..60).map(|_| Point { position: bin | rng.u32(..1 << 27), node: 31 }));
        assert!(check(&points, &mut rng), "seed {seed}");
    }
}
