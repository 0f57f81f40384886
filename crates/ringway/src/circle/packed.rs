//! A ring in one `u32` array, searched with one cache miss and no unpredictable branch.
//!
//! There are 1.5 entries a point. A point sits at its *home*, the index that its position scales
//! to, or just after the previous point if that is later. A gap holds a copy of the next point,
//! and the tail copies of the first. So a hash's owner is nearly always within a few entries of
//! the hash's own home.
//!
//! An entry is `position << node_bits | node`, which drops the position's top bits. The index
//! implies those, so a wrapping comparison is right as long as hash and entry are close.
//! The packer proves that they always are, or declines.

use super::Point;
use crate::lookup::NodeIndex;

/// How many entries a search compares at once.
pub(super) const WINDOW: usize = 8;

pub(crate) struct Packed {
    entries: Box<[u32]>,
    homes: u64,
    node_bits: u32,
    node_mask: u32,
    first_position: u32,
}

impl Packed {
    pub(super) fn new(
        entries: Box<[u32]>,
        homes: u64,
        node_bits: u32,
        first_position: u32,
    ) -> Self {
        Self { entries, homes, node_bits, node_mask: (1 << node_bits) - 1, first_position }
    }

    #[inline(always)]
    pub(super) fn owner(&self, hash: u32) -> NodeIndex {
        self.node_of(self.entries[self.successor(hash)])
    }

    #[inline]
    pub(super) fn owner_off_points(&self, hash: u32) -> Option<NodeIndex> {
        let entry = self.entries[self.successor(hash)];
        (entry & !self.node_mask != hash << self.node_bits).then(|| self.node_of(entry))
    }

    pub(super) fn walk(&self, hash: u32) -> impl Iterator<Item = NodeIndex> {
        let (before, after) = self.entries.split_at(self.successor(hash));
        after.iter().chain(before).map(|&entry| self.node_of(entry))
    }

    /// The points in order, some of them more than once.
    pub(super) fn points(&self) -> impl Iterator<Item = Point> {
        self.entries.iter().scan(self.first_position, |position, &entry| {
            let step = entry.wrapping_sub(*position << self.node_bits) >> self.node_bits;
            // Only the tail, which has wrapped round, overflows.
            *position = position.checked_add(step)?;
            Some(Point { position: *position, node: self.node_of(entry) })
        })
    }

    pub(super) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.entries)
    }

    /// The index of the first entry at or after `hash`.
    #[inline(always)]
    fn successor(&self, hash: u32) -> usize {
        let home = home_of(hash, self.homes);
        let target = hash << self.node_bits;
        let window = &self.entries[home..home + WINDOW];
        let passed = window.iter().map(|&entry| precedes(entry, target)).sum::<u32>() as usize;
        if passed < WINDOW { home + passed } else { self.end_of_run(home + WINDOW, target) }
    }

    #[cold]
    fn end_of_run(&self, from: usize, target: u32) -> usize {
        from + self.entries[from..]
            .iter()
            .take_while(|&&entry| precedes(entry, target) == 1)
            .count()
    }

    #[inline]
    fn node_of(&self, entry: u32) -> NodeIndex {
        (entry & self.node_mask) as NodeIndex
    }
}

/// Where vectors are 256 bits wide, one holds a whole window.
#[multiversion::multiversion(targets("x86_64+avx2+bmi2+popcnt"))]
pub(super) fn owners(packed: &Packed, hashes: &[u32], owners: &mut [NodeIndex]) {
    for (owner, &hash) in owners.iter_mut().zip(hashes) {
        *owner = packed.owner(hash);
    }
}

#[inline]
pub(super) fn home_of(position: u32, homes: u64) -> usize {
    ((u64::from(position) * homes) >> 32) as usize
}

/// 1 if `entry` lies before `target`, else 0.
#[inline]
fn precedes(entry: u32, target: u32) -> u32 {
    entry.wrapping_sub(target) >> 31
}
