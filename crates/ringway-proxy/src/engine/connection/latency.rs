//! Times each request that leaves the queue, and finds those that may have kept the node busy.
//!
//! A server answers a batch all at once, so the replies do not show which of it was slow. But that
//! one was sent before the node fell silent, and it is likely to be of a rare command, or to have a
//! long reply. The first few of each kind are logged as suspects.

use std::sync::Arc;

use super::Connection;
use crate::engine::Context;
use crate::engine::request_queue::Queued;
use crate::engine::timing::{Arrival, Moment};
use crate::lock;
use crate::observe::histogram::Run;
use crate::observe::hot_keys::Sighting;
use crate::observe::recorder::{CommandId, Recorder};
use crate::observe::slow_log::SlowRequest;

/// The node may still take a write that follows this soon into the same batch.
const SAME_BATCH_MICROS: u32 = 1000;
/// How long a delay lasts, if no other begins.
const DELAY_MICROS: u32 = 1_000_000;
// What one delay may add to the log.
const MOST_SUSPECTS: usize = 24;
const MOST_OF_A_COMMAND: usize = 3;
const MOST_QUEUED: u8 = 3;

pub(super) struct Latency {
    recorder: Arc<Recorder>,
    run: Run,
    last_reply_at: Moment,
    delay: Option<Box<Delay>>,
}

/// A time for which the node was silent, and what has been logged of it.
#[derive(Default)]
struct Delay {
    logged_at: Moment,
    /// When the silence began, if there was one.
    began_at: Option<Moment>,
    suspects: Vec<CommandId>,
    longest_reply: usize,
    queued: u8,
}

impl Latency {
    pub(super) fn new(recorder: Arc<Recorder>) -> Self {
        Self { recorder, run: Run::default(), last_reply_at: Moment::default(), delay: None }
    }
}

impl Connection {
    pub(in crate::engine) fn recorder(&self) -> &Arc<Recorder> {
        &self.latency.recorder
    }

    /// [`Self::publish_latency`] must follow in the same turn.
    #[inline]
    pub(super) fn note_ended(&mut self, queued: &Queued, reply_bytes: usize, cx: &Context) {
        if let Some(arrival @ Arrival { command, at }) = queued.trace.arrival {
            let (micros, node) = (cx.moment.micros_since(at), self.target.backend());
            self.latency.run.add(micros, &node.counters.latency);
            if self.latency.recorder.is_large_reply(reply_bytes)
                && let Some(key) = self.requests.traces.key(queued.trace)
            {
                self.latency
                    .recorder
                    .note_large_reply(Sighting { key, node, command }, reply_bytes);
            }
            if u128::from(micros) >= self.target.view.settings.slow_request.as_micros() {
                self.log_slow(queued, arrival, reply_bytes, cx);
            }
        }
        self.latency.last_reply_at = cx.moment;
    }

    #[inline]
    pub(super) fn publish_latency(&mut self) {
        self.latency.run.end(&self.target.backend().counters.latency);
    }

    #[cold]
    fn log_slow(&mut self, queued: &Queued, arrival: Arrival, reply_bytes: usize, cx: &Context) {
        self.pool.counters.slow_requests.add(1);
        let (now, sent_at) = (cx.moment, self.requests.sent_at(queued));
        let [micros, node_micros] =
            [arrival.at, sent_at.unwrap_or(now)].map(|at| now.micros_since(at));
        let silence = node_micros.min(now.micros_since(self.latency.last_reply_at));
        let delay = self.latency.delay.get_or_insert_default();
        if 2 * u128::from(silence) >= self.target.view.settings.slow_request.as_micros() {
            let began_at =
                if silence == node_micros { sent_at } else { Some(self.latency.last_reply_at) };
            **delay = Delay { logged_at: now, began_at, ..Delay::default() };
        } else if now.micros_since(delay.logged_at) > DELAY_MICROS {
            **delay = Delay { logged_at: now, ..Delay::default() };
        }
        let was_queued = !delay.began_at.is_some_and(|began_at| {
            sent_at.is_some()
                && node_micros.saturating_add(SAME_BATCH_MICROS) >= now.micros_since(began_at)
        });
        if delay.admit(arrival.command, reply_bytes, was_queued) {
            lock(&self.pool.slow_log).add(SlowRequest {
                ended: self.pool.unix_time_at(cx.now),
                command: arrival.command,
                key: self.requests.traces.key(queued.trace).map(Box::from),
                node: Arc::clone(self.target.backend()),
                micros,
                proxy_micros: micros.saturating_sub(node_micros),
                was_queued,
            });
        }
    }
}

impl Delay {
    /// Returns whether the request is to be logged.
    fn admit(&mut self, command: CommandId, reply_bytes: usize, was_queued: bool) -> bool {
        if was_queued {
            self.queued = self.queued.saturating_add(1);
            return self.queued <= MOST_QUEUED;
        }
        let alike = self.suspects.iter().filter(|&&it| it == command).count();
        let is_admitted = alike == 0
            || reply_bytes > 4 * self.longest_reply.max(1024)
            || (alike < MOST_OF_A_COMMAND && self.suspects.len() < MOST_SUSPECTS);
        if is_admitted {
            self.suspects.push(command);
            self.longest_reply = self.longest_reply.max(reply_bytes);
        }
        is_admitted
    }
}
