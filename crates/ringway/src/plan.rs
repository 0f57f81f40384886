use std::cmp::Reverse;
use std::collections::HashMap;
use std::ops::RangeInclusive;
use std::sync::Arc;

use crate::lookup::{Arcs, HASHES, HashArc, Layout, NodeIndex, hashes_leaving};
use crate::moves::{MovedRange, Sides, overlaps};
use crate::placement::{Placement, in_batches};
use crate::planned_group::{self, PlannedGroup};
use crate::topology::{Node, Topology};

/// How many keys a plan draws when it cannot count every hash. Slow lookups get fewer.
const SAMPLES: RangeInclusive<u64> = 20_000..=1_000_000;
const SAMPLING_STEPS: u64 = 2_000_000_000;

/// Counting every hash is given up once keys move between this many pairs of nodes.
const MOST_FLOWS: usize = 1 << 19;
/// How many keys are then drawn.
const SAMPLES_OF_MANY_FLOWS: u64 = 200_000;

/// Two lists of nodes are compared place by place if they repeat within this many hashes.
const LONGEST_PERIOD: u64 = 1 << 22;

/// What moves between two placements. Nodes are matched by name.
///
/// If the old placement has no owners, nothing moves. If only the new one has none, everything
/// does, with no flows.
///
/// Nothing says how many keys a group holds, so [`groups`](Self::groups) lists them apart.
#[derive(Clone, Debug, PartialEq)]
pub struct Plan {
    moved_share: f64,
    minimum_share: f64,
    exact: bool,
    keys: Option<u64>,
    flows: Vec<Flow>,
    groups: Vec<PlannedGroup>,
    sides: Sides,
}

/// The keys that move from one node to another.
#[derive(Clone, Debug, PartialEq)]
pub struct Flow {
    from: Arc<str>,
    to: Arc<str>,
    share: f64,
}

impl Plan {
    /// Compares two placements over all possible keys that are spread in both.
    ///
    /// If both are rings or slot maps over one hash, the plan is exact, and takes time linear in
    /// their points or slots. So is one between two `modulo` lists of up to about 2,000 nodes.
    /// Otherwise, or if it would have over half a million flows, it is drawn from a fixed sample: see
    /// [`is_exact`](Self::is_exact).
    pub fn between(old: &Placement, new: &Placement) -> Self {
        Self::for_spread_keys(old.by_scheme(), new.by_scheme()).with_groups(old, new)
    }

    fn with_groups(self, old: &Placement, new: &Placement) -> Self {
        let sides = Sides { old: old.clone(), new: new.clone() };
        Self { groups: planned_group::between(old, new), sides, ..self }
    }

    fn sampled(old: &Placement, new: &Placement, keys: u64) -> Self {
        Self { exact: false, ..Self::count(old, new, (0..keys).map(sample_key)) }
    }

    fn for_spread_keys(old: &Placement, new: &Placement) -> Self {
        let mut tally = Tally::new(old, new);
        match (old.lookup.layout(), new.lookup.layout()) {
            (Layout::Arcs { hash, arcs }, Layout::Arcs { hash: new_hash, arcs: new_arcs })
                if hash == new_hash && old.tag == new.tag =>
            {
                match tally.add_arcs(arcs, new_arcs) {
                    true => tally.finish(),
                    false => Self::sampled(old, new, SAMPLES_OF_MANY_FLOWS),
                }
            }
            (
                Layout::Remainders { hash, hash_bits, list },
                Layout::Remainders { hash: new_hash, list: new_list, .. },
            ) if hash == new_hash
                && old.tag == new.tag
                && let Some(period) = common_period(list.places(), new_list.places()) =>
            {
                for hash in 0..period {
                    let (from, to) =
                        (list.at(hash % list.places()), new_list.at(hash % new_list.places()));
                    tally.add(from, to, hashes_leaving(hash..hash + 1, period, hash_bits));
                }
                tally.finish()
            }
            _ => {
                let affordable = SAMPLING_STEPS / (old.lookup.steps() + new.lookup.steps());
                Self::sampled(old, new, affordable.clamp(*SAMPLES.start(), *SAMPLES.end()))
            }
        }
    }

    /// Compares two placements on the keys given, each counted as often as it occurs.
    ///
    /// Keys in groups count like the others. The keys are not kept, so there may be any number.
    pub fn for_keys<K: AsRef<[u8]>>(
        old: &Placement,
        new: &Placement,
        keys: impl IntoIterator<Item = K>,
    ) -> Self {
        Self::count(old, new, keys.into_iter()).with_groups(old, new)
    }

    fn count<K: AsRef<[u8]>>(
        old: &Placement,
        new: &Placement,
        keys: impl Iterator<Item = K>,
    ) -> Self {
        let mut tally = Tally::new(old, new);
        in_batches(keys, |batch| {
            for (from, to) in old.owners(batch).zip(new.owners(batch)) {
                tally.add(from, to, 1);
            }
        });
        Self { keys: Some(tally.total), ..tally.finish() }
    }

    /// Returns the share of the keys that change owner, from 0 to 1.
    pub fn moved_share(&self) -> f64 {
        self.moved_share
    }

    /// Returns the least that must move for each node to go from its old share of the weight to
    /// its new one.
    ///
    /// A scheme whose shares stray from the weights can move a little less than this.
    pub fn minimum_share(&self) -> f64 {
        self.minimum_share
    }

    /// Returns `false` if the shares were estimated from a sample. It is the same on every run.
    pub fn is_exact(&self) -> bool {
        self.exact
    }

    /// Returns how many keys were given or sampled, or `None` if every hash was counted.
    pub fn keys(&self) -> Option<u64> {
        self.keys
    }

    /// Returns what moves between each pair of nodes, the largest flow first.
    pub fn flows(&self) -> &[Flow] {
        &self.flows
    }

    /// Returns where each group is before and after, and whether its keys move: first the new
    /// topology's groups, and then those that it drops.
    pub fn groups(&self) -> &[PlannedGroup] {
        &self.groups
    }

    /// Returns the key's old owner and its new one, or `None` if it stays or lacks either.
    ///
    /// This is exact for any key, even if the plan's shares are from a sample.
    pub fn moves(&self, key: impl AsRef<[u8]>) -> Option<(&Node, &Node)> {
        self.sides.of_key(key.as_ref())
    }

    /// Returns the ranges of [positions](Placement::position) whose keys move, in rising order.
    /// A store that keeps its keys in that order can stream each range to its new owner.
    ///
    /// They cover the keys that are spread in both placements. It is `None` unless both have
    /// positions, and give each key the same one. The ranges are worked out as they are taken.
    pub fn ranges(&self) -> Option<impl Iterator<Item = MovedRange<'_>>> {
        self.sides.ranges()
    }
}

impl Flow {
    /// Returns the name of the old owner.
    pub fn from(&self) -> &str {
        &self.from
    }

    /// Returns the name of the new owner.
    pub fn to(&self) -> &str {
        &self.to
    }

    /// Returns the share of all keys that take this way, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.share
    }
}

/// The least common multiple, if it is short enough to go through.
fn common_period(a: u64, b: u64) -> Option<u64> {
    (1..=LONGEST_PERIOD / a).map(|times| times * a).find(|multiple| multiple.is_multiple_of(b))
}

/// Sixteen random-looking hex digits, which even a weak hash spreads evenly.
fn sample_key(number: u64) -> [u8; 16] {
    let bits = xxhash_rust::xxh3::xxh3_64(&number.to_le_bytes());
    std::array::from_fn(|digit| b"0123456789abcdef"[(bits >> (4 * digit)) as usize % 16])
}

/// Counts keys or hashes by their old and new owner.
struct Tally<'a> {
    sides: Sides,
    old: &'a Topology,
    new: &'a Topology,
    /// For each old node, its place in the new topology.
    new_index: Vec<Option<NodeIndex>>,
    moved: HashMap<(NodeIndex, NodeIndex), u64>,
    total: u64,
}

impl<'a> Tally<'a> {
    fn new(old: &'a Placement, new: &'a Placement) -> Self {
        let sides = Sides { old: old.clone(), new: new.clone() };
        let (old, new) = (old.topology(), new.topology());
        let by_name: HashMap<_, _> =
            new.nodes().iter().map(Node::name).zip(0..=NodeIndex::MAX).collect();
        let new_index = old.nodes().iter().map(|node| by_name.get(node.name()).copied()).collect();
        Self { sides, old, new, new_index, moved: HashMap::new(), total: 0 }
    }

    #[inline]
    fn add(&mut self, from: NodeIndex, to: NodeIndex, amount: u64) {
        self.total += amount;
        if self.new_index.get(usize::from(from)).is_some_and(|&kept| kept != Some(to)) {
            *self.moved.entry((from, to)).or_default() += amount;
        }
    }

    /// Returns `false` if there are too many flows.
    fn add_arcs(&mut self, old: Arcs<'_>, new: Arcs<'_>) -> bool {
        let ends = |arc: HashArc| (arc.last, arc.node);
        for (last, from, to) in overlaps(old.map(ends), new.map(ends)) {
            self.add(from, to, u64::from(last) + 1 - self.total);
            if self.moved.len() > MOST_FLOWS {
                return false;
            }
        }
        debug_assert_eq!(self.total, HASHES);
        true
    }

    fn finish(&self) -> Plan {
        let share = |amount: u64| amount as f64 / self.total.max(1) as f64;
        let name = |topology: &Topology, index: NodeIndex| {
            Some(Arc::clone(&topology.nodes().get(usize::from(index))?.name))
        };
        let mut moved: Vec<_> = self.moved.iter().filter(|(_, amount)| **amount > 0).collect();
        moved.sort_unstable_by_key(|&(&pair, &amount)| (Reverse(amount), pair));
        let flows = moved.into_iter().filter_map(|(&(from, to), &amount)| {
            Some(Flow {
                from: name(self.old, from)?,
                to: name(self.new, to)?,
                share: share(amount),
            })
        });
        Plan {
            moved_share: share(self.moved.values().sum()),
            minimum_share: self.minimum_share(),
            exact: true,
            keys: None,
            flows: flows.collect(),
            groups: Vec::new(),
            sides: self.sides.clone(),
        }
    }

    fn minimum_share(&self) -> f64 {
        let new_targets = self.new.targets();
        let losses = self.old.targets().into_iter().zip(&self.new_index).map(|(target, kept)| {
            (target - kept.map_or(0.0, |index| new_targets[usize::from(index)])).max(0.0)
        });
        losses.fold(0.0, |sum, loss| sum + loss).min(1.0)
    }
}
