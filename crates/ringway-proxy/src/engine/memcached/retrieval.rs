//! Splits a `get` or its like by key, and merges what comes back.

use bytes::Bytes;
use rustc_hash::FxHashMap;

use super::tokens::Salt;
use crate::engine::session::{self, Decision, Part};
use crate::routing::{Refusal, Route};
use crate::wire::memcached::reply::block_length;
use crate::wire::memcached::request::{MAX_LINE_BYTES, Retrieval};
use crate::wire::memcached::{first_line, is_error, words};
use crate::wire::{Effect, Expect, Limits, Rope};

const END: &[u8] = b"END\r\n";

pub(crate) enum Merge {
    /// Any error, or else the first reply.
    Same,
    /// One meta reply, with a token in it.
    Salted(Salt),
    Values(Box<Values>),
}

/// Values are returned in the order of the request's keys, as one server would.
pub(crate) struct Values {
    line: Bytes,
    head: usize,
    effect: Effect,
    part_of_key: Vec<u32>,
    salts: Option<Vec<Salt>>,
}

impl Retrieval {
    /// `spelled` has the words before the keys. Where one node has them all, it gets the keys too.
    pub(super) fn decide(
        self,
        line: &[u8],
        spelled: &mut Vec<u8>,
        route: &mut Route<'_>,
    ) -> Result<Decision, Refusal> {
        let mut keys = words(line).skip(self.head);
        if !self.returns_tokens && line.len() <= MAX_LINE_BYTES {
            let node = route.owner(keys.next().expect("a retrieval has a key"), self.effect)?;
            if keys.all(|key| route.owner(key, self.effect) == Ok(node)) {
                for key in words(line).skip(self.head) {
                    spelled.push(b' ');
                    spelled.extend_from_slice(key);
                }
                return Ok(Decision::Forward { node, length: line.len(), expect: Expect::One });
            }
        }
        self.scatter(line, spelled, route)
    }

    fn scatter(self, line: &[u8], head: &[u8], route: &mut Route<'_>) -> Result<Decision, Refusal> {
        let (mut parts, mut part_of_key) = (Vec::<Part>::new(), Vec::new());
        let mut open_parts = FxHashMap::<usize, usize>::default();
        for key in words(line).skip(self.head) {
            if part_of_key.len() == Limits::USUAL.arguments {
                return Err(Refusal("too many keys; ask for fewer at once"));
            }
            let node = route.owner(key, self.effect)?;
            let has_room = |&it: &usize| parts[it].request.len() + key.len() + 3 <= MAX_LINE_BYTES;
            let part = open_parts.get(&node).copied().filter(has_room).unwrap_or(parts.len());
            if part == parts.len() {
                open_parts.insert(node, part);
                parts.push(Part { node, request: Rope::default(), expect: Expect::One });
                parts[part].request.write(head);
            }
            parts[part].request.write(b" ");
            parts[part].request.write(key);
            part_of_key.push(part as u32);
        }
        parts.iter_mut().for_each(|part| part.request.write(b"\r\n"));
        let salts = parts.iter().map(|part| Salt::of(route.view, part.node));
        let (line, salts) =
            (Bytes::copy_from_slice(line), self.returns_tokens.then(|| salts.collect()));
        let values =
            Box::new(Values { line, head: self.head, effect: self.effect, part_of_key, salts });
        Ok(Decision::Scatter(parts, session::Merge::Memcached(Merge::Values(values))))
    }
}

impl Merge {
    pub(crate) fn is_write(&self) -> bool {
        !matches!(self, Self::Values(values) if values.effect == Effect::Read)
    }

    pub(crate) fn held_bytes(&self) -> usize {
        let Self::Values(values) = self else { return 0 };
        values.line.len() + size_of_val(&values.part_of_key[..])
    }

    pub(crate) fn write(&self, replies: &[Bytes], out: &mut Rope) {
        let first = &replies[0];
        match self {
            Self::Same => out.push(replies.iter().find(|it| is_error(it)).unwrap_or(first).clone()),
            Self::Salted(salt) => salt.write_reply(first, first, out),
            Self::Values(values) => values.write(replies, out),
        }
    }
}

impl Values {
    fn write(&self, replies: &[Bytes], out: &mut Rope) {
        let (mut unread, mut found): (Vec<_>, _) =
            (replies.iter().map(|it| &it[..]).collect(), Vec::new());
        for (key, &part) in words(&self.line).skip(self.head).zip(&self.part_of_key) {
            let part = part as usize;
            found.extend(take_value(&mut unread[part], key).map(|block| (part, block)));
        }
        // A key on a failed node is not a miss.
        if let Some(rest) = unread.into_iter().find(|&rest| rest != END) {
            let unasked = b"SERVER_ERROR a node sent a value that was not asked for\r\n";
            return out.write(if is_error(rest) { rest } else { unasked });
        }
        for (part, block) in found {
            match &self.salts {
                Some(salts) => salts[part].write_reply(&replies[part], block, out),
                None => out.push_part(&replies[part], block),
            }
        }
        out.write(END);
    }
}

fn take_value<'a>(reply: &mut &'a [u8], key: &[u8]) -> Option<&'a [u8]> {
    reply.strip_prefix(b"VALUE ")?.strip_prefix(key)?.strip_prefix(b" ")?;
    reply.split_off(..block_length(first_line(reply)?)?)
}
