//! What is known of some keys, in a fixed amount of memory.

use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

/// Counts are exact up to this many keys, and beyond that within about 6%.
const KEPT_HASHES: usize = 256;

/// An example of why keys must share a node.
#[derive(Clone, PartialEq, Debug)]
pub struct Tie {
    /// In capitals.
    pub command: String,
    pub kind: TieKind,
    pub keys: Vec<Vec<u8>>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum TieKind {
    /// Both keys are in one request that cannot be split.
    Together,
    /// The same, and both have one `{tag}`, but the topology has no `hash_tag`.
    UnusedTag,
    /// A script that declares the first key touches the second.
    Undeclared,
    /// A script that declares no key touches this one.
    NoneDeclared,
    /// By its source, a script that declares this key may touch others.
    MayMakeUp,
    /// The last is how the keys of a pattern start.
    Pattern,
    /// Both are in a transaction that could be split, if one spread prefix had both.
    Splittable,
    /// Both have one hash tag, which keeps them together only if both are spread.
    Tagged,
    /// Nothing says which of the command's words are keys.
    UnknownCommand,
    /// The command may read any key, and works only on a pool of one node.
    WholeServer,
}

#[derive(Clone, Default)]
pub(crate) struct Tally {
    /// A request counts in equal parts for each of its keys.
    pub(crate) requests: f64,
    /// The least hashes of the keys in the traffic, in order.
    hashes: Vec<u32>,
    pub(crate) stored_keys: f64,
    pub(crate) stored_bytes: f64,
    pub(crate) tie: Option<Rc<Tie>>,
    /// The shortest start that one of these keys shared with another in a splittable transaction.
    pub(crate) transaction: Option<(usize, Rc<Tie>)>,
}

impl Tally {
    pub(crate) fn see(&mut self, key: &[u8], requests: f64) {
        self.requests += requests;
        self.add_hash(xxh3_64(key) as u32);
    }

    fn add_hash(&mut self, hash: u32) {
        if self.hashes.get(KEPT_HASHES - 1).is_none_or(|&greatest| hash < greatest)
            && let Err(place) = self.hashes.binary_search(&hash)
        {
            self.hashes.truncate(KEPT_HASHES - 1);
            self.hashes.insert(place, hash);
        }
    }

    /// How many different keys the traffic had.
    pub(crate) fn seen_keys(&self) -> u64 {
        match self.hashes.get(KEPT_HASHES - 1) {
            Some(&greatest) => ((KEPT_HASHES as u64 - 1) << 32) / u64::from(greatest),
            None => self.hashes.len() as u64,
        }
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.hashes.is_empty() && self.stored_keys == 0.0
    }

    pub(crate) fn add(&mut self, other: &Self) {
        self.requests += other.requests;
        other.hashes.iter().for_each(|&hash| self.add_hash(hash));
        self.stored_keys += other.stored_keys;
        self.stored_bytes += other.stored_bytes;
        self.tie = self.tie.take().or_else(|| other.tie.clone());
        let both = self.transaction.take().into_iter().chain(other.transaction.clone());
        self.transaction = both.min_by_key(|(shared, _)| *shared);
    }
}
