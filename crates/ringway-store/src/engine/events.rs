//! Subscribers to keyspace events should get from a key's new owner what they got from its old one.

use std::collections::BTreeMap;

use ringway_backend::{EventFlags, SEAL_CHANNEL, lock};

use super::{Run, Writers};
use crate::{Error, Result};

impl Run {
    /// Reads the servers' settings afresh. With writers stopped nobody loses an event yet, so a
    /// destination that sends fewer gets only a warning.
    pub(crate) fn check_events(&self) -> Result {
        let flags = self.links.on_each(|place, link| {
            let flags = link.run(|it| it.notifying().map_or(Ok(None), |it| it.event_flags()))?;
            lock(&self.servers[place].event_flags).clone_from(&flags);
            Ok(flags)
        })?;
        let mut wanted = BTreeMap::<_, EventFlags>::new();
        for (from, to) in self.job.flows() {
            if let Some(sent) = flags[from].as_ref().filter(|it| it.sends_any()) {
                wanted.entry(to).and_modify(|it| *it = it.union(sent)).or_insert(sent.clone());
            }
        }
        for (to, wanted) in wanted {
            let Some(own) = &flags[to] else {
                self.job.warn(to, format!(
                    "does not allow CONFIG GET, and takes keys from nodes that send keyspace events; \
                     make sure that its notify-keyspace-events has {wanted}"
                ));
                continue;
            };
            let words = format!(
                "would send fewer keyspace events than the nodes whose keys it takes; \
                 run `CONFIG SET notify-keyspace-events '{}'` on it, and keep that in its configuration",
                own.union(&wanted)
            );
            match self.job.writers {
                _ if own.covers(&wanted) => {}
                Writers::Stopped => self.job.warn(to, words),
                Writers::Proxied => return Err(self.blame(to, Error::failed(words))),
            }
        }
        Ok(())
    }

    /// The proxies cannot tell where, among this server's events, the switch came.
    pub(super) fn note_refused_barrier(&self, place: usize) {
        if lock(&self.servers[place].event_flags).as_ref().is_some_and(EventFlags::sends_any) {
            self.job.warn(place, format!(
                "does not allow PUBLISH to {SEAL_CHANNEL}, so keyspace events near the switch may be \
                 lost or repeated; allow the user that command and that channel"
            ));
        }
    }
}
