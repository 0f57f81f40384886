//! What groups add to a lookup, on the fastest ring.

use std::hint::black_box;

use ringway::{Group, Topology};

use crate::measure::{header, interleaved, ms, row};
use crate::ring::ring;
use crate::workload::{Keys, place};

const NODES: usize = 10;
const KEYS: usize = 1 << 20;
const FAMILIES: [&str; 10] =
    ["bull", "cache", "cart", "celery", "lock", "page", "rate", "rq", "session", "user"];
const KINDS: [&str; 10] =
    ["admin", "api", "de", "en", "feed", "images", "mail", "meta", "v1", "v2"];

/// Such as `cache:feed:`. They differ in length, and in where they part from one another.
fn prefixes() -> Vec<String> {
    FAMILIES.iter().flat_map(|family| KINDS.map(|kind| format!("{family}:{kind}:"))).collect()
}

fn with_groups(groups: impl IntoIterator<Item = Group>, spread: &[String]) -> Topology {
    let mut topology = ring(NODES);
    topology.set_groups(groups, spread).expect("the prefixes are distinct");
    topology
}

pub fn locate() {
    let all = prefixes();
    let own_group = |prefix: &String| Group::new(prefix).with_prefixes([prefix]);
    let main = || [Group::new("main").with_prefixes([""])];
    let half = |first: usize| all.iter().skip(first).step_by(2);
    let mixed = with_groups(half(0).map(own_group), &half(1).cloned().collect::<Vec<_>>());
    let keys_under = |prefixes: &[String]| Keys::starting_with(prefixes, KEYS);
    header(&["With 100 prefixes, keys that", "No groups", "`locate`", "Ratio", "Allocations"]);
    for (case, topology, keys) in [
        ("match none", with_groups(all.iter().map(own_group), &[]), keys_under(&["user:0".into()])),
        ("are in 100 groups", with_groups(all.iter().map(own_group), &[]), keys_under(&all)),
        ("are spread by 99 prefixes", with_groups(main(), &all[1..]), keys_under(&all[1..])),
        ("are spread or not, at random", mixed, keys_under(&all)),
    ] {
        let (plain, grouped) = (place(&ring(NODES)), place(&topology));
        let [without, with] =
            interleaved([&mut || keys.each(|key| plain.locate(key)), &mut || {
                keys.each(|key| grouped.locate(key))
            }]);
        let allocations = allocation_counter::measure(|| keys.each(|key| grouped.locate(key)));
        let ratio = format!("**{:.2}×**", with / without);
        row(&[&case, &keys.ns(without), &keys.ns(with), &ratio, &allocations.count_total]);
    }
}

pub fn build() {
    header(&["Groups, of one prefix each", "`Placement::new`", "For each", "Bytes for each"]);
    let ring_bytes = place(&ring(NODES)).memory();
    for count in [1_000, 10_000] {
        let group = |n: usize| Group::new(n.to_string()).with_prefixes([format!("tenant:{n}:")]);
        let topology = with_groups((0..count).map(group), &[]);
        let [time] = interleaved([&mut || drop(black_box(place(&topology)))]);
        let each = format!("{:.0} ns", time * 1e9 / count as f64);
        row(&[&count, &ms(time), &each, &((place(&topology).memory() - ring_bytes) / count)]);
    }
}
