//! The distinct servers of a move. A key moves when its server changes, not its node's name.

use std::collections::HashMap;

use ringway_backend::Status;

use crate::error::Setting;
use crate::pool::{Host, Pool};
use crate::{Error, Options, Result, parallel};

#[derive(Default)]
pub(crate) struct Fleet {
    pub(crate) hosts: Vec<Host>,
    /// As each host was when the fleet was gathered.
    pub(crate) statuses: Vec<Status>,
    /// For each node, its place among the hosts, or `None` if it is abandoned.
    pub(crate) of_old: Vec<Option<usize>>,
    pub(crate) of_new: Vec<Option<usize>>,
}

impl Fleet {
    pub(crate) fn of_one(pool: &Pool, abandoned: &[String]) -> Result<Self> {
        abandoned.iter().try_for_each(|name| check_named(pool, name))?;
        let living = pool
            .hosts
            .iter()
            .map(|host| Some(host).filter(|it| !abandoned.iter().any(|name| *name == *it.name)));
        let mut fleet = Self::default();
        fleet.of_new = fleet.join(pool, &living.collect::<Vec<_>>())?;
        let is_alive = |address| {
            pool.hosts
                .iter()
                .zip(&fleet.of_new)
                .any(|(it, place)| place.is_some() && it.server.address() == address)
        };
        let mut dead = pool.hosts.iter().zip(&fleet.of_new).filter(|(_, place)| place.is_none());
        if let Some((host, _)) = dead.find(|(host, _)| is_alive(host.server.address())) {
            return Err(host.blame(Error::invalid("is on a server that answers for another node, so it is not dead; do not abandon it")));
        }
        fleet.of_old = fleet.of_new.clone();
        Ok(fleet)
    }

    pub(crate) fn of_two(old: &Pool, new: &Pool, options: &Options) -> Result<Self> {
        let mut dead = Vec::new();
        for name in &options.abandoned {
            // A new node that has an old one's name goes by its address.
            let hosts = old.hosts.iter().chain(&new.hosts);
            let named = hosts.filter(|host| *name == *host.name);
            let found =
                named.chain(new.hosts.iter().filter(|host| name == host.server.address())).next();
            match found {
                Some(host) => dead.push(host.server.address()),
                None => check_named(old, name)?,
            }
        }
        let mut fleet = Self::default();
        let living = new
            .hosts
            .iter()
            .map(|host| Some(host).filter(|host| !dead.contains(&host.server.address())));
        fleet.of_new = fleet.join(new, &living.collect::<Vec<_>>())?;
        // Old nodes may share a server, as in some twemproxy pools. A move is the way out of that.
        check_distinct(new, &fleet.of_new)?;

        let namesakes = new
            .hosts
            .iter()
            .zip(fleet.of_new.clone())
            .filter_map(|(host, place)| Some((&*host.name, (host, place?))));
        let namesakes: HashMap<_, _> = namesakes.collect();
        let holders = old.hosts.iter().map(|host| match namesakes.get(&*host.name) {
            _ if options.abandons(host) => None,
            Some(&(namesake, _)) if options.already_there == Some(true) => Some(namesake),
            _ => Some(host),
        });
        fleet.of_old = fleet.join(old, &holders.collect::<Vec<_>>())?;
        for (host, place) in
            old.hosts.iter().zip(&fleet.of_old).filter(|_| options.already_there.is_none())
        {
            let has_moved =
                |(_, new_place): &&(_, usize)| place.is_some_and(|place| place != *new_place);
            if let Some((namesake, _)) = namesakes.get(&*host.name).filter(has_moved) {
                let address = namesake.server.address();
                let error = Error::invalid(format!(
                    "is on another server or database in the new topology, at {address}"
                ))
                .suggest("; have its keys copied there with", Setting::Copy)
                .suggest(", or say that they are already there with", Setting::AlreadyThere);
                return Err(host.blame(error));
            }
        }
        Ok(fleet)
    }

    /// Adds the servers of one topology that are not known yet, and returns each host's place.
    fn join(&mut self, pool: &Pool, hosts: &[Option<&Host>]) -> Result<Vec<Option<usize>>> {
        let statuses = parallel::try_map(hosts, |_, host| host.map(Host::status).transpose())?;
        let mut places = Vec::new();
        for (host, status) in hosts.iter().zip(statuses) {
            let Some((host, status)) = host.zip(status) else {
                places.push(None);
                continue;
            };
            let place = self.place_of(pool, host, &status)?.unwrap_or_else(|| {
                self.hosts.push(host.clone());
                self.statuses.push(status);
                self.hosts.len() - 1
            });
            places.push(Some(place));
        }
        Ok(places)
    }

    /// The host that has this database of the same server as the one at `place`, if any is.
    pub(crate) fn sibling(&self, place: usize, db: i64) -> Option<usize> {
        let has_db = |place: usize| self.hosts[place].owns(db);
        let server = |place: usize| self.statuses[place].id.rsplit_once('/').map(|(run, _)| run);
        [place]
            .into_iter()
            .chain(0..self.hosts.len())
            .find(|&it| has_db(it) && server(it) == server(place))
    }

    fn place_of(&self, pool: &Pool, host: &Host, status: &Status) -> Result<Option<usize>> {
        for (place, (known, known_status)) in self.hosts.iter().zip(&self.statuses).enumerate() {
            if host.is_same_server(status, known, known_status, &pool.reserved_key("probe:"))? {
                return Ok(Some(place));
            }
        }
        Ok(None)
    }
}

pub(crate) fn check_distinct(pool: &Pool, places: &[Option<usize>]) -> Result {
    let mut first_at = HashMap::new();
    for (host, place) in pool.hosts.iter().zip(places) {
        if let Some(first) = place.and_then(|place| first_at.insert(place, &host.name)) {
            return Err(Error::failed(format!(
                "nodes {first:?} and {:?} are one server; give each a server or a database of its own",
                host.name
            )));
        }
    }
    Ok(())
}

fn check_named(pool: &Pool, name: &str) -> Result {
    if pool.hosts.iter().all(|host| *host.name != *name) {
        // For its error, which suggests the nearest name.
        pool.topology().clone().remove_node(name)?;
    }
    Ok(())
}
