//! One thread's share of the clients, and its own links to the nodes.
//!
//! System calls are most of a proxy's cost. So a worker is one task that goes in turns: it reads
//! every ready link, serves every ready client, and only then writes to each link, once.

mod arrival;
mod client;
mod clients;
mod link;
mod links;
mod loose_ends;
mod replies;
mod wake;

use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::{Context, Poll};
use std::time::{Duration, Instant};
use std::{io, thread};

use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::Sleep;

use self::clients::Clients;
use self::links::Links;
use self::wake::{Token, Wakeups};
use crate::inbox::Spare;
use crate::listen::{Accepted, Stream};
use crate::moving::Mark;
use crate::pool::{Pool, Seat};

/// How often deadlines are checked while anything waits.
const TICK: Duration = Duration::from_millis(5);
/// A tick that is this late means that the proxy itself was stopped, which is no node's fault.
const OVERSLEPT: Duration = Duration::from_millis(250);
/// How many turns may follow each other before the sockets are polled again.
const TURNS_A_POLL: u32 = 4;

pub(crate) enum Order {
    Accept(Accepted, Seat),
    /// The client has got through TLS.
    Serve(Stream, Seat),
    /// The pool is new, or has a new view.
    Refresh(Arc<Pool>),
    /// A move has changed the view. The mark is to be dropped once the requests named have ended.
    Adopt(Arc<Pool>, ringway_reshard::Drain, Mark),
    Tend(Arc<Pool>),
    Stop(Stop),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// Close each client as soon as it is owed nothing.
    WhenIdle,
    /// Also take no more requests from those that are never idle.
    Now,
}

pub(crate) type Orders = UnboundedSender<Order>;

/// What the connections share within a turn.
struct Turn {
    now: Instant,
    spare: Spare,
    stop: Option<Stop>,
}

struct Worker {
    orders: UnboundedReceiver<Order>,
    own_orders: Orders,
    wakeups: Wakeups,
    tokens: Vec<Token>,
    clients: Clients,
    links: Links,
    turn: Turn,
    tick: Pin<Box<Sleep>>,
    is_ticking: bool,
}

/// Starts a thread that runs until the process ends.
pub(crate) fn spawn() -> io::Result<Orders> {
    let mut builder = tokio::runtime::Builder::new_current_thread();
    let runtime = builder.enable_all().event_interval(TURNS_A_POLL).build()?;
    let (sender, orders) = unbounded_channel();
    let own_orders = sender.clone();
    // A spawned task is woken without a system call, which the one that is blocked on is not.
    let task = runtime.spawn(tokio::task::coop::unconstrained(async {
        let mut worker = Worker::new(orders, own_orders);
        poll_fn(|cx| worker.take_turn(cx)).await
    }));
    thread::Builder::new().name("worker".to_owned()).spawn(move || {
        // Only a panic ends it. A supervisor can restart a process, but not a thread.
        runtime.block_on(task).ok();
        std::process::abort()
    })?;
    Ok(sender)
}

impl Worker {
    fn new(orders: UnboundedReceiver<Order>, own_orders: Orders) -> Self {
        let wakeups = Wakeups::default();
        Self {
            orders,
            own_orders,
            tokens: Vec::new(),
            clients: Clients::new(wakeups.clone()),
            links: Links::new(wakeups.clone()),
            wakeups,
            turn: Turn { now: Instant::now(), spare: Spare::default(), stop: None },
            tick: Box::pin(tokio::time::sleep(TICK)),
            is_ticking: false,
        }
    }

    fn take_turn(&mut self, cx: &mut Context<'_>) -> Poll<()> {
        self.turn.now = Instant::now();
        while let Poll::Ready(Some(order)) = self.orders.poll_recv(cx) {
            self.obey(order);
        }
        self.wakeups.take(&mut self.tokens, cx.waker());
        for token in self.tokens.drain(..) {
            match token {
                Token::Link(id) => self.links.receive(id, &mut self.clients, &mut self.turn),
                Token::Client(id) => self.clients.wake(id),
            }
        }
        if self.is_ticking && self.tick.as_mut().poll(cx).is_ready() {
            self.check_deadlines();
        }
        self.clients.serve(&mut self.links, &mut self.turn);
        self.links.flush(&mut self.clients, &mut self.turn);

        if !self.is_ticking && (self.links.are_waiting() || self.clients.are_waiting()) {
            self.is_ticking = true;
            self.tick.as_mut().reset((self.turn.now + TICK).into());
            if self.tick.as_mut().poll(cx).is_ready() {
                cx.waker().wake_by_ref();
            }
        }
        if self.clients.have_work() {
            cx.waker().wake_by_ref();
        }
        Poll::Pending
    }

    fn obey(&mut self, order: Order) {
        match order {
            Order::Accept(accepted, seat) => arrival::greet(accepted, seat, &self.own_orders),
            Order::Serve(stream, seat) => {
                let view = self.links.current_view(&seat.pool, self.turn.now);
                self.clients.add(stream, seat, &view, self.turn.now);
            }
            Order::Refresh(pool) => drop(self.links.current_view(&pool, self.turn.now)),
            Order::Adopt(pool, drain, barrier) => {
                self.links.drain(&pool, drain, &barrier, self.turn.now);
                self.clients.wake_held();
            }
            Order::Tend(pool) => self.links.tend(&pool, self.turn.now),
            Order::Stop(stop) => {
                self.turn.stop = Some(stop);
                self.clients.wake_all();
            }
        }
    }

    fn check_deadlines(&mut self) {
        self.is_ticking = false;
        let has_overslept = self.turn.now > self.tick.deadline().into_std() + OVERSLEPT;
        self.links.check_deadlines(&mut self.clients, self.turn.now, has_overslept);
        self.clients.check_deadlines(self.turn.now);
    }
}
