//! pymemcache 4.0.0's `HashClient`, which is behind Django's memcached backend.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::hash::Hasher;
use std::sync::Arc;

use super::{USUAL, full_address};
use crate::lookup::{HighestScore, Lookup, Scoring};
use crate::schemes::{Rules, Scheme, Traits, Weights};
use crate::topology::{Node, Options, Topology};

impl Scheme {
    /// pymemcache's rendezvous hashing. A key is taken as a `str` if it is UTF-8.
    pub const PYMEMCACHE: Self = Self(&Pymemcache);
}

struct Pymemcache;

impl Rules for Pymemcache {
    fn name(&self) -> &'static str {
        "pymemcache"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { weights: Weights::Ignored, is_ordered: false, hashes_address: true, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        full_address(node).into()
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let mut nodes = topology.live_nodes_by_name();
        // The greater stem wins a tie.
        nodes.sort_by_cached_key(|(_, node)| Reverse(self.stem(node)));
        let prefix = |node| Prefix(hashed_text(format!("{}-", self.stem(node)).as_bytes()).into());
        Arc::new(HighestScore(
            nodes.into_iter().map(|(index, node)| (prefix(node), index)).collect(),
        ))
    }
}

/// What comes before the key in the text that a node scores.
struct Prefix(Box<[u8]>);

impl Scoring for Prefix {
    type Key<'k> = Cow<'k, [u8]>;
    const STEPS: u64 = 20;

    fn prepare(key: &[u8]) -> Self::Key<'_> {
        hashed_text(key)
    }

    fn score(&self, key: &Self::Key<'_>) -> u64 {
        let mut hasher = mur3::Hasher32::with_seed(0);
        hasher.write(&self.0);
        hasher.write(key);
        hasher.finish32().into()
    }
}

/// pymemcache hashes the low byte of each code point. What is not UTF-8 can only have been given
/// as `bytes`, of which it hashes the `repr`.
fn hashed_text(key: &[u8]) -> Cow<'_, [u8]> {
    match str::from_utf8(key) {
        Ok(text) if text.is_ascii() => key.into(),
        Ok(text) => text.chars().map(|code_point| code_point as u8).collect(),
        Err(_) => {
            let quote = if key.contains(&b'\'') && !key.contains(&b'"') { b'"' } else { b'\'' };
            let mut repr = vec![b'b', quote];
            for &byte in key {
                match byte {
                    b'\'' | b'"' if byte != quote => repr.push(byte),
                    _ => repr.extend(byte.escape_ascii()),
                }
            }
            repr.push(quote);
            repr.into()
        }
    }
}
