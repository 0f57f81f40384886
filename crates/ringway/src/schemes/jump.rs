//! Jump consistent hash (Lamping and Veach, 2014).

use std::panic::RefUnwindSafe;
use std::sync::Arc;

use xxhash_rust::xxh3::xxh3_64;

use super::{Rules, Scheme, Traits, Weights};
use crate::lookup::{Layout, Lookup, NodeIndex, NodeList, Walk};
use crate::topology::{Options, Topology};

impl Scheme {
    /// Jump consistent hash over the nodes in the order given, without weights.
    ///
    /// It moves the least possible only when nodes join or leave at the end of the list.
    pub const JUMP: Self = Self(&Jump);
}

struct Jump;

impl Rules for Jump {
    fn name(&self) -> &'static str {
        "jump"
    }

    fn traits(&self, _: &Options) -> Traits {
        Traits { weights: Weights::Refused, is_ordered: true, ..Traits::NATIVE }
    }

    fn build(&self, topology: &Topology) -> Arc<dyn Lookup> {
        Arc::new(Buckets { list: NodeList::one_each(topology), bucket })
    }
}

/// `bucket` takes a hash, and the number of buckets.
pub(super) struct Buckets<F> {
    pub(super) list: NodeList,
    pub(super) bucket: F,
}

impl<F: Fn(u64, u64) -> u64 + Send + Sync + RefUnwindSafe> Lookup for Buckets<F> {
    fn owner(&self, key: &[u8]) -> NodeIndex {
        self.list.at((self.bucket)(xxh3_64(key), self.list.places()))
    }

    fn failover(&self, key: &[u8]) -> Walk<'_> {
        let hash = xxh3_64(key);
        self.list.without_replacement(move |buckets| (self.bucket)(hash, buckets))
    }

    fn layout(&self) -> Layout<'_> {
        Layout::Unstructured
    }

    fn heap_bytes(&self) -> usize {
        self.list.heap_bytes()
    }
}

/// The paper's function, for 1 to 2^31 − 1 buckets.
#[inline]
fn bucket(hash: u64, buckets: u64) -> u64 {
    in_fixed_point(hash, buckets).unwrap_or_else(|| as_published(hash, buckets))
}

/// Steps the paper's generator, and returns the factor by which the next jump stretches.
#[inline]
fn next_stretch(state: &mut u64) -> f64 {
    *state = state.wrapping_mul(2_862_933_555_777_941_757).wrapping_add(1);
    2_147_483_648.0 / ((*state >> 33) as i64 + 1) as f64
}

#[cold]
fn as_published(mut state: u64, buckets: u64) -> u64 {
    let mut bucket = 0;
    loop {
        match ((bucket + 1) as f64 * next_stretch(&mut state)) as u64 {
            landing if landing < buckets => bucket = landing,
            _ => return bucket,
        }
    }
}

/// The same jumps with 32 bits after the point, so that one need not wait on the last one's
/// conversions. Returns `None` if a landing is too near a whole number to be sure of.
#[inline]
fn in_fixed_point(mut state: u64, buckets: u64) -> Option<u64> {
    const MOST_BUCKETS: u32 = 1 << 16;
    /// A sum with this has exactly 32 bits after the point.
    const ALIGNER: f64 = (1 << 20) as f64;
    if buckets >= MOST_BUCKETS.into() {
        return None;
    }
    let (mut bucket, mut factor) = (0, 1u64);
    // Once past the end, further jumps change nothing. So making as many as most keys need,
    // without looking, spares them a branch that cannot be predicted.
    let mut blind_jumps = buckets.ilog2() + 1;
    loop {
        for _ in 0..blind_jumps {
            let stretch = next_stretch(&mut state);
            let stretch = if stretch < MOST_BUCKETS.into() { stretch } else { MOST_BUCKETS.into() };
            let stretch = (stretch + ALIGNER).to_bits() - ALIGNER.to_bits();
            // Each stretch is off by at most half a unit, and so a product by less than this.
            let product = factor * stretch;
            if (product as u32).wrapping_add(MOST_BUCKETS) < 2 * MOST_BUCKETS {
                return None;
            }
            let landing = product >> 32;
            bucket = std::hint::select_unpredictable(landing < buckets, landing, bucket);
            factor = std::hint::select_unpredictable(landing < buckets, landing + 1, buckets);
        }
        if factor == buckets {
            return Some(bucket);
        }
        blind_jumps = 2;
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn buckets_match_the_recorded_ones_also_where_guava_differs() {
        let recorded = include_str!("../../tests/recordings/jump.tsv");
        for line in recorded.lines() {
            let fields: Vec<u64> = line.split('\t').map(|field| field.parse().unwrap()).collect();
            assert_eq!(super::bucket(fields[0], fields[1]), fields[2], "{line}");
        }
        assert!(recorded.lines().count() > 100);
    }

    #[test]
    fn fixed_point_agrees_with_the_published_arithmetic() {
        let mut rng = fastrand::Rng::with_seed(1);
        // Multiplying by this undoes the generator's multiplication.
        let inverse = (0..62).fold(1u64, |power, _| {
            power.wrapping_mul(power).wrapping_mul(2_862_933_555_777_941_757)
        });
        for _ in 0..200_000 {
            let buckets = rng.u64(1..70_000) >> rng.u32(..16) | 1;
            // The second of these makes a first jump that lands on, or beside, a whole number.
            let divisor = (1 << 31) / rng.u64(1..=buckets) + rng.u64(..2);
            for hash in [rng.u64(..), ((divisor - 1) << 33).wrapping_mul(inverse)] {
                assert_eq!(super::bucket(hash, buckets), super::as_published(hash, buckets));
            }
        }
    }
}
