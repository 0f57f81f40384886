use std::sync::Barrier;

use fastrand::Rng;
use ringway::{BoundedLoads, Node, Scheme, Topology};

use crate::support::*;

fn bounded(nodes: impl IntoIterator<Item = Node>, factor: f64) -> BoundedLoads {
    BoundedLoads::new(place(&Topology::builder().nodes(nodes).build().unwrap()), factor).unwrap()
}

fn loads(bounded: &BoundedLoads) -> Vec<usize> {
    bounded.loads().map(|(_, load)| load).collect()
}

#[test]
fn the_tightest_bound_still_places_every_key() {
    for (keys, nodes, most) in [(1, 1, 1), (7, 3, 3), (2, 7, 1)] {
        let bounded = bounded(numbered(nodes), 1.0);
        let guards: Vec<_> = (0..keys).map(|_| bounded.acquire("one hot key").unwrap()).collect();
        assert_eq!(loads(&bounded).into_iter().max(), Some(most));
        drop(guards);
        assert_eq!(loads(&bounded), vec![0; nodes]);
    }
}

#[test]
fn each_key_goes_to_the_first_node_with_room_under_every_scheme() {
    for (scheme, seed) in Scheme::all().flat_map(|scheme| (0..10).map(move |seed| (scheme, seed))) {
        let mut rng = Rng::with_seed(seed);
        let placement = place(&build(&small(scheme, &mut rng), &random_nodes(scheme, &mut rng)));
        let factor = rng.choice([1.0, 1.1, 1.25, 2.0]).unwrap();
        let (bounded, shares) =
            (BoundedLoads::new(placement.clone(), factor).unwrap(), placement.shares());
        let mut guards: Vec<ringway::LoadGuard> = Vec::new();
        for _ in 0..200 {
            if !guards.is_empty() && rng.u8(..3) == 0 {
                drop(guards.swap_remove(rng.usize(..guards.len())));
            }
            let key = rng.u8(..5).to_string();
            let has_room = |node: &&Node| {
                let target = shares.iter().find(|share| share.node() == *node).unwrap().target();
                let capacity = (factor * (guards.len() + 1) as f64 * target - 1e-9).ceil();
                (guards.iter().filter(|guard| guard.node() == *node).count() as f64) < capacity
            };
            let (expected, guard) =
                (placement.replicas(&key).find(has_room), bounded.acquire(&key).unwrap());
            assert_eq!(Some(guard.node()), expected, "{scheme}, seed {seed}");
            guards.push(guard);
        }
    }
}

#[test]
fn threads_never_pass_the_bound_or_lose_a_count() {
    const THREADS: usize = 4;
    const HELD: usize = 300;
    let (bounded, start) = (bounded(numbered(3), 1.0), Barrier::new(THREADS));
    let work = || {
        start.wait();
        (0..20_000).for_each(|_| drop(bounded.acquire("hot").unwrap()));
        (0..HELD).map(|_| bounded.acquire("hot").unwrap()).collect::<Vec<_>>()
    };
    let guards = std::thread::scope(|scope| {
        [(); THREADS].map(|()| scope.spawn(work)).map(|thread| thread.join().unwrap())
    });
    assert_eq!(loads(&bounded), [THREADS * HELD / 3; 3]);
    drop(guards);
    assert_eq!(loads(&bounded), [0; 3]);
}

#[test]
fn no_nodes_and_bad_factors_are_handled() {
    assert!(bounded([Node::new("drained").with_weight(0.0)], 1.0).acquire("key").is_none());
    for factor in [0.99, f64::NAN, f64::INFINITY] {
        let placement = place(&Topology::builder().build().unwrap());
        assert!(
            BoundedLoads::new(placement, factor).unwrap_err().message().contains("from 1 to 1000")
        );
    }
}
