//! No source is deleted for a copy that is not there, or that anyone could have disturbed.

use std::time::Duration;

use super::{Run, Writers};
use crate::error::Setting;
use crate::spool::{Entry, db_of, keys_of};
use crate::{Error, Result, parallel};

impl Run {
    /// Those of a batch, in the order of its destinations, that the source has and the destination
    /// lacks, though their time has not come. A cache can do without them.
    pub(crate) fn lacking_copies(&self, from: usize, batch: &[Entry]) -> Result<Vec<Entry>> {
        if self.job.options.cache {
            return Ok(Vec::new());
        }
        let groups: Vec<_> = batch.chunk_by(|a, b| a.to == b.to).collect();
        let copies = parallel::try_map(&groups, |_, group| {
            self.contains(group[0].to, db_of(group), &keys_of(group))
        })?;
        let horizon = self.job.horizon(from);
        let is_lacking = |(entry, has_copy): &(&Entry, bool)| {
            !has_copy && !entry.seen.as_ref().is_some_and(|seen| seen.is_due(horizon))
        };
        let mut lacking: Vec<_> =
            batch.iter().zip(copies.concat()).filter(is_lacking).map(|it| it.0.clone()).collect();
        let mut has_source = self.contains(from, db_of(batch), &keys_of(&lacking))?.into_iter();
        lacking.retain(|_| has_source.next() == Some(true));
        Ok(lacking)
    }

    /// Fails if a server has evicted. One that has restarted has closed its connection, and fails too.
    pub(crate) fn check_no_evictions(&self) -> Result {
        let check = |place, link: &mut _| {
            self.check_evictions(place, &*self.status(place, link, Duration::ZERO)?)
        };
        self.links.on_each(check).map(drop)
    }

    /// A count for each server that tells it, or `None` if writes are no concern.
    pub(crate) fn count_writes(&self) -> Result<Option<Vec<Option<u64>>>> {
        if self.job.writers == Writers::Proxied || self.job.options.ignore_writers {
            return Ok(None);
        }
        let counts = self.links.on_each(|place, link| {
            let count = link.run_if_allowed(|connection| connection.writes())?;
            if count.is_none() {
                self.job.warn(place, "allows neither COMMAND INFO nor ACL CAT, which tell writes from reads, so active writers are noticed only if they change a key that is moving");
            }
            Ok(count)
        });
        counts.map(Some)
    }

    /// `before` is from [`Self::count_writes`].
    pub(crate) fn check_writers(&self, before: Option<&[Option<u64>]>) -> Result {
        let (Some(before), Some(after)) = (before, self.count_writes()?) else { return Ok(()) };
        let Some(place) = before.iter().zip(after).position(|(before, after)| *before != after)
        else {
            return Ok(());
        };
        let error = Error::failed("is taking writes, so writers are still active")
            .suggest("; stop them or, if they belong to another pool, use", Setting::IgnoreWriters);
        Err(self.blame(place, error))
    }

    /// So that no copy has to wait for it.
    pub(crate) fn sync_clocks(&self) -> Result {
        self.links.on_each(|_, link| link.run(|connection| connection.sync_clock())).map(drop)
    }
}
