//! Puts the user's nodes under each scheme.

use ringway::{Node, Scheme, Topology};

use crate::figures::live_nodes;
use crate::variants::{plain_node, settings_under};

/// A ring's size follows the weights, so heavier ones would measure the scale and not the scheme.
const MOST_MEAN_WEIGHT: f64 = 10.0;

/// The nodes to compare on.
pub struct Pool {
    /// The user's topology, if its own scheme can serve it.
    pub own: Option<Topology>,
    /// The live nodes, without slots, and with their weights scaled.
    nodes: Vec<Node>,
    settings: Topology,
    pub weight_scale: f64,
}

pub struct Entrant {
    pub scheme: Scheme,
    pub topology: Result<Topology, ringway::Error>,
}

impl Pool {
    pub fn example() -> Self {
        let node = |n| Node::new(format!("cache-{n}")).with_address(format!("10.0.0.{n}:11211"));
        let topology = Topology::builder().nodes((1..=10).map(node)).build();
        Self::new(topology.expect("the example is valid"), false)
    }

    /// `is_own` says whether the topology's scheme is the user's choice.
    pub fn new(topology: Topology, is_own: bool) -> Self {
        let weights: Vec<f64> = live_nodes(&topology).map(Node::weight).collect();
        let mean = weights.iter().sum::<f64>() / weights.len() as f64;
        let weight_scale = if weights.iter().all(|&weight| weight == weights[0]) {
            weights[0]
        } else {
            10f64.powf((mean / MOST_MEAN_WEIGHT).log10().ceil().max(0.0))
        };
        let rescaled = |node: &Node| {
            let thousandths = (node.weight() / weight_scale * 1000.0).round().max(1.0);
            plain_node(node, true).with_weight(thousandths / 1000.0)
        };
        Self {
            nodes: live_nodes(&topology).map(rescaled).collect(),
            own: is_own.then(|| topology.clone()),
            settings: topology,
            weight_scale,
        }
    }

    pub fn live_count(&self) -> usize {
        self.nodes.len()
    }

    /// The user's own scheme enters as the user has it; the others with their defaults.
    pub fn entrants(&self, with_compatible: bool) -> Vec<Entrant> {
        let entrant = |scheme| {
            let own = self.own.clone().filter(|own| own.scheme() == scheme);
            Entrant { scheme, topology: own.map_or_else(|| self.under(scheme).build(), Ok) }
        };
        let is_own = |scheme| self.own.as_ref().is_some_and(|own| own.scheme() == scheme);
        Scheme::all()
            .filter(|&scheme| with_compatible || !scheme.is_compatible() || is_own(scheme))
            .map(entrant)
            .collect()
    }

    pub fn under(&self, scheme: Scheme) -> ringway::TopologyBuilder {
        settings_under(&self.settings, scheme, true).nodes(self.nodes.clone())
    }
}
