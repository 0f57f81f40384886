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
mod pool;
mod protocol;
mod redis;
mod reload;
mod rope;
mod route;
mod settings;
mod tls;
mod view;
mod worker;

pub use admin::describe_nutcracker_stats;
pub use control::Proxy;
pub use listen::Listen;
pub use settings::{Admin, CONNECT_TIME, Ejection, PoolSettings, Secret, Settings};
pub use tls::Identity;

const VERSION: &str = env!("CARGO_PKG_VERSION");

/// Nothing here is left half done by a panic, so a poisoned lock is as good as any.
fn lock<T>(mutex: &std::sync::Mutex<T>) -> std::sync::MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(std::sync::PoisonError::into_inner)
}
