//! Which server a node is now, and which it has been.

use std::collections::VecDeque;
use std::sync::Arc;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringway::Node;

/// How long after its announcement a switchover may still bring a new primary.
const SWITCHOVER_TIME: Duration = Duration::from_secs(5);

/// A replica is being promoted, or the Sentinels have yet to be heard from.
pub(super) const PROMOTING: u8 = 1;
/// A switchover has announced that it is about to pause writes.
pub(super) const SWITCHING: u8 = 2;
/// Its host name may lead to another server by now.
pub(super) const REPLACED: u8 = 4;
/// The Sentinels name another server.
pub(super) const DEPOSED: u8 = 8;
/// It is expected to become its successor's replica, and so to pass on that one's messages.
pub(super) const MAY_RELAY: u8 = 16;
/// It has become that, and has missed none.
pub(super) const RELAYS: u8 = 32;

/// One server's time as a node's primary. A connection keeps the one that it was opened under.
pub(crate) struct Primary {
    /// Or why none is known.
    pub(crate) address: Result<String, String>,
    flags: AtomicU8,
}

/// What a node's primaries have been.
#[derive(Default)]
pub(crate) struct Succession {
    pub(super) primary: Arc<Primary>,
    pub(super) role: SeenRole,
    /// The last few replication ids, the latest first.
    pub(super) histories: VecDeque<String>,
    /// What the log last said of its role and replicas.
    pub(super) logged: String,
    pub(super) switchover_at: Option<Instant>,
    pub(crate) failovers: u64,
    pub(crate) last_failover: Option<Failover>,
    /// When the last one came that may have lost writes.
    pub(crate) last_loss: Option<Instant>,
}

/// What new connections to a plain address have found.
#[derive(Clone, Copy, Default, PartialEq)]
pub(super) enum SeenRole {
    #[default]
    Unknown,
    Primary,
    /// Until then, connections wait for the name to lead to a primary again.
    Demoted {
        until: Instant,
    },
    /// It has never been seen as anything else, so it may be meant for reads.
    Replica,
}

#[derive(Clone)]
pub(crate) struct Failover {
    pub(crate) at: Instant,
    pub(crate) from: String,
    pub(crate) is_planned: bool,
    /// When a shared connection first reached the new primary.
    pub(crate) first_used_at: Option<Instant>,
}

/// Whether a new connection may be used.
pub(crate) enum Admission {
    Under(Arc<Primary>),
    /// It leads to the wrong server. Another may do better soon.
    Refused,
}

impl Primary {
    pub(super) fn new(address: Result<String, String>, flags: u8) -> Arc<Self> {
        Arc::new(Self { address, flags: flags.into() })
    }

    pub(super) fn set(&self, flags: u8, is_set: bool) {
        if is_set {
            self.flags.fetch_or(flags, Relaxed)
        } else {
            self.flags.fetch_and(!flags, Relaxed)
        };
    }

    #[inline]
    fn has(&self, flags: u8) -> bool {
        self.flags.load(Relaxed) & flags != 0
    }

    /// Requests wait, since whatever it accepted now could be lost.
    #[inline]
    pub(crate) fn is_suspended(&self) -> bool {
        self.has(PROMOTING | SWITCHING)
    }

    #[inline]
    pub(crate) fn has_ended(&self) -> bool {
        self.has(REPLACED | DEPOSED)
    }

    /// No success from it may be passed on.
    #[inline]
    pub(crate) fn is_deposed(&self) -> bool {
        self.has(DEPOSED)
    }

    /// Whether subscribers can go on listening to it, though it has ended.
    pub(crate) fn keeps_subscribers(&self) -> bool {
        self.has(MAY_RELAY)
    }

    pub(crate) fn relays(&self) -> bool {
        self.has(RELAYS)
    }
}

impl Default for Primary {
    fn default() -> Self {
        let unknown = "its Sentinels have not answered yet".to_owned();
        Self { address: Err(unknown), flags: PROMOTING.into() }
    }
}

impl Succession {
    pub(super) fn at(location: &str) -> Self {
        match Node::sentinel_name_in(location) {
            Some(_) => Self::default(),
            None => Self { primary: Primary::new(Ok(location.to_owned()), 0), ..Self::default() },
        }
    }

    /// Whether a plain address has been demoted so lately that its successor is worth waiting for.
    pub(crate) fn awaits_successor(&self, now: Instant) -> bool {
        matches!(self.role, SeenRole::Demoted { until } if now < until)
    }

    /// Whether a failover at this moment would be a switchover's doing.
    pub(crate) fn is_switching_over(&self, now: Instant) -> bool {
        self.switchover_at.is_some_and(|at| now < at + SWITCHOVER_TIME)
    }

    pub(crate) fn has_been_primary(&self) -> bool {
        self.role != SeenRole::Replica
    }
}
