//! A worker's links to the nodes, and which of them a request takes.

use std::collections::HashMap;
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::Turn;
use super::clients::Clients;
use super::link::{Link, Request};
use super::wake::{Token, Wakeups};
use crate::pool::Pool;
use crate::protocol::Dialect;
use crate::rope::Rope;
use crate::view::View;

pub(super) struct Links {
    /// By the pool's id.
    outlets: FxHashMap<usize, Outlet>,
    wires: Wires,
}

/// A worker's own copy of a pool's view, with its links to those nodes.
pub(super) struct Outlet {
    pool: Arc<Pool>,
    pub(super) view: Arc<View>,
    pub(super) serial: u64,
    links: FxHashMap<Lane, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
struct Lane {
    node: u16,
    dialect: Dialect,
    number: u32,
}

/// The links of all pools.
pub(super) struct Wires {
    links: Slab<Link>,
    wakeups: Wakeups,
    /// To be flushed at the end of this turn.
    marked: Vec<usize>,
    are_waiting: bool,
}

/// Who a request is from.
#[derive(Clone, Copy)]
pub(super) struct Origin {
    pub(super) client: u64,
    pub(super) dialect: Dialect,
    pub(super) read_at: Instant,
}

impl Links {
    pub(super) fn new(wakeups: Wakeups) -> Self {
        let wires = Wires { links: Slab::new(), wakeups, marked: Vec::new(), are_waiting: false };
        Self { outlets: FxHashMap::default(), wires }
    }

    /// Brings the pool's outlet up to date.
    #[inline]
    pub(super) fn outlet(&mut self, pool: &Arc<Pool>, now: Instant) -> (&mut Outlet, &mut Wires) {
        let outlet = self.outlets.entry(pool.id).or_insert_with(|| {
            let (view, links) = (pool.view(), FxHashMap::default());
            Outlet { pool: Arc::clone(pool), view, serial: u64::MAX, links }
        });
        if outlet.view.ejected.iter().any(|&(_, until)| until <= now) {
            pool.readmit(now);
        }
        if outlet.serial != pool.serial() {
            self.wires.rewire(outlet);
        }
        (outlet, &mut self.wires)
    }

    pub(super) fn current_view(&mut self, pool: &Arc<Pool>, now: Instant) -> Arc<View> {
        Arc::clone(&self.outlet(pool, now).0.view)
    }

    pub(super) fn receive(&mut self, id: usize, clients: &mut Clients, turn: &mut Turn) {
        if let Some(link) = self.wires.links.get_mut(id) {
            link.receive(clients, turn);
            self.wires.mark(id);
        }
    }

    pub(super) fn flush(&mut self, clients: &mut Clients, turn: &mut Turn) {
        let Wires { links, marked, are_waiting, .. } = &mut self.wires;
        for id in marked.drain(..) {
            let link = &mut links[id];
            link.is_marked = false;
            link.flush(clients, turn.now);
            *are_waiting |= link.is_waiting();
            if link.is_spent() {
                links.remove(id);
            }
        }
    }

    pub(super) fn check_deadlines(&mut self, clients: &mut Clients, now: Instant, forgives: bool) {
        let waiting = self.wires.links.iter().filter(|(_, link)| link.is_waiting());
        self.wires.are_waiting = false;
        for id in waiting.map(|(id, _)| id).collect::<Vec<_>>() {
            self.wires.links[id].check_deadline(clients, now, forgives);
            self.wires.mark(id);
        }
    }

    pub(super) fn are_waiting(&self) -> bool {
        self.wires.are_waiting
    }
}

impl Wires {
    /// Queues what `write` writes, or else returns the reply that refuses it.
    #[inline]
    pub(super) fn send(
        &mut self,
        outlet: &mut Outlet,
        node: usize,
        origin: Origin,
        request: Request,
        write: &mut dyn FnMut(&mut Rope),
        now: Instant,
    ) -> Result<(), Bytes> {
        // A client keeps to one lane, so its requests to a node stay in order.
        let lanes = outlet.view.settings.lanes.get() as u64;
        let number = if lanes == 1 { 0 } else { (origin.client % lanes) as u32 };
        let id = self.link(outlet, Lane { node: node as u16, dialect: origin.dialect, number });
        self.mark(id);
        self.links[id].queue(request, origin.read_at, write, now)
    }

    #[inline]
    fn link(&mut self, outlet: &mut Outlet, lane: Lane) -> usize {
        *outlet.links.entry(lane).or_insert_with(|| {
            let waker = self.wakeups.waker(Token::Link(self.links.vacant_key()));
            let (pool, view) = (Arc::clone(&outlet.pool), Arc::clone(&outlet.view));
            self.links.insert(Link::new(pool, view, lane.node.into(), lane.dialect, waker))
        })
    }

    #[inline]
    fn mark(&mut self, id: usize) {
        if !mem::replace(&mut self.links[id].is_marked, true) {
            self.marked.push(id);
        }
    }

    /// Takes up the pool's current view. A link stays if its node does, wherever that now stands.
    #[cold]
    fn rewire(&mut self, outlet: &mut Outlet) {
        outlet.serial = outlet.pool.serial();
        let (before, view) = (Arc::clone(&outlet.view), outlet.pool.view());
        let members = view.members.iter().map(|&node| (Arc::as_ptr(&view.backends[node]), node));
        let (nodes, lanes): (HashMap<_, _>, _) =
            (members.collect(), view.settings.lanes.get() as u32);
        for (lane, id) in mem::take(&mut outlet.links) {
            let node = nodes.get(&Arc::as_ptr(&before.backends[usize::from(lane.node)]));
            let same_transport = before.connector.is_some() == view.connector.is_some();
            if let Some(&node) = node.filter(|_| lane.number < lanes && same_transport) {
                self.links[id].follow(&view, node);
                outlet.links.insert(Lane { node: node as u16, ..lane }, id);
            } else {
                self.links[id].retire();
                self.mark(id);
            }
        }
        outlet.view = Arc::clone(&view);
        for node in view.serving().filter(|_| view.settings.preconnect) {
            for number in 0..lanes {
                let dialect = Dialect::default_of(&view);
                let id = self.link(outlet, Lane { node: node as u16, dialect, number });
                self.links[id].connect();
            }
        }
    }
}
