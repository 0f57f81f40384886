//! A table of slots, each won by a weighted race.
//!
//! Every node visits all the slots in an order of its own, at a pace set by its weight, and the
//! earliest visit owns a slot. No node's visits depend on another's, so the table is as monotone
//! as a ring. No node visits a slot twice, which balances better than independent draws.
//! It owes the race to weighted rendezvous hashing, the permutations to Maglev, and their union
//! to Ertl's SuperMinHash.

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_128};

use super::{MAX_SLOTS, Rules, Scheme};
use crate::error::Error;
use crate::hashes::Xxh3;
use crate::lookup::race::{FRACTION_BITS, Time, by_rank, delay};
use crate::lookup::{Entry, Layout, Lookup, NodeIndex, SlotTable, Walk};
use crate::topology::{Fallback, Node, OptionRule, Topology, Values};

impl Scheme {
    /// A table of slots won by a weighted race. Option: `slots`, a power of two.
    ///
    /// It is as monotone as a ring, far better balanced, and takes one load to look up.
    pub const TABLE: Self = Self(&Table);
}

/// With this many slots a node, the fullest has about 15% more than its share.
const ADVISED_SLOTS_PER_NODE: f64 = 256.0;

const PHASE_BITS: u32 = 16;
const MULTIPLIERS: [u32; 4] = [0x9E37_79B1, 0x85EB_CA6B, 0xC2B2_AE35, 0x27D4_EB2F];
/// The inverses of [`MULTIPLIERS`] modulo 2^32, by Euler's theorem.
const INVERSES: [u32; 4] = {
    const fn inverse(round: usize) -> u32 {
        MULTIPLIERS[round].wrapping_pow((1 << 31) - 1)
    }
    [inverse(0), inverse(1), inverse(2), inverse(3)]
};

struct Table;

impl Rules for Table {
    fn name(&self) -> &'static str {
        "table"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[OptionRule {
            key: "slots",
            values: Values::Number(2..=MAX_SLOTS),
            default: Fallback::Fixed("262144"),
        }]
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        let slots = topology.resolved().number("slots");
        if slots.is_power_of_two() {
            return Ok(());
        }
        let message = format!(
            "a table's slots must be a power of two, and {slots} is not; write slots = {}",
            slots.next_power_of_two()
        );
        Err(Error::in_option("slots", message))
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let bits = topology.resolved().number("slots").ilog2();
        let nodes = topology.live_nodes_by_name();
        let race = Race {
            bits,
            runners: nodes.iter().map(|&(index, node)| Runner::new(index, node)).collect(),
        };
        let owners = race.winners();
        if topology.nodes().len() > 256 {
            return Arc::new(RacedTable::new(owners, race));
        }
        Arc::new(RacedTable::new(owners.iter().map(|&owner| owner as u8).collect(), race))
    }

    fn warnings(&self, topology: &Topology) -> Vec<String> {
        let slots = topology.resolved().number("slots");
        let lightest =
            topology.targets().into_iter().filter(|&target| target > 0.0).fold(1.0, f64::min);
        let advised =
            ((ADVISED_SLOTS_PER_NODE / lightest).round() as u32).min(MAX_SLOTS).next_power_of_two();
        Vec::from_iter((slots < advised).then(|| {
            format!(
                "{slots} slots are too few for these nodes: the lightest should get only {:.0}, so \
             shares will not match the weights; slots = {advised} would do better, but changing \
             it moves nearly every key",
                lightest * f64::from(slots)
            )
        }))
    }
}

struct Runner {
    keys: [u32; 4],
    phase: u64,
    weight: u64,
    index: NodeIndex,
}

impl Runner {
    fn new(index: NodeIndex, node: &Node) -> Self {
        let (name, weight) = (node.name().as_bytes(), node.milliweight());
        let keys = [0, 32, 64, 96].map(|shift| (xxh3_128(name) >> shift) as u32);
        Self { keys, phase: xxh3_64(name) >> (64 - PHASE_BITS), weight, index }
    }

    /// The slot of this node's visit number `visit`, in a table of 2^`bits`.
    #[inline]
    fn slot(&self, visit: u32, bits: u32) -> u32 {
        (0..4).fold(visit, |x, round| {
            let x = x.wrapping_add(self.keys[round]).wrapping_mul(MULTIPLIERS[round]) & mask(bits);
            x ^ x >> bits.div_ceil(2)
        })
    }

    /// The inverse of [`Self::slot`].
    #[inline]
    fn visit(&self, slot: u32, bits: u32) -> u32 {
        (0..4).rfold(slot, |x, round| {
            (x ^ x >> bits.div_ceil(2)).wrapping_mul(INVERSES[round]).wrapping_sub(self.keys[round])
                & mask(bits)
        })
    }

    #[inline]
    fn time(&self, visit: u32, bits: u32) -> Time {
        let ahead = (1 << (bits + PHASE_BITS)) - (u64::from(visit) << PHASE_BITS | self.phase);
        Time { delay: delay(ahead, bits + PHASE_BITS), weight: self.weight }
    }

    #[inline]
    fn arrival(&self, slot: u32, bits: u32) -> Time {
        self.time(self.visit(slot, bits), bits)
    }

    /// How many visits have a delay below `limit`.
    fn visits_before(&self, limit: u64, bits: u32) -> u32 {
        // Floating point only guesses; the integers decide.
        let unvisited = (-(limit as f64) / (1u64 << FRACTION_BITS) as f64).exp2();
        let mut visits = (f64::from(1 << bits) * (1.0 - unvisited)) as u32;
        while visits > 0 && self.time(visits - 1, bits).delay >= limit {
            visits -= 1;
        }
        while visits < 1 << bits && self.time(visits, bits).delay < limit {
            visits += 1;
        }
        visits
    }
}

/// Fills `slots` with those of the visits from `first` on.
#[multiversion::multiversion(targets("x86_64+avx2"))]
fn visit_slots(runner: &Runner, first: u32, bits: u32, slots: &mut [u32]) {
    for (offset, slot) in slots.iter_mut().enumerate() {
        *slot = runner.slot(first + offset as u32, bits);
    }
}

#[inline]
fn mask(bits: u32) -> u32 {
    (1 << bits) - 1
}

struct Race {
    bits: u32,
    /// In the order of their names, which settles ties.
    runners: Box<[Runner]>,
}

impl Race {
    /// Takes time proportional to slots × log(nodes).
    ///
    /// Visits are run in laps, each of which settles about half of the open slots. Once few are
    /// left, it is cheaper to ask every node when it reaches each of them.
    fn winners(&self) -> Box<[NodeIndex]> {
        let slots = 1usize << self.bits;
        let total_weight: u128 = self.runners.iter().map(|runner| u128::from(runner.weight)).sum();
        let mut leaders = vec![NodeIndex::MAX; slots];
        let mut open = vec![u64::MAX >> 64usize.saturating_sub(slots); slots.div_ceil(64)];
        let (mut visited, mut won) = (vec![0; self.runners.len()], Vec::new());
        let (mut open_count, mut lap) = (slots, 0);
        while open_count * self.runners.len() > slots / 4 {
            lap += 1;
            for (rank, runner) in self.runners.iter().enumerate() {
                let limit =
                    ((lap * u128::from(runner.weight)) << FRACTION_BITS).div_ceil(total_weight);
                let end = runner.visits_before(limit as u64, self.bits);
                let visits = std::mem::replace(&mut visited[rank], end)..end;
                self.run(rank, visits, &open, &mut leaders, &mut won);
            }
            open_count -= won.len();
            won.drain(..).for_each(|slot| open[slot as usize / 64] &= !(1 << (slot % 64)));
        }
        let winner = |(slot, leader): (u32, NodeIndex)| {
            let first = || self.runners.iter().min_by_key(|runner| runner.arrival(slot, self.bits));
            self.runners
                .get(usize::from(leader))
                .or_else(first)
                .map_or(leader, |runner| runner.index)
        };
        (0..).zip(leaders).map(winner).collect()
    }

    /// Makes one runner's visits of a lap. Slots that get their first visit are added to `won`.
    fn run(
        &self,
        rank: usize,
        visits: std::ops::Range<u32>,
        open: &[u64],
        leaders: &mut [NodeIndex],
        won: &mut Vec<u32>,
    ) {
        let (runner, bits) = (&self.runners[rank], self.bits);
        let (mut slots, mut useful) = ([0; 256], [0u8; 256]);
        for first in visits.clone().step_by(slots.len()) {
            let count = slots.len().min((visits.end - first) as usize);
            visit_slots(runner, first, bits, &mut slots[..count]);
            // Whether a slot is open is a coin toss, so sift them without a branch.
            let mut kept = 0;
            for (offset, &slot) in slots[..count].iter().enumerate() {
                useful[kept % useful.len()] = offset as u8;
                kept += (open[slot as usize / 64] >> (slot % 64) & 1) as usize;
            }
            for &offset in &useful[..kept] {
                let (visit, slot) = (first + u32::from(offset), slots[usize::from(offset)]);
                let leader = &mut leaders[slot as usize];
                match self.runners.get(usize::from(*leader)) {
                    Some(rival) if rival.arrival(slot, bits) <= runner.time(visit, bits) => {
                        continue;
                    }
                    Some(_) => {}
                    None => won.push(slot),
                }
                *leader = rank as NodeIndex;
            }
        }
    }
}

struct RacedTable<I> {
    table: SlotTable<Xxh3, I>,
    race: Race,
}

impl<I> RacedTable<I> {
    fn new(owners: Box<[I]>, race: Race) -> Self {
        Self { table: SlotTable { hash: Xxh3, owners, stride: 1 }, race }
    }
}

impl<I: Entry> Lookup for RacedTable<I> {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.table.owner(key)
    }

    fn slot(&self, key: &[u8]) -> Option<u32> {
        self.table.slot(key)
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        self.table.position(key)
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let (slot, Race { bits, runners }) = (self.table.slot_of(key), &self.race);
        let arrivals = runners
            .iter()
            .enumerate()
            .map(move |(rank, runner)| ((runner.arrival(slot as u32, *bits), rank), runner.index));
        // The race is run again only if more than the owner is wanted.
        let later = std::iter::once(arrivals).flat_map(by_rank);
        Box::new(std::iter::once(self.table.owners[slot].into()).chain(later))
    }

    fn layout(&self) -> Layout<'_> {
        self.table.layout()
    }

    fn heap_bytes(&self) -> usize {
        self.table.heap_bytes() + size_of_val(&*self.race.runners)
    }
}
