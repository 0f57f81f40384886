//! Hears from the sources themselves which moving keys are written, even past the proxies.
//!
//! What is not read piles up in the server's memory. So a feed is opened only where keys leave,
//! and is read all the time, whatever else the move is doing.

use std::collections::HashSet;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringway_backend::{Error as Fault, Feed, Key, is_reserved, lock};

use super::{Job, Run};
use crate::{Error, Result, parallel};

const READ_EVERY: Duration = Duration::from_millis(10);
const MOST_BYTES: usize = 32 << 20;
/// Roughly what a set spends on each key.
const KEY_OVERHEAD: usize = 64;

pub(super) struct Listener {
    job: Arc<Job>,
    place: usize,
    heard: Mutex<Heard>,
}

struct Heard {
    feed: Box<dyn Feed>,
    keys: HashSet<Key>,
    bytes: usize,
    is_whole: bool,
}

impl Run {
    /// Starts afresh, if the host is a source that can report writes.
    pub(crate) fn listen(&self, place: usize) -> Result {
        self.stop_listening(place);
        if !self.job.is_source(place) {
            return Ok(());
        }
        let started = self.links.to(place).run(|connection| {
            match connection.tracking().map(|it| it.start_feed(self.job.new.prefix())).transpose() {
                Err(Fault::Denied(_) | Fault::Refused(_)) => {
                    self.job.warn(place, "refuses CLIENT TRACKING or SUBSCRIBE, for lack of permission or memory, so writes that bypass the proxy are not detected");
                    Ok(None)
                }
                started => started,
            }
        })?;
        let Some(feed) = started else { return Ok(()) };
        let heard = Mutex::new(Heard { feed, keys: HashSet::new(), bytes: 0, is_whole: true });
        let listener = Arc::new(Listener { job: Arc::clone(&self.job), place, heard });
        // A failure lasts, so the next complete read meets it.
        parallel::repeat_while_alive(&listener, READ_EVERY, |it| {
            drop(it.read(&mut lock(&it.heard), false))
        })?;
        *lock(&self.servers[place].feed) = Some(listener);
        Ok(())
    }

    pub(super) fn stop_listening(&self, place: usize) {
        *lock(&self.servers[place].feed) = None;
    }

    pub(crate) fn is_listening(&self, place: usize) -> bool {
        lock(&self.servers[place].feed).is_some()
    }

    /// One of the written keys, if they have been too many to keep.
    pub(super) fn key_of_overflowed_feed(&self, place: usize) -> Option<Key> {
        let listener = lock(&self.servers[place].feed).clone()?;
        let heard = lock(&listener.heard);
        heard.keys.iter().next().filter(|_| heard.bytes > MOST_BYTES).cloned()
    }

    /// The keys that have been written since the last call and belong elsewhere, or `None` if some
    /// were missed. Expiry and other databases are reported too.
    pub(crate) fn written_keys(&self, place: usize) -> Result<Option<HashSet<Key>>> {
        let Some(listener) = lock(&self.servers[place].feed).clone() else {
            return Ok(Some(HashSet::new()));
        };
        let mut heard = lock(&listener.heard);
        match listener.read(&mut heard, true) {
            Ok(()) if heard.is_whole => {
                heard.bytes = 0;
                Ok(Some(std::mem::take(&mut heard.keys)))
            }
            Ok(()) | Err(Fault::Closed(_)) => self.listen(place).map(|()| None),
            Err(fault) => Err(self.blame(place, Error::from_backend(fault))),
        }
    }
}

impl Listener {
    fn read(&self, heard: &mut Heard, is_complete: bool) -> Result<(), Fault> {
        let mut keys = Vec::new();
        heard.is_whole &= heard.feed.read(is_complete, &mut keys)?;
        keys.retain(|key| !is_reserved(key));
        for (key, owners) in self.job.with_owners(keys) {
            let bytes = key.len() + KEY_OVERHEAD;
            if heard.is_whole && owners.leaves(self.place) && heard.keys.insert(key) {
                heard.bytes += bytes;
                heard.is_whole = heard.bytes <= MOST_BYTES;
            }
        }
        Ok(())
    }
}
