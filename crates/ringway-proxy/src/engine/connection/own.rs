//! What is special about a connection that one client has to itself.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ringway_backend::{Census, lendable_clients};
use ringway_reshard::Rule;

use super::{Connection, State};
use crate::engine::clients::Clients;
use crate::engine::failure::{Applied, Failure};
use crate::engine::reply_queue::Ticket;
use crate::engine::request_queue::Request;
use crate::engine::{Context, Fault, Target};
use crate::wire::redis::message::Message;
use crate::wire::redis::reply::is_error;
use crate::wire::{Expect, redis};

/// Marks a subscriber's request whose refusal does no harm.
const OPTIONAL: Ticket = Ticket { part: 1, ..Ticket::NOBODY };

pub(in crate::engine) struct Own {
    pub(in crate::engine) borrower: Option<usize>,
    pub(in crate::engine) idle_since: Instant,
    /// It counts among the few to its node that are being opened at once.
    pub(in crate::engine) is_dialling: bool,
    pub(in crate::engine) census: Census,
    /// Why it is closed. It is never used again.
    pub(in crate::engine) fault: Option<Fault>,
    /// How long its last request may block.
    pub(in crate::engine) block_time: Option<Duration>,
    pub(in crate::engine) unblock: Unblock,
    pub(in crate::engine) is_subscribed: bool,
    /// The node's error for a subscription.
    pub(in crate::engine) refusal: Option<Bytes>,
    /// Something has happened that its borrower must look at.
    pub(in crate::engine) has_news: bool,
    /// It leads to a replica, so it is not lent again.
    pub(in crate::engine) is_unfit: bool,
}

/// How far the proxy has got in ending a blocking command.
#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum Unblock {
    Unwanted,
    /// It does nothing if it overtakes the command, so it is repeated until that is answered.
    Due(Instant),
    Sent,
}

impl Own {
    pub(super) fn new(now: Instant) -> Self {
        Self {
            borrower: None,
            idle_since: now,
            is_dialling: false,
            census: Census::default(),
            fault: None,
            block_time: None,
            unblock: Unblock::Unwanted,
            is_subscribed: false,
            refusal: None,
            has_news: false,
            is_unfit: false,
        }
    }

    /// Then it needs no look at every tick.
    pub(super) fn may_block(&self) -> bool {
        self.block_time.is_some() && !matches!(self.unblock, Unblock::Due(_))
    }

    /// Fails if the node must keep its remaining room for others.
    pub(super) fn admit(&mut self, census: Census) -> Result<(), Fault> {
        let counts = census.clients.zip(census.max_clients);
        (self.census, self.has_news) = (census, true);
        match counts {
            Some((clients, most)) if clients > lendable_clients(most) => Err(Fault::Crowded),
            _ => Ok(()),
        }
    }

    pub(super) fn note_closed(&mut self, fault: &Fault) {
        self.fault.get_or_insert_with(|| fault.clone());
        self.has_news = true;
    }
}

impl Connection {
    pub(in crate::engine) fn own(&mut self) -> &mut Own {
        self.own.as_mut().expect("only own connections are lent")
    }

    pub(in crate::engine) fn is_connecting(&self) -> bool {
        matches!(self.state, State::Connecting { .. } | State::AwaitingPrimary)
    }

    pub(in crate::engine) fn is_connected(&self) -> bool {
        matches!(self.state, State::Fencing { .. } | State::Open { .. })
    }

    pub(in crate::engine) fn is_answered(&self) -> bool {
        self.requests.is_empty()
    }

    pub(in crate::engine) fn is_blocking(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.block_time.is_some()) && !self.is_answered()
    }

    /// Until it is open, only connecting has a time-out.
    pub(super) fn time_to_block(&self) -> Duration {
        let time = self.own.as_ref().and_then(|own| own.block_time).unwrap_or_default();
        if self.is_connected() { time } else { Duration::MAX }
    }

    /// Has a blocking command end at once. It then gets its real reply, or [`Fault::Interrupted`].
    pub(in crate::engine) fn interrupt(&mut self, now: Instant) {
        if self.is_blocking() && self.own().unblock == Unblock::Unwanted {
            self.own().unblock = Unblock::Due(now);
        }
    }

    /// The same, for a node that is no longer used, and may never answer.
    pub(in crate::engine) fn interrupt_in_time(&mut self, now: Instant) {
        self.interrupt(now);
        self.stop_blocking(now);
    }

    /// Gives a blocking command the usual time-out, from now on.
    pub(super) fn stop_blocking(&mut self, now: Instant) {
        if self.is_blocking() && self.own().block_time != Some(Duration::ZERO) {
            (self.own().block_time, self.timer.progress_at) = (Some(Duration::ZERO), now);
        }
    }

    /// Takes back the requests of a connection that is not open yet.
    pub(in crate::engine) fn recall(&mut self, clients: &mut Clients, cx: &mut Context) {
        self.unconfirmed.forget_writes(cx);
        self.fenced_socket = 0;
        self.abandon_recall(clients, cx);
        for (queued, _) in self.requests.take_all() {
            clients.answer(queued.request, Err(self.interruption()), cx);
        }
    }

    /// Closes it, whatever it is doing. Redis then forgets its wait, watches and subscriptions.
    pub(in crate::engine) fn hang_up(&mut self, clients: &mut Clients, cx: &mut Context) {
        self.close(&Fault::Interrupted, cx);
        self.recall(clients, cx);
    }

    /// For one that is open, and whose server is known to be that of `target` too.
    pub(in crate::engine) fn rename(&mut self, target: Target) {
        self.target.backend().counters.connections.subtract(1);
        target.backend().counters.connections.add(1);
        self.target = target;
    }

    /// Whether it has given up a socket with a write on its way, which it could kill.
    pub(in crate::engine) fn has_killable(&self) -> bool {
        !self.unconfirmed.killable().is_empty()
    }

    /// Whether the inbox's first `length` bytes are what the proxy's own `CLIENT UNBLOCK` has caused.
    #[inline]
    pub(super) fn was_interrupted(&self, request: Request, length: usize) -> bool {
        self.own.as_ref().is_some_and(|own| {
            own.unblock != Unblock::Unwanted
                && request.ticket.client != Ticket::NOBODY.client
                && (self.requests.inbox[..length] == *redis::UNBLOCKED.as_bytes()
                    || !Rule::KeepReplyThatBeatsUnblock.holds())
        })
    }

    pub(super) fn interruption(&self) -> Failure {
        let node = self.target.backend().clone();
        Failure { node, cause: Fault::Interrupted, applied: Applied::No, is_transient: true }
    }

    /// Sends a subscriber's request, which gets this many confirmations.
    pub(in crate::engine) fn subscribe(
        &mut self,
        (request, confirmations): &(Bytes, u32),
        is_optional: bool,
        cx: &mut Context,
    ) {
        let ticket = if is_optional { OPTIONAL } else { Ticket::NOBODY };
        self.own().is_subscribed = true;
        if !self.tell(ticket, Expect::Confirmations(*confirmations), request, cx) {
            self.own().note_closed(&Fault::Overloaded);
        }
    }

    pub(super) fn hand_out_messages(
        &mut self,
        clients: &mut Clients,
        cx: &mut Context,
    ) -> Result<(), Fault> {
        let (own, requests) = (self.own.as_mut().expect("it is subscribed"), &mut self.requests);
        while let Some(length) = requests.next_frame(&cx.account)? {
            let frame = &requests.inbox[..length];
            if Message::read(frame).is_some() {
                own.borrower.inspect(|&client| clients.hear(client, self.id, frame, cx));
            } else {
                let error = is_error(frame).then(|| Bytes::copy_from_slice(frame));
                if requests.confirm(error.is_some())?.ticket.part != OPTIONAL.part {
                    own.refusal = own.refusal.take().or(error);
                }
                own.has_news |= requests.is_empty();
            }
            requests.inbox.skip(length);
        }
        Ok(())
    }
}
