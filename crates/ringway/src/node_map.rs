use std::collections::HashMap;

use crate::{Node, Placement};

/// A placement with a value of your own for each node, such as its connection.
///
/// ```
/// use ringway::{Node, NodeMap, Placement, Topology};
///
/// let mut topology = Topology::builder().nodes(["a", "b"].map(Node::new)).build()?;
/// let mut requests = NodeMap::new(Placement::new(&topology)?, |_| 0);
/// *requests.locate_mut("user:42").unwrap() += 1;
///
/// topology.add_node(Node::new("c"))?;
/// requests.update(Placement::new(&topology)?, |_| 0);
/// assert_eq!(requests.values().iter().sum::<u32>(), 1);
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, Debug)]
pub struct NodeMap<T> {
    placement: Placement,
    values: Vec<T>,
}

impl<T> NodeMap<T> {
    /// Calls `make` for each node, drained ones too.
    pub fn new(placement: Placement, make: impl FnMut(&Node) -> T) -> Self {
        Self { values: placement.topology().nodes().iter().map(make).collect(), placement }
    }

    /// Takes up another placement. A node keeps its value if it has the same name and address, and
    /// `make` is called for each other. Returns the nodes that are gone or have a new address, with
    /// their values.
    pub fn update(
        &mut self,
        placement: Placement,
        mut make: impl FnMut(&Node) -> T,
    ) -> Vec<(Node, T)> {
        fn identity(node: &Node) -> (&str, Option<&str>) {
            (node.name(), node.location())
        }
        let (before, nodes) = (self.placement.topology().clone(), placement.topology().nodes());
        let places: HashMap<_, usize> = before.nodes().iter().map(identity).zip(0..).collect();
        // All are made first, so that a panic in `make` leaves the map whole.
        let sources: Vec<_> = nodes
            .iter()
            .map(|node| places.get(&identity(node)).ok_or_else(|| make(node)))
            .collect();
        let mut old: Vec<_> = self.values.drain(..).map(Some).collect();
        let value =
            |source: Result<&usize, T>| source.map_or_else(Some, |&place| old[place].take());
        self.values = sources.into_iter().filter_map(value).collect();
        self.placement = placement;
        before
            .nodes()
            .iter()
            .zip(old)
            .filter_map(|(node, value)| Some((node.clone(), value?)))
            .collect()
    }

    /// Returns the value of the key's owner. It costs no more than [`Placement::locate`].
    #[inline]
    pub fn locate(&self, key: impl AsRef<[u8]>) -> Option<&T> {
        self.values.get(usize::from(self.placement.owner(key.as_ref())))
    }

    /// Returns the value of the key's owner, to change it.
    #[inline]
    pub fn locate_mut(&mut self, key: impl AsRef<[u8]>) -> Option<&mut T> {
        self.values.get_mut(usize::from(self.placement.owner(key.as_ref())))
    }

    /// Returns the values of the key's [`replicas`](Placement::replicas), the owner's first.
    pub fn replicas<K: AsRef<[u8]>>(&self, key: K) -> impl Iterator<Item = &T> + use<'_, K, T> {
        self.placement.replica_indexes(key).map(|index| &self.values[index])
    }

    /// Returns the value of the node of this name. It takes time linear in the nodes.
    pub fn get(&self, name: &str) -> Option<&T> {
        self.iter().find(|(node, _)| node.name() == name).map(|(_, value)| value)
    }

    /// Returns each node with its value, in the topology's order.
    pub fn iter(&self) -> impl Iterator<Item = (&Node, &T)> {
        self.placement.topology().nodes().iter().zip(&self.values)
    }

    /// Returns the values, in the topology's order.
    #[inline]
    pub fn values(&self) -> &[T] {
        &self.values
    }

    /// Returns the values, in the topology's order, to change them.
    pub fn values_mut(&mut self) -> &mut [T] {
        &mut self.values
    }

    /// Returns the placement that is in force.
    pub fn placement(&self) -> &Placement {
        &self.placement
    }
}
