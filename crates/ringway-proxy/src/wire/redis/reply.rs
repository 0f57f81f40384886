//! Finds where a reply ends, without decoding it.

use crate::wire::{Cursor, Framed, MAX_REPLY_BYTES};

/// It counts the values still to come and keeps no stack, so nesting costs nothing.
#[derive(Default)]
pub(crate) struct Framer {
    pub(in crate::wire) cursor: Cursor,
    /// Values that are still due after the one at the cursor.
    later: usize,
}

impl Framer {
    pub(crate) fn frame(&mut self, input: &[u8]) -> Framed {
        loop {
            let rest = &input[self.cursor.position..];
            let (length, inner) = match value_header(rest) {
                Header::Read { length, inner } => (length, inner),
                Header::Partial => (rest.len() + 1, 0),
                Header::Malformed => return Framed::Malformed,
            };
            let end = self.cursor.position + length - self.cursor.discarded;
            if end.max(self.later) > MAX_REPLY_BYTES {
                return Framed::Malformed;
            }
            if end > input.len() {
                return Framed::Partial { at_least: end };
            }
            let Some(later) = (self.later + inner).checked_sub(1) else {
                *self = Self::default();
                return Framed::Whole { length: end, kept: end };
            };
            *self = Self { cursor: Cursor { position: end, discarded: 0 }, later };
        }
    }
}

enum Header {
    /// `length` takes in a string's body. `inner` values follow an aggregate's header.
    Read {
        length: usize,
        inner: usize,
    },
    Partial,
    Malformed,
}

#[inline]
fn value_header(input: &[u8]) -> Header {
    let Some(&kind) = input.first() else { return Header::Partial };
    if b"+-:_,#(".contains(&kind) {
        let end = memchr::memchr(b'\n', input);
        return end.map_or(Header::Partial, |end| Header::Read { length: end + 1, inner: 0 });
    }
    if !matches!(kind, b'$' | b'=' | b'!' | b'*' | b'~' | b'%' | b'|') {
        return Header::Malformed;
    }
    let (mut count, mut end) = (0_u64, 1);
    while let Some(digit @ b'0'..=b'9') = input.get(end).filter(|_| end < 12) {
        (count, end) = (count * 10 + u64::from(digit - b'0'), end + 1);
    }
    let (count, length) = (count.min(MAX_REPLY_BYTES as u64) as usize, end + 2);
    match (kind, &input[end..]) {
        (b'$' | b'=' | b'!', [b'\r', b'\n', ..]) => {
            Header::Read { length: length + count + 2, inner: 0 }
        }
        (b'*' | b'~', [b'\r', b'\n', ..]) => Header::Read { length, inner: count },
        (b'%', [b'\r', b'\n', ..]) => Header::Read { length, inner: 2 * count },
        // Attributes come before the value that they describe.
        (b'|', [b'\r', b'\n', ..]) => Header::Read { length, inner: 2 * count + 1 },
        (_, [b'-', b'1', b'\r', b'\n', ..]) => Header::Read { length: length + 2, inner: 0 },
        (_, [] | [b'\r'] | [b'-'] | [b'-', b'1'] | [b'-', b'1', b'\r']) => Header::Partial,
        _ => Header::Malformed,
    }
}

/// The elements of a whole reply, each with its own framing, if it is an array, a set or a map.
pub(crate) fn elements(reply: &[u8]) -> Option<impl Iterator<Item = &[u8]>> {
    let mut rest = after_header(reply, b"*~%")?;
    Some(std::iter::from_fn(move || match Framer::default().frame(rest) {
        Framed::Whole { length, .. } => rest.split_off(..length),
        _ => None,
    }))
}

pub(crate) fn string(reply: &[u8]) -> Option<&[u8]> {
    after_header(reply, b"$")?.strip_suffix(b"\r\n")
}

/// A string of any kind: bulk, simple or verbatim.
pub(crate) fn text(reply: &[u8]) -> Option<&[u8]> {
    let verbatim = || after_header(reply, b"=")?.get("txt:".len()..);
    string(reply).or_else(|| reply.strip_prefix(b"+").or_else(verbatim)?.strip_suffix(b"\r\n"))
}

/// The names and values of a map, or of the array that stands for one in RESP2.
pub(crate) fn pairs(reply: &[u8]) -> Option<impl Iterator<Item = (&[u8], &[u8])>> {
    let mut elements = elements(reply)?;
    Some(std::iter::from_fn(move || Some((text(elements.next()?)?, elements.next()?))))
}

pub(crate) fn integer(reply: &[u8]) -> Option<i64> {
    crate::wire::number(reply.strip_prefix(b":")?.trim_ascii_end())
}

pub(crate) fn is_error(reply: &[u8]) -> bool {
    matches!(reply.first(), Some(b'-' | b'!'))
}

fn after_header<'a>(reply: &'a [u8], kinds: &[u8]) -> Option<&'a [u8]> {
    let (_, rest) = reply.split_first().filter(|(kind, _)| kinds.contains(kind))?;
    Some(&rest[memchr::memchr(b'\n', rest)? + 1..])
}

/// Every bulk string of a whole reply, however deeply nested.
pub(crate) fn strings(mut reply: &[u8]) -> impl Iterator<Item = &[u8]> {
    let values = std::iter::from_fn(move || {
        let Header::Read { length, .. } = value_header(reply) else { return None };
        reply.split_off(..length)
    });
    values.filter(|value| value[0] == b'$').filter_map(string)
}
