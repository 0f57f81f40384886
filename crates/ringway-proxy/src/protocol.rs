//! What a worker asks of either protocol. Nothing behind this does I/O.

use bytes::Bytes;

use crate::inbox::Inbox;
use crate::rope::Rope;
use crate::route::Route;
use crate::view::View;
use crate::{memcached, redis};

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
pub(crate) const MAX_WRONG_PASSWORDS: u8 = 16;

/// What one connection speaks. Replies are not translated, so each has its own links.
#[derive(Clone, Copy, PartialEq, Eq, Hash, Debug)]
pub(crate) enum Dialect {
    Resp2,
    Resp3,
    Memcached,
}

/// One client's side of the conversation.
pub(crate) enum Session {
    Redis(redis::Session),
    Memcached(memcached::Session),
}

/// What to do about the next request. All but `Incomplete` and `Forward` have taken it already.
pub(crate) enum Step {
    Incomplete,
    /// Send the inbox's first `length` bytes as they are.
    Forward {
        node: usize,
        length: usize,
        expect: Expect,
    },
    Scatter(Vec<Part>, Merge),
    Reply(Bytes),
    ReplyAndClose(Bytes),
}

pub(crate) struct Part {
    pub(crate) node: usize,
    pub(crate) request: Rope,
    pub(crate) expect: Expect,
}

/// How much of what a node sends back is the answer.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Expect {
    One,
    /// The reply after this many others, as to a transaction.
    After(u32),
    /// memcached's `noreply`: the node is asked to reply, but the client hears nothing.
    Silence,
    /// memcached's quiet mode: whatever comes before the reply to an added `mn`.
    Quiet,
}

/// Makes one reply of the replies to a request's parts.
pub(crate) enum Merge {
    Redis(redis::Merge),
    Memcached(memcached::Merge),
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
    /// What a pool's clients speak until they ask for another.
    pub(crate) fn default_of(view: &View) -> Self {
        if view.settings.is_redis() { Self::Resp2 } else { Self::Memcached }
    }

    /// The proxy's own failure, as a reply.
    pub(crate) fn error(self, message: &str) -> Bytes {
        match self {
            Self::Memcached => line("SERVER_ERROR ", message),
            _ => redis::error(message),
        }
    }
}

/// A line end inside `text` would be taken for another reply.
pub(crate) fn line(start: &str, text: &str) -> Bytes {
    format!("{start}{}\r\n", text.replace(['\r', '\n'], " ")).into()
}

pub(crate) fn number<T: std::str::FromStr>(digits: &[u8]) -> Option<T> {
    str::from_utf8(digits).ok()?.parse().ok()
}

impl Session {
    pub(crate) fn new(view: &View, id: u64) -> Self {
        let is_authenticated = view.settings.client_password.is_none();
        if view.settings.is_redis() {
            Self::Redis(redis::Session::new(id, is_authenticated))
        } else {
            Self::Memcached(memcached::Session::new(is_authenticated))
        }
    }

    pub(crate) fn next(&mut self, inbox: &mut Inbox, route: &mut Route<'_>) -> Step {
        match self {
            Self::Redis(session) => session.next(inbox, route),
            Self::Memcached(session) => session.next(inbox, route),
        }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        match self {
            Self::Redis(session) => session.dialect(),
            Self::Memcached(_) => Dialect::Memcached,
        }
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        match self {
            Self::Redis(session) => session.is_authenticated(),
            Self::Memcached(session) => session.is_authenticated(),
        }
    }
}

impl Step {
    pub(crate) fn reply(text: &'static str) -> Self {
        Self::Reply(Bytes::from_static(text.as_bytes()))
    }
}

impl Merge {
    /// `replies` are in the order of the parts.
    pub(crate) fn write(&self, replies: &[Bytes], out: &mut Rope) {
        match self {
            Self::Redis(merge) => merge.write(replies, out),
            Self::Memcached(merge) => merge.write(replies, out),
        }
    }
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
}
