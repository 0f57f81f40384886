//! The most requested keys, and those with the largest replies, in fixed memory.

use std::cmp::Reverse;
use std::sync::Arc;

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::recorder::CommandId;
use crate::routing::Backend;

const COUNTERS: usize = 1024;
const LARGEST_REPLIES: usize = 16;

/// Misra and Gries's sketch of frequent items, which drops half of its counters at a time, as in
/// "A High-Performance Algorithm for Identifying Frequent Items in Data Streams" (arXiv 1705.07001).
/// A key that has over 1/512 of the weight is always in it.
#[derive(Default)]
pub(crate) struct Sketch {
    /// Those from `used` on are kept for their buffers.
    counters: Vec<Counter>,
    used: usize,
    by_hash: FxHashMap<u64, u16>,
}

struct Counter {
    hash: u64,
    /// What the sketch goes by. The tally's own count is never lowered, so it is nearer the truth.
    weight: u64,
    last_request: u64,
    tally: Tally,
}

/// One key's requests, or the bytes of its largest reply.
#[derive(Clone)]
pub(crate) struct Tally {
    pub(crate) key: Vec<u8>,
    pub(crate) count: u64,
    pub(crate) node: Arc<Backend>,
    pub(crate) command: CommandId,
}

/// A key that a request has named.
#[derive(Clone, Copy)]
pub(crate) struct Sighting<'a> {
    pub(crate) key: &'a [u8],
    pub(crate) node: &'a Arc<Backend>,
    pub(crate) command: CommandId,
}

#[derive(Default)]
pub(crate) struct LargestReplies(Vec<Tally>);

impl Sketch {
    /// A key counts once for each number of a `request`, however often that names it.
    pub(crate) fn add(&mut self, sighting: Sighting<'_>, request: u64, weight: u64) {
        let hash = xxh3_64(sighting.key);
        if let Some(&at) = self.by_hash.get(&hash) {
            let counter = &mut self.counters[usize::from(at)];
            if std::mem::replace(&mut counter.last_request, request) != request {
                counter.weight += weight;
                counter.tally.count += weight;
                counter.tally.follow(sighting);
            }
            return;
        } else if self.used == COUNTERS {
            self.drop_lighter_half();
        }
        match self.counters.get_mut(self.used) {
            Some(counter) => {
                (counter.hash, counter.weight, counter.last_request) = (hash, weight, request);
                sighting.key.clone_into(&mut counter.tally.key);
                counter.tally.count = weight;
                counter.tally.follow(sighting);
            }
            None => {
                let tally = Tally::new(sighting, weight);
                self.counters.push(Counter { hash, weight, last_request: request, tally });
            }
        }
        self.by_hash.insert(hash, self.used as u16);
        self.used += 1;
    }

    fn drop_lighter_half(&mut self) {
        let median =
            self.counters.select_nth_unstable_by_key(COUNTERS / 2, |it| it.weight).1.weight;
        self.clear();
        for at in COUNTERS / 2..COUNTERS {
            if self.counters[at].weight > median {
                self.counters[at].weight -= median;
                self.by_hash.insert(self.counters[at].hash, self.used as u16);
                self.counters.swap(self.used, at);
                self.used += 1;
            }
        }
    }

    pub(crate) fn hottest(&self, most: usize) -> Vec<Tally> {
        let mut tallies: Vec<_> = self.counters[..self.used].iter().map(|it| &it.tally).collect();
        tallies.sort_unstable_by_key(|it| Reverse(it.count));
        tallies.into_iter().take(most).cloned().collect()
    }

    pub(crate) fn clear(&mut self) {
        self.by_hash.clear();
        self.used = 0;
    }
}

impl LargestReplies {
    /// Returns the length that a reply must now be over to matter.
    pub(crate) fn add(&mut self, sighting: Sighting<'_>, bytes: u64) -> u64 {
        match self.0.iter_mut().find(|it| it.key == sighting.key) {
            Some(known) if known.count >= bytes => {}
            Some(known) => *known = Tally::new(sighting, bytes),
            None => self.0.push(Tally::new(sighting, bytes)),
        }
        self.0.sort_unstable_by_key(|it| Reverse(it.count));
        self.0.truncate(LARGEST_REPLIES);
        self.0.get(LARGEST_REPLIES - 1).map_or(0, |it| it.count)
    }

    pub(crate) fn tallies(&self) -> &[Tally] {
        &self.0
    }
}

impl Tally {
    fn new(Sighting { key, node, command }: Sighting<'_>, count: u64) -> Self {
        Self { key: key.into(), count, node: Arc::clone(node), command }
    }

    fn follow(&mut self, Sighting { node, command, .. }: Sighting<'_>) {
        self.command = command;
        if !Arc::ptr_eq(&self.node, node) {
            self.node = Arc::clone(node);
        }
    }
}

#[cfg(test)]
mod tests {
    use std::collections::HashMap;

    use super::*;

    #[test]
    fn frequent_keys_are_found_and_never_overcounted() {
        for seed in 0..5 {
            let (mut random, node) = (fastrand::Rng::with_seed(seed), Arc::default());
            let (mut sketch, mut exact) = (Sketch::default(), HashMap::<_, u64>::new());
            for request in 0..100_000 {
                let key = match random.u32(..100) {
                    hot @ ..5 => hot,
                    _ => random.u32(5..1_000_000),
                };
                let sighting =
                    Sighting { key: &key.to_le_bytes(), node: &node, command: CommandId::OTHER };
                sketch.add(sighting, request, 3);
                sketch.add(sighting, request, 3);
                *exact.entry(key.to_le_bytes().to_vec()).or_default() += 3;
            }
            assert!(sketch.counters.len() <= COUNTERS);
            for (rank, Tally { key, count, .. }) in sketch.hottest(50).into_iter().enumerate() {
                assert!(count <= exact[&key]);
                assert!(rank >= 5 || count * 100 >= exact[&key].max(2000) * 98, "seed {seed}");
            }
        }
    }
}
