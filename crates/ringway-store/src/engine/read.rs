//! Reads keys from a source, without stalling it or filling its memory.

use ringway_backend::{BIG_KEY_BYTES, Item, Protocol};

use super::{Fingerprint, Job, Run, STATUS_LIFE};
use crate::error::Setting;
use crate::spool::{Entry, db_of, keys_of};
use crate::{Error, Result};

impl Job {
    /// Whether a key of this size may not be read.
    pub(super) fn is_too_big(&self, bytes: u64) -> bool {
        bytes > BIG_KEY_BYTES && self.protocol() == Protocol::Redis && !self.options.allow_big_keys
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

    /// Only notes what each key holds. One that is too big to read counts as absent.
    pub(super) fn take_fingerprints(&self, from: usize, entries: &mut [Entry]) -> Result {
        self.weigh(from, entries)?;
        entries.sort_by_key(|entry| self.job.is_too_big(entry.bytes));
        let readable = entries.partition_point(|entry| !self.job.is_too_big(entry.bytes));
        let mut rest = &mut entries[..readable];
        while let Some(portion) = self.next_portion(from, &mut rest)? {
            self.read(from, portion, false)?;
        }
        Ok(())
    }
}

pub(super) fn big_key_refusal(quoted: &str, key: &[u8]) -> Error {
    let words = format!(
        "{quoted} is a big key, of over {} MiB, and would block both its servers while it is copied",
        BIG_KEY_BYTES >> 20
    );
    Error::failed(words).of_key(key).suggest("; allow that with", Setting::AllowBigKeys)
}
