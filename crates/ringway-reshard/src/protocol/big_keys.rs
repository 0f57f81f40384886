//! Which big keys' copies can catch up by member, and which are spoiled.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use ringway_backend::Key;

use super::changes::Changes;
use super::journal::Journal;
use super::rule::Rule;

/// A server reports a write at once, and a proxy when it has the reply.
const NOTING_TIME: Duration = Duration::from_millis(250);
/// Past this, the members that wait to be read again cost as much as a new copy.
const MOST_BYTES: usize = 16 << 20;

#[derive(Default)]
pub(super) struct BigKeys {
    keys: BTreeMap<Key, BigKey>,
    /// Some proxy is of a release that does not tell where scripts have run.
    pub(super) has_earlier_proxy: bool,
}

#[derive(Default)]
pub(super) struct BigKey {
    /// Its old owner's place in the topology.
    node: Option<usize>,
    /// Whether a copy has begun, and nothing has spoiled it.
    is_sound: bool,
    changes: Option<Changes>,
    bytes: usize,
    /// By its server, since the copy began.
    is_reported: bool,
    /// Since when its server has reported a write that no proxy has.
    unexplained_since: Option<Duration>,
    /// Whether a proxy named it in the last round.
    is_noted: bool,
    /// How long a whole copy takes, by the last try.
    pub(super) cost: Option<Duration>,
    /// No copy survives the traffic, but one fits in the hold.
    pub(super) awaits_hold: bool,
    /// How much of it the progress has counted.
    pub(super) counted_bytes: u64,
    pub(super) is_counted: bool,
}

impl BigKeys {
    pub(super) fn names(&self) -> BTreeSet<Key> {
        self.keys.keys().cloned().collect()
    }

    pub(super) fn contains(&self, key: &[u8]) -> bool {
        self.keys.contains_key(key)
    }

    pub(super) fn is_empty(&self) -> bool {
        self.keys.is_empty()
    }

    pub(super) fn get(&mut self, key: &[u8]) -> &mut BigKey {
        self.keys.entry(key.to_vec()).or_default()
    }

    /// For a key that turns out to need a copy in pieces.
    pub(super) fn add(&mut self, key: &[u8], node: Option<usize>) {
        let big = self.get(key);
        big.node = node;
        big.spoil();
    }

    /// Takes what is about big keys out of what the proxies have handed over.
    pub(super) fn take_notes(&mut self, dirty: &mut Journal) {
        for (key, changes) in dirty.take_changes() {
            match self.keys.get_mut(&key) {
                Some(big) => big.note(changes),
                // An earlier pass or copier asked for them.
                None => dirty.note(key),
            }
        }
        for (_, big) in self.keys.iter_mut().filter(|(key, _)| dirty.keys.remove(*key)) {
            big.is_noted = true;
            if Rule::RecopySpoiledKeys.holds() {
                big.spoil();
            }
        }
    }

    /// Returns `false` if the key is not big.
    pub(super) fn take_report(&mut self, key: &[u8], now: Duration) -> bool {
        let Some(big) = self.keys.get_mut(key) else { return false };
        big.is_reported = true;
        big.unexplained_since.get_or_insert(now);
        true
    }

    /// Ends a round of notes and reports. A server reports a key just the same for a write that a
    /// proxy has described and for one that none could, such as a script's to a key that it made up.
    /// `now` is `None` in the hold, when no write is in flight. Returns the keys whose reports no
    /// proxy accounts for.
    pub(super) fn judge_reports(
        &mut self,
        scripted_nodes: &BTreeSet<usize>,
        now: Option<Duration>,
    ) -> Vec<Key> {
        let is_overdue = |since: &mut Duration| now.is_none_or(|now| now >= *since + NOTING_TIME);
        let mut unexplained = Vec::new();
        for (key, big) in &mut self.keys {
            if std::mem::take(&mut big.is_noted) {
                big.unexplained_since = None;
            }
            let may_be_scripted =
                self.has_earlier_proxy || big.node.is_some_and(|it| scripted_nodes.contains(&it));
            if big.is_reported && may_be_scripted && Rule::DistrustScripts.holds() {
                big.spoil();
            }
            if big.unexplained_since.take_if(is_overdue).is_some() && big.is_sound {
                unexplained.push(key.clone());
            }
        }
        unexplained
    }

    /// Those that need a whole copy.
    pub(super) fn spoiled(&self) -> impl Iterator<Item = (&Key, &BigKey)> {
        self.keys.iter().filter(|(_, big)| !big.is_sound)
    }

    pub(super) fn take_changes(&mut self, except: Option<&[u8]>) -> Vec<(Key, Changes)> {
        let others = self.keys.iter_mut().filter(|(key, _)| Some(&key[..]) != except);
        let changed = others.filter_map(|(key, big)| {
            big.bytes = 0;
            Some((key.clone(), big.changes.take()?))
        });
        changed.collect()
    }
}

impl BigKey {
    /// All that has been noted so far was written before the copy's first read.
    pub(super) fn begin_copy(&mut self) {
        self.spoil();
        (self.is_reported, self.is_noted, self.unexplained_since) = (false, false, None);
        self.is_sound = true;
    }

    pub(super) fn spoil(&mut self) {
        (self.is_sound, self.changes, self.bytes) = (false, None, 0);
    }

    pub(super) fn is_sound(&self) -> bool {
        self.is_sound
    }

    pub(super) fn is_behind(&self) -> bool {
        self.changes.is_some()
    }

    fn note(&mut self, changes: Changes) {
        self.is_noted = true;
        if self.is_sound {
            self.bytes += self.changes.get_or_insert_default().absorb(changes);
        }
        if self.bytes > MOST_BYTES {
            self.spoil();
        }
    }
}
