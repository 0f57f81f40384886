//! Reads a request's first line, and spells it afresh.
//!
//! Releases of memcached disagree on odd lines. If one takes a value for commands, or stays silent,
//! the other clients of a shared connection get wrong replies. So no client's line is passed on.
//! A node gets only what is written here from the parsed parts, in one form that all read alike.

use std::borrow::Cow;
use std::ops::Range;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::words;
use crate::wire::Effect::{self, Read, Write};
use crate::wire::number;

/// memcached closes the connection at about this length, except for `get`.
pub(crate) const MAX_LINE_BYTES: usize = 2000;
/// A CAS value that a client chooses lies below this.
pub(crate) const OWN_TOKENS: u64 = 1 << 63;
const MAX_KEY_BYTES: usize = 250;
const MAX_WORDS: usize = 19;
/// With its letter.
const MAX_OPAQUE_BYTES: usize = 32;

const ERROR: &str = "ERROR\r\n";
const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format\r\n";
const BAD_EXPIRY: &str = "CLIENT_ERROR invalid exptime argument\r\n";
const BAD_TOKEN: &str = "CLIENT_ERROR bad token in command line format\r\n";

pub(crate) struct Line<'a> {
    /// Or the error to reply with.
    pub(crate) request: Result<Request<'a>, &'static str>,
    /// How long the value after the line is, without its line end.
    pub(crate) value_length: Option<usize>,
    /// It is never passed on, so that the proxy knows when a write has landed.
    pub(crate) is_noreply: bool,
}

pub(crate) enum Request<'a> {
    /// It is spelled up to its keys.
    Retrieve(Retrieval),
    Keyed(Keyed<'a>),
    FlushAll,
    Stats,
    Version,
    Quit,
    Fixed(&'static str),
}

#[derive(Clone, Copy)]
pub(crate) struct Retrieval {
    /// How many words come before the keys.
    pub(crate) head: usize,
    pub(crate) effect: Effect,
    pub(crate) returns_tokens: bool,
}

pub(crate) struct Keyed<'a> {
    pub(crate) key: Cow<'a, [u8]>,
    pub(crate) effect: Effect,
    pub(crate) is_quiet: bool,
    /// Where the spelled line has CAS tokens.
    pub(crate) tokens: Vec<Range<usize>>,
    pub(crate) returns_token: bool,
}

type Outcome<'a> = Result<Request<'a>, &'static str>;

/// The line for the node, without its end.
struct Spelling<'a>(&'a mut Vec<u8>);

impl<'a> Line<'a> {
    /// `spelled` gets the line for the node, without its end.
    pub(crate) fn read(line: &'a [u8], spelled: &mut Vec<u8>) -> Self {
        let mut rest = words(line);
        let name = rest.next().unwrap_or_default();
        spelled.clear();
        spelled.extend_from_slice(&name[..name.len().min(16)]);
        let mut read = Self { request: Err(ERROR), value_length: None, is_noreply: false };
        if let b"get" | b"gets" | b"gat" | b"gats" = name {
            read.request = retrieval(name, rest, Spelling(spelled));
        } else {
            let mut arguments = [&[][..]; MAX_WORDS];
            let count = arguments.iter_mut().zip(rest).map(|(place, word)| *place = word).count();
            read.request = read.other(name, &arguments[..count], Spelling(spelled));
            if line.len() > MAX_LINE_BYTES || count == MAX_WORDS {
                read.request = Err("CLIENT_ERROR line too long\r\n");
            }
        }
        if memchr::memchr(0, line).is_some() {
            read.request = Err(BAD_FORMAT);
        }
        read
    }

    fn other(&mut self, name: &[u8], arguments: &[&'a [u8]], mut out: Spelling<'_>) -> Outcome<'a> {
        let mut without_noreply = |least: usize| match arguments {
            [rest @ .., b"noreply"] if rest.len() >= least => {
                self.is_noreply = true;
                rest
            }
            _ => arguments,
        };
        match name {
            b"set" | b"add" | b"replace" | b"append" | b"prepend" | b"cas" => {
                let has_token = name == b"cas";
                let arguments = without_noreply(4 + usize::from(has_token));
                let [key, flags, expiry, length, tokens @ ..] = arguments else {
                    return Err(ERROR);
                };
                self.value_length = value_length(length);
                require(tokens.len() == usize::from(has_token), ERROR)?;
                let mut keyed = out.key(key)?;
                out.number::<u32>(b" ", flags, BAD_FORMAT)?;
                out.number::<i32>(b" ", expiry, BAD_FORMAT)?;
                out.number::<u32>(b" ", length, BAD_FORMAT)?;
                for token in tokens {
                    keyed.tokens.push(out.number::<u64>(b" ", token, BAD_FORMAT)?);
                }
                Ok(Request::Keyed(keyed))
            }
            b"incr" | b"decr" | b"touch" => {
                let &[key, amount] = without_noreply(2) else { return Err(ERROR) };
                let keyed = out.key(key)?;
                match name {
                    b"touch" => out.number::<i32>(b" ", amount, BAD_EXPIRY),
                    _ => out.number::<u64>(
                        b" ",
                        amount,
                        "CLIENT_ERROR invalid numeric delta argument\r\n",
                    ),
                }?;
                Ok(Request::Keyed(keyed))
            }
            b"delete" => match without_noreply(1) {
                [key] | [key, b"0"] => {
                    let keyed = out.key(key)?;
                    // Newer servers take a last word `noreply` for the option, even if it is the key.
                    if key.starts_with(b"noreply") {
                        out.word(b"0");
                    }
                    Ok(Request::Keyed(keyed))
                }
                [_, _] => {
                    Err("CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n")
                }
                _ => Err(ERROR),
            },
            b"ms" => {
                let [key, length, flags @ ..] = arguments else { return Err(BAD_FORMAT) };
                self.value_length = value_length(length);
                meta(name, key, Some(length), flags, out)
            }
            b"mg" | b"md" | b"ma" | b"me" => {
                let (key, flags) = arguments.split_first().ok_or(ERROR)?;
                meta(name, key, None, flags, out)
            }
            b"flush_all" => match without_noreply(0) {
                [] => Ok(Request::FlushAll),
                [delay] => out.number::<i32>(b" ", delay, BAD_EXPIRY).map(|_| Request::FlushAll),
                _ => Err(ERROR),
            },
            b"verbosity" => match without_noreply(0) {
                [level] if number::<u64>(level).is_some() => Ok(Request::Fixed("OK\r\n")),
                _ => Err(ERROR),
            },
            b"mn" => Ok(Request::Fixed("MN\r\n")),
            b"stats" if arguments.is_empty() => Ok(Request::Stats),
            b"stats" if arguments != [b"noreply"] => {
                Err("CLIENT_ERROR these statistics are per node, so the proxy answers only plain \
                 stats; ask the nodes\r\n")
            }
            b"version" => Ok(Request::Version),
            b"quit" => Ok(Request::Quit),
            // A web page can make a browser post commands here.
            _ if arguments.last().is_some_and(|last| last.starts_with(b"HTTP/")) => {
                Ok(Request::Quit)
            }
            _ => Err(ERROR),
        }
    }
}

impl Spelling<'_> {
    fn word(&mut self, word: &[u8]) {
        self.0.push(b' ');
        self.0.extend_from_slice(word);
    }

    /// Starts a write of this key.
    fn key<'a>(&mut self, key: &'a [u8]) -> Result<Keyed<'a>, &'static str> {
        require(is_key(key), BAD_FORMAT)?;
        self.word(key);
        let (key, tokens) = (key.into(), Vec::new());
        Ok(Keyed { key, effect: Write, is_quiet: false, tokens, returns_token: false })
    }

    /// Returns where the digits are.
    fn number<T: std::str::FromStr + itoa::Integer>(
        &mut self,
        prefix: &[u8],
        word: &[u8],
        error: &'static str,
    ) -> Result<Range<usize>, &'static str> {
        self.0.extend_from_slice(prefix);
        let start = self.0.len();
        self.0.extend_from_slice(
            itoa::Buffer::new().format(number::<T>(word).ok_or(error)?).as_bytes(),
        );
        Ok(start..self.0.len())
    }
}

fn retrieval<'a>(
    name: &[u8],
    mut rest: impl Iterator<Item = &'a [u8]>,
    mut out: Spelling<'_>,
) -> Outcome<'a> {
    let touches = name.starts_with(b"gat");
    if touches {
        out.number::<i32>(b" ", rest.next().ok_or(ERROR)?, BAD_EXPIRY)?;
    }
    require(is_key(rest.next().ok_or(ERROR)?) && rest.all(is_key), BAD_FORMAT)?;
    let (head, effect) = if touches { (2, Write) } else { (1, Read) };
    Ok(Request::Retrieve(Retrieval { head, effect, returns_tokens: name.ends_with(b"s") }))
}

fn meta<'a>(
    name: &[u8],
    key: &'a [u8],
    length: Option<&[u8]>,
    flags: &[&[u8]],
    mut out: Spelling<'_>,
) -> Outcome<'a> {
    let (mut keyed, mut seen) = (out.key(key)?, 0_u128);
    length.map(|length| out.number::<u32>(b" ", length, BAD_FORMAT)).transpose()?;
    for flag in flags {
        let (letter, value, bit) = (flag[0], &flag[1..], 1 << (flag[0] & 127));
        let prefix = [b' ', letter];
        match letter {
            _ if seen & bit != 0 => return Err("CLIENT_ERROR duplicate flag\r\n"),
            b'b' | b'c' | b'f' | b'h' | b'k' | b'l' | b'q' | b's' | b't' | b'u' | b'v' | b'x'
            | b'I' => {
                out.word(&[letter]);
            }
            b'N' | b'R' | b'T' => out.number::<i32>(&prefix, value, BAD_TOKEN).map(drop)?,
            b'D' | b'J' => out.number::<u64>(&prefix, value, BAD_TOKEN).map(drop)?,
            b'F' => out.number::<u32>(&prefix, value, BAD_FORMAT).map(drop)?,
            b'E' if number(value).is_some_and(|token: u64| token >= OWN_TOKENS) => {
                return Err(
                    "CLIENT_ERROR a CAS value that you set must be below 2^63 through the \
                     proxy\r\n",
                );
            }
            b'C' | b'E' => keyed.tokens.push(out.number::<u64>(&prefix, value, BAD_TOKEN)?),
            b'M' if matches!(value, [mode] if mode.is_ascii_graphic()) => out.word(flag),
            b'M' => return Err("CLIENT_ERROR incorrect length for M token\r\n"),
            b'O' if flag.len() > MAX_OPAQUE_BYTES => {
                return Err("CLIENT_ERROR opaque token too long\r\n");
            }
            b'O' => require(is_key(flag), BAD_TOKEN).map(|()| out.word(flag))?,
            // Hints for a proxy, which a server ignores.
            b'L' | b'P' => {}
            _ => return Err("CLIENT_ERROR invalid flag\r\n"),
        }
        seen |= bit;
    }
    let has = |letters: &[u8]| letters.iter().any(|letter| seen & 1 << letter != 0);
    if has(b"b") {
        // The decoder takes each key in one spelling only.
        let decoded = BASE64_STANDARD.decode(key);
        keyed.key = decoded.map_err(|_| "CLIENT_ERROR error decoding key\r\n")?.into();
    }
    // Its reply holds the key as it is, where a line end would pass for the start of another reply.
    require(name != b"me" || !keyed.key.contains(&b'\n'), BAD_FORMAT)?;
    if name == b"me" || (name == b"mg" && !has(b"TNRE")) {
        keyed.effect = Read;
    }
    Ok(Request::Keyed(Keyed { is_quiet: has(b"q"), returns_token: has(b"c"), ..keyed }))
}

/// At the end of a line, a carriage return would be taken for part of that end.
fn is_key(word: &[u8]) -> bool {
    word.len() <= MAX_KEY_BYTES && !word.ends_with(b"\r")
}

fn value_length(word: &[u8]) -> Option<usize> {
    number::<u32>(word).map(|length| length as usize)
}

fn require(holds: bool, error: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(error) }
}
