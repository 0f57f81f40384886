//! Saves a move under traffic the first scan of its large sources.
//!
//! Only a server that gains keys can revive a stray, so only those must be scanned before anything
//! changes. On the others a sample stands in for the plan, and the scan that copies looks for strays.

use std::collections::BTreeMap;

use ringway_backend::{Load, Protocol};

use super::survey::Holdings;
use super::{Job, Run, Writers};
use crate::progress::Counter;
use crate::spool::Spool;
use crate::{Result, Step, StoredKey};

/// A scan of fewer takes a moment.
const LEAST_KEYS: u64 = 100_000;
const SAMPLED_KEYS: u64 = 4000;
/// A destination must have room for this many times the estimate.
const ROOM_MARGIN: f64 = 2.0;

/// What a scan that copied has found.
#[derive(Default)]
pub(crate) struct Tally {
    /// Keys and bytes, by source and destination.
    pub(crate) flows: BTreeMap<(usize, usize), (u64, u64)>,
    pub(crate) big_keys: Vec<(usize, StoredKey)>,
}

impl Tally {
    pub(crate) fn add(&mut self, other: Self) {
        other.flows.into_iter().for_each(|(flow, (keys, bytes))| self.count(flow, keys, bytes));
        self.big_keys.extend(other.big_keys);
    }

    pub(super) fn count(&mut self, flow: (usize, usize), keys: u64, bytes: u64) {
        let sums = self.flows.entry(flow).or_default();
        *sums = (sums.0 + keys, sums.1 + bytes);
    }

    /// Puts what it has for the host at `place` in place of an estimate.
    pub(super) fn correct(&self, place: usize, holdings: &mut Holdings) {
        let flows = self.flows.iter().filter(|((from, _), _)| *from == place);
        holdings.flows =
            flows.map(|(&(_, to), &(keys, bytes))| (to, Load::totalling(keys, bytes))).collect();
        let big_keys = self.big_keys.iter().filter(|(from, _)| *from == place);
        holdings.big_keys = big_keys.map(|(_, key)| key.clone()).collect();
    }
}

impl Job {
    /// Whether an earlier run may have sampled it, and ended before its scan met every stray.
    pub(super) fn may_have_been_sampled(&self, place: usize, holdings: &Holdings) -> bool {
        self.protocol() == Protocol::Redis
            && !self.is_destination(place)
            && holdings.keys >= LEAST_KEYS / 2
    }
}

impl Run {
    /// As a survey of a move that is starting. Whatever is unusual in a sample gets a whole scan.
    pub(super) fn survey_or_sample(&self) -> Result<Vec<Holdings>> {
        let counter = Counter::new(&self.job.options, Step::Scanning, None);
        let mut holdings = self.on_each(|place| {
            if !self.may_sample(place) {
                return self.survey_host(place, false, u64::MAX, &counter);
            }
            let sample = self.survey_host(place, false, SAMPLED_KEYS, &counter)?;
            Ok(scaled(sample, self.counted_keys(place)))
        })?;
        let is_unusual = |held: &Holdings| {
            held.strays > 0 || !held.big_keys.is_empty() || !held.oversized.is_empty()
        };
        if holdings.iter().any(is_unusual) || !self.has_plenty_of_room(&holdings) {
            let whole = self.on_each(|place| {
                let survey = || self.survey_host(place, false, u64::MAX, &counter);
                holdings[place].is_estimate.then(survey).transpose()
            })?;
            for (held, whole) in holdings.iter_mut().zip(whole) {
                whole.into_iter().for_each(|whole| *held = whole);
            }
        }
        Ok(holdings)
    }

    /// The server's own count must be of the pool's keys, and the first pages typical of them.
    fn may_sample(&self, place: usize) -> bool {
        let (job, status) = (&self.job, &self.servers[place].at_start);
        let databases = status.keys_by_database.keys();
        let destinations = (0..self.servers.len()).filter(|&it| job.is_destination(it));
        let has_modules = |to: usize| {
            status.modules.iter().all(|it| self.servers[to].at_start.modules.contains(it))
        };
        job.options.may_sample
            && job.writers == Writers::Proxied
            && job.protocol() == Protocol::Redis
            && !job.is_destination(place)
            && job.new.prefix().is_empty()
            && databases.filter(|db| job.fleet.hosts[place].owns(**db)).count() == 1
            && self.counted_keys(place) >= LEAST_KEYS
            && destinations.into_iter().all(has_modules)
    }

    fn has_plenty_of_room(&self, holdings: &[Holdings]) -> bool {
        self.servers.iter().enumerate().all(|(place, server)| {
            let mut load = Load::default();
            holdings.iter().filter_map(|held| held.flows.get(&place)).for_each(|it| load.merge(it));
            load.scale(ROOM_MARGIN);
            server.at_start.capacity.as_ref().is_none_or(|it| it.needed_for(&load) <= it.free_bytes)
        })
    }
}

fn scaled(mut sample: Holdings, keys: u64) -> Holdings {
    let factor = keys as f64 / sample.keys.max(1) as f64;
    sample.flows.values_mut().for_each(|flow| flow.scale(factor));
    Holdings { keys, is_estimate: true, moving: Spool::default(), ..sample }
}
