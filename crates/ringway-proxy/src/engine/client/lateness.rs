//! Notices that a client's `SUBSCRIBE` has not reached the nodes, and says how long others wait for it.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway_reshard::Gate;

use super::{Client, Pause};
use crate::engine::Context;
use crate::engine::connections::Connections;
use crate::engine::redis::is_subscribe;
use crate::routing::{Delay, LateSubscriber, Pool};

/// A node that takes longer to connect to must not stop the messages of all the others.
const MOST_WAIT_TO_CONNECT: Duration = Duration::from_millis(50);
/// Nor must one that stalls, or a client that never stops subscribing.
const MOST_WAIT: Duration = Duration::from_secs(1);
/// How much of a client's input is searched. It holds some hundreds of requests.
const LOOKAHEAD: usize = 16 << 10;

/// A client's place among its pool's late subscribers, which it gives up when this is dropped.
pub(super) struct Lateness {
    pool: Arc<Pool>,
    subscriber: LateSubscriber,
    delay: Delay,
    until: Option<Instant>,
}

impl Client {
    /// Whether it waits on a request about its subscriptions.
    #[inline]
    pub(super) fn may_be_late(&self) -> bool {
        matches!(self.pause, Pause::Held | Pause::AwaitsAnswers | Pause::AwaitsReplies)
            && self.session.redis().is_some_and(|state| state.was_about_subscriptions())
    }

    pub(super) fn review_lateness(&mut self, connections: &mut Connections, cx: &mut Context) {
        // One that was late stays so until the nodes confirm, or those that waited would race it there.
        let is_first_on_time =
            self.lateness.is_none() && self.subscriber().is_some_and(|it| it.has_sent_subscribe());
        let first_late = usize::from(is_first_on_time);
        if !self.may_be_late() || subscribes(&self.input.inbox).nth(first_late).is_none() {
            self.lateness = None;
            return;
        }
        let stage = &connections.of(&self.permit.pool, cx).0.view.stage;
        let is_held = stage.movement.as_ref().is_some_and(|it| it.gate == Gate::Hold);
        let is_draining = self.subscriber().is_some_and(|it| it.is_draining());
        let is_connecting = self.subscriber().is_some_and(|it| it.is_connecting());
        let late = self.lateness.get_or_insert_with(|| {
            Box::new(Lateness {
                pool: Arc::clone(&self.permit.pool),
                subscriber: LateSubscriber { read_at: self.input.read_at, client: self.permit.id },
                delay: Delay::Nodes,
                until: None,
            })
        });
        let read_at = late.subscriber.read_at;
        late.until = match late.delay {
            _ if is_held => {
                late.delay = Delay::Hold;
                None
            }
            Delay::Hold => late.until.or(Some(cx.now + MOST_WAIT)),
            Delay::Nodes if is_draining => {
                late.delay = Delay::Hold;
                Some(cx.now + MOST_WAIT)
            }
            Delay::Nodes if is_connecting => Some(read_at + MOST_WAIT_TO_CONNECT),
            Delay::Nodes => Some(read_at + MOST_WAIT),
        };
        late.pool.late_subscribers.set(late.subscriber, late.delay, late.until);
    }
}

impl Drop for Lateness {
    fn drop(&mut self) {
        self.pool.late_subscribers.remove(self.subscriber);
    }
}

/// A channel of such a name counts too, which costs others only a short wait.
fn subscribes(input: &[u8]) -> impl Iterator<Item = &[u8]> {
    let words = input[..input.len().min(LOOKAHEAD)].split(u8::is_ascii_whitespace);
    words.filter(|word| is_subscribe(word))
}
