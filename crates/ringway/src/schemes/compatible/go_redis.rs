//! go-redis 9.7.3's `Ring`, which despite its name is rendezvous hashing.

use std::sync::Arc;

use xxhash_rust::xxh64::xxh64;

use super::USUAL;
use crate::lookup::{HighestScore, Lookup, Scoring};
use crate::schemes::{Rules, Scheme, Traits, Weights};
use crate::topology::{BRACES_ONLY, OptionRule, Options, Topology};

impl Scheme {
    /// go-redis's `Ring`, over the names of its shards, with `{tags}`.
    pub const GO_REDIS: Self = Self(&GoRedis);
}

struct GoRedis;

impl Rules for GoRedis {
    fn name(&self) -> &'static str {
        "go-redis"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[BRACES_ONLY]
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { weights: Weights::Ignored, is_ordered: false, lacks_tags: false, ..USUAL }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let nodes = topology.live_nodes_by_name().into_iter();
        Arc::new(HighestScore(
            nodes
                .map(|(index, node)| (Shard(Shard::prepare(node.name().as_bytes())), index))
                .collect(),
        ))
    }
}

struct Shard(u64);

impl Scoring for Shard {
    type Key<'k> = u64;
    const STEPS: u64 = 1;

    /// The original shifts the xor of the two hashes. Shifting each first gives the same.
    fn prepare(text: &[u8]) -> u64 {
        let mut hash = xxh64(text, 0);
        hash ^= hash >> 12;
        hash ^= hash << 25;
        hash ^ hash >> 27
    }

    fn score(&self, key: &u64) -> u64 {
        (self.0 ^ key).wrapping_mul(0x2545_F491_4F6C_DD1D)
    }
}
