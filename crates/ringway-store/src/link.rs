//! Connections whose errors name their node.

use std::collections::VecDeque;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringway_backend::{Connection, Db, Key, Op, Outcome, Protocol, is_reserved, lock};

use crate::pool::Host;
use crate::{Error, ErrorKind, Result, parallel};

/// Well within the shortest idle time-out that a server can have, which is a second.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(200);
/// How many keys are looked for in one round trip, over all databases.
const MOST_LOOKUPS: usize = 2000;

pub(crate) struct Link {
    pub(crate) host: Host,
    connection: Box<dyn Connection>,
    kept_alive: Instant,
    scan: Scan,
}

#[derive(Default)]
struct Scan {
    prefix: Key,
    /// Those that are left. The first is under way.
    databases: VecDeque<Db>,
}

/// One connection to each of some servers, kept open however long it is idle.
///
/// None is ever made again. So whoever kills them knows that this process can change nothing more,
/// and a server that restarts cannot go unnoticed.
pub(crate) struct Links(Arc<[Mutex<Link>]>);

impl Link {
    pub(crate) fn new(host: Host, connection: Box<dyn Connection>) -> Self {
        Self { host, connection, kept_alive: Instant::now(), scan: Scan::default() }
    }

    /// For what concerns the whole server. The connection may be in any of the pool's databases.
    pub(crate) fn run<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Connection) -> ringway_backend::Result<T>,
    ) -> Result<T> {
        call(&mut *self.connection).map_err(|error| {
            self.host.blame(match error {
                ringway_backend::Error::Closed(cause) => Error::new(
                    ErrorKind::Unreachable,
                    format!("has restarted, or the connection to it was ended ({cause}); check that it is up"),
                ),
                error => Error::from_backend(error),
            })
        })
    }

    /// As [`Self::run`], for what concerns keys.
    pub(crate) fn run_in<T>(
        &mut self,
        db: Db,
        call: impl FnOnce(&mut dyn Connection) -> ringway_backend::Result<T>,
    ) -> Result<T> {
        self.select(db)?;
        self.run(call)
    }

    pub(crate) fn select(&mut self, db: Db) -> Result {
        self.run(|connection| connection.databases().map_or(Ok(()), |it| it.select(db)))
    }

    /// As [`Self::run`], for what a move can do without. `None` means that the command is denied.
    pub(crate) fn run_if_allowed<T>(
        &mut self,
        call: impl FnOnce(&mut dyn Connection) -> ringway_backend::Result<T>,
    ) -> Result<Option<T>> {
        self.run(|connection| match call(connection) {
            Err(ringway_backend::Error::Denied(_)) => Ok(None),
            outcome => outcome.map(Some),
        })
    }

    /// From the first database. On a Redis Cluster, a key of another node's slot reads as absent.
    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.run_in(0, |connection| connection.execute(&[Op::Get(key)], false))?.pop() {
            Some(Outcome::Value(value)) => Ok(value),
            _ => Ok(None),
        }
    }

    /// The least of a few reads of a small key.
    pub(crate) fn round_trip(&mut self, key: &[u8]) -> Result<Duration> {
        (0..3).try_fold(Duration::MAX, |least, _| {
            let start = Instant::now();
            self.get(key).map(|_| least.min(start.elapsed()))
        })
    }

    /// Returns how many were there.
    pub(crate) fn delete(&mut self, db: Db, keys: &[&[u8]]) -> Result<u64> {
        if keys.is_empty() {
            return Ok(0);
        }
        let keys: Vec<_> = keys.iter().map(|&key| (key, 0)).collect();
        self.run_in(db, |connection| connection.discard(&keys))
    }

    /// Ends the other connections whose names match, where a server can.
    pub(crate) fn kill(&mut self, matches: &dyn Fn(&str) -> bool) -> Result {
        self.run(|connection| connection.clients().map_or(Ok(()), |it| it.kill_named(matches)))
    }

    /// The databases that may hold each of these keys, with the key's place. In a pool of one,
    /// that is not worth asking.
    pub(crate) fn find(&mut self, keys: &[&[u8]]) -> Result<Vec<(Db, usize)>> {
        if self.host.databases == 1 || keys.is_empty() {
            return Ok((0..keys.len()).map(|place| (0, place)).collect());
        }
        let (databases, mut found) = (self.occupied()?, Vec::new());
        let step = (MOST_LOOKUPS / databases.len().max(1)).max(1);
        for (first, some) in (0..).step_by(step).zip(keys.chunks(step)) {
            let held = self
                .run(|it| it.databases().map_or(Ok(Vec::new()), |it| it.find(&databases, some)))?;
            found.extend(held.into_iter().map(|(db, place)| (db, first + place)));
        }
        Ok(found)
    }

    /// The pool's databases, less any that are known to be empty at this moment.
    pub(crate) fn occupied(&mut self) -> Result<Vec<Db>> {
        let count = self.host.databases;
        self.run(|connection| match connection.databases() {
            Some(databases) if count > 1 => databases.occupied(count),
            _ => Ok(vec![0]),
        })
    }

    /// Starts a scan of all the pool's databases, one after another.
    pub(crate) fn start_scan(&mut self, prefix: &[u8]) -> Result {
        let databases = self.occupied()?;
        self.start_scan_of(databases, prefix)
    }

    pub(crate) fn start_scan_of(&mut self, databases: Vec<Db>, prefix: &[u8]) -> Result {
        self.scan = Scan { prefix: prefix.to_vec(), databases: databases.into() };
        self.run(|connection| connection.start_scan(prefix))
    }

    /// The database of the next page, unless the scan has ended.
    pub(crate) fn scanning(&self) -> Option<Db> {
        self.scan.databases.front().copied()
    }

    /// The next keys of a scan, without Ringway's own.
    pub(crate) fn next_page(&mut self) -> Result<Option<(Db, Vec<Key>)>> {
        let Some(db) = self.scanning() else { return Ok(None) };
        // memcached's keys come from a file, which keeps the link busy and the server idle.
        self.keep_alive();
        if let Some(mut keys) = self.run_in(db, |connection| connection.scan())? {
            keys.retain(|key| !is_reserved(key));
            return Ok(Some((db, keys)));
        }
        self.scan.databases.pop_front();
        if self.scan.databases.is_empty() {
            return Ok(None);
        }
        let prefix = self.scan.prefix.clone();
        self.run(|connection| connection.start_scan(&prefix)).map(|()| Some((db, Vec::new())))
    }

    fn keep_alive(&mut self) {
        if self.kept_alive.elapsed() >= KEEP_ALIVE_EVERY {
            self.kept_alive = Instant::now();
            self.connection.keep_alive();
        }
    }
}

impl Links {
    /// `name` is what the servers call the connections.
    pub(crate) fn connect(hosts: &[Host], name: &str) -> Result<Self> {
        let links = parallel::try_map(hosts, |_, host| host.connect(name).map(Mutex::new))?;
        let links = Self(links.into());
        if hosts.iter().any(|host| host.server.access().protocol != Protocol::Memory) {
            parallel::repeat_while_alive(&links.0, KEEP_ALIVE_EVERY / 2, |links| {
                links
                    .iter()
                    .filter_map(|link| link.try_lock().ok())
                    .for_each(|mut it| it.keep_alive());
            })?;
        }
        Ok(links)
    }

    /// No thread may hold two at once.
    pub(crate) fn to(&self, place: usize) -> MutexGuard<'_, Link> {
        lock(&self.0[place])
    }

    /// Works on all at once. A server that fails does not stop the work on the others.
    pub(crate) fn on_each<T: Send>(
        &self,
        work: impl Fn(usize, &mut Link) -> Result<T> + Sync,
    ) -> Result<Vec<T>> {
        parallel::try_map(&self.0, |place, link| work(place, &mut lock(link)))
    }
}
