//! Opens a connection, to whichever server is the node's primary by then.

use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway_backend::{Greeting, Role};
use ringway_reshard::Rule;

use super::{Connection, NEAR_CAPACITY, State, Timer};
use crate::engine::clients::Clients;
use crate::engine::reply_queue::Ticket;
use crate::engine::{Action, Context, Fault};
use crate::lock;
use crate::routing::{Admission, Pool, Purpose};
use crate::wire::redis::encode;

/// A distant node needs more in flight to be kept busy, so the time that connecting took can raise it.
const CAPACITY_A_MILLISECOND: usize = 128 << 10;
const MAX_CAPACITY: usize = 16 << 20;
/// How long a new socket waits for the node to finish with an abandoned one.
const FENCE_WAIT: Duration = Duration::from_secs(1);
/// The least time between two attempts to find a primary.
const REDIAL_AFTER: Duration = Duration::from_millis(25);
/// Within this time of a failover, a connection cannot count on another having loaded the scripts.
const SCRIPTS_DUE: Duration = Duration::from_secs(2);

/// How far a connection is in finding a primary.
#[derive(Default)]
pub(super) struct Search {
    dialled_at: Option<Instant>,
    /// Since when it has had to wait.
    since: Option<Instant>,
    /// It is for the server that it was made for, whatever becomes of that.
    pub(super) is_pinned: bool,
}

impl Search {
    pub(super) fn is_waiting(&self) -> bool {
        self.since.is_some()
    }

    pub(super) fn end(&mut self) {
        self.since = None;
    }
}

impl Connection {
    #[inline]
    pub(in crate::engine) fn connect(&mut self, cx: &mut Context) {
        if matches!(self.state, State::Closed) {
            self.dial(cx);
        }
    }

    pub(in crate::engine) fn pin(&mut self) {
        self.search.is_pinned = true;
    }

    /// It must have no socket.
    #[cold]
    pub(super) fn dial(&mut self, cx: &mut Context) {
        if !self.search.is_pinned {
            self.target.primary = self.target.backend().primary();
        }
        let is_control = self.target.kind.purpose == Purpose::Control;
        if self.target.primary.is_suspended() && !is_control {
            return self.await_primary(cx.now);
        }
        let (target, kill) = (self.target.clone(), self.unconfirmed.killable());
        let lease = target.view.stage.lease.clone().filter(|_| !is_control);
        self.state = State::Connecting { lease, since: cx.now };
        self.search.dialled_at = Some(cx.now);
        cx.actions.push_back(Action::Connect { connection: self.id, target, kill });
    }

    /// Drops the socket, if it has one, and keeps its requests for the next.
    pub(super) fn redial(&mut self, cx: &mut Context) {
        self.drop_socket(cx);
        self.await_primary(cx.now);
        self.redial_if_due(cx);
    }

    fn await_primary(&mut self, now: Instant) {
        self.state = State::AwaitingPrimary;
        self.search.since.get_or_insert(now);
    }

    pub(super) fn redial_if_due(&mut self, cx: &mut Context) {
        let is_due = self.search.dialled_at.is_none_or(|at| cx.now >= at + REDIAL_AFTER);
        if matches!(self.state, State::AwaitingPrimary)
            && (is_due || self.target.primary.is_deposed())
        {
            self.dial(cx);
        }
    }

    /// Whether it has waited for a primary for as long as connecting may take.
    pub(super) fn has_searched_too_long(&self, now: Instant) -> bool {
        let most = self.target.view.settings.access.timeout;
        self.search.since.is_some_and(|since| now >= since.max(self.timer.progress_at) + most)
    }

    pub(in crate::engine) fn connected(
        &mut self,
        greeting: Greeting,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        self.unconfirmed.note_killed(&greeting.killed, cx);
        let State::Connecting { lease, since } = &self.state else { return };
        let distance = (cx.now - *since).as_millis() as usize;
        // A copier that fenced this proxy may have killed its connections before this had a name.
        if lease.as_ref().is_some_and(|lease| !lease.is_live())
            && Rule::CheckLeaseAfterConnecting.holds()
        {
            return self.fail(&Fault::Unleased, clients, cx);
        }
        if !greeting.role.as_ref().is_none_or(|role| self.admit_role(role, cx)) {
            return self.redial(cx);
        }
        if let Some(Err(fault)) = self.own.as_mut().map(|own| own.admit(greeting.census)) {
            return self.fail(&fault, clients, cx);
        }
        self.capacity = (distance * CAPACITY_A_MILLISECOND).clamp(NEAR_CAPACITY, MAX_CAPACITY);
        self.target.backend().counters.connections.add(1);
        self.state = State::Fencing { id: greeting.id, until: cx.now + FENCE_WAIT };
        self.timer = Timer::new(cx.now);
        self.search.end();
        self.note_opened_as(greeting.role.as_ref(), cx.now);
        self.load_scripts_if_due(cx.now);
    }

    /// Returns whether the server is the one to use.
    fn admit_role(&mut self, role: &Role, cx: &mut Context) -> bool {
        let (backend, primary, now) = (self.target.backend(), &self.target.primary, cx.now);
        match cx.change_pool(&self.pool, |pool| pool.note_role(backend, primary, role, now)) {
            Admission::Under(primary) => self.target.primary = primary,
            Admission::Refused => return false,
        }
        true
    }

    /// A replica is not sent its primary's scripts, so clients would get `NOSCRIPT`.
    fn load_scripts_if_due(&mut self, now: Instant) {
        if self.target.kind.purpose != Purpose::Shared {
            return;
        }
        let mut succession = lock(&self.target.backend().succession);
        let Some(failover) = &mut succession.last_failover else { return };
        if now < *failover.first_used_at.get_or_insert(now) + SCRIPTS_DUE {
            drop(succession);
            let load = |source| encode([&b"SCRIPT"[..], b"LOAD", source]);
            let requests = lock(&self.pool.scripts).sources().map(load).collect();
            self.requests.put_first(Ticket::SCRIPT_LOAD, requests);
        }
    }
}

impl Context {
    /// Has the other threads told, if `change` makes a new view.
    pub(super) fn change_pool<T>(
        &mut self,
        pool: &Arc<Pool>,
        change: impl FnOnce(&Pool) -> T,
    ) -> T {
        let (before, outcome) = (pool.serial(), change(pool));
        if pool.serial() != before {
            self.actions.push_back(Action::RefreshThreads(Arc::clone(pool)));
        }
        outcome
    }
}
