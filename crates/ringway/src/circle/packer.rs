//! Builds a [`Packed`] ring in linear time, inside the array that it will keep: much of a
//! build's time goes to touching fresh memory, so there is no second copy of the points.
//!
//! Points are first dealt into bins by their top bits. Each bin is staged a little beyond where
//! its points will end up, so that it can be sorted in the cache and then laid out without
//! overwriting the bins that follow.

use super::Point;
use super::packed::{Packed, WINDOW, home_of};
use crate::lookup::HASHES;

/// How far past its home a point may sit. Beyond this, a binary search is the faster.
const MAX_RUN: usize = 64;

/// How far beyond its final place a bin is staged.
const STAGING_OFFSET: usize = MAX_RUN + WINDOW;

/// Small enough to sort within the first-level cache.
const POINTS_PER_BIN: usize = 512;

/// Returns `None` if the points are too sparse or too bunched for every search to be right.
pub(super) fn pack(
    points: impl Iterator<Item = Point>,
    count: usize,
    node_count: usize,
) -> Option<Packed> {
    let node_bits = node_count.next_power_of_two().ilog2();
    let homes = (count as u64 * 3).div_ceil(2);
    // The bin must tell the top bits that an entry drops.
    let bin_bits = node_bits.max((count / POINTS_PER_BIN).next_power_of_two().ilog2()).max(1);
    // An entry more than this many homes from a hash could compare wrongly with it.
    let reach = ((1 << (31 - node_bits)) / HASHES.div_ceil(homes)) as usize;
    let packer = Packer {
        homes,
        node_bits,
        bin_bits,
        longest_gap: reach.checked_sub(WINDOW + 2)?,
        longest_run: reach.min(MAX_RUN),
    };
    let mut entries = vec![0; homes as usize + STAGING_OFFSET];
    let bins = packer.deal(points, &mut entries);
    let first_position = packer.lay_out(&bins, &mut entries)?;
    Some(Packed::new(entries.into(), homes, node_bits, first_position))
}

#[derive(Clone, Copy)]
struct Packer {
    homes: u64,
    node_bits: u32,
    bin_bits: u32,
    longest_gap: usize,
    longest_run: usize,
}

struct Bins {
    sizes: Vec<u32>,
    /// The bin and entry of each point that found its bin full, in the order of the bins.
    spilled: Vec<(usize, u32)>,
}

impl Packer {
    fn bin_start(self, bin: usize) -> usize {
        STAGING_OFFSET + ((bin as u64 * self.homes) >> self.bin_bits) as usize
    }

    fn deal(self, points: impl Iterator<Item = Point>, entries: &mut [u32]) -> Bins {
        let capacity = (self.homes >> self.bin_bits) as u32;
        let mut bins = Bins { sizes: vec![0; 1 << self.bin_bits], spilled: Vec::new() };
        let (sizes, spilled) = (bins.sizes.as_mut_slice(), &mut bins.spilled);
        points.for_each(move |point| {
            let bin = (point.position >> (32 - self.bin_bits)) as usize;
            let entry = point.position << self.node_bits | u32::from(point.node);
            let (size, start) = (sizes[bin], self.bin_start(bin));
            if size < capacity {
                sizes[bin] = size + 1;
                entries[start + size as usize] = entry;
            } else {
                spilled.push((bin, entry));
            }
        });
        bins.spilled.sort_by_key(|&(bin, _)| bin);
        bins
    }

    /// Puts every point at or just after its home, and returns the position of the first.
    fn lay_out(self, bins: &Bins, entries: &mut [u32]) -> Option<u32> {
        let mut sorter = BinSorter::default();
        let mut spilled = bins.spilled.iter().peekable();
        let (mut first, mut cursor) = (None, Cursor { next: 0, previous_home: 0 });
        for (bin, &size) in bins.sizes.iter().enumerate() {
            sorter.unsorted.clear();
            sorter.unsorted.extend(&entries[self.bin_start(bin)..][..size as usize]);
            while let Some((_, entry)) = spilled.next_if(|(spilled_bin, _)| *spilled_bin == bin) {
                sorter.unsorted.push(*entry);
            }
            let sorted = sorter.sort(self.bin_bits - self.node_bits, self.node_bits)?;
            let position =
                move |entry: u32| (bin as u32) << (32 - self.bin_bits) | entry >> self.node_bits;
            first = first.or(sorted.first().map(|&entry| position(entry)));
            self.place(sorted, position, &mut cursor, entries)?;
        }
        let first_entry = entries[0];
        entries[cursor.next..].fill(first_entry);
        first.filter(|&first| {
            self.homes as usize - cursor.previous_home + home_of(first, self.homes)
                <= self.longest_gap
        })
    }

    #[inline(never)]
    fn place(
        self,
        sorted: &[u32],
        position: impl Fn(u32) -> u32,
        cursor: &mut Cursor,
        entries: &mut [u32],
    ) -> Option<()> {
        let Cursor { mut next, mut previous_home } = *cursor;
        for &entry in sorted {
            let home = home_of(position(entry), self.homes);
            let place = next.max(home);
            if home - previous_home > self.longest_gap || place - home >= self.longest_run {
                return None;
            }
            // One write of fixed size fills most gaps; later points overwrite the excess.
            entries[next..next + WINDOW].fill(entry);
            if place >= next + WINDOW {
                entries[next..=place].fill(entry);
            }
            (next, previous_home) = (place + 1, home);
        }
        *cursor = Cursor { next, previous_home };
        Some(())
    }
}

struct Cursor {
    /// The first entry not yet written.
    next: usize,
    previous_home: usize,
}

/// A stable sort: one counting pass, then insertion among the few entries that share a digit.
#[derive(Default)]
struct BinSorter {
    unsorted: Vec<u32>,
    sorted: Vec<u32>,
    places: Vec<[u16; 4]>,
}

impl BinSorter {
    /// All entries have the same top `shared_bits`. Their low `node_bits` play no part.
    #[inline(never)]
    fn sort(&mut self, shared_bits: u32, node_bits: u32) -> Option<&[u32]> {
        let count = u16::try_from(self.unsorted.len()).ok()?;
        let digit_bits = (2 * u32::from(count)).max(2).ilog2() + 1;
        let digit = |entry: u32| (entry << shared_bits >> (32 - digit_bits)) as usize;
        self.places.clear();
        self.places.resize((1 << digit_bits) / 4, [0; 4]);
        self.sorted.resize(self.unsorted.len(), 0);
        let (places, sorted) = (self.places.as_flattened_mut(), self.sorted.as_mut_slice());
        for &entry in &self.unsorted {
            places[digit(entry)] += 1;
        }
        counts_to_starts(places.as_chunks_mut().0);
        let mut claim = |entry: u32| {
            let place = &mut places[digit(entry)];
            std::mem::replace(place, *place + 1) as usize
        };
        // Claiming a few places before filling any keeps each load from waiting on the last store.
        let (chunks, rest) = self.unsorted.as_chunks::<4>();
        for &[a, b, c, d] in chunks {
            let at = [claim(a), claim(b), claim(c), claim(d)];
            [sorted[at[0]], sorted[at[1]], sorted[at[2]], sorted[at[3]]] = [a, b, c, d];
        }
        rest.iter().for_each(|&entry| sorted[claim(entry)] = entry);
        let node_mask = (1 << node_bits) - 1;
        let mut greatest = 0;
        for index in 0..sorted.len() {
            let (entry, mut place) = (sorted[index], index);
            if greatest <= entry | node_mask {
                greatest = entry;
                continue;
            }
            while place > 0 && sorted[place - 1] > entry | node_mask {
                sorted[place] = sorted[place - 1];
                place -= 1;
            }
            sorted[place] = entry;
            if index - place > MAX_RUN {
                return None;
            }
        }
        Some(sorted)
    }
}

/// Replaces each count with the sum of those before it, four to a multiplication.
fn counts_to_starts(counts: &mut [[u16; 4]]) {
    const EACH_LANE: u64 = 0x0001_0001_0001_0001;
    let mut start = 0;
    for four in counts {
        let lanes = four.iter().rfold(0, |lanes, &count| lanes << 16 | u64::from(count));
        let starts = (lanes << 16 | start).wrapping_mul(EACH_LANE);
        start += lanes.wrapping_mul(EACH_LANE) >> 48;
        *four = [0, 16, 32, 48].map(|shift| (starts >> shift) as u16);
    }
}
