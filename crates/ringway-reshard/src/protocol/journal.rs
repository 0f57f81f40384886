//! What a member has seen written during a move, and how the copier gets it.

use std::collections::BTreeSet;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringway_backend::Key;
use serde::{Deserialize, Deserializer, Serialize, Serializer};

const MAX_BYTES: usize = 32 << 20;
/// Roughly what a set spends on each key.
const KEY_OVERHEAD: usize = 64;

#[derive(Default, Clone, Debug, Serialize, Deserialize)]
pub struct Journal {
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub(crate) keys: BTreeSet<Key>,
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub scripts: BTreeSet<Vec<u8>>,
    pub changed_functions: bool,
    pub(crate) has_overflowed: bool,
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
}

impl Journal {
    pub fn note(&mut self, key: Key) {
        let bytes = key.len() + KEY_OVERHEAD;
        if !self.has_overflowed && self.keys.insert(key) {
            self.bytes += bytes;
            if self.bytes > MAX_BYTES {
                self.overflow();
            }
        }
    }

    pub fn overflow(&mut self) {
        (self.keys, self.has_overflowed) = (BTreeSet::new(), true);
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.keys.is_empty()
            && self.scripts.is_empty()
            && !self.changed_functions
            && !self.has_overflowed
    }

    pub(crate) fn is_long(&self) -> bool {
        self.bytes > MAX_BYTES / 16
    }

    pub(crate) fn forget_keys(&mut self) {
        (self.keys, self.bytes, self.has_overflowed) = (BTreeSet::new(), 0, false);
    }

    /// Leaves it to the caller to notice that `other` overflowed.
    pub(crate) fn absorb(&mut self, other: Self) {
        other.keys.into_iter().for_each(|key| self.note(key));
        self.scripts.extend(other.scripts);
        self.changed_functions |= other.changed_functions;
    }
}

fn encode<S: Serializer>(items: &BTreeSet<Vec<u8>>, serializer: S) -> Result<S::Ok, S::Error> {
    serializer.collect_seq(items.iter().map(|item| BASE64_STANDARD.encode(item)))
}

fn decode<'de, D: Deserializer<'de>>(deserializer: D) -> Result<BTreeSet<Vec<u8>>, D::Error> {
    let items = Vec::<String>::deserialize(deserializer)?.into_iter();
    items.map(|item| BASE64_STANDARD.decode(item).map_err(serde::de::Error::custom)).collect()
}
