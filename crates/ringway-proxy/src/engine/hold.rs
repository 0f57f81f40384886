//! What a move waits for: requests for moving keys, and the barriers behind them.

use ringway_reshard::Rule;
use slab::Slab;

use super::{Action, Context};
use crate::routing::Tracked;
use crate::wire::redis::reply::strings;

#[derive(Default)]
pub(super) struct Hold(Slab<Entry>);

/// A tracked request or a barrier. Whoever starts or shares it must end it, once.
#[derive(Clone, Copy)]
pub(super) struct Pending(usize);

struct Entry {
    shares: usize,
    kind: Kind,
}

enum Kind {
    Request(Box<Tracked>),
    Barrier(u64),
}

impl Hold {
    pub(super) fn start_request(&mut self, mut request: Box<Tracked>) -> Pending {
        if !Rule::NoteWritesWhenTheyEnd.holds() {
            request.note_in_journal();
        }
        Pending(self.0.insert(Entry { shares: 1, kind: Kind::Request(request) }))
    }

    pub(super) fn start_barrier(&mut self, barrier: u64) -> Pending {
        Pending(self.0.insert(Entry { shares: 1, kind: Kind::Barrier(barrier) }))
    }

    pub(super) fn forget_writes(&mut self, pending: Pending) {
        if let Kind::Request(request) = &mut self.0[pending.0].kind
            && !request.writes_before_waiting
        {
            request.written.clear();
        }
    }

    /// A part of the request has been queued.
    pub(super) fn await_reply(&mut self, pending: Pending) {
        if let Kind::Request(request) = &mut self.0[pending.0].kind {
            request.awaited_replies.iter_mut().for_each(|count| *count += 1);
        }
    }

    pub(super) fn note_reply(&mut self, pending: Pending, reply: &[u8]) {
        if let Kind::Request(request) = &mut self.0[pending.0].kind
            && let Some(count @ 1..) = &mut request.awaited_replies
        {
            *count -= 1;
            for changes in request.changes.values_mut() {
                changes.members.extend(strings(reply).map(<[u8]>::to_vec));
            }
        }
    }

    /// One more connection has a part in it.
    pub(super) fn share(&mut self, pending: Pending) -> Pending {
        self.0[pending.0].shares += 1;
        pending
    }
}

impl Context {
    /// Ends one share. A write is noted only when it can no longer land, however it ended: a copier
    /// that heard of it sooner could copy the value from before it.
    pub(super) fn end(&mut self, Pending(id): Pending) {
        self.hold.0[id].shares -= 1;
        if self.hold.0[id].shares == 0 {
            match self.hold.0.remove(id).kind {
                Kind::Request(mut request) => request.note_in_journal(),
                Kind::Barrier(barrier) => self.actions.push_back(Action::Drained(barrier)),
            }
        }
    }
}
