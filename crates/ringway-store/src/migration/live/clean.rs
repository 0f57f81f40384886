//! Deletes what is left on the wrong side: the sources after a commit, the copies after an abort.

use std::collections::{HashMap, HashSet};

use ringway_backend::{Key, lock, quoted_key};

use super::{LiveMove, Owners};
use crate::migration::Counter;
use crate::migration::copy::fingerprint;
use crate::pool::slices;
use crate::spool::keys_of;
use crate::{Error, Result, Step, parallel};

const KEYS_A_BATCH: usize = 256;
const BATCHES_A_CHECK: usize = 32;
const MAX_SUSPECTS: usize = 500_000;

impl LiveMove {
    /// For a run that did not copy: lists whatever is not on its new owner, to be cleaned.
    pub fn find_leftovers(&self) -> Result {
        parallel::try_map(&self.stations, |place, _| {
            self.listen(place, &mut self.link(place))?;
            self.scan_host(
                place,
                |owners| owners.is_leftover(place),
                |keys, _| {
                    lock(&self.sealed).extend(self.owners(&keys).filter_map(|owners| owners.new));
                    for batch in slices(&keys).chunks(KEYS_A_BATCH) {
                        self.portions(place, batch)?
                            .into_iter()
                            .try_for_each(|keys| self.read(place, keys).map(drop))?;
                    }
                    Ok(())
                },
            )
        })?;
        Ok(())
    }

    /// Deletes the sources, and returns how many. It succeeds only if a fresh scan finds no stray.
    pub fn clean(&self) -> Result<u64> {
        self.check_seals()?;
        let total = self.stations.iter().map(|station| lock(&station.copied).len()).sum();
        let counter = Counter::new(&self.job().options, Step::Cleaning, Some(total));
        let deleted =
            parallel::try_map(&self.stations, |place, _| self.clean_host(place, &counter))?;

        let expected = Some(self.migration.keys()).filter(|&keys| keys > 0);
        let counter = Counter::new(&self.job().options, Step::Verifying, expected);
        parallel::try_map(&self.stations, |place, _| {
            self.scan_host(
                place,
                |owners| owners.is_leftover(place),
                |strays, scanned| {
                    counter.advance(scanned);
                    strays
                        .first()
                        .map_or(Ok(()), |key| Err(self.written_past_the_proxy(place, key)))
                },
            )
        })?;
        if self.job().fleet.of_new.contains(&None) {
            self.warn(Error::failed(
                "keys whose new owner is abandoned were left on their old owners, as strays that may be stale; save those that you want",
            ));
        }
        Ok(deleted.iter().sum())
    }

    fn clean_host(&self, place: usize, counter: &Counter) -> Result<u64> {
        let (mut suspects, mut deleted, mut batches) = (HashSet::new(), 0, 0);
        self.note_suspects(place, &[], &mut suspects)?;
        lock(&self.stations[place].copied).read(KEYS_A_BATCH, |batch| {
            self.check_interrupted()?;
            batches += 1;
            if batches % BATCHES_A_CHECK == 0 {
                self.check_seals()?;
            }
            let mut keys = keys_of(batch);
            keys.retain(|&key| !suspects.contains(key));
            deleted += self.delete(place, &keys)?;
            counter.advance(batch.len());
            self.note_suspects(place, &keys, &mut suspects)
        })?;
        Ok(deleted + self.judge(place, suspects)?)
    }

    /// Adds the moving keys that the server reports as written.
    fn note_suspects(
        &self,
        place: usize,
        just_deleted: &[&[u8]],
        suspects: &mut HashSet<Key>,
    ) -> Result {
        let host = &self.job().fleet.hosts[place];
        let written = self.written_on(place, &mut self.link(place))?;
        if written
            .as_ref()
            .is_none_or(|keys| keys.iter().any(|key| just_deleted.contains(&&key[..])))
        {
            self.warn(host.blame(Error::failed(
                "reported changes just as its moved keys were deleted; if those were writes past the proxy, they are lost",
            )));
        }
        suspects.extend(self.only(written.unwrap_or_default(), |owners| owners.is_leftover(place)));
        match suspects.iter().next() {
            Some(key) if suspects.len() > MAX_SUSPECTS => {
                Err(self.written_past_the_proxy(place, key))
            }
            _ => Ok(()),
        }
    }

    /// Expiry and other databases are reported too, so only a changed value proves a writer.
    fn judge(&self, place: usize, suspects: HashSet<Key>) -> Result<u64> {
        if suspects.is_empty() {
            return Ok(0);
        }
        let mut seen = HashMap::new();
        lock(&self.stations[place].copied).read(KEYS_A_BATCH, |batch| {
            seen.extend(batch.iter().filter_map(|it| Some((&suspects.get(&it.key)?[..], it.seen))));
            Ok(())
        })?;
        let (suspects, mut deleted): (Vec<_>, _) =
            (suspects.iter().map(Vec::as_slice).collect(), 0);
        for batch in suspects.chunks(KEYS_A_BATCH) {
            for keys in self.portions(place, batch)? {
                let items = self.link(place).run(|connection| connection.export(keys))?;
                let mut present =
                    keys.iter().zip(items).filter_map(|(key, item)| Some((key, item?)));
                if let Some((key, _)) =
                    present.find(|(key, item)| seen.get(*key) != Some(&fingerprint(item)))
                {
                    return Err(self.written_past_the_proxy(place, key));
                }
                deleted += self.delete(place, keys)?;
            }
        }
        Ok(deleted)
    }

    fn written_past_the_proxy(&self, place: usize, key: &[u8]) -> Error {
        self.job().fleet.hosts[place].blame(Error::failed(format!(
            "took a write to {}, which it no longer owns, so someone still writes there past the proxy; \
             stop that writer and save what it wrote, since the next run deletes it",
            quoted_key(key)
        )))
    }

    /// Deletes each key that is on its new owner and not its old one, and returns how many.
    pub fn delete_copies(&self) -> Result<u64> {
        let counter = Counter::new(&self.job().options, Step::Cleaning, None);
        let deleted = parallel::try_map(&self.stations, |place, _| {
            let mut deleted = 0;
            let scanned = self.scan_host(
                place,
                |owners: Owners| owners.arrives(place),
                |copies, _| {
                    counter.advance(copies.len());
                    self.delete(place, &slices(&copies)).map(|count| deleted += count)
                },
            );
            scanned.map(|()| deleted)
        });
        Ok(deleted?.iter().sum())
    }

    fn delete(&self, place: usize, keys: &[&[u8]]) -> Result<u64> {
        let keys: Vec<_> = keys.iter().map(|&key| (key, 0)).collect();
        self.link(place).run(|connection| connection.discard(&keys))
    }
}
