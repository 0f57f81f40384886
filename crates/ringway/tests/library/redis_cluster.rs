use fastrand::Rng;
use ringway::{Node, Plan, Scheme, Topology};

use crate::support::*;
use crate::twin::slot_owners;

fn cluster(nodes: impl IntoIterator<Item = Node>) -> Topology {
    Topology::builder().scheme(Scheme::REDIS_CLUSTER).nodes(nodes).build().unwrap()
}

fn lists(topology: &Topology) -> Vec<&str> {
    topology.nodes().iter().map(|node| node.slots().unwrap_or("drained")).collect()
}

fn moved_slots(old: &Topology, new: &Topology) -> f64 {
    Plan::between(&place(old), &place(new)).moved_share() * 16_384.0
}

#[test]
fn slots_match_cluster_keyslot() {
    let placement = place(&cluster(numbered(1)));
    let slots: String = recording("keys.txt")
        .lines()
        .map(|key| format!("{}\n", placement.slot(key).unwrap()))
        .collect();
    assert!(slots == recording("redis-cluster/keyslots.txt"));
}

#[test]
fn unlisted_slots_are_split_by_weight_in_file_order() {
    assert_eq!(lists(&cluster(numbered(3))), ["0-5460", "5461-10922", "10923-16383"]);
    let weighted = numbered(3).zip([3.0, 0.0, 1.0]).map(|(node, weight)| node.with_weight(weight));
    assert_eq!(lists(&cluster(weighted)), ["0-12287", "drained", "12288-16383"]);
}

#[test]
fn lists_are_read_in_any_order_and_spacing() {
    let nodes = numbered(3)
        .zip(["9-16383, 0 ,3-7", "8 1-2", ""])
        .map(|(node, slots)| node.with_slots(slots));
    assert_eq!(lists(&cluster(nodes)), ["0,3-7,9-16383", "1-2,8", ""]);
}

#[test]
fn every_change_moves_the_fewest_slots_and_keeps_the_balance() {
    for seed in 0..20 {
        let mut rng = Rng::with_seed(seed);
        let mut topology = cluster(numbered(rng.usize(1..6)));
        for step in 0..12 {
            let (before, weight) = (topology.clone(), f64::from(rng.u8(..4)));
            let victim = rng.choice(&before.nodes()[1..]).map(Node::name);
            match (rng.u8(..3), victim) {
                (0, Some(name)) => topology.remove_node(name).map(drop),
                (1, Some(name)) => topology.set_weight(name, weight),
                _ => topology.add_node(Node::new(format!("new-{step}")).with_weight(weight)),
            }
            .unwrap();
            let (old, new) = (place(&before), place(&topology));
            let plan = Plan::between(&old, &new);
            assert_near(plan.moved_share(), plan.minimum_share(), 2.0 / 16_384.0);
            let gives_and_takes = |name| {
                plan.flows().iter().any(|flow| flow.from() == name)
                    && plan.flows().iter().any(|flow| flow.to() == name)
            };
            assert!(!topology.nodes().iter().map(Node::name).any(gives_and_takes), "seed {seed}");
            new.shares()
                .iter()
                .for_each(|share| assert_near(share.share(), share.target(), 2.0 / 16_384.0));
        }
    }
}

#[test]
fn an_uneven_map_is_not_evened_out_by_the_way() {
    let uneven = cluster(
        numbered(3)
            .zip(["0-99", "100-15999", "16000-16383"])
            .map(|(node, slots)| node.with_slots(slots)),
    );
    let mut grown = uneven.clone();
    grown.add_node(Node::new("new")).unwrap();
    assert_eq!(lists(&grown), ["0-99", "4196-15999", "16000-16383", "100-4195"]);
    let mut shrunk = uneven.clone();
    shrunk.remove_node("node-2").unwrap();
    assert_eq!(moved_slots(&uneven, &shrunk), 384.0);
}

#[test]
fn replacing_a_node_in_one_change_moves_only_its_slots() {
    let old = cluster(numbered(4));
    let mut new = old.clone();
    new.set_nodes(numbered(5).skip(1)).unwrap();
    assert_eq!(moved_slots(&old, &new), 4096.0);
    assert_eq!(slot_owners(&new)[0], "node-4");
}

#[test]
fn a_cluster_can_be_emptied_and_filled_again() {
    let mut topology = cluster(numbered(1));
    topology.set_weight("node-0", 0.0).unwrap();
    assert_eq!(place(&topology).locate("key"), None);
    topology.add_node(Node::new("new")).unwrap();
    assert_eq!(lists(&topology), ["drained", "0-16383"]);
    assert!(topology.add_node(Node::new("other").with_slots("5")).is_err());
}

#[test]
fn a_bad_map_is_refused_naming_the_slots() {
    let text = |a: &str, b: &str| {
        format!("scheme = 'redis-cluster'\n[[nodes]]\nname = 'a'\n{a}\n[[nodes]]\nname = 'b'\n{b}")
    };
    for (a, b, expected) in [
        ("slots = '0-99'", "slots = '200-16382'", "line 4: slots 100-199,16383 have no owner"),
        (
            "slots = '0-200'",
            "slots = '100-16383'",
            "line 7: slots 100-200 overlap: \"a\" lists them, and so does \"b\"",
        ),
        ("slots = '0-16384'", "", "line 4: \"0-16384\" is not a slot"),
        ("slots = '9-1'", "", "line 4: \"9-1\" is not a slot"),
        ("slots = '0-16383'\nweight = 0", "", "line 4: \"a\" is drained"),
    ] {
        assert!(refusal(&text(a, b)).starts_with(expected), "{}", refusal(&text(a, b)));
    }
    assert!(refusal("scheme = 'redis-cluster'\nhash_tag = '[]'").contains("always uses \"{}\""));
}
