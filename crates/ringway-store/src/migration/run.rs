//! The steps of a move that change servers, in their order: mark, copy, clean, verify, unmark.

use std::borrow::Cow;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Instant;

use ringway_backend::Status;

use super::survey::Holdings;
use super::{Counter, Job, Links, clean, copy};
use crate::marker::Marker;
use crate::pool::Link;
use crate::spool::{Entry, Spool, keys_of};
use crate::{Error, Result, Step, parallel};

const KEYS_A_BATCH: usize = 1000;
const DELETE_TRIES: usize = 5;

/// The keys that each source has had copied, in the order of the hosts.
pub(super) struct Copied {
    spools: Vec<Spool>,
    start: Instant,
}

impl Job {
    /// Returns which servers hold the marker of an earlier run of this move, or of its reverse.
    pub(super) fn earlier_runs(&self) -> Result<Vec<bool>> {
        parallel::try_map(&self.fleet.hosts, |place, host| {
            match Marker::read(&mut self.connect(place)?, &self.marker_key)? {
                Some(found) if !self.marker.continues(&found) => Err(found.unfinished(host)),
                found => Ok(found.is_some()),
            }
        })
    }

    pub(super) fn mark(&self) -> Result {
        self.on_every_host(|link| self.marker.write(link, &self.marker_key))
    }

    /// Goes on past a server that fails, so that the others are free for the next move.
    pub(super) fn unmark(&self) -> Result {
        self.on_every_host(|link| {
            self.check_still_ours(link)?;
            link.run(|connection| connection.discard(&[(&self.marker_key, 0)])).map(drop)
        })
    }

    /// Ends every earlier connection of this move or its reverse. What those sent can otherwise land
    /// late, even after their process has gone.
    pub(super) fn fence(&self) -> Result {
        let is_earlier = |name: &str| self.is_of_this_move(name) && name != self.connection_name;
        self.on_every_host(|link| link.run(|connection| connection.kill(&is_earlier)))
    }

    fn is_of_this_move(&self, connection_name: &str) -> bool {
        connection_name.starts_with(self.connection_name.trim_end_matches(&self.marker.run))
    }

    /// Gives each new server the libraries of functions that it lacks.
    pub(super) fn copy_libraries(&self) -> Result {
        let Some(&source) = self.fleet.of_old.iter().flatten().next() else { return Ok(()) };
        let libraries = self.connect(source)?.run(|connection| connection.libraries())?;
        let is_new = |place: &&usize| !self.fleet.of_old.contains(&Some(**place));
        for &place in self.fleet.of_new.iter().flatten().filter(is_new) {
            let mut link = self.connect(place)?;
            let present = link.run(|connection| connection.libraries())?;
            for (_, code) in
                libraries.iter().filter(|(name, _)| present.iter().all(|(other, _)| other != name))
            {
                link.run(|connection| connection.load_library(code))?;
            }
        }
        Ok(())
    }

    /// Copies every moving key. What was copied is returned even after a failure, to be undone.
    pub(super) fn copy(&self, holdings: &[Holdings]) -> (Copied, Result) {
        let (start, has_failed) = (Instant::now(), AtomicBool::new(false));
        let counter = Counter::new(
            &self.options,
            Step::Copying,
            Some(holdings.iter().map(|held| held.moving.len()).sum()),
        );
        let outcomes = parallel::map(holdings, |place, held| {
            let mut copied = Spool::default();
            let outcome = self.each_batch(
                place,
                &held.moving,
                counter.batch_size(),
                &has_failed,
                |source, destinations, batch| {
                    counter.pace(batch.len());
                    let mut copies = copy::read(source, batch, start)?;
                    self.check_still_ours(source)?;
                    for group in copies.chunk_by_mut(|a, b| a.0.to == b.0.to) {
                        let written = copy::write(
                            source,
                            destinations.to(group[0].0.to)?,
                            group,
                            self.options.on_conflict,
                        );
                        // Also after a failure, since some of them may have landed.
                        group.iter().try_for_each(|(entry, _)| copied.push(entry))?;
                        written?;
                    }
                    counter.advance(batch.len());
                    Ok(())
                },
            );
            (copied, outcome)
        });
        let (spools, outcomes): (_, Vec<_>) = outcomes.into_iter().unzip();
        (Copied { spools, start }, outcomes.into_iter().collect())
    }

    /// Nothing may be deleted unless every server has kept all that it was given.
    pub(super) fn check_undisturbed(&self, before: &[Status]) -> Result {
        let after = self.fleet.statuses_now()?;
        self.check_evictions(before, &after)?;
        self.check_writers(before, &after)
    }

    /// Deletes the copies that this run made, on every server that still answers.
    pub(super) fn undo(&self, copied: &Copied) -> Result {
        let undo_on = |place: usize| {
            let mut link = self.connect(place)?;
            self.check_still_ours(&mut link)?;
            // A user who may not kill can still take the copies back.
            let fenced = link.run(|connection| connection.kill(&|name| self.is_of_this_move(name)));
            for spool in &copied.spools {
                spool.read(KEYS_A_BATCH, |batch| {
                    let ours = batch.iter().filter(|entry| entry.to == place && !entry.was_there);
                    let keys: Vec<_> = ours.map(|entry| (entry.key.as_slice(), 0)).collect();
                    link.run(|connection| connection.discard(&keys)).map(drop)
                })?;
            }
            fenced
        };
        // One at a time, since two databases of one server would kill each other's connections.
        (0..self.fleet.hosts.len()).map(undo_on).fold(Ok(()), Result::and)
    }

    /// Confirms each copy and, unless the move only copies, deletes its source. Returns how many.
    pub(super) fn clean(&self, copied: &Copied) -> Result<u64> {
        let has_failed = AtomicBool::new(false);
        let counter = Counter::new(
            &self.options,
            Step::Cleaning,
            Some(copied.spools.iter().map(Spool::len).sum()),
        );
        let counts = parallel::try_map(&copied.spools, |place, spool| {
            let mut count = 0;
            self.each_batch(
                place,
                spool,
                KEYS_A_BATCH,
                &has_failed,
                |source, destinations, batch| {
                    count += self.clean_batch(source, destinations, batch, copied.start)?;
                    counter.advance(batch.len());
                    Ok(())
                },
            )?;
            Ok(count)
        });
        Ok(counts?.iter().sum())
    }

    /// A key whose revision changed just before its deletion is left, and so is tried again.
    fn clean_batch(
        &self,
        source: &mut Link,
        destinations: &mut Links,
        batch: &[Entry],
        start: Instant,
    ) -> Result<u64> {
        let (mut pending, mut count) = (Cow::from(batch), 0);
        for _ in 0..DELETE_TRIES {
            let keys = clean::confirmed(source, destinations, &pending, start, self.options.cache)?;
            // After the reading, so that a run that takes over later also changes the revisions.
            self.check_still_ours(source)?;
            if self.options.copy_only {
                return Ok(keys.len() as u64);
            }
            let deleted = source.run(|connection| connection.discard(&keys))?;
            count += deleted;
            if deleted == keys.len() as u64 {
                break;
            }
            let mut is_left =
                source.run(|connection| connection.contains(&keys_of(&pending)))?.into_iter();
            pending.to_mut().retain(|_| is_left.next() == Some(true));
        }
        Ok(count)
    }

    /// Scans afresh. No key may be out of place or, if the move only copies, without its copy.
    pub(super) fn verify(&self, expected_keys: u64) -> Result {
        let holdings = self.survey(Step::Verifying, Some(expected_keys))?;
        let has_failed = AtomicBool::new(false);
        let misplaced = parallel::try_map(&holdings, |place, held| {
            if !self.options.copy_only {
                return Ok(held.strays + held.moving.len());
            }
            let mut missing = held.strays;
            self.each_batch(
                place,
                &held.moving,
                KEYS_A_BATCH,
                &has_failed,
                |source, destinations, batch| {
                    for group in batch.chunk_by(|a, b| a.to == b.to).filter(|_| !self.options.cache)
                    {
                        let copies = destinations
                            .to(group[0].to)?
                            .run(|connection| connection.contains(&keys_of(group)))?;
                        let lacking: Vec<_> = group
                            .iter()
                            .zip(copies)
                            .filter(|(_, has_copy)| !has_copy)
                            .map(|(entry, _)| entry.key.as_slice())
                            .collect();
                        missing += clean::lasting(source, &lacking)?;
                    }
                    Ok(())
                },
            )?;
            Ok(missing)
        });
        match misplaced?.iter().sum() {
            0u64 => Ok(()),
            count => Err(Error::failed(format!(
                "a fresh scan found {count} keys out of place, so writers are still active; stop them"
            ))),
        }
    }

    /// Runs `each` on one source's batches, until it or another source's fails.
    fn each_batch(
        &self,
        place: usize,
        spool: &Spool,
        size: usize,
        has_failed: &AtomicBool,
        mut each: impl FnMut(&mut Link, &mut Links, &mut [Entry]) -> Result,
    ) -> Result {
        let [mut own, mut destinations] =
            [(); 2].map(|()| Links::new(&self.fleet.hosts, &self.connection_name));
        let outcome = spool.read(size, |batch| {
            if has_failed.load(Ordering::Relaxed) {
                Ok(())
            } else {
                each(own.to(place)?, &mut destinations, batch)
            }
        });
        outcome.inspect_err(|_| has_failed.store(true, Ordering::Relaxed))
    }

    /// A marker that is absent may only have been evicted.
    fn check_still_ours(&self, link: &mut Link) -> Result {
        match Marker::read(link, &self.marker_key)? {
            Some(found) if found.run != self.marker.run => {
                Err(Error::failed("another run has taken this move over"))
            }
            _ => Ok(()),
        }
    }

    fn on_every_host(&self, work: impl Fn(&mut Link) -> Result + Sync) -> Result {
        parallel::try_map(&self.fleet.hosts, |place, _| work(&mut self.connect(place)?)).map(drop)
    }
}
