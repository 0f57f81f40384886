//! Copies one batch of keys from their source to their destinations.

use std::time::Instant;

use ringway_backend::{Item, quoted_key};
use xxhash_rust::xxh3::xxh3_64_with_seed;

use crate::pool::Link;
use crate::spool::{Entry, keys_of};
use crate::{Error, ErrorKind, OnConflict, Result};

/// Stands for what a source held. Not its revision: memcached gives an item a new one when it
/// moves it to free a page.
pub(super) fn fingerprint(item: &Item) -> u64 {
    xxh3_64_with_seed(&item.payload, item.flags.into())
}

/// An item's deadline as an [`Entry`] holds it.
pub(super) fn deadline(item: &Item, start: Instant) -> u64 {
    item.deadline
        .map_or(0, |deadline| deadline.saturating_duration_since(start).as_millis() as u64 + 1)
}

/// Reads a batch, and returns the entries that are still there with their items.
pub(super) fn read(
    source: &mut Link,
    batch: &mut [Entry],
    start: Instant,
) -> Result<Vec<(Entry, Item)>> {
    let items = source.run(|connection| connection.export(&keys_of(batch)))?;
    let present = batch.iter_mut().zip(items).filter_map(|(entry, item)| {
        let item = item?;
        Some((
            Entry {
                seen: fingerprint(&item),
                deadline: deadline(&item, start),
                ..std::mem::take(entry)
            },
            item,
        ))
    });
    Ok(present.collect())
}

/// Stores copies that all have this destination, and notes which keys it held already.
pub(super) fn write(
    source: &mut Link,
    destination: &mut Link,
    copies: &mut [(Entry, Item)],
    on_conflict: OnConflict,
) -> Result {
    let stored = destination.run(|connection| connection.import(&items(copies.iter()), false))?;
    copies.iter_mut().zip(stored).for_each(|((entry, _), stored)| entry.was_there = !stored);
    let taken: Vec<_> = copies.iter().filter(|(entry, _)| entry.was_there).collect();
    if taken.is_empty() || on_conflict == OnConflict::KeepDestination {
        return Ok(());
    }
    if on_conflict == OnConflict::Stop {
        let keys: Vec<_> = taken.iter().map(|(entry, _)| entry.key.as_slice()).collect();
        for ((entry, item), there) in
            taken.iter().zip(destination.run(|connection| connection.export(&keys))?)
        {
            let is_identical = there
                .is_none_or(|there| (&there.payload, there.flags) == (&item.payload, item.flags));
            if !is_identical && !has_equal_content(source, destination, &entry.key)? {
                return Err(destination.host.blame(Error::new(ErrorKind::Conflict, format!(
                    "already holds a different value for {} than {:?}; say which wins with --on-conflict keep-source or keep-destination",
                    quoted_key(&entry.key), source.host.name
                ))));
            }
        }
    }
    // An equal value is replaced too. That gives it the source's expiry, and on memcached a new
    // revision, which a delete from an earlier run in the other direction will not match.
    destination.replace(&items(taken.into_iter()))
}

fn items<'a>(copies: impl Iterator<Item = &'a (Entry, Item)>) -> Vec<(&'a [u8], &'a Item)> {
    copies.map(|(entry, item)| (entry.key.as_slice(), item)).collect()
}

/// Whether two servers hold the same value, however each would serialize it.
pub(super) fn has_equal_content(a: &mut Link, b: &mut Link, key: &[u8]) -> Result<bool> {
    let digest = a.run(|connection| connection.digest(key))?;
    Ok(digest.is_some() && digest == b.run(|connection| connection.digest(key))?)
}
