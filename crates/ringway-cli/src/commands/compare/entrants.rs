//! Puts the user's nodes under each scheme.

use std::path::Path;

use ringway::{Node, Scheme, Topology};

use crate::failure::Result;
use crate::figures::live_nodes;
use crate::input::TopologyFile;
use crate::output;

/// A ring's size follows the weights, so heavier ones would measure the scale and not the scheme.
const MOST_MEAN_WEIGHT: f64 = 10.0;

/// The nodes to compare on.
pub struct Pool {
    /// The user's topology, if its own scheme can serve it.
    pub own: Option<Topology>,
    /// The live nodes, without slots, and with their weights scaled.
    nodes: Vec<Node>,
    hash_tag: Option<String>,
    pub weight_scale: f64,
}

pub struct Entrant {
    pub scheme: Scheme,
    pub topology: Result<Topology, ringway::Error>,
}

impl Pool {
    pub fn example() -> Self {
        let node = |n| Node::new(format!("cache-{n}")).with_address(format!("10.0.0.{n}:11211"));
        Self { own: None, nodes: (1..=10).map(node).collect(), hash_tag: None, weight_scale: 1.0 }
    }

    pub fn read(path: &Path) -> Result<Self> {
        let (file, refusal) = TopologyFile::read_nodes(path)?;
        file.require_live_nodes()?;
        if let Some(refusal) = &refusal {
            output::warn(refusal);
        }
        let topology = file.topology;
        let weights: Vec<f64> = live_nodes(&topology).map(Node::weight).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        let weight_scale = if weights.iter().all(|&weight| weight == weights[0]) {
            weights[0]
        } else {
            10f64.powf((mean / MOST_MEAN_WEIGHT).log10().ceil().max(0.0))
        };
        Ok(Self {
            nodes: live_nodes(&topology).map(|node| rescaled(node, weight_scale)).collect(),
            hash_tag: topology.option("hash_tag").map(str::to_owned),
            own: refusal.is_none().then_some(topology),
            weight_scale,
        })
    }

    pub fn live_count(&self) -> usize {
        self.nodes.len()
    }

    /// The user's own scheme enters as the user has it; the others with their defaults.
    pub fn entrants(&self) -> Vec<Entrant> {
        let entrant = |scheme| {
            let own = self.own.clone().filter(|own| own.scheme() == scheme);
            Entrant { scheme, topology: own.map_or_else(|| self.under(scheme).build(), Ok) }
        };
        Scheme::all().map(entrant).collect()
    }

    pub fn under(&self, scheme: Scheme) -> ringway::TopologyBuilder {
        let builder = Topology::builder().scheme(scheme).nodes(self.nodes.clone());
        self.hash_tag.iter().fold(builder, |builder, tag| builder.option("hash_tag", tag))
    }
}

fn rescaled(node: &Node, scale: f64) -> Node {
    let bare = match (node.is_named(), node.address()) {
        (true, Some(address)) => Node::new(node.name()).with_address(address),
        (true, None) => Node::new(node.name()),
        (false, _) => Node::unnamed(node.name()),
    };
    bare.with_weight((node.weight() / scale * 1000.0).round().max(1.0) / 1000.0)
}
