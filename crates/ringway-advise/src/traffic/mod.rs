//! What the traffic has shown: which prefixes are in use, and which keys are used together.

mod feed;
pub(crate) mod links;
pub(crate) mod segment;
pub(crate) mod tally;
mod ties;
pub(crate) mod tree;

use std::collections::{BTreeSet, HashMap};
use std::rc::Rc;

pub use feed::Feed;
use links::Links;
use ringway::{Group, Node, Placement};
use ringway_backend::is_reserved;
use ringway_proxy::CommandTable;
pub use tally::{Tie, TieKind};
use tree::{Branch, Room};

use crate::rules::Rules;

/// As many as a topology may own.
const MOST_DATABASES: u32 = 1024;

pub struct Traffic {
    commands: CommandTable,
    pub(crate) keys: Keys,
}

/// It holds the start of keys, and never a value.
pub(crate) struct Keys {
    pub(crate) placement: Placement,
    /// The topology's. If one node has every key, all the rest is a group too.
    pub(crate) groups: Vec<Group>,
    pub(crate) regions: Vec<Region>,
    region_places: Rules<usize>,
    key_prefix: String,
    hash_tag: Option<[u8; 2]>,
    splits_transactions: bool,
    /// With `db` above 0, the pool can never have another.
    only_database: Option<u32>,
    pub(crate) room: Room,
    pub(crate) links: Links,
    /// By the hash of a first segment, because the word that had it may be a value.
    pub(crate) maybe_keys: HashMap<u64, Rc<Tie>>,
    /// There were too many of those to keep, or a command is for the whole server.
    pub(crate) tie_of_all: Option<Rc<Tie>>,
    pub(crate) unknown_commands: BTreeSet<String>,
    pub(crate) one_node_command: Option<String>,
    pub(crate) highest_database: u32,
    /// Those with a key of the pool.
    pub(crate) requests: u64,
    pub(crate) foreign_requests: u64,
    pub(crate) has_mixed_clients: bool,
}

/// The keys that one prefix of the topology decides for.
pub(crate) struct Region {
    pub(crate) prefix: String,
    pub(crate) group: Option<usize>,
    /// Its prefix is `""`, or the pool's `key_prefix`.
    pub(crate) is_rest: bool,
    pub(crate) root: Branch,
}

impl Traffic {
    /// `placement` is the one that the traffic is routed by.
    pub fn new(placement: &Placement) -> Self {
        Self { commands: CommandTable::default(), keys: Keys::new(placement) }
    }

    /// Takes a node's reply to `COMMAND`, which tells the keys of commands that the proxy's table lacks.
    pub(crate) fn learn(&mut self, commands: &[u8]) {
        self.commands.learn(commands);
    }

    /// How many had a key of the pool.
    pub fn requests(&self) -> u64 {
        self.keys.requests
    }

    /// How many had only keys outside its databases or its `key_prefix`.
    pub fn foreign_requests(&self) -> u64 {
        self.keys.foreign_requests
    }

    /// How many databases the pool owns, or must own to serve this traffic.
    pub fn databases(&self) -> u32 {
        self.keys.owned_databases().max(self.keys.highest_database + 1)
    }
}

impl Keys {
    fn new(placement: &Placement) -> Self {
        let topology = placement.topology();
        let key_prefix = topology.option("key_prefix").unwrap_or_default().to_owned();
        let mut groups = topology.groups().to_vec();
        let is_all = |prefix: &String| key_prefix.starts_with(prefix);
        let holders: Vec<&Node> =
            topology.nodes().iter().filter(|node| topology.holds_keys(node)).collect();
        if let [only] = holders[..]
            && !groups.iter().flat_map(Group::prefixes).chain(topology.spread()).any(is_all)
        {
            let name = free_name("main", &groups);
            groups.push(Group::new(name).with_prefixes([""]).with_node(only.name()));
        }

        let grouped = groups.iter().enumerate().flat_map(|(place, group)| {
            group.prefixes().iter().map(move |prefix| (prefix, Some(place)))
        });
        let listed = grouped.chain(topology.spread().iter().map(|prefix| (prefix, None)));
        let (for_all, others): (Vec<_>, Vec<_>) = listed.partition(|(prefix, _)| is_all(prefix));
        let group_of_rest = for_all.iter().max_by_key(|it| it.0.len()).and_then(|it| it.1);
        let (mut regions, mut region_places) = (Vec::new(), Rules::new());
        for (prefix, group) in [(&key_prefix, group_of_rest)].into_iter().chain(others) {
            region_places.insert(prefix, regions.len());
            let (prefix, is_rest) = (prefix.clone(), regions.is_empty());
            regions.push(Region { prefix, group, is_rest, root: Branch::default() });
        }
        Self {
            placement: placement.clone(),
            groups,
            regions,
            region_places,
            key_prefix,
            hash_tag: topology.option("hash_tag").and_then(|it| it.as_bytes().try_into().ok()),
            splits_transactions: topology.option("split_transactions") == Some("true"),
            only_database: topology
                .option("db")
                .and_then(|it| it.parse().ok())
                .filter(|&it| it > 0),
            room: Room::default(),
            links: Links::default(),
            maybe_keys: HashMap::new(),
            tie_of_all: None,
            unknown_commands: BTreeSet::new(),
            one_node_command: None,
            highest_database: 0,
            requests: 0,
            foreign_requests: 0,
            has_mixed_clients: false,
        }
    }

    pub(crate) fn owned_databases(&self) -> u32 {
        self.placement.topology().option("databases").and_then(|it| it.parse().ok()).unwrap_or(1)
    }

    fn may_own_database(&self, database: u32) -> bool {
        self.only_database.map_or(database < MOST_DATABASES, |only| only == database)
    }

    fn owns(&self, key: &[u8]) -> bool {
        key.starts_with(self.key_prefix.as_bytes()) && !is_reserved(key)
    }

    fn region_of(&self, key: &[u8]) -> usize {
        if self.regions.len() == 1 { 0 } else { self.region_places.find(key).map_or(0, |&it| it) }
    }

    /// Returns the branch that has `key` as its own, and what is left of the key.
    pub(crate) fn reach<'a>(&mut self, key: &'a [u8]) -> (&mut Branch, &'a [u8]) {
        let place = self.region_of(key);
        let region = &mut self.regions[place];
        let rest = key.get(region.prefix.len()..).unwrap_or_default();
        match region.is_kept() {
            true => (&mut region.root, rest),
            false => region.root.reach(rest, &mut self.room),
        }
    }
}

impl Region {
    /// Whether a group names it, which no advice undoes.
    pub(crate) fn is_kept(&self) -> bool {
        self.group.is_some() && !self.is_rest
    }
}

pub(crate) fn free_name(wanted: &str, groups: &[Group]) -> String {
    let numbered = (2..).map(|number| format!("{wanted}-{number}"));
    let mut names = [wanted.to_owned()].into_iter().chain(numbered);
    names.find(|name| groups.iter().all(|it| it.name() != name)).expect("the names never end")
}
