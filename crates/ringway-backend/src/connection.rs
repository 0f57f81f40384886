//! What a server can do, by need. What only some can do is reached through an `Option`.

use std::ops::RangeInclusive;
use std::time::Duration;

use crate::{EventFlags, Field, Item, Pieces, Result, Status};

pub type Key = Vec<u8>;

/// One of a pool's databases, counted from its first. A pool with several starts at the server's 0.
pub type Db = u32;

/// One request about one key.
#[derive(Clone, Copy)]
pub enum Op<'a> {
    Get(&'a [u8]),
    Set(&'a [u8], &'a [u8], Option<Duration>),
    Delete(&'a [u8]),
    SetIfAbsent(&'a [u8], &'a [u8], Option<Duration>),
    /// An absent key counts from 0.
    Increment(&'a [u8], i64),
    Expire(&'a [u8], Option<Duration>),
    /// Any Redis command, as its words, for the owner of this key.
    Command(&'a [u8], &'a [&'a [u8]]),
}

/// What Redis has answered to a command, unless that was an error.
#[derive(Clone, Debug, PartialEq)]
pub enum Answered {
    Nil,
    Integer(i64),
    Bytes(Vec<u8>),
    Array(Vec<Answered>),
}

/// The answer to an [`Op`]. Only a Redis Cluster gives the last three.
#[derive(Clone, Debug)]
pub enum Outcome {
    Value(Option<Vec<u8>>),
    /// Whether a key was stored or deleted.
    Done(bool),
    /// To an increment or a command.
    Answer(Answered),
    /// The server is a replica, and has changed nothing.
    ReadOnly,
    Moved(String),
    Ask(String),
    TryAgain,
}

/// What an import does about a key that is there.
#[derive(Clone, Copy, PartialEq)]
pub enum Existing {
    Keep,
    /// In one step, which for a big key blocks the server.
    Replace,
    /// Deletes it first, so it is absent for a moment.
    Unlink,
}

/// What became of one item of an import.
#[derive(Clone, PartialEq, Debug)]
pub enum Stored {
    /// It was seen to be there, or its time had come.
    Yes,
    /// A key that was there kept it out.
    Taken,
    /// The server said yes, but does not have it.
    Lost,
    /// The server cannot read the form that it is in.
    Unreadable,
    /// With the server's reason.
    Refused(String),
}

/// A part of a move that takes commands of its own.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Need {
    Export,
    Import,
    Delete,
    /// Writing Ringway's own keys.
    Mark,
    /// The same on a server that is over its memory limit.
    MarkWhenFull,
    /// Reading a key's idle time or frequency.
    Usage,
    Kill,
    LoadLibraries,
}

/// Slots of a Redis Cluster, and the address of their master.
pub type SlotRange = (RangeInclusive<u16>, String);

/// Server-side functions.
#[derive(PartialEq)]
pub struct Library {
    pub name: String,
    pub source: Vec<u8>,
}

/// Another connection to the same server.
pub struct Client {
    pub id: u64,
    pub name: String,
    pub address: String,
    pub db: i64,
    /// Whether it waits for a key, or its last command was one that does.
    pub is_blocking: bool,
    pub is_subscriber: bool,
    /// What the server holds for it, unsent.
    pub output_bytes: u64,
}

/// Which clients to list. A server does nothing else meanwhile, and may have thousands.
#[derive(Clone, Copy)]
pub enum ClientKind<'a> {
    All,
    /// Neither subscribers nor replicas.
    Normal,
    Subscribers,
    /// Those of an earlier list that are still connected.
    Among(&'a [Client]),
}

/// Once a call has timed out or lost the connection, every later one fails in the same way.
pub trait Connection: Values + Scanning + Copying + Inspecting + Fencing + Send {
    /// Keeps a server with an idle time-out from closing it. It never waits for the server.
    fn keep_alive(&mut self);

    fn clients(&mut self) -> Option<&mut dyn Clients>;
    fn collections(&mut self) -> Option<&mut dyn Collections>;
    fn databases(&mut self) -> Option<&mut dyn Databases>;
    fn modules(&mut self) -> Option<&mut dyn Modules>;
    fn notifying(&mut self) -> Option<&mut dyn Notifying>;
    fn pieces(&mut self) -> Option<&mut dyn Pieces>;
    fn replication(&mut self) -> Option<&mut dyn Replication>;
    fn scripting(&mut self) -> Option<&mut dyn Scripting>;
    fn tracking(&mut self) -> Option<&mut dyn Tracking>;
}

pub trait Values {
    /// In one round trip. `asking` marks every op as following an `ASK` redirection.
    fn execute(&mut self, ops: &[Op<'_>], asking: bool) -> Result<Vec<Outcome>>;

    /// Stores a small key of Ringway's own, even on a server that is full.
    fn mark(&mut self, key: &[u8], value: &[u8]) -> Result;

    /// For one that is idle: whether the server has not closed it meanwhile. It never waits.
    fn is_open(&mut self) -> bool;
}

/// No call counts as a use of a key, or walks a big one.
pub trait Scanning {
    /// Starts a scan of the keys with this prefix. It meets every key that is there throughout,
    /// a few perhaps twice.
    fn start_scan(&mut self, prefix: &[u8]) -> Result;

    /// Returns some keys, perhaps none, or `None` at the end. Other calls may come in between.
    fn scan(&mut self) -> Result<Option<Vec<Key>>>;

    /// How many bytes of memory each key takes, or `None` if it is absent. Only a big key's size
    /// is estimated from a sample.
    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>>;

    /// The same, but from a small sample of every key.
    fn rough_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>>;

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>>;

    /// How long ago each key that is there was last read or written, or `None` if the server
    /// keeps no such times or may not tell them.
    fn idle_seconds(&mut self, keys: &[&[u8]]) -> Result<Option<Vec<u64>>>;
}

pub trait Copying {
    /// A key that is written meanwhile may come with its earlier expiry.
    fn export(&mut self, keys: &[&[u8]], with_usage: bool) -> Result<Vec<Option<Item>>>;

    /// Stores items, with deadlines carried over to this server's clock.
    fn import(&mut self, items: &[(&[u8], &Item)], existing: Existing) -> Result<Vec<Stored>>;

    /// Deletes keys, each only if it still has the revision given, unless that is 0.
    /// Returns how many it deleted.
    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64>;

    /// Reads the server's clock finely enough to carry deadlines over. On memcached that can take a
    /// second, which an export or import would otherwise spend when it first meets one.
    fn sync_clock(&mut self) -> Result;
}

pub trait Inspecting {
    fn status(&mut self) -> Result<Status>;

    /// A number that rises with writes to any part of the server, except the imports and discards
    /// of this [`Server`](crate::Server).
    fn writes(&mut self) -> Result<u64>;

    /// The greatest [`Item::stored_bytes`] that the server takes, if it says.
    fn item_limit(&mut self) -> Result<Option<u64>>;

    /// Tries the commands of a need, to no effect, and returns one that is denied.
    fn denied_command(&mut self, need: Need, spare_key: &[u8]) -> Result<Option<&'static str>>;

    /// Returns `None` unless the server is part of a Redis Cluster.
    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>>;
}

pub trait Fencing {
    /// Half-closes the connection, and waits until the server has closed its end. Nothing that was
    /// sent can land after that.
    fn await_close(&mut self) -> Result;
}

pub trait Clients {
    fn list(&mut self, kind: ClientKind<'_>) -> Result<Vec<Client>>;

    fn kill(&mut self, clients: &[Client]) -> Result;

    /// Ends the other connections whose names match. It goes by name, because a server that has
    /// restarted hands out the same ids again.
    fn kill_named(&mut self, matches: &dyn Fn(&str) -> bool) -> Result;
}

/// For values that have parts, and so more than one serialized form. Both read in pieces.
pub trait Collections {
    /// Stands for a key's content. `None` means that it is absent, or of a module's type.
    fn digest(&mut self, key: &[u8]) -> Result<Option<u128>>;

    /// The fields of each key, or none if it is not a hash.
    fn fields(&mut self, keys: &[&[u8]]) -> Result<Vec<Vec<Field>>>;

    /// Whether the server can read this item's form. It stores nothing.
    fn understands(&mut self, spare_key: &[u8], item: &Item) -> Result<bool>;
}

/// A connection starts in its pool's first database.
pub trait Databases {
    /// Later calls work on this database. It sends nothing if they do already.
    fn select(&mut self, db: Db) -> Result;

    /// Those of the first `count` that hold any key now, in order.
    fn occupied(&mut self, count: Db) -> Result<Vec<Db>>;

    /// Which of these databases hold which of the keys, by their places, in one round trip.
    /// Select a database afterwards.
    fn find(&mut self, databases: &[Db], keys: &[&[u8]]) -> Result<Vec<(Db, usize)>>;
}

pub trait Modules {
    /// The type of each key, if it is a module's.
    fn module_types(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<String>>>;

    /// The names of the search indexes that are not keys.
    fn search_indexes(&mut self) -> Result<Vec<Vec<u8>>>;
}

/// Keyspace events.
pub trait Notifying {
    /// `None` if the server will not say.
    fn event_flags(&mut self) -> Result<Option<EventFlags>>;

    /// As [`Values::mark`], and then publishes an empty message, in the same round trip.
    /// Returns whether the server took the message.
    fn mark_and_publish(&mut self, key: &[u8], value: &[u8], channel: &str) -> Result<bool>;
}

pub trait Replication {
    /// Waits up to `time` for `count` replicas to acknowledge the server's writes so far, and returns
    /// whether they did. A user that may not publish can tell that only of its connection's own.
    fn wait(&mut self, count: usize, time: Duration) -> Result<bool>;
}

pub trait Scripting {
    fn load_script(&mut self, source: &[u8]) -> Result;

    fn libraries(&mut self) -> Result<Vec<Library>>;

    fn load_library(&mut self, library: &Library) -> Result;
}

pub trait Tracking {
    /// Opens a second connection, which hears of the writes of all but this one, in any database.
    /// Expiry counts as a write.
    fn start_feed(&mut self, prefix: &[u8]) -> Result<Box<dyn Feed>>;
}

/// What is not read from it piles up in the server's memory.
pub trait Feed: Send {
    /// Adds the keys that have been reported or, with `is_complete`, all written before this call.
    /// Returns `false` after a flush, which names no keys.
    fn read(&mut self, is_complete: bool, keys: &mut Vec<Key>) -> Result<bool>;
}

impl<'a> Op<'a> {
    pub fn key(self) -> &'a [u8] {
        let (Self::Get(key)
        | Self::Set(key, ..)
        | Self::Delete(key)
        | Self::SetIfAbsent(key, ..)
        | Self::Increment(key, _)
        | Self::Expire(key, _)
        | Self::Command(key, _)) = self;
        key
    }

    #[cfg(feature = "redis")]
    pub(crate) fn runs_a_script(self) -> bool {
        let Self::Command(_, [name, ..]) = self else { return false };
        ["eval", "evalsha", "fcall"].iter().any(|it| name.eq_ignore_ascii_case(it.as_bytes()))
    }

    /// Whether it may be sent again when nobody knows if it was carried out.
    pub(crate) fn is_repeatable(self) -> bool {
        !matches!(self, Self::SetIfAbsent(..) | Self::Increment(..) | Self::Command(..))
    }
}

impl Outcome {
    /// Whether the op was carried out, and need not go elsewhere.
    pub fn is_final(&self) -> bool {
        matches!(self, Self::Value(_) | Self::Done(_) | Self::Answer(_))
    }
}
