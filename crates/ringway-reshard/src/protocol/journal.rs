//! What a member has seen written during a move, and how the copier gets it.

use std::collections::{BTreeMap, BTreeSet};

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringway_backend::Key;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

use super::changes::Changes;

const MAX_BYTES: usize = 32 << 20;
/// Roughly what a set spends on each key.
pub(super) const KEY_OVERHEAD: usize = 64;

#[derive(Default, Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub(crate) keys: BTreeSet<Key>,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub scripts: BTreeSet<Vec<u8>>,
    pub changed_functions: bool,
    pub(crate) has_overflowed: bool,
    /// For big keys, the writes that say what they change.
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty", with = "by_key")]
    changes: BTreeMap<Key, Changes>,
    /// The old nodes that have run a script that may make up keys.
    #[serde(default, skip_serializing_if = "BTreeSet::is_empty")]
    pub(crate) scripted_nodes: BTreeSet<usize>,
    /// As the copier last named them.
    #[serde(skip)]
    pub(crate) big_keys: BTreeSet<Key>,
    #[serde(skip)]
    bytes: usize,
}

/// The copier asks a member to confirm a revision, and to hand over its journal.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Request {
    pub revision: u64,
    pub term: u64,
    /// The last hand-over that arrived. `None` also asks for every script that the member knows.
    pub received: Option<u64>,
    /// The keys whose writes it is to note by member.
    #[serde(default, serialize_with = "encode", deserialize_with = "decode")]
    pub big_keys: BTreeSet<Key>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Report {
    pub revision: u64,
    /// Whether it routes by that revision, and all that it sent under an earlier one has ended.
    pub is_settled: bool,
    /// How many journals it has handed over in this term, counting this one unless it is empty.
    pub hand_overs: u64,
    pub journal: Journal,
    /// The longest that it has held requests in this term.
    pub pause_ms: f64,
    /// Which keys that its clients use together the move would part.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub objection: Option<String>,
    /// For each node that has a Sentinel name, its location and the address that it writes to.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub primaries: Vec<(String, String)>,
    /// Earlier releases note only whole keys.
    #[serde(default)]
    pub notes_members: bool,
}

impl Journal {
    pub fn note(&mut self, key: Key) {
        let bytes = key.len() + KEY_OVERHEAD;
        if !self.has_overflowed && self.keys.insert(key) {
            self.grow(bytes);
        }
    }

    /// For a write that has changed no more than this.
    pub fn note_changes(&mut self, key: Key, changes: Changes) {
        if self.big_keys.contains(&key) { self.add_changes(key, changes) } else { self.note(key) }
    }

    pub fn note_script(&mut self, node: usize) {
        self.scripted_nodes.insert(node);
    }

    fn add_changes(&mut self, key: Key, changes: Changes) {
        if !self.has_overflowed {
            let bytes = self.changes.entry(key).or_default().absorb(changes);
            self.grow(bytes);
        }
    }

    fn grow(&mut self, bytes: usize) {
        self.bytes += bytes;
        if self.bytes > MAX_BYTES {
            self.overflow();
        }
    }

    pub(crate) fn take_changes(&mut self) -> BTreeMap<Key, Changes> {
        let members = self.changes.values().flat_map(|changes| &changes.members);
        let bytes: usize = members.map(|member| member.len() + KEY_OVERHEAD).sum();
        self.bytes = self.bytes.saturating_sub(bytes);
        std::mem::take(&mut self.changes)
    }

    pub fn overflow(&mut self) {
        (self.keys, self.changes, self.has_overflowed) = (BTreeSet::new(), BTreeMap::new(), true);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
            && self.changes.is_empty()
            && self.scripted_nodes.is_empty()
            && self.scripts.is_empty()
            && !self.changed_functions
            && !self.has_overflowed
    }

    pub(crate) fn is_long(&self) -> bool {
        self.bytes > MAX_BYTES / 16
    }

    pub(crate) fn forget_keys(&mut self) {
        (self.keys, self.bytes, self.has_overflowed) = (BTreeSet::new(), 0, false);
        (self.changes, self.scripted_nodes) = (BTreeMap::new(), BTreeSet::new());
    }

    /// Leaves it to the caller to notice that `other` overflowed.
    pub(crate) fn absorb(&mut self, other: Self) {
        other.keys.into_iter().for_each(|key| self.note(key));
        other.changes.into_iter().for_each(|(key, changes)| self.add_changes(key, changes));
        self.scripted_nodes.extend(other.scripted_nodes);
        self.scripts.extend(other.scripts);
        self.changed_functions |= other.changed_functions;
    }
}

pub(super) fn encode<S: Serializer>(
    items: &BTreeSet<Vec<u8>>,
    serializer: S,
) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(|item| BASE64_STANDARD.encode(item)))
}

pub(super) fn decode<'de, D: Deserializer<'de>>(
    deserializer: D,
) -> Result<BTreeSet<Vec<u8>>, D::Error> {
    let items = Vec::<String>::deserialize(deserializer)?.into_iter();
    items.map(|item| BASE64_STANDARD.decode(item).map_err(serde::de::Error::custom)).collect()
}

mod by_key {
    use super::*;

    pub(super) fn serialize<S: Serializer>(
        changes: &BTreeMap<Key, Changes>,
        serializer: S,
    ) -> Result<S::Ok, S::Error> {
        serializer.collect_map(changes.iter().map(|(key, it)| (BASE64_STANDARD.encode(key), it)))
    }

    pub(super) fn deserialize<'de, D: Deserializer<'de>>(
        deserializer: D,
    ) -> Result<BTreeMap<Key, Changes>, D::Error> {
        let changes = BTreeMap::<String, Changes>::deserialize(deserializer)?.into_iter();
        let decoded = changes.map(|(key, it)| BASE64_STANDARD.decode(key).map(|key| (key, it)));
        decoded.collect::<Result<_, _>>().map_err(serde::de::Error::custom)
    }
}
