use std::sync::Mutex;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use crate::Options;

const KEYS_A_BATCH: usize = 1000;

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
    next_turn: Mutex<Instant>,
}

impl<'a> Counter<'a> {
    pub(crate) fn new(options: &'a Options, step: Step, total: Option<u64>) -> Self {
        (options.progress)(step, 0, total);
        Self {
            options,
            step,
            total,
            done: AtomicU64::new(0),
            next_turn: Mutex::new(Instant::now()),
        }
    }

    pub(crate) fn advance(&self, keys: usize) {
        (self.options.progress)(
            self.step,
            self.done.fetch_add(keys as u64, Ordering::Relaxed) + keys as u64,
            self.total,
        );
    }

    /// At most a tenth of a second's keys.
    pub(crate) fn batch_size(&self) -> usize {
        self.options
            .rate
            .map_or(KEYS_A_BATCH, |rate| (rate.get() as usize / 10).clamp(1, KEYS_A_BATCH))
    }

    /// Waits until this many more keys are within the rate. Time spent idle earns no burst.
    pub(crate) fn pace(&self, keys: usize) {
        let Some(rate) = self.options.rate else { return };
        let mut next_turn = ringway_backend::lock(&self.next_turn);
        let (now, turn) = (Instant::now(), *next_turn);
        *next_turn = turn.max(now) + Duration::from_secs(keys as u64) / rate.get();
        drop(next_turn);
        std::thread::sleep(turn.saturating_duration_since(now));
    }
}
