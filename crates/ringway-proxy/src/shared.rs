//! The running pools and workers, and which clients are let in to them.

use std::num::NonZeroUsize;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use tracing::warn;

use crate::counters::Counter;
use crate::listen::{Accepted, Listener};
use crate::pool::{Pool, Seat};
use crate::protocol::Dialect;
use crate::view::View;
use crate::worker::{Order, Orders};
use crate::{Secret, lock};

/// Descriptors kept back from clients, for listeners, logs, name lookups and the admin port.
const SPARE_DESCRIPTORS: usize = 32;

/// What the listeners and the admin port share.
#[derive(Default)]
pub(crate) struct Shared {
    pools: Mutex<Vec<Arc<Pool>>>,
    pub(crate) workers: Vec<Orders>,
    next_worker: AtomicUsize,
    descriptors: usize,
    /// How many clients the descriptors allow, over all pools.
    most_clients: Counter,
    pub(crate) admin_token: Mutex<Option<Secret>>,
    pub(crate) is_draining: AtomicBool,
    pub(crate) reloads: Counter,
    pub(crate) refused_reloads: Counter,
}

impl Shared {
    pub(crate) fn new(workers: Vec<Orders>, descriptors: usize) -> Self {
        Self { workers, descriptors, ..Self::default() }
    }

    pub(crate) fn add_pool(&self, pool: Arc<Pool>) {
        lock(&self.pools).push(pool);
    }

    pub(crate) fn pools(&self) -> Vec<Arc<Pool>> {
        lock(&self.pools).clone()
    }

    pub(crate) fn clients(&self) -> u64 {
        lock(&self.pools).iter().map(|pool| pool.counters.clients.get()).sum()
    }

    pub(crate) fn tell_workers(&self, order: impl Fn() -> Order) {
        self.workers.iter().for_each(|worker| drop(worker.send(order())));
    }

    /// Keeps back enough for the links, so that clients cannot crowd out the nodes.
    pub(crate) fn budget_descriptors(&self) {
        let links = |view: Arc<View>| {
            view.members.len() * (2 * view.settings.lanes.get() * self.workers.len() + 1)
        };
        let links: usize = self.pools().iter().map(|pool| links(pool.view())).sum();
        let kept_back = SPARE_DESCRIPTORS + 4 * self.workers.len() + links;
        self.most_clients
            .set(self.descriptors.saturating_sub(kept_back).max(self.descriptors / 4) as u64);
    }

    pub(crate) async fn accept(self: Arc<Self>, listener: Arc<Listener>, pool: Arc<Pool>) {
        loop {
            let (accepted, view) = (listener.accept().await, pool.view());
            let is_full = |most: NonZeroUsize| pool.counters.clients.get() >= most.get() as u64;
            if view.settings.max_clients.is_some_and(is_full)
                || self.clients() >= self.most_clients.get()
            {
                turn_away(&accepted, &pool, &view);
            } else {
                let worker =
                    &self.workers[self.next_worker.fetch_add(1, Relaxed) % self.workers.len()];
                worker.send(Order::Accept(accepted, Seat::take(&pool))).ok();
            }
        }
    }
}

fn turn_away(accepted: &Accepted, pool: &Pool, view: &View) {
    let refused = pool.counters.refused.add(1);
    if refused.is_power_of_two() {
        warn!(pool = pool.name, refused, "too many clients; raise their limit, or `ulimit -n`");
    }
    if view.settings.client_tls.is_none() {
        accepted
            .socket
            .send(&Dialect::default_of(view).error("max number of clients reached"))
            .ok();
    }
}

/// Returns the limit that is then in force.
pub(crate) fn raise_descriptor_limit() -> usize {
    let maximum = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }).ok();
    getrlimit(Resource::Nofile).current.and_then(|it| it.try_into().ok()).unwrap_or(usize::MAX)
}
