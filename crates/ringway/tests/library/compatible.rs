//! The faults of the originals, which plans and warnings must tell the truth about.

use ringway::{Node, Placement, Plan, Scheme, Topology};

use crate::support::*;

fn placed(head: &str, nodes: &[(&str, u32)]) -> Placement {
    let nodes: String = nodes
        .iter()
        .map(|(name, weight)| format!("[[nodes]]\nname = '{name}'\nweight = {weight}\n"))
        .collect();
    place(&format!("{head}\n{nodes}").parse().unwrap())
}

fn warnings(head: &str, nodes: &[(&str, u32)]) -> String {
    placed(head, nodes).warnings().join("\n")
}

#[test]
fn adding_to_weighted_ketama_moves_keys_between_the_others() {
    for head in [
        "scheme = 'twemproxy'",
        "scheme = 'libmemcached'\ndistribution = 'ketama_weighted'",
        "scheme = 'uhashring'\nhash = 'ketama'",
    ] {
        let plan = Plan::between(
            &placed(head, &[("a", 1), ("b", 2)]),
            &placed(head, &[("a", 1), ("b", 2), ("c", 3)]),
        );
        assert!(plan.is_exact() && plan.flows().iter().any(|flow| flow.to() != "c"), "{head}");
    }
}

#[test]
fn the_twenty_fifth_equal_server_on_twemproxy_moves_keys_between_the_others() {
    let moves_others = |count| {
        let [old, new] = [count, count + 1].map(|count| {
            place(
                &Topology::builder()
                    .scheme(Scheme::TWEMPROXY)
                    .nodes(numbered(count))
                    .build()
                    .unwrap(),
            )
        });
        Plan::between(&old, &new).flows().iter().any(|flow| flow.to() != format!("node-{count}"))
    };
    assert!(moves_others(24) && !moves_others(23));
}

#[test]
fn the_traps_get_warnings() {
    let two = [("a", 1), ("b", 1)];
    assert_eq!(warnings("scheme = 'twemproxy'", &two), "");
    for weight in [1000, 100_000] {
        assert!(
            warnings("scheme = 'twemproxy'", &[("a", weight), ("b", 1)])
                .contains("no key goes to \"b\", with no points")
        );
    }
    assert!(
        warnings("scheme = 'twemproxy'\nhash = 'crc32'", &two).contains("one node gets every key")
    );
    assert_eq!(
        placed("scheme = 'twemproxy'\nhash = 'crc32'", &two)
            .shares()
            .iter()
            .map(|share| share.share())
            .fold(0.0, f64::max),
        1.0
    );
    assert_eq!(warnings("scheme = 'twemproxy'\nhash = 'crc32'\ndistribution = 'modula'", &two), "");
    assert!(warnings("scheme = 'go-redis'", &[("a", 2)]).contains("ignores weights"));
    assert!(warnings("scheme = 'groupcache'\nhash_tag = '{}'", &two).contains("has no hash_tag"));
    assert!(warnings("scheme = 'nginx'", &two).contains("hashes addresses"));
}

#[test]
fn labels_collide_only_where_a_number_can_spell_the_difference() {
    for (head, names, collide) in [
        ("scheme = 'md5-tutorial'", ["node1", "node11"], true),
        ("scheme = 'md5-tutorial'", ["node1", "node10"], false),
        ("scheme = 'md5-tutorial'\npoints = 10", ["node1", "node11"], false),
        ("scheme = 'groupcache'", ["10.0.0.1", "110.0.0.1"], true),
        ("scheme = 'groupcache'", ["node1", "node11"], false),
    ] {
        assert_eq!(
            warnings(head, &names.map(|name| (name, 1))).contains("collide"),
            collide,
            "{head} {names:?}"
        );
    }
}

#[test]
fn the_name_that_a_warning_suggests_pins_an_unnamed_node() {
    for (address, name) in [
        ("10.0.0.1:11211", "10.0.0.1"),
        ("10.0.0.1:6379", "10.0.0.1:6379"),
        ("/run/a.sock", "/run/a.sock:"),
    ] {
        let with = |node| {
            place(&build(
                &Topology::builder().scheme(Scheme::TWEMPROXY),
                &[node, Node::new("other")],
            ))
        };
        let (unnamed, pinned) =
            (with(Node::unnamed(address)), with(Node::new(name).with_address("elsewhere:1")));
        assert!(unnamed.warnings()[0].contains(&format!("name = {name:?}")));
        assert_eq!(unnamed.shares()[0].share(), pinned.shares()[0].share());
    }
}

#[test]
fn what_an_original_cannot_take_is_refused() {
    for (text, expected) in [
        ("scheme = 'twemproxy'\nnodes = [{ name = 'a', weight = 0 }]", "twemproxy refuses that"),
        ("scheme = 'twemproxy'\nnodes = [{ name = 'a' }, { address = 'a:11211' }]", "knows both"),
        ("scheme = 'twemproxy'\nhash = 'murmur3'", "line 2: `hash` cannot be \"murmur3\""),
        (
            "scheme = 'twemproxy'\nhash = 'md5'\nchar = 'unsigned'",
            "line 3: `char` would be ignored",
        ),
        ("scheme = 'libmemcached'\nhash = 'crc32a'", "line 2: `hash` cannot be"),
        ("scheme = 'dalli'\nnodes = [{ name = 'a', weight = 1.5 }]", "only whole weights"),
        (
            "scheme = 'nginx'\nnodes = [{ name = 'a', weight = 1e6 }]",
            "line 2: these nodes make 160000000 points",
        ),
        (
            "scheme = 'md5-tutorial'\npoints = 40000000\nnodes = [{ name = 'a' }]",
            "line 2: these nodes make",
        ),
        ("scheme = 'go-redis'\nhash_tag = '[]'", "always uses \"{}\""),
    ] {
        assert!(refusal(text).contains(expected), "{}", refusal(text));
    }
}

#[test]
fn a_key_that_shares_only_its_top_bits_with_a_point_is_told_apart() {
    // With this many points, about 25 of the keys share their top 32 bits with one.
    let placement =
        placed("scheme = 'md5-tutorial'\npoints = 100000", &[("a-", 1), ("b-", 1), ("c-", 1)]);
    let keys: Vec<_> = (0..400_000).map(|number| number.to_string()).collect();
    // The failover order searches the whole digests.
    assert!(keys.iter().map(|key| placement.replicas(key).next()).eq(placement.locate_many(&keys)));
}
