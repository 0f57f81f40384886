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
//! Sockets and threads are modelled, not run. Values are numbers, so types, expiry and scripts are left
//! out, as are abandoned nodes and clocks that drift.

#![cfg_attr(not(test), allow(dead_code, reason = "only the tests cause faults"))]

/// Adds a line to the trace, and costs nothing unless one is being kept.
macro_rules! trace {
    ($($words:tt)*) => { $crate::simulation::executor::trace(|| format!($($words)*)) };
}

mod admin;
mod copier_run;
mod executor;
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

pub use scale::{Figures, at_scale};
