//! Asks a memcached server about itself.

use std::collections::{BTreeMap, HashMap};
use std::ops::Range;
use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::Memcached;
use super::wire::unexpected;
use crate::capacity::Allocator;
use crate::clock::{Precision, local_micros};
use crate::{Capacity, Error, Inspecting, Need, Release, Result, SlotRange, Status};

const WRITE_COUNTERS: [&str; 6] =
    ["cmd_set", "cmd_flush", "delete_hits", "incr_hits", "decr_hits", "touch_hits"];
const PRECISION: Precision = Precision { resolution_micros: 1_000_000, lag_micros: 3000 };
const BETWEEN_TICKS: Range<Duration> = Duration::from_millis(50)..Duration::from_millis(600);
const PAGE_BYTES: u64 = 1 << 20;
const ITEM_HEADER_BYTES: u64 = 48;
const MOST_SLAB_CLASSES: usize = 63;

/// Those that do not change while the server runs.
#[derive(Clone)]
pub(super) struct Settings {
    evicts: bool,
    item_limit: u64,
    chunk_sizes: Vec<u64>,
}

struct Stats(HashMap<String, String>);

impl Inspecting for Memcached {
    fn status(&mut self) -> Result<Status> {
        let (Settings { evicts, chunk_sizes, .. }, stats) =
            (self.settings()?, self.stats(&["", " slabs"])?);
        let unallocated =
            stats.number("limit_maxbytes").saturating_sub(stats.number("total_malloced"));
        let free_bytes = unallocated + stats.number("slab_global_page_pool") * PAGE_BYTES;
        // A class that is not in use gets its first page even past the limit.
        let granted = if free_bytes < PAGE_BYTES { PAGE_BYTES } else { 0 };
        let mut free_chunks: BTreeMap<_, _> =
            chunk_sizes.into_iter().map(|size| (size, granted / size)).collect();
        for class in stats.0.keys().filter_map(|name| name.strip_suffix(":chunk_size")) {
            let [size, free] =
                ["chunk_size", "free_chunks"].map(|it| stats.number(&format!("{class}:{it}")));
            // The settings are rounded, so the size that follows from them may be a little off.
            free_chunks.retain(|&guess, _| guess.abs_diff(size) > size / 200);
            free_chunks.insert(size.max(1), free);
        }
        Ok(Status {
            // Servers in containers that started together share this.
            id: format!(
                "{}/{}",
                stats.number("pid"),
                stats.number("time").wrapping_sub(stats.number("uptime"))
            ),
            release: Release::new("memcached", stats.text("version")),
            capacity: Some(Capacity {
                free_bytes,
                evicts,
                has_evictable_keys: evicts && stats.number("curr_items") > 0,
                allocator: Allocator::Slabs { free_chunks },
            }),
            evictions: stats.number("evictions"),
            keys_by_database: [(0, stats.number("curr_items"))].into(),
            ..Status::default()
        })
    }

    fn writes(&mut self) -> Result<u64> {
        let stats = self.stats(&[""])?;
        let writes: u64 = WRITE_COUNTERS.map(|name| stats.number(name)).iter().sum();
        Ok(writes.wrapping_sub(self.peer.own_writes.load(Ordering::Relaxed)))
    }

    fn item_limit(&mut self) -> Result<Option<u64>> {
        Ok(Some(self.settings()?.item_limit).filter(|&limit| limit > 0))
    }

    /// Whoever is let in may do everything.
    fn denied_command(&mut self, _: Need, _: &[u8]) -> Result<Option<&'static str>> {
        Ok(None)
    }

    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>> {
        Ok(None)
    }
}

impl Memcached {
    /// In seconds.
    pub(super) fn time(&mut self) -> Result<i64> {
        self.stats(&[""]).map(|_| self.last_time)
    }

    /// A dump that starts just as the hash table begins to grow deadlocks the server for good. Growth
    /// begins only at a tick of its clock, so near that size this returns soon after one.
    pub(super) fn await_steady_table(&mut self, give_up: Instant) -> Result {
        let mut ticked_at = None::<Instant>;
        loop {
            let (before, stats) = (self.last_time, self.stats(&[""])?);
            let grows_past = (3_u64 << stats.number("hash_power_level").min(32)) / 2;
            let is_near = stats.number("curr_items") > grows_past - grows_past / 20;
            let is_between_ticks =
                ticked_at.is_some_and(|at| BETWEEN_TICKS.contains(&at.elapsed()));
            if stats.number("hash_is_expanding") == 0 && (!is_near || is_between_ticks) {
                return Ok(());
            }
            if Instant::now() > give_up {
                return Err(Error::Refused(
                    "keeps growing its hash table; try again later".to_owned(),
                ));
            }
            // The first reading may be long after the one before it.
            ticked_at = match ticked_at {
                Some(_) if self.last_time != before => Some(Instant::now()),
                None => Instant::now().checked_sub(Duration::from_secs(1)),
                known => known,
            };
            std::thread::sleep(Duration::from_millis(10));
        }
    }

    /// Each group is what follows the word `stats`.
    fn stats(&mut self, groups: &[&str]) -> Result<Stats> {
        let commands: Vec<_> = groups.iter().map(|group| format!("stats{group}")).collect();
        let (mut stats, mut groups_left, asked) =
            (Stats(HashMap::new()), groups.len(), local_micros());
        self.wire.lines(&commands.join("\r\n"), |line| {
            match line.strip_prefix("STAT ").map(|it| it.split_once(' ').unwrap_or((it, ""))) {
                Some((name, value)) => drop(stats.0.insert(name.to_owned(), value.to_owned())),
                None if line == "END" => groups_left -= 1,
                None => return Err(unexpected(line)),
            }
            Ok(groups_left > 0)
        })?;
        if let Ok(time) = stats.text("time").parse::<u32>() {
            self.last_time = time.into();
            self.peer.clock.observe([asked, local_micros()], self.last_time * 1_000_000, PRECISION);
        }
        Ok(stats)
    }

    fn settings(&mut self) -> Result<Settings> {
        if let Some(settings) = &self.settings {
            return Ok(settings.clone());
        }
        let stats = self.stats(&[" settings"])?;
        // The server lists only the slab classes that are in use. The others follow from its settings.
        let (factor, largest) = (
            stats.text("growth_factor").parse().unwrap_or(1.25_f64),
            stats.number("slab_chunk_max"),
        );
        let smallest = (ITEM_HEADER_BYTES + stats.number("chunk_size")).next_multiple_of(8);
        let grow = |&size: &u64| Some(((size as f64 * factor) as u64).next_multiple_of(8));
        let sizes = std::iter::successors(Some(smallest), grow).take(MOST_SLAB_CLASSES - 1);
        let sizes = sizes.take_while(|&size| (size as f64) < largest as f64 / factor);
        let settings = Settings {
            evicts: stats.text("evictions") != "off",
            item_limit: stats.number("item_size_max"),
            chunk_sizes: sizes.chain([largest.max(smallest)]).collect(),
        };
        Ok(self.settings.insert(settings).clone())
    }
}

impl Stats {
    fn text(&self, name: &str) -> &str {
        self.0.get(name).map_or("", String::as_str)
    }

    fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }
}
