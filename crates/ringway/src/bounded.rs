//! Consistent hashing with bounded loads (Mirrokni, Thorup and Zadimoghaddam, 2018).

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::SeqCst;

use crate::lookup::NodeIndex;
use crate::{Error, ErrorKind, Node, Placement};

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
    millifactor: u128,
    /// A node has room while its load × `denominator` is below the total load × its numerator.
    numerators: Box<[u128]>,
    denominator: u128,
    /// Rises before a node's load and falls after it, so it is never below their sum.
    total: Arc<AtomicUsize>,
    loads: Box<[Arc<AtomicUsize>]>,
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
            return Err(Error::new(
                ErrorKind::InvalidOption,
                format!(
                    "a load factor must be from 1 to {MAX_FACTOR}, and {factor} is not; 1.25 is a \
                     good start"
                ),
            ));
        }
        let loads = placement.topology().nodes().iter().map(|_| Arc::default()).collect();
        Ok(Self::sharing(placement, (factor * 1000.0).round() as u128, Arc::default(), loads))
    }

    /// Returns the same loads over other nodes. A node of the same name shares its count with this
    /// one, so guards that are still held go on counting, and both can be used while you swap.
    /// Load on a node that has gone counts towards the total until it is released.
    #[must_use]
    pub fn with_placement(&self, placement: Placement) -> Self {
        let before = self.placement().topology().nodes().iter().map(Node::name);
        let before: HashMap<_, _> = before.zip(&self.0.loads).collect();
        let load = |node: &Node| before.get(node.name()).copied().cloned().unwrap_or_default();
        let loads = placement.topology().nodes().iter().map(load).collect();
        Self::sharing(placement, self.0.millifactor, Arc::clone(&self.0.total), loads)
    }

    /// Returns the placement that it goes by.
    pub fn placement(&self) -> &Placement {
        &self.0.placement
    }

    fn sharing(
        placement: Placement,
        millifactor: u128,
        total: Arc<AtomicUsize>,
        loads: Box<[Arc<AtomicUsize>]>,
    ) -> Self {
        let weights: Vec<_> = placement.topology().weights().map(u128::from).collect();
        Self(Arc::new(Counts {
            numerators: weights.iter().map(|weight| weight * millifactor).collect(),
            denominator: weights.iter().sum::<u128>() * 1000,
            millifactor,
            total,
            loads,
            placement,
        }))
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
        &self.counts.placement.topology().nodes()[self.index()]
    }

    /// Returns that node's place in the topology that it was acquired under.
    pub fn index(&self) -> usize {
        self.index.into()
    }
}

impl Drop for LoadGuard {
    fn drop(&mut self) {
        self.counts.loads[usize::from(self.index)].fetch_sub(1, SeqCst);
        self.counts.total.fetch_sub(1, SeqCst);
    }
}
