//! What a source's modules keep must work on its destinations too.

use std::collections::HashSet;

use ringway_backend::{Db, quoted_key};

use super::Run;
use super::survey::Holdings;
use crate::spool::{Entry, db_of, keys_of};
use crate::{Error, Result};

/// RediSearch 1 collects garbage in keys of these types, on a timer. It even makes deleted ones anew.
const SEARCH_INDEX_TYPES: [&str; 4] = ["ft_index0", "ft_invidx", "ft_tagidx", "numericdx"];

impl Run {
    /// Newer search indexes are not keys, so no move carries them.
    pub(crate) fn check_search_indexes(&self) -> Result {
        let indexes = self.links.on_each(|place, link| {
            if !self.job.is_source(place) && !self.job.is_destination(place) {
                return Ok(None);
            }
            link.select(0)?;
            let listed = link
                .run_if_allowed(|it| it.modules().map_or(Ok(Vec::new()), |it| it.search_indexes()))?;
            if listed.is_none() {
                self.job.warn(place, "does not allow FT._LIST, so search indexes are not compared; make sure that the new owners have them all");
            }
            Ok(listed)
        })?;
        for (from, to) in self.job.flows() {
            let (Some(wanted), Some(held)) = (&indexes[from], &indexes[to]) else { continue };
            let lacking: Vec<_> =
                wanted.iter().filter(|it| !held.contains(it)).map(|it| quoted_key(it)).collect();
            if !lacking.is_empty() {
                return Err(self.blame(to, Error::failed(format!(
                    "lacks search indexes that {:?} has, and a move carries only keys: {}; create them there with FT.CREATE",
                    self.job.fleet.hosts[from].name,
                    lacking.join(", ")
                ))));
            }
        }
        Ok(())
    }

    /// A destination that lacks a module is tried with one moving key of each module's type.
    pub(super) fn check_modules(&self, holdings: &[Holdings]) -> Result {
        let checked = self.on_each(|from| {
            let mut doubtful = HashSet::new();
            for &to in holdings[from].flows.keys() {
                if let Some(lack) = self.lack_of_modules(from, to) {
                    self.job.warn(
                        to,
                        format!("{lack}; a key of that module's type would stop the move"),
                    );
                    doubtful.insert(to);
                }
            }
            if doubtful.is_empty() {
                return Ok(());
            }
            let mut tried = HashSet::new();
            for batch in holdings[from].moving.batches(self.batch_size) {
                let mut batch = batch?;
                batch.retain(|it| doubtful.contains(&it.to) && !self.job.is_too_big(it.bytes));
                let types = self.module_types(from, &batch)?;
                for (entry, name) in batch.into_iter().zip(types) {
                    if name.is_some_and(|name| tried.insert((entry.to, name))) {
                        self.try_module_key(from, entry)?;
                    }
                }
            }
            Ok(())
        });
        checked.map(drop)
    }

    /// Says why a destination rejects a key of a module's type.
    pub(super) fn module_refusal(&self, from: usize, entry: &Entry) -> Option<Error> {
        let words = format!(
            "{}, and so cannot take {}, which is of a module's type; load that module there",
            self.lack_of_modules(from, entry.to)?,
            self.job.quoted(entry.db, &entry.key)
        );
        Some(self.blame(entry.to, Error::failed(words).of_key(&entry.key)))
    }

    /// Whether a change to a moved key is only the upkeep of an index that its new owner has. A
    /// client that adds to the index also writes a document, which is no such key.
    pub(super) fn is_index_upkeep(&self, place: usize, db: Db, key: &[u8]) -> Result<bool> {
        let owners = self.job.with_owners(vec![key.to_vec()]).next();
        let to = owners.and_then(|(_, owners)| owners.destination_from(place));
        let Some(to) = to.filter(|_| !self.servers[place].at_start.modules.is_empty()) else {
            return Ok(false);
        };
        let name = self.module_types(place, &[Entry::new(db, key.to_vec(), to)])?.pop().flatten();
        let is_upkeep = name.is_some_and(|name| SEARCH_INDEX_TYPES.contains(&&*name))
            && self.contains(to, db, &[key])? == [true];
        if is_upkeep {
            self.job.warn(place, "changed a search index after it was copied, as RediSearch does by itself; if a client changed it on this node, that change is lost");
        }
        Ok(is_upkeep)
    }

    /// There are none if the user may not ask. Such a key then stops the copy.
    fn module_types(&self, from: usize, batch: &[Entry]) -> Result<Vec<Option<String>>> {
        let mut link = self.links.to(from);
        link.select(db_of(batch))?;
        let types = link.run_if_allowed(|connection| {
            connection.modules().map_or(Ok(Vec::new()), |it| it.module_types(&keys_of(batch)))
        });
        Ok(types?.unwrap_or_default())
    }

    fn try_module_key(&self, from: usize, entry: Entry) -> Result {
        match self.read(from, &mut [entry.clone()], false)?.pop().flatten() {
            Some(item) if !self.understands(entry.to, &item)? => {
                self.module_refusal(from, &entry).map_or(Ok(()), Err)
            }
            _ => Ok(()),
        }
    }

    fn lack_of_modules(&self, from: usize, to: usize) -> Option<String> {
        let [wanted, held] = [from, to].map(|place| &self.servers[place].at_start.modules);
        let lacking: Vec<_> =
            wanted.iter().filter(|it| !held.contains(it)).map(|it| format!("{it:?}")).collect();
        let source = &self.job.fleet.hosts[from].name;
        (!lacking.is_empty())
            .then(|| format!("lacks the module {} that {source:?} has", lacking.join(" and ")))
    }
}
