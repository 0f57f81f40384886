//! A subscriber's connections: one to each server, however many nodes lead to it.

use std::mem;
use std::sync::Arc;

use ringway_backend::SEAL_CHANNEL;
use ringway_reshard::Rule;
use tracing::warn;

use super::handover::Handover;
use super::{Stage, Subscriber};
use crate::engine::connections::{PoolConnections, Table};
use crate::engine::redis::Subscriptions;
use crate::engine::reply_queue::Ticket;
use crate::engine::request_queue::Request;
use crate::engine::session::Answer;
use crate::engine::{Context, Target};
use crate::routing::{Backend, ConnectionKind, Purpose, View};
use crate::wire::redis::encode;
use crate::wire::{Dialect, Expect};

/// The connection to one server.
pub(super) struct Link {
    pub(super) connection: usize,
    /// Several nodes may lead to it.
    pub(super) backends: Vec<Arc<Backend>>,
    /// Whether one of them owns keys already.
    pub(super) is_member: bool,
    pub(super) is_subscribed: bool,
    /// The node has confirmed that.
    pub(super) is_listening: bool,
    pub(super) hears_seal: bool,
    pub(super) handover: Option<Box<Handover>>,
}

impl Subscriber {
    /// Drops the links that have failed and may do so, and subscribes on those that have opened.
    pub(super) fn check_links(
        &mut self,
        subscriptions: &Subscriptions,
        table: &mut Table,
        cx: &mut Context,
    ) -> Result<Option<Answer>, String> {
        for place in (0..self.links.len()).rev() {
            let (link, is_draining) = (&self.links[place], self.is_draining());
            let connection = table.get(link.connection);
            let is_needed =
                (link.is_member || is_draining) && Rule::CloseSubscriberThatMayMiss.holds();
            match (connection.own().fault.clone(), &self.stage) {
                (Some(fault), Stage::New) if link.is_member => {
                    self.change = None;
                    let request = Request::of_proxy(Ticket::NOBODY, Expect::One);
                    return Ok(Some(Err(connection.failure(request, &fault, false))));
                }
                (Some(fault), _) if is_needed => {
                    return Err(format!("node {:?} {fault}", link.backends[0].name));
                }
                (None, _) if link.is_member || connection.own().refusal.is_none() => {
                    if connection.is_connected() {
                        self.subscribe_link(place, subscriptions, table, cx);
                    }
                }
                (fault, _) => {
                    let cause =
                        fault.map_or("refused a subscription".to_owned(), |it| it.to_string());
                    if connection.pool.counters.subscriber_faults.add(1).is_power_of_two() {
                        let (pool, node) = (&connection.pool.name, &link.backends[0].name);
                        warn!(
                            pool,
                            node, "a subscriber cannot follow the move, since the node {cause}"
                        );
                    }
                    self.links.remove(place).give_back(false, table, cx.now);
                }
            }
        }
        Ok(None)
    }

    fn subscribe_link(
        &mut self,
        place: usize,
        subscriptions: &Subscriptions,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let id = self.links[place].connection;
        if !self.links[place].is_subscribed {
            let run_id = table.get(id).own().census.run_id.clone();
            let mut is_same_server = |other: &Link| {
                other.is_subscribed
                    && run_id.is_some()
                    && table.get(other.connection).own().census.run_id == run_id
            };
            if let Some(other) = self.links.iter().position(&mut is_same_server) {
                let (backends, is_member) =
                    (mem::take(&mut self.links[place].backends), self.links[place].is_member);
                self.links[other].backends.extend(backends);
                self.links[other].is_member |= is_member;
                return self.links.remove(place).give_back(true, table, cx.now);
            }
            for request in subscriptions.requests(true, self.view.settings.access.db) {
                table.marked(id).subscribe(&request, false, cx);
            }
            self.links[place].is_subscribed = true;
        }
        let link = &mut self.links[place];
        link.is_listening |= table.get(id).is_answered();
        if !link.hears_seal && self.view.stage.movement.is_some() && subscriptions.follow_keys() {
            link.hears_seal = true;
            table.marked(id).subscribe(&(encode(["SUBSCRIBE", SEAL_CHANNEL]), 1), true, cx);
        }
    }

    /// Closes the links that the view has no use for, and opens those that it lacks.
    pub(super) fn arrange_links(
        &mut self,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let view = Arc::clone(&self.view);
        let mut before: Vec<_> =
            self.links.iter_mut().map(|link| mem::take(&mut link.backends)).collect();
        self.links.iter_mut().for_each(|link| link.is_member = false);
        for (node, is_member) in listened_nodes(&view) {
            let backend = &view.backends[node];
            let has_address =
                |known: &Vec<Arc<Backend>>| known.iter().any(|it| it.address == backend.address);
            let known = before.iter().position(has_address);
            if known.is_none() && !Arc::ptr_eq(&view, &nodes.view) {
                continue;
            }
            let place = known.unwrap_or_else(|| {
                let kind =
                    ConnectionKind { purpose: Purpose::Own, dialect: Dialect::Resp2, database: 0 };
                let connection = nodes.borrow(node, kind, self.client, table, cx);
                self.links.push(Link {
                    connection,
                    backends: Vec::new(),
                    is_member,
                    is_subscribed: false,
                    is_listening: false,
                    hears_seal: false,
                    handover: None,
                });
                before.push(vec![Arc::clone(backend)]);
                before.len() - 1
            });
            self.links[place].backends.push(Arc::clone(backend));
            // A move has given its server another address or a Sentinel name, which it must now follow.
            let connection = table.get(self.links[place].connection);
            let is_in_view =
                |backend| nodes.view.backends.iter().any(|it| Arc::ptr_eq(it, backend));
            if !is_in_view(connection.target.backend()) && connection.is_connected() {
                connection.rename(Target::new(&view, node, connection.target.kind));
            }
            self.links[place].is_member |= is_member;
        }
        for link in self.links.extract_if(.., |link| link.backends.is_empty()) {
            link.give_back(false, table, cx.now);
        }
    }

    pub(super) fn are_answered(&self, with_arriving: bool, table: &mut Table) -> bool {
        let mut awaited = self.links.iter().filter(|link| link.is_member || with_arriving);
        awaited.all(|link| link.is_subscribed && table.get(link.connection).is_answered())
    }
}

impl Link {
    pub(super) fn leads_to(&self, backend: &Backend) -> bool {
        self.backends.iter().any(|it| it.address == backend.address)
    }
}

/// The nodes to listen on, home first, each with whether it owns keys already.
fn listened_nodes(view: &View) -> impl Iterator<Item = (usize, bool)> {
    let members = view.serving().filter(|&node| !view.stage.is_abandoned(node));
    members.map(|node| (node, true)).chain(view.arriving.iter().map(|&node| (node, false)))
}

pub(super) fn listeners(view: &View) -> impl Iterator<Item = (&Backend, bool)> {
    listened_nodes(view).map(|(node, is_member)| (&*view.backends[node], is_member))
}
