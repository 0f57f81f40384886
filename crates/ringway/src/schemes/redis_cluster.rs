//! Redis Cluster's 16,384 slots. The topology says which node holds each.

use std::sync::Arc;

use super::{Rules, Scheme, Traits};
use crate::hashes::{HashId, KeyHash, crc16};
use crate::lookup::{Lookup, SlotTable};
use crate::topology::{BRACES_ONLY, OptionRule, Options, Topology, slots};

impl Scheme {
    /// Redis Cluster: CRC16 into 16,384 slots, with `{tags}`. Nodes list their slots.
    ///
    /// If none does, the slots are split by weight in the order given. A change to the nodes
    /// reassigns the fewest slots, so all clients must share the resulting topology.
    pub const REDIS_CLUSTER: Self = Self(&RedisCluster);
}

/// 16,384 over the golden ratio, made odd: a lost node's keys then spread over the others.
const FAILOVER_STRIDE: usize = 10_125;

struct RedisCluster;

impl Rules for RedisCluster {
    fn name(&self) -> &'static str {
        "redis-cluster"
    }

    fn options(&self) -> &'static [OptionRule] {
        &[BRACES_ONLY]
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { lists_slots: true, ..Traits::NATIVE }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        let owners = slots::owners(topology.nodes()).expect("checked when the topology was made");
        Arc::new(SlotTable { hash: SlotHash, owners: owners.into(), stride: FAILOVER_STRIDE })
    }
}

/// A key's slot, in the top bits.
struct SlotHash;

impl KeyHash for SlotHash {
    fn id(&self) -> HashId {
        HashId::RedisSlot
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        u32::from(crc16::xmodem(key)) << (32 - slots::COUNT.ilog2())
    }
}
