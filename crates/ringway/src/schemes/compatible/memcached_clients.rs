//! What twemproxy took over from libmemcached: named hashes, and a choice of distribution.

use crate::hashes::{KeyHash, NamedHash};
use crate::topology::{Fallback, OptionRule, Options, Topology, Values};

pub(super) const CHAR: OptionRule = OptionRule {
    key: "char",
    values: Values::OneOf(&["signed", "unsigned"]),
    default: Fallback::Depends(|options| {
        NamedHash::of(options).depends_on_char().then_some("signed")
    }),
};

pub(super) fn is_modula(options: &Options) -> bool {
    options.get("distribution") == Some("modula")
}

/// For a ring whose points come from MD5, whatever hashes the keys.
pub(super) fn short_hash_warning(topology: &Topology) -> Option<String> {
    (NamedHash::of(topology.resolved()).bits() < 32).then(|| {
        "crc32 keeps only 15 bits, which reach only the start of a ketama ring, so nearly always \
         one node gets every key; any other hash spreads them"
            .to_owned()
    })
}
