//! What becomes of each Redis command.

mod blocking;
mod changes;
mod client_commands;
mod databases;
mod exec;
mod info;
mod key_scan;
mod keys;
mod learning;
mod local;
mod lookup;
mod lua;
mod merge;
mod pubsub;
mod repeatable;
mod server;
mod session;
mod slow_log;
mod spread;
mod state;
mod table;
#[cfg(test)]
mod table_tests;
mod ties;
mod transaction;
mod usage;
mod wait;
mod watch;

pub(super) use lookup::command_names;
pub use lua::LONGEST_SOURCE;
pub(crate) use lua::uses_only_declared_keys;
pub(super) use merge::Merge;
pub(super) use pubsub::{Change, ChangeKind, Subscriptions, is_subscribe};
pub(super) use repeatable::{Repeatable, Write};
pub(super) use session::Session;
pub(super) use state::State;
pub use usage::{CommandTable, Role, Usage};

use super::session::{Answer, Decision, Question};
use crate::wire::Dialect;

const OK: &str = "+OK\r\n";
const NOT_AN_INTEGER: &str = "value is not an integer or out of range";
const SYNTAX_ERROR: &str = "syntax error";

/// An error is the text after `ERR`.
type Planned = Result<Decision, String>;

/// A client's word, short enough to repeat in an error.
fn shown(word: &[u8]) -> String {
    word[..word.len().min(64)].escape_ascii().to_string()
}

/// Redis takes no plus sign and no leading zero.
fn strict_integer(word: &[u8]) -> Option<i64> {
    crate::wire::number::<i64>(word).filter(|it| itoa::Buffer::new().format(*it).as_bytes() == word)
}

fn ask(question: Question) -> Decision {
    Decision::Ask(Box::new(question))
}

/// Gives the client a node's reply, or the reason why there is none.
fn pass_on(answer: Answer) -> Decision {
    Decision::Reply(answer.unwrap_or_else(|failure| failure.reply(Dialect::Resp2)))
}
