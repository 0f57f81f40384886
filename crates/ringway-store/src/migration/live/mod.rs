//! What a move under traffic does to the servers. The resharding protocol says when.
//!
//! It has one connection to each server, and never makes another: whoever takes the move over
//! kills those, and with them all that this run could still change.

mod clean;
mod copy;
mod failover;
mod intact;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use ringway::Topology;
use ringway_backend::{Access, Key, Op, Protocol, lock};

use self::failover::OldAddress;
use super::{Job, Migration, Rule};
use crate::pool::{Link, Pool, owners};
use crate::spool::Spool;
use crate::{Error, Options, Result, Step, parallel};

/// A move whose servers have been told apart. Nothing is changed until it connects.
#[expect(missing_debug_implementations, reason = "it is internal")]
pub struct LiveMove {
    migration: Migration,
    /// One for each host, once connected.
    stations: Vec<Station>,
    /// What is at each old node's address, where its keys are said to be elsewhere already.
    old_addresses: Vec<OldAddress>,
    has_marked: AtomicBool,
    /// The hosts that must keep their seal for the sources to be deleted.
    sealed: Mutex<BTreeSet<usize>>,
    is_interrupted: Arc<AtomicBool>,
    warnings: Mutex<Vec<String>>,
}

struct Station {
    link: Mutex<Link>,
    /// As counted on connecting.
    evictions: u64,
    /// Every key that was read here to be copied, and what it held. The last entry counts.
    copied: Mutex<Spool>,
}

/// The places among the hosts of a key's two owners. An abandoned owner has none.
#[derive(Clone, Copy)]
struct Owners {
    old: Option<usize>,
    new: Option<usize>,
}

impl LiveMove {
    /// `new` gives the credentials for the nodes of both.
    pub fn new(
        old: &Topology,
        new: &Topology,
        options: &Options,
        is_interrupted: Arc<AtomicBool>,
    ) -> Result<Self> {
        let access = Access::of(new, options.timeout).map_err(Error::from_backend)?;
        let [old, new] = [Pool::new(old, &access, &[])?, Pool::new(new, &access, &[])?];
        let mut job = Job::between(old, new, Rule::OldOwner, options)?;
        job.marker.make_live();
        let old_addresses = failover::probe(&job)?;
        let migration = Migration { job, holdings: Vec::new(), marked: Vec::new() };
        Ok(Self {
            migration,
            stations: Vec::new(),
            old_addresses,
            has_marked: false.into(),
            sealed: Mutex::default(),
            is_interrupted,
            warnings: Mutex::default(),
        })
    }

    /// Scans the servers, and checks that the keys can be copied.
    pub fn survey(&mut self, resumes: bool) -> Result<&Migration> {
        let job = &mut self.migration.job;
        job.rule = if resumes { Rule::EitherOwner } else { Rule::OldOwner };
        job.check_abandoned().map_err(|error| match resumes {
            true => error.and("To do so, first undo this move with --abort and the same --abandon"),
            false => error,
        })?;
        failover::check(job, &self.old_addresses)?;
        let marked = job.earlier_runs()?;
        if let Some(place) = marked.iter().position(|&is_marked| is_marked && !resumes) {
            return Err(job.marker.unfinished(&job.fleet.hosts[place]));
        }
        parallel::try_map(&job.fleet.hosts, |place, _| try_rights(job, &mut job.connect(place)?))?;
        let holdings = job.survey(Step::Scanning, None)?;
        if resumes {
            intact::check_sources(job, &marked, &holdings)?;
        } else {
            job.check_strays(&holdings).map_err(|error| error.and(
                "First save OLD with `ringway reshard --status --write OLD`: the proxy's own file may be out of date, and an audit by that would delete live keys",
            ))?;
            job.check_already_there(&holdings)?;
        }
        job.check_room(&holdings)?;
        job.check_formats(&holdings)?;
        (self.migration.holdings, self.migration.marked) = (holdings, vec![resumes]);
        Ok(&self.migration)
    }

    /// For each old node, `None` if its address is given up, or else which new node has its server, if any.
    pub fn successors(&self) -> Vec<Option<Option<usize>>> {
        let fleet = &self.job().fleet;
        let successor = |place| fleet.of_new.iter().position(|&new| new == Some(place));
        let nodes = fleet.of_old.iter().zip(&self.old_addresses);
        nodes
            .map(|(place, address)| place.filter(|_| *address == OldAddress::Same).map(successor))
            .collect()
    }

    /// Whether a connection can be ended from outside.
    pub fn can_kill(&self) -> bool {
        self.job().new.hosts[0].server.access().protocol == Protocol::Redis
    }

    /// `name` is what the servers call the connections.
    pub fn connect(&mut self, name: &str) -> Result {
        self.stations = parallel::try_map(&self.job().fleet.hosts, |place, host| {
            let mut link = host.connect(name)?;
            let status = link.run(|connection| connection.status())?;
            if status.id != self.job().fleet.statuses[place].id {
                return Err(host.blame(Error::failed("has restarted since it was checked")));
            }
            Ok(Station { link: link.into(), evictions: status.evictions, copied: Mutex::default() })
        })?;
        Ok(())
    }

    /// Ends, on every server, the connections whose names `is_doomed` accepts.
    pub fn kill(&self, is_doomed: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        self.on_every_host(|_, link| link.run(|connection| connection.kill(is_doomed))).map(drop)
    }

    /// Deletes the markers.
    pub fn unmark(&self) -> Result {
        let marker = [(&self.job().marker_key[..], 0)];
        self.on_every_host(|_, link| link.run(|connection| connection.discard(&marker))).map(drop)
    }

    /// Returns whether nothing that was sent can land any more, or the next run can see to that.
    pub fn close(&mut self) -> bool {
        let closed = self.on_every_host(|_, link| link.run(|connection| connection.await_close()));
        self.stations.clear();
        closed.is_ok()
    }

    /// Returns what went amiss without stopping the move.
    pub fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    fn warn(&self, warning: Error) {
        let (mut warnings, warning) = (lock(&self.warnings), warning.to_string());
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    fn job(&self) -> &Job {
        &self.migration.job
    }

    /// No thread holds two at once.
    fn link(&self, place: usize) -> MutexGuard<'_, Link> {
        lock(&self.stations[place].link)
    }

    fn on_every_host<T: Send>(
        &self,
        work: impl Fn(usize, &mut Link) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::try_map(&self.stations, |place, _| work(place, &mut self.link(place)))
    }

    fn owners(&self, keys: &[Key]) -> impl Iterator<Item = Owners> + use<'_> {
        let Job { old, new, fleet, .. } = self.job();
        let nodes = owners(&old.placement, keys).into_iter().zip(owners(&new.placement, keys));
        nodes.map(|(old, new)| Owners {
            old: old.and_then(|node| fleet.of_old[node]),
            new: new.and_then(|node| fleet.of_new[node]),
        })
    }

    fn only(&self, keys: Vec<Key>, is_wanted: impl Fn(Owners) -> bool) -> Vec<Key> {
        let owners = self.owners(&keys);
        keys.into_iter()
            .zip(owners)
            .filter(|(_, owners)| is_wanted(*owners))
            .map(|it| it.0)
            .collect()
    }

    /// Gives `each` the wanted keys of every page of a host's scan.
    fn scan_host(
        &self,
        place: usize,
        is_wanted: impl Fn(Owners) -> bool,
        mut each: impl FnMut(Vec<Key>, usize) -> Result,
    ) -> Result {
        self.link(place).run(|connection| connection.start_scan(self.job().new.prefix()))?;
        loop {
            self.check_interrupted()?;
            let Some(page) = self.link(place).next_page()? else { return Ok(()) };
            let scanned = page.len();
            each(self.only(page, &is_wanted), scanned)?;
        }
    }

    fn check_interrupted(&self) -> Result {
        if self.is_interrupted.load(Ordering::Relaxed) {
            Err(Error::failed("interrupted"))
        } else {
            Ok(())
        }
    }
}

impl Owners {
    fn leaves(self, place: usize) -> bool {
        self.old == Some(place) && self.new != self.old
    }

    /// One whose new owner is abandoned stays, since it has no other copy.
    fn is_leftover(self, place: usize) -> bool {
        self.new.is_some_and(|new| new != place)
    }

    fn arrives(self, place: usize) -> bool {
        self.new == Some(place) && self.new != self.old
    }
}

/// Finds out now what would otherwise stop the move half-way.
fn try_rights(job: &Job, link: &mut Link) -> Result {
    let key = job.new.reserved_key("probe");
    link.run(|connection| {
        connection.execute(&[Op::Set(&key, b"", Some(Duration::from_secs(60)))], false)?;
        connection.discard(&[(&key, 0)])?;
        connection.kill(&|_| false)
    })
}
