//! Two servers hand out the same CAS tokens. Clients see them mixed with a salt for each server,
//! so that a token from a key's old owner matches nothing on its new one.
//!
//! A client may also choose tokens itself, and compare them by order. So a token that is no mix of a
//! server's count is stored as it is, with the top bit set, which no count reaches.

use std::ops::Range;

use bytes::Bytes;
use xxhash_rust::xxh3::xxh3_64;

use crate::routing::View;
use crate::wire::memcached::request::OWN_TOKENS;
use crate::wire::memcached::{first_line, words};
use crate::wire::{Rope, number};

/// A server counts its writes from 1. Beyond this many, its tokens are shown with the top bit set.
const COUNTS: u64 = 1 << 44;

#[derive(Clone, Copy)]
pub(crate) struct Salt(u64);

impl Salt {
    /// It is the same in every proxy, and small enough for clients that hold a token as a float.
    pub(super) fn of(view: &View, node: usize) -> Self {
        let salt = xxh3_64(view.backends[node].address.as_bytes()) >> 12;
        // Small numbers are left to clients.
        Self(if salt < COUNTS { salt | 1 << 51 } else { salt })
    }

    fn stored(self, shown: u64) -> u64 {
        match shown {
            OWN_TOKENS.. => (shown - OWN_TOKENS) ^ self.0,
            _ if shown ^ self.0 < COUNTS => shown ^ self.0,
            _ => shown + OWN_TOKENS,
        }
    }

    fn shown(self, stored: u64) -> u64 {
        match stored {
            OWN_TOKENS.. => stored - OWN_TOKENS,
            COUNTS.. => (stored ^ self.0) + OWN_TOKENS,
            _ => stored ^ self.0,
        }
    }

    /// Writes a request, with the `tokens` in its line as the server is to see them.
    pub(super) fn write_request(self, request: &Bytes, tokens: &[Range<usize>], out: &mut Rope) {
        let mut written = 0;
        for token in tokens {
            // 0 stands for no token.
            let Some(value @ 1..) = number::<u64>(&request[token.clone()]) else { continue };
            out.write(&request[written..token.start]);
            write!(out, "{}", self.stored(value));
            written = token.end;
        }
        out.push_part(request, &request[written..]);
    }

    /// Writes `block`, which lies in `whole`, with its token as the client is to see it.
    pub(super) fn write_reply(self, whole: &Bytes, mut block: &[u8], out: &mut Rope) {
        if let Some(token) = token_in(block)
            && let Some(value @ 1..) = number::<u64>(token)
        {
            let start = block.element_offset(&token[0]).expect("the token lies in the block");
            out.write(&block[..start]);
            write!(out, "{}", self.shown(value));
            block = &block[start + token.len()..];
        }
        out.push_part(whole, block);
    }
}

/// The token in a `VALUE` block or a meta reply.
fn token_in(block: &[u8]) -> Option<&[u8]> {
    let mut words = words(first_line(block)?);
    match words.next()? {
        b"VALUE" => words.nth(3),
        [_, _] => words.find_map(|flag| flag.strip_prefix(b"c")),
        _ => None,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_token_comes_back_as_it_went() {
        let salt = Salt(0xa_bcde_f012_3456);
        for token in [1, 77, COUNTS - 1, COUNTS, salt.0 + 1, 1 << 52, OWN_TOKENS - 1] {
            assert_eq!(salt.stored(salt.shown(token)), token, "a server's {token}");
            assert_eq!(salt.shown(salt.stored(token)), token, "a client's {token}");
        }
    }
}
