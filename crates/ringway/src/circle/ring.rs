//! Lookups over a circle.

use super::{Circle, Point};
use crate::hashes::{HashId, KeyHash, md5};
use crate::lookup::{BATCH, HashArc, Layout, Lookup, NodeIndex, Walk};

/// A circle and the hash that puts keys on it.
pub(crate) struct HashRing<H> {
    pub(crate) hash: H,
    pub(crate) circle: Circle,
}

impl<H: KeyHash> Lookup for HashRing<H> {
    #[inline]
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.circle.owner(self.hash.hash(key))
    }

    fn owners(&self, keys: &[&[u8]], owners: &mut [NodeIndex]) {
        let mut hashes = [0; BATCH];
        self.hash.hash_many(keys, &mut hashes);
        for (owner, hash) in owners.iter_mut().zip(hashes) {
            *owner = self.circle.owner(hash);
        }
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        self.circle.walk(self.hash.hash(key))
    }

    fn layout(&self) -> Layout<'_> {
        // A short hash reaches only the start of the circle, which is stretched to stand for all.
        let (spare_bits, mut is_whole) = (32 - self.hash.bits(), false);
        let arcs = self.circle.arcs().map_while(move |HashArc { last, node }| {
            let last = !(!last.min(u32::MAX >> spare_bits) << spare_bits);
            (!std::mem::replace(&mut is_whole, last == u32::MAX)).then_some(HashArc { last, node })
        });
        Layout::Arcs { hash: self.hash.id(), arcs: Box::new(arcs) }
    }

    fn heap_bytes(&self) -> usize {
        self.circle.heap_bytes()
    }
}

/// A ring of whole MD5 digests. Their top 32 bits decide, unless a key shares those with a point.
pub(crate) struct DigestRing {
    tops: Circle,
    points: Box<[(u128, NodeIndex)]>,
}

impl DigestRing {
    /// Of points that share a position, the first given owns it. There must be at least one.
    pub(crate) fn new(mut points: Vec<(u128, NodeIndex)>, node_count: usize) -> Self {
        points.sort_by_key(|&(position, _)| position);
        let tops = points
            .iter()
            .map(|&(position, node)| Point { position: (position >> 96) as u32, node });
        Self { tops: Circle::new(tops, points.len(), node_count), points: points.into() }
    }

    fn successor(&self, key: &[u8]) -> usize {
        let digest = md5::number(key);
        self.points.partition_point(|&(position, _)| position < digest) % self.points.len()
    }

    #[inline]
    fn owner_by(&self, first_word: u32, key: &[u8]) -> NodeIndex {
        self.tops
            .owner_off_points(first_word.swap_bytes())
            .unwrap_or_else(|| self.points[self.successor(key)].1)
    }
}

impl Lookup for DigestRing {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.owner_by(md5::words(key)[0], key)
    }

    fn owners(&self, keys: &[&[u8]], owners: &mut [NodeIndex]) {
        let mut words = [0; BATCH];
        md5::first_words(keys, &mut words);
        for ((owner, word), key) in owners.iter_mut().zip(words).zip(keys) {
            *owner = self.owner_by(word, key);
        }
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let (before, after) = self.points.split_at(self.successor(key));
        Box::new(after.iter().chain(before).map(|&(_, node)| node))
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Arcs { hash: HashId::Md5Digest, arcs: self.tops.arcs() }
    }

    fn heap_bytes(&self) -> usize {
        self.tops.heap_bytes() + size_of_val(&*self.points)
    }
}
