//! Puts a session's questions, and looks after the connections that the client borrows for them.

use std::time::Duration;

use ringway_reshard::Rule;
use tracing::warn;

use super::Client;
use super::sending::Sending;
use super::subscriber::{Delivery, Subscriber};
use crate::engine::connection::Unblock;
use crate::engine::connections::{Connections, PoolConnections, Table};
use crate::engine::hold::Pending;
use crate::engine::reply_queue::Ticket;
use crate::engine::request_queue::Request;
use crate::engine::session::{Part, Question};
use crate::engine::{Action, Context};
use crate::routing::{ClientPermit, ConnectionKind, Purpose};
use crate::wire::Expect;
use crate::wire::redis::encode;

/// As Redis's own default for subscribers.
const MAX_SUBSCRIBER_BACKLOG: usize = 32 << 20;

#[derive(Default)]
pub(super) struct Borrowed {
    watching: Option<usize>,
    /// One for each node that a blocking request was sent to.
    blocking: Vec<usize>,
    subscriber: Option<Box<Subscriber>>,
}

impl Borrowed {
    pub(super) fn held_bytes(&self) -> usize {
        self.subscriber.as_ref().map_or(0, |it| it.held_bytes())
    }

    pub(super) fn is_switching_nodes(&self) -> bool {
        self.subscriber.as_ref().is_some_and(|it| it.is_draining() || it.is_handing_over())
    }
}

impl Client {
    pub(super) fn ask(
        &mut self,
        question: Question,
        sending: &mut Sending,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let own = ConnectionKind { purpose: Purpose::Own, ..sending.kind };
        match question {
            Question::Shared(parts, dialect) => {
                self.replies.await_answers(parts.len());
                let kind = ConnectionKind { dialect, ..sending.kind };
                for (part, place) in parts.into_iter().zip(0..) {
                    let connection = self.shared(part.node, kind, nodes, table);
                    self.send_part(part, (0, place), connection, sending, cx);
                }
            }
            Question::Blocking(parts, time) => self.block(parts, time, sending, nodes, table, cx),
            Question::Watching(parts, database) => {
                self.replies.await_answers(parts.len());
                let (kind, node) = (ConnectionKind { database, ..own }, parts[0].node);
                let is_first = self.session.redis().is_some_and(|state| state.is_first_watch());
                let watching = &mut self.borrowed.get_or_insert_default().watching;
                if is_first || !Rule::FailWatchOfBrokenConnection.holds() {
                    let broken = watching.take_if(|id| table.get(*id).own().fault.is_some());
                    broken.inspect(|&id| table.give_back(id, false, cx.now));
                }
                let id =
                    *watching.get_or_insert_with(|| nodes.borrow(node, kind, self.id, table, cx));
                // The parts change its database and change it back, and the last could fail alone.
                if parts.len() > 1 {
                    table.retire(id);
                }
                for (part, place) in parts.into_iter().zip(0..) {
                    self.send_part(part, (0, place), table.marked(id), sending, cx);
                }
            }
            Question::Subscription(change) => {
                self.replies.await_answers(1);
                let subscriber = &mut self.borrowed.get_or_insert_default().subscriber;
                let new = || Box::new(Subscriber::new(self.id, &nodes.view));
                subscriber.get_or_insert_with(new).start(change, table, cx);
                self.advance_subscriber(nodes, table, cx);
            }
            Question::Clients(query) => {
                self.replies.await_answers(1);
                self.window.open(Self::query_request(self.id));
                cx.actions.push_back(Action::AskThreads(self.id, query));
            }
        }
    }

    pub(in crate::engine) fn query_request(client: usize) -> Request {
        Request::of_proxy(Ticket { client: client as u32, request: 0, part: 0 }, Expect::One)
    }

    fn block(
        &mut self,
        parts: Vec<Part>,
        time: Duration,
        sending: &mut Sending,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) {
        self.replies.await_answers(parts.len());
        let (kind, mut last) = (ConnectionKind { purpose: Purpose::Own, ..sending.kind }, None);
        for (part, place) in parts.into_iter().zip(0..) {
            let id = last.filter(|&(node, _)| node == part.node).map(|(_, id)| id).unwrap_or_else(
                || {
                    let id = nodes.borrow(part.node, kind, self.id, table, cx);
                    table.get(id).own().block_time = Some(time);
                    self.borrowed.get_or_insert_default().blocking.push(id);
                    id
                },
            );
            last = Some((part.node, id));
            self.send_part(part, (0, place), table.marked(id), sending, cx);
        }
    }

    /// Gives the session its answers, if all are here. Returns whether they were.
    pub(super) fn collect_answers(&mut self, table: &mut Table, cx: &Context) -> bool {
        if !self.replies.has_all_answers() {
            return false;
        }
        if let Some(borrowed) = &mut self.borrowed {
            // It could end the wait of the connection's next borrower.
            let awaits_unblock = |&id: &usize| {
                let own = table.get(id).own();
                own.unblock == Unblock::Sent && own.fault.is_none()
            };
            if borrowed.blocking.iter().any(awaits_unblock)
                && Rule::AwaitUnblockBeforeLending.holds()
            {
                return false;
            }
            for id in borrowed.blocking.drain(..) {
                table.give_back(id, true, cx.now);
                self.input.timed_from = cx.moment;
            }
        }
        let answers = self.replies.take_answers();
        self.session.redis_mut().expect("only Redis's session asks").answers = answers;
        true
    }

    /// Follows each of the session's own replies, which may have ended a watch or the subscriptions.
    pub(super) fn give_back_unused(&mut self, table: &mut Table, cx: &mut Context) {
        let (Some(borrowed), Some(state)) = (&mut self.borrowed, self.session.redis()) else {
            return;
        };
        if let Some(subscriber) = borrowed.subscriber.take_if(|_| state.subscriptions.is_none()) {
            subscriber.end(table, cx);
        }
        if let Some(subscriber) = &mut borrowed.subscriber {
            subscriber.release_messages(&mut self.replies.outbox);
        }
        let unwatched = borrowed.watching.take_if(|_| !state.is_watching());
        self.borrowed.take_if(|it| it.watching.is_none() && it.subscriber.is_none());
        if let Some(id) = unwatched {
            let connection = table.marked(id);
            if connection.own().fault.is_none() {
                connection.tell(Ticket::NOBODY, Expect::One, &encode(["UNWATCH"]), cx);
            }
            table.give_back(id, true, cx.now);
        }
    }

    /// For a client that is to be closed.
    pub(in crate::engine) fn give_back_all(&mut self, table: &mut Table, cx: &mut Context) {
        let Some(borrowed) = self.borrowed.take() else { return };
        for id in borrowed.blocking.into_iter().chain(borrowed.watching) {
            table.give_back(id, false, cx.now);
        }
        borrowed.subscriber.into_iter().for_each(|subscriber| subscriber.end(table, cx));
    }

    pub(super) fn review_borrowed(&mut self, connections: &mut Connections, cx: &mut Context) {
        let (nodes, table) = connections.of(&self.permit.pool, cx);
        self.advance_subscriber(nodes, table, cx);
        let is_at_a_node = self.borrowed.as_ref().is_some_and(|it| !it.blocking.is_empty());
        if is_at_a_node && self.input.hung_up_at.is_some() && !self.replies.has_all_answers() {
            // Closing is the quickest way to keep a job from being popped for nobody.
            self.give_back_all(table, cx);
            self.replies.take_answers();
            self.is_dismissed = true;
        } else if cx.stop.is_some() || self.is_dismissed {
            self.interrupt(table, cx);
        }
    }

    pub(in crate::engine) fn interrupt(&self, table: &mut Table, cx: &Context) {
        let blocking = self.borrowed.iter().flat_map(|it| &it.blocking);
        blocking.for_each(|&id| table.marked(id).interrupt(cx.now));
    }

    pub(super) fn is_blocked(&self) -> bool {
        self.session.redis().is_some_and(|state| state.is_blocked())
    }

    pub(super) fn subscriber(&mut self) -> Option<&mut Subscriber> {
        self.borrowed.as_mut()?.subscriber.as_deref_mut()
    }

    /// Has a subscriber look at its connections and the view again. It keeps any `barrier` until it is
    /// ready for that view.
    pub(in crate::engine) fn wake(&mut self, barrier: Option<Pending>, cx: &mut Context) {
        self.subscriber().into_iter().for_each(|subscriber| subscriber.wake(barrier, cx));
    }

    pub(in crate::engine) fn is_subscriber(&self) -> bool {
        self.borrowed.as_ref().is_some_and(|it| it.subscriber.is_some())
    }

    /// Takes a message from one of a subscriber's connections.
    pub(in crate::engine) fn hear(&mut self, connection: usize, frame: &[u8]) {
        let is_far_behind = self.replies.outbox.len() > MAX_SUBSCRIBER_BACKLOG;
        let mut delivery =
            Delivery { out: &mut self.replies.outbox, dialect: self.session.dialect() };
        if let Some(subscriber) = self.borrowed.as_mut().and_then(|it| it.subscriber.as_mut()) {
            subscriber.hear(connection, frame, &mut delivery);
            self.has_fallen_behind |= is_far_behind;
        }
    }

    fn advance_subscriber(
        &mut self,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let subscriber = self.borrowed.as_mut().and_then(|it| it.subscriber.as_mut());
        let subscriptions = self.session.redis().and_then(|state| state.subscriptions.as_deref());
        let Some((subscriber, subscriptions)) = subscriber.zip(subscriptions) else { return };
        let mut delivery =
            Delivery { out: &mut self.replies.outbox, dialect: self.session.dialect() };
        match subscriber.advance(subscriptions, &mut delivery, nodes, table, cx) {
            Ok(answer) => answer.into_iter().for_each(|answer| self.replies.answer(0, answer)),
            Err(cause) => {
                let ClientPermit { pool, id: client, .. } = &self.permit;
                if pool.counters.subscriber_faults.add(1).is_power_of_two() {
                    warn!(
                        pool = pool.name,
                        client, "closed a subscriber that may miss messages: {cause}"
                    );
                }
                let subscriber = self
                    .borrowed
                    .as_mut()
                    .and_then(|it| it.subscriber.take())
                    .expect("it has failed");
                if subscriber.is_changing() {
                    self.replies.take_answers();
                }
                subscriber.end(table, cx);
                self.is_dismissed = true;
            }
        }
    }
}
