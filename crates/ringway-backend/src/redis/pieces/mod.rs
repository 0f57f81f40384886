//! Reads and writes keys with their own types' commands.

mod read;
mod read_stream;
mod write;
mod write_stream;

use std::collections::HashSet;

use self::write::Writes;
use super::Redis;
use super::reply::Reply;
use super::wire::Pipeline;
use crate::pieces::Content;
use crate::pieces::stream::Id;
use crate::{
    Contents, Error, Field, Item, Kind, Outline, Piece, Pieces, Reading, Result, Serialized,
};

impl Pieces for Redis {
    fn outlines(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Outline>>> {
        self.stop_touching()?;
        let (clock, kinds, mut pipeline) = (self.clock()?, self.kinds(keys)?, Pipeline::default());
        for (key, kind) in keys.iter().zip(&kinds) {
            match kind {
                Some(Kind::String) => pipeline.push(&[b"STRLEN", key]),
                Some(Kind::List) => pipeline.push(&[b"LLEN", key]),
                Some(Kind::Hash) => pipeline.push(&[b"HLEN", key]),
                Some(Kind::Set) => pipeline.push(&[b"SCARD", key]),
                Some(Kind::SortedSet) => pipeline.push(&[b"ZCARD", key]),
                Some(Kind::Stream) => pipeline.push(&[b"XINFO", b"STREAM", key]),
                Some(Kind::Opaque) | None => pipeline.push(&[b"EXISTS", key]),
            }
        }
        let lengths = self.wire.send(&pipeline)?.into_iter().zip(self.deadlines(keys)?);
        let outline = |(kind, (reply, deadline)): (Option<Kind>, (Reply, i64))| {
            let Some(kind) = kind.filter(|_| deadline != -2) else { return Ok(None) };
            let (length, last_id) = match reply {
                // It has just been replaced, which whoever reads it will find.
                _ if is_of_another_key(&reply) => (0, Id::default()),
                Reply::Array(_) => {
                    (reply.field("length").integer()?, id_in(reply.field("last-generated-id"))?)
                }
                _ => (reply.integer()?, Id::default()),
            };
            let deadline = (deadline >= 0).then_some(deadline);
            Ok(Some(Outline { kind, length: length.unsigned_abs(), deadline, last_id, clock }))
        };
        kinds.into_iter().zip(lengths).map(outline).collect()
    }

    fn read(&mut self, key: &[u8], reading: &mut Reading) -> Result<Option<Piece>> {
        let clock = self.clock()?;
        match self.read_step(key, reading) {
            Ok(content) => Ok(Some(Piece { content, clock })),
            Err(Fault::Changed) => Ok(None),
            Err(Fault::Failed(error)) => Err(error),
        }
    }

    fn write(&mut self, key: &[u8], piece: &Piece) -> Result<bool> {
        let mut writes = Writes::new(self)?;
        let written = self.make_way(key, &piece.content, &mut writes).and_then(|()| {
            writes.add(key, piece)?;
            self.send_writes(&writes)?.into_iter().try_for_each(write::check)
        });
        is_unchanged(written)
    }

    fn has_members(&mut self, key: &[u8], piece: &Piece, slack: i64) -> Result<bool> {
        let Content::Members { kind, present, .. } = &piece.content else { return Ok(false) };
        let horizon = piece.clock.now() + slack;
        let lasts = |field: &&Field| field.deadline.is_none_or(|at| at > horizon);
        let wanted: Vec<_> = present.iter().filter(lasts).collect();
        let names = wanted.iter().map(|field| field.name.clone()).collect();
        let shift = piece.clock.shift_to(self.clock()?);
        let is_same = |(own, other): (&Field, &&Field)| {
            // Servers print one score in different ways.
            let score = |field: &Field| str::from_utf8(&field.value).ok()?.parse::<f64>().ok();
            let has_value = match kind {
                Kind::SortedSet => score(own).is_some() && score(own) == score(other),
                _ => own.value == other.value,
            };
            let deadlines = own.deadline.zip(other.deadline);
            has_value
                && deadlines.map_or(own.deadline == other.deadline, |(own, other)| {
                    own.abs_diff(other + shift) <= slack as u64
                })
        };
        is_unchanged(self.read_members(key, *kind, names).and_then(|(held, absent)| {
            let has_all = absent.is_empty() && held.iter().zip(&wanted).all(is_same);
            if has_all { Ok(()) } else { Err(Fault::Changed) }
        }))
    }

    fn set_deadline(&mut self, key: &[u8], source: &Outline) -> Result {
        let mut writes = Writes::new(self)?;
        writes.add_deadline(key, source);
        self.send_writes(&writes)?.into_iter().try_for_each(|reply| reply.checked().map(drop))
    }

    fn install(&mut self, temporary: &[u8], key: &[u8], source: &Outline) -> Result {
        let mut writes = Writes::new(self)?;
        writes.add_deadline(temporary, source);
        // `RENAME` alone would free the old value in one blocking call.
        writes.unlink(key);
        writes.push(&[b"RENAME", temporary, key]);
        // All of it may have expired.
        let mut replies =
            self.send_writes(&writes)?.into_iter().filter(|it| !is_of_another_key(it));
        replies.try_for_each(|reply| reply.checked().map(drop))
    }

    fn contents(&mut self, items: &[(&[u8], &Item)]) -> Result<Vec<Contents>> {
        let keys: Vec<_> = items.iter().map(|(key, _)| *key).collect();
        let (clock, kinds, mut pipeline) = (self.clock()?, self.kinds(&keys)?, Pipeline::default());
        for (key, kind) in keys.iter().zip(&kinds) {
            match kind {
                Some(Kind::String) => pipeline.push(&[b"GET", key]),
                Some(Kind::List) => pipeline.push(&[b"LRANGE", key, b"0", b"-1"]),
                Some(Kind::Hash) => pipeline.push(&[b"HGETALL", key]),
                Some(Kind::Set) => pipeline.push(&[b"SMEMBERS", key]),
                Some(Kind::SortedSet) => {
                    pipeline.push(&[b"ZRANGE", key, b"0", b"-1", b"WITHSCORES"])
                }
                _ => pipeline.push(&[b"EXISTS", key]),
            }
        }
        let replies = kinds.into_iter().zip(self.wire.send(&pipeline)?);
        let contents = replies.zip(items).map(|((kind, reply), (key, item))| {
            let content = match (kind, reply) {
                (None, _) | (_, Reply::Nil) => return Ok(Contents::Absent),
                (_, reply) if is_of_another_key(&reply) => return Ok(Contents::Changed),
                (Some(Kind::Opaque), _) => {
                    return Ok(Contents::Opaque("only DUMP can read its type".to_owned()));
                }
                (Some(Kind::Stream), _) => return self.stream_contents(key, item),
                (Some(Kind::String), reply) => Content::Value(reply.bytes()?),
                (Some(Kind::List), reply) => Content::Elements(reply.list_of_bytes()?),
                (Some(kind), reply) => {
                    let present = match kind == Kind::Hash && !item.fields.is_empty() {
                        true => item.fields.clone(),
                        false => read::fields_in(kind, reply)?,
                    };
                    Content::Members { kind, present, absent: Vec::new() }
                }
            };
            Ok(Contents::Pieces(vec![Piece { content, clock }]))
        });
        contents.collect()
    }

    fn serialize(&mut self, temporary: &[u8], keys: &[&[Piece]]) -> Result<Vec<Serialized>> {
        let (mut writes, mut counts) = (Writes::new(self)?, Vec::new());
        for pieces in keys {
            let start = writes.len();
            writes.unlink(temporary);
            let added = pieces.iter().try_for_each(|piece| writes.add(temporary, piece));
            writes.read(b"DUMP", temporary);
            // An eviction between two commands would leave only the later elements.
            let (command, least) = least_length(pieces);
            writes.read(command, temporary);
            counts.push((writes.len() - start, added, least));
        }
        writes.unlink(temporary);
        let mut replies = self.send_writes(&writes)?.into_iter();
        let serialized = counts.into_iter().map(|(count, added, least)| {
            let mut own: Vec<_> = replies.by_ref().take(count).collect();
            let is_whole = own.pop().unwrap_or_default().integer().map(|it| it >= least as i64);
            let payload = own.pop().unwrap_or_default().optional_bytes();
            let built = added.map_err(Fault::Failed);
            let built = built.and_then(|()| own.into_iter().try_for_each(write::check));
            match built.and_then(|()| Ok((payload?, is_whole?))) {
                Ok((payload, true)) => Serialized::Payload(payload),
                Ok((_, false)) | Err(Fault::Changed) => Serialized::Changed,
                Err(Fault::Failed(error)) => Serialized::Refused(error.to_string()),
            }
        });
        Ok(serialized.collect())
    }
}

enum Fault {
    /// The key is not the one that the earlier pieces were of.
    Changed,
    Failed(Error),
}

impl From<Error> for Fault {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl Redis {
    fn kinds(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Kind>>> {
        let kind = |reply: Reply| {
            Ok(Some(match &*reply.text()? {
                "none" => return Ok(None),
                "string" => Kind::String,
                "list" => Kind::List,
                "hash" => Kind::Hash,
                "set" => Kind::Set,
                "zset" => Kind::SortedSet,
                "stream" => Kind::Stream,
                _ => Kind::Opaque,
            }))
        };
        self.wire.for_each_key(&[b"TYPE"], keys, &[])?.into_iter().map(kind).collect()
    }

    fn stream_contents(&mut self, key: &[u8], item: &Item) -> Result<Contents> {
        let Some(outline) = self.outlines(&[key])?.pop().flatten() else {
            return Ok(Contents::Absent);
        };
        if outline.kind != Kind::Stream {
            return Ok(Contents::Changed);
        }
        let (mut reading, mut pieces) = (Reading::whole(&outline, item.stored_bytes), Vec::new());
        while !reading.is_done() {
            match self.read(key, &mut reading) {
                Ok(Some(piece)) => pieces.push(piece),
                Ok(None) => return Ok(Contents::Changed),
                Err(Error::Invalid(reason)) => return Ok(Contents::Opaque(reason)),
                Err(error) => return Err(error),
            }
        }
        Ok(Contents::Pieces(pieces))
    }

    /// Sends one command that reads.
    fn ask(&mut self, words: &[&[u8]]) -> Result<Reply, Fault> {
        of_same_key(self.wire.reply_to(words)?)
    }
}

/// The command that tells the length of a key made of these pieces, and the least that it may say.
fn least_length(pieces: &[Piece]) -> (&'static [u8], usize) {
    match pieces.last().map(|piece| &piece.content) {
        Some(Content::Elements(elements)) => (b"LLEN", elements.len()),
        Some(Content::Members { kind: Kind::Set, present, .. }) => (b"SCARD", present.len()),
        Some(Content::Members { kind: Kind::SortedSet, present, .. }) => (b"ZCARD", present.len()),
        Some(Content::Members { present, .. }) => {
            let lasting = present.iter().filter(|field| field.deadline.is_none());
            (b"HLEN", HashSet::<_>::from_iter(lasting.map(|field| &field.name)).len())
        }
        Some(Content::Positions(_)) => {
            let entries = pieces.iter().filter_map(|piece| match &piece.content {
                Content::Entries(span) => Some(span.entries.values()),
                _ => None,
            });
            (b"XLEN", entries.flatten().filter(|words| !words.is_empty()).count())
        }
        _ => (b"EXISTS", 1),
    }
}

/// Whether it says that the key has gone, or is of another type.
fn is_of_another_key(reply: &Reply) -> bool {
    matches!(reply, Reply::Error(text) if text.starts_with("WRONGTYPE") || text == "ERR no such key")
}

fn of_same_key(reply: Reply) -> Result<Reply, Fault> {
    if is_of_another_key(&reply) { Err(Fault::Changed) } else { Ok(reply.checked()?) }
}

fn is_unchanged(outcome: Result<(), Fault>) -> Result<bool> {
    match outcome {
        Ok(()) => Ok(true),
        Err(Fault::Changed) => Ok(false),
        Err(Fault::Failed(error)) => Err(error),
    }
}

fn id_in(reply: Reply) -> Result<Id> {
    Id::parse(&reply.bytes()?).ok_or_else(super::reply::unexpected)
}

fn word(number: impl ToString) -> Vec<u8> {
    number.to_string().into()
}
