//! Which keys a plan moves: one at a time, or as ranges of positions.

use std::fmt;
use std::ops::RangeInclusive;

use crate::lookup::Layout;
use crate::{Node, Placement};

/// The two placements that a plan is between.
#[derive(Clone)]
pub(crate) struct Sides {
    pub(crate) old: Placement,
    pub(crate) new: Placement,
}

/// The keys at some [positions](Placement::position), which all move from one node to another.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct MovedRange<'a> {
    first: u64,
    last: u64,
    from: &'a Node,
    to: &'a Node,
}

impl Sides {
    pub(crate) fn of_key(&self, key: &[u8]) -> Option<(&Node, &Node)> {
        self.old.locate(key).zip(self.new.locate(key)).filter(|(from, to)| from.name() != to.name())
    }

    pub(crate) fn ranges(&self) -> Option<impl Iterator<Item = MovedRange<'_>>> {
        let (old, new) = (self.old.by_scheme(), self.new.by_scheme());
        let hash_of = |placement: &Placement| match placement.lookup.layout() {
            Layout::Arcs { hash, .. } => Some((hash, placement.tag)),
            _ => None,
        };
        if hash_of(old)? != hash_of(new)? {
            return None;
        }
        let mut first = 0;
        let overlaps = overlaps(old.lookup.wide_arcs()?, new.lookup.wide_arcs()?);
        let moved = overlaps.filter_map(move |(last, from, to)| {
            let first = std::mem::replace(&mut first, last.wrapping_add(1));
            let (from, to) = (old.node(from)?, new.node(to)?);
            (from.name() != to.name()).then_some(MovedRange { first, last, from, to })
        });
        let mut moved = moved.peekable();
        Some(std::iter::from_fn(move || {
            let mut range = moved.next()?;
            while let Some(next) = moved.next_if(|next| range.goes_on_in(next)) {
                range.last = next.last;
            }
            Some(range)
        }))
    }
}

/// Sweeps two lists of arcs side by side, each a last position and its node, and gives the same with both nodes.
pub(crate) fn overlaps<P: Ord + Copy, N: Copy>(
    mut old: impl Iterator<Item = (P, N)>,
    mut new: impl Iterator<Item = (P, N)>,
) -> impl Iterator<Item = (P, N, N)> {
    let (mut old_arc, mut new_arc) = (old.next(), new.next());
    std::iter::from_fn(move || {
        let ((old_last, from), (new_last, to)) = old_arc.zip(new_arc)?;
        if old_last <= new_last {
            old_arc = old.next();
        }
        if new_last <= old_last {
            new_arc = new.next();
        }
        Some((old_last.min(new_last), from, to))
    })
}

/// Plans are compared by their figures alone.
impl PartialEq for Sides {
    fn eq(&self, _: &Self) -> bool {
        true
    }
}

impl fmt::Debug for Sides {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("..")
    }
}

impl<'a> MovedRange<'a> {
    /// Returns the positions. A range never wraps round.
    pub fn positions(&self) -> RangeInclusive<u64> {
        self.first..=self.last
    }

    /// Returns the old owner.
    pub fn from(&self) -> &'a Node {
        self.from
    }

    /// Returns the new owner.
    pub fn to(&self) -> &'a Node {
        self.to
    }

    fn goes_on_in(&self, next: &Self) -> bool {
        next.first - 1 == self.last
            && std::ptr::eq(self.from, next.from)
            && std::ptr::eq(self.to, next.to)
    }
}
