//! Finds where a reply ends, without decoding it.

use super::{first_line, words};
use crate::wire::{Cursor, Expect, Framed, MAX_REPLY_BYTES, number};

const MAX_LINE_BYTES: usize = 8 << 10;

#[derive(Default)]
pub(crate) struct Framer {
    pub(in crate::wire) cursor: Cursor,
}

impl Framer {
    pub(crate) fn frame(&mut self, input: &[u8], expect: Expect) -> Framed {
        loop {
            let rest = &input[self.cursor.position..];
            let Some(line) = first_line(&rest[..rest.len().min(MAX_LINE_BYTES)]) else {
                let at_least = input.len() + 1;
                let is_too_long = rest.len() >= MAX_LINE_BYTES;
                return if is_too_long { Framed::Malformed } else { Framed::Partial { at_least } };
            };
            let end = block_length(line)
                .map(|length| self.cursor.position + length - self.cursor.discarded);
            let Some(end) = end.filter(|&end| end <= MAX_REPLY_BYTES) else {
                return Framed::Malformed;
            };
            if end > input.len() {
                return Framed::Partial { at_least: end };
            }
            let kept = match expect {
                Expect::Quiet => (line == b"MN\r\n").then_some(self.cursor.position),
                _ if line.starts_with(b"VALUE ") => None,
                Expect::Silence => Some(0),
                _ => Some(end),
            };
            if let Some(kept) = kept {
                self.cursor = Cursor::default();
                return Framed::Whole { length: end, kept };
            }
            self.cursor = Cursor { position: end, discarded: 0 };
        }
    }
}

/// The length of a line and any value after it.
pub(crate) fn block_length(line: &[u8]) -> Option<usize> {
    let length_word = match line {
        [b'V', b'A', b'L', b'U', b'E', b' ', ..] => 3,
        [b'V', b'A', b' ', ..] => 1,
        // A server that does not know a command takes its value for more commands.
        b"ERROR\r\n" => return None,
        [b'A'..=b'Z' | b'0'..=b'9', ..] => return Some(line.len()),
        _ => return None,
    };
    let value = number::<usize>(words(line).nth(length_word)?)?;
    (value <= MAX_REPLY_BYTES).then(|| line.len() + value + 2)
}
