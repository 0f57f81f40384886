//! Keeps the move's marker on its servers. One that loses its data loses its marker.
//!
//! Under traffic a copy cannot be looked for after the switch, since clients may have deleted it.
//! So the markers are sealed just before, and a seal then stands for all of its server's copies.

use std::time::Duration;

use ringway_backend::{Protocol, lock};

use super::{Job, Run, Writers};
use crate::error::Setting;
use crate::link::Link;
use crate::marker::Marker;
use crate::pool::slices;
use crate::{Error, Result};

impl Job {
    /// Under traffic, a run that takes over changes the record and kills this one's connections.
    /// A marker that is absent may only have been evicted.
    pub(crate) fn check_still_ours(&self, link: &mut Link) -> Result {
        if self.writers == Writers::Stopped
            && Marker::read(link, &self.marker_key)?
                .is_some_and(|found| found.run != self.marker.run)
        {
            return Err(Error::failed("another run has taken this move over"));
        }
        Ok(())
    }

    pub(crate) fn unmark(&self, link: &mut Link) -> Result {
        self.check_still_ours(link)?;
        self.delete_temporary_keys(link)?;
        link.delete(0, &[&self.marker_key]).map(drop)
    }

    fn delete_temporary_keys(&self, link: &mut Link) -> Result {
        if self.protocol() != Protocol::Redis {
            return Ok(());
        }
        let keys = [self.transfer_key(), self.scratch_key()];
        link.occupied()?.into_iter().try_for_each(|db| link.delete(db, &slices(&keys)).map(drop))
    }
}

impl Run {
    /// Returns which servers hold the marker of an earlier run of this move, or of its reverse.
    pub(crate) fn earlier_runs(&self) -> Result<Vec<bool>> {
        self.links.on_each(|_, link| match Marker::read(link, &self.job.marker_key)? {
            Some(found) if !self.job.marker.continues(&found) => Err(found.unfinished(&link.host)),
            found => Ok(found.is_some()),
        })
    }

    /// Fails on a server that `is_marked`, and has lost the marker.
    pub(crate) fn mark(&self, is_marked: impl Fn(usize) -> bool + Sync) -> Result {
        let marked = self.links.on_each(|place, link| {
            if is_marked(place) {
                self.check_marked(link)?;
            }
            *lock(&self.servers[place].is_sealed) = false;
            self.note_write(place);
            self.job.marker.write(link, &self.job.marker_key)
        });
        marked.map(drop)
    }

    /// For once every earlier run is fenced, to have the room that one's unfinished copies take.
    pub(crate) fn delete_temporary_keys(&self) -> Result {
        self.links.on_each(|_, link| self.job.delete_temporary_keys(link)).map(drop)
    }

    /// Goes on past a server that fails, so that the others are free for the next move.
    pub(crate) fn unmark(&self) -> Result {
        self.links.on_each(|_, link| self.job.unmark(link))?;
        // A replica that kept its marker would bar the next move after a failover.
        self.note_deletions();
        self.unreplicated_deletions().ok();
        Ok(())
    }

    /// Fails if a server has restarted, evicted or been emptied. Otherwise it seals every marker,
    /// and publishes the barrier that tells the proxies which keyspace events came before the switch.
    pub(crate) fn seal(&self) -> Result {
        let markers = self.links.on_each(|place, link| {
            *lock(&self.servers[place].is_sealed) = self.job.fleet.of_new.contains(&Some(place));
            let status = self.status(place, link, Duration::ZERO)?;
            self.check_evictions(place, &status)?;
            self.check_marked(link)?;
            Ok(self.job.marker.sealed(&status.id, status.evictions))
        })?;
        // As late as can be, since a key that is found expired from here to the barrier has no sure owner.
        self.touch_expired()?;
        let sealed = self.links.on_each(|place, link| {
            self.note_write(place);
            if !markers[place].write_with_barrier(link, &self.job.marker_key)? {
                self.note_refused_barrier(place);
            }
            Ok(())
        });
        sealed.map(drop)
    }

    /// For when the copying goes on after all.
    pub(crate) fn unseal(&self) -> Result {
        if self.servers.iter().any(|server| *lock(&server.is_sealed)) {
            self.mark(|_| true)
        } else {
            Ok(())
        }
    }

    /// For a run that did not make the seal.
    pub(super) fn expect_seal(&self, place: usize) {
        *lock(&self.servers[place].is_sealed) = true;
    }

    /// Fails if a new owner may have lost copies since the switch.
    pub(super) fn check_seals(&self) -> Result {
        let checked = self.links.on_each(|place, link| {
            if self.job.options.cache || !*lock(&self.servers[place].is_sealed) {
                return Ok(());
            }
            let status = self.status(place, link, Duration::ZERO)?;
            let marker = Marker::read(link, &self.job.marker_key)?;
            if marker.is_some_and(|it| it.is_intact(&status.id, status.evictions)) {
                return Ok(());
            }
            let error = Error::failed(
                "has lost or evicted data since the commit, and the old owners still hold some of its keys, perhaps stale",
            );
            Err(link.host.blame(error.suggest("; save those keys if you want them, and then let the move delete them with", Setting::Cache)))
        });
        checked.map(drop)
    }

    fn check_marked(&self, link: &mut Link) -> Result {
        if !self.job.options.cache && Marker::read(link, &self.job.marker_key)?.is_none() {
            return Err(link.host.blame(Error::failed("was emptied during the move")));
        }
        Ok(())
    }
}
