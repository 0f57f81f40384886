//! What all threads share about one pool: its current view, and its counts.

use std::collections::{BTreeSet, HashMap};
use std::net::SocketAddr;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::late_subscribers::LateSubscribers;
use super::ties::Ties;
use super::{Purpose, Scripts, View};
use crate::lock;
use crate::observe::counters::{Counter, PoolCounters};
use crate::observe::recorder::Recorder;
use crate::observe::slow_log::SlowLog;
use crate::wire::Dialect;
use crate::wire::redis::command_info::CommandInfo;

pub(crate) struct Pool {
    /// No other pool of this process has had it.
    pub(crate) id: usize,
    pub(crate) name: String,
    pub(crate) started: Instant,
    started_in_unix_time: Duration,
    pub(crate) counters: PoolCounters,
    /// One for each thread.
    pub(crate) recorders: Mutex<Vec<Arc<Recorder>>>,
    pub(crate) slow_log: Mutex<SlowLog>,
    pub(crate) scripts: Mutex<Scripts>,
    /// Those that the proxy's table lacks, by name, each after how many were learned before it.
    pub(crate) learned_commands: Mutex<HashMap<String, (usize, Arc<CommandInfo>)>>,
    pub(crate) ties: Ties,
    /// What any thread has needed. All keep such connections ready, where they may not always open one.
    pub(crate) connection_kinds: Mutex<BTreeSet<ConnectionKind>>,
    pub(crate) late_subscribers: LateSubscribers,
    /// How many clients and own connections the descriptors allow.
    pub(crate) most_sockets: Counter,
    is_moving: AtomicBool,
    /// The longest that a client has waited during the last move.
    worst_wait_micros: AtomicU64,
    view: Mutex<Arc<View>>,
    /// Rises with every new view, so that a worker can check its own without the lock.
    serial: AtomicU64,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) struct ConnectionKind {
    pub(crate) purpose: Purpose,
    pub(crate) dialect: Dialect,
    /// As clients number it.
    pub(crate) database: u32,
}

/// Counts as a connected client until it is dropped.
pub(crate) struct ClientPermit {
    pub(crate) pool: Arc<Pool>,
    pub(crate) id: u64,
    /// The client's and the proxy's, on TCP.
    pub(crate) addresses: Option<[SocketAddr; 2]>,
}

impl Pool {
    pub(crate) fn new(id: usize, view: View) -> Self {
        let most_sockets = Counter::default();
        most_sockets.set(u64::MAX);
        Self {
            id,
            name: view.settings.name.clone(),
            started: Instant::now(),
            started_in_unix_time: unix_time(),
            counters: PoolCounters::default(),
            recorders: Mutex::default(),
            slow_log: Mutex::default(),
            scripts: Mutex::default(),
            learned_commands: Mutex::default(),
            ties: Ties::default(),
            connection_kinds: Mutex::default(),
            late_subscribers: LateSubscribers::default(),
            most_sockets,
            is_moving: false.into(),
            worst_wait_micros: 0.into(),
            view: Mutex::new(Arc::new(view)),
            serial: AtomicU64::new(0),
        }
    }

    pub(crate) fn view(&self) -> Arc<View> {
        Arc::clone(&lock(&self.view))
    }

    pub(crate) fn add_recorder(&self) -> Arc<Recorder> {
        let recorder = Arc::default();
        lock(&self.recorders).push(Arc::clone(&recorder));
        recorder
    }

    pub(crate) fn serial(&self) -> u64 {
        self.serial.load(Ordering::Acquire)
    }

    /// Swaps in the view that `change` makes of the current one, if it makes any.
    pub(crate) fn update(&self, change: impl FnOnce(&View) -> Option<View>) {
        let mut view = lock(&self.view);
        if let Some(changed) = change(&view) {
            *view = Arc::new(changed);
            self.serial.fetch_add(1, Ordering::Release);
        }
    }

    #[inline]
    pub(crate) fn is_moving(&self) -> bool {
        self.is_moving.load(Ordering::Relaxed)
    }

    pub(super) fn set_moving(&self, is_moving: bool) {
        if !self.is_moving.swap(is_moving, Ordering::Relaxed) && is_moving {
            self.worst_wait_micros.store(0, Ordering::Relaxed);
        }
    }

    pub(crate) fn note_wait(&self, wait: Duration) {
        if wait > self.worst_wait() {
            self.worst_wait_micros.fetch_max(wait.as_micros() as u64, Ordering::Relaxed);
        }
    }

    pub(crate) fn worst_wait(&self) -> Duration {
        Duration::from_micros(self.worst_wait_micros.load(Ordering::Relaxed))
    }

    /// Its clients, and the connections that they may have to themselves.
    pub(crate) fn sockets(&self) -> u64 {
        self.counters.clients.get() + self.counters.own_connections.get()
    }

    /// The time since 1970, by the steady clock.
    pub(crate) fn unix_time_at(&self, now: Instant) -> Duration {
        self.started_in_unix_time + now.saturating_duration_since(self.started)
    }
}

impl ClientPermit {
    pub(crate) fn take(pool: &Arc<Pool>) -> Self {
        pool.counters.clients.add(1);
        Self { pool: Arc::clone(pool), id: pool.counters.accepted.add(1), addresses: None }
    }
}

impl Drop for ClientPermit {
    fn drop(&mut self) {
        self.pool.counters.clients.subtract(1);
    }
}

pub(crate) fn unix_time() -> Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
