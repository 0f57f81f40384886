use std::ops::RangeInclusive;
use std::time::{Duration, Instant};

use crate::Result;

pub type Key = Vec<u8>;

/// One request about one key.
#[derive(Clone, Copy)]
pub enum Op<'a> {
    Get(&'a [u8]),
    Set(&'a [u8], &'a [u8], Option<Duration>),
    Delete(&'a [u8]),
}

/// The answer to an [`Op`]. Only a Redis Cluster gives the last three.
#[derive(Clone, Debug)]
pub enum Outcome {
    Value(Option<Vec<u8>>),
    /// Whether a key was stored or deleted.
    Done(bool),
    Moved(String),
    Ask(String),
    TryAgain,
}

/// All that a key holds, in the server's own form.
#[derive(Clone)]
pub struct Item {
    pub payload: Vec<u8>,
    pub flags: u32,
    pub deadline: Option<Instant>,
    /// A number that every write to the key changes, or 0 if the server has none.
    pub revision: u64,
    /// memcached's mark that the next reader should compute the value again.
    pub is_stale: bool,
}

#[derive(Clone, Default, Debug)]
pub struct Status {
    /// Changes when the server restarts. Two servers may share it, unless `is_id_unique`.
    pub id: String,
    pub is_id_unique: bool,
    pub is_clustered: bool,
    pub is_replica: bool,
    /// `None` if there is no limit.
    pub free_bytes: Option<u64>,
    pub evictions: u64,
    /// Rises with writes to any part of the server, except [`Connection::import`] and
    /// [`Connection::discard`] through this [`Server`](crate::Server).
    pub writes: u64,
}

/// Slots of a Redis Cluster, and the address of their master.
pub type SlotRange = (RangeInclusive<u16>, String);

/// Each call is one round trip unless it says otherwise. After an error, drop the connection.
pub trait Connection: Send {
    /// `asking` marks every op as following an `ASK` redirection.
    fn execute(&mut self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>>;

    /// Starts a scan of the keys with this prefix. It meets every key that is there throughout,
    /// a few perhaps twice.
    fn start_scan(&mut self, prefix: &[u8]) -> Result;

    /// Returns some keys, perhaps none, or `None` at the end. Other calls may come in between.
    fn scan(&mut self) -> Result<Option<Vec<Key>>>;

    /// Roughly how many bytes of memory each key takes, or `None` if it is absent.
    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>>;

    /// As [`Self::sizes`], but visits every element of a value, where that only samples them.
    fn full_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.sizes(keys)
    }

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        Ok(self.sizes(keys)?.iter().map(Option::is_some).collect())
    }

    fn export(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Item>>>;

    /// Stores items, and returns `false` for each that was kept out by a key already there.
    /// One whose deadline has passed is left out, and counts as stored.
    fn import(&mut self, items: &[(&[u8], &Item)], replace: bool) -> Result<Vec<bool>>;

    /// Deletes keys, each only if it still has the revision given, unless that is 0.
    /// Returns how many it deleted.
    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64>;

    /// Stands for a key's content however it is serialized, in many round trips if need be.
    /// `None` means that only equal payloads are known to be equal.
    fn digest(&mut self, _key: &[u8]) -> Result<Option<u128>> {
        Ok(None)
    }

    /// Checks that `item` could be imported, and stores nothing.
    fn probe(&mut self, _spare_key: &[u8], _item: &Item) -> Result {
        Ok(())
    }

    fn status(&mut self) -> Result<Status>;

    /// As in [`Self::status`], but quicker.
    fn evictions(&mut self) -> Result<u64> {
        Ok(self.status()?.evictions)
    }

    /// Starts to listen for writes by other connections, where a server can report them.
    fn start_feed(&mut self, _prefix: &[u8]) -> Result {
        Ok(())
    }

    /// The keys written or expired since the last call, in any of the server's databases.
    /// `None` means that some were missed, and that the feed must be started again.
    fn written_keys(&mut self) -> Result<Option<Vec<Key>>> {
        Ok(Some(Vec::new()))
    }

    fn load_script(&mut self, _source: &[u8]) -> Result {
        Ok(())
    }

    /// The name and source of each library of server-side functions.
    fn libraries(&mut self) -> Result<Vec<(String, Vec<u8>)>> {
        Ok(Vec::new())
    }

    fn load_library(&mut self, _source: &[u8]) -> Result {
        Ok(())
    }

    /// Returns `None` unless the server is part of a Redis Cluster.
    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>> {
        Ok(None)
    }

    /// Ends the other connections whose names `is_doomed` accepts, where a server can.
    fn kill(&mut self, _is_doomed: &dyn Fn(&str) -> bool) -> Result {
        Ok(())
    }

    /// Where a server cannot kill, waits until it has closed this connection.
    fn await_close(&mut self) -> Result {
        Ok(())
    }
}

impl<'a> Op<'a> {
    pub fn key(self) -> &'a [u8] {
        let (Self::Get(key) | Self::Set(key, ..) | Self::Delete(key)) = self;
        key
    }
}

impl Item {
    /// `Some(None)` is for ever, and `None` is too late.
    pub(crate) fn time_to_live(&self, now: Instant) -> Option<Option<Duration>> {
        match self.deadline {
            Some(deadline) => (deadline > now).then(|| Some(deadline - now)),
            None => Some(None),
        }
    }
}
