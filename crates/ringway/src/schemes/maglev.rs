//! Maglev hashing (Eisenbud et al., 2016), with weights.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{MAX_SLOTS, Rules, Scheme};
use crate::error::Error;
use crate::hashes::Xxh3;
use crate::lookup::race::Time;
use crate::lookup::{Lookup, NodeIndex, SlotTable};
use crate::topology::{Fallback, OptionRule, Topology, Values};

impl Scheme {
    /// Maglev: nodes take turns to claim the slots of a table. Option: `slots`, a prime.
    ///
    /// The balance is nearly perfect, but a change also moves some keys between other nodes.
    pub const MAGLEV: Self = Self(&Maglev);
}

/// With this many slots a node, shares differ by at most 1%.
const ADVISED_SLOTS_PER_NODE: u32 = 100;

struct Maglev;

impl Rules for Maglev {
    fn name(&self) -> &'static str {
        "maglev"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[OptionRule {
            key: "slots",
            values: Values::Number(2..=MAX_SLOTS),
            default: Fallback::Fixed("65537"),
        }]
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        check_prime(topology, "slots")
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let slots = topology.resolved().number("slots") as usize;
        let nodes = topology.live_nodes_by_name();
        let mut preferences: Vec<_> = (nodes.iter())
            .map(|(_, node)| {
                let hash = xxh3_64(node.name().as_bytes());
                ((hash >> 32) as usize % slots, hash as u32 as usize % (slots - 1) + 1)
            })
            .collect();
        // A node's turn number k comes at k / weight; ties go by name.
        let mut turns: BinaryHeap<_> = (nodes.iter().enumerate())
            .map(|(rank, (_, node))| Reverse((Time { delay: 0, weight: node.milliweight() }, rank)))
            .collect();
        let mut owners = vec![NodeIndex::MAX; slots];
        for _ in 0..slots {
            let Some(mut turn) = turns.peek_mut() else { break };
            let Reverse((time, rank)) = &mut *turn;
            claim(&mut owners, &mut preferences[*rank], nodes[*rank].0);
            time.delay += 1;
        }
        Arc::new(SlotTable { hash: Xxh3, owners: owners.into(), stride: 1 })
    }

    fn warnings(&self, topology: &Topology) -> Vec<String> {
        let (slots, nodes) =
            (topology.resolved().number("slots"), topology.live_nodes().count() as u32);
        let advised = nodes * ADVISED_SLOTS_PER_NODE;
        Vec::from_iter((slots < advised).then(|| format!(
            "{slots} slots are too few for {nodes} nodes to balance within 1%; slots = {} would do, \
             but changing it moves nearly every key", prime_near(advised)
        )))
    }
}

/// Gives the node the first free slot from `slot` on, in steps of `skip`. One must be free.
#[inline]
pub(super) fn claim(owners: &mut [NodeIndex], (slot, skip): &mut (usize, usize), node: NodeIndex) {
    while owners[*slot] != NodeIndex::MAX {
        *slot += *skip;
        *slot -= if *slot >= owners.len() { owners.len() } else { 0 };
    }
    owners[*slot] = node;
}

/// `key` is the option that holds the number of slots.
pub(super) fn check_prime(topology: &Topology, key: &str) -> Result<(), Error> {
    let slots = topology.resolved().number(key);
    if is_prime(slots) {
        return Ok(());
    }
    let message = format!(
        "maglev needs a prime number of slots, and {slots} is not; write {key} = {}",
        prime_near(slots)
    );
    Err(Error::in_option(key, message))
}

fn is_prime(number: u32) -> bool {
    (2..=number.isqrt()).all(|divisor| !number.is_multiple_of(divisor))
}

/// The next prime, or the last one below the limit.
fn prime_near(number: u32) -> u32 {
    (number..=MAX_SLOTS)
        .chain((2..number).rev())
        .find(|&candidate| is_prime(candidate))
        .unwrap_or(2)
}
