//! Whether the servers still hold all that the move counts on. One that loses its data loses its marker.

use ringway_backend::lock;

use super::LiveMove;
use crate::marker::Marker;
use crate::migration::Job;
use crate::migration::check::EVICTED;
use crate::migration::survey::Holdings;
use crate::pool::Link;
use crate::{Error, Result};

impl LiveMove {
    /// Fails if a server has restarted, evicted or been emptied. Otherwise it seals every marker.
    pub fn seal(&self) -> Result {
        let job = self.job();
        *lock(&self.sealed) = job.fleet.of_new.iter().flatten().copied().collect();
        let sealed = self.on_every_host(|place, link| {
            // A server that has restarted has closed its connection, so that fails here too.
            let evictions = link.run(|it| it.evictions())?;
            if evictions != self.stations[place].evictions && !job.options.cache {
                return Err(link.host.blame(Error::failed(EVICTED)));
            }
            self.check_marked(link)?;
            job.marker.sealed(&job.fleet.statuses[place].id, evictions).write(link, &job.marker_key)
        });
        sealed.map(drop)
    }

    /// For when the copying goes on after all.
    pub(super) fn unseal(&self) -> Result {
        if std::mem::take(&mut *lock(&self.sealed)).is_empty() {
            return Ok(());
        }
        self.on_every_host(|_, link| self.job().marker.write(link, &self.job().marker_key))
            .map(drop)
    }

    /// Fails if a new owner may have lost copies since the commit.
    pub(super) fn check_seals(&self) -> Result {
        let (job, sealed) = (self.job(), lock(&self.sealed).clone());
        let checked = self.on_every_host(|place, link| {
            if job.options.cache || !sealed.contains(&place) {
                return Ok(());
            }
            let (server, evictions) = (&job.fleet.statuses[place].id, link.run(|it| it.evictions())?);
            if Marker::read(link, &job.marker_key)?.is_some_and(|it| it.is_intact(server, evictions)) {
                return Ok(());
            }
            Err(link.host.blame(Error::failed(
                "has lost or evicted data since the commit, and the old owners still hold some of its keys, perhaps stale; \
                 save those if you want them, and give them up with --cache",
            )))
        });
        checked.map(drop)
    }

    pub(super) fn check_marked(&self, link: &mut Link) -> Result {
        if !self.job().options.cache && Marker::read(link, &self.job().marker_key)?.is_none() {
            return Err(link.host.blame(Error::failed("was emptied during the move")));
        }
        Ok(())
    }
}

/// Resuming deletes each copy whose source has gone, and it may be the last of its key.
pub(super) fn check_sources(job: &Job, marked: &[bool], holdings: &[Holdings]) -> Result {
    let copies: u64 = holdings.iter().map(|held| held.arrived_keys).sum();
    match job.fleet.of_old.iter().flatten().find(|&&place| !marked[place]) {
        Some(&place) if copies > 0 && !job.options.cache => {
            Err(job.fleet.hosts[place].blame(Error::failed(format!(
                "has lost data since the move began, and some of the {copies} copies on the new owners may be all that is left of its keys; \
                 save those that you want, and then --abort and start again"
            ))))
        }
        _ => Ok(()),
    }
}
