//! When a write to a node waits for more requests to join it.
//!
//! Each write costs the proxy and the node a system call and a wake-up. A node takes one connection's
//! requests in turn, so if it is very near, nothing is lost by writing only once it has answered.

use std::time::{Duration, Instant};

/// A round trip within one machine or rack. Further away, waiting would show in latency.
const NEAR: Duration = Duration::from_micros(100);
const MAX_WAIT: Duration = Duration::from_millis(1);
const FULL_BYTES: usize = 16 << 10;

#[derive(Default)]
pub(super) struct Batching {
    is_near: bool,
    /// When the node, which owed nothing, was written to, unless it has answered since.
    written_at: Option<Instant>,
}

impl Batching {
    #[inline]
    pub(super) fn note_written(&mut self, was_owed_nothing: bool, now: Instant) {
        self.written_at = was_owed_nothing.then_some(now);
    }

    #[inline]
    pub(super) fn note_reply(&mut self, now: Instant) {
        self.is_near |= self.written_at.take().is_some_and(|at| now - at < NEAR);
    }

    #[inline]
    pub(super) fn may_wait(&self, unsent_bytes: usize, now: Instant) -> bool {
        self.is_near
            && unsent_bytes < FULL_BYTES
            && self.written_at.is_some_and(|at| now < at + MAX_WAIT)
    }
}
