//! The requests on one connection to a node, in order, and which reply answers which.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};

use super::Fault;
use super::budget::Account;
use super::reply_queue::Ticket;
use super::timing::{Arrival, Moment, Trace, Traces};
use crate::observe::counters::Traffic;
use crate::wire::{Dialect, Expect, Framed, Framer, Inbox, Rope, Spare};

const KEPT_REQUESTS: usize = 4096;
/// Dropping part of a rope costs an allocation, so a busy connection does it only for this much.
const MOST_ANSWERED_BYTES: u64 = 32 << 10;

pub(super) struct RequestQueue {
    pub(super) outbox: Rope,
    pub(super) inbox: Inbox,
    pub(super) traces: Traces,
    queue: VecDeque<Queued>,
    reply: Arriving,
    /// The requests' own lengths, and those guessed for their replies.
    expected_bytes: usize,
    traffic: Traffic,
    /// How many bytes the outbox has been given.
    position: u64,
    /// `None` where no request is ever sent again.
    kept: Option<Kept>,
}

/// A copy of the requests' bytes, from before they are sent until they are answered.
#[derive(Default)]
struct Kept {
    bytes: Rope,
    /// The position that they reach to.
    end: u64,
}

#[derive(Clone, Copy)]
pub(super) struct Request {
    pub(super) ticket: Ticket,
    pub(super) expect: Expect,
    pub(super) is_write: bool,
    /// Its own length, and that guessed for its reply.
    pub(super) expected_bytes: u32,
}

impl Request {
    /// One that the proxy makes for itself.
    pub(super) fn of_proxy(ticket: Ticket, expect: Expect) -> Self {
        Self { ticket, expect, is_write: false, expected_bytes: 0 }
    }
}

#[derive(Clone, Copy)]
pub(super) struct Queued {
    pub(super) request: Request,
    /// How often it has been taken back from a server, to go to the next.
    pub(super) resends: u8,
    /// How many requests and bytes the connection had been given before it.
    pub(super) number: u64,
    start: u64,
    pub(super) trace: Trace,
}

impl Queued {
    pub(super) fn resent(self, was_sent: bool) -> Self {
        Self { resends: self.resends.saturating_add(was_sent.into()), ..self }
    }
}

/// A request that has been taken off the queue with its bytes.
pub(super) struct Recalled {
    pub(super) queued: Queued,
    pub(super) bytes: Bytes,
    /// Whether all of it was sent. A server carries out no part of one.
    pub(super) was_sent: bool,
}

/// What is known of the reply that is arriving.
struct Arriving {
    framer: Framer,
    at_least: usize,
    is_discarded: bool,
    /// Once `MULTI` has been answered.
    transaction: Option<Queueing>,
    /// The first error for a command within a transaction, which `EXEC` does not repeat.
    queueing_error: Option<Bytes>,
}

struct Queueing {
    /// How many replies come before that to `EXEC`.
    others: u32,
    has_begun: bool,
}

pub(super) enum Answer {
    /// The inbox's first `kept` bytes. The caller takes them, and skips `unwanted` more.
    Reply {
        kept: usize,
        unwanted: usize,
    },
    /// The node has discarded the transaction, for this error.
    Aborted(Bytes),
    Failed(Fault),
}

impl RequestQueue {
    pub(super) fn new(dialect: Dialect) -> Self {
        Self {
            outbox: Rope::default(),
            inbox: Inbox::default(),
            traces: Traces::default(),
            queue: VecDeque::new(),
            reply: Arriving::new(dialect),
            expected_bytes: 0,
            traffic: Traffic::default(),
            position: 0,
            kept: (dialect != Dialect::Memcached).then(Kept::default),
        }
    }

    pub(super) fn len(&self) -> usize {
        self.queue.len()
    }

    pub(super) fn is_empty(&self) -> bool {
        self.queue.is_empty()
    }

    pub(super) fn expected_bytes(&self) -> usize {
        self.expected_bytes
    }

    pub(super) fn held_bytes(&self) -> usize {
        let sent = self.kept.as_ref().map_or(0, |it| {
            (it.bytes.len() + (self.position - it.end) as usize).saturating_sub(self.outbox.len())
        });
        let queued = self.len() * size_of::<Queued>() + self.traces.held_bytes();
        sent + self.outbox.len() + self.inbox.held_bytes() + queued
    }

    /// How many requests there have been.
    pub(super) fn started(&self) -> u64 {
        self.traffic.requests
    }

    /// How many have ended with none before them left.
    pub(super) fn ended(&self) -> u64 {
        self.queue.front().map_or(self.started(), |oldest| oldest.number)
    }

    #[inline]
    pub(super) fn push(&mut self, request: Request, write: &mut dyn FnMut(&mut Rope)) {
        self.queue.push_back(self.queued(request, self.started()));
        let before = self.outbox.len();
        write(&mut self.outbox);
        if request.expect == Expect::Quiet {
            self.outbox.write(b"mn\r\n");
        }
        self.expected_bytes += request.expected_bytes as usize;
        self.traffic.requests += 1;
        let length = (self.outbox.len() - before) as u64;
        self.traffic.request_bytes += length;
        self.position += length;
    }

    #[inline]
    fn queued(&self, request: Request, number: u64) -> Queued {
        Queued { request, resends: 0, number, start: self.position, trace: self.traces.untimed() }
    }

    #[inline]
    pub(super) fn trace_last(&mut self, arrival: Arrival, key: Option<&[u8]>) {
        if let Some(last) = self.queue.back_mut() {
            last.trace = self.traces.add(arrival, key);
        }
    }

    #[inline]
    pub(super) fn note_write(&mut self, now: Moment) {
        self.traces.note_write(self.sent_bytes(), now);
    }

    /// For a request that has left the queue in this turn.
    pub(super) fn sent_at(&self, queued: &Queued) -> Option<Moment> {
        self.traces.sent_at(queued.start)
    }

    /// Adds one of the proxy's own that no count includes.
    pub(super) fn push_uncounted(&mut self, ticket: Ticket, bytes: Bytes) {
        let request = Request::of_proxy(ticket, Expect::One);
        self.push_again(self.queued(request, self.started()), bytes);
    }

    /// The same, ahead of all others. None may have been sent.
    pub(super) fn put_first(&mut self, ticket: Ticket, requests: Vec<Bytes>) {
        let (number, request) = (self.ended(), Request::of_proxy(ticket, Expect::One));
        let others = self.recall(&[]);
        // With the oldest trace, so that the keys of the others are kept.
        let trace = others.first().map_or(self.traces.untimed(), |it| it.queued.trace.untimed());
        let queued = Queued { trace, ..self.queued(request, number) };
        requests.into_iter().for_each(|it| self.push_again(queued, it));
        others.into_iter().for_each(|it| self.push_again(it.queued, it.bytes));
    }

    /// For one that was recalled. It keeps its place in the order, and is not counted again.
    pub(super) fn push_again(&mut self, queued: Queued, bytes: Bytes) {
        self.queue.push_back(Queued { start: self.position, ..queued });
        self.expected_bytes += queued.request.expected_bytes as usize;
        self.position += bytes.len() as u64;
        self.outbox.push(bytes);
    }

    /// Takes an uncounted request's reply out of the counts again.
    pub(super) fn uncount_reply(&mut self, length: usize) {
        self.traffic.replies -= 1;
        self.traffic.reply_bytes -= length as u64;
    }

    /// What to write.
    #[inline]
    pub(super) fn output(&mut self) -> &mut Rope {
        if let Some(kept) = &mut self.kept {
            kept.bytes.push_end_of(&self.outbox, (self.position - kept.end) as usize);
            kept.end = self.position;
        }
        &mut self.outbox
    }

    #[inline]
    pub(super) fn forget_answered(&mut self) {
        self.traces.forget_before(self.queue.front().map(|it| (it.trace, it.start)));
        let Some(Kept { bytes, end }) = &mut self.kept else { return };
        let needed = self.queue.front().map_or(0, |oldest| end.saturating_sub(oldest.start));
        let answered = bytes.len() as u64 - needed;
        if answered > 0 && (needed == 0 || answered > MOST_ANSWERED_BYTES) {
            bytes.advance(answered as usize);
            bytes.shrink_below(2 * MOST_ANSWERED_BYTES as usize);
        }
    }

    /// For the request that has just left the queue.
    pub(super) fn bytes_of_answered(&mut self, answered: Queued) -> Bytes {
        self.output();
        let kept = self.kept.iter().flat_map(|it| it.bytes.slices()).flatten();
        let first = self.position - self.kept.as_ref().map_or(0, |it| it.bytes.len()) as u64;
        let length = self.queue.front().map_or(self.position, |next| next.start) - answered.start;
        kept.skip((answered.start - first) as usize).take(length as usize).copied().collect()
    }

    /// Empties the queue. `answered` have just left it, and are returned first.
    pub(super) fn recall(&mut self, answered: &[Queued]) -> Vec<Recalled> {
        let (sent, queue) = (self.sent_bytes(), mem::take(&mut self.queue));
        self.output();
        let kept = self.kept.as_ref().expect("only Redis's requests are recalled").bytes.to_bytes();
        let first = self.position - kept.len() as u64;
        let all = || answered.iter().chain(&queue);
        let ends = all().skip(1).map(|next| next.start).chain([self.position]);
        let recalled = all().zip(ends).map(|(&queued, end)| {
            let bytes = kept.slice((queued.start - first) as usize..(end - first) as usize);
            Recalled { queued, bytes, was_sent: end <= sent }
        });
        let recalled = recalled.collect();
        self.forget_output();
        recalled
    }

    /// The queue must be empty.
    pub(super) fn forget_output(&mut self) {
        (self.outbox, self.expected_bytes) = (Rope::default(), 0);
        self.kept
            .iter_mut()
            .for_each(|it| *it = Kept { bytes: Rope::default(), end: self.position });
    }

    /// Whether the server has all of a write that it has not answered.
    pub(super) fn awaits_write(&self) -> bool {
        let ends = self.queue.iter().skip(1).map(|next| next.start).chain([self.position]);
        let sent = self.queue.iter().zip(ends).take_while(|(_, end)| *end <= self.sent_bytes());
        sent.into_iter().any(|(queued, _)| queued.request.is_write)
    }

    pub(super) fn buffer(&mut self, spare: &mut Spare) -> &mut BytesMut {
        self.inbox.buffer(spare, self.reply.at_least)
    }

    pub(super) fn note_received(&mut self, bytes: usize) {
        self.traffic.reply_bytes += bytes as u64;
    }

    /// Takes the oldest request off the queue, if all of its reply is here.
    #[inline]
    pub(super) fn next_answer(
        &mut self,
        account: &Account,
    ) -> Result<Option<(Queued, Answer)>, Fault> {
        let (inbox, reply) = (&mut self.inbox, &mut self.reply);
        reply.at_least = 0;
        while !inbox.is_empty() {
            let request = &self.queue.front().ok_or(Fault::Malformed)?.request;
            let (length, kept) = match reply.framer.frame(inbox, request.expect) {
                Framed::Whole { length, kept } => (length, kept),
                Framed::Partial { at_least } => {
                    reply.await_rest(at_least, inbox, account);
                    break;
                }
                Framed::Malformed => return Err(Fault::Malformed),
            };
            let answer = match (&mut reply.transaction, request.expect) {
                (None, Expect::Transaction(others)) => {
                    reply.transaction = Some(Queueing { others, has_begun: inbox[0] == b'+' });
                    inbox.skip(length);
                    continue;
                }
                (Some(Queueing { others: others @ 1.., .. }), _) => {
                    *others -= 1;
                    if inbox[0] == b'-' && reply.queueing_error.is_none() {
                        reply.queueing_error = Some(Bytes::copy_from_slice(&inbox[..length]));
                    }
                    inbox.skip(length);
                    continue;
                }
                _ if reply.is_discarded => Answer::Failed(Fault::ReplyTooLarge),
                (Some(Queueing { has_begun: false, .. }), _) => Answer::Failed(Fault::RefusedMulti),
                (Some(_), _) if inbox.starts_with(b"-EXECABORT") => {
                    let whole = Answer::Reply { kept, unwanted: 0 };
                    reply.queueing_error.take().map_or(whole, Answer::Aborted)
                }
                _ => Answer::Reply { kept, unwanted: length - kept },
            };
            if !matches!(answer, Answer::Reply { .. }) {
                inbox.skip(length);
            }
            (reply.is_discarded, reply.transaction, reply.queueing_error) = (false, None, None);
            let queued = self.queue.pop_front().expect("it has just been answered");
            self.expected_bytes -= queued.request.expected_bytes as usize;
            self.traffic.replies += 1;
            return Ok(Some((queued, answer)));
        }
        Ok(None)
    }

    /// For a subscriber's connection: the length of the next frame, if all of it is here.
    pub(super) fn next_frame(&mut self, account: &Account) -> Result<Option<usize>, Fault> {
        self.reply.at_least = 0;
        match self.reply.framer.frame(&self.inbox, Expect::One) {
            Framed::Whole { length, .. } => Ok(Some(length)),
            Framed::Partial { at_least } => {
                self.reply.await_rest(at_least, &mut self.inbox, account);
                if self.reply.is_discarded { Err(Fault::ReplyTooLarge) } else { Ok(None) }
            }
            Framed::Malformed => Err(Fault::Malformed),
        }
    }

    /// Counts such a frame, which is no message, towards the oldest request, and returns that.
    pub(super) fn confirm(&mut self, is_error: bool) -> Result<Request, Fault> {
        let request = &mut self.queue.front_mut().ok_or(Fault::Malformed)?.request;
        let whole = *request;
        match &mut request.expect {
            Expect::Confirmations(missing @ 2..) if !is_error => *missing -= 1,
            _ => {
                self.queue.pop_front();
                self.traffic.replies += 1;
            }
        }
        Ok(whole)
    }

    /// The socket has gone, and with it any part of a reply.
    pub(super) fn forget_input(&mut self, dialect: Dialect) {
        (self.inbox, self.reply) = (Inbox::default(), Arriving::new(dialect));
    }

    /// Empties the queue. Each request comes with whether any of it was sent.
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = (Queued, bool)> + use<> {
        let sent = self.sent_bytes();
        self.forget_output();
        mem::take(&mut self.queue).into_iter().map(move |it| (it, it.start < sent))
    }

    pub(super) fn has_sent_none(&self) -> bool {
        self.queue.front().is_none_or(|oldest| oldest.start >= self.sent_bytes())
    }

    pub(super) fn has_sent_a_write(&self) -> bool {
        self.queue.iter().any(|it| it.request.is_write && it.start < self.sent_bytes())
    }

    /// Whether the last `bytes` that were sent began within the oldest request.
    pub(super) fn were_of_oldest(&self, bytes: usize) -> bool {
        let before = self.sent_bytes() - bytes as u64;
        bytes > 0 && self.queue.get(1).is_none_or(|second| second.start > before)
    }

    fn sent_bytes(&self) -> u64 {
        self.position - self.outbox.len() as u64
    }

    /// Frees what a burst has left.
    pub(super) fn shrink(&mut self) {
        if self.is_empty() && self.queue.capacity() > KEPT_REQUESTS {
            self.queue = VecDeque::new();
        }
    }

    pub(super) fn traffic(&self) -> Traffic {
        let (sent, queue) = (self.sent_bytes(), &self.queue);
        let unanswered = match self.outbox.len() {
            0 => queue.len(),
            _ => queue.partition_point(|it| it.start < sent),
        };
        Traffic {
            unanswered: unanswered as u64,
            unanswered_bytes: queue.front().map_or(0, |it| sent.saturating_sub(it.start)),
            unsent: (queue.len() - unanswered) as u64,
            unsent_bytes: self.outbox.len() as u64,
            ..self.traffic
        }
    }
}

impl Arriving {
    fn new(dialect: Dialect) -> Self {
        let framer = Framer::new(dialect);
        Self { framer, at_least: 0, is_discarded: false, transaction: None, queueing_error: None }
    }

    /// One that does not fit is read and thrown away, so that the replies behind it still arrive.
    fn await_rest(&mut self, at_least: usize, inbox: &mut Inbox, account: &Account) {
        self.is_discarded |=
            at_least > account.largest_reply() || account.has_no_room_beside(inbox.len());
        if self.is_discarded { self.framer.discard(inbox) } else { self.at_least = at_least }
    }
}
