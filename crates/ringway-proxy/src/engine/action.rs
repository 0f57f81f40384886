//! What passes between the engine and its driver.

use std::sync::Arc;

use ringway_backend::ConnectionId;

use super::ClientQuery;
use crate::routing::{Backend, ClientPermit, ConnectionKind, Pool, Primary, View};

pub(crate) enum Action {
    /// Go on reading a client that was left unread.
    ReadClient(usize),
    /// If the socket takes only part, write the rest as soon as it has room, without being told.
    WriteClient(usize),
    CloseClient(usize),
    /// Let it read its last replies first, and keep the permit until then.
    CloseClientGracefully(usize, ClientPermit),
    /// Connect, and in the handshake kill these earlier connections.
    Connect {
        connection: usize,
        target: Target,
        kill: Box<[ConnectionId]>,
    },
    WriteNode {
        connection: usize,
        /// Write nothing if there is something to read. A copier may have killed the connection,
        /// and a request that was written to it could not be called unsent.
        reads_first: bool,
    },
    /// Close the socket, or stop connecting.
    Disconnect(usize),
    /// Shut the socket for writing, and report when the node has closed it.
    Abandon {
        connection: usize,
        socket: u64,
    },
    /// Close such a socket, and report nothing.
    ForgetAbandoned(u64),
    /// The requests that this barrier waited for have ended.
    Drained(u64),
    /// Put this to every thread's engine, and give this client all their lines.
    AskThreads(usize, Box<ClientQuery>),
    /// Have every thread's engine take up the pool's new view.
    RefreshThreads(Arc<Pool>),
}

/// Where a connection leads, and what it is for.
#[derive(Clone)]
pub(crate) struct Target {
    pub(crate) view: Arc<View>,
    pub(crate) node: usize,
    pub(crate) kind: ConnectionKind,
    pub(crate) primary: Arc<Primary>,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Received {
    Bytes(usize),
    Nothing,
    End,
}

#[derive(Clone, Copy)]
pub(crate) struct Sent {
    pub(crate) bytes: usize,
    /// The socket has no room for the rest, or TLS still holds some.
    pub(crate) is_blocked: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Stop {
    /// Close each client as soon as it is owed nothing.
    WhenIdle,
    /// Also take no more requests from those that are never idle.
    Now,
}

impl Target {
    pub(crate) fn new(view: &Arc<View>, node: usize, kind: ConnectionKind) -> Self {
        Self { view: Arc::clone(view), node, kind, primary: view.backends[node].primary() }
    }

    pub(crate) fn backend(&self) -> &Arc<Backend> {
        &self.view.backends[self.node]
    }
}
