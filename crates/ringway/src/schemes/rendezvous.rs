//! Weighted rendezvous hashing (Thaler and Ravishankar, 1998).

use std::cmp::Reverse;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Rules, Scheme};
use crate::lookup::race::{Time, by_rank, delay};
use crate::lookup::{Layout, Lookup, NodeIndex, Walk};
use crate::topology::Topology;

impl Scheme {
    /// Weighted rendezvous hashing: every node draws for every key.
    ///
    /// It is as monotone as a ring and perfectly balanced, but a lookup is linear in the nodes.
    pub const RENDEZVOUS: Self = Self(&Rendezvous);
}

struct Rendezvous;

impl Rules for Rendezvous {
    fn name(&self) -> &'static str {
        "rendezvous"
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let mut nodes: Vec<_> =
            topology.live_nodes_by_name().into_iter().zip(0..=NodeIndex::MAX).collect();
        nodes.sort_by_key(|((_, node), _)| node.milliweight());
        let classes = nodes.chunk_by(|((_, a), _), ((_, b), _)| a.milliweight() == b.milliweight());
        let classes = classes.map(|class| WeightClass {
            weight: class[0].0.1.milliweight(),
            entrants: (class.iter())
                .map(|&((index, node), name_rank)| Entrant {
                    seed: xxh3_64(node.name().as_bytes()),
                    name_rank,
                    index,
                })
                .collect(),
        });
        Arc::new(Entrants(classes.collect()))
    }
}

struct Entrants(Box<[WeightClass]>);

/// Among nodes of one weight the highest draw wins, so only that one needs a logarithm.
struct WeightClass {
    weight: u64,
    /// In the order of their names.
    entrants: Box<[Entrant]>,
}

struct Entrant {
    seed: u64,
    name_rank: NodeIndex,
    index: NodeIndex,
}

impl Entrant {
    #[inline]
    fn draw(&self, hash: u64) -> u64 {
        let mixed = (hash ^ self.seed).wrapping_mul(0xBF58_476D_1CE4_E5B9);
        (mixed ^ mixed >> 32).wrapping_mul(0x94D0_49BB_1331_11EB)
    }
}

impl WeightClass {
    #[inline]
    fn leader(&self, hash: u64) -> &Entrant {
        let (mut leader, mut highest) = (&self.entrants[0], 0);
        for entrant in &self.entrants {
            let draw = entrant.draw(hash);
            (leader, highest) =
                std::hint::select_unpredictable(draw > highest, (entrant, draw), (leader, highest));
        }
        leader
    }

    #[inline]
    fn rank(&self, entrant: &Entrant, hash: u64) -> (impl Ord + Send + use<>, NodeIndex) {
        let draw = entrant.draw(hash);
        let time = Time { delay: delay(draw | 1, 64), weight: self.weight };
        ((time, Reverse(draw), entrant.name_rank), entrant.index)
    }
}

impl Lookup for Entrants {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        let hash = xxh3_64(key);
        if let [only] = &*self.0 {
            return only.leader(hash).index;
        }
        let leaders = self.0.iter().map(|class| class.rank(class.leader(hash), hash));
        leaders.min().map_or(NodeIndex::MAX, |(_, index)| index)
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let hash = xxh3_64(key);
        by_rank(
            self.0
                .iter()
                .flat_map(|class| class.entrants.iter().map(|entrant| class.rank(entrant, hash))),
        )
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Unstructured
    }

    fn steps(&self) -> u64 {
        // A logarithm costs about five draws.
        self.0.iter().map(|class| class.entrants.len() as u64 + 5).sum()
    }

    fn heap_bytes(&self) -> usize {
        self.0.iter().map(|class| size_of_val(class) + size_of_val(&*class.entrants)).sum()
    }
}
