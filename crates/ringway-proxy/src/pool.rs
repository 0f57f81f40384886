//! What all threads share about one pool: its current view, its counts, and its nodes' health.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::{Instant, SystemTime};

use tracing::{info, warn};

use crate::counters::PoolCounters;
use crate::lock;
use crate::moving::{Membership, Scripts};
use crate::view::{Backend, View};

pub(crate) struct Pool {
    /// Its place among the proxy's pools, which are never removed.
    pub(crate) id: usize,
    pub(crate) name: String,
    pub(crate) started: Instant,
    pub(crate) counters: PoolCounters,
    /// Set before the pool serves, if it has a record.
    pub(crate) membership: OnceLock<Arc<Membership>>,
    pub(crate) scripts: Mutex<Scripts>,
    view: Mutex<Arc<View>>,
    /// Rises with every new view, so that a worker can check its own without the lock.
    serial: AtomicU64,
}

/// Counts as a connected client until it is dropped.
pub(crate) struct Seat {
    pub(crate) pool: Arc<Pool>,
    pub(crate) id: u64,
}

impl Pool {
    pub(crate) fn new(id: usize, view: View) -> Self {
        Self {
            id,
            name: view.settings.name.clone(),
            started: Instant::now(),
            counters: PoolCounters::default(),
            membership: OnceLock::new(),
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

    pub(crate) fn note_success(&self, backend: &Backend) {
        if backend.is_failing.load(Ordering::Relaxed) {
            backend.failures_in_a_row.set(0);
            if backend.is_failing.swap(false, Ordering::Relaxed) {
                info!(pool = self.name, node = backend.name, "the node answers again");
            }
        }
    }

    pub(crate) fn note_failure(&self, backend: &Arc<Backend>, cause: &str, now: Instant) {
        if !backend.is_failing.swap(true, Ordering::Relaxed) {
            warn!(pool = self.name, node = backend.name, "the node {cause}");
        }
        let failures = backend.failures_in_a_row.add(1);
        self.update(|view| {
            let ejection = view.settings.ejection.filter(|_| !view.stage.is_moving)?;
            let node = view.serving().find(|&node| Arc::ptr_eq(&view.backends[node], backend))?;
            if failures < ejection.failure_limit.into() || view.serving().count() == 1 {
                return None;
            }
            warn!(pool = self.name, node = backend.name, "ejected; its keys now go elsewhere");
            backend.failures_in_a_row.set(0);
            backend.counters.ejected_at.set(unix_time().as_micros() as u64);
            self.counters.ejections.add(1);
            let until = now + ejection.retry_after;
            Some(view.with_ejected([&view.ejected[..], &[(node, until)]].concat()))
        });
    }

    /// Lets back the ejected nodes whose time has come.
    pub(crate) fn readmit(&self, now: Instant) {
        self.update(|view| {
            let kept: Vec<_> = view.ejected.iter().copied().filter(|it| it.1 > now).collect();
            (kept.len() < view.ejected.len()).then(|| view.with_ejected(kept))
        });
    }
}

impl Seat {
    pub(crate) fn take(pool: &Arc<Pool>) -> Self {
        pool.counters.clients.add(1);
        Self { pool: Arc::clone(pool), id: pool.counters.accepted.add(1) }
    }
}

impl Drop for Seat {
    fn drop(&mut self) {
        self.pool.counters.clients.subtract(1);
    }
}

pub(crate) fn unix_time() -> std::time::Duration {
    SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default()
}
