//! Confirms that one batch of keys can be deleted from their source.

use std::time::{Duration, Instant};

use ringway_backend::quoted_key;

use super::Links;
use super::copy::{deadline, fingerprint, has_equal_content};
use crate::pool::Link;
use crate::spool::{Entry, keys_of};
use crate::{Error, Result};

/// How far two readings of one deadline may differ. memcached's clock ticks in whole seconds.
const CLOCK_SLACK: Duration = Duration::from_secs(3);

/// Returns the keys, with their revisions, that are as they were copied and whose copies exist.
///
/// A key that has expired needs no deleting. Any other key is an error, except that
/// `is_cache` lets a copy be missing.
pub(super) fn confirmed<'a>(
    source: &mut Link,
    destinations: &mut Links,
    batch: &'a [Entry],
    start: Instant,
    is_cache: bool,
) -> Result<Vec<(&'a [u8], u64)>> {
    let asked = Instant::now();
    let mut items = source.run(|connection| connection.export(&keys_of(batch)))?.into_iter();
    let mut confirmed = Vec::new();
    for group in batch.chunk_by(|a, b| a.to == b.to) {
        let destination = destinations.to(group[0].to)?;
        let copies = destination.run(|connection| connection.contains(&keys_of(group)))?;
        for ((entry, has_copy), item) in group.iter().zip(copies).zip(&mut items) {
            let key = || quoted_key(&entry.key);
            let slack = CLOCK_SLACK + asked.elapsed();
            let Some(item) = item else {
                let was_due = entry.deadline != 0
                    && u128::from(entry.deadline) <= (start.elapsed() + slack).as_millis();
                // A key that a scan met twice is gone the second time, and its copy was there.
                if was_due || entry.was_there || is_cache || !has_copy {
                    continue;
                }
                return Err(source.host.blame(Error::failed(format!(
                    "no longer has {}, which was copied, so writers are still active or it evicts; \
                     if that key was deleted, delete it on {:?} too",
                    key(),
                    destination.host.name
                ))));
            };
            let now = deadline(&item, start);
            let kept_expiry = (now == 0) == (entry.deadline == 0)
                && u128::from(now.abs_diff(entry.deadline)) <= slack.as_millis();
            let is_expiring =
                kept_expiry && item.deadline.is_some_and(|deadline| deadline < asked + slack);
            if !has_copy && !is_expiring && !is_cache {
                return Err(destination.host.blame(Error::failed(format!(
                    "has lost its copy of {}, so the source is kept",
                    key()
                ))));
            }
            // A reader can make Redis reorder a hash table, which changes its payload.
            let kept_value = fingerprint(&item) == entry.seen
                || has_equal_content(source, destination, &entry.key)?;
            if !kept_value || !kept_expiry {
                return Err(source.host.blame(Error::failed(format!(
                    "took a write to {} after it was copied, so writers are still active; stop them, and run again with --on-conflict keep-source",
                    key()
                ))));
            }
            confirmed.push((entry.key.as_slice(), item.revision));
        }
    }
    Ok(confirmed)
}

/// How many of `keys` the source holds and is not about to expire.
pub(super) fn lasting(source: &mut Link, keys: &[&[u8]]) -> Result<u64> {
    let items = source.run(|connection| connection.export(keys))?;
    let soon = Instant::now() + CLOCK_SLACK;
    Ok(items
        .iter()
        .flatten()
        .filter(|item| item.deadline.is_none_or(|deadline| deadline > soon))
        .count() as u64)
}
