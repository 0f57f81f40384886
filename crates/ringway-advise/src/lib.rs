//! Tells from a Redis's traffic which keys can be spread, and proposes a topology.
//!
//! ```text
//! MONITOR's lines ──Feed──▶ Traffic ──┐
//!                    nodes ──▶ Sample ─┴──▶ Advice
//! ```
//!
//! Only `nodes` does I/O. This crate is internal to Ringway, and any release may change it.

#![cfg(unix)]

mod lines;
mod nodes;
mod proposal;
mod rules;
mod sets;
#[cfg(test)]
mod tests;
mod traffic;

pub use nodes::{Error, Nodes, Sample};
pub use proposal::{Advice, Mended, NodeMemory, PLENTY, Prefix, Verdict};
pub use traffic::{Feed, Tie, TieKind, Traffic};
