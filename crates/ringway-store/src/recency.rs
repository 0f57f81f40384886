//! Whether strays are in use. A script that makes up key names leaves live data on the wrong node.

use ringway_backend::{Db, Protocol};

use crate::Result;
use crate::link::Link;

const AN_HOUR: u64 = 3600;

/// How many strays were read or written lately.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Recency {
    recent: u64,
    /// Those whose server keeps no idle times, or will not tell them.
    untold: u64,
}

impl Recency {
    /// Asks about these strays, without touching them.
    pub(crate) fn add(&mut self, link: &mut Link, db: Db, strays: &[&[u8]]) -> Result {
        if strays.is_empty() {
            return Ok(());
        }
        // A server that has declined once would log a denial for every other key too.
        let idle =
            if self.untold > 0 { None } else { link.run_in(db, |it| it.idle_seconds(strays))? };
        match idle {
            Some(idle) => self.recent += idle.iter().filter(|&&it| it < AN_HOUR).count() as u64,
            None => self.untold += strays.len() as u64,
        }
        Ok(())
    }

    pub(crate) fn total(all: impl Iterator<Item = Self>) -> Self {
        all.fold(Self::default(), |sum, one| Self {
            recent: sum.recent + one.recent,
            untold: sum.untold + one.untold,
        })
    }

    /// `None` unless every server told.
    pub(crate) fn count(self) -> Option<u64> {
        (self.untold == 0).then_some(self.recent)
    }

    /// What to know before deleting strays, without its last full stop.
    pub(crate) fn caution(self, protocol: Protocol, topology: &str) -> String {
        let recent = match self.recent {
            0 => "none was".to_owned(),
            1 => "1 was".to_owned(),
            count => format!("{count} were"),
        };
        let untold = "under an LFU policy or without permission for OBJECT IDLETIME";
        let evidence = match (self.recent, self.untold) {
            (_, 0) => format!("{recent} read or written in the last hour"),
            (0, _) => {
                format!("a server does not say when they were last used, which happens {untold}")
            }
            (_, _) => format!("at least {recent} read or written in the last hour"),
        };
        match protocol {
            Protocol::Redis => format!(
                "strays may be in use, for example by a script that builds key names: {evidence}. \
                 Run `ringway advise {topology}` first, which proposes the groups that such keys \
                 need"
            ),
            _ => {
                format!("strays may be in use by a client that places keys differently: {evidence}")
            }
        }
    }
}
