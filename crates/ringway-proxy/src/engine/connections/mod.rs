//! One thread's connections to the nodes, and which of them a request takes.

mod lending;
mod unblocking;

use std::collections::{HashMap, HashSet, VecDeque};
use std::mem;
use std::sync::Arc;

use ringway_reshard::Drain;
use rustc_hash::FxHashMap;
use slab::Slab;

use self::lending::Lender;
pub(super) use self::unblocking::UnblockOutcome;
use super::clients::Clients;
use super::connection::Connection;
use super::hold::Pending;
use super::{Context, Target};
use crate::lock;
use crate::observe::recorder::Recorder;
use crate::routing::{Backend, ConnectionKind, Pool, Purpose, View};
use crate::wire::Dialect;

#[derive(Default)]
pub(super) struct Connections {
    /// By the pool's id.
    pools: FxHashMap<usize, PoolConnections>,
    table: Table,
}

/// This thread's copy of a pool's view, with its connections to those nodes.
pub(super) struct PoolConnections {
    pub(super) pool: Arc<Pool>,
    pub(super) view: Arc<View>,
    pub(super) serial: u64,
    pub(super) recorder: Arc<Recorder>,
    ids: FxHashMap<Key, usize>,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Key {
    pub(super) node: u16,
    pub(super) kind: ConnectionKind,
    /// Below the pool's number of connections to a node.
    pub(super) number: u32,
}

/// The connections of all pools.
#[derive(Default)]
pub(super) struct Table {
    entries: Slab<Entry>,
    /// To be flushed at the end of this turn.
    marked: VecDeque<usize>,
    /// To be looked at in the next tick.
    waiting: Vec<usize>,
    lender: Lender,
    /// For each primary, by its address in memory, the connection that is carrying `CLIENT UNBLOCK`s.
    unblockers: FxHashMap<usize, usize>,
}

/// A backend's address in memory. Whoever keeps one keeps the backend alive.
type NodeId = usize;

fn node_id(backend: &Arc<Backend>) -> NodeId {
    Arc::as_ptr(backend).addr()
}

struct Entry {
    connection: Connection,
    is_marked: bool,
    is_waiting: bool,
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
            let recorder = pool.add_recorder();
            PoolConnections { pool: Arc::clone(pool), view, serial: u64::MAX, recorder, ids }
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

    pub(super) fn table(&mut self) -> &mut Table {
        &mut self.table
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
        let awaited: HashSet<_> = awaited.map(|&node| node_id(&view.backends[node])).collect();
        // Retired connections too, which the pool no longer has.
        for id in table.select(|it| awaited.contains(&node_id(it.target.backend()))) {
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
            let is_spare =
                |it: &Connection| it.own.as_ref().is_some_and(|it| it.borrower.is_none());
            let spare = table.select(|it| Arc::ptr_eq(&it.pool, pool) && is_spare(it));
            own.ids.values().chain(&spare).for_each(|&id| table.marked(id).ping(cx));
        }
    }

    pub(super) fn forget(&mut self, pool: &Pool) {
        self.pools.remove(&pool.id);
        self.table
            .select(|it| it.pool.id == pool.id)
            .into_iter()
            .for_each(|id| self.table.retire(id));
    }

    /// Returns whether there was one to flush.
    #[inline]
    pub(super) fn flush_next(&mut self, clients: &mut Clients, cx: &mut Context) -> bool {
        let table = &mut self.table;
        let Some(&id) = table.marked.front() else { return false };
        // What that client sends goes into the same write.
        if table.entries[id].connection.admit_waiter(clients) {
            return true;
        }
        table.marked.pop_front();
        table.entries[id].connection.follow_primary(clients, cx);
        let is_own = table.entries[id].connection.own.is_some();
        let is_needed = is_own && table.review_own(id, clients, cx);
        let Entry { connection, is_marked, is_waiting, is_retired } = &mut table.entries[id];
        *is_marked = false;
        if *is_retired && connection.is_idle() && !is_needed {
            connection.discard(cx);
            connection.pool.counters.own_connections.subtract(is_own.into());
            table.entries.remove(id);
            table.unblockers.retain(|_, unblocker| *unblocker != id);
        } else {
            connection.flush(cx);
            if connection.is_waiting() && !mem::replace(is_waiting, true) {
                table.waiting.push(id);
            }
        }
        true
    }

    pub(super) fn check_deadlines(
        &mut self,
        forgives: bool,
        clients: &mut Clients,
        cx: &mut Context,
    ) {
        let table = &mut self.table;
        let mut waiting = mem::take(&mut table.waiting);
        for id in waiting.drain(..) {
            let Some(entry) = table.entries.get_mut(id) else { continue };
            if mem::take(&mut entry.is_waiting) && entry.connection.is_waiting() {
                table.marked(id).check_deadline(forgives, clients, cx);
            }
        }
        table.waiting = waiting;
        table.sweep_own(forgives, clients, cx);
    }

    pub(super) fn are_waiting(&self) -> bool {
        !self.table.waiting.is_empty() || self.table.lender.needs_sweeps()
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

    pub(super) fn get(&mut self, id: usize) -> &mut Connection {
        &mut self.entries[id].connection
    }

    fn insert(&mut self, pool: &Arc<Pool>, recorder: &Arc<Recorder>, target: Target) -> usize {
        let (pool, recorder) = (Arc::clone(pool), Arc::clone(recorder));
        lock(&pool.connection_kinds).insert(target.kind);
        let connection = Connection::new(self.entries.vacant_key(), pool, recorder, target);
        self.entries.insert(Entry {
            connection,
            is_marked: false,
            is_waiting: false,
            is_retired: false,
        })
    }

    fn select(&self, is_wanted: impl Fn(&Connection) -> bool) -> Vec<usize> {
        self.entries.iter().filter(|(_, it)| is_wanted(&it.connection)).map(|(id, _)| id).collect()
    }

    pub(super) fn retire(&mut self, id: usize) {
        self.entries[id].is_retired = true;
        self.marked(id);
    }
}

impl PoolConnections {
    #[inline]
    pub(super) fn connection<'a>(&mut self, key: Key, table: &'a mut Table) -> &'a mut Connection {
        let id = self.ids.get(&key).copied().unwrap_or_else(|| self.add(key, table));
        table.marked(id)
    }

    #[cold]
    fn add(&mut self, key: Key, table: &mut Table) -> usize {
        let id = table.insert(
            &self.pool,
            &self.recorder,
            Target::new(&self.view, key.node.into(), key.kind),
        );
        self.ids.insert(key, id);
        id
    }

    /// A connection stays if its node does, wherever that now stands in the view.
    #[cold]
    fn follow_view(&mut self, table: &mut Table, cx: &mut Context) {
        self.serial = self.pool.serial();
        let before = mem::replace(&mut self.view, self.pool.view());
        let view = &self.view;
        let is_same_transport = before.connector.is_some() == view.connector.is_some();
        let used = view.members.iter().chain(&view.arriving).filter(|_| is_same_transport);
        let nodes: HashMap<_, _> =
            used.map(|&node| (node_id(&view.backends[node]), node)).collect();
        let follow = |target: &mut Target| {
            let node = *nodes.get(&node_id(target.backend()))?;
            (target.view, target.node) = (Arc::clone(view), node);
            Some(node as u16)
        };
        let count = view.settings.connections_per_node.get() as u32;
        for (key, id) in mem::take(&mut self.ids) {
            // New requests must not wait for what the old primary has yet to answer.
            let is_fit = key.number < count && !table.get(id).has_left_primary();
            match follow(&mut table.get(id).target) {
                Some(node) if is_fit => drop(self.ids.insert(Key { node, ..key }, id)),
                _ => table.retire(id),
            }
        }
        for id in table.select(|it| it.own.is_some() && it.pool.id == self.pool.id) {
            if follow(&mut table.get(id).target).is_none() {
                table.retire(id);
                table.get(id).interrupt_in_time(cx.now);
            }
        }
        for id in table.select(|it| it.target.primary.has_ended()) {
            table.marked(id);
        }
        self.preconnect(table, cx);
    }

    /// Opens what a proxy on etcd may need once it can open nothing, and what a commit would wait for.
    fn preconnect(&mut self, table: &mut Table, cx: &mut Context) {
        let view = Arc::clone(&self.view);
        let has_lease = view.stage.lease.is_some();
        let first =
            ConnectionKind { purpose: Purpose::Shared, dialect: view.dialect(), database: 0 };
        let mut kinds = lock(&self.pool.connection_kinds).clone();
        kinds.insert(first);
        if view.settings.is_redis() {
            kinds.insert(ConnectionKind { dialect: Dialect::Resp3, ..first });
            kinds.insert(ConnectionKind { purpose: Purpose::Own, ..first });
        }
        let present = view.serving().filter(|_| has_lease || view.settings.preconnect);
        let nodes = present.map(|node| (node, has_lease));
        for (node, needs_all) in nodes.chain(view.arriving.iter().map(|&node| (node, true))) {
            for &kind in kinds.iter().filter(|&&kind| needs_all || kind == first) {
                match kind.purpose {
                    Purpose::Shared => {
                        for number in 0..view.settings.connections_per_node.get() as u32 {
                            let key = Key { node: node as u16, kind, number };
                            self.connection(key, table).connect(cx);
                        }
                    }
                    Purpose::Own if has_lease => self.keep_spares(node, kind, table, cx),
                    Purpose::Own | Purpose::Control => {}
                }
            }
        }
    }
}
