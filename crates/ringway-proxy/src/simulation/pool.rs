//! Everything in one run, and the clients.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use super::copier_run::Run;
use super::executor::{MS, Process, below, one_in, pick, sleep, spawn, up_to};
use super::failover::Failovers;
use super::history::{Access, History};
use super::network::Network;
use super::proxy::Proxy;
use super::registry::Registry;
use super::servers::{KEYS, SERVERS, Server, owner};
use super::setup::Setup;
use super::workloads::Workloads;

const MOST_FAULTS: usize = 12;

pub(super) struct Pool {
    pub(super) setup: Setup,
    pub(super) network: Network,
    pub(super) servers: [RefCell<Server>; SERVERS],
    pub(super) failovers: Failovers,
    pub(super) registry: RefCell<Registry>,
    pub(super) history: History,
    pub(super) workloads: Workloads,
    /// The items of each value that is a list or a stream. A change makes a new value.
    pub(super) sequences: RefCell<BTreeMap<usize, Vec<usize>>>,
    pub(super) connections_made: Cell<usize>,
    /// By id, those that are gone too.
    pub(super) proxies: RefCell<BTreeMap<String, Rc<Proxy>>>,
    pub(super) runs: RefCell<Vec<Rc<Run>>>,
    /// The topology that the operator wants now.
    pub(super) target: RefCell<String>,
    pub(super) faults_left: Cell<usize>,
    pub(super) has_clients: Cell<bool>,
    serial: Cell<usize>,
}

impl Pool {
    /// Starts with most keys stored, and with the proxies serving.
    pub(super) fn start(setup: Setup) -> Rc<Self> {
        trace!("{setup:?}");
        let topology = setup.topologies[0].clone();
        let pool = Rc::new(Self {
            network: Network::default(),
            servers: Default::default(),
            failovers: Failovers::default(),
            registry: Registry::new(topology.clone()).into(),
            history: History::default(),
            workloads: Workloads::default(),
            sequences: RefCell::default(),
            connections_made: Cell::new(0),
            proxies: RefCell::default(),
            runs: RefCell::default(),
            target: topology.into(),
            faults_left: Cell::new(if setup.faults.is_empty() { 0 } else { MOST_FAULTS }),
            has_clients: true.into(),
            serial: Cell::new(0),
            setup,
        });
        (0..pool.setup.plain_keys())
            .filter(|_| !one_in(4))
            .for_each(|key| pool.write_past_the_proxies(key));
        pool.start_first_proxies();
        let clients = Rc::clone(&pool);
        spawn(None, async move {
            loop {
                clients.send_requests();
                sleep(up_to(600 * MS)).await;
            }
        });
        pool
    }

    pub(super) fn next_serial(&self) -> usize {
        self.serial.replace(self.serial.get() + 1)
    }

    pub(super) fn new_process(&self, role: &str) -> Rc<Process> {
        Process::new(format!("{role}{}", self.next_serial()))
    }

    pub(super) fn serving_proxies(&self) -> Vec<Rc<Proxy>> {
        self.proxies.borrow().values().filter(|proxy| proxy.takes_requests()).cloned().collect()
    }

    pub(super) fn any_proxy(&self) -> Option<Rc<Proxy>> {
        Some(self.serving_proxies()).filter(|it| !it.is_empty()).map(|it| pick(&it))
    }

    pub(super) fn any_key(&self) -> usize {
        below(self.setup.plain_keys())
    }

    /// A few clients each send one request within the next millisecond.
    pub(super) fn send_requests(&self) {
        for _ in 0..below(4) * usize::from(self.has_clients.get()) {
            if let Some(proxy) = self.any_proxy() {
                proxy.submit(up_to(MS), self.any_key(), below(4) < self.setup.writes);
            }
        }
        self.start_clients();
    }

    pub(super) fn write_past_the_proxies(&self, key: usize) {
        let server = owner(self.registry.borrow().record.serving(), key);
        let value = Some(self.next_serial());
        trace!("k{key} is set to {value:?} straight on s{server}");
        if self.setup.kind.has_sentinels && !self.runs.borrow().is_empty() {
            self.servers[server].borrow_mut().replicate(key, self.setup.replica_lag, false);
        }
        self.servers[server].borrow_mut().write(key, value, true);
        let entry = self.history.note(key, Access::Write(value));
        self.history.note_answered(entry);
        self.announce_write(&self.servers[server].borrow(), server, key, entry);
    }

    /// Reads every key from its owner, so that no later write can hide a loss.
    pub(super) fn inspect_owners(&self, topology: &str) {
        for key in 0..KEYS {
            let value = self.servers[owner(topology, key)].borrow().values[key];
            let access = if self.setup.kind.has_sentinels { Access::Glimpse } else { Access::Read };
            self.history.note_answered(self.history.note(key, access(value)));
        }
    }

    pub(super) fn inspect_for_strays(&self, topology: &str) {
        for key in 0..KEYS {
            let holds = |&server: &usize| self.servers[server].borrow().values[key].is_some();
            for server in (0..SERVERS).filter(holds).filter(|&it| it != owner(topology, key)) {
                self.history.note_breach(format!("k{key} is a stray on s{server}"));
            }
        }
    }
}
