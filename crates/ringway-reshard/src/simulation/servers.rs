//! The servers, their connections, and which of them owns a key.

use std::cell::{Cell, RefCell};
use std::rc::Rc;

use super::executor::{Call, Process};
use super::network::Leg;
use super::pool::Pool;

pub(super) const SERVERS: usize = 4;
pub(super) const KEYS: usize = 12;

/// No two writes store the same number. `None` is absent.
pub(super) type Value = Option<usize>;

#[derive(Default)]
pub(super) struct Server {
    pub(super) values: [Value; KEYS],
    pub(super) evictions: u64,
    connections: Vec<Rc<Connection>>,
}

pub(super) struct Connection {
    name: String,
    pub(super) server: usize,
    sender: Rc<Process>,
    pub(super) is_open: Cell<bool>,
    /// The keys reported as written, if it listens.
    pub(super) feed: RefCell<Option<Vec<usize>>>,
}

/// A topology is the digits of its servers, such as `"013"`.
pub(super) fn servers_of(topology: &str) -> impl Iterator<Item = usize> {
    topology.bytes().map(|digit| usize::from(digit - b'0'))
}

/// Rendezvous hashing, so that most moves leave some keys where they are.
pub(super) fn owner(topology: &str, key: usize) -> usize {
    let score = |&server: &usize| ((key * SERVERS + server + 1) as u32).pow(3) % 101;
    servers_of(topology).max_by_key(score).expect("a topology has a server")
}

impl Server {
    pub(super) fn write(&mut self, key: usize, value: Value, is_reported: bool) {
        self.values[key] = value;
        if is_reported {
            self.report(key);
        }
    }

    pub(super) fn report(&self, key: usize) {
        for connection in &self.connections {
            connection.feed.borrow_mut().iter_mut().for_each(|feed| feed.push(key));
        }
    }

    pub(super) fn names(&self) -> Vec<String> {
        self.connections.iter().map(|connection| connection.name.clone()).collect()
    }

    pub(super) fn kill(&mut self, is_doomed: impl Fn(&str) -> bool) {
        let doomed = self.connections.extract_if(.., |connection| is_doomed(&connection.name));
        doomed.for_each(|connection| connection.is_open.set(false));
    }
}

impl Connection {
    pub(super) fn dial(
        pool: &Rc<Pool>,
        sender: &Rc<Process>,
        server: usize,
        name: String,
    ) -> Call<Rc<Self>> {
        let (pool, sender) = (Rc::clone(pool), Rc::clone(sender));
        Call::start(None, async move {
            pool.network.travel(Leg::Dial).await;
            let connection =
                Rc::new(Self { name, server, sender, is_open: true.into(), feed: None.into() });
            pool.servers[server].borrow_mut().connections.push(Rc::clone(&connection));
            pool.network.travel(Leg::Other).await;
            connection
        })
    }

    /// Only a kill stops a request, whatever becomes of its sender. The answer is then `None`.
    pub(super) fn send<T: 'static>(
        self: &Rc<Self>,
        pool: &Rc<Pool>,
        leg: Leg,
        request: impl FnOnce(&mut Server) -> T + 'static,
    ) -> Call<Option<T>> {
        let (pool, connection) = (Rc::clone(pool), Rc::clone(self));
        self.sender.in_flight.update(|count| count + 1);
        Call::start(None, async move {
            pool.network.travel(leg).await;
            connection.sender.in_flight.update(|count| count - 1);
            let server = &pool.servers[connection.server];
            let reply = connection.is_open.get().then(|| request(&mut server.borrow_mut()));
            pool.network.travel(if leg == Leg::Other { leg } else { Leg::Reply }).await;
            reply
        })
    }
}
