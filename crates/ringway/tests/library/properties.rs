//! The one suite that every scheme must pass.

use std::collections::{HashMap, HashSet};

use fastrand::Rng;
use ringway::{Node, NodeMap, Plan, Scheme, Topology, TopologyBuilder};

use crate::support::*;
use crate::twin;

const SEEDS: u64 = 25;

const WITH_A_TWIN: &[Scheme] = &[
    Scheme::RING,
    Scheme::TABLE,
    Scheme::REDIS_CLUSTER,
    Scheme::RENDEZVOUS,
    Scheme::MAGLEV,
    Scheme::JUMP,
    Scheme::JUMP_BACK,
    Scheme::MODULO,
];
/// Owners depend on nothing but the nodes' names and weights.
const STATELESS: &[Scheme] = &[Scheme::RING, Scheme::TABLE, Scheme::RENDEZVOUS, Scheme::MAGLEV];
/// A change to one node moves keys only to or from that node.
const MONOTONE: &[Scheme] = &[
    Scheme::NGINX,
    Scheme::GROUPCACHE,
    Scheme::MD5_TUTORIAL,
    Scheme::GO_REDIS,
    Scheme::PYMEMCACHE,
    Scheme::RING,
    Scheme::TABLE,
    Scheme::RENDEZVOUS,
    Scheme::REDIS_CLUSTER,
];
/// Without its owner, a key goes to its second replica.
const FAILS_OVER_AS_IF_REMOVED: &[Scheme] = &[
    Scheme::NGINX,
    Scheme::GROUPCACHE,
    Scheme::MD5_TUTORIAL,
    Scheme::GO_REDIS,
    Scheme::PYMEMCACHE,
    Scheme::RING,
    Scheme::TABLE,
    Scheme::RENDEZVOUS,
    Scheme::JUMP,
    Scheme::JUMP_BACK,
    Scheme::MODULO,
];

struct Case {
    scheme: Scheme,
    rng: Rng,
    builder: TopologyBuilder,
    nodes: Vec<Node>,
    topology: Topology,
    keys: Vec<Vec<u8>>,
}

fn for_each_case(schemes: impl IntoIterator<Item = Scheme>, check: impl Fn(Case)) {
    for scheme in schemes {
        for seed in 0..SEEDS {
            // The test harness shows this only on failure, when the last one is the culprit.
            println!("{scheme}, seed {seed}");
            let mut rng = Rng::with_seed(seed);
            let (builder, nodes) = (small(scheme, &mut rng), random_nodes(scheme, &mut rng));
            let (topology, keys) = (build(&builder, &nodes), random_keys(&mut rng, 150));
            check(Case { scheme, rng, builder, nodes, topology, keys });
        }
    }
}

impl Case {
    /// Adds, removes or reweights one node, and keeps the first live. Returns its name too.
    fn changed(&mut self) -> (Topology, String) {
        let mut topology = self.topology.clone();
        let weight = random_weight(self.scheme, &mut self.rng);
        let victim = self.rng.choice(&self.nodes[1..]).map(|node| node.name().to_owned());
        match (self.rng.u8(..3), victim) {
            (0, Some(name)) => topology.remove_node(&name).map(|_| (topology, name)),
            (1, Some(name)) => topology.set_weight(&name, weight).map(|()| (topology, name)),
            _ => topology
                .add_node(newcomer("new").with_weight(weight))
                .map(|()| (topology, "new".into())),
        }
        .unwrap()
    }
}

fn newcomer(name: &str) -> Node {
    Node::new(name).with_address(format!("{name}.test:6379"))
}

#[test]
fn owners_and_failover_match_the_naive_twin() {
    for_each_case(WITH_A_TWIN.iter().copied(), |case| {
        let placement = place(&case.topology);
        let twin = twin::of(&case.topology);
        for key in &case.keys {
            let expected = twin(key);
            assert_eq!(owner(&placement, key), expected[0]);
            assert_eq!(order(&placement, key), expected);
        }
    });
}

#[test]
fn node_order_history_and_addresses_play_no_part() {
    for_each_case(STATELESS.iter().copied(), |mut case| {
        case.rng.shuffle(&mut case.nodes);
        let mut other =
            build(&case.builder, &[newcomer("gone"), newcomer("idle").with_weight(0.0)]);
        for node in &case.nodes {
            other.add_node(node.clone().with_address("elsewhere:1").with_weight(7.0)).unwrap();
            other.set_weight(node.name(), node.weight()).unwrap();
        }
        other.remove_node("gone").unwrap();
        assert_eq!(other.fingerprint(), case.topology.fingerprint());
        let (placement, other) = (place(&case.topology), place(&other));
        assert_eq!(Plan::between(&placement, &other).moved_share(), 0.0);
        for key in &case.keys {
            assert_eq!(order(&placement, key), order(&other, key));
        }
    });
}

#[test]
fn a_change_moves_keys_only_to_or_from_the_changed_node() {
    for_each_case(MONOTONE.iter().copied(), |mut case| {
        let (changed, name) = case.changed();
        let (old, new) = (place(&case.topology), place(&changed));
        let weight = |topology: &Topology| {
            topology.nodes().iter().find(|node| node.name() == name).map_or(0.0, Node::weight)
        };
        let gains = weight(&changed) > weight(&case.topology);
        let is_allowed = |from, to| from == to || name == if gains { to } else { from };
        assert!(case.keys.iter().all(|key| is_allowed(owner(&old, key), owner(&new, key))));
        assert!(
            Plan::between(&old, &new).flows().iter().all(|flow| is_allowed(flow.from(), flow.to()))
        );
    });
}

#[test]
fn replicas_are_every_live_node_once_with_the_owner_first() {
    for_each_case(Scheme::all(), |case| {
        let placement = place(&case.topology);
        let expected: HashSet<_> = live(&case.topology).into_iter().map(Node::name).collect();
        for key in &case.keys {
            let order = order(&placement, key);
            assert_eq!((order[0], order.len()), (owner(&placement, key), expected.len()));
            assert_eq!(order.into_iter().collect::<HashSet<_>>(), expected);
        }
    });
}

#[test]
fn the_second_replica_owns_the_key_once_the_first_is_gone() {
    for_each_case(FAILS_OVER_AS_IF_REMOVED.iter().copied(), |case| {
        let placement = place(&case.topology);
        for gone in live(&case.topology) {
            let mut rest = case.topology.clone();
            rest.remove_node(gone.name()).unwrap();
            let rest = place(&rest);
            for key in case.keys.iter().filter(|key| owner(&placement, key) == gone.name()) {
                assert_eq!(order(&rest, key), order(&placement, key)[1..]);
            }
        }
    });
}

#[test]
fn replicas_take_one_node_from_each_zone_before_any_second() {
    for_each_case(Scheme::all(), |mut case| {
        let zoned = case.nodes.iter().cloned().map(|node| match case.rng.u8(..4) {
            0 => node,
            zone => node.with_zone(format!("zone-{zone}")),
        });
        let zoned = build(&case.builder, &zoned.collect::<Vec<_>>());
        let (plain, placement) = (place(&case.topology), place(&zoned));
        for key in &case.keys {
            assert_eq!(order(&placement, key), twin::across_zones(&zoned, &order(&plain, key)));
        }
    });
}

#[test]
fn locate_many_agrees_with_locate_and_neither_allocates_for_a_key() {
    for_each_case(Scheme::all(), |mut case| {
        let placement = place(&case.topology);
        let keys = &case.keys[case.rng.usize(..=case.keys.len())..];
        let mut one_by_one = Vec::with_capacity(keys.len());
        let allocations = allocation_counter::measure(|| {
            one_by_one.extend(keys.iter().map(|key| placement.locate(key)));
        });
        // pymemcache hashes a copy of a key that is not ASCII.
        let copies = if case.scheme == Scheme::PYMEMCACHE { 10 * keys.len() as u64 } else { 0 };
        assert!(allocations.count_total <= copies);
        assert_eq!(placement.locate_many(keys), one_by_one);
        assert!(
            allocation_counter::measure(|| drop(placement.locate_many(keys))).count_total
                <= 2 + copies
        );
    });
}

#[test]
fn indexes_are_the_places_of_the_same_nodes() {
    for_each_case(Scheme::all(), |mut case| {
        let placement = place(&with_random_groups(&case.topology, &mut case.rng));
        let (nodes, names) =
            (case.topology.nodes(), NodeMap::new(placement.clone(), |it| it.name().to_owned()));
        for (key, batched) in case.keys.iter().zip(placement.locate_indexes(&case.keys)) {
            assert_eq!(placement.locate_index(key), batched);
            assert_eq!(nodes[batched.unwrap()].name(), owner(&placement, key));
            assert_eq!(names.locate(key).unwrap(), owner(&placement, key));
            assert!(
                placement.replica_indexes(key).map(|it| &nodes[it]).eq(placement.replicas(key))
            );
            assert_eq!(Vec::from_iter(names.replicas(key)), order(&placement, key));
        }
    });
}

#[test]
fn a_key_moves_exactly_if_its_position_is_in_a_range_of_the_plan() {
    for_each_case(Scheme::all(), |mut case| {
        let (old, new) = (place(&case.topology), place(&case.changed().0));
        let plan = Plan::for_keys(&old, &new, [""; 0]);
        // Under most rings, a node's labels lie on its points.
        let labels = case.nodes.iter().chain(new.topology().nodes()).flat_map(|node| {
            let stems = [node.name(), node.address().unwrap()];
            stems.into_iter().flat_map(|stem| {
                ["-0", "-1", "0", "1", "_0", "_1"].map(|end| format!("{stem}{end}").into_bytes())
            })
        });
        let ranges = plan.ranges().map(Vec::from_iter);
        assert_eq!(ranges.is_some(), old.arcs().is_some());
        for key in case.keys.iter().cloned().chain(labels) {
            let owners = [&old, &new].map(|it| owner(it, &key));
            let expected = Some(owners).filter(|[from, to]| from != to);
            assert_eq!(plan.moves(&key).map(|(from, to)| [from.name(), to.name()]), expected);
            assert_eq!(old.position(&key).is_some(), ranges.is_some());
            assert_eq!(old.position(&key), new.position(&key));
            let Some(ranges) = &ranges else { continue };
            let range =
                ranges.iter().find(|it| it.positions().contains(&old.position(&key).unwrap()));
            assert_eq!(range.map(|it| [it.from().name(), it.to().name()]), expected, "{key:?}");
        }
        let Some(ranges) = ranges else { return };
        assert!(ranges.is_sorted_by(|a, b| a.positions().end() < b.positions().start()));
        let width = ranges.iter().map(|it| (it.positions().end() - it.positions().start()) as f64);
        assert_near(
            width.sum::<f64>() / 2f64.powi(64),
            Plan::between(&old, &new).moved_share(),
            1e-4,
        );
    });
}

#[test]
fn keys_with_one_tag_stay_together() {
    for_each_case(Scheme::all(), |case| {
        let tagged = place(&build(&case.builder.clone().option("hash_tag", "{}"), &case.nodes));
        let plain = place(&case.topology);
        for id in 0..50 {
            let keys = [format!("a:{{{id}}}"), format!("{{{id}}}{{b}}"), format!("}}{{{id}}}}}")];
            assert!(keys.iter().all(|key| order(&tagged, key) == order(&plain, id.to_string())));
            assert!(tagged.locate_many(&keys).iter().all(|node| *node == tagged.locate(&keys[0])));
            for whole in [format!("{{}}{{{id}}}"), format!("{id}{{"), format!("}}{id}{{")] {
                assert_eq!(order(&tagged, &whole), order(&plain, &whole));
            }
        }
    });
}

#[test]
fn shares_and_plans_agree_with_counting_keys() {
    const KEYS: usize = 10_000;
    // Five standard deviations of a share that is counted on that many keys.
    let tolerance = |share: f64| 5.0 * (share.max(1e-3) / KEYS as f64).sqrt();
    for_each_case(Scheme::all(), |mut case| {
        let (old, new) = (place(&case.topology), place(&case.changed().0));
        let keys: Vec<_> = (0..KEYS).map(|_| format!("{:x}", case.rng.u64(..))).collect();
        let mut counted = HashMap::new();
        for key in &keys {
            *counted.entry((owner(&old, key), owner(&new, key))).or_insert(0.0) +=
                1.0 / KEYS as f64;
        }
        assert_near(old.shares().iter().map(|share| share.share()).sum(), 1.0, 1e-12);
        for share in old.shares() {
            let from_node = counted.iter().filter(|((from, _), _)| *from == share.node().name());
            assert_near(
                from_node.map(|(_, share)| share).sum(),
                share.share(),
                tolerance(share.share()),
            );
            assert!(share.node().weight() > 0.0 || share.share() == 0.0);
        }
        let moved: f64 =
            counted.iter().filter(|((from, to), _)| from != to).map(|(_, share)| share).sum();
        assert_near(Plan::for_keys(&old, &new, &keys).moved_share(), moved, 1e-9);
        let plan = Plan::between(&old, &new);
        assert_near(plan.moved_share(), moved, tolerance(moved));
        assert_near(plan.flows().iter().map(|flow| flow.share()).sum(), plan.moved_share(), 1e-12);
        for flow in plan.flows() {
            let counted = counted.get(&(flow.from(), flow.to())).unwrap_or(&0.0);
            assert_near(*counted, flow.share(), tolerance(flow.share()));
        }
    });
}

#[test]
fn equal_fingerprints_mean_equal_answers() {
    for_each_case(Scheme::all(), |mut case| {
        let mut shuffled = case.nodes.clone();
        case.rng.shuffle(&mut shuffled);
        let moved: Vec<_> = (case.nodes.iter().zip(1..))
            .map(|(node, port)| node.clone().with_address(format!("elsewhere:{port}")))
            .collect();
        let placement = place(&case.topology);
        for other in
            [case.changed().0, build(&case.builder, &shuffled), build(&case.builder, &moved)]
        {
            let other = place(&other);
            let agree = case.keys.iter().all(|key| order(&placement, key) == order(&other, key));
            assert!(agree || other.topology().fingerprint() != case.topology.fingerprint());
        }
    });
}

#[test]
fn a_topology_reads_back_from_its_own_text() {
    for_each_case(Scheme::all(), |mut case| {
        let (topology, _) = case.changed();
        assert_eq!(topology.to_string().parse::<Topology>().unwrap(), topology);
        let grouped = with_random_groups(&topology, &mut case.rng);
        let json = serde_json::to_string(&grouped).unwrap();
        assert_eq!(serde_json::from_str::<Topology>(&json).unwrap(), grouped);
    });
}

#[test]
fn without_live_nodes_there_is_no_owner_and_no_nan() {
    for scheme in Scheme::all() {
        let builder = Topology::builder().scheme(scheme);
        let one = place(&build(&builder, &[newcomer("a")]));
        let drained = (scheme != Scheme::TWEMPROXY).then(|| vec![newcomer("a").with_weight(0.0)]);
        for nodes in drained.into_iter().chain([vec![]]) {
            let empty = place(&build(&builder, &nodes));
            assert_eq!(empty.locate("key"), None);
            assert_eq!((empty.locate_index("key"), empty.position("key")), (None, None));
            assert_eq!(empty.locate_many(["key"]), [None]);
            assert_eq!(empty.replicas("key").count(), 0);
            assert!(
                empty.shares().iter().all(|share| share.share() == 0.0 && share.target() == 0.0)
            );
            for (old, new, moved) in
                [(&empty, &empty, 0.0), (&empty, &one, 0.0), (&one, &empty, 1.0)]
            {
                let plan = Plan::between(old, new);
                assert_eq!((plan.moved_share(), plan.minimum_share()), (moved, moved));
                assert!(plan.flows().is_empty());
            }
        }
        assert_eq!(Plan::for_keys(&one, &one, [""; 0]).moved_share(), 0.0);
    }
}

#[test]
fn groups_match_the_naive_twin() {
    for_each_case(Scheme::all(), |mut case| {
        let tagged = case.builder.clone().option("hash_tag", "{}");
        let builder = if tagged.clone().build().is_ok() { tagged } else { case.builder };
        let zone = |node: &Node| match case.rng.choice([None, Some("a"), Some("b"), Some("c")]) {
            Some(Some(zone)) => node.clone().with_zone(zone),
            _ => node.clone(),
        };
        let zoned: Vec<_> = case.nodes.iter().map(zone).collect();
        let scheme_alone = place(&build(&builder, &case.nodes));
        for nodes in [&case.nodes, &zoned] {
            let topology = with_random_groups(&build(&builder, nodes), &mut case.rng);
            let placement = place(&topology);
            let keys = keys_near_prefixes(&topology, &mut case.rng, 150);
            for (key, batched) in keys.iter().zip(placement.locate_many(&keys)) {
                let group = twin::group(&topology, key);
                let stand_in = group.map_or(key.as_slice(), |group| group.name().as_bytes());
                let mut expected = order(&scheme_alone, stand_in);
                if let Some(pinned) = group.and_then(|group| group.node()) {
                    expected.retain(|node| *node != pinned);
                    expected.insert(0, pinned);
                }
                assert_eq!(placement.group(key), group, "{key:?}");
                assert_eq!(owner(&placement, key), expected[0]);
                assert_eq!(batched, placement.locate(key));
                assert_eq!(order(&placement, key), twin::across_zones(&topology, &expected));
                assert_eq!(placement.slot(key), scheme_alone.slot(key).filter(|_| group.is_none()));
                if let Some(group) = group {
                    assert_eq!(placement.locate_group(group.name()), batched);
                }
            }
            assert_eq!(topology.to_string().parse::<Topology>().unwrap(), topology);
        }
    });
}

#[test]
fn a_plan_names_every_group_whose_keys_move() {
    for_each_case(Scheme::all(), |mut case| {
        let changed = case.changed().0;
        let old = place(&with_random_groups(&case.topology, &mut case.rng));
        let new = place(&with_random_groups(&changed, &mut case.rng));
        let mut keys = keys_near_prefixes(old.topology(), &mut case.rng, 100);
        keys.extend(keys_near_prefixes(new.topology(), &mut case.rng, 100));
        let plan = Plan::for_keys(&old, &new, &keys);
        let moved: Vec<_> =
            keys.iter().filter(|key| owner(&old, key) != owner(&new, key)).collect();
        assert_near(plan.moved_share(), moved.len() as f64 / 200.0, 1e-12);
        for group in moved.iter().flat_map(|key| [old.group(key), new.group(key)]).flatten() {
            let planned = plan.groups().iter().find(|planned| planned.name() == group.name());
            assert!(planned.unwrap().moves(), "{group:?}");
        }
        assert!(Plan::for_keys(&new, &new, &keys).groups().iter().all(|group| !group.moves()));
    });
}
