//! Two servers hand out the same CAS tokens. Clients see them mixed with a salt for each server,
//! so that a token from a key's old owner matches nothing on its new one.

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use super::{first_line, words};
use crate::protocol::number;
use crate::rope::Rope;
use crate::view::View;

#[derive(Clone, Copy)]
pub(crate) struct Salt(u64);

impl Salt {
    /// It is the same in every proxy, and small enough for clients that hold a token as a float.
    pub(super) fn of(view: &View, node: usize) -> Self {
        Self(xxh3_64(view.backends[node].address.as_bytes()) >> 12)
    }

    /// Writes `block`, which lies in `whole`, with the `tokens` in it mixed. Mixing twice undoes it.
    pub(super) fn write<'a>(
        self,
        whole: &Bytes,
        mut block: &[u8],
        tokens: impl IntoIterator<Item = &'a [u8]>,
        out: &mut Rope,
    ) {
        for token in tokens {
            // 0 stands for no token.
            let Some(value @ 1..) = number::<u64>(token) else { continue };
            let start = block.element_offset(&token[0]).expect("the token lies in the block");
            out.write(&block[..start]);
            write!(out, "{}", value ^ self.0);
            block = &block[start + token.len()..];
        }
        out.push_part(whole, block);
    }
}

/// The token in a `VALUE` block or a meta reply.
pub(super) fn token_in(block: &[u8]) -> Option<&[u8]> {
    let mut words = words(first_line(block)?);
    match words.next()? {
        b"VALUE" => words.nth(3),
        [_, _] => words.find_map(|flag| flag.strip_prefix(b"c")),
        _ => None,
    }
}
