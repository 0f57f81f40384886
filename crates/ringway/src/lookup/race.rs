//! Weighted races, in integers so that every platform agrees on the winner.
//!
//! A node that draws u from (0, 1] arrives at −log2(u) / weight, and so comes first in proportion
//! to its weight (Schindelhauer and Schomaker, 2005).

use std::cmp::{Ordering, Reverse};
use std::collections::BinaryHeap;

use super::{NodeIndex, Walk};

/// A logarithm has this many bits after the point.
pub(crate) const FRACTION_BITS: u32 = 32;

const STEP_BITS: u32 = 10;
const STEPS: usize = 1 << STEP_BITS;

/// ⌊2^32 × log2(1 + i / 1024)⌋. Each squaring yields one more bit of a logarithm.
static LOG2: [u64; STEPS + 1] = {
    let mut table = [1 << FRACTION_BITS; STEPS + 1];
    let mut step = 0;
    while step < STEPS {
        let (mut value, mut log, mut bit) = (((STEPS + step) as u128) << (63 - STEP_BITS), 0, 0);
        while bit < FRACTION_BITS {
            value = (value * value) >> 63;
            let carry = (value >> 64) as u32;
            (value, log, bit) = (value >> carry, log << 1 | carry as u64, bit + 1);
        }
        table[step] = log;
        step += 1;
    }
    table
};

/// −log2(`draw` / 2^`bits`), for a draw from 1 to 2^`bits`. It never rises as the draw does.
#[inline]
pub(crate) fn delay(draw: u64, bits: u32) -> u64 {
    let exponent = draw.ilog2();
    let fraction = draw << (63 - exponent) << 1;
    let step = (fraction >> (64 - STEP_BITS)) as usize;
    let within_step = fraction << STEP_BITS >> 32;
    let log = LOG2[step] + (((LOG2[step + 1] - LOG2[step]) * within_step) >> 32);
    (u64::from(bits - exponent) << FRACTION_BITS) - log
}

/// The moment `delay / weight`, compared without rounding.
#[derive(Clone, Copy)]
pub(crate) struct Time {
    pub(crate) delay: u64,
    pub(crate) weight: u64,
}

impl Ord for Time {
    #[inline]
    fn cmp(&self, other: &Self) -> Ordering {
        let scaled = |a: &Self, b: &Self| u128::from(a.delay) * u128::from(b.weight);
        scaled(self, other).cmp(&scaled(other, self))
    }
}

impl PartialOrd for Time {
    #[inline]
    fn partial_cmp(&self, other: &Self) -> Option<Ordering> {
        Some(self.cmp(other))
    }
}

impl PartialEq for Time {
    fn eq(&self, other: &Self) -> bool {
        self.cmp(other).is_eq()
    }
}

impl Eq for Time {}

/// Yields nodes by rising rank, sorting no further than is asked for.
pub(crate) fn by_rank<'a, R: Ord + Send + 'a>(
    ranked: impl Iterator<Item = (R, NodeIndex)>,
) -> Walk<'a> {
    let mut heap: BinaryHeap<_> = ranked.map(Reverse).collect();
    Box::new(std::iter::from_fn(move || heap.pop().map(|Reverse((_, node))| node)))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_table_holds_the_floors_of_the_logarithms() {
        for (step, &entry) in LOG2.iter().enumerate() {
            let exact = (1.0 + step as f64 / 1024.0).log2() * 2f64.powi(32);
            assert_eq!(entry, exact as u64, "step {step}");
        }
    }

    #[test]
    fn delays_never_rise_and_stay_close_to_the_real_logarithm() {
        let mut rng = fastrand::Rng::with_seed(1);
        let edges = (0..54).flat_map(|shift| [1023 << shift, 1024 << shift, (1025 << shift) - 1]);
        for draw in edges.chain((0..10_000).map(|_| rng.u64(2..) >> rng.u32(0..60) | 2)) {
            assert!(delay(draw - 1, 64) >= delay(draw, 64), "{draw}");
            let error = delay(draw, 64) as f64 / 2f64.powi(32) - (64.0 - (draw as f64).log2());
            assert!(error.abs() < 2e-7, "{draw}");
        }
        assert_eq!((delay(1 << 34, 34), delay(1, 34)), (0, 34 << 32));
    }
}
