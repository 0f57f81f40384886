//! Every decision about one thread's clients and its connections to the nodes.
//!
//! Events and the time go in, and [`Action`]s come out. There is no socket, clock or waker here, so
//! a worker and the simulation drive the same code. A driver reports all that has happened, and
//! then carries out actions until there are none. They come in the order that saves system calls:
//! every ready client is served before any node is written to.

mod action;
mod batching;
mod budget;
mod client;
mod clients;
mod commands;
mod connection;
mod connections;
mod failure;
mod hold;
mod memcached;
mod redis;
mod reply_queue;
mod request_queue;
pub(crate) mod session;
mod timing;
mod unconfirmed;
mod window;

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Instant;

use bytes::BytesMut;
use ringway_backend::Greeting;
use ringway_reshard::Drain;

pub(crate) use self::action::{Action, Received, Sent, Stop, Target};
use self::budget::Account;
pub(crate) use self::budget::Budget;
use self::client::Client;
pub(crate) use self::client::ClientQuery;
use self::clients::Clients;
pub(crate) use self::commands::command_names;
use self::connections::{Connections, UnblockOutcome};
pub(crate) use self::failure::Fault;
use self::hold::Hold;
pub(crate) use self::redis::uses_only_declared_keys;
pub use self::redis::{CommandTable, LONGEST_SOURCE, Role, Usage};
use self::timing::Moment;
use self::unconfirmed::Unfenced;
use crate::observe::keys::RequestKeys;
use crate::routing::{ClientPermit, Pool};
use crate::wire::{Rope, Spare};

pub(crate) struct Engine {
    clients: Clients,
    connections: Connections,
    cx: Context,
    started: Instant,
}

/// What the clients and the connections share.
struct Context {
    now: Instant,
    /// The same time, in a form that is cheap to keep with each request.
    moment: Moment,
    keys: RequestKeys,
    actions: VecDeque<Action>,
    hold: Hold,
    account: Account,
    spare: Spare,
    stop: Option<Stop>,
    /// How long replies to reads have lately been: the guess for a client that has had none.
    recent_reply_bytes: u32,
    sockets_abandoned: u64,
    unfenced: Unfenced,
    /// Each after the connection that the `CLIENT UNBLOCK` was aimed at.
    unblock_outcomes: VecDeque<(usize, UnblockOutcome)>,
    /// Since actions were last carried out.
    unwritten_message_bytes: usize,
}

impl Engine {
    pub(crate) fn new(budget: Arc<Budget>, now: Instant) -> Self {
        let cx = Context {
            now,
            moment: Moment::default(),
            keys: RequestKeys::default(),
            actions: VecDeque::new(),
            hold: Hold::default(),
            account: Account::new(budget),
            spare: Spare::default(),
            stop: None,
            recent_reply_bytes: 0,
            sockets_abandoned: 0,
            unfenced: Unfenced::default(),
            unblock_outcomes: VecDeque::new(),
            unwritten_message_bytes: 0,
        };
        Self { clients: Clients::default(), connections: Connections::default(), cx, started: now }
    }

    /// The time of the events that follow.
    pub(crate) fn set_time(&mut self, now: Instant) {
        (self.cx.now, self.cx.moment) = (now, Moment::after(now - self.started));
    }

    /// All must be carried out before another client is accepted, since ids are used again.
    #[inline]
    pub(crate) fn next_action(&mut self) -> Option<Action> {
        let Self { clients, connections, cx, .. } = self;
        cx.unwritten_message_bytes = 0;
        while cx.actions.is_empty()
            && (connections.note_next_unblock(cx)
                || clients.serve_next(connections, cx)
                || connections.flush_next(clients, cx)
                || clients.keep_to_budget(connections.table(), cx))
        {}
        cx.actions.pop_front()
    }

    /// Whether to carry out the actions before reporting more. One message to thousands of subscribers
    /// could otherwise pass the budget within a turn.
    #[inline]
    pub(crate) fn must_act(&self) -> bool {
        self.cx.unwritten_message_bytes > self.cx.account.small_share()
    }

    /// Whether anything waits for [`Self::tick`].
    pub(crate) fn needs_ticks(&self) -> bool {
        self.connections.are_waiting() || self.clients.are_waiting() || self.cx.account.is_notable()
    }

    /// `has_overslept` says that the proxy itself was stopped, which is no node's fault.
    pub(crate) fn tick(&mut self, has_overslept: bool) {
        self.connections.check_deadlines(has_overslept, &mut self.clients, &mut self.cx);
        self.clients.check_deadlines(self.cx.now);
    }

    pub(crate) fn stop(&mut self, stop: Stop) {
        self.cx.stop = Some(stop);
        self.clients.mark_all();
    }
}

/// What happens to pools.
impl Engine {
    /// The pool is new, or has a new view.
    pub(crate) fn refresh(&mut self, pool: &Arc<Pool>) {
        self.connections.of(pool, &mut self.cx);
        self.clients.wake_subscribers(pool, None, &mut self.cx);
    }

    /// A move has changed the view. [`Action::Drained`] follows once the requests named have ended.
    pub(crate) fn adopt(&mut self, pool: &Arc<Pool>, drain: Drain, barrier: u64) {
        let pending = self.cx.hold.start_barrier(barrier);
        self.connections.drain(pool, drain, pending, &mut self.cx);
        self.clients.wake_subscribers(pool, Some(pending), &mut self.cx);
        self.cx.end(pending);
        self.clients.release_held();
    }

    /// Keeps the pool's connections open, since none can be opened once its lease has run out.
    pub(crate) fn keep_alive(&mut self, pool: &Arc<Pool>) {
        self.connections.keep_alive(pool, &mut self.cx);
    }

    /// The pool will not serve after all.
    pub(crate) fn forget(&mut self, pool: &Pool) {
        self.connections.forget(pool);
    }
}

/// What happens to clients.
impl Engine {
    /// Returns the client's id.
    pub(crate) fn accept(&mut self, permit: ClientPermit) -> usize {
        let (nodes, _) = self.connections.of(&permit.pool, &mut self.cx);
        self.clients.add(permit, nodes, &self.cx)
    }

    /// Where to read to; [`Self::client_received`] must follow at once. After `None`, the client is
    /// left unread until [`Action::ReadClient`].
    #[inline]
    pub(crate) fn client_buffer(&mut self, client: usize) -> Option<&mut BytesMut> {
        self.clients.get(client)?.buffer(&mut self.cx.spare)
    }

    #[inline]
    pub(crate) fn client_received(&mut self, client: usize, received: Received) {
        self.clients.received(client, received, &mut self.connections, &mut self.cx);
    }

    /// What to write; [`Self::client_sent`] must follow at once.
    #[inline]
    pub(crate) fn client_output(&mut self, client: usize) -> Option<&mut Rope> {
        Some(&mut self.clients.get(client)?.replies.outbox)
    }

    #[inline]
    pub(crate) fn client_sent(&mut self, client: usize, sent: Sent) {
        self.clients.sent(client, sent, self.connections.table(), &mut self.cx);
    }

    pub(crate) fn client_lost(&mut self, client: usize, error: &dyn std::fmt::Display) {
        self.clients.lose(client, error, self.connections.table(), &mut self.cx);
    }

    /// This thread's part of an [`Action::AskThreads`].
    pub(crate) fn query_clients(&mut self, query: &ClientQuery) -> String {
        self.clients.query(query, self.connections.table(), &mut self.cx)
    }

    pub(crate) fn threads_answered(&mut self, client: usize, lines: String) {
        self.clients.answer(Client::query_request(client), Ok(lines.into()), &mut self.cx);
    }
}

/// What happens to connections to nodes.
impl Engine {
    pub(crate) fn connected(&mut self, connection: usize, greeting: Greeting) {
        self.connections.marked(connection).connected(greeting, &mut self.clients, &mut self.cx);
    }

    /// Where to read to; [`Self::node_received`] must follow at once.
    #[inline]
    pub(crate) fn node_buffer(&mut self, connection: usize) -> Option<&mut BytesMut> {
        self.connections.get(connection)?.buffer(&mut self.cx.spare)
    }

    #[inline]
    pub(crate) fn node_received(&mut self, connection: usize, received: Received) {
        self.connections.marked(connection).received(received, &mut self.clients, &mut self.cx);
    }

    /// What to write; [`Self::node_sent`] or [`Self::node_failed`] must follow at once.
    #[inline]
    pub(crate) fn node_output(&mut self, connection: usize) -> Option<&mut Rope> {
        self.connections.get(connection)?.output()
    }

    #[inline]
    pub(crate) fn node_sent(&mut self, connection: usize, sent: Sent) {
        if let Some(connection) = self.connections.get(connection) {
            connection.sent(sent, &mut self.cx);
        }
    }

    /// Connecting, reading or writing has failed.
    pub(crate) fn node_failed(&mut self, connection: usize, fault: &Fault) {
        self.connections.marked(connection).fail(fault, &mut self.clients, &mut self.cx);
    }

    /// The node has closed the socket of an [`Action::Abandon`].
    pub(crate) fn abandoned_closed(&mut self, connection: usize, socket: u64) {
        if self.connections.get(connection).is_some() {
            self.connections.marked(connection).abandoned_closed(socket, &mut self.cx);
        }
    }
}
