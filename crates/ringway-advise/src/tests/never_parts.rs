//! Whatever the pool and the traffic, the advice keeps together what each request needs together.

use fastrand::Rng;

use super::*;

const SEEDS: u64 = 1500;
const FAMILIES: &[&str] = &[
    "a:#",
    "a:b:#",
    "a:b:c:#",
    "a:c:#:x",
    "a:#:b:#",
    "ab:#",
    "a",
    "abc#",
    "abc",
    "b-#",
    "b-x_#",
    ":1:p:#",
    ":1:q:#",
    ":2:p:#",
    "#",
    "#:x",
    "9f86d081#",
    "c:{#}",
    "d:{#}:x",
    "{#}:e",
    "{#}:f",
    "a:{#}",
];
const POOLS: &[(&str, &str)] = &[
    ("", "a"),
    ("", "abc"),
    (
        "spread = [\"a:b:\", \"c:\", \"d:\"]\ngroups = [{ name = \"main\", prefixes = [\"\"] }]",
        "abc",
    ),
    (
        "groups = [{ name = \"g\", prefixes = [\"a:b:\"] }, { name = \"h\", prefixes = [\"c:\", \"ab\"] }]",
        "abc",
    ),
    ("spread = [\"\", \"a:b:\"]\ngroups = [{ name = \"g\", prefixes = [\"a:\"] }]", "ab"),
    ("groups = [{ name = \"main\", prefixes = [\"a:b:\"] }]", "a"),
];

#[derive(Debug, PartialEq)]
enum Need {
    OneNode,
    OneNodeOrSplit,
    Home,
}

fn key(families: &[&str], random: &mut Rng) -> String {
    let most = if random.bool() { 3 } else { 2000 };
    random.choice(families).unwrap().replace('#', &random.u32(..most).to_string())
}

fn request(families: &[&str], random: &mut Rng) -> (String, Vec<String>, Need) {
    let few = [(); 2].map(|()| *random.choice(families).unwrap());
    let [a, b, c] = [(); 3].map(|()| key(&few, random));
    match random.u8(..11) {
        0 => (format!("SUNION {a} {b} {c}"), vec![a, b, c], Need::OneNode),
        1 => (format!("EVAL s 1 {a}; lua get {b}"), vec![a, b], Need::OneNode),
        2 => (format!("EVAL s 0; lua get {a}"), vec![a], Need::Home),
        3 => (format!("WATCH {a}; MULTI; GET {b}; GET {c}; EXEC"), vec![a, b, c], Need::OneNode),
        4 => (
            format!("MULTI; GET {a}; GET {b}; GET {c}; LLEN {a}; EXEC"),
            vec![a, b, c],
            Need::OneNode,
        ),
        5 => {
            let start = &b[..random.usize(..=b.len())];
            (format!("SORT {a} BY {start}*"), vec![a, b], Need::OneNode)
        }
        6 | 7 => {
            let [a, b] = few.map(|family| family.replace('#', "7"));
            (format!("RENAME {a} {b}"), vec![a, b], Need::OneNode)
        }
        _ => (format!("MULTI; GET {a}; DEL {b} {c}; EXEC"), vec![a, b, c], Need::OneNodeOrSplit),
    }
}

/// What decides a key's node, whatever nodes are added.
fn decider(placement: &Placement, key: &str) -> String {
    let tag = key.split_once('{').and_then(|(_, rest)| rest.split_once('}')).map(|(tag, _)| tag);
    match placement.group(key) {
        Some(group) => format!("node {}", group.node().unwrap()),
        None => tag
            .filter(|_| placement.topology().option("hash_tag").is_some())
            .unwrap_or(key)
            .to_owned(),
    }
}

#[test]
fn no_advice_parts_keys_that_the_capture_uses_together() {
    let (mut spreading, mut splitting) = (0, 0);
    for seed in 0..SEEDS {
        let random = &mut Rng::with_seed(seed);
        let (grouping, names) = random.choice(POOLS).unwrap();
        let settings = ["hash_tag = \"{}\"\n", "split_transactions = true\n"];
        let settings: String = settings.into_iter().filter(|_| random.bool()).collect();
        let old = pool(&format!("scheme = \"rendezvous\"\n{settings}{grouping}"), names);
        let count = random.usize(2..7);
        let families = random.choose_multiple(FAMILIES.iter().copied(), count);
        let requests: Vec<_> = (0..random.u8(1..5)).map(|_| request(&families, random)).collect();
        let mut commands: Vec<_> = requests.iter().map(|it| it.0.clone()).collect();
        commands.extend((0..count * 300).map(|_| format!("GET {}", key(&families, random))));
        random.shuffle(&mut commands);
        let stored = sample(&[(*random.choice(FAMILIES).unwrap(), 5)]);
        let new =
            Capture::default().and(&commands.join("; ")).advice_with(&old, Some(&stored)).topology;

        let placement = Placement::new(&new).unwrap();
        let splits = new.option("split_transactions") == Some("true");
        for (commands, keys, need) in requests {
            let mut deciders: Vec<_> = keys.iter().map(|key| decider(&placement, key)).collect();
            deciders.extend((need == Need::Home).then(|| decider(&placement, "\0")));
            let is_split = need == Need::OneNodeOrSplit
                && splits
                && keys.iter().all(|key| placement.group(key).is_none());
            let is_together = deciders.iter().all(|it| *it == deciders[0]);
            assert!(is_together || is_split, "seed {seed}: {commands}\n{old}\n{new}");
            splitting += u64::from(!is_together);
        }
        spreading += u64::from(new.spread().len() > old.spread().len());
    }
    assert!(spreading > SEEDS / 5 && splitting > SEEDS / 50, "{spreading}, {splitting}");
}
