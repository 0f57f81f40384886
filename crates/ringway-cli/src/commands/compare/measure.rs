//! Measures one topology.

use std::collections::HashMap;
use std::hint::black_box;
use std::time::{Duration, Instant};

use indicatif::ProgressBar;
use ringway::{Error, Node, Placement, Plan, Topology};

use super::report::{Figures, Movement};
use super::views::Disagreement;
use crate::figures::{Balance, live_nodes, node_index, untouched_share};

/// A timing is the best of as many runs as fit in this.
const TIMING_BUDGET: Duration = Duration::from_millis(20);
const TIMED_KEYS: usize = 20_000;

/// What every scheme is measured on.
pub struct Bench {
    pub keys: Vec<Vec<u8>>,
    /// Whether balance and movement are counted on `keys`, and not over all possible keys.
    pub counts_keys: bool,
    /// For each view, whether it has each live node.
    pub views: Vec<Vec<bool>>,
}

impl Bench {
    /// How often [`Self::measure`] advances the progress bar.
    pub fn steps(&self) -> usize {
        self.views.len() + 2
    }

    pub fn measure(&self, topology: &Topology, progress: &ProgressBar) -> Result<Figures, Error> {
        let placement = Placement::new(topology)?;
        let live: Vec<&Node> = live_nodes(topology).collect();
        let middle = live[(live.len() - 1) / 2];

        let mut grown = topology.clone();
        grown.add_node(newcomer(topology).with_weight(middle.weight()))?;
        let add = self.movement(&placement, &grown)?;
        progress.inc(1);
        let mut shrunk = topology.clone();
        shrunk.remove_node(middle.name())?;
        let remove = (live.len() > 1).then(|| self.movement(&placement, &shrunk)).transpose()?;
        progress.inc(1);

        let views = self.views.iter().inspect(|_| progress.inc(1));
        let owners = views
            .map(|view| self.owners_in_view(topology, &live, view))
            .collect::<Result<Vec<_>, _>>()?;
        let targets: Vec<_> = placement
            .shares()
            .iter()
            .map(|share| share.target())
            .filter(|&target| target > 0.0)
            .collect();

        let timed = || self.keys.iter().cycle().take(TIMED_KEYS);
        let lookups = best_time(|| timed().for_each(|key| _ = black_box(placement.locate(key))));
        Ok(Figures {
            balance: self.balance(&placement),
            add,
            remove,
            disagreement: Disagreement::of(&owners, &targets),
            lookup_ns: lookups * 1e9 / TIMED_KEYS as f64,
            build_ms: best_time(|| drop(black_box(Placement::new(topology)))) * 1e3,
            memory_bytes: placement.memory(),
        })
    }

    pub fn balance(&self, placement: &Placement) -> Balance {
        let mut nodes: Vec<_> =
            placement.shares().iter().map(|share| (share.share(), share.target())).collect();
        if self.counts_keys {
            let mut counts = vec![0; nodes.len()];
            for owner in placement.locate_many(&self.keys).into_iter().flatten() {
                counts[node_index(placement, owner)] += 1;
            }
            for ((share, _), count) in nodes.iter_mut().zip(counts) {
                *share = f64::from(count) / self.keys.len() as f64;
            }
        }
        Balance::of(nodes.into_iter())
    }

    pub fn plan(&self, old: &Placement, new: &Placement) -> Plan {
        if self.counts_keys {
            Plan::for_keys(old, new, &self.keys)
        } else {
            Plan::between(old, new)
        }
    }

    fn movement(&self, old: &Placement, new: &Topology) -> Result<Movement, Error> {
        let plan = self.plan(old, &Placement::new(new)?);
        Ok(Movement {
            moved_share: plan.moved_share(),
            minimum_share: plan.minimum_share(),
            untouched_share: untouched_share(old.topology(), new, &plan),
            exact: plan.is_exact(),
        })
    }

    /// Each key's owner, as a place in `live`, for a client that sees only some of the nodes.
    fn owners_in_view(
        &self,
        topology: &Topology,
        live: &[&Node],
        view: &[bool],
    ) -> Result<Vec<u16>, Error> {
        let is_seen: HashMap<_, _> =
            live.iter().map(|node| node.name()).zip((0..).zip(view)).collect();
        let mut seen = topology.clone();
        // Drained nodes stay, because some schemes count them.
        let nodes = topology
            .nodes()
            .iter()
            .filter(|node| is_seen.get(node.name()).is_none_or(|(_, has)| **has));
        seen.set_nodes(nodes.cloned())?;
        let places: Vec<u16> = seen
            .nodes()
            .iter()
            .map(|node| is_seen.get(node.name()).map_or(0, |(place, _)| *place as u16))
            .collect();
        let placement = Placement::new(&seen)?;
        let owners = placement.locate_many(&self.keys).into_iter().flatten();
        Ok(owners.map(|owner| places[node_index(&placement, owner)]).collect())
    }
}

/// A node that is not in `topology`, at an address set aside for documentation.
fn newcomer(topology: &Topology) -> Node {
    let is_free = |name: &String| topology.nodes().iter().all(|node| node.name() != name);
    let name = (11_211..).map(|port| format!("192.0.2.1:{port}")).find(is_free);
    Node::unnamed(name.expect("a topology has fewer nodes than there are numbers"))
}

/// In seconds.
fn best_time(mut run: impl FnMut()) -> f64 {
    let (begun, mut best) = (Instant::now(), Duration::MAX);
    while best == Duration::MAX || begun.elapsed() < TIMING_BUDGET {
        let start = Instant::now();
        run();
        best = best.min(start.elapsed());
    }
    best.as_secs_f64()
}
