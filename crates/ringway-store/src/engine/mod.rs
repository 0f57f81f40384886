//! The steps of every move, each safety rule once.
//!
//! ```text
//! survey ─▶ check ─▶ copy ─▶ confirm ─▶ (switch) ─▶ clean ─▶ verify
//! ```
//!
//! A [`Migration`](crate::Migration) runs them in order, with writers stopped. Under traffic, the
//! resharding protocol says when each runs, and on which keys.

pub(crate) mod already_there;
mod big_copy;
mod by_type;
mod check;
mod clean;
mod clients;
mod confirm;
mod copy;
mod databases;
mod events;
mod expiry;
mod failover;
mod feed;
mod fingerprint;
mod fleet;
mod flows;
mod functions;
mod job;
mod marking;
mod modules;
mod read;
mod replicas;
mod rights;
mod room;
mod sampling;
mod survey;
mod transfer;
mod verify;

use std::collections::BTreeSet;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

pub(crate) use big_copy::BigCopy;
pub use big_copy::Writes;
pub(crate) use check::{Checked, Start};
pub(crate) use copy::Copied;
pub(crate) use failover::check_sentinel_names;
pub(crate) use fingerprint::Fingerprint;
pub(crate) use fleet::{Fleet, check_distinct};
pub(crate) use job::{Job, Owners, Writers};
use ringway_backend::{Db, EventFlags, Key, Load, Status, lock};
pub(crate) use sampling::Tally;
pub(crate) use transfer::{Advance, Transfer};
pub use verify::Outcome;

use crate::link::{Link, Links};
use crate::progress::KEYS_A_BATCH;
use crate::spool::{Entry, Spool, db_of, keys_of};
use crate::{Error, Result, parallel};

/// How long a server's status is trusted while keys are moving.
const STATUS_LIFE: Duration = Duration::from_millis(50);

/// Under traffic, a batch has this many keys, and one more for every 2 µs of round trip.
const LEAST_KEYS_A_BATCH: usize = 320;

/// From this far on, a few batches are in flight even if there is only one source.
const FAR: Duration = Duration::from_micros(300);
const LEAST_BATCHES_IN_FLIGHT: usize = 4;

/// One run of a move: its connections, and what it has done through them.
pub(crate) struct Run {
    pub(crate) job: Arc<Job>,
    /// A long batch delays the servers' other clients, and a short one waits on the network.
    pub(crate) batch_size: usize,
    /// To the farthest server.
    round_trip: Duration,
    links: Links,
    /// One for each host.
    servers: Vec<ServerState>,
    /// How many keys it has deleted by the batch.
    pub(crate) deleted: AtomicU64,
}

struct ServerState {
    at_start: Arc<Status>,
    /// How many replicas it should have: those that it has had, and any more that could be promoted.
    replicas: usize,
    item_limit: Option<u64>,
    latest: Mutex<Reading>,
    /// Every key that was read here to be copied. Of several entries for one key, the last counts.
    copied: Spool,
    feed: Mutex<Option<Arc<feed::Listener>>>,
    replication: Mutex<replicas::Awaited>,
    /// As last read, if the server tells them.
    event_flags: Mutex<Option<EventFlags>>,
    /// From just before the first hold on, if it is a source that may send `expired` events.
    deadlines: Mutex<Option<expiry::Deadlines>>,
    /// Whether its sealed marker must last until the sources are deleted.
    is_sealed: Mutex<bool>,
    /// The hosts whose `DUMP`s it has rejected.
    unreadable_sources: Mutex<BTreeSet<usize>>,
    /// Held while a big key is copied to it, with writers stopped.
    transfer: Mutex<()>,
}

/// Some keys of a scan, with their owners.
pub(crate) type Page = (Db, Vec<(Key, Owners)>);

struct Reading {
    status: Arc<Status>,
    at: Instant,
    /// What this run has stored there since.
    stored: Load,
}

impl Run {
    /// `name` is what the servers call the connections.
    pub(crate) fn connect(job: &Arc<Job>, name: &str) -> Result<Self> {
        let links = Links::connect(&job.fleet.hosts, name)?;
        let servers = links.on_each(|place, link| {
            let status = Arc::new(link.run(|connection| connection.status())?);
            if status.id != job.fleet.statuses[place].id {
                return Err(link
                    .host
                    .blame(Error::failed("has restarted or failed over since it was checked")));
            }
            let promotable = link.host.server.follower().map_or(0, |it| it.promotable_replicas());
            let connected = [&*status, &job.fleet.statuses[place]].map(|it| it.role.replicas.len());
            Ok(ServerState {
                replicas: connected.into_iter().fold(promotable, usize::max),
                item_limit: link.run(|connection| connection.item_limit())?,
                latest: Mutex::new(Reading::of(&status)),
                at_start: status,
                copied: Spool::default(),
                feed: Mutex::default(),
                replication: Mutex::default(),
                event_flags: Mutex::default(),
                deadlines: Mutex::default(),
                is_sealed: Mutex::default(),
                unreadable_sources: Mutex::default(),
                transfer: Mutex::default(),
            })
        })?;
        let distances = links.on_each(|_, link| link.round_trip(&job.marker_key))?;
        let round_trip = distances.into_iter().max().unwrap_or_default();
        let batch_size = match job.writers {
            Writers::Stopped => KEYS_A_BATCH,
            Writers::Proxied => {
                KEYS_A_BATCH.min(LEAST_KEYS_A_BATCH + round_trip.as_micros() as usize / 2)
            }
        };
        Ok(Self { job: Arc::clone(job), batch_size, round_trip, links, servers, deleted: 0.into() })
    }

    /// Ends, on every server that can, the connections whose names match.
    pub(crate) fn kill(&self, matches: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        self.links.on_each(|_, link| link.kill(matches)).map(drop)
    }

    /// Returns whether nothing that was sent can land any more, or the next run can see to that.
    pub(crate) fn close(self) -> bool {
        let closed = self.links.on_each(|_, link| {
            link.run(|it| if it.clients().is_some() { Ok(()) } else { it.await_close() })
        });
        closed.is_ok()
    }

    /// `link` is the one to `place`.
    fn status(&self, place: usize, link: &mut Link, life: Duration) -> Result<Arc<Status>> {
        let mut latest = lock(&self.servers[place].latest);
        if latest.at.elapsed() >= life {
            *latest = Reading::of(&Arc::new(link.run(|connection| connection.status())?));
        }
        if latest.status.role.is_replica {
            return Err(link.host.blame(Error::failed("has become a replica")));
        }
        Ok(Arc::clone(&latest.status))
    }

    /// Works on all the hosts at once, with no link held.
    pub(crate) fn on_each<T: Send>(
        &self,
        work: impl Fn(usize) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::try_map(&self.servers, |place, _| work(place))
    }

    /// Works through one source's batches. Those that overlap do so only in their waits, since each
    /// server has one connection. All stop once `has_failed`, which any error sets.
    pub(crate) fn each_batch(
        &self,
        batches: impl Iterator<Item = Result<Vec<Entry>>> + Send,
        has_failed: &AtomicBool,
        work: impl Fn(Vec<Entry>) -> Result + Sync,
    ) -> Result {
        let sources = (0..self.servers.len()).filter(|&place| self.job.is_source(place)).count();
        // With two, a source is read while its last batch is written.
        let when_far = (LEAST_BATCHES_IN_FLIGHT / sources.max(1)).max(2);
        let at_once = if self.round_trip < FAR { 1 } else { when_far };
        let batches = Mutex::new(batches);
        let next = || if has_failed.load(Relaxed) { None } else { lock(&batches).next() };
        let worked = parallel::try_map(&vec![(); at_once], |_, ()| {
            let worked = std::iter::from_fn(next).try_for_each(|batch| work(batch?));
            worked.inspect_err(|_| has_failed.store(true, Relaxed))
        });
        worked.map(drop)
    }

    pub(crate) fn start_scan(&self, place: usize) -> Result {
        self.links.to(place).start_scan(self.job.new.prefix())
    }

    /// The database of a host's next page, unless its scan has ended.
    pub(crate) fn scanning(&self, place: usize) -> Option<Db> {
        self.links.to(place).scanning()
    }

    pub(crate) fn next_page(&self, place: usize) -> Result<Option<Page>> {
        self.job.check_interrupted()?;
        let page = self.links.to(place).next_page()?;
        Ok(page.map(|(db, keys)| (db, self.job.with_owners(keys).collect())))
    }

    pub(crate) fn contains(&self, place: usize, db: Db, keys: &[&[u8]]) -> Result<Vec<bool>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        self.links.to(place).run_in(db, |connection| connection.contains(keys))
    }

    /// Deletes a batch's keys on one host, and returns how many were there.
    fn delete(&self, place: usize, batch: &[Entry]) -> Result<u64> {
        let deleted = self.links.to(place).delete(db_of(batch), &keys_of(batch))?;
        self.deleted.fetch_add(deleted, Relaxed);
        Ok(deleted)
    }

    pub(crate) fn copied(&self, place: usize) -> &Spool {
        &self.servers[place].copied
    }

    /// Adds to an error of the host at `place`.
    fn blame(&self, place: usize, error: Error) -> Error {
        self.job.fleet.hosts[place].blame(error)
    }
}

impl Reading {
    fn of(status: &Arc<Status>) -> Self {
        Self { status: Arc::clone(status), at: Instant::now(), stored: Load::default() }
    }
}
