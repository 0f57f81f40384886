//! Which parts of the keyspace are used together, as far as a topology's groups could say.

use std::collections::HashMap;
use std::rc::Rc;

use super::tally::Tie;
use crate::sets::Sets;

/// Beyond this many, a new prefix counts as `""`.
const MOST_PREFIXES: usize = 1_000;

#[derive(Clone, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Part {
    /// By its place among the groups.
    Group(usize),
    /// Keys that are spread. A group would take them by this prefix.
    Spread(String),
}

pub(crate) struct Linked {
    pub(crate) part: Part,
    /// It cannot be spread as it is.
    pub(crate) tie: Option<Rc<Tie>>,
    /// The place of the node where its last tie ran, and so left any key that it made up.
    pub(crate) node: Option<usize>,
}

#[derive(Default)]
pub(crate) struct Links {
    pub(crate) parts: Vec<Linked>,
    places: HashMap<Part, usize>,
    /// Of places in `parts`.
    pub(crate) sets: Sets,
}

impl Links {
    /// `is_listed` says that the topology names the part, which bounds their number.
    pub(crate) fn place(&mut self, part: Part, is_listed: bool) -> usize {
        if let Some(&place) = self.places.get(&part) {
            return place;
        } else if !is_listed && self.parts.len() >= MOST_PREFIXES {
            return self.place(Part::Spread(String::new()), true);
        }
        self.parts.push(Linked { part: part.clone(), tie: None, node: None });
        self.places.insert(part, self.parts.len() - 1);
        self.sets.add()
    }
}
