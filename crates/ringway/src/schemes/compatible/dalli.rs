//! Dalli 3.0.6, which is behind Rails' memcached store.

use std::borrow::Cow;
use std::sync::Arc;

use super::dialect::{Count, Dialect, Duplicate, Label, Points, Search};
use super::{USUAL, full_address};
use crate::hashes::NamedHash;
use crate::lookup::Lookup;
use crate::schemes::{Drained, Rules, Scheme, Traits};
use crate::topology::{Node, Options, Topology};

impl Scheme {
    /// Dalli, for Ruby. Keys must include any namespace.
    pub const DALLI: Self = Self(&Dalli);
}

const DIALECT: Dialect = Dialect {
    label: Label::StemThenNumber { separator: ":" },
    count: Count::Exact(160),
    points: Points::Sha1 { keys: NamedHash::CRC32A },
    search: Search::AtOrBefore,
    duplicate: Duplicate::Last,
};

struct Dalli;

impl Rules for Dalli {
    fn name(&self) -> &'static str {
        "dalli"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { drained: Drained::Counted, hashes_address: true, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        full_address(node).into()
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        DIALECT.build(topology)
    }
}
