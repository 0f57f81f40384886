//! What a proxy is told to do.

use std::num::NonZeroUsize;
use std::path::PathBuf;
use std::time::Duration;

use ringway::{Group, Placement};
use ringway_backend::{Access, Endpoint, Protocol};
use ringway_reshard::{EtcdAccess, Record};
use subtle::ConstantTimeEq;

use crate::{Identity, Listen, MemoryLimit};

/// How long connecting may take in a pool that has no time-out.
pub const CONNECT_TIME: Duration = Duration::from_secs(10);

pub const SLOW_REQUEST: Duration = Duration::from_millis(10);

pub struct Settings {
    pub pools: Vec<PoolSettings>,
    pub admin: Option<Admin>,
    /// Where to serve twemproxy's statistics.
    pub stats: Option<Listen>,
    /// Where the pools' records are kept. Without one, none can be resharded.
    pub keeping: Option<Keeping>,
    /// For the buffers of all clients and nodes.
    pub max_memory: MemoryLimit,
}

pub enum Keeping {
    File(PathBuf),
    Etcd(EtcdSettings),
}

#[derive(Clone)]
pub struct EtcdSettings {
    pub access: EtcdAccess,
    /// The admin port as others reach it, if not as it is bound.
    pub advertise: Option<String>,
    pub lease: Duration,
}

pub struct Admin {
    pub listen: Listen,
    pub token: Option<Secret>,
}

#[derive(Clone)]
pub struct PoolSettings {
    pub name: String,
    pub listen: Listen,
    pub placement: Placement,
    /// twemproxy's `distribution: random`, under which no key has an owner.
    pub is_random: bool,
    /// Its time-out is that of connecting.
    pub access: Access,
    /// The longest that a node may stay silent while it owes a reply.
    pub timeout: Option<Duration>,
    /// How many connections each thread spreads its clients over, for each node.
    pub connections_per_node: NonZeroUsize,
    pub preconnect: bool,
    pub ejection: Option<Ejection>,
    pub allows_flush: bool,
    pub max_clients: Option<NonZeroUsize>,
    pub client_password: Option<Secret>,
    pub client_tls: Option<Identity>,
    /// A request that takes this long goes into the slow log.
    pub slow_request: Duration,
    /// Whether operators are shown no key.
    pub hides_keys: bool,
}

#[derive(Clone, Copy)]
pub struct Ejection {
    /// How many failures in a row eject a node.
    pub failure_limit: u32,
    pub retry_after: Duration,
}

/// It can be compared, in constant time, but not printed.
#[derive(Clone)]
pub struct Secret(String);

impl Secret {
    pub fn new(text: String) -> Self {
        Self(text)
    }

    pub(crate) fn matches(&self, guess: &[u8]) -> bool {
        self.0.as_bytes().ct_eq(guess).into()
    }
}

impl Settings {
    /// Finds what is wrong, given that each pool has passed its own check.
    pub fn check(&self) -> Result<(), String> {
        for (index, pool) in self.pools.iter().enumerate() {
            if let Some(other) = self.pools[..index].iter().find(|it| it.listen.meets(&pool.listen))
            {
                return Err(format!(
                    "pools {:?} and {:?} both listen on {}; give each its own address",
                    other.name, pool.name, pool.listen
                ));
            }
        }
        if let Some(Keeping::Etcd(EtcdSettings { advertise: None, .. })) = self.keeping
            && !self.admin.as_ref().is_some_and(|admin| admin.listen.names_a_host())
        {
            return Err("other hosts cannot reach the admin port by the address in --admin; add \
                 --advertise HOST:PORT"
                .into());
        }
        match &self.admin {
            Some(Admin { listen, token: None }) if !listen.is_local() => Err(format!(
                "the admin port {listen} is not on loopback, so it needs a token; add --admin-token-file or --admin-token-env"
            )),
            _ => Ok(()),
        }
    }
}

impl PoolSettings {
    #[cfg(any(test, feature = "fuzzing", feature = "simulation"))]
    pub(crate) fn plain(placement: Placement) -> Self {
        Self {
            name: "default".to_owned(),
            listen: "0".parse().expect("it is a port"),
            access: Access::read(placement.topology(), CONNECT_TIME).expect("it has a protocol"),
            placement,
            is_random: false,
            timeout: None,
            connections_per_node: NonZeroUsize::MIN,
            preconnect: false,
            ejection: None,
            allows_flush: true,
            max_clients: None,
            client_password: None,
            client_tls: None,
            slow_request: SLOW_REQUEST,
            hides_keys: false,
        }
    }

    /// Finds what is wrong short of opening a socket.
    pub fn check(&self) -> Result<(), String> {
        self.check_nodes(&self.placement)?;
        let mut all = self.access.tls.iter().chain(&self.access.sentinels.tls);
        all.try_for_each(|tls| ringway_backend::tls::client_config(tls).map(drop))
    }

    /// Builds a topology from the pool's record, if these settings can serve it.
    pub(crate) fn place(&self, text: &str) -> Result<Placement, String> {
        let topology = Record::parse(text).map_err(|error| error.to_string())?;
        if let Some(key) = Record::other_pool(&topology, self.placement.topology()) {
            return Err(format!(
                "the pool's record and the proxy's file differ in `{key}`; make the file agree, or check the pool's name"
            ));
        }
        if let Some(node) = topology.nodes().iter().find(|node| node.location().is_none()) {
            let name = node.name();
            return Err(format!(
                "node {name:?} has no address, and a move must check even a drained node; add one, or remove the node"
            ));
        }
        let placement = Placement::new(&topology).map_err(|error| error.to_string())?;
        self.check_nodes(&placement).map(|()| placement)
    }

    fn check_nodes(&self, placement: &Placement) -> Result<(), String> {
        let topology = placement.topology();
        let listed = topology.groups().iter().flat_map(Group::prefixes).chain(topology.spread());
        // Each stands for the keys that start so.
        if listed.map(String::as_str).chain([""]).any(|key| placement.locate(key).is_none()) {
            return Err("no node has a weight; give one a weight".into());
        }
        for node in topology.nodes().iter().filter(|node| topology.holds_keys(node)) {
            if node.sentinel_name().is_some() {
                continue;
            }
            let address = node.address().ok_or_else(|| "has no address; add one".to_owned());
            address
                .and_then(|it| self.endpoint(it))
                .map_err(|cause| format!("node {:?} {cause}", node.name()))?;
        }
        Ok(())
    }

    pub(crate) fn endpoint<'a>(&self, address: &'a str) -> Result<Endpoint<'a>, String> {
        Endpoint::parse(address, self.access.protocol.default_port())
            .map_err(|error| error.to_string())
    }

    pub(crate) fn is_redis(&self) -> bool {
        self.access.protocol == Protocol::Redis
    }

    pub(crate) fn protocol_name(&self) -> &'static str {
        if self.is_redis() { "redis" } else { "memcached" }
    }
}
