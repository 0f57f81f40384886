//! Copies keys between servers that reject each other's `DUMP`.
//!
//! Each key is read with its type's commands and built on the destination, whose own `DUMP` of it
//! then takes the place of the source's. All that follows is as for any other copy.

use ringway_backend::{Contents, Item, Piece, Serialized, lock};

use super::Run;
use crate::spool::Entry;
use crate::{Error, Result};

/// For a key whose type keeps changing while it is read.
const TRIES: usize = 20;

impl Run {
    pub(super) fn copies_by_type(&self, from: usize, to: usize) -> bool {
        lock(&self.servers[to].unreadable_sources).contains(&from)
    }

    /// From now on.
    pub(super) fn copy_by_type(&self, from: usize, to: usize) {
        lock(&self.servers[to].unreadable_sources).insert(from);
    }

    /// The items as the entries' one destination would have serialized them.
    pub(super) fn converted(
        &self,
        from: usize,
        entries: &[Entry],
        items: &[Option<Item>],
    ) -> Result<Vec<Option<Item>>> {
        let mut converted = vec![None; items.len()];
        let all = entries.iter().zip(items).zip(&mut converted);
        let mut left: Vec<_> =
            all.filter_map(|((entry, item), out)| Some((entry, item.as_ref()?, out))).collect();
        for _ in 0..TRIES {
            left = self.convert(from, left)?;
        }
        match left.first() {
            Some((entry, ..)) => {
                Err(self.unconvertible(from, entry, "the key keeps changing while it is read"))
            }
            None => Ok(converted),
        }
    }

    /// Returns those that changed while they were read.
    fn convert<'a>(&self, from: usize, keys: Vec<Conversion<'a>>) -> Result<Vec<Conversion<'a>>> {
        let Some(&(first, ..)) = keys.first() else { return Ok(keys) };
        let (db, to) = (first.db, first.to);
        let items: Vec<_> = keys.iter().map(|&(entry, item, _)| (&entry.key[..], item)).collect();
        let contents = self
            .links
            .to(from)
            .run_in(db, |it| it.pieces().map_or(Ok(Vec::new()), |it| it.contents(&items)))?;

        let (mut changed, mut read) = (Vec::new(), Vec::new());
        for (key, contents) in keys.into_iter().zip(contents) {
            match contents {
                Contents::Pieces(pieces) => {
                    let longest = pieces.iter().map(Piece::longest_word).max().unwrap_or(0);
                    read.extend(self.fits(key.0, longest)?.then_some((key, pieces)));
                }
                Contents::Absent => {}
                Contents::Changed => changed.push(key),
                // The `DUMP` that was rejected may have been an odd one out.
                Contents::Opaque(_) if self.understands(to, key.1)? => *key.2 = Some(key.1.clone()),
                Contents::Opaque(cause) => return Err(self.unconvertible(from, key.0, &cause)),
            }
        }
        let pieces: Vec<_> = read.iter().map(|(_, pieces)| &pieces[..]).collect();
        let serialized = self.links.to(to).run_in(db, |it| {
            it.pieces().map_or(Ok(Vec::new()), |it| it.serialize(&self.job.scratch_key(), &pieces))
        })?;
        for (((entry, item, out), _), serialized) in read.into_iter().zip(serialized) {
            match serialized {
                Serialized::Payload(payload) => *out = payload.map(|it| item.with_payload(it)),
                Serialized::Changed => changed.push((entry, item, out)),
                Serialized::Refused(cause) => return Err(self.unconvertible(from, entry, &cause)),
            }
        }
        Ok(changed)
    }

    fn unconvertible(&self, from: usize, entry: &Entry, cause: &str) -> Error {
        let [source, destination] = [from, entry.to].map(|it| &self.servers[it].at_start.release);
        let words = format!(
            "is {destination}, and cannot take {} from {:?}, which is {source}, either with \
             RESTORE or with its type's own commands: {cause}",
            self.job.quoted(entry.db, &entry.key),
            self.job.fleet.hosts[from].name,
        );
        self.blame(entry.to, Error::failed(words).of_key(&entry.key))
    }
}

/// A key, what its source exported, and where its destination's form of that goes.
type Conversion<'a> = (&'a Entry, &'a Item, &'a mut Option<Item>);
