//! A proxy's presence in etcd: its membership, its lease, and its watch on the record.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::{Duration, Instant};

use ringway_backend::lock;
use serde_json::{Value, json};
use tracing::{error, info, warn};

use super::gateway::number;
use super::{Etcd, Registry, head, stamp};
use crate::{Error, Listing, Record, Result, Roll};

const RETRY_PAUSE: Duration = Duration::from_millis(200);
const PREDECESSOR_CHECKS: usize = 20;
const FIRST_JOIN_TIME: Duration = Duration::from_secs(15);

/// The proxy, as its presence sees it.
pub trait Follower: Send + Sync {
    fn record(&self) -> Record;
    fn learn(&self, record: Record);
    /// It has joined again, under a new lease, and must route by `record` before it uses that.
    fn rejoin(&self, record: Record, lease: Arc<Lease>);
}

/// While it runs, nobody fences this proxy. Once etcd has let it go, it never runs again.
pub struct Lease {
    id: i64,
    term: Duration,
    /// By this machine's clock, counted from before the request, so it is never late.
    until: Mutex<Instant>,
}

pub struct Presence {
    pub etcd: Arc<Etcd>,
    listing: Listing,
    lease: Mutex<Arc<Lease>>,
    alarm: Mutex<Option<String>>,
    is_leaving: AtomicBool,
}

impl Lease {
    pub fn is_live(&self) -> bool {
        Instant::now() < *lock(&self.until)
    }

    /// Whether a renewal has been missed.
    pub fn is_fading(&self) -> bool {
        Instant::now() + self.term / 2 > *lock(&self.until)
    }
}

impl Presence {
    /// Joins the pool if its record `fits`. One that has none gets it from `topology`.
    pub fn join(
        etcd: Etcd,
        listing: Listing,
        topology: &str,
        fits: impl Fn(&Record) -> Result,
    ) -> Result<(Arc<Self>, Record)> {
        let give_up = Instant::now() + FIRST_JOIN_TIME;
        let (record, lease) = loop {
            let checked =
                etcd.find_record().and_then(|record| record.as_ref().map_or(Ok(()), &fits));
            match checked.and_then(|()| enrol(&etcd, &listing, Ok(topology))) {
                Err(Error::Unreachable(_)) if Instant::now() < give_up => {
                    thread::sleep(RETRY_PAUSE)
                }
                outcome => break outcome?,
            }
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
        lock(&self.alarm).clone()
    }

    /// Starts the threads that keep the proxy in the pool.
    pub fn keep_up(self: &Arc<Self>, follower: &Arc<dyn Follower>) {
        for task in [Self::keep_alive, Self::keep_watching, Self::remove_predecessors] {
            let (presence, follower) = (Arc::clone(self), Arc::clone(follower));
            thread::spawn(move || task(&presence, &*follower));
        }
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
    fn remove_predecessors(&self, _: &dyn Follower) {
        let own = &self.listing;
        let precedes =
            |it: &&Listing| it.id != own.id && (&it.host, &it.address) == (&own.host, &own.address);
        for _ in 0..PREDECESSOR_CHECKS {
            if let Ok(Some(Roll { record, members })) = self.etcd.find() {
                let Some(Listing { id, is_live, .. }) =
                    members.iter().filter(precedes).min_by_key(|it| it.is_live)
                else {
                    return;
                };
                if !is_live
                    && self.etcd.swap(&record, &record.bereaved(Some(id)), Some(id)) == Ok(true)
                {
                    continue;
                }
            }
            thread::sleep(self.lease().term / 4);
        }
    }

    fn renew(&self, follower: &dyn Follower) -> Result {
        let (lease, asked) = (self.lease(), Instant::now());
        let answer =
            self.etcd.gateway.call("lease/keepalive", &json!({ "ID": lease.id.to_string() }))?;
        // For a lease that has run out, etcd answers with no time to live.
        if let Ok(seconds @ 1..) = u64::try_from(number(&answer["result"]["TTL"])) {
            *lock(&lease.until) = asked + Duration::from_secs(seconds);
            return Ok(());
        }
        *lock(&lease.until) = asked;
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
        let (entries, revision) = self.etcd.range(json!({}), "revision")?;
        if self.alarm().is_none() && entries.get("revision") != Some(&stamp(&known).into_bytes()) {
            let found = if entries.is_empty() { None } else { self.etcd.find_record()? };
            match found.filter(|record| follows(record, &known)) {
                Some(record) => follower.learn(record),
                None => self.raise_alarm(&known),
            }
        }
        match self.alarm() {
            Some(alarm) => {
                let put = json!({ "success": [self.etcd.put("alarm", &alarm, 0)] });
                if self.etcd.range(json!({}), "alarm")?.0.is_empty() {
                    self.etcd.gateway.call("kv/txn", &put)?;
                }
                Err(Error::Failed(alarm))
            }
            None => Ok(revision),
        }
    }

    fn raise_alarm(&self, known: &Record) {
        let fingerprint =
            Record::parse(known.serving()).map(|it| it.fingerprint()).unwrap_or_default();
        let alarm = format!(
            "the record of pool {:?} has gone backwards, as after restoring etcd from a backup. Proxy {} had reached \
             epoch {} with fingerprint {fingerprint}, and keeps to that. Stop every proxy, delete the keys under {} \
             in etcd, and start them with that topology",
            self.etcd.pool,
            self.listing.id,
            known.epoch,
            self.etcd.prefix()
        );
        error!("{alarm}");
        *lock(&self.alarm) = Some(alarm);
    }

    /// A watch that is compacted, cancelled or broken just ends, and the record is read again.
    fn keep_watching(&self, follower: &dyn Follower) {
        while !self.is_leaving.load(Relaxed) {
            let watched = self.catch_up(follower).and_then(|revision| {
                let request = json!({ "key": self.etcd.key("record"), "start_revision": (revision + 1).to_string() });
                self.etcd.gateway.stream("watch", &json!({ "create_request": request }), |message| {
                    let last = message["events"].as_array().and_then(|events| events.last());
                    let is_followed = last.is_none_or(|event| self.follow(&event["kv"], follower).is_ok());
                    is_followed && message.is_object() && message["canceled"] != true
                })
            });
            thread::sleep(if watched.is_ok() { RETRY_PAUSE / 4 } else { RETRY_PAUSE });
        }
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
        *lock(&lease.until) = Instant::now();
        while let Some((before, after)) =
            farewell.filter(|_| Instant::now() < give_up).map(|it| it())
        {
            if self.etcd.swap(&before, &after, Some(&self.listing.id)) == Ok(true) {
                break;
            }
            self.catch_up(follower)?;
        }
        self.etcd.gateway.call("lease/revoke", &json!({ "ID": lease.id.to_string() })).map(drop)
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
    let (term, asked) = (Duration::from_millis(listing.lease_ms), Instant::now());
    let id = number(
        &etcd.gateway.call("lease/grant", &json!({ "TTL": term.as_secs().to_string() }))?["ID"],
    );
    let lease = Arc::new(Lease { id, term, until: Mutex::new(asked + term) });
    for attempt in 1.. {
        let found = etcd.find_record()?;
        let changes = vec![
            etcd.put(&format!("members/{}", listing.id), &json!(listing).to_string(), 0),
            etcd.put(&format!("live/{}", listing.id), "", id),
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
