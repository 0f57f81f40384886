use std::ops::Range;

use super::{Layout, Lookup, NodeIndex, NodeList, Walk};
use crate::hashes::KeyHash;

/// A hash's remainder picks a place in a list of nodes.
pub(crate) struct Remainders<H> {
    pub(crate) hash: H,
    pub(crate) list: NodeList,
}

impl<H: KeyHash> Lookup for Remainders<H> {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.list.at(u64::from(self.hash.hash(key)) % self.list.places())
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let hash = u64::from(self.hash.hash(key));
        self.list.without_replacement(move |places| hash % places)
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Remainders { hash: self.hash.id(), hash_bits: self.hash.bits(), list: &self.list }
    }

    fn heap_bytes(&self) -> usize {
        self.list.heap_bytes()
    }
}

/// How many of the hashes of `hash_bits` bits leave one of `remainders` when divided by `divisor`.
pub(crate) fn hashes_leaving(remainders: Range<u64>, divisor: u64, hash_bits: u32) -> u64 {
    // With 64 bits, what is left over is too little to show, so one period stands for all.
    let hashes = 1u64.checked_shl(hash_bits).unwrap_or(divisor);
    let below = |end: u64| hashes / divisor * end + end.min(hashes % divisor);
    below(remainders.end) - below(remainders.start)
}
