//! Lists of keys too long for memory.

use std::io::{self, BufReader, BufWriter, Read, Seek, Write};
use std::sync::{Mutex, PoisonError};

use ringway_backend::Key;
use tempfile::SpooledTempFile;

use crate::{Error, Result};

const BYTES_IN_MEMORY: usize = 64 << 10;
pub(crate) const BYTES_A_BATCH: u64 = 2 << 20;

/// One key on its way to another server.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub(crate) key: Key,
    /// The destination's place among the hosts.
    pub(crate) to: usize,
    pub(crate) bytes: u64,
    /// Once it is copied: a hash of what the source held.
    pub(crate) seen: u64,
    /// Once it is copied: when the source was to expire, in milliseconds of the move, or 0.
    pub(crate) deadline: u64,
    /// Whether the destination held the key before this move came to it.
    pub(crate) was_there: bool,
}

/// Entries in a temporary file that has no name, and so outlives no crash.
pub(crate) struct Spool {
    file: Mutex<BufWriter<SpooledTempFile>>,
    len: u64,
}

impl Default for Spool {
    fn default() -> Self {
        Self { file: Mutex::new(BufWriter::new(SpooledTempFile::new(BYTES_IN_MEMORY))), len: 0 }
    }
}

impl Spool {
    pub(crate) fn len(&self) -> u64 {
        self.len
    }

    pub(crate) fn push(&mut self, entry: &Entry) -> Result {
        let file = self.file.get_mut().unwrap_or_else(PoisonError::into_inner);
        let head = [
            entry.key.len() as u64,
            (entry.to as u64) << 1 | u64::from(entry.was_there),
            entry.bytes,
            entry.seen,
            entry.deadline,
        ];
        file.write_all(head.map(u64::to_le_bytes).as_flattened())
            .and_then(|()| file.write_all(&entry.key))
            .map_err(on_disk)?;
        self.len += 1;
        Ok(())
    }

    /// Gives `each` all the entries, in batches whose values are small enough to hold at once.
    /// No entry may be pushed afterwards.
    pub(crate) fn read(
        &self,
        most_keys: usize,
        mut each: impl FnMut(&mut [Entry]) -> Result,
    ) -> Result {
        let mut file = ringway_backend::lock(&self.file);
        file.rewind().map_err(on_disk)?;
        let (mut reader, mut batch, mut bytes) = (BufReader::new(file.get_mut()), Vec::new(), 0);
        for left in (0..self.len).rev() {
            let entry = read_entry(&mut reader).map_err(on_disk)?;
            bytes += entry.bytes;
            batch.push(entry);
            if left == 0 || batch.len() >= most_keys || bytes >= BYTES_A_BATCH {
                batch.sort_by_key(|entry| entry.to);
                each(&mut batch)?;
                batch.clear();
                bytes = 0;
            }
        }
        Ok(())
    }
}

fn read_entry(reader: &mut impl Read) -> io::Result<Entry> {
    let mut head = [[0; 8]; 5];
    reader.read_exact(head.as_flattened_mut())?;
    let [length, to, bytes, seen, deadline] = head.map(u64::from_le_bytes);
    let mut key = vec![0; length as usize];
    reader.read_exact(&mut key)?;
    Ok(Entry { key, to: (to >> 1) as usize, bytes, seen, deadline, was_there: to & 1 == 1 })
}

pub(crate) fn keys_of(entries: &[Entry]) -> Vec<&[u8]> {
    entries.iter().map(|entry| entry.key.as_slice()).collect()
}

fn on_disk(error: io::Error) -> Error {
    Error::failed(format!(
        "cannot use a temporary file ({error}); point TMPDIR at a disk with room"
    ))
}
