//! Bytes to requests, and replies to bytes. Nothing here knows of nodes.

mod inbox;
pub(crate) mod memcached;
pub(crate) mod redis;
mod rope;

use bytes::Bytes;
#[cfg(all(target_os = "linux", target_env = "gnu"))]
pub(crate) use inbox::MAPPED_BYTES;
pub(crate) use inbox::{Inbox, Spare};
pub(crate) use rope::Rope;

#[derive(Clone, Copy)]
pub(crate) struct Limits {
    pub(crate) request_bytes: usize,
    pub(crate) arguments: usize,
}

impl Limits {
    pub(crate) const USUAL: Self = Self { request_bytes: 512 << 20, arguments: 1 << 20 };
    const STRANGER: Self = Self { request_bytes: 16 << 10, arguments: 10 };

    pub(crate) fn of(is_authenticated: bool) -> Self {
        if is_authenticated { Self::USUAL } else { Self::STRANGER }
    }
}

pub(crate) const MAX_REPLY_BYTES: usize = 1 << 30;

/// What one connection speaks. Replies are not translated, so each has its own connections to the nodes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash, Debug)]
pub(crate) enum Dialect {
    Resp2,
    Resp3,
    Memcached,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Effect {
    Read,
    Write,
}

/// How much of what a node sends back is the answer.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Expect {
    One,
    /// The reply to `EXEC`, after those to `MULTI` and to this many commands.
    Transaction(u32),
    /// A subscriber's: this many replies that are not messages, or else one error.
    Confirmations(u32),
    /// memcached's `noreply`: the node is asked to reply, but the client hears nothing.
    Silence,
    /// memcached's quiet mode: whatever comes before the reply to an added `mn`.
    Quiet,
}

/// Finds where replies end. It goes on from where it stopped, so a long one is scanned once.
pub(crate) enum Framer {
    Redis(redis::Framer),
    Memcached(memcached::Framer),
}

#[derive(PartialEq, Debug)]
pub(crate) enum Framed {
    /// The reply is the first `kept` of `length` bytes.
    Whole {
        length: usize,
        kept: usize,
    },
    Partial {
        at_least: usize,
    },
    Malformed,
}

impl Dialect {
    pub(crate) fn is_error(self, reply: &[u8]) -> bool {
        match self {
            Self::Memcached => memcached::is_error(reply),
            _ => redis::reply::is_error(reply),
        }
    }

    pub(crate) fn nil(self) -> &'static str {
        if self == Self::Resp3 { "_\r\n" } else { "$-1\r\n" }
    }

    pub(crate) fn nil_array(self) -> &'static str {
        if self == Self::Resp3 { "_\r\n" } else { "*-1\r\n" }
    }

    /// The proxy's own failure, as a reply.
    pub(crate) fn error(self, message: &str) -> Bytes {
        match self {
            Self::Memcached => line("SERVER_ERROR ", message),
            _ => redis::error(message),
        }
    }

    /// The same, for one that will pass and that left the request undone.
    pub(crate) fn try_again(self, message: &str) -> Bytes {
        if self == Self::Memcached { self.error(message) } else { line("-TRYAGAIN ", message) }
    }
}

/// A line end inside `text` would be taken for another reply.
pub(crate) fn line(start: &str, text: &str) -> Bytes {
    format!("{start}{}\r\n", text.replace(['\r', '\n'], " ")).into()
}

pub(crate) fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Framer {
    pub(crate) fn new(dialect: Dialect) -> Self {
        match dialect {
            Dialect::Memcached => Self::Memcached(memcached::Framer::default()),
            _ => Self::Redis(redis::Framer::default()),
        }
    }

    pub(crate) fn frame(&mut self, input: &[u8], expect: Expect) -> Framed {
        match self {
            Self::Redis(framer) => framer.frame(input),
            Self::Memcached(framer) => framer.frame(input, expect),
        }
    }

    /// After [`Framed::Partial`], empties the inbox of all but what it takes to find the reply's end.
    pub(crate) fn discard(&mut self, inbox: &mut Inbox) {
        let cursor = match self {
            Self::Redis(framer) => &mut framer.cursor,
            Self::Memcached(framer) => &mut framer.cursor,
        };
        let rest = &inbox[std::mem::take(&mut cursor.position)..];
        let header = memchr::memchr(b'\n', rest).map_or(rest.len(), |end| end + 1);
        cursor.discarded += rest.len() - header;
        *inbox = Inbox::from(&rest[..header]);
    }
}

/// Where in a reply a framer has got to.
#[derive(Default)]
struct Cursor {
    /// The start of the value that is not yet whole.
    position: usize,
    /// How much of that value is gone from after its header.
    discarded: usize,
}
