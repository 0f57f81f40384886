//! A server's clock against this process's. Deadlines are carried over as dates, since a time to
//! live would drift by any stall on the way.

use std::sync::{LazyLock, Mutex};
use std::time::{Duration, Instant};

use crate::lock;

/// Two clocks that seem this close are taken to agree, so that deadlines stay exactly as they are.
const SAME_CLOCK_MICROS: i64 = 20_000;

/// Bounds on the server's time less this process's, in microseconds.
#[derive(Clone, Copy, Default, PartialEq, Debug)]
pub(crate) struct Offset {
    low: i64,
    high: i64,
}

/// Every reading narrows the bounds.
#[derive(Default)]
pub(crate) struct Clock(Mutex<Option<Estimate>>);

#[derive(Clone, Copy)]
struct Estimate {
    offset: Offset,
    at: i64,
    precision: Precision,
}

#[derive(Clone, Copy)]
pub(crate) struct Precision {
    /// How far the clock may be past a reading of it.
    pub(crate) resolution_micros: i64,
    /// How much it may fall behind in a second.
    pub(crate) lag_micros: i64,
}

/// This process's steady time.
pub(crate) fn local_micros() -> i64 {
    static START: LazyLock<Instant> = LazyLock::new(Instant::now);
    START.elapsed().as_micros() as i64
}

impl Clock {
    /// The server gave `micros` as its time, between the local times `asked` and `answered`.
    pub(crate) fn observe(&self, [asked, answered]: [i64; 2], micros: i64, precision: Precision) {
        let high = micros.saturating_add(precision.resolution_micros) - asked;
        let mut offset = Offset { low: micros - answered, high };
        let mut estimate = lock(&self.0);
        if let Some(known) = estimate.map(|it| it.aged(answered)) {
            let both = Offset { low: known.low.max(offset.low), high: known.high.min(offset.high) };
            // Otherwise the clock was set or has stalled, and only this reading counts.
            if both.low <= both.high {
                offset = both;
            }
        }
        *estimate = Some(Estimate { offset, at: answered, precision });
    }

    /// `None` before the first reading.
    pub(crate) fn offset(&self) -> Option<Offset> {
        lock(&self.0).map(|estimate| estimate.aged(local_micros()))
    }

    pub(crate) fn is_known_within(&self, error: Duration) -> bool {
        self.offset().is_some_and(|it| it.high - it.low <= error.as_micros() as i64)
    }
}

impl Estimate {
    fn aged(self, now: i64) -> Offset {
        let lag = (now - self.at).max(0) * self.precision.lag_micros / 1_000_000;
        Offset { low: self.offset.low - lag, ..self.offset }
    }
}

impl Offset {
    /// The latest that the server's time can be, in milliseconds.
    pub(crate) fn now(self) -> i64 {
        local_micros().saturating_add(self.high) / 1000
    }

    /// What to add to a time on this clock, in milliseconds, to come closest to it on `other`.
    pub(crate) fn shift_to(self, other: Self) -> i64 {
        let shift = other.low.midpoint(other.high) - self.low.midpoint(self.high);
        if shift.abs() <= SAME_CLOCK_MICROS { 0 } else { shift / 1000 }
    }

    /// The same, but so that it is sure to come no later on `other`.
    pub(crate) fn least_shift_to(self, other: Self) -> i64 {
        (other.low - self.high).div_euclid(1000)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const WHOLE_SECONDS: Precision = Precision { resolution_micros: 1_000_000, lag_micros: 0 };

    fn after(readings: &[([i64; 2], i64)]) -> Offset {
        let clock = Clock::default();
        readings.iter().for_each(|&(window, time)| clock.observe(window, time, WHOLE_SECONDS));
        clock.offset().unwrap()
    }

    #[test]
    fn readings_on_both_sides_of_a_tick_place_it_and_a_stall_spoils_nothing() {
        let offset = after(&[
            ([299_000, 299_500], 7_000_000),
            ([301_000, 301_500], 8_000_000),
            ([400_000, 3_400_000], 11_000_000),
        ]);
        assert_eq!(offset, Offset { low: 7_698_500, high: 7_701_000 });
    }

    #[test]
    fn a_clock_that_was_set_is_believed() {
        let offset = after(&[([0, 10], 7_000_000), ([20, 30], 90_000_000)]);
        assert_eq!(offset, Offset { low: 89_999_970, high: 90_999_980 });
    }

    #[test]
    fn only_a_real_difference_shifts_a_deadline() {
        let at = |micros: i64| Offset { low: micros - 500, high: micros + 500 };
        assert_eq!([3000, -3_000_000].map(|other| at(0).shift_to(at(other))), [0, -3000]);
        assert_eq!(at(0).least_shift_to(at(3000)), 2);
    }
}
