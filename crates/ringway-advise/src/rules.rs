//! Prefixes, of which the longest that a key has decides.

use std::collections::{BTreeSet, HashMap};

pub(crate) struct Rules<T> {
    by_prefix: HashMap<Vec<u8>, T>,
    lengths: BTreeSet<usize>,
}

impl<T> Rules<T> {
    pub(crate) fn new() -> Self {
        Self { by_prefix: HashMap::new(), lengths: BTreeSet::new() }
    }

    pub(crate) fn insert(&mut self, prefix: &str, value: T) {
        self.lengths.insert(prefix.len());
        self.by_prefix.insert(prefix.into(), value);
    }

    pub(crate) fn find(&self, key: &[u8]) -> Option<&T> {
        self.lengths.range(..=key.len()).rev().find_map(|&end| self.by_prefix.get(&key[..end]))
    }
}
