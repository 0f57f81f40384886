//! How long requests take, counted in buckets that can be summed over time and over proxies.

use super::counters::Counter;

/// Each bucket's longest time in microseconds: ten to a decade, from 10 µs to 10 s. One more has the rest.
pub(crate) const BOUNDS: [u32; 61] = {
    const DECADE: [u32; 10] = [100, 125, 150, 200, 250, 300, 400, 500, 600, 800];
    let (mut bounds, mut at) = ([0; 61], 0);
    while at < bounds.len() {
        bounds[at] = DECADE[at % 10] * 10_u32.pow(at as u32 / 10) / 10;
        at += 1;
    }
    bounds
};

pub(crate) struct Histogram {
    counts: [Counter; BOUNDS.len() + 1],
    pub(crate) micros: Counter,
}

/// Requests in a row that took the same time, as those of one batch do. They are added as one.
#[derive(Default)]
pub(crate) struct Run {
    micros: u32,
    count: u64,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { counts: std::array::from_fn(|_| Counter::default()), micros: Counter::default() }
    }
}

impl Histogram {
    pub(crate) fn counts(&self) -> Vec<u64> {
        self.counts.iter().map(Counter::get).collect()
    }
}

impl Run {
    #[inline]
    pub(crate) fn add(&mut self, micros: u32, histogram: &Histogram) {
        if micros != self.micros {
            self.end(histogram);
            self.micros = micros;
        }
        self.count += 1;
    }

    #[inline]
    pub(crate) fn end(&mut self, histogram: &Histogram) {
        if let count @ 1.. = std::mem::take(&mut self.count) {
            histogram.counts[BOUNDS.partition_point(|&bound| bound < self.micros)].add(count);
            histogram.micros.add(count * u64::from(self.micros));
        }
    }
}

/// The median and the 99th percentile in milliseconds, unless nothing was counted.
pub(crate) fn percentiles(counts: &[u64]) -> [Option<f64>; 2] {
    let all = counts.iter().sum::<u64>() as f64;
    let bound = |bucket: usize| f64::from(BOUNDS[bucket.min(BOUNDS.len() - 1)]);
    [0.5, 0.99].map(|share| {
        let mut rank = all * share;
        for (bucket, &count) in counts.iter().enumerate().filter(|(_, count)| **count > 0) {
            if rank <= count as f64 {
                let least = bucket.checked_sub(1).map_or(0.0, bound);
                return Some((least + (bound(bucket) - least) * rank / count as f64).round() / 1e3);
            }
            rank -= count as f64;
        }
        None
    })
}

pub(crate) fn add_counts(sum: &mut Vec<u64>, counts: &[u64]) {
    sum.resize(sum.len().max(counts.len()), 0);
    sum.iter_mut().zip(counts).for_each(|(sum, count)| *sum += count);
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn percentiles_are_within_a_third_of_the_sorted_times() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..200 {
            let (histogram, mut run) = (Histogram::default(), Run::default());
            let most = random.u32(100..10_000_000);
            let mut times: Vec<_> = (0..1000).map(|_| random.u32(most / 2..most)).collect();
            times.iter().for_each(|&micros| run.add(micros, &histogram));
            run.end(&histogram);
            times.sort_unstable();
            assert_eq!(histogram.micros.get(), times.iter().copied().map(u64::from).sum::<u64>());
            for (found, right) in percentiles(&histogram.counts()).into_iter().zip([499, 989]) {
                let ratio = found.unwrap() * 1e3 / f64::from(times[right]);
                assert!((0.74..1.34).contains(&ratio), "{ratio} below {most}");
            }
        }
        assert_eq!(percentiles(&[0, 0]), [None, None]);
    }
}
