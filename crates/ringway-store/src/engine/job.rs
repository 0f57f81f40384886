//! What every step of a move works from.

use std::collections::{BTreeSet, HashMap};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex};

use ringway_backend::{Db, Key, Protocol, SCRATCH, TRANSFER, lock, quoted_key_in};

use super::{Fleet, databases, flows};
use crate::error::Setting;
use crate::marker::Marker;
use crate::pool::{Pool, owners};
use crate::{Error, ErrorKind, Options, Result};

pub(crate) struct Job {
    pub(crate) old: Pool,
    pub(crate) new: Pool,
    pub(crate) fleet: Fleet,
    pub(crate) options: Options,
    pub(crate) writers: Writers,
    /// Whether a key on neither of its owners goes to its new one. Otherwise it stops the move.
    pub(crate) moves_strays: bool,
    pub(crate) marker: Marker,
    pub(crate) marker_key: Key,
    pub(crate) is_interrupted: Arc<AtomicBool>,
    /// For each host, whether keys may leave it, and whether any may arrive.
    roles: Vec<[AtomicBool; 2]>,
    /// Each source and destination between which keys may move.
    flows: Mutex<BTreeSet<(usize, usize)>>,
    warnings: Mutex<Vec<String>>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Writers {
    Stopped,
    /// They write through proxies, to the old owners until the switch and then to the new.
    Proxied,
}

/// The places among the hosts of a key's two owners. An abandoned owner has none.
#[derive(Clone, Copy)]
pub(crate) struct Owners {
    pub(crate) old: Option<usize>,
    pub(crate) new: Option<usize>,
}

impl Job {
    pub(crate) fn new(
        [old, new]: [Pool; 2],
        fleet: Fleet,
        writers: Writers,
        options: &Options,
    ) -> Result<Self> {
        for (host, status) in fleet.hosts.iter().zip(&fleet.statuses) {
            if status.is_clustered {
                return Err(host.blame(Error::failed("is in cluster mode, where the cluster moves keys itself; use redis-cli --cluster")));
            }
            if status.role.is_replica {
                return Err(host.blame(Error::failed(
                    "is a read-only replica; give the address of its master",
                )));
            }
        }
        let mut job = Self {
            marker: Marker::new([&old, &new], options),
            marker_key: Marker::key(&new),
            roles: fleet.hosts.iter().map(|_| Default::default()).collect(),
            old,
            new,
            fleet,
            options: options.clone(),
            writers,
            moves_strays: false,
            is_interrupted: Arc::default(),
            flows: Mutex::default(),
            warnings: Mutex::default(),
        };
        if writers == Writers::Proxied {
            job.marker.make_live();
            job.note_possible_flows();
        }
        Ok(job)
    }

    /// The same move and the same run of it, on other servers.
    pub(super) fn with_fleet(&self, fleet: Fleet) -> Result<Self> {
        let job =
            Self::new([self.old.clone(), self.new.clone()], fleet, self.writers, &self.options)?;
        self.flows().into_iter().for_each(|(from, to)| job.note_flow(from, to));
        let (marker, warnings) = (self.marker.clone(), Mutex::new(self.warnings()));
        Ok(Self { marker, warnings, is_interrupted: Arc::clone(&self.is_interrupted), ..job })
    }

    /// Whether every key stays on its server, as when only an address changes. No scan could then
    /// find anything to copy or to delete, and no stray could be revived.
    pub(crate) fn moves_nothing(&self) -> bool {
        let Fleet { hosts, of_old, of_new, .. } = &self.fleet;
        let is_kept = |place| of_old.contains(&Some(place)) && of_new.contains(&Some(place));
        self.writers == Writers::Proxied
            && self.old.topology().fingerprint() == self.new.topology().fingerprint()
            && self.old.databases() == self.new.databases()
            && of_old.iter().chain(of_new).all(Option::is_some)
            && (0..hosts.len()).all(is_kept)
            && self.flows().is_empty()
    }

    pub(crate) fn between(
        [old, new]: [Pool; 2],
        writers: Writers,
        options: &Options,
    ) -> Result<Self> {
        if let Some(key) = ["protocol", "key_prefix"]
            .iter()
            .find(|key| old.topology().option(key) != new.topology().option(key))
        {
            return Err(Error::invalid(format!(
                "the two topologies differ in `{key}`; make them agree"
            )));
        }
        let [old, new] = databases::reaching_all([old, new])?;
        let fleet = Fleet::of_two(&old, &new, options).map_err(|error| {
            let is_old = old.hosts.iter().any(|host| Some(&*host.name) == error.node());
            if error.kind() != ErrorKind::Unreachable || !is_old {
                return error;
            }
            error
                .suggest(". If it is gone for good, give up its keys with", Setting::Abandon)
                .then("; if the dead server is an old node's new server, give its address instead of the node's name")
        })?;
        Self::new([old, new], fleet, writers, options)
    }

    /// Under traffic, a key that no scan has seen can appear wherever the placements allow.
    fn note_possible_flows(&self) {
        let [old, new] = [(&self.old, &self.fleet.of_old), (&self.new, &self.fleet.of_new)].map(
            |(pool, places)| {
                let places = pool.hosts.iter().zip(places);
                places
                    .filter_map(|(host, place)| Some((&*host.name, (*place)?)))
                    .collect::<HashMap<_, _>>()
            },
        );
        let flows = flows::possible(&self.old.placement, &self.new.placement);
        let flows = flows.iter().map(|(from, to)| (from.as_str(), to.as_str()));
        for (from, to) in flows.chain(old.keys().map(|&name| (name, name))) {
            if let Some((&from, &to)) =
                old.get(from).zip(new.get(to)).filter(|(from, to)| from != to)
            {
                self.note_flow(from, to);
            }
        }
    }

    pub(crate) fn note_flow(&self, from: usize, to: usize) {
        self.roles[from][0].store(true, Relaxed);
        self.roles[to][1].store(true, Relaxed);
        lock(&self.flows).insert((from, to));
    }

    pub(crate) fn flows(&self) -> BTreeSet<(usize, usize)> {
        lock(&self.flows).clone()
    }

    pub(crate) fn is_source(&self, place: usize) -> bool {
        self.roles[place][0].load(Relaxed)
    }

    pub(crate) fn is_destination(&self, place: usize) -> bool {
        self.roles[place][1].load(Relaxed)
    }

    pub(crate) fn protocol(&self) -> Protocol {
        self.fleet.hosts.first().map_or(Protocol::Memory, |host| host.server.access().protocol)
    }

    /// A key for a message, with its database if there are several.
    pub(crate) fn quoted(&self, db: Db, key: &[u8]) -> String {
        quoted_key_in(key, self.fleet.hosts.first().and_then(|host| host.shown(db)))
    }

    pub(crate) fn with_owners(&self, keys: Vec<Key>) -> impl Iterator<Item = (Key, Owners)> {
        let nodes =
            owners(&self.old.placement, &keys).into_iter().zip(owners(&self.new.placement, &keys));
        keys.into_iter().zip(nodes.map(|(old, new)| Owners {
            old: old.and_then(|node| self.fleet.of_old[node]),
            new: new.and_then(|node| self.fleet.of_new[node]),
        }))
    }

    /// Those of the keys that have another server to go to.
    pub(super) fn moving(&self, keys: &[Key]) -> Vec<(Key, Owners)> {
        let moves = |owners: &Owners| owners.new.is_some() && owners.new != owners.old;
        self.with_owners(keys.to_vec()).filter(|(_, owners)| moves(owners)).collect()
    }

    /// A deadline before this, on that host's clock, may have come already for the key's copy.
    pub(crate) fn horizon(&self, place: usize) -> i64 {
        self.fleet.hosts[place].server.now() + self.deadline_slack()
    }

    /// How far two readings of one deadline may differ, in milliseconds.
    pub(crate) fn deadline_slack(&self) -> i64 {
        if self.protocol() == Protocol::Memcached { 3000 } else { 100 }
    }

    /// A key that no pool may use.
    pub(crate) fn spare_key(&self) -> Key {
        self.new.reserved_key("probe")
    }

    pub(super) fn transfer_key(&self) -> Key {
        self.new.reserved_key(TRANSFER)
    }

    pub(super) fn scratch_key(&self) -> Key {
        self.new.reserved_key(SCRATCH)
    }

    /// Notes, once, what went amiss at a host without stopping the move.
    pub(crate) fn warn(&self, place: usize, words: impl std::fmt::Display) {
        self.add_warning(format!("node {:?} {words}", self.fleet.hosts[place].name));
    }

    pub(crate) fn add_warning(&self, warning: String) {
        let mut warnings = lock(&self.warnings);
        if !warnings.contains(&warning) {
            warnings.push(warning);
        }
    }

    pub(crate) fn warnings(&self) -> Vec<String> {
        lock(&self.warnings).clone()
    }

    pub(crate) fn check_interrupted(&self) -> Result {
        if self.is_interrupted.load(Relaxed) { Err(Error::failed("interrupted")) } else { Ok(()) }
    }
}

impl Owners {
    pub(crate) fn leaves(self, place: usize) -> bool {
        self.old == Some(place) && self.new != self.old
    }

    pub(crate) fn arrives(self, place: usize) -> bool {
        self.new == Some(place) && self.new != self.old
    }

    /// The new owner of a key that is found elsewhere. One whose new owner is abandoned stays where
    /// it is, since it has no other copy.
    pub(crate) fn destination_from(self, place: usize) -> Option<usize> {
        self.new.filter(|&new| new != place)
    }
}
