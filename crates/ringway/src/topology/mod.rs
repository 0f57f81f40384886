mod builder;
mod fingerprint;
mod group;
mod node;
mod options;
mod read;
#[cfg(feature = "serde")]
mod serialized;
pub(crate) mod slots;
mod write;

use std::collections::HashSet;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::sync::Arc;

pub use builder::TopologyBuilder;
pub use group::Group;
use group::Grouping;
pub use node::Node;
pub(crate) use options::{BRACES_ONLY, Fallback, OptionRule, Options, Values, points_rule};

use crate::error::{Error, ErrorKind, quoted, suggest};
use crate::lookup::NodeIndex;
use crate::schemes::{Scheme, Traits, Weights};

/// The newest version of the file format that this release reads.
const NEWEST_FORMAT: i64 = 2;

/// Leaves the last index free to mean "no node".
const MAX_NODES: usize = NodeIndex::MAX as usize;

/// A scheme, its options, its nodes and its groups.
///
/// Parse one from TOML or use [`Topology::builder`]. `to_string` gives TOML back, with the
/// defaults spelled out. Clones are cheap, and a change that fails leaves the topology as it was.
///
/// ```
/// let mut topology: ringway::Topology = r#"
///     [[nodes]]
///     name = "cache-a"
///
///     [[nodes]]
///     name = "cache-b"
/// "#.parse()?;
/// topology.set_weight("cache-b", 2.5)?;
/// assert!(topology.to_string().contains("weight = 2.5"));
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, PartialEq)]
pub struct Topology(Arc<Parts>);

#[derive(Clone, PartialEq)]
struct Parts {
    scheme: Scheme,
    traits: Traits,
    options: Options,
    nodes: Vec<Node>,
    names: HashSet<Arc<str>>,
    grouping: Arc<Grouping>,
}

impl Topology {
    /// Starts a topology in code.
    pub fn builder() -> TopologyBuilder {
        TopologyBuilder::default()
    }

    fn assemble(scheme: Scheme, options: Options, nodes: Vec<Node>) -> Result<Self, Error> {
        let mut parts = Parts::new(scheme, options, nodes)?;
        if parts.traits.lists_slots {
            slots::settle(&mut parts.nodes)?;
        }
        Ok(Self(Arc::new(parts)))
    }

    /// Returns the scheme.
    pub fn scheme(&self) -> Scheme {
        self.0.scheme
    }

    /// Returns the value of an option such as `points` or `hash_tag`, or else its default.
    pub fn option(&self, key: &str) -> Option<&str> {
        self.0.options.get(key)
    }

    /// Returns the key and value of every option that has one, defaults included.
    pub fn options(&self) -> impl Iterator<Item = (&'static str, &str)> {
        self.0.options.iter().map(|(rule, value)| (rule.key, value))
    }

    /// Returns the nodes, in the order given.
    #[inline]
    pub fn nodes(&self) -> &[Node] {
        &self.0.nodes
    }

    /// Returns the node of this name. It takes time linear in the nodes.
    pub fn node(&self, name: &str) -> Option<&Node> {
        self.nodes().iter().find(|node| node.name() == name)
    }

    /// Returns the groups, in the order given.
    pub fn groups(&self) -> &[Group] {
        &self.0.grouping.groups
    }

    /// Returns the prefixes whose keys are placed one by one, although a group has a shorter
    /// prefix. Keys that match no prefix at all are placed in the same way.
    pub fn spread(&self) -> &[String] {
        &self.0.grouping.spread
    }

    /// Replaces the groups and the spread prefixes in one change.
    ///
    /// # Errors
    ///
    /// If a group has no prefixes, shares its name or is pinned to a node that is not there; if a
    /// prefix is listed twice or is over 1,024 bytes; or if there are over 10,000 prefixes.
    pub fn set_groups(
        &mut self,
        groups: impl IntoIterator<Item = Group>,
        spread: impl IntoIterator<Item = impl Into<String>>,
    ) -> Result<(), Error> {
        let spread = spread.into_iter().map(Into::into).collect();
        let grouping = Grouping::new(groups.into_iter().collect(), spread)?;
        grouping.check_pins(self.nodes(), &self.0.names)?;
        Arc::make_mut(&mut self.0).grouping = Arc::new(grouping);
        Ok(())
    }

    /// Returns whether the node can own a key: it has weight, or a group is pinned to it.
    #[doc(hidden)] // For Ringway's own crates. Any release may change it.
    pub fn holds_keys(&self, node: &Node) -> bool {
        !node.is_drained() || self.0.grouping.pins_to(node.name())
    }

    /// Adds a node after the others.
    ///
    /// # Errors
    ///
    /// If the node is not valid under the scheme, or its name is taken.
    pub fn add_node(&mut self, node: Node) -> Result<(), Error> {
        if node.slots().is_some() && self.traits().lists_slots {
            return Err(Error::new(
                ErrorKind::InvalidNode,
                "a node that is added gets its slots from the others; list none",
            ));
        }
        self.edit(|parts| parts.push(node))
    }

    /// Removes the node of this name, and returns it.
    ///
    /// # Errors
    ///
    /// If there is no such node, or a group is pinned to it.
    pub fn remove_node(&mut self, name: &str) -> Result<Node, Error> {
        let index = self.index_of(name)?;
        self.0.grouping.check_kept(|node| node != name)?;
        self.edit(|parts| {
            parts.names.remove(name);
            Ok(parts.nodes.remove(index))
        })
    }

    /// Changes the weight of the node of this name. Weight 0 drains it.
    ///
    /// # Errors
    ///
    /// If there is no such node, or the weight is not valid under the scheme.
    pub fn set_weight(&mut self, name: &str, weight: f64) -> Result<(), Error> {
        self.change_node(name, |node| node.with_weight(weight))
    }

    /// Changes the address of the node of this name. Its keys stay, unless the scheme hashes
    /// addresses.
    ///
    /// # Errors
    ///
    /// If there is no such node, it is unnamed, or the address is not valid.
    pub fn set_address(&mut self, name: &str, address: impl Into<String>) -> Result<(), Error> {
        if self.node(name).is_some_and(|node| !node.is_named()) {
            let message = format!(
                "{} is known only by its address, so a new address makes it a different node; \
                 remove it, and add a node at the new address",
                quoted(name)
            );
            return Err(Error::new(ErrorKind::InvalidNode, message));
        }
        self.change_node(name, |node| node.with_address(address))
    }

    fn change_node(&mut self, name: &str, change: impl FnOnce(Node) -> Node) -> Result<(), Error> {
        let index = self.index_of(name)?;
        let node = change(self.nodes()[index].clone());
        node.check(self.scheme(), self.traits(), index)?;
        self.edit(|parts| {
            parts.nodes[index] = node;
            Ok(())
        })
    }

    /// Replaces all the nodes in one change.
    ///
    /// Under `redis-cluster` the slots are reassigned from the present ones, whatever `nodes`
    /// list. That can move fewer than making the same changes one by one.
    ///
    /// # Errors
    ///
    /// If a node is not valid under the scheme, two have one name, or a group is pinned to a node
    /// that would go.
    pub fn set_nodes(&mut self, nodes: impl IntoIterator<Item = Node>) -> Result<(), Error> {
        let replacement = Parts::new(self.scheme(), self.resolved().clone(), nodes)?;
        self.0.grouping.check_kept(|node| replacement.names.contains(node))?;
        self.edit(|parts| {
            *parts = Parts { grouping: Arc::clone(&parts.grouping), ..replacement };
            Ok(())
        })
    }

    /// Applies a change that does nothing if it fails, and then reassigns any slots.
    fn edit<T>(&mut self, change: impl FnOnce(&mut Parts) -> Result<T, Error>) -> Result<T, Error> {
        let before = self.traits().lists_slots.then(|| self.clone());
        let parts = Arc::make_mut(&mut self.0);
        let result = change(parts)?;
        if let Some(before) = before {
            slots::reassign(before.nodes(), &mut parts.nodes);
        }
        Ok(result)
    }

    /// Returns 16 hex digits that stand for this topology's placement.
    ///
    /// Clients with equal fingerprints agree on every key's owner and failover order. Comments,
    /// spelled-out defaults and access settings play no part. Nor do node order, addresses and
    /// drained nodes, unless the scheme or a pin depends on them, nor the order of groups and
    /// prefixes. The value is the same in every release.
    pub fn fingerprint(&self) -> String {
        fingerprint::of(self)
    }

    /// Describes the settings that a compatible scheme's original does not have.
    pub fn warnings(&self) -> Vec<String> {
        crate::warnings::of_topology(self)
    }

    fn index_of(&self, name: &str) -> Result<usize, Error> {
        let names = || self.nodes().iter().map(Node::name);
        names().position(|other| other == name).ok_or_else(|| {
            Error::new(
                ErrorKind::UnknownNode,
                format!("no node is named {}; {}", quoted(name), suggest(name, names())),
            )
        })
    }

    /// The oldest that has all its keys, so that earlier releases read whatever they can.
    fn format_version(&self) -> i64 {
        let has_newer_option = self.options().any(|(key, _)| options::is_for_redis_only(key));
        if has_newer_option || !self.grouping().is_empty() { 2 } else { self.traits().format }
    }

    pub(crate) fn grouping(&self) -> &Grouping {
        &self.0.grouping
    }

    pub(crate) fn traits(&self) -> Traits {
        self.0.traits
    }

    pub(crate) fn resolved(&self) -> &Options {
        &self.0.options
    }

    /// The nodes that are not drained, in the order given.
    pub(crate) fn live_nodes(&self) -> impl Iterator<Item = (NodeIndex, &Node)> {
        (0..=NodeIndex::MAX).zip(self.nodes()).filter(|(_, node)| !node.is_drained())
    }

    /// The nodes that are not drained, in the order that settles ties: by name, bytewise.
    pub(crate) fn live_nodes_by_name(&self) -> Vec<(NodeIndex, &Node)> {
        let mut nodes: Vec<_> = self.live_nodes().collect();
        nodes.sort_unstable_by_key(|(_, node)| node.name());
        nodes
    }

    /// Each node's `id`, or else the one that HAProxy would give it: the first that is free, from its
    /// place in the list and from the last one given.
    pub(crate) fn ids(&self) -> Vec<u32> {
        let (taken, mut next) =
            (HashSet::<_>::from_iter(self.nodes().iter().filter_map(Node::id)), 0);
        let id = |node: &Node| {
            next += 1;
            while node.id().is_none() && taken.contains(&next) {
                next += 1;
            }
            node.id().unwrap_or(next)
        };
        self.nodes().iter().map(id).collect()
    }

    /// Each node's weight in thousandths, as the scheme takes it.
    pub(crate) fn weights(&self) -> impl Iterator<Item = u64> {
        self.nodes().iter().map(|node| self.weight_of(node))
    }

    fn weight_of(&self, node: &Node) -> u64 {
        match self.traits().weights {
            Weights::Ignored if !node.is_drained() => 1000,
            _ => node.milliweight(),
        }
    }

    /// Each node's share of the total weight; all 0 if there is none.
    pub(crate) fn targets(&self) -> Vec<f64> {
        let total = self.weights().map(u128::from).sum::<u128>().max(1);
        self.weights().map(|weight| weight as f64 / total as f64).collect()
    }
}

impl Parts {
    fn new(
        scheme: Scheme,
        options: Options,
        nodes: impl IntoIterator<Item = Node>,
    ) -> Result<Self, Error> {
        let mut parts = Self {
            scheme,
            traits: scheme.rules().traits(&options),
            options,
            nodes: Vec::new(),
            names: HashSet::new(),
            grouping: Arc::default(),
        };
        nodes.into_iter().try_for_each(|node| parts.push(node))?;
        Ok(parts)
    }

    fn push(&mut self, node: Node) -> Result<(), Error> {
        let index = self.nodes.len();
        node.check(self.scheme, self.traits, index)?;
        if node.sentinel_name().is_some() && self.options.get("sentinels").is_none() {
            let message = "a node has a `sentinel_name`, but there are no Sentinels to ask; \
                           add sentinels = [\"HOST:26379\"] above the nodes";
            return Err(Error::in_node(index, "sentinel_name", message));
        }
        let identity = if node.is_named() { "name" } else { "address" };
        if index == MAX_NODES {
            let message = format!("a topology holds at most {MAX_NODES} nodes; split the pool");
            return Err(Error::in_node(index, identity, message).of_kind(ErrorKind::TooLarge));
        }
        if !self.names.insert(Arc::clone(&node.name)) {
            let message = format!(
                "two nodes are named {}; a name decides which keys a node owns, so rename or \
                 remove the duplicate",
                quoted(node.name())
            );
            return Err(Error::in_node(index, identity, message).of_kind(ErrorKind::DuplicateNode));
        }
        self.nodes.push(node);
        Ok(())
    }
}

impl Eq for Topology {}

impl Hash for Topology {
    fn hash<H: Hasher>(&self, state: &mut H) {
        (self.scheme(), self.nodes(), self.groups(), self.spread()).hash(state);
        self.options().for_each(|option| option.hash(state));
    }
}

impl fmt::Debug for Topology {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Topology")
            .field("scheme", &self.0.scheme)
            .field("options", &self.0.options)
            .field("nodes", &self.0.nodes)
            .field("groups", &self.groups())
            .field("spread", &self.spread())
            .finish()
    }
}
