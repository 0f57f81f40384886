//! One connection to a node: when it is opened, written to and given up.
//!
//! No request is ever sent twice. When the connection fails, so does every request on it.

mod own;

use std::collections::VecDeque;
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use bytes::BytesMut;
use ringway_backend::{ConnectionId, Greeting};
use ringway_reshard::{Drain, Rule};

pub(super) use self::own::{Own, Unblock};
use super::batching::Batching;
use super::budget::Charge;
use super::clients::Clients;
use super::failure::{Applied, Failure};
use super::hold::Pending;
use super::reply_queue::Ticket;
use super::request_queue::{Answer, Request, RequestQueue};
use super::unconfirmed::UnconfirmedWrites;
use super::{Action, Context, Fault, Received, Sent, Target};
use crate::observe::counters::Traffic;
use crate::routing::{Lease, Pool, Purpose};
use crate::wire::{Dialect, Expect, Rope, Spare, redis};

const MAX_QUEUED_BYTES: usize = 1 << 30;
const MAX_QUEUED_REQUESTS: usize = 1 << 20;
/// Beyond this much traffic in flight, heavy clients take turns. A light one waits behind no more.
const NEAR_CAPACITY: usize = 1 << 20;
/// A distant node needs more in flight to be kept busy, so the time that connecting took can raise it.
const CAPACITY_A_MILLISECOND: usize = 128 << 10;
const MAX_CAPACITY: usize = 16 << 20;
/// A node that is silent for this long keeps no client from the other nodes.
const STALLED: Duration = Duration::from_millis(50);
/// How long requests wait for a node that timed out and has not answered since.
const SUSPECT_WAIT: Duration = Duration::from_millis(100);
/// How long a new socket waits for the node to finish with an abandoned one.
const FENCE_WAIT: Duration = Duration::from_secs(1);

pub(super) struct Connection {
    id: usize,
    pub(super) pool: Arc<Pool>,
    pub(super) target: Target,
    /// `None` unless it is for one client at a time.
    pub(super) own: Option<Box<Own>>,
    state: State,
    requests: RequestQueue,
    unconfirmed: UnconfirmedWrites,
    /// It has seen to the thread's abandoned sockets up to this one.
    fenced_socket: u64,
    timer: Timer,
    batching: Batching,
    /// Clients that send no more until there is room.
    waiters: VecDeque<usize>,
    capacity: usize,
    published: Traffic,
    charge: Charge,
}

enum State {
    Closed,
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
    pub(super) fn new(id: usize, pool: Arc<Pool>, target: Target) -> Self {
        Self {
            id,
            requests: RequestQueue::new(target.kind.dialect),
            own: (target.kind.purpose == Purpose::Own).then(|| Box::new(Own::new(pool.started))),
            timer: Timer::new(pool.started),
            pool,
            target,
            batching: Batching::default(),
            state: State::Closed,
            unconfirmed: UnconfirmedWrites::default(),
            fenced_socket: 0,
            waiters: VecDeque::new(),
            capacity: NEAR_CAPACITY,
            published: Traffic::default(),
            charge: Charge::default(),
        }
    }

    pub(super) fn is_idle(&self) -> bool {
        self.requests.is_empty() && self.waiters.is_empty() && !self.unconfirmed.has_abandoned()
    }

    pub(super) fn is_waiting(&self) -> bool {
        let is_blocked = || self.own.as_ref().is_some_and(|own| own.may_block());
        (!self.requests.is_empty() && !is_blocked()) || matches!(self.state, State::Fencing { .. })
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
        self.requests.push(request, write);
        if let Some(pending) = pending {
            self.unconfirmed.track(self.requests.started(), pending, cx);
        }
        // An own connection is opened in its turn, and only once: a second would have no watch.
        if self.own.is_none() {
            self.connect(cx);
        }
        Ok(())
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

    #[inline]
    pub(super) fn connect(&mut self, cx: &mut Context) {
        if matches!(self.state, State::Closed) {
            let (target, kill) = (self.target.clone(), self.unconfirmed.killable());
            let lease =
                target.view.stage.lease.clone().filter(|_| target.kind.purpose != Purpose::Control);
            self.state = State::Connecting { lease, since: cx.now };
            cx.actions.push_back(Action::Connect { connection: self.id, target, kill });
        }
    }

    pub(super) fn connected(
        &mut self,
        greeting: Greeting,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        self.unconfirmed.note_killed(&greeting.killed, cx);
        let State::Connecting { lease, since } = &self.state else { return };
        // A copier that fenced this proxy may have killed its connections before this had a name.
        if lease.as_ref().is_some_and(|lease| !lease.is_live())
            && Rule::CheckLeaseAfterConnecting.holds()
        {
            return self.fail(&Fault::Unleased, clients, cx);
        }
        if let Some(Err(fault)) = self.own.as_mut().map(|own| own.admit(greeting.census)) {
            return self.fail(&fault, clients, cx);
        }
        let distance = (cx.now - *since).as_millis() as usize;
        self.capacity = (distance * CAPACITY_A_MILLISECOND).clamp(NEAR_CAPACITY, MAX_CAPACITY);
        self.target.backend().counters.connections.add(1);
        self.state = State::Fencing { id: greeting.id, until: cx.now + FENCE_WAIT };
        self.timer = Timer::new(cx.now);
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
        self.requests.inbox.settle(&mut cx.spare);
        if let Err(fault) = outcome {
            self.fail(&fault, clients, cx);
        }
    }

    fn hand_out(&mut self, clients: &mut Clients, cx: &mut Context) -> Result<(), Fault> {
        while let Some((request, answer)) = self.requests.next_answer(&cx.account)? {
            match answer {
                Answer::Reply { kept, .. } if self.was_interrupted(request, kept) => {
                    self.requests.inbox.skip(kept);
                    // Or every hold would copy the keys of all who wait, however idle.
                    self.unconfirmed.forget_writes(cx);
                    clients.answer(request, Err(self.interruption()), cx);
                }
                Answer::Reply { kept, unwanted } => {
                    self.note_health(&self.requests.inbox[..kept], cx.now);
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
        self.unconfirmed.note_ended(self.requests.ended(), cx);
        let unsent = self.requests.outbox.len();
        let is_due = unsent > 0 && !self.batching.may_wait(unsent, cx.now);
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
        matches!(self.state, State::Open { .. }).then_some(&mut self.requests.outbox)
    }

    #[inline]
    pub(super) fn sent(&mut self, sent: Sent, cx: &mut Context) {
        if let State::Open { is_blocked, .. } = &mut self.state {
            *is_blocked = sent.is_blocked;
        }
        // A frozen node's system still takes bytes, so only a long request's count.
        if self.requests.were_of_oldest(sent.bytes) {
            self.timer.progress_at = cx.now;
        }
        self.publish(cx);
    }

    /// `forgives` starts the node's time afresh.
    pub(super) fn check_deadline(
        &mut self,
        forgives: bool,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        if forgives {
            self.timer.progress_at = cx.now;
        }
        let silence = cx.now.saturating_duration_since(self.timer.progress_at);
        if silence >= STALLED {
            self.waiters.retain(|&client| !clients.admit_if_answered(client));
        }
        let timeout = self.target.view.settings.timeout.unwrap_or(Duration::MAX);
        let limit = match self.target.kind.purpose {
            Purpose::Shared if self.timer.gave_up_at.is_some() => timeout.min(SUSPECT_WAIT),
            Purpose::Own => timeout.saturating_add(self.time_to_block()),
            purpose => purpose.stretch(timeout),
        };
        if !self.requests.is_empty() && silence >= limit {
            // A connection that is still being made is left to finish.
            if matches!(self.state, State::Open { .. }) {
                self.close(&Fault::TimedOut, cx);
            }
            self.fail_requests(&Fault::TimedOut, clients, cx);
            self.reconnect_to_fence(cx);
        }
    }

    pub(super) fn fail(&mut self, fault: &Fault, clients: &mut Clients, cx: &mut Context) {
        let was_idle = self.requests.is_empty() && matches!(self.state, State::Open { .. });
        self.requests.inbox.settle(&mut cx.spare);
        self.close(fault, cx);

        // Servers close idle connections, which says nothing of their health.
        if was_idle {
            self.target.backend().counters.eofs.add(1);
            // A node can refuse a request and close before it has read all of it.
            self.requests.outbox = Rope::default();
        } else {
            self.fail_requests(fault, clients, cx);
        }
    }

    /// For one that is idle, and will not be used again.
    pub(super) fn discard(&mut self, cx: &mut Context) {
        self.close(&Fault::Closed, cx);
        self.flush(cx);
        cx.account.charge_node(&mut self.charge, 0);
    }

    fn close(&mut self, fault: &Fault, cx: &mut Context) {
        self.own.iter_mut().for_each(|own| own.note_closed(fault));
        let connection = self.id;
        let id = match mem::replace(&mut self.state, State::Closed) {
            State::Closed => return,
            State::Connecting { .. } => {
                return cx.actions.push_back(Action::Disconnect(connection));
            }
            State::Fencing { id, .. } | State::Open { id, .. } => id,
        };
        self.target.backend().counters.connections.subtract(1);
        self.batching = Batching::default();
        self.requests.forget_input(self.target.kind.dialect);
        let action = match self.requests.has_sent_a_write() {
            true => {
                let socket = self.unconfirmed.abandon(id.clone(), cx);
                // A client that has left sends no later write.
                if let Some(id) = id.filter(|_| *fault != Fault::Interrupted) {
                    cx.unfenced.add(socket, self.target.backend(), id);
                }
                Action::Abandon { connection, socket }
            }
            false => Action::Disconnect(connection),
        };
        cx.actions.push_back(action);
    }

    fn fail_requests(&mut self, fault: &Fault, clients: &mut Clients, cx: &mut Context) {
        let backend = self.target.backend();
        match fault {
            Fault::TimedOut => backend.counters.timeouts.add(1),
            Fault::Closed => backend.counters.eofs.add(1),
            Fault::Crowded | Fault::NoDescriptors => 0,
            _ => backend.counters.errors.add(1),
        };
        // The kills among them may not have been sent.
        self.fenced_socket = 0;
        self.timer.gave_up_at = (*fault == Fault::TimedOut).then_some(cx.now);
        if *fault != Fault::Unleased && self.own.is_none() {
            self.pool.note_failure(backend, fault, cx.now);
        }
        for (request, was_sent) in self.requests.take_all() {
            clients.answer(request, Err(self.failure(request, fault, was_sent)), cx);
        }
    }

    #[cold]
    pub(super) fn failure(&self, request: Request, cause: &Fault, was_sent: bool) -> Failure {
        self.pool.counters.failed_requests.add(1);
        let applied = match (was_sent, request.is_write) {
            (false, _) => Applied::NotSent,
            (true, false) => Applied::No,
            (true, true) => Applied::Maybe,
        };
        let node = Arc::clone(self.target.backend());
        Failure { node, cause: cause.clone(), applied, is_transient: self.may_be_fenced() }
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
