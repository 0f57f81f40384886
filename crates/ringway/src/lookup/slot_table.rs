use super::{HASHES, HashArc, Layout, Lookup, NodeIndex, Walk};
use crate::hashes::KeyHash;

/// Equal stretches of the hashes, each with an owner: one load to look up.
pub(crate) struct SlotTable<H> {
    pub(crate) hash: H,
    pub(crate) owners: Box<[NodeIndex]>,
    /// Failover steps through the slots by this. It has no factor in common with their number.
    pub(crate) stride: usize,
}

impl<H: KeyHash> SlotTable<H> {
    #[inline]
    pub(crate) fn slot_of(&self, key: &[u8]) -> usize {
        ((u64::from(self.hash.hash(key)) * self.owners.len() as u64) >> 32) as usize
    }
}

impl<H: KeyHash> Lookup for SlotTable<H> {
    #[inline]
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.owners[self.slot_of(key)]
    }

    fn slot(&self, key: &[u8]) -> Option<u32> {
        Some(self.slot_of(key) as u32)
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let (first, slots) = (self.slot_of(key), self.owners.len());
        Box::new((0..slots).map(move |step| self.owners[(first + step * self.stride) % slots]))
    }

    fn layout(&self) -> Layout<'_> {
        let slots = self.owners.len() as u64;
        let arcs = self.owners.iter().zip(1..).map(move |(&node, end)| HashArc {
            last: ((end * HASHES).div_ceil(slots) - 1) as u32,
            node,
        });
        Layout::Arcs { hash: self.hash.name(), arcs: Box::new(arcs) }
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.owners)
    }
}
