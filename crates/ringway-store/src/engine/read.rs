//! Reads keys from a source, without stalling it or filling its memory.

use ringway_backend::{BIG_KEY_BYTES, Item, Kind, Protocol};

use super::transfer::Halt;
use super::{Fingerprint, Job, Run, STATUS_LIFE};
use crate::error::Setting;
use crate::spool::{Entry, db_of, keys_of};
use crate::{Error, Result};

impl Job {
    /// Whether reading a key of this size at once would stall its server.
    pub(super) fn is_big(&self, bytes: u64) -> bool {
        bytes > BIG_KEY_BYTES && self.protocol() == Protocol::Redis
    }

    /// Whether it may not be read at once, even if there is no other way.
    pub(super) fn is_too_big(&self, bytes: u64) -> bool {
        self.is_big(bytes) && !self.options.allow_big_keys
    }
}

impl Run {
    /// Brings the entries' sizes up to date.
    pub(crate) fn weigh(&self, from: usize, entries: &mut [Entry]) -> Result {
        if entries.is_empty() {
            return Ok(());
        }
        let sizes = self.links.to(from).run_in(db_of(entries), |it| it.sizes(&keys_of(entries)))?;
        entries.iter_mut().zip(sizes).for_each(|(entry, bytes)| entry.bytes = bytes.unwrap_or(0));
        Ok(())
    }

    /// Takes as many of the first entries as may be read at once, or `None` if there are none.
    pub(super) fn next_portion<'a>(
        &self,
        from: usize,
        entries: &mut &'a mut [Entry],
    ) -> Result<Option<&'a mut [Entry]>> {
        let Some(largest) = entries.iter().map(|entry| entry.bytes).max() else { return Ok(None) };
        self.job.check_interrupted()?;
        let status = self.status(from, &mut self.links.to(from), STATUS_LIFE)?;
        self.check_evictions(from, &status)?;
        let (most, mut bytes) = (self.readable_bytes(from, &status, largest)?, 0);
        let fitting = entries.iter().take_while(|entry| {
            bytes += entry.bytes;
            bytes <= most
        });
        Ok(entries.split_off_mut(..fitting.count().max(1)))
    }

    /// Reads a portion, and notes in each entry what its key held.
    pub(super) fn read(
        &self,
        from: usize,
        entries: &mut [Entry],
        with_usage: bool,
    ) -> Result<Vec<Option<Item>>> {
        if let Some(big) = entries.iter().find(|entry| self.job.is_too_big(entry.bytes)) {
            return Err(big_key_refusal(&self.job.quoted(big.db, &big.key), &big.key));
        }
        let items = self
            .links
            .to(from)
            .run_in(db_of(entries), |it| it.export(&keys_of(entries), with_usage))?;
        for (entry, item) in entries.iter_mut().zip(&items) {
            entry.seen = item.as_ref().map(Fingerprint::of);
        }
        Ok(items)
    }

    /// Only notes what each key holds. A big one counts as absent.
    pub(super) fn take_fingerprints(&self, from: usize, entries: &mut [Entry]) -> Result {
        self.weigh(from, entries)?;
        let mut readable = 0;
        for place in 0..entries.len() {
            let entry = &entries[place];
            if !self.job.is_big(entry.bytes)
                || (self.job.options.allow_big_keys && self.needs_dump(from, entry)?)
            {
                entries.swap(readable, place);
                readable += 1;
            }
        }
        let mut rest = &mut entries[..readable];
        while let Some(portion) = self.next_portion(from, &mut rest)? {
            self.read(from, portion, false)?;
        }
        Ok(())
    }

    /// Whether a key cannot be read in pieces, for its type or for want of rights.
    pub(super) fn needs_dump(&self, from: usize, entry: &Entry) -> Result<bool> {
        match self.outline(from, entry, &entry.key) {
            Ok(outline) => Ok(outline.is_some_and(|it| it.kind == Kind::Opaque)),
            Err(Halt::NeedsDump(_)) => Ok(true),
            Err(halt) => Err(halt.into_error()),
        }
    }
}

pub(super) fn big_key_refusal(quoted: &str, key: &[u8]) -> Error {
    let words = format!(
        "{quoted} is a big key (over {} MiB) that only DUMP can read, so it would block both its \
         servers while it is copied",
        BIG_KEY_BYTES >> 20
    );
    Error::failed(words).of_key(key).suggest("; allow that with", Setting::AllowBigKeys)
}
