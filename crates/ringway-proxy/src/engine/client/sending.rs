//! Carries out what a client's session has decided about one request.

use std::mem;

use bytes::Bytes;

use super::{Client, Pause};
use crate::engine::Context;
use crate::engine::connection::Connection;
use crate::engine::connections::{Key, PoolConnections, Table};
use crate::engine::hold::Pending;
use crate::engine::reply_queue::{Answered, Ticket};
use crate::engine::request_queue::Request;
use crate::engine::session::{Answer, Decision, Part};
use crate::engine::timing::Arrival;
use crate::routing::{ConnectionKind, Purpose, Unreplicated};
use crate::wire::{Dialect, Expect, Rope};

/// What all parts of one request have in common.
pub(super) struct Sending {
    view_serial: u64,
    pub(super) kind: ConnectionKind,
    is_write: bool,
    pending: Option<Pending>,
    arrival: Arrival,
    /// The client has been put in line for a connection.
    pub(super) is_congested: bool,
}

impl Sending {
    #[inline]
    pub(super) fn new(
        (view_serial, dialect, database): (u64, Dialect, u32),
        purpose: Purpose,
        is_write: bool,
        pending: Option<Pending>,
        arrival: Arrival,
    ) -> Self {
        let kind = ConnectionKind { purpose, dialect, database };
        Self { view_serial, kind, is_write, pending, arrival, is_congested: false }
    }
}

impl Client {
    /// Returns why no more requests can be taken, if that is so.
    #[inline]
    pub(super) fn carry_out(
        &mut self,
        decision: Decision,
        sending: &mut Sending,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) -> Option<Pause> {
        let ConnectionKind { purpose, dialect, database } = sending.kind;
        let under =
            (purpose == Purpose::Shared).then_some((sending.view_serial, dialect, database));
        match decision {
            Decision::Incomplete => return Some(Pause::NeedsInput),
            Decision::Later => return Some(Pause::UntilTick),
            Decision::Held => return Some(Pause::Held),
            Decision::AfterEarlier => return Some(Pause::AwaitsReplies),
            Decision::Ask(question) => self.ask(*question, sending, nodes, table, cx),
            Decision::Forward { node, length, expect } => {
                self.sent_under = under;
                let request = self.request(0, expect, length, sending, cx);
                self.replies.await_one(dialect, sending.arrival);
                let connection = self.shared(node, sending.kind, nodes, table);
                let forward =
                    &mut |out: &mut Rope| self.session.forward(&mut self.input.inbox, length, out);
                match connection.queue(request, self.input.read_at, sending.pending, forward, cx) {
                    Ok(()) => self.note_sent(request, connection, sending, cx),
                    Err(failure) => {
                        self.input.inbox.skip(length);
                        self.answer(request, Err(failure), usize::MAX, cx);
                    }
                }
            }
            Decision::Scatter(parts, merge) => {
                self.sent_under = under;
                if parts.len() > 1 {
                    self.permit.pool.counters.fragments.add(parts.len() as u64);
                }
                let number = self.replies.next();
                self.replies.await_parts(parts.len(), merge, sending.arrival);
                for (part, place) in parts.into_iter().zip(0..) {
                    let connection = self.shared(part.node, sending.kind, nodes, table);
                    self.send_part(part, (number, place), connection, sending, cx);
                }
            }
            Decision::Reply(reply) => {
                self.reply(reply, sending, cx);
                if self.borrowed.is_some() {
                    self.give_back_unused(table, cx);
                }
            }
            Decision::ReplyAndClose(reply) => {
                self.reply(reply, sending, cx);
                self.give_back_all(table, cx);
                return Some(Pause::Closing);
            }
        }
        None
    }

    fn reply(&mut self, reply: Bytes, sending: &Sending, cx: &Context) {
        let is_error = sending.kind.dialect.is_error(&reply) || *reply == *b"ERROR\r\n";
        self.count(Some(Answered { arrival: sending.arrival, is_error }), cx);
        self.replies.add_own(reply);
    }

    /// The parts of one request may add up to `most` bytes.
    pub(in crate::engine) fn answer(
        &mut self,
        request: Request,
        answer: Answer,
        most: usize,
        cx: &Context,
    ) {
        let has_failed = answer.is_err();
        // Under `noreply` a client hears of no failure either.
        let answer = if request.expect == Expect::Silence { Ok(Bytes::new()) } else { answer };
        let answered = self.replies.fill(request.ticket, answer, most);
        self.count(answered.map(|it| Answered { is_error: it.is_error || has_failed, ..it }), cx);
    }

    /// A client keeps to one connection to a node, so its requests there stay in order.
    #[inline]
    pub(super) fn shared<'a>(
        &self,
        node: usize,
        kind: ConnectionKind,
        nodes: &mut PoolConnections,
        table: &'a mut Table,
    ) -> &'a mut Connection {
        let count = nodes.view.settings.connections_per_node.get() as u64;
        let number = if count == 1 { 0 } else { (self.permit.id % count) as u32 };
        nodes.connection(Key { node: node as u16, kind, number }, table)
    }

    pub(super) fn send_part(
        &mut self,
        Part { request: mut bytes, expect, .. }: Part,
        (number, place): (u32, u32),
        connection: &mut Connection,
        sending: &mut Sending,
        cx: &mut Context,
    ) {
        let mut request = self.request(place, expect, bytes.len(), sending, cx);
        request.ticket.request = number;
        let write = &mut |out: &mut Rope| out.append(mem::take(&mut bytes));
        match connection.queue(request, self.input.read_at, sending.pending, write, cx) {
            Ok(()) => self.note_sent(request, connection, sending, cx),
            Err(failure) => self.answer(request, Err(failure), usize::MAX, cx),
        }
    }

    #[inline]
    fn request(
        &self,
        part: u32,
        expect: Expect,
        length: usize,
        sending: &Sending,
        cx: &Context,
    ) -> Request {
        let ticket = Ticket { client: self.id as u32, request: self.replies.next(), part };
        let is_write = sending.is_write;
        let expected_bytes = self.window.guess(length, is_write, cx.recent_reply_bytes);
        Request { ticket, expect, is_write, expected_bytes }
    }

    #[inline]
    fn note_sent(
        &mut self,
        request: Request,
        connection: &mut Connection,
        sending: &mut Sending,
        cx: &Context,
    ) {
        if connection.own.as_ref().is_none_or(|own| own.block_time.is_none()) {
            connection.trace(sending.arrival, cx);
        }
        let written_bit = if request.is_write { connection.target.backend().bit } else { 0 };
        if request.is_write && !matches!(self.window.unreplicated, Unreplicated::Since(_)) {
            self.window.unreplicated = Unreplicated::Since(self.input.read_at);
        }
        self.window.note_node(connection.target.node as u16, written_bit);
        self.window.open(request);
        // One that has asked a question sends no more anyway.
        if connection.is_congested()
            && !self.window.is_light()
            && !self.replies.awaits_answers()
            && !mem::replace(&mut sending.is_congested, true)
        {
            connection.add_waiter(self.id);
        }
    }
}
