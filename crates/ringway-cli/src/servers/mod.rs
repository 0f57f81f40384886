//! What the commands that contact servers share.

mod flags;
mod progress;
mod report;

pub use flags::{ChangeFlags, MoveFlags, NodeFlags, ask, parse_seconds};
pub use progress::Progress;
pub use report::{MoveReport, SizedKey, warn_of_abandoning};
use ringway::Topology;
use ringway_store::__internal::{Count, Setting};
use ringway_store::{ErrorKind, Options, StoredKey};

use crate::failure::{Failure, Result};

/// Hands the keys on a topology's servers to `consume`, which need not take them all.
pub fn scanned<T>(
    topology: &Topology,
    consume: impl FnOnce(&mut dyn Iterator<Item = StoredKey>) -> T,
) -> Result<T> {
    let progress = Progress::new();
    let (report, mut count) = (progress.reporter(), 0);
    let result = progress.during(|| {
        report("scanning", Count::default());
        let mut failure = None;
        let keys = ringway_store::scan(topology, &Options::default())?;
        let result = consume(&mut keys.map_while(|key| {
            count += 1;
            if count % 1000 == 0 {
                report("scanning", Count { keys: count, ..Count::default() });
            }
            key.map_err(|error| failure = Some(error)).ok()
        }));
        failure.map_or(Ok(result), Err)
    })?;
    if count == 0 {
        return Err(Failure::Failed(
            "the servers hold no keys; check `db`, `databases` and `key_prefix`, or leave out --scan".to_owned(),
        ));
    }
    Ok(result)
}

impl From<ringway_store::Error> for Failure {
    fn from(error: ringway_store::Error) -> Self {
        let message = error.worded(|setting| match setting {
            Setting::Abandon => "--abandon NAME",
            Setting::AllowBigKeys => "--allow-big-keys",
            Setting::AllowBlockedClients => "--allow-blocked-clients",
            Setting::AlreadyThere => "--already-there",
            Setting::Cache => "--cache",
            Setting::Copy => "--copy",
            Setting::IgnoreWriters => "--ignore-writers",
            Setting::KeepDestination => "--on-conflict keep-destination",
            Setting::KeepSource => "--on-conflict keep-source",
        });
        if error.kind() == ErrorKind::Invalid {
            Self::BadInput(message)
        } else {
            Self::Failed(message)
        }
    }
}
