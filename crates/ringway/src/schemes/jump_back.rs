//! JumpBackHash (Ertl, arXiv 2403.18682), over SplitMix64.

use std::hint::select_unpredictable;
use std::sync::Arc;

use super::jump::Buckets;
use super::{Rules, Scheme, Traits};
use crate::lookup::{Lookup, NodeList};
use crate::topology::{Options, Topology};

impl Scheme {
    /// As [`JUMP`](Self::JUMP), with other owners, in constant time however many nodes there are.
    ///
    /// It is hash4j's `jumpBackHash` with `splitMix64_V1`, of the key's XXH3-64.
    pub const JUMP_BACK: Self = Self(&JumpBack);
}

struct JumpBack;

impl Rules for JumpBack {
    fn name(&self) -> &'static str {
        "jump-back"
    }

    fn traits(&self, options: &Options) -> Traits {
        Traits { format: 2, ..Scheme::JUMP.rules().traits(options) }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        Arc::new(Buckets { list: NodeList::one_each(topology), bucket })
    }
}

/// For 1 to 2^31 − 1 buckets.
///
/// Bit m of `jumps` says whether the key ever jumps into the buckets from 2^m to 2^(m+1). Its last jump in
/// the highest such range is its bucket, unless that is past the end. Only the very top range can be.
#[inline]
fn bucket(mut state: u64, buckets: u64) -> u64 {
    let (random, buckets) = (split_mix(&mut state), buckets as u32);
    let all = buckets.next_power_of_two() - 1;
    let jumps = (random ^ random >> 32) as u32 & all;
    let last_jump = |jumps: u32| {
        let below = ((1u64 << (2 * u64::from(jumps) + 1).ilog2()) >> 1) as u32;
        below | (random >> (32 * (jumps.count_ones() & 1))) as u32 & below.saturating_sub(1)
    };
    let mut found = last_jump(jumps);
    while found >= buckets {
        let draws = split_mix(&mut state);
        let [first, second] = [draws as u32 & all, (draws >> 32) as u32 & all];
        let earlier = select_unpredictable(first < buckets, first, second);
        found = select_unpredictable(earlier <= all / 2, last_jump(jumps & (all / 2)), earlier);
    }
    found.into()
}

#[inline]
fn split_mix(state: &mut u64) -> u64 {
    *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
    let mixed = (*state ^ *state >> 30).wrapping_mul(0xBF58_476D_1CE4_E5B9);
    let mixed = (mixed ^ mixed >> 27).wrapping_mul(0x94D0_49BB_1331_11EB);
    mixed ^ mixed >> 31
}

#[cfg(test)]
mod tests {
    use super::*;

    /// hash4j publishes this checksum of a million buckets, on inputs from Java's `SplittableRandom`.
    #[test]
    fn a_million_buckets_have_the_checksum_that_hash4j_publishes() {
        let mut state = 0x0A55_871A_9D91_03B7_u64;
        let next_int = |state: &mut u64| {
            *state = state.wrapping_add(0x9E37_79B9_7F4A_7C15);
            let mixed = (*state ^ *state >> 33).wrapping_mul(0x62A9_D9ED_7997_05F5);
            ((mixed ^ mixed >> 28).wrapping_mul(0xCB24_D0A5_C88C_35B3) >> 32) as u32
        };
        let mut bytes = Vec::new();
        for _ in 0..1_000_000 {
            let buckets = (next_int(&mut state) >> 1).wrapping_shr(next_int(&mut state)).max(1);
            bytes.extend((bucket(split_mix(&mut state), buckets.into()) as u32).to_le_bytes());
        }
        assert_eq!(komihash::v5::komihash(&bytes, 0), 0x23D7_A0D2_88CD_67E7);
    }
}
