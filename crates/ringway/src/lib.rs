//! Consistent hashing: which node owns a key, and what moves when the nodes change.
//!
//! A [`Topology`] is a scheme, its nodes and any [`Group`]s. A [`Placement`] is a topology built
//! for lookups. A [`Plan`] compares two placements.
//!
//! ```
//! use ringway::{Node, Placement, Plan, Topology};
//!
//! let mut topology = Topology::builder()
//!     .nodes(["cache-a", "cache-b", "cache-c"].map(Node::new))
//!     .build()?;
//! let before = Placement::new(&topology)?;
//! assert!(before.locate("user:42").is_some());
//!
//! topology.add_node(Node::new("cache-d"))?;
//! let plan = Plan::between(&before, &Placement::new(&topology)?);
//! assert!(plan.moved_share() < 0.27);
//! assert!(plan.flows().iter().all(|flow| flow.to() == "cache-d"));
//! # Ok::<(), ringway::Error>(())
//! ```
//!
//! The crate does no I/O. A key's owner is the same on every platform and in every release.
//!
//! With the Cargo feature `serde`, a [`Topology`] and its parts serialize in the shape of a topology file.

#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

mod bounded;
mod circle;
mod error;
mod grouped;
mod hashes;
mod lookup;
mod moves;
mod node_map;
mod placement;
mod plan;
mod planned_group;
mod replicas;
mod schemes;
mod topology;
mod warnings;

pub use bounded::{BoundedLoads, LoadGuard};
pub use error::{Error, ErrorKind};
pub use moves::MovedRange;
pub use node_map::NodeMap;
pub use placement::{Placement, Share};
pub use plan::{Flow, Plan};
pub use planned_group::PlannedGroup;
pub use schemes::Scheme;
pub use topology::{Group, Node, Topology, TopologyBuilder};

/// For Ringway's own crates. Any release may change it.
#[doc(hidden)]
pub mod __internal {
    pub use crate::hashes::md5::{leading_words as md5_of_many, words as md5};
}

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../README.md")]
    struct Readme;
    #[doc = include_str!("../../../docs/rust.md")]
    struct Rust;
}
