//! Redis and Valkey.

mod clients;
mod collections;
mod copy;
mod feed;
mod reply;
mod rights;
mod scan;
mod scripts;
mod status;
mod wire;

use std::sync::Arc;
use std::time::Duration;

use reply::Reply;
use wire::{Pipeline, Wire};

use crate::server::Peer;
use crate::{
    Clients, Collections, Connection, Fencing, Op, Outcome, Replication, Result, Scripting,
    Tracking, Values,
};

/// A script that has begun to write may go on past the memory limit, and a delete is always let in.
const SET_WHEN_FULL: &[u8] = b"redis.call('unlink', KEYS[1]) redis.call('set', KEYS[1], ARGV[1])";

pub(crate) struct Redis {
    wire: Wire,
    peer: Arc<Peer>,
    name: String,
    /// As the last status had it.
    traits: Option<status::Traits>,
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

    fn outcome(&self, op: &Op<'_>, reply: Reply) -> Result<Outcome> {
        if let Reply::Error(text) = &reply {
            let target = text.split(' ').nth(2).unwrap_or_default();
            let target =
                format!("{}{target}", if target.rfind(':') == Some(0) { self.host() } else { "" });
            match reply.error_code() {
                Some("MOVED") => return Ok(Outcome::Moved(target)),
                Some("ASK") => return Ok(Outcome::Ask(target)),
                Some("TRYAGAIN" | "CLUSTERDOWN") => return Ok(Outcome::TryAgain),
                _ => {}
            }
        }
        match op {
            Op::Get(_) => reply.optional_bytes().map(Outcome::Value),
            Op::Set(..) => reply.checked().map(|_| Outcome::Done(true)),
            Op::Delete(_) => reply.integer().map(|count| Outcome::Done(count > 0)),
        }
    }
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
        let plain = match self.traits()?.is_full {
            true => None,
            false => Some(self.wire.reply_to(&[b"SET", key, value])?),
        };
        match plain.filter(|reply| reply.error_code() != Some("OOM")) {
            Some(reply) => reply.checked()?,
            None => self.wire.call(&[b"EVAL", SET_WHEN_FULL, b"1", key, value])?,
        };
        self.has_written = true;
        Ok(())
    }
}

impl Replication for Redis {
    fn wait(&mut self, count: usize, time: Duration) -> Result<bool> {
        let acks = self.wire.call(&[b"WAIT", count.to_string().as_bytes(), &milliseconds(time)])?;
        Ok(acks.integer()? >= count as i64 && self.has_written)
    }
}

impl Fencing for Redis {
    fn await_close(&mut self) -> Result {
        self.wire.await_close()
    }
}
