//! One thread's clients, and which of them need serving.

use std::collections::{BTreeSet, VecDeque};
use std::fmt::Display;
use std::mem;
use std::time::Instant;

use bytes::Bytes;
use slab::Slab;
use tracing::{debug, warn};

use super::client::{Client, ClientQuery, End, Pause, Verb};
use super::connections::{Connections, PoolConnections, Table, UnblockOutcome};
use super::failure::Failure;
use super::hold::Pending;
use super::request_queue::Request;
use super::window::note_length;
use super::{Action, Context, Received, Sent};
use crate::routing::{ClientPermit, Pool};
use crate::wire::Inbox;

#[derive(Default)]
pub(super) struct Clients {
    entries: Slab<Entry>,
    /// To be served in this turn.
    marked: VecDeque<usize>,
    /// Those that had a deadline when they were last served.
    watched: Vec<usize>,
    held: BTreeSet<usize>,
    short_of_memory: BTreeSet<usize>,
}

enum Entry {
    Open {
        client: Box<Client>,
        is_marked: bool,
        is_watched: bool,
    },
    /// Its id stays taken while connections hold its requests, so that no other gets the replies.
    Gone {
        parts: usize,
    },
}

impl Clients {
    pub(super) fn add(
        &mut self,
        permit: ClientPermit,
        nodes: &PoolConnections,
        cx: &Context,
    ) -> usize {
        let client = Box::new(Client::new(self.entries.vacant_key(), permit, nodes, cx));
        self.entries.insert(Entry::Open { client, is_marked: false, is_watched: false })
    }

    #[inline]
    pub(super) fn get(&mut self, id: usize) -> Option<&mut Client> {
        if let Entry::Open { client, .. } = self.entries.get_mut(id)? { Some(client) } else { None }
    }

    #[inline]
    fn mark(&mut self, id: usize) -> Option<&mut Client> {
        let Entry::Open { client, is_marked, .. } = self.entries.get_mut(id)? else { return None };
        if !mem::replace(is_marked, true) {
            self.marked.push_back(id);
        }
        Some(client)
    }

    fn mark_each(&mut self, ids: impl IntoIterator<Item = usize>) {
        for id in ids {
            self.mark(id);
        }
    }

    pub(super) fn mark_all(&mut self) {
        self.mark_each(0..self.entries.capacity());
    }

    pub(super) fn release_held(&mut self) {
        let held = mem::take(&mut self.held);
        self.mark_each(held);
    }

    /// Something has happened to a connection that it has borrowed.
    pub(super) fn wake(&mut self, id: usize, cx: &mut Context) {
        self.mark(id).into_iter().for_each(|client| client.wake(None, cx));
    }

    /// They share `barrier` until they are ready for the pool's new view.
    pub(super) fn wake_subscribers(
        &mut self,
        pool: &Pool,
        barrier: Option<Pending>,
        cx: &mut Context,
    ) {
        for id in 0..self.entries.capacity() {
            if self.get(id).is_some_and(|it| it.is_subscriber() && it.permit.pool.id == pool.id) {
                self.mark(id).into_iter().for_each(|client| client.wake(barrier, cx));
            }
        }
    }

    /// Takes a message for a subscriber.
    pub(super) fn hear(&mut self, id: usize, connection: usize, frame: &[u8], cx: &mut Context) {
        cx.unwritten_message_bytes += frame.len();
        self.mark(id).into_iter().for_each(|client| client.hear(connection, frame));
    }

    /// Returns a line for each client that the query has applied to.
    pub(super) fn query(
        &mut self,
        query: &ClientQuery,
        table: &mut Table,
        cx: &mut Context,
    ) -> String {
        let mut lines = String::new();
        for id in 0..self.entries.capacity() {
            let Some(client) = self.get(id).filter(|it| it.matches(query, cx.now)) else {
                continue;
            };
            let line = client.line(cx.now);
            match query.verb {
                Verb::Kill if client.permit.id != query.asker => {
                    self.finish(id, End::Killed, table, cx)
                }
                Verb::List | Verb::Kill => {}
                Verb::Unblock { with_error } if client.cancel_wait(with_error) => {
                    client.interrupt(table, cx);
                    self.mark(id);
                }
                Verb::Unblock { .. } => continue,
            }
            lines += &line;
        }
        lines
    }

    /// Its turn on a congested connection has come.
    pub(super) fn admit(&mut self, id: usize) {
        if let Some(client) = self.mark(id).filter(|it| it.pause == Pause::Congestion) {
            client.pause = Pause::AwaitsReplies;
        }
    }

    /// Returns whether it has stopped waiting.
    pub(super) fn admit_if_answered(&mut self, id: usize) -> bool {
        let is_answered = self.get(id).is_none_or(|client| client.window.parts() == 0);
        if is_answered {
            self.admit(id);
        }
        is_answered
    }

    /// It is served at once, since it has borrowed the thread's one read buffer.
    #[inline]
    pub(super) fn received(
        &mut self,
        id: usize,
        received: Received,
        connections: &mut Connections,
        cx: &mut Context,
    ) {
        let Some(client) = self.get(id) else { return };
        client.received(received, cx);
        if received != Received::Nothing || cx.stop.is_some() {
            client.serve(connections, cx);
            self.review(id, connections.table(), cx);
        }
    }

    #[inline]
    pub(super) fn sent(&mut self, id: usize, sent: Sent, table: &mut Table, cx: &mut Context) {
        let Some(client) = self.get(id) else { return };
        client.sent(sent, cx.now);
        if matches!(client.pause, Pause::Backlog | Pause::SlowReader | Pause::Memory) {
            self.mark(id);
        } else {
            self.review(id, table, cx);
        }
    }

    /// Takes a reply of `length` bytes from a connection's inbox.
    #[inline]
    pub(super) fn deliver(
        &mut self,
        request: Request,
        inbox: &mut Inbox,
        length: usize,
        cx: &mut Context,
    ) {
        if !request.is_write {
            note_length(&mut cx.recent_reply_bytes, length);
        }
        let Some(client) = self.redeem(request) else {
            // Only a busy node may answer otherwise later.
            let is_refused = inbox[0] == b'-' && !inbox.starts_with(b"-BUSY");
            let outcome =
                if is_refused { UnblockOutcome::Refused } else { UnblockOutcome::Answered };
            cx.unblock_outcomes
                .extend(request.ticket.unblocked_connection().map(|id| (id, outcome)));
            return inbox.skip(length);
        };
        client.window.note_reply(request, length);
        let most = cx.account.largest_reply();
        let answered = client.replies.receive(request.ticket, inbox, length, most);
        client.count(answered, cx);
    }

    /// Gives a request an answer that is not as the node sent it.
    pub(super) fn answer(
        &mut self,
        request: Request,
        answer: Result<Bytes, Failure>,
        cx: &mut Context,
    ) {
        let unblocked = request.ticket.unblocked_connection();
        cx.unblock_outcomes.extend(unblocked.map(|id| (id, UnblockOutcome::Unknown)));
        if let Some(client) = self.redeem(request) {
            client.answer(request, answer, cx.account.largest_reply(), cx);
        }
    }

    #[inline]
    fn redeem(&mut self, request: Request) -> Option<&mut Client> {
        let id = request.ticket.client as usize;
        match self.entries.get_mut(id)? {
            Entry::Open { client, .. } => client.window.close(request),
            Entry::Gone { parts: 1 } => drop(self.entries.remove(id)),
            Entry::Gone { parts } => *parts -= 1,
        }
        self.mark(id)
    }

    /// Returns whether there was one to serve.
    #[inline]
    pub(super) fn serve_next(&mut self, connections: &mut Connections, cx: &mut Context) -> bool {
        let Some(id) = self.marked.pop_front() else { return false };
        if let Some(Entry::Open { client, is_marked, .. }) = self.entries.get_mut(id) {
            *is_marked = false;
            client.serve(connections, cx);
            self.review(id, connections.table(), cx);
        }
        true
    }

    /// Closes it, or else notes what it holds and what it waits for.
    #[inline]
    fn review(&mut self, id: usize, table: &mut Table, cx: &mut Context) {
        let Entry::Open { client, is_watched, .. } = &mut self.entries[id] else { return };
        if let Some(end) = client.end(cx) {
            return self.finish(id, end, table, cx);
        }
        client.update_gauges(true);
        let bytes = client.held_bytes();
        cx.account.charge(&mut client.charge, bytes);
        // In one turn, every client could double its buffer.
        if cx.account.has_grown() {
            cx.account.balance(cx.now);
        }
        match client.pause {
            Pause::Held => drop(self.held.insert(id)),
            Pause::Memory => drop(self.short_of_memory.insert(id)),
            _ => {}
        }
        if !*is_watched && client.deadline().is_some() {
            *is_watched = true;
            self.watched.push(id);
        }
    }

    fn finish(&mut self, id: usize, end: End, table: &mut Table, cx: &mut Context) {
        let Some(permit) = self.remove(id, table, cx) else { return };
        let pool = &permit.pool;
        match end {
            End::Dismissed => {
                return cx.actions.push_back(Action::CloseClientGracefully(id, permit));
            }
            End::HungUp => drop(pool.counters.client_eofs.add(1)),
            End::Killed => {}
            End::FellBehind => {
                pool.counters.evicted.add(1);
                warn!(
                    pool = pool.name,
                    client = permit.id,
                    "closed a subscriber that has left 32 MiB of messages unread"
                );
            }
            End::StoppedReading => {
                pool.counters.client_errors.add(1);
                warn!(pool = pool.name, "dropped a client: it has stopped reading its replies");
            }
        }
        cx.actions.push_back(Action::CloseClient(id));
    }

    pub(super) fn lose(
        &mut self,
        id: usize,
        error: &dyn Display,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let Some(ClientPermit { pool, .. }) = &self.remove(id, table, cx) else { return };
        pool.counters.client_errors.add(1);
        debug!(pool = pool.name, "lost a client: {error}");
        cx.actions.push_back(Action::CloseClient(id));
    }

    fn remove(&mut self, id: usize, table: &mut Table, cx: &mut Context) -> Option<ClientPermit> {
        let entry = match self.get(id)?.window.parts() {
            0 => self.entries.remove(id),
            parts => mem::replace(&mut self.entries[id], Entry::Gone { parts }),
        };
        let Entry::Open { mut client, .. } = entry else { return None };
        client.release_buffer(&mut cx.spare);
        client.give_back_all(table, cx);
        client.update_gauges(false);
        cx.account.charge(&mut client.charge, 0);
        Some(client.permit)
    }

    /// Returns whether that has given anything more to do.
    #[inline]
    pub(super) fn keep_to_budget(&mut self, table: &mut Table, cx: &mut Context) -> bool {
        cx.account.balance(cx.now);
        if cx.account.is_survey_due(cx.now) {
            self.evict_largest(table, cx);
        }
        if !cx.account.is_tight() && !self.short_of_memory.is_empty() {
            let paused = mem::take(&mut self.short_of_memory);
            self.mark_each(paused);
        }
        !self.marked.is_empty()
    }

    #[cold]
    fn evict_largest(&mut self, table: &mut Table, cx: &mut Context) {
        let (is_full, now) = (cx.account.is_full(), cx.now);
        let holders = self.entries.iter().filter_map(|(id, entry)| match entry {
            Entry::Open { client, .. } if is_full || !client.is_catching_up(now) => {
                Some((client.held_bytes(), id))
            }
            _ => None,
        });
        for (bytes, id) in cx.account.choose(holders, cx.now) {
            let Some(ClientPermit { pool, id: client, .. }) = &self.remove(id, table, cx) else {
                continue;
            };
            pool.counters.evicted.add(1);
            warn!(
                pool = pool.name,
                client,
                bytes,
                "closed a client that held the most memory; have it read its replies as it goes, or raise --max-memory"
            );
            cx.actions.push_back(Action::CloseClient(id));
        }
        cx.account.balance(cx.now);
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

    pub(super) fn are_waiting(&self) -> bool {
        !self.watched.is_empty()
    }
}
