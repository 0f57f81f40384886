//! The rules from key to node. A scheme is one file that implements [`Rules`], named in [`ALL`].

mod jump;
mod maglev;
mod modulo;
mod redis_cluster;
mod rendezvous;
mod ring;
mod table;

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, quoted, suggest};
use crate::lookup::Lookup;
use crate::topology::{OptionRule, Topology};

const ALL: &[Scheme] = &[
    Scheme::RING,
    Scheme::TABLE,
    Scheme::REDIS_CLUSTER,
    Scheme::RENDEZVOUS,
    Scheme::MAGLEV,
    Scheme::JUMP,
    Scheme::MODULO,
];

/// The most slots that a table may have.
const MAX_SLOTS: u32 = 1 << 24;

/// A rule from key to node. Its owners and its failover order never change between releases.
///
/// ```
/// assert_eq!("ring".parse::<ringway::Scheme>()?, ringway::Scheme::RING);
/// # Ok::<(), ringway::Error>(())
/// ```
#[derive(Clone, Copy)]
pub struct Scheme(&'static dyn Rules);

pub(crate) trait Rules: Sync + std::panic::RefUnwindSafe {
    fn name(&self) -> &'static str;

    fn options(&self) -> &'static [OptionRule] {
        &[]
    }

    fn weights(&self) -> Weights {
        Weights::Any
    }

    /// Whether the order of the nodes can decide an owner.
    fn is_ordered(&self) -> bool {
        false
    }

    /// Whether the topology itself says which node holds each slot.
    fn lists_slots(&self) -> bool {
        false
    }

    /// Refuses a topology that cannot be built, before anything large is allocated.
    fn check(&self, _topology: &Topology) -> Result<(), Error> {
        Ok(())
    }

    /// `topology` has passed [`Rules::check`], and has a live node.
    fn build(&self, topology: &Topology) -> Arc<dyn Lookup>;

    /// What is allowed, but probably not meant.
    fn warnings(&self, _topology: &Topology) -> Vec<String> {
        Vec::new()
    }
}

/// What a scheme makes of weights other than 1, and 0 for a drained node.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weights {
    Any,
    Refused,
}

impl Scheme {
    /// Returns every scheme.
    pub fn all() -> impl Iterator<Item = Self> {
        ALL.iter().copied()
    }

    /// Returns the name that the scheme has in a topology file.
    pub fn name(self) -> &'static str {
        self.0.name()
    }

    pub(crate) fn rules(self) -> &'static dyn Rules {
        self.0
    }
}

impl Default for Scheme {
    fn default() -> Self {
        Self::RING
    }
}

impl FromStr for Scheme {
    type Err = Error;

    fn from_str(name: &str) -> Result<Self, Error> {
        Self::all().find(|scheme| scheme.name() == name).ok_or_else(|| {
            let cure = suggest(name, Self::all().map(Self::name));
            Error::new(format!("unknown scheme {}; {cure}", quoted(name)))
        })
    }
}

impl PartialEq for Scheme {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Scheme {}

impl fmt::Display for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(self.name())
    }
}

impl fmt::Debug for Scheme {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}
