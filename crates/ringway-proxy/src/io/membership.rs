//! One pool's membership: it follows the record, and answers the copier. Its calls may block.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Condvar, Mutex, MutexGuard, PoisonError, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ringway::{Node, Placement};
use ringway_backend::Protocol;
use ringway_reshard::{
    Action, Adoption, Drain, Error, Event, Follower, Gate, Journal, Layout, Lease, Member,
    MemberStatus, Phase, Presence, Progress, Record, Registry, Report, Request, Result,
    StateOfPool, Swap, end_unread_feeds,
};
use tracing::{error, info, warn};

use super::sentinels;
use super::worker::{Command, Commands, Countdown};
use crate::routing::{self, Adopted, Pool};
use crate::{PoolSettings, lock};

const TICK: Duration = Duration::from_millis(5);
const KEEP_ALIVE_EVERY: Duration = Duration::from_secs(1);
/// How long a copier's question waits for this proxy to be able to confirm.
const ANSWER_TIME: Duration = Duration::from_millis(500);
const HAND_OVER_TIME: Duration = Duration::from_secs(3);
const PROGRESS_LIFE: Duration = Duration::from_secs(2);
/// A running copier is heard from four times a second.
const COPIER_SILENCE: Duration = Duration::from_millis(350);
const LISTEN_EVERY: Duration = Duration::from_millis(25);

pub(super) enum Keeper {
    File(StateOfPool),
    Etcd(Arc<Presence>),
}

pub(crate) struct Membership {
    pub(crate) id: String,
    keeper: Keeper,
    own: Weak<Self>,
    pool: Arc<Pool>,
    workers: Vec<Commands>,
    state: Mutex<State>,
    changed: Condvar,
    journal: Arc<Mutex<Journal>>,
    /// Apart from the state, since a worker must never wait for one to be built.
    placed: Mutex<Placed>,
    progress: Mutex<Option<(Instant, (Progress, f64))>>,
    copier_heard_at: Mutex<Instant>,
    has_left: AtomicBool,
}

struct State {
    member: Member,
    placed: Placed,
    lease: Option<Arc<Lease>>,
}

/// A layout, built for lookups.
#[derive(Clone)]
struct Placed {
    layout: Arc<Layout>,
    old: Placement,
    new: Option<Placement>,
}

impl Membership {
    /// The pool must not be serving yet.
    pub(super) fn start(
        id: String,
        keeper: Keeper,
        record: Record,
        pool: &Arc<Pool>,
        workers: &[Commands],
    ) -> Result<Arc<Self>> {
        let placed = Placed::new(&record.layout, &pool.view().settings, &[])?;
        let (member, adoption) = Member::join(pool.started.elapsed(), record);
        let lease =
            if let Keeper::Etcd(presence) = &keeper { Some(presence.lease()) } else { None };
        let membership = Arc::new_cyclic(|own| Self {
            id,
            keeper,
            own: own.clone(),
            pool: Arc::clone(pool),
            workers: workers.to_vec(),
            state: Mutex::new(State { member, placed: placed.clone(), lease }),
            changed: Condvar::new(),
            journal: Arc::default(),
            placed: Mutex::new(placed),
            progress: Mutex::default(),
            copier_heard_at: Mutex::new(Instant::now()),
            has_left: false.into(),
        });
        membership.adopt(lock(&membership.state), &adoption);
        membership.spawn(Self::keep_time);
        if pool.view().settings.access.protocol == Protocol::Redis {
            membership.spawn(Self::keep_watching_copier);
        }
        if let Keeper::Etcd(presence) = &membership.keeper {
            presence.keep_up(&(Arc::clone(&membership) as Arc<dyn Follower>));
            membership.spawn(Self::keep_connections_alive);
        }
        Ok(membership)
    }

    fn spawn(&self, task: impl FnOnce(&Self) + Send + 'static) {
        let own = self.own.upgrade().expect("it is being used");
        thread::spawn(move || task(&own));
    }

    fn step(&self, mut state: MutexGuard<'_, State>, event: Event) {
        let action = state.member.step(self.pool.started.elapsed(), event);
        self.changed.notify_all();
        match action {
            Some(Action::Adopt(adoption)) => self.adopt(state, &adoption),
            Some(Action::Swap(after)) => {
                let before = state.member.record().clone();
                self.spawn(move |own| own.release(&before, after));
            }
            None => {}
        }
    }

    fn adopt(&self, state: MutexGuard<'_, State>, adoption: &Adoption) {
        let (record, Placed { old, new, .. }) = (state.member.record(), &state.placed);
        self.pool.adopt(Adopted {
            record,
            gate: adoption.gate,
            old,
            new: new.as_ref(),
            member: &self.id,
            journal: &self.journal,
            lease: state.lease.clone().map(|lease| lease as _),
        });
        sentinels::follow(&self.pool, &self.pool.view(), &self.workers);
        let (own, number) = (self.own.clone(), adoption.number);
        self.drain(adoption.drain, move || {
            own.upgrade().inspect(|own| own.step(lock(&own.state), Event::Drained(number)));
        });
        let (phase, epoch) = (record.phase.name(), record.epoch);
        drop(state);
        match adoption.gate {
            Gate::Refuse => error!(
                pool = self.pool.name,
                "cannot learn whether the move was committed, so requests for moving keys fail"
            ),
            _ => info!(pool = self.pool.name, epoch, "the pool is {phase}"),
        }
    }

    /// Calls `then` when every worker has the pool's view, and the requests named have ended.
    fn drain(&self, drain: Drain, then: impl Fn() + Send + Sync + 'static) {
        let countdown = Countdown::new(self.workers.len(), then);
        let command = || Command::Adopt(Arc::clone(&self.pool), drain, Arc::clone(&countdown));
        self.workers.iter().for_each(|worker| drop(worker.send(command())));
    }

    fn place(&self, record: &Record) -> Result<Placed> {
        let mut placed = lock(&self.placed);
        if placed.layout != record.layout {
            *placed = Placed::new(&record.layout, &self.pool.view().settings, &placed.built())?;
        }
        Ok(placed.clone())
    }

    /// Returns `false` if the record cannot be followed. It is then never confirmed.
    fn follow(&self, record: Record) -> bool {
        let placed = match self.place(&record) {
            Ok(placed) => placed,
            Err(cause) => {
                error!(pool = self.pool.name, "cannot follow the record: {cause}");
                return false;
            }
        };
        let mut state = lock(&self.state);
        if record.revision > state.member.record().revision {
            state.placed = placed;
        }
        self.step(state, Event::Learned(record));
        true
    }

    fn keep_time(&self) {
        loop {
            let holding =
                self.changed.wait_while(lock(&self.state), |state| !state.member.is_holding());
            self.step(holding.unwrap_or_else(PoisonError::into_inner), Event::Tick);
            thread::sleep(TICK);
        }
    }

    fn keep_watching_copier(&self) {
        let is_silent = || lock(&self.copier_heard_at).elapsed() > COPIER_SILENCE;
        loop {
            let has_no_copier = |state: &mut State| state.member.record().copier.is_none();
            drop(self.changed.wait_while(lock(&self.state), has_no_copier));
            thread::sleep(LISTEN_EVERY);
            if !is_silent() {
                continue;
            }
            let (record, old) = {
                let state = lock(&self.state);
                (state.member.record().clone(), state.placed.old.clone())
            };
            let primaries = self.pool.view().primaries();
            let plain = old.topology().nodes().iter().filter_map(Node::address);
            let addresses: Vec<_> = plain.chain(primaries.iter().map(|it| it.1.as_str())).collect();
            // With no feed left, only a copier that is heard from can open another.
            if !end_unread_feeds(&record, &addresses, &self.pool.view().settings.access, is_silent)
            {
                while is_silent() && self.record().copier.is_some() {
                    thread::sleep(LISTEN_EVERY);
                }
            }
        }
    }

    fn keep_connections_alive(&self) {
        while !self.has_left.load(Relaxed) {
            self.workers
                .iter()
                .for_each(|worker| drop(worker.send(Command::KeepAlive(Arc::clone(&self.pool)))));
            thread::sleep(KEEP_ALIVE_EVERY);
        }
    }

    fn release(&self, before: &Record, after: Record) {
        let swapped = match &self.keeper {
            Keeper::File(file) => file.swap(before, &after, None),
            Keeper::Etcd(presence) if presence.alarm().is_some() => return,
            Keeper::Etcd(presence) => presence.etcd.swap(before, &after, None),
        };
        match swapped {
            Ok(true) => {
                warn!(
                    pool = self.pool.name,
                    "the hold on requests for moving keys took too long, so it is called off"
                );
                self.follow(after);
            }
            Ok(false) => {}
            Err(cause) => warn!(
                pool = self.pool.name,
                "cannot call off the hold on requests for moving keys: {cause}"
            ),
        }
    }

    fn file(&self) -> Result<&StateOfPool> {
        match &self.keeper {
            Keeper::File(file) => Ok(file),
            Keeper::Etcd(_) => Err(Error::Invalid(
                "keeps its record in etcd; give --etcd and --pool, not --admin".into(),
            )),
        }
    }

    pub(crate) fn read(&self) -> Result<(&str, Record)> {
        Ok((&self.id, self.file()?.read()?.record))
    }

    pub(crate) fn swap(&self, Swap { revision, record }: Swap) -> Result<bool> {
        let (file, before) = (self.file()?, self.read()?.1);
        // What is stored must be fit to start from.
        self.place(&Record::from_json(serde_json::json!(record))?)?;
        let is_next = before.revision == revision && record.revision == revision + 1;
        Ok(is_next && file.swap(&before, &record, None)? && self.follow(record))
    }

    pub(crate) fn answer(&self, request: &Request) -> Result<Report> {
        if let Some(alarm) = self.alarm() {
            return Err(Error::Failed(format!("says that {alarm}")));
        }
        *lock(&self.copier_heard_at) = Instant::now();
        let mut state = self.wait_until(ANSWER_TIME, |member| member.can_answer(request));
        let mut journal = lock(&self.journal);
        if state.member.record().phase.keeps_journals() {
            journal.scripts.extend(lock(&self.pool.scripts).hand_over(request.received.is_none()));
        }
        let mut report = state.member.answer(request, &mut journal);
        report.primaries = self.pool.view().primaries();
        let (record, placed) = (state.member.record(), &state.placed);
        if let Some(new) = placed.new.as_ref().filter(|_| record.phase.keeps_journals()) {
            report.objection = self.pool.ties.objection(&placed.old, new, record.term);
        }
        self.changed.notify_all();
        Ok(report)
    }

    fn wait_until(&self, most: Duration, holds: impl Fn(&Member) -> bool) -> MutexGuard<'_, State> {
        let waited =
            self.changed.wait_timeout_while(lock(&self.state), most, |state| !holds(&state.member));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(crate) fn note_progress(&self, progress: (Progress, f64)) {
        *lock(&self.copier_heard_at) = Instant::now();
        *lock(&self.progress) = Some((Instant::now(), progress));
    }

    pub(crate) fn status(&self) -> MemberStatus {
        let (state, progress) = (lock(&self.state), lock(&self.progress).clone());
        let Record { revision, epoch, phase, .. } = *state.member.record();
        let is_current =
            |(at, _): &(Instant, _)| at.elapsed() < PROGRESS_LIFE && phase != Phase::Idle;
        MemberStatus {
            revision,
            is_settled: state.member.is_settled(),
            epoch,
            phase,
            fingerprint: self.pool.view().settings.placement.topology().fingerprint(),
            progress: progress.filter(is_current).map(|(_, progress)| progress),
            worst_wait_ms: Some(self.pool.worst_wait().as_secs_f64() * 1e3),
        }
    }

    pub(crate) fn alarm(&self) -> Option<String> {
        if let Keeper::Etcd(presence) = &self.keeper { presence.alarm() } else { None }
    }

    /// For a proxy that takes no more requests. It leaves only if none of them can still land.
    pub(crate) fn leave(&self) {
        let Keeper::Etcd(presence) = &self.keeper else { return };
        let (sender, ended) = std::sync::mpsc::channel::<()>();
        self.drain(Drain::All, move || sender.send(()).unwrap_or_default());
        let is_drained = ended.recv_timeout(ANSWER_TIME).is_ok();
        self.has_left.store(true, Relaxed);
        let is_done = |member: &Member| {
            member.record().copier.is_none() || member.has_handed_over(&lock(&self.journal))
        };
        drop(self.wait_until(HAND_OVER_TIME, is_done));
        let farewell = || {
            let member = &lock(&self.state).member;
            (member.record().clone(), member.farewell(&lock(&self.journal)))
        };
        if let Err(cause) = presence.leave(self, is_drained.then_some(&farewell)) {
            warn!(
                pool = self.pool.name,
                "this proxy stays in the record as a silent member: {cause}"
            );
        }
    }
}

impl Follower for Membership {
    fn record(&self) -> Record {
        lock(&self.state).member.record().clone()
    }

    fn learn(&self, record: Record) {
        self.follow(record);
    }

    fn halt(&self, cause: &Error) {
        error!(
            pool = self.pool.name,
            "stopping, to avoid sending requests to nodes that no longer own the keys: {cause}"
        );
        std::process::exit(1);
    }

    fn rejoin(&self, record: Record, lease: Arc<Lease>) {
        if self.follow(record) {
            let mut state = lock(&self.state);
            state.lease = Some(Arc::clone(&lease));
            self.pool.replace_lease(lease);
        }
    }
}

impl Placed {
    /// `built` are placements to use again, after the text of their topologies.
    fn new(
        layout: &Arc<Layout>,
        settings: &PoolSettings,
        built: &[(&str, &Placement)],
    ) -> Result<Self> {
        let place = |text: &str| {
            if let Some((_, placement)) = built.iter().find(|(known, _)| *known == text) {
                return Ok(Placement::clone(placement));
            }
            settings.place(text).map_err(Error::Invalid)
        };
        let (old, moving) = (place(&layout.topology)?, layout.moving.as_ref());
        if moving.is_some_and(|moving| moving.fates.len() != old.topology().nodes().len()) {
            return Err(Error::Failed("the pool's record is damaged".into()));
        }
        let new = moving.map(|moving| place(&moving.topology)).transpose()?;
        Ok(Self { layout: Arc::clone(layout), old, new })
    }

    fn built(&self) -> Vec<(&str, &Placement)> {
        let new =
            self.layout.moving.as_ref().map(|moving| &*moving.topology).zip(self.new.as_ref());
        new.into_iter().chain([(&*self.layout.topology, &self.old)]).collect()
    }
}

impl routing::Lease for Lease {
    fn is_live(&self) -> bool {
        Self::is_live(self)
    }

    fn is_fading(&self) -> bool {
        Self::is_fading(self)
    }
}
