//! The `ring` scheme, at the 160 points a node that pingora-ketama has.

use std::hint::black_box;

use pingora_ketama::Continuum;
use ringway::{Placement, Plan, Topology};
use xxhash_rust::xxh3::xxh3_64;

use crate::measure::{header, interleaved, ms, row, speedup};
use crate::workload::{Keys, addresses, buckets, pingora, place, topology};

const POINTS: usize = 160;

pub fn ring(nodes: usize) -> Topology {
    topology(Topology::builder().option("points", POINTS), nodes)
}

pub fn locate() {
    let keys = Keys::new(1 << 20);
    header(&[
        "Nodes",
        "`locate`",
        "pingora-ketama",
        "Speed-up",
        "hashring",
        "Hash and one load",
        "Allocations",
    ]);
    for nodes in [10, 100, 1_000, 10_000] {
        let (placement, continuum) = (place(&ring(nodes)), pingora(nodes));
        let mut hashring = hashring::HashRing::new();
        let labels =
            addresses(nodes).into_iter().flat_map(|node| (0..POINTS).map(move |n| (node, n)));
        hashring.batch_add(labels.collect());
        let one_load = hash_and_one_load(&placement);

        let [ours, peer, other, limit] = interleaved([
            &mut || keys.each(|key| placement.locate(key)),
            &mut || keys.each(|key| continuum.node(key)),
            &mut || keys.each(|key| hashring.get(&key)),
            &mut || keys.each(&one_load),
        ]);
        let allocations = allocation_counter::measure(|| keys.each(|key| placement.locate(key)));
        let [ours_ns, peer_ns, other_ns, limit_ns] =
            [ours, peer, other, limit].map(|time| keys.ns(time));
        row(&[
            &nodes,
            &ours_ns,
            &peer_ns,
            &speedup(ours, peer),
            &other_ns,
            &limit_ns,
            &allocations.count_total,
        ]);
    }
}

/// The limit: one read from a table of the ring's size.
fn hash_and_one_load(placement: &Placement) -> impl Fn(&[u8]) -> u32 + use<> {
    let table: Vec<u32> = (0..placement.memory() as u32 / 4).collect();
    move |key| table[(((xxh3_64(key) >> 32) * table.len() as u64) >> 32) as usize]
}

pub fn batch() {
    let keys = Keys::new(1 << 20);
    let listed: Vec<_> = keys.iter().collect();
    header(&[
        "Nodes",
        "`locate_indexes`",
        "Hash and one load",
        "Ratio",
        "`locate_index`, one at a time",
    ]);
    for nodes in [10, 100, 1_000, 10_000] {
        let placement = place(&ring(nodes));
        let one_load = hash_and_one_load(&placement);
        let [ours, limit, singly] = interleaved([
            &mut || {
                listed
                    .chunks(1024)
                    .for_each(|batch| drop(black_box(placement.locate_indexes(batch))))
            },
            &mut || keys.each(&one_load),
            &mut || keys.each(|key| placement.locate_index(key)),
        ]);
        row(&[&nodes, &keys.ns(ours), &keys.ns(limit), &speedup(limit, ours), &keys.ns(singly)]);
    }
}

pub fn build() {
    header(&[
        "Nodes",
        "`Placement::new`",
        "pingora-ketama",
        "Speed-up",
        "Bytes a point",
        "pingora-ketama's",
    ]);
    for nodes in [100, 1_000] {
        let (topology, buckets) = (ring(nodes), buckets(nodes));
        let [ours, peer] = interleaved([&mut || drop(black_box(place(&topology))), &mut || {
            drop(black_box(Continuum::new(&buckets)))
        }]);
        let per_point = |bytes: i64| format!("{:.2}", bytes as f64 / (nodes * POINTS) as f64);
        let our_bytes = per_point(bytes_held(|| place(&topology)));
        let peer_bytes = per_point(bytes_held(|| Continuum::new(&buckets)));
        row(&[&nodes, &ms(ours), &ms(peer), &speedup(ours, peer), &our_bytes, &peer_bytes]);
    }
}

fn bytes_held<T>(build: impl FnOnce() -> T) -> i64 {
    let mut kept = None;
    allocation_counter::measure(|| kept = Some(build())).bytes_current
}

pub fn plan() {
    header(&[
        "Nodes",
        "`Plan::between`, adding one",
        "For each point",
        "With both builds",
        "For each point",
    ]);
    for nodes in [1_000, 10_000] {
        let (old, new) = (ring(nodes), ring(nodes + 1));
        let (before, after) = (place(&old), place(&new));
        let [alone, whole] =
            interleaved([&mut || drop(black_box(Plan::between(&before, &after))), &mut || {
                drop(black_box(Plan::between(&place(&old), &place(&new))))
            }]);
        let per_point = |time: f64| format!("{:.1} ns", time * 1e9 / (nodes * POINTS) as f64);
        row(&[&nodes, &ms(alone), &per_point(alone), &ms(whole), &per_point(whole)]);
    }
}
