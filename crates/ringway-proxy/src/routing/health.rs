//! What replies and failures say of a node, and when it is ejected.

use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Instant;

use tracing::{info, warn};

use super::{Backend, Pool};
use crate::wire::redis::NodeError;

impl Pool {
    /// `error` is what the reply says of the node itself, if anything.
    #[inline]
    pub(crate) fn note_reply(
        &self,
        backend: &Arc<Backend>,
        error: Option<NodeError>,
        now: Instant,
    ) {
        if error.is_some() {
            self.counters.failed_requests.add(1);
        }
        if error == Some(NodeError::Unavailable) {
            return self.count_failure(backend, now);
        }
        if backend.failures_in_a_row.get() > 0 || backend.is_failing.load(Relaxed) {
            backend.failures_in_a_row.set(0);
            if backend.is_failing.swap(false, Relaxed) {
                info!(pool = self.name, node = backend.name, "the node answers again");
            }
        }
    }

    /// `cause` follows "the node".
    pub(crate) fn note_failure(&self, backend: &Arc<Backend>, cause: &dyn Display, now: Instant) {
        if !backend.is_failing.swap(true, Relaxed) {
            warn!(pool = self.name, node = backend.name, "the node {cause}");
        }
        self.count_failure(backend, now);
    }

    #[cold]
    fn count_failure(&self, backend: &Arc<Backend>, now: Instant) {
        let failures = backend.failures_in_a_row.add(1);
        self.update(|view| {
            let ejection = view.settings.ejection.filter(|_| !view.stage.is_moving)?;
            let node = view.serving().find(|&node| Arc::ptr_eq(&view.backends[node], backend))?;
            if failures < ejection.failure_limit.into() || view.serving().count() == 1 {
                return None;
            }
            warn!(pool = self.name, node = backend.name, "ejected; its keys now go elsewhere");
            backend.counters.ejected_at.set(self.unix_time_at(now).as_micros() as u64);
            self.counters.ejections.add(1);
            let probe_at = now + ejection.retry_after;
            Some(view.with_ejected([&view.ejected[..], &[(node, probe_at)]].concat()))
        });
    }

    /// An ejected node returns only if a probe finds it answering, so no client pays to find out.
    pub(crate) fn note_probe(&self, backend: &Arc<Backend>, has_answered: bool, now: Instant) {
        self.update(|view| {
            let mut ejected = view.ejected.clone();
            let place = ejected.iter().position(|it| Arc::ptr_eq(&view.backends[it.0], backend))?;
            if has_answered {
                info!(pool = self.name, node = backend.name, "readmitted; its keys go to it again");
                backend.failures_in_a_row.set(0);
                backend.is_failing.store(false, Relaxed);
                ejected.remove(place);
            } else {
                ejected[place].1 = now + view.settings.ejection?.retry_after;
            }
            Some(view.with_ejected(ejected))
        });
    }
}
