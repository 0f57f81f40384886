//! The checker: all that clients were told, against one plain map.

use std::cell::{Cell, RefCell};
use std::time::Duration;

use super::executor::now;
use super::servers::{KEYS, Value};

#[derive(Clone, Copy, Debug)]
pub(super) enum Access {
    Read(Value),
    Write(Value),
    /// A look that no client has had. A move may yet save what a failover seemed to have lost.
    Glimpse(Value),
    /// On this earlier primary of this node. It counts for nothing.
    OnDeposed(usize, usize),
}

/// Accesses in the order in which servers carried them out, whichever server it was.
#[derive(Default)]
pub(super) struct History {
    entries: RefCell<Vec<Entry>>,
    /// The places of a read under `WATCH`, and of the write that `EXEC` then made.
    watched: RefCell<Vec<(usize, usize)>>,
    first_breach: RefCell<Option<String>>,
    pub(super) requests: Cell<usize>,
    pub(super) answers: Cell<usize>,
}

struct Entry {
    at: Duration,
    key: usize,
    access: Access,
    is_answered: bool,
}

impl History {
    /// Returns the entry's place, for when its client is answered.
    pub(super) fn note(&self, key: usize, access: Access) -> usize {
        let mut entries = self.entries.borrow_mut();
        entries.push(Entry { at: now(), key, access, is_answered: false });
        entries.len() - 1
    }

    pub(super) fn note_answered(&self, place: usize) {
        self.entries.borrow_mut()[place].is_answered = true;
    }

    pub(super) fn access(&self, place: usize) -> Access {
        self.entries.borrow()[place].access
    }

    pub(super) fn is_answered(&self, place: usize) -> bool {
        self.entries.borrow()[place].is_answered
    }

    pub(super) fn note_watched(&self, read: usize, write: usize) {
        self.watched.borrow_mut().push((read, write));
    }

    /// For what is wrong whether or not a client sees it.
    pub(super) fn note_breach(&self, words: String) {
        trace!("WRONG: {words}");
        self.first_breach.borrow_mut().get_or_insert(format!("at {:.6?}, {words}", now()));
    }

    pub(super) fn check(&self) -> Result<(), String> {
        // A write that was never answered may or may not count, until a read tells.
        let mut map = vec![vec![None]; KEYS];
        for &Entry { at, key, access, is_answered } in self.entries.borrow().iter() {
            match (access, is_answered) {
                (Access::Read(value) | Access::Glimpse(value), true)
                    if !map[key].contains(&value) =>
                {
                    let right = &map[key];
                    return Err(format!("at {at:.6?}, k{key} was {value:?}, not one of {right:?}"));
                }
                (Access::Read(value) | Access::Write(value), true) => map[key] = vec![value],
                (Access::Write(value), false) => map[key].push(value),
                (Access::Read(_), false) | (Access::Glimpse(_) | Access::OnDeposed(..), _) => {}
            }
        }
        self.check_watches()?;
        self.first_breach.take().map_or(Ok(()), Err)
    }

    fn check_watches(&self) -> Result<(), String> {
        let entries = self.entries.borrow();
        for &(read, write) in self.watched.borrow().iter() {
            let Entry { at, key, .. } = entries[write];
            let is_update = |it: &&Entry| {
                it.key == key && it.is_answered && matches!(it.access, Access::Write(_))
            };
            if let Some(Entry { at: then, .. }) = entries[read..write].iter().find(is_update) {
                return Err(format!("at {at:.6?}, EXEC lost the update of k{key} at {then:.6?}"));
            }
        }
        Ok(())
    }
}
