//! memcached, by its meta protocol.

mod dump;
mod socket;
mod wire;

use std::collections::HashMap;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::{Duration, Instant};

use dump::Dump;
use wire::{Reply, Requests, Wire, unexpected};

use crate::{Access, Connection, Error, Item, Key, Op, Outcome, Result, Status};

/// The server takes a longer time to live for a date.
const LONGEST_RELATIVE_TTL: u64 = 30 * 24 * 60 * 60;
/// An item's header, and on average what its slab wastes.
const ITEM_OVERHEAD: u64 = 64;
const WRITE_COUNTERS: [&str; 6] =
    ["cmd_set", "cmd_flush", "delete_hits", "incr_hits", "decr_hits", "touch_hits"];

pub(crate) struct Memcached {
    wire: Wire,
    dump: Option<Dump>,
    own_writes: Arc<AtomicU64>,
}

impl Memcached {
    pub(crate) fn connect(
        address: &str,
        access: &Access,
        own_writes: Arc<AtomicU64>,
    ) -> Result<Self> {
        Ok(Self { wire: Wire::connect(address, access.timeout)?, dump: None, own_writes })
    }

    fn stats(&mut self) -> Result<impl Fn(&str) -> u64 + use<>> {
        let mut stats = HashMap::new();
        self.wire.lines("stats", |line| {
            match line.strip_prefix("STAT ").and_then(|stat| stat.split_once(' ')) {
                Some((name, value)) => {
                    stats.insert(name.to_owned(), value.parse().unwrap_or(0));
                    Ok(true)
                }
                None if line == "END" => Ok(false),
                None => Err(unexpected(line)),
            }
        })?;
        Ok(move |name: &str| stats.get(name).copied().unwrap_or(0))
    }

    /// The `T` flag for a time to live. `clock` keeps the server's own time, once it is needed.
    fn expiry(&mut self, ttl: Option<Duration>, clock: &mut Option<u64>) -> Result<u64> {
        // Rounded up, because 0 would mean for ever.
        let seconds = ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000_000) as u64);
        if seconds <= LONGEST_RELATIVE_TTL {
            return Ok(seconds);
        }
        let now = *clock.insert(clock.map_or_else(|| self.stats().map(|stat| stat("time")), Ok)?);
        Some(now + seconds).filter(|&date| i32::try_from(date).is_ok()).ok_or_else(|| {
            Error::Invalid(
                "cannot keep an expiry after January 2038; give a shorter one, or none".to_owned(),
            )
        })
    }

    /// `u` keeps a look from counting as a use, which would change what the server evicts.
    fn look<T>(
        &mut self,
        keys: &[&[u8]],
        flags: &str,
        read: impl Fn(Reply<'_>) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        let mut requests = Requests::default();
        keys.iter()
            .try_for_each(|key| requests.push("mg", key, format_args!(" u c {flags}"), None))?;
        let mut returns = Requests::default();
        let found = self.wire.send(&requests, |place, reply| {
            // The first to read a stale item is told to refresh it, and nobody else is. So give that back.
            if reply.has("W") {
                returns.push(
                    "md",
                    keys[place],
                    format_args!(" I C{}", reply.flag::<u64>('c')?),
                    None,
                )?;
            }
            reply.is_hit().then(|| read(reply)).transpose()
        })?;
        self.wire.send(&returns, |_, _| Ok(())).map(|_| found)
    }
}

impl Connection for Memcached {
    fn execute(&mut self, ops: &[Op<'_>], _: bool) -> Result<Vec<Outcome>> {
        let (mut requests, mut clock) = (Requests::default(), None);
        for op in ops {
            match *op {
                Op::Get(key) => requests.push("mg", key, format_args!(" v"), None)?,
                Op::Set(key, value, ttl) => requests.push(
                    "ms",
                    key,
                    format_args!(" T{}", self.expiry(ttl, &mut clock)?),
                    Some(value),
                )?,
                Op::Delete(key) => requests.push("md", key, format_args!(""), None)?,
            }
        }
        self.wire.send(&requests, |place, reply| match ops[place] {
            Op::Get(_) => Ok(Outcome::Value(reply.value)),
            Op::Set(..) if !reply.is_hit() => {
                Err(Error::Refused("did not store a value; check its memory".to_owned()))
            }
            Op::Set(..) | Op::Delete(_) => Ok(Outcome::Done(reply.is_hit())),
        })
    }

    fn start_scan(&mut self, prefix: &[u8]) -> Result {
        self.dump = Some(Dump::take(&mut self.wire, prefix)?);
        Ok(())
    }

    fn scan(&mut self) -> Result<Option<Vec<Key>>> {
        self.dump.as_mut().map_or(Ok(None), Dump::next_page)
    }

    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        let values = self.look(keys, "s", |reply| reply.flag::<u64>('s'))?;
        Ok(keys
            .iter()
            .zip(values)
            .map(|(key, value)| Some(value? + key.len() as u64 + ITEM_OVERHEAD))
            .collect())
    }

    fn export(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Item>>> {
        let asked = Instant::now();
        self.look(keys, "v f t", |reply| {
            // A time to live of -1 is for ever.
            let deadline = u64::try_from(reply.flag::<i64>('t')?)
                .ok()
                .map(|ttl| asked + Duration::from_secs(ttl));
            Ok(Item {
                flags: reply.flag('f')?,
                // Giving back the right to refresh it changes its revision.
                revision: if reply.has("W") { 0 } else { reply.flag('c')? },
                // The second is the placeholder of a value that a client is still computing.
                is_stale: reply.has("X") || (reply.has("Z") && reply.value.as_deref() == Some(&[])),
                deadline,
                payload: reply.value.unwrap_or_default(),
            })
        })
    }

    fn import(&mut self, items: &[(&[u8], &Item)], replace: bool) -> Result<Vec<bool>> {
        let (mut requests, mut clock, now) = (Requests::default(), None, Instant::now());
        for (key, item) in items {
            // Stored with -1, an item expires at once.
            let expiry = item
                .time_to_live(now)
                .map(|ttl| self.expiry(ttl, &mut clock))
                .transpose()?
                .map_or(-1, |expiry| expiry as i64);
            let mode = if replace { 'S' } else { 'E' };
            requests.push(
                "ms",
                key,
                format_args!(" T{expiry} F{} M{mode}", item.flags),
                Some(&item.payload),
            )?;
        }
        self.own_writes.fetch_add(items.len() as u64, Ordering::Relaxed);
        let mut marks = Requests::default();
        let stored = self.wire.send(&requests, |place, reply| {
            if reply.is_hit() && items[place].1.is_stale {
                marks.push("md", items[place].0, format_args!(" I"), None)?;
            }
            Ok(reply.is_hit())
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
            self.wire.send(&requests, |_, reply| Ok(u64::from(reply.is_hit())))?.iter().sum();
        self.own_writes.fetch_add(deleted, Ordering::Relaxed);
        Ok(deleted)
    }

    fn status(&mut self) -> Result<Status> {
        let stat = self.stats()?;
        Ok(Status {
            // Servers in containers that started together share this.
            id: format!("{}/{}", stat("pid"), stat("time").wrapping_sub(stat("uptime"))),
            free_bytes: Some(stat("limit_maxbytes").saturating_sub(stat("bytes"))),
            evictions: stat("evictions"),
            writes: WRITE_COUNTERS
                .map(&stat)
                .iter()
                .sum::<u64>()
                .wrapping_sub(self.own_writes.load(Ordering::Relaxed)),
            ..Status::default()
        })
    }

    fn await_close(&mut self) -> Result {
        self.wire.await_close()
    }
}
