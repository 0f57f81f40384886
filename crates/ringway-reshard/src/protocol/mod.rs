//! The protocol, with no I/O. The real drivers and the simulation run the same code.
//!
//! One [`record`] says how far a move is, and changes only by compare-and-swap. Each proxy is a
//! [`member`] that follows it and keeps a [`journal`]. The one [`copier`] takes it from phase to phase.

mod big_keys;
pub(crate) mod changes;
pub(crate) mod copier;
mod gather;
pub(crate) mod journal;
pub(crate) mod member;
mod pieces;
pub(crate) mod record;
pub(crate) mod rule;
mod switch;
pub(crate) mod world;
