//! A proxy: the real [`Member`] and the real [`Engine`], with modelled clients and sockets.

use std::cell::{Cell, RefCell};
use std::collections::{BTreeMap, BTreeSet};
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringway_reshard::{
    self as reshard, Adoption, Drain, Event, Journal, Listing, Member, Record, Report, Request,
};

use super::client::ClientSocket;
use super::executor::{MS, Process, Signal, now, sleep, spawn};
use super::history::Access;
use super::network::{FOR_EVER, TIMEOUT};
use super::pool::Pool;
use super::registry::{Change, Lease};
use super::servers::{SERVERS, placement};
use super::sockets::Sockets;
use crate::engine::{Action, Budget, Engine, Received, Sent};
use crate::routing::{self, Adopted, ClientPermit, View};
use crate::wire::redis::encode;
use crate::wire::{Rope, number};
use crate::{PoolSettings, lock};

const TICK: Duration = MS.saturating_mul(50);
const ANSWER_TIME: Duration = MS.saturating_mul(500);
/// No adoption has this number.
const LAST_BARRIER: u64 = u64::MAX;

pub(super) struct Proxy {
    pub(super) pool: Rc<Pool>,
    pub(super) process: Rc<Process>,
    pub(super) listing: Listing,
    pub(super) member: RefCell<Member>,
    pub(super) journal: Arc<Mutex<Journal>>,
    pub(super) lease: RefCell<Option<Arc<Lease>>>,
    pub(super) is_leaving: Cell<bool>,
    pub(super) changed: Signal,
    pub(super) served: Arc<routing::Pool>,
    pub(super) sockets: RefCell<Sockets>,
    /// For each node, how many of its failovers this has heard of.
    pub(super) generations: [Cell<usize>; SERVERS],
    engine: RefCell<Engine>,
    /// What each open client will be told: its entry in the history, or `None` for an error.
    clients: RefCell<BTreeMap<usize, Rc<Outcome>>>,
    /// Of the clients that make more than one request.
    pub(super) client_sockets: RefCell<BTreeMap<usize, Rc<ClientSocket>>>,
    passed_barriers: RefCell<BTreeSet<u64>>,
    is_ticking: Cell<bool>,
}

#[derive(Default)]
struct Outcome(Cell<Option<Option<usize>>>, Signal);

impl Proxy {
    pub(super) fn start(
        pool: &Rc<Pool>,
        process: Rc<Process>,
        listing: Listing,
        record: Record,
        lease: Option<Arc<Lease>>,
    ) {
        let mut settings = PoolSettings::plain(placement(record.serving(), &pool.setup));
        settings.timeout = Some(TIMEOUT);
        let served = Arc::new(routing::Pool::new(0, View::new(settings).expect("it has no TLS")));
        let (member, adoption) = Member::join(now(), record);
        let proxy = Rc::new(Self {
            pool: Rc::clone(pool),
            process,
            listing,
            member: member.into(),
            journal: Arc::default(),
            lease: lease.into(),
            is_leaving: false.into(),
            changed: Signal::default(),
            engine: Engine::new(Budget::new(1 << 30), served.started).into(),
            served,
            generations: std::array::from_fn(|place| pool.generation(place).into()),
            sockets: RefCell::default(),
            clients: RefCell::default(),
            client_sockets: RefCell::default(),
            passed_barriers: RefCell::default(),
            is_ticking: false.into(),
        });
        pool.proxies.borrow_mut().insert(proxy.listing.id.clone(), Rc::clone(&proxy));
        proxy.adopt(&adoption);
        proxy.spawn(Self::keep_time);
        if !pool.setup.kind.is_lone {
            proxy.spawn(Self::keep_alive);
        }
    }

    pub(super) fn spawn(self: &Rc<Self>, task: impl AsyncFnOnce(&Rc<Self>) + 'static) {
        let own = Rc::clone(self);
        spawn(Some(&self.process), async move { task(&own).await });
    }

    pub(super) fn takes_requests(&self) -> bool {
        !self.process.is_gone.get() && !self.is_leaving.get()
    }

    pub(super) fn record(&self) -> Record {
        self.member.borrow().record().clone()
    }

    pub(super) fn learn(self: &Rc<Self>, record: Record) {
        self.step(Event::Learned(record));
    }

    fn step(self: &Rc<Self>, event: Event) {
        let action = self.member.borrow_mut().step(now(), event);
        self.changed.notify();
        match action {
            Some(reshard::Action::Adopt(adoption)) => self.adopt(&adoption),
            Some(reshard::Action::Swap(after)) => {
                let change = Change::new(&self.record(), after.clone(), None);
                self.spawn(async |own| {
                    if let Ok(true) = own.pool.swap(&own.process, change).await {
                        own.learn(after);
                    }
                });
            }
            None => {}
        }
    }

    fn adopt(self: &Rc<Self>, &Adoption { number, gate, drain }: &Adoption) {
        let (record, setup) = (self.record(), &self.pool.setup);
        trace!("{} adopts {gate:?} at revision {}", self.listing.id, record.revision);
        self.served.adopt(Adopted {
            record: &record,
            gate,
            old: &placement(&record.layout.topology, setup),
            new: record.layout.moving.as_ref().map(|it| placement(&it.topology, setup)).as_ref(),
            member: &self.listing.id,
            journal: &self.journal,
            lease: self.lease.borrow().clone().map(|lease| lease as _),
        });
        self.follow_sentinels();
        self.tell(|engine| engine.adopt(&self.served, drain, number));
    }

    /// Returns whether all its requests have ended in time.
    pub(super) async fn drain(self: &Rc<Self>, time: Duration) -> bool {
        self.tell(|engine| engine.adopt(&self.served, Drain::All, LAST_BARRIER));
        self.changed.wait(time, || self.passed_barriers.borrow().contains(&LAST_BARRIER)).await
    }

    async fn keep_time(self: &Rc<Self>) {
        while self.changed.wait(FOR_EVER, || self.member.borrow().is_holding()).await {
            self.step(Event::Tick);
            sleep(TICK).await;
        }
    }

    pub(super) async fn answer(&self, request: &Request) -> Report {
        self.changed.wait(ANSWER_TIME, || self.member.borrow().can_answer(request)).await;
        self.changed.notify();
        let report = self.member.borrow_mut().answer(request, &mut lock(&self.journal));
        let report = Report { primaries: self.served.view().primaries(), ..report };
        trace!("{} reports {report:?}", self.listing.id);
        report
    }

    /// A client's request arrives after `delay`.
    pub(super) fn submit(self: &Rc<Self>, delay: Duration, key: usize, is_write: bool) {
        self.pool.history.requests.update(|count| count + 1);
        self.spawn(async move |own| {
            sleep(delay).await;
            own.serve(key, is_write).await;
        });
    }

    /// Returns whether the client got an answer that was no error. The server chooses what a write
    /// stores, and replies with the place of the request's entry in the history.
    pub(super) async fn serve(self: &Rc<Self>, key: usize, is_write: bool) -> bool {
        let is_by_member = self.pool.setup.is_written_by_member(key);
        let (key, outcome) = (format!("k{key}"), Rc::new(Outcome::default()));
        let request = match (self.pool.setup.kind.is_redis, is_write) {
            (true, true) if is_by_member => super::big_keys::draw_write(&key),
            (true, _) => encode([if is_write { "incr" } else { "get" }, &key]),
            (false, true) => format!("incr {key} 1\r\n").into(),
            (false, false) => format!("get {key}\r\n").into(),
        };
        self.tell(|engine| {
            let client = engine.accept(ClientPermit::take(&self.served));
            self.clients.borrow_mut().insert(client, Rc::clone(&outcome));
            engine.client_buffer(client).expect("a new client is read").extend_from_slice(&request);
            engine.client_received(client, Received::Bytes(request.len()));
        });
        outcome.1.wait(FOR_EVER, || outcome.0.get().is_some()).await;
        outcome.0.get().flatten().is_some()
    }

    /// Tells the engine of an event, and carries out all that comes of it.
    pub(super) fn tell(self: &Rc<Self>, event: impl FnOnce(&mut Engine)) {
        self.engine.borrow_mut().set_time(self.served.started + now());
        event(&mut self.engine.borrow_mut());
        self.act();
    }

    fn act(self: &Rc<Self>) {
        let (mut engine, mut drained) = (self.engine.borrow_mut(), Vec::new());
        while let Some(action) = engine.next_action() {
            match action {
                Action::ReadClient(client) => {
                    if let Some(socket) = self.client_sockets.borrow().get(&client) {
                        socket.be_read(client, &mut engine);
                    }
                }
                Action::WriteClient(client) => self.write_client(client, &mut engine),
                Action::CloseClient(client) | Action::CloseClientGracefully(client, _) => {
                    self.client_sockets.borrow_mut().remove(&client).inspect(|it| it.close());
                    self.conclude(client, None);
                }
                Action::Connect { connection, target, kill } => {
                    self.dial(connection, &target, kill)
                }
                Action::WriteNode { connection, reads_first } => {
                    self.write_node(connection, reads_first, &mut engine);
                }
                Action::Disconnect(connection) => self.disconnect(connection),
                Action::Abandon { connection, socket } => self.abandon(connection, socket),
                // To hear of it later all the same does no harm.
                Action::ForgetAbandoned(_) => {}
                Action::RefreshThreads(pool) => engine.refresh(&pool),
                Action::Drained(barrier) => drained.push(barrier),
                Action::AskThreads(client, query) => {
                    let lines = engine.query_clients(&query);
                    engine.threads_answered(client, lines);
                }
            }
        }
        if engine.needs_ticks() && !self.is_ticking.replace(true) {
            self.spawn(async |own| {
                let due = now() + TICK;
                sleep(TICK).await;
                own.is_ticking.set(false);
                own.tell(|engine| engine.tick(now() > due + TIMEOUT));
            });
        }
        drop(engine);
        for barrier in drained {
            self.passed_barriers.borrow_mut().insert(barrier);
            self.changed.notify();
            if barrier != LAST_BARRIER {
                self.step(Event::Drained(barrier));
            }
        }
    }

    fn write_client(&self, client: usize, engine: &mut Engine) {
        let Some(output) = engine.client_output(client) else { return };
        let reply = take_bytes(output);
        engine.client_sent(client, Sent { bytes: reply.len(), is_blocked: false });
        if let Some(socket) = self.client_sockets.borrow().get(&client) {
            return socket.deliver(&reply);
        }
        let entry = number(reply.strip_prefix(b":").unwrap_or(&reply).trim_ascii_end());
        if let Some(entry) = entry {
            if let Access::OnDeposed(place, generation) = self.pool.history.access(entry)
                && self.generations[place].get() > generation
                && self.served.view().backends.iter().any(|it| it.name == format!("s{place}"))
            {
                self.pool.history.note_breach(format!(
                    "{} passes on an answer of a primary that it knows to be deposed",
                    self.listing.id
                ));
            }
            self.pool.history.note_answered(entry);
            self.pool.history.answers.update(|count| count + 1);
        } else {
            trace!("{} replies {}", self.listing.id, reply.escape_ascii());
        }
        self.conclude(client, entry);
        if engine.client_buffer(client).is_some() {
            engine.client_received(client, Received::End);
        }
    }

    fn conclude(&self, client: usize, entry: Option<usize>) {
        if let Some(outcome) = self.clients.borrow_mut().remove(&client) {
            outcome.0.set(Some(entry));
            outcome.1.notify();
        }
    }
}

pub(super) fn take_bytes(rope: &mut Rope) -> Vec<u8> {
    std::mem::take(rope).to_bytes().into()
}
