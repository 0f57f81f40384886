//! Which of the nodes' messages a subscriber gets, and in what order.

use std::sync::Arc;

use bytes::Bytes;
use ringway_backend::{SEAL_CHANNEL, is_reserved};
use ringway_reshard::Rule;

use super::{Link, Stage, Subscriber};
use crate::routing::View;
use crate::wire::redis::message::Message;
use crate::wire::{Dialect, Rope};

/// The way to the client.
pub(in crate::engine::client) struct Delivery<'a> {
    pub(in crate::engine::client) out: &'a mut Rope,
    pub(in crate::engine::client) dialect: Dialect,
}

/// Messages that wait for the outcome of a hold.
#[derive(Default)]
pub(super) struct Deferred {
    /// Each after its connection.
    frames: Vec<(usize, Bytes)>,
    pub(super) bytes: usize,
}

impl Deferred {
    /// For a link that has changed its connection.
    pub(super) fn rename(&mut self, old: usize, new: usize) {
        self.frames.iter_mut().filter(|it| it.0 == old).for_each(|it| it.0 = new);
    }
}

impl Subscriber {
    pub(in crate::engine::client) fn hear(
        &mut self,
        connection: usize,
        frame: &[u8],
        delivery: &mut Delivery<'_>,
    ) {
        if self.links.iter_mut().any(|link| link.intercepts(connection, frame)) {
            self.has_news = true;
        } else if matches!(self.stage, Stage::Deferring | Stage::Draining(_)) {
            self.deferred.bytes += frame.len() + size_of::<(usize, Bytes)>();
            self.deferred.frames.push((connection, Bytes::copy_from_slice(frame)));
        } else if let Some(link) = self.links.iter().find(|link| link.connection == connection) {
            let out = self.early.as_mut().unwrap_or(delivery.out);
            pass(frame, link, &self.view, delivery.dialect, out);
        }
    }

    /// The copier's seal parts each node's messages into those before the commit, which come first, and
    /// those after it, whose events count from the owners in `next`. Within each, the old home's come first.
    pub(super) fn pass_deferred(&mut self, next: &Arc<View>, delivery: &mut Delivery<'_>) {
        let frames = std::mem::take(&mut self.deferred).frames;
        let home = &self.view.backends[self.view.usual_home];
        let mut links: Vec<_> = self.links.iter().filter(|_| !frames.is_empty()).collect();
        links.sort_by_key(|link| (!link.leads_to(home), !link.is_member));
        let streams: Vec<Vec<_>> = links
            .iter()
            .map(|link| {
                frames.iter().filter(|it| it.0 == link.connection).map(|it| &it.1).collect()
            })
            .collect();
        let out = self.early.as_mut().unwrap_or(delivery.out);
        for (is_after, view) in [(false, &self.view), (true, next)] {
            for (link, stream) in links.iter().zip(&streams) {
                let seal = stream.iter().rposition(|frame| is_seal(frame));
                let seal = seal.filter(|_| Rule::SwitchFilterAtSeal.holds());
                let (before, after) = stream.split_at(seal.unwrap_or(stream.len()));
                for frame in if is_after { after } else { before } {
                    pass(frame, link, view, delivery.dialect, out);
                }
            }
        }
    }

    /// For when the client has had its reply.
    pub(in crate::engine::client) fn release_messages(&mut self, out: &mut Rope) {
        self.early.take().into_iter().for_each(|early| out.append(early));
    }
}

fn is_seal(frame: &[u8]) -> bool {
    Message::read(frame).is_some_and(|message| message.channel == SEAL_CHANNEL.as_bytes())
}

fn pass(frame: &[u8], link: &Link, view: &View, dialect: Dialect, out: &mut Rope) {
    let Some(message) = Message::read(frame).filter(|it| !is_reserved(it.channel)) else { return };
    let (first_database, mut translated) = (view.settings.access.db, None);
    if let Some(event) = message.event() {
        let is_from_owner =
            view.settings.is_random || link.leads_to(&view.backends[view.owner(event.key)]);
        if !view.has_database(event.database.saturating_sub(first_database))
            || !view.has_prefix(event.key)
            || is_reserved(event.key)
            || (!is_from_owner && Rule::FilterEventsByOwner.holds())
        {
            return;
        }
        translated = (first_database != 0).then(|| message.with_database_swapped(first_database));
    }
    out.write(if dialect == Dialect::Resp3 { b">" } else { b"*" });
    out.write(&translated.as_deref().unwrap_or(frame)[1..]);
}
