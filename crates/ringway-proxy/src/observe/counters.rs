//! What the proxy counts, shared by all its threads.

use std::sync::atomic::{AtomicU64, Ordering::Relaxed};

use super::histogram::Histogram;

#[derive(Default)]
pub(crate) struct Counter(AtomicU64);

#[derive(Default)]
pub(crate) struct PoolCounters {
    pub(crate) clients: Counter,
    pub(crate) blocked_clients: Counter,
    pub(crate) subscribers: Counter,
    pub(crate) own_connections: Counter,
    pub(crate) accepted: Counter,
    pub(crate) refused: Counter,
    pub(crate) client_eofs: Counter,
    pub(crate) client_errors: Counter,
    pub(crate) subscriber_faults: Counter,
    pub(crate) evicted: Counter,
    pub(crate) ejections: Counter,
    pub(crate) failed_requests: Counter,
    pub(crate) fragments: Counter,
    pub(crate) resent_requests: Counter,
    pub(crate) slow_requests: Counter,
}

#[derive(Default)]
pub(crate) struct NodeCounters {
    pub(crate) connections: Counter,
    pub(crate) eofs: Counter,
    pub(crate) errors: Counter,
    pub(crate) timeouts: Counter,
    /// In microseconds since 1970.
    pub(crate) ejected_at: Counter,
    pub(crate) traffic: Traffic<Counter>,
    pub(crate) latency: Histogram,
}

/// A connection counts its own in plain numbers, and publishes them once a batch.
#[derive(Default, Clone, Copy)]
pub(crate) struct Traffic<T = u64> {
    pub(crate) requests: T,
    pub(crate) request_bytes: T,
    pub(crate) replies: T,
    pub(crate) reply_bytes: T,
    pub(crate) unsent: T,
    pub(crate) unsent_bytes: T,
    pub(crate) unanswered: T,
    pub(crate) unanswered_bytes: T,
}

impl Counter {
    /// Returns the new count.
    pub(crate) fn add(&self, amount: u64) -> u64 {
        self.0.fetch_add(amount, Relaxed).wrapping_add(amount)
    }

    /// Cheaper, for one that no other thread changes.
    #[inline]
    pub(crate) fn add_alone(&self, amount: u64) {
        self.set(self.get().wrapping_add(amount));
    }

    pub(crate) fn subtract(&self, amount: u64) {
        self.0.fetch_sub(amount, Relaxed);
    }

    pub(crate) fn set(&self, count: u64) {
        self.0.store(count, Relaxed);
    }

    pub(crate) fn get(&self) -> u64 {
        self.0.load(Relaxed)
    }
}

impl<T> Traffic<T> {
    fn fields(&self) -> [&T; 8] {
        [
            &self.requests,
            &self.request_bytes,
            &self.replies,
            &self.reply_bytes,
            &self.unsent,
            &self.unsent_bytes,
            &self.unanswered,
            &self.unanswered_bytes,
        ]
    }
}

impl Traffic<Counter> {
    pub(crate) fn publish(&self, before: &Traffic, now: &Traffic) {
        let changes = before.fields().into_iter().zip(now.fields());
        for (counter, (before, now)) in self.fields().into_iter().zip(changes) {
            if before != now {
                counter.add(now.wrapping_sub(*before));
            }
        }
    }
}
