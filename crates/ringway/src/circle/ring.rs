//! Lookups over a circle.

use super::{Circle, Point};
use crate::hashes::{HashId, KeyHash, WideHash};
use crate::lookup::{BATCH, HashArc, Layout, Lookup, NodeIndex, Walk, WideArcs};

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
        self.circle.owners(&hashes, owners);
    }

    fn circle_of_xxh3(&self) -> Option<&Circle> {
        (self.hash.id() == HashId::Xxh3).then_some(&self.circle)
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        Some(self.hash.position(key))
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

/// A ring of wide hashes. Their top 32 bits decide, unless a key shares those with a point.
pub(crate) struct WideRing<H> {
    hash: H,
    tops: Circle,
    points: Box<[(u128, NodeIndex)]>,
    /// Whether each point lies one before the hash of its label.
    pub(crate) are_labels_past_points: bool,
}

impl<H: WideHash> WideRing<H> {
    /// Of points that share a position, the first given owns it. There must be at least one.
    pub(crate) fn new(hash: H, mut points: Vec<(u128, NodeIndex)>, node_count: usize) -> Self {
        points.sort_by_key(|&(position, _)| position);
        let tops = points
            .iter()
            .map(|&(position, node)| Point { position: (position >> 96) as u32, node });
        Self {
            hash,
            tops: Circle::new(tops, points.len(), node_count),
            points: points.into(),
            are_labels_past_points: false,
        }
    }

    fn successor(&self, key: &[u8]) -> usize {
        let hash = self.hash.whole(key);
        self.points.partition_point(|&(position, _)| position < hash) % self.points.len()
    }

    #[inline]
    fn owner_by(&self, top: u32, key: &[u8]) -> NodeIndex {
        self.tops.owner_off_points(top).unwrap_or_else(|| self.points[self.successor(key)].1)
    }
}

impl<H: WideHash> Lookup for WideRing<H> {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.owner_by(self.hash.hash(key), key)
    }

    fn owners(&self, keys: &[&[u8]], owners: &mut [NodeIndex]) {
        let mut tops = [0; BATCH];
        self.hash.hash_many(keys, &mut tops);
        for ((owner, top), key) in owners.iter_mut().zip(tops).zip(keys) {
            *owner = self.owner_by(top, key);
        }
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        Some((self.hash.whole(key) >> 64) as u64)
    }

    /// Of the keys whose top 64 bits are a point's, only its own label will ever be met.
    fn wide_arcs(&self) -> Option<WideArcs<'_>> {
        let ends = self.points.iter().filter_map(|&(position, node)| {
            Some((((position >> 64) as u64).checked_sub(self.are_labels_past_points.into())?, node))
        });
        let mut previous = None;
        let ends = ends.chain([(u64::MAX, self.points[0].1)]);
        Some(Box::new(ends.filter(move |&(last, _)| previous.replace(last) != Some(last))))
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let (before, after) = self.points.split_at(self.successor(key));
        Box::new(after.iter().chain(before).map(|&(_, node)| node))
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Arcs { hash: self.hash.id(), arcs: self.tops.arcs() }
    }

    fn heap_bytes(&self) -> usize {
        self.tops.heap_bytes() + size_of_val(&*self.points)
    }
}
