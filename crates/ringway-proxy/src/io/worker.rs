//! A thread that owns some sockets, and drives an [`Engine`] with them. It decides nothing.
//!
//! System calls are most of a proxy's cost. So a worker is one task that goes in turns: it reads
//! every ready socket, and only then writes, once to each.

use std::collections::HashMap;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};
use std::{io, mem, thread};

use ringway_backend::Greeting;
use ringway_reshard::Drain;
use tokio::io::AsyncWriteExt;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::task::AbortHandle;
use tokio::time::Sleep;

use super::arrival;
use super::dial::{NodeStream, dial, has_input};
use super::listen::Accepted;
use super::socket::{Socket, Stream};
use super::wake::{Token, Wakeups};
use crate::engine::{Action, Budget, ClientQuery, Engine, Fault, Received, Sent, Stop};
use crate::lock;
use crate::routing::{ClientPermit, Pool};
use crate::wire::Dialect;

/// How often deadlines are checked while anything waits.
const TICK: Duration = Duration::from_millis(5);
/// A tick that is this late means that the proxy itself was stopped.
const OVERSLEPT: Duration = Duration::from_millis(250);
/// How many turns may follow each other before the sockets are polled again.
const TURNS_A_POLL: u32 = 4;
/// What one socket may do before the others have their turn.
const CLIENT_READS: usize = 4;
const NODE_READS: usize = 8;
/// A commit can end thousands of connections, and closing them all at once would stall the clients.
const CLOSES_A_TURN: usize = 32;

pub(crate) enum Command {
    /// All the workers, this one too.
    Meet(Vec<Commands>),
    Accept(Accepted, ClientPermit),
    /// The client has got through TLS.
    Serve(Stream, ClientPermit),
    Refresh(Arc<Pool>),
    Adopt(Arc<Pool>, Drain, Arc<Countdown>),
    KeepAlive(Arc<Pool>),
    Forget(Arc<Pool>),
    Stop(Stop),
    /// Add this thread's lines to the others'.
    QueryClients(Arc<ClientQuery>, Arc<Mutex<String>>, Arc<Countdown>),
    ThreadsAnswered(usize, String),
    AbandonedClosed {
        connection: usize,
        socket: u64,
    },
}

pub(crate) type Commands = UnboundedSender<Command>;

/// Does something once every worker has done its part.
pub(crate) struct Countdown {
    left: AtomicUsize,
    then: Box<dyn Fn() + Send + Sync>,
}

type Dialling = Pin<Box<dyn Future<Output = Result<(NodeStream, Greeting), Fault>> + Send>>;

#[derive(Default)]
enum Node {
    #[default]
    Closed,
    Dialling {
        dialling: Dialling,
        waker: Waker,
        splits_last_byte: bool,
    },
    Open(Socket<NodeStream>),
}

struct Worker {
    engine: Engine,
    commands: UnboundedReceiver<Command>,
    own_commands: Commands,
    workers: Vec<Commands>,
    wakeups: Wakeups,
    tokens: Vec<Token>,
    /// By the engine's ids.
    clients: Vec<Option<Socket<Stream>>>,
    nodes: Vec<Node>,
    /// Sockets beyond this turn's share, to be closed in later ones.
    closing: Vec<Node>,
    closes_left: usize,
    abandoned: HashMap<u64, AbortHandle>,
    barriers: slab::Slab<Arc<Countdown>>,
    tick: Pin<Box<Sleep>>,
    is_ticking: bool,
}

/// Starts a thread that runs until the process ends.
pub(crate) fn spawn(budget: Arc<Budget>) -> io::Result<Commands> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().event_interval(TURNS_A_POLL).build()?;
    let (sender, commands) = unbounded_channel();
    let own_commands = sender.clone();
    // A spawned task is woken without a system call, which the one that is blocked on is not.
    let task = runtime.spawn(tokio::task::coop::unconstrained(async {
        let mut worker = Worker {
            engine: Engine::new(budget, Instant::now()),
            commands,
            own_commands,
            workers: Vec::new(),
            wakeups: Wakeups::default(),
            tokens: Vec::new(),
            clients: Vec::new(),
            nodes: Vec::new(),
            closing: Vec::new(),
            closes_left: 0,
            abandoned: HashMap::new(),
            barriers: slab::Slab::new(),
            tick: Box::pin(tokio::time::sleep(TICK)),
            is_ticking: false,
        };
        poll_fn(|cx| worker.take_turn(cx)).await
    }));
    thread::Builder::new().name("worker".to_owned()).spawn(move || {
        // Only a panic ends it. A supervisor can restart a process, but not a thread.
        runtime.block_on(task).ok();
        std::process::abort()
    })?;
    Ok(sender)
}

/// Has every worker take up the pool's present view.
pub(crate) fn refresh(workers: &[Commands], pool: &Arc<Pool>) {
    workers.iter().for_each(|worker| drop(worker.send(Command::Refresh(Arc::clone(pool)))));
}

impl Countdown {
    pub(crate) fn new(workers: usize, then: impl Fn() + Send + Sync + 'static) -> Arc<Self> {
        Arc::new(Self { left: workers.into(), then: Box::new(then) })
    }

    fn count(&self) {
        if self.left.fetch_sub(1, Ordering::AcqRel) == 1 {
            (self.then)();
        }
    }
}

impl Worker {
    fn take_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        let now = Instant::now();
        self.engine.set_time(now);
        self.closes_left = CLOSES_A_TURN;
        while let Poll::Ready(Some(command)) = self.commands.poll_recv(cx) {
            self.obey(command);
            self.act();
        }
        let mut tokens = mem::take(&mut self.tokens);
        self.wakeups.take(&mut tokens, cx.waker());
        for token in tokens.drain(..) {
            match token {
                Token::Node(id) => self.poll_node(id),
                Token::Client(id) => self.poll_client(id),
            }
            if self.engine.must_act() {
                // The budget is looked at only once for each moment.
                self.engine.set_time(Instant::now());
                self.act();
            }
        }
        self.tokens = tokens;
        if self.is_ticking && self.tick.as_mut().poll(cx).is_ready() {
            self.is_ticking = false;
            self.engine.tick(now > self.tick.deadline().into_std() + OVERSLEPT);
        }
        self.act();

        self.closing.truncate(self.closing.len().saturating_sub(self.closes_left));
        if !self.closing.is_empty() {
            cx.waker().wake_by_ref();
        }
        if !self.is_ticking && self.engine.needs_ticks() {
            self.is_ticking = true;
            self.tick.as_mut().reset((now + TICK).into());
            if self.tick.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        Poll::Pending
    }

    fn obey(&mut self, command: Command) {
        match command {
            Command::Meet(workers) => self.workers = workers,
            Command::QueryClients(query, lines, countdown) => {
                let own_lines = self.engine.query_clients(&query);
                // Those that it has killed are gone before the reply says so.
                self.act();
                lock(&lines).push_str(&own_lines);
                countdown.count();
            }
            Command::ThreadsAnswered(client, lines) => self.engine.threads_answered(client, lines),
            Command::Accept(accepted, permit) => {
                arrival::greet(accepted, permit, &self.own_commands)
            }
            Command::Serve(stream, permit) => {
                let id = self.engine.accept(permit);
                let socket = Socket::new(stream, self.wakeups.waker(Token::Client(id)));
                socket.waker.wake_by_ref();
                *place_for(&mut self.clients, id) = Some(socket);
            }
            Command::Refresh(pool) => self.engine.refresh(&pool),
            Command::Adopt(pool, drain, countdown) => {
                self.engine.adopt(&pool, drain, self.barriers.insert(countdown) as u64);
            }
            Command::KeepAlive(pool) => self.engine.keep_alive(&pool),
            Command::Forget(pool) => self.engine.forget(&pool),
            Command::Stop(stop) => {
                // A client whose request has already arrived is not idle.
                (0..self.clients.len()).for_each(|id| self.poll_client(id));
                self.engine.stop(stop);
            }
            Command::AbandonedClosed { connection, socket } => {
                self.engine.abandoned_closed(connection, socket);
            }
        }
    }

    fn act(&mut self) {
        while let Some(action) = self.engine.next_action() {
            match action {
                Action::ReadClient(id) => {
                    self.clients[id].iter().for_each(|it| it.waker.wake_by_ref())
                }
                Action::WriteClient(id) => self.write_client(id),
                Action::CloseClient(id) => self.clients[id] = None,
                Action::CloseClientGracefully(id, permit) => {
                    if let Some(socket) = self.clients[id].take() {
                        arrival::close_gracefully(socket.stream, permit);
                    }
                }
                Action::Connect { connection, target, kill } => {
                    let splits_last_byte = target.kind.dialect == Dialect::Memcached
                        && target.view.connector.is_some();
                    let waker = self.wakeups.waker(Token::Node(connection));
                    waker.wake_by_ref();
                    let dialling = Box::pin(async move { dial(&target, &kill).await });
                    *place_for(&mut self.nodes, connection) =
                        Node::Dialling { dialling, waker, splits_last_byte };
                }
                Action::WriteNode { connection, reads_first } => {
                    self.write_node(connection, reads_first)
                }
                Action::Disconnect(id) => self.disconnect(id),
                Action::Abandon { connection, socket } => self.abandon(connection, socket),
                Action::ForgetAbandoned(socket) => {
                    self.abandoned.remove(&socket).iter().for_each(AbortHandle::abort)
                }
                Action::Drained(barrier) => self.barriers.remove(barrier as usize).count(),
                Action::AskThreads(client, query) => self.ask_threads(client, query.into()),
                Action::RefreshThreads(pool) => refresh(&self.workers, &pool),
            }
        }
    }

    fn ask_threads(&self, client: usize, query: Arc<ClientQuery>) {
        let lines = Arc::new(Mutex::default());
        let (asker, gathered) = (self.own_commands.clone(), Arc::clone(&lines));
        let countdown = Countdown::new(self.workers.len(), move || {
            asker.send(Command::ThreadsAnswered(client, mem::take(&mut lock(&gathered)))).ok();
        });
        let command = || {
            Command::QueryClients(Arc::clone(&query), Arc::clone(&lines), Arc::clone(&countdown))
        };
        self.workers.iter().for_each(|worker| drop(worker.send(command())));
    }

    fn poll_client(&mut self, id: usize) {
        if self.clients[id].as_ref().is_some_and(|socket| socket.is_blocked) {
            self.write_client(id);
        }
        let Some(socket) = &mut self.clients[id] else { return };
        for _ in 0..CLIENT_READS {
            let Some(buffer) = self.engine.client_buffer(id) else { return };
            match socket.read(buffer) {
                Ok(bytes @ Received::Bytes(_)) => self.engine.client_received(id, bytes),
                Ok(last) => return self.engine.client_received(id, last),
                Err(error) => return self.engine.client_lost(id, &error),
            }
        }
        socket.waker.wake_by_ref();
    }

    fn write_client(&mut self, id: usize) {
        let Some((socket, output)) = self.clients[id].as_mut().zip(self.engine.client_output(id))
        else {
            return;
        };
        match socket.write(output) {
            Ok(sent) => self.engine.client_sent(id, sent),
            Err(error) => self.engine.client_lost(id, &error),
        }
    }

    fn poll_node(&mut self, id: usize) {
        let node = &mut self.nodes[id];
        if let Node::Dialling { dialling, waker, splits_last_byte } = node {
            let Poll::Ready(dialled) = dialling.as_mut().poll(&mut Context::from_waker(waker))
            else {
                return;
            };
            match dialled {
                Ok((stream, greeting)) => {
                    let socket = Socket::new(stream, waker.clone());
                    *node = Node::Open(Socket { splits_last_byte: *splits_last_byte, ..socket });
                    self.engine.connected(id, greeting);
                }
                Err(fault) => {
                    *node = Node::Closed;
                    self.engine.node_failed(id, &fault);
                }
            }
        }
        let Node::Open(socket) = node else { return };
        for _ in 0..NODE_READS {
            let Some(buffer) = self.engine.node_buffer(id) else { return };
            match socket.read(buffer) {
                Ok(bytes @ Received::Bytes(_)) => self.engine.node_received(id, bytes),
                Ok(last) => return self.engine.node_received(id, last),
                Err(error) => return self.engine.node_failed(id, &error.into()),
            }
        }
        socket.waker.wake_by_ref();
    }

    fn write_node(&mut self, id: usize, reads_first: bool) {
        let (Node::Open(socket), Some(output)) = (&mut self.nodes[id], self.engine.node_output(id))
        else {
            return;
        };
        let sent = match reads_first && has_input(&socket.stream) {
            true => Ok(Sent { bytes: 0, is_blocked: true }),
            false => socket.write(output),
        };
        match sent {
            Ok(sent) => self.engine.node_sent(id, sent),
            Err(error) => self.engine.node_failed(id, &error.into()),
        }
    }

    fn disconnect(&mut self, id: usize) {
        let node = mem::take(&mut self.nodes[id]);
        match self.closes_left.checked_sub(1) {
            Some(left) => self.closes_left = left,
            None => self.closing.push(node),
        }
    }

    fn abandon(&mut self, connection: usize, socket: u64) {
        let Node::Open(Socket { mut stream, .. }) = mem::take(&mut self.nodes[connection]) else {
            unreachable!("only an open socket has sent anything");
        };
        let commands = self.own_commands.clone();
        let closing = tokio::spawn(async move {
            stream.shutdown().await.ok();
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
            commands.send(Command::AbandonedClosed { connection, socket }).ok();
        });
        self.abandoned.insert(socket, closing.abort_handle());
    }
}

fn place_for<T: Default>(items: &mut Vec<T>, id: usize) -> &mut T {
    items.resize_with(items.len().max(id + 1), T::default);
    &mut items[id]
}
