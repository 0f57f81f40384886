//! Nodes that fail over: under real Sentinels, behind one address, and in the middle of a move.

mod already_there;
mod by_address;
mod by_sentinel;
mod in_moves;
mod support;
mod switchover;
