use std::sync::Mutex;
use std::time::{Duration, Instant, SystemTime};

use ringway_backend::lock;
use serde_json::json;

use super::gateway::{Gateway, number};
use crate::Result;

/// While it runs, nobody fences this proxy. Once etcd has let it go, it never runs again.
pub struct Lease {
    pub(super) id: i64,
    pub(super) term: Duration,
    /// From before the last renewal was asked for, so that it is never late. `None` once it is over.
    since: Mutex<Option<Moment>>,
}

/// The steady clock stops while the machine is suspended, and the other can be set back.
#[derive(Clone, Copy)]
struct Moment(Instant, SystemTime);

impl Moment {
    fn now() -> Self {
        Self(Instant::now(), SystemTime::now())
    }

    fn elapsed(self) -> Duration {
        self.0.elapsed().max(self.1.elapsed().unwrap_or_default())
    }
}

impl Lease {
    pub(super) fn grant(gateway: &Gateway, term: Duration) -> Result<Self> {
        let since = Mutex::new(Some(Moment::now()));
        let answer = gateway.call("lease/grant", &json!({ "TTL": term.as_secs().to_string() }))?;
        Ok(Self { id: number(&answer["ID"]), term, since })
    }

    /// Returns whether it still ran.
    pub(super) fn renew(&self, gateway: &Gateway) -> Result<bool> {
        let asked = Moment::now();
        let answer = gateway.call("lease/keepalive", &json!({ "ID": self.id.to_string() }))?;
        // For a lease that has run out, etcd answers with no time to live.
        let is_renewed = number(&answer["result"]["TTL"]) > 0;
        let mut since = lock(&self.since);
        *since = since.and(Some(asked)).filter(|_| is_renewed);
        Ok(is_renewed)
    }

    pub(super) fn stop_using(&self) {
        *lock(&self.since) = None;
    }

    pub(super) fn revoke(&self, gateway: &Gateway) -> Result {
        gateway.call("lease/revoke", &json!({ "ID": self.id.to_string() })).map(drop)
    }

    pub fn is_live(&self) -> bool {
        lock(&self.since).is_some_and(|since| since.elapsed() < self.term)
    }

    /// Whether a renewal has been missed.
    pub fn is_fading(&self) -> bool {
        lock(&self.since).is_none_or(|since| since.elapsed() > self.term / 2)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_runs_out_while_the_machine_is_suspended() {
        let term = Duration::from_secs(600);
        let lease = |asleep| {
            let since = Moment(Instant::now(), SystemTime::now() - asleep);
            Lease { id: 1, term, since: Mutex::new(Some(since)) }
        };
        assert_eq!([Duration::ZERO, term].map(|it| lease(it).is_live()), [true, false]);
    }
}
