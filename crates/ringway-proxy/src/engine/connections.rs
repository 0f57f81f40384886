//! One thread's connections to the nodes, and which of them a request takes.

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;
use std::sync::Arc;

use ringway_reshard::Drain;
use rustc_hash::FxHashMap;
use slab::Slab;

use super::clients::Clients;
use super::connection::Connection;
use super::hold::Pending;
use super::{Context, Target};
use crate::routing::{Pool, Purpose, View};
use crate::wire::Dialect;

#[derive(Default)]
pub(super) struct Connections {
    /// By the pool's id.
    pools: FxHashMap<usize, PoolConnections>,
    table: Table,
}

/// This thread's copy of a pool's view, with its connections to those nodes.
pub(super) struct PoolConnections {
    pool: Arc<Pool>,
    pub(super) view: Arc<View>,
    pub(super) serial: u64,
    ids: FxHashMap<Key, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) node: u16,
    pub(super) dialect: Dialect,
    pub(super) purpose: Purpose,
    /// Below the pool's number of connections to a node.
    pub(super) number: u32,
}

/// The connections of all pools.
#[derive(Default)]
pub(super) struct Table {
    entries: Slab<Entry>,
    /// To be flushed at the end of this turn.
    marked: VecDeque<usize>,
    are_waiting: bool,
}

struct Entry {
    connection: Connection,
    is_marked: bool,
    /// It gets no more requests, and is closed once it is idle.
    is_retired: bool,
}

impl Connections {
    /// Brings the pool's connections up to date with its view.
    #[inline]
    pub(super) fn of(
        &mut self,
        pool: &Arc<Pool>,
        cx: &mut Context,
    ) -> (&mut PoolConnections, &mut Table) {
        let own = self.pools.entry(pool.id).or_insert_with(|| {
            let (view, ids) = (pool.view(), FxHashMap::default());
            PoolConnections { pool: Arc::clone(pool), view, serial: u64::MAX, ids }
        });
        if own.serial != pool.serial() {
            own.follow_view(&mut self.table, cx);
        }
        (own, &mut self.table)
    }

    pub(super) fn get(&mut self, id: usize) -> Option<&mut Connection> {
        Some(&mut self.table.entries.get_mut(id)?.connection)
    }

    pub(super) fn marked(&mut self, id: usize) -> &mut Connection {
        self.table.marked(id)
    }

    /// Has the pool's connections share `barrier` until the requests that `drain` names have ended.
    pub(super) fn drain(
        &mut self,
        pool: &Arc<Pool>,
        drain: Drain,
        barrier: Pending,
        cx: &mut Context,
    ) {
        let (PoolConnections { view, .. }, table) = self.of(pool, cx);
        if drain == Drain::Nothing {
            return;
        }
        let awaited = view.members.iter().filter(|&&node| !view.stage.is_abandoned(node));
        let awaited: HashSet<_> = awaited.map(|&node| Arc::as_ptr(&view.backends[node])).collect();
        // Retired connections too, which the pool no longer has.
        for id in table.select(|it| awaited.contains(&Arc::as_ptr(it.target.backend()))) {
            table.marked(id).drain(drain, barrier, cx);
        }
    }

    pub(super) fn keep_alive(&mut self, pool: &Arc<Pool>, cx: &mut Context) {
        let (own, table) = self.of(pool, cx);
        let Some(lease) = own.view.stage.lease.clone() else { return };
        if lease.is_live() {
            own.preconnect(table, cx);
        }
        if lease.is_fading() {
            own.ids.values().for_each(|&id| table.marked(id).ping(cx));
        }
    }

    pub(super) fn forget(&mut self, pool: &Pool) {
        let ids = self.pools.remove(&pool.id).into_iter().flat_map(|own| own.ids.into_values());
        ids.for_each(|id| self.table.retire(id));
    }

    /// Returns whether there was one to flush.
    #[inline]
    pub(super) fn flush_next(&mut self, clients: &mut Clients, cx: &mut Context) -> bool {
        let table = &mut self.table;
        let Some(&id) = table.marked.front() else { return false };
        let Entry { connection, is_marked, is_retired } = &mut table.entries[id];
        // What that client sends goes into the same write.
        if connection.admit_waiter(clients) {
            return true;
        }
        table.marked.pop_front();
        *is_marked = false;
        let is_spent = *is_retired && connection.is_idle();
        if is_spent {
            connection.discard(cx);
            table.entries.remove(id);
        } else {
            connection.flush(cx);
            table.are_waiting |= connection.is_waiting();
        }
        true
    }

    pub(super) fn check_deadlines(
        &mut self,
        forgives: bool,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        self.table.are_waiting = false;
        for id in self.table.select(Connection::is_waiting) {
            self.table.marked(id).check_deadline(forgives, clients, cx);
        }
    }

    pub(super) fn are_waiting(&self) -> bool {
        self.table.are_waiting
    }
}

impl Table {
    #[inline]
    pub(super) fn marked(&mut self, id: usize) -> &mut Connection {
        let entry = &mut self.entries[id];
        if !mem::replace(&mut entry.is_marked, true) {
            self.marked.push_back(id);
        }
        &mut entry.connection
    }

    fn select(&self, is_wanted: impl Fn(&Connection) -> bool) -> Vec<usize> {
        self.entries.iter().filter(|(_, it)| is_wanted(&it.connection)).map(|(id, _)| id).collect()
    }

    fn retire(&mut self, id: usize) {
        self.entries[id].is_retired = true;
        self.marked(id);
    }
}

impl PoolConnections {
    #[inline]
    pub(super) fn connection<'a>(&mut self, key: Key, table: &'a mut Table) -> &'a mut Connection {
        let id = *self.ids.entry(key).or_insert_with(|| {
            let Key { node, dialect, purpose, .. } = key;
            let target =
                Target { view: Arc::clone(&self.view), node: node.into(), dialect, purpose };
            let connection =
                Connection::new(table.entries.vacant_key(), Arc::clone(&self.pool), target);
            table.entries.insert(Entry { connection, is_marked: false, is_retired: false })
        });
        table.marked(id)
    }

    /// A connection stays if its node does, wherever that now stands in the view.
    #[cold]
    fn follow_view(&mut self, table: &mut Table, cx: &mut Context) {
        self.serial = self.pool.serial();
        let before = mem::replace(&mut self.view, self.pool.view());
        let view = &self.view;
        let members = view.members.iter().copied().chain(view.arriving());
        let nodes: HashMap<_, _> =
            members.map(|node| (Arc::as_ptr(&view.backends[node]), node)).collect();
        let count = view.settings.connections_per_node.get() as u32;
        let is_same_transport = before.connector.is_some() == view.connector.is_some();
        for (key, id) in mem::take(&mut self.ids) {
            match nodes.get(&Arc::as_ptr(&before.backends[usize::from(key.node)])) {
                Some(&node) if key.number < count && is_same_transport => {
                    let target = &mut table.entries[id].connection.target;
                    (target.view, target.node) = (Arc::clone(view), node);
                    self.ids.insert(Key { node: node as u16, ..key }, id);
                }
                _ => table.retire(id),
            }
        }
        self.preconnect(table, cx);
    }

    fn preconnect(&mut self, table: &mut Table, cx: &mut Context) {
        let view = Arc::clone(&self.view);
        let (first, needs_all) = (view.dialect(), view.stage.lease.is_some());
        let present = view.serving().filter(|_| needs_all || view.settings.preconnect);
        for node in present.chain(view.arriving()) {
            let has_second =
                first == Dialect::Resp2 && (needs_all || view.arriving().contains(&node));
            for dialect in [first].into_iter().chain(has_second.then_some(Dialect::Resp3)) {
                for number in 0..view.settings.connections_per_node.get() as u32 {
                    let key = Key { node: node as u16, dialect, purpose: Purpose::Shared, number };
                    self.connection(key, table).connect(cx);
                }
            }
        }
    }
}
