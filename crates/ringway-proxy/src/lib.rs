//! One address for a pool of Redis or memcached servers.
//!
//! This crate is internal to Ringway, and any release may change it.

#![cfg(unix)]

mod config;
mod engine;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod io;
mod observe;
mod proxy;
mod routing;
#[cfg(any(test, feature = "simulation"))]
pub mod simulation;
mod wire;

pub use config::listen::Listen;
pub use config::memory::{MemoryLimit, parse_bytes};
pub use config::settings::{
    Admin, CONNECT_TIME, Ejection, EtcdSettings, Keeping, PoolSettings, SLOW_REQUEST, Secret,
    Settings,
};
pub use config::tls::Identity;
pub use engine::{CommandTable, LONGEST_SOURCE, Role, Usage};
pub use observe::admin::describe_nutcracker_stats;
pub use observe::overview;
pub use proxy::Proxy;
use ringway_backend::lock;

const VERSION: &str = env!("CARGO_PKG_VERSION");
