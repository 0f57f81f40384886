//! What becomes of each memcached command.

mod retrieval;
mod session;
mod tokens;

pub(super) use retrieval::Merge;
pub(super) use session::{COMMANDS, Session};
