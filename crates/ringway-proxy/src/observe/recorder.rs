//! What one thread has seen of one pool's requests. Only that thread writes to it.

use std::sync::Mutex;

use super::counters::Counter;
use super::hot_keys::{LargestReplies, Sighting, Sketch, Tally};
use super::keys::RequestKeys;
use crate::lock;
use crate::routing::View;

/// A key with 1% of the requests is then seen 200 times a second.
const SAMPLES_A_SECOND: u64 = 20_000;
const KEYS_A_SECOND: usize = 64;

/// A place in the list of the protocol's commands.
#[derive(Clone, Copy, PartialEq, Default)]
pub(crate) struct CommandId(pub(crate) u16);

impl CommandId {
    /// Unknown, refused or malformed.
    pub(crate) const OTHER: Self = Self(0);
    pub(crate) const COUNT: usize = 512;
}

pub(crate) struct Recorder {
    pub(crate) commands: Box<[CommandCounts<Counter>; CommandId::COUNT]>,
    pub(crate) received_bytes: Counter,
    pub(crate) sent_bytes: Counter,
    /// How many requests pass before the next is sampled.
    unsampled: Counter,
    /// A reply of no more bytes is not among the largest.
    small_reply: Counter,
    keys: Mutex<Keys>,
}

#[derive(Default, Clone, Copy)]
pub(crate) struct CommandCounts<T = u64> {
    pub(crate) requests: T,
    pub(crate) errors: T,
    pub(crate) micros: T,
}

/// Of the present second.
struct Keys {
    sketch: Sketch,
    largest: LargestReplies,
    /// One request in this many is sampled.
    period: u64,
    samples: u64,
    /// How many the samples stand for.
    requests: u64,
    random: fastrand::Rng,
}

#[derive(Default)]
pub(crate) struct Tallies {
    pub(crate) hottest: Vec<Tally>,
    pub(crate) largest: Vec<Tally>,
}

impl Default for Recorder {
    fn default() -> Self {
        let (sketch, largest) = Default::default();
        let random = fastrand::Rng::with_seed(0);
        Self {
            commands: Box::new(std::array::from_fn(|_| CommandCounts::default())),
            received_bytes: Counter::default(),
            sent_bytes: Counter::default(),
            unsampled: Counter::default(),
            small_reply: Counter::default(),
            keys: Mutex::new(Keys { sketch, largest, period: 1, samples: 0, requests: 0, random }),
        }
    }
}

impl Recorder {
    /// For a client's request that has its reply.
    #[inline]
    pub(crate) fn note_command(&self, command: CommandId, micros: u32, is_error: bool) {
        let counts = &self.commands[usize::from(command.0) % CommandId::COUNT];
        counts.requests.add_alone(1);
        counts.micros.add_alone(micros.into());
        if is_error {
            counts.errors.add_alone(1);
        }
    }

    #[inline]
    pub(crate) fn note_keys(&self, keys: &RequestKeys, command: CommandId, view: &View) {
        match self.unsampled.get().checked_sub(1) {
            Some(left) => self.unsampled.set(left),
            None => self.sample(keys, command, view),
        }
    }

    fn sample(&self, keys: &RequestKeys, command: CommandId, view: &View) {
        let Keys { sketch, period, samples, requests, random, .. } = &mut *lock(&self.keys);
        for (key, node) in keys.iter() {
            sketch.add(Sighting { key, node: &view.backends[node], command }, *samples, *period);
        }
        (*samples, *requests) = (*samples + 1, *requests + *period);
        // The traffic has risen, or there is no admin port to end the second.
        if samples.is_multiple_of(2 * SAMPLES_A_SECOND) {
            *period = (*period * 4).min(1 << 20);
        }
        // At fixed steps, a client that goes round its keys in order could have some never seen.
        self.unsampled.set(random.u64(..2 * *period - 1));
    }

    #[inline]
    pub(crate) fn is_large_reply(&self, bytes: usize) -> bool {
        bytes as u64 > self.small_reply.get()
    }

    pub(crate) fn note_large_reply(&self, sighting: Sighting<'_>, bytes: usize) {
        let mut keys = lock(&self.keys);
        self.small_reply.set(keys.largest.add(sighting, bytes as u64));
    }

    pub(crate) fn add_tallies(&self, tallies: &mut Tallies, ends_second: bool) {
        let keys = &mut *lock(&self.keys);
        tallies.hottest.extend(keys.sketch.hottest(KEYS_A_SECOND));
        tallies.largest.extend_from_slice(keys.largest.tallies());
        if ends_second {
            keys.sketch.clear();
            keys.largest = LargestReplies::default();
            keys.period = (keys.requests / SAMPLES_A_SECOND).max(1);
            (keys.samples, keys.requests) = (0, 0);
            self.small_reply.set(0);
        }
    }
}

/// By [`CommandId`].
pub(crate) fn sum_commands<'a>(
    recorders: impl Iterator<Item = &'a Recorder>,
) -> Vec<CommandCounts> {
    let mut sums = vec![CommandCounts::<u64>::default(); CommandId::COUNT];
    for recorder in recorders {
        for (sum, counts) in sums.iter_mut().zip(&*recorder.commands) {
            sum.requests += counts.requests.get();
            sum.errors += counts.errors.get();
            sum.micros += counts.micros.get();
        }
    }
    sums
}
