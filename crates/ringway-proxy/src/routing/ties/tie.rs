//! One request whose keys must share a node, and whether they do under a placement.

use ringway::{Placement, Topology};
use rustc_hash::FxHashSet;
use xxhash_rust::xxh3::xxh3_64;

use super::throttle::shape;
use crate::routing::holders;

const MOST_KEYS: usize = 16;
const LONGEST_KEY: usize = 1024;
const MOST_KEY_BYTES: usize = 2 * LONGEST_KEY;

#[derive(Clone, PartialEq)]
pub(crate) struct Tie {
    pub(super) command: String,
    pub(super) keys: Vec<Vec<u8>>,
    pub(super) kind: TieKind,
}

#[derive(Clone, PartialEq)]
pub(crate) enum TieKind {
    Whole,
    /// A transaction that `split_transactions` can split.
    Splittable,
    /// A `SORT` whose last key stands for all that start so.
    Pattern,
    Script(Script),
}

#[derive(Clone, PartialEq)]
pub(crate) enum Script {
    /// By its SHA-1. With whether it uses only its declared keys, if its source came along.
    Lua(String, Option<bool>),
    Function(Vec<u8>),
}

/// What a placement does with keys that are used together.
pub(super) struct Layout<'a> {
    pub(super) placement: &'a Placement,
    pub(super) has_one_node: bool,
    /// Any other node holds only groups that are pinned to it.
    pub(super) spreads_over_one_node: bool,
}

impl Tie {
    /// Of many keys it keeps a few, and first those of different shapes.
    pub(super) fn new<'a>(
        command: &str,
        keys: impl Iterator<Item = &'a [u8]> + Clone,
        kind: TieKind,
    ) -> Self {
        let mut shapes = FxHashSet::default();
        let unlike = keys.clone().filter(|key| shapes.insert(shape(0, key)));
        let (mut kept, mut bytes) = (Vec::new(), 0);
        for key in unlike.chain(keys.take(MOST_KEYS)).map(shortened) {
            if kept.len() == MOST_KEYS || bytes >= MOST_KEY_BYTES {
                break;
            } else if !kept.contains(&key) {
                bytes += key.len();
                kept.push(key);
            }
        }
        Self { command: command.to_uppercase().replace('|', " "), keys: kept, kind }
    }
}

/// Its prefix stays, and it still differs from other keys.
fn shortened(key: &[u8]) -> Vec<u8> {
    match key.len() > LONGEST_KEY {
        true => [&key[..LONGEST_KEY - 8], &xxh3_64(key).to_le_bytes()].concat(),
        false => key.to_vec(),
    }
}

impl<'a> Layout<'a> {
    pub(super) fn of(placement: &'a Placement) -> Self {
        let has_one_node = holders(placement.topology()).nth(1).is_none();
        Self { placement, has_one_node, spreads_over_one_node: spreads_over_one_node(placement) }
    }

    /// Two keys for which the proxy would refuse the request.
    pub(super) fn parted<'t>(&self, tie: &'t Tie) -> Option<[&'t [u8]; 2]> {
        let (placement, first, last) = (self.placement, tie.keys.first()?, tie.keys.last()?);
        if self.has_one_node || self.may_split(tie) {
            return None;
        } else if tie.kind == TieKind::Pattern && !shares_one_owner(last, placement) {
            return Some([first, last]);
        }
        let other = tie.keys.iter().find(|key| placement.locate(key) != placement.locate(first))?;
        Some([first, other])
    }

    /// Whether other keys of the same shapes could be parted.
    pub(super) fn leaves_to_chance(&self, tie: &Tie) -> bool {
        let basis = |key: &'_ [u8]| match self.placement.group(key) {
            Some(group) => Ok(group.name()),
            None => Err(tag(key, self.placement.topology()).unwrap_or(key).to_vec()),
        };
        let differ = |pair: &[Vec<u8>]| basis(&pair[0]) != basis(&pair[1]);
        let is_spread = |key: &Vec<u8>| self.placement.group(key).is_none();
        !self.spreads_over_one_node
            && !self.may_split(tie)
            && tie.keys.iter().any(is_spread)
            && tie.keys.windows(2).any(differ)
    }

    /// Whether the keys that a script makes of this one are likely to be on its node.
    pub(super) fn keeps_together(&self, key: &[u8]) -> bool {
        self.keeps_with_others(key) || tag(key, self.placement.topology()).is_some()
    }

    /// Whether its node has whole prefixes, and not just its tag.
    pub(super) fn keeps_with_others(&self, key: &[u8]) -> bool {
        self.spreads_over_one_node || self.placement.group(key).is_some()
    }

    fn may_split(&self, tie: &Tie) -> bool {
        tie.kind == TieKind::Splittable
            && self.placement.topology().option("split_transactions") == Some("true")
            && tie.keys.iter().all(|key| self.placement.group(key).is_none())
    }
}

fn spreads_over_one_node(placement: &Placement) -> bool {
    placement.topology().nodes().iter().filter(|node| node.weight() > 0.0).nth(1).is_none()
}

/// Whether the empty key's node has all the keys that no listed prefix matches.
pub(crate) fn has_main_node(placement: &Placement) -> bool {
    placement.group("").is_some() || spreads_over_one_node(placement)
}

/// Whether all keys that start so are on one node.
pub(crate) fn shares_one_owner(start: &[u8], placement: &Placement) -> bool {
    let topology = placement.topology();
    let is_finer = |it: &String| it.len() > start.len() && it.as_bytes().starts_with(start);
    (placement.group(start).is_some() || tag(start, topology).is_some())
        && !listed_prefixes(topology).any(is_finer)
}

pub(super) fn listed_prefixes(topology: &Topology) -> impl Iterator<Item = &String> {
    topology.groups().iter().flat_map(|group| group.prefixes()).chain(topology.spread())
}

fn tag<'k>(key: &'k [u8], topology: &Topology) -> Option<&'k [u8]> {
    let &[open, close] = topology.option("hash_tag")?.as_bytes() else { return None };
    between(key, [open, close])
}

pub(super) fn between(key: &[u8], [open, close]: [u8; 2]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(open, key)? + 1..];
    Some(&rest[..memchr::memchr(close, rest)?]).filter(|tag| !tag.is_empty())
}
