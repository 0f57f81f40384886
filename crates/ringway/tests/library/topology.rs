use fastrand::Rng;
use ringway::{Node, Placement, Topology};

use crate::support::*;

const FULL: &str = r#"
version = 1
scheme = "ring"
points = 1000
hash_tag = "{}"
protocol = "redis"

[[nodes]]
name = "cache-a"
address = "127.0.0.1:7001"
weight = 2.125
zone = "eu-1a"

[[nodes]]
address = "127.0.0.1:7002"
weight = 1
"#;

#[test]
fn a_file_and_the_builder_make_the_same_topology() {
    let built = Topology::builder()
        .option("hash_tag", "{}")
        .option("protocol", "redis")
        .node(
            Node::new("cache-a")
                .with_address("127.0.0.1:7001")
                .with_weight(2.125)
                .with_zone("eu-1a"),
        )
        .node(Node::unnamed("127.0.0.1:7002"));
    let built = built.build().unwrap();
    assert_eq!(built.nodes()[1].name(), "127.0.0.1:7002");
    assert_eq!(built.to_string(), FULL.trim_start());
    for text in [FULL.to_owned(), FULL.replace('\n', "\r\n"), format!("\u{feff}{FULL}")] {
        assert_eq!(text.parse::<Topology>().unwrap(), built);
    }
    let inline: Topology = "nodes = [{ name = 'a', weight = 2 }]".parse().unwrap();
    assert_eq!(inline.nodes(), [Node::new("a").with_weight(2.0)]);
}

#[test]
fn each_refusal_gives_the_line_the_cause_and_the_cure() {
    let node = |lines: &str| format!("[[nodes]]\nname = 'a'\n{lines}");
    let cases = [
        (node("[[nodes]]\nname = 'a'"), "line 4: two nodes are named \"a\"", "rename"),
        (node("[[nodes]]\naddress = 'a'"), "line 4: two nodes are named", "remove"),
        (node("[[nodes]]\nname = ''"), "line 4: a node's name is empty", "write one"),
        (
            node("[[nodes]]\nname = \"b\\tc\""),
            "line 4: the name \"b\\tc\" holds a control",
            "remove it",
        ),
        (node("[[nodes]]\nname = 7"), "line 4: `name` must be text", "quotes"),
        (node("[[nodes]]\nweight = 1"), "line 3: a node has neither", "add name"),
        (node(&format!("zone = '{}'", "z".repeat(2000))), "line 3: the zone", "shorten"),
        (node("weight = -1"), "line 3: the weight of \"a\" is negative", "0 to drain"),
        (node("weight = nan"), "line 3: the weight of \"a\" is NaN, not a finite", "such as"),
        (node("weight = inf"), "line 3: the weight of \"a\" is inf, not a finite", "such as"),
        (node("weight = 1e300"), "line 3: the weight of \"a\" is 1e300, over", "scale"),
        (node("weight = 0.0005"), "line 3: the weight of \"a\" is 0.0005, finer", "round"),
        (node("weight = 1e-12"), "line 3: the weight of \"a\" is 1e-12, finer", "round"),
        (node("weight = '2'"), "line 3: `weight` must be a number", "without quotes"),
        (node("weight = 1_000_000"), "line 3: these weights", "points = 20"),
        (node("wieght = 2"), "line 3: unknown key \"wieght\"", "did you mean \"weight\"?"),
        (node("points = 10"), "line 3: `points` is in the wrong place", "above the first"),
        (node("zone = “east”"), "line 3: not valid TOML: the line holds U+201C", "retype"),
        (node("weight\u{a0}= 2"), "line 3: not valid TOML: the line holds U+00A0", "retype"),
        ("```toml\n".into(), "line 1: not valid TOML: the line is a Markdown fence", "remove"),
        (node("name = 'b'"), "line 3: not valid TOML", "duplicate key"),
        (
            "\n[[node]]\nname = 'a'".into(),
            "line 2: unknown key \"node\"",
            "did you mean \"nodes\"?",
        ),
        ("[nodes]\nname = 'a'".into(), "line 1: `nodes` must be a list", "[[nodes]]"),
        ("nodes = ['a']".into(), "line 1: `nodes` must be a list", "[[nodes]]"),
        ("name = 'a'".into(), "line 1: `name` is in the wrong place", "under a [[nodes]]"),
        ("\nscheme = 'rnig'".into(), "line 2: unknown scheme \"rnig\"", "did you mean \"ring\"?"),
        ("scheme = 'xyz'".into(), "line 1: unknown scheme", "use one of ring"),
        ("\nversion = 3\nfuture = 1".into(), "line 2: the file has format version 3", "upgrade"),
        ("version = '1'".into(), "line 1: `version`", "write version = 1"),
        ("databases = 0".into(), "line 1: `databases` cannot be", "from 1 to 1024"),
        ("databases = 2\ndb = 0".into(), "line 2: `db` names the pool's only", "remove one"),
        ("protocol = 'memcached'\ndatabases = 2".into(), "line 2: `databases` works", "remove"),
        (
            "protocol = 'memcached'\nsplit_transactions = true".into(),
            "line 2: `split_transactions` works only with Redis",
            "remove it",
        ),
        ("points = 0".into(), "line 1: `points` cannot be \"0\"", "from 1 to"),
        ("points = 1.5".into(), "line 1: `points` must be", "whole number"),
        (format!("points = 99999999\n{}", node("")), "line 1: these weights", "set points"),
        ("hash_tag = '{'".into(), "line 1: `hash_tag` cannot be", "such as \"{}\""),
        (
            "protocol = 'memcache'".into(),
            "line 1: `protocol` cannot",
            "did you mean \"memcached\"?",
        ),
    ];
    for (text, start, cure) in cases {
        let message = refusal(&text);
        assert!(message.starts_with(start) && message.contains(cure), "{text:?} gave: {message}");
    }
}

#[test]
fn no_refusal_repeats_a_secret() {
    for text in [
        "password = 'hunter2'",
        "password = hunter2",
        "password = \"hunter2",
        "[[nodes]]\naddress = 'redis://:hunter2@10.0.0.1:6379'",
        "[[nodes]]\naddress = 'user:hunter2@10.0.0.1:6379'\nweight = -1",
    ] {
        assert!(!refusal(text).contains("hunter2"), "{text}");
    }
}

#[test]
fn limits_on_size_nesting_and_nodes_are_stated() {
    assert!(refusal(&" ".repeat(17 << 20)).contains("16 MiB"));
    assert!(refusal(&format!("nodes = {}", "[".repeat(100_000))).contains("not valid TOML"));
    let mut full = Topology::builder().option("points", 1).nodes(numbered(65_535)).build().unwrap();
    assert!(full.add_node(Node::new("one more")).unwrap_err().message().contains("at most 65535"));
    assert_eq!(place(&full).replicas("key").count(), 65_535);
}

#[test]
fn a_refused_change_leaves_the_topology_as_it_was() {
    let original: Topology = FULL.parse().unwrap();
    let mut topology = original.clone();
    assert!(topology.add_node(Node::new("cache-a")).is_err());
    assert!(topology.add_node(Node::new("b").with_weight(f64::NAN)).is_err());
    assert!(topology.set_weight("cache-a", -1.0).is_err());
    let unknown = topology.remove_node("cache-x").unwrap_err();
    assert_eq!(unknown.to_string(), "no node is named \"cache-x\"; did you mean \"cache-a\"?");
    assert_eq!(topology, original);
    topology.set_weight("cache-a", 0.1 + 0.2).unwrap();
    assert!(topology.to_string().contains("weight = 0.3\n"));
    assert_eq!(topology.to_string().parse::<Topology>().unwrap(), topology);
}

#[test]
fn the_fingerprint_follows_placement_and_nothing_else() {
    let fingerprint =
        |from: &str, to: &str| FULL.replace(from, to).parse::<Topology>().unwrap().fingerprint();
    let original = fingerprint("", "");
    for (from, to) in [
        ("points = 1000", "# default"),
        ("7001", "7009"),
        ("redis", "memcached"),
        ("weight = 1\n", ""),
    ] {
        assert_eq!(fingerprint(from, to), original, "{from}");
    }
    for (from, to) in [
        ("1000", "999"),
        ("{}", "[]"),
        ("cache-a", "cache-b"),
        ("2.125", "2.126"),
        ("eu-1a", "eu-1b"),
        ("7002", "7003"),
    ] {
        assert_ne!(fingerprint(from, to), original, "{from}");
    }
}

#[test]
fn only_a_topology_with_a_newer_key_is_written_in_format_2() {
    let plain: Topology = FULL.parse().unwrap();
    for line in ["databases = 16", "split_transactions = true"] {
        for version in ["", "version = 1", "version = 2"] {
            let text = FULL.replace("version = 1", &format!("{version}\n{line}"));
            let topology: Topology = text.parse().unwrap();
            let written = topology.to_string();
            assert!(written.starts_with("version = 2\n") && written.contains(line), "{written}");
            assert_eq!(written.parse::<Topology>().unwrap(), topology);
            assert_eq!(topology.fingerprint(), plain.fingerprint());
        }
    }
    let needless: Topology = FULL.replace("version = 1", "version = 2").parse().unwrap();
    assert_eq!(needless.to_string(), FULL.trim_start());
}

#[test]
fn odd_names_read_back() {
    let names = ["a\"b", "back\\slash", "'", "节点", " spaced ", "# not a comment", "\"\"\"'''"];
    let topology = Topology::builder().nodes(names.map(Node::new)).build().unwrap();
    assert_eq!(topology.to_string().parse::<Topology>().unwrap(), topology);
}

#[test]
fn damaged_files_never_panic() {
    let mut accepted = 0;
    for seed in 0..3000 {
        let mut rng = Rng::with_seed(seed);
        let mut text: Vec<char> = FULL.replace("1000", "10").chars().collect();
        for _ in 0..rng.usize(1..4) {
            let at = rng.usize(..text.len());
            text.splice(
                at..at + rng.usize(0..2),
                rng.choice("[]{}\"'=.#\n-0é\0".chars().collect::<Vec<_>>()),
            );
        }
        match text.into_iter().collect::<String>().parse::<Topology>() {
            Ok(topology) => accepted += usize::from(Placement::new(&topology).is_ok()),
            Err(error) => assert!(error.line().is_some(), "seed {seed}: {error}"),
        }
    }
    assert!(accepted > 100);
}

#[test]
fn likely_mistakes_get_a_warning() {
    let warnings = |text: &str| place(&text.parse().unwrap()).warnings().join("\n");
    assert_eq!(warnings("nodes = [{ name = 'a' }, { name = 'b', weight = 0 }]"), "");
    assert!(warnings(FULL).contains("keys move if its address changes: \"127.0.0.1:7002\""));
    for name in ["cafe\u{301}", "a "] {
        assert!(warnings(&format!("nodes = [{{ name = '{name}' }}]")).contains("looks the same"));
    }
    assert!(warnings(FULL).contains("a zone of its own"));
    assert!(
        warnings("nodes = [{ name = 'a', address = 'x' }, { name = 'b', address = 'x' }]")
            .contains("same address")
    );
}

#[test]
fn a_placement_can_be_shared_between_threads() {
    let placement = place(&FULL.parse().unwrap());
    let (copy, expected) = (placement.clone(), owner(&placement, "key"));
    assert_eq!(
        std::thread::spawn(move || owner(&copy, "key").to_owned()).join().unwrap(),
        expected
    );
    std::thread::scope(|scope| {
        drop(scope.spawn(|| assert_eq!(owner(&placement, "key"), expected)))
    });
}
