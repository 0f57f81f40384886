//! What a write can have done on a server that has become a replica.

use std::collections::HashMap;

use super::lua::stops_at_first_write;
use crate::lock;
use crate::routing::{Pool, sha_of};
use crate::wire::Limits;
use crate::wire::redis::request::Parser;

pub(in crate::engine) enum Write {
    /// A replica refuses it.
    Plain,
    /// A replica accepts it, and tells only its own subscribers.
    Publish,
    /// A replica refuses it whole if it holds a plain write, and otherwise runs it.
    Transaction,
    /// A replica runs it up to its first write.
    Script { is_repeatable: bool },
}

/// Reads each script once, however many requests call it.
pub(in crate::engine) struct Repeatable<'a> {
    pool: &'a Pool,
    /// The scripts that the pool knows, by SHA-1, once a request has named one so.
    sources: Option<HashMap<String, Vec<u8>>>,
    verdicts: HashMap<Vec<u8>, bool>,
}

impl<'a> Repeatable<'a> {
    pub(in crate::engine) fn new(pool: &'a Pool) -> Self {
        Self { pool, sources: None, verdicts: HashMap::new() }
    }

    /// `request` is as it was sent.
    pub(in crate::engine) fn classify(&mut self, request: &[u8]) -> Write {
        let mut parser = Parser::default();
        let Ok(Some(_)) = parser.parse(request, Limits::USUAL) else {
            return Write::Script { is_repeatable: false };
        };
        let command = parser.command(request);
        match &command.word(0).to_ascii_lowercase()[..] {
            b"multi" => Write::Transaction,
            b"publish" | b"spublish" => Write::Publish,
            b"eval" => Write::Script { is_repeatable: self.is_repeatable(command.word(1)) },
            b"evalsha" => {
                let source = self.source_of(command.word(1));
                Write::Script { is_repeatable: source.is_some_and(|it| self.is_repeatable(&it)) }
            }
            // A function says whether it writes, and if it does, a replica does not start it.
            b"fcall" => Write::Script { is_repeatable: true },
            _ => Write::Plain,
        }
    }

    /// One that starts with `#!` is like a function.
    fn is_repeatable(&mut self, source: &[u8]) -> bool {
        // It might give that error itself, after a write.
        if memchr::memmem::find(source, b"READONLY").is_some() {
            return false;
        }
        source.starts_with(b"#!")
            || *self.verdicts.entry(source.to_vec()).or_insert_with(|| stops_at_first_write(source))
    }

    fn source_of(&mut self, sha: &[u8]) -> Option<Vec<u8>> {
        let known =
            || lock(&self.pool.scripts).sources().map(|it| (sha_of(it), it.to_vec())).collect();
        self.sources
            .get_or_insert_with(known)
            .get(&String::from_utf8_lossy(sha).to_lowercase())
            .cloned()
    }
}
