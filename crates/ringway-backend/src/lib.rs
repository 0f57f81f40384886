//! One server, in memory or on the network: connect, read, write, scan, copy and delete.
//!
//! This crate is internal to Ringway, and any release may change it.

#![cfg_attr(not(all(feature = "redis", feature = "memcached")), allow(dead_code))]

mod access;
mod capacity;
mod clock;
mod connection;
mod error;
mod event_flags;
mod handshake;
mod item;
#[cfg(feature = "memcached")]
mod memcached;
mod memory;
mod pieces;
#[cfg(feature = "redis")]
mod redis;
mod role;
mod sentinel;
mod server;
mod status;
#[cfg(feature = "network")]
mod stream;
#[cfg(feature = "network")]
pub mod tls;

pub use access::{Access, Endpoint, PASSWORD_ENV, Protocol, Tls};
pub use capacity::{Capacity, Load};
pub use connection::{
    Answered, Client, ClientKind, Clients, Collections, Connection, Copying, Databases, Db,
    Existing, Feed, Fencing, Inspecting, Key, Library, Modules, Need, Notifying, Op, Outcome,
    Replication, Scanning, Scripting, SlotRange, Stored, Tracking, Values,
};
pub use error::{Error, Result};
pub use event_flags::EventFlags;
pub use handshake::{Answer, Census, ConnectionId, Greeting, Handshake, Round, Wants};
pub use item::{Field, Item, Usage};
pub use pieces::{
    BLOCK_BYTES, Contents, Kind, Outline, PIECE_BYTES, Piece, Pieces, Reading, Serialized,
};
#[cfg(feature = "redis")]
pub use redis::Monitor;
#[cfg(feature = "redis")]
pub use redis::{Primary, Subscription};
pub use role::{Replica, Role};
pub use sentinel::{Follower, Sentinels, Standing};
#[cfg(feature = "redis")]
pub use sentinel::{Switched, Switchover};
pub use server::{Server, lock, nonce};
pub use status::{KeyCount, Release, Status};

/// Dumping or restoring a Redis key of this size blocks its server for tens of milliseconds.
pub const BIG_KEY_BYTES: u64 = 8 << 20;

/// A key that holds this anywhere is Ringway's own. Scans leave it out, and stores refuse it.
pub const RESERVED: &str = "__ringway__:";

/// After the pool's prefix and [`RESERVED`], the key that marks an unfinished move.
pub const MARKER: &str = "move";

/// The same for the copy of a big key, until it is whole.
pub const TRANSFER: &str = "transfer";

/// The same for where a destination builds a key that is copied by its type.
pub const SCRATCH: &str = "scratch";

/// A move publishes here on each of its servers, after its last copy and before it tries to commit.
pub const SEAL_CHANNEL: &str = "__ringway__:seal";

/// A switchover publishes here on the primary, just before it pauses writes.
pub const SWITCHOVER_CHANNEL: &str = "__ringway__:switchover";

/// How many clients a server may have before proxies lend no more connections to it. The rest of its
/// `maxclients` is for shared connections, the copier and people.
pub fn lendable_clients(max_clients: u64) -> u64 {
    max_clients - (max_clients / 20).max(64).min(max_clients / 2)
}

#[inline]
pub fn is_reserved(key: &[u8]) -> bool {
    memchr::memchr(b'_', key).is_some()
        && key.windows(RESERVED.len()).any(|window| window == RESERVED.as_bytes())
}

/// A key as text: itself if it is UTF-8, or else escaped as `redis-cli` does.
pub fn key_text(key: &[u8]) -> std::borrow::Cow<'_, str> {
    let escape = |&byte: &u8| match byte {
        0x07 => "\\a".to_owned(),
        0x08 => "\\b".to_owned(),
        b'\'' => "'".to_owned(),
        _ => byte.escape_ascii().to_string(),
    };
    str::from_utf8(key).map_or_else(|_| key.iter().map(escape).collect(), Into::into)
}

/// A key for a message: in quotes, cut short, and with nothing that a terminal would act on.
pub fn quoted_key(key: &[u8]) -> String {
    const SHOWN_CHARS: usize = 100;
    let text = key_text(key);
    let mut shown = String::new();
    for c in text.chars().take(SHOWN_CHARS) {
        if c.is_control() { shown.extend(c.escape_default()) } else { shown.push(c) }
    }
    format!("\"{shown}\"{}", if text.chars().nth(SHOWN_CHARS).is_some() { "..." } else { "" })
}

/// The same with its database, where the pool has several.
pub fn quoted_key_in(key: &[u8], db: Option<Db>) -> String {
    db.map_or_else(|| quoted_key(key), |db| format!("{} in database {db}", quoted_key(key)))
}
