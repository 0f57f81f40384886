//! A worker's links to the nodes, and which of them a request takes.

use std::collections::{HashMap, HashSet};
use std::mem;
use std::sync::Arc;
use std::time::Instant;

use bytes::Bytes;
use ringway_reshard::Drain;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::Turn;
use super::clients::Clients;
use super::link::{Link, Request};
use super::wake::{Token, Wakeups};
use crate::moving::Mark;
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
pub(super) struct Origin<'a> {
    pub(super) client: u64,
    pub(super) dialect: Dialect,
    pub(super) read_at: Instant,
    pub(super) mark: Option<&'a Mark>,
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

    /// Keeps `barrier` until the pool's requests that `drain` names have ended.
    pub(super) fn drain(&mut self, pool: &Arc<Pool>, drain: Drain, barrier: &Mark, now: Instant) {
        let view = self.current_view(pool, now);
        let awaited = view.members.iter().filter(|&&node| !view.stage.is_abandoned(node));
        let awaited: HashSet<_> = awaited.map(|&node| Arc::as_ptr(&view.backends[node])).collect();
        // Retired links too, which the outlet no longer has.
        let links = self
            .wires
            .links
            .iter()
            .filter(|(_, link)| awaited.contains(&Arc::as_ptr(link.backend())));
        for id in links.map(|(id, _)| id).collect::<Vec<_>>() {
            self.wires.links[id].drain(drain, barrier);
            self.wires.mark(id);
        }
    }

    /// Keeps every link open, since none can be opened once the lease has run out.
    pub(super) fn tend(&mut self, pool: &Arc<Pool>, now: Instant) {
        let (outlet, wires) = self.outlet(pool, now);
        let Some(lease) = outlet.view.stage.lease.clone() else { return };
        if lease.is_live() {
            wires.preconnect(outlet);
        }
        for &id in outlet.links.values().filter(|_| lease.is_fading()) {
            wires.links[id].ping(now);
            wires.mark(id);
        }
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
        origin: Origin<'_>,
        request: Request,
        write: &mut dyn FnMut(&mut Rope),
        now: Instant,
    ) -> Result<(), Bytes> {
        // A client keeps to one lane, so its requests to a node stay in order.
        let lanes = outlet.view.settings.lanes.get() as u64;
        let number = if lanes == 1 { 0 } else { (origin.client % lanes) as u32 };
        let id = self.link(outlet, Lane { node: node as u16, dialect: origin.dialect, number });
        self.mark(id);
        self.links[id].queue(request, origin.read_at, origin.mark, write, now)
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
        let members = view
            .members
            .iter()
            .copied()
            .chain(view.arriving())
            .map(|node| (Arc::as_ptr(&view.backends[node]), node));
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
        outlet.view = view;
        self.preconnect(outlet);
    }

    fn preconnect(&mut self, outlet: &mut Outlet) {
        let view = Arc::clone(&outlet.view);
        let (first, needs_all) = (Dialect::default_of(&view), view.stage.lease.is_some());
        let present = view.serving().filter(|_| needs_all || view.settings.preconnect);
        for node in present.chain(view.arriving()) {
            let has_second =
                first == Dialect::Resp2 && (needs_all || view.arriving().contains(&node));
            for dialect in [first].into_iter().chain(has_second.then_some(Dialect::Resp3)) {
                for number in 0..view.settings.lanes.get() as u32 {
                    let id = self.link(outlet, Lane { node: node as u16, dialect, number });
                    self.links[id].connect();
                }
            }
        }
    }
}
