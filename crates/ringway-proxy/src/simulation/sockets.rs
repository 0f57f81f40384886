//! A proxy's sockets to the servers. Bytes keep their order, and travel on whatever becomes of it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use ringway_backend::{Census, ConnectionId, Greeting, Role};

use super::executor::{Signal, one_in, sleep, spawn, up_to};
use super::failover::{Fate, generation_in};
use super::network::{FOR_EVER, Leg, TIMEOUT};
use super::pool::Pool;
use super::proxy::{Proxy, take_bytes};
use super::servers::Connection;
use crate::engine::{Engine, Fault, Received, Sent, Target};
use crate::routing::Purpose;
use crate::wire::number;

#[derive(Default)]
pub(super) struct Sockets {
    /// By the engine's id: the attempt to connect that counts, and its socket once there is one.
    current: BTreeMap<usize, (usize, Option<Rc<Socket>>)>,
    /// By the id that the server gave.
    killable: BTreeMap<String, Rc<Connection>>,
}

struct Socket {
    /// The engine's.
    id: usize,
    connection: Rc<Connection>,
    /// Whether the server can hold anything for it that closing must end.
    may_be_borrowed: bool,
    /// How many writes the proxy has made, and how many have reached the server.
    sent: Cell<usize>,
    served: Cell<usize>,
    /// The same, the other way.
    answered: Cell<usize>,
    returned: Cell<usize>,
    moved: Signal,
    unread: RefCell<Vec<u8>>,
    has_ended: Cell<bool>,
}

impl Sockets {
    fn open(&self, id: usize) -> Option<Rc<Socket>> {
        self.current.get(&id)?.1.clone()
    }
}

impl Proxy {
    pub(super) fn dial(self: &Rc<Self>, id: usize, target: &Target, kill: Box<[ConnectionId]>) {
        let (attempt, mut sockets) = (self.pool.next_serial(), self.sockets.borrow_mut());
        sockets.current.insert(id, (attempt, None));
        let server = number(&target.backend().name.as_bytes()[1..]).expect("it is named by number");
        let name = target.view.stage.connection_name.as_deref().unwrap_or_default().to_owned();
        let victims = kill.iter().map(|it| Rc::clone(&sockets.killable[&it.id])).collect();
        let generation = generation_in(target.primary.address.as_deref().unwrap_or_default());
        let call = Connection::dial(&self.pool, &self.process, (server, generation), name, victims);
        let may_be_borrowed =
            self.pool.setup.kind.has_borrowers && target.kind.purpose == Purpose::Own;
        self.spawn(async move |own| {
            let dialled = call.within(TIMEOUT).await;
            if own.sockets.borrow().current.get(&id).is_none_or(|it| it.0 != attempt) {
                return;
            }
            let Some(connection) = dialled else {
                return own.tell(|engine| engine.node_failed(id, &Fault::TimedOut));
            };
            // Redis tells a connection's id, but not on a Unix socket.
            let server_id = (own.pool.setup.kind.is_redis && one_in(2))
                .then(|| ConnectionId { id: connection.id.to_string(), address: String::new() });
            let (client_id, run_id) = (Some(connection.id as u64), Some(format!("s{server}")));
            let census = Census { client_id, run_id, ..Census::default() };
            let is_replica =
                own.pool.deposed_of(&connection).is_some_and(|it| it.fate == Fate::Demoted);
            let role =
                own.pool.setup.kind.has_sentinels.then(|| Role { is_replica, ..Role::default() });
            let socket = own.sockets.borrow_mut().add(id, attempt, connection, may_be_borrowed);
            if may_be_borrowed {
                spawn(None, Rc::clone(own).relay_pushes(Rc::clone(&socket)));
            }
            let greeting = Greeting {
                is_named: true,
                id: server_id,
                killed: kill.into(),
                census,
                role,
                ..<_>::default()
            };
            own.tell(|engine| engine.connected(id, greeting));

            socket.connection.closed.wait(FOR_EVER, || !socket.connection.is_open.get()).await;
            own.pool.network.travel(Leg::Other).await;
            socket.has_ended.set(true);
            own.read_node(&socket);
        });
    }

    pub(super) fn write_node(self: &Rc<Self>, id: usize, reads_first: bool, engine: &mut Engine) {
        let Some((socket, output)) = self.sockets.borrow().open(id).zip(engine.node_output(id))
        else {
            return;
        };
        if reads_first && (socket.has_ended.get() || !socket.unread.borrow().is_empty()) {
            return engine.node_sent(id, Sent { bytes: 0, is_blocked: true });
        }
        let requests = String::from_utf8(take_bytes(output)).expect("its requests are text");
        engine.node_sent(id, Sent { bytes: requests.len(), is_blocked: false });
        let leg = leg_of(&requests);
        self.transmit(socket, leg, move |pool, connection| pool.carry_out(&requests, connection));
    }

    /// The server does `arrive` after all that was sent before, unless it has closed the connection.
    fn transmit(
        self: &Rc<Self>,
        socket: Rc<Socket>,
        leg: Leg,
        arrive: impl FnOnce(&Rc<Pool>, &Rc<Connection>) + 'static,
    ) {
        let (own, turn) = (Rc::clone(self), socket.sent.replace(socket.sent.get() + 1));
        self.process.in_flight.update(|count| count + 1);
        spawn(None, async move {
            own.pool.network.travel(leg).await;
            socket.take_turn(&socket.served, turn).await;
            own.process.in_flight.update(|count| count - 1);
            if socket.connection.is_open.get() {
                arrive(&own.pool, &socket.connection);
            }
            let output = socket.take_output();
            own.pool.network.travel(if leg == Leg::Write { Leg::Reply } else { Leg::Other }).await;
            own.receive(socket, output).await;
        });
    }

    /// Sends on what the server has to say unasked.
    async fn relay_pushes(self: Rc<Self>, socket: Rc<Socket>) {
        // Only some are slow, so that one node's messages overtake another's.
        let lag = if one_in(2) { self.pool.setup.push_lag } else { Duration::ZERO };
        let connection = &socket.connection;
        let has_news =
            || !connection.is_open.get() || !connection.session.borrow().output.is_empty();
        while connection.pushed.wait(FOR_EVER, has_news).await && connection.is_open.get() {
            let (own, socket, output) =
                (Rc::clone(&self), Rc::clone(&socket), socket.take_output());
            spawn(None, async move {
                sleep(up_to(lag)).await;
                own.pool.network.travel(Leg::Push).await;
                own.receive(socket, output).await;
            });
        }
    }

    async fn receive(self: &Rc<Self>, socket: Rc<Socket>, (turn, output): (usize, String)) {
        socket.take_turn(&socket.returned, turn).await;
        socket.unread.borrow_mut().extend(output.bytes());
        self.spawn(async move |own| own.read_node(&socket));
    }

    fn read_node(self: &Rc<Self>, socket: &Rc<Socket>) {
        let id = socket.id;
        if !self.sockets.borrow().open(id).is_some_and(|open| Rc::ptr_eq(&open, socket)) {
            return;
        }
        self.tell(|engine| {
            let bytes = socket.unread.take();
            let reads = [(!bytes.is_empty(), &bytes[..]), (socket.has_ended.get(), &[])];
            for (_, bytes) in reads.into_iter().filter(|(happens, _)| *happens) {
                let Some(buffer) = engine.node_buffer(id) else { return };
                buffer.extend_from_slice(bytes);
                let received =
                    if bytes.is_empty() { Received::End } else { Received::Bytes(bytes.len()) };
                engine.node_received(id, received);
            }
        });
    }

    pub(super) fn disconnect(self: &Rc<Self>, id: usize) {
        let socket = self.sockets.borrow_mut().current.remove(&id).and_then(|it| it.1);
        if let Some(socket) = socket.filter(|it| it.may_be_borrowed) {
            trace!("{} hangs up #{}", self.listing.id, socket.connection.id);
            socket.connection.is_given_up.set(true);
            self.transmit(socket, Leg::Other, |pool, connection| {
                pool.servers[connection.server].borrow_mut().disconnect(connection.id);
            });
        }
    }

    /// The server closes it once it has carried out all that was sent.
    pub(super) fn abandon(self: &Rc<Self>, id: usize, number: u64) {
        trace!("{} abandons a socket", self.listing.id);
        let socket = self.sockets.borrow().open(id).expect("only an open socket has sent anything");
        self.disconnect(id);
        self.spawn(async move |own| {
            let is_closed = || socket.is_quiet() || socket.has_ended.get();
            socket.moved.wait(FOR_EVER, is_closed).await;
            own.pool.network.travel(Leg::Other).await;
            own.tell(|engine| engine.abandoned_closed(id, number));
        });
    }
}

impl Sockets {
    fn add(
        &mut self,
        id: usize,
        attempt: usize,
        connection: Rc<Connection>,
        may_be_borrowed: bool,
    ) -> Rc<Socket> {
        self.killable.insert(connection.id.to_string(), Rc::clone(&connection));
        let socket = Rc::new(Socket {
            id,
            connection,
            may_be_borrowed,
            sent: 0.into(),
            served: 0.into(),
            answered: 0.into(),
            returned: 0.into(),
            moved: Signal::default(),
            unread: RefCell::default(),
            has_ended: false.into(),
        });
        self.current.insert(id, (attempt, Some(Rc::clone(&socket))));
        socket
    }
}

impl Socket {
    fn is_quiet(&self) -> bool {
        self.served == self.sent && self.returned == self.answered
    }

    /// With its turn to arrive.
    fn take_output(&self) -> (usize, String) {
        let output = std::mem::take(&mut self.connection.session.borrow_mut().output);
        (self.answered.replace(self.answered.get() + 1), output)
    }

    async fn take_turn(&self, count: &Cell<usize>, turn: usize) {
        self.moved.wait(FOR_EVER, || count.get() == turn).await;
        count.set(turn + 1);
        self.moved.notify();
    }
}

fn leg_of(requests: &str) -> Leg {
    let leg = |word| match word {
        "incr" | "RPUSH" | "XADD" => Some(Leg::Write),
        "PUBLISH" | "SPUBLISH" => Some(Leg::Publish),
        "BLPOP" | "XREAD" => Some(Leg::Block),
        "UNBLOCK" => Some(Leg::Unblock),
        "subscribe" | "psubscribe" | "ssubscribe" | "SUBSCRIBE" => Some(Leg::Subscribe),
        _ => None,
    };
    requests.split_ascii_whitespace().find_map(leg).unwrap_or(Leg::Other)
}
