//! Lends connections to clients, and keeps those that come back for the next.

use std::collections::{BTreeSet, VecDeque};
use std::mem;
use std::sync::Arc;
use std::time::{Duration, Instant};

use rustc_hash::FxHashMap;

use super::{NodeId, PoolConnections, Table, node_id};
use crate::engine::clients::Clients;
use crate::engine::connection::{Connection, Unblock};
use crate::engine::{Context, Fault, Target};
use crate::routing::{Backend, ConnectionKind};

/// To one node. Thousands at once would overflow its backlog, and keep this thread from its clients.
const DIALS_AT_ONCE: usize = 8;
/// A node that had no room is not tried again for this long.
const CROWDED_TIME: Duration = Duration::from_millis(50);
/// An idle connection takes room at its node that another thread or proxy may need.
const IDLE_TIME: Duration = Duration::from_secs(2);
/// Of each kind in use, for each thread and node, on etcd.
const SPARES: usize = 4;
const SWEEP_EVERY: Duration = Duration::from_millis(100);

#[derive(Default)]
pub(super) struct Lender {
    stocks: FxHashMap<NodeId, Stock>,
    /// While any connection blocks, or is idle and not needed.
    next_sweep: Option<Instant>,
}

/// What there is for one node.
struct Stock {
    backend: Arc<Backend>,
    /// The lowest is lent first, so that the others stay idle and are closed.
    idle: BTreeSet<(ConnectionKind, usize)>,
    dialling: usize,
    undialled: VecDeque<usize>,
    crowded_until: Option<Instant>,
}

impl Lender {
    pub(super) fn needs_sweeps(&self) -> bool {
        self.next_sweep.is_some()
    }

    fn stock(&mut self, backend: &Arc<Backend>) -> &mut Stock {
        self.stocks.entry(node_id(backend)).or_insert_with(|| Stock {
            backend: Arc::clone(backend),
            idle: BTreeSet::new(),
            dialling: 0,
            undialled: VecDeque::new(),
            crowded_until: None,
        })
    }
}

impl Stock {
    fn idle_of(&self, kind: ConnectionKind) -> impl Iterator<Item = usize> {
        self.idle.range((kind, 0)..=(kind, usize::MAX)).map(|&(_, id)| id)
    }
}

impl PoolConnections {
    /// The client must give it back. If none is to be had, requests on it fail with the reason.
    pub(in crate::engine) fn borrow(
        &mut self,
        node: usize,
        kind: ConnectionKind,
        client: usize,
        table: &mut Table,
        cx: &mut Context,
    ) -> usize {
        let Table { lender, entries, .. } = table;
        let stock = lender.stock(&self.view.backends[node]);
        let is_fit = |&id: &usize| {
            let entry = &entries[id];
            !entry.is_retired
                && !entry.connection.has_left_primary()
                && entry.connection.own.as_ref().is_some_and(|it| it.fault.is_none())
        };
        let idle = stock.idle_of(kind).find(is_fit);
        idle.inspect(|&id| _ = stock.idle.remove(&(kind, id)));
        lender.next_sweep.get_or_insert(cx.now + SWEEP_EVERY);
        let id = idle.unwrap_or_else(|| self.open_own(node, kind, table, cx));
        table.marked(id).own().borrower = Some(client);
        id
    }

    pub(super) fn keep_spares(
        &mut self,
        node: usize,
        kind: ConnectionKind,
        table: &mut Table,
        cx: &mut Context,
    ) {
        let backend = Arc::clone(&self.view.backends[node]);
        for _ in table.lender.stock(&backend).idle_of(kind).take(SPARES).count()..SPARES {
            let id = self.open_own(node, kind, table, cx);
            table.lender.stock(&backend).idle.insert((kind, id));
        }
    }

    fn open_own(
        &mut self,
        node: usize,
        kind: ConnectionKind,
        table: &mut Table,
        cx: &mut Context,
    ) -> usize {
        let has_descriptor = self.pool.sockets() < self.pool.most_sockets.get();
        let id = table.insert(&self.pool, &self.recorder, Target::new(&self.view, node, kind));
        self.pool.counters.own_connections.add(1);
        let stock = table.lender.stock(&self.view.backends[node]);
        let fault = match stock.crowded_until {
            Some(until) if cx.now < until => Some(Fault::Crowded),
            _ => (!has_descriptor).then_some(Fault::NoDescriptors),
        };
        stock.undialled.extend(fault.is_none().then_some(id));
        table.marked(id).own().fault = fault;
        id
    }
}

impl Table {
    /// One that is not `is_clean` may still block, watch or be subscribed, so it is closed.
    pub(in crate::engine) fn give_back(&mut self, id: usize, is_clean: bool, now: Instant) {
        let connection = self.marked(id);
        let (backend, kind) = (Arc::clone(connection.target.backend()), connection.target.kind);
        let own = connection.own();
        (own.borrower, own.idle_since) = (None, now);
        if is_clean && own.fault.is_none() && !own.is_unfit {
            (own.block_time, own.unblock, own.is_subscribed) = (None, Unblock::Unwanted, false);
            self.lender.stock(&backend).idle.insert((kind, id));
            self.lender.next_sweep.get_or_insert(now + SWEEP_EVERY);
        } else {
            own.fault.get_or_insert(Fault::Interrupted);
        }
    }

    /// Follows up whatever has happened to an own connection. Returns whether anything still refers to it.
    pub(super) fn review_own(
        &mut self,
        id: usize,
        clients: &mut Clients,
        cx: &mut Context,
    ) -> bool {
        self.dial_in_turn(id, clients, cx);
        self.unblock_if_due(id, clients, cx);
        let entry = &mut self.entries[id];
        let own = entry.connection.own();
        let (borrower, is_being_unblocked) = (own.borrower, own.unblock == Unblock::Sent);
        if let Some(client) = borrower.filter(|_| mem::take(&mut own.has_news)) {
            clients.wake(client, cx);
        }
        let is_broken = own.fault.is_some();
        if borrower.is_none() && (is_broken || entry.is_retired) {
            let Connection { target, .. } = &entry.connection;
            let stock = self.lender.stock(target.backend());
            stock.idle.remove(&(target.kind, id));
            stock.undialled.retain(|&other| other != id);
            entry.is_retired = true;
            // Otherwise it is closed already, or is being opened again to kill its abandoned socket.
            if !entry.connection.has_killable() {
                entry.connection.hang_up(clients, cx);
                self.dial_in_turn(id, clients, cx);
            }
        }
        borrower.is_some() || is_being_unblocked
    }

    /// Opens the next connections to this one's node. If this one could not be opened, they fail with it.
    fn dial_in_turn(&mut self, id: usize, clients: &mut Clients, cx: &mut Context) {
        let connection = &mut self.entries[id].connection;
        let backend = Arc::clone(connection.target.backend());
        let stock = self.lender.stock(&backend);
        let mut shared_fault = None;
        if !connection.is_connecting() && mem::take(&mut connection.own().is_dialling) {
            stock.dialling -= 1;
            shared_fault = connection.own().fault.clone().filter(|fault| {
                matches!(
                    fault,
                    Fault::TimedOut | Fault::Unreachable(_) | Fault::Crowded | Fault::NoPrimary
                )
            });
        }
        if shared_fault == Some(Fault::Crowded) {
            stock.crowded_until = Some(cx.now + CROWDED_TIME);
        }
        loop {
            let stock = self.lender.stock(&backend);
            let has_turn = shared_fault.is_some() || stock.dialling < DIALS_AT_ONCE;
            let Some(next) = stock.undialled.pop_front_if(|_| has_turn) else { break };
            if let Some(fault) = &shared_fault {
                self.marked(next).fail(fault, clients, cx);
            } else if self.entries[next].connection.own().fault.is_none() {
                stock.dialling += 1;
                self.get(next).own().is_dialling = true;
                self.marked(next).connect(cx);
            }
        }
    }

    /// Closes idle connections, and gives up on blocked ones that are overdue. There may be many
    /// thousands, so it does not look at every tick.
    pub(super) fn sweep_own(&mut self, forgives: bool, clients: &mut Clients, cx: &mut Context) {
        if self.lender.next_sweep.take_if(|due| forgives || *due <= cx.now).is_none() {
            return;
        }
        let blocking = self.select(Connection::is_blocking);
        for &id in &blocking {
            self.get(id).check_deadline(forgives, clients, cx);
            if !self.get(id).is_blocking() {
                self.marked(id);
            }
        }
        let surplus = self.surplus();
        for &id in &surplus {
            if cx.now >= self.get(id).own().idle_since + IDLE_TIME && !self.get(id).may_be_fenced()
            {
                self.retire(id);
            }
        }
        if !blocking.is_empty() || !surplus.is_empty() {
            self.lender.next_sweep = Some(cx.now + SWEEP_EVERY);
        }
        // With no other owner, the backend has no connection.
        self.lender.stocks.retain(|_, stock| Arc::strong_count(&stock.backend) > 1);
    }

    /// The idle connections beyond the spares.
    fn surplus(&self) -> Vec<usize> {
        let mut surplus = Vec::new();
        for stock in self.lender.stocks.values() {
            let idle: Vec<_> = stock.idle.iter().collect();
            for alike in idle.chunk_by(|one, other| one.0 == other.0) {
                let lease = &self.entries[alike[0].1].connection.target.view.stage.lease;
                let spares = if lease.is_some() { SPARES } else { 0 };
                surplus.extend(alike.iter().skip(spares).map(|(_, id)| id));
            }
        }
        surplus.sort_unstable();
        surplus
    }
}
