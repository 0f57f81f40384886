//! The Redis protocol, RESP2 and RESP3.

pub(crate) mod command_info;
mod inline;
pub(crate) mod message;
pub(crate) mod reply;
pub(crate) mod request;

use std::io::Write;

use bytes::Bytes;
pub(crate) use reply::Framer;

use crate::wire::{Dialect, line};

/// What `CLIENT UNBLOCK ... ERROR` gives the blocked client.
pub(crate) const UNBLOCKED: &str = "-UNBLOCKED client unblocked via CLIENT UNBLOCK\r\n";

pub(crate) fn error(message: &str) -> Bytes {
    line("-ERR ", message)
}

/// A command, as an array of strings.
pub(crate) fn encode(words: impl IntoIterator<Item = impl AsRef<[u8]>>) -> Bytes {
    let words: Vec<_> = words.into_iter().collect();
    let mut frame = format!("*{}\r\n", words.len()).into_bytes();
    words.iter().for_each(|word| write_string(word.as_ref(), &mut frame));
    frame.into()
}

pub(crate) fn write_string(string: &[u8], out: &mut Vec<u8>) {
    write!(out, "${}\r\n", string.len()).expect("a vector takes any write");
    out.extend_from_slice(string);
    out.extend_from_slice(b"\r\n");
}

pub(crate) fn bulk(string: &[u8]) -> Bytes {
    let mut reply = Vec::new();
    write_string(string, &mut reply);
    reply.into()
}

/// Text for people, as `INFO` and `CLIENT LIST` give it.
pub(crate) fn verbatim(text: &str, dialect: Dialect) -> Bytes {
    match dialect {
        Dialect::Resp3 => format!("={}\r\ntxt:{text}\r\n", text.len() + 4).into(),
        _ => bulk(text.as_bytes()),
    }
}

/// An error that is about the node, and not about the request.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum NodeError {
    /// It cannot serve just now. twemproxy counts the same three towards ejection.
    Unavailable,
    /// It is not a plain primary, or takes no writes.
    Unfit,
}

#[inline]
pub(crate) fn node_error(reply: &[u8]) -> Option<NodeError> {
    match reply.strip_prefix(b"-")?.split(u8::is_ascii_whitespace).next()? {
        b"LOADING" | b"BUSY" | b"OOM" => Some(NodeError::Unavailable),
        b"READONLY" | b"MASTERDOWN" | b"MISCONF" | b"NOREPLICAS" | b"MOVED" | b"CLUSTERDOWN" => {
            Some(NodeError::Unfit)
        }
        _ => None,
    }
}

/// Whether a reply says that a replica has refused a write: of a command, a transaction or a script.
pub(crate) fn is_read_only(reply: &[u8]) -> bool {
    let has = |words: &str| memchr::memmem::find(reply, words.as_bytes()).is_some();
    // Redis 6 words the last two in ways of its own.
    reply.starts_with(b"-READONLY ")
        || (reply.starts_with(b"-EXECABORT") && (has(": READONLY ") || has("read-only replica")))
        || (reply.starts_with(b"-ERR Error running script") && has("-READONLY "))
}

/// Whether such a refusal is in Redis's own words. A script can give any error that it likes.
pub(crate) fn is_worded_by_redis(error: &[u8]) -> bool {
    let sentences = ["READONLY You can't write against a read only", "READONLY Can not run script"];
    sentences.iter().any(|words| memchr::memmem::find(error, words.as_bytes()).is_some())
}

/// What a primary tells its blocked clients when it becomes a replica.
pub(crate) fn is_unblocked_by_demotion(reply: &[u8]) -> bool {
    reply.starts_with(b"-UNBLOCKED force unblock")
}

/// The reply to `EXEC`, worded as Redis words it, given the error that a queued command got.
pub(crate) fn aborted_for(error: &[u8]) -> Bytes {
    [b"-EXECABORT Transaction discarded because of: ", &error[1..]].concat().into()
}
