//! What becomes of the requests on a connection whose server is no longer the node's primary.
//!
//! It is sent nothing more, and its answers are gathered until every write has one. Then each request
//! that is known to have done nothing goes to the new primary, in order. So do the reads, whose
//! answers may lack what came before them.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use bytes::Bytes;
use ringway_backend::Role;
use ringway_reshard::Rule;

use super::{Connection, State};
use crate::engine::clients::Clients;
use crate::engine::redis::{Repeatable, Write};
use crate::engine::reply_queue::Ticket;
use crate::engine::request_queue::{Answer, Queued, Recalled, Request};
use crate::engine::{Context, Fault};
use crate::lock;
use crate::routing::Purpose;
use crate::wire::{Dialect, redis};

/// A demoted primary goes on answering reads, so a connection that is in use asks this often.
const CHECK_ROLE_EVERY: Duration = Duration::from_secs(1);
/// A deposed primary may be frozen, and the requests behind its unanswered writes should not wait for it.
const DEPOSED_WAIT: Duration = Duration::from_millis(500);
/// Ends the matter with a server that calls itself a primary, and refuses writes all the same.
const MAX_RESENDS: u8 = 3;

#[derive(Default)]
pub(super) struct Recall {
    answered: Vec<Queued>,
    /// One for each of those. A read's is not kept, and nor is one that was too large.
    replies: Vec<Option<Bytes>>,
    /// When a deposed primary has had long enough to answer.
    give_up_at: Option<Instant>,
}

enum Outcome {
    /// With the server's refusal, if it has had the request.
    NotApplied(Option<Bytes>),
    /// The client gets this error, which says that nothing was written.
    Refused(Bytes),
    /// The client gets this reply.
    Applied(Bytes),
    Unknown,
}

impl Connection {
    /// For a new socket.
    pub(super) fn note_opened_as(&mut self, role: Option<&Role>, now: Instant) {
        self.was_replica = role.map(|role| role.is_replica);
        let may_change =
            role.is_some() && lock(&self.target.backend().succession).has_been_primary();
        self.role_check_at = (may_change && self.own.is_none()).then_some(now + CHECK_ROLE_EVERY);
    }

    /// Every user may send `HELLO`, which is not so of `ROLE`.
    #[cold]
    pub(super) fn check_role(&mut self, now: Instant) {
        let version = if self.target.kind.dialect == Dialect::Resp3 { "3" } else { "2" };
        self.requests.push_uncounted(Ticket::ROLE_CHECK, redis::encode(["HELLO", version]));
        self.role_check_at = Some(now + CHECK_ROLE_EVERY);
    }

    fn follows_primary(&self) -> bool {
        self.target.kind.purpose != Purpose::Control && !self.is_subscribed()
    }

    fn is_subscribed(&self) -> bool {
        self.own.as_ref().is_some_and(|own| own.is_subscribed)
    }

    /// Whether it may send no request now.
    #[inline]
    pub(super) fn is_withholding(&self) -> bool {
        self.recall.is_some() || (self.target.primary.is_suspended() && self.follows_primary())
    }

    /// Whether that keeps a request waiting.
    pub(super) fn is_held_back(&self) -> bool {
        self.requests.outbox.len() > 0 && self.is_withholding()
    }

    #[inline]
    pub(super) fn may_bear_on_failover(&self, request: Request, answer: &Answer) -> bool {
        self.recall.is_some()
            || request.ticket.is_uncounted()
            || !matches!(answer, Answer::Reply { .. } if self.requests.inbox[0] != b'-')
    }

    /// Returns whether it has taken the answer, which the client must then not get.
    #[cold]
    pub(super) fn heed_answer(
        &mut self,
        queued: Queued,
        answer: &Answer,
        cx: &mut Context,
    ) -> bool {
        let (request, length) =
            (queued.request, if let &Answer::Reply { kept, .. } = answer { kept } else { 0 });
        let reply = || match answer {
            Answer::Reply { .. } => Some(Bytes::copy_from_slice(&self.requests.inbox[..length])),
            Answer::Aborted(error) => Some(redis::aborted_for(error)),
            Answer::Failed(_) => None,
        };
        let is_wanted = self.recall.is_none() || request.is_write;
        let reply = is_wanted.then(reply).flatten();
        if let Some(reply) = reply.as_ref().filter(|_| self.recall.is_none()) {
            self.look_for_demotion(queued, reply, cx);
        }
        if request.ticket.is_uncounted() {
            self.requests.uncount_reply(length);
        } else if self.recall.is_none() {
            return false;
        }
        self.requests.inbox.skip(length);
        if let Some(recall) = &mut self.recall {
            recall.answered.push(queued);
            recall.replies.push(reply);
        }
        true
    }

    fn look_for_demotion(&mut self, queued: Queued, reply: &[u8], cx: &mut Context) {
        let is_script = |bytes: Bytes| {
            matches!(Repeatable::new(&self.pool).classify(&bytes), Write::Script { .. })
        };
        // Whether it is certain. Only then does it end the node's other connections.
        let is_demoted = match queued.request.ticket.is_uncounted() {
            true => Role::in_hello(&String::from_utf8_lossy(reply))
                .filter(|it| it.is_replica)
                .map(|_| true),
            false if !self.follows_primary() => None,
            false if redis::is_unblocked_by_demotion(reply) => self.own.as_ref().map(|_| true),
            false if !redis::is_read_only(reply) => None,
            false if is_script(self.requests.bytes_of_answered(queued)) => {
                redis::is_worded_by_redis(reply).then_some(false)
            }
            false => Some(true),
        };
        let Some(is_certain) = is_demoted else { return };
        if is_certain && self.was_replica != Some(true) {
            let (backend, primary, now) = (self.target.backend(), &self.target.primary, cx.now);
            cx.change_pool(&self.pool, |pool| pool.note_demotion(backend, primary, now));
        }
        // A client's own is planned again in full, so it counts no resends.
        let is_worth_a_try = match &self.own {
            Some(_) => self.was_replica == Some(false),
            None => self.may_resend(queued),
        };
        if is_worth_a_try {
            self.begin_recall(cx);
        } else if let Some(own) = &mut self.own {
            own.is_unfit = true;
        }
    }

    /// An address that has led to a replica before is looked up once more for each request.
    fn may_resend(&self, queued: Queued) -> bool {
        queued.resends < if self.was_replica == Some(true) { 1 } else { MAX_RESENDS }
    }

    pub(super) fn begin_recall(&mut self, cx: &Context) {
        if self.recall.is_none() && self.follows_primary() && Rule::DistrustDeposedPrimary.holds() {
            self.recall = Some(Box::default());
        }
        if let Some(recall) = self.recall.as_mut().filter(|_| self.target.primary.is_deposed()) {
            recall.give_up_at.get_or_insert(cx.now + DEPOSED_WAIT);
            self.interrupt_in_time(cx.now);
        }
    }

    /// Whether its socket leads to a primary that has ended.
    pub(in crate::engine) fn has_left_primary(&self) -> bool {
        self.target.primary.has_ended() && self.is_connected()
    }

    /// Comes before each flush.
    #[inline]
    pub(in crate::engine) fn follow_primary(&mut self, clients: &mut Clients, cx: &mut Context) {
        if self.target.primary.has_ended() {
            self.leave_primary(clients, cx);
        }
        if self.recall.is_some() && !self.requests.awaits_write() {
            self.end_recall(clients, cx);
        }
    }

    #[cold]
    fn leave_primary(&mut self, clients: &mut Clients, cx: &mut Context) {
        let primary = &self.target.primary;
        match self.state {
            _ if self.target.kind.purpose == Purpose::Control => {}
            State::Closed => {}
            State::AwaitingPrimary => self.redial_if_due(cx),
            State::Connecting { .. } => self.redial(cx),
            _ if self.is_subscribed() && primary.keeps_subscribers() => {}
            _ if self.is_subscribed() => self.fail(&Fault::FailedOver, clients, cx),
            _ if primary.is_deposed() || self.requests.is_empty() => self.begin_recall(cx),
            // Its name may lead elsewhere, so no `CLIENT UNBLOCK` can be aimed at it.
            _ => self.stop_blocking(cx.now),
        }
    }

    /// For a socket that has broken. Returns whether that is part of a failover, and has been dealt with.
    pub(super) fn survive_failover(&mut self, clients: &mut Clients, cx: &mut Context) -> bool {
        let primary = &self.target.primary;
        let is_expected =
            self.follows_primary() && (primary.is_suspended() || primary.is_deposed());
        match self.state {
            State::Connecting { .. } => {
                let awaits_successor =
                    || lock(&self.target.backend().succession).awaits_successor(cx.now);
                let goes_on = is_expected || (self.follows_primary() && awaits_successor());
                goes_on.then(|| self.redial(cx)).is_some()
            }
            State::Fencing { .. } | State::Open { .. } if is_expected || self.recall.is_some() => {
                self.end_recall(clients, cx);
                true
            }
            _ => false,
        }
    }

    #[cold]
    fn end_recall(&mut self, clients: &mut Clients, cx: &mut Context) {
        let Recall { answered, replies, .. } = *self.recall.take().unwrap_or_default();
        let (recalled, mut replies) = (self.requests.recall(&answered), replies.into_iter());
        let mut repeatable = Repeatable::new(&self.pool);
        let judged =
            recalled.into_iter().map(|it| (self.judge(&it, replies.next(), &mut repeatable), it));
        let mut judged: Vec<_> =
            judged.filter(|(_, it)| it.queued.request.ticket.is_of_client()).collect();
        // Sent again, a request would come after its client's later write.
        let mut have_written = HashSet::new();
        for (outcome, Recalled { queued, .. }) in judged.iter_mut().rev() {
            let client = queued.request.ticket.client;
            match outcome {
                Outcome::Applied(_) | Outcome::Unknown => drop(have_written.insert(client)),
                Outcome::NotApplied(refusal)
                    if have_written.contains(&client)
                        || !self.may_resend(*queued) && refusal.is_some() =>
                {
                    let failure = || {
                        self.failure(queued.request, &Fault::FailedOver, false)
                            .reply(Dialect::Resp2)
                    };
                    *outcome = Outcome::Refused(refusal.take().unwrap_or_else(failure));
                }
                _ => {}
            }
        }
        self.drop_socket(cx);
        self.own.iter_mut().for_each(|own| own.note_closed(&Fault::FailedOver));
        // The kills among them are gone.
        self.fenced_socket = 0;
        for (outcome, Recalled { queued, bytes, was_sent }) in judged {
            let answer = match outcome {
                Outcome::NotApplied(_) if self.own.is_some() => Err(self.interruption()),
                Outcome::NotApplied(_) => {
                    self.pool.counters.resent_requests.add(was_sent.into());
                    self.requests.push_again(queued.resent(was_sent), bytes);
                    continue;
                }
                Outcome::Refused(reply) | Outcome::Applied(reply) => {
                    self.note_health(&reply, cx.now);
                    Ok(reply)
                }
                Outcome::Unknown => Err(self.failure(queued.request, &Fault::FailedOver, true)),
            };
            clients.answer(queued.request, answer, cx);
        }
        if !self.requests.is_empty() || self.unconfirmed.keeps_a_move_waiting() {
            self.redial(cx);
        }
    }

    /// `answer` is `None` if the server has given none.
    fn judge(
        &self,
        recalled: &Recalled,
        answer: Option<Option<Bytes>>,
        repeatable: &mut Repeatable<'_>,
    ) -> Outcome {
        let reply = match answer {
            _ if !recalled.queued.request.is_write || !recalled.was_sent => {
                return Outcome::NotApplied(None);
            }
            Some(Some(reply)) => reply,
            _ => return Outcome::Unknown,
        };
        // On a connection of its own, nil ends a wait or spoils a watch.
        let is_nil = [Dialect::Resp2.nil(), Dialect::Resp2.nil_array(), Dialect::Resp3.nil()]
            .iter()
            .any(|nil| reply == nil);
        if self.own.is_some() && (is_nil || reply.starts_with(b"-UNBLOCKED")) {
            return Outcome::NotApplied(None);
        }
        let is_refused_whole = ["-EXECABORT", "-NOSCRIPT ", "-NOPERM "]
            .iter()
            .any(|it| reply.starts_with(it.as_bytes()));
        match repeatable.classify(&recalled.bytes) {
            Write::Script { is_repeatable }
                if redis::is_read_only(&reply)
                    && !(is_repeatable && redis::is_worded_by_redis(&reply)) =>
            {
                Outcome::Unknown
            }
            _ if redis::is_read_only(&reply) => Outcome::NotApplied(Some(reply)),
            Write::Plain | Write::Publish if reply.starts_with(b"-") => Outcome::Refused(reply),
            _ if is_refused_whole => Outcome::Refused(reply),
            // Only a primary takes a plain write, so this server has been promoted again.
            Write::Plain if !self.target.primary.is_deposed() => Outcome::Applied(reply),
            _ => Outcome::Unknown,
        }
    }

    /// Returns whether it has stopped waiting for a deposed primary. Its writes are then in doubt.
    pub(super) fn give_up_on_deposed(
        &mut self,
        has_timed_out: bool,
        clients: &mut Clients,
        cx: &mut Context,
    ) -> bool {
        let give_up_at = self.recall.as_ref().and_then(|it| it.give_up_at);
        let is_due = give_up_at.is_some_and(|at| has_timed_out || cx.now >= at);
        if is_due {
            self.end_recall(clients, cx);
            self.timer.progress_at = cx.now;
        }
        is_due
    }

    /// For a recall that the server has let time out. Nothing is sent again.
    pub(super) fn abandon_recall(&mut self, clients: &mut Clients, cx: &mut Context) {
        let Some(recall) = self.recall.take() else { return };
        for Queued { request, .. } in recall.answered {
            clients.answer(request, Err(self.failure(request, &Fault::FailedOver, true)), cx);
        }
    }
}
