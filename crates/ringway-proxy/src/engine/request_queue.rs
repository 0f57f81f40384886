//! The requests on one connection to a node, in order, and which reply answers which.

use std::collections::VecDeque;
use std::mem;

use bytes::{Bytes, BytesMut};

use super::Fault;
use super::budget::Account;
use super::reply_queue::Ticket;
use crate::observe::counters::Traffic;
use crate::wire::{Dialect, Expect, Framed, Framer, Inbox, Rope, Spare};

const KEPT_REQUESTS: usize = 4096;

pub(super) struct RequestQueue {
    pub(super) outbox: Rope,
    pub(super) inbox: Inbox,
    queue: VecDeque<Queued>,
    reply: Arriving,
    /// The requests' own lengths, and those guessed for their replies.
    expected_bytes: usize,
    traffic: Traffic,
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

struct Queued {
    request: Request,
    /// How many bytes the connection had been given before it.
    start: u64,
}

/// What is known of the reply that is arriving.
struct Arriving {
    framer: Framer,
    at_least: usize,
    is_discarded: bool,
    /// The first error for a command within a transaction, which `EXEC` does not repeat.
    queueing_error: Option<Bytes>,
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
            queue: VecDeque::new(),
            reply: Arriving::new(dialect),
            expected_bytes: 0,
            traffic: Traffic::default(),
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
        self.outbox.len() + self.inbox.held_bytes() + self.len() * size_of::<Queued>()
    }

    /// How many requests there have been.
    pub(super) fn started(&self) -> u64 {
        self.traffic.requests
    }

    pub(super) fn ended(&self) -> u64 {
        self.traffic.requests - self.len() as u64
    }

    #[inline]
    pub(super) fn push(&mut self, request: Request, write: &mut dyn FnMut(&mut Rope)) {
        self.queue.push_back(Queued { request, start: self.traffic.request_bytes });
        let before = self.outbox.len();
        write(&mut self.outbox);
        if request.expect == Expect::Quiet {
            self.outbox.write(b"mn\r\n");
        }
        self.expected_bytes += request.expected_bytes as usize;
        self.traffic.requests += 1;
        self.traffic.request_bytes += (self.outbox.len() - before) as u64;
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
    ) -> Result<Option<(Request, Answer)>, Fault> {
        let (inbox, reply) = (&mut self.inbox, &mut self.reply);
        reply.at_least = 0;
        while !inbox.is_empty() {
            let request = &mut self.queue.front_mut().ok_or(Fault::Malformed)?.request;
            let (length, kept) = match reply.framer.frame(inbox, request.expect) {
                Framed::Whole { length, kept } => (length, kept),
                Framed::Partial { at_least } => {
                    reply.await_rest(at_least, inbox, account);
                    break;
                }
                Framed::Malformed => return Err(Fault::Malformed),
            };
            let answer = match &mut request.expect {
                &mut Expect::Transaction(others) => {
                    request.expect = Expect::After { others, has_begun: inbox[0] == b'+' };
                    inbox.skip(length);
                    continue;
                }
                Expect::After { others: others @ 1.., .. } => {
                    *others -= 1;
                    if inbox[0] == b'-' && reply.queueing_error.is_none() {
                        reply.queueing_error = Some(Bytes::copy_from_slice(&inbox[..length]));
                    }
                    inbox.skip(length);
                    continue;
                }
                _ if reply.is_discarded => Answer::Failed(Fault::ReplyTooLarge),
                Expect::After { has_begun: false, .. } => Answer::Failed(Fault::RefusedMulti),
                Expect::After { .. } if inbox.starts_with(b"-EXECABORT") => {
                    let whole = Answer::Reply { kept, unwanted: 0 };
                    reply.queueing_error.take().map_or(whole, Answer::Aborted)
                }
                _ => Answer::Reply { kept, unwanted: length - kept },
            };
            if !matches!(answer, Answer::Reply { .. }) {
                inbox.skip(length);
            }
            (reply.is_discarded, reply.queueing_error) = (false, None);
            let request = *request;
            self.queue.pop_front();
            self.expected_bytes -= request.expected_bytes as usize;
            self.traffic.replies += 1;
            return Ok(Some((request, answer)));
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
    pub(super) fn take_all(&mut self) -> impl Iterator<Item = (Request, bool)> + use<> {
        let sent = self.sent_bytes();
        (self.outbox, self.expected_bytes) = (Rope::default(), 0);
        mem::take(&mut self.queue).into_iter().map(move |it| (it.request, it.start < sent))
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
        self.traffic.request_bytes - self.outbox.len() as u64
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
        Self { framer, at_least: 0, is_discarded: false, queueing_error: None }
    }

    /// One that does not fit is read and thrown away, so that the replies behind it still arrive.
    fn await_rest(&mut self, at_least: usize, inbox: &mut Inbox, account: &Account) {
        self.is_discarded |=
            at_least > account.largest_reply() || account.has_no_room_beside(inbox.len());
        if self.is_discarded { self.framer.discard(inbox) } else { self.at_least = at_least }
    }
}
