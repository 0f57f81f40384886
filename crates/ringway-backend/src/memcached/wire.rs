//! The meta protocol's requests and replies.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::Shutdown;
use std::str::FromStr;
use std::time::Duration;

use base64::Engine;

use super::socket::{self, Socket};
use crate::access::Endpoint;
use crate::{Error, Result, quoted_key};

const LONGEST_KEY: usize = 250;
/// The longest whose base64 is no longer than that.
const LONGEST_BINARY_KEY: usize = 186;
const LONGEST_LINE: u64 = 4096;
const LARGEST_VALUE: u64 = 1 << 30;
/// Any socket's buffer takes this much without the server reading it.
const BUFFERED_BYTES: usize = 32 << 10;

#[derive(Default)]
pub(super) struct Requests {
    bytes: Vec<u8>,
    count: usize,
}

impl Requests {
    /// A key that is not plain text goes as base64, so that it can never be read as a command.
    pub(super) fn push(
        &mut self,
        command: &str,
        key: &[u8],
        flags: std::fmt::Arguments<'_>,
        value: Option<&[u8]>,
    ) -> Result {
        // Too long for base64, a key can still go as it is if nothing in it ends a word or a line.
        let is_plain = |byte: &u8| match key.len() {
            ..=LONGEST_BINARY_KEY => *byte > b' ' && *byte != 0x7F,
            _ => !b" \r\n\0".contains(byte),
        };
        let is_plain = key.iter().all(is_plain);
        if key.is_empty() || key.len() > if is_plain { LONGEST_KEY } else { LONGEST_BINARY_KEY } {
            return Err(Error::Invalid(format!(
                "cannot carry the key {}: memcached takes 1 to {LONGEST_KEY} bytes, or {LONGEST_BINARY_KEY} with a space, a line end or a zero byte",
                quoted_key(key)
            )));
        }
        self.bytes.extend_from_slice(command.as_bytes());
        self.bytes.push(b' ');
        if is_plain {
            self.bytes.extend_from_slice(key);
        } else {
            self.bytes.extend_from_slice(base64::prelude::BASE64_STANDARD.encode(key).as_bytes());
        }
        if let Some(value) = value {
            write!(self.bytes, " {}", value.len())?;
        }
        write!(self.bytes, "{flags}{}\r\n", if is_plain { "" } else { " b" })?;
        if let Some(value) = value {
            self.bytes.extend_from_slice(value);
            self.bytes.extend_from_slice(b"\r\n");
        }
        self.count += 1;
        Ok(())
    }
}

pub(super) struct Reply<'a> {
    line: &'a str,
    pub(super) value: Option<Vec<u8>>,
}

impl Reply<'_> {
    /// Whether the key was found, stored or deleted.
    pub(super) fn is_hit(&self) -> bool {
        self.value.is_some() || self.line.starts_with("HD")
    }

    pub(super) fn has(&self, flag: &str) -> bool {
        self.line.split(' ').any(|token| token == flag)
    }

    pub(super) fn flag<T: FromStr>(&self, letter: char) -> Result<T> {
        let value =
            self.line.split(' ').skip(1).find_map(|token| token.strip_prefix(letter)?.parse().ok());
        value.ok_or_else(|| unexpected(self.line))
    }
}

pub(super) struct Wire {
    reader: BufReader<Box<dyn Socket>>,
    writer: Box<dyn Socket>,
}

impl Wire {
    pub(super) fn connect(address: &str, timeout: Duration) -> Result<Self> {
        let [reader, writer] = socket::connect(
            &Endpoint::parse(address, crate::Protocol::Memcached.default_port())?,
            timeout,
        )?;
        Ok(Self { reader: BufReader::with_capacity(64 << 10, reader), writer })
    }

    /// Sends the requests, and gives `read` each reply with its place.
    pub(super) fn send<T>(
        &mut self,
        requests: &Requests,
        mut read: impl FnMut(usize, Reply<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        let (Self { reader, writer }, mut line) = (self, String::new());
        let mut receive = |reader: &mut BufReader<_>| -> Result<Vec<T>> {
            (0..requests.count).map(|place| read(place, read_reply(reader, &mut line)?)).collect()
        };
        if requests.bytes.len() <= BUFFERED_BYTES {
            writer.write_all(&requests.bytes)?;
            return receive(reader);
        }
        // memcached stops reading while its replies go unread, so writing first could deadlock.
        std::thread::scope(|scope| {
            scope.spawn(|| writer.write_all(&requests.bytes));
            receive(reader).inspect_err(|_| drop(reader.get_ref().close(Shutdown::Write)))
        })
    }

    /// Sends a command whose reply is lines, and gives `read` each until it returns `false`.
    pub(super) fn lines(
        &mut self,
        command: &str,
        mut read: impl FnMut(&str) -> Result<bool>,
    ) -> Result {
        self.writer.write_all(format!("{command}\r\n").as_bytes())?;
        let mut line = String::new();
        while read(read_line(&mut self.reader, &mut line)?)? {}
        Ok(())
    }

    /// The server closes its end once it has dealt with all that was sent.
    pub(super) fn await_close(&mut self) -> Result {
        self.writer.close(Shutdown::Write).ok();
        match io::copy(&mut self.reader, &mut io::sink()).map_err(Error::from) {
            Err(Error::TimedOut) => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }
}

fn read_line<'a>(reader: &mut impl BufRead, line: &'a mut String) -> Result<&'a str> {
    line.clear();
    match reader.take(LONGEST_LINE).read_line(line)? as u64 {
        _ if line.ends_with('\n') => Ok(line.trim_end()),
        LONGEST_LINE => Err(unexpected(line)),
        _ => Err(Error::Closed("it closed the connection".to_owned())),
    }
}

fn read_reply<'a>(reader: &mut impl BufRead, line: &'a mut String) -> Result<Reply<'a>> {
    let line = read_line(reader, line)?;
    let mut tokens = line.split(' ');
    let value = match tokens.next() {
        Some("HD" | "EN" | "NF" | "NS" | "EX") => None,
        Some("VA") => {
            let length = tokens
                .next()
                .and_then(|length| length.parse::<u64>().ok())
                .filter(|&length| length <= LARGEST_VALUE);
            let mut value = vec![0; length.ok_or_else(|| unexpected(line))? as usize];
            reader.read_exact(&mut value)?;
            reader.read_exact(&mut [0; 2])?;
            Some(value)
        }
        _ => return Err(unexpected(line)),
    };
    Ok(Reply { line, value })
}

pub(super) fn unexpected(line: &str) -> Error {
    let cure = if line.starts_with("SERVER_ERROR") {
        ""
    } else {
        "; check that it is memcached 1.6.10 or later"
    };
    Error::Refused(format!("answered {}{cure}", quoted_key(line.as_bytes())))
}
