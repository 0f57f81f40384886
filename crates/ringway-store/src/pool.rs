//! A topology's nodes, as servers to talk to.

use std::sync::Arc;
use std::time::Duration;

use ringway::{Node, Placement, Topology};
use ringway_backend::{Access, Db, Key, Op, Protocol, RESERVED, Server, Status, nonce};

use crate::link::Link;
use crate::{Error, Result, StoredKey};

/// A server, and the node that errors name it by.
#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) name: Arc<str>,
    pub(crate) server: Arc<Server>,
    /// How many of its databases are the pool's.
    pub(crate) databases: Db,
}

#[derive(Clone)]
pub(crate) struct Pool {
    pub(crate) placement: Placement,
    /// One for each node, in the topology's order.
    pub(crate) hosts: Vec<Host>,
}

impl Pool {
    pub(crate) fn of(topology: &Topology, timeout: Duration) -> Result<Self> {
        Self::new(topology, &Access::read(topology, timeout).map_err(Error::from_backend)?, &[])
    }

    /// Nodes that are among `known` keep their servers, and with them any values in memory.
    pub(crate) fn new(topology: &Topology, access: &Access, known: &[Host]) -> Result<Self> {
        let known: std::collections::HashMap<_, _> =
            known.iter().map(|host| (&*host.name, host)).collect();
        let host = |node: &Node| match (known.get(node.name()), node.location(), access.protocol) {
            (Some(&host), ..) => Ok(host.clone()),
            (_, _, Protocol::Memory) => Ok(Host::new(node.name(), node.name(), access)),
            (_, Some(address), _) => Ok(Host::new(node.name(), address, access)),
            (_, None, _) => {
                Err(Error::invalid(format!("node {:?} has no address; add one", node.name())))
            }
        };
        let pool = Self {
            placement: Placement::new(topology)?,
            hosts: topology.nodes().iter().map(host).collect::<Result<_>>()?,
        };
        let databases = if access.protocol == Protocol::Redis { pool.databases() } else { 1 };
        Ok(pool.reaching(databases))
    }

    /// How many databases its topology owns.
    pub(crate) fn databases(&self) -> Db {
        self.topology().option("databases").and_then(|it| it.parse().ok()).unwrap_or(1)
    }

    /// Has every scan and every move cover this many.
    pub(crate) fn reaching(mut self, databases: Db) -> Self {
        self.hosts.iter_mut().for_each(|host| host.databases = databases);
        self
    }

    pub(crate) fn topology(&self) -> &Topology {
        self.placement.topology()
    }

    /// Only keys that start with this belong to the pool.
    pub(crate) fn prefix(&self) -> &[u8] {
        self.topology().option("key_prefix").unwrap_or_default().as_bytes()
    }

    /// A key of Ringway's own, within the prefix so that a user confined to that may write it.
    pub(crate) fn reserved_key(&self, name: &str) -> Key {
        [self.prefix(), RESERVED.as_bytes(), name.as_bytes()].concat()
    }
}

/// The place of each key's owner among the nodes.
pub(crate) fn owners<K: AsRef<[u8]>>(
    placement: &Placement,
    keys: impl IntoIterator<Item = K>,
) -> Vec<Option<usize>> {
    placement
        .locate_many(keys)
        .into_iter()
        .map(|owner| placement.topology().nodes().element_offset(owner?))
        .collect()
}

pub(crate) fn slices(keys: &[Key]) -> Vec<&[u8]> {
    keys.iter().map(Vec::as_slice).collect()
}

impl Host {
    pub(crate) fn new(name: &str, address: &str, access: &Access) -> Self {
        Self { name: name.into(), server: Arc::new(Server::new(address, access)), databases: 1 }
    }

    /// Whether the database that the server knows by this number is the pool's.
    pub(crate) fn owns(&self, number: i64) -> bool {
        (0..self.databases.into()).contains(&(number - self.server.access().db))
    }

    /// A database as reports give it: not at all, if it is the only one.
    pub(crate) fn shown(&self, db: Db) -> Option<Db> {
        (self.databases > 1).then_some(db)
    }

    pub(crate) fn stored_key(&self, db: Db, key: Key, bytes: u64) -> StoredKey {
        StoredKey { key, database: self.shown(db), node: Arc::clone(&self.name), bytes }
    }

    /// `name` is what the server calls the connection.
    pub(crate) fn connect(&self, name: &str) -> Result<Link> {
        let connection =
            self.server.connect(name).map_err(|error| self.blame(Error::from_backend(error)))?;
        Ok(Link::new(self.clone(), connection))
    }

    /// On a new connection.
    pub(crate) fn status(&self) -> Result<Status> {
        self.connect("ringway-check")?.run(|connection| connection.status())
    }

    pub(crate) fn blame(&self, error: Error) -> Error {
        error.of_node(&self.name, self.server.address())
    }

    /// Whether two hosts are one database of one server, whatever their addresses.
    pub(crate) fn is_same_server(
        &self,
        status: &Status,
        other: &Self,
        other_status: &Status,
        spare_key: &[u8],
    ) -> Result<bool> {
        if status.id != other_status.id
            || status.is_id_unique
            || self.server.address() == other.server.address()
        {
            return Ok(status.id == other_status.id);
        }
        // Only a value written through one and read through the other can tell.
        let key = [spare_key, nonce().as_bytes()].concat();
        let (mut own, mut others) =
            (self.connect("ringway-probe")?, other.connect("ringway-probe")?);
        own.run(|own| own.execute(&[Op::Set(&key, b"", Some(Duration::from_secs(60)))], false))?;
        let (is_there, is_here) =
            (others.get(&key)?.is_some(), own.run(|own| own.discard(&[(&key, 0)]))? == 1);
        if is_here {
            Ok(is_there)
        } else {
            Err(self.blame(Error::failed(
                "lost a test key at once, so Ringway cannot check whether it is the same server \
                 as another node",
            )))
        }
    }
}
