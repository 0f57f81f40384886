//! A move is a guest in the servers' memory: it causes no eviction, and no write to be refused.

use std::time::Duration;

use ringway_backend::{Capacity, Load, Protocol, Status, lock};

use super::survey::Holdings;
use super::{Run, STATUS_LIFE};
use crate::error::Setting;
use crate::link::Link;
use crate::{Error, Result};

/// The most that is read from a source at once, beside one larger key.
const MOST_READ_BYTES: u64 = 2 << 20;
/// Redis has a buffer of this size for each connection anyway.
const LEAST_READ_BYTES: u64 = 16 << 10;
/// What a move's connections and their requests take on a Redis server.
const CONNECTION_BYTES: u64 = 256 << 10;
/// Redis 7 also keeps 24 kB of latencies for each command, from its first use on.
const FIRST_USE_BYTES: u64 = 400 << 10;
/// A line of `CLIENT LIST`.
const BYTES_A_CLIENT: u64 = 600;
/// Roughly what memcached adds to a key and its value.
const ITEM_OVERHEAD: usize = 59;

impl Run {
    /// On Redis, even a scan's replies count against the limit.
    pub(super) fn check_room_to_scan(&self) -> Result {
        let mut servers = self.servers.iter().enumerate();
        servers.try_for_each(|(place, it)| {
            self.readable_bytes(place, &it.at_start, FIRST_USE_BYTES).map(drop)
        })
    }

    /// Sources are deleted last, so a server needs room for its arrivals beside all that it has.
    pub(super) fn check_room(&self, holdings: &[Holdings]) -> Result {
        let checked = self.links.on_each(|place, link| {
            let (status, mut load) = (self.status(place, link, Duration::ZERO)?, Load::default());
            holdings
                .iter()
                .filter_map(|held| held.flows.get(&place))
                .for_each(|flow| load.merge(flow));
            load.subtract(&holdings[place].arrived);
            let cause = if load.keys == 0 {
                ". The space is only for the move's marker, a small item"
            } else {
                ""
            };
            if self.job.protocol() == Protocol::Memcached {
                // A marker is stored anew before the old one is freed.
                let marker =
                    self.job.marker_key.len() + self.job.marker.text().len() + ITEM_OVERHEAD;
                [0, 0, 16, 16]
                    .into_iter()
                    .for_each(|seal| load.add(0, marker as u64 + seal, false));
            }
            self.check_fit(place, &status, &load).map_err(|error| error.then(cause))?;
            self.readable_bytes(place, &status, holdings[place].largest()).map(drop)
        });
        checked.map(drop)
    }

    /// Fails unless the server has room for `load` now. `link` is the one to `place`.
    pub(super) fn claim_room(&self, place: usize, link: &mut Link, load: &Load) -> Result {
        let latest = &self.servers[place].latest;
        // Sizes are estimates, so the last reading serves only while it leaves plenty to spare.
        let has_plenty = {
            let mut latest = lock(latest);
            // One that no batch has followed may be from the check, before the copy began.
            let is_of_this_copy = latest.stored.keys > 0;
            latest.stored.merge(load);
            let capacity = latest.status.capacity.as_ref();
            is_of_this_copy
                && capacity.is_none_or(|it| 4 * it.needed_for(&latest.stored) <= it.free_bytes)
        };
        let status =
            self.status(place, link, if has_plenty { STATUS_LIFE } else { Duration::ZERO })?;
        let stored = &mut lock(latest).stored;
        if stored.keys == 0 {
            stored.merge(load);
        }
        self.check_evictions(place, &status)?;
        self.check_fit(place, &status, load)
    }

    /// How many bytes of keys may be read from a source at once. Their replies wait in its memory.
    pub(super) fn readable_bytes(
        &self,
        place: usize,
        status: &Status,
        largest: u64,
    ) -> Result<u64> {
        let capacity = status.capacity.as_ref().filter(|_| self.job.protocol() == Protocol::Redis);
        let Some(capacity) = capacity else { return Ok(MOST_READ_BYTES) };
        let needed = CONNECTION_BYTES + status.clients * BYTES_A_CLIENT + largest + largest / 4;
        match capacity.free_bytes {
            free if free >= needed => {}
            _ if capacity.has_evictable_keys && self.job.options.cache => {}
            _ if capacity.has_evictable_keys => {
                let error = too_little_room(capacity, needed)
                    .then(", or set its policy to noeviction until the move is over");
                return Err(self.blame(place, accept_evictions(error)));
            }
            // It refuses writes already, and moving keys out is the cure.
            0 => return Ok(MOST_READ_BYTES),
            _ => self.job.warn(
                place,
                "is so nearly full that it may briefly refuse writes while its keys are read",
            ),
        }
        Ok((capacity.free_bytes / 8).clamp(LEAST_READ_BYTES, MOST_READ_BYTES))
    }

    /// A server with an eviction policy answers OK while it drops other keys.
    pub(super) fn check_evictions(&self, place: usize, status: &Status) -> Result {
        if status.evictions == self.servers[place].at_start.evictions || self.job.options.cache {
            return Ok(());
        }
        let error = Error::failed("evicted keys during the move; give it more memory");
        Err(self.blame(place, accept_evictions(error)))
    }

    fn check_fit(&self, place: usize, status: &Status, load: &Load) -> Result {
        let Some(capacity) = &status.capacity else { return Ok(()) };
        match capacity.needed_for(load) {
            needed if needed <= capacity.free_bytes => Ok(()),
            _ if capacity.evicts && self.job.options.cache => Ok(()),
            needed if capacity.evicts => {
                Err(self.blame(place, accept_evictions(too_little_room(capacity, needed))))
            }
            needed => Err(self.blame(place, too_little_room(capacity, needed))),
        }
    }
}

fn too_little_room(capacity: &Capacity, needed: u64) -> Error {
    Error::failed(format!(
        "has too little room: {} bytes are free, and the move needs about {needed}; give it more memory",
        capacity.free_bytes
    ))
}

fn accept_evictions(error: Error) -> Error {
    error.suggest(", or accept evictions with", Setting::Cache)
}
