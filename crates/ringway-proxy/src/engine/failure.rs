//! Why a request got no reply from its node. It becomes text last.

use std::sync::Arc;
use std::{fmt, io};

use bytes::Bytes;

use crate::routing::Backend;
use crate::wire::Dialect;

pub(super) const PARTLY_APPLIED: &str = "; the request may have been partly applied";

/// What went wrong. Its words follow "the node".
#[derive(Clone, PartialEq, Debug)]
pub(crate) enum Fault {
    TimedOut,
    Closed,
    Unreachable(Arc<str>),
    /// In the handshake, or in answer to a probe.
    Refused(Arc<str>),
    Malformed,
    /// The proxy may have been fenced, so it must not use a new connection.
    Unleased,
    Overloaded,
    ReplyTooLarge,
    RefusedMulti,
    Replica,
    /// The server that had the request is no longer the node's primary.
    FailedOver,
    NoPrimary,
    /// It is too near its `maxclients` for one more client to have a connection to itself.
    Crowded,
    NoDescriptors,
    /// The proxy has ended a blocking command's wait, and the command has done nothing.
    Interrupted,
}

#[derive(Clone)]
pub(crate) struct Failure {
    pub(super) node: Arc<Backend>,
    pub(super) cause: Fault,
    pub(super) applied: Applied,
    /// It comes of the proxy's lease, so it will pass.
    pub(super) is_transient: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Applied {
    NotSent,
    /// It was sent, but only reads.
    No,
    Maybe,
    /// Of a write to several nodes.
    Partly,
}

impl Failure {
    /// Whether it changed nothing, and might succeed another time.
    pub(super) fn is_safe_to_retry(&self) -> bool {
        self.applied != Applied::Maybe
            && !matches!(self.cause, Fault::ReplyTooLarge | Fault::RefusedMulti)
    }

    pub(super) fn reply(&self, dialect: Dialect) -> Bytes {
        let outcome = match self.applied {
            Applied::NotSent => "; the request was not sent",
            Applied::No => "",
            Applied::Maybe => "; the request may have been applied",
            Applied::Partly => PARTLY_APPLIED,
        };
        let message = format!("node {:?} {}{outcome}", self.node.name, self.cause);
        match self.applied {
            Applied::NotSent | Applied::No if self.is_transient => dialect.try_again(&message),
            _ => dialect.error(&message),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::TimedOut => "timed out",
            Self::Closed => "closed the connection",
            Self::Unreachable(error) => return write!(f, "is unreachable ({error})"),
            Self::Refused(words) => words,
            Self::Malformed => {
                "sent a reply that is malformed or over 1 GiB; check the pool's protocol"
            }
            Self::Unleased => "cannot be connected to while the proxy is out of touch with etcd",
            Self::Overloaded => "has too many requests waiting",
            Self::ReplyTooLarge => {
                "sent a reply that the proxy has no room for; ask for less at once, or raise --max-memory"
            }
            Self::RefusedMulti => "refused MULTI, so it ran the commands outside a transaction",
            Self::Replica => "is a replica, so writes to it fail; give the address of its primary",
            Self::FailedOver => "has failed over",
            Self::NoPrimary => "is failing over, and has no primary yet",
            Self::Crowded => {
                "has no room for another client that blocks, watches or subscribes; raise its maxclients"
            }
            Self::NoDescriptors => {
                "needs another connection, and the proxy has run out of file descriptors; raise \
                 `ulimit -n`"
            }
            Self::Interrupted => "had not answered when the proxy stopped waiting",
        })
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Unreachable(error.to_string().into())
    }
}
