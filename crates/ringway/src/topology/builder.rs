use super::{Group, Node, Options, Topology};
use crate::{Error, Scheme};

/// Puts a [`Topology`] together in code, from the same parts as a topology file.
///
/// ```
/// use ringway::{Node, Scheme, Topology};
///
/// let topology = Topology::builder()
///     .scheme(Scheme::RING)
///     .option("points", 160)
///     .option("hash_tag", "{}")
///     .node(Node::new("cache-a").with_weight(2.0).with_zone("eu-1a"))
///     .node(Node::new("cache-b").with_zone("eu-1b"))
///     .build()?;
/// assert_eq!(topology.option("points"), Some("160"));
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, Debug, Default)]
#[must_use]
pub struct TopologyBuilder {
    scheme: Scheme,
    options: Vec<(String, String)>,
    nodes: Vec<Node>,
    groups: Vec<Group>,
    spread: Vec<String>,
}

impl TopologyBuilder {
    /// Sets the scheme. The default is [`Scheme::RING`].
    pub fn scheme(self, scheme: Scheme) -> Self {
        Self { scheme, ..self }
    }

    /// Sets an option by the key that it has in a topology file, such as `points` or `hash_tag`.
    pub fn option(mut self, key: &str, value: impl ToString) -> Self {
        self.options.push((key.to_owned(), value.to_string()));
        self
    }

    /// Adds a node after those already given.
    pub fn node(self, node: Node) -> Self {
        self.nodes([node])
    }

    /// Adds several nodes after those already given.
    pub fn nodes(mut self, nodes: impl IntoIterator<Item = Node>) -> Self {
        self.nodes.extend(nodes);
        self
    }

    /// Adds a group of keys that stay on one node.
    pub fn group(self, group: Group) -> Self {
        self.groups([group])
    }

    /// Adds several groups after those already given.
    pub fn groups(mut self, groups: impl IntoIterator<Item = Group>) -> Self {
        self.groups.extend(groups);
        self
    }

    /// Adds prefixes whose keys are placed one by one, although a group has a shorter prefix.
    pub fn spread(mut self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        self.spread.extend(prefixes.into_iter().map(Into::into));
        self
    }

    /// Checks everything and returns the topology.
    ///
    /// # Errors
    ///
    /// If an option or a node is not valid under the scheme, a group is not valid, or a limit is passed.
    pub fn build(self) -> Result<Topology, Error> {
        let options = Options::resolve(self.scheme, &self.options)?;
        let mut topology = Topology::assemble(self.scheme, options, self.nodes)?;
        topology.set_groups(self.groups, self.spread)?;
        self.scheme.rules().check(&topology)?;
        Ok(topology)
    }
}
