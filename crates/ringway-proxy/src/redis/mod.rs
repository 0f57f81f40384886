//! The Redis protocol, RESP2 and RESP3.

mod inline;
mod keys;
mod local;
mod merge;
mod reply;
mod request;
mod session;
mod spread;
mod table;
#[cfg(test)]
mod table_tests;
mod transaction;

use std::io::Write;

use bytes::Bytes;
pub(crate) use merge::Merge;
pub(crate) use reply::Framer;
pub(crate) use session::Session;

use crate::protocol::line;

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

fn write_string(string: &[u8], out: &mut Vec<u8>) {
    write!(out, "${}\r\n", string.len()).expect("a vector takes any write");
    out.extend_from_slice(string);
    out.extend_from_slice(b"\r\n");
}

/// A client's word, short enough to repeat in an error.
fn shown(word: &[u8]) -> String {
    word[..word.len().min(64)].escape_ascii().to_string()
}
