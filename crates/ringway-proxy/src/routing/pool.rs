//! What all threads share about one pool: its current view, and its counts.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant, SystemTime};

use super::{Scripts, View};
use crate::lock;
use crate::observe::counters::PoolCounters;

pub(crate) struct Pool {
    /// No other pool of this process has had it.
    pub(crate) id: usize,
    pub(crate) name: String,
    pub(crate) started: Instant,
    started_in_unix_time: Duration,
    pub(crate) counters: PoolCounters,
    pub(crate) scripts: Mutex<Scripts>,
    view: Mutex<Arc<View>>,
    /// Rises with every new view, so that a worker can check its own without the lock.
    serial: AtomicU64,
}

/// Counts as a connected client until it is dropped.
pub(crate) struct ClientPermit {
    pub(crate) pool: Arc<Pool>,
    pub(crate) id: u64,
}

impl Pool {
    pub(crate) fn new(id: usize, view: View) -> Self {
        Self {
            id,
            name: view.settings.name.clone(),
            started: Instant::now(),
            started_in_unix_time: unix_time(),
            counters: PoolCounters::default(),
            scripts: Mutex::default(),
            view: Mutex::new(Arc::new(view)),
            serial: AtomicU64::new(0),
        }
    }

    pub(crate) fn view(&self) -> Arc<View> {
        Arc::clone(&lock(&self.view))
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

    /// The time since 1970, by the steady clock.
    pub(crate) fn unix_time_at(&self, now: Instant) -> Duration {
        self.started_in_unix_time + now.saturating_duration_since(self.started)
    }
}

impl ClientPermit {
    pub(crate) fn take(pool: &Arc<Pool>) -> Self {
        pool.counters.clients.add(1);
        Self { pool: Arc::clone(pool), id: pool.counters.accepted.add(1) }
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
