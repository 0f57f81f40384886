//! The meta protocol's requests and replies.

use std::io::Write;
use std::str::FromStr;

use base64::Engine;

use crate::handshake::{Handshake, NEEDS_USER_AND_PASSWORD, Round, Wants};
use crate::server::Peer;
use crate::stream::{self, Reader, Stream, read_value};
use crate::{Error, Result, quoted_key};

const LONGEST_KEY: usize = 250;
/// The longest whose base64 is no longer than that.
const LONGEST_BINARY_KEY: usize = 186;
const LONGEST_LINE: usize = 4096;
const LARGEST_VALUE: u64 = 1 << 30;
const UNAUTHENTICATED: &str = "CLIENT_ERROR unauthenticated";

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

    /// Fails if the server could not carry the request out.
    pub(super) fn checked(self) -> Result<Self> {
        if self.line.starts_with("SERVER_ERROR") { Err(unexpected(self.line)) } else { Ok(self) }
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
    stream: Stream,
    /// Whether the reply to a keep-alive is still to be read.
    is_owed_no_op: bool,
}

impl Wire {
    pub(super) fn connect(peer: &Peer) -> Result<Self> {
        let mut wire = Self { stream: peer.connect()?, is_owed_no_op: false };
        if peer.access.password.is_none() {
            return Ok(wire);
        }
        let (mut handshake, mut answers) =
            (Handshake::new(&peer.access, Wants::default()), Vec::new());
        while let Round::Send { requests, .. } = handshake.next(&answers)? {
            let read =
                |reader: &mut Reader, line: &mut Vec<u8>| Ok(read_line(reader, line)?.to_owned());
            answers = vec![Ok(wire.exchange(&requests, read)?)];
        }
        Ok(wire)
    }

    /// Sends the requests, and gives `read` each reply with its place. Every reply is read, even
    /// after `read` has failed.
    pub(super) fn send<T>(
        &mut self,
        requests: &Requests,
        mut read: impl FnMut(usize, Reply<'_>) -> Result<T>,
    ) -> Result<Vec<T>> {
        if requests.count == 0 {
            return Ok(Vec::new());
        }
        let outcomes = self.exchange(&requests.bytes, |reader, line| {
            let outcomes =
                (0..requests.count).map(|place| Ok(read(place, read_reply(reader, line)?)));
            outcomes.collect::<Result<Vec<_>>>()
        });
        outcomes?.into_iter().collect()
    }

    /// Sends commands whose replies are lines, and gives `read` each until it returns `false`.
    pub(super) fn lines(
        &mut self,
        commands: &str,
        mut read: impl FnMut(&str) -> Result<bool>,
    ) -> Result {
        self.exchange(format!("{commands}\r\n").as_bytes(), |reader, line| {
            while read(read_line(reader, line)?)? {}
            Ok(())
        })
    }

    fn exchange<T>(
        &mut self,
        request: &[u8],
        receive: impl FnOnce(&mut Reader, &mut Vec<u8>) -> Result<T>,
    ) -> Result<T> {
        let (mut line, is_owed_no_op) = (Vec::new(), std::mem::take(&mut self.is_owed_no_op));
        self.stream.exchange_at_once(request, |reader| {
            if is_owed_no_op {
                read_line(reader, &mut line)?;
            }
            receive(reader, &mut line)
        })
    }

    pub(super) fn keep_alive(&mut self) -> Result {
        if !self.is_owed_no_op || self.stream.has_input()? {
            self.exchange(b"mn\r\n", |_, _| Ok(()))?;
            self.is_owed_no_op = true;
        }
        Ok(())
    }

    pub(super) fn is_open(&mut self) -> bool {
        self.stream.has_input().is_ok_and(|has_input| !has_input)
    }

    pub(super) fn await_close(&mut self) -> Result {
        self.stream.await_close()
    }
}

fn read_line<'a>(reader: &mut Reader, line: &'a mut Vec<u8>) -> Result<&'a str> {
    let line =
        stream::read_line(reader, line, LONGEST_LINE)?.and_then(|it| str::from_utf8(it).ok());
    line.ok_or_else(|| {
        Error::Refused("does not answer as memcached does; check `protocol` and `tls`".to_owned())
    })
}

fn read_reply<'a>(reader: &mut Reader, line: &'a mut Vec<u8>) -> Result<Reply<'a>> {
    let line = read_line(reader, line)?;
    let mut tokens = line.split(' ');
    let value = match tokens.next() {
        Some("HD" | "EN" | "NF" | "NS" | "EX" | "SERVER_ERROR") => None,
        // The request was sound and the connection stays in step: the value is at fault.
        Some("CLIENT_ERROR") if line.contains("non-numeric value") => None,
        Some("VA") => {
            let length = tokens.next().and_then(|length| length.parse().ok());
            let length = length.filter(|&length| length <= LARGEST_VALUE);
            Some(read_value(reader, length.ok_or_else(|| unexpected(line))?)?)
        }
        _ => return Err(unexpected(line)),
    };
    Ok(Reply { line, value })
}

pub(super) fn unexpected(line: &str) -> Error {
    let cure = match line {
        UNAUTHENTICATED => {
            return Error::Refused(NEEDS_USER_AND_PASSWORD.to_owned());
        }
        _ if line.starts_with("SERVER_ERROR") => "",
        _ if line.contains("crawler disabled") || line.contains("not allowed") => {
            "; its keys must be listed, so start it without -X and -o no_lru_crawler"
        }
        _ => "; check that it is memcached 1.6.13 or later",
    };
    Error::Refused(format!("answered {}{cure}", quoted_key(line.as_bytes())))
}
