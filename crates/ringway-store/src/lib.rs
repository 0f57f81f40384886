//! Values on the nodes of a [`ringway::Topology`], moved when the nodes change.
//!
//! A [`Store`] reads and writes, in memory or on Redis or memcached. A [`Migration`] moves the
//! data of a pool whose writers are stopped. An [`Audit`] finds keys on the wrong node.
//!
//! ```
//! use ringway::{Node, Topology};
//! use ringway_store::Store;
//!
//! let store = Store::open(&Topology::builder().nodes(["a", "b"].map(Node::new)).build()?)?;
//! store.set("user:42", "Ada", None)?;
//! store.remove_node("a")?;
//! assert_eq!(store.get("user:42")?, Some(b"Ada".to_vec()));
//! # Ok::<(), Box<dyn std::error::Error>>(())
//! ```
//!
//! The Cargo features `redis` and `memcached`, both on by default, add the network backends.

#![warn(missing_docs, missing_debug_implementations, unreachable_pub)]

mod audit;
mod engine;
mod error;
mod link;
mod live;
mod marker;
mod migration;
mod options;
mod parallel;
mod pool;
mod progress;
mod recency;
mod scan;
mod spool;
mod store;

pub use audit::{Audit, NodeAudit};
pub use error::{Error, ErrorKind};
pub use migration::Migration;
pub use options::{OnConflict, Options};
pub use progress::Step;
pub use scan::{StoredKey, scan};
pub use store::{Reply, Store};

/// For Ringway's own crates. Any release may change it.
#[doc(hidden)]
pub mod __internal {
    pub use crate::engine::{Outcome, Writes};
    pub use crate::error::Setting;
    pub use crate::live::{KeysCopied, LiveMove, PieceCopied};
    pub use crate::parallel::map as parallel_map;
    pub use crate::progress::{Count, Pace};
}

type Result<T = (), E = Error> = std::result::Result<T, E>;

/// Runs the Rust examples of the manual.
#[cfg(doctest)]
mod manual {
    #[doc = include_str!("../../../docs/data.md")]
    struct Data;
}
