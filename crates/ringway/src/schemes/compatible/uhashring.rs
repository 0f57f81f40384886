//! uhashring 2.5, for Python.

use std::sync::Arc;

use super::USUAL;
use super::dialect::{Count, Dialect, Duplicate, Points, Search};
use crate::error::Error;
use crate::hashes::NamedHash;
use crate::lookup::Lookup;
use crate::schemes::{Drained, Rules, Scheme, Traits};
use crate::topology::{Fallback, OptionRule, Options, Topology, Values};

impl Scheme {
    /// uhashring. Option: `hash`, which is `md5` for its default mode or `ketama`.
    pub const UHASHRING: Self = Self(&Uhashring);
}

struct Uhashring;

impl Rules for Uhashring {
    fn name(&self) -> &'static str {
        "uhashring"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[OptionRule {
            key: "hash",
            values: Values::OneOf(&["md5", "ketama"]),
            default: Fallback::Fixed("md5"),
        }]
    }

    fn traits(&self, options: &Options) -> Traits {
        Traits {
            drained: if is_ketama(options) { Drained::Counted } else { Drained::LeftOut },
            ..USUAL
        }
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        dialect(topology.resolved()).check(topology)
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        dialect(topology.resolved()).build(topology)
    }
}

fn is_ketama(options: &Options) -> bool {
    options.get("hash") == Some("ketama")
}

fn dialect(options: &Options) -> Dialect {
    let ketama = Dialect {
        count: Count::Exact(40),
        search: Search::After,
        duplicate: Duplicate::Last,
        ..Dialect::ketama(NamedHash::MD5)
    };
    if is_ketama(options) {
        ketama
    } else {
        Dialect { count: Count::PerWeight(160), points: Points::Md5Digest, ..ketama }
    }
}
