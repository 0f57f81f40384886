//! Several clients block, watch and subscribe on a pool and on one plain Redis, and get the same
//! bytes back. The scenarios are in this folder's text files, and `parse.rs` has their grammar.

mod compare;
mod parse;
mod player;

pub use self::player::{Player, SERVER_ARGUMENTS};

/// `RINGWAY_SEED`, or else 1.
pub fn seed() -> u64 {
    std::env::var("RINGWAY_SEED").map_or(1, |it| it.parse().unwrap())
}
