//! The commands that write a piece.

use std::sync::atomic::Ordering;

use super::{Fault, of_same_key, word};
use crate::clock::Offset;
use crate::pieces::{Content, MOST_ELEMENTS};
use crate::redis::Redis;
use crate::redis::reply::Reply;
use crate::redis::status::Traits;
use crate::redis::wire::Pipeline;
use crate::{Error, Field, Kind, Outline, PIECE_BYTES, Piece, Result};

pub(super) struct Writes {
    pipeline: Pipeline,
    /// How many of them the server will count as someone's writes.
    counted: u64,
    clock: Offset,
    pub(super) traits: Traits,
}

impl Redis {
    /// Adds to `writes` what depends on the copy as it is.
    pub(super) fn make_way(
        &mut self,
        key: &[u8],
        content: &Content,
        writes: &mut Writes,
    ) -> Result<(), Fault> {
        match content {
            Content::Groups(head) if head.is_update => {
                let held = self.groups(key)?;
                writes.change_groups(key, &held, &head.groups);
                Ok(())
            }
            Content::Pending { group, ids, entries } => {
                self.change_pending(key, group, *ids, entries, writes)
            }
            Content::Compared { kind, range, parts }
                if self.read_parts(key, *kind, range)? != *parts =>
            {
                Err(Fault::Changed)
            }
            Content::Positions(head) => self.trim_most(key, head),
            _ => Ok(()),
        }
    }

    pub(super) fn send_writes(&mut self, writes: &Writes) -> Result<Vec<Reply>> {
        let replies = self.wire.send(&writes.pipeline)?;
        let denied = replies.iter().filter(|reply| reply.is_denial()).count() as u64;
        self.peer.own_writes.fetch_add(writes.counted.saturating_sub(denied), Ordering::Relaxed);
        Ok(replies)
    }
}

impl Writes {
    pub(super) fn new(redis: &mut Redis) -> Result<Self> {
        let (clock, traits) = (redis.clock()?, redis.traits()?);
        Ok(Self { pipeline: Pipeline::default(), counted: 0, clock, traits })
    }

    pub(super) fn len(&self) -> usize {
        self.pipeline.len()
    }

    pub(super) fn push(&mut self, words: &[&[u8]]) {
        self.pipeline.push(words);
        self.counted += 1;
    }

    pub(super) fn unlink(&mut self, key: &[u8]) {
        self.pipeline.push(&[b"UNLINK", key]);
    }

    /// For a command that the server counts as no write.
    pub(super) fn read(&mut self, command: &[u8], key: &[u8]) {
        self.pipeline.push(&[command, key]);
    }

    pub(super) fn add(&mut self, key: &[u8], piece: &Piece) -> Result {
        match &piece.content {
            Content::Value(bytes) => self.push(&[b"SET", key, bytes]),
            // `SETRANGE` would fill in zeros for a start that has been evicted.
            Content::Tail(bytes) => self.push(&[b"APPEND", key, bytes]),
            Content::Blocks(blocks) => {
                for (offset, bytes) in blocks {
                    self.push(&[b"SETRANGE", key, &word(offset), bytes]);
                }
            }
            Content::Elements(elements) => {
                self.push_all(&[b"RPUSH", key], elements.iter().map(|it| [&it[..]]));
            }
            Content::Members { kind, present, absent } => {
                self.add_members(key, *kind, present, piece.clock)?;
                let command: &[u8] = match kind {
                    Kind::Hash => b"HDEL",
                    Kind::Set => b"SREM",
                    _ => b"ZREM",
                };
                self.push_all(&[command, key], absent.iter().map(|name| [&name[..]]));
            }
            Content::Groups(head) => self.add_groups(key, head)?,
            Content::Entries(span) => self.add_entries(key, span),
            // What these take depends on the copy, and has been done.
            Content::Pending { .. } | Content::Compared { .. } => {}
            Content::Deleted(ids) => self.push_ids(&[b"XDEL", key], ids.iter().copied()),
            Content::Positions(head) => self.add_positions(key, head),
        }
        Ok(())
    }

    pub(super) fn add_deadline(&mut self, key: &[u8], source: &Outline) {
        match source.deadline {
            Some(at) => self.push(&[b"PEXPIREAT", key, &self.date(at, source.clock)]),
            None => self.push(&[b"PERSIST", key]),
        }
    }

    fn add_members(&mut self, key: &[u8], kind: Kind, fields: &[Field], clock: Offset) -> Result {
        let all = fields.iter();
        match kind {
            Kind::Set => self.push_all(&[b"SADD", key], all.map(|it| [&it.name[..]])),
            Kind::Hash => self.push_all(&[b"HSET", key], all.map(|it| [&it.name[..], &it.value])),
            _ => self.push_all(&[b"ZADD", key], all.map(|it| [&it.value[..], &it.name])),
        }
        // `HSET` has taken away any earlier deadline.
        for (name, at) in fields.iter().filter_map(|it| Some((&it.name, it.deadline?))) {
            if !self.traits.has_field_expiry {
                return Err(Error::Invalid(
                    "some of its fields expire, which needs Redis 7.4 or Valkey 9; upgrade the \
                     server, or remove their expiry with HPERSIST"
                        .to_owned(),
                ));
            }
            self.push(&[b"HPEXPIREAT", key, &self.date(at, clock), b"FIELDS", b"1", name]);
        }
        Ok(())
    }

    /// As many commands that start with `head` as it takes, none of them long.
    pub(super) fn push_all<'a, const N: usize>(
        &mut self,
        head: &[&'a [u8]],
        elements: impl Iterator<Item = [&'a [u8]; N]>,
    ) {
        let mut elements = elements.peekable();
        while elements.peek().is_some() {
            let (mut words, mut bytes) = (head.to_vec(), 0);
            while words.len() < head.len() + N * MOST_ELEMENTS
                && let Some(element) = elements.next_if(|element| {
                    let is_first = words.len() == head.len();
                    bytes += element.iter().map(|word| word.len() as u64).sum::<u64>();
                    is_first || bytes <= PIECE_BYTES
                })
            {
                words.extend(element);
            }
            self.push(&words);
        }
    }

    fn date(&self, deadline: i64, from: Offset) -> Vec<u8> {
        word(deadline.saturating_add(from.shift_to(self.clock)).max(1))
    }
}

/// Judges the reply to a write.
pub(super) fn check(reply: Reply) -> Result<(), Fault> {
    match &reply {
        // `XCLAIM` has not found its entry.
        Reply::Array(claimed) if claimed.is_empty() => Err(Fault::Changed),
        Reply::Error(text) if text.starts_with("NOGROUP") || text.contains(" specified in X") => {
            Err(Fault::Changed)
        }
        _ => of_same_key(reply).map(drop),
    }
}
