//! What must hold before a move touches anything, and before it deletes anything.

use ringway_backend::{Protocol, Status, quoted_key};

use super::survey::{BIG_KEY_BYTES, Holdings};
use super::{Job, Links};
use crate::pool::Host;
use crate::{Error, Result, parallel};

const SOURCE_HEADROOM: u64 = 8 << 20;
pub(super) const EVICTED: &str =
    "evicted keys during the move; give it more memory, or accept evictions with --cache";

impl Job {
    pub(super) fn check_servers(&self) -> Result {
        for (host, status) in self.fleet.hosts.iter().zip(&self.fleet.statuses) {
            if status.is_clustered {
                return Err(host.blame(Error::failed("is in cluster mode, where the cluster moves keys itself; use redis-cli --cluster")));
            }
            if status.is_replica {
                return Err(host.blame(Error::failed(
                    "is a read-only replica; give the address of its master",
                )));
            }
        }
        Ok(())
    }

    pub(super) fn check_strays(&self, holdings: &[Holdings]) -> Result {
        let strays: u64 = holdings.iter().map(|held| held.strays).sum();
        let Some((host, key)) = self
            .fleet
            .hosts
            .iter()
            .zip(holdings)
            .find_map(|(host, held)| Some((host, held.first_stray.as_ref()?)))
        else {
            return Ok(());
        };
        let old = &self.options.labels[0];
        Err(host.blame(Error::failed(format!(
            "holds {}, which is not its key (strays in all: {strays}). A stray may be a stale or deleted value, and a move could revive it: \
             delete strays with `ringway audit {old} --delete-strays`, empty any new server, or set `key_prefix` if the keys are another pool's",
            quoted_key(key)
        ))))
    }

    pub(super) fn check_big_keys(&self, holdings: &[Holdings]) -> Result {
        let blocks =
            |place: usize| self.fleet.hosts[place].server.access().protocol == Protocol::Redis;
        match holdings
            .iter()
            .enumerate()
            .find_map(|(place, held)| held.big_keys.first().filter(|_| blocks(place)))
        {
            Some(big) if !self.options.allow_big_keys => Err(Error::failed(format!(
                "{} is a big key, of over {} MiB, and would block both its servers while it is copied; allow that with --allow-big-keys",
                quoted_key(big.key()),
                BIG_KEY_BYTES >> 20
            ))),
            _ => Ok(()),
        }
    }

    /// Keys cannot go to a dead node. That is borne only to finish a move during which it died.
    pub(super) fn check_abandoned(&self) -> Result {
        let dead = self.new.hosts.iter().zip(&self.fleet.of_new).find(|(_, place)| place.is_none());
        dead.map_or(Ok(()), |(host, _)| {
            Err(host.blame(Error::invalid("is abandoned, but its address is in the new topology; remove it, or give it another")))
        })
    }

    /// Catches the word that keys are on a new server, when it has none and the old one has some.
    pub(super) fn check_already_there(&self, holdings: &[Holdings]) -> Result {
        let has_keys = |host: &Host| {
            let mut link = host.connect("ringway-check")?;
            link.run(|connection| connection.start_scan(self.old.prefix()))?;
            let mut pages = std::iter::from_fn(|| link.next_page().transpose());
            pages.find(|page| !page.as_ref().is_ok_and(Vec::is_empty)).transpose()
        };
        let claimed = self
            .old
            .hosts
            .iter()
            .zip(&self.fleet.of_old)
            .filter(|_| self.options.already_there == Some(true));
        // An old server that does not answer is the usual case.
        let mut emptied =
            claimed.filter(|(_, place)| place.is_some_and(|place| holdings[place].keys == 0));
        emptied.find(|(host, _)| matches!(has_keys(host), Ok(Some(_)))).map_or(
            Ok(()),
            |(host, _)| {
                Err(host.blame(Error::failed(
                    "holds keys, and its new server holds none; use --copy, not --already-there",
                )))
            },
        )
    }

    /// Sources are deleted last, so a server needs room for its arrivals beside all that it has.
    /// A Redis source needs some too, since replies count against its limit.
    pub(super) fn check_room(&self, holdings: &[Holdings]) -> Result {
        for (place, (host, status)) in self.fleet.hosts.iter().zip(&self.fleet.statuses).enumerate()
        {
            let arriving: u64 = holdings
                .iter()
                .filter_map(|held| held.flows.get(&place))
                .map(|flow| flow.bytes)
                .sum();
            // Sizes are estimates, and hash tables grow in steps.
            let needed = arriving.saturating_sub(holdings[place].arrived_bytes) / 4 * 5;
            let leaving: u64 = holdings[place].flows.values().map(|flow| flow.bytes).sum();
            let is_redis = host.server.access().protocol == Protocol::Redis;
            let needed = needed + if is_redis { (2 * leaving).min(SOURCE_HEADROOM) } else { 0 };
            if let Some(free) =
                status.free_bytes.filter(|&free| free < needed && !self.options.cache)
            {
                return Err(host.blame(Error::failed(format!(
                    "has too little room: {free} bytes are free, and the move needs about {needed}; give it more memory, or accept evictions with --cache"
                ))));
            }
        }
        Ok(())
    }

    /// An older server rejects a newer one's `DUMP`, so each pair tries a real key.
    pub(super) fn check_formats(&self, holdings: &[Holdings]) -> Result {
        let spare_key = self.new.reserved_key("probe");
        let tried = parallel::try_map(holdings, |from, held| {
            let mut links = Links::new(&self.fleet.hosts, &self.connection_name);
            for (&to, flow) in &held.flows {
                let keys: Vec<_> = flow.samples.iter().map(Vec::as_slice).collect();
                let Some(item) = links
                    .to(from)?
                    .run(|source| source.export(&keys))?
                    .into_iter()
                    .flatten()
                    .next()
                else {
                    continue;
                };
                links.to(to)?.run(|destination| destination.probe(&spare_key, &item)).map_err(|error| {
                    error.and(format!("So it cannot take a DUMP from {:?}; if that one is newer, upgrade this one first", self.fleet.hosts[from].name))
                })?;
            }
            Ok(())
        });
        tried.map(drop)
    }

    pub(super) fn check_writers(&self, before: &[Status], after: &[Status]) -> Result {
        let Some(place) = (0..before.len()).find(|&place| {
            before[place].writes != after[place].writes && !self.options.ignore_writers
        }) else {
            return Ok(());
        };
        Err(self.fleet.hosts[place].blame(Error::failed(
            "is taking writes, so writers are still active; stop them, or pass --ignore-writers if they belong to another pool",
        )))
    }

    /// A server with an eviction policy answers OK while it drops other keys.
    pub(super) fn check_evictions(&self, before: &[Status], after: &[Status]) -> Result {
        let Some(place) = (0..before.len()).find(|&place| {
            before[place].evictions != after[place].evictions && !self.options.cache
        }) else {
            return Ok(());
        };
        Err(self.fleet.hosts[place].blame(Error::failed(EVICTED)))
    }
}
