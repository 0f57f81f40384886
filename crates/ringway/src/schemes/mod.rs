//! The rules from key to node. A scheme is one file that implements [`Rules`], named in [`ALL`].

mod compatible;
mod jump;
mod jump_back;
mod maglev;
mod modulo;
mod redis_cluster;
mod rendezvous;
mod ring;
mod table;

use std::borrow::Cow;
use std::fmt;
use std::hash::{Hash, Hasher};
use std::str::FromStr;
use std::sync::Arc;

use crate::error::{Error, ErrorKind, quoted, suggest};
use crate::lookup::{Lookup, NodeIndex};
use crate::topology::{Node, OptionRule, Options, Topology, Values};

const ALL: &[Scheme] = &[
    Scheme::RING,
    Scheme::TABLE,
    Scheme::REDIS_CLUSTER,
    Scheme::RENDEZVOUS,
    Scheme::MAGLEV,
    Scheme::JUMP,
    Scheme::JUMP_BACK,
    Scheme::MODULO,
    Scheme::TWEMPROXY,
    Scheme::LIBMEMCACHED,
    Scheme::SPYMEMCACHED,
    Scheme::NGINX,
    Scheme::UHASHRING,
    Scheme::PYMEMCACHE,
    Scheme::DALLI,
    Scheme::GROUPCACHE,
    Scheme::GO_REDIS,
    Scheme::MD5_TUTORIAL,
    Scheme::HAPROXY,
    Scheme::ENVOY,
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

    fn traits(&self, _options: &Options) -> Traits {
        Traits::NATIVE
    }

    /// The text that stands for a node when it is hashed.
    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        node.name().into()
    }

    /// The live nodes, in the order in which a compatible scheme's original holds them.
    fn listed_order<'a>(&self, topology: &'a Topology) -> Vec<(NodeIndex, &'a Node)> {
        topology.live_nodes().collect()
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

/// What the checks, warnings and fingerprint that all schemes share must know of each.
#[derive(Clone, Copy, PartialEq)]
pub(crate) struct Traits {
    pub(crate) is_compatible: bool,
    pub(crate) weights: Weights,
    pub(crate) drained: Drained,
    /// Whether the order of the nodes can decide an owner.
    pub(crate) is_ordered: bool,
    /// Whether the topology itself says which node holds each slot.
    pub(crate) lists_slots: bool,
    /// Whether even a named node's keys depend on its address.
    pub(crate) hashes_address: bool,
    /// Whether the original has no hash tags.
    pub(crate) lacks_tags: bool,
    /// Whether a node's keys depend on its `id`.
    pub(crate) has_ids: bool,
    /// The first version of the file format that has the scheme.
    pub(crate) format: i64,
}

impl Traits {
    const NATIVE: Self = Self {
        is_compatible: false,
        weights: Weights::Any,
        drained: Drained::LeftOut,
        is_ordered: false,
        lists_slots: false,
        hashes_address: false,
        lacks_tags: false,
        has_ids: false,
        format: 1,
    };
}

/// What a scheme makes of a live node's weight.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Weights {
    Any,
    Whole,
    /// The original has none, so each counts as 1.
    Ignored,
    /// Each must be 1.
    Refused,
}

/// What a scheme makes of a node of weight 0.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Drained {
    LeftOut,
    /// It owns nothing, but changes how many points the others get.
    Counted,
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

    /// Returns whether the scheme reproduces another system's placement, and is not Ringway's own.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn is_compatible(self) -> bool {
        self.0.traits(&Options::default()).is_compatible
    }

    /// Returns the key of each of the scheme's own options, with its values unless it is a number.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn options(self) -> impl Iterator<Item = (&'static str, &'static [&'static str])> {
        self.0.options().iter().map(|rule| match rule.values {
            Values::OneOf(words) => (rule.key, words),
            Values::Flag => (rule.key, &["true", "false"][..]),
            _ => (rule.key, &[][..]),
        })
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
            Error::new(ErrorKind::UnknownScheme, format!("unknown scheme {}; {cure}", quoted(name)))
        })
    }
}

impl PartialEq for Scheme {
    fn eq(&self, other: &Self) -> bool {
        self.name() == other.name()
    }
}

impl Eq for Scheme {}

impl Hash for Scheme {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.name().hash(state);
    }
}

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
