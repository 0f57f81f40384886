//! libmemcached 1.1.4, which is behind php-memcached and pylibmc.

use std::borrow::Cow;
use std::sync::Arc;

use super::dialect::{Count, Dialect, Points};
use super::memcached_clients::{CHAR, is_modula, short_hash_warning};
use super::{USUAL, short_address, whole_weight};
use crate::hashes::NamedHash;
use crate::lookup::{Lookup, NodeList, Remainders};
use crate::schemes::{Rules, Scheme, Traits, Weights};
use crate::topology::{Fallback, Node, OptionRule, Options, Topology, Values};

impl Scheme {
    /// libmemcached. Options: `distribution` (`modula`, `ketama` or `ketama_weighted`), `hash`
    /// and `char`.
    pub const LIBMEMCACHED: Self = Self(&Libmemcached);
}

const HASHES: &[&str] = &[
    "one_at_a_time",
    "md5",
    "crc32",
    "murmur",
    "murmur3",
    "fnv1a_64",
    "fnv1_64",
    "fnv1a_32",
    "fnv1_32",
    "hsieh",
    "jenkins",
];

const MOST_NODES_ON_A_RING: usize = 100;

struct Libmemcached;

impl Rules for Libmemcached {
    fn name(&self) -> &'static str {
        "libmemcached"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[
            OptionRule {
                key: "distribution",
                values: Values::OneOf(&["modula", "ketama", "ketama_weighted"]),
                default: Fallback::Fixed("modula"),
            },
            OptionRule {
                key: "hash",
                values: Values::OneOf(HASHES),
                default: Fallback::Depends(|options| {
                    Some(if is_weighted(options) { "md5" } else { "one_at_a_time" })
                }),
            },
            CHAR,
        ]
    }

    fn traits(&self, options: &Options) -> Traits {
        let weights = if is_modula(options) { Weights::Ignored } else { Weights::Whole };
        Traits { weights, hashes_address: !is_modula(options), ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        short_address(node).into()
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let hash = NamedHash::of(topology.resolved());
        if is_modula(topology.resolved()) {
            Arc::new(Remainders { hash, list: NodeList::one_each(topology) })
        } else if has_md5_points(topology) {
            Dialect::ketama(hash).build(topology)
        } else {
            Dialect {
                count: Count::Each(100),
                points: Points::Hashed(hash),
                ..Dialect::ketama(hash)
            }
            .build(topology)
        }
    }

    fn warnings(&self, topology: &Topology) -> Vec<String> {
        if is_modula(topology.resolved()) {
            return Vec::new();
        }
        let too_many = (topology.live_nodes().count() > MOST_NODES_ON_A_RING).then(|| {
            format!(
                "libmemcached 1.1.4 aborts when a ring has more than {MOST_NODES_ON_A_RING} servers"
            )
        });
        short_hash_warning(topology)
            .filter(|_| has_md5_points(topology))
            .into_iter()
            .chain(too_many)
            .collect()
    }
}

fn is_weighted(options: &Options) -> bool {
    options.get("distribution") == Some("ketama_weighted")
}

/// Any weight above 1 silently turns plain ketama's points into the weighted kind.
fn has_md5_points(topology: &Topology) -> bool {
    is_weighted(topology.resolved()) || topology.nodes().iter().any(|node| whole_weight(node) > 1)
}
