//! What becomes of each Redis command.

mod keys;
mod local;
mod merge;
mod session;
mod spread;
mod table;
#[cfg(test)]
mod table_tests;
mod transaction;

pub(super) use merge::Merge;
pub(super) use session::Session;

/// A client's word, short enough to repeat in an error.
fn shown(word: &[u8]) -> String {
    word[..word.len().min(64)].escape_ascii().to_string()
}
