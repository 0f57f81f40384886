//! Gives a connection up: when it times out or fails, and what its requests are then told.

use std::mem;
use std::sync::Arc;
use std::time::Duration;

use ringway_backend::ConnectionId;

use super::{Connection, STALLED, State};
use crate::engine::batching::Batching;
use crate::engine::clients::Clients;
use crate::engine::failure::{Applied, Failure};
use crate::engine::request_queue::{Queued, Request};
use crate::engine::{Action, Context, Fault};
use crate::routing::Purpose;

/// How long requests wait for a node that timed out and has not answered since.
const SUSPECT_WAIT: Duration = Duration::from_millis(100);

impl Connection {
    /// `forgives` starts the node's time afresh.
    pub(in crate::engine) fn check_deadline(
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
        if self.give_up_on_deposed(silence >= limit, clients, cx) {
            return;
        } else if self.has_searched_too_long(cx.now) {
            self.close(&Fault::NoPrimary, cx);
            self.fail_requests(&Fault::NoPrimary, clients, cx);
            self.reconnect_to_fence(cx);
        } else if !self.requests.is_empty() && silence >= limit {
            let is_failing_over = self.search.is_waiting() || self.is_held_back();
            let fault = if is_failing_over { Fault::NoPrimary } else { Fault::TimedOut };
            // A connection that is still being made is left to finish.
            if matches!(self.state, State::Open { .. }) {
                self.close(&fault, cx);
            }
            self.fail_requests(&fault, clients, cx);
            self.reconnect_to_fence(cx);
        }
        self.redial_if_due(cx);
    }

    pub(in crate::engine) fn fail(
        &mut self,
        fault: &Fault,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        if matches!(fault, Fault::Closed | Fault::Unreachable(_))
            && self.survive_failover(clients, cx)
        {
            return;
        }
        let was_idle = self.requests.is_empty()
            && self.recall.is_none()
            && matches!(self.state, State::Open { .. });
        self.requests.inbox.settle(&mut cx.spare);
        self.close(fault, cx);

        // Servers close idle connections, which says nothing of their health.
        if was_idle {
            self.target.backend().counters.eofs.add(1);
            // A node can refuse a request and close before it has read all of it.
            self.requests.forget_output();
        } else {
            self.fail_requests(fault, clients, cx);
        }
    }

    /// For one that is idle, and will not be used again.
    pub(in crate::engine) fn discard(&mut self, cx: &mut Context) {
        self.close(&Fault::Closed, cx);
        self.flush(cx);
        cx.account.charge_node(&mut self.charge, 0);
    }

    pub(super) fn close(&mut self, fault: &Fault, cx: &mut Context) {
        self.own.iter_mut().for_each(|own| own.note_closed(fault));
        self.search.end();
        // What lands late on a deposed primary changes nothing.
        if !self.is_connected()
            || !self.requests.has_sent_a_write()
            || self.target.primary.is_deposed()
        {
            return self.drop_socket(cx);
        }
        let id = self.leave_socket();
        let socket = self.unconfirmed.abandon(id.clone(), cx);
        // A client that has left sends no later write.
        if let Some(id) = id.filter(|_| *fault != Fault::Interrupted) {
            cx.unfenced.add(socket, self.target.backend(), id);
        }
        cx.actions.push_back(Action::Abandon { connection: self.id, socket });
    }

    /// For a socket on which no write can land any more.
    pub(super) fn drop_socket(&mut self, cx: &mut Context) {
        if !matches!(self.state, State::Closed | State::AwaitingPrimary) {
            cx.actions.push_back(Action::Disconnect(self.id));
        }
        self.leave_socket();
    }

    /// Returns what the server knew it by.
    fn leave_socket(&mut self) -> Option<ConnectionId> {
        let (State::Fencing { id, .. } | State::Open { id, .. }) =
            mem::replace(&mut self.state, State::Closed)
        else {
            return None;
        };
        self.target.backend().counters.connections.subtract(1);
        (self.batching, self.role_check_at) = (Batching::default(), None);
        self.requests.forget_input(self.target.kind.dialect);
        id
    }

    pub(super) fn fail_requests(&mut self, fault: &Fault, clients: &mut Clients, cx: &mut Context) {
        let backend = self.target.backend();
        match fault {
            Fault::TimedOut | Fault::NoPrimary => backend.counters.timeouts.add(1),
            Fault::Closed => backend.counters.eofs.add(1),
            Fault::Crowded | Fault::NoDescriptors => 0,
            _ => backend.counters.errors.add(1),
        };
        // The kills among them may not have been sent.
        self.fenced_socket = 0;
        self.timer.gave_up_at =
            matches!(fault, Fault::TimedOut | Fault::NoPrimary).then_some(cx.now);
        if *fault != Fault::Unleased && self.own.is_none() {
            self.pool.note_failure(backend, fault, cx.now);
        }
        self.abandon_recall(clients, cx);
        for (queued @ Queued { request, .. }, was_sent) in self.requests.take_all() {
            self.note_ended(&queued, 0, cx);
            clients.answer(request, Err(self.failure(request, fault, was_sent)), cx);
        }
        self.publish_latency();
    }

    #[cold]
    pub(in crate::engine) fn failure(
        &self,
        request: Request,
        cause: &Fault,
        was_sent: bool,
    ) -> Failure {
        self.pool.counters.failed_requests.add(1);
        let applied = match (was_sent, request.is_write) {
            (false, _) => Applied::NotSent,
            (true, false) => Applied::No,
            (true, true) => Applied::Maybe,
        };
        let node = Arc::clone(self.target.backend());
        Failure { node, cause: cause.clone(), applied, is_transient: self.may_be_fenced() }
    }
}
