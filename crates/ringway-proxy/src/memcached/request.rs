//! Reads a request's first line.
//!
//! It accepts only what memcached is sure to answer with exactly one reply. Otherwise a value
//! could be run as commands, and other clients of the shared connection would get wrong replies.

use std::borrow::Cow;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;

use super::words;
use crate::protocol::number;
use crate::route::Effect::{self, Read, Write};

/// memcached closes the connection at about this length, except for `get`.
pub(super) const MAX_LINE_BYTES: usize = 2000;
const MAX_KEY_BYTES: usize = 250;
const MAX_WORDS: usize = 19;

const ERROR: &str = "ERROR\r\n";
const BAD_FORMAT: &str = "CLIENT_ERROR bad command line format\r\n";
const BAD_EXPIRY: &str = "CLIENT_ERROR invalid exptime argument\r\n";

pub(super) struct Line<'a> {
    /// Or the error to reply with.
    pub(super) request: Result<Request<'a>, &'static str>,
    /// How long the value after the line is, without its line end.
    pub(super) value_length: Option<usize>,
    /// The word `noreply`, where it counts.
    pub(super) noreply: Option<&'a [u8]>,
}

pub(super) enum Request<'a> {
    Retrieve(Retrieval),
    Keyed(Keyed<'a>),
    /// Of the key `noreply`. Newer servers take it for the option if it ends the line, and stay silent.
    DeleteNoreply,
    FlushAll,
    Stats,
    Version,
    Quit,
    Fixed(&'static str),
}

#[derive(Clone, Copy)]
pub(super) struct Retrieval {
    /// How many words come before the keys.
    pub(super) head: usize,
    pub(super) effect: Effect,
    pub(super) returns_tokens: bool,
}

pub(super) struct Keyed<'a> {
    pub(super) key: Cow<'a, [u8]>,
    pub(super) effect: Effect,
    pub(super) is_quiet: bool,
    /// The CAS tokens in the line.
    pub(super) tokens: Vec<&'a [u8]>,
    pub(super) returns_token: bool,
}

type Outcome<'a> = Result<Request<'a>, &'static str>;

impl<'a> Line<'a> {
    pub(super) fn read(line: &'a [u8]) -> Self {
        let mut rest = words(line);
        let name = rest.next().unwrap_or_default();
        let mut read = Self { request: Err(ERROR), value_length: None, noreply: None };
        if let b"get" | b"gets" | b"gat" | b"gats" = name {
            read.request = retrieval(name, rest);
        } else {
            let mut arguments = [&[][..]; MAX_WORDS];
            let count = arguments.iter_mut().zip(rest).map(|(place, word)| *place = word).count();
            read.request = read.other(name, &arguments[..count]);
            if line.len() > MAX_LINE_BYTES || count == MAX_WORDS {
                read.request = Err("CLIENT_ERROR line too long\r\n");
            }
        }
        // Newer servers know no command after a space.
        if line.starts_with(b" ") {
            read.request = Err(ERROR);
        }
        if memchr::memchr(0, line).is_some() {
            read.request = Err(BAD_FORMAT);
        }
        read
    }

    fn other(&mut self, name: &[u8], arguments: &[&'a [u8]]) -> Outcome<'a> {
        let is_count = |word: &[u8]| word[0].is_ascii_digit() && number::<u64>(word).is_some();
        let mut without_noreply = |least: usize| match arguments {
            [rest @ .., last @ b"noreply"] if rest.len() >= least => {
                self.noreply = Some(last);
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
                let is_flags = is_count(flags) && number::<u32>(flags).is_some();
                require(is_flags && is_expiry(expiry), BAD_FORMAT)?;
                require(self.value_length.is_some() && is_count(length), BAD_FORMAT)?;
                require(tokens.iter().all(|token| is_count(token)), BAD_FORMAT)?;
                Ok(Request::Keyed(Keyed { tokens: tokens.to_vec(), ..Keyed::write(key)? }))
            }
            b"incr" | b"decr" | b"touch" => {
                let &[key, amount] = without_noreply(2) else { return Err(ERROR) };
                if name == b"touch" {
                    require(is_expiry(amount), BAD_EXPIRY)?;
                } else {
                    require(is_count(amount), "CLIENT_ERROR invalid numeric delta argument\r\n")?;
                }
                Keyed::write(key).map(Request::Keyed)
            }
            b"delete" => match without_noreply(1) {
                [b"noreply"] => Ok(Request::DeleteNoreply),
                [key] | [key, b"0"] => Keyed::write(key).map(Request::Keyed),
                [_, _] => {
                    Err("CLIENT_ERROR bad command line format.  Usage: delete <key> [noreply]\r\n")
                }
                _ => Err(ERROR),
            },
            b"ms" => {
                let [key, length, flags @ ..] = arguments else { return Err(BAD_FORMAT) };
                self.value_length = value_length(length);
                require(self.value_length.is_some() && is_count(length), BAD_FORMAT)?;
                meta(name, key, flags)
            }
            b"mg" | b"md" | b"ma" | b"me" => {
                let (key, flags) = arguments.split_first().ok_or(ERROR)?;
                meta(name, key, flags)
            }
            b"flush_all" => match without_noreply(0) {
                [] => Ok(Request::FlushAll),
                [delay] => require(is_expiry(delay), BAD_EXPIRY).map(|()| Request::FlushAll),
                _ => Err(ERROR),
            },
            b"verbosity" => match without_noreply(0) {
                [level] if is_count(level) => Ok(Request::Fixed("OK\r\n")),
                _ => Err(ERROR),
            },
            b"mn" => Ok(Request::Fixed("MN\r\n")),
            b"stats" if arguments.is_empty() => Ok(Request::Stats),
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

impl<'a> Keyed<'a> {
    fn write(key: &'a [u8]) -> Result<Self, &'static str> {
        require(key.len() <= MAX_KEY_BYTES, BAD_FORMAT)?;
        let (key, tokens) = (key.into(), Vec::new());
        Ok(Self { key, effect: Write, is_quiet: false, tokens, returns_token: false })
    }
}

fn retrieval<'a>(name: &[u8], mut rest: impl Iterator<Item = &'a [u8]>) -> Outcome<'a> {
    let touches = name.starts_with(b"gat");
    if touches {
        let expiry = rest.next().ok_or(ERROR)?;
        require(is_expiry(expiry), BAD_EXPIRY)?;
    }
    let longest = rest.map(<[u8]>::len).max().ok_or(ERROR)?;
    require(longest <= MAX_KEY_BYTES, BAD_FORMAT)?;
    let (head, effect) = if touches { (2, Write) } else { (1, Read) };
    Ok(Request::Retrieve(Retrieval { head, effect, returns_tokens: name.ends_with(b"s") }))
}

fn meta<'a>(name: &[u8], key: &'a [u8], flags: &[&'a [u8]]) -> Outcome<'a> {
    let has = |letters: &[u8]| flags.iter().any(|flag| letters.contains(&flag[0]));
    let mut keyed = Keyed::write(key)?;
    if has(b"b") {
        let decoded = BASE64_STANDARD.decode(key);
        keyed.key = decoded.map_err(|_| "CLIENT_ERROR error decoding key\r\n")?.into();
    }
    // Its reply holds the key as it is, where a line end would pass for the start of another reply.
    require(name != b"me" || !keyed.key.contains(&b'\n'), BAD_FORMAT)?;
    if name == b"me" || (name == b"mg" && !has(b"TNRE")) {
        keyed.effect = Read;
    }
    keyed.tokens =
        flags.iter().filter(|flag| b"CE".contains(&flag[0])).map(|it| &it[1..]).collect();
    Ok(Request::Keyed(Keyed { is_quiet: has(b"q"), returns_token: has(b"c"), ..keyed }))
}

fn is_expiry(word: &[u8]) -> bool {
    word.len() <= 20 && number::<i32>(word).is_some()
}

fn value_length(word: &[u8]) -> Option<usize> {
    number::<u32>(word).map(|length| length as usize)
}

fn require(holds: bool, error: &'static str) -> Result<(), &'static str> {
    if holds { Ok(()) } else { Err(error) }
}
