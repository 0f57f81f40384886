//! Lists a memcached server's keys.

use std::fs::File;
use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};
use std::time::{Duration, Instant};

use super::Memcached;
use super::wire::unexpected;
use crate::{Error, Key, Result};

const KEYS_A_PAGE: usize = 400;
/// The server runs one crawl at a time, and starts some of its own.
const PATIENCE: Duration = Duration::from_secs(120);

/// The keys, on disk: a dump that is read slowly freezes the server's other clients.
pub(super) struct Dump {
    lines: BufReader<File>,
    prefix: Key,
}

impl Dump {
    pub(super) fn take(server: &mut Memcached, prefix: &[u8]) -> Result<Self> {
        let give_up = Instant::now() + PATIENCE;
        loop {
            let (mut file, mut is_busy) =
                (BufWriter::new(tempfile::tempfile().map_err(on_disk)?), false);
            server.await_steady_table(give_up)?;
            // Walking the LRUs, as `all` does, misses keys that move between them.
            server.wire.lines("lru_crawler metadump hash", |line| {
                is_busy = line.starts_with("BUSY") || line.starts_with("ERROR locked");
                match line.split(' ').next().and_then(|field| field.strip_prefix("key=")) {
                    Some(key) => writeln!(file, "{key}").map(|()| true).map_err(on_disk),
                    None if is_busy || line == "END" => Ok(false),
                    // From 1.6.43 on, the dump starts so.
                    None if line == "OK" => Ok(true),
                    None => Err(unexpected(line)),
                }
            })?;
            if !is_busy {
                let mut file = file.into_inner().map_err(|error| on_disk(error.into_error()))?;
                file.rewind().map_err(on_disk)?;
                return Ok(Self { lines: BufReader::new(file), prefix: prefix.to_vec() });
            }
            if Instant::now() > give_up {
                return Err(Error::Refused(
                    "stays busy with another crawl of its keys; try again later".to_owned(),
                ));
            }
            std::thread::sleep(Duration::from_millis(20));
        }
    }

    pub(super) fn next_page(&mut self) -> Result<Option<Vec<Key>>> {
        let mut page = (&mut self.lines)
            .split(b'\n')
            .take(KEYS_A_PAGE)
            .collect::<io::Result<Vec<_>>>()
            .map_err(on_disk)?;
        if page.is_empty() {
            return Ok(None);
        }
        page.retain_mut(|key| {
            if let Some(decoded) =
                key.contains(&b'%').then(|| percent_encoding::percent_decode(key).collect())
            {
                *key = decoded;
            }
            key.starts_with(&self.prefix)
        });
        Ok(Some(page))
    }
}

fn on_disk(error: io::Error) -> Error {
    Error::Refused(format!(
        "could not be listed into a temporary file ({error}); point TMPDIR at a disk with room"
    ))
}
