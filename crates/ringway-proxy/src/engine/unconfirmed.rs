//! The writes of one connection that may yet land, and what waits for them.
//!
//! A write ends with its reply. If the socket is given up first, it ends when the node has closed
//! that socket, or has killed it.

use std::collections::VecDeque;
use std::sync::Arc;

use ringway_backend::ConnectionId;

use super::hold::Pending;
use super::{Action, Context};
use crate::routing::Backend;

const MAX_ABANDONED: usize = 16;

#[derive(Default)]
pub(super) struct UnconfirmedWrites {
    /// Each after how many of the connection's requests must have ended for it to end.
    pending: VecDeque<(u64, Pending)>,
    /// The oldest first.
    abandoned: Vec<Abandoned>,
}

struct Abandoned {
    socket: u64,
    /// `None` where the node cannot kill it.
    id: Option<ConnectionId>,
    pending: Vec<Pending>,
}

/// The last few of a thread's abandoned sockets. Its other connections to the same node kill them too,
/// before their own next request.
#[derive(Default)]
pub(super) struct Unfenced(VecDeque<UnfencedSocket>);

struct UnfencedSocket {
    socket: u64,
    backend: Arc<Backend>,
    id: ConnectionId,
}

impl Unfenced {
    pub(super) fn add(&mut self, socket: u64, backend: &Arc<Backend>, id: ConnectionId) {
        self.0.drain(..self.0.len().saturating_sub(MAX_ABANDONED));
        self.0.push_back(UnfencedSocket { socket, backend: Arc::clone(backend), id });
    }

    pub(super) fn later_than(&self, socket: u64, backend: &Arc<Backend>) -> Vec<ConnectionId> {
        let later =
            self.0.iter().filter(|it| it.socket > socket && Arc::ptr_eq(&it.backend, backend));
        later.map(|it| it.id.clone()).collect()
    }
}

impl UnconfirmedWrites {
    /// Takes a share of `pending` until this many requests have ended.
    pub(super) fn track(&mut self, requests: u64, pending: Pending, cx: &mut Context) {
        self.pending.push_back((requests, cx.hold.share(pending)));
    }

    /// Puts `barrier` behind all that is tracked or, given their number, behind all requests.
    pub(super) fn put_last(&mut self, all: Option<u64>, barrier: Pending, cx: &mut Context) {
        if let Some(requests) = all.or(self.pending.back().map(|&(requests, _)| requests)) {
            self.track(requests, barrier, cx);
        }
        let awaited =
            self.abandoned.iter_mut().filter(|it| all.is_some() || !it.pending.is_empty());
        awaited.for_each(|it| it.pending.push(cx.hold.share(barrier)));
    }

    /// For the request that makes this many.
    #[cold]
    pub(super) fn note_reply(&self, requests: u64, reply: &[u8], cx: &mut Context) {
        let first = self.pending.partition_point(|(until, _)| *until < requests);
        let own = self.pending.range(first..).take_while(|(until, _)| *until == requests);
        own.for_each(|&(_, pending)| cx.hold.note_reply(pending, reply));
    }

    #[inline]
    pub(super) fn note_ended(&mut self, requests: u64, cx: &mut Context) {
        while let Some((_, pending)) = self.pending.pop_front_if(|(until, _)| *until <= requests) {
            cx.end(pending);
        }
    }

    /// Returns the number that the socket is known by from now on.
    pub(super) fn abandon(&mut self, id: Option<ConnectionId>, cx: &mut Context) -> u64 {
        // One that a move waits for is never forgotten.
        if self.abandoned.len() >= MAX_ABANDONED
            && let Some(oldest) = self.abandoned.iter().find(|it| it.pending.is_empty())
        {
            self.note_closed(oldest.socket, cx);
        }
        cx.sockets_abandoned += 1;
        let pending = self.pending.drain(..).map(|(_, pending)| pending).collect();
        self.abandoned.push(Abandoned { socket: cx.sockets_abandoned, id, pending });
        cx.sockets_abandoned
    }

    pub(super) fn killable(&self) -> Box<[ConnectionId]> {
        self.abandoned.iter().filter_map(|it| it.id.clone()).collect()
    }

    pub(super) fn note_killed(&mut self, killed: &[ConnectionId], cx: &mut Context) {
        self.end_abandoned(|it| it.id.as_ref().is_some_and(|id| killed.contains(id)), cx);
    }

    pub(super) fn note_closed(&mut self, socket: u64, cx: &mut Context) {
        self.end_abandoned(|it| it.socket == socket, cx);
    }

    fn end_abandoned(&mut self, has_ended: impl Fn(&Abandoned) -> bool, cx: &mut Context) {
        for ended in self.abandoned.extract_if(.., |it| has_ended(it)) {
            cx.actions.push_back(Action::ForgetAbandoned(ended.socket));
            cx.unfenced.0.retain(|it| it.socket != ended.socket);
            ended.pending.into_iter().for_each(|pending| cx.end(pending));
        }
    }

    /// For requests that are known to have done nothing.
    pub(super) fn forget_writes(&self, cx: &mut Context) {
        self.pending.iter().for_each(|&(_, pending)| cx.hold.forget_writes(pending));
    }

    pub(super) fn is_tracking(&self) -> bool {
        !self.pending.is_empty()
    }

    pub(super) fn has_abandoned(&self) -> bool {
        !self.abandoned.is_empty()
    }

    pub(super) fn keeps_a_move_waiting(&self) -> bool {
        self.abandoned.iter().any(|it| !it.pending.is_empty())
    }
}
