//! Makes the new owners' copies match the old owners' keys.

use std::collections::BTreeMap;
use std::sync::atomic::Ordering;

use ringway_backend::{Item, Key, lock};

use super::{LiveMove, Owners};
use crate::migration::copy::fingerprint;
use crate::pool::{Link, slices};
use crate::scan::keep_biggest;
use crate::spool::{BYTES_A_BATCH, Entry};
use crate::{Error, Result, StoredKey, parallel};

/// A batch blocks its server for under half a millisecond.
const KEYS_A_BATCH: usize = 128;
/// Keys of a source whose survey met none larger are not weighed again.
const SMALL_KEY_BYTES: u64 = 16 << 10;
const PAGES_A_STEP: usize = 64;
const HEAVIEST_KEYS: usize = 5;

/// A key, after its destination's place.
type Bound<'a> = (usize, &'a [u8]);

impl LiveMove {
    /// Marks the servers, and starts to listen to them and to scan them.
    pub fn start_pass(&self) -> Result {
        let job = self.job();
        lock(&self.sealed).clear();
        let has_marked = self.has_marked.swap(true, Ordering::Relaxed);
        self.on_every_host(|place, link| {
            // Starting again would delete the copies of all that an emptied source had.
            if has_marked {
                self.check_marked(link)?;
            }
            job.marker.write(link, &job.marker_key)?;
            self.listen(place, link)?;
            link.run(|connection| connection.start_scan(job.new.prefix()))
        })?;
        self.load(&[], true)
    }

    pub(super) fn listen(&self, place: usize, link: &mut Link) -> Result {
        if !self.job().fleet.of_old.contains(&Some(place)) {
            return Ok(());
        }
        let started = link.run(|connection| match connection.start_feed(self.job().new.prefix()) {
            Err(ringway_backend::Error::Refused(_)) => Ok(false),
            started => started.map(|()| true),
        });
        if !started? {
            self.warn(link.host.blame(Error::failed(
                "refuses CLIENT TRACKING or SUBSCRIBE, so writes that go past the proxy are not seen",
            )));
        }
        Ok(())
    }

    /// Returns the next moving keys of the scan, or `None` at its end. If asked, those include the
    /// keys that are on their new owner alone.
    pub fn scan(&self, with_copies: bool) -> Result<Option<Vec<Key>>> {
        let found = self.on_every_host(|place, link| {
            let is_wanted =
                |owners: Owners| owners.leaves(place) || (with_copies && owners.arrives(place));
            let pages = std::iter::from_fn(|| link.next_page().transpose()).take(PAGES_A_STEP);
            pages.map(|page| Ok(self.only(page?, is_wanted))).collect::<Result<Vec<_>>>()
        })?;
        if found.iter().all(Vec::is_empty) {
            return Ok(None);
        }
        let (mut keys, mut copies) = (Vec::new(), vec![Vec::new(); found.len()]);
        for (place, pages) in found.into_iter().enumerate() {
            let found: Vec<_> = pages.into_iter().flatten().collect();
            for (owners, key) in self.owners(&found).zip(found) {
                match owners.old.filter(|&source| source != place) {
                    Some(source) => copies[source].push(key),
                    None => keys.push(key),
                }
            }
        }
        // A key that its source has is met by that one's scan, or else is in a journal.
        let have_sources =
            self.on_every_host(|place, link| link.run(|it| it.contains(&slices(&copies[place]))))?;
        let copies = copies.into_iter().flatten().zip(have_sources.concat());
        keys.extend(copies.filter_map(|(key, has_source)| (!has_source).then_some(key)));
        Ok(Some(keys))
    }

    /// The moving keys that the sources have reported as written, or `None` if some were missed.
    pub fn written_keys(&self) -> Result<Option<Vec<Key>>> {
        if !self.can_kill() {
            return Ok(Some(Vec::new()));
        }
        let written = self.on_every_host(|place, link| self.written_on(place, link))?;
        Ok(written.into_iter().collect::<Option<Vec<_>>>().map(|lists| lists.concat()))
    }

    pub(super) fn written_on(&self, place: usize, link: &mut Link) -> Result<Option<Vec<Key>>> {
        let Some(mut keys) = link.run(|connection| connection.written_keys())? else {
            return self.listen(place, link).map(|()| None);
        };
        keys.retain(|key| !ringway_backend::is_reserved(key));
        Ok(Some(self.only(keys, |owners| owners.leaves(place))))
    }

    /// Copies each key, or deletes its copy if its old owner lacks it. Returns the heaviest.
    pub fn copy(&self, keys: &[Key]) -> Result<Vec<StoredKey>> {
        self.unseal()?;
        let mut by_source = BTreeMap::<_, Vec<Bound<'_>>>::new();
        for (key, Owners { old, new }) in keys.iter().zip(self.owners(keys)) {
            if let Some(to) = new.filter(|_| new != old) {
                by_source.entry(old).or_default().push((to, key));
            }
        }
        let sources: Vec<_> = by_source.into_iter().collect();
        let heaviest = parallel::try_map(&sources, |_, (from, keys)| {
            let mut heaviest = Vec::new();
            for batch in keys.chunks(KEYS_A_BATCH) {
                match *from {
                    Some(from) => self.copy_batch(from, batch, &mut heaviest)?,
                    // An abandoned node's earlier copies may be stale.
                    None => self.write(batch, &vec![None; batch.len()])?,
                }
            }
            Ok(heaviest)
        });
        let mut heaviest = heaviest?.concat();
        keep_biggest(&mut heaviest, HEAVIEST_KEYS);
        Ok(heaviest)
    }

    fn copy_batch(
        &self,
        from: usize,
        mut batch: &[Bound<'_>],
        heaviest: &mut Vec<StoredKey>,
    ) -> Result {
        let keys: Vec<_> = batch.iter().map(|(_, key)| *key).collect();
        for keys in self.portions(from, &keys)? {
            self.check_interrupted()?;
            let (bound, items) =
                (batch.split_off(..keys.len()).unwrap_or_default(), self.read(from, keys)?);
            let sizes = keys
                .iter()
                .zip(&items)
                .filter_map(|(key, item)| Some((item.as_ref()?.payload.len(), key)));
            heaviest.extend(sizes.max().map(|(bytes, key)| StoredKey {
                key: key.to_vec(),
                node: self.job().fleet.hosts[from].name.clone(),
                bytes: bytes as u64,
            }));
            self.write(bound, &items)?;
        }
        Ok(())
    }

    /// Parts `keys` so that each part's values are small enough to hold at once.
    pub(super) fn portions<'a, 'k>(
        &self,
        from: usize,
        keys: &'a [&'k [u8]],
    ) -> Result<Vec<&'a [&'k [u8]]>> {
        if self.migration.holdings.get(from).is_some_and(|held| held.largest <= SMALL_KEY_BYTES) {
            return Ok(vec![keys]);
        }
        let sizes = self.link(from).run(|connection| connection.sizes(keys))?;
        let (mut sizes, mut bytes) = (sizes.into_iter().map(Option::unwrap_or_default), 0);
        let joins = |_: &_, _: &_| {
            bytes = if bytes < BYTES_A_BATCH { bytes } else { 0 } + sizes.next().unwrap_or(0);
            bytes < BYTES_A_BATCH
        };
        Ok(keys.chunk_by(joins).collect())
    }

    /// Also notes what each key held, for cleaning.
    pub(super) fn read(&self, from: usize, keys: &[&[u8]]) -> Result<Vec<Option<Item>>> {
        let items = self.link(from).run(|connection| connection.export(keys))?;
        let mut copied = lock(&self.stations[from].copied);
        for (key, item) in keys.iter().zip(&items) {
            let seen = item.as_ref().map_or(0, fingerprint);
            copied.push(&Entry { key: key.to_vec(), seen, ..Entry::default() })?;
        }
        Ok(items)
    }

    fn write(&self, keys: &[Bound<'_>], items: &[Option<Item>]) -> Result {
        let mut by_destination = BTreeMap::<_, (Vec<_>, Vec<_>)>::new();
        for (&(to, key), item) in keys.iter().zip(items) {
            let (present, absent) = by_destination.entry(to).or_default();
            match item {
                Some(item) => present.push((key, item)),
                None => absent.push((key, 0)),
            }
        }
        for (to, (present, absent)) in by_destination {
            let mut link = self.link(to);
            link.run(|connection| connection.discard(&absent))?;
            link.replace(&present)?;
        }
        Ok(())
    }

    /// Gives the scripts to every new owner and, if asked, the functions to every new server.
    pub fn load(&self, scripts: &[Vec<u8>], with_libraries: bool) -> Result {
        let fleet = &self.job().fleet;
        let libraries = match fleet.of_old.iter().flatten().next().filter(|_| with_libraries) {
            Some(&source) => self.link(source).run(|connection| connection.libraries())?,
            None => Vec::new(),
        };
        if scripts.is_empty() && libraries.is_empty() {
            return Ok(());
        }
        let loaded = self.on_every_host(|place, link| {
            let is_new = !fleet.of_old.contains(&Some(place));
            let scripts = scripts.iter().filter(|_| fleet.of_new.contains(&Some(place)));
            link.run(|connection| {
                libraries
                    .iter()
                    .filter(|_| is_new)
                    .try_for_each(|it| connection.load_library(&it.1))?;
                scripts.into_iter().try_for_each(|script| connection.load_script(script))
            })
        });
        loaded.map(drop)
    }
}
