//! Copies items. An item expires at a tick of its server's clock, which ticks once a second, so a
//! copy is given the last tick of its own server that comes no later.

use std::sync::atomic::Ordering;
use std::time::{Duration, Instant};

use super::wire::Requests;
use super::{Memcached, item_bytes};
use crate::clock::Offset;
use crate::{Copying, Existing, Item, Result, Stored};

const POLL_EVERY: Duration = Duration::from_millis(10);
const LONGEST_SYNC: Duration = Duration::from_millis(2500);
/// Syncing aims well within what a copy needs, so that one that comes soon after does not wait.
const SYNCED: Duration = Duration::from_millis(60);
const NEEDED: Duration = Duration::from_millis(200);
/// Each tick comes a millisecond or two late, and two servers do not gather that lag alike.
const MARGIN_MILLIS: i64 = 20;
const READ_TRIES: usize = 4;

impl Copying for Memcached {
    fn export(&mut self, keys: &[&[u8]], _: bool) -> Result<Vec<Option<Item>>> {
        let mut tries = 0;
        loop {
            let (before, mut items) = (self.last_time, self.read_with_ttls(keys)?);
            if items.iter().flatten().all(|item| item.deadline.is_none()) {
                return Ok(items);
            }
            // Times to live give dates only if the clock did not tick around them. Where the
            // server is too far or too slow for that, the earlier time errs on the safe side.
            tries += 1;
            if self.time()? == before || tries == READ_TRIES {
                let clock = self.clock()?;
                for item in items.iter_mut().flatten() {
                    (item.deadline, item.clock) =
                        (item.deadline.map(|ttl| (before + ttl) * 1000), clock);
                }
                return Ok(items);
            }
        }
    }

    fn import(&mut self, items: &[(&[u8], &Item)], existing: Existing) -> Result<Vec<Stored>> {
        let replace = existing != Existing::Keep;
        let has_deadlines = items.iter().any(|(_, item)| item.deadline.is_some());
        let clock = if has_deadlines { self.clock()? } else { Offset::default() };
        let (mut requests, mode) = (Requests::default(), if replace { 'S' } else { 'E' });
        for (key, item) in items {
            let expiry = item.deadline.map_or(0, |deadline| {
                let date = (deadline + item.clock.least_shift_to(clock) - MARGIN_MILLIS) / 1000;
                // Stored with -1, an item expires at once.
                if date > self.last_time { date.min(i32::MAX.into()) } else { -1 }
            });
            let flags = format_args!(" T{expiry} F{} M{mode}", item.flags);
            requests.push("ms", key, flags, Some(&item.payload))?;
        }
        self.peer.own_writes.fetch_add(items.len() as u64, Ordering::Relaxed);
        let mut marks = Requests::default();
        let stored = self.wire.send(&requests, |place, reply| match reply.checked() {
            Ok(reply) if reply.is_hit() => {
                if items[place].1.is_stale {
                    marks.push("md", items[place].0, format_args!(" I"), None)?;
                }
                Ok(Stored::Yes)
            }
            Ok(_) => Ok(if replace { Stored::Lost } else { Stored::Taken }),
            Err(refusal) => Ok(Stored::Refused(refusal.to_string())),
        })?;
        self.wire.send(&marks, |_, _| Ok(())).map(|_| stored)
    }

    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64> {
        let mut requests = Requests::default();
        for &(key, revision) in keys {
            match revision {
                0 => requests.push("md", key, format_args!(""), None)?,
                _ => requests.push("md", key, format_args!(" C{revision}"), None)?,
            }
        }
        let deleted =
            self.wire.send(&requests, |_, reply| Ok(u64::from(reply.checked()?.is_hit())))?;
        let deleted = deleted.iter().sum();
        self.peer.own_writes.fetch_add(deleted, Ordering::Relaxed);
        Ok(deleted)
    }

    fn sync_clock(&mut self) -> Result {
        self.watch_for_tick(SYNCED)
    }
}

impl Memcached {
    /// In place of its deadline, each item has its time to live in seconds.
    fn read_with_ttls(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Item>>> {
        self.look(keys, " v f t", |key, reply| {
            let (flags, length) = (reply.flag('f')?, reply.value.as_ref().map_or(0, Vec::len));
            Ok(Item {
                flags,
                // Giving back the right to refresh it changes its revision.
                revision: if reply.has("W") { 0 } else { reply.flag('c')? },
                // The second is the placeholder of a value that a client is still computing.
                is_stale: reply.has("X") || (reply.has("Z") && length == 0),
                deadline: Some(reply.flag('t')?).filter(|&ttl| ttl != -1),
                stored_bytes: item_bytes(key, length as u64, flags),
                payload: reply.value.unwrap_or_default(),
                ..Item::default()
            })
        })
    }

    fn clock(&mut self) -> Result<Offset> {
        if self.last_time == 0 {
            self.time()?;
        }
        self.watch_for_tick(NEEDED)?;
        Ok(self.peer.clock.offset().unwrap_or_default())
    }

    /// Reads the time until the moment of its tick is known within `error`, or as well as the
    /// distance allows.
    fn watch_for_tick(&mut self, error: Duration) -> Result {
        let (give_up, mut distance) = (Instant::now() + LONGEST_SYNC, None::<Duration>);
        while !self.peer.clock.is_known_within(error + 2 * distance.unwrap_or_default())
            && Instant::now() < give_up
        {
            let asked = Instant::now();
            self.time()?;
            distance = Some(distance.unwrap_or(NEEDED).min(asked.elapsed()));
            std::thread::sleep(POLL_EVERY);
        }
        Ok(())
    }
}
