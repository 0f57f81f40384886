use std::cmp::Reverse;

use super::race::by_rank;
use super::{Layout, Lookup, NodeIndex, Walk};

/// How one node scores keys.
pub(crate) trait Scoring: std::panic::RefUnwindSafe + Send + Sync {
    /// What all nodes need of a key, worked out once.
    type Key<'k>;
    /// See [`Lookup::steps`].
    const STEPS: u64;

    fn prepare(key: &[u8]) -> Self::Key<'_>;

    fn score(&self, key: &Self::Key<'_>) -> u64;
}

/// Rendezvous hashing without weights. Of equal scores, the node listed first wins.
pub(crate) struct HighestScore<S>(pub(crate) Box<[(S, NodeIndex)]>);

impl<S: Scoring> Lookup for HighestScore<S> {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        let key = S::prepare(key);
        let (mut leader, mut highest) = (self.0[0].1, 0);
        for (node, index) in &self.0 {
            let score = node.score(&key);
            (leader, highest) = std::hint::select_unpredictable(
                score > highest,
                (*index, score),
                (leader, highest),
            );
        }
        leader
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let key = S::prepare(key);
        by_rank(
            self.0
                .iter()
                .enumerate()
                .map(|(place, (node, index))| ((Reverse(node.score(&key)), place), *index)),
        )
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Unstructured
    }

    fn steps(&self) -> u64 {
        self.0.len() as u64 * S::STEPS
    }

    fn heap_bytes(&self) -> usize {
        size_of_val(&*self.0)
    }
}
