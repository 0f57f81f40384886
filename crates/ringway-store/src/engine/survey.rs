//! Scans every server, and lists what must move.

use std::collections::BTreeMap;

use ringway_backend::{BIG_KEY_BYTES, Db, Key, Load, Protocol};

use super::{Owners, Run};
use crate::pool::slices;
use crate::progress::Counter;
use crate::recency::Recency;
use crate::scan::keep_biggest;
use crate::spool::{Entry, Spool, db_of, keys_of};
use crate::{Result, Step, StoredKey};

pub(super) const NAMED_KEYS: usize = 20;
const FEW_STRAYS: u64 = 3;
const KEYS_A_GLANCE: u64 = 100;
const PAGES_A_GLANCE: usize = 16;

/// What one server holds.
#[derive(Default)]
pub(crate) struct Holdings {
    pub(crate) keys: u64,
    /// Whether only a sample was seen. No key is then listed as moving.
    pub(crate) is_estimate: bool,
    pub(crate) moving: Spool,
    /// By the destination's place.
    pub(crate) flows: BTreeMap<usize, Load>,
    pub(super) big_keys: Vec<StoredKey>,
    /// By the destination's place: how many keys seem too large for it, and the largest of them.
    pub(super) oversized: BTreeMap<usize, (u64, Vec<StoredKey>)>,
    /// A big key that cannot be read in pieces.
    pub(super) needing_dump: Option<StoredKey>,
    /// The keys that are here under the new topology and were not under the old.
    pub(crate) arrived_keys: u64,
    /// The same, on a server with a limit.
    pub(super) arrived: Load,
    pub(super) strays: u64,
    pub(super) first_stray: Option<(Db, Key)>,
    pub(super) stray_recency: Recency,
}

enum Verdict {
    Stays,
    Arrived,
    Moves(usize),
    Stray,
}

impl Run {
    /// `may_have_arrived` lets a key be on its new owner already.
    pub(super) fn survey(
        &self,
        may_have_arrived: bool,
        expected_keys: Option<u64>,
    ) -> Result<Vec<Holdings>> {
        let counter = Counter::new(&self.job.options, Step::Scanning, expected_keys);
        self.on_each(|place| self.survey_host(place, may_have_arrived, u64::MAX, &counter))
    }

    /// In place of a survey, where no key moves. It reads a few keys of each server that is said to have
    /// a node's already, and reports strays only if most are: the server is then some other node's.
    pub(super) fn glance(&self) -> Result<Vec<Holdings>> {
        self.on_each(|here| {
            let (job, host) = (&self.job, &self.job.fleet.hosts[here]);
            let mut olds = job.old.hosts.iter().zip(&job.fleet.of_old);
            if !olds.any(|(old, &place)| {
                place == Some(here) && old.server.address() != host.server.address()
            }) {
                return Ok(Holdings { keys: self.counted_keys(here), ..Holdings::default() });
            }
            let (mut seen, mut pages) = (Holdings::default(), 0);
            self.start_scan(here)?;
            while seen.keys < KEYS_A_GLANCE
                && (seen.keys == 0 || pages < PAGES_A_GLANCE)
                && let Some((db, page)) = self.next_page(here)?
            {
                (seen.keys, pages) = (seen.keys + page.len() as u64, pages + 1);
                for (key, _) in page.into_iter().filter(|(_, owners)| owners.old != Some(here)) {
                    seen.strays += 1;
                    seen.first_stray.get_or_insert((db, key));
                }
            }
            let keys = if seen.keys == 0 { 0 } else { self.counted_keys(here).max(seen.keys) };
            let is_foreign = seen.strays * 2 > seen.keys && seen.strays > FEW_STRAYS;
            Ok(Holdings { keys, ..if is_foreign { seen } else { Holdings::default() } })
        })
    }

    /// By the server's own count, which knows nothing of a prefix.
    pub(super) fn counted_keys(&self, place: usize) -> u64 {
        let databases = self.servers[place].at_start.keys_by_database.iter();
        databases
            .filter(|(db, _)| self.job.fleet.hosts[place].owns(**db))
            .map(|(_, keys)| keys)
            .sum()
    }

    /// It stops once it has seen `most_keys`.
    pub(super) fn survey_host(
        &self,
        here: usize,
        may_have_arrived: bool,
        most_keys: u64,
        counter: &Counter,
    ) -> Result<Holdings> {
        self.start_scan(here)?;
        let has_limit = self.servers[here].at_start.capacity.is_some();
        let (mut holdings, mut unsized_keys) = (Holdings::default(), Vec::new());
        while holdings.keys < most_keys
            && let Some((db, page)) = self.next_page(here)?
        {
            if db != db_of(&unsized_keys) {
                self.add_sized(here, std::mem::take(&mut unsized_keys), &mut holdings)?;
            }
            counter.advance(page.len());
            holdings.keys += page.len() as u64;
            let mut strays = Vec::new();
            for (key, owners) in page {
                match self.verdict(here, owners, may_have_arrived) {
                    Verdict::Stays => {}
                    Verdict::Moves(to) => unsized_keys.push(Entry::new(db, key, to)),
                    Verdict::Arrived => {
                        holdings.arrived_keys += 1;
                        unsized_keys.extend(has_limit.then(|| Entry::new(db, key, here)));
                    }
                    Verdict::Stray => strays.push(key),
                }
            }
            if let Some(first) = strays.first() {
                holdings.strays += strays.len() as u64;
                holdings.first_stray.get_or_insert_with(|| (db, first.clone()));
                holdings.stray_recency.add(&mut self.links.to(here), db, &slices(&strays))?;
            }
            if unsized_keys.len() >= self.batch_size / 2 {
                self.add_sized(here, std::mem::take(&mut unsized_keys), &mut holdings)?;
            }
        }
        self.add_sized(here, unsized_keys, &mut holdings)?;
        // What an earlier run left of a big key's copy is deleted before anything is copied.
        if has_limit && may_have_arrived && self.job.protocol() == Protocol::Redis {
            let databases = self.links.to(here).occupied()?;
            for db in databases {
                let unfinished = Entry::new(db, self.job.transfer_key(), here);
                self.add_sized(here, vec![unfinished], &mut holdings)?;
            }
        }
        for (&to, flow) in &mut holdings.flows {
            flow.estimate_expiring(&self.servers[here].at_start.key_counts);
            self.job.note_flow(here, to);
        }
        Ok(holdings)
    }

    /// For a scan of a host that only loses keys.
    pub(crate) fn is_stray(&self, here: usize, owners: Owners) -> bool {
        matches!(self.verdict(here, owners, false), Verdict::Stray)
    }

    fn verdict(&self, here: usize, owners: Owners, may_have_arrived: bool) -> Verdict {
        let is_old_owner = owners.old == Some(here);
        match owners.destination_from(here) {
            Some(to) if is_old_owner || self.job.moves_strays => Verdict::Moves(to),
            // If its new owner is abandoned, it waits where it is for the next move.
            None if is_old_owner => Verdict::Stays,
            None if owners.arrives(here) && may_have_arrived => Verdict::Arrived,
            _ => Verdict::Stray,
        }
    }

    fn add_sized(&self, here: usize, entries: Vec<Entry>, holdings: &mut Holdings) -> Result {
        if entries.is_empty() {
            return Ok(());
        }
        let db = db_of(&entries);
        let sizes = self.links.to(here).run_in(db, |it| it.sizes(&keys_of(&entries)))?;
        for (entry, bytes) in entries.into_iter().zip(sizes) {
            let Some(bytes) = bytes else { continue };
            if entry.to == here {
                holdings.arrived.add(db, bytes, false);
                continue;
            }
            let entry = Entry { bytes, ..entry };
            let name = |keys: &mut Vec<StoredKey>| {
                keys.push(self.job.fleet.hosts[here].stored_key(db, entry.key.clone(), bytes));
                keep_biggest(keys, NAMED_KEYS);
            };
            holdings.moving.push(&entry)?;
            let flow = holdings.flows.entry(entry.to).or_default();
            if !self.job.is_big(bytes) {
                flow.add(db, bytes, false);
            } else if self.needs_dump(here, &entry)? {
                flow.add(db, bytes, false);
                let host = &self.job.fleet.hosts[here];
                holdings.needing_dump = Some(host.stored_key(db, entry.key.clone(), bytes));
            } else {
                flow.add_in_pieces(db, bytes);
            }
            if self.servers[entry.to].item_limit.is_some_and(|limit| bytes > limit) {
                let (count, largest) = holdings.oversized.entry(entry.to).or_default();
                *count += 1;
                name(largest);
            }
            if bytes > BIG_KEY_BYTES {
                name(&mut holdings.big_keys);
            }
        }
        Ok(())
    }
}

impl Holdings {
    pub(crate) fn moving_keys(&self) -> u64 {
        self.flows.values().map(|flow| flow.keys).sum()
    }

    /// The size of the largest moving key.
    pub(super) fn largest(&self) -> u64 {
        self.flows.values().map(|flow| flow.largest).max().unwrap_or(0)
    }
}
