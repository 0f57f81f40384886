//! A proxy's sockets to the servers. Bytes keep their order, and travel on whatever becomes of it.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;

use ringway_backend::{ConnectionId, Greeting};

use super::executor::{Signal, below, one_in, spawn};
use super::history::Access;
use super::network::{FOR_EVER, Leg, TIMEOUT};
use super::pool::Pool;
use super::proxy::{Proxy, take_bytes};
use super::servers::Connection;
use crate::engine::{Engine, Fault, Received, Sent, Target};
use crate::wire::number;

#[derive(Default)]
pub(super) struct Sockets {
    /// By the engine's id: the attempt to connect that counts, and its socket once there is one.
    current: BTreeMap<usize, (usize, Option<Rc<Socket>>)>,
    /// By the id that the server gave.
    killable: BTreeMap<String, Rc<Connection>>,
}

struct Socket {
    connection: Rc<Connection>,
    /// How many writes have been made, have reached the server, and have had their replies back.
    sent: Cell<usize>,
    served: Cell<usize>,
    returned: Cell<usize>,
    moved: Signal,
    unread: RefCell<Vec<u8>>,
    has_ended: Cell<bool>,
}

impl Sockets {
    pub(super) fn close(&mut self, id: usize) {
        self.current.remove(&id);
    }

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
        let call = Connection::dial(&self.pool, &self.process, server, name, victims);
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
                .then(|| ConnectionId { id: attempt.to_string(), address: String::new() });
            let socket = own.sockets.borrow_mut().add(id, attempt, connection);
            let greeting =
                Greeting { is_named: true, id: server_id, killed: kill.into(), ..<_>::default() };
            own.tell(|engine| engine.connected(id, greeting));

            socket.connection.closed.wait(FOR_EVER, || !socket.connection.is_open.get()).await;
            own.pool.network.travel(Leg::Other).await;
            socket.has_ended.set(true);
            own.read_node(id, &socket);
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
        let (own, turn) = (Rc::clone(self), socket.sent.replace(socket.sent.get() + 1));
        self.process.in_flight.update(|count| count + 1);
        spawn(None, async move {
            let (pool, writes) = (&own.pool, requests.contains("incr"));
            pool.network.travel(if writes { Leg::Write } else { Leg::Other }).await;
            socket.take_turn(&socket.served, turn).await;
            own.process.in_flight.update(|count| count - 1);
            let replies = match socket.connection.is_open.get() {
                true => pool.carry_out(&requests, socket.connection.server, &own.listing.id),
                false => String::new(),
            };
            pool.network.travel(if writes { Leg::Reply } else { Leg::Other }).await;
            socket.take_turn(&socket.returned, turn).await;
            socket.unread.borrow_mut().extend(replies.bytes());
            own.spawn(async move |own| own.read_node(id, &socket));
        });
    }

    fn read_node(self: &Rc<Self>, id: usize, socket: &Rc<Socket>) {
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

    /// The server closes it once it has carried out all that was sent.
    pub(super) fn abandon(self: &Rc<Self>, id: usize, number: u64) {
        trace!("{} abandons a socket", self.listing.id);
        let socket = self.sockets.borrow().open(id).expect("only an open socket has sent anything");
        self.sockets.borrow_mut().close(id);
        self.spawn(async move |own| {
            let is_closed = || socket.returned.get() == socket.sent.get() || socket.has_ended.get();
            socket.moved.wait(FOR_EVER, is_closed).await;
            own.pool.network.travel(Leg::Other).await;
            own.tell(|engine| engine.abandoned_closed(id, number));
        });
    }
}

impl Sockets {
    fn add(&mut self, id: usize, attempt: usize, connection: Rc<Connection>) -> Rc<Socket> {
        self.killable.insert(attempt.to_string(), Rc::clone(&connection));
        let socket = Rc::new(Socket {
            connection,
            sent: 0.into(),
            served: 0.into(),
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
    async fn take_turn(&self, count: &Cell<usize>, turn: usize) {
        self.moved.wait(FOR_EVER, || count.get() == turn).await;
        count.set(turn + 1);
        self.moved.notify();
    }
}

impl Pool {
    /// Returns the server's replies.
    fn carry_out(&self, requests: &str, place: usize, sender: &str) -> String {
        let (mut server, mut is_write) = (self.servers[place].borrow_mut(), false);
        let mark = if self.setup.kind.is_redis { ":" } else { "" };
        let reply = |word: &str| {
            let key = match word {
                "PING" => return Some("+PONG\r\n".to_owned()),
                "mn" => return Some("MN\r\n".to_owned()),
                "incr" | "get" => {
                    is_write = word == "incr";
                    return None;
                }
                _ => word.strip_prefix('k')?.parse().ok()?,
            };
            let access = if is_write {
                let value = (!one_in(4)).then(|| self.next_serial());
                server.write(key, value, below(2) < self.setup.reported_writes);
                Access::Write(value)
            } else {
                Access::Read(server.values[key])
            };
            trace!("s{place} serves {sender}: k{key} {access:?}");
            Some(format!("{mark}{}\r\n", self.history.note(key, access)))
        };
        requests.split_ascii_whitespace().filter_map(reply).collect()
    }
}
