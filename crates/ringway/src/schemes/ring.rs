//! The weighted ring with virtual nodes (Karger et al., 1997).

use std::sync::Arc;

use xxhash_rust::xxh3::{xxh3_64, xxh3_64_with_seed};

use super::{Rules, Scheme};
use crate::circle::{Circle, HashRing, MAX_POINTS, Point};
use crate::error::{Error, ErrorKind};
use crate::hashes::Xxh3;
use crate::lookup::Lookup;
use crate::topology::{Node, OptionRule, Topology, points_rule};

impl Scheme {
    /// A weighted ring with virtual nodes. Option: `points`, per unit of weight.
    ///
    /// Adding, removing or reweighting a node moves keys only to or from that node.
    pub const RING: Self = Self(&Ring);
}

struct Ring;

impl Rules for Ring {
    fn name(&self) -> &'static str {
        "ring"
    }

    fn options(&self) -> &'static [OptionRule] {
        const { &[points_rule("1000")] }
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        let points = topology.resolved().number("points");
        let total = total_points(topology, points);
        if total <= MAX_POINTS {
            return Ok(());
        }
        let scale = 10u128.pow((total / MAX_POINTS).ilog10() + 1);
        // A round figure reads better than the very largest that fits.
        let round_figures = (0..8).rev().flat_map(|power| [5, 2, 1].map(|n| n * 10u32.pow(power)));
        let cure =
            match round_figures.into_iter().find(|&n| total_points(topology, n) <= MAX_POINTS) {
                Some(fewer) => format!("set points = {fewer}, or divide every weight by {scale}"),
                None => format!("divide every weight by {scale}"),
            };
        let message = format!(
            "these weights at points = {points} make {total} points, over the limit of \
             {MAX_POINTS} (2^25); {cure}"
        );
        let heaviest = topology.live_nodes().max_by_key(|(_, node)| node.milliweight());
        let error = match heaviest {
            Some((index, node)) if node.weight() > f64::from(points) || node.weight() > 1000.0 => {
                Error::in_node(index.into(), "weight", message)
            }
            _ => Error::in_option("points", message),
        };
        Err(error.of_kind(ErrorKind::TooLarge))
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let per_weight = topology.resolved().number("points");
        let nodes = topology.live_nodes_by_name();
        let points = nodes.iter().flat_map(|&(index, node)| {
            // Name and number are separate inputs, so node1's point 10 is not node11's point 0.
            let seed = xxh3_64(node.name().as_bytes());
            (0..point_count(node, per_weight) as u64).map(move |number| Point {
                position: (xxh3_64_with_seed(&number.to_le_bytes(), seed) >> 32) as u32,
                node: index,
            })
        });
        let count = total_points(topology, per_weight) as usize;
        Arc::new(HashRing {
            hash: Xxh3,
            circle: Circle::new(points, count, topology.nodes().len()),
        })
    }
}

/// Depends on no other node, which is what keeps their keys in place when this one changes.
fn point_count(node: &Node, per_weight: u32) -> u128 {
    ((u128::from(node.milliweight()) * u128::from(per_weight) + 500) / 1000).max(1)
}

fn total_points(topology: &Topology, per_weight: u32) -> u128 {
    topology.live_nodes().map(|(_, node)| point_count(node, per_weight)).sum()
}
