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

/// What to do about the next request. All but the first three have taken it already.
pub(crate) enum Step {
    Incomplete,
    /// Ask again under the next view.
    Held,
    /// Have the session forward the inbox's first `length` bytes.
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
    /// The reply to `EXEC`, after those to `MULTI` and to this many commands.
    Transaction(u32),
    /// The same, once `MULTI` has been answered.
    After {
        others: u32,
        has_begun: bool,
    },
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

    /// The same, for one that will pass and that left the request undone.
    pub(crate) fn try_again(self, message: &str) -> Bytes {
        if self == Self::Memcached { self.error(message) } else { line("-TRYAGAIN ", message) }
    }
}

pub(crate) const NOT_SENT: &str = "; the request was not sent";
pub(crate) const MAYBE_APPLIED: &str = "; the request may have been applied";

/// The error for a write of several parts, of which `failure` is the first that failed.
pub(crate) fn failed_write(
    failure: &[u8],
    replies: &[Bytes],
    is_error: fn(&[u8]) -> bool,
) -> Bytes {
    let may_have_landed = |reply: &Bytes| {
        !is_error(reply) || reply.trim_ascii_end().ends_with(MAYBE_APPLIED.as_bytes())
    };
    if replies.len() == 1 || failure.starts_with(b"!") || !replies.iter().any(may_have_landed) {
        return Bytes::copy_from_slice(failure);
    }
    let cause = String::from_utf8_lossy(failure.trim_ascii_end()).replacen("-TRYAGAIN", "-ERR", 1);
    let cause = cause.trim_end_matches(NOT_SENT).trim_end_matches(MAYBE_APPLIED);
    line(cause, "; the request may have been partly applied")
}

pub(crate) const UNSETTLED: &str =
    "the proxy cannot learn whether this key has moved; the request was not sent, so try again";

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

    /// Takes the request of the last [`Step::Forward`] from the inbox.
    #[inline]
    pub(crate) fn forward(&self, inbox: &mut Inbox, length: usize, out: &mut Rope) {
        match self {
            // Its parser takes a request in one spelling only.
            Self::Redis(_) => inbox.move_to(length, out),
            Self::Memcached(session) => session.forward(inbox, length, out),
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

    pub(crate) fn too_large(&self) -> Bytes {
        let dialect = if let Self::Redis(_) = self { Dialect::Resp2 } else { Dialect::Memcached };
        dialect.error("the reply is over 1 GiB; ask for less at once")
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
