//! How a proxy joins, keeps its lease, follows the record and leaves.

use std::rc::Rc;
use std::sync::Arc;
use std::time::Duration;

use super::executor::{MS, Process, SECOND, now, sleep, spawn, up_to};
use super::network::Leg;
use super::pool::Pool;
use super::proxy::Proxy;
use super::registry::{Change, Lease};
use crate::engine::Stop;
use crate::lock;
use ringway_reshard::{Listing, Record, Result};

const RETRY_PAUSE: Duration = MS.saturating_mul(200);
const DRAIN_TIME: Duration = MS.saturating_mul(500);
const HAND_OVER_TIME: Duration = SECOND.saturating_mul(3);

impl Pool {
    fn listing(&self, process: &Process, address: String) -> Listing {
        let lease_ms = if self.setup.kind.is_lone { 0 } else { self.setup.lease.as_millis() };
        let (id, host) = (process.name.clone(), String::new());
        Listing { id, address, host, lease_ms: lease_ms as u64, is_live: true }
    }

    fn grant(&self, asked: Duration) -> Arc<Lease> {
        let (expires, trusted_until) = (now() + self.setup.lease, asked + self.setup.lease);
        Arc::new(Lease {
            term: self.setup.lease,
            expires: expires.into(),
            trusted_until: trusted_until.into(),
        })
    }

    /// These are members from the start, which spares a large pool a swap for each.
    pub(super) fn start_first_proxies(self: &Rc<Self>) {
        for _ in 0..self.setup.proxies {
            let process = self.new_process("proxy");
            let listing = self.listing(&process, format!("{}:admin", process.name));
            let lease = (!self.setup.kind.is_lone).then(|| self.grant(now()));
            let enrolment = (listing.clone(), lease.clone());
            self.registry.borrow_mut().members.insert(listing.id.clone(), enrolment);
            let record = self.registry.borrow().record.clone();
            Proxy::start(self, process, listing, record, lease);
        }
    }

    /// Starts a proxy in the place of `predecessor`, or at a new address.
    pub(super) fn start_proxy(self: &Rc<Self>, predecessor: Option<&Listing>) {
        let (pool, process) = (Rc::clone(self), self.new_process("proxy"));
        let address = predecessor.map(|it| it.address.clone());
        let listing = self.listing(&process, address.unwrap_or(format!("{}:admin", process.name)));
        if let Some(Listing { id, .. }) = predecessor.filter(|_| self.setup.kind.is_lone) {
            let before = self.registry.borrow().record.clone();
            let (after, joiner) = (before.having_lost(Some(id)), Some((listing.clone(), None)));
            self.apply(
                &process,
                Change { joiner, ..Change::new(&before, after.clone(), Some(id)) },
            );
            return Proxy::start(self, process, listing, after, None);
        }
        spawn(None, async move {
            loop {
                if let Ok((record, lease)) = pool.enrol(&process, &listing).await {
                    return Proxy::start(&pool, process, listing, record, Some(lease));
                }
                sleep(RETRY_PAUSE).await;
            }
        });
    }

    async fn enrol(
        self: &Rc<Self>,
        process: &Rc<Process>,
        listing: &Listing,
    ) -> Result<(Record, Arc<Lease>)> {
        let asked = now();
        let lease = self.call_registry(process, Leg::Other, move |pool| pool.grant(asked)).await?;
        loop {
            let snapshot = self.read(process).await?;
            let is_predecessor =
                |it: &&Listing| !it.is_live && it.id != listing.id && it.address == listing.address;
            let predecessor = snapshot.members.iter().find(is_predecessor).map(|it| &*it.id);
            let after = predecessor
                .map_or_else(|| snapshot.record.next(), |it| snapshot.record.having_lost(Some(it)));
            let joiner = Some((listing.clone(), Some(Arc::clone(&lease))));
            let change =
                Change { joiner, ..Change::new(&snapshot.record, after.clone(), predecessor) };
            if self.swap(process, change).await? {
                return Ok((after, lease));
            }
            sleep(up_to(5 * MS)).await;
        }
    }
}

impl Proxy {
    pub(super) async fn keep_alive(self: &Rc<Self>) {
        let period = (self.pool.setup.lease / 4).min(2 * SECOND);
        sleep(up_to(period)).await;
        while !self.is_leaving.get() {
            let is_in_touch = self.renew().await.is_ok() && self.catch_up().await.is_ok();
            sleep(if is_in_touch { period } else { RETRY_PAUSE }).await;
        }
    }

    async fn renew(self: &Rc<Self>) -> Result {
        let lease = self.lease.borrow().clone().expect("a member of etcd has a lease");
        let (asked, term, granted) = (now(), self.pool.setup.lease, Arc::clone(&lease));
        let renew = move |pool: &Rc<Pool>| {
            pool.registry.borrow_mut().load.keep_alives += 1;
            let mut expires = lock(&granted.expires);
            (now() < *expires).then(|| *expires = now() + term)
        };
        if self.pool.call_registry(&self.process, Leg::Other, renew).await?.is_some() {
            *lock(&lease.trusted_until) = asked + term;
        } else if !self.is_leaving.get() {
            trace!("{} finds that its lease has run out", self.listing.id);
            let (record, lease) = self.pool.enrol(&self.process, &self.listing).await?;
            self.learn(record);
            self.lease.replace(Some(Arc::clone(&lease)));
            self.served.replace_lease(lease);
        }
        self.tell(|engine| engine.keep_alive(&self.served));
        Ok(())
    }

    async fn catch_up(self: &Rc<Self>) -> Result {
        let known = self.member.borrow().record().revision;
        let read_revision = |pool: &Rc<Pool>| {
            pool.registry.borrow_mut().load.reads += 1;
            pool.registry.borrow().record.revision
        };
        if self.pool.call_registry(&self.process, Leg::Other, read_revision).await? != known {
            let read_record = |pool: &Rc<Pool>| {
                pool.registry.borrow_mut().load.reads += 1;
                pool.registry.borrow().record.clone()
            };
            self.learn(self.pool.call_registry(&self.process, Leg::Other, read_record).await?);
        }
        Ok(())
    }

    /// etcd sends word of a swap after `delay`. The word leaves out the layout.
    pub(super) fn watch(self: &Rc<Self>, delay: Duration, record: Record) {
        self.spawn(async move |own| {
            sleep(delay).await;
            own.pool.network.travel(Leg::Watch).await;
            if own.member.borrow().record().layout == record.layout {
                own.learn(record);
            } else {
                own.catch_up().await.ok();
            }
        });
    }

    /// One that cannot drain, or cannot reach etcd, stays a member, a silent one.
    pub(super) async fn leave(self: &Rc<Self>) -> Result {
        self.is_leaving.set(true);
        self.tell(|engine| engine.stop(Stop::Now));
        let is_drained = self.drain(DRAIN_TIME).await;
        let is_done = || {
            let member = self.member.borrow();
            member.record().copier.is_none() || member.has_handed_over(&lock(&self.journal))
        };
        self.changed.wait(up_to(HAND_OVER_TIME), is_done).await;
        for _ in (0..5).filter(|_| is_drained) {
            let farewell = self.member.borrow().farewell(&lock(&self.journal));
            let change = Change::new(&self.record(), farewell, Some(&self.listing.id));
            if let Ok(true) = self.pool.swap(&self.process, change).await {
                break;
            }
            self.catch_up().await?;
        }
        Ok(())
    }
}
