//! `spread` and `[[groups]]`: what the property suite cannot check against a twin.

use std::collections::BTreeSet;

use ringway::{BoundedLoads, Group, Node, Placement, Plan, Scheme, Topology};

use crate::support::*;
use crate::twin;

const POOL: &str = r#"
spread = ["cache:", ":1:"]

[[nodes]]
name = "a"

[[nodes]]
name = "b"

[[nodes]]
name = "c"

[[groups]]
name = "main"
prefixes = [""]
node = "a"

[[groups]]
name = "locks"
prefixes = ["cache:lock:", "lock:"]
"#;

fn pool(edits: &[(&str, &str)]) -> Placement {
    let text = edits.iter().fold(POOL.to_owned(), |text, (from, to)| text.replace(from, to));
    place(&text.parse().unwrap())
}

fn without_groups(placement: &Placement) -> Placement {
    let mut topology = placement.topology().clone();
    topology.set_groups([], Vec::<String>::new()).unwrap();
    place(&topology)
}

#[test]
fn the_longest_prefix_of_the_whole_key_decides() {
    let placement = pool(&[("spread", "hash_tag = \"{}\"\nspread")]);
    let group = |key| placement.group(key).map(Group::name);
    assert_eq!(group(""), Some("main"));
    assert_eq!(group("cache"), Some("main"));
    assert_eq!(group("cache:"), None);
    assert_eq!(group("cache:lock"), None);
    assert_eq!(group("cache:lock:7"), Some("locks"));
    assert_eq!(group("x{lock:}"), Some("main"));
    assert_eq!(group("cache:{lock:}"), None);
    assert_eq!(owner(&placement, "cache:{7}:x"), owner(&without_groups(&placement), "7"));
    assert_eq!(placement.locate_group("absent"), None);
}

#[test]
fn faults_name_their_line_cause_and_cure() {
    let long = format!("\"{}\"", "x".repeat(1025));
    for (from, to, expected) in [
        (
            "\"lock:\"]",
            "\n\":1:\"]",
            "line 21: the prefix \":1:\" is listed twice, in `spread` and in the group \"locks\"; keep one",
        ),
        (
            "\":1:\"",
            "\"cache:\"",
            "line 2: the prefix \"cache:\" is listed twice, in `spread`; keep one",
        ),
        ("\"locks\"", "\"main\"", "line 19: two groups are named \"main\"; rename one"),
        ("[\"\"]", "[]", "line 15: the group \"main\" has no prefixes; list some"),
        ("prefixes = [\"\"]", "", "line 13: the group \"main\" has no prefixes; list some"),
        ("[\"\"]", "\"q:\"", "line 15: `prefixes` must be a list of text in quotes"),
        ("\":1:\"", "1", "line 2: `spread` must be a list of text in quotes"),
        (
            "node = \"a\"",
            "node = \"z\"",
            "line 16: the group \"main\" is pinned to \"z\", but no node has that name; use one of a, b, c",
        ),
        ("name = \"main\"", "", "line 13: a group has no name; add name"),
        ("\"main\"", "\" \"", "line 14: a group's name is empty"),
        ("\"main\"", "\"a\\nb\"", "line 14: the name \"a\\nb\" holds a control character"),
        (
            "prefixes = [\"\"]",
            "prefix = [\"\"]",
            "line 15: unknown key \"prefix\"; did you mean \"prefixes\"?",
        ),
        (
            "node = \"a\"",
            "spread = []",
            "line 16: `spread` is in the wrong place; move it above the first [[nodes]] or [[groups]] line",
        ),
        (
            "name = \"c\"",
            "prefixes = []",
            "line 11: `prefixes` is in the wrong place; move it under a [[groups]] line",
        ),
        ("\":1:\"", &long, "is over 1024 bytes; shorten it"),
    ] {
        let message = refusal(&POOL.replace(from, to));
        assert!(message.contains(expected), "{message}");
    }
    assert!(refusal("[groups]\nname = \"x\"").contains("start each group with a [[groups]] line"));
}

#[test]
fn ten_thousand_prefixes_work_and_more_are_refused() {
    let group = |n| Group::new(format!("g{n}")).with_prefixes([format!("tenant:{n}:")]);
    let builder = Topology::builder().nodes(numbered(5)).groups((0..10_000).map(group));
    let placement = place(&builder.clone().build().unwrap());
    for n in 0..10_000 {
        assert_eq!(placement.group(format!("tenant:{n}:x")), Some(&group(n)));
    }
    assert_eq!(placement.group("tenant:10000:x"), None);
    assert!(placement.memory() < 2 << 20, "{}", placement.memory());
    let refused = builder.spread(["cache:"]).build().unwrap_err();
    assert!(refused.message().contains("at most 10000 prefixes"), "{refused}");
}

#[test]
fn prefixes_may_nest_as_deep_as_they_are_long() {
    let group = |n: usize| {
        Group::new(n.to_string()).with_prefixes(["x".repeat(n), "x".repeat(n - 1) + "y"])
    };
    let topology = Topology::builder().nodes(numbered(2)).groups((1..=1024).map(group)).build();
    let placement = place(&topology.unwrap());
    for n in 1..=1024 {
        assert_eq!(placement.group("x".repeat(n) + "z").unwrap().name(), n.to_string());
    }
}

#[test]
fn a_pinned_node_cannot_go_and_other_changes_keep_the_groups() {
    let before = pool(&[]).topology().clone();
    let mut topology = before.clone();
    let refused = topology.remove_node("a").unwrap_err();
    assert!(refused.message().contains("pin the group to another node"), "{refused}");
    assert!(topology.set_nodes([Node::new("b")]).is_err());
    let astray = Group::new("g").with_prefixes(["g"]).with_node("z");
    assert!(topology.set_groups([astray], ["s"]).is_err());
    assert_eq!(topology, before);

    topology.remove_node("b").unwrap();
    topology.add_node(Node::new("d")).unwrap();
    topology.set_weight("a", 0.0).unwrap();
    topology.set_nodes(["e", "a"].map(Node::new)).unwrap();
    assert_eq!((topology.groups(), topology.spread()), (before.groups(), before.spread()));
    assert_eq!(owner(&place(&topology), "queue"), "a");
}

#[test]
fn only_a_file_with_these_keys_has_format_2() {
    let placement = pool(&[]);
    assert!(placement.topology().to_string().starts_with("version = 2\n"));
    assert!(without_groups(&placement).topology().to_string().starts_with("version = 1\n"));
    let empty_lists: Topology = "spread = []\ngroups = []".parse().unwrap();
    assert_eq!(empty_lists, "".parse().unwrap());
}

#[test]
fn the_fingerprint_covers_groups_in_any_order() {
    let topology = pool(&[]).topology().clone();
    let reverse = |group: &Group| group.clone().with_prefixes(group.prefixes().iter().rev());
    let mut reversed = topology.clone();
    reversed
        .set_groups(topology.groups().iter().rev().map(reverse), topology.spread().iter().rev())
        .unwrap();
    assert_eq!(reversed.fingerprint(), topology.fingerprint());

    let drained = ("name = \"a\"", "name = \"a\"\nweight = 0");
    let mut fingerprints: Vec<_> = [
        pool(&[]),
        without_groups(&pool(&[])),
        pool(&[("node = \"a\"", "node = \"b\"")]),
        pool(&[("node = \"a\"", "")]),
        pool(&[("locks", "latches")]),
        pool(&[(", \":1:\"", "")]),
        pool(&[(", \":1:\"", ""), ("[\"\"]", "[\"\", \":1:\"]")]),
        pool(&[drained]),
        pool(&[drained, ("weight = 0", "weight = 0\nzone = \"z\"")]),
    ]
    .map(|placement| placement.topology().fingerprint())
    .into();
    fingerprints.sort();
    fingerprints.dedup();
    assert_eq!(fingerprints.len(), 9);
}

#[test]
fn a_node_of_weight_0_holds_only_its_pinned_groups() {
    let placement = pool(&[
        ("name = \"a\"", "name = \"a\"\nweight = 0"),
        ("name = \"c\"", "name = \"c\"\nweight = 0"),
    ]);
    assert_eq!(order(&placement, "queue"), ["a", "b"]);
    assert_eq!(order(&placement, "cache:1"), ["b"]);
    assert_eq!(order(&placement, "lock:1"), ["b"]);
    let topology = placement.topology();
    let holds: Vec<_> = topology.nodes().iter().map(|node| topology.holds_keys(node)).collect();
    assert_eq!(holds, [true, true, false]);
    assert_eq!(
        placement.shares().iter().map(|share| share.share()).collect::<Vec<_>>(),
        [0.0, 1.0, 0.0]
    );
    assert_eq!(placement.warnings(), Vec::<String>::new());
}

#[test]
fn a_pinned_group_has_an_owner_when_every_weight_is_0() {
    for scheme in [Scheme::RING, Scheme::REDIS_CLUSTER, Scheme::JUMP, Scheme::MAGLEV] {
        let builder = Topology::builder()
            .scheme(scheme)
            .node(Node::new("a").with_weight(0.0))
            .group(Group::new("main").with_prefixes([""]).with_node("a"));
        assert_eq!(place(&builder.clone().build().unwrap()).warnings(), Vec::<String>::new());
        let placement = place(&builder.spread(["cache:"]).build().unwrap());
        assert_eq!(order(&placement, "queue"), ["a"]);
        assert_eq!((placement.locate("cache:1"), order(&placement, "cache:1")), (None, vec![]));
        assert!(placement.warnings()[0].contains("only the keys of pinned groups have an owner"));

        let loads = BoundedLoads::new(placement, 1.25).unwrap();
        let guards = [(); 3].map(|()| loads.acquire("queue").unwrap());
        assert!(guards.iter().all(|guard| guard.node().name() == "a"));
        assert!(loads.acquire("cache:1").is_none());
    }
}

#[test]
fn bounded_loads_overflow_down_a_groups_order() {
    let placement = pool(&[]);
    let loads = BoundedLoads::new(placement.clone(), 1.0).unwrap();
    let guards = ["x", "y", "z"].map(|key| loads.acquire(key).unwrap());
    assert_eq!(guards.each_ref().map(|guard| guard.node().name()), *order(&placement, "x"));
}

#[test]
fn shares_and_plans_count_spread_keys() {
    for scheme in ["ring", "rendezvous"] {
        let header = format!("scheme = \"{scheme}\"\nspread");
        let old = pool(&[("spread", &header)]);
        let new = pool(&[("spread", &header), ("name = \"c\"", "name = \"d\"")]);
        let (plain_old, plain_new) = (without_groups(&old), without_groups(&new));
        assert_eq!(old.shares(), plain_old.shares());
        let (plan, plain) = (Plan::between(&old, &new), Plan::between(&plain_old, &plain_new));
        assert_eq!((plan.flows(), plan.is_exact()), (plain.flows(), plain.is_exact()));
    }
}

#[test]
fn a_plan_lists_groups_apart() {
    let pinned = ("\"lock:\"]", "\"lock:\"]\nnode = \"b\"");
    let old = pool(&[pinned]);
    let planned = |new: &Placement| -> Vec<String> {
        let plan = Plan::between(&old, new);
        assert_eq!(plan.moved_share(), 0.0);
        let row = |group: &ringway::PlannedGroup| {
            let (from, to) = (group.from().unwrap_or("-"), group.to().unwrap_or("-"));
            format!("{} {from} {to} {}", group.name(), group.moves())
        };
        plan.groups().iter().map(row).collect()
    };
    assert_eq!(planned(&old), ["main a a false", "locks b b false"]);
    let repinned = pool(&[pinned, ("node = \"b\"", "node = \"c\"")]);
    assert_eq!(planned(&repinned), ["main a a false", "locks b c true"]);
    let more_spread = pool(&[pinned, ("\":1:\"", "\":1:\", \"page:\"")]);
    assert_eq!(planned(&more_spread), ["main a a true", "locks b b false"]);
    let renamed = pool(&[pinned, ("locks", "latches")]);
    assert_eq!(planned(&renamed), ["main a a false", "latches - b false", "locks b - false"]);

    let one_node = place(&Topology::builder().node(Node::new("a")).build().unwrap());
    let growth = Plan::between(&one_node, &old);
    assert_eq!(
        growth.groups().iter().map(|group| group.moves()).collect::<Vec<_>>(),
        [false, true]
    );
}

#[test]
fn warnings_cover_groups() {
    let warnings = |text: &str| place(&text.parse().unwrap()).warnings().join("\n");
    assert!(warnings("spread = [\"a\"]").contains("`spread` does nothing without a group"));
    assert!(warnings(&format!("scheme = \"go-redis\"{POOL}")).contains("has no groups"));
    let twice = POOL
        .replace("name = \"a\"", "name = \"a\"\nweight = 0\naddress = \"h:1\"")
        .replace("name = \"b\"", "name = \"b\"\naddress = \"h:1\"");
    assert!(warnings(&twice).contains("have the same address"));
}

#[test]
fn lookups_do_not_allocate() {
    let placement = pool(&[]);
    let allocations = allocation_counter::measure(|| {
        for key in ["queue", "cache:1", "cache:lock:1", ""] {
            std::hint::black_box((placement.locate(key), placement.group(key)));
        }
    });
    assert_eq!(allocations.count_total, 0);
}

#[test]
fn thousands_of_random_prefixes_match_the_naive_twin() {
    for seed in 0..4 {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut prefix = || -> String {
            let start = nesting_text(&mut rng);
            start + &(0..rng.usize(1..6)).map(|_| rng.alphanumeric()).collect::<String>()
        };
        let prefixes: BTreeSet<_> = (0..3000).map(|_| prefix()).collect();
        let group = |(n, prefix): (usize, _)| Group::new(n.to_string()).with_prefixes([prefix]);
        let builder = Topology::builder().groups(prefixes.iter().enumerate().map(group));
        let topology = builder.build().unwrap();
        let placement = place(&topology);
        for key in keys_near_prefixes(&topology, &mut rng, 1000) {
            assert_eq!(placement.group(&key), twin::group(&topology, &key), "seed {seed}, {key:?}");
        }
    }
}

/// If this fails, mend the code: owners and fingerprints are a stored format.
#[test]
fn groups_give_their_pinned_answers() {
    let placement = pool(&[
        ("name = \"a\"", "name = \"a\"\nweight = 0\nzone = \"z\""),
        ("name = \"b\"", "name = \"b\"\nzone = \"z\""),
    ]);
    let fingerprints = [pool(&[]).topology().fingerprint(), placement.topology().fingerprint()];
    let orders = ["queue", "lock:1", "cache:lock:1", "cache:1", "cache:2", ":1:page"]
        .map(|key| order(&placement, key).concat());
    assert_eq!(
        (fingerprints.join(" ").as_str(), orders.join(" ").as_str()),
        ("465e880a001230ed f6b4887fbfba3771", "acb bc bc bc cb cb")
    );
}
