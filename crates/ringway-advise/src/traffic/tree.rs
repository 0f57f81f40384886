//! Keys by prefix. The tree is bounded: where a segment takes many values, they are ids, and
//! their keys count as their parent's own.

use std::collections::BTreeMap;
use std::rc::Rc;

use super::segment::{self, Shape};
use super::tally::{Tally, Tie};
use crate::sets::Sets;

const MOST_BRANCHES: usize = 40_000;
/// Branches come and go, and each may leave a number in [`Room::tagged`].
const MOST_BRANCHES_EVER: usize = 1_000_000;
const DEEPEST: usize = 12;
const MOST_NUMBERED: usize = 100;
const MOST_NAMES: usize = 1_000;
const MOST_FIRST_NAMES: usize = 10_000;
const MOST_STARTS: usize = 16;

#[derive(Default)]
pub(crate) struct Branch {
    /// The keys that are in no child.
    pub(crate) own: Tally,
    pub(crate) names: Children,
    pub(crate) numbered: Children,
    /// Of [`Room::tagged`]: its own keys must be spread if, and only if, all of that set are.
    pub(crate) tagged: Option<(usize, Rc<Tie>)>,
    /// Every key that goes on like one of these is tied, seen or not.
    pub(crate) tied_starts: Vec<(Box<[u8]>, Rc<Tie>)>,
}

#[derive(Default)]
pub(crate) struct Children {
    pub(crate) by_segment: BTreeMap<Box<[u8]>, Box<Branch>>,
    /// It takes no more. So a child has met every key of its prefix, and misses no tie.
    pub(crate) is_closed: bool,
}

/// What all the trees share.
#[derive(Default)]
pub(crate) struct Room {
    branches: usize,
    branches_ever: usize,
    pub(crate) has_run_out: bool,
    pub(crate) tagged: Sets,
}

impl Branch {
    /// Returns the branch that has a key as its own, and what is left of the key.
    pub(crate) fn reach<'a>(
        &mut self,
        mut key: &'a [u8],
        room: &mut Room,
    ) -> (&mut Self, &'a [u8]) {
        let mut branch = self;
        for depth in 0..DEEPEST {
            let Some(segment) = segment::first(key) else { break };
            let shape = segment::shape(segment);
            if shape == Shape::Opaque || !branch.make_child(segment, shape, depth, room) {
                break;
            }
            branch = branch.of_shape(shape).by_segment.get_mut(segment).expect("it was made");
            key = &key[segment.len()..];
        }
        (branch, key)
    }

    /// Returns whether the child is there now.
    fn make_child(&mut self, segment: &[u8], shape: Shape, depth: usize, room: &mut Room) -> bool {
        let children = self.of_shape(shape);
        if children.by_segment.contains_key(segment) {
            return true;
        } else if children.is_closed {
            return false;
        }
        let is_first_name = shape == Shape::Name && depth == 0;
        let most = match shape {
            _ if is_first_name => MOST_FIRST_NAMES,
            Shape::Name => MOST_NAMES,
            _ => MOST_NUMBERED,
        };
        let is_wide = children.by_segment.len() >= most;
        // Deep branches leave room for the prefixes that turn up later.
        let kept_free = if depth < 2 { 0 } else { MOST_BRANCHES / 4 };
        let has_room =
            room.branches + kept_free < MOST_BRANCHES && room.branches_ever < MOST_BRANCHES_EVER;
        if has_room && !is_wide {
            (room.branches, room.branches_ever) = (room.branches + 1, room.branches_ever + 1);
            children.by_segment.insert(segment.into(), Box::default());
            return true;
        }
        children.is_closed = true;
        if is_wide && !is_first_name {
            for child in std::mem::take(&mut children.by_segment).into_values() {
                self.absorb(*child, room);
            }
        } else {
            room.has_run_out |= depth < 2;
        }
        false
    }

    fn of_shape(&mut self, shape: Shape) -> &mut Children {
        if shape == Shape::Name { &mut self.names } else { &mut self.numbered }
    }

    fn absorb(&mut self, other: Self, room: &mut Room) {
        room.branches -= 1;
        self.own.add(&other.own);
        match (&self.tagged, other.tagged) {
            (Some((own, _)), Some((others, _))) => room.tagged.join(*own, others),
            (None, others) => self.tagged = others,
            (_, None) => {}
        }
        for children in [other.names, other.numbered] {
            children.by_segment.into_values().for_each(|child| self.absorb(*child, room));
        }
    }

    /// Ties its own keys, and each child whose segment begins with `start`.
    pub(crate) fn tie_start(&mut self, start: &[u8], tie: impl Fn() -> Rc<Tie>) {
        self.own.tie.get_or_insert_with(&tie);
        let fits_no_child = segment::first(start).is_some() || segment::is_hopeless(start);
        if fits_no_child || self.tie_of_start(start).is_some() {
            return;
        }
        let start = if self.tied_starts.len() < MOST_STARTS { start } else { b"" };
        self.tied_starts.push((start.into(), tie()));
    }

    pub(crate) fn tie_of_start(&self, segment: &[u8]) -> Option<&Rc<Tie>> {
        self.tied_starts.iter().find(|(start, _)| segment.starts_with(start)).map(|(_, tie)| tie)
    }

    pub(crate) fn children(&self) -> impl Iterator<Item = (&str, &Self)> {
        let all = self.names.by_segment.iter().chain(&self.numbered.by_segment);
        all.map(|(segment, child)| (str::from_utf8(segment).expect("others are opaque"), &**child))
    }
}
