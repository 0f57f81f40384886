//! The servers, their connections, and which of them owns a key.

use std::cell::{Cell, OnceCell, RefCell};
use std::rc::Rc;

use ringway::{Node, Placement, Topology};
use ringway_reshard::Fate;

use super::commands::Session;
use super::executor::{Call, Process, Signal};
use super::failover::{Fate as OldPrimary, Unreplicated};
use super::network::Leg;
use super::pool::Pool;
use super::setup::Setup;

pub(super) const SERVERS: usize = 4;
pub(super) const KEYS: usize = 12;

/// No two writes store the same number. `None` is absent.
pub(super) type Value = Option<usize>;

#[derive(Default)]
pub(super) struct Server {
    pub(super) values: [Value; KEYS],
    pub(super) evictions: u64,
    pub(super) connections: Vec<Rc<Connection>>,
    pub(super) unreplicated: Vec<Unreplicated>,
}

pub(super) struct Connection {
    pub(super) id: usize,
    name: String,
    pub(super) server: usize,
    /// Which of that node's primaries it leads to.
    pub(super) generation: usize,
    pub(super) sender: Rc<Process>,
    pub(super) is_open: Cell<bool>,
    pub(super) closed: Signal,
    /// Its sender has hung up, though the server may not know yet.
    pub(super) is_given_up: Cell<bool>,
    pub(super) session: RefCell<Session>,
    pub(super) pushed: Signal,
    /// The keys reported as written, if it listens.
    pub(super) feed: RefCell<Option<Vec<usize>>>,
}

/// A topology is the digits of its servers, such as `"013"`.
pub(super) fn servers_of(topology: &str) -> impl Iterator<Item = usize> {
    topology.bytes().map(|digit| usize::from(digit - b'0'))
}

pub(super) fn placement(topology: &str, setup: &Setup) -> Placement {
    let form = usize::from(setup.kind.is_redis) + usize::from(setup.kind.has_sentinels);
    with_placed(topology, |placed| placed.placements[form].clone())
}

pub(super) fn owner(topology: &str, key: usize) -> usize {
    with_placed(topology, |placed| placed.owners[key])
}

/// What becomes of each node of `old`.
pub(super) fn fates(old: &str, new: &str) -> Vec<Fate> {
    old.chars().map(|server| new.find(server).map_or(Fate::Leaves, Fate::Becomes)).collect()
}

struct Placed {
    /// For memcached, for Redis, and for Redis with Sentinels.
    placements: [Placement; 3],
    owners: [usize; KEYS],
}

fn with_placed<T>(topology: &str, read: impl FnOnce(&Placed) -> T) -> T {
    thread_local! {
        static PLACED: [OnceCell<Placed>; 1 << SERVERS] = <_>::default();
    }
    let place = || {
        let placements = [("memcached", false), ("redis", false), ("redis", true)].map(
            |(protocol, has_sentinels)| {
                let locate =
                    if has_sentinels { Node::with_sentinel_name } else { Node::with_address };
                let nodes = servers_of(topology)
                    .map(|it| locate(Node::new(format!("s{it}")), format!("s{it}")));
                let builder = Topology::builder().option("protocol", protocol).nodes(nodes);
                let topology =
                    if has_sentinels { builder.option("sentinels", "s") } else { builder }.build();
                Placement::new(&topology.expect("it is valid")).expect("it is valid")
            },
        );
        let owner = |key| placements[0].locate(format!("k{key}"))?.name()[1..].parse().ok();
        let owners = std::array::from_fn(|key| owner(key).expect("a topology has a server"));
        Placed { placements, owners }
    };
    let set: usize = servers_of(topology).map(|server| 1 << server).sum();
    PLACED.with(|placed| read(placed[set].get_or_init(place)))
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

    pub(super) fn kill(&mut self, matches: impl Fn(&str) -> bool) {
        let killed = self.connections.extract_if(.., |connection| matches(&connection.name));
        killed.for_each(|connection| connection.close());
    }

    pub(super) fn disconnect(&mut self, id: usize) {
        self.connections.extract_if(.., |it| it.id == id).for_each(|connection| connection.close());
    }
}

impl Connection {
    fn close(&self) {
        self.is_open.set(false);
        self.session.take();
        self.closed.notify();
        self.pushed.notify();
    }

    /// Adds output that no request of its own has just caused.
    pub(super) fn push(&self, frame: &str) {
        self.session.borrow_mut().output += frame;
        self.pushed.notify();
    }

    /// On arriving, it kills the `victims`.
    pub(super) fn dial(
        pool: &Rc<Pool>,
        sender: &Rc<Process>,
        (server, generation): (usize, usize),
        name: String,
        victims: Vec<Rc<Self>>,
    ) -> Call<Rc<Self>> {
        let (pool, sender) = (Rc::clone(pool), Rc::clone(sender));
        Call::start(None, async move {
            pool.network.travel(Leg::Dial).await;
            victims.iter().filter(|it| it.generation == generation).for_each(|it| it.close());
            let connection = Rc::new(Self {
                id: pool.connections_made.replace(pool.connections_made.get() + 1),
                name,
                server,
                generation,
                sender,
                is_open: true.into(),
                closed: Signal::default(),
                is_given_up: false.into(),
                session: RefCell::default(),
                pushed: Signal::default(),
                feed: None.into(),
            });
            pool.with_server(&connection, |it| it.connections.push(Rc::clone(&connection)));
            if pool.deposed_of(&connection).is_some_and(|it| it.fate == OldPrimary::Crashed) {
                connection.close();
            }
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
            let reply = connection.is_open.get().then(|| pool.with_server(&connection, request));
            pool.network.travel(if leg == Leg::Other { leg } else { Leg::Reply }).await;
            reply
        })
    }
}
