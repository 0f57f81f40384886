//! No source is deleted for a copy that is not there, or that anyone could have disturbed.

use std::time::Duration;

use ringway_backend::Client;

use super::{Run, Writers};
use crate::error::Setting;
use crate::spool::{Entry, keys_of};
use crate::{Error, Result, parallel};

const NAMED_CLIENTS: usize = 3;

impl Run {
    /// Those of a batch, in the order of its destinations, that the source has and the destination
    /// lacks, though their time has not come. A cache can do without them.
    pub(crate) fn lacking_copies(&self, from: usize, batch: &[Entry]) -> Result<Vec<Entry>> {
        if self.job.options.cache {
            return Ok(Vec::new());
        }
        let groups: Vec<_> = batch.chunk_by(|a, b| a.to == b.to).collect();
        let copies =
            parallel::try_map(&groups, |_, group| self.contains(group[0].to, &keys_of(group)))?;
        let horizon = self.job.horizon(from);
        let is_lacking = |(entry, has_copy): &(&Entry, bool)| {
            !has_copy && !entry.seen.as_ref().is_some_and(|seen| seen.is_due(horizon))
        };
        let mut lacking: Vec<_> =
            batch.iter().zip(copies.concat()).filter(is_lacking).map(|it| it.0.clone()).collect();
        let mut has_source = self.contains(from, &keys_of(&lacking))?.into_iter();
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
                self.job.warn(place, "allows neither COMMAND INFO nor ACL CAT, which tell writes from reads, so active writers are noticed only by the moving keys that they change");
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

    /// The refusal to move a queue from under clients that wait for it on a server itself. One on a
    /// destination would take the copy, and the same job would then run twice.
    pub(crate) fn blocked_clients(&self) -> Result<Option<Error>> {
        let options = &self.job.options;
        // The servers do not say which keys a client waits for.
        let may_be_strangers = options.ignore_writers && !self.job.new.prefix().is_empty();
        let refusals = self.links.on_each(|place, link| {
            if !self.job.is_source(place) && !self.job.is_destination(place) {
                return Ok(None);
            }
            let listed =
                link.run_if_allowed(|it| it.clients().map_or(Ok(Vec::new()), |it| it.list()))?;
            let Some(mut clients) = listed else {
                self.job.warn(
                    place,
                    "does not allow CLIENT LIST, so clients that wait for its keys are not seen",
                );
                return Ok(None);
            };
            let db = link.host.server.access().db;
            clients.retain(|it| {
                it.is_blocking && it.db == db && !it.name.starts_with("ringway-proxy")
            });
            if clients.is_empty() {
                return Ok(None);
            }
            if options.allow_blocked_clients || may_be_strangers {
                self.job.warn(
                    place,
                    "has blocked clients of its own, which go on waiting there if their keys move",
                );
                return Ok(None);
            }
            let error = Error::failed(blocked_words(&clients))
                .suggest("; stop them or, if their keys stay, use", Setting::AllowBlockedClients);
            Ok(Some(link.host.blame(error)))
        })?;
        Ok(refusals.into_iter().flatten().next())
    }

    /// So that no copy has to wait for it.
    pub(crate) fn sync_clocks(&self) -> Result {
        self.links.on_each(|_, link| link.run(|connection| connection.sync_clock())).map(drop)
    }
}

fn blocked_words(clients: &[Client]) -> String {
    let addresses: Vec<_> =
        clients.iter().take(NAMED_CLIENTS).map(|it| it.address.as_str()).collect();
    format!(
        "has {} blocked client{} connected directly ({}{}), and a queue would be moved from under them",
        clients.len(),
        if clients.len() == 1 { "" } else { "s" },
        addresses.join(", "),
        if clients.len() > NAMED_CLIENTS { ", ..." } else { "" },
    )
}
