//! Which node holds each Redis Cluster slot: reading the lists, and changing them least.

use std::collections::{BinaryHeap, HashMap};
use std::ops::RangeInclusive;

use super::Node;
use crate::error::{Error, quoted};
use crate::lookup::NodeIndex;

pub(crate) const COUNT: usize = 16_384;

const NOBODY: NodeIndex = NodeIndex::MAX;

/// Checks the nodes' lists and rewrites them in order. If there are none, splits by weight.
pub(super) fn settle(nodes: &mut [Node]) -> Result<(), Error> {
    let listed = nodes.iter().any(|node| node.slots().is_some());
    let owners = if listed { owners(nodes)? } else { split(nodes) };
    record(&owners, nodes);
    Ok(())
}

/// Reads the nodes' lists, which must give every slot exactly one owner.
pub(crate) fn owners(nodes: &[Node]) -> Result<Vec<NodeIndex>, Error> {
    let mut owners = vec![NOBODY; COUNT];
    for (index, node) in nodes.iter().enumerate() {
        let fault = |message| Error::in_node(index, "slots", message);
        let name = || quoted(node.name());
        let parts = node.slots().unwrap_or_default().split(|c: char| c == ',' || c.is_whitespace());
        for part in parts.filter(|part| !part.is_empty()) {
            let range = parse_range(part).ok_or_else(|| fault(format!(
                "{} is not a slot or a range of slots; write them from 0 to {}, as in \"0-5460,6000\"",
                quoted(part), COUNT - 1
            )))?;
            if node.is_drained() {
                return Err(fault(format!(
                    "{} is drained (weight 0) but lists slots; give them to another node",
                    name()
                )));
            }
            if let Some(&other) = owners[range.clone()].iter().find(|&&owner| owner != NOBODY) {
                return Err(fault(format!(
                    "slots {} overlap: {} lists them, and so does {}; give each slot one owner",
                    brief(range.filter(|&slot| owners[slot] == other)),
                    quoted(nodes[usize::from(other)].name()),
                    name()
                )));
            }
            owners[range].fill(index as NodeIndex);
        }
    }
    let Some(gap) = owners.iter().position(|&owner| owner == NOBODY) else { return Ok(owners) };
    let neighbour =
        owners[..gap].iter().rev().chain(&owners[gap..]).find(|&&owner| owner != NOBODY);
    let message = format!(
        "slots {} have no owner; add them to a node's `slots`, or remove every `slots` to split by weight",
        brief((0..COUNT).filter(|&slot| owners[slot] == NOBODY))
    );
    Err(Error::in_node(neighbour.map_or(0, |&index| index.into()), "slots", message))
}

/// Gives `nodes` the slots of `before`, moving the fewest.
///
/// A node that is new or reweighted gets its weight's share. The others only make up the
/// difference, those furthest from their share first, so none of them both gives and takes.
pub(super) fn reassign(before: &[Node], nodes: &mut [Node]) {
    let (Ok(old_owners), true) = (owners(before), total_weight(nodes) > 0) else {
        return record(&split(nodes), nodes);
    };
    let by_name: HashMap<_, _> = nodes.iter().map(Node::name).zip(0..NOBODY).collect();
    let new_index: Vec<_> = before.iter().map(|node| by_name.get(node.name()).copied()).collect();
    let mut owners: Vec<_> =
        old_owners.iter().map(|&old| new_index[usize::from(old)].unwrap_or(NOBODY)).collect();

    let mut untouched = vec![false; nodes.len()];
    for (old, index) in before.iter().zip(&new_index) {
        if let Some(index) = index.map(usize::from) {
            untouched[index] = nodes[index].weight() == old.weight() && !old.is_drained();
        }
    }
    let mut held = vec![0; nodes.len()];
    owners
        .iter()
        .filter(|&&owner| owner != NOBODY)
        .for_each(|&owner| held[usize::from(owner)] += 1);
    let due = counts_due(nodes, &held, &untouched);

    for owner in owners.iter_mut().filter(|owner| **owner != NOBODY) {
        let index = usize::from(*owner);
        if held[index] > due[index] {
            (*owner, held[index]) = (NOBODY, held[index] - 1);
        }
    }
    let takers =
        (0..nodes.len()).flat_map(|index| std::iter::repeat_n(index, due[index] - held[index]));
    for (owner, taker) in owners.iter_mut().filter(|owner| **owner == NOBODY).zip(takers) {
        *owner = taker as NodeIndex;
    }
    record(&owners, nodes);
}

/// How many slots each node ends with.
fn counts_due(nodes: &[Node], held: &[usize], untouched: &[bool]) -> Vec<usize> {
    let total = total_weight(nodes);
    // Shares are in slots × total weight, to stay in whole numbers.
    let share = |index: usize| i128::from(nodes[index].milliweight()) * COUNT as i128;
    let rounded = |index| ((2 * share(index) + total) / (2 * total)) as usize;
    let mut due: Vec<_> = (0..nodes.len())
        .map(|index| if untouched[index] { held[index] } else { rounded(index) })
        .collect();

    let shortfall = COUNT as isize - due.iter().sum::<usize>() as isize;
    let step = shortfall.signum();
    let priority = |index: usize, due: usize| {
        let need = (share(index) - due as i128 * total) * step as i128;
        let can = !nodes[index].is_drained() && due.checked_add_signed(step).is_some();
        can.then_some((untouched[index], need, std::cmp::Reverse(index)))
    };
    let mut queue: BinaryHeap<_> =
        (0..nodes.len()).filter_map(|index| priority(index, due[index])).collect();
    for _ in 0..shortfall.abs() {
        let Some((_, _, std::cmp::Reverse(index))) = queue.pop() else { break };
        due[index] = due[index].saturating_add_signed(step);
        queue.extend(priority(index, due[index]));
    }
    due
}

/// Consecutive ranges in the order given, as `redis-cli --cluster create` makes them.
fn split(nodes: &[Node]) -> Vec<NodeIndex> {
    let (total, mut weight_so_far, mut owners) = (total_weight(nodes).max(1), 0, Vec::new());
    for (node, index) in nodes.iter().zip(0..NOBODY) {
        weight_so_far += i128::from(node.milliweight());
        owners.resize(((2 * weight_so_far * COUNT as i128 + total) / (2 * total)) as usize, index);
    }
    owners
}

fn total_weight(nodes: &[Node]) -> i128 {
    nodes.iter().map(|node| i128::from(node.milliweight())).sum()
}

fn record(owners: &[NodeIndex], nodes: &mut [Node]) {
    let mut slots = vec![Vec::new(); nodes.len()];
    for (slot, &owner) in owners.iter().enumerate() {
        slots[usize::from(owner)].push(slot);
    }
    for (node, slots) in nodes.iter_mut().zip(slots) {
        node.slots = (!node.is_drained()).then(|| ranges(&slots).collect::<Vec<_>>().join(","));
    }
}

fn parse_range(text: &str) -> Option<RangeInclusive<usize>> {
    let (low, high) = text.split_once('-').unwrap_or((text, text));
    Some(low.parse().ok()?..=high.parse().ok()?)
        .filter(|range| !range.is_empty() && *range.end() < COUNT)
}

fn ranges(slots: &[usize]) -> impl Iterator<Item = String> {
    slots.chunk_by(|a, b| a + 1 == *b).map(|run| match run {
        [low, .., high] => format!("{low}-{high}"),
        _ => run[0].to_string(),
    })
}

/// The first few ranges, for a message.
fn brief(slots: impl Iterator<Item = usize>) -> String {
    let slots: Vec<_> = slots.collect();
    let mut ranges = ranges(&slots);
    let listed = ranges.by_ref().take(8).collect::<Vec<_>>().join(",");
    if ranges.next().is_some() { listed + ",..." } else { listed }
}
