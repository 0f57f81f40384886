//! Puts groups in front of any scheme. A placement without groups never comes here.

use std::collections::HashMap;
use std::hint::select_unpredictable;

use crate::lookup::{BATCH, Layout, Lookup, NodeIndex, Prefixes, Walk};
use crate::placement::Placement;
use crate::topology::{Group, Node};

/// Unlike a scheme's lookup, it takes whole keys: a prefix decides before any hash tag.
pub(crate) struct Grouped {
    /// Places every key by the scheme alone.
    pub(crate) scheme: Placement,
    prefixes: Prefixes<Home>,
    homes: Box<[Home]>,
    /// Whether the scheme takes less time than a wrong guess at whether a key needs it.
    is_scheme_quick: bool,
}

/// A group's place in the topology's list, and its node.
#[derive(Clone, Copy)]
struct Home {
    group: u16,
    node: NodeIndex,
}

/// In place of `None`, which would cost a branch.
const SPREAD: Home = Home { group: u16::MAX, node: NodeIndex::MAX };

impl Grouped {
    pub(crate) fn new(scheme: Placement) -> Self {
        let topology = scheme.topology();
        let by_name: HashMap<_, _> =
            topology.nodes().iter().map(Node::name).zip(0..=NodeIndex::MAX).collect();
        let node_of = |group: &Group| match group.node() {
            Some(pinned) => by_name[pinned],
            None => scheme.owner(group.name().as_bytes()),
        };
        let nodes = topology.groups().iter().map(node_of);
        let homes: Box<[_]> = nodes.zip(0..).map(|(node, group)| Home { group, node }).collect();
        let listed = topology.grouping().lists().flat_map(|(group, prefixes)| {
            let home = group.map_or(SPREAD, |index| homes[index]);
            prefixes.iter().map(move |prefix| (prefix.as_str(), home))
        });
        let is_scheme_quick = !topology.traits().is_compatible
            && !matches!(scheme.lookup.layout(), Layout::Unstructured);
        Self { prefixes: Prefixes::new(listed, SPREAD), homes, is_scheme_quick, scheme }
    }

    #[inline]
    pub(crate) fn group(&self, key: &[u8]) -> Option<&Group> {
        self.home(key).map(|home| self.group_at(home))
    }

    /// The node of the group that has this place in the topology's list.
    pub(crate) fn node_of(&self, group: usize) -> NodeIndex {
        self.homes[group].node
    }

    /// The key's owner, if it has weight 0 and so is in no other key's failover order.
    pub(crate) fn drained_owner(&self, key: &[u8]) -> Option<NodeIndex> {
        let owner = self.home(key)?.node;
        self.scheme.topology().nodes().get(usize::from(owner))?.is_drained().then_some(owner)
    }

    fn home(&self, key: &[u8]) -> Option<Home> {
        Some(self.prefixes.longest(key)).filter(|home| home.group != SPREAD.group)
    }

    fn group_at(&self, home: Home) -> &Group {
        &self.scheme.topology().groups()[usize::from(home.group)]
    }
}

impl Lookup for Grouped {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        if self.is_scheme_quick {
            let (spread, home) = (self.scheme.owner(key), self.prefixes.longest(key));
            return select_unpredictable(home.group == SPREAD.group, spread, home.node);
        }
        self.home(key).map_or_else(|| self.scheme.owner(key), |home| home.node)
    }

    fn owners(&self, keys: &[&[u8]], owners: &mut [NodeIndex]) {
        let (mut spread, mut places, mut count) = ([&[][..]; BATCH], [0; BATCH], 0);
        for (place, &key) in keys.iter().enumerate() {
            match self.home(key) {
                Some(home) => owners[place] = home.node,
                None => {
                    (spread[count], places[count]) = (key, place);
                    count += 1;
                }
            }
        }
        for (owner, place) in self.scheme.owners(&spread[..count]).zip(places) {
            owners[place] = owner;
        }
    }

    fn slot(&self, key: &[u8]) -> Option<u32> {
        self.scheme.slot(key).filter(|_| self.home(key).is_none())
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        self.scheme.position(key).filter(|_| self.home(key).is_none())
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let Some(home) = self.home(key) else { return self.scheme.walk(key) };
        let group = self.group_at(home);
        let pinned = group.node().map(|_| home.node);
        Box::new(pinned.into_iter().chain(self.scheme.walk(group.name().as_bytes())))
    }

    fn layout(&self) -> Layout<'_> {
        self.scheme.lookup.layout()
    }

    fn heap_bytes(&self) -> usize {
        self.scheme.memory() + self.prefixes.heap_bytes() + size_of_val(&*self.homes)
    }
}
