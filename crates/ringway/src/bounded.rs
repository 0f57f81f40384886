//! Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam, 2018).

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::lookup::NodeIndex;
use crate::{Error, Node, Placement};

const MAX_FACTOR: f64 = 1000.0;

/// Sends work to a key's owner unless that node is too busy, and then down the failover order.
///
/// Use it where any node can serve any key, as with requests to caches that fill themselves.
/// Clones share their counts, and it takes no lock.
///
/// ```
/// use ringway::{BoundedLoads, Node, Placement, Topology};
///
/// let topology = Topology::builder().nodes(["a", "b"].map(Node::new)).build()?;
/// let loads = BoundedLoads::new(Placement::new(&topology)?, 1.0)?;
/// let first = loads.acquire("hot key").unwrap();
/// let second = loads.acquire("hot key").unwrap();
/// assert_ne!(first.node(), second.node());
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct BoundedLoads(Arc<Counts>);

#[derive(Debug)]
struct Counts {
    placement: Placement,
    /// A node has room while its load × `denominator` is below the total load × its numerator.
    numerators: Box<[u128]>,
    denominator: u128,
    /// Rises before a node's load and falls after it, so it is never below their sum.
    total: AtomicUsize,
    loads: Box<[AtomicUsize]>,
}

/// One unit of load on a node. Dropping it releases the unit.
#[derive(Debug)]
#[must_use = "the load is released when the guard is dropped"]
pub struct LoadGuard {
    counts: Arc<Counts>,
    index: NodeIndex,
}

impl BoundedLoads {
    /// Starts with no load. A node may carry up to `factor` times its share of the total.
    ///
    /// # Errors
    ///
    /// If `factor`, which is rounded to 0.001, is not from 1 to 1,000.
    pub fn new(placement: Placement, factor: f64) -> Result<Self, Error> {
        if !(1.0..=MAX_FACTOR).contains(&factor) {
            return Err(Error::new(format!(
                "a load factor is from 1 to {MAX_FACTOR}, and {factor} is not; 1.25 is a good start"
            )));
        }
        let weights: Vec<_> = placement.topology().weights().map(u128::from).collect();
        let millifactor = (factor * 1000.0).round() as u128;
        Ok(Self(Arc::new(Counts {
            numerators: weights.iter().map(|weight| weight * millifactor).collect(),
            denominator: weights.iter().sum::<u128>() * 1000,
            total: AtomicUsize::new(0),
            loads: weights.iter().map(|_| AtomicUsize::new(0)).collect(),
            placement,
        })))
    }

    /// Puts one unit of load on the first node in the key's failover order that is under
    /// ⌈factor × total load × its share of the weight⌉. The total counts this unit.
    ///
    /// A node of weight 0 has no share to bound, and takes all the load of its pinned groups.
    ///
    /// Returns `None` only if the key has no owner.
    pub fn acquire(&self, key: impl AsRef<[u8]>) -> Option<LoadGuard> {
        let (counts, key) = (&self.0, key.as_ref());
        let owner = counts.placement.owner(key);
        counts.loads.get(usize::from(owner))?;
        counts.total.fetch_add(1, SeqCst);
        let mut found = Some(owner).filter(|&owner| counts.try_take(owner));
        // Some node always has room, but other threads may take it first.
        loop {
            if let Some(index) = found {
                return Some(LoadGuard { counts: Arc::clone(counts), index });
            }
            found = counts.placement.failover_order(key).find(|&index| counts.try_take(index));
        }
    }

    /// Returns each node with its present load, in the topology's order.
    pub fn loads(&self) -> impl Iterator<Item = (&Node, usize)> {
        self.0
            .placement
            .topology()
            .nodes()
            .iter()
            .zip(self.0.loads.iter().map(|load| load.load(SeqCst)))
    }
}

impl Counts {
    fn try_take(&self, index: NodeIndex) -> bool {
        let index = usize::from(index);
        let has_room = |load: usize| {
            self.numerators[index] == 0
                || load as u128 * self.denominator
                    < self.total.load(SeqCst) as u128 * self.numerators[index]
        };
        self.loads[index]
            .fetch_update(SeqCst, SeqCst, |load| has_room(load).then_some(load + 1))
            .is_ok()
    }
}

impl LoadGuard {
    /// Returns the node that carries this unit.
    pub fn node(&self) -> &Node {
        &self.counts.placement.topology().nodes()[usize::from(self.index)]
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        self.counts.loads[usize::from(self.index)].fetch_sub(1, SeqCst);
        self.counts.total.fetch_sub(1, SeqCst);
    }
}
