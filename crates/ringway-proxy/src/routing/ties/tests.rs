use fastrand::Rng;
use ringway::{Group, Node, Placement, Topology, TopologyBuilder};

use super::{GroupCure, Script, Shape, TieKind, Ties};

fn nodes(names: &str) -> TopologyBuilder {
    Topology::builder().option("hash_tag", "{}").nodes(names.chars().map(Node::new))
}

fn place(topology: TopologyBuilder) -> Placement {
    Placement::new(&topology.build().unwrap()).unwrap()
}

/// All keys stay on `a`, but those under `cache:`.
fn grouped() -> TopologyBuilder {
    nodes("abc").spread(["cache:"]).group(Group::new("main").with_prefixes([""]).with_node("a"))
}

fn offer(ties: &Ties, command: &str, keys: &[String], kind: TieKind, placement: &Placement) {
    let keys = keys.iter().map(String::as_bytes);
    if ties.wants(keys.clone().fold(Shape::of(command, None), Shape::with), 1) {
        ties.note(command, keys, kind, placement);
    }
}

#[test]
fn a_rare_tie_outlasts_a_flood_of_others_in_bounded_memory() {
    let floods: [fn(&mut Rng) -> String; 4] = [
        |rng| format!("app:{}:x", rng.u64(..)),
        |rng| format!("app:job:{:032x}", rng.u128(..)),
        |rng| format!("app:{}", String::from_iter([(); 20].map(|()| rng.alphanumeric()))),
        |rng| format!("app:{}:{}", rng.lowercase(), "x".repeat(rng.usize(..5000))),
    ];
    let (old, new, mut rng) = (place(nodes("a")), place(grouped()), Rng::with_seed(1));
    let moving =
        (0..).map(|it| format!("cache:{it}")).find(|key| new.locate(key) != new.locate(""));
    let rare = ["app:list".to_owned(), moving.unwrap()];
    for (flood, when) in floods.into_iter().flat_map(|it| [0, 9_000].map(|when| (it, when))) {
        let (ties, rare) = (Ties::default(), [rare[1].clone(), rare[0].clone()]);
        for turn in 0..10_000 {
            let keys = if turn == when { rare.clone() } else { [flood(&mut rng), flood(&mut rng)] };
            offer(&ties, "rename", &keys, TieKind::Whole, &old);
        }
        let objections = ties.verdict(&old, &new).objections;
        assert!(matches!(&objections[..], [it] if it.contains("app:list")), "{objections:?}");
        assert_eq!(ties.objection(&old, &new, 1).as_ref(), objections.first());
        let entries = &crate::lock(&ties.sample).entries;
        let bytes = entries.iter().flat_map(|it| &it.tie.keys).map(Vec::len).sum::<usize>();
        assert!(entries.len() <= 1024 && bytes <= 3 << 20);
    }
}

#[test]
fn prefixes_that_differ_by_a_digit_each_have_their_examples() {
    let old = place(nodes("a"));
    for pattern in ["app#:tmp:@", ":#:tmp:@", "app:#:tmp:@", "app#:@:tmp"] {
        let prefix = pattern[..pattern.find('#').unwrap()].to_owned() + "1:";
        let new = place(nodes("abc").group(Group::new("first").with_prefixes([prefix])));
        let ties = Ties::default();
        for (tenant, ids) in [("1", 10_000..13_000), ("2", 20_000..20_030), ("1", 30_000..33_000)] {
            for id in ids {
                let key = pattern.replace('#', tenant).replace('@', &id.to_string());
                let keys = [key.replace("tmp", "doc"), key];
                ties.note("rename", keys.iter().map(String::as_bytes), TieKind::Whole, &old);
            }
        }
        assert_eq!(ties.verdict(&old, &new).objections.len(), 1, "{pattern}");
    }
}

#[test]
fn a_function_is_judged_by_its_library_as_it_is_at_the_check() {
    let (old, new, ties) = (place(nodes("a")), place(nodes("abc")), Ties::default());
    ties.read_libraries(vec![b"incr".to_vec()], |_| true);
    let kind = TieKind::Script(Script::Function(b"incr".to_vec()));
    ties.note("fcall", [&b"app"[..]].into_iter(), kind, &old);
    assert_eq!(ties.verdict(&old, &new).objections.len(), 0);
    ties.read_libraries(vec![b"incr".to_vec()], |_| false);
    assert_eq!(ties.verdict(&old, &new).objections.len(), 1);
}

#[test]
fn a_script_stops_only_a_move_that_spreads_what_was_kept_together() {
    let (one, spread, grouped) = (place(nodes("a")), place(nodes("abc")), place(grouped()));
    let (more, untagged) =
        (place(nodes("abcd")), place(Topology::builder().nodes(["a", "b"].map(Node::new))));
    let pinned = |names| {
        let sessions = Group::new("sessions").with_prefixes(["session:"]).with_node("0");
        place(nodes(names).node(Node::new("0").with_weight(0.0)).group(sessions))
    };
    let (pinned, pinned_and_spread) = (pinned("a"), pinned("abc"));
    for (old, new, key, is_safe, expected) in [
        (&one, &pinned, Some("app"), Some(false), (0, 1)),
        (&pinned, &pinned_and_spread, Some("app"), Some(false), (1, 0)),
        (&pinned, &pinned_and_spread, None, Some(false), (1, 0)),
        (&pinned, &pinned_and_spread, Some("{app}"), Some(false), (0, 1)),
        (&one, &spread, Some("app"), Some(false), (1, 0)),
        (&one, &spread, Some("app"), None, (1, 0)),
        (&one, &spread, Some("app"), Some(true), (0, 0)),
        (&one, &spread, None, Some(false), (1, 0)),
        (&one, &spread, Some("{app}"), Some(false), (0, 1)),
        (&one, &grouped, Some("app"), Some(false), (0, 1)),
        (&one, &grouped, None, Some(false), (0, 1)),
        (&one, &grouped, Some("cache:1"), Some(false), (1, 0)),
        (&grouped, &spread, Some("app"), Some(false), (1, 0)),
        (&grouped, &spread, Some("cache:1"), Some(false), (0, 0)),
        (&grouped, &one, Some("app"), Some(false), (0, 0)),
        (&grouped, &grouped, Some("app"), Some(false), (0, 0)),
        (&spread, &more, Some("app"), Some(false), (0, 0)),
        (&spread, &more, None, Some(false), (0, 0)),
        (&spread, &untagged, Some("{app}"), Some(false), (1, 0)),
    ] {
        let (ties, kind) = (Ties::default(), TieKind::Script(Script::Lua("0".into(), is_safe)));
        ties.note("eval", key.map(str::as_bytes).into_iter(), kind, old);
        let verdict = ties.verdict(old, new);
        let counts = (verdict.objections.len(), verdict.warnings.len());
        assert_eq!(counts, expected, "{key:?}, {is_safe:?}: {old:?} to {new:?}");
    }
}

#[test]
fn the_group_that_is_named_brings_the_keys_together() {
    let mut rng = Rng::with_seed(1);
    let pieces = ["cache:", "a", "b:", ":1:", "7", "é", "\"", "\r\n", "{x}", "job_", "\0"];
    for _ in 0..3000 {
        let mut text = |most| {
            String::from_iter((0..rng.usize(..=most)).map(|_| *rng.choice(&pieces).unwrap()))
        };
        let (keys, [spread, first, second]) =
            ([(); 3].map(|()| text(4)), [(); 3].map(|()| text(2)));
        let groups = [("cache", first), ("a", second)]
            .map(|(name, prefix)| Group::new(name).with_prefixes([prefix]));
        let Ok(mut topology) = nodes("abc").spread([spread]).groups(groups).build() else {
            continue;
        };
        let cure = GroupCure::for_keys(
            keys.iter().map(String::as_bytes),
            &Placement::new(&topology).unwrap(),
        );
        assert!(!cure.to_string().contains(char::is_control));

        let kept = |all: &[String]| {
            Vec::from_iter(all.iter().filter(|it| !cure.listed.contains(it)).cloned())
        };
        let mut groups =
            Vec::from_iter(topology.groups().iter().map(|it| (it.name(), kept(it.prefixes()))));
        groups.extend(cure.is_new.then(|| (&*cure.name, Vec::new())));
        groups.iter_mut().find(|it| it.0 == cure.name).unwrap().1.extend(cure.prefixes.clone());
        groups.retain(|it| !it.1.is_empty());
        let groups =
            Vec::from_iter(groups.into_iter().map(|(name, it)| Group::new(name).with_prefixes(it)));
        topology.set_groups(groups, kept(topology.spread())).unwrap();
        let placement = Placement::new(&topology).unwrap();
        let is_in_group = |key| placement.group(key).is_some_and(|it| it.name() == cure.name);
        assert!(keys.iter().all(is_in_group), "{keys:?}: {cure}: {topology}");
    }
}
