//! How long messages take, and which of them come late.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::executor::{MS, SECOND, Signal, below, now, one_in, sleep, up_to};

/// For a server's or a registry's answer.
pub(super) const TIMEOUT: Duration = Duration::from_millis(250);
pub(super) const FOR_EVER: Duration = Duration::from_secs(3600);
const LEAST_LATENCY: Duration = Duration::from_micros(100);

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Leg {
    Dial,
    /// A client's, from its proxy to a server.
    Write,
    /// A blocking command, and the `CLIENT UNBLOCK` that is aimed at one.
    Block,
    Unblock,
    /// A change to a connection's subscriptions.
    Subscribe,
    Publish,
    /// A message, or the reply that ends a wait.
    Push,
    /// The copier's writes and deletions.
    Copy,
    /// A server's, to either.
    Reply,
    Question,
    Report,
    Swap,
    /// The registry's answer to a swap.
    Verdict,
    Watch,
    Other,
}

#[derive(Default)]
pub(super) struct Network {
    /// The next message on each of these is late.
    late: RefCell<Vec<Leg>>,
    /// Counts what copiers do.
    steps: Cell<usize>,
    stepped: Signal,
    troubled_until: Cell<Duration>,
}

impl Network {
    pub(super) fn delay_next(&self, leg: Leg) {
        self.late.borrow_mut().push(leg);
    }

    pub(super) fn take_delay(&self, leg: Leg) -> bool {
        let mut late = self.late.borrow_mut();
        late.iter().position(|it| *it == leg).map(|place| late.remove(place)).is_some()
    }

    pub(super) async fn travel(&self, leg: Leg) {
        if self.take_delay(leg) {
            trace!("a {leg:?} is held up");
            // A delay by the clock would seldom end within the millisecond that matters.
            if one_in(3) {
                sleep(self.trouble()).await;
            } else {
                self.wait_for_steps(1 + below(4 << below(4)), self.trouble_for(SECOND)).await;
            }
            trace!("the {leg:?} goes on");
        }
        sleep(LEAST_LATENCY + up_to(3 * LEAST_LATENCY)).await;
    }

    pub(super) async fn wait_for_steps(&self, count: usize, most: Duration) {
        let step = self.steps.get() + count;
        self.stepped.wait(most, || self.steps.get() >= step).await;
    }

    pub(super) fn note_step(&self) {
        self.steps.set(self.steps.get() + 1);
        self.stepped.notify();
    }

    /// Draws how long a fault lasts: from less than a round trip to longer than any time-out.
    pub(super) fn trouble(&self) -> Duration {
        self.trouble_for(up_to(if one_in(2) { MS * (1 << below(11)) } else { 6 * SECOND }))
    }

    fn trouble_for(&self, time: Duration) -> Duration {
        self.troubled_until.set(self.troubled_until.get().max(now() + time));
        time
    }

    /// Returns once every fault has run its course.
    pub(super) async fn calm_down(&self) {
        self.late.take();
        sleep(self.troubled_until.get().saturating_sub(now()) + 20 * MS).await;
    }
}
