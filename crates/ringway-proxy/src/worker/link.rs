//! One connection to a node, shared by a worker's clients.
//!
//! No request is ever sent twice. When the connection fails, so does every request on it.

use std::collections::VecDeque;
use std::mem;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringway_reshard::Drain;

use super::Turn;
use super::clients::Clients;
use super::loose_ends::LooseEnds;
use super::replies::Ticket;
use crate::counters::Traffic;
use crate::dial::{Dialled, Fault, dial};
use crate::inbox::Inbox;
use crate::moving::Mark;
use crate::pool::Pool;
use crate::protocol::{Dialect, Expect, Framed, Framer, MAYBE_APPLIED, NOT_SENT};
use crate::rope::Rope;
use crate::view::{Backend, View};

const MAX_QUEUED_BYTES: usize = 1 << 30;
const MAX_QUEUED_REQUESTS: usize = 1 << 20;
/// How long requests wait for a node that timed out and has not answered since.
const SUSPECT_WAIT: Duration = Duration::from_millis(100);
/// How long a new connection waits for the node to finish with an abandoned one.
const FENCE_WAIT: Duration = Duration::from_secs(1);
const READS_A_TURN: usize = 8;

type Task<T> = Pin<Box<dyn Future<Output = T> + Send>>;

pub(super) struct Link {
    pool: Arc<Pool>,
    view: Arc<View>,
    node: usize,
    dialect: Dialect,
    waker: Waker,
    state: State,
    outbox: Rope,
    inbox: Inbox,
    framer: Framer,
    /// How long the reply that is arriving is known to be.
    expected: usize,
    queue: VecDeque<Queued>,
    loose_ends: LooseEnds,
    /// When the node last did anything for the oldest request, or when that was queued.
    progress_at: Instant,
    /// When requests last timed out, unless the node has answered since.
    gave_up_at: Option<Instant>,
    traffic: Traffic,
    published: Traffic,
    pub(super) is_marked: bool,
    is_retired: bool,
}

enum State {
    Closed,
    Dialling(Task<Result<Dialled, Fault>>),
    /// Connected, but a write on an abandoned connection could still land after those sent now.
    Fencing {
        connection: Dialled,
        until: Instant,
    },
    Open(Dialled),
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) ticket: Ticket,
    pub(super) expect: Expect,
    pub(super) is_write: bool,
}

struct Queued {
    request: Request,
    /// How many bytes the link had been given before it.
    start: u64,
}

impl Link {
    pub(super) fn new(
        pool: Arc<Pool>,
        view: Arc<View>,
        node: usize,
        dialect: Dialect,
        waker: Waker,
    ) -> Self {
        Self {
            progress_at: pool.started,
            pool,
            view,
            node,
            dialect,
            waker,
            state: State::Closed,
            outbox: Rope::default(),
            inbox: Inbox::default(),
            framer: Framer::new(dialect),
            expected: 0,
            queue: VecDeque::new(),
            loose_ends: LooseEnds::default(),
            gave_up_at: None,
            traffic: Traffic::default(),
            published: Traffic::default(),
            is_marked: false,
            is_retired: false,
        }
    }

    /// `node` is this link's node in `view`.
    pub(super) fn follow(&mut self, view: &Arc<View>, node: usize) {
        (self.view, self.node) = (Arc::clone(view), node);
    }

    /// It will get no more requests.
    pub(super) fn retire(&mut self) {
        self.is_retired = true;
    }

    pub(super) fn is_spent(&self) -> bool {
        self.is_retired && self.queue.is_empty() && !self.loose_ends.may_still_write()
    }

    pub(super) fn is_waiting(&self) -> bool {
        !self.queue.is_empty() || matches!(self.state, State::Fencing { .. })
    }

    /// `read_at` is when the request came from its client.
    #[inline]
    pub(super) fn queue(
        &mut self,
        request: Request,
        read_at: Instant,
        mark: Option<&Mark>,
        write: &mut dyn FnMut(&mut Rope),
        now: Instant,
    ) -> Result<(), Bytes> {
        // The rest of a pipeline fails with its start, and not one time-out after another.
        if self.gave_up_at.is_some_and(|gave_up_at| read_at < gave_up_at) {
            return Err(self.failure(request, Fault::TimedOut.cause(), false));
        }
        if self.outbox.len() >= MAX_QUEUED_BYTES || self.queue.len() >= MAX_QUEUED_REQUESTS {
            return Err(self.failure(request, "has too many requests waiting", false));
        }
        if self.queue.is_empty() {
            self.progress_at = now;
        }
        self.queue.push_back(Queued { request, start: self.traffic.request_bytes });
        let before = self.outbox.len();
        write(&mut self.outbox);
        if request.expect == Expect::Quiet {
            self.outbox.write(b"mn\r\n");
        }
        self.traffic.requests += 1;
        self.traffic.request_bytes += (self.outbox.len() - before) as u64;
        if let Some(mark) = mark {
            self.loose_ends.mark(self.traffic.requests, mark);
        }
        self.connect();
        Ok(())
    }

    /// Keeps `barrier` until the requests that `drain` names have ended.
    pub(super) fn drain(&mut self, drain: Drain, barrier: &Mark) {
        self.loose_ends.mark_last((drain == Drain::All).then_some(self.traffic.requests), barrier);
        self.hasten();
    }

    /// A new connection can kill the abandoned ones.
    fn hasten(&mut self) {
        if self.loose_ends.keeps_a_move_waiting() {
            self.connect();
        }
    }

    /// Keeps a node from closing the connection as idle.
    pub(super) fn ping(&mut self, now: Instant) {
        if self.queue.is_empty() && matches!(self.state, State::Open(_)) {
            let request = Request { ticket: Ticket::NOBODY, expect: Expect::One, is_write: false };
            let ping: &[u8] =
                if self.dialect == Dialect::Memcached { b"mn\r\n" } else { b"PING\r\n" };
            self.queue(request, now, None, &mut |out| out.write(ping), now).ok();
        }
    }

    #[inline]
    pub(super) fn connect(&mut self) {
        if matches!(self.state, State::Closed) {
            let doomed = self.loose_ends.doomed();
            let dialling = dial(Arc::clone(&self.view), self.node, self.dialect, doomed);
            self.state = State::Dialling(Box::pin(dialling));
            self.waker.wake_by_ref();
        }
    }

    /// Goes on with whatever the link was woken for, other than writing.
    pub(super) fn receive(&mut self, clients: &mut Clients, turn: &mut Turn) {
        let outcome = self.open(turn.now).and_then(|()| self.read(clients, turn));
        if let Err(fault) = outcome {
            self.fail(&fault, clients, turn.now);
        }
        self.inbox.settle(&mut turn.spare);
    }

    fn open(&mut self, now: Instant) -> Result<(), Fault> {
        let cx = &mut Context::from_waker(&self.waker);
        self.loose_ends.poll_closing(cx);
        if let State::Dialling(dialling) = &mut self.state
            && let Poll::Ready(connection) = dialling.as_mut().poll(cx)?
        {
            self.loose_ends.note_killed(&connection.killed);
            if connection.lease.as_ref().is_some_and(|lease| !lease.is_live()) {
                return Err(Fault::Unleased);
            }
            self.state = State::Fencing { connection, until: now + FENCE_WAIT };
            (self.progress_at, self.gave_up_at) = (now, None);
        }
        if matches!(self.state, State::Fencing { until, .. } if !self.loose_ends.may_still_write() || until <= now)
            && let State::Fencing { connection, .. } = mem::replace(&mut self.state, State::Closed)
        {
            self.backend().counters.connections.add(1);
            self.state = State::Open(connection);
        }
        Ok(())
    }

    fn read(&mut self, clients: &mut Clients, turn: &mut Turn) -> Result<(), Fault> {
        for _ in 0..READS_A_TURN {
            let State::Open(Dialled { stream, .. }) = &mut self.state else { return Ok(()) };
            let cx = &mut Context::from_waker(&self.waker);
            match self.inbox.poll_fill(cx, stream, &mut turn.spare, self.expected)? {
                Poll::Pending => return Ok(()),
                Poll::Ready(0) => return Err(Fault::Closed),
                Poll::Ready(bytes) => self.traffic.reply_bytes += bytes as u64,
            }
            (self.progress_at, self.gave_up_at) = (turn.now, None);
            self.hand_out(clients)?;
            self.pool.note_success(self.backend());
        }
        self.waker.wake_by_ref();
        Ok(())
    }

    fn hand_out(&mut self, clients: &mut Clients) -> Result<(), Fault> {
        self.expected = 0;
        while !self.inbox.is_empty() {
            let Queued { request, .. } = self.queue.front_mut().ok_or_else(Fault::malformed)?;
            match (self.framer.frame(&self.inbox, request.expect), &mut request.expect) {
                (Framed::Whole { length, .. }, &mut Expect::Transaction(commands)) => {
                    let has_begun = self.inbox[0] == b'+';
                    request.expect = Expect::After { others: commands, has_begun };
                    self.inbox.skip(length);
                }
                (Framed::Whole { length, .. }, Expect::After { others: others @ 1.., .. }) => {
                    *others -= 1;
                    self.inbox.skip(length);
                }
                (Framed::Whole { length, .. }, Expect::After { has_begun: false, .. }) => {
                    let (request, cause) =
                        (*request, "refused MULTI, so it took the commands one by one");
                    clients.fail(request.ticket, self.failure(request, cause, true));
                    self.finish_reply(length);
                }
                (Framed::Whole { length, kept }, _) => {
                    clients.deliver(request.ticket, &mut self.inbox, kept);
                    self.finish_reply(length - kept);
                }
                (Framed::Partial { at_least }, _) => {
                    self.expected = at_least;
                    break;
                }
                (Framed::Malformed, _) => return Err(Fault::malformed()),
            }
        }
        Ok(())
    }

    #[inline]
    fn finish_reply(&mut self, unread: usize) {
        self.inbox.skip(unread);
        self.queue.pop_front();
        self.traffic.replies += 1;
    }

    pub(super) fn flush(&mut self, clients: &mut Clients, now: Instant) {
        let sent_before = self.sent();
        // A write to a connection that a copier has killed could not be called unsent.
        let reads_first = self.outbox.len() > 0 && self.may_be_fenced();
        if let State::Open(connection) = &mut self.state
            && !(reads_first && connection.has_news())
        {
            let (cx, stream) = (&mut Context::from_waker(&self.waker), &mut connection.stream);
            let sending = match self.dialect == Dialect::Memcached && self.view.connector.is_some()
            {
                true => self.outbox.poll_send_with_last_byte_apart(cx, stream),
                false => self.outbox.poll_send(cx, stream),
            };
            match sending {
                Poll::Ready(Err(error)) => self.fail(&error.into(), clients, now),
                // A frozen node's system still takes bytes, so only a long request's count.
                _ if self.sent() > sent_before
                    && self.queue.get(1).is_none_or(|second| second.start > sent_before) =>
                {
                    self.progress_at = now;
                }
                _ => {}
            }
        }
        self.loose_ends.note_ended(self.traffic.requests - self.queue.len() as u64);
        self.publish();
    }

    /// `forgives` starts the node's time afresh.
    pub(super) fn check_deadline(&mut self, clients: &mut Clients, now: Instant, forgives: bool) {
        if matches!(self.state, State::Fencing { until, .. } if until <= now) {
            self.waker.wake_by_ref();
        }
        if forgives {
            self.progress_at = now;
        }
        let timeout = self.view.settings.timeout.unwrap_or(Duration::MAX);
        let limit = if self.gave_up_at.is_some() { timeout.min(SUSPECT_WAIT) } else { timeout };
        if !self.queue.is_empty() && now.saturating_duration_since(self.progress_at) >= limit {
            // A connection that is still being made is left to finish.
            if matches!(self.state, State::Open(_)) {
                self.close();
            }
            self.fail_queue(&Fault::TimedOut, clients, now);
            self.hasten();
        }
    }

    fn fail(&mut self, fault: &Fault, clients: &mut Clients, now: Instant) {
        let was_idle = self.queue.is_empty() && matches!(self.state, State::Open(_));
        self.close();
        // Servers close idle connections, which says nothing of their health.
        if was_idle {
            self.backend().counters.eofs.add(1);
            // A node can refuse a request and close before it has read all of it.
            self.outbox = Rope::default();
        } else {
            self.fail_queue(fault, clients, now);
        }
    }

    fn close(&mut self) {
        let State::Open(connection) = mem::replace(&mut self.state, State::Closed) else { return };
        self.backend().counters.connections.subtract(1);
        (self.inbox, self.framer, self.expected) = (Inbox::default(), Framer::new(self.dialect), 0);
        if self.queue.iter().any(|it| it.request.is_write && it.start < self.sent()) {
            self.loose_ends.abandon(connection);
            self.waker.wake_by_ref();
        }
    }

    fn fail_queue(&mut self, fault: &Fault, clients: &mut Clients, now: Instant) {
        let counters = &self.backend().counters;
        match fault {
            Fault::TimedOut => counters.timeouts.add(1),
            Fault::Closed => counters.eofs.add(1),
            Fault::Unleased | Fault::Other(_) => counters.errors.add(1),
        };
        self.gave_up_at = matches!(fault, Fault::TimedOut).then_some(now);
        if !matches!(fault, Fault::Unleased) {
            self.pool.note_failure(self.backend(), fault.cause(), now);
        }
        let sent = self.sent();
        for Queued { request, start } in mem::take(&mut self.queue) {
            clients.fail(request.ticket, self.failure(request, fault.cause(), start < sent));
        }
        self.outbox = Rope::default();
    }

    #[cold]
    fn failure(&self, request: Request, cause: &str, was_sent: bool) -> Bytes {
        self.pool.counters.failed_requests.add(1);
        let outcome = match (was_sent, request.is_write) {
            _ if request.expect == Expect::Silence => return Bytes::new(),
            (false, _) => NOT_SENT,
            (true, true) => MAYBE_APPLIED,
            (true, false) => "",
        };
        let message = format!("node {:?} {cause}{outcome}", self.backend().name);
        if self.may_be_fenced() && !(was_sent && request.is_write) {
            return self.dialect.try_again(&message);
        }
        self.dialect.error(&message)
    }

    fn may_be_fenced(&self) -> bool {
        self.view.stage.lease.as_ref().is_some_and(|lease| !lease.is_live())
    }

    fn sent(&self) -> u64 {
        self.traffic.request_bytes - self.outbox.len() as u64
    }

    fn publish(&mut self) {
        let (sent, queue) = (self.sent(), &self.queue);
        let unanswered = match self.outbox.len() {
            0 => queue.len(),
            _ => queue.partition_point(|it| it.start < sent),
        };
        self.traffic.unanswered = unanswered as u64;
        self.traffic.unanswered_bytes = queue.front().map_or(0, |it| sent.saturating_sub(it.start));
        self.traffic.unsent = (queue.len() - unanswered) as u64;
        self.traffic.unsent_bytes = self.outbox.len() as u64;
        self.backend().counters.traffic.publish(&self.published, &self.traffic);
        self.published = self.traffic;
    }

    pub(super) fn backend(&self) -> &Arc<Backend> {
        &self.view.backends[self.node]
    }
}

impl Drop for Link {
    fn drop(&mut self) {
        self.close();
    }
}
