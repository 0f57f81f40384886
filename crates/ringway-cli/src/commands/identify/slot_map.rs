//! Reads a Redis Cluster's slot map off the sample, for a cluster that has been resharded.

use std::collections::BTreeMap;

use ringway::{Placement, Scheme, Topology};

use super::sample::Sample;
use super::score::{Scored, on_whole_sample};
use crate::variants::{plain_node, settings_under};

const SLOTS: u32 = 16_384;
const FEWEST_SLOTS_SEEN: usize = 100;

pub const READING: &str = "slots guessed from the sample";

/// Some map fits any sample. So this answers only if neighbouring slots share a node far more
/// often than chance would have it, as they do when slots are held in ranges.
pub fn inferred(given: &Topology, sample: &Sample) -> Option<Scored> {
    let builder = settings_under(given, Scheme::REDIS_CLUSTER, false);
    let nodes = || given.nodes().iter().map(|node| plain_node(node, true));
    let any_map = Placement::new(&builder.clone().nodes(nodes()).build().ok()?).ok()?;
    let by_slot: BTreeMap<_, _> = sample
        .keys
        .iter()
        .filter_map(|key| any_map.slot(key))
        .zip(sample.nodes.iter().copied())
        .collect();
    let mut seen: Vec<(u32, usize)> = by_slot.into_iter().collect();

    let mut counts = vec![0.0f64; given.nodes().len()];
    seen.iter().for_each(|&(_, node)| counts[node] += 1.0);
    let by_chance: f64 = counts.iter().map(|count| (count / seen.len() as f64).powi(2)).sum();
    let alike = seen.array_windows().filter(|[a, b]| a.1 == b.1).count() as f64 / seen.len() as f64;
    if seen.len() < FEWEST_SLOTS_SEEN || alike < by_chance.midpoint(1.0) {
        return None;
    }

    seen.dedup_by_key(|&mut (_, node)| node);
    seen[0].0 = 0;
    let mut lists = vec![String::new(); counts.len()];
    let ends = seen.iter().skip(1).map(|&(slot, _)| slot).chain([SLOTS]);
    for (&(start, node), end) in seen.iter().zip(ends) {
        lists[node] += &format!("{start}-{},", end - 1);
    }
    let topology = builder
        .nodes(nodes().zip(lists).map(|(node, slots)| node.with_slots(slots)))
        .build()
        .ok()?;
    Some(on_whole_sample(&Placement::new(&topology).ok()?, READING, sample))
}
