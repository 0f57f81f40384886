//! A move succeeds only if a fresh scan finds no key out of place, and no server has evicted.

use std::time::Duration;

use super::Run;
use crate::progress::Counter;
use crate::spool::Entry;
use crate::{Result, Step};

/// What a finished move has done, and has left.
#[derive(Clone, Debug, Default)]
pub struct Outcome {
    /// Those whose sources were deleted or, if the move only copies, that were copied.
    pub moved_keys: u64,
    /// By node, the keys that stay on it because their new owner is abandoned.
    pub left_keys: Vec<(String, u64)>,
    /// The old nodes whose servers the pool has left, and that hold nothing else.
    pub removable: Vec<String>,
    /// All that went amiss without stopping the move, in the check too.
    pub warnings: Vec<String>,
    /// No key changed its server, so none was looked for.
    pub skipped_scans: bool,
}

impl Run {
    /// Returns, for each host, how many keys stay on it for want of a new owner.
    pub(crate) fn verify(&self, expected_keys: Option<u64>) -> Result<Vec<u64>> {
        if self.job.moves_nothing() {
            return Ok(vec![0; self.servers.len()]);
        }
        let counter = Counter::new(&self.job.options, Step::Verifying, expected_keys);
        let left = self.on_each(|place| self.verify_host(place, &counter))?;
        self.check_primaries()?;
        self.check_no_evictions().map(|()| left)
    }

    fn verify_host(&self, place: usize, counter: &Counter) -> Result<u64> {
        let (job, mut left) = (&self.job, 0);
        self.start_scan(place)?;
        while let Some((db, page)) = self.next_page(place)? {
            counter.advance(page.len());
            let mut sources = Vec::new();
            for (key, owners) in page {
                match owners.new {
                    Some(to) if to == place => {}
                    None if job.fleet.of_new.contains(&None) => left += 1,
                    Some(to)
                        if job.options.copy_only && (owners.leaves(place) || job.moves_strays) =>
                    {
                        sources.push(Entry::new(db, key, to));
                    }
                    _ if !job.options.copy_only && self.is_index_upkeep(place, db, &key)? => {
                        self.links.to(place).delete(db, &[&key])?;
                    }
                    _ => return Err(self.late_write(place, db, &key)),
                }
            }
            sources.sort_by_key(|entry| entry.to);
            let mut lacking = self.lacking_copies(place, &sources)?;
            self.take_fingerprints(place, &mut lacking)?;
            let is_lasting = |entry: &&Entry| match &entry.seen {
                Some(seen) => !seen.is_due(job.horizon(place)),
                None => job.is_big(entry.bytes),
            };
            if let Some(entry) = lacking.iter().find(is_lasting) {
                return Err(self.late_write(place, db, &entry.key));
            }
        }
        Ok(left)
    }

    /// Ends a move that has been verified. `left` is what that returned.
    pub(crate) fn finish(&self, moved_keys: u64, left: &[u64]) -> Result<Outcome> {
        let (fleet, old) = (&self.job.fleet, &self.job.old);
        let is_free = self.links.on_each(|place, link| {
            if fleet.of_new.contains(&Some(place)) || left[place] > 0 {
                return Ok(false);
            }
            let databases = &self.status(place, link, Duration::ZERO)?.keys_by_database;
            // All that a scan found in the pool's databases is the marker, unless a prefix hid the rest.
            let is_foreign = |(&db, &keys): (&i64, &u64)| match fleet.sibling(place, db) {
                Some(it) => keys > u64::from(db == fleet.hosts[it].server.access().db) && !old.prefix().is_empty(),
                None => true,
            };
            let is_in_use = |&db: &i64| fleet.sibling(place, db).is_some_and(|it| fleet.of_new.contains(&Some(it)));
            let is_shared = !databases.keys().any(is_in_use) && databases.iter().any(is_foreign);
            if is_shared {
                self.job.warn(place, "has left the pool, but holds keys that are not the pool's; save them before you switch it off");
            }
            Ok(!is_shared && !databases.keys().any(is_in_use))
        })?;
        self.unmark()?;
        let old_nodes = old.hosts.iter().zip(&fleet.of_old);
        let removable = old_nodes.filter(|(_, place)| place.is_some_and(|place| is_free[place]));
        let left = fleet.hosts.iter().zip(left).filter(|(_, keys)| **keys > 0);
        Ok(Outcome {
            moved_keys,
            left_keys: left.map(|(host, keys)| (host.name.to_string(), *keys)).collect(),
            removable: removable.map(|(host, _)| host.name.to_string()).collect(),
            warnings: self.job.warnings(),
            skipped_scans: self.job.moves_nothing(),
        })
    }
}
