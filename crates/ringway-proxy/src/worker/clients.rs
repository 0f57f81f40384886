//! A worker's clients, and which of them need serving.

use std::collections::BTreeSet;
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use slab::Slab;
use tracing::{debug, warn};

use super::client::{Client, End};
use super::links::Links;
use super::replies::Ticket;
use super::wake::{Token, Wakeups};
use super::{Turn, arrival};
use crate::inbox::Inbox;
use crate::listen::Stream;
use crate::pool::Seat;
use crate::view::View;

pub(super) struct Clients {
    entries: Slab<Entry>,
    wakeups: Wakeups,
    /// To be served in this turn.
    marked: Vec<usize>,
    /// Those that had a deadline when they were last served.
    watched: Vec<usize>,
    held: BTreeSet<usize>,
}

enum Entry {
    Open {
        client: Box<Client>,
        is_marked: bool,
        is_watched: bool,
    },
    /// Its number stays taken while links hold its requests, so that no other gets the replies.
    Gone {
        outstanding: usize,
    },
}

impl Clients {
    pub(super) fn new(wakeups: Wakeups) -> Self {
        Self {
            entries: Slab::new(),
            wakeups,
            marked: Vec::new(),
            watched: Vec::new(),
            held: BTreeSet::new(),
        }
    }

    pub(super) fn add(&mut self, stream: Stream, seat: Seat, view: &View, now: Instant) {
        let id = self.entries.vacant_key();
        let waker = self.wakeups.waker(Token::Client(id));
        let client = Box::new(Client::new(id, stream, seat, waker, view, now));
        self.entries.insert(Entry::Open { client, is_marked: false, is_watched: false });
        self.mark(id);
    }

    /// Its socket is ready.
    pub(super) fn wake(&mut self, id: usize) {
        if let Some(client) = self.mark(id) {
            client.may_be_readable = true;
        }
    }

    pub(super) fn wake_all(&mut self) {
        (0..self.entries.capacity()).for_each(|id| self.wake(id));
    }

    pub(super) fn wake_held(&mut self) {
        mem::take(&mut self.held).into_iter().for_each(|id| self.wake(id));
    }

    fn mark(&mut self, id: usize) -> Option<&mut Client> {
        let Entry::Open { client, is_marked, .. } = self.entries.get_mut(id)? else { return None };
        if !mem::replace(is_marked, true) {
            self.marked.push(id);
        }
        Some(client)
    }

    /// Takes a reply of `length` bytes from a link's inbox.
    #[inline]
    pub(super) fn deliver(&mut self, ticket: Ticket, inbox: &mut Inbox, length: usize) {
        match self.redeem(ticket) {
            Some(client) => client.replies.receive(ticket, inbox, length),
            None => inbox.skip(length),
        }
    }

    pub(super) fn fail(&mut self, ticket: Ticket, reply: Bytes) {
        if let Some(client) = self.redeem(ticket) {
            client.replies.fill(ticket, reply);
        }
    }

    #[inline]
    fn redeem(&mut self, ticket: Ticket) -> Option<&mut Client> {
        let id = ticket.client as usize;
        match self.entries.get_mut(id)? {
            Entry::Open { client, .. } => client.outstanding -= 1,
            Entry::Gone { outstanding: 1 } => drop(self.entries.remove(id)),
            Entry::Gone { outstanding } => *outstanding -= 1,
        }
        self.mark(id)
    }

    pub(super) fn serve(&mut self, links: &mut Links, turn: &mut Turn) {
        let mut marked = mem::take(&mut self.marked);
        for id in marked.drain(..) {
            let Entry::Open { client, is_marked, is_watched } = &mut self.entries[id] else {
                continue;
            };
            *is_marked = false;
            let end = client.serve(links, turn);
            if mem::take(&mut client.is_held) {
                self.held.insert(id);
            }
            if let Some(end) = end {
                self.close(id, end);
            } else if !*is_watched && client.deadline().is_some() {
                *is_watched = true;
                self.watched.push(id);
            }
        }
        self.marked = marked;
    }

    fn close(&mut self, id: usize, end: End) {
        let entry = mem::replace(&mut self.entries[id], Entry::Gone { outstanding: 0 });
        let Entry::Open { client, .. } = entry else { return };
        match client.outstanding {
            0 => drop(self.entries.remove(id)),
            outstanding => self.entries[id] = Entry::Gone { outstanding },
        }
        let pool = &client.seat.pool;
        match end {
            End::HungUp => drop(pool.counters.client_eofs.add(1)),
            End::Dismissed => arrival::see_off(client.stream, client.seat),
            End::Failed(error) => {
                pool.counters.client_errors.add(1);
                match error.raw_os_error() {
                    Some(_) => debug!(pool = pool.name, "lost a client: {error}"),
                    None => warn!(pool = pool.name, "dropped a client: {error}"),
                }
            }
        }
    }

    pub(super) fn check_deadlines(&mut self, now: Instant) {
        for id in mem::take(&mut self.watched) {
            let Some(Entry::Open { client, is_watched: is_watched @ true, .. }) =
                self.entries.get_mut(id)
            else {
                continue;
            };
            match client.deadline() {
                Some(deadline) if deadline > now => self.watched.push(id),
                due => {
                    *is_watched = false;
                    due.and_then(|_| self.mark(id));
                }
            }
        }
    }

    pub(super) fn have_work(&self) -> bool {
        !self.marked.is_empty()
    }

    pub(super) fn are_waiting(&self) -> bool {
        !self.watched.is_empty()
    }
}
