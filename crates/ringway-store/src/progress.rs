use std::num::NonZeroU32;
use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use ringway_backend::lock;

use crate::Options;

pub(crate) const KEYS_A_BATCH: usize = 1000;

/// What a move or an audit is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Step {
    /// Listing every server's keys.
    Scanning,
    /// Copying keys to their new owners.
    Copying,
    /// Confirming each copy, and deleting its source.
    Cleaning,
    /// Scanning afresh for anything left out of place.
    Verifying,
}

/// Counts one step's keys over all threads, and holds them to the rate.
pub(crate) struct Counter<'a> {
    options: &'a Options,
    step: Step,
    total: Option<u64>,
    done: AtomicU64,
    start: Instant,
    pace: Mutex<Pace>,
}

impl<'a> Counter<'a> {
    pub(crate) fn new(options: &'a Options, step: Step, total: Option<u64>) -> Self {
        (options.progress)(step, 0, total);
        Self {
            options,
            step,
            total,
            done: AtomicU64::new(0),
            start: Instant::now(),
            pace: Mutex::new(Pace::new(options.rate)),
        }
    }

    pub(crate) fn advance(&self, keys: usize) {
        (self.options.progress)(
            self.step,
            self.done.fetch_add(keys as u64, Ordering::Relaxed) + keys as u64,
            self.total,
        );
    }

    pub(crate) fn batch_size(&self) -> usize {
        lock(&self.pace).batch_size(KEYS_A_BATCH)
    }

    /// Waits until this many more keys are within the rate.
    pub(crate) fn pace(&self, keys: usize) {
        let delay = lock(&self.pace).delay(self.start.elapsed(), keys);
        std::thread::sleep(delay);
    }
}

/// Holds keys to a rate. It is given the time, so that the simulation can run it.
#[derive(Debug)]
pub struct Pace {
    rate: Option<NonZeroU32>,
    next_turn: Duration,
}

impl Pace {
    /// `rate` is in keys a second.
    pub fn new(rate: Option<NonZeroU32>) -> Self {
        Self { rate, next_turn: Duration::ZERO }
    }

    /// At most a tenth of a second's keys.
    pub fn batch_size(&self, most: usize) -> usize {
        self.rate.map_or(most, |rate| (rate.get() as usize / 10).clamp(1, most))
    }

    /// How long these keys must wait for their turn. Time spent idle earns no burst.
    pub fn delay(&mut self, now: Duration, keys: usize) -> Duration {
        let (Some(rate), turn) = (self.rate, self.next_turn.max(now)) else {
            return Duration::ZERO;
        };
        self.next_turn = turn + Duration::from_secs(keys as u64) / rate.get();
        turn - now
    }
}
