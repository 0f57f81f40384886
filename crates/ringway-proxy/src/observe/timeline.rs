//! A pool's counts second by second, from which its present rates and its history are worked out.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use super::histogram::{add_counts, percentiles};
use super::hot_keys::Tally;
use super::overview::Point;
use super::recorder::{CommandCounts, Tallies, sum_commands};
use crate::lock;
use crate::routing::{Backend, Pool};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
/// Rates are of this many whole seconds, and of the one that has begun.
const RECENT_SECONDS: usize = 2;
/// With fewer requests than this in those, keys and times are taken from further back.
const ENOUGH_REQUESTS: u64 = 1000;
const KEPT_SECONDS: usize = 10;
const HISTORY_SECONDS: usize = 300;

pub(crate) struct Timeline {
    /// Oldest first, and never empty.
    readings: VecDeque<Reading>,
    pub(crate) history: VecDeque<Point>,
}

/// All counts since the start, and the keys since the reading before.
struct Reading {
    at: Instant,
    commands: Vec<CommandCounts>,
    /// By the backend's address in memory, which is kept with its counts of latency.
    nodes: HashMap<usize, (Arc<Backend>, Vec<u64>)>,
    tallies: Tallies,
}

/// What happened between two readings.
pub(crate) struct Window {
    pub(crate) seconds: f64,
    /// By `CommandId`.
    pub(crate) commands: Vec<CommandCounts>,
    nodes: HashMap<usize, Vec<u64>>,
}

pub(crate) struct Present {
    pub(crate) recent: Window,
    /// The same, or longer in a quiet pool.
    pub(crate) sampled: Window,
    /// Of `sampled`. A key may be there several times.
    pub(crate) hottest: Vec<Tally>,
    /// Of all the seconds that are kept, since one such reply matters.
    pub(crate) largest: Vec<Tally>,
}

impl Timeline {
    pub(crate) fn new(pool: &Pool) -> Self {
        let (at, commands) = (pool.started, sum_commands(std::iter::empty()));
        let start = Reading { at, commands, nodes: HashMap::new(), tallies: Tallies::default() };
        Self { readings: [start].into(), history: VecDeque::new() }
    }

    pub(crate) fn end_second(&mut self, pool: &Pool) {
        let reading = Reading::take(pool, true);
        let window = reading.since(self.readings.back().expect("there is one from the start"));
        let mut latency = Vec::new();
        window.nodes.values().for_each(|counts| add_counts(&mut latency, counts));
        let ([p50_ms, p99_ms], [requests_per_second, errors_per_second]) =
            (percentiles(&latency), window.rates());
        let unix_time = pool.unix_time_at(reading.at).as_secs_f64();
        let point = Point { unix_time, requests_per_second, errors_per_second, p50_ms, p99_ms };
        self.history.drain(..(self.history.len() + 1).saturating_sub(HISTORY_SECONDS));
        self.history.push_back(point);
        self.readings.drain(..self.readings.len().saturating_sub(KEPT_SECONDS));
        self.readings.push_back(reading);
    }

    pub(crate) fn present(&self, pool: &Pool) -> Present {
        let (now, readings) = (Reading::take(pool, false), &self.readings);
        let recent = readings.len().saturating_sub(RECENT_SECONDS + 1);
        let has_enough = |&at: &usize| now.requests() - readings[at].requests() >= ENOUGH_REQUESTS;
        let sampled = (0..=recent).rfind(has_enough).unwrap_or(0);
        let after = |at: usize| readings.range(at + 1..).chain([&now]).map(|it| &it.tallies);
        Present {
            recent: now.since(&readings[recent]),
            sampled: now.since(&readings[sampled]),
            hottest: after(sampled).flat_map(|it| &it.hottest).cloned().collect(),
            largest: after(0).flat_map(|it| &it.largest).cloned().collect(),
        }
    }
}

impl Reading {
    fn take(pool: &Pool, ends_second: bool) -> Self {
        let (recorders, mut tallies) = (lock(&pool.recorders).clone(), Tallies::default());
        recorders.iter().for_each(|recorder| recorder.add_tallies(&mut tallies, ends_second));
        let node =
            |it: &Arc<Backend>| (address(it), (Arc::clone(it), it.counters.latency.counts()));
        Self {
            at: Instant::now(),
            commands: sum_commands(recorders.iter().map(Arc::as_ref)),
            nodes: pool.view().backends.iter().map(node).collect(),
            tallies,
        }
    }

    fn requests(&self) -> u64 {
        self.commands.iter().map(|it| it.requests).sum()
    }

    fn since(&self, earlier: &Self) -> Window {
        let command = |(now, then): (&CommandCounts, &CommandCounts)| CommandCounts {
            requests: now.requests - then.requests,
            errors: now.errors - then.errors,
            micros: now.micros - then.micros,
        };
        let node = |(address, (_, now)): (&usize, &(_, Vec<u64>))| {
            let then = earlier.nodes.get(address).into_iter().flat_map(|it| &it.1);
            let counts = now.iter().zip(then.chain(std::iter::repeat(&0)));
            (*address, counts.map(|(now, then)| now - then).collect())
        };
        Window {
            seconds: (self.at - earlier.at).as_secs_f64().max(0.001),
            commands: self.commands.iter().zip(&earlier.commands).map(command).collect(),
            nodes: self.nodes.iter().map(node).collect(),
        }
    }
}

impl Window {
    /// Of requests and of errors.
    pub(crate) fn rates(&self) -> [f64; 2] {
        let sum = |read: fn(&CommandCounts) -> u64| self.commands.iter().map(read).sum::<u64>();
        [sum(|it| it.requests), sum(|it| it.errors)].map(|count| count as f64 / self.seconds)
    }

    pub(crate) fn latency(&self, node: &Arc<Backend>) -> &[u64] {
        self.nodes.get(&address(node)).map_or(&[], Vec::as_slice)
    }
}

fn address(node: &Arc<Backend>) -> usize {
    Arc::as_ptr(node).addr()
}
