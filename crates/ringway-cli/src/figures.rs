//! Figures that several reports derive from shares and plans.

use std::collections::HashMap;

use ringway::{Node, Placement, Plan, Topology};

/// How far shares stray from the weights.
#[derive(Clone, Copy, serde::Serialize)]
pub struct Balance {
    /// The highest ratio of a node's share to its target.
    pub peak_to_mean: f64,
    /// The root mean square of those ratios' distances from 1.
    pub sigma_over_mu: f64,
}

impl Balance {
    /// Takes each node's share and target. With no target above 0, both figures are 0.
    pub fn of(nodes: impl Iterator<Item = (f64, f64)>) -> Self {
        let ratios: Vec<f64> = nodes
            .filter(|&(_, target)| target > 0.0)
            .map(|(share, target)| share / target)
            .collect();
        let squares: f64 = ratios.iter().map(|ratio| (ratio - 1.0).powi(2)).sum();
        Self {
            peak_to_mean: ratios.iter().copied().fold(0.0, f64::max),
            sigma_over_mu: (squares / ratios.len().max(1) as f64).sqrt(),
        }
    }
}

pub fn live_nodes(topology: &Topology) -> impl Iterator<Item = &Node> {
    topology.nodes().iter().filter(|node| node.weight() > 0.0)
}

/// The place in its topology of a node that `placement` returned.
pub fn node_index(placement: &Placement, node: &Node) -> usize {
    placement.topology().nodes().element_offset(node).expect("a placement returns its own nodes")
}

/// The share that `hash % n` would move, over the live nodes in file order. It has no weights.
///
/// With n nodes before and m after, remainders i and j occur together once in lcm(n, m) hashes
/// if they are equal modulo gcd(n, m), and otherwise never.
pub fn modulo_share(old: &Topology, new: &Topology) -> f64 {
    let new_places: HashMap<_, _> = live_nodes(new).map(Node::name).zip(0u64..).collect();
    let (before, after) = (live_nodes(old).count() as u64, new_places.len() as u64);
    if before == 0 || after == 0 {
        return if before == after { 0.0 } else { 1.0 };
    }
    let divisor = num_integer::gcd(before, after);
    let stays = |(node, place): &(&Node, u64)| {
        new_places.get(node.name()).is_some_and(|new_place| new_place % divisor == place % divisor)
    };
    1.0 - live_nodes(old).zip(0..).filter(stays).count() as f64 / (before * after / divisor) as f64
}

/// The share that moves between nodes that are in both topologies with the same weight.
pub fn untouched_share(old: &Topology, new: &Topology, plan: &Plan) -> f64 {
    let [old, new] = [old, new].map(|topology| {
        topology.nodes().iter().map(|node| (node.name(), node.weight())).collect::<HashMap<_, _>>()
    });
    let untouched = |name| old.get(name) == new.get(name);
    let flows = plan.flows().iter().filter(|flow| untouched(flow.from()) && untouched(flow.to()));
    flows.fold(0.0, |sum, flow| sum + flow.share())
}
