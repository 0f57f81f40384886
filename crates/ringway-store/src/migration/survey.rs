//! Scans every server, and lists what must move.

use std::collections::BTreeMap;

use ringway_backend::Key;

use super::{Counter, Job, Rule};
use crate::pool::{owners, slices};
use crate::scan::keep_biggest;
use crate::spool::{Entry, Spool};
use crate::{Result, Step, StoredKey, parallel};

/// Dumping or restoring a Redis key of this size blocks its server for tens of milliseconds.
pub(super) const BIG_KEY_BYTES: u64 = 8 << 20;
pub(super) const NAMED_BIG_KEYS: usize = 20;

/// What one server holds.
#[derive(Default)]
pub(super) struct Holdings {
    pub(super) keys: u64,
    pub(super) moving: Spool,
    /// By the destination's place.
    pub(super) flows: BTreeMap<usize, Flow>,
    pub(super) big_keys: Vec<StoredKey>,
    /// The size of the largest moving key.
    pub(super) largest: u64,
    /// The keys that are here under the new topology and were not under the old, and their size.
    pub(super) arrived_keys: u64,
    pub(super) arrived_bytes: u64,
    pub(super) strays: u64,
    pub(super) first_stray: Option<Key>,
}

#[derive(Default)]
pub(super) struct Flow {
    pub(super) keys: u64,
    pub(super) bytes: u64,
    /// A few keys to try the destination with, in case some expire.
    pub(super) samples: Vec<Key>,
}

enum Verdict {
    Stays,
    Arrived,
    Moves(usize),
    Stray,
}

impl Job {
    pub(super) fn survey(&self, step: Step, expected_keys: Option<u64>) -> Result<Vec<Holdings>> {
        let counter = Counter::new(&self.options, step, expected_keys);
        parallel::try_map(&self.fleet.hosts, |place, _| self.survey_host(place, step, &counter))
    }

    fn survey_host(&self, here: usize, step: Step, counter: &Counter) -> Result<Holdings> {
        let mut link = self.connect(here)?;
        link.run(|connection| connection.start_scan(self.new.prefix()))?;
        // Room matters only before the copy, and only on a server with a limit.
        let weighs_arrivals =
            step == Step::Scanning && self.fleet.statuses[here].free_bytes.is_some();
        let mut holdings = Holdings::default();
        while let Some(page) = link.next_page()? {
            counter.advance(page.len());
            holdings.keys += page.len() as u64;
            let verdicts = self.verdicts(here, &page, step);
            let (mut keys, mut destinations) = (Vec::new(), Vec::new());
            for (key, verdict) in page.into_iter().zip(verdicts) {
                holdings.arrived_keys += u64::from(matches!(verdict, Verdict::Arrived));
                match verdict {
                    Verdict::Moves(to) => destinations.push(Some(to)),
                    Verdict::Arrived if weighs_arrivals => destinations.push(None),
                    Verdict::Stays | Verdict::Arrived => continue,
                    Verdict::Stray => {
                        holdings.strays += 1;
                        holdings.first_stray.get_or_insert(key);
                        continue;
                    }
                }
                keys.push(key);
            }
            let sizes = link.run(|connection| connection.full_sizes(&slices(&keys)))?;
            for ((key, to), bytes) in keys.into_iter().zip(destinations).zip(sizes) {
                match (to, bytes) {
                    (Some(to), Some(bytes)) => holdings
                        .add(Entry { key, to, bytes, ..Entry::default() }, &link.host.name)?,
                    (None, Some(bytes)) => holdings.arrived_bytes += bytes,
                    (_, None) => {}
                }
            }
        }
        Ok(holdings)
    }

    fn verdicts(&self, here: usize, keys: &[Key], step: Step) -> Vec<Verdict> {
        let may_have_arrived = step == Step::Verifying || self.rule != Rule::OldOwner;
        let owners =
            owners(&self.old.placement, keys).into_iter().zip(owners(&self.new.placement, keys));
        let verdict = |(old, new): (Option<usize>, Option<usize>)| {
            let is_old_owner = old.and_then(|node| self.fleet.of_old[node]) == Some(here);
            match new.and_then(|node| self.fleet.of_new[node]) {
                // Its new owner is abandoned, so it waits where it is for the next move.
                None if new.is_some() && is_old_owner => Verdict::Stays,
                Some(to) if to == here && is_old_owner => Verdict::Stays,
                Some(to) if to == here && may_have_arrived => Verdict::Arrived,
                Some(to) if is_old_owner || self.rule == Rule::Anywhere => Verdict::Moves(to),
                _ => Verdict::Stray,
            }
        };
        owners.map(verdict).collect()
    }
}

impl Holdings {
    fn add(&mut self, entry: Entry, node: &std::sync::Arc<str>) -> Result {
        let flow = self.flows.entry(entry.to).or_default();
        (flow.keys, flow.bytes) = (flow.keys + 1, flow.bytes + entry.bytes);
        self.moving.push(&entry)?;
        self.largest = self.largest.max(entry.bytes);
        if entry.bytes > BIG_KEY_BYTES {
            self.big_keys.push(StoredKey {
                key: entry.key,
                node: node.clone(),
                bytes: entry.bytes,
            });
            keep_biggest(&mut self.big_keys, NAMED_BIG_KEYS);
        } else if flow.samples.len() < 3 {
            flow.samples.push(entry.key);
        }
        Ok(())
    }
}
