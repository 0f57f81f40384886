//! One client's connection: when to read it, take its requests and write its replies.

use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::link::Request;
use super::links::{Links, Origin};
use super::replies::{Replies, Ticket};
use super::{Stop, Turn};
use crate::inbox::Inbox;
use crate::listen::Stream;
use crate::pool::Seat;
use crate::protocol::{Dialect, Expect, Part, Session, Step};
use crate::rope::Rope;
use crate::route::Route;
use crate::view::View;

/// With this much unread by the client, no more of its requests are taken.
const MAX_BACKLOG: usize = 8 << 20;
const MAX_STRANGER_BACKLOG: usize = 16 << 10;
/// Many clients write a whole pipeline before they read, so this much more is still read.
const MAX_READ_AHEAD: usize = 32 << 20;
/// How long a client at its limit may go without reading anything.
const MAX_STALL: Duration = Duration::from_secs(10);
/// Replies wait for the rest of their batch, to be written as one, within these bounds.
const MAX_HELD_BYTES: usize = 16 << 10;
const MAX_HELD_TIME: Duration = Duration::from_millis(5);
/// What one client may do in a turn before the others have theirs.
const REQUESTS_A_TURN: usize = 1024;
const READS_A_TURN: usize = 4;

pub(super) struct Client {
    id: u32,
    pub(super) stream: Stream,
    pub(super) seat: Seat,
    waker: Waker,
    session: Session,
    inbox: Inbox,
    pub(super) replies: Replies,
    /// Parts of its requests that links still hold.
    pub(super) outstanding: usize,
    /// Requests under another view or dialect take other links, and could overtake these.
    sent_under: (u64, Dialect),
    read_at: Instant,
    pub(super) may_be_readable: bool,
    /// Set when a move holds its next request.
    pub(super) is_held: bool,
    /// Once it has hung up: when that was, or when it last took a reply.
    hung_up_at: Option<Instant>,
    takes_requests: bool,
    /// The first request after the batch whose replies are being gathered.
    batch_end: u32,
    output: Output,
}

#[derive(Clone, Copy)]
enum Output {
    Sent,
    Held {
        since: Instant,
    },
    /// The socket takes no more.
    Blocked {
        since: Instant,
    },
}

/// Why no more requests are being taken.
#[derive(Clone, Copy, PartialEq)]
enum Pause {
    NeedsInput,
    AwaitsReplies,
    Backlog,
    TurnIsOver,
    Closing,
}

pub(super) enum End {
    HungUp,
    /// The proxy is the one to close.
    Dismissed,
    Failed(io::Error),
}

impl Client {
    pub(super) fn new(
        id: usize,
        stream: Stream,
        seat: Seat,
        waker: Waker,
        view: &View,
        now: Instant,
    ) -> Self {
        let session = Session::new(view, seat.id);
        Self {
            id: id as u32,
            stream,
            seat,
            waker,
            sent_under: (0, session.dialect()),
            session,
            inbox: Inbox::default(),
            replies: Replies::new(),
            outstanding: 0,
            read_at: now,
            may_be_readable: true,
            is_held: false,
            hung_up_at: None,
            takes_requests: true,
            batch_end: 0,
            output: Output::Sent,
        }
    }

    /// Does all that can be done now.
    pub(super) fn serve(&mut self, links: &mut Links, turn: &mut Turn) -> Option<End> {
        self.takes_requests &= turn.stop != Some(Stop::Now);
        let pause = self.exchange(links, turn);
        self.inbox.settle(&mut turn.spare);
        let is_owed_nothing = self.replies.is_settled() && self.replies.outbox.is_sent();
        match pause {
            Err(error) => Some(End::Failed(error)),
            // Without a time-out, a frozen node would keep its seat for ever.
            Ok(_) if !is_owed_nothing => {
                self.hung_up_at.filter(|&at| turn.now >= at + MAX_STALL).map(|_| End::HungUp)
            }
            Ok(Pause::Closing) => Some(End::Dismissed),
            Ok(Pause::NeedsInput) if self.hung_up_at.is_some() => Some(End::HungUp),
            Ok(Pause::NeedsInput) if turn.stop.is_some() && self.inbox.is_empty() => {
                Some(End::Dismissed)
            }
            Ok(_) => {
                self.replies.outbox.shrink();
                None
            }
        }
    }

    fn exchange(&mut self, links: &mut Links, turn: &mut Turn) -> io::Result<Pause> {
        let (mut requests, mut reads) = (REQUESTS_A_TURN, READS_A_TURN);
        loop {
            let is_batch_answered = self.replies.has_reached(self.batch_end);
            let mut pause = self.take_requests(links, turn.now, &mut requests);
            if is_batch_answered {
                self.batch_end = self.replies.next();
            }
            self.write(is_batch_answered || self.replies.is_settled(), turn.now)?;

            let wants_input = match pause {
                Pause::Backlog if !self.is_backlogged() => continue,
                Pause::Backlog => {
                    self.inbox.len() < MAX_READ_AHEAD && self.session.is_authenticated()
                }
                pause => pause == Pause::NeedsInput,
            };
            if wants_input && self.may_be_readable && self.hung_up_at.is_none() {
                if reads == 0 {
                    pause = Pause::TurnIsOver;
                } else if self.read(turn)? {
                    reads -= 1;
                    continue;
                }
            }
            if pause == Pause::TurnIsOver {
                self.waker.wake_by_ref();
            }
            return Ok(pause);
        }
    }

    /// Returns whether anything came.
    fn read(&mut self, turn: &mut Turn) -> io::Result<bool> {
        let cx = &mut Context::from_waker(&self.waker);
        let read = self.inbox.poll_fill(cx, &mut self.stream, &mut turn.spare, 0)?;
        match read {
            Poll::Pending => self.may_be_readable = false,
            Poll::Ready(0) => self.hung_up_at = Some(turn.now),
            Poll::Ready(_) => self.read_at = turn.now,
        }
        Ok(matches!(read, Poll::Ready(1..)))
    }

    fn take_requests(&mut self, links: &mut Links, now: Instant, allowance: &mut usize) -> Pause {
        if !self.takes_requests {
            return Pause::Closing;
        }
        if self.inbox.is_empty() {
            return Pause::NeedsInput;
        }
        let (outlet, wires) = links.outlet(&self.seat.pool, now);
        loop {
            let under = (outlet.serial, self.session.dialect());
            if self.is_backlogged() {
                return Pause::Backlog;
            } else if !self.replies.has_room() || (self.outstanding > 0 && under != self.sent_under)
            {
                return Pause::AwaitsReplies;
            } else if *allowance == 0 {
                return Pause::TurnIsOver;
            }
            (*allowance, self.sent_under) = (*allowance - 1, under);

            let mut route = Route::new(&self.seat.pool, &outlet.view);
            let step = self.session.next(&mut self.inbox, &mut route);
            let (is_write, mark) = (route.is_write, route.into_mark());
            let ticket = Ticket { client: self.id, request: self.replies.next(), part: 0 };
            let origin = Origin {
                client: self.seat.id,
                dialect: under.1,
                read_at: self.read_at,
                mark: mark.as_ref(),
            };
            let mut send = |node, part, expect: Expect, write: &mut dyn FnMut(&mut Rope)| {
                let request = Request { ticket: Ticket { part, ..ticket }, expect, is_write };
                let refusal = wires.send(outlet, node, origin, request, write, now).err();
                self.outstanding += usize::from(refusal.is_none());
                refusal.map(|refusal| (request.ticket, refusal))
            };
            match step {
                Step::Incomplete => return Pause::NeedsInput,
                Step::Held => {
                    self.is_held = true;
                    return Pause::AwaitsReplies;
                }
                Step::Forward { node, length, expect } => {
                    self.replies.await_one(length);
                    let refused = send(node, 0, expect, &mut |out| {
                        self.session.forward(&mut self.inbox, length, out)
                    });
                    if let Some((ticket, refusal)) = refused {
                        self.inbox.skip(length);
                        self.replies.fill(ticket, refusal);
                    }
                }
                Step::Scatter(parts, merge) => {
                    if parts.len() > 1 {
                        self.seat.pool.counters.fragments.add(parts.len() as u64);
                    }
                    let bytes = parts.iter().map(|part| part.request.len()).sum();
                    self.replies.await_parts(bytes, parts.len(), merge);
                    for (Part { node, mut request, expect }, part) in parts.into_iter().zip(0..) {
                        let refused = send(node, part, expect, &mut |out| {
                            out.append(mem::take(&mut request))
                        });
                        if let Some((ticket, refusal)) = refused {
                            self.replies.fill(ticket, refusal);
                        }
                    }
                }
                Step::Reply(reply) => self.replies.add_own(reply),
                Step::ReplyAndClose(reply) => {
                    self.replies.add_own(reply);
                    self.takes_requests = false;
                    return Pause::Closing;
                }
            }
        }
    }

    fn is_backlogged(&self) -> bool {
        let most = if self.session.is_authenticated() { MAX_BACKLOG } else { MAX_STRANGER_BACKLOG };
        self.replies.outbox.len() >= most
    }

    fn write(&mut self, is_due: bool, now: Instant) -> io::Result<()> {
        let outbox = &mut self.replies.outbox;
        if outbox.is_sent() {
            return Ok(());
        }
        let may_wait = !is_due && outbox.len() < MAX_HELD_BYTES;
        match self.output {
            Output::Sent if may_wait => self.output = Output::Held { since: now },
            Output::Held { since } if may_wait && now < since + MAX_HELD_TIME => {}
            before => {
                let length = outbox.len();
                let sent =
                    outbox.poll_send(&mut Context::from_waker(&self.waker), &mut self.stream)?;
                if outbox.len() < length {
                    self.hung_up_at = self.hung_up_at.and(Some(now));
                }
                self.output = match before {
                    _ if sent.is_ready() => Output::Sent,
                    Output::Blocked { since } if outbox.len() == length => {
                        Output::Blocked { since }
                    }
                    _ => Output::Blocked { since: now },
                };
            }
        }
        match self.output {
            Output::Blocked { since } if self.is_on_notice() && now >= since + MAX_STALL => {
                Err(io::Error::other("it has stopped reading its replies"))
            }
            _ => Ok(()),
        }
    }

    fn is_on_notice(&self) -> bool {
        self.is_backlogged() || !self.takes_requests
    }

    /// When it must be served again even if nothing happens.
    pub(super) fn deadline(&self) -> Option<Instant> {
        match self.output {
            Output::Held { since } => Some(since + MAX_HELD_TIME),
            Output::Blocked { since } if self.is_on_notice() => Some(since + MAX_STALL),
            _ => self.hung_up_at.map(|at| at + MAX_STALL),
        }
    }
}
