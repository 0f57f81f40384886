//! Carries a subscriber from a primary that has switched over to its successor.
//!
//! The old one has become a replica, and passes on all that is published to the new. So the subscriber
//! listens on both, and publishes a marker: what came before that counts from the old one, and the rest
//! from the new. No message is lost, doubled or reordered.

use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ringway_backend::{RESERVED, nonce};

use super::{Delivery, Link, Subscriber};
use crate::engine::Context;
use crate::engine::connections::{Key, PoolConnections, Table};
use crate::engine::redis::Subscriptions;
use crate::engine::reply_queue::Ticket;
use crate::routing::{ConnectionKind, Purpose};
use crate::wire::redis::encode;
use crate::wire::redis::message::Message;
use crate::wire::{Dialect, Expect};

pub(super) struct Handover {
    /// To the new primary.
    connection: usize,
    /// The marker's, which no other subscriber has.
    channel: String,
    step: Step,
    has_old_ended: bool,
    /// What the new primary has sent since the marker.
    frames: Option<Vec<Bytes>>,
}

#[derive(PartialEq)]
enum Step {
    Connecting,
    Subscribing,
    Marked,
}

impl Link {
    /// For one that is no longer needed.
    pub(super) fn give_back(self, is_clean: bool, table: &mut Table, now: Instant) {
        table.give_back(self.connection, is_clean && self.handover.is_none(), now);
        self.handover.into_iter().for_each(|it| table.give_back(it.connection, false, now));
    }

    /// Returns whether the frame is one that a handover keeps from the client, for now or for good.
    pub(super) fn intercepts(&mut self, connection: usize, frame: &[u8]) -> bool {
        let Some(handover) = &mut self.handover else { return false };
        let is_marker =
            Message::read(frame).is_some_and(|it| it.channel == handover.channel.as_bytes());
        if connection == self.connection {
            handover.has_old_ended |= is_marker;
            return handover.has_old_ended;
        }
        match &mut handover.frames {
            _ if connection != handover.connection => return false,
            Some(frames) => frames.push(Bytes::copy_from_slice(frame)),
            None => handover.frames = is_marker.then(Vec::new),
        }
        true
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.handover.iter().flat_map(|it| it.frames.iter().flatten()).map(Bytes::len).sum()
    }
}

impl Subscriber {
    pub(in crate::engine::client) fn is_handing_over(&self) -> bool {
        self.links.iter().any(|link| link.handover.is_some())
    }

    /// Returns why the client must be closed, if it must.
    pub(super) fn hand_over(
        &mut self,
        subscriptions: &Subscriptions,
        delivery: &mut Delivery<'_>,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) -> Result<(), String> {
        for place in 0..self.links.len() {
            let link = &mut self.links[place];
            if link.handover.is_none()
                && !(link.is_subscribed && table.get(link.connection).target.primary.relays())
            {
                continue;
            }
            let is_its_node = |it| Arc::ptr_eq(it, &link.backends[0]);
            let Some(node) = nodes.view.backends.iter().position(is_its_node) else { continue };
            let kind =
                ConnectionKind { purpose: Purpose::Own, dialect: Dialect::Resp2, database: 0 };
            let handover = link.handover.get_or_insert_with(|| {
                Box::new(Handover {
                    connection: nodes.borrow(node, kind, self.client, table, cx),
                    channel: format!("{RESERVED}handover:{}", nonce()),
                    step: Step::Connecting,
                    has_old_ended: false,
                    frames: None,
                })
            });
            let (old, new, name) = (link.connection, handover.connection, &link.backends[0].name);
            if let Some(fault) = &table.get(new).own().fault {
                return Err(format!("node {name:?} {fault}"));
            } else if table.get(new).own().refusal.is_some() {
                return Err(format!("the new primary of node {name:?} refused a subscription"));
            }
            if handover.step == Step::Connecting && table.get(new).is_connected() {
                let marker = (encode(["SUBSCRIBE", &handover.channel]), 1);
                let all = subscriptions.requests(true, self.view.settings.access.db);
                all.into_iter()
                    .for_each(|request| table.marked(new).subscribe(&request, false, cx));
                table.marked(new).subscribe(&marker, false, cx);
                table.marked(old).subscribe(&marker, true, cx);
                handover.step = Step::Subscribing;
            } else if handover.step == Step::Subscribing
                && [old, new].iter().all(|&id| table.get(id).is_answered())
            {
                let key = Key {
                    node: node as u16,
                    kind: ConnectionKind { purpose: Purpose::Shared, ..kind },
                    number: 0,
                };
                let marker = encode(["PUBLISH", &handover.channel, ""]);
                nodes.connection(key, table).tell(Ticket::NOBODY, Expect::One, &marker, cx);
                handover.step = Step::Marked;
            } else if handover.has_old_ended && handover.frames.is_some() {
                self.finish_handover(place, delivery, table, cx);
            }
        }
        Ok(())
    }

    fn finish_handover(
        &mut self,
        place: usize,
        delivery: &mut Delivery<'_>,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let link = &mut self.links[place];
        let Some(Handover { connection, channel, frames, .. }) = link.handover.take().map(|it| *it)
        else {
            return;
        };
        let old = std::mem::replace(&mut link.connection, connection);
        link.hears_seal = false;
        table.give_back(old, false, cx.now);
        table.marked(connection).subscribe(&(encode(["UNSUBSCRIBE", &channel]), 1), true, cx);
        self.deferred.rename(old, connection);
        frames.into_iter().flatten().for_each(|frame| self.hear(connection, &frame, delivery));
    }
}
