//! One client's side of the conversation, in either protocol, and what it makes of each request.

use std::time::Duration;

use bytes::Bytes;

use super::failure::{Applied, Failure, PARTLY_APPLIED};
use super::{ClientQuery, memcached, redis};
use crate::routing::{Route, View};
use crate::wire::{Dialect, Expect, Inbox, Rope, line};

pub(super) const MAX_WRONG_PASSWORDS: u8 = 16;
pub(super) const UNSETTLED: &str =
    "the proxy cannot learn whether this key has moved; the request was not sent, so try again";

pub(crate) enum Session {
    Redis(redis::Session),
    Memcached(memcached::Session),
}

/// What to do about the next request. All but the first six have taken it already.
pub(crate) enum Decision {
    Incomplete,
    /// Ask again under the next view.
    Held,
    /// Ask again once the client's earlier requests are answered.
    AfterEarlier,
    /// Ask again at the next tick.
    Later,
    /// Ask again once the session has the answers. The client has nothing else in flight.
    Ask(Box<Question>),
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

/// One step of a request that takes several, or that needs a connection of its own.
pub(crate) enum Question {
    Shared(Vec<Part>, Dialect),
    /// Each node's parts go down a connection that is borrowed for them. The last may block this long.
    Blocking(Vec<Part>, Duration),
    /// Down the connection that the client keeps while it watches, which is in this database.
    Watching(Vec<Part>, u32),
    /// For every server. The one answer is empty, or else why it failed.
    Subscription(redis::Change),
    /// The one answer is a line for each client that matches.
    Clients(Box<ClientQuery>),
}

/// A node's reply, errors included, or why there is none.
pub(crate) type Answer = Result<Bytes, Failure>;

pub(crate) struct Part {
    pub(crate) node: usize,
    pub(crate) request: Rope,
    pub(crate) expect: Expect,
}

/// Makes one reply of the replies to a request's parts.
pub(crate) enum Merge {
    Redis(redis::Merge),
    Memcached(memcached::Merge),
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

    pub(crate) fn next(&mut self, inbox: &mut Inbox, route: &mut Route<'_>) -> Decision {
        match self {
            Self::Redis(session) => session.next(inbox, route),
            Self::Memcached(session) => session.next(inbox, route),
        }
    }

    /// Takes the request of the last [`Decision::Forward`] from the inbox.
    #[inline]
    pub(crate) fn forward(&self, inbox: &mut Inbox, length: usize, out: &mut Rope) {
        match self {
            // Its parser takes a request in one spelling only.
            Self::Redis(_) => inbox.move_to(length, out),
            Self::Memcached(session) => session.forward(inbox, length, out),
        }
    }

    pub(super) fn dialect(&self) -> Dialect {
        match self {
            Self::Redis(session) => session.dialect(),
            Self::Memcached(_) => Dialect::Memcached,
        }
    }

    #[inline]
    pub(super) fn database(&self) -> u32 {
        self.redis().map_or(0, |it| it.database)
    }

    #[inline]
    pub(super) fn redis(&self) -> Option<&redis::State> {
        if let Self::Redis(session) = self { Some(&session.state) } else { None }
    }

    pub(crate) fn redis_mut(&mut self) -> Option<&mut redis::State> {
        if let Self::Redis(session) = self { Some(&mut session.state) } else { None }
    }

    pub(super) fn is_authenticated(&self) -> bool {
        match self {
            Self::Redis(session) => session.is_authenticated(),
            Self::Memcached(session) => session.is_authenticated(),
        }
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        if let Self::Redis(session) = self { session.held_bytes() } else { 0 }
    }
}

impl Decision {
    pub(super) fn reply(text: &'static str) -> Self {
        Self::Reply(Bytes::from_static(text.as_bytes()))
    }
}

impl Part {
    pub(super) fn new(node: usize, request: Bytes) -> Self {
        Self { node, request: request.into(), expect: Expect::One }
    }
}

impl Merge {
    /// `replies` are in the order of the parts, and `failures` say which of them are the proxy's own.
    pub(crate) fn write(&self, replies: &[Bytes], failures: &[(usize, Failure)], out: &mut Rope) {
        match (self.partial_write(replies, failures), self) {
            (Some(error), _) => out.push(error),
            (None, Self::Redis(merge)) => merge.write(replies, out),
            (None, Self::Memcached(merge)) => merge.write(replies, out),
        }
    }

    /// The error for a write of which one part has failed, while another may have landed.
    fn partial_write(&self, replies: &[Bytes], failures: &[(usize, Failure)]) -> Option<Bytes> {
        let is_write = match self {
            Self::Redis(merge) => merge.is_write(),
            Self::Memcached(merge) => merge.is_write(),
        };
        let is_error = |reply: &Bytes| self.dialect().is_error(reply);
        let first = replies.iter().position(is_error).filter(|_| is_write && replies.len() > 1)?;
        if replies.iter().all(is_error) && failures.iter().all(|it| it.1.applied != Applied::Maybe)
        {
            return None;
        }
        match failures.iter().find(|(part, _)| *part == first) {
            Some((_, failure)) => {
                Some(Failure { applied: Applied::Partly, ..failure.clone() }.reply(self.dialect()))
            }
            // Such an error has a length, so nothing can be added.
            None if replies[first].starts_with(b"!") => None,
            None => Some(line(
                &String::from_utf8_lossy(replies[first].trim_ascii_end()),
                PARTLY_APPLIED,
            )),
        }
    }

    /// As far as errors go.
    pub(super) fn dialect(&self) -> Dialect {
        if let Self::Redis(_) = self { Dialect::Resp2 } else { Dialect::Memcached }
    }

    pub(super) fn held_bytes(&self) -> usize {
        match self {
            Self::Redis(merge) => merge.held_bytes(),
            Self::Memcached(merge) => merge.held_bytes(),
        }
    }

    pub(super) fn too_large(&self) -> Bytes {
        if let Self::Redis(redis::Merge::Nothing) = self {
            return Bytes::new();
        }
        self.dialect()
            .error("the reply is over 1 GiB, or too large for --max-memory; ask for less at once")
    }
}
