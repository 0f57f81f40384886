//! Envoy 1.40: its ring hash and its Maglev, for one priority without locality weights.

use std::borrow::Cow;
use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::sync::Arc;

use xxhash_rust::xxh64::xxh64;

use super::{USUAL, address_of, whole_weight};
use crate::circle::WideRing;
use crate::error::Error;
use crate::hashes::{EnvoyHash, HashId, KeyHash, WideHash};
use crate::lookup::{HASHES, Lookup, NodeIndex, SlotTable};
use crate::schemes::maglev::{check_prime, claim};
use crate::schemes::{Rules, Scheme, Traits};
use crate::topology::{Fallback, Node, OptionRule, Options, Topology, Values};

impl Scheme {
    /// Envoy. Options: `lb_policy` (`ring_hash` or `maglev`) and `key_hash`; for the ring `hash_function`,
    /// `minimum_ring_size` and `maximum_ring_size`; for Maglev `table_size`. A node's address is `ip:port`.
    pub const ENVOY: Self = Self(&Envoy);
}

const HASH_NAMES: Values = Values::OneOf(&["xx_hash", "murmur_hash_2"]);
const RING_SIZES: Values = Values::Number(1..=8 << 20);

struct Envoy;

impl Rules for Envoy {
    fn name(&self) -> &'static str {
        "envoy"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[
            OptionRule {
                key: "lb_policy",
                values: Values::OneOf(&["ring_hash", "maglev"]),
                default: Fallback::Fixed("ring_hash"),
            },
            OptionRule { key: "key_hash", values: HASH_NAMES, default: Fallback::Fixed("xx_hash") },
            OptionRule {
                key: "hash_function",
                values: HASH_NAMES,
                default: Fallback::Depends(|it| is_ring(it).then_some("xx_hash")),
            },
            OptionRule {
                key: "minimum_ring_size",
                values: RING_SIZES,
                default: Fallback::Depends(|it| is_ring(it).then_some("1024")),
            },
            OptionRule {
                key: "maximum_ring_size",
                values: RING_SIZES,
                default: Fallback::Depends(|it| is_ring(it).then_some("8388608")),
            },
            OptionRule {
                key: "table_size",
                values: Values::Number(2..=5_000_011),
                default: Fallback::Depends(|it| (!is_ring(it)).then_some("65537")),
            },
        ]
    }

    fn traits(&self, options: &Options) -> Traits {
        // Its Redis proxy, which alone hashes keys with MurmurHash, can use tags.
        let lacks_tags = hash_named(options, "key_hash") == EnvoyHash::Xxh64;
        Traits { hashes_address: true, lacks_tags, format: 2, ..USUAL }
    }

    fn stem<'a>(&self, node: &'a Node) -> Cow<'a, str> {
        address_of(node).into()
    }

    fn check(&self, topology: &Topology) -> Result<(), Error> {
        let options = topology.resolved();
        let mut total = 0;
        let too_heavy = topology.nodes().iter().position(|node| {
            total += whole_weight(node);
            total > u32::MAX.into()
        });
        if let Some(index) = too_heavy {
            let message =
                "Envoy's weights add up to less than 2^32, and these do not; scale them down";
            Err(Error::in_node(index, "weight", message))
        } else if !is_ring(options) {
            check_prime(topology, "table_size")
        } else if options.number("minimum_ring_size") > options.number("maximum_ring_size") {
            let message = "`minimum_ring_size`, which is 1024 by default, is over `maximum_ring_size`; lower it";
            Err(Error::in_option("maximum_ring_size", message))
        } else {
            Ok(())
        }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let total: u64 = topology.nodes().iter().map(whole_weight).sum();
        let host = |(index, node)| Host {
            index,
            address: address_of(node),
            share: whole_weight(node) as f64 / total as f64,
        };
        let (hosts, options) =
            (topology.live_nodes().map(host).collect::<Vec<_>>(), topology.resolved());
        let hash = hash_named(options, "key_hash");
        if is_ring(options) {
            return Arc::new(WideRing::new(hash, ring(&hosts, options), topology.nodes().len()));
        }
        let slots = options.number("table_size");
        let owners = maglev(hosts, slots as usize).into();
        Arc::new(SlotTable { hash: Remainder { hash, slots }, owners, stride: 1 })
    }
}

fn is_ring(options: &Options) -> bool {
    options.get("lb_policy") != Some("maglev")
}

fn hash_named(options: &Options, key: &str) -> EnvoyHash {
    if options.get(key) == Some("murmur_hash_2") { EnvoyHash::Murmur2 } else { EnvoyHash::Xxh64 }
}

/// Envoy's roundings decide owners, so this is in doubles as there, with the same operations in the same order.
struct Host<'a> {
    index: NodeIndex,
    address: &'a str,
    share: f64,
}

fn ring(hosts: &[Host<'_>], options: &Options) -> Vec<(u128, NodeIndex)> {
    let [fewest, most] =
        ["minimum_ring_size", "maximum_ring_size"].map(|key| f64::from(options.number(key)));
    let lightest = hosts.iter().map(|host| host.share).fold(1.0, f64::min);
    let size = ((lightest * fewest).ceil() / lightest).min(most);
    let (hash, mut points, mut due) = (hash_named(options, "hash_function"), Vec::new(), 0.0);
    for Host { index, address, share } in hosts {
        due += size * share;
        let numbers = 0..(f64::ceil(due) as usize).saturating_sub(points.len());
        points.extend(
            numbers.map(|number| (hash.whole(format!("{address}_{number}").as_bytes()), *index)),
        );
    }
    points
}

fn maglev(mut hosts: Vec<Host<'_>>, slots: usize) -> Vec<NodeIndex> {
    hosts.sort_by_key(|host| host.address);
    let heaviest = hosts.iter().map(|host| host.share).fold(0.0, f64::max);
    let preference = |host: &Host<'_>| {
        let [offset, skip] = [0, 1].map(|seed| xxh64(host.address.as_bytes(), seed));
        ((offset % slots as u64) as usize, (skip % (slots as u64 - 1)) as usize + 1)
    };
    let (mut preferences, mut credits) =
        (Vec::from_iter(hosts.iter().map(preference)), vec![0.0; hosts.len()]);
    // Hosts go in rounds, in which one has a turn if round × its share has reached its credit. Light ones
    // seldom do, so each is kept until its next.
    let mut turns: BinaryHeap<_> = (0..hosts.len()).map(|rank| Reverse((1_u64, rank))).collect();
    let mut owners = vec![NodeIndex::MAX; slots];
    for _ in 0..slots {
        let Some(mut turn) = turns.peek_mut() else { break };
        let Reverse((round, rank)) = &mut *turn;
        let (Host { index, share, .. }, credit) = (&hosts[*rank], &mut credits[*rank]);
        claim(&mut owners, &mut preferences[*rank], *index);
        *credit += heaviest;
        *round = (*round + 1).max(((*credit / share) as u64).saturating_sub(1));
        while *round as f64 * share < *credit {
            *round += 1;
        }
    }
    owners
}

/// A hash's remainder, as the first 32-bit hash of that slot.
struct Remainder {
    hash: EnvoyHash,
    slots: u32,
}

impl KeyHash for Remainder {
    fn id(&self) -> HashId {
        HashId::Envoy(self.hash, Some(self.slots))
    }

    fn hash(&self, key: &[u8]) -> u32 {
        let slots = u64::from(self.slots);
        (self.hash.of(key) % slots * HASHES).div_ceil(slots) as u32
    }
}
