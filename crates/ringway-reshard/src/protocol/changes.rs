//! What writes have done to a big key, as far as they say.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::journal::{KEY_OVERHEAD, decode, encode};

/// It names what to read again, and never a value, so the order of the writes does not matter.
/// The key's deadline and its end are always read again.
#[derive(Default, Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Changes {
    /// A hash's fields, a set's members, a string's blocks, or the ids of a stream's deleted entries.
    #[serde(serialize_with = "encode", deserialize_with = "decode")]
    pub members: BTreeSet<Vec<u8>>,
    /// Of a stream's pending entries, which are then all read again.
    pub may_change_pending: bool,
    /// Of the times to live that the key was given, in milliseconds.
    pub shortest_ttl: Option<i64>,
    /// Of the deadlines that it was given, in milliseconds since 1970.
    pub earliest_deadline: Option<i64>,
}

impl Changes {
    /// Returns roughly how many more bytes it takes.
    pub fn absorb(&mut self, other: Self) -> usize {
        let least = |own: Option<i64>, other: Option<i64>| own.into_iter().chain(other).min();
        self.shortest_ttl = least(self.shortest_ttl, other.shortest_ttl);
        self.earliest_deadline = least(self.earliest_deadline, other.earliest_deadline);
        self.may_change_pending |= other.may_change_pending;
        let added = other.members.into_iter().map(|member| {
            let bytes = member.len() + KEY_OVERHEAD;
            if self.members.insert(member) { bytes } else { 0 }
        });
        added.sum()
    }
}
