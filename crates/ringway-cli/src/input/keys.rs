//! Streams keys, one to a line, in constant memory.

use std::io::{self, BufRead, Read};
use std::path::{Path, PathBuf};

use super::{decoded, open, unreadable};
use crate::failure::{Failure, Result};
use crate::output;

const MAX_KEY_BYTES: usize = 1 << 20;
const READ_BYTES: usize = 64 << 10;

pub struct KeyReader {
    source: Box<dyn Read>,
    path: PathBuf,
    buffer: Vec<u8>,
    /// `buffer[start..end]` has been read and not yet handed out. It holds no newline.
    start: usize,
    end: usize,
    lines: usize,
    first_padded_line: Option<usize>,
    ended: bool,
}

impl KeyReader {
    /// Opens a file, or standard input for `-`.
    pub fn open(path: &Path) -> Result<Self> {
        if path == "-" { Self::stdin() } else { Ok(Self::new(open(path)?, path)) }
    }

    pub fn stdin() -> Result<Self> {
        let path = Path::new("standard input");
        let mut stdin = io::stdin().lock();
        // The decoder waits for three bytes, which would stall a conversation that opens with a
        // shorter line. A byte-order mark in front satisfies it, and is then dropped.
        let first = stdin.fill_buf().map_err(|error| unreadable(path, &error))?;
        let mark = if matches!(first, [] | [b'\n'] | [_, b'\n']) { "\u{feff}" } else { "" };
        let ended = first.is_empty();
        Ok(Self { ended, ..Self::new(mark.as_bytes().chain(stdin), path) })
    }

    fn new(source: impl Read + 'static, path: &Path) -> Self {
        let (source, path) = (Box::new(decoded(source)), path.to_owned());
        Self {
            source,
            path,
            buffer: Vec::new(),
            start: 0,
            end: 0,
            lines: 0,
            first_padded_line: None,
            ended: false,
        }
    }

    /// Returns the keys that one read completes, which may be none, or `None` at the end.
    pub fn next_batch(&mut self) -> Result<Option<Vec<&[u8]>>> {
        if self.ended {
            return Ok(None);
        }
        let fresh = self.read()?;
        let mut keys = Vec::with_capacity(READ_BYTES / 16);
        let (buffer, mut start, mut lines) = (&self.buffer[..self.end], 0, self.lines);
        for newline in memchr::memchr_iter(b'\n', &buffer[fresh..]) {
            let line = &buffer[start..fresh + newline];
            let key = line.strip_suffix(b"\r").unwrap_or(line);
            (start, lines) = (fresh + newline + 1, lines + 1);
            if key.len() > MAX_KEY_BYTES {
                return Err(self.too_long(lines));
            }
            if key.last().is_none_or(u8::is_ascii_whitespace) {
                if key.trim_ascii().is_empty() {
                    continue;
                }
                self.first_padded_line = self.first_padded_line.or(Some(lines));
            }
            keys.push(key);
        }
        if buffer.len() - start > MAX_KEY_BYTES + b"\r".len() {
            return Err(self.too_long(lines + 1));
        }
        if self.ended && lines == 1 && keys.iter().any(|key| key.contains(&b'\r')) {
            let message = "the lines seem to end in a lone CR; save the file with LF or CRLF";
            return Err(Failure::in_file(&self.path, Some(1), message));
        }
        if let Some(line) = self.first_padded_line.filter(|&line| line > self.lines) {
            let path = self.path.display();
            output::warn(format!(
                "{path}:{line}: a key ends in white space, which counts as part of it"
            ));
        }
        (self.start, self.lines) = (start, lines);
        Ok(Some(keys))
    }

    /// Hands all keys to `consume` as one iterator, for a caller that cannot take batches.
    pub fn stream<T>(
        mut self,
        consume: impl FnOnce(&mut dyn Iterator<Item = Vec<u8>>) -> T,
    ) -> Result<T> {
        let (mut failure, mut count) = (None, 0);
        let batches = std::iter::from_fn(|| {
            let keys = self.next_batch().map_err(|error| failure = Some(error)).ok()??;
            count += keys.len();
            Some(keys.into_iter().map(<[u8]>::to_vec).collect::<Vec<_>>())
        });
        let result = consume(&mut batches.flatten());
        match failure {
            Some(failure) => Err(failure),
            None if count == 0 => {
                Err(Failure::in_file(&self.path, None, "there are no keys; write one to a line"))
            }
            None => Ok(result),
        }
    }

    /// Reads once, after any unfinished line, and returns where the new bytes begin.
    fn read(&mut self) -> Result<usize> {
        if self.start > 0 {
            self.buffer.copy_within(self.start..self.end, 0);
        }
        let kept = self.end - self.start;
        self.buffer.resize(kept + READ_BYTES, 0);
        let read = self.source.read(&mut self.buffer[kept..]);
        self.end = kept + read.map_err(|error| unreadable(&self.path, &error))?;
        if self.end == kept {
            // The last line may lack its newline.
            self.buffer[kept] = b'\n';
            (self.end, self.ended) = (kept + 1, true);
        }
        Ok(kept)
    }

    fn too_long(&self, line: usize) -> Failure {
        let message = format!(
            "a key is over the limit of {} MiB; write one key to a line, ended by LF or CRLF",
            MAX_KEY_BYTES >> 20
        );
        Failure::in_file(&self.path, Some(line), message)
    }
}
