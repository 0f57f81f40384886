//! A pool's settings and nodes at one moment. A change makes a new view, swapped in whole.

use std::collections::{HashMap, HashSet};
use std::sync::atomic::{AtomicBool, AtomicU32, Ordering::Relaxed};
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Instant;

use ringway::{Node, Placement, Scheme, Topology};
use ringway_backend::{Follower, tls};
use tokio_rustls::TlsConnector;

use super::primary::Succession;
use super::{Primary, Stage};
use crate::observe::counters::{Counter, NodeCounters};
use crate::wire::Dialect;
use crate::{PoolSettings, lock};

#[derive(Clone)]
pub(crate) struct View {
    pub(crate) settings: Arc<PoolSettings>,
    pub(crate) connector: Option<TlsConnector>,
    pub(crate) stage: Stage,
    /// One for each node in the topology's order, and then for those that a move is to add.
    /// A node is known by its index here.
    pub(crate) backends: Vec<Arc<Backend>>,
    /// The nodes that own keys, by name, so that every proxy has them in the same order.
    pub(crate) members: Vec<usize>,
    /// The nodes that own no key yet, and will once the move is committed.
    pub(crate) arriving: Vec<usize>,
    /// The node of the `""` group, or else the first by name.
    pub(crate) usual_home: usize,
    /// Whether the commit will make another node that.
    pub(crate) home_will_change: bool,
    pub(crate) key_prefix: Option<Box<[u8]>>,
    /// How many the topology says that the pool has. Without that, it has one.
    pub(crate) databases: Option<u32>,
    pub(crate) splits_transactions: bool,
    /// Each ejected node, and when it is next probed.
    pub(crate) ejected: Vec<(usize, Instant)>,
    /// twemproxy builds its ring again without the ejected nodes. With it go their indices here.
    rebuilt: Option<(Placement, Vec<usize>)>,
}

/// A node at one address, or under one Sentinel name. It outlives views, and so do its counts and its connections.
#[derive(Default)]
pub(crate) struct Backend {
    /// Stands for it in a set of 64 bits. It is shared only where there have been more nodes.
    pub(crate) bit: u64,
    /// The server's name and version, once it has been connected to.
    pub(crate) release: Mutex<Option<(String, String)>>,
    pub(crate) name: String,
    /// As the topology has it, so it stays the same through a failover.
    pub(crate) address: String,
    pub(crate) succession: Mutex<Succession>,
    /// Once its Sentinels are being asked.
    pub(crate) follower: OnceLock<Arc<Follower>>,
    pub(crate) counters: NodeCounters,
    pub(crate) failures_in_a_row: Counter,
    pub(crate) is_failing: AtomicBool,
    pub(crate) has_refused_unblock: AtomicBool,
}

impl Backend {
    fn new(name: &str, address: &str) -> Self {
        static MADE: AtomicU32 = AtomicU32::new(0);
        let bit = 1_u64.rotate_left(MADE.fetch_add(1, Relaxed));
        let succession = Mutex::new(Succession::at(address));
        Self { bit, name: name.into(), address: address.into(), succession, ..Self::default() }
    }

    pub(crate) fn sentinel_name(&self) -> Option<&str> {
        Node::sentinel_name_in(&self.address)
    }

    pub(crate) fn primary(&self) -> Arc<Primary> {
        Arc::clone(&lock(&self.succession).primary)
    }
}

impl View {
    pub(crate) fn new(settings: PoolSettings) -> Result<Self, String> {
        let connector = settings.access.tls.as_ref().map(tls::client_config).transpose()?;
        let connector = connector.map(TlsConnector::from);
        Ok(Self::build(settings, connector, Stage::default(), &[]))
    }

    /// Takes the settings of `reloaded`, but not its placement if the pool has a record.
    pub(crate) fn reloaded(&self, reloaded: Self) -> Self {
        let mut settings = Arc::unwrap_or_clone(reloaded.settings);
        if self.has_record() {
            settings.placement = self.settings.placement.clone();
        }
        let view = Self::build(settings, reloaded.connector, self.stage.clone(), &self.backends);
        let still_ejected = |&(node, probe_at): &(usize, Instant)| {
            let is_same = |&&it: &&usize| Arc::ptr_eq(&view.backends[it], &self.backends[node]);
            Some((*view.members.iter().find(is_same)?, probe_at))
        };
        let ejected: Vec<_> = self.ejected.iter().filter_map(still_ejected).collect();
        match view.settings.ejection {
            Some(_) if ejected.len() < view.members.len() => view.with_ejected(ejected),
            _ => view,
        }
    }

    pub(crate) fn at_stage(&self, placement: &Placement, stage: Stage) -> Self {
        let settings =
            PoolSettings { placement: placement.clone(), ..PoolSettings::clone(&self.settings) };
        Self::build(settings, self.connector.clone(), stage, &self.backends)
    }

    fn build(
        settings: PoolSettings,
        connector: Option<TlsConnector>,
        stage: Stage,
        known: &[Arc<Backend>],
    ) -> Self {
        fn identity(node: &Node) -> (&str, &str) {
            (node.name(), node.location().unwrap_or_default())
        }
        let known: HashMap<_, _> = known.iter().map(|it| ((&*it.name, &*it.address), it)).collect();
        let backend = |node: &Node| {
            let (name, address) = identity(node);
            known
                .get(&(name, address))
                .copied()
                .cloned()
                .unwrap_or_else(|| Arc::new(Backend::new(name, address)))
        };
        let topology = settings.placement.topology();
        let nodes = topology.nodes();
        let holds_keys = |&node: &usize| topology.holds_keys(&nodes[node]);
        let mut members: Vec<_> = (0..nodes.len()).filter(holds_keys).collect();
        members.sort_by_key(|&node| nodes[node].name());
        let present: HashMap<_, _> = nodes.iter().map(identity).zip(0..).collect();
        let next = stage.movement.as_ref().map(|movement| &movement.next);
        let usual_home = nodes.element_offset(home_in(&settings.placement)).expect("it is a node");
        let next_home = next.map(|next| identity(home_in(next)));
        let (mut backends, mut arriving) = (Vec::from_iter(nodes.iter().map(backend)), Vec::new());
        for node in next.into_iter().flat_map(|next| holders(next.topology())) {
            match present.get(&identity(node)) {
                Some(place) if holds_keys(place) => {}
                Some(&drained) => arriving.push(drained),
                None => {
                    arriving.push(backends.len());
                    backends.push(backend(node));
                }
            }
        }
        Self {
            connector,
            backends,
            arriving,
            usual_home,
            home_will_change: next_home.is_some_and(|it| it != identity(&nodes[usual_home])),
            databases: topology.option("databases").and_then(|count| count.parse().ok()),
            splits_transactions: topology.option("split_transactions") == Some("true"),
            stage,
            members,
            key_prefix: topology.option("key_prefix").map(|prefix| prefix.as_bytes().into()),
            ejected: Vec::new(),
            rebuilt: None,
            settings: Arc::new(settings),
        }
    }

    /// What the pool's clients speak until they ask for another.
    pub(crate) fn dialect(&self) -> Dialect {
        if self.settings.is_redis() { Dialect::Resp2 } else { Dialect::Memcached }
    }

    #[inline]
    pub(crate) fn has_record(&self) -> bool {
        self.stage.connection_name.is_some()
    }

    pub(crate) fn has_database(&self, database: i64) -> bool {
        (0..self.databases.map_or(1, i64::from)).contains(&database)
    }

    /// `ejected` leaves at least one member.
    pub(crate) fn with_ejected(&self, ejected: Vec<(usize, Instant)>) -> Self {
        let view = Self { ejected, rebuilt: None, ..self.clone() };
        Self { rebuilt: view.rebuild(), ..view }
    }

    fn rebuild(&self) -> Option<(Placement, Vec<usize>)> {
        let mut topology = self.settings.placement.topology().clone();
        if self.ejected.is_empty() || topology.scheme() != Scheme::TWEMPROXY {
            return None;
        }
        let kept: Vec<_> = (0..self.backends.len()).filter(|&it| !self.is_ejected(it)).collect();
        let nodes: Vec<_> = kept.iter().map(|&node| topology.nodes()[node].clone()).collect();
        topology.set_nodes(nodes).ok()?;
        Some((Placement::new(&topology).ok()?, kept))
    }

    #[inline]
    pub(crate) fn owner(&self, key: &[u8]) -> usize {
        let placement = &self.settings.placement;
        let owner = match &self.rebuilt {
            _ if self.ejected.is_empty() => owner_in(placement, key),
            Some((rebuilt, kept)) => owner_in(rebuilt, key).map(|node| kept[node]),
            None => placement
                .replicas(key)
                .filter_map(|node| placement.topology().nodes().element_offset(node))
                .find(|&node| !self.is_ejected(node)),
        };
        // The only nodes left may be those that hold nothing but their groups.
        owner.or_else(|| owner_in(placement, key)).expect("every key has an owner")
    }

    pub(crate) fn is_ejected(&self, node: usize) -> bool {
        self.ejected.iter().any(|&(ejected, _)| ejected == node)
    }

    pub(crate) fn serving(&self) -> impl Iterator<Item = usize> {
        self.members.iter().copied().filter(|&node| !self.is_ejected(node))
    }

    /// One node for each address.
    pub(crate) fn servers(&self) -> impl Iterator<Item = usize> {
        let mut seen = HashSet::new();
        self.serving().filter(move |&node| seen.insert(&self.backends[node].address))
    }

    /// Where requests go that any node could answer: to the usual home, while that works.
    pub(crate) fn home(&self) -> usize {
        let is_failing = |node: usize| {
            self.backends[node].is_failing.load(Relaxed) || self.stage.is_abandoned(node)
        };
        let mut nodes = std::iter::once(self.usual_home).chain(self.members.iter().copied());
        let working = nodes.find(|&node| !self.is_ejected(node) && !is_failing(node));
        working.unwrap_or_else(|| self.random_node())
    }

    /// Where a script goes that declares no key. It may use those of the main node, which no other has.
    pub(crate) fn home_of_keys(&self) -> usize {
        if super::has_main_node(&self.settings.placement) { self.owner(b"") } else { self.home() }
    }

    pub(crate) fn random_node(&self) -> usize {
        let drawn = std::iter::repeat_with(|| self.members[fastrand::usize(..self.members.len())]);
        drawn.into_iter().find(|&node| !self.is_ejected(node)).expect("the draws have no end")
    }

    /// For each node that has a Sentinel name and a known primary, its location and that one's address.
    pub(crate) fn primaries(&self) -> Vec<(String, String)> {
        let followed = self.backends.iter().filter(|it| it.sentinel_name().is_some());
        followed
            .filter_map(|it| Some((it.address.clone(), it.primary().address.clone().ok()?)))
            .collect()
    }

    pub(crate) fn has_prefix(&self, key: &[u8]) -> bool {
        self.key_prefix.as_ref().is_none_or(|prefix| key.starts_with(prefix))
    }

    /// Whether a client that asked for `key` would be sent to `node`.
    pub(crate) fn serves(&self, node: usize, key: &[u8]) -> bool {
        self.has_prefix(key)
            && !ringway_backend::is_reserved(key)
            && (self.settings.is_random || self.owner(key) == node)
    }
}

#[inline]
pub(crate) fn owner_in(placement: &Placement, key: &[u8]) -> Option<usize> {
    placement.topology().nodes().element_offset(placement.locate(key)?)
}

/// The nodes that own keys.
pub(crate) fn holders(topology: &Topology) -> impl Iterator<Item = &Node> {
    topology.nodes().iter().filter(|node| topology.holds_keys(node))
}

fn home_in(placement: &Placement) -> &Node {
    let of_group = placement.group("").and_then(|_| placement.locate(""));
    let first = || holders(placement.topology()).min_by_key(|node| node.name());
    of_group.or_else(first).expect("a pool has a node that owns keys")
}
