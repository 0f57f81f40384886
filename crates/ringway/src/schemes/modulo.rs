//! `hash % n`: the baseline that the other schemes improve on.

use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Rules, Scheme, Traits, Weights};
use crate::hashes::HashId;
use crate::lookup::{Layout, Lookup, NodeIndex, NodeList, Walk};
use crate::topology::{Options, Topology};

impl Scheme {
    /// `hash % n` over the nodes in the order given, without weights.
    ///
    /// One more node moves n/(n+1) of the keys.
    pub const MODULO: Self = Self(&Modulo);
}

struct Modulo;

impl Rules for Modulo {
    fn name(&self) -> &'static str {
        "modulo"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { weights: Weights::Refused, is_ordered: true, ..Traits::NATIVE }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        Arc::new(WideRemainders(NodeList::one_each(topology)))
    }
}

/// Divides all 64 bits, so that shares are even to the last digit.
struct WideRemainders(NodeList);

impl Lookup for WideRemainders {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.0.at(xxh3_64(key) % self.0.places())
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let hash = xxh3_64(key);
        self.0.without_replacement(move |places| hash % places)
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Remainders { hash: HashId::Xxh3, hash_bits: 64, list: &self.0 }
    }

    fn heap_bytes(&self) -> usize {
        self.0.heap_bytes()
    }
}
