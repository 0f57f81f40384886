//! A copy counts only once the new owner's replicas have it, or a failover would lose it.

use std::time::{Duration, Instant};

use ringway_backend::{Status, lock};

use super::{Run, STATUS_LIFE};
use crate::link::Link;
use crate::{Error, Result};

/// How long one call waits.
const WAIT_TIME: Duration = Duration::from_millis(100);
/// Replicas that are merely far away are not worth a word.
const QUIET_TIME: Duration = Duration::from_millis(500);

/// From a promotion until every Sentinel names the new primary.
const ANNOUNCEMENT_TIME: Duration = Duration::from_secs(4);

/// What a destination's replicas have yet to acknowledge.
#[derive(Default)]
pub(super) struct Awaited {
    /// The offset that covers all of this run's writes, once it has been read.
    offset: Option<u64>,
    /// Since when a replica has been gone.
    missing_since: Option<Instant>,
    /// The same, for a server that is only a source.
    deserted_at: Option<Instant>,
}

impl Run {
    /// Waits for as long as they stay connected or, if `is_bounded`, for the time-out.
    pub(crate) fn await_replicas(&self, is_bounded: bool) -> Result {
        let (start, options) = (Instant::now(), &self.job.options);
        while let Some(laggard) = self.lagging_replica(false)? {
            self.job.check_interrupted()?;
            if is_bounded && start.elapsed() > options.timeout {
                return Err(laggard.then("; fix or remove that replica"));
            }
            if start.elapsed() > QUIET_TIME {
                (options.waiting)(Some(&laggard.to_string()));
            }
        }
        (options.waiting)(None);
        Ok(())
    }

    /// Waits a moment, and then names a replica that lacks some copy. Where `WAIT` is denied, replicas
    /// report only once a second; `is_hurried` leaves those for a later call.
    pub(crate) fn lagging_replica(&self, is_hurried: bool) -> Result<Option<Error>> {
        let laggard = self.laggard_among(|place| self.job.is_destination(place), is_hurried)?;
        laggard.map_or_else(|| self.deserted_source(), |laggard| Ok(Some(laggard)))
    }

    /// A replica that has just left a source may have been promoted, and be taking writes already.
    fn deserted_source(&self) -> Result<Option<Error>> {
        let is_watched = |&place: &usize| {
            self.job.fleet.hosts[place].server.follower().is_some()
                && !self.job.is_destination(place)
        };
        for place in (0..self.servers.len()).filter(is_watched).filter(|&it| self.job.is_source(it))
        {
            let status = self.status(place, &mut self.links.to(place), Duration::ZERO)?;
            let mut awaited = lock(&self.servers[place].replication);
            if status.role.replicas.len() >= self.servers[place].at_start.role.replicas.len() {
                awaited.deserted_at = None;
            } else if awaited.deserted_at.get_or_insert_with(Instant::now).elapsed()
                < ANNOUNCEMENT_TIME
            {
                std::thread::sleep(WAIT_TIME);
                return Ok(Some(self.blame(
                    place,
                    Error::failed("has just lost a replica, and may be failing over"),
                )));
            }
        }
        Ok(None)
    }

    /// The same, for a replica that still has a key that was deleted. A failover would bring that back.
    pub(crate) fn unreplicated_deletions(&self) -> Result<Option<Error>> {
        let laggard = self.laggard_among(|place| self.job.may_fail_over(place), false)?;
        let words = "has a replica that may still hold keys that were deleted; if it is promoted before it catches up, run `ringway audit`";
        let place = |name: &str| self.job.fleet.hosts.iter().position(|it| *it.name == *name);
        Ok(laggard.and_then(|it| Some(self.blame(place(it.node()?)?, Error::failed(words)))))
    }

    /// For a run that has deleted all that it will.
    pub(crate) fn note_deletions(&self) {
        (0..self.servers.len()).for_each(|place| self.note_write(place));
    }

    /// Waits for that for half the time-out, and then warns.
    pub(crate) fn await_deletions(&self) -> Result {
        let start = Instant::now();
        self.note_deletions();
        while let Some(laggard) = self.unreplicated_deletions()? {
            if start.elapsed() >= self.job.options.timeout / 2 {
                self.job.add_warning(laggard.to_string());
                break;
            }
        }
        Ok(())
    }

    fn laggard_among(
        &self,
        is_awaited: impl Fn(usize) -> bool,
        is_hurried: bool,
    ) -> Result<Option<Error>> {
        let awaited: Vec<_> = (0..self.servers.len()).filter(|&it| is_awaited(it)).collect();
        let laggards = crate::parallel::try_map(&awaited, |_, &place| {
            let laggard = self.lagging_replica_of(place, &mut self.links.to(place), is_hurried)?;
            Ok(laggard.map(|words| self.blame(place, Error::failed(words))))
        })?;
        Ok(laggards.into_iter().flatten().next())
    }

    pub(super) fn note_write(&self, place: usize) {
        lock(&self.servers[place].replication).offset = None;
    }

    fn lagging_replica_of(
        &self,
        place: usize,
        link: &mut Link,
        is_hurried: bool,
    ) -> Result<Option<String>> {
        let (known, start) = (self.servers[place].replicas, Instant::now());
        if known == 0 && self.status(place, link, STATUS_LIFE)?.role.replicas.is_empty() {
            return Ok(None);
        }
        let status = self.status(place, link, Duration::ZERO)?;
        let mut awaited = lock(&self.servers[place].replication);
        let offset = *awaited.offset.get_or_insert(status.role.offset);
        let Some(laggard) = self.laggard(place, &status, known, offset, &mut awaited)? else {
            return Ok(None);
        };

        let (count, time) =
            (known.max(status.role.replicas.len()), WAIT_TIME.min(self.job.options.timeout / 2));
        match link
            .run_if_allowed(|it| it.replication().map_or(Ok(true), |it| it.wait(count, time)))?
        {
            Some(true) => return Ok(None),
            None if is_hurried => {
                self.job.warn(place, "does not allow WAIT, so its replicas may lack the last copies at the switch; no original key is deleted until the replicas have its copy");
                return Ok(None);
            }
            _ => std::thread::sleep(time.saturating_sub(start.elapsed())),
        }
        Ok(Some(laggard))
    }

    /// Goes by offsets, since a replica that shows as online may be getting nothing.
    fn laggard(
        &self,
        place: usize,
        status: &Status,
        known: usize,
        offset: u64,
        awaited: &mut Awaited,
    ) -> Result<Option<String>> {
        if status.role.replicas.len() >= known {
            awaited.missing_since = None;
            let behind = status.role.replicas.iter().find(|replica| replica.offset < offset);
            return Ok(behind.map(|it| {
                format!("has a replica at {} that lacks some of the copies", it.address)
            }));
        }
        if awaited.missing_since.get_or_insert_with(Instant::now).elapsed()
            > self.job.options.timeout
        {
            let words = "has lost a replica, which may lack the copies; bring the replica back, or stop it and run the command again to go on without it";
            return Err(self.blame(place, Error::failed(words)));
        }
        Ok(Some("has a replica that is disconnected".to_owned()))
    }
}
