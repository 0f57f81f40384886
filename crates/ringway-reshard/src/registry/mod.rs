//! Where a pool's record is kept: a lone proxy's state file, or etcd.

pub(crate) mod etcd;
mod lone_proxy;
mod state_file;

pub use lone_proxy::LoneProxy;
pub use state_file::{StateFile, StateOfPool};

use crate::{Record, Result, Snapshot};

pub trait Registry: Send + Sync {
    fn read(&self) -> Result<Snapshot>;

    /// What the proxies serve, if the record has gone backwards and so cannot be read.
    fn topology_in_alarm(&self) -> Option<String> {
        None
    }

    /// Stores `after` only if the record still has the revision of `before`, and says whether it did.
    /// The member `leaver` goes in the same step.
    fn swap(&self, before: &Record, after: &Record, leaver: Option<&str>) -> Result<bool>;
}
