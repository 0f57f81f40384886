//! Redis and Valkey.

mod admin;
mod digest;
mod feed;
mod wire;

use std::time::{Duration, Instant};

use feed::Feed;
use redis::Value;
use wire::{Pipeline, Wire, convert, error_code};

use crate::{Access, Connection, Error, Item, Key, Op, Outcome, Result, SlotRange, Status};

/// A page blocks its server for about a quarter of a millisecond.
const KEYS_A_PAGE: &[u8] = b"400";

pub(crate) struct Redis {
    wire: Wire,
    address: String,
    access: Access,
    name: String,
    feed: Option<Feed>,
    pattern: Vec<u8>,
    cursor: Option<Vec<u8>>,
}

impl Redis {
    pub(crate) fn connect(address: &str, access: &Access, name: &str) -> Result<Self> {
        let mut wire = Wire::connect(address, access)?;
        if let Some(password) = &access.password {
            let words =
                ["AUTH"].into_iter().chain(access.username.as_deref()).chain([password.as_str()]);
            // The reply is not repeated, since a server that lacks AUTH quotes its arguments.
            if error_code(&wire.reply_to(&words.map(str::as_bytes).collect::<Vec<_>>())?).is_some()
            {
                return Err(Error::Refused("did not accept the password; check it and `username`, or whether the server needs one".to_owned()));
            }
        }
        // A user may lack the right to do this. Then it lacks the right to kill, too.
        wire.reply_to(&[b"CLIENT", b"SETNAME", name.as_bytes()])?;
        if access.db != 0 {
            wire.call::<()>(&[b"SELECT", access.db.to_string().as_bytes()])?;
        }
        let (address, access, name) = (address.to_owned(), access.clone(), name.to_owned());
        Ok(Self { wire, address, access, name, feed: None, pattern: Vec::new(), cursor: None })
    }

    /// A cluster leaves the host out of an address that has the same one as this connection.
    fn host(&self) -> &str {
        self.address.rsplit_once(':').map_or(&self.address, |(host, _)| host)
    }

    fn outcome(&self, op: &Op<'_>, reply: Value) -> Result<Outcome> {
        if let Value::ServerError(error) = &reply {
            let target =
                error.details().and_then(|details| details.split(' ').nth(1)).unwrap_or_default();
            let target =
                format!("{}{target}", if target.rfind(':') == Some(0) { self.host() } else { "" });
            match error.code() {
                "MOVED" => return Ok(Outcome::Moved(target)),
                "ASK" => return Ok(Outcome::Ask(target)),
                "TRYAGAIN" | "CLUSTERDOWN" => return Ok(Outcome::TryAgain),
                _ => {}
            }
        }
        match op {
            Op::Get(_) => convert(reply).map(Outcome::Value),
            Op::Set(..) | Op::Delete(_) => convert(reply).map(Outcome::Done),
        }
    }
}

/// Rounded up, because 0 would mean for ever.
fn milliseconds(duration: Duration) -> Vec<u8> {
    duration.as_nanos().div_ceil(1_000_000).to_string().into()
}

impl Connection for Redis {
    fn execute(&mut self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>> {
        let mut pipeline = Pipeline::default();
        for op in ops {
            if asking {
                pipeline.push(&[b"ASKING"]);
            }
            match *op {
                Op::Get(key) => pipeline.push(&[b"GET", key]),
                Op::Set(key, value, None) => pipeline.push(&[b"SET", key, value]),
                Op::Set(key, value, Some(ttl)) => {
                    pipeline.push(&[b"SET", key, value, b"PX", &milliseconds(ttl)])
                }
                Op::Delete(key) => pipeline.push(&[b"DEL", key]),
            }
        }
        let replies = self
            .wire
            .send(&pipeline)?
            .into_iter()
            .skip(asking.into())
            .step_by(1 + usize::from(asking));
        ops.iter().zip(replies).map(|(op, reply)| self.outcome(op, reply)).collect()
    }

    fn start_scan(&mut self, prefix: &[u8]) -> Result {
        self.pattern = prefix.iter().flat_map(|&byte| [b'\\', byte]).chain([b'*']).collect();
        self.cursor = Some(b"0".to_vec());
        Ok(())
    }

    fn scan(&mut self) -> Result<Option<Vec<Key>>> {
        let Some(cursor) = self.cursor.take() else { return Ok(None) };
        let (cursor, keys): (Vec<u8>, _) =
            self.wire.call(&[b"SCAN", &cursor, b"MATCH", &self.pattern, b"COUNT", KEYS_A_PAGE])?;
        self.cursor = Some(cursor).filter(|cursor| cursor != b"0");
        Ok(Some(keys))
    }

    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.wire.for_each_key(&[b"MEMORY", b"USAGE"], keys)
    }

    fn full_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        let mut pipeline = Pipeline::default();
        keys.iter().for_each(|key| pipeline.push(&[b"MEMORY", b"USAGE", key, b"SAMPLES", b"0"]));
        self.wire.send(&pipeline)?.into_iter().map(convert).collect()
    }

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        self.wire.for_each_key(&[b"EXISTS"], keys)
    }

    fn export(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Item>>> {
        // In one transaction, so that a value and its time to live belong together.
        let mut pipeline = Pipeline::default();
        pipeline.push(&[b"MULTI"]);
        for key in keys {
            pipeline.push(&[b"PTTL", key]);
            pipeline.push(&[b"DUMP", key]);
        }
        pipeline.push(&[b"EXEC"]);
        let asked = Instant::now();
        let mut replies = self.wire.send(&pipeline)?;
        let results = replies.pop().unwrap_or_default();
        replies.into_iter().try_for_each(convert::<()>)?;
        let mut results = convert::<Vec<Value>>(results)?.into_iter();
        let mut next = || {
            results
                .next()
                .ok_or_else(|| Error::Refused("cut a transaction's reply short".to_owned()))
        };
        let item = |_| {
            let (ttl, payload): (i64, Option<Vec<u8>>) = (convert(next()?)?, convert(next()?)?);
            let deadline = u64::try_from(ttl).ok().map(|ttl| asked + Duration::from_millis(ttl));
            Ok(payload.filter(|_| ttl == -1 || ttl > 0).map(|payload| Item {
                payload,
                flags: 0,
                deadline,
                revision: 0,
                is_stale: false,
            }))
        };
        keys.iter().map(item).collect()
    }

    fn import(&mut self, items: &[(&[u8], &Item)], replace: bool) -> Result<Vec<bool>> {
        let (mut pipeline, now) = (Pipeline::default(), Instant::now());
        for (key, item) in items {
            match item.time_to_live(now).map(|ttl| milliseconds(ttl.unwrap_or_default())) {
                Some(ttl) if replace => {
                    pipeline.push(&[b"RESTORE", key, &ttl, &item.payload, b"REPLACE"])
                }
                Some(ttl) => pipeline.push(&[b"RESTORE", key, &ttl, &item.payload]),
                None if replace => pipeline.push(&[b"UNLINK", key]),
                None => pipeline.push(&[b"PING"]),
            }
        }
        let stored = |reply| {
            if error_code(&reply) == Some("BUSYKEY") {
                Ok(false)
            } else {
                convert(reply).map(|()| true)
            }
        };
        self.wire.send(&pipeline)?.into_iter().map(stored).collect()
    }

    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64> {
        let words: Vec<&[u8]> =
            [&b"UNLINK"[..]].into_iter().chain(keys.iter().map(|(key, _)| *key)).collect();
        if keys.is_empty() { Ok(0) } else { self.wire.call(&words) }
    }

    fn digest(&mut self, key: &[u8]) -> Result<Option<u128>> {
        digest::of(&mut self.wire, key)
    }

    fn probe(&mut self, spare_key: &[u8], item: &Item) -> Result {
        // With a deadline in the past, the server loads the payload and then drops it.
        self.wire.call(&[b"RESTORE", spare_key, b"1", &item.payload, b"ABSTTL"])
    }

    fn status(&mut self) -> Result<Status> {
        admin::status(&mut self.wire, self.access.db)
    }

    fn evictions(&mut self) -> Result<u64> {
        admin::evictions(&mut self.wire)
    }

    fn start_feed(&mut self, prefix: &[u8]) -> Result {
        let listener = Self::connect(&self.address, &self.access, &self.name)?.wire;
        self.feed = Some(Feed::start(&mut self.wire, listener, prefix)?);
        Ok(())
    }

    fn written_keys(&mut self) -> Result<Option<Vec<Key>>> {
        match self.feed.as_mut().map_or(Ok(Some(Vec::new())), Feed::take) {
            Err(Error::Closed(_)) => Ok(None),
            written => written,
        }
    }

    fn load_script(&mut self, source: &[u8]) -> Result {
        let reply = self.wire.reply_to(&[b"SCRIPT", b"LOAD", source])?;
        // One that does not compile was refused to its client as well.
        if error_code(&reply) == Some("ERR") { Ok(()) } else { convert(reply) }
    }

    fn libraries(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        admin::libraries(&mut self.wire)
    }

    fn load_library(&mut self, source: &[u8]) -> Result {
        self.wire.call(&[b"FUNCTION", b"LOAD", b"REPLACE", source])
    }

    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>> {
        let host = self.host().to_owned();
        admin::slot_map(&mut self.wire, &host)
    }

    fn kill(&mut self, is_doomed: &dyn Fn(&str) -> bool) -> Result {
        admin::kill(&mut self.wire, is_doomed).map_err(|error| match error {
            Error::Refused(message) => Error::Refused(format!(
                "may yet apply a write from an earlier connection, and when asked to end that one it \
                 {message}; allow the user CLIENT SETNAME, CLIENT LIST and CLIENT KILL"
            )),
            error => error,
        })
    }
}
