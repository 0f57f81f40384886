//! One connection to a node: when it is opened, written to and given up.
//!
//! When it fails, so does every request on it. Only in a failover is one sent again, and only if it
//! is known to have done nothing.

mod closing;
mod failover;
mod latency;
mod opening;
mod own;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use ringway_backend::ConnectionId;
use ringway_reshard::{Drain, Rule};

use self::failover::Recall;
use self::latency::Latency;
use self::opening::Search;
pub(super) use self::own::{Own, Unblock};
use super::batching::Batching;
use super::budget::Charge;
use super::clients::Clients;
use super::failure::Failure;
use super::hold::Pending;
use super::reply_queue::Ticket;
use super::request_queue::{Answer, Request, RequestQueue};
use super::timing::Arrival;
use super::unconfirmed::UnconfirmedWrites;
use super::{Action, Context, Fault, Received, Sent, Target};
use crate::observe::counters::Traffic;
use crate::observe::recorder::Recorder;
use crate::routing::{Lease, Pool, Purpose};
use crate::wire::{Dialect, Expect, Rope, Spare, redis};

const MAX_QUEUED_BYTES: usize = 1 << 30;
const MAX_QUEUED_REQUESTS: usize = 1 << 20;
/// Beyond this much traffic in flight, heavy clients take turns. A light one waits behind no more.
const NEAR_CAPACITY: usize = 1 << 20;
/// A node that is silent for this long keeps no client from the other nodes.
const STALLED: Duration = Duration::from_millis(50);

pub(super) struct Connection {
    id: usize,
    pub(super) pool: Arc<Pool>,
    pub(super) target: Target,
    /// `None` unless it is for one client at a time.
    pub(super) own: Option<Box<Own>>,
    state: State,
    search: Search,
    /// What the server said that it was, when the socket was opened.
    was_replica: Option<bool>,
    role_check_at: Option<Instant>,
    /// From when its server is known to be no primary, until that has answered every write.
    recall: Option<Box<Recall>>,
    requests: RequestQueue,
    no_output: Rope,
    unconfirmed: UnconfirmedWrites,
    /// It has seen to the thread's abandoned sockets up to this one.
    fenced_socket: u64,
    timer: Timer,
    batching: Batching,
    /// Clients that send no more until there is room.
    waiters: VecDeque<usize>,
    capacity: usize,
    published: Traffic,
    latency: Latency,
    charge: Charge,
}

enum State {
    Closed,
    /// It has no socket until a failover has given the node a primary.
    AwaitingPrimary,
    /// With the lease that it is being named under.
    Connecting {
        lease: Option<Arc<dyn Lease>>,
        since: Instant,
    },
    /// Connected, but a write on an abandoned socket could still land after those sent now.
    Fencing {
        id: Option<ConnectionId>,
        until: Instant,
    },
    Open {
        id: Option<ConnectionId>,
        is_blocked: bool,
    },
}

struct Timer {
    /// When the node last did anything for the oldest request, or when that was queued.
    progress_at: Instant,
    /// When requests last timed out, unless the node has answered since.
    gave_up_at: Option<Instant>,
}

impl Connection {
    pub(super) fn new(id: usize, pool: Arc<Pool>, recorder: Arc<Recorder>, target: Target) -> Self {
        Self {
            id,
            requests: RequestQueue::new(target.kind.dialect),
            own: (target.kind.purpose == Purpose::Own).then(|| Box::new(Own::new(pool.started))),
            timer: Timer::new(pool.started),
            pool,
            target,
            batching: Batching::default(),
            state: State::Closed,
            search: Search::default(),
            was_replica: None,
            role_check_at: None,
            recall: None,
            no_output: Rope::default(),
            unconfirmed: UnconfirmedWrites::default(),
            fenced_socket: 0,
            waiters: VecDeque::new(),
            capacity: NEAR_CAPACITY,
            published: Traffic::default(),
            latency: Latency::new(recorder),
            charge: Charge::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.waiters.is_empty() && !self.unconfirmed.has_abandoned()
    }

    pub(super) fn is_waiting(&self) -> bool {
        let is_blocked = || self.own.as_ref().is_some_and(|own| own.may_block());
        (!self.requests.is_empty() && (!is_blocked() || self.is_held_back()))
            || matches!(self.state, State::Fencing { .. } | State::AwaitingPrimary)
    }

    pub(super) fn is_congested(&self) -> bool {
        self.requests.expected_bytes() > self.capacity
    }

    pub(super) fn add_waiter(&mut self, client: usize) {
        self.waiters.push_back(client);
    }

    /// `read_at` is when the request came from its client.
    #[inline(always)]
    pub(super) fn queue(
        &mut self,
        request: Request,
        read_at: Instant,
        pending: Option<Pending>,
        write: &mut dyn FnMut(&mut Rope),
        cx: &mut Context,
    ) -> Result<(), Failure> {
        // The rest of a pipeline fails with its start, and not one time-out after another.
        if self.timer.gave_up_at.is_some_and(|gave_up_at| read_at < gave_up_at) {
            return Err(self.failure(request, &Fault::TimedOut, false));
        }
        if let Some(fault) = self.own.as_ref().and_then(|own| own.fault.as_ref()) {
            return Err(self.failure(request, fault, false));
        }
        let unsent = self.requests.outbox.len();
        if unsent >= MAX_QUEUED_BYTES
            || self.requests.len() >= MAX_QUEUED_REQUESTS
            || cx.account.has_no_room_beside(unsent)
            || (cx.account.is_crowding(unsent) && cx.now >= self.timer.progress_at + STALLED)
        {
            return Err(self.failure(request, &Fault::Overloaded, false));
        }
        if self.fenced_socket != cx.sockets_abandoned {
            self.kill_abandoned_of_others(cx);
        }
        if self.requests.is_empty() {
            self.timer.progress_at = cx.now;
        }
        if self.role_check_at.is_some_and(|at| at <= cx.now) {
            self.check_role(cx.now);
        }
        self.requests.push(request, write);
        if let Some(pending) = pending {
            cx.hold.await_reply(pending);
            self.unconfirmed.track(self.requests.started(), pending, cx);
        }
        // An own connection is opened in its turn, and only once: a second would have no watch.
        if self.own.is_none() {
            self.connect(cx);
        }
        Ok(())
    }

    /// Has the request that was last queued timed.
    #[inline]
    pub(super) fn trace(&mut self, arrival: Arrival, cx: &Context) {
        self.requests.trace_last(arrival, cx.keys.first_on(self.target.node));
    }

    /// A write that timed out on another connection must not land after those sent on this one.
    #[cold]
    fn kill_abandoned_of_others(&mut self, cx: &mut Context) {
        if self.target.kind.purpose == Purpose::Control
            || self.own.as_ref().is_some_and(|it| it.is_subscribed)
        {
            return;
        }
        let (since, own) = (
            mem::replace(&mut self.fenced_socket, cx.sockets_abandoned),
            self.unconfirmed.killable(),
        );
        for id in cx
            .unfenced
            .later_than(since, self.target.backend())
            .iter()
            .filter(|id| !own.contains(id))
        {
            self.tell(Ticket::NOBODY, Expect::One, &redis::encode(id.kill_command()), cx);
        }
    }

    /// Sends one of the proxy's own requests. It has no client to hear of a failure.
    pub(super) fn tell(
        &mut self,
        ticket: Ticket,
        expect: Expect,
        request: &[u8],
        cx: &mut Context,
    ) -> bool {
        let request_of_proxy = Request::of_proxy(ticket, expect);
        self.queue(request_of_proxy, cx.now, None, &mut |out| out.write(request), cx).is_ok()
    }

    /// Takes a share of `barrier` until the requests that `drain` names have ended.
    pub(super) fn drain(&mut self, drain: Drain, barrier: Pending, cx: &mut Context) {
        if self.is_blocking() && (drain == Drain::All || self.unconfirmed.is_tracking()) {
            if !Rule::DrainBlockedCommands.holds() {
                return;
            }
            self.interrupt(cx.now);
        }
        let all = (drain == Drain::All).then_some(self.requests.started());
        self.unconfirmed.put_last(all, barrier, cx);
        self.reconnect_to_fence(cx);
    }

    /// A new socket can kill the abandoned ones.
    fn reconnect_to_fence(&mut self, cx: &mut Context) {
        if self.unconfirmed.keeps_a_move_waiting() {
            self.connect(cx);
        }
    }

    /// Keeps a node from closing the connection as idle.
    pub(super) fn ping(&mut self, cx: &mut Context) {
        if self.requests.is_empty() && matches!(self.state, State::Open { .. }) {
            let ping: &[u8] = if self.target.kind.dialect == Dialect::Memcached {
                b"mn\r\n"
            } else {
                b"PING\r\n"
            };
            self.tell(Ticket::NOBODY, Expect::One, ping, cx);
        }
    }

    pub(super) fn abandoned_closed(&mut self, socket: u64, cx: &mut Context) {
        self.unconfirmed.note_closed(socket, cx);
    }

    pub(super) fn buffer(&mut self, spare: &mut Spare) -> Option<&mut BytesMut> {
        let has_socket = matches!(self.state, State::Fencing { .. } | State::Open { .. });
        has_socket.then(|| self.requests.buffer(spare))
    }

    #[inline]
    pub(super) fn received(&mut self, received: Received, clients: &mut Clients, cx: &mut Context) {
        let outcome = match received {
            Received::Nothing => Ok(()),
            Received::End => Err(Fault::Closed),
            Received::Bytes(bytes) => {
                self.requests.note_received(bytes);
                self.batching.note_reply(cx.now);
                self.timer = Timer::new(cx.now);
                match &self.own {
                    Some(own) if own.is_subscribed => self.hand_out_messages(clients, cx),
                    _ => self.hand_out(clients, cx),
                }
            }
        };
        self.publish_latency();
        self.requests.inbox.settle(&mut cx.spare);
        if let Err(fault) = outcome {
            self.fail(&fault, clients, cx);
        }
    }

    fn hand_out(&mut self, clients: &mut Clients, cx: &mut Context) -> Result<(), Fault> {
        if self.target.primary.is_deposed() {
            self.begin_recall(cx);
        }
        while let Some((queued, answer)) = self.requests.next_answer(&cx.account)? {
            let request = queued.request;
            if self.may_bear_on_failover(request, &answer) && self.heed_answer(queued, &answer, cx)
            {
                continue;
            }
            let reply_bytes = if let Answer::Reply { kept, .. } = answer { kept } else { 0 };
            self.note_ended(&queued, reply_bytes, cx);
            match answer {
                Answer::Reply { kept, .. } if self.was_interrupted(request, kept) => {
                    self.requests.inbox.skip(kept);
                    // Or every hold would copy the keys of all who wait, however idle.
                    self.unconfirmed.forget_writes(cx);
                    clients.answer(request, Err(self.interruption()), cx);
                }
                Answer::Reply { kept, unwanted } => {
                    let reply = &self.requests.inbox[..kept];
                    self.note_health(reply, cx.now);
                    if self.unconfirmed.is_tracking() {
                        self.unconfirmed.note_reply(queued.number + 1, reply, cx);
                    }
                    clients.deliver(request, &mut self.requests.inbox, kept, cx);
                    self.requests.inbox.skip(unwanted);
                }
                Answer::Aborted(error) => {
                    self.note_health(&error, cx.now);
                    clients.answer(request, Ok(redis::aborted_for(&error)), cx);
                }
                Answer::Failed(fault) => {
                    clients.answer(request, Err(self.failure(request, &fault, true)), cx);
                }
            }
        }
        Ok(())
    }

    #[inline]
    fn note_health(&self, reply: &[u8], now: Instant) {
        if self.target.kind.purpose == Purpose::Shared {
            self.pool.note_reply(self.target.backend(), redis::node_error(reply), now);
        }
    }

    /// Lets a waiting client go on, if there is room. Returns whether one did.
    #[inline]
    pub(super) fn admit_waiter(&mut self, clients: &mut Clients) -> bool {
        !self.is_congested() && self.waiters.pop_front().map(|it| clients.admit(it)).is_some()
    }

    /// Ends a turn in which anything happened to it.
    #[inline]
    pub(super) fn flush(&mut self, cx: &mut Context) {
        if let State::Fencing { id, until } = &mut self.state
            && (!self.unconfirmed.has_abandoned() || *until <= cx.now)
        {
            self.state = State::Open { id: id.take(), is_blocked: false };
        }
        if self.recall.is_none() {
            self.unconfirmed.note_ended(self.requests.ended(), cx);
            self.requests.forget_answered();
        }
        let unsent = self.requests.outbox.len();
        let is_due =
            unsent > 0 && !self.is_withholding() && !self.batching.may_wait(unsent, cx.now);
        match self.state {
            State::Open { is_blocked, .. } if is_blocked || is_due => {
                self.batching.note_written(self.requests.has_sent_none(), cx.now);
                let (connection, reads_first) = (self.id, self.may_be_fenced());
                cx.actions.push_back(Action::WriteNode { connection, reads_first });
            }
            _ => self.publish(cx),
        }
    }

    pub(super) fn output(&mut self) -> Option<&mut Rope> {
        // Given nothing, TLS still sends what it has taken already.
        let is_withholding = self.is_withholding();
        matches!(self.state, State::Open { .. })
            .then(|| if is_withholding { &mut self.no_output } else { self.requests.output() })
    }

    #[inline]
    pub(super) fn sent(&mut self, sent: Sent, cx: &mut Context) {
        if let State::Open { is_blocked, .. } = &mut self.state {
            *is_blocked = sent.is_blocked;
        }
        if sent.bytes > 0 {
            self.requests.note_write(cx.moment);
        }
        // A frozen node's system still takes bytes, so only a long request's count.
        if self.requests.were_of_oldest(sent.bytes) {
            self.timer.progress_at = cx.now;
        }
        self.publish(cx);
    }

    pub(super) fn may_be_fenced(&self) -> bool {
        self.target.view.stage.lease.as_ref().is_some_and(|lease| !lease.is_live())
    }

    fn publish(&mut self, cx: &mut Context) {
        self.requests.shrink();
        cx.account.charge_node(&mut self.charge, self.requests.held_bytes());
        let traffic = self.requests.traffic();
        self.target.backend().counters.traffic.publish(&self.published, &traffic);
        self.published = traffic;
    }
}

impl Timer {
    fn new(now: Instant) -> Self {
        Self { progress_at: now, gave_up_at: None }
    }
}
