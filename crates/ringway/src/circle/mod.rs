//! The one ring search: from a 32-bit hash to the first point at or after it, wrapping round.

mod packed;
mod packer;
mod ring;

use packed::Packed;
pub(crate) use ring::{HashRing, WideRing};

use crate::lookup::{Arcs, HashArc, NodeIndex, Walk};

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

    #[inline(always)]
    pub(crate) fn owner(&self, hash: u32) -> NodeIndex {
        match self {
            Self::Packed(packed) => packed.owner(hash),
            Self::Wide(points) => points[successor(points, hash)].node,
        }
    }

    pub(crate) fn owners(&self, hashes: &[u32], owners: &mut [NodeIndex]) {
        match self {
            Self::Packed(packed) => packed::owners(packed, hashes, owners),
            Self::Wide(_) => {
                owners.iter_mut().zip(hashes).for_each(|(owner, &hash)| *owner = self.owner(hash))
            }
        }
    }

    /// The owner of `hash`, or `None` if a point lies exactly on it.
    #[inline]
    pub(crate) fn owner_off_points(&self, hash: u32) -> Option<NodeIndex> {
        match self {
            Self::Packed(packed) => packed.owner_off_points(hash),
            Self::Wide(points) => Some(points[successor(points, hash)])
                .filter(|point| point.position != hash)
                .map(|point| point.node),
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

#[cfg(test)]
mod tests;
