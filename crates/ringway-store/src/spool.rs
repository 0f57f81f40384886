//! Lists of keys too long for memory.

use std::io::{self, BufReader, Read, Seek, SeekFrom, Write};
use std::sync::Mutex;

use ringway_backend::{Db, Key, lock};
use tempfile::SpooledTempFile;

use crate::engine::Fingerprint;
use crate::{Error, Result};

const BYTES_IN_MEMORY: usize = 64 << 10;
const UNWRITTEN_BYTES: usize = 16 << 10;
/// Bounds a batch whose keys are long, or are hashes with many fields that expire.
const BYTES_A_BATCH: u64 = 1 << 20;

/// One key on its way to another server. The entries of a batch are all of one database.
#[derive(Clone, Default)]
pub(crate) struct Entry {
    pub(crate) db: Db,
    pub(crate) key: Key,
    /// The destination's place among the hosts.
    pub(crate) to: usize,
    pub(crate) bytes: u64,
    /// What the source held when it was read, unless it held nothing.
    pub(crate) seen: Option<Fingerprint>,
    /// Whether the destination held the key before this move came to it.
    pub(crate) was_there: bool,
}

/// Entries in a temporary file that has no name, and so outlives no crash.
pub(crate) struct Spool(Mutex<Tail>);

struct Tail {
    file: SpooledTempFile,
    unwritten: Vec<u8>,
    end: Position,
}

/// How far a reader has come.
#[derive(Clone, Copy, Default)]
pub(crate) struct Position {
    entries: u64,
    bytes: u64,
}

impl Entry {
    pub(crate) fn new(db: Db, key: Key, to: usize) -> Self {
        Self { db, key, to, bytes: 0, seen: None, was_there: false }
    }

    pub(crate) fn went_in_pieces(&self) -> bool {
        self.seen.as_ref().is_some_and(|seen| seen.is_of_pieces)
    }
}

impl Default for Spool {
    fn default() -> Self {
        let file = SpooledTempFile::new(BYTES_IN_MEMORY);
        Self(Mutex::new(Tail { file, unwritten: Vec::new(), end: Position::default() }))
    }
}

impl Spool {
    pub(crate) fn len(&self) -> u64 {
        self.end().entries
    }

    pub(crate) fn end(&self) -> Position {
        lock(&self.0).end
    }

    pub(crate) fn push(&self, entry: &Entry) -> Result {
        let mut tail = lock(&self.0);
        let before = tail.unwritten.len();
        encode(entry, &mut tail.unwritten);
        tail.end.entries += 1;
        tail.end.bytes += (tail.unwritten.len() - before) as u64;
        if tail.unwritten.len() >= UNWRITTEN_BYTES {
            tail.flush().map_err(on_disk)?;
        }
        Ok(())
    }

    /// The next entries of one database, by their destination. There are none at the end.
    pub(crate) fn read(&self, position: &mut Position, most: usize) -> Result<Vec<Entry>> {
        let mut tail = lock(&self.0);
        let (start, end, mut batch) = (position.bytes, tail.end.entries, Vec::new());
        tail.flush().and_then(|()| tail.file.seek(SeekFrom::Start(start))).map_err(on_disk)?;
        let mut reader = BufReader::new(&mut tail.file).take(u64::MAX);
        while position.entries < end && batch.len() < most && position.bytes - start < BYTES_A_BATCH
        {
            let entry = decode(&mut reader).map_err(on_disk)?;
            if batch.first().is_some_and(|first: &Entry| first.db != entry.db) {
                break;
            }
            batch.push(entry);
            *position = Position {
                entries: position.entries + 1,
                bytes: start + (u64::MAX - reader.limit()),
            };
        }
        batch.sort_by_key(|entry| entry.to);
        Ok(batch)
    }

    /// All the entries. Stop at an error.
    pub(crate) fn batches(&self, most: usize) -> impl Iterator<Item = Result<Vec<Entry>>> {
        let mut position = Position::default();
        let batches = std::iter::repeat_with(move || self.read(&mut position, most));
        batches.take_while(|batch| !batch.as_ref().is_ok_and(Vec::is_empty))
    }
}

impl Tail {
    fn flush(&mut self) -> io::Result<()> {
        if !self.unwritten.is_empty() {
            self.file.seek(SeekFrom::Start(self.end.bytes - self.unwritten.len() as u64))?;
            self.file.write_all(&self.unwritten)?;
            self.unwritten.clear();
        }
        Ok(())
    }
}

fn encode(entry: &Entry, out: &mut Vec<u8>) {
    let flags = u64::from(entry.seen.is_some()) << 1 | u64::from(entry.was_there);
    let mut put = |words: &[u64]| words.iter().for_each(|word| out.extend(word.to_le_bytes()));
    put(&[
        entry.key.len() as u64,
        u64::from(entry.db) << 32 | (entry.to as u64) << 2 | flags,
        entry.bytes,
    ]);
    if let Some(Fingerprint { payload, deadline, fields, is_of_pieces }) = &entry.seen {
        let count = (fields.len() as u64) << 1 | u64::from(*is_of_pieces);
        put(&[*payload, deadline.unwrap_or(-1) as u64, count]);
        fields.iter().for_each(|&(hash, deadline)| put(&[hash, deadline.unwrap_or(-1) as u64]));
    }
    out.extend(&entry.key);
}

fn decode(reader: &mut impl Read) -> io::Result<Entry> {
    let date = |word: u64| Some(word as i64).filter(|&date| date != -1);
    let [length, to, bytes] = words(reader)?;
    let mut seen = None;
    if to & 2 != 0 {
        let [payload, deadline, count] = words(reader)?;
        let fields =
            (0..count >> 1).map(|_| words(reader).map(|[hash, deadline]| (hash, date(deadline))));
        let fields = fields.collect::<io::Result<_>>()?;
        seen = Some(Fingerprint {
            payload,
            deadline: date(deadline),
            fields,
            is_of_pieces: count & 1 == 1,
        });
    }
    let mut key = vec![0; length as usize];
    reader.read_exact(&mut key)?;
    Ok(Entry {
        db: (to >> 32) as Db,
        key,
        to: (to as u32 >> 2) as usize,
        bytes,
        seen,
        was_there: to & 1 == 1,
    })
}

fn words<const N: usize>(reader: &mut impl Read) -> io::Result<[u64; N]> {
    let mut bytes = [[0; 8]; N];
    reader.read_exact(bytes.as_flattened_mut())?;
    Ok(bytes.map(u64::from_le_bytes))
}

/// The database of a batch.
pub(crate) fn db_of(entries: &[Entry]) -> Db {
    let db = entries.first().map_or(0, |entry| entry.db);
    debug_assert!(entries.iter().all(|entry| entry.db == db));
    db
}

pub(crate) fn keys_of(entries: &[Entry]) -> Vec<&[u8]> {
    entries.iter().map(|entry| entry.key.as_slice()).collect()
}

fn on_disk(error: io::Error) -> Error {
    Error::failed(format!(
        "cannot use a temporary file ({error}); point TMPDIR at a disk with room"
    ))
}
