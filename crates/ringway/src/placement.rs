use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

use crate::error::Error;
use crate::grouped::Grouped;
use crate::hashes::{HashTag, KeyHash, Xxh3};
use crate::lookup::{BATCH, HASHES, Layout, Lookup, NoOwner, NodeIndex, Walk, hashes_leaving};
use crate::replicas::Roster;
use crate::topology::{Group, Node, Topology};
use crate::warnings;

/// A topology built for lookups.
///
/// It is immutable and cheap to clone. To change the nodes, build another and swap it in.
///
/// ```
/// use ringway::{Node, Placement, Topology};
///
/// let topology = Topology::builder().nodes(["a", "b", "c"].map(Node::new)).build()?;
/// let placement = Placement::new(&topology)?;
/// let replicas: Vec<&Node> = placement.replicas("user:42").take(2).collect();
/// assert_eq!(placement.locate("user:42"), Some(replicas[0]));
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone)]
pub struct Placement {
    pub(crate) lookup: Arc<dyn Lookup>,
    pub(crate) tag: Option<HashTag>,
    topology: Topology,
    roster: Arc<Roster>,
    /// With groups, this is also `lookup`, and applies the tag itself. So `locate` needs no test.
    grouped: Option<Arc<Grouped>>,
}

impl Placement {
    /// Builds the topology's lookup structure. For a ring, the time is linear in the points.
    ///
    /// # Errors
    ///
    /// If changes have taken the topology past one of its scheme's limits.
    pub fn new(topology: &Topology) -> Result<Self, Error> {
        let rules = topology.scheme().rules();
        rules.check(topology)?;
        let has_owners = topology.live_nodes().next().is_some();
        let by_scheme = Self {
            lookup: if has_owners { rules.build(topology) } else { Arc::new(NoOwner) },
            tag: topology.option("hash_tag").and_then(HashTag::new),
            topology: topology.clone(),
            roster: Arc::new(Roster::new(topology)),
            grouped: None,
        };
        if topology.groups().is_empty() {
            return Ok(by_scheme);
        }
        let grouped = Arc::new(Grouped::new(by_scheme.clone()));
        Ok(Self { lookup: grouped.clone(), tag: None, grouped: Some(grouped), ..by_scheme })
    }

    /// Returns the topology that this was built from.
    #[inline]
    pub fn topology(&self) -> &Topology {
        &self.topology
    }

    /// Returns the node that owns `key`, or `None` if there are no nodes or all are drained.
    /// A group that is pinned to a drained node still has that owner.
    ///
    /// The answer is the same on every platform and in every release. On a ring or a table it
    /// takes constant expected time after hashing the key. It never allocates, except under
    /// `pymemcache` for a key that is not ASCII.
    #[inline]
    pub fn locate(&self, key: impl AsRef<[u8]>) -> Option<&Node> {
        self.node(self.owner(key.as_ref()))
    }

    /// Returns the owner's place in [`Topology::nodes`], with which to index a list of your own.
    /// [`NodeMap`](crate::NodeMap) keeps such a list for you.
    #[inline]
    pub fn locate_index(&self, key: impl AsRef<[u8]>) -> Option<usize> {
        index(self.owner(key.as_ref()))
    }

    /// Returns the group that `key` is in, or `None` if the key is spread. It never allocates.
    #[inline]
    pub fn group(&self, key: impl AsRef<[u8]>) -> Option<&Group> {
        self.grouped.as_ref()?.group(key.as_ref())
    }

    /// Returns the node of the group of this name, or `None` if there is no such group or it has
    /// no owner.
    pub fn locate_group(&self, name: &str) -> Option<&Node> {
        self.node(self.grouped.as_ref()?.node_of(self.topology.grouping().index_of(name)?))
    }

    /// Returns the key's slot under `redis-cluster`, `table` or `maglev`, and otherwise `None`.
    /// A key in a group has none, since no slot decides its owner.
    #[inline]
    pub fn slot(&self, key: impl AsRef<[u8]>) -> Option<u32> {
        self.lookup.slot(self.hashed_part(key.as_ref()))
    }

    /// Returns the owner of each key, in order.
    ///
    /// Under MD5 it hashes many keys at once, several times faster than [`locate`](Self::locate).
    pub fn locate_many<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Vec<Option<&Node>> {
        self.map_owners(keys.into_iter(), |index| self.node(index))
    }

    /// Returns the place of each key's owner in [`Topology::nodes`], in order.
    pub fn locate_indexes<K: AsRef<[u8]>>(
        &self,
        keys: impl IntoIterator<Item = K>,
    ) -> Vec<Option<usize>> {
        self.map_owners(keys.into_iter(), index)
    }

    #[inline]
    fn map_owners<K: AsRef<[u8]>, T>(
        &self,
        keys: impl Iterator<Item = K>,
        map: impl Fn(NodeIndex) -> T,
    ) -> Vec<T> {
        let mut owners = Vec::with_capacity(keys.size_hint().0);
        if let Some(circle) = self.lookup.circle_of_xxh3().filter(|_| self.tag.is_none()) {
            // Hashing here, in the caller's loop, spares gathering the keys first.
            let (mut keys, mut hashes, mut found) = (keys.fuse(), [0; BATCH], [0; BATCH]);
            loop {
                let hashed = hashes
                    .iter_mut()
                    .zip(&mut keys)
                    .map(|(hash, key)| *hash = Xxh3.hash(key.as_ref()));
                let count @ 1.. = hashed.count() else { return owners };
                circle.owners(&hashes[..count], &mut found[..count]);
                owners.extend(found[..count].iter().map(|&index| map(index)));
            }
        }
        in_batches(keys, |batch| {
            owners.extend(self.owner_array(batch)[..batch.len()].iter().map(|&index| map(index)))
        });
        owners
    }

    /// Returns where the key lies on the ring or among the slots, from 0 to `u64::MAX`. A plan's
    /// [`ranges`](crate::Plan::ranges) are of these. It is the same in every release, and depends on the
    /// scheme and its options, but not on the nodes.
    ///
    /// It is `None` for a key that is in a group or has no owner, and under a scheme that has no
    /// such space, as `rendezvous`, `jump` and `modulo` have not.
    pub fn position(&self, key: impl AsRef<[u8]>) -> Option<u64> {
        self.lookup.position(self.hashed_part(key.as_ref()))
    }

    /// Returns every node that is not drained, once each, in failover order: the owner first.
    ///
    /// With zones, it takes one node from each zone before any zone's second. Without, the
    /// second node under `ring`, `table`, `rendezvous`, `jump` and `modulo` is the one that would
    /// own `key` if the first were removed.
    /// The iterator is lazy, so `take` as many as you need.
    ///
    /// A group has the order of the key that is its name. Its pinned node comes first, even if
    /// that is drained, and takes its zone's first turn.
    pub fn replicas<K: AsRef<[u8]>>(
        &self,
        key: K,
    ) -> impl Iterator<Item = &Node> + Send + use<'_, K> {
        self.replica_indexes(key).map(|index| &self.topology.nodes()[index])
    }

    /// Returns the places of the key's [`replicas`](Self::replicas) in [`Topology::nodes`].
    pub fn replica_indexes<K: AsRef<[u8]>>(
        &self,
        key: K,
    ) -> impl Iterator<Item = usize> + Send + use<'_, K> {
        self.failover_order(key.as_ref()).map(usize::from)
    }

    /// Returns each node's share of the spread keys, in the topology's order.
    ///
    /// Shares are counted over every hash value, not sampled. Schemes without a layout to count,
    /// such as `jump` and `rendezvous`, give each node its target by construction. Groups play
    /// no part: see [`locate_group`](Self::locate_group).
    pub fn shares(&self) -> Vec<Share<'_>> {
        let targets = self.topology.targets();
        let shares = match self.lookup.layout() {
            Layout::Arcs { arcs, .. } => {
                let (mut shares, mut start) = (vec![0.0; targets.len()], 0);
                for arc in arcs {
                    let end = u64::from(arc.last) + 1;
                    shares[usize::from(arc.node)] += (end - start) as f64 / HASHES as f64;
                    start = end;
                }
                shares
            }
            Layout::Remainders { hash_bits, list, .. } => {
                let hashes = |places| hashes_leaving(places, list.places(), hash_bits) as f64;
                let mut shares = vec![0.0; targets.len()];
                for (node, places) in list.runs() {
                    shares[usize::from(node)] = hashes(places) / hashes(0..list.places());
                }
                shares
            }
            Layout::Unstructured => targets.clone(),
        };
        let nodes = self.topology.nodes().iter().zip(shares).zip(targets);
        nodes.map(|((node, share), target)| Share { node, share, target }).collect()
    }

    /// Returns the ring or the slot map, or `None` if the scheme has neither.
    ///
    /// Each item is the end of an arc, as a fraction of the way round, and the arc's owner. The
    /// first arc starts at 0, each other where the one before ends, and the last ends at 1.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn arcs(&self) -> Option<impl Iterator<Item = (f64, &Node)>> {
        let Layout::Arcs { arcs, .. } = self.lookup.layout() else { return None };
        Some(arcs.filter_map(|arc| {
            Some(((f64::from(arc.last) + 1.0) / HASHES as f64, self.node(arc.node)?))
        }))
    }

    /// Returns this placement as it would be if every key were spread.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn by_scheme(&self) -> &Self {
        self.grouped.as_ref().map_or(self, |grouped| &grouped.scheme)
    }

    /// Returns whether every key has an owner. With no weight at all, that takes pinned groups.
    #[doc(hidden)] // For Ringway's own crates. Any release may change it.
    pub fn owns_every_key(&self) -> bool {
        let prefixes = self.topology.grouping().lists().flat_map(|(_, prefixes)| prefixes);
        prefixes.map(String::as_str).chain([""]).all(|prefix| self.locate(prefix).is_some())
    }

    /// Describes what is allowed in this placement, but probably not meant. That includes
    /// [`Topology::warnings`].
    pub fn warnings(&self) -> Vec<String> {
        warnings::of(self)
    }

    /// Returns the bytes that the lookup structure takes, beside the topology that it shares.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn memory(&self) -> usize {
        self.lookup.heap_bytes()
    }

    #[inline]
    pub(crate) fn owner(&self, key: &[u8]) -> NodeIndex {
        self.lookup.owner(self.hashed_part(key))
    }

    /// `keys` are one batch from [`in_batches`].
    pub(crate) fn owners<K: AsRef<[u8]>>(&self, keys: &[K]) -> impl Iterator<Item = NodeIndex> {
        self.owner_array(keys).into_iter().take(keys.len())
    }

    #[inline]
    fn owner_array<K: AsRef<[u8]>>(&self, keys: &[K]) -> [NodeIndex; BATCH] {
        let (mut parts, mut owners) = ([&[][..]; BATCH], [0; BATCH]);
        parts.iter_mut().zip(keys).for_each(|(part, key)| *part = key.as_ref());
        if let Some(tag) = self.tag {
            parts[..keys.len()].iter_mut().for_each(|part| *part = tag.apply(part));
        }
        self.lookup.owners(&parts[..keys.len()], &mut owners[..keys.len()]);
        owners
    }

    pub(crate) fn failover_order(
        &self,
        key: &[u8],
    ) -> impl Iterator<Item = NodeIndex> + Send + use<'_> {
        let drained_owner = self.grouped.as_ref().and_then(|grouped| grouped.drained_owner(key));
        self.roster.order(self.walk(key), drained_owner)
    }

    pub(crate) fn walk(&self, key: &[u8]) -> Walk<'_> {
        self.lookup.failover(self.hashed_part(key))
    }

    #[inline]
    fn hashed_part<'k>(&self, key: &'k [u8]) -> &'k [u8] {
        self.tag.map_or(key, |tag| tag.apply(key))
    }

    #[inline]
    pub(crate) fn node(&self, index: NodeIndex) -> Option<&Node> {
        self.topology.nodes().get(usize::from(index))
    }
}

#[inline]
fn index(owner: NodeIndex) -> Option<usize> {
    (owner != NodeIndex::MAX).then_some(owner.into())
}

/// Hands `keys` to `each` a batch at a time, in constant memory.
pub(crate) fn in_batches<K>(keys: impl Iterator<Item = K>, mut each: impl FnMut(&[K])) {
    let mut keys = keys.fuse();
    let mut batch = Vec::with_capacity(BATCH);
    loop {
        batch.clear();
        batch.extend(keys.by_ref().take(BATCH));
        if batch.is_empty() {
            return;
        }
        each(&batch);
    }
}

/// Placements are equal if their topologies are.
impl PartialEq for Placement {
    fn eq(&self, other: &Self) -> bool {
        self.topology == other.topology
    }
}

impl Eq for Placement {}

impl Hash for Placement {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.topology.hash(state);
    }
}

impl fmt::Debug for Placement {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Placement").field("topology", &self.topology).finish_non_exhaustive()
    }
}

/// How much of the key space one node owns, and how much its weight asks for.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Share<'a> {
    node: &'a Node,
    share: f64,
    target: f64,
}

impl<'a> Share<'a> {
    /// Returns the node.
    pub fn node(&self) -> &'a Node {
        self.node
    }

    /// Returns the share of the spread keys that the node owns, from 0 to 1.
    pub fn share(&self) -> f64 {
        self.share
    }

    /// Returns the node's share of the total weight, from 0 to 1.
    pub fn target(&self) -> f64 {
        self.target
    }
}
