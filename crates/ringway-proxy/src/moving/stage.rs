//! What the pool's record means for requests.

use std::sync::{Arc, Mutex};

use ringway::Placement;
use ringway_backend::Key;
use ringway_reshard::{Fate, Gate, Journal, Lease};

use crate::lock;

/// A link keeps it until some request has ended: by its reply, or by its connection's confirmed end.
pub(crate) type Mark = Arc<dyn Send + Sync>;

/// Part of a view. The default is that of a pool with no record.
#[derive(Clone, Default)]
pub(crate) struct Stage {
    pub(crate) epoch: u64,
    /// From a move's first copy to its last deletion.
    pub(crate) is_moving: bool,
    /// Until the commit.
    pub(crate) movement: Option<Movement>,
    /// What the nodes call this proxy's connections, so that a copier can kill them.
    pub(crate) connection_name: Option<Arc<str>>,
    /// With etcd, a connection is used only if this still ran once it was named.
    pub(crate) lease: Option<Arc<Lease>>,
}

#[derive(Clone)]
pub(crate) struct Movement {
    pub(crate) gate: Gate,
    pub(crate) next: Placement,
    pub(super) fates: Arc<[Fate]>,
    pub(crate) journal: Arc<Mutex<Journal>>,
}

/// A request that a hold must wait for. What it writes is noted when it ends, however it ends.
pub(crate) struct Flight {
    pub(crate) journal: Arc<Mutex<Journal>>,
    pub(crate) written: Vec<Key>,
    pub(crate) changes_functions: bool,
}

impl Stage {
    pub(crate) fn is_abandoned(&self, node: usize) -> bool {
        self.movement.as_ref().is_some_and(|it| it.fates.get(node) == Some(&Fate::Abandoned))
    }
}

impl Movement {
    /// Whether a key of this node is to be copied to another server.
    pub(crate) fn moves(&self, node: usize, key: &[u8]) -> bool {
        match self.fates[node] {
            Fate::Becomes(next) => crate::view::owner_in(&self.next, key) != Some(next),
            Fate::Leaves => true,
            Fate::Abandoned => false,
        }
    }
}

impl Drop for Flight {
    fn drop(&mut self) {
        if !self.written.is_empty() || self.changes_functions {
            let mut journal = lock(&self.journal);
            self.written.drain(..).for_each(|key| journal.note(key));
            journal.changed_functions |= self.changes_functions;
        }
    }
}
