//! Weights that even out memory: a node with a group takes fewer of the spread keys.

use ringway::{Node, Placement, Topology};

use crate::Sample;

/// Sets the weights, as finely as the scheme allows. `sizes` says how much each node should hold
/// beside the others, and 0 leaves it drained.
pub(super) fn even_out(placement: &Placement, sizes: &[f64], sample: &Sample) -> Option<Placement> {
    let topology = placement.topology();
    let nodes = topology.nodes();
    let (mut grouped, mut spread) = (vec![0.0; nodes.len()], 0.0);
    for sampled in &sample.keys {
        match placement.group(&sampled.key) {
            Some(_) => {
                grouped[nodes.element_offset(placement.locate(&sampled.key)?)?] += sampled.bytes
            }
            None => spread += sampled.bytes,
        }
    }
    if spread == 0.0 {
        return None;
    }
    let wanted = fill(&grouped, spread, sizes);
    let greatest = wanted.iter().copied().fold(0.0, f64::max);
    // The heaviest nodes keep their weight, which spares the keys that are spread already.
    let top = nodes.iter().map(Node::weight).fold(0.0, f64::max);
    [(top, 100.0), (top.max(20.0), 1.0), (1.0, 1.0)].into_iter().find_map(|(top, steps)| {
        let weights = wanted.iter().map(|bytes| (bytes / greatest * top * steps).round() / steps);
        weighted(topology, weights)
    })
}

/// Pours `spread` over what the nodes hold, and returns how much each takes.
fn fill(held: &[f64], spread: f64, sizes: &[f64]) -> Vec<f64> {
    let mut takers: Vec<_> = (0..held.len()).filter(|&node| sizes[node] > 0.0).collect();
    loop {
        let total = |figures: &[f64]| takers.iter().map(|&node| figures[node]).sum::<f64>();
        let (level, count) = ((spread + total(held)) / total(sizes), takers.len());
        takers.retain(|&node| held[node] <= level * sizes[node]);
        if takers.len() == count {
            return sizes
                .iter()
                .zip(held)
                .map(|(size, held)| (level * size - held).max(0.0))
                .collect();
        }
    }
}

fn weighted(topology: &Topology, weights: impl Iterator<Item = f64>) -> Option<Placement> {
    let mut weighted = topology.clone();
    let nodes = topology.nodes().iter().zip(weights);
    weighted.set_nodes(nodes.map(|(node, weight)| node.clone().with_weight(weight))).ok()?;
    Placement::new(&weighted).ok()
}
