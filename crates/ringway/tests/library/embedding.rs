//! What a program that is built on the library leans on.

use std::collections::HashSet;

use ringway::{
    BoundedLoads, Error, ErrorKind, Group, Node, NodeMap, Placement, Plan, Scheme, Topology,
};
use serde_json::json;

use crate::support::*;

fn addressed(names: &str) -> Topology {
    let node = |name: char| Node::new(name).with_address(format!("{name}.test:1"));
    Topology::builder().nodes(names.chars().map(node)).build().unwrap()
}

#[test]
fn a_map_keeps_a_value_while_its_node_keeps_its_name_and_address() {
    let mut made = 0..;
    let mut map = NodeMap::new(place(&addressed("abc")), |_| made.next().unwrap());
    let mut topology = addressed("dcb");
    topology.set_address("b", "elsewhere:1").unwrap();
    let gone = map.update(place(&topology), |_| made.next().unwrap());
    assert_eq!(
        Vec::from_iter(gone.iter().map(|(node, value)| (node.name(), *value))),
        [("a", 0), ("b", 1)]
    );
    assert_eq!((map.values(), map.get("c"), map.get("a")), (&[3, 2, 4][..], Some(&2), None));
    assert_eq!(map.update(place(&addressed("")), |_| 0).len(), 3);
    assert_eq!(map.locate("key"), None);
}

#[test]
fn a_new_address_moves_no_key_unless_the_scheme_hashes_it() {
    for (scheme, keeps_keys) in [
        (Scheme::RING, true),
        (Scheme::REDIS_CLUSTER, true),
        (Scheme::HAPROXY, true),
        (Scheme::ENVOY, false),
    ] {
        let nodes = [Node::new("a").with_address("a.test:1"), Node::unnamed("b.test:1")];
        let mut topology = build(&Topology::builder().scheme(scheme), &nodes);
        let before = topology.fingerprint();
        topology.set_address("a", "new.test:1").unwrap();
        assert_eq!(topology.node("a").unwrap().address(), Some("new.test:1"));
        assert_eq!(topology.fingerprint() == before, keeps_keys, "{scheme}");
        assert_eq!(
            topology.set_address("b.test:1", "c:1").unwrap_err().kind(),
            ErrorKind::InvalidNode
        );
    }
}

#[test]
fn errors_have_kinds() {
    let parsed = |text: &str| text.parse::<Topology>().unwrap_err();
    let changed = |change: fn(&mut Topology) -> Result<(), Error>| {
        let mut topology = addressed("ab");
        topology
            .set_groups([Group::new("main").with_prefixes([""]).with_node("a")], [""; 0])
            .unwrap();
        change(&mut topology).unwrap_err()
    };
    for (error, kind) in [
        (parsed("nodes = ["), ErrorKind::Syntax),
        (parsed("nodez = 1"), ErrorKind::Syntax),
        (parsed("version = 99"), ErrorKind::NewerFormat),
        (parsed("scheme = 'rung'"), ErrorKind::UnknownScheme),
        (parsed("points = 0"), ErrorKind::InvalidOption),
        (parsed("scheme = 'envoy'\ntable_size = 7"), ErrorKind::InvalidOption),
        (
            parsed("scheme = 'envoy'\nlb_policy = 'maglev'\ntable_size = 8"),
            ErrorKind::InvalidOption,
        ),
        (parsed("scheme = 'envoy'\nmaximum_ring_size = 8"), ErrorKind::InvalidOption),
        (parsed("nodes = [{ name = 'a', id = 1 }]"), ErrorKind::InvalidNode),
        (parsed("scheme = 'haproxy'\nnodes = [{ name = 'a', id = 0 }]"), ErrorKind::InvalidNode),
        (
            parsed("scheme = 'haproxy'\nnodes = [{ name = 'a', weight = 257 }]"),
            ErrorKind::InvalidNode,
        ),
        (
            parsed("scheme = 'haproxy'\nnodes = [{ name = 'a', id = 1 }, { name = 'b', id = 1 }]"),
            ErrorKind::DuplicateNode,
        ),
        (parsed("nodes = [{ name = 'a', weight = 1e9 }]"), ErrorKind::TooLarge),
        (parsed("groups = [{ name = 'g', prefixes = [] }]"), ErrorKind::InvalidGroup),
        (changed(|it| it.add_node(Node::new("a"))), ErrorKind::DuplicateNode),
        (changed(|it| it.set_weight("a", -1.0)), ErrorKind::InvalidNode),
        (changed(|it| it.set_address("a", "")), ErrorKind::InvalidNode),
        (changed(|it| it.set_address("z", "z:1")), ErrorKind::UnknownNode),
        (changed(|it| it.remove_node("a").map(drop)), ErrorKind::PinnedNode),
    ] {
        assert_eq!(error.kind(), kind, "{error}");
    }
}

#[test]
fn equal_values_are_one_key_in_a_set() {
    let twice = || ["ab", "ab", "ba"].map(addressed);
    assert_eq!(HashSet::from(twice()).len(), 2);
    assert_eq!(HashSet::<Placement>::from(twice().map(|it| place(&it))).len(), 2);
    let weighted =
        [0.0, -0.0, f64::NAN, f64::NAN, 0.1 + 0.2, 0.3].map(|it| Node::new("a").with_weight(it));
    assert_eq!(HashSet::from(weighted).len(), 3);
    assert_eq!(
        HashSet::<Scheme>::from_iter(Scheme::all().chain(Scheme::all())).len(),
        Scheme::all().count()
    );
}

#[test]
fn serde_has_the_shape_of_the_file_and_its_checks() {
    let read = |value| serde_json::from_value::<Topology>(value).map_err(|it| it.to_string());
    let topology = read(
        json!({ "points": 160, "nodes": [{ "name": "a", "weight": 2 }, { "address": "b:1" }] }),
    );
    let text = "points = 160\nnodes = [{ name = 'a', weight = 2 }, { address = 'b:1' }]";
    assert_eq!(topology.unwrap(), text.parse().unwrap());
    let followed =
        "sentinels = ['s:1', 't:1']\ntls = true\nnodes = [{ name = 'a', sentinel_name = 'x' }]";
    let followed: Topology = followed.parse().unwrap();
    assert_eq!(json!(followed)["sentinels"], json!(["s:1", "t:1"]));
    assert_eq!(read(json!(followed)).unwrap(), followed);
    for (value, words) in [
        (json!({ "pionts": 1 }), "did you mean \"points\""),
        (json!({ "nodes": [{ "name": "a" }, { "name": "a" }] }), "two nodes are named"),
        (json!({ "nodes": [{ "name": "a", "wieght": 1 }] }), "unknown field"),
        (json!({ "nodes": [{}] }), "a node has a name"),
        (json!({ "version": 99 }), "upgrade"),
    ] {
        assert!(read(value).unwrap_err().contains(words), "{words}");
    }
}

#[test]
fn loads_carry_over_to_other_nodes_and_fall_when_old_guards_go() {
    let before = BoundedLoads::new(place(&addressed("abc")), 1.0).unwrap();
    let held: Vec<_> = (0..9).map(|_| before.acquire("hot").unwrap()).collect();
    let after = before.with_placement(place(&addressed("dca")));
    let loads = |loads: &BoundedLoads| Vec::from_iter(loads.loads().map(|(_, load)| load));
    assert_eq!(loads(&after), [0, 3, 3]);
    let later: Vec<_> = (0..30).map(|_| after.acquire("hot").unwrap()).collect();
    assert!(loads(&after).iter().all(|&load| load <= 13));
    assert!(later.iter().all(|it| *it.node() == after.placement().topology().nodes()[it.index()]));
    drop(held);
    assert_eq!(loads(&after).iter().sum::<usize>(), 30);
    drop(later);
    assert_eq!((loads(&before), loads(&after)), (vec![0; 3], vec![0; 3]));
}

#[test]
fn ranges_need_one_space_and_leave_groups_to_the_plan() {
    let under = |scheme, count| {
        place(&Topology::builder().scheme(scheme).nodes(numbered(count)).build().unwrap())
    };
    assert!(Plan::between(&under(Scheme::RING, 2), &under(Scheme::TABLE, 3)).ranges().is_some());
    assert!(Plan::between(&under(Scheme::RING, 2), &under(Scheme::NGINX, 3)).ranges().is_none());
    let whole = Plan::between(&place(&addressed("a")), &place(&addressed("b")));
    assert_eq!(Vec::from_iter(whole.ranges().unwrap().map(|it| it.positions())), [0..=u64::MAX]);

    let pinned = |node| {
        let mut topology = addressed("ab");
        topology
            .set_groups([Group::new("jobs").with_prefixes(["job:"]).with_node(node)], [""; 0])
            .unwrap();
        place(&topology)
    };
    let plan = Plan::between(&pinned("a"), &pinned("b"));
    assert_eq!((plan.ranges().unwrap().count(), pinned("a").position("job:1")), (0, None));
    assert_eq!(plan.moves("job:1").map(|(_, to)| to.name()), Some("b"));
}

#[test]
fn a_plan_of_too_many_flows_is_sampled() {
    let under =
        |scheme| place(&Topology::builder().scheme(scheme).nodes(numbered(2000)).build().unwrap());
    let plan = Plan::between(&under(Scheme::RING), &under(Scheme::MAGLEV));
    assert!(!plan.is_exact() && plan.flows().len() <= 200_000);
    assert_near(plan.moved_share(), 1.0 - 1.0 / 2000.0, 3e-4);
}

#[test]
fn under_haproxy_a_key_fails_over_to_where_it_goes_once_its_owner_is_drained() {
    let mut rng = fastrand::Rng::with_seed(1);
    let topology = build(
        &Topology::builder().scheme(Scheme::HAPROXY),
        &random_nodes(Scheme::HAPROXY, &mut rng),
    );
    for key in random_keys(&mut rng, 200) {
        let (placement, mut drained) = (place(&topology), topology.clone());
        for expected in order(&placement, &key) {
            assert_eq!(owner(&place(&drained), &key), expected);
            drained.set_weight(expected, 0.0).unwrap();
        }
    }
}
