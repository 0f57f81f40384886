//! Redis and Valkey.

mod clients;
mod collections;
mod copy;
mod databases;
mod events;
mod failover;
mod feed;
mod modules;
mod monitor;
mod pieces;
mod reply;
mod rights;
mod scan;
mod scripts;
mod sentinel;
mod status;
mod subscription;
mod wire;

use std::sync::Arc;
use std::time::Duration;

pub use failover::Primary;
pub use monitor::Monitor;
use reply::Reply;
pub(crate) use sentinel::{Replicas, Sentinel};
pub use subscription::Subscription;
use wire::{Pipeline, Wire};

use crate::server::Peer;
use crate::{
    Clients, Collections, Connection, Databases, Db, Fencing, Modules, Notifying, Op, Outcome,
    Replication, Result, Scripting, Tracking, Values,
};

/// A script that has begun to write may go on past the memory limit, and a delete is always let in.
const SET_WHEN_FULL: &[u8] = b"redis.call('unlink', KEYS[1]) redis.call('set', KEYS[1], ARGV[1])";
/// A message goes to the replicas as a write does, and changes no key.
const WAIT_CHANNEL: &[u8] = b"__ringway__:wait";

pub(crate) struct Redis {
    wire: Wire,
    peer: Arc<Peer>,
    name: String,
    /// As the last status had it.
    traits: Option<status::Traits>,
    /// `None` if it is in doubt.
    selected: Option<Db>,
    is_untouching: bool,
    has_written: bool,
    pattern: Vec<u8>,
    cursor: Option<Vec<u8>>,
}

impl Redis {
    pub(crate) fn connect(peer: &Arc<Peer>, name: &str) -> Result<Self> {
        Ok(Self {
            wire: Wire::connect(peer, name)?,
            peer: Arc::clone(peer),
            name: name.to_owned(),
            traits: None,
            selected: Some(0),
            is_untouching: false,
            has_written: false,
            pattern: Vec::new(),
            cursor: None,
        })
    }

    /// A cluster leaves the host out of an address that has the same one as this connection.
    fn host(&self) -> &str {
        self.peer.address.rsplit_once(':').map_or(&self.peer.address, |(host, _)| host)
    }

    /// Returns the reply to `command`, which follows in the same round trip.
    fn mark_then(
        &mut self,
        key: &[u8],
        value: &[u8],
        command: Option<&[&[u8]]>,
    ) -> Result<Option<Reply>> {
        let (plain, when_full): (&[&[u8]], &[&[u8]]) =
            (&[b"SET", key, value], &[b"EVAL", SET_WHEN_FULL, b"1", key, value]);
        let is_full = self.traits()?.is_full;
        let mut pipeline = Pipeline::of(if is_full { when_full } else { plain });
        command.into_iter().for_each(|words| pipeline.push(words));
        let mut replies = self.wire.send(&pipeline)?.into_iter();
        match replies.next().unwrap_or_default() {
            reply if !is_full && reply.error_code() == Some("OOM") => self.wire.call(when_full)?,
            reply => reply.checked()?,
        };
        self.has_written = true;
        Ok(replies.next())
    }

    fn outcome(&self, op: &Op<'_>, reply: Reply) -> Result<Outcome> {
        if let Reply::Error(text) = &reply {
            let target = text.split(' ').nth(2).unwrap_or_default();
            let target =
                format!("{}{target}", if target.rfind(':') == Some(0) { self.host() } else { "" });
            match reply.error_code() {
                // A script can give any error that it likes, and may have written first.
                Some(code)
                    if op.runs_a_script()
                        && !(matches!(code, "MOVED" | "ASK") && is_redirection(text)) => {}
                Some("MOVED") => return Ok(Outcome::Moved(target)),
                Some("ASK") => return Ok(Outcome::Ask(target)),
                Some("READONLY") => return Ok(Outcome::ReadOnly),
                Some("TRYAGAIN" | "CLUSTERDOWN") => return Ok(Outcome::TryAgain),
                _ => {}
            }
        }
        match op {
            Op::Get(_) => reply.optional_bytes().map(Outcome::Value),
            Op::Set(..) => reply.checked().map(|_| Outcome::Done(true)),
            Op::Delete(_) | Op::Expire(..) => reply.integer().map(|count| Outcome::Done(count > 0)),
            Op::SetIfAbsent(..) => reply.checked().map(|reply| Outcome::Done(reply != Reply::Nil)),
            Op::Increment(..) | Op::Command(..) => reply.answered().map(Outcome::Answer),
        }
    }
}

/// Whether an error has exactly a code, a slot and an address.
fn is_redirection(text: &str) -> bool {
    matches!(Vec::from_iter(text.split(' '))[..], [_, slot, address] if slot.parse::<u16>().is_ok() && address.contains(':'))
}

/// Rounded up, because 0 would mean for ever.
fn milliseconds(duration: Duration) -> Vec<u8> {
    duration.as_nanos().div_ceil(1_000_000).max(1).to_string().into()
}

impl Connection for Redis {
    fn keep_alive(&mut self) {
        // The next call gives the same error.
        self.wire.keep_alive().ok();
    }

    fn clients(&mut self) -> Option<&mut dyn Clients> {
        Some(self)
    }

    fn collections(&mut self) -> Option<&mut dyn Collections> {
        Some(self)
    }

    fn databases(&mut self) -> Option<&mut dyn Databases> {
        Some(self)
    }

    fn modules(&mut self) -> Option<&mut dyn Modules> {
        Some(self)
    }

    fn notifying(&mut self) -> Option<&mut dyn Notifying> {
        Some(self)
    }

    fn pieces(&mut self) -> Option<&mut dyn crate::Pieces> {
        Some(self)
    }

    fn replication(&mut self) -> Option<&mut dyn Replication> {
        Some(self)
    }

    fn scripting(&mut self) -> Option<&mut dyn Scripting> {
        Some(self)
    }

    fn tracking(&mut self) -> Option<&mut dyn Tracking> {
        Some(self)
    }
}

impl Values for Redis {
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
                Op::SetIfAbsent(key, value, None) => pipeline.push(&[b"SET", key, value, b"NX"]),
                Op::SetIfAbsent(key, value, Some(ttl)) => {
                    pipeline.push(&[b"SET", key, value, b"NX", b"PX", &milliseconds(ttl)])
                }
                Op::Increment(key, amount) => {
                    pipeline.push(&[b"INCRBY", key, amount.to_string().as_bytes()])
                }
                Op::Expire(key, Some(ttl)) => pipeline.push(&[b"PEXPIRE", key, &milliseconds(ttl)]),
                Op::Expire(key, None) => pipeline.push(&[b"PERSIST", key]),
                Op::Command(_, words) => pipeline.push(words),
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

    fn mark(&mut self, key: &[u8], value: &[u8]) -> Result {
        self.mark_then(key, value, None).map(drop)
    }

    fn is_open(&mut self) -> bool {
        self.wire.has_input().is_ok_and(|has_input| !has_input)
    }
}

impl Replication for Redis {
    fn wait(&mut self, count: usize, time: Duration) -> Result<bool> {
        // `WAIT` covers only what came before this connection's own last write.
        let mut pipeline = Pipeline::of(&[b"PUBLISH", WAIT_CHANNEL, b""]);
        pipeline.push(&[b"WAIT", count.to_string().as_bytes(), &milliseconds(time)]);
        let [published, acks] = Reply::Array(self.wire.send(&pipeline)?).first()?;
        Ok(acks.integer()? >= count as i64 && (published.checked().is_ok() || self.has_written))
    }
}

impl Fencing for Redis {
    fn await_close(&mut self) -> Result {
        self.wire.await_close()
    }
}
