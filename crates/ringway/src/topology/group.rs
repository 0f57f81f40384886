//! Keys that stay on one node, and the checks of a topology's `spread` and `[[groups]]`.

use std::collections::{HashMap, HashSet};
use std::sync::Arc;

use super::Node;
use super::node::{MAX_TEXT_BYTES, unprintable};
use crate::error::{Error, ErrorKind, Site, quoted, suggest};

const MAX_PREFIXES: usize = 10_000;

/// Keys that stay on one node, chosen by how they begin.
///
/// The longest prefix of the whole key decides, among those of every group and of the topology's
/// [`spread`](crate::Topology::spread). A group is checked when it joins a topology.
///
/// ```
/// use ringway::{Group, Node, Placement, Topology};
///
/// let topology = Topology::builder()
///     .nodes(["a", "b", "c"].map(Node::new))
///     .group(Group::new("main").with_prefixes([""]).with_node("a"))
///     .spread(["cache:"])
///     .build()?;
/// let placement = Placement::new(&topology)?;
/// assert_eq!(placement.locate("queue:mail").unwrap().name(), "a");
/// assert_eq!(placement.group("cache:42"), None);
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Group {
    name: String,
    prefixes: Vec<String>,
    node: Option<String>,
}

impl Group {
    /// Makes a group with no prefixes yet. It lives where the scheme puts the key `name`.
    pub fn new(name: impl Into<String>) -> Self {
        Self { name: name.into(), prefixes: Vec::new(), node: None }
    }

    /// Sets the prefixes of the group's keys. `""` takes every key that no other prefix does.
    #[must_use]
    pub fn with_prefixes(self, prefixes: impl IntoIterator<Item = impl Into<String>>) -> Self {
        Self { prefixes: prefixes.into_iter().map(Into::into).collect(), ..self }
    }

    /// Pins the group to the node of this name, which may have weight 0.
    #[must_use]
    pub fn with_node(self, name: impl Into<String>) -> Self {
        Self { node: Some(name.into()), ..self }
    }

    /// Returns the name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the prefixes, in the order given.
    pub fn prefixes(&self) -> &[String] {
        &self.prefixes
    }

    /// Returns the name of the node that the group is pinned to, if it is.
    pub fn node(&self) -> Option<&str> {
        self.node.as_deref()
    }

    fn fault(&self) -> Option<(&'static str, String)> {
        if self.name.trim().is_empty() {
            let message = "a group's name is empty; write one, such as \"main\"";
            Some(("name", message.to_owned()))
        } else if let Some(message) = unprintable("name", &self.name) {
            Some(("name", message))
        } else if self.prefixes.is_empty() {
            let message = format!(
                "the group {} has no prefixes; list some, as in prefixes = [\"queue:\"], or \
                 [\"\"] for all keys that no other prefix takes",
                quoted(&self.name)
            );
            Some(("prefixes", message))
        } else {
            None
        }
    }
}

/// A topology's groups and spread prefixes, checked against each other.
#[derive(Default, PartialEq)]
pub(crate) struct Grouping {
    pub(crate) groups: Vec<Group>,
    pub(crate) spread: Vec<String>,
    index_by_name: HashMap<String, usize>,
    pinned_nodes: HashSet<String>,
}

impl Grouping {
    pub(super) fn new(groups: Vec<Group>, spread: Vec<String>) -> Result<Self, Error> {
        let mut index_by_name = HashMap::new();
        for (index, group) in groups.iter().enumerate() {
            if let Some((key, message)) = group.fault() {
                return Err(Error::at(Site::Group { index, key }, message));
            }
            if index_by_name.insert(group.name.clone(), index).is_some() {
                let message = format!(
                    "two groups are named {}; rename one, or list all their prefixes in one",
                    quoted(&group.name)
                );
                return Err(Error::at(Site::Group { index, key: "name" }, message));
            }
        }
        let pinned_nodes = groups.iter().filter_map(|group| group.node.clone()).collect();
        let grouping = Self { groups, spread, index_by_name, pinned_nodes };
        grouping.check_prefixes()?;
        Ok(grouping)
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.spread.is_empty()
    }

    pub(crate) fn index_of(&self, name: &str) -> Option<usize> {
        self.index_by_name.get(name).copied()
    }

    pub(super) fn pins_to(&self, node: &str) -> bool {
        self.pinned_nodes.contains(node)
    }

    /// Each list of prefixes, with its group's place, or `None` for `spread`.
    pub(crate) fn lists(&self) -> impl Iterator<Item = (Option<usize>, &[String])> {
        let grouped = self.groups.iter().enumerate();
        std::iter::once((None, self.spread.as_slice()))
            .chain(grouped.map(|(index, group)| (Some(index), group.prefixes())))
    }

    /// `names` are those of `nodes`.
    pub(super) fn check_pins(
        &self,
        nodes: &[Node],
        names: &HashSet<Arc<str>>,
    ) -> Result<(), Error> {
        for (index, group) in self.groups.iter().enumerate() {
            if let Some(node) = group.node().filter(|node| !names.contains(*node)) {
                let message = format!(
                    "the group {} is pinned to {}, but no node has that name; {}",
                    quoted(&group.name),
                    quoted(node),
                    suggest(node, nodes.iter().map(Node::name))
                );
                return Err(Error::at(Site::Group { index, key: "node" }, message)
                    .of_kind(ErrorKind::UnknownNode));
            }
        }
        Ok(())
    }

    /// Refuses a change of nodes that would take a group's pinned node away.
    pub(super) fn check_kept(&self, is_kept: impl Fn(&str) -> bool) -> Result<(), Error> {
        let lost = |group: &Group| {
            let node = group.node().filter(|node| !is_kept(node))?;
            Some(Error::new(
                ErrorKind::PinnedNode,
                format!(
                    "the group {} is pinned to {}, so that node cannot be removed; pin the group \
                     to another node, or remove its `node`",
                    quoted(&group.name),
                    quoted(node)
                ),
            ))
        };
        self.groups.iter().find_map(lost).map_or(Ok(()), Err)
    }

    fn check_prefixes(&self) -> Result<(), Error> {
        let list_name = |group: Option<usize>| match group {
            Some(index) => format!("the group {}", quoted(&self.groups[index].name)),
            None => "`spread`".to_owned(),
        };
        let mut listed_in = HashMap::new();
        for (group, prefixes) in self.lists() {
            for (index, prefix) in prefixes.iter().enumerate() {
                let message = if prefix.len() > MAX_TEXT_BYTES {
                    let prefix = quoted(prefix);
                    format!("the prefix {prefix} is over {MAX_TEXT_BYTES} bytes; shorten it")
                } else if let Some(first) = listed_in.insert(prefix, group) {
                    let lists = match first == group {
                        true => list_name(group),
                        false => format!("{} and in {}", list_name(first), list_name(group)),
                    };
                    format!("the prefix {} is listed twice, in {lists}; keep one", quoted(prefix))
                } else if listed_in.len() > MAX_PREFIXES {
                    format!(
                        "a topology holds at most {MAX_PREFIXES} prefixes, in `spread` and its \
                         groups together; use fewer and shorter ones, or hash tags"
                    )
                } else {
                    continue;
                };
                return Err(Error::at(Site::Prefix { group, index }, message));
            }
        }
        Ok(())
    }
}
