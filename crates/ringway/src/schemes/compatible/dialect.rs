//! A ring described by its labels, hashes, counts and tie rules, and built on the one search.

use std::fmt::Write;
use std::sync::Arc;

use sha1::{Digest, Sha1};

use super::whole_weight;
use crate::circle::{Circle, HashRing, MAX_POINTS, Point, WideRing};
use crate::error::{Error, ErrorKind};
use crate::hashes::{KeyHash, Md5Digest, Mirrored, NamedHash, md5};
use crate::lookup::{Lookup, NodeIndex};
use crate::schemes::Drained;
use crate::topology::{Node, Topology};

pub(super) struct Dialect {
    pub(super) label: Label,
    pub(super) count: Count,
    pub(super) points: Points,
    pub(super) search: Search,
    /// Which of the nodes that make one point keeps it.
    pub(super) duplicate: Duplicate,
}

/// How a node's stem and a number make a label.
#[derive(Clone, Copy)]
pub(super) enum Label {
    StemThenNumber {
        separator: &'static str,
    },
    NumberThenStem,
    /// The stem and the node's previous point, as four little-endian bytes.
    Chained,
}

/// How many labels a node has. It has weight w of the total W, among n nodes.
#[derive(Clone, Copy)]
pub(super) enum Count {
    Each(u32),
    PerWeight(u32),
    /// ⌊this × n × w / W⌋.
    Exact(u32),
    /// ⌊40 × n × w / W⌋ in single precision, which is sometimes one off.
    Float,
}

/// What turns a label into points, and a key into a position.
#[derive(Clone, Copy)]
pub(super) enum Points {
    /// Four from each label's MD5.
    Md5Words {
        keys: NamedHash,
    },
    Sha1 {
        keys: NamedHash,
    },
    /// One hash for both.
    Hashed(NamedHash),
    /// All 128 bits of MD5 for both.
    Md5Digest,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Search {
    AtOrAfter,
    After,
    AtOrBefore,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicate {
    First,
    Last,
}

impl Dialect {
    /// The form that libketama began: `stem-0`, `stem-1` and so on, at four points each.
    pub(super) fn ketama(keys: NamedHash) -> Self {
        Self {
            label: Label::StemThenNumber { separator: "-" },
            count: Count::Float,
            points: Points::Md5Words { keys },
            search: Search::AtOrAfter,
            duplicate: Duplicate::First,
        }
    }

    /// Refuses a ring of too many points.
    pub(super) fn check(&self, topology: &Topology) -> Result<(), Error> {
        let count = self.counter(topology);
        let total: u128 = topology.live_nodes().map(|(_, node)| u128::from(count(node))).sum();
        let message = |cure| {
            format!(
                "these nodes make {total} points, over the limit of {MAX_POINTS} (2^25); {cure}"
            )
        };
        let outcome = match (topology.live_nodes().max_by_key(|(_, node)| count(node)), self.count)
        {
            _ if total <= MAX_POINTS => Ok(()),
            (Some((index, _)), Count::PerWeight(_)) => {
                Err(Error::in_node(index.into(), "weight", message("scale the weights down")))
            }
            _ => Err(Error::in_option("points", message("lower `points`"))),
        };
        outcome.map_err(|error| error.of_kind(ErrorKind::TooLarge))
    }

    pub(super) fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let node_count = topology.nodes().len();
        // Every rule becomes "at or after": by moving the points back one, or by mirroring.
        let shift = u32::from(self.search == Search::After);
        let keys = match self.points {
            Points::Md5Words { keys } | Points::Sha1 { keys } | Points::Hashed(keys) => keys,
            Points::Md5Digest => {
                let mut points = Vec::new();
                self.each_label(topology, |label, node| {
                    points.push((md5::number(label).wrapping_sub(shift.into()), node));
                    0
                });
                let mut ring = WideRing::new(Md5Digest, points, node_count);
                ring.are_labels_past_points = shift == 1;
                return Arc::new(ring);
            }
        };
        let mirror = if self.search == Search::AtOrBefore { u32::MAX } else { 0 };
        let mut points = Vec::new();
        self.each_label(topology, |label, node| {
            let positions: &[u32] = match self.points {
                Points::Md5Words { .. } => &md5::words(label),
                Points::Sha1 { .. } => &[u32::from_be_bytes(Sha1::digest(label).as_chunks().0[0])],
                _ => &[keys.hash(label)],
            };
            points.extend(
                positions.iter().map(|position| Point {
                    position: position.wrapping_sub(shift) ^ mirror,
                    node,
                }),
            );
            positions[0]
        });
        let circle = Circle::new(points.iter().copied(), points.len(), node_count);
        match self.search {
            Search::AtOrBefore => Arc::new(HashRing { hash: Mirrored(keys), circle }),
            _ => Arc::new(HashRing { hash: keys, circle }),
        }
    }

    /// Calls `visit`, which returns the label's point, with the winners of duplicates first.
    fn each_label(&self, topology: &Topology, mut visit: impl FnMut(&[u8], NodeIndex) -> u32) {
        let (count, rules) = (self.counter(topology), topology.scheme().rules());
        let mut nodes = rules.listed_order(topology);
        if self.duplicate == Duplicate::Last {
            nodes.reverse();
        }
        let (mut digits, mut label) = (String::new(), Vec::new());
        for (index, node) in nodes {
            let (stem, mut previous) = (rules.stem(node), 0u32);
            for number in 0..count(node) {
                digits.clear();
                write!(digits, "{number}").ok();
                let parts: [&[u8]; 3] = match self.label {
                    Label::StemThenNumber { separator } => {
                        [&*stem, separator, &digits].map(str::as_bytes)
                    }
                    Label::NumberThenStem => [digits.as_bytes(), stem.as_bytes(), &[]],
                    Label::Chained => [stem.as_bytes(), &previous.to_le_bytes(), &[]],
                };
                label.clear();
                parts.iter().for_each(|part| label.extend_from_slice(part));
                previous = visit(&label, index);
            }
        }
    }

    fn counter(&self, topology: &Topology) -> impl Fn(&Node) -> u64 + use<> {
        let nodes = match topology.traits().drained {
            Drained::Counted => topology.nodes().len(),
            _ => topology.live_nodes().count(),
        } as u64;
        let (count, total) = (self.count, topology.nodes().iter().map(whole_weight).sum::<u64>());
        move |node| match (count, whole_weight(node)) {
            (Count::Each(labels), _) => labels.into(),
            (Count::PerWeight(labels), weight) => u64::from(labels) * weight,
            (Count::Exact(labels), weight) => u64::from(labels) * nodes * weight / total,
            (Count::Float, weight) => {
                (weight as f32 / total as f32 * 160.0 / 4.0 * nodes as f32) as u64
            }
        }
    }
}
