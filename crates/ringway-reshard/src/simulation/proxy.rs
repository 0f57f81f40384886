//! A proxy: the real [`Member`], with its requests and its links to the servers.

use std::cell::{Cell, RefCell};
use std::collections::BTreeMap;
use std::rc::Rc;
use std::time::Duration;

use super::executor::{MS, Process, Signal, below, now, one_in, sleep, spawn};
use super::history::Access;
use super::network::{FOR_EVER, Leg, TIMEOUT};
use super::pool::Pool;
use super::registry::{Change, Lease};
use super::servers::{Connection, SERVERS, Server, owner, servers_of};
use crate::protocol::rule::Rule;
use crate::{
    Action, Adoption, Drain, Event, Gate, Journal, Listing, Member, Record, Report, Request,
};

const TICK: Duration = MS.saturating_mul(50);
const ANSWER_TIME: Duration = MS.saturating_mul(500);

pub(super) struct Proxy {
    pub(super) pool: Rc<Pool>,
    pub(super) process: Rc<Process>,
    pub(super) listing: Listing,
    pub(super) member: RefCell<Member>,
    pub(super) journal: RefCell<Journal>,
    pub(super) lease: RefCell<Option<Rc<Lease>>>,
    pub(super) is_leaving: Cell<bool>,
    pub(super) changed: Signal,
    gate: Cell<Gate>,
    links: RefCell<[Option<Rc<Connection>>; SERVERS]>,
    /// The requests in flight, and whether a drain of tracked requests waits for each.
    pub(super) flights: RefCell<BTreeMap<usize, bool>>,
    /// Each adoption's number, and the flights that it waits for.
    barriers: RefCell<Vec<(u64, Vec<usize>)>>,
}

impl Proxy {
    pub(super) fn start(
        pool: &Rc<Pool>,
        process: Rc<Process>,
        listing: Listing,
        record: Record,
        lease: Option<Rc<Lease>>,
    ) {
        let (member, adoption) = Member::join(now(), record);
        let proxy = Rc::new(Self {
            pool: Rc::clone(pool),
            process,
            listing,
            member: member.into(),
            journal: RefCell::default(),
            lease: lease.into(),
            is_leaving: false.into(),
            changed: Signal::default(),
            gate: Gate::Open.into(),
            links: RefCell::default(),
            flights: RefCell::default(),
            barriers: RefCell::default(),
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
            Some(Action::Adopt(adoption)) => self.adopt(&adoption),
            Some(Action::Swap(after)) => {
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
        trace!("{} adopts {gate:?} at revision {}", self.listing.id, self.record().revision);
        self.gate.set(gate);
        if gate == Gate::Open {
            self.journal.take();
        }
        let mut awaited = Vec::new();
        for (&flight, is_marked) in self.flights.borrow_mut().iter_mut() {
            *is_marked |= drain == Drain::All;
            awaited.extend((*is_marked && drain != Drain::Nothing).then_some(flight));
        }
        self.barriers.borrow_mut().push((number, awaited));
        self.pass_barriers();
        self.tend_links();
    }

    fn pass_barriers(self: &Rc<Self>) {
        for (number, awaited) in self.barriers.take() {
            if awaited.iter().all(|flight| !self.flights.borrow().contains_key(flight)) {
                self.step(Event::Drained(number));
            } else {
                self.barriers.borrow_mut().push((number, awaited));
            }
        }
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
        let report = self.member.borrow_mut().answer(request, &mut self.journal.borrow_mut());
        trace!(
            "{} reports revision {}, settled: {}, hand-over {}: {:?}",
            self.listing.id,
            report.revision,
            report.is_settled,
            report.hand_overs,
            report.journal.keys
        );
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

    /// Returns whether the client got an answer that was no error.
    pub(super) async fn serve(self: &Rc<Self>, key: usize, is_write: bool) -> bool {
        self.changed.wait(FOR_EVER, || self.gate_of(key) != Gate::Hold).await;
        let gate = self.gate_of(key);
        if gate == Gate::Refuse || self.is_leaving.get() {
            return false;
        }
        let note_if = |is_time: bool| {
            if is_time && is_write && gate == Gate::Track {
                self.journal.borrow_mut().note(vec![key as u8]);
            }
        };
        let flight = self.pool.next_serial();
        self.flights.borrow_mut().insert(flight, gate == Gate::Track);
        note_if(!Rule::NoteWritesWhenTheyEnd.holds());
        let is_answered = self.forward(key, is_write).await.is_some();
        note_if(Rule::NoteWritesWhenTheyEnd.holds());
        self.flights.borrow_mut().remove(&flight);
        self.pass_barriers();
        self.changed.notify();
        is_answered
    }

    fn gate_of(&self, key: usize) -> Gate {
        let member = self.member.borrow();
        let layout = &member.record().layout;
        match &layout.moving {
            Some(new) if owner(&new.topology, key) != owner(&layout.topology, key) => {
                self.gate.get()
            }
            _ => Gate::Open,
        }
    }

    /// Returns only once a write can no longer land.
    async fn forward(self: &Rc<Self>, key: usize, is_write: bool) -> Option<()> {
        let place = owner(self.member.borrow().record().serving(), key);
        let (link, own, pool) = (self.link(place).await?, Rc::clone(self), &self.pool);
        let request = move |server: &mut Server| {
            let access = if is_write {
                let value = (!one_in(4)).then(|| own.pool.next_serial());
                server.write(key, value, below(2) < own.pool.setup.reported_writes);
                Access::Write(value)
            } else {
                Access::Read(server.values[key])
            };
            trace!("s{place} serves {}: k{key} {access:?}", own.listing.id);
            own.pool.history.note(key, access)
        };
        let call = link.send(pool, if is_write { Leg::Write } else { Leg::Other }, request);
        if let Some(reply) = call.within(TIMEOUT).await {
            pool.history.note_answered(reply?);
            pool.history.answers.update(|count| count + 1);
            return Some(());
        }
        trace!("{} gives up on k{key}", self.listing.id);
        self.links.borrow_mut()[place].take_if(|it| Rc::ptr_eq(it, &link));
        if is_write && pool.setup.kind.is_redis && one_in(2) {
            pool.network.travel(Leg::Dial).await;
            link.is_open.set(false);
        } else if is_write {
            call.within(FOR_EVER).await;
        }
        None
    }

    fn open_link(&self, server: usize) -> Option<Rc<Connection>> {
        self.links.borrow()[server].clone().filter(|link| link.is_open.get())
    }

    async fn link(&self, server: usize) -> Option<Rc<Connection>> {
        if let Some(link) = self.open_link(server) {
            return Some(link);
        }
        let lease = self.lease.borrow().clone();
        let name = self.member.borrow().record().member_connection(&self.listing.id);
        let link =
            Connection::dial(&self.pool, &self.process, server, name).within(TIMEOUT).await?;
        let is_unleased = lease.is_some_and(|lease| now() >= lease.trusted_until.get());
        if is_unleased && Rule::CheckLeaseAfterConnecting.holds() {
            return None;
        }
        self.links.borrow_mut()[server] = Some(Rc::clone(&link));
        Some(link)
    }

    /// Opens the links that the record may call for, and drops the rest.
    pub(super) fn tend_links(self: &Rc<Self>) {
        let member = self.member.borrow();
        let record = member.record();
        let arriving = record.layout.moving.as_ref().filter(|_| self.gate.get() != Gate::Open);
        let topologies = [record.serving(), arriving.map_or("", |it| &it.topology)];
        for server in 0..SERVERS {
            if !topologies.into_iter().flat_map(servers_of).any(|it| it == server) {
                self.links.borrow_mut()[server] = None;
            } else if self.open_link(server).is_none() {
                self.spawn(async move |own| drop(own.link(server).await));
            }
        }
    }
}
