//! Keeps a message from overtaking a `SUBSCRIBE` that the proxy has read and could not pass on at once.
//!
//! Some libraries subscribe and go on, on another connection, without waiting for the confirmation.
//! Celery does, and waits for ever for a result that it has missed. On one Redis that works, but here a
//! subscriber may first need new connections, the answers to its earlier requests, or the end of a hold.

use std::collections::BTreeMap;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::{Duration, Instant};

use crate::lock;

/// Each thread reads the clock once a turn, so two of them agree on what came first only so well.
const CLOCK_SLACK: Duration = Duration::from_millis(5);

/// Those of all threads.
#[derive(Default)]
pub(crate) struct LateSubscribers {
    has_any: AtomicBool,
    /// For each [`Delay`], until when each is waited for. With `None`, that is not known yet.
    deadlines: Mutex<[BTreeMap<LateSubscriber, Option<Instant>>; 2]>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct LateSubscriber {
    pub(crate) read_at: Instant,
    pub(crate) client: u64,
}

/// What a subscriber is late from.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Delay {
    /// Only what publishes waits for it, since this is common.
    Nodes,
    /// Every request waits for it. One may start a job whose result a script or another proxy publishes.
    Hold,
}

impl LateSubscribers {
    #[inline]
    pub(crate) fn has_any(&self) -> bool {
        self.has_any.load(Ordering::Relaxed)
    }

    pub(crate) fn set(&self, subscriber: LateSubscriber, delay: Delay, until: Option<Instant>) {
        let mut deadlines = lock(&self.deadlines);
        deadlines[delay as usize].insert(subscriber, until);
        self.has_any.store(true, Ordering::Relaxed);
    }

    pub(crate) fn remove(&self, subscriber: LateSubscriber) {
        let mut deadlines = lock(&self.deadlines);
        deadlines.iter_mut().for_each(|it| _ = it.remove(&subscriber));
        self.has_any.store(deadlines.iter().any(|it| !it.is_empty()), Ordering::Relaxed);
    }

    /// Whether a request that was read at `read_at` should still wait.
    pub(crate) fn may_be_overtaken(&self, publishes: bool, read_at: Instant, now: Instant) -> bool {
        let mut deadlines = lock(&self.deadlines);
        let mut has_earlier = |delay: Delay| {
            while let Some(first) = deadlines[delay as usize].first_entry() {
                if first.get().is_none_or(|until| now < until) {
                    return first.key().read_at <= read_at + CLOCK_SLACK;
                }
                first.remove();
            }
            false
        };
        has_earlier(Delay::Hold) || (publishes && has_earlier(Delay::Nodes))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const SECOND: Duration = Duration::from_secs(1);

    #[test]
    fn only_later_messages_wait_for_a_slow_subscriber_and_not_for_ever() {
        let (late, start) = (LateSubscribers::default(), Instant::now());
        let read_at = start + SECOND;
        late.set(LateSubscriber { read_at, client: 1 }, Delay::Nodes, Some(read_at + SECOND));
        assert!(late.may_be_overtaken(true, read_at, read_at));
        assert!(!late.may_be_overtaken(false, read_at, read_at));
        assert!(!late.may_be_overtaken(true, start, read_at));
        assert!(!late.may_be_overtaken(true, read_at, read_at + SECOND));
    }

    #[test]
    fn every_later_request_waits_for_a_held_subscriber_until_it_has_caught_up() {
        let (late, read_at) = (LateSubscribers::default(), Instant::now());
        let subscriber = LateSubscriber { read_at, client: 1 };
        late.set(subscriber, Delay::Hold, None);
        assert!(late.has_any() && late.may_be_overtaken(false, read_at, read_at + 60 * SECOND));
        late.remove(subscriber);
        assert!(!late.has_any() && !late.may_be_overtaken(true, read_at, read_at));
    }
}
