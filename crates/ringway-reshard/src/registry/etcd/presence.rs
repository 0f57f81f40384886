//! A proxy's presence in etcd: its membership, its lease, and its watch on the record.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringway_backend::lock;
use serde_json::{Value, json};
use tracing::{error, info, warn};

use super::{Alarm, Etcd, Lease, Registry, head};
use crate::{Error, Listing, Record, Result, Snapshot};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
/// After an outage, how long the running proxies get to notice that etcd was restored from a backup.
const ALARM_TIME: Duration = Duration::from_secs(3);
const FIRST_JOIN_TIME: Duration = Duration::from_secs(15);

/// The proxy, as its presence sees it.
pub trait Follower: Send + Sync {
    fn record(&self) -> Record;
    fn learn(&self, record: Record);
    /// It has joined again, under a new lease, and must route by `record` before it uses that.
    fn rejoin(&self, record: Record, lease: Arc<Lease>);
    /// Its record is older than another proxy's, and it cannot learn that one. It must serve no more.
    fn halt(&self, cause: &Error);
}

pub struct Presence {
    pub etcd: Arc<Etcd>,
    listing: Listing,
    lease: Mutex<Arc<Lease>>,
    alarm: Mutex<Option<Alarm>>,
    is_leaving: AtomicBool,
}

impl Presence {
    /// Joins the pool if its record `fits`. One that has none gets it from `topology`.
    pub fn join(
        etcd: Etcd,
        listing: Listing,
        topology: &str,
        fits: impl Fn(&Record) -> Result,
    ) -> Result<(Arc<Self>, Record)> {
        let (give_up, mut was_down) = (Instant::now() + FIRST_JOIN_TIME, false);
        let (record, lease) = loop {
            let enrolled = etcd.find_record().and_then(|record| {
                record.as_ref().map_or(Ok(()), &fits)?;
                if std::mem::take(&mut was_down) && record.is_some() {
                    thread::sleep(ALARM_TIME);
                }
                enrol(&etcd, &listing, Ok(topology))
            });
            match enrolled {
                Err(Error::Unreachable(_)) if Instant::now() < give_up => was_down = true,
                outcome => break outcome?,
            }
            thread::sleep(RETRY_PAUSE);
        };
        let (etcd, lease) = (Arc::new(etcd), Mutex::new(lease));
        Ok((
            Arc::new(Self {
                etcd,
                listing,
                lease,
                alarm: Mutex::default(),
                is_leaving: false.into(),
            }),
            record,
        ))
    }

    pub fn lease(&self) -> Arc<Lease> {
        Arc::clone(&lock(&self.lease))
    }

    /// Why the record is no longer followed, if it is not.
    pub fn alarm(&self) -> Option<String> {
        lock(&self.alarm).as_ref().map(|alarm| alarm.message.clone())
    }

    /// Starts the threads that keep the proxy in the pool.
    pub fn keep_up(self: &Arc<Self>, follower: &Arc<dyn Follower>) {
        self.spawn(follower, |own, follower| own.keep_alive(&**follower));
        self.spawn(follower, Self::keep_watching);
        self.spawn(follower, |own, _| own.remove_predecessors());
    }

    fn spawn(
        self: &Arc<Self>,
        follower: &Arc<dyn Follower>,
        task: impl FnOnce(&Arc<Self>, &Arc<dyn Follower>) + Send + 'static,
    ) -> thread::JoinHandle<()> {
        let (presence, follower) = (Arc::clone(self), Arc::clone(follower));
        thread::spawn(move || task(&presence, &follower))
    }

    fn keep_alive(&self, follower: &dyn Follower) {
        let mut is_in_touch = true;
        while !self.is_leaving.load(Relaxed) {
            let outcome = self.renew(follower).and_then(|()| self.catch_up(follower));
            match (&outcome, std::mem::replace(&mut is_in_touch, outcome.is_ok())) {
                (Err(cause), true) => {
                    warn!(pool = self.etcd.pool, "{cause}; traffic carries on, and moves wait")
                }
                (Ok(_), false) => info!(pool = self.etcd.pool, "etcd answers again"),
                _ => {}
            }
            thread::sleep(if is_in_touch {
                (self.lease().term / 4).min(Duration::from_secs(2))
            } else {
                RETRY_PAUSE
            });
        }
    }

    /// This proxy holds such a member's admin port, so that one's process is gone. Its lease must
    /// run out all the same, in case two hosts have one name.
    fn remove_predecessors(&self) {
        let own = &self.listing;
        let precedes =
            |it: &&Listing| it.id != own.id && (&it.host, &it.address) == (&own.host, &own.address);
        while !self.is_leaving.load(Relaxed) {
            if let Ok(Some(Snapshot { record, members })) = self.etcd.find() {
                let Some(Listing { id, is_live, .. }) =
                    members.iter().filter(precedes).min_by_key(|it| it.is_live)
                else {
                    return;
                };
                if !is_live
                    && self
                        .etcd
                        .swap(&record, &record.having_lost(Some(id)), Some(id))
                        .is_ok_and(|is_done| is_done)
                {
                    continue;
                }
            }
            thread::sleep(self.lease().term / 4);
        }
    }

    fn renew(&self, follower: &dyn Follower) -> Result {
        if self.lease().renew(&self.etcd.gateway)? {
            return Ok(());
        }
        self.catch_up(follower)?;
        if !self.is_leaving.load(Relaxed) {
            warn!(pool = self.etcd.pool, "the lease has run out; joining again");
            let (record, lease) = enrol(&self.etcd, &self.listing, Err(&follower.record()))?;
            *lock(&self.lease) = Arc::clone(&lease);
            follower.rejoin(record, lease);
        }
        Ok(())
    }

    /// Reads the record if it has changed, and returns etcd's own revision from before that.
    fn catch_up(&self, follower: &dyn Follower) -> Result<i64> {
        // Known before the read began, so the read cannot rightly be older.
        let known = follower.record();
        let (entries, revision) = self.etcd.get(&["alarm", "revision"])?;
        let stored = Alarm::among(&entries);
        if let Some(stored) = stored.as_ref().filter(|it| it.outdates(&known)) {
            follower.halt(&stored.error());
        }
        if self.alarm().is_none() && entries.get("revision") != Some(&known.stamp().into_bytes()) {
            let found = if stored.is_some() { None } else { self.etcd.find_record()? };
            match found.filter(|record| follows(record, &known)) {
                Some(record) => follower.learn(record),
                None => {
                    let alarm = Alarm::new(&self.etcd.pool, &self.listing.id, &known);
                    error!("{}", alarm.message);
                    *lock(&self.alarm) = Some(alarm);
                }
            }
        }
        let Some(own) = lock(&self.alarm).clone() else { return Ok(revision) };
        if stored.is_none_or(|stored| own.is_later_than(&stored)) {
            let put = self.etcd.put("alarm", &json!(own).to_string(), 0);
            self.etcd.gateway.call("kv/txn", &json!({ "success": [put] }))?;
        }
        Err(own.error())
    }

    /// A watch that is compacted, cancelled or broken just ends, and the record is read again.
    /// One on a frozen endpoint does not end, so it is left behind when the calls go elsewhere.
    fn keep_watching(self: &Arc<Self>, follower: &Arc<dyn Follower>) {
        while !self.is_leaving.load(Relaxed) {
            let Ok(revision) = self.catch_up(&**follower) else {
                thread::sleep(RETRY_PAUSE);
                continue;
            };
            let endpoint = self.etcd.gateway.endpoint();
            let watch = self.spawn(follower, move |own, follower| own.watch(revision, &**follower));
            while !watch.is_finished() && self.etcd.gateway.endpoint() == endpoint {
                thread::sleep(RETRY_PAUSE / 2);
            }
        }
    }

    fn watch(&self, revision: i64, follower: &dyn Follower) {
        let request =
            json!({ "key": self.etcd.key("record"), "start_revision": (revision + 1).to_string() });
        let each = |message: &Value| {
            let last = message["events"].as_array().and_then(|events| events.last());
            let is_followed = last.is_none_or(|event| self.follow(&event["kv"], follower).is_ok());
            is_followed && message.is_object() && message["canceled"] != true
        };
        self.etcd.gateway.stream("watch", &json!({ "create_request": request }), each).ok();
    }

    fn follow(&self, pair: &Value, follower: &dyn Follower) -> Result {
        let known = follower.record();
        let seen = self
            .etcd
            .entry(pair)
            .and_then(|(_, bytes)| serde_json::from_slice::<Value>(&bytes).ok());
        match seen.filter(|seen| seen["id"] == known.id && seen["layout"] == head(&known)["layout"])
        {
            Some(mut seen) if self.alarm().is_none() => {
                seen["layout"] = json!(known.layout);
                Record::from_json(seen).map(|record| follower.learn(record))
            }
            _ => self.catch_up(follower).map(drop),
        }
    }

    /// `farewell` makes the record to leave with. Without it the proxy stays a member, a silent one.
    pub fn leave(
        &self,
        follower: &dyn Follower,
        farewell: Option<&dyn Fn() -> (Record, Record)>,
    ) -> Result {
        self.is_leaving.store(true, Relaxed);
        let (lease, give_up) = (self.lease(), Instant::now() + Duration::from_secs(5));
        lease.stop_using();
        while let Some((before, after)) =
            farewell.filter(|_| Instant::now() < give_up).map(|it| it())
        {
            if let Ok(true) = self.etcd.swap(&before, &after, Some(&self.listing.id)) {
                break;
            }
            self.catch_up(follower)?;
        }
        lease.revoke(&self.etcd.gateway)
    }
}

fn follows(record: &Record, known: &Record) -> bool {
    record.id == known.id && record.revision >= known.revision && record.epoch >= known.epoch
}

/// `origin` is the topology to make a record from at first, or later the record last known.
fn enrol(
    etcd: &Etcd,
    listing: &Listing,
    origin: Result<&str, &Record>,
) -> Result<(Record, Arc<Lease>)> {
    let lease = Arc::new(Lease::grant(&etcd.gateway, Duration::from_millis(listing.lease_ms))?);
    for attempt in 1.. {
        let found = etcd.find_record()?;
        let changes = vec![
            etcd.put(&format!("members/{}", listing.id), &json!(listing).to_string(), 0),
            etcd.put(&format!("live/{}", listing.id), "", lease.id),
        ];
        let record = match (&found, origin) {
            (None, Ok(topology)) => Record::new(topology.to_owned()),
            (Some(found), _) if origin.err().is_none_or(|known| follows(found, known)) => {
                found.next()
            }
            _ => return Err(Error::failed("the pool's record has gone backwards")),
        };
        if lease.is_fading() {
            break;
        } else if etcd.transact(found.as_ref(), &record, changes)? {
            return Ok((record, lease));
        }
        thread::sleep(Duration::from_millis(fastrand::u64(..(5 * attempt).min(500))));
    }
    Err(Error::Unreachable("too many proxies are joining at once".into()))
}
