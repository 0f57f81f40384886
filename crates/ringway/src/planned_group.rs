//! What a change of topology does to each group.

use std::collections::HashSet;
use std::sync::Arc;

use crate::placement::Placement;
use crate::topology::{Group, Node};

/// Where one group is before and after a [`Plan`](crate::Plan). Groups are matched by name.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct PlannedGroup {
    name: String,
    from: Option<Arc<str>>,
    to: Option<Arc<str>>,
    moves: bool,
}

impl PlannedGroup {
    /// Returns the group's name.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// Returns the name of its old node, or `None` if the group is new or had no owner.
    pub fn from(&self) -> Option<&str> {
        self.from.as_deref()
    }

    /// Returns the name of its new node, or `None` if the group is gone or has no owner.
    pub fn to(&self) -> Option<&str> {
        self.to.as_deref()
    }

    /// Returns whether any key that is in the group, before or after, may change owner.
    ///
    /// That is so if the group changes node, and also if keys join it from another node or leave
    /// it for one.
    pub fn moves(&self) -> bool {
        self.moves
    }
}

/// The groups of `new` in its order, and then those that only `old` has.
pub(crate) fn between(old: &Placement, new: &Placement) -> Vec<PlannedGroup> {
    let moving = moving_groups(old, new);
    let is_gone = |group: &&Group| new.topology().grouping().index_of(group.name()).is_none();
    let gone = old.topology().groups().iter().filter(is_gone);
    let planned = new.topology().groups().iter().chain(gone).map(Group::name).map(|name| {
        let node = |side: &Placement| side.locate_group(name).map(|node| Arc::clone(&node.name));
        let moves = moving.contains(name);
        PlannedGroup { name: name.to_owned(), from: node(old), to: node(new), moves }
    });
    planned.collect()
}

/// Any key is treated, on both sides, as its longest prefix among those that either side lists.
fn moving_groups<'a>(old: &'a Placement, new: &'a Placement) -> HashSet<&'a str> {
    let lists = old.topology().grouping().lists().chain(new.topology().grouping().lists());
    let (old, new) = (Side::new(old), Side::new(new));
    let moves = |prefix: &&String| match (old.owners(prefix), new.owners(prefix)) {
        (Owners::None, _) => false,
        (Owners::One(from), Owners::One(to)) => from != to,
        _ => true,
    };
    let moving = lists.flat_map(|(_, prefixes)| prefixes).filter(moves);
    let groups =
        moving.flat_map(|prefix| [old.placement.group(prefix), new.placement.group(prefix)]);
    groups.flatten().map(Group::name).collect()
}

/// The nodes that the keys of one prefix can have.
#[derive(Clone, Copy)]
enum Owners<'a> {
    None,
    One(&'a str),
    Several,
}

struct Side<'a> {
    placement: &'a Placement,
    of_spread_keys: Owners<'a>,
}

impl<'a> Side<'a> {
    fn new(placement: &'a Placement) -> Self {
        let mut live = placement.topology().live_nodes();
        let of_spread_keys = match (live.next(), live.next()) {
            (None, _) => Owners::None,
            (Some((_, only)), None) => Owners::One(only.name()),
            _ => Owners::Several,
        };
        Self { placement, of_spread_keys }
    }

    fn owners(&self, prefix: &str) -> Owners<'a> {
        match self.placement.group(prefix) {
            Some(_) => {
                self.placement.locate(prefix).map(Node::name).map_or(Owners::None, Owners::One)
            }
            None => self.of_spread_keys,
        }
    }
}
