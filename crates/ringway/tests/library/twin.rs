//! Each scheme's rule written the slow and obvious way. It shares no code with the library.

use std::collections::HashMap;

use ringway::{Group, Node, Topology};
use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed, xxh3_128};

use crate::support::live;

type Twin<'a> = Box<dyn Fn(&[u8]) -> Vec<&'a str> + 'a>;

/// Gives each key's failover order, zones aside.
pub fn of(topology: &Topology) -> Twin<'_> {
    match topology.scheme().name() {
        "ring" => Box::new(|key| {
            let position = (xxh3_64(key) >> 32) as u32;
            sorted_by(topology, |node| {
                ring_points(topology, node).map(|point| point.wrapping_sub(position)).min()
            })
        }),
        "table" => table(topology),
        "rendezvous" => Box::new(|key| {
            sorted_by(topology, |node| {
                let mut draw = (xxh3_64(key) ^ xxh3_64(node.name().as_bytes()))
                    .wrapping_mul(0xBF58476D1CE4E5B9);
                draw = (draw ^ (draw >> 32)).wrapping_mul(0x94D049BB133111EB);
                (time(draw | 1, 64, node), !draw)
            })
        }),
        "maglev" => {
            let owners = maglev(topology);
            Box::new(move |key| walk(topology, &owners, scaled_slot(key, owners.len()), 1))
        }
        "redis-cluster" => {
            let owners = slot_owners(topology);
            Box::new(move |key| walk(topology, &owners, redis_slot(key), 10_125))
        }
        "modulo" => Box::new(|key| one_by_one(topology, |count| xxh3_64(key) % count)),
        "jump" => Box::new(|key| one_by_one(topology, |count| jump(xxh3_64(key), count))),
        "jump-back" => Box::new(|key| one_by_one(topology, |count| jump_back(xxh3_64(key), count))),
        other => panic!("{other} has no twin"),
    }
}

/// As the manual has it.
fn jump_back(mut state: u64, count: u64) -> u64 {
    let mut draw = || {
        state = state.wrapping_add(0x9E3779B97F4A7C15);
        let z = (state ^ (state >> 30)).wrapping_mul(0xBF58476D1CE4E5B9);
        let z = (z ^ (z >> 27)).wrapping_mul(0x94D049BB133111EB);
        let z = z ^ (z >> 31);
        [z % (1 << 32), z >> 32]
    };
    let (first, mut later) = (draw(), std::iter::repeat_with(draw).flatten());
    let jumps = (first[0] ^ first[1]) % count.next_power_of_two();
    for q in (0..32).rev().map(|bit| 1 << bit).filter(|q| jumps & q != 0) {
        let mut bucket = q + first[(jumps % (2 * q)).count_ones() as usize % 2] % q;
        while bucket >= count {
            bucket = later.next().unwrap() % (2 * q);
        }
        if bucket >= q {
            return bucket;
        }
    }
    0
}

fn sorted_by<K: Ord>(topology: &Topology, rank: impl Fn(&Node) -> K) -> Vec<&str> {
    let mut nodes = live(topology);
    nodes.sort_by_cached_key(|node| (rank(node), node.name()));
    nodes.into_iter().map(Node::name).collect()
}

fn one_by_one(topology: &Topology, pick: impl Fn(u64) -> u64) -> Vec<&str> {
    let mut nodes = live(topology);
    (1..=nodes.len()).rev().map(|count| nodes.remove(pick(count as u64) as usize).name()).collect()
}

fn walk<'a>(topology: &'a Topology, owners: &[&str], slot: usize, stride: usize) -> Vec<&'a str> {
    let met = |node: &Node| {
        (0..owners.len()).find(|step| owners[(slot + step * stride) % owners.len()] == node.name())
    };
    sorted_by(topology, |node| met(node).unwrap_or(usize::MAX))
}

fn scaled_slot(key: &[u8], slots: usize) -> usize {
    (((xxh3_64(key) >> 32) * slots as u64) >> 32) as usize
}

/// −log2(draw / 2^bits) / weight, with enough digits to tell any two apart.
fn time(draw: u64, bits: u32, node: &Node) -> u128 {
    let entry = |step: u128| ((1.0 + step as f64 / 1024.0).log2() * 2f64.powi(32)) as u128;
    let fraction = (u128::from(draw) << 42 >> draw.ilog2()) - (1 << 42);
    let (step, rest) = (fraction >> 32, fraction % (1 << 32));
    let log = (u128::from(draw.ilog2()) << 32)
        + entry(step)
        + (((entry(step + 1) - entry(step)) * rest) >> 32);
    (((u128::from(bits) << 32) - log) << 80) / u128::from(milliweight(node))
}

/// Notes when every node visits every slot, and then runs each slot's race on its own.
fn table(topology: &Topology) -> Twin<'_> {
    let slots = number(topology, "slots");
    let bits = slots.ilog2();
    let mut arrivals = HashMap::new();
    for node in live(topology) {
        let (keys, phase) =
            (xxh3_128(node.name().as_bytes()), xxh3_64(node.name().as_bytes()) >> 48);
        for visit in 0..slots {
            let mut x = visit;
            for (round, multiplier) in
                [0x9E3779B1, 0x85EBCA6B, 0xC2B2AE35, 0x27D4EB2F].into_iter().enumerate()
            {
                x = (x + u64::from((keys >> (32 * round)) as u32)) % slots * multiplier % slots;
                x ^= x >> bits.div_ceil(2);
            }
            arrivals
                .insert((node.name(), x), time(((slots - visit) << 16) - phase, bits + 16, node));
        }
    }
    Box::new(move |key| {
        sorted_by(topology, |node| arrivals[&(node.name(), xxh3_64(key) >> (64 - bits))])
    })
}

fn maglev(topology: &Topology) -> Vec<&str> {
    let slots = number(topology, "slots");
    let mut turns: Vec<_> = live(topology)
        .into_iter()
        .flat_map(|node| (0..slots).map(move |turn| (turn, node)))
        .collect();
    turns.sort_by_key(|(turn, node)| {
        ((u128::from(*turn) << 80) / u128::from(milliweight(node)), node.name())
    });
    let mut owners = vec![""; slots as usize];
    for (_, node) in &turns[..slots as usize] {
        let hash = xxh3_64(node.name().as_bytes());
        let (offset, skip) = ((hash >> 32) % slots, hash % (1 << 32) % (slots - 1) + 1);
        let free = (0..)
            .map(|n| ((offset + n * skip) % slots) as usize)
            .find(|&slot| owners[slot].is_empty());
        owners[free.unwrap()] = node.name();
    }
    owners
}

pub fn slot_owners(topology: &Topology) -> Vec<&str> {
    let mut owners = vec![""; 16_384];
    for node in topology.nodes() {
        for range in node.slots().unwrap_or_default().split_terminator(',') {
            let ends: Vec<usize> = range.split('-').map(|end| end.parse().unwrap()).collect();
            owners[ends[0]..=ends[ends.len() - 1]].fill(node.name());
        }
    }
    owners
}

fn redis_slot(key: &[u8]) -> usize {
    let after_open = key.splitn(2, |&byte| byte == b'{').nth(1).unwrap_or_default();
    let close = after_open.iter().position(|&byte| byte == b'}').filter(|&close| close > 0);
    let mut crc = 0u16;
    for &byte in close.map_or(key, |close| &after_open[..close]) {
        crc ^= u16::from(byte) << 8;
        for _ in 0..8 {
            crc = if crc & 0x8000 == 0 { crc << 1 } else { (crc << 1) ^ 0x1021 };
        }
    }
    usize::from(crc % 16_384)
}

fn jump(mut state: u64, buckets: u64) -> u64 {
    let (mut bucket, mut next) = (0, 0);
    while next < buckets {
        bucket = next;
        state = state.wrapping_mul(2862933555777941757).wrapping_add(1);
        next = ((bucket + 1) as f64 * (2f64.powi(31) / ((state >> 33) + 1) as f64)) as u64;
    }
    bucket
}

pub fn ring_points(topology: &Topology, node: &Node) -> impl Iterator<Item = u32> + use<> {
    let count = ((milliweight(node) * number(topology, "points") + 500) / 1000).max(1);
    let seed = xxh3_64(node.name().as_bytes());
    (0..count).map(move |number| (xxh3_64_with_seed(&number.to_le_bytes(), seed) >> 32) as u32)
}

/// The group of the longest prefix that `key` starts with.
pub fn group<'a>(topology: &'a Topology, key: &[u8]) -> Option<&'a Group> {
    let mut rules: Vec<_> = topology.spread().iter().map(|prefix| (prefix, None)).collect();
    for group in topology.groups() {
        rules.extend(group.prefixes().iter().map(|prefix| (prefix, Some(group))));
    }
    rules.retain(|(prefix, _)| key.starts_with(prefix.as_bytes()));
    rules.into_iter().max_by_key(|(prefix, _)| prefix.len())?.1
}

/// Sorts an order by how many earlier nodes share each node's zone.
pub fn across_zones<'a>(topology: &Topology, order: &[&'a str]) -> Vec<&'a str> {
    let zone =
        |name: &str| topology.nodes().iter().find(|node| node.name() == name).unwrap().zone();
    let mut sorted = order.to_vec();
    sorted.sort_by_key(|name| {
        let earlier = order.iter().take_while(|other| *other != name);
        earlier.filter(|other| zone(other).is_some() && zone(other) == zone(name)).count()
    });
    sorted
}

fn milliweight(node: &Node) -> u64 {
    (node.weight() * 1000.0).round() as u64
}

fn number(topology: &Topology, key: &str) -> u64 {
    topology.option(key).unwrap().parse().unwrap()
}
