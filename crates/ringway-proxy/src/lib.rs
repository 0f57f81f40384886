//! One address for a pool of Redis or memcached servers.
//!
//! This crate is internal to Ringway, and any release may change it.

#![cfg(unix)]

mod admin;
mod control;
mod counters;
mod dial;
#[cfg(any(test, feature = "fuzzing"))]
pub mod fuzzing;
mod inbox;
mod listen;
mod memcached;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
mod memory;
mod moving;
mod pool;
mod protocol;
mod redis;
mod reload;
mod rope;
mod route;
mod settings;
mod shared;
mod tls;
mod view;
mod worker;

use ringway_backend::lock;

pub use admin::describe_nutcracker_stats;
pub use control::Proxy;
pub use listen::Listen;
pub use settings::{
    Admin, CONNECT_TIME, Ejection, EtcdSettings, Keeping, PoolSettings, Secret, Settings,
};
pub use tls::Identity;

const VERSION: &str = env!("CARGO_PKG_VERSION");
