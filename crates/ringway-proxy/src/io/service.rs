//! The running pools and workers, and which clients are let in to them.

use std::collections::BTreeMap;
use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use super::listen::{Accepted, Listener};
use super::membership::Membership;
use super::worker::{Command, Commands};
use crate::engine::Budget;
use crate::observe::counters::Counter;
use crate::routing::{ClientPermit, Pool, View};
use crate::{Secret, lock};

/// Descriptors kept back from clients, for listeners, logs, name lookups and the admin port.
const SPARE_DESCRIPTORS: usize = 32;

/// What the listeners and the admin port share.
pub(crate) struct Service {
    pools: Mutex<Vec<Arc<Pool>>>,
    /// By the pool's id.
    memberships: Mutex<BTreeMap<usize, Arc<Membership>>>,
    pub(crate) workers: Vec<Commands>,
    next_worker: AtomicUsize,
    pub(crate) budget: Arc<Budget>,
    descriptors: usize,
    /// How many clients and own connections the descriptors allow, over all pools.
    most_sockets: Counter,
    pub(crate) admin_token: Mutex<Option<Secret>>,
    pub(crate) is_draining: AtomicBool,
    pub(crate) reloads: Counter,
    pub(crate) refused_reloads: Counter,
}

impl Service {
    pub(crate) fn new(workers: Vec<Commands>, budget: Arc<Budget>, descriptors: usize) -> Self {
        workers.iter().for_each(|worker| drop(worker.send(Command::Meet(workers.clone()))));
        Self {
            pools: Mutex::default(),
            memberships: Mutex::default(),
            workers,
            next_worker: 0.into(),
            budget,
            descriptors,
            most_sockets: Counter::default(),
            admin_token: Mutex::default(),
            is_draining: false.into(),
            reloads: Counter::default(),
            refused_reloads: Counter::default(),
        }
    }

    pub(crate) fn add_pool(&self, pool: Arc<Pool>, membership: Option<Arc<Membership>>) {
        lock(&self.memberships).extend(membership.map(|it| (pool.id, it)));
        lock(&self.pools).push(pool);
    }

    /// `None` if the pool has no record.
    pub(crate) fn membership(&self, pool: &Pool) -> Option<Arc<Membership>> {
        lock(&self.memberships).get(&pool.id).cloned()
    }

    pub(crate) fn memberships(&self) -> Vec<Arc<Membership>> {
        lock(&self.memberships).values().cloned().collect()
    }

    pub(crate) fn pools(&self) -> Vec<Arc<Pool>> {
        lock(&self.pools).clone()
    }

    pub(crate) fn clients(&self) -> u64 {
        lock(&self.pools).iter().map(|pool| pool.counters.clients.get()).sum()
    }

    pub(crate) fn tell_workers(&self, command: impl Fn() -> Command) {
        self.workers.iter().for_each(|worker| drop(worker.send(command())));
    }

    /// Keeps back enough for the connections, so that clients cannot crowd out the nodes.
    pub(crate) fn budget_descriptors(&self) {
        let connections = |view: Arc<View>| {
            // Two dialects, and two databases where there are several. Few clients use more.
            let kinds = if view.databases > Some(1) { 4 } else { 2 };
            view.members.len()
                * ((kinds * view.settings.connections_per_node.get() + 1) * self.workers.len() + 1)
        };
        let connections: usize = self.pools().iter().map(|pool| connections(pool.view())).sum();
        let kept_back = SPARE_DESCRIPTORS + 4 * self.workers.len() + connections;
        let most = self.descriptors.saturating_sub(kept_back).max(self.descriptors / 4) as u64;
        self.most_sockets.set(most);
        self.pools().iter().for_each(|pool| pool.most_sockets.set(most));
    }

    pub(crate) async fn accept(self: Arc<Self>, listener: Arc<Listener>, pool: Arc<Pool>) {
        loop {
            let (accepted, view) = (listener.accept().await, pool.view());
            let is_full = |most: NonZeroUsize| pool.counters.clients.get() >= most.get() as u64;
            if view.settings.max_clients.is_some_and(is_full)
                || lock(&self.pools).iter().map(|it| it.sockets()).sum::<u64>()
                    >= self.most_sockets.get()
            {
                turn_away(&accepted, &pool, &view);
            } else {
                let worker =
                    &self.workers[self.next_worker.fetch_add(1, Relaxed) % self.workers.len()];
                worker.send(Command::Accept(accepted, ClientPermit::take(&pool))).ok();
            }
        }
    }
}

fn turn_away(accepted: &Accepted, pool: &Pool, view: &View) {
    let refused = pool.counters.refused.add(1);
    if refused.is_power_of_two() {
        warn!(
            pool = pool.name,
            refused, "too many clients; raise the client limit, or `ulimit -n`"
        );
    }
    if view.settings.client_tls.is_none() {
        accepted.socket.send(&view.dialect().error("max number of clients reached")).ok();
    }
}

/// Returns the limit that is then in force.
pub(crate) fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
}
