//! The one ring search: from a 32-bit hash to the first point at or after it, wrapping round.

mod packed;
mod packer;

use packed::Packed;

use crate::hashes::KeyHash;
use crate::lookup::{Arcs, HashArc, Layout, Lookup, NodeIndex, Walk};

/// The most points that a ring may have.
pub(crate) const MAX_POINTS: u128 = 1 << 25;

/// One virtual node.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Point {
    pub(crate) position: u32,
    pub(crate) node: NodeIndex,
}

/// Points in order, ready to search.
///
/// Points that share a position are all kept, so that the loser of a tie is next in the
/// failover order, as it would be the owner without the winner.
pub(crate) enum Circle {
    Packed(Packed),
    /// For points too sparse or too bunched to pack. The owners are the same.
    Wide(Box<[Point]>),
}

impl Circle {
    /// Takes `count` points, at least one, of nodes whose indexes are below `node_count`.
    ///
    /// Of points that share a position, the first given owns it.
    pub(crate) fn new(
        points: impl Iterator<Item = Point> + Clone,
        count: usize,
        node_count: usize,
    ) -> Self {
        packer::pack(points.clone(), count, node_count).map(Self::Packed).unwrap_or_else(|| {
            let mut points: Box<[Point]> = points.collect();
            points.sort_by_key(|point| point.position);
            Self::Wide(points)
        })
    }

    #[inline]
    pub(crate) fn owner(&self, hash: u32) -> NodeIndex {
        match self {
            Self::Packed(packed) => packed.owner(hash),
            Self::Wide(points) => points[successor(points, hash)].node,
        }
    }

    /// Goes once round, from the owner of `hash`.
    pub(crate) fn walk(&self, hash: u32) -> Walk<'_> {
        match self {
            Self::Packed(packed) => Box::new(packed.walk(hash)),
            Self::Wide(points) => {
                let (before, after) = points.split_at(successor(points, hash));
                Box::new(after.iter().chain(before).map(|point| point.node))
            }
        }
    }

    pub(crate) fn arcs(&self) -> Arcs<'_> {
        match self {
            Self::Packed(packed) => arcs_of(packed.points(), self.owner(0)),
            Self::Wide(points) => arcs_of(points.iter().copied(), self.owner(0)),
        }
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        match self {
            Self::Packed(packed) => packed.heap_bytes(),
            Self::Wide(points) => size_of_val(&**points),
        }
    }
}

#[inline(never)]
fn successor(points: &[Point], hash: u32) -> usize {
    points.partition_point(|point| point.position < hash) % points.len()
}

fn arcs_of<'a>(points: impl Iterator<Item = Point> + 'a, first_node: NodeIndex) -> Arcs<'a> {
    let wrap = Point { position: u32::MAX, node: first_node };
    let mut previous = None;
    Box::new(
        points
            .chain([wrap])
            .filter(move |point| previous.replace(point.position) != Some(point.position))
            .map(|point| HashArc { last: point.position, node: point.node }),
    )
}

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

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        self.circle.walk(self.hash.hash(key))
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Arcs { hash: self.hash.name(), arcs: self.circle.arcs() }
    }

    fn heap_bytes(&self) -> usize {
        self.circle.heap_bytes()
    }
}

#[cfg(test)]
mod tests;
