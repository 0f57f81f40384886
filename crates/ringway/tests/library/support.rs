use fastrand::Rng;
use ringway::{Group, Node, Placement, Scheme, Topology, TopologyBuilder};

/// A scheme with options small enough for its naive twin.
pub fn small(scheme: Scheme, rng: &mut Rng) -> TopologyBuilder {
    let builder = Topology::builder().scheme(scheme);
    match scheme.name() {
        // Few points take the wide layout, and many the packed one.
        "ring" => builder.option("points", rng.choice([1, 5, 60, 160]).unwrap()),
        "table" => builder.option("slots", rng.choice([2, 32, 128, 2048]).unwrap()),
        "maglev" => builder.option("slots", rng.choice([2, 13, 251]).unwrap()),
        // Whatever else has options takes any of their values that go together.
        _ => scheme.options().fold(builder, |builder, (key, words)| {
            let chosen = rng.choice(words).map(|word| builder.clone().option(key, word));
            chosen.filter(|chosen| chosen.clone().build().is_ok()).unwrap_or(builder)
        }),
    }
}

pub fn random_weight(scheme: Scheme, rng: &mut Rng) -> f64 {
    let weights: &[f64] = match scheme.name() {
        "modulo" | "jump" | "jump-back" => &[0.0, 1.0, 1.0, 1.0],
        "twemproxy" => &[1.0, 1.0, 2.0, 7.0, 900.0],
        _ if scheme.is_compatible() => &[0.0, 1.0, 1.0, 1.0, 2.0, 7.0],
        _ => &[0.0, 0.001, 0.25, 1.0, 1.0, 1.0, 1.5, 2.0, 3.333],
    };
    *rng.choice(weights).unwrap()
}

/// Up to nine nodes, of which the first is live.
pub fn random_nodes(scheme: Scheme, rng: &mut Rng) -> Vec<Node> {
    let prefix = rng.choice(["node", "cache-", "节点"]).unwrap();
    let mut numbers: Vec<u32> = (1..120).collect();
    rng.shuffle(&mut numbers);
    let nodes = numbers.iter().take(rng.usize(1..10)).enumerate().map(|(index, number)| {
        let weight = if index == 0 { 1.0 } else { random_weight(scheme, rng) };
        Node::new(format!("{prefix}{number}"))
            .with_address(format!("10.0.0.{number}:6379"))
            .with_weight(weight)
    });
    nodes.collect()
}

pub fn random_keys(rng: &mut Rng, count: usize) -> Vec<Vec<u8>> {
    let key = |_| {
        let longest = rng.choice([4, 20, 20, 300]).unwrap();
        (0..rng.usize(0..longest)).map(|_| rng.u8(..)).collect()
    };
    (0..count).map(key).collect()
}

/// Text from so few pieces that one is often a prefix of another.
pub fn nesting_text(rng: &mut Rng) -> String {
    let pieces = ["a", "b", "ab", ":", "{", "}", "{a}", "é", "\0", "\n\"", "a-rather-long-piece"];
    (0..rng.usize(0..5)).map(|_| rng.choice(pieces).unwrap()).collect()
}

/// Keys that start with a listed prefix, stop short of one, or differ from one in a single byte.
pub fn keys_near_prefixes(topology: &Topology, rng: &mut Rng, count: usize) -> Vec<Vec<u8>> {
    let grouped = topology.groups().iter().flat_map(Group::prefixes);
    let prefixes: Vec<_> = grouped.chain(topology.spread()).collect();
    let key = |_| {
        let start = rng.choice(&prefixes).map_or("", |prefix| prefix.as_str());
        let mut key = format!("{start}{}", nesting_text(rng)).into_bytes();
        let place = rng.usize(0..=key.len());
        match rng.u8(..4) {
            0 => key.truncate(place),
            1 if place < key.len() => key[place] = rng.u8(..),
            _ => {}
        }
        key
    };
    (0..count).map(key).collect()
}

/// `topology` with up to five groups, some pinned, and some spread prefixes.
pub fn with_random_groups(topology: &Topology, rng: &mut Rng) -> Topology {
    let mut prefixes: Vec<_> = (0..rng.usize(1..40)).map(|_| nesting_text(rng)).collect();
    prefixes.sort();
    prefixes.dedup();
    rng.shuffle(&mut prefixes);
    let mut groups = Vec::new();
    for name in ["main", "jobs", "x{tag}y", "队列", "a"] {
        if prefixes.is_empty() {
            break;
        }
        let count = rng.usize(1..=prefixes.len().min(6));
        let group = Group::new(name).with_prefixes(prefixes.drain(..count));
        let pin = rng.choice(topology.nodes()).filter(|_| rng.bool());
        groups.push(pin.map_or(group.clone(), |node| group.with_node(node.name())));
    }
    let mut grouped = topology.clone();
    grouped.set_groups(groups, prefixes).unwrap();
    grouped
}

pub fn build(builder: &TopologyBuilder, nodes: &[Node]) -> Topology {
    builder.clone().nodes(nodes.to_vec()).build().unwrap()
}

pub fn place(topology: &Topology) -> Placement {
    Placement::new(topology).unwrap()
}

pub fn numbered(count: usize) -> impl Iterator<Item = Node> {
    (0..count).map(|number| Node::new(format!("node-{number}")))
}

pub fn owner(placement: &Placement, key: impl AsRef<[u8]>) -> &str {
    placement.locate(key).unwrap().name()
}

pub fn order(placement: &Placement, key: impl AsRef<[u8]>) -> Vec<&str> {
    placement.replicas(key).map(Node::name).collect()
}

pub fn live(topology: &Topology) -> Vec<&Node> {
    topology.nodes().iter().filter(|node| node.weight() > 0.0).collect()
}

pub fn refusal(text: &str) -> String {
    text.parse::<Topology>().unwrap_err().to_string()
}

#[track_caller]
pub fn assert_near(actual: f64, expected: f64, tolerance: f64) {
    assert!(
        (actual - expected).abs() <= tolerance,
        "{actual} is not within {tolerance} of {expected}"
    );
}

/// Reads a file of what a real system answered.
pub fn recording(name: &str) -> String {
    std::fs::read_to_string(recordings().join(name)).unwrap()
}

pub fn recordings() -> std::path::PathBuf {
    std::path::Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/recordings")
}
