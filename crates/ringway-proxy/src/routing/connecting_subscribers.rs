//! Keeps a `PUBLISH` from overtaking a `SUBSCRIBE` that came before it.
//!
//! Some libraries subscribe and then publish on another connection, without waiting. On one Redis that
//! works, but here the subscriber may first need a new connection to each node.

use std::sync::Mutex;
use std::time::{Duration, Instant};

use crate::lock;
use crate::observe::counters::Counter;

/// A node that takes longer to connect to must not stop the messages of all who are subscribed already.
const MOST_WAIT: Duration = Duration::from_millis(50);

/// Those of all threads.
#[derive(Default)]
pub(crate) struct ConnectingSubscribers {
    count: Counter,
    last_began_at: Mutex<Option<Instant>>,
}

impl ConnectingSubscribers {
    pub(crate) fn add(&self, now: Instant) {
        *lock(&self.last_began_at) = Some(now);
        self.count.add(1);
    }

    pub(crate) fn remove(&self) {
        self.count.subtract(1);
    }

    /// Whether a message that was read at `read_at` should still wait.
    pub(crate) fn may_be_overtaken(&self, read_at: Instant, now: Instant) -> bool {
        self.count.get() > 0
            && lock(&self.last_began_at)
                .is_some_and(|began_at| now < began_at.min(read_at) + MOST_WAIT)
    }
}
