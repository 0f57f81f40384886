//! Hears of every key that is written on a server, by whoever.

use redis::Value;

use super::wire::{Wire, convert};
use crate::{Key, Result};

/// A subscriber, so that the server drops it rather than buffer without end for one that is stuck.
pub(super) struct Feed(Wire);

impl Feed {
    /// What `own` itself writes is left out.
    pub(super) fn start(own: &mut Wire, mut listener: Wire, prefix: &[u8]) -> Result<Self> {
        let id = listener.call::<u64>(&[b"CLIENT", b"ID"])?.to_string();
        listener.call::<()>(&[b"SUBSCRIBE", b"__redis__:invalidate"])?;
        own.call::<()>(&[b"CLIENT", b"TRACKING", b"OFF"])?;
        let start: [&[u8]; 9] = [
            b"CLIENT",
            b"TRACKING",
            b"ON",
            b"REDIRECT",
            id.as_bytes(),
            b"BCAST",
            b"NOLOOP",
            b"PREFIX",
            prefix,
        ];
        own.call::<()>(&start).map(|()| Self(listener))
    }

    /// Returns `None` after a flush, which names no keys.
    pub(super) fn take(&mut self) -> Result<Option<Vec<Key>>> {
        let (mut message, mut keys) = (self.0.reply_to(&[b"PING"])?, Some(Vec::new()));
        // All that was written before the ping is reported before its answer.
        while let Ok([_, _, written]) = <[Value; 3]>::try_from(convert::<Vec<Value>>(message)?) {
            keys = keys.zip(convert::<Option<Vec<Key>>>(written)?).map(|(mut keys, written)| {
                keys.extend(written);
                keys
            });
            message = self.0.receive()?;
        }
        Ok(keys)
    }
}
