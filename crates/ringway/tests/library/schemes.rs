//! What is particular to each native scheme.

use ringway::{Node, Placement, Plan, Scheme, Topology};

use crate::support::*;
use crate::twin;

fn placed(scheme: Scheme, nodes: impl IntoIterator<Item = Node>) -> Placement {
    place(&Topology::builder().scheme(scheme).nodes(nodes).build().unwrap())
}

fn peak_to_mean(placement: &Placement) -> f64 {
    placement.shares().iter().map(|share| share.share() / share.target()).fold(0.0, f64::max)
}

fn weighted() -> impl Iterator<Item = Node> {
    numbered(4).zip([0.5, 1.0, 2.5, 4.0]).map(|(node, weight)| node.with_weight(weight))
}

#[test]
fn one_more_node_under_modulo_moves_all_but_its_share() {
    for n in [1, 3, 10, 100] {
        let plan = Plan::between(
            &placed(Scheme::MODULO, numbered(n)),
            &placed(Scheme::MODULO, numbered(n + 1)),
        );
        assert_near(plan.moved_share(), n as f64 / (n + 1) as f64, 1e-12);
        assert!(plan.is_exact());
    }
}

#[test]
fn jump_is_monotone_only_at_the_end_of_the_list() {
    let five = placed(Scheme::JUMP, numbered(5));
    let last_gone = Plan::between(&five, &placed(Scheme::JUMP, numbered(4)));
    assert!(last_gone.flows().iter().all(|flow| flow.from() == "node-4"));
    assert_near(last_gone.moved_share(), 0.2, 0.003);
    assert_near(
        Plan::between(&five, &placed(Scheme::JUMP, numbered(5).skip(1))).moved_share(),
        0.95,
        0.003,
    );
}

#[test]
fn a_table_and_maglev_balance_closely_by_weight() {
    let pool = |pool: usize| placed(Scheme::TABLE, numbered(100 * (pool + 1)).skip(100 * pool));
    assert!((0..11).filter(|&number| peak_to_mean(&pool(number)) <= 1.04).count() > 5);
    assert!(peak_to_mean(&placed(Scheme::TABLE, weighted())) < 1.02);
    assert!(peak_to_mean(&placed(Scheme::MAGLEV, numbered(100))) < 1.002);
    assert!(peak_to_mean(&placed(Scheme::MAGLEV, weighted())) < 1.001);
}

#[test]
fn rendezvous_is_as_even_as_chance_allows() {
    let placement = placed(Scheme::RENDEZVOUS, numbered(100));
    let mut counts = [0.0f64; 100];
    for owner in placement.locate_many((0..500_000).map(|n| format!("user:{n}"))) {
        counts[placement.topology().nodes().element_offset(owner.unwrap()).unwrap()] += 1.0;
    }
    // With 99 degrees of freedom, chance passes 150 about once in a thousand.
    assert!(counts.iter().map(|count| (count - 5000.0).powi(2) / 5000.0).sum::<f64>() < 150.0);
}

#[test]
fn every_slot_of_a_table_goes_to_the_twins_winner() {
    for (slots, nodes) in [(4096, weighted().collect::<Vec<_>>()), (1024, numbered(257).collect())]
    {
        let topology =
            build(&Topology::builder().scheme(Scheme::TABLE).option("slots", slots), &nodes);
        let (placement, twin) = (place(&topology), twin::of(&topology));
        let mut unseen: std::collections::HashSet<u32> = (0..slots).collect();
        for key in (0..100_000).map(|n| n.to_string()) {
            if unseen.remove(&placement.slot(&key).unwrap()) {
                assert_eq!(owner(&placement, &key), twin(key.as_bytes())[0]);
            }
        }
        assert!(unseen.is_empty());
    }
}

#[test]
fn extreme_weights_build_under_every_weighted_table() {
    for scheme in [Scheme::TABLE, Scheme::MAGLEV, Scheme::RENDEZVOUS, Scheme::REDIS_CLUSTER] {
        let placement = placed(
            scheme,
            [Node::new("light").with_weight(0.001), Node::new("heavy").with_weight(1e12)],
        );
        assert_eq!(order(&placement, "key"), ["heavy", "light"]);
    }
}

#[test]
fn a_plan_between_schemes_is_exact_where_they_share_a_hash_and_repeatable_where_not() {
    let ring = placed(Scheme::RING, numbered(4));
    for scheme in Scheme::all().filter(|scheme| *scheme != Scheme::RING) {
        let other = placed(scheme, numbered(4));
        let plan = Plan::between(&ring, &other);
        assert_eq!(plan.is_exact(), [Scheme::TABLE, Scheme::MAGLEV].contains(&scheme), "{scheme}");
        assert_near(plan.moved_share(), 0.75, 0.03);
        assert_eq!(plan, Plan::between(&ring, &other));
    }
}

#[test]
fn what_a_scheme_cannot_honour_is_refused() {
    for (text, expected) in [
        (
            "scheme = 'jump'\nnodes = [{ name = 'a', weight = 2 }]",
            "line 2: the weight of \"a\" is 2, but jump cannot honour weights",
        ),
        (
            "scheme = 'modulo'\nnodes = [{ name = 'a', weight = 0.5 }]",
            "modulo cannot honour weights",
        ),
        ("scheme = 'table'\npoints = 10", "line 2: the table scheme would ignore `points`"),
        ("slots = 1024", "line 1: the ring scheme would ignore `slots`"),
        (
            "scheme = 'table'\n[[nodes]]\nname = 'a'\nslots = 1024",
            "line 4: the table scheme would ignore a node's `slots`",
        ),
        ("scheme = 'table'\nslots = 1000", "write slots = 1024"),
        ("scheme = 'table'\nslots = 33554432", "from 2 to 16777216"),
        ("scheme = 'maglev'\nslots = 65536", "write slots = 65537"),
        ("scheme = 'maglev'\nslots = 16777216", "write slots = 16777213"),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn too_few_slots_get_a_warning() {
    assert_eq!(placed(Scheme::TABLE, numbered(1024)).warnings(), [""; 0]);
    assert!(placed(Scheme::TABLE, numbered(1100)).warnings()[0].contains("slots = 524288"));
    assert!(placed(Scheme::MAGLEV, numbered(1000)).warnings()[0].contains("slots = 100003"));
}
