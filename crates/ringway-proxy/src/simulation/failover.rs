//! Nodes that fail over, and how the proxies and copiers hear of it.
//!
//! A server's address is `s2.0`, and after each failover of that node `s2.1` and so on. The new primary
//! lacks what had not been replicated. The old one crashes, or goes on in ignorance, or is demoted.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use super::executor::{MS, now, one_in, pick, sleep, up_to};
use super::history::Access;
use super::pool::Pool;
use super::proxy::Proxy;
use super::servers::{Connection, SERVERS, Server, Value};
use crate::wire::number;

/// A write that a replica may lack yet.
pub(super) struct Unreplicated {
    until: Duration,
    key: usize,
    before: Value,
    is_of_copier: bool,
}

#[derive(Default)]
pub(super) struct Failovers {
    /// For each node, its earlier primaries.
    deposed: [RefCell<Vec<Rc<Deposed>>>; SERVERS],
}

pub(super) struct Deposed {
    pub(super) server: RefCell<Server>,
    pub(super) fate: Fate,
    /// A copier's Sentinels tell it no sooner.
    pub(super) known_to_copiers_at: Duration,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Fate {
    Crashed,
    Unaware,
    Demoted,
}

impl Server {
    /// Comes before the write. Replicas get writes in order.
    pub(super) fn replicate(&mut self, key: usize, lag: Duration, is_of_copier: bool) {
        self.unreplicated.retain(|it| it.until > now());
        let until = self.replicated_at().max(now() + up_to(lag));
        self.unreplicated.push(Unreplicated { until, key, before: self.values[key], is_of_copier });
    }

    pub(super) fn copiers_replicated_at(&self) -> Duration {
        self.unreplicated.iter().rfind(|it| it.is_of_copier).map_or(Duration::ZERO, |it| it.until)
    }

    pub(super) fn replicated_at(&self) -> Duration {
        self.unreplicated.last().map_or(Duration::ZERO, |it| it.until)
    }
}

impl Pool {
    /// How many failovers the node has had.
    pub(super) fn generation(&self, place: usize) -> usize {
        self.failovers.deposed[place].borrow().len()
    }

    /// `None` if it leads to the node's primary.
    pub(super) fn deposed_of(&self, connection: &Connection) -> Option<Rc<Deposed>> {
        self.deposed(connection.server, connection.generation)
    }

    pub(super) fn deposed(&self, place: usize, generation: usize) -> Option<Rc<Deposed>> {
        self.failovers.deposed[place].borrow().get(generation).cloned()
    }

    pub(super) fn with_server<T>(
        &self,
        connection: &Connection,
        work: impl FnOnce(&mut Server) -> T,
    ) -> T {
        match self.deposed_of(connection) {
            Some(deposed) => work(&mut deposed.server.borrow_mut()),
            None => work(&mut self.servers[connection.server].borrow_mut()),
        }
    }

    pub(super) fn fail_over(&self, place: usize) {
        let fate = pick(&[Fate::Crashed, Fate::Unaware, Fate::Unaware, Fate::Demoted]);
        let mut old = self.servers[place].take();
        let mut new = Server { values: old.values, ..Server::default() };
        let lost: Vec<_> = old.unreplicated.drain(..).filter(|it| it.until > now()).collect();
        lost.iter().rev().for_each(|it| new.values[it.key] = it.before);
        // The failover itself may lose these, and nothing may lose any other.
        for write in lost.iter().filter(|it| !it.is_of_copier) {
            self.history.note(write.key, Access::Write(new.values[write.key]));
        }
        trace!("s{place} fails over, {fate:?}: from {:?} to {:?}", old.values, new.values);
        if fate == Fate::Crashed {
            old.kill(|_| true);
        }
        self.servers[place].replace(new);
        let delay = || up_to(if one_in(2) { 2 * MS } else { 300 * MS });
        let deposed = Deposed { server: old.into(), fate, known_to_copiers_at: now() + delay() };
        self.failovers.deposed[place].borrow_mut().push(Rc::new(deposed));
        let generation = self.generation(place);
        for proxy in self.proxies.borrow().values() {
            let delay = delay();
            proxy.spawn(async move |own| {
                sleep(delay).await;
                own.generations[place].update(|known| known.max(generation));
                own.follow_sentinels();
            });
        }
    }
}

impl Proxy {
    pub(super) fn follow_sentinels(self: &Rc<Self>) {
        if !self.pool.setup.kind.has_sentinels {
            return;
        }
        for backend in &self.served.view().backends {
            let place: usize =
                number(&backend.name.as_bytes()[1..]).expect("it is named by number");
            let address = Ok(address_of(place, self.generations[place].get()));
            self.served.note_primary(backend, &address, false, self.served.started + now());
        }
        self.tell(|engine| engine.refresh(&self.served));
    }
}

pub(super) fn address_of(place: usize, generation: usize) -> String {
    format!("s{place}.{generation}")
}

/// A plain address has only the first.
pub(super) fn generation_in(address: &str) -> usize {
    address.split_once('.').and_then(|(_, generation)| generation.parse().ok()).unwrap_or(0)
}
