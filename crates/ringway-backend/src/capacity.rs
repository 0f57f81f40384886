//! How much of a server's memory some keys would take.

use std::collections::BTreeMap;

use crate::{Db, KeyCount, PIECE_BYTES};

/// Kept free on Redis for its clients' buffers and writes: this, and a hundredth of its limit.
const LEAST_RESERVE: u64 = 256 << 10;
const MOST_RESERVE: u64 = 4 << 20;
/// A key's entry in Redis's table of expiries, which `MEMORY USAGE` leaves out.
const EXPIRY_BYTES: u64 = 32;
const SLOT_BYTES: u64 = 8;
const PAGE_BYTES: u64 = 1 << 20;

/// A server's memory, at one moment.
#[derive(Clone, Debug)]
pub struct Capacity {
    pub free_bytes: u64,
    /// Whether it makes room by dropping keys, where another would refuse writes.
    pub evicts: bool,
    /// Whether it also holds keys that it may drop.
    pub has_evictable_keys: bool,
    pub(crate) allocator: Allocator,
}

#[derive(Clone, Debug)]
pub(crate) enum Allocator {
    /// Redis. Each database's two tables of keys double as they fill, and its replication backlog grows.
    Heap { limit: u64, tables: BTreeMap<Db, KeyCount>, full_at_eighths: u64, unused_backlog: u64 },
    /// memcached. Each size of chunk has pages of its own, and this many chunks free in them.
    Slabs { free_chunks: BTreeMap<u64, u64> },
}

/// Keys that are to be stored.
#[derive(Clone, Default, Debug)]
pub struct Load {
    pub keys: u64,
    pub bytes: u64,
    pub largest: u64,
    /// How many keys have each size, rounded up.
    sizes: BTreeMap<u64, u64>,
    tables: BTreeMap<Db, KeyCount>,
}

impl Capacity {
    /// The free bytes that it takes to store `load` with no eviction and no error.
    pub fn needed_for(&self, load: &Load) -> u64 {
        match &self.allocator {
            _ if load.keys == 0 => 0,
            &Allocator::Heap { limit, ref tables, full_at_eighths, unused_backlog } => {
                // Sizes leave out what the allocator rounds up, and each key is held twice on its way in.
                let data = load.bytes + load.bytes / 8 + 2 * load.largest;
                let growth = |(db, added): (&Db, &KeyCount)| {
                    let held = tables.get(db).copied().unwrap_or_default();
                    table_growth(held.keys, added.keys, full_at_eighths)
                        + table_growth(held.expiring_keys, added.expiring_keys, full_at_eighths)
                        + added.expiring_keys * EXPIRY_BYTES
                };
                let tables: u64 = load.tables.iter().map(growth).sum();
                let reserve = (LEAST_RESERVE + limit / 100).min(MOST_RESERVE);
                data + tables + unused_backlog.min(2 * load.bytes) + reserve
            }
            Allocator::Slabs { free_chunks } => new_pages(free_chunks, load) * PAGE_BYTES,
        }
    }
}

/// A table doubles once it is `eighths` full. The one before is kept until its keys are rehashed.
fn table_growth(keys: u64, added: u64, eighths: u64) -> u64 {
    let slots = |keys: u64| (keys * 8).div_ceil(eighths).next_power_of_two();
    match slots(keys + added) {
        after if after > 2 * slots(keys) => (after + after / 2) * SLOT_BYTES,
        after if after > slots(keys) => after * SLOT_BYTES,
        _ => 0,
    }
}

fn new_pages(free_chunks: &BTreeMap<u64, u64>, load: &Load) -> u64 {
    let Some((&largest, _)) = free_chunks.last_key_value() else { return 0 };
    let mut chunks = BTreeMap::<u64, u64>::new();
    for (&size, &count) in &load.sizes {
        // A large item is a chain of the largest chunks, and one for the rest.
        *chunks.entry(largest).or_default() += size / largest * count;
        if let Some((&chunk, _)) = free_chunks.range(size % largest..).next() {
            *chunks.entry(chunk).or_default() += count;
        }
    }
    let pages = chunks.into_iter().map(|(chunk, count)| {
        count.saturating_sub(free_chunks[&chunk]).div_ceil((PAGE_BYTES / chunk).max(1))
    });
    pages.sum()
}

impl Load {
    /// Only for a report: it knows no more than the sums.
    pub fn totalling(keys: u64, bytes: u64) -> Self {
        Self { keys, bytes, ..Self::default() }
    }

    /// As if it had this many times the keys.
    pub fn scale(&mut self, factor: f64) {
        let tables = self.tables.values_mut().flat_map(|it| [&mut it.keys, &mut it.expiring_keys]);
        let counts = [&mut self.keys, &mut self.bytes].into_iter().chain(tables);
        counts.chain(self.sizes.values_mut()).for_each(|it| *it = (*it as f64 * factor) as u64);
    }

    pub fn add(&mut self, db: Db, bytes: u64, is_expiring: bool) {
        self.keys += 1;
        let table = self.tables.entry(db).or_default();
        table.keys += 1;
        table.expiring_keys += u64::from(is_expiring);
        self.bytes += bytes;
        self.largest = self.largest.max(bytes);
        // Chunks are multiples of 8 bytes. Large sizes are coarser, which keeps the list short.
        let step = (bytes.next_power_of_two() / 1024).max(8);
        *self.sizes.entry(bytes.next_multiple_of(step)).or_default() += 1;
    }

    /// For a key of which only a piece is on its way at a time.
    pub fn add_in_pieces(&mut self, db: Db, bytes: u64) {
        self.add(db, PIECE_BYTES.min(bytes), false);
        self.bytes += bytes.saturating_sub(PIECE_BYTES);
    }

    pub fn merge(&mut self, other: &Self) {
        self.keys += other.keys;
        for (&db, added) in &other.tables {
            let table = self.tables.entry(db).or_default();
            table.keys += added.keys;
            table.expiring_keys += added.expiring_keys;
        }
        self.bytes += other.bytes;
        self.largest = self.largest.max(other.largest);
        other.sizes.iter().for_each(|(&size, count)| *self.sizes.entry(size).or_default() += count);
    }

    /// Takes the same share of its keys to expire as in each database of their source.
    pub fn estimate_expiring(&mut self, source: &BTreeMap<Db, KeyCount>) {
        for (db, table) in &mut self.tables {
            let held = source.get(db).copied().unwrap_or_default();
            let share = held.expiring_keys as f64 / held.keys.max(1) as f64;
            table.expiring_keys = (table.keys as f64 * share).ceil() as u64;
        }
    }

    /// Leaves out keys that are stored already.
    pub fn subtract(&mut self, stored: &Self) {
        self.keys = self.keys.saturating_sub(stored.keys);
        for (db, table) in &mut self.tables {
            table.keys = table.keys.saturating_sub(stored.tables.get(db).map_or(0, |it| it.keys));
            table.expiring_keys = table.expiring_keys.min(table.keys);
        }
        self.bytes = self.bytes.saturating_sub(stored.bytes);
        for (size, count) in &mut self.sizes {
            *count = count.saturating_sub(stored.sizes.get(size).copied().unwrap_or(0));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(count: u64, bytes: u64) -> Load {
        let mut load = Load::default();
        (0..count).for_each(|_| load.add(0, bytes, false));
        load
    }

    #[test]
    fn a_table_counts_only_when_it_may_double() {
        let growths =
            [(600_000, 1000, 8), (1_048_000, 1000, 8), (917_000, 1000, 7), (0, 1 << 20, 8)];
        assert_eq!(growths.map(|(a, b, c)| table_growth(a, b, c) >> 20), [0, 16, 16, 12]);
    }

    #[test]
    fn each_database_has_tables_of_its_own() {
        let tables = BTreeMap::from([(1, KeyCount { keys: 1 << 20, expiring_keys: 0 })]);
        let allocator = Allocator::Heap { limit: 0, tables, full_at_eighths: 8, unused_backlog: 0 };
        let capacity =
            Capacity { free_bytes: 0, evicts: false, has_evictable_keys: false, allocator };
        let needed = [0, 1].map(|db| {
            let mut load = Load::default();
            load.add(db, 100, false);
            capacity.needed_for(&load) >> 20
        });
        assert_eq!(needed, [0, 16]);
    }

    #[test]
    fn free_chunks_serve_only_their_own_size() {
        let free_chunks = BTreeMap::from([(96, 5000), (120, 0), (512 << 10, 0)]);
        let pages = |count, bytes| new_pages(&free_chunks, &load(count, bytes));
        assert_eq!(
            [pages(5000, 90), pages(5001, 96), pages(1, 97), pages(2, 600_000)],
            [0, 1, 1, 2]
        );
    }
}
