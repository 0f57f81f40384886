//! What a scheme builds from a topology, and all that the rest of the crate knows about it.

mod highest_score;
mod node_list;
mod prefixes;
pub(crate) mod race;
mod remainders;
mod slot_table;

pub(crate) use highest_score::{HighestScore, Scoring};
pub(crate) use node_list::NodeList;
pub(crate) use prefixes::Prefixes;
pub(crate) use remainders::{Remainders, hashes_leaving};
pub(crate) use slot_table::{Entry, SlotTable};

use std::panic::RefUnwindSafe;

use crate::circle::Circle;
use crate::hashes::HashId;

/// The most keys that go to [`Lookup::owners`] in one call.
pub(crate) const BATCH: usize = 64;

/// A node's place in its topology's list.
pub(crate) type NodeIndex = u16;

/// Nodes in failover order. It may repeat nodes, and need not reach them all.
pub(crate) type Walk<'a> = Box<dyn Iterator<Item = NodeIndex> + Send + 'a>;

/// Answers lookups for a topology that has a live node. Keys arrive with the hash tag applied.
pub(crate) trait Lookup: Send + Sync + RefUnwindSafe {
    fn owner(&self, key: &[u8]) -> NodeIndex;

    fn owners(&self, keys: &[&[u8]], owners: &mut [NodeIndex]) {
        for (key, owner) in keys.iter().zip(owners) {
            *owner = self.owner(key);
        }
    }

    /// If a key's owner is that of its XXH3 on a circle.
    fn circle_of_xxh3(&self) -> Option<&Circle> {
        None
    }

    fn slot(&self, _key: &[u8]) -> Option<u32> {
        None
    }

    /// Where the key lies among the [`Self::wide_arcs`], if there are any.
    fn position(&self, _key: &[u8]) -> Option<u64> {
        None
    }

    /// The layout's arcs, stretched over 64 bits: each one's last position, and its node.
    fn wide_arcs(&self) -> Option<WideArcs<'_>> {
        let Layout::Arcs { arcs, .. } = self.layout() else { return None };
        Some(Box::new(arcs.map(|arc| (u64::from(arc.last) << 32 | u64::from(u32::MAX), arc.node))))
    }

    /// Starts with the owner.
    fn failover(&self, key: &[u8]) -> Walk<'_>;

    fn layout(&self) -> Layout<'_>;

    /// Roughly how many multiplications one lookup costs, which bounds a sample's size.
    fn steps(&self) -> u64 {
        1
    }

    fn heap_bytes(&self) -> usize;
}

/// How hashes are divided among the nodes, from which shares and plans are counted.
pub(crate) enum Layout<'a> {
    /// Consecutive stretches of a 32-bit hash, from 0 up to `u32::MAX`.
    Arcs { hash: HashId, arcs: Arcs<'a> },
    /// A hash's remainder picks a place in the list.
    Remainders { hash: HashId, hash_bits: u32, list: &'a NodeList },
    /// There is no structure to count. Each node's share is that of its weight.
    Unstructured,
}

pub(crate) type Arcs<'a> = Box<dyn Iterator<Item = HashArc> + 'a>;

pub(crate) type WideArcs<'a> = Box<dyn Iterator<Item = (u64, NodeIndex)> + 'a>;

/// The hashes after the previous arc, up to and including `last`.
#[derive(Clone, Copy)]
pub(crate) struct HashArc {
    pub(crate) last: u32,
    pub(crate) node: NodeIndex,
}

/// How many hashes all the arcs of a layout hold together.
pub(crate) const HASHES: u64 = 1 << 32;

/// Stands in when every node is drained, so that `locate` needs no test of its own.
pub(crate) struct NoOwner;

impl Lookup for NoOwner {
    fn owner(&self, _: &[u8]) -> NodeIndex {
        NodeIndex::MAX
    }

    fn failover(&self, _: &[u8]) -> Walk<'_> {
        Box::new(std::iter::empty())
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Unstructured
    }

    fn heap_bytes(&self) -> usize {
        0
    }
}
