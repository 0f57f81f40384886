//! A bounded set of ties, in which the common kinds make room for the rare.

use rustc_hash::FxHashMap;
use xxhash_rust::xxh3::xxh3_64;

use super::throttle::{mix, shape};
use super::tie::{Script, Tie, TieKind, between};

const MOST_TIES: usize = 1024;
/// One example may stay together by luck, but hardly this many.
const EXAMPLES_A_KIND: u32 = 24;
/// How many ties are drawn to find one of a common kind.
const DRAWS: usize = 8;

/// Ever narrower: the command; the shapes of its keys' first words, of their first two, and of the
/// whole; and those words to the letter, since a prefix may differ from another by a digit.
type Kinds = [u64; 6];
const NARROWEST: usize = 5;

pub(super) struct Sample {
    pub(super) entries: Vec<Entry>,
    counts: FxHashMap<u64, u32>,
    rng: fastrand::Rng,
}

pub(super) struct Entry {
    pub(super) tie: Tie,
    /// The term of the move that is known not to part it.
    pub(super) cleared_in: Option<u64>,
    kinds: Kinds,
}

impl Default for Sample {
    fn default() -> Self {
        Self { entries: Vec::new(), counts: FxHashMap::default(), rng: fastrand::Rng::with_seed(0) }
    }
}

impl Sample {
    pub(super) fn add(&mut self, tie: Tie) {
        let kinds = kinds(&tie);
        let crowds = self.crowds(kinds);
        let is_same =
            |entry: &Entry| entry.kinds[NARROWEST] == kinds[NARROWEST] && entry.tie == tie;
        let examples = crowds[NARROWEST];
        if examples >= EXAMPLES_A_KIND || (examples > 0 && self.entries.iter().any(is_same)) {
            return;
        }
        if self.entries.len() == MOST_TIES {
            let drawn = [(); DRAWS].map(|()| self.rng.usize(..MOST_TIES));
            match drawn.map(|at| (self.crowds(self.entries[at].kinds), at)).into_iter().max() {
                Some((most, at)) if most > crowds => self.remove(at),
                _ => return,
            }
        }
        kinds.into_iter().for_each(|kind| *self.counts.entry(kind).or_default() += 1);
        self.entries.push(Entry { tie, cleared_in: None, kinds });
    }

    fn remove(&mut self, at: usize) {
        for kind in self.entries.swap_remove(at).kinds {
            if let Some(count @ 2..) = self.counts.remove(&kind) {
                self.counts.insert(kind, count - 1);
            }
        }
    }

    fn crowds(&self, kinds: Kinds) -> [u32; 6] {
        kinds.map(|kind| self.counts.get(&kind).copied().unwrap_or(0))
    }
}

impl Entry {
    /// Ties that share it need the same cure.
    pub(super) fn family(&self) -> u64 {
        self.kinds[1]
    }
}

fn kinds(tie: &Tie) -> Kinds {
    let has_one_tag = tie.keys.windows(2).all(|pair| {
        let [first, second] = [&pair[0], &pair[1]].map(|key| between(key, *b"{}"));
        first.is_some() && first == second
    });
    let variant = match &tie.kind {
        TieKind::Script(Script::Lua(sha, _)) => xxh3_64(sha.as_bytes()),
        TieKind::Script(Script::Function(name)) => xxh3_64(name),
        kind => (*kind == TieKind::Splittable).into(),
    };
    let narrower = |wider: u64, words: usize, hash: fn(&[u8]) -> u64| {
        let mut hashes: Vec<_> = tie.keys.iter().map(|key| hash(head(key, words))).collect();
        hashes.sort_unstable();
        hashes.dedup();
        hashes.into_iter().fold(mix(wider, words as u64), mix)
    };
    let by_shape = |key: &[u8]| shape(0, key);
    let command = mix(xxh3_64(tie.command.as_bytes()), has_one_tag.into());
    let first = narrower(mix(command, variant), 1, by_shape);
    let second = narrower(first, 2, by_shape);
    let whole = narrower(second, usize::MAX, by_shape);
    let prefix = narrower(whole, 1, xxh3_64);
    [command, first, second, whole, prefix, narrower(prefix, 2, xxh3_64)]
}

/// The key up to the separator after so many words. A number is no word.
fn head(key: &[u8], words: usize) -> &[u8] {
    let (mut length, mut left) = (0, words);
    for piece in key.split_inclusive(|byte| !byte.is_ascii_alphanumeric()) {
        length += piece.len();
        left -= usize::from(piece.iter().any(u8::is_ascii_alphabetic));
        if left == 0 {
            break;
        }
    }
    &key[..length]
}
