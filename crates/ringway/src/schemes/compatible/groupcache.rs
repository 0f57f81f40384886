//! groupcache's `consistenthash`, for Go.

use std::sync::Arc;

use super::dialect::{Count, Dialect, Duplicate, Label, Points, Search};
use super::{USUAL, colliding_labels};
use crate::error::Error;
use crate::hashes::NamedHash;
use crate::lookup::Lookup;
use crate::schemes::{Rules, Scheme, Traits, Weights};
use crate::topology::{OptionRule, Options, Topology, points_rule};

impl Scheme {
    /// groupcache. Option: `points`, for each node.
    pub const GROUPCACHE: Self = Self(&Groupcache);
}

struct Groupcache;

impl Rules for Groupcache {
    fn name(&self) -> &'static str {
        "groupcache"
    }

    fn options(&self) -> &'static [OptionRule] {
        const { &[points_rule("50")] }
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { weights: Weights::Ignored, ..USUAL }
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        dialect(topology).check(topology)
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        dialect(topology).build(topology)
    }

    fn warnings(&self, topology: &Topology) -> Vec<String> {
        colliding_labels(topology, |name, digits| {
            name.split_at_checked(digits).map(|(digits, other)| (other, format!("1{digits}")))
        })
    }
}

fn dialect(topology: &Topology) -> Dialect {
    Dialect {
        label: Label::NumberThenStem,
        points: Points::Hashed(NamedHash::CRC32A),
        count: Count::Each(topology.resolved().number("points")),
        search: Search::AtOrAfter,
        duplicate: Duplicate::Last,
    }
}
