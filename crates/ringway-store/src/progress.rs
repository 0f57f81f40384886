use std::num::NonZeroU64;
use std::sync::Mutex;
use std::time::{Duration, Instant};

use ringway_backend::{BIG_KEY_BYTES, lock};

use crate::Options;
use crate::spool::Entry;

pub(crate) const KEYS_A_BATCH: usize = 1000;
/// Copying this many takes about as long as the round of commands for one more key.
const BYTES_LIKE_A_KEY: u64 = 1000;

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

/// How far a step is. Only copying counts bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
#[expect(missing_docs, reason = "it is internal")]
pub struct Count {
    pub keys: u64,
    pub total_keys: Option<u64>,
    pub bytes: u64,
    pub total_bytes: Option<u64>,
}

impl Count {
    /// The work that is done, and all that there is if that is known, in units that take about as
    /// long as each other.
    pub fn work(&self) -> (u64, Option<u64>) {
        let work = |keys: u64, bytes: u64| keys.saturating_mul(BYTES_LIKE_A_KEY) + bytes;
        let total = self.total_keys.map(|keys| work(keys, self.total_bytes.unwrap_or(0)));
        (work(self.keys, self.total_bytes.map_or(0, |_| self.bytes)), total)
    }
}

/// Counts one step over all threads, and holds it to the rates.
pub(crate) struct Counter<'a> {
    options: &'a Options,
    step: Step,
    count: Mutex<Count>,
    start: Instant,
    /// Of keys, and of bytes.
    paces: Mutex<[Pace; 2]>,
}

impl<'a> Counter<'a> {
    pub(crate) fn new(options: &'a Options, step: Step, total_keys: Option<u64>) -> Self {
        Self::starting_at(options, step, Count { total_keys, ..Count::default() })
    }

    pub(crate) fn of_copying(options: &'a Options, keys: u64, bytes: u64) -> Self {
        let count = Count { total_keys: Some(keys), total_bytes: Some(bytes), ..Count::default() };
        Self::starting_at(options, Step::Copying, count)
    }

    fn starting_at(options: &'a Options, step: Step, count: Count) -> Self {
        (options.progress)(step, count);
        let paces = [Pace::new(options.rate.map(Into::into)), Pace::new(options.byte_rate)];
        Self { options, step, count: count.into(), start: Instant::now(), paces: paces.into() }
    }

    pub(crate) fn advance(&self, keys: usize) {
        self.advance_by(keys, 0);
    }

    pub(crate) fn advance_by(&self, keys: usize, bytes: u64) {
        let count = {
            let mut count = lock(&self.count);
            (count.keys, count.bytes) = (count.keys + keys as u64, count.bytes + bytes);
            *count
        };
        (self.options.progress)(self.step, count);
    }

    pub(crate) fn batch_size(&self) -> usize {
        lock(&self.paces)[0].portion(KEYS_A_BATCH as u64) as usize
    }

    /// Waits until this many more keys are within the rate.
    pub(crate) fn pace(&self, keys: usize) {
        self.wait_for(keys as u64, 0);
    }

    /// Gives out a batch in parts, each once it is within the rates. Big keys count as they go.
    pub(crate) fn paced(&self, mut batch: Vec<Entry>) -> impl Iterator<Item = Vec<Entry>> {
        let most = lock(&self.paces)[1].portion(u64::MAX);
        let weight = |entry: &Entry| if entry.bytes > BIG_KEY_BYTES { 0 } else { entry.bytes };
        std::iter::from_fn(move || {
            let mut bytes = 0;
            let fitting = batch.iter().take_while(|entry| {
                bytes += weight(entry);
                bytes <= most
            });
            let rest = batch.split_off(fitting.count().max(1).min(batch.len()));
            let part = Some(std::mem::replace(&mut batch, rest)).filter(|it| !it.is_empty())?;
            self.wait_for(part.len() as u64, part.iter().map(weight).sum());
            Some(part)
        })
    }

    /// For a piece that has been copied.
    pub(crate) fn pace_piece(&self, bytes: u64) {
        if bytes > 0 {
            self.advance_by(0, bytes);
            self.wait_for(0, bytes);
        }
    }

    fn wait_for(&self, keys: u64, bytes: u64) {
        let delay = {
            let ([of_keys, of_bytes], now) = (&mut *lock(&self.paces), self.start.elapsed());
            of_keys.delay(now, keys).max(of_bytes.delay(now, bytes))
        };
        std::thread::sleep(delay);
    }
}

/// Holds keys or bytes to a rate. It is given the time, so that the simulation can run it.
#[derive(Debug)]
pub struct Pace {
    rate: Option<NonZeroU64>,
    next_turn: Duration,
}

impl Pace {
    /// `rate` is how many a second.
    pub fn new(rate: Option<NonZeroU64>) -> Self {
        Self { rate, next_turn: Duration::ZERO }
    }

    /// At most a tenth of a second's worth.
    pub fn portion(&self, most: u64) -> u64 {
        self.rate.map_or(most, |rate| (rate.get() / 10).clamp(1, most))
    }

    /// How long these must wait for their turn. Time spent idle earns no burst.
    pub fn delay(&mut self, now: Duration, count: u64) -> Duration {
        self.next_turn = self.next_turn.max(now);
        let delay = self.next_turn - now;
        self.charge(count);
        delay
    }

    /// For what had its turn before its count was known.
    pub fn charge(&mut self, count: u64) {
        let seconds = self.rate.map_or(0.0, |rate| count as f64 / rate.get() as f64);
        self.next_turn += Duration::from_secs_f64(seconds);
    }
}
