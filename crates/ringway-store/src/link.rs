//! Connections whose errors name their node.

use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, Instant};

use ringway_backend::{Connection, Key, Op, Outcome, Protocol, is_reserved, lock};

use crate::pool::Host;
use crate::{Error, ErrorKind, Result, parallel};

/// Well within the shortest idle time-out that a server can have, which is a second.
const KEEP_ALIVE_EVERY: Duration = Duration::from_millis(200);

pub(crate) struct Link {
    pub(crate) host: Host,
    connection: Box<dyn Connection>,
    kept_alive: Instant,
}

/// One connection to each of some servers, kept open however long it is idle.
///
/// None is ever made again. So whoever kills them knows that this process can change nothing more,
/// and a server that restarts cannot go unnoticed.
pub(crate) struct Links(Arc<[Mutex<Link>]>);

impl Link {
    pub(crate) fn new(host: Host, connection: Box<dyn Connection>) -> Self {
        Self { host, connection, kept_alive: Instant::now() }
    }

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

    /// On a Redis Cluster, a key of another node's slot reads as absent.
    pub(crate) fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>> {
        match self.run(|connection| connection.execute(&[Op::Get(key)], false))?.pop() {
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
    pub(crate) fn delete(&mut self, keys: &[&[u8]]) -> Result<u64> {
        let keys: Vec<_> = keys.iter().map(|&key| (key, 0)).collect();
        self.run(|connection| connection.discard(&keys))
    }

    /// Ends the other connections whose names match, where a server can.
    pub(crate) fn kill(&mut self, matches: &dyn Fn(&str) -> bool) -> Result {
        self.run(|connection| connection.clients().map_or(Ok(()), |it| it.kill_named(matches)))
    }

    /// The next keys of a scan, without Ringway's own.
    pub(crate) fn next_page(&mut self) -> Result<Option<Vec<Key>>> {
        // memcached's keys come from a file, which keeps the link busy and the server idle.
        self.keep_alive();
        let mut page = self.run(|connection| connection.scan())?;
        page.iter_mut().for_each(|keys| keys.retain(|key| !is_reserved(key)));
        Ok(page)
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
