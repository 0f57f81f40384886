mod cluster;
mod commands;

use std::collections::{BTreeMap, HashSet};
use std::fmt;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{PoisonError, RwLock, RwLockReadGuard};
use std::time::Duration;

use cluster::Cluster;
pub use commands::Reply;
use ringway::{Group, Node, Scheme, Topology};
use ringway_backend::{Access, Op, Outcome, Protocol, RESERVED, is_reserved, quoted_key};

use crate::pool::{Host, Pool, owners};
use crate::{Error, Migration, Options, Result, parallel};

const LONGEST_TTL: Duration = Duration::from_secs(100 * 365 * 24 * 60 * 60);

/// A blocking client for the values on a topology's nodes. Share one between threads.
///
/// A key is only ever sent to its owner. If that node is dead, the call fails and names it.
/// A batch takes one round trip to each node, all at once, and is not atomic: after an error, some
/// of its writes may have been made.
///
/// In a pool with several `databases`, it reads and writes database 0, and a change moves them all.
///
/// # Changing the nodes
///
/// A change copies the keys whose owner changes, switches, and then deletes the originals.
/// Meanwhile this store's reads go on, and its writes wait. **Other processes must stop writing,
/// and must then take up the new [`topology`](Self::topology).** If a change fails before the
/// switch, the old nodes stay in force with all their keys.
pub struct Store {
    /// Readers hold this throughout, so that a switch waits for them before anything is deleted.
    pool: RwLock<Pool>,
    /// Shared by writers, and taken alone by a change to the nodes.
    writing: RwLock<()>,
    has_written: AtomicBool,
    cluster: Option<Cluster>,
    access: Access,
    options: Options,
}

impl Store {
    /// Opens a store with the default [`Options`].
    ///
    /// The topology's `protocol` picks the backend. With no protocol and no addresses, the values
    /// are kept in this process. Connections are made when they are needed, except that under
    /// `redis-cluster` one node is asked at once whether it is part of a real cluster.
    ///
    /// # Errors
    ///
    /// If the topology's settings are incomplete, a secret that it names cannot be read, or it has
    /// groups and its servers are a real cluster.
    pub fn open(topology: &Topology) -> Result<Self> {
        Self::open_with(topology, &Options::default())
    }

    /// Opens a store as [`open`](Self::open) does, with other options.
    ///
    /// # Errors
    ///
    /// As for [`open`](Self::open).
    pub fn open_with(topology: &Topology, options: &Options) -> Result<Self> {
        let names_no_server = topology.option("protocol").is_none()
            && topology.nodes().iter().all(|node| node.location().is_none());
        let access = if options.in_memory || names_no_server {
            Access::memory()
        } else {
            Access::read(topology, options.timeout).map_err(Error::from_backend)?
        };
        let pool = Pool::new(topology, &access, &[])?;
        let may_be_cluster =
            topology.scheme() == Scheme::REDIS_CLUSTER && access.protocol == Protocol::Redis;
        let cluster = if may_be_cluster { Cluster::discover(&pool, &access)? } else { None };
        // The servers' counts of writes cannot tell this pool's from another's.
        let options = Options {
            ignore_writers: true,
            copy_only: false,
            abandoned: Vec::new(),
            already_there: None,
            ..options.clone()
        };
        Ok(Self {
            pool: RwLock::new(pool),
            writing: RwLock::new(()),
            has_written: AtomicBool::new(false),
            cluster,
            access,
            options,
        })
    }

    /// Returns the topology that is in force.
    pub fn topology(&self) -> Topology {
        shared(&self.pool).topology().clone()
    }

    /// Returns a key's value, or `None` if it is absent or has expired.
    ///
    /// # Errors
    ///
    /// If the key's owner fails or cannot carry the key, or the key is outside the `key_prefix`.
    pub fn get(&self, key: impl AsRef<[u8]>) -> Result<Option<Vec<u8>>> {
        Ok(self.get_many([key])?.remove(0))
    }

    /// Returns each key's value, in order.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get), for any key.
    pub fn get_many<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Result<Vec<Option<Vec<u8>>>> {
        let keys: Vec<K> = keys.into_iter().collect();
        let outcomes =
            self.execute(&keys.iter().map(|key| Op::Get(key.as_ref())).collect::<Vec<_>>())?;
        Ok(outcomes
            .into_iter()
            .map(|outcome| if let Outcome::Value(value) = outcome { value } else { None })
            .collect())
    }

    /// Stores a value, for ever or for `ttl`, which memcached rounds up to whole seconds.
    ///
    /// # Errors
    ///
    /// As for [`get`](Self::get), or if `ttl` is zero or over 100 years. After a time-out, the
    /// write may or may not have been made, but it cannot undo a later one from this store.
    pub fn set(
        &self,
        key: impl AsRef<[u8]>,
        value: impl AsRef<[u8]>,
        ttl: Option<Duration>,
    ) -> Result {
        self.set_many([(key, value)], ttl)
    }

    /// Stores values, all with the same `ttl`. Of two for one key, the last counts.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set), for any key.
    pub fn set_many<K: AsRef<[u8]>, V: AsRef<[u8]>>(
        &self,
        pairs: impl IntoIterator<Item = (K, V)>,
        ttl: Option<Duration>,
    ) -> Result {
        check_ttl(ttl)?;
        let pairs: Vec<(K, V)> = pairs.into_iter().collect();
        self.write(
            pairs.iter().map(|(key, value)| Op::Set(key.as_ref(), value.as_ref(), ttl)).collect(),
        )
        .map(drop)
    }

    /// Deletes a key, and returns whether it was there.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set).
    pub fn delete(&self, key: impl AsRef<[u8]>) -> Result<bool> {
        Ok(self.delete_many([key])? > 0)
    }

    /// Deletes keys, and returns how many were there.
    ///
    /// # Errors
    ///
    /// As for [`set`](Self::set), for any key.
    pub fn delete_many<K: AsRef<[u8]>>(&self, keys: impl IntoIterator<Item = K>) -> Result<u64> {
        let keys: Vec<K> = keys.into_iter().collect();
        self.write(keys.iter().map(|key| Op::Delete(key.as_ref())).collect())
    }

    /// Returns every key once, in order. It scans all the nodes, and leaves strays out.
    ///
    /// # Errors
    ///
    /// If a node fails.
    pub fn keys(&self) -> Result<Vec<Vec<u8>>> {
        let mut keys = self.scan(usize::MAX)?;
        keys.sort_unstable();
        keys.dedup();
        Ok(keys)
    }

    /// Returns whether there are no keys. Each node's scan ends at its first.
    ///
    /// # Errors
    ///
    /// If a node fails.
    pub fn is_empty(&self) -> Result<bool> {
        Ok(self.scan(1)?.is_empty())
    }

    /// Scans each node until it has given `enough` keys.
    fn scan(&self, enough: usize) -> Result<Vec<Vec<u8>>> {
        let pool = shared(&self.pool);
        let masters = self.cluster.as_ref().map(Cluster::masters);
        let found = parallel::try_map(masters.as_ref().unwrap_or(&pool.hosts), |_, host| {
            let (mut link, mut keys) = (host.connect("ringway-scan")?, Vec::new());
            link.start_scan_of(vec![0], pool.prefix())?;
            let is_owned = |key: &Vec<u8>| {
                masters.is_some() || pool.placement.locate(key).map(Node::name) == Some(&host.name)
            };
            while keys.len() < enough
                && let Some((_, page)) = link.next_page()?
            {
                keys.extend(page.into_iter().filter(is_owned));
            }
            Ok(keys)
        });
        Ok(found?.into_iter().flatten().collect())
    }

    /// Adds a node, moves its keys to it, and returns how many keys moved.
    ///
    /// # Errors
    ///
    /// On a real Redis Cluster, and as for [`Migration::prepare`] and [`Migration::run`].
    pub fn add_node(&self, node: Node) -> Result<u64> {
        self.change(&self.options, |topology| topology.add_node(node))
    }

    /// Moves a node's keys to the others, removes it, and returns how many keys moved.
    ///
    /// # Errors
    ///
    /// As for [`add_node`](Self::add_node), if a group is pinned to it, or if it is the last
    /// node and holds keys.
    pub fn remove_node(&self, name: &str) -> Result<u64> {
        self.change(&self.options, |topology| topology.remove_node(name).map(drop))
    }

    /// Changes a node's weight, and returns how many keys moved.
    ///
    /// # Errors
    ///
    /// As for [`remove_node`](Self::remove_node).
    pub fn set_weight(&self, name: &str, weight: f64) -> Result<u64> {
        self.change(&self.options, |topology| topology.set_weight(name, weight))
    }

    /// Replaces the groups and the spread prefixes, and returns how many keys moved.
    ///
    /// # Errors
    ///
    /// As for [`add_node`](Self::add_node) and [`Topology::set_groups`].
    pub fn set_groups(
        &self,
        groups: impl IntoIterator<Item = Group>,
        spread: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<u64> {
        self.change(&self.options, |topology| topology.set_groups(groups, spread))
    }

    /// Removes dead nodes without contacting them, and **gives up their keys**. Returns how many
    /// keys moved between the others, which under some schemes is not 0.
    ///
    /// # Errors
    ///
    /// As for [`add_node`](Self::add_node). Name all dead nodes at once, since the others must answer.
    /// To give up one that a group is pinned to, run a [`Migration`] that abandons it and pins the
    /// group elsewhere.
    pub fn abandon<N: AsRef<str>>(&self, names: impl IntoIterator<Item = N>) -> Result<u64> {
        let options = names
            .into_iter()
            .fold(self.options.clone(), |options, name| options.abandon(name.as_ref()));
        self.change(&options, |topology| {
            options.abandoned.iter().try_for_each(|name| topology.remove_node(name).map(drop))
        })
    }

    fn change(
        &self,
        options: &Options,
        edit: impl FnOnce(&mut Topology) -> Result<(), ringway::Error>,
    ) -> Result<u64> {
        if self.cluster.is_some() {
            return Err(Error::invalid(
                "a Redis Cluster changes its own nodes; use redis-cli --cluster, and this store will follow",
            ));
        }
        let _alone = self.writing.write().unwrap_or_else(PoisonError::into_inner);
        let old = shared(&self.pool).clone();
        let mut topology = old.topology().clone();
        edit(&mut topology)?;
        if self.access.protocol == Protocol::Memory
            && !self.options.in_memory
            && topology.nodes().iter().any(|node| node.location().is_some())
        {
            return Err(Error::invalid(
                "this store is in memory, and would ignore a node's address; give the topology a `protocol`",
            ));
        }
        let new = Pool::new(&topology, &self.access, &old.hosts)?;
        let migration =
            Migration::for_store(&old, &new, options, self.has_written.load(Ordering::Relaxed))?;
        migration
            .run_and_switch(|| *self.pool.write().unwrap_or_else(PoisonError::into_inner) = new)
    }

    /// Returns how many keys were stored or deleted.
    fn write(&self, mut ops: Vec<Op<'_>>) -> Result<u64> {
        if self.cluster.is_some() {
            // Redirections could reorder two writes to one key.
            let mut seen = HashSet::new();
            ops.reverse();
            ops.retain(|op| seen.insert(op.key()));
        }
        Ok(self.execute_writes(&ops)?.iter().filter(|it| matches!(it, Outcome::Done(true))).count()
            as u64)
    }

    fn execute_writes(&self, ops: &[Op<'_>]) -> Result<Vec<Outcome>> {
        let _shared = shared(&self.writing);
        self.has_written.store(true, Ordering::Relaxed);
        self.execute(ops)
    }

    fn execute(&self, ops: &[Op<'_>]) -> Result<Vec<Outcome>> {
        let pool = shared(&self.pool);
        let prefix = pool.prefix();
        if let Some(key) =
            ops.iter().map(|op| op.key()).find(|key| !key.starts_with(prefix) || is_reserved(key))
        {
            let key = quoted_key(key);
            return Err(Error::invalid(format!(
                "no move would carry the key {key}: a key must start with the `key_prefix`, and \
                 must not contain {RESERVED}"
            )));
        }
        if let Some(cluster) = &self.cluster {
            return cluster.execute(ops);
        }
        let mut batches = BTreeMap::<_, Vec<_>>::new();
        for (place, owner) in
            owners(&pool.placement, ops.iter().map(|op| op.key())).into_iter().enumerate()
        {
            batches
                .entry(owner.ok_or_else(|| Error::invalid("the store has no live node; add one"))?)
                .or_default()
                .push(place);
        }
        let batches: Vec<_> =
            batches.into_iter().map(|(owner, places)| (&pool.hosts[owner], places)).collect();
        let replies =
            parallel::try_map(&batches, |_, (host, places)| send(host, ops, places, false))?;
        let mut outcomes = vec![Outcome::TryAgain; ops.len()];
        for ((host, places), replies) in batches.iter().zip(replies) {
            for (&place, outcome) in places.iter().zip(replies) {
                if !outcome.is_final() {
                    return Err(host.blame(Error::invalid(
                        "is in cluster mode; use scheme = \"redis-cluster\"",
                    )));
                }
                outcomes[place] = outcome;
            }
        }
        Ok(outcomes)
    }
}

fn check_ttl(ttl: Option<Duration>) -> Result {
    if ttl.is_some_and(|ttl| ttl.is_zero() || ttl > LONGEST_TTL) {
        return Err(Error::invalid(
            "a time to live must be more than zero and at most 100 years; give none to keep a \
             value for ever",
        ));
    }
    Ok(())
}

/// Sends the ops at `places` to one host.
fn send(host: &Host, ops: &[Op<'_>], places: &[usize], asking: bool) -> Result<Vec<Outcome>> {
    let ops: Vec<_> = places.iter().map(|&place| ops[place]).collect();
    host.server.execute(&ops, asking).map_err(|error| host.blame(Error::from_backend(error)))
}

/// What these locks guard is replaced whole, so a panic elsewhere cannot spoil it.
fn shared<T>(lock: &RwLock<T>) -> RwLockReadGuard<'_, T> {
    lock.read().unwrap_or_else(PoisonError::into_inner)
}

impl fmt::Debug for Store {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Store").field("topology", &self.topology()).finish_non_exhaustive()
    }
}
