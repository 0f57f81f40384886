//! nginx 1.22.1: `hash KEY consistent`.

use std::borrow::Cow;
use std::sync::Arc;

use super::dialect::{Count, Dialect, Duplicate, Label, Points, Search};
use super::{USUAL, address_of, host_and_port};
use crate::error::Error;
use crate::hashes::NamedHash;
use crate::lookup::Lookup;
use crate::schemes::{Rules, Scheme, Traits};
use crate::topology::{Node, Options, Topology};

impl Scheme {
    /// nginx's `hash KEY consistent`. A node's address is its `server` argument, as written.
    pub const NGINX: Self = Self(&Nginx);
}

const DIALECT: Dialect = Dialect {
    label: Label::Chained,
    count: Count::PerWeight(160),
    points: Points::Hashed(NamedHash::CRC32A),
    search: Search::AtOrAfter,
    duplicate: Duplicate::First,
};

struct Nginx;

impl Rules for Nginx {
    fn name(&self) -> &'static str {
        "nginx"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { hashes_address: true, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        let (host, port) = match address_of(node).split_at_checked("unix:".len()) {
            Some((prefix, path)) if prefix.eq_ignore_ascii_case("unix:") => (path, None),
            _ => host_and_port(address_of(node)),
        };
        format!("{host}\0{}", port.unwrap_or_default()).into()
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        DIALECT.check(topology)
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        DIALECT.build(topology)
    }
}
