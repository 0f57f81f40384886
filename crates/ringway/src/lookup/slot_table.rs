use super::{HASHES, HashArc, Layout, Lookup, NodeIndex, Walk};
use crate::hashes::KeyHash;

/// A node's index, in a type that may be narrower, so that more of a table stays in the cache.
pub(crate) trait Entry:
    Copy + Into<NodeIndex> + Send + Sync + std::panic::RefUnwindSafe
{
}

impl Entry for u8 {}
impl Entry for NodeIndex {}

/// Equal stretches of the hashes, each with an owner: one load to look up.
pub(crate) struct SlotTable<H, I = NodeIndex> {
    pub(crate) hash: H,
    pub(crate) owners: Box<[I]>,
    /// Failover steps through the slots by this. It has no factor in common with their number.
    pub(crate) stride: usize,
}

impl<H: KeyHash, I> SlotTable<H, I> {
    #[inline]
    pub(crate) fn slot_of(&self, key: &[u8]) -> usize {
        ((u64::from(self.hash.hash(key)) * self.owners.len() as u64) >> 32) as usize
    }
}

impl<H: KeyHash, I: Entry> Lookup for SlotTable<H, I> {
    #[inline]
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.owners[self.slot_of(key)].into()
    }

    fn slot(&self, key: &[u8]) -> Option<u32> {
        Some(self.slot_of(key) as u32)
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        Some(self.hash.position(key))
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let (first, slots) = (self.slot_of(key), self.owners.len());
        Box::new(
            (0..slots).map(move |step| self.owners[(first + step * self.stride) % slots].into()),
        )
    }

    fn layout(&self) -> Layout<'_> {
        let slots = self.owners.len() as u64;
        let arcs = self.owners.iter().zip(1..).map(move |(&node, end)| HashArc {
            last: ((end * HASHES).div_ceil(slots) - 1) as u32,
            node: node.into(),
        });
        Layout::Arcs { hash: self.hash.id(), arcs: Box::new(arcs) }
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.owners)
    }
}
