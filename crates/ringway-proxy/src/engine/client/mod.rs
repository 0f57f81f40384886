//! One client: when to read it, take its requests and write its replies.

mod asking;
mod counting;
mod lateness;
mod listing;
mod sending;
mod subscriber;
mod waiting;

use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;

use self::asking::Borrowed;
use self::lateness::Lateness;
pub(crate) use self::listing::{ClientQuery, ClientType, Filter, Verb};
use self::sending::Sending;
use super::budget::Charge;
use super::connections::{Connections, PoolConnections};
use super::reply_queue::ReplyQueue;
use super::session::{Decision, Session};
use super::timing::{Arrival, Moment};
use super::window::Window;
use super::{Action, Context, Received, Sent, Stop};
use crate::observe::recorder::Recorder;
use crate::routing::{ClientPermit, Route};
use crate::wire::{Dialect, Inbox, Spare};

/// With this much unread, a client that has not authenticated gets no more requests taken.
const MAX_STRANGER_BACKLOG: usize = 16 << 10;
/// How long such a client, or one that has hung up, may go without reading anything.
const MAX_STALL: Duration = Duration::from_secs(10);
/// A client that has read within this time sets the pace of its own pipeline. One that has not may
/// be waiting to have sent it all, so its requests are taken as Redis would take them.
const READER_PAUSE: Duration = Duration::from_secs(2);
/// Replies wait for the rest of their batch, to be written as one, within these bounds.
const MAX_BATCH_BYTES: usize = 16 << 10;
const MAX_BATCH_TIME: Duration = Duration::from_millis(5);

pub(super) struct Client {
    id: usize,
    pub(super) permit: ClientPermit,
    session: Session,
    input: Input,
    pub(super) window: Window,
    pub(super) replies: ReplyQueue,
    output: Output,
    pub(super) pause: Pause,
    /// Requests under another view, dialect or database take other connections, and could overtake these.
    sent_under: Option<(u64, Dialect, u32)>,
    borrowed: Option<Box<Borrowed>>,
    lateness: Option<Box<Lateness>>,
    /// It is to be closed once it has the replies to the requests that have been taken.
    is_dismissed: bool,
    /// As a subscriber.
    has_fallen_behind: bool,
    connected_at: Instant,
    /// The first request after the batch whose replies are being gathered.
    batch_end: u32,
    /// During a move, when it began to wait for that batch.
    waiting_since: Option<Instant>,
    pub(super) charge: Charge,
    recorder: Arc<Recorder>,
    /// Whether the gauges have it as blocked, and as a subscriber.
    counted_as: [bool; 2],
}

struct Input {
    inbox: Inbox,
    read_at: Instant,
    /// The same, or when it stopped blocking if that was later. Its requests are timed from then.
    timed_from: Moment,
    /// The driver has been told not to read.
    is_stopped: bool,
    /// Once it has hung up: when that was, or when it last took a reply.
    hung_up_at: Option<Instant>,
}

#[derive(Clone, Copy)]
enum Output {
    Sent,
    Batching { since: Instant },
    Writing,
    Blocked { since: Instant },
}

/// Why no more requests are being taken.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Pause {
    NeedsInput,
    AwaitsReplies,
    /// To the session's question.
    AwaitsAnswers,
    UntilTick,
    /// Until its turn on that connection.
    Congestion,
    /// A move holds its next request.
    Held,
    Memory,
    /// It has not authenticated, and has left much unread.
    Backlog,
    SlowReader,
    Closing,
}

pub(super) enum End {
    HungUp,
    /// The proxy is the one to close.
    Dismissed,
    StoppedReading,
    FellBehind,
    Killed,
}

impl Client {
    pub(super) fn new(
        id: usize,
        permit: ClientPermit,
        nodes: &PoolConnections,
        cx: &Context,
    ) -> Self {
        let now = cx.now;
        Self {
            id,
            session: Session::new(&nodes.view, permit.id),
            permit,
            input: Input {
                inbox: Inbox::default(),
                read_at: now,
                timed_from: cx.moment,
                is_stopped: false,
                hung_up_at: None,
            },
            window: Window::default(),
            replies: ReplyQueue::default(),
            output: Output::Sent,
            pause: Pause::NeedsInput,
            sent_under: None,
            borrowed: None,
            lateness: None,
            is_dismissed: false,
            has_fallen_behind: false,
            connected_at: now,
            batch_end: 0,
            waiting_since: None,
            charge: Charge::default(),
            recorder: Arc::clone(&nodes.recorder),
            counted_as: [false; 2],
        }
    }

    /// What closing it would free.
    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.input.inbox.held_bytes()
            + self.replies.held_bytes()
            + self.session.held_bytes()
            + self.borrowed.as_ref().map_or(0, |it| it.held_bytes())
    }

    #[inline]
    pub(super) fn buffer(&mut self, spare: &mut Spare) -> Option<&mut BytesMut> {
        self.input.is_stopped = !self.wants_input();
        (!self.input.is_stopped).then(|| self.input.inbox.buffer(spare, 0))
    }

    fn wants_input(&self) -> bool {
        self.input.hung_up_at.is_none()
            && match self.pause {
                Pause::NeedsInput | Pause::SlowReader => true,
                // So as to see it hang up.
                Pause::Congestion | Pause::Memory => self.input.inbox.is_empty(),
                // A job must not be popped for one that has left.
                Pause::Held | Pause::AwaitsAnswers | Pause::UntilTick => {
                    self.input.inbox.len() < Inbox::READ_SIZE || self.is_blocked()
                }
                _ => false,
            }
    }

    #[inline]
    pub(super) fn received(&mut self, received: Received, cx: &mut Context) {
        match received {
            Received::Bytes(bytes) => {
                (self.input.read_at, self.input.timed_from) = (cx.now, cx.moment);
                self.recorder.received_bytes.add_alone(bytes as u64);
            }
            Received::Nothing => self.input.inbox.settle(&mut cx.spare),
            Received::End => self.input.hung_up_at = Some(cx.now),
        }
    }

    /// Does all that can be done now.
    #[inline]
    pub(super) fn serve(&mut self, connections: &mut Connections, cx: &mut Context) {
        let (is_batch_answered, was_kept_back) =
            (self.replies.has_reached(self.batch_end), self.is_kept_back());
        if self.borrowed.is_some() {
            self.review_borrowed(connections, cx);
        }
        self.pause = match self.pause {
            _ if self.must_stop(cx) && !self.replies.awaits_answers() => Pause::Closing,
            pause @ (Pause::Closing | Pause::Congestion) => pause,
            _ => self.take_requests(connections, cx),
        };
        if self.lateness.is_some() || self.may_be_late() {
            self.review_lateness(connections, cx);
        }
        self.input.inbox.settle(&mut cx.spare);
        if is_batch_answered {
            self.batch_end = self.replies.next();
        }
        if self.waiting_since.is_some() || self.permit.pool.is_moving() {
            self.time_wait(is_batch_answered && !was_kept_back, cx.now);
        }
        self.plan_write(is_batch_answered || self.replies.is_settled(), cx);
        if self.input.is_stopped && self.wants_input() {
            cx.actions.push_back(Action::ReadClient(self.id));
        }
    }

    fn take_requests(&mut self, connections: &mut Connections, cx: &mut Context) -> Pause {
        if self.input.inbox.is_empty() {
            return if self.is_over_its_share(cx) { Pause::Memory } else { Pause::NeedsInput };
        }
        let (nodes, table) = connections.of(&self.permit.pool, cx);
        loop {
            let under = (nodes.serial, self.session.dialect(), self.session.database());
            let pause = match self.replies.awaits_answers() {
                true => (!self.collect_answers(table, cx)).then_some(Pause::AwaitsAnswers),
                false => self.reason_to_pause(under, cx),
            };
            if let Some(pause) = pause {
                return pause;
            }
            let (pool, has_earlier) = (&self.permit.pool, self.window.parts() > 0);
            let mut route = Route::new(pool, &nodes.view, &mut cx.keys, has_earlier, cx.now);
            route.earlier_node = self.window.only_node.map(usize::from);
            route.read_at = self.input.read_at;
            route.written_nodes = self.window.written_nodes;
            route.unreplicated = self.window.unreplicated;
            route.is_leaving =
                cx.stop.is_some() || self.is_dismissed || self.input.hung_up_at.is_some();
            let decision = self.session.next(&mut self.input.inbox, &mut route);
            let Route { is_write, purpose, tracked, unreplicated, command, .. } = route;
            self.window.unreplicated = unreplicated;
            let is_sent = matches!(
                decision,
                Decision::Forward { .. } | Decision::Scatter(..) | Decision::Ask(_)
            );
            if is_sent && !cx.keys.is_empty() {
                self.recorder.note_keys(&cx.keys, command, &nodes.view);
            }
            let arrival = Arrival { command, at: self.input.timed_from };
            let pending = tracked.filter(|_| is_sent).map(|it| cx.hold.start_request(it));
            let mut sending = Sending::new(under, purpose, is_write, pending, arrival);
            let pause = self.carry_out(decision, &mut sending, nodes, table, cx);
            if let Some(pending) = pending {
                cx.end(pending);
            }
            if let Some(pause) = pause.or(sending.is_congested.then_some(Pause::Congestion)) {
                return pause;
            }
        }
    }

    #[inline]
    fn reason_to_pause(&self, under: (u64, Dialect, u32), cx: &Context) -> Option<Pause> {
        Some(if self.must_stop(cx) {
            Pause::Closing
        } else if self.is_over_its_share(cx) {
            Pause::Memory
        } else if self.input.inbox.is_empty() {
            Pause::NeedsInput
        } else if self.is_backlogged() {
            Pause::Backlog
        } else if self.replies.outbox.len() >= cx.account.backlog() && self.is_reading(cx.now) {
            Pause::SlowReader
        } else if !self.replies.has_room()
            || !self.window.has_room()
            || (self.window.parts() > 0 && Some(under) != self.sent_under)
            || self.borrowed.as_ref().is_some_and(|it| it.is_switching_nodes())
        {
            Pause::AwaitsReplies
        } else {
            return None;
        })
    }

    #[inline]
    fn must_stop(&self, cx: &Context) -> bool {
        cx.stop == Some(Stop::Now) || self.is_dismissed
    }

    #[inline]
    fn is_over_its_share(&self, cx: &Context) -> bool {
        // The requests of one read are let through, or an inbox could keep its own client waiting.
        let unread = || self.input.inbox.held_bytes().min(2 * Inbox::READ_SIZE);
        cx.account.is_tight()
            && self.held_bytes().saturating_sub(unread()) + self.window.bytes()
                > cx.account.small_share()
    }

    fn is_reading(&self, now: Instant) -> bool {
        !matches!(self.output, Output::Blocked { since } if now >= since + READER_PAUSE)
    }

    /// Whether it is taking its replies, though more slowly than they come.
    pub(super) fn is_catching_up(&self, now: Instant) -> bool {
        matches!(self.output, Output::Blocked { .. }) && self.is_reading(now)
    }

    fn is_backlogged(&self) -> bool {
        !self.session.is_authenticated() && self.replies.outbox.len() >= MAX_STRANGER_BACKLOG
    }

    #[inline]
    fn plan_write(&mut self, is_due: bool, cx: &mut Context) {
        let length = self.replies.outbox.len();
        let may_wait = !is_due && length < MAX_BATCH_BYTES;
        match self.output {
            Output::Blocked { .. } => self.replies.outbox.compact(),
            Output::Writing => {}
            _ if length == 0 => {}
            Output::Sent if may_wait => self.output = Output::Batching { since: cx.now },
            Output::Batching { since } if may_wait && cx.now < since + MAX_BATCH_TIME => {}
            _ => {
                self.output = Output::Writing;
                cx.actions.push_back(Action::WriteClient(self.id));
            }
        }
    }

    #[inline]
    pub(super) fn sent(&mut self, sent: Sent, now: Instant) {
        if sent.bytes > 0 {
            self.recorder.sent_bytes.add_alone(sent.bytes as u64);
            self.input.hung_up_at = self.input.hung_up_at.and(Some(now));
        }
        self.output = match self.output {
            _ if !sent.is_blocked => Output::Sent,
            Output::Blocked { since } if sent.bytes == 0 => Output::Blocked { since },
            _ => Output::Blocked { since: now },
        };
        if sent.is_blocked {
            self.replies.outbox.compact();
        }
    }

    /// Whether it is to be closed now.
    #[inline]
    pub(super) fn end(&mut self, cx: &Context) -> Option<End> {
        let hung_up_at = self.input.hung_up_at;
        match self.output {
            _ if self.has_fallen_behind => return Some(End::FellBehind),
            Output::Sent if self.replies.is_settled() && self.pause != Pause::AwaitsAnswers => {
                self.replies.shrink()
            }
            Output::Blocked { since } if self.must_read() && cx.now >= since + MAX_STALL => {
                return Some(End::StoppedReading);
            }
            // Without a time-out, a frozen node would keep its permit for ever.
            _ => return hung_up_at.filter(|&at| cx.now >= at + MAX_STALL).map(|_| End::HungUp),
        }
        let is_between_requests = || self.input.inbox.is_empty() && !self.input.is_stopped;
        match self.pause {
            Pause::Closing => Some(End::Dismissed),
            Pause::NeedsInput if hung_up_at.is_some() => Some(End::HungUp),
            Pause::NeedsInput if cx.stop.is_some() && is_between_requests() => Some(End::Dismissed),
            _ => None,
        }
    }

    fn must_read(&self) -> bool {
        self.is_backlogged() || (self.pause == Pause::Closing && !self.session.is_authenticated())
    }

    /// When it must be served again even if nothing happens.
    #[inline]
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.output {
            _ if self.pause == Pause::UntilTick => Some(self.input.read_at),
            Output::Batching { since } => Some(since + MAX_BATCH_TIME),
            Output::Blocked { since } if self.must_read() => Some(since + MAX_STALL),
            Output::Blocked { since } if self.pause == Pause::SlowReader => {
                Some(since + READER_PAUSE)
            }
            _ => self.input.hung_up_at.map(|at| at + MAX_STALL),
        }
    }

    /// Gives back the thread's read buffer, should it have that.
    pub(super) fn release_buffer(&mut self, spare: &mut Spare) {
        self.input.inbox.settle(spare);
    }
}
