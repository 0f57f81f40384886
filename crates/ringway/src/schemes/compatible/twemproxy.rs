//! twemproxy (nutcracker) 0.5.0.

use std::borrow::Cow;
use std::sync::Arc;

use super::dialect::Dialect;
use super::memcached_clients::{CHAR, is_modula, short_hash_warning};
use super::{USUAL, short_address, whole_weight};
use crate::error::{Error, ErrorKind, quoted};
use crate::hashes::NamedHash;
use crate::lookup::{Lookup, NodeIndex, NodeList, Remainders};
use crate::schemes::{Drained, Rules, Scheme, Traits};
use crate::topology::{Fallback, Node, OptionRule, Options, Topology, Values};

impl Scheme {
    /// twemproxy. Options: `hash`, `distribution` (`ketama` or `modula`) and `char`.
    pub const TWEMPROXY: Self = Self(&Twemproxy);
}

const HASHES: &[&str] = &[
    "fnv1a_64",
    "md5",
    "murmur",
    "crc32a",
    "crc32",
    "crc16",
    "fnv1_64",
    "fnv1a_32",
    "fnv1_32",
    "one_at_a_time",
    "hsieh",
    "jenkins",
];

struct Twemproxy;

impl Rules for Twemproxy {
    fn name(&self) -> &'static str {
        "twemproxy"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[
            OptionRule {
                key: "distribution",
                values: Values::OneOf(&["ketama", "modula"]),
                default: Fallback::Fixed("ketama"),
            },
            OptionRule {
                key: "hash",
                values: Values::OneOf(HASHES),
                default: Fallback::Fixed("fnv1a_64"),
            },
            CHAR,
        ]
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { lacks_tags: false, is_ordered: false, drained: Drained::Refused, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        match node.name().strip_prefix("unix:").unwrap_or(node.name()) {
            _ if node.is_named() => node.name().into(),
            // A socket has no port, but the colon before one remains.
            path if path.starts_with('/') => format!("{path}:").into(),
            _ => short_address(node).into(),
        }
    }

    fn listed_order<'a>(&self, topology: &'a Topology) -> Vec<(NodeIndex, &'a Node)> {
        let mut nodes: Vec<_> = topology.live_nodes().collect();
        nodes.sort_by_cached_key(|(_, node)| {
            let stem = self.stem(node);
            (stem.len(), stem)
        });
        nodes
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        let nodes = self.listed_order(topology);
        let Some([(_, a), (index, b)]) =
            nodes.array_windows().find(|[a, b]| self.stem(a.1) == self.stem(b.1))
        else {
            return Ok(());
        };
        let message = format!(
            "twemproxy knows both {} and {} as {}, and refuses that; rename one",
            quoted(a.name()),
            quoted(b.name()),
            quoted(&self.stem(a))
        );
        Err(Error::in_node((*index).into(), "name", message).of_kind(ErrorKind::DuplicateNode))
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let hash = NamedHash::of(topology.resolved());
        if !is_modula(topology.resolved()) {
            return Dialect::ketama(hash).build(topology);
        }
        let places = self
            .listed_order(topology)
            .into_iter()
            .map(|(index, node)| (index, whole_weight(node)));
        Arc::new(Remainders { hash, list: NodeList::new(places) })
    }

    fn warnings(&self, topology: &Topology) -> Vec<String> {
        Vec::from_iter(short_hash_warning(topology).filter(|_| !is_modula(topology.resolved())))
    }
}
