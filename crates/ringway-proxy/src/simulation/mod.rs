//! Runs the real copier, members and proxy engines against modelled servers, registries and clients, in virtual time.
//!
//! A seed decides everything: the pool, its traffic, its moves and its faults. To replay one and
//! read its trace:
//!
//! ```text
//! RINGWAY_SEED=17 cargo test -p ringway-proxy --lib many_proxies_on_redis -- --nocapture
//! ```
//!
//! `RINGWAY_SEEDS=100000` tries more seeds than usual.
//!
//! On Redis, some pools also have clients that block, watch and subscribe. `workloads` holds them and
//! checks what they are promised, and `commands` holds the servers' side.
//!
//! Other pools on Redis have Sentinels, and nodes that fail over: see `failover`. Yet others have
//! `big_keys`.
//!
//! Sockets and threads are modelled, not run. Values are numbers, some of which stand for a list or a
//! stream, and a script makes one call. Expiry, databases and RESP3 are left out, as are abandoned nodes
//! and clocks that drift.

#![cfg_attr(not(test), allow(dead_code, reason = "only the tests cause faults"))]

/// Adds a line to the trace, and costs nothing unless one is being kept.
macro_rules! trace {
    ($($words:tt)*) => { $crate::simulation::executor::trace(|| format!($($words)*)) };
}

mod admin;
mod big_keys;
mod client;
mod commands;
mod copier_run;
mod executor;
mod failover;
mod faults;
mod history;
mod network;
mod operator;
mod pool;
mod presence;
mod proxy;
mod registry;
mod scale;
mod servers;
mod setup;
mod sockets;
#[cfg(test)]
mod tests;
mod workloads;

pub use scale::{Figures, at_scale};
