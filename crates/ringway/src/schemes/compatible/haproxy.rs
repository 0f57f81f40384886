//! HAProxy 2.6: `hash-type consistent`.

use std::collections::HashSet;
use std::sync::Arc;

use super::{USUAL, whole_weight};
use crate::circle::{Circle, HashRing, MAX_POINTS, Point};
use crate::error::{Error, ErrorKind, quoted};
use crate::hashes::KeyHash;
use crate::hashes::haproxy::{Function, HaproxyHash, avalanche};
use crate::lookup::{Layout, Lookup, NodeIndex, Walk};
use crate::schemes::{Rules, Scheme, Traits};
use crate::topology::{Fallback, OptionRule, Options, Topology, Values};

impl Scheme {
    /// HAProxy's `hash-type consistent`. Options: `hash` and `avalanche`. A node's keys follow from its
    /// [`id`](crate::Node::with_id), or else from its place in the list.
    pub const HAPROXY: Self = Self(&Haproxy);
}

const MAX_WEIGHT: u64 = 256;
const POINTS_A_WEIGHT: u64 = 16;

struct Haproxy;

impl Rules for Haproxy {
    fn name(&self) -> &'static str {
        "haproxy"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[
            OptionRule {
                key: "hash",
                values: Values::OneOf(&["sdbm", "djb2", "wt6", "crc32", "source"]),
                default: Fallback::Fixed("sdbm"),
            },
            OptionRule { key: "avalanche", values: Values::Flag, default: Fallback::Fixed("true") },
        ]
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { has_ids: true, format: 2, ..USUAL }
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        let (mut ids, mut points) = (HashSet::new(), 0);
        for (index, node) in topology.nodes().iter().enumerate() {
            let name = || quoted(node.name());
            points += u128::from(whole_weight(node) * POINTS_A_WEIGHT);
            if whole_weight(node) > MAX_WEIGHT {
                let message = format!(
                    "the weight of {} is over HAProxy's limit of {MAX_WEIGHT}; scale the weights down",
                    name()
                );
                return Err(Error::in_node(index, "weight", message));
            } else if let Some(id) = node.id().filter(|&id| !ids.insert(id)) {
                let message = format!(
                    "{} has id {id}, and so has an earlier node; give each its own",
                    name()
                );
                return Err(Error::in_node(index, "id", message).of_kind(ErrorKind::DuplicateNode));
            } else if points > MAX_POINTS {
                let message = format!(
                    "these nodes make over {MAX_POINTS} points (2^25); scale the weights down"
                );
                return Err(Error::in_node(index, "weight", message).of_kind(ErrorKind::TooLarge));
            }
        }
        Ok(())
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let (ids, mut points) = (topology.ids(), Vec::new());
        for (node, given) in topology.live_nodes() {
            let first = ids[usize::from(node)].wrapping_mul((MAX_WEIGHT * POINTS_A_WEIGHT) as u32);
            let numbers = 0..(whole_weight(given) * POINTS_A_WEIGHT) as u32;
            points
                .extend(numbers.map(|number| Point { position: avalanche(first + number), node }));
        }
        points.sort_by_key(|point| point.position);
        // Each point reaches half way to the next.
        let borders = points.iter().zip(points.iter().cycle().skip(1)).map(|(point, next)| {
            let half = next.position.wrapping_sub(point.position) / 2;
            Point { position: point.position.wrapping_add(half), node: point.node }
        });
        let circle = Circle::new(borders, points.len(), topology.nodes().len());
        Arc::new(NearestPoint {
            borders: HashRing { hash: hash_of(topology), circle },
            points: points.into(),
        })
    }
}

fn hash_of(topology: &Topology) -> HaproxyHash {
    let function = match topology.option("hash") {
        Some("djb2") => Function::Djb2,
        Some("wt6") => Function::Wt6,
        Some("crc32") => Function::Crc32,
        Some("source") => Function::Source,
        _ => Function::Sdbm,
    };
    HaproxyHash { function, avalanches: topology.option("avalanche") == Some("true") }
}

/// A key goes to the nearest point on either side. The one before it wins a tie.
struct NearestPoint {
    borders: HashRing<HaproxyHash>,
    points: Box<[Point]>,
}

impl Lookup for NearestPoint {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.borders.owner(key)
    }

    fn position(&self, key: &[u8]) -> Option<u64> {
        self.borders.position(key)
    }

    /// By rising distance, which is where HAProxy sends the key as servers go down.
    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let hash = self.borders.hash.hash(key);
        let (before, after) =
            self.points.split_at(self.points.partition_point(|it| it.position < hash));
        let round = after.iter().chain(before);
        let (mut onwards, mut backwards) = (round.clone().peekable(), round.rev().peekable());
        Box::new((0..self.points.len()).map_while(move |_| {
            let ahead = onwards.peek()?.position.wrapping_sub(hash);
            let nearer = backwards.next_if(|it| hash.wrapping_sub(it.position) <= ahead);
            Some(nearer.or_else(|| onwards.next())?.node)
        }))
    }

    fn layout(&self) -> Layout<'_> {
        self.borders.layout()
    }

    fn heap_bytes(&self) -> usize {
        self.borders.heap_bytes() + size_of_val(&*self.points)
    }
}
