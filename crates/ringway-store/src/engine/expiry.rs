//! One `expired` event for each key that expires during a move.
//!
//! Redis may notice a deadline long after it has passed, and the proxies pass on only the owner's
//! events. So a copied key that is due before the switch is touched at its source, which makes that
//! say so, and its copy is deleted, which keeps the destination from saying so again.

use std::collections::BTreeSet;
use std::ops::RangeInclusive;

use ringway_backend::{Db, EventFlags, Key, Protocol, lock};

use super::Run;
use crate::spool::{Entry, Position, db_of, keys_of};
use crate::{Result, parallel};

/// Deadlines further off than this many milliseconds stay on disk.
const LOOKAHEAD: i64 = 30_000;

/// Those of one source's copied keys.
pub(super) struct Deadlines {
    /// Each deadline, with its key and that key's destination.
    pending: BTreeSet<(i64, Db, Key, usize)>,
    /// All up to this time are pending or dealt with, as far as the list of copies has been read.
    until: i64,
    read: Position,
}

impl Run {
    /// Does the long part: it goes through all the copies. The events' settings must have been read.
    pub(crate) fn watch_deadlines(&self) -> Result {
        let watched = self.on_each(|place| {
            let server = &self.servers[place];
            let is_wanted = self.job.protocol() == Protocol::Redis
                && self.job.is_source(place)
                && lock(&server.event_flags).as_ref().is_none_or(EventFlags::sends_expired);
            let mut deadlines = lock(&server.deadlines);
            if !is_wanted {
                *deadlines = None;
                return Ok(());
            }
            let deadlines = deadlines.get_or_insert_with(|| Deadlines {
                pending: BTreeSet::new(),
                until: i64::MIN,
                read: server.copied.end(),
            });
            self.follow_copies(place, deadlines)?;
            self.look_ahead(place, deadlines)
        });
        watched.map(drop)
    }

    /// Deals with the keys that have become due since the last call.
    pub(crate) fn touch_expired(&self) -> Result {
        let is_watched = |place: &usize| lock(&self.servers[*place].deadlines).is_some();
        let sources: Vec<_> = (0..self.servers.len()).filter(is_watched).collect();
        let touched = parallel::try_map(&sources, |_, &place| {
            let Some(deadlines) = &mut *lock(&self.servers[place].deadlines) else { return Ok(()) };
            self.follow_copies(place, deadlines)?;
            if deadlines.until < self.now_at(place) {
                self.look_ahead(place, deadlines)?;
            }
            self.touch_due(place, deadlines)
        });
        touched.map(drop)
    }

    fn follow_copies(&self, place: usize, deadlines: &mut Deadlines) -> Result {
        loop {
            let batch = self.copied(place).read(&mut deadlines.read, self.batch_size)?;
            if batch.is_empty() {
                return Ok(());
            }
            deadlines.note(batch, &(i64::MIN..=deadlines.until));
        }
    }

    fn look_ahead(&self, place: usize, deadlines: &mut Deadlines) -> Result {
        let further = deadlines.until + 1..=self.now_at(place) + LOOKAHEAD;
        for batch in self.copied(place).batches(self.batch_size) {
            self.job.check_interrupted()?;
            deadlines.note(batch?, &further);
            if deadlines.due(self.now_at(place)).nth(self.batch_size).is_some() {
                self.touch_due(place, deadlines)?;
            }
        }
        deadlines.until = deadlines.until.max(*further.end());
        self.touch_due(place, deadlines)
    }

    fn touch_due(&self, place: usize, deadlines: &mut Deadlines) -> Result {
        let now = self.now_at(place);
        let mut due: Vec<_> =
            deadlines.due(now).map(|(_, db, key, to)| Entry::new(*db, key.clone(), *to)).collect();
        due.sort_by_key(|entry| (entry.db, entry.to));
        let mut gone = BTreeSet::new();
        let groups = due.chunk_by(|a, b| (a.db, a.to) == (b.db, b.to));
        for batch in groups.flat_map(|group| group.chunks(self.batch_size)) {
            let (db, keys) = (db_of(batch), keys_of(batch));
            let absent = keys.iter().zip(self.contains(place, db, &keys)?).filter(|it| !it.1);
            let absent: Vec<_> = absent.map(|(key, _)| *key).collect();
            self.links.to(batch[0].to).delete(db, &absent)?;
            gone.extend(absent.into_iter().map(|key| (db, key)));
        }
        // One that is still there has a new deadline, or else the server's clock is a little behind.
        let surely_past = now - self.job.deadline_slack();
        let is_done = |(deadline, db, key, _): &(i64, Db, Key, usize)| {
            *deadline < surely_past || gone.contains(&(*db, &key[..]))
        };
        deadlines.pending.extract_if(..after(now), is_done).for_each(drop);
        Ok(())
    }

    fn now_at(&self, place: usize) -> i64 {
        self.job.fleet.hosts[place].server.now()
    }
}

impl Deadlines {
    fn note(&mut self, batch: Vec<Entry>, times: &RangeInclusive<i64>) {
        for Entry { db, key, to, seen, .. } in batch {
            let deadline = seen.and_then(|it| it.deadline).filter(|it| times.contains(it));
            self.pending.extend(deadline.map(|deadline| (deadline, db, key, to)));
        }
    }

    fn due(&self, now: i64) -> impl Iterator<Item = &(i64, Db, Key, usize)> {
        self.pending.range(..after(now))
    }
}

/// Sorts after all that are due by then, and before the rest.
fn after(time: i64) -> (i64, Db, Key, usize) {
    (time + 1, 0, Key::new(), 0)
}
