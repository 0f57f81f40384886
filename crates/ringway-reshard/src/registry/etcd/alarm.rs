//! What a proxy leaves in etcd when it sees the record go backwards. It is a stored format.

use serde::{Deserialize, Serialize};

use super::Entries;
use crate::{Error, Record};

#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Alarm {
    pub(super) message: String,
    /// Of the record that the proxy had reached.
    id: String,
    epoch: u64,
    pub(super) topology: String,
}

impl Alarm {
    pub(super) fn new(pool: &str, member: &str, known: &Record) -> Self {
        let message = format!(
            "the record of pool {pool:?} has gone backwards, as after restoring etcd from a backup. Proxy {member} had \
             reached epoch {}, and keeps to that. Save its topology with `ringway reshard --status --write FILE`, stop \
             every proxy, delete the keys under /ringway/{pool}/ in etcd, and start them with that file",
            known.epoch
        );
        Self {
            message,
            id: known.id.clone(),
            epoch: known.epoch,
            topology: known.serving().to_owned(),
        }
    }

    pub(super) fn among(entries: &Entries) -> Option<Self> {
        serde_json::from_slice(entries.get("alarm")?).ok()
    }

    pub(super) fn is_later_than(&self, other: &Self) -> bool {
        self.id == other.id && self.epoch > other.epoch
    }

    /// Whether a proxy that routes by `record` would send keys to servers that no longer own them.
    pub(super) fn outdates(&self, record: &Record) -> bool {
        self.topology != record.serving() && (self.id != record.id || self.epoch > record.epoch)
    }

    pub(super) fn error(&self) -> Error {
        Error::Failed(self.message.replace(char::is_control, " "))
    }
}
