use std::fmt;
use std::num::{NonZeroU32, NonZeroU64};
use std::sync::Arc;
use std::time::Duration;

use crate::Step;
use crate::progress::Count;

type Progress = dyn Fn(Step, Count) + Send + Sync;
type Waiting = dyn Fn(Option<&str>) + Send + Sync;

/// How a [`Store`](crate::Store), a [`Migration`](crate::Migration) or an [`Audit`](crate::Audit)
/// goes about its work. Each ignores those that are marked for another.
///
/// ```
/// let options = ringway_store::Options::default().timeout(std::time::Duration::from_secs(2));
/// ```
#[derive(Clone)]
#[must_use]
pub struct Options {
    pub(crate) timeout: Duration,
    pub(crate) in_memory: bool,
    pub(crate) rate: Option<NonZeroU32>,
    pub(crate) byte_rate: Option<NonZeroU64>,
    pub(crate) on_conflict: OnConflict,
    pub(crate) allow_big_keys: bool,
    pub(crate) allow_blocked_clients: bool,
    pub(crate) cache: bool,
    pub(crate) ignore_writers: bool,
    pub(crate) copy_only: bool,
    pub(crate) may_sample: bool,
    pub(crate) abandoned: Vec<String>,
    pub(crate) already_there: Option<bool>,
    pub(crate) labels: [String; 2],
    pub(crate) progress: Arc<Progress>,
    pub(crate) waiting: Arc<Waiting>,
}

/// What a move does when a destination already holds a different value.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub enum OnConflict {
    /// Stop, and name the key.
    #[default]
    Stop,
    /// Replace the destination's value.
    KeepSource,
    /// Give up the source's value.
    KeepDestination,
}

impl Default for Options {
    fn default() -> Self {
        Self {
            timeout: Duration::from_secs(10),
            in_memory: false,
            rate: None,
            byte_rate: None,
            on_conflict: OnConflict::Stop,
            allow_big_keys: false,
            allow_blocked_clients: false,
            cache: false,
            ignore_writers: false,
            copy_only: false,
            may_sample: false,
            abandoned: Vec::new(),
            already_there: None,
            labels: ["OLD", "NEW"].map(str::to_owned),
            progress: Arc::new(|_, _| {}),
            waiting: Arc::new(|_| {}),
        }
    }
}

impl Options {
    /// Sets the longest wait for a connection, or for a server to go on with a reply: 10 s by default.
    pub fn timeout(self, timeout: Duration) -> Self {
        Self { timeout, ..self }
    }

    /// For a store: keeps the values in this process, whatever servers the topology names.
    #[doc(hidden)] // For the Python package. Any release may change it.
    pub fn in_memory(self, in_memory: bool) -> Self {
        Self { in_memory, ..self }
    }

    /// Copies at most this many keys a second, over all nodes together.
    pub fn rate(self, rate: Option<NonZeroU32>) -> Self {
        Self { rate, ..self }
    }

    /// Copies at most this many bytes a second, over all nodes together. A key counts for as much
    /// memory as it takes on its source.
    pub fn byte_rate(self, byte_rate: Option<NonZeroU64>) -> Self {
        Self { byte_rate, ..self }
    }

    /// Sets which value wins when a destination already holds a different one.
    pub fn on_conflict(self, on_conflict: OnConflict) -> Self {
        Self { on_conflict, ..self }
    }

    /// Moves a Redis key of over 8 MiB even if it cannot go in pieces, as one of a module's type
    /// cannot. It then blocks both its servers while it is copied.
    pub fn allow_big_keys(self, allow_big_keys: bool) -> Self {
        Self { allow_big_keys, ..self }
    }

    /// Moves keys although clients wait on the servers directly, in `BLPOP` or its like. Those whose
    /// keys move go on waiting where nothing will come.
    pub fn allow_blocked_clients(self, allow_blocked_clients: bool) -> Self {
        Self { allow_blocked_clients, ..self }
    }

    /// Treats the data as a cache: a move goes on although keys are evicted to make room, and
    /// leaves out those that are too large for their new owner.
    pub fn cache(self, cache: bool) -> Self {
        Self { cache, ..self }
    }

    /// For a migration: goes on although the servers take writes, as when they serve another pool
    /// too. A moving key that is seen to change still stops it.
    pub fn ignore_writers(self, ignore_writers: bool) -> Self {
        Self { ignore_writers, ..self }
    }

    /// For a migration: deletes nothing.
    pub fn copy_only(self, copy_only: bool) -> Self {
        Self { copy_only, ..self }
    }

    /// For a move under traffic whose plan nobody will read first.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn may_sample(self, may_sample: bool) -> Self {
        Self { may_sample, ..self }
    }

    /// For a migration or an audit: leaves a dead node out. A migration gives up its keys.
    pub fn abandon(mut self, name: impl Into<String>) -> Self {
        self.abandoned.push(name.into());
        self
    }

    pub(crate) fn abandons(&self, host: &crate::pool::Host) -> bool {
        self.abandoned.iter().any(|name| *name == *host.name)
    }

    /// For a migration in which a node keeps its name on another server: says whether its keys
    /// are there already, as after a failover, or must be copied.
    pub fn already_there(self, already_there: Option<bool>) -> Self {
        Self { already_there, ..self }
    }

    /// For a migration: says what to call the two topologies, such as by their files, when telling
    /// someone how to finish it.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn labels(self, old: impl Into<String>, new: impl Into<String>) -> Self {
        Self { labels: [old.into(), new.into()], ..self }
    }

    /// Calls `progress`, from any thread, with the step, its keys so far, and its total if known.
    pub fn progress(
        self,
        progress: impl Fn(Step, u64, Option<u64>) + Send + Sync + 'static,
    ) -> Self {
        self.counting(move |step, count| progress(step, count.keys, count.total_keys))
    }

    /// The same, with bytes too.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn counting(self, progress: impl Fn(Step, Count) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Calls `waiting` with words for whatever a move waits for, and with `None` once it goes on.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn waiting(self, waiting: impl Fn(Option<&str>) + Send + Sync + 'static) -> Self {
        Self { waiting: Arc::new(waiting), ..self }
    }
}

impl fmt::Debug for Options {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Options").field("timeout", &self.timeout).finish_non_exhaustive()
    }
}
