//! spymemcached 2.12.3: `KetamaNodeLocator`, with `KETAMA_HASH` and the default key format.

use std::borrow::Cow;
use std::sync::Arc;

use super::dialect::{Count, Dialect, Duplicate};
use super::{USUAL, address_of, full_address, whole_weight};
use crate::hashes::NamedHash;
use crate::lookup::Lookup;
use crate::schemes::{Drained, Rules, Scheme, Traits};
use crate::topology::{Node, Options, Topology};

impl Scheme {
    /// spymemcached's ketama. A node's name is the host name that the client was given, if any.
    pub const SPYMEMCACHED: Self = Self(&Spymemcached);
}

struct Spymemcached;

impl Rules for Spymemcached {
    fn name(&self) -> &'static str {
        "spymemcached"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { drained: Drained::Counted, hashes_address: true, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        if node.name() == address_of(node) {
            full_address(node).into()
        } else {
            format!("{}/{}", node.name(), full_address(node)).into()
        }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let has_weights_map = topology.nodes().iter().any(|node| whole_weight(node) != 1);
        let count = if has_weights_map { Count::Float } else { Count::Each(40) };
        Dialect { count, duplicate: Duplicate::Last, ..Dialect::ketama(NamedHash::MD5) }
            .build(topology)
    }
}
