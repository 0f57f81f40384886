//! Turns a scheme's walk into distinct nodes, spread over the zones.

use std::collections::{HashMap, VecDeque};

use crate::lookup::{NodeIndex, Walk};
use crate::topology::Topology;

/// What every failover order of one placement has in common.
pub(crate) struct Roster {
    node_count: usize,
    /// The live nodes by name. Those that a walk never reaches follow it in this order.
    live: Box<[NodeIndex]>,
    zones: Option<Zones>,
}

struct Zones {
    of_node: Box<[u16]>,
    /// How many live nodes each zone has.
    sizes: Box<[u16]>,
    /// Round r takes one node from each zone that has more than r.
    round_sizes: Box<[u16]>,
}

impl Roster {
    pub(crate) fn new(topology: &Topology) -> Self {
        Self {
            node_count: topology.nodes().len(),
            live: topology.live_nodes_by_name().iter().map(|&(index, _)| index).collect(),
            zones: Zones::new(topology),
        }
    }

    /// Yields every live node once, and then ends without finishing the walk.
    ///
    /// A walk that starts at a `drained_owner` yields that too.
    pub(crate) fn order<'a>(
        &'a self,
        walk: Walk<'a>,
        drained_owner: Option<NodeIndex>,
    ) -> impl Iterator<Item = NodeIndex> + Send {
        let mut seen = vec![0u64; self.node_count.div_ceil(64)];
        let mut distinct = walk.chain(self.live.iter().copied()).filter(move |&node| {
            let (word, bit) = (&mut seen[usize::from(node / 64)], 1 << (node % 64));
            std::mem::replace(word, *word | bit) & bit == 0
        });
        let mut rounds = self.zones.as_ref().map(|zones| Rounds::new(zones, drained_owner));
        (0..self.live.len() + usize::from(drained_owner.is_some())).map_while(move |_| {
            match &mut rounds {
                Some(rounds) => rounds.next(&mut distinct),
                None => distinct.next(),
            }
        })
    }
}

impl Zones {
    fn new(topology: &Topology) -> Option<Self> {
        topology.live_nodes().find_map(|(_, node)| node.zone())?;
        let mut of_node = vec![0; topology.nodes().len()];
        let (mut ids, mut sizes, mut round_sizes) = (HashMap::new(), Vec::new(), Vec::new());
        for (index, node) in topology.nodes().iter().enumerate() {
            // A node without a zone is a zone of its own.
            let id = *ids.entry(node.zone().ok_or(index)).or_insert(sizes.len());
            sizes.resize(ids.len(), 0);
            of_node[index] = id as u16;
            if !node.is_drained() {
                let round = usize::from(sizes[id]);
                round_sizes.resize(round_sizes.len().max(round + 1), 0);
                round_sizes[round] += 1;
                sizes[id] += 1;
            }
        }
        Some(Self { of_node: of_node.into(), sizes: sizes.into(), round_sizes: round_sizes.into() })
    }
}

/// Holds back each node that is met before its zone's turn.
struct Rounds<'a> {
    zones: &'a Zones,
    met_in_zone: Vec<u16>,
    waiting_for_round: Vec<VecDeque<NodeIndex>>,
    /// A drained owner makes its zone last one round longer.
    longer_round: Option<usize>,
    round: usize,
    taken_in_round: u16,
}

impl<'a> Rounds<'a> {
    fn new(zones: &'a Zones, drained_owner: Option<NodeIndex>) -> Self {
        let zone_of = |node: NodeIndex| usize::from(zones.of_node[usize::from(node)]);
        Self {
            zones,
            met_in_zone: vec![0; zones.sizes.len()],
            waiting_for_round: Vec::new(),
            longer_round: drained_owner.map(|node| zones.sizes[zone_of(node)].into()),
            round: 0,
            taken_in_round: 0,
        }
    }

    fn next(&mut self, distinct: &mut impl Iterator<Item = NodeIndex>) -> Option<NodeIndex> {
        let live = self.zones.round_sizes.get(self.round).copied().unwrap_or(0);
        if self.taken_in_round == live + u16::from(self.longer_round == Some(self.round)) {
            (self.round, self.taken_in_round) = (self.round + 1, 0);
        }
        self.taken_in_round += 1;
        let waiting = self.waiting_for_round.get_mut(self.round).and_then(VecDeque::pop_front);
        waiting.or_else(|| distinct.find(|&node| self.admit(node)))
    }

    /// Returns whether `node` belongs to this round; if not, keeps it for its own.
    fn admit(&mut self, node: NodeIndex) -> bool {
        let met = &mut self.met_in_zone[usize::from(self.zones.of_node[usize::from(node)])];
        let round = usize::from(*met);
        *met += 1;
        if round > self.round {
            let rounds = self.waiting_for_round.len().max(round + 1);
            self.waiting_for_round.resize_with(rounds, VecDeque::new);
            self.waiting_for_round[round].push_back(node);
        }
        round == self.round
    }
}
