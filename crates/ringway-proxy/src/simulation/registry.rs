//! The record and its members: in etcd, or in a lone proxy's state file.

use std::collections::BTreeMap;
use std::rc::Rc;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use super::executor::{Call, MS, Process, now, sleep};
use super::network::{Leg, TIMEOUT};
use super::pool::Pool;
use crate::{lock, routing};
use ringway_reshard::{Error, Listing, Phase, Record, Result, Snapshot};

/// For a swap to reach the disks.
const SYNC_TIME: Duration = MS.saturating_mul(2);
/// For etcd to send one watcher an event, which it does for one after another.
const EVENT_TIME: Duration = Duration::from_micros(20);

pub(super) struct Registry {
    pub(super) record: Record,
    pub(super) members: BTreeMap<String, Enrolment>,
    pub(super) load: Load,
}

/// A lone proxy has no lease.
pub(super) type Enrolment = (Listing, Option<Arc<Lease>>);

pub(super) struct Lease {
    pub(super) term: Duration,
    /// As etcd counts it.
    pub(super) expires: Mutex<Duration>,
    /// As its proxy does, from before it asked.
    pub(super) trusted_until: Mutex<Duration>,
}

impl routing::Lease for Lease {
    fn is_live(&self) -> bool {
        now() < *lock(&self.trusted_until)
    }

    fn is_fading(&self) -> bool {
        now() + self.term / 2 > *lock(&self.trusted_until)
    }
}

#[derive(Clone, Copy, Default)]
pub(super) struct Load {
    pub(super) transactions: u64,
    pub(super) lost_transactions: u64,
    pub(super) reads: u64,
    pub(super) watch_events: u64,
    pub(super) keep_alives: u64,
}

pub(super) struct Change {
    pub(super) before: Record,
    pub(super) after: Record,
    pub(super) leaver: Option<String>,
    pub(super) joiner: Option<Enrolment>,
}

impl Registry {
    pub(super) fn new(topology: String) -> Self {
        let mut record = Record::new(topology);
        record.id = "pool".into();
        Self { record, members: BTreeMap::new(), load: Load::default() }
    }

    pub(super) fn snapshot(&self) -> Snapshot {
        let listing = |(listing, lease): &Enrolment| Listing {
            is_live: lease.as_ref().is_none_or(|lease| now() < *lock(&lease.expires)),
            ..listing.clone()
        };
        Snapshot {
            record: self.record.clone(),
            members: self.members.values().map(listing).collect(),
        }
    }
}

impl Change {
    pub(super) fn new(before: &Record, after: Record, leaver: Option<&str>) -> Self {
        Self { before: before.clone(), after, leaver: leaver.map(str::to_owned), joiner: None }
    }
}

impl Pool {
    /// After an error, `request` may have been carried out, or may yet be.
    pub(super) async fn call_registry<T: 'static>(
        self: &Rc<Self>,
        caller: &Rc<Process>,
        leg: Leg,
        request: impl FnOnce(&Rc<Self>) -> T + 'static,
    ) -> Result<T> {
        let unreachable = || Error::Unreachable("the registry does not answer".into());
        // A state file is reached through its proxy, and so freezes and crashes with it.
        let keeper = match self.setup.kind.is_lone {
            true => Some(Rc::clone(&self.any_proxy().ok_or_else(unreachable)?.process)),
            false => None,
        };
        let fails_at_once = leg == Leg::Swap && self.network.take_delay(Leg::Verdict);
        let (pool, is_cut_off) = (Rc::clone(self), keeper.is_none() && caller.is_cut_off());
        let call = Call::start(keeper.as_ref(), async move {
            if is_cut_off {
                std::future::pending::<()>().await;
            }
            pool.network.travel(leg).await;
            if leg == Leg::Swap {
                sleep(SYNC_TIME).await;
            }
            let answer = request(&pool);
            pool.network.travel(Leg::Other).await;
            answer
        });
        let timeout = if fails_at_once { Duration::ZERO } else { TIMEOUT };
        call.within(timeout).await.ok_or_else(unreachable)
    }

    pub(super) async fn read(self: &Rc<Self>, caller: &Rc<Process>) -> Result<Snapshot> {
        let read = |pool: &Rc<Self>| {
            let registry = &mut *pool.registry.borrow_mut();
            registry.load.reads += 1;
            registry.snapshot()
        };
        self.call_registry(caller, Leg::Other, read).await
    }

    pub(super) async fn swap(
        self: &Rc<Self>,
        caller: &Rc<Process>,
        change: Change,
    ) -> Result<bool> {
        let swapper = Rc::clone(caller);
        self.call_registry(caller, Leg::Swap, move |pool| pool.apply(&swapper, change)).await
    }

    pub(super) fn apply(&self, swapper: &Process, change: Change) -> bool {
        let Change { before, mut after, leaver, joiner } = change;
        let mut registry = self.registry.borrow_mut();
        registry.load.transactions += 1;
        if registry.record.stamp() != before.stamp() {
            trace!("{} loses its swap of revision {}", swapper.name, before.revision);
            registry.load.lost_transactions += 1;
            return false;
        }
        after.revision = registry.record.revision + 1;
        registry.record = after.clone();
        registry.members.retain(|id, _| Some(id) != leaver.as_ref());
        registry.members.extend(joiner.map(|it| (it.0.id.clone(), it)));
        trace!(
            "{} swaps in revision {}: {:?} on {}, term {}, {} losses, members {:?}",
            swapper.name,
            after.revision,
            after.phase,
            after.serving(),
            after.term,
            after.losses,
            registry.members.keys()
        );
        drop(registry);
        if before.phase != after.phase {
            self.inspect_owners(after.serving());
            self.inspect_waiters(after.serving());
        }
        if [before.phase, after.phase].contains(&Phase::Idle) {
            self.inspect_for_strays(after.serving());
        }
        self.announce(&after);
        true
    }

    fn announce(&self, record: &Record) {
        let proxies = self.proxies.borrow();
        for (place, proxy) in proxies.values().filter(|it| !it.process.is_gone.get()).enumerate() {
            if self.setup.kind.is_lone {
                proxy.learn(record.clone());
            } else if !proxy.process.is_cut_off() {
                self.registry.borrow_mut().load.watch_events += 1;
                proxy.watch(EVENT_TIME * place as u32, record.clone());
            }
        }
    }
}
