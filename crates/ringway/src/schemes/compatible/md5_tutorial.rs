//! The `ConsistentHashing` class that Python tutorials pass round.

use std::sync::Arc;

use super::dialect::{Count, Dialect, Duplicate, Label, Points, Search};
use super::{USUAL, colliding_labels};
use crate::error::Error;
use crate::lookup::Lookup;
use crate::schemes::{Rules, Scheme, Traits, Weights};
use crate::topology::{OptionRule, Options, Topology, points_rule};

impl Scheme {
    /// The tutorials' MD5 ring. Option: `points`, for each node.
    pub const MD5_TUTORIAL: Self = Self(&Md5Tutorial);
}

struct Md5Tutorial;

impl Rules for Md5Tutorial {
    fn name(&self) -> &'static str {
        "md5-tutorial"
    }

    fn options(&self) -> &'static [OptionRule] {
        const { &[points_rule("100")] }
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
            let (other, digits) = name.split_at_checked(name.len().checked_sub(digits)?)?;
            Some((other, format!("{digits}0")))
        })
    }
}

fn dialect(topology: &Topology) -> Dialect {
    Dialect {
        label: Label::StemThenNumber { separator: "" },
        points: Points::Md5Digest,
        count: Count::Each(topology.resolved().number("points")),
        search: Search::AtOrAfter,
        duplicate: Duplicate::Last,
    }
}
