//! Deletes what is on the wrong side: the sources after the switch, or the copies of a move undone.

use std::collections::{BTreeMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::time::Instant;

use ringway_backend::{Db, Key, Protocol, quoted_key};

use super::transfer::Halt;
use super::{BigCopy, Run, Writers};
use crate::error::Setting;
use crate::pool::slices;
use crate::progress::Counter;
use crate::spool::{Entry, db_of, keys_of};
use crate::{Error, OnConflict, Result, Step};

const BATCHES_A_CHECK: usize = 16;
const MOST_SUSPECTS: usize = 500_000;
const DELETE_TRIES: usize = 5;

#[derive(Default)]
struct Unchanged<'a> {
    /// The keys that are still there, with their revisions.
    revisions: Vec<(&'a [u8], u64)>,
    absent: Vec<&'a [u8]>,
}

impl Run {
    /// Deletes the sources of all that was copied, and returns how many. A move that only copies
    /// makes the same checks, and counts what it would have deleted.
    pub(crate) fn clean(&self, is_wait_bounded: bool) -> Result<u64> {
        self.await_replicas(is_wait_bounded)?;
        self.check_seals()?;
        let total = self.servers.iter().map(|server| server.copied.len()).sum();
        let (counter, has_failed) =
            (Counter::new(&self.job.options, Step::Cleaning, Some(total)), AtomicBool::new(false));
        let deleted = self.on_each(|place| {
            let deleted = match self.job.writers {
                Writers::Stopped => self.clean_idle_host(place, &counter, &has_failed),
                Writers::Proxied => self.clean_served_host(place, &counter, &has_failed),
            };
            self.stop_listening(place);
            deleted.inspect_err(|_| has_failed.store(true, Relaxed))
        });
        Ok(deleted?.iter().sum())
    }

    /// Nothing reports a writer, so every key is suspect.
    fn clean_idle_host(
        &self,
        place: usize,
        counter: &Counter,
        has_failed: &AtomicBool,
    ) -> Result<u64> {
        let deleted = AtomicU64::new(0);
        self.each_batch(self.copied(place).batches(self.batch_size), has_failed, |batch| {
            let keys = batch.len();
            deleted.fetch_add(self.delete_unchanged(place, batch)?, Relaxed);
            counter.advance(keys);
            Ok(())
        })?;
        Ok(deleted.into_inner())
    }

    /// Only the keys that the server reports as written are suspect.
    fn clean_served_host(
        &self,
        place: usize,
        counter: &Counter,
        has_failed: &AtomicBool,
    ) -> Result<u64> {
        let (mut suspects, mut deleted) = (HashSet::new(), 0);
        self.note_suspects(place, &[], &mut suspects)?;
        for (number, batch) in (1..).zip(self.copied(place).batches(self.batch_size)) {
            let mut batch = batch?;
            if has_failed.load(Relaxed) {
                return Ok(deleted);
            }
            self.job.check_interrupted()?;
            if number % BATCHES_A_CHECK == 0 {
                self.check_seals()?;
            }
            counter.advance(batch.len());
            batch.retain(|entry| !suspects.contains(&entry.key));
            deleted += self.delete(place, &batch)?;
            self.note_suspects(place, &batch, &mut suspects)?;
        }
        Ok(deleted + self.delete_suspects(place, suspects)?)
    }

    /// Adds the moving keys that the server reports as written.
    fn note_suspects(
        &self,
        place: usize,
        just_deleted: &[Entry],
        suspects: &mut HashSet<Key>,
    ) -> Result {
        if let Some(key) = self.key_of_overflowed_feed(place) {
            return Err(self.late_write_to(place, &quoted_key(&key), &key));
        }
        let written = self.written_keys(place)?;
        if written.as_ref().is_none_or(|keys| just_deleted.iter().any(|it| keys.contains(&it.key)))
        {
            self.job.warn(place, "reported changes just as its moved keys were deleted; if those were writes that bypassed the proxy, they are lost");
        }
        suspects.extend(written.into_iter().flatten());
        match suspects.iter().next() {
            Some(key) if suspects.len() > MOST_SUSPECTS => {
                Err(self.late_write_to(place, &quoted_key(key), key))
            }
            _ => Ok(()),
        }
    }

    /// Expiry and other databases are reported too, so only a changed value proves a writer.
    fn delete_suspects(&self, place: usize, suspects: HashSet<Key>) -> Result<u64> {
        if suspects.is_empty() {
            return Ok(0);
        }
        let keys = Vec::from_iter(suspects);
        let mut seen = BTreeMap::new();
        for (db, at) in self.links.to(place).find(&slices(&keys))? {
            seen.insert((db, keys[at].clone()), None);
        }
        for batch in self.copied(place).batches(self.batch_size) {
            for entry in batch? {
                seen.entry((entry.db, entry.key)).and_modify(|last| *last = entry.seen);
            }
        }
        let entries =
            seen.into_iter().map(|((db, key), seen)| Entry { seen, ..Entry::new(db, key, 0) });
        let (mut entries, mut deleted) = (Vec::from_iter(entries), 0);
        let databases = entries.chunk_by_mut(|a, b| a.db == b.db);
        for batch in databases.flat_map(|entries| entries.chunks_mut(self.batch_size)) {
            self.check_seals()?;
            self.weigh(place, batch)?;
            let is_unknown = |it: &&Entry| self.job.is_too_big(it.bytes) && !it.went_in_pieces();
            if let Some(big) = batch.iter().find(is_unknown) {
                return Err(self.late_write(place, big.db, &big.key));
            }
            deleted += self.delete_unchanged(place, batch.to_vec())?;
        }
        Ok(deleted)
    }

    /// A key whose revision changed just before its deletion is left, and so is tried again.
    fn delete_unchanged(&self, place: usize, mut batch: Vec<Entry>) -> Result<u64> {
        let (db, mut count) = (db_of(&batch), 0);
        for _ in 0..DELETE_TRIES {
            let Unchanged { revisions, absent } = self.unchanged(place, &batch)?;
            if self.job.writers == Writers::Stopped {
                self.check_copies(place, &batch)?;
            }
            // After the reading, so that a run that takes over later also changes the revisions.
            self.job.check_still_ours(&mut self.links.to(place))?;
            if self.job.options.copy_only {
                return Ok(revisions.len() as u64);
            }
            // A hash whose last field has expired reads as absent, and lingers until it is deleted.
            if self.job.protocol() == Protocol::Redis {
                self.links.to(place).delete(db, &absent)?;
            }
            let deleted = self.links.to(place).run_in(db, |it| it.discard(&revisions))?;
            count += deleted;
            if deleted == revisions.len() as u64 {
                break;
            }
            let mut is_left = self.contains(place, db, &keys_of(&batch))?.into_iter();
            batch.retain(|_| is_left.next() == Some(true));
        }
        Ok(count)
    }

    fn check_copies(&self, from: usize, batch: &[Entry]) -> Result {
        self.lacking_copies(from, batch)?.iter().find(|entry| entry.seen.is_some()).map_or(
            Ok(()),
            |Entry { db, key, to, .. }| {
                let words = format!(
                    "has lost its copy of {}, so the original was not deleted",
                    self.job.quoted(*db, key)
                );
                Err(self.blame(*to, Error::failed(words).of_key(key)))
            },
        )
    }

    /// Fails if a key is not as it was
    /// when it was copied, unless time alone has changed it.
    fn unchanged<'a>(&self, place: usize, batch: &'a [Entry]) -> Result<Unchanged<'a>> {
        let (big, whole): (Vec<_>, Vec<_>) = batch.iter().partition(|it| it.went_in_pieces());
        let mut found = Unchanged::default();
        for entry in big {
            if self.is_there_unchanged(place, entry)? {
                found.revisions.push((&entry.key, 0));
            } else {
                self.check_gone_by_itself(place, entry)?;
                found.absent.push(&entry.key);
            }
        }
        let mut afresh: Vec<_> = whole.iter().copied().cloned().collect();
        let (mut rest, mut before) = (&mut afresh[..], whole.into_iter());
        while let Some(portion) = self.next_portion(place, &mut rest)? {
            let items = self.read(place, portion, false)?;
            for ((now, item), entry) in portion.iter().zip(items).zip(&mut before) {
                let Some((now, item)) = now.seen.as_ref().zip(item) else {
                    self.check_gone_by_itself(place, entry)?;
                    found.absent.push(&entry.key);
                    continue;
                };
                let Some(seen) = entry
                    .seen
                    .as_ref()
                    .filter(|it| it.has_deadline(now.deadline, self.job.deadline_slack()))
                else {
                    return Err(self.late_write(place, entry.db, &entry.key));
                };
                // A reader can make Redis reorder a hash table, which changes its payload. Until the
                // writers start, the copy shows what the content was.
                let has_witness = self.job.writers == Writers::Stopped && seen.fields.is_empty();
                let witness = if has_witness { entry.to } else { place };
                if seen.payload != now.payload
                    && !self.has_same_content([place, witness], entry.db, &entry.key, seen)?
                    && !self.is_index_upkeep(place, entry.db, &entry.key)?
                {
                    return Err(self.late_write(place, entry.db, &entry.key));
                }
                found.revisions.push((entry.key.as_slice(), item.revision));
            }
        }
        Ok(found)
    }

    /// The same for a key that went in pieces. Returns `false` if it has gone.
    fn is_there_unchanged(&self, place: usize, entry: &Entry) -> Result<bool> {
        let outline = self.outline(place, entry, &entry.key).map_err(Halt::into_error)?;
        let Some((outline, seen)) = outline.zip(entry.seen.as_ref()) else { return Ok(false) };
        let has_content = match self.job.writers {
            // Its server has reported it, and clients may have changed the copy since.
            Writers::Proxied if seen.fields.is_empty() => false,
            Writers::Proxied => {
                self.job.warn(place, format!(
                    "changed {} after it was copied, which can happen when its fields expire; if \
                     a client changed it on this node, that change is lost",
                    self.job.quoted(entry.db, &entry.key)
                ));
                true
            }
            Writers::Stopped => {
                let is_given_up =
                    entry.was_there && self.job.options.on_conflict == OnConflict::KeepDestination;
                let mut copy = BigCopy::new(place, entry.clone(), outline, Instant::now());
                // A copy that is missing is for `check_copies` to judge.
                is_given_up
                    || self.contains(entry.to, entry.db, &[&entry.key])? == [false]
                    || match self.has_same_pieces(&mut copy) {
                        Ok(true) => true,
                        _ if seen.is_due(self.job.horizon(place)) => true,
                        outcome => outcome.map_err(Halt::into_error)?,
                    }
            }
        };
        if has_content && seen.has_deadline(outline.deadline, self.job.deadline_slack()) {
            Ok(true)
        } else {
            Err(self.late_write(place, entry.db, &entry.key))
        }
    }

    /// For a key that its source no longer has. If a writer deleted it, its copy would revive it.
    fn check_gone_by_itself(&self, place: usize, entry: &Entry) -> Result {
        let is_due = entry.seen.as_ref().is_none_or(|seen| seen.is_due(self.job.horizon(place)));
        // A key that a scan met twice, or that was copied twice, is gone the second time.
        let may_be_twice = entry.was_there || self.job.writers == Writers::Proxied;
        if is_due
            || may_be_twice
            || self.job.options.cache
            || self.contains(entry.to, entry.db, &[&entry.key])? == [false]
            || self.was_copied_twice(place, entry)?
        {
            return Ok(());
        }
        Err(self.blame(
            place,
            Error::failed(format!(
                "no longer has {}, which was copied, so writers are still active or the node is \
                 evicting keys; if that key was deleted, delete it on {:?} too",
                self.job.quoted(entry.db, &entry.key),
                self.job.fleet.hosts[entry.to].name
            ))
            .of_key(&entry.key),
        ))
    }

    /// Where batches overlap, a key's second entry may be cleaned before its first.
    fn was_copied_twice(&self, place: usize, entry: &Entry) -> Result<bool> {
        let mut count = 0;
        for batch in self.copied(place).batches(self.batch_size) {
            count += batch?.iter().filter(|it| it.db == entry.db && it.key == entry.key).count();
        }
        Ok(count > 1)
    }

    pub(super) fn late_write(&self, place: usize, db: Db, key: &[u8]) -> Error {
        self.late_write_to(place, &self.job.quoted(db, key), key)
    }

    fn late_write_to(&self, place: usize, quoted: &str, key: &[u8]) -> Error {
        let error = Error::failed(format!("took a write to {quoted}")).of_key(key);
        self.blame(place, match self.job.writers {
            Writers::Stopped => error.suggest(
                " that left the key on the wrong node, so writers are still active; stop them, \
                 and run again with",
                Setting::KeepSource,
            ),
            Writers::Proxied => error.then(
                ", which it no longer owns, so a client is bypassing the proxy; stop that writer \
                 and save what it wrote, since the next run deletes it",
            ),
        })
    }

    /// For a run that did not copy: lists whatever is not on its new owner, to be cleaned.
    pub(crate) fn find_leftovers(&self) -> Result {
        let found = self.on_each(|place| {
            self.listen(place)?;
            self.start_scan(place)?;
            while let Some((db, page)) = self.next_page(place)? {
                let leftover = |(key, owners): (Key, super::Owners)| {
                    Some(Entry::new(db, key, owners.destination_from(place)?))
                };
                let mut entries: Vec<_> = page.into_iter().filter_map(leftover).collect();
                // Without a feed, nothing will be compared.
                if self.is_listening(place) {
                    self.take_fingerprints(place, &mut entries)?;
                }
                for entry in &entries {
                    self.job.note_flow(place, entry.to);
                    self.expect_seal(entry.to);
                    self.copied(place).push(entry)?;
                }
            }
            Ok(())
        });
        found.map(drop)
    }

    /// Deletes each key that is on its new owner and not its old one.
    pub(crate) fn delete_copies(&self) -> Result {
        let counter = Counter::new(&self.job.options, Step::Cleaning, None);
        let deleted = self.on_each(|place| {
            self.start_scan(place)?;
            while let Some((db, page)) = self.next_page(place)? {
                let copies = page.into_iter().filter(|(_, owners)| owners.arrives(place));
                let copies: Vec<_> = copies.map(|(key, _)| key).collect();
                counter.advance(copies.len());
                self.links.to(place).delete(db, &slices(&copies))?;
            }
            Ok(())
        });
        deleted.map(drop)
    }
}
