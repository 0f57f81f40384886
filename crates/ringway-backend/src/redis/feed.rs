//! Hears of every key that is written on a server, by whoever.

use super::Redis;
use super::reply::Reply;
use super::wire::Wire;
use crate::{Feed, Key, Result, Tracking};

/// Bounds one read of what has been reported, since more may keep coming.
const MESSAGES_A_READ: usize = 10_000;

/// A subscriber, so that the server drops it rather than buffer without end for one that is stuck.
struct Subscriber(Wire);

impl Tracking for Redis {
    fn start_feed(&mut self, prefix: &[u8]) -> Result<Box<dyn Feed>> {
        let mut listener = Wire::connect(&self.peer, &self.name)?;
        let id = listener.call(&[b"CLIENT", b"ID"])?.integer()?.to_string();
        listener.call(&[b"SUBSCRIBE", b"__redis__:invalidate"])?;
        self.wire.call(&[b"CLIENT", b"TRACKING", b"OFF"])?;
        let start: [&[u8]; 5] = [b"CLIENT", b"TRACKING", b"ON", b"REDIRECT", id.as_bytes()];
        self.wire.call(&[&start[..], &[b"BCAST", b"NOLOOP", b"PREFIX", prefix]].concat())?;
        Ok(Box::new(Subscriber(listener)))
    }
}

impl Feed for Subscriber {
    fn read(&mut self, is_complete: bool, keys: &mut Vec<Key>) -> Result<bool> {
        let mut is_whole = true;
        // Returns whether it was a report. Even a denied ping is answered, and in its turn.
        let mut take = |message: Reply| -> Result<bool> {
            let Ok([_, _, written]) = message.first() else { return Ok(false) };
            match written {
                Reply::Nil => is_whole = false,
                written => keys.extend(written.list_of_bytes()?),
            }
            Ok(true)
        };
        if is_complete {
            // All that was written before the ping is reported before its answer.
            let mut message = self.0.reply_to(&[b"PING"])?;
            while take(message)? {
                message = self.0.receive()?;
            }
        } else {
            for _ in 0..MESSAGES_A_READ {
                if !self.0.has_input()? || !take(self.0.receive()?)? {
                    break;
                }
            }
        }
        Ok(is_whole)
    }
}
