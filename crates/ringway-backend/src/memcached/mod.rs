//! memcached, by its meta protocol.

mod copy;
mod dump;
mod status;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use dump::Dump;
use wire::{Reply, Requests, Wire};

use crate::server::Peer;
use crate::{
    Answered, Clients, Collections, Connection, Databases, Error, Fencing, Key, Modules, Notifying,
    Op, Outcome, Replication, Result, Scanning, Scripting, Tracking, Values,
};

/// The server takes a longer time to live for a date.
const LONGEST_RELATIVE_TTL: u64 = 30 * 24 * 60 * 60;

pub(crate) struct Memcached {
    wire: Wire,
    peer: Arc<Peer>,
    dump: Option<Dump>,
    settings: Option<status::Settings>,
    /// The server's time in seconds, when it last gave it.
    last_time: i64,
}

impl Memcached {
    pub(crate) fn connect(peer: &Arc<Peer>) -> Result<Self> {
        let (wire, peer) = (Wire::connect(peer)?, Arc::clone(peer));
        Ok(Self { wire, peer, dump: None, settings: None, last_time: 0 })
    }

    /// The `T` flag for a time to live. `now` keeps the server's own time, once it is needed.
    fn expiry(&mut self, ttl: Option<Duration>, now: &mut Option<i64>) -> Result<i64> {
        // Rounded up, because 0 would mean for ever.
        let seconds = ttl.map_or(0, |ttl| ttl.as_nanos().div_ceil(1_000_000_000) as u64);
        if seconds <= LONGEST_RELATIVE_TTL {
            return Ok(seconds as i64);
        }
        let now = *now.insert(now.map_or_else(|| self.time(), Ok)?);
        Some(now + seconds as i64).filter(|&date| i32::try_from(date).is_ok()).ok_or_else(|| {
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
        read: impl Fn(&[u8], Reply<'_>) -> Result<T>,
    ) -> Result<Vec<Option<T>>> {
        let mut requests = Requests::default();
        keys.iter()
            .try_for_each(|key| requests.push("mg", key, format_args!(" u c{flags}"), None))?;
        let mut returns = Requests::default();
        let found = self.wire.send(&requests, |place, reply| {
            let reply = reply.checked()?;
            // The first to read a stale item is told to refresh it, and nobody else is. So give that back.
            if reply.has("W") {
                returns.push(
                    "md",
                    keys[place],
                    format_args!(" I C{}", reply.flag::<u64>('c')?),
                    None,
                )?;
            }
            reply.is_hit().then(|| read(keys[place], reply)).transpose()
        })?;
        self.wire.send(&returns, |_, _| Ok(())).map(|_| found)
    }
}

/// As the server counts it: a header, a CAS token, the key and the value with their ends, and any flags.
fn item_bytes(key: &[u8], value_bytes: u64, flags: u32) -> u64 {
    48 + 8 + (key.len() as u64 + 1) + (value_bytes + 2) + if flags == 0 { 0 } else { 4 }
}

impl Connection for Memcached {
    fn keep_alive(&mut self) {
        // The next call gives the same error.
        self.wire.keep_alive().ok();
    }

    fn clients(&mut self) -> Option<&mut dyn Clients> {
        None
    }

    fn collections(&mut self) -> Option<&mut dyn Collections> {
        None
    }

    fn databases(&mut self) -> Option<&mut dyn Databases> {
        None
    }

    fn modules(&mut self) -> Option<&mut dyn Modules> {
        None
    }

    fn notifying(&mut self) -> Option<&mut dyn Notifying> {
        None
    }

    fn pieces(&mut self) -> Option<&mut dyn crate::Pieces> {
        None
    }

    fn replication(&mut self) -> Option<&mut dyn Replication> {
        None
    }

    fn scripting(&mut self) -> Option<&mut dyn Scripting> {
        None
    }

    fn tracking(&mut self) -> Option<&mut dyn Tracking> {
        None
    }
}

impl Values for Memcached {
    fn execute(&mut self, ops: &[Op<'_>], _: bool) -> Result<Vec<Outcome>> {
        let (mut requests, mut now) = (Requests::default(), None);
        for op in ops {
            match *op {
                Op::Get(key) => requests.push("mg", key, format_args!(" v"), None)?,
                Op::Set(key, value, ttl) => requests.push(
                    "ms",
                    key,
                    format_args!(" T{}", self.expiry(ttl, &mut now)?),
                    Some(value),
                )?,
                Op::Delete(key) => requests.push("md", key, format_args!(""), None)?,
                Op::SetIfAbsent(key, value, ttl) => requests.push(
                    "ms",
                    key,
                    format_args!(" ME T{}", self.expiry(ttl, &mut now)?),
                    Some(value),
                )?,
                Op::Expire(key, ttl) => requests.push(
                    "mg",
                    key,
                    format_args!(" T{}", self.expiry(ttl, &mut now)?),
                    None,
                )?,
                Op::Increment(key, amount) => {
                    let (mode, step) = (if amount < 0 { 'D' } else { 'I' }, amount.unsigned_abs());
                    requests.push(
                        "ma",
                        key,
                        format_args!(" N0 J{} D{step} M{mode} v", amount.max(0)),
                        None,
                    )?
                }
                Op::Command(..) => return Err(Error::runs_no_commands()),
            }
        }
        self.wire.send(&requests, |place, reply| match (ops[place], reply.checked()?) {
            (Op::Get(_), reply) => Ok(Outcome::Value(reply.value)),
            (Op::Set(..), reply) if !reply.is_hit() => {
                Err(Error::Refused("did not store a value; check its memory".to_owned()))
            }
            (Op::Increment(..), reply) => {
                let count = reply
                    .value
                    .as_deref()
                    .and_then(|it| str::from_utf8(it).ok()?.trim_end().parse().ok());
                let refusal =
                    || Error::Refused("holds a value that is not an integer below 2^63".to_owned());
                count.map(|count| Outcome::Answer(Answered::Integer(count))).ok_or_else(refusal)
            }
            (_, reply) => Ok(Outcome::Done(reply.is_hit())),
        })
    }

    fn is_open(&mut self) -> bool {
        self.wire.is_open()
    }

    fn mark(&mut self, key: &[u8], value: &[u8]) -> Result {
        self.execute(&[Op::Set(key, value, None)], false).map(drop)
    }
}

impl Scanning for Memcached {
    fn start_scan(&mut self, prefix: &[u8]) -> Result {
        self.dump = Some(Dump::take(self, prefix)?);
        Ok(())
    }

    fn scan(&mut self) -> Result<Option<Vec<Key>>> {
        self.dump.as_mut().map_or(Ok(None), Dump::next_page)
    }

    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.look(keys, " s f", |key, reply| {
            Ok(item_bytes(key, reply.flag('s')?, reply.flag('f')?))
        })
    }

    fn rough_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.sizes(keys)
    }

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        Ok(self.look(keys, "", |_, _| Ok(()))?.iter().map(Option::is_some).collect())
    }

    fn idle_seconds(&mut self, keys: &[&[u8]]) -> Result<Option<Vec<u64>>> {
        Ok(Some(self.look(keys, " l", |_, reply| reply.flag('l'))?.into_iter().flatten().collect()))
    }
}

impl Fencing for Memcached {
    fn await_close(&mut self) -> Result {
        self.wire.await_close()
    }
}
