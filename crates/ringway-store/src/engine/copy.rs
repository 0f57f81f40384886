//! Copies keys from a source to all their destinations at once.

use ringway_backend::{BIG_KEY_BYTES, Db, Existing, Item, Load, Protocol, Stored};

use super::check::Survey;
use super::{Fingerprint, Run, Tally, Writers};
use crate::error::Setting;
use crate::spool::{Entry, db_of};
use crate::{Error, ErrorKind, OnConflict, Result, StoredKey, parallel};

/// A batch of memcached items no larger is small enough to hold, and so is not weighed again.
const SMALL_ITEM_BYTES: u64 = 2 << 10;

type Copy<'a> = (&'a Entry, &'a Item);

#[derive(Default)]
pub(crate) struct Copied {
    /// By the keys' sizes on their sources.
    pub(crate) bytes: u64,
    pub(crate) heaviest: Vec<StoredKey>,
    /// The keys that are left to be copied in pieces, each after its source.
    pub(crate) big: Vec<(usize, Entry)>,
    /// Of those too.
    pub(crate) tally: Tally,
}

impl Copied {
    pub(crate) fn add(&mut self, other: Self) {
        self.bytes += other.bytes;
        self.heaviest.extend(other.heaviest);
        self.big.extend(other.big);
        self.tally.add(other.tally);
    }
}

impl Run {
    /// Of the batch's heaviest keys it returns one.
    pub(crate) fn copy(
        &self,
        survey: &Survey,
        from: usize,
        mut batch: Vec<Entry>,
    ) -> Result<Copied> {
        // A scan can meet a key twice.
        batch.sort_unstable_by(|a, b| (a.to, &a.key).cmp(&(b.to, &b.key)));
        batch.dedup_by(|a, b| a.key == b.key);
        // Under traffic, any key may have grown big since the survey.
        let may_be_large = self.job.protocol() == Protocol::Redis
            || survey.holdings[from].largest() > SMALL_ITEM_BYTES;
        if self.job.writers == Writers::Proxied && may_be_large {
            self.weigh(from, &mut batch)?;
        }
        let mut copied = Copied::default();
        for group in batch.chunk_by(|a, b| a.to == b.to) {
            let present = group.iter().map(|entry| entry.bytes).filter(|&bytes| bytes > 0);
            copied.tally.count((from, group[0].to), present.clone().count() as u64, present.sum());
        }
        let mut big: Vec<_> = batch.extract_if(.., |it| self.job.is_big(it.bytes)).collect();
        for Entry { db, key, bytes, .. } in &big {
            let stored = self.job.fleet.hosts[from].stored_key(*db, key.clone(), *bytes);
            copied.tally.big_keys.push((from, stored));
        }
        let mut rest = &mut batch[..];
        while let Some(portion) = self.next_portion(from, &mut rest)? {
            let items = self.read(from, portion, true)?;
            let (mut entries, mut whole) = (Vec::with_capacity(items.len()), Vec::new());
            for (entry, item) in portion.iter_mut().map(std::mem::take).zip(items) {
                let stored_bytes = item.as_ref().map_or(0, |it| it.stored_bytes);
                if item.as_ref().is_some_and(|item| self.needs_pieces(&entry, item)) {
                    big.push(entry);
                    continue;
                }
                if item.is_some() && copied.heaviest.iter().all(|it| it.bytes < stored_bytes) {
                    let host = &self.job.fleet.hosts[from];
                    copied.heaviest =
                        vec![host.stored_key(entry.db, entry.key.clone(), stored_bytes)];
                }
                copied.bytes += if entry.bytes > 0 { entry.bytes } else { stored_bytes };
                entries.push(entry);
                whole.push(item);
            }
            self.write(from, &mut entries, &whole)?;
        }
        Ok(Copied { big: big.into_iter().map(|entry| (from, entry)).collect(), ..copied })
    }

    /// Whatever their sizes.
    pub(super) fn copy_whole(&self, from: usize, mut entries: &mut [Entry]) -> Result {
        while let Some(portion) = self.next_portion(from, &mut entries)? {
            let items = self.read(from, portion, true)?;
            self.write(from, portion, &items)?;
        }
        Ok(())
    }

    /// Whether it is a collection whose `DUMP` is more than its destination takes.
    pub(super) fn needs_pieces(&self, entry: &Entry, item: &Item) -> bool {
        self.servers[entry.to].item_limit.is_some_and(|limit| item.stored_bytes > limit)
            && self.job.protocol() == Protocol::Redis
            && !item.is_indivisible()
    }

    /// For keys whose old owner is abandoned, since any earlier copy may be stale.
    pub(crate) fn delete_copies_of(&self, batch: &[Entry]) -> Result {
        let mut groups = batch.chunk_by(|a, b| a.to == b.to);
        groups.try_for_each(|group| self.delete(group[0].to, group).map(drop))
    }

    /// Whether a destination takes an item of this size. Only a cache can do without it.
    pub(super) fn fits(&self, entry: &Entry, stored_bytes: u64) -> Result<bool> {
        let (to, key) = (entry.to, &entry.key);
        let Some(limit) = self.servers[to].item_limit.filter(|&limit| stored_bytes > limit) else {
            return Ok(true);
        };
        if self.job.options.cache {
            self.job.warn(
                to,
                format!("accepts no item over {limit} bytes, so larger ones are dropped"),
            );
            return Ok(false);
        }
        let setting =
            if self.job.protocol() == Protocol::Redis { "proto-max-bulk-len" } else { "-I" };
        let words = format!(
            "accepts no item over {limit} bytes, and {} is {stored_bytes} bytes; raise its \
             {setting}",
            self.job.quoted(entry.db, key)
        );
        Err(self.blame(
            to,
            Error::failed(words).of_key(key).suggest(", or drop such items with", Setting::Cache),
        ))
    }

    fn write(&self, from: usize, entries: &mut [Entry], mut items: &[Option<Item>]) -> Result {
        self.job.check_still_ours(&mut self.links.to(from))?;
        let groups = entries.chunk_by(|a, b| a.to == b.to);
        let groups: Vec<_> =
            groups.map(|it| (it, items.split_off(..it.len()).unwrap_or_default())).collect();
        let outcomes = parallel::map(&groups, |_, (entries, items)| {
            // Until a copy has been sent, whatever the destination holds is not this run's.
            let mut were_there = vec![true; entries.len()];
            let written = self.write_in_either_form(from, entries, items, &mut were_there);
            (were_there, written)
        });
        let (were_there, written): (Vec<_>, Vec<_>) = outcomes.into_iter().unzip();
        entries.iter_mut().zip(were_there.concat()).for_each(|(entry, it)| entry.was_there = it);
        // Also after a failure, since some of them may have landed.
        entries.iter().try_for_each(|entry| self.copied(from).push(entry))?;
        written.into_iter().collect()
    }

    /// Goes by type from the first `DUMP` that the destination rejects.
    fn write_in_either_form(
        &self,
        from: usize,
        entries: &[Entry],
        items: &[Option<Item>],
        were_there: &mut [bool],
    ) -> Result {
        let to = entries[0].to;
        if !self.copies_by_type(from, to) {
            let written = self.write_to(from, entries, items, were_there);
            if written.is_ok() || !self.copies_by_type(from, to) {
                return written;
            }
        }
        let (items, mut are_there) = (self.converted(from, entries, items)?, were_there.to_vec());
        let written = self.write_to(from, entries, &items, &mut are_there);
        were_there.iter_mut().zip(are_there).for_each(|(was, is)| *was &= is);
        written
    }

    /// The entries have one destination. Notes, for each, whether that held the key already.
    fn write_to(
        &self,
        from: usize,
        entries: &[Entry],
        items: &[Option<Item>],
        were_there: &mut [bool],
    ) -> Result {
        let (to, on_conflict) = (entries[0].to, self.job.options.on_conflict);
        let is_proxied = self.job.writers == Writers::Proxied;
        let (mut copies, mut places, mut outdated) = (Vec::new(), Vec::new(), Vec::new());
        for (place, (entry, item)) in entries.iter().zip(items).enumerate() {
            match item {
                Some(item) if self.fits(entry, item.stored_bytes)? => {
                    copies.push((entry, item));
                    places.push(place);
                }
                Some(_) if on_conflict != OnConflict::KeepDestination => {
                    outdated.push(&entry.key[..])
                }
                // Under traffic, the old owner is the only truth until the switch.
                _ if is_proxied => outdated.push(&entry.key[..]),
                _ => {}
            }
        }
        self.job.note_flow(from, to);
        self.links.to(to).delete(db_of(entries), &outdated)?;
        if is_proxied {
            return self.store(from, &copies, Existing::Unlink, &mut |_, _| {});
        }
        self.store(from, &copies, Existing::Keep, &mut |copy, is_taken| {
            were_there[places[copy]] = is_taken
        })?;
        let mut places = places.into_iter();
        copies.retain(|_| places.next().is_some_and(|place| were_there[place]));
        if copies.is_empty() || on_conflict == OnConflict::KeepDestination {
            return Ok(());
        }
        let mut theirs: Vec<_> =
            copies.iter().map(|(it, _)| Entry { seen: None, ..Entry::clone(it) }).collect();
        if on_conflict == OnConflict::Stop {
            self.take_fingerprints(to, &mut theirs)?;
            self.check_no_conflict(from, &copies, &theirs)?;
        } else {
            self.weigh(to, &mut theirs)?;
        }
        // An equal value is replaced too. That gives it the source's expiry, and on memcached a new
        // revision, which a delete from an earlier run in the other direction will not match.
        // Readers may be using the destination, so only a big key is absent for a moment.
        theirs.retain(|entry| entry.bytes > BIG_KEY_BYTES);
        self.delete(to, &theirs)?;
        self.store(from, &copies, Existing::Replace, &mut |_, _| {})
    }

    /// Tells `note` of each copy as it is sent, and again if a key that was there keeps it out.
    fn store(
        &self,
        from: usize,
        copies: &[Copy<'_>],
        existing: Existing,
        note: &mut dyn FnMut(usize, bool),
    ) -> Result {
        let Some(&(&Entry { db, to, .. }, _)) = copies.first() else { return Ok(()) };
        let (mut link, mut load) = (self.links.to(to), Load::default());
        copies.iter().for_each(|(entry, item)| {
            load.add(db, entry.bytes.max(item.stored_bytes), item.deadline.is_some())
        });
        self.claim_room(to, &mut link, &load)?;
        self.note_write(to);
        let items: Vec<_> =
            copies.iter().map(|(entry, item)| (entry.key.as_slice(), *item)).collect();
        (0..copies.len()).for_each(|copy| note(copy, false));
        let outcomes = link.run_in(db, |connection| connection.import(&items, existing))?;
        (0..copies.len())
            .filter(|&copy| outcomes[copy] == Stored::Taken)
            .for_each(|copy| note(copy, true));
        let judge = |(outcome, &(entry, item)): (Stored, &Copy<'_>)| {
            let cause = match outcome {
                Stored::Yes => return Ok(()),
                Stored::Lost if self.job.options.cache => return Ok(()),
                Stored::Taken if existing == Existing::Keep => return Ok(()),
                Stored::Taken => {
                    "another client writes that key on this node; stop that writer".to_owned()
                }
                Stored::Lost => {
                    "the copy vanished at once; check the server's memory, and that no client \
                     deletes the key"
                        .to_owned()
                }
                Stored::Unreadable => match self.module_refusal(from, entry) {
                    Some(refusal) if item.is_of_module() => return Err(refusal),
                    _ => {
                        self.copy_by_type(from, to);
                        "the server cannot read that DUMP format".to_owned()
                    }
                },
                Stored::Refused(reason) => format!("it {reason}"),
            };
            let words =
                format!("did not keep its copy of {}: {cause}", self.job.quoted(db, &entry.key));
            Err(self.blame(to, Error::failed(words).of_key(&entry.key)))
        };
        outcomes.into_iter().zip(copies).try_for_each(judge)
    }

    /// `theirs` are what the copies' destination holds for the same keys.
    fn check_no_conflict(&self, from: usize, copies: &[Copy<'_>], theirs: &[Entry]) -> Result {
        let to = theirs[0].to;
        let ours: std::collections::HashMap<_, _> =
            copies.iter().map(|(it, _)| (&it.key, &it.seen)).collect();
        for there in theirs.iter().filter(|it| it.seen.is_some() || self.job.is_big(it.bytes)) {
            let (key, Some(here)) = (&there.key, ours[&there.key]) else { continue };
            let is_identical = there.seen.as_ref().is_some_and(|it| it.payload == here.payload);
            if !is_identical && !self.has_same_content([from, to], there.db, key, here)? {
                return Err(self.conflict(from, there));
            }
        }
        Ok(())
    }

    pub(super) fn conflict(&self, from: usize, entry: &Entry) -> Error {
        let words = format!(
            "already holds a different value for {} than {:?}",
            self.job.quoted(entry.db, &entry.key),
            self.job.fleet.hosts[from].name
        );
        let error = Error::new(ErrorKind::Conflict, words)
            .of_key(&entry.key)
            .suggest("; say which wins, with", Setting::KeepSource)
            .suggest(" or", Setting::KeepDestination);
        self.blame(entry.to, error)
    }

    /// Whether a key on `there` has the content that it has on `here`, however each would serialize
    /// it. `seen` was taken on `here`. If the two are one, that is what the key is compared with.
    pub(super) fn has_same_content(
        &self,
        [here, there]: [usize; 2],
        db: Db,
        key: &[u8],
        seen: &Fingerprint,
    ) -> Result<bool> {
        if !seen.fields.is_empty() {
            let fields = self
                .links
                .to(there)
                .run_in(db, |it| it.collections().map_or(Ok(Vec::new()), |it| it.fields(&[key])))?;
            return Ok(seen.has_fields(
                self.job.horizon(here),
                &fields.concat(),
                self.job.horizon(there),
            ));
        }
        Ok(here != there && self.has_same_digest([here, there], db, key)?)
    }

    pub(super) fn has_same_digest(
        &self,
        [here, there]: [usize; 2],
        db: Db,
        key: &[u8],
    ) -> Result<bool> {
        let digest = |place| {
            self.links
                .to(place)
                .run_in(db, |it| it.collections().map_or(Ok(None), |it| it.digest(key)))
        };
        let own = digest(here)?;
        Ok(own.is_some() && own == digest(there)?)
    }
}
