//! Changes a pool's nodes under traffic: copy, then switch.
//!
//! This crate is internal to Ringway, and any release may change it.

mod admin;
mod driver;
mod error;
mod feed_watch;
mod intent;
mod observer;
mod parting;
mod plan;
mod protocol;
mod registry;

pub use admin::{AdminClient, MemberStatus, Swap, Verdict, routes};
pub use error::{Error, Result};
pub use feed_watch::end_unread_feeds;
pub use intent::Intent;
pub use observer::Observer;
pub use plan::{Checked, Finished, Reshard, Stopped, Task};
pub use protocol::changes::Changes;
pub use protocol::copier::{Activity, Progress, forget};
pub use protocol::journal::{Journal, Report, Request};
pub use protocol::member::{Action, Adoption, Drain, Event, Gate, Member};
pub use protocol::record::{Fate, Layout, Listing, Move, Phase, Record, Snapshot, Summary};
#[cfg(feature = "simulation")]
pub use protocol::rule::BROKEN;
pub use protocol::rule::Rule;
pub use registry::etcd::{Etcd, EtcdAccess, Follower, Lease, Presence};
pub use registry::{LoneProxy, Registry, StateFile, StateOfPool};

/// The copier itself, for a simulation to run in a world of its own.
#[cfg(feature = "simulation")]
pub mod copier {
    pub use crate::protocol::copier::{Goal, run};
    pub use crate::protocol::world::{Copied, World};
    pub use ringway_store::__internal::PieceCopied;
}
