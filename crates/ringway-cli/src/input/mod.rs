//! Reads the files that users write.

mod keys;
mod topology;

use std::fs::File;
use std::io::{self, Read};
use std::path::Path;

use encoding_rs_io::DecodeReaderBytesBuilder;
pub use keys::KeyReader;
pub use topology::{Opener, TopologyFile};

use crate::failure::{Failure, Result};

const MAX_TEXT_BYTES: usize = 16 << 20;

/// Drops a byte-order mark and turns UTF-16 into UTF-8. Other bytes pass through.
fn decoded(source: impl Read) -> impl Read {
    DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(source)
}

fn open(path: &Path) -> Result<File> {
    File::open(path).map_err(|error| unreadable(path, &error))
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    Failure::in_file(path, None, format!("cannot read it: {error}; check the path"))
}

/// Streams a file, or standard input for `-`, to `take`.
#[cfg(unix)]
pub fn read_pieces(path: &Path, mut take: impl FnMut(&[u8])) -> Result {
    let source: Box<dyn Read> =
        if path == "-" { Box::new(io::stdin().lock()) } else { Box::new(open(path)?) };
    let (mut source, mut piece) = (decoded(source), vec![0; 64 << 10]);
    loop {
        match source.read(&mut piece).map_err(|error| unreadable(path, &error))? {
            0 => return Ok(()),
            length => take(&piece[..length]),
        }
    }
}

pub fn read_text(path: &Path) -> Result<String> {
    let mut bytes = Vec::new();
    let mut source = decoded(open(path)?).take(MAX_TEXT_BYTES as u64 + 1);
    source.read_to_end(&mut bytes).map_err(|error| unreadable(path, &error))?;
    if bytes.len() > MAX_TEXT_BYTES {
        let limit = MAX_TEXT_BYTES >> 20;
        let message = format!("the file is over the limit of {limit} MiB; is it the right one?");
        return Err(Failure::in_file(path, None, message));
    }
    let not_utf8 = |before: &[u8]| {
        let line = 1 + memchr::memchr_iter(b'\n', before).count();
        Failure::in_file(path, Some(line), "this is not UTF-8 text; save the file as UTF-8")
    };
    if let Some(nul) = memchr::memchr(0, &bytes) {
        return Err(not_utf8(&bytes[..nul]));
    }
    String::from_utf8(bytes)
        .map_err(|error| not_utf8(&error.as_bytes()[..error.utf8_error().valid_up_to()]))
}
