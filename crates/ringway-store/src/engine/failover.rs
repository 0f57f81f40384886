//! Nodes that fail over during a move.
//!
//! A run's connections are never made again, so any failover ends the run. A new job, with the new
//! primaries, lets the next one start.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway_backend::{Sentinels, Status};

use super::{Fleet, Job, Run};
use crate::pool::{Host, Pool};
use crate::{Error, Result, parallel};

const LOOK_EVERY: Duration = Duration::from_millis(100);
/// For the Sentinels to elect a leader and promote a replica, once they call the primary down.
const ELECTION_TIME: Duration = Duration::from_secs(30);

impl Job {
    /// Waits for each node that could fail over to have a primary. If any has another one than before,
    /// and nothing else is amiss, it returns the same job with those, and which hosts they are.
    pub(crate) fn after_failover(&self) -> Option<(Self, Vec<bool>)> {
        let Fleet { hosts, statuses: before, of_old, of_new } = &self.fleet;
        if !(0..hosts.len()).any(|place| self.may_fail_over(place)) {
            return None;
        }
        let hosts: Vec<_> = hosts.iter().map(Host::afresh).collect();
        let statuses = parallel::try_map(&hosts, |place, host| self.await_primary(place, host));
        (self.options.waiting)(None);
        let statuses = statuses.ok()?;
        let has_failed_over = |(place, now): (usize, &Status)| match &before[place] {
            before if before.id == now.id => {
                (before.evictions == now.evictions || self.options.cache).then_some(false)
            }
            // A promoted replica continues a history, and a server that has restarted empty does not.
            _ => (self.may_fail_over(place) && now.role.earlier_replication_id.is_some())
                .then_some(true),
        };
        let failed_over: Vec<_> =
            statuses.iter().enumerate().map(has_failed_over).collect::<Option<_>>()?;
        let fleet = Fleet { hosts, statuses, of_old: of_old.clone(), of_new: of_new.clone() };
        let job = self.with_fleet(fleet).ok().filter(|_| failed_over.contains(&true))?;
        for place in (0..failed_over.len()).filter(|&place| failed_over[place]) {
            job.warn(place, "failed over during the move, which went on with its new primary");
        }
        Some((job, failed_over))
    }

    pub(super) fn may_fail_over(&self, place: usize) -> bool {
        self.fleet.hosts[place].server.follower().is_some()
            || !self.fleet.statuses[place].role.replicas.is_empty()
    }

    fn await_primary(&self, place: usize, host: &Host) -> Result<Status> {
        let standing = host.server.follower().and_then(|it| it.standing());
        let patience = match standing {
            Some(standing) => standing.down_after + ELECTION_TIME,
            None if self.may_fail_over(place) => self.options.timeout,
            None => Duration::ZERO,
        };
        let start = Instant::now();
        loop {
            self.check_interrupted()?;
            match host.status() {
                Ok(status) if !status.role.is_replica => return Ok(status),
                _ if start.elapsed() >= patience => return Err(Error::failed("it has no primary")),
                _ => (self.options.waiting)(Some(&format!(
                    "node {:?} has no primary, and may be failing over",
                    host.name
                ))),
            }
            std::thread::sleep(LOOK_EVERY);
        }
    }

    /// `primaries` are locations and addresses, as a proxy has them. Returns words for one that this job
    /// has otherwise. It fails if the Sentinels have spoken against this job's.
    pub(crate) fn disputed_primary(
        &self,
        primaries: &[(String, String)],
    ) -> Result<Option<String>> {
        for (location, address) in primaries {
            let Some(host) = self.fleet.hosts.iter().find(|it| it.server.address() == location)
            else {
                continue;
            };
            let own = host.server.present_address();
            let named = || host.server.follower()?.standing()?.primary.ok();
            if own != *address && named().is_some_and(|named| named != own) {
                return Err(host.blame(Error::failed("has failed over")));
            } else if own != *address {
                return Ok(Some(format!(
                    "sees {address} as the primary of node {:?}, but this command sees {own}; \
                     check that both reach every Sentinel",
                    host.name
                )));
            }
        }
        Ok(None)
    }
}

/// A proxy knows a node by its Sentinel name alone, so one name must not stand for two servers.
pub(crate) fn check_sentinel_names([old, new]: &[Pool; 2]) -> Result {
    if Sentinels::listed_in(old.topology()).eq(Sentinels::listed_in(new.topology())) {
        return Ok(());
    }
    let primary = |host: &Host| host.server.follower()?.settled(Duration::ZERO).ok()?.primary.ok();
    let is_ambiguous = |host: &&Host| {
        let namesake = new.hosts.iter().find(|it| it.server.address() == host.server.address());
        namesake.and_then(|it| primary(it).zip(primary(host))).is_some_and(|(new, old)| new != old)
    };
    old.hosts.iter().find(is_ambiguous).map_or(Ok(()), |host| {
        Err(host.blame(Error::invalid(
            "has a `sentinel_name` that the old and the new `sentinels` resolve to different \
             servers; have the new Sentinels monitor their server under another name",
        )))
    })
}

impl Host {
    fn afresh(&self) -> Self {
        Self { server: Arc::new(self.server.afresh()), ..self.clone() }
    }
}

impl Run {
    /// Fails if a host name has come to lead to another server, though this run's still answers.
    pub(crate) fn check_primaries(&self) -> Result {
        let checked = self.on_each(|place| {
            let host = &self.job.fleet.hosts[place];
            let is_by_name = self.job.may_fail_over(place) && host.server.follower().is_none();
            // One that turns a new connection away may serve this run all the same.
            match is_by_name.then(|| host.status()) {
                Some(Ok(status)) if status.id != self.servers[place].at_start.id => {
                    Err(host.blame(Error::failed("has failed over")))
                }
                _ => Ok(()),
            }
        });
        checked.map(drop)
    }
}
