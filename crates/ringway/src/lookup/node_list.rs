//! Lookups that pick a place in a list of nodes, so that the list's order matters.

use super::{NodeIndex, Walk};
use crate::topology::Topology;

/// Nodes in order, each holding one or more consecutive places.
pub(crate) struct NodeList {
    nodes: Box<[NodeIndex]>,
    /// Where each node's places end. Empty if every node has one place.
    ends: Box<[u64]>,
    places: u64,
}

impl NodeList {
    /// Takes each node with its number of places, which is at least 1.
    pub(crate) fn new(nodes: impl Iterator<Item = (NodeIndex, u64)>) -> Self {
        let mut places = 0;
        let (nodes, mut ends): (Vec<_>, Vec<_>) = nodes
            .map(|(node, count)| {
                places += count;
                (node, places)
            })
            .unzip();
        if places == nodes.len() as u64 {
            ends.clear();
        }
        Self { nodes: nodes.into(), ends: ends.into(), places }
    }

    /// The live nodes, in the order given.
    pub(crate) fn one_each(topology: &Topology) -> Self {
        Self::new(topology.live_nodes().map(|(index, _)| (index, 1)))
    }

    #[inline]
    pub(crate) fn places(&self) -> u64 {
        self.places
    }

    #[inline]
    pub(crate) fn at(&self, place: u64) -> NodeIndex {
        self.nodes[self.position_of(place)]
    }

    /// Each node with its places.
    pub(crate) fn runs(&self) -> impl Iterator<Item = (NodeIndex, std::ops::Range<u64>)> {
        (0..self.nodes.len()).map(|position| (self.nodes[position], self.run(position)))
    }

    /// Picks again and again, each time as if the nodes already picked were not listed.
    ///
    /// `pick` chooses a place below the number that it is given.
    pub(crate) fn without_replacement<'a>(
        &'a self,
        pick: impl Fn(u64) -> u64 + Send + 'a,
    ) -> Walk<'a> {
        let (mut picked, mut left) = (Vec::<std::ops::Range<u64>>::new(), self.places);
        Box::new((0..self.nodes.len()).map(move |_| {
            let (mut place, mut before) = (pick(left), 0);
            while let Some(run) = picked.get(before).filter(|run| run.start <= place) {
                (place, before) = (place + run.end - run.start, before + 1);
            }
            let position = self.position_of(place);
            let run = self.run(position);
            left -= run.end - run.start;
            picked.insert(before, run);
            self.nodes[position]
        }))
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        size_of_val(&*self.nodes) + size_of_val(&*self.ends)
    }

    #[inline]
    fn position_of(&self, place: u64) -> usize {
        if self.ends.is_empty() {
            place as usize
        } else {
            self.ends.partition_point(|&end| end <= place)
        }
    }

    fn run(&self, position: usize) -> std::ops::Range<u64> {
        let end = |position: usize| self.ends.get(position).copied().unwrap_or(position as u64 + 1);
        position.checked_sub(1).map_or(0, end)..end(position)
    }
}
