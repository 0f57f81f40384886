//! Reads the next piece of a string, list, hash, set or sorted set.

use std::ops::Range;

use super::{Fault, of_same_key, word};
use crate::pieces::{Content, MOST_ELEMENTS, Step};
use crate::redis::Redis;
use crate::redis::reply::{Reply, unexpected};
use crate::redis::wire::Pipeline;
use crate::{BLOCK_BYTES, Field, Kind, PIECE_BYTES, Reading, Result};

impl Redis {
    pub(super) fn read_step(
        &mut self,
        key: &[u8],
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let kind = reading.kind;
        match reading.steps.pop_front().ok_or_else(unexpected)? {
            Step::Range(range) => self.read_range(key, range, reading),
            Step::Blocks(mut blocks) => {
                let rest = blocks.split_off(blocks.len().min((PIECE_BYTES / BLOCK_BYTES) as usize));
                reading.go_on_with(Step::Blocks(rest));
                self.read_blocks(key, &blocks)
            }
            Step::Compared(range) => {
                Ok(Content::Compared { parts: self.read_parts(key, kind, &range)?, kind, range })
            }
            Step::Scan { cursor } => self.scan_members(key, &cursor, reading),
            Step::Members(mut names) => {
                let names = {
                    let last = names.split_off(names.len().saturating_sub(reading.count));
                    reading.go_on_with(Step::Members(names));
                    last
                };
                let (present, absent) = self.read_members(key, kind, names)?;
                reading.note(present.len() as u64, bytes_of(&present));
                Ok(Content::Members { kind, present, absent })
            }
            Step::Groups { copied, with_pending } => {
                self.read_groups(key, copied, with_pending, reading)
            }
            Step::Pending { group, ids } => self.read_pending(key, group, ids, reading),
            Step::Entries { after } => self.read_entries(key, after, reading),
            Step::Deleted(mut ids) => {
                reading.go_on_with(Step::Deleted(ids.split_off(ids.len().min(MOST_ELEMENTS))));
                self.read_deleted(key, ids)
            }
            Step::Positions => Ok(Content::Positions(reading.head.clone())),
        }
    }

    /// Neither kind can shrink without being copied again, so a short reply is of another key.
    fn read_range(
        &mut self,
        key: &[u8],
        range: Range<u64>,
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let is_string = reading.kind == Kind::String;
        let most = if is_string { PIECE_BYTES } else { reading.count as u64 };
        let end = range.end.min(range.start + most);
        let mut parts = self.read_parts(key, reading.kind, &(range.start..end))?;
        let bytes: usize = parts.iter().map(Vec::len).sum();
        let (length, content) = match is_string {
            true => (bytes, Content::Tail(parts.remove(0))),
            false => (parts.len(), Content::Elements(parts)),
        };
        reading.note(length as u64, bytes as u64);
        reading.go_on_with(Step::Range(end..range.end));
        if length as u64 == end - range.start { Ok(content) } else { Err(Fault::Changed) }
    }

    /// A list's elements, or one run of a string's bytes.
    pub(super) fn read_parts(
        &mut self,
        key: &[u8],
        kind: Kind,
        range: &Range<u64>,
    ) -> Result<Vec<Vec<u8>>, Fault> {
        let [first, last] = [range.start, range.end - 1].map(word);
        Ok(match kind {
            Kind::String => vec![self.ask(&[b"GETRANGE", key, &first, &last])?.bytes()?],
            _ => self.ask(&[b"LRANGE", key, &first, &last])?.list_of_bytes()?,
        })
    }

    fn read_blocks(&mut self, key: &[u8], blocks: &[Range<u64>]) -> Result<Content, Fault> {
        let mut pipeline = Pipeline::default();
        for block in blocks {
            pipeline.push(&[b"GETRANGE", key, &word(block.start), &word(block.end - 1)]);
        }
        let replies = blocks.iter().zip(self.wire.send(&pipeline)?);
        let blocks = replies.map(|(block, reply)| Ok((block.start, of_same_key(reply)?.bytes()?)));
        Ok(Content::Blocks(blocks.collect::<Result<_, Fault>>()?))
    }

    fn scan_members(
        &mut self,
        key: &[u8],
        cursor: &[u8],
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let kind = reading.kind;
        let command: &[u8] = match kind {
            Kind::Hash => b"HSCAN",
            Kind::Set => b"SSCAN",
            _ => b"ZSCAN",
        };
        let [cursor, page] =
            self.ask(&[command, key, cursor, b"COUNT", &word(reading.count)])?.first()?;
        let (cursor, mut present) = (cursor.bytes()?, fields_in(kind, page)?);
        reading.note(present.len() as u64, bytes_of(&present));
        if cursor != b"0" {
            reading.go_on_with(Step::Scan { cursor });
        }
        self.add_deadlines(key, kind, &mut present)?;
        Ok(Content::Members { kind, present, absent: Vec::new() })
    }

    /// Returns those that are there, in order, and the names of the others.
    pub(super) fn read_members(
        &mut self,
        key: &[u8],
        kind: Kind,
        names: Vec<Vec<u8>>,
    ) -> Result<(Vec<Field>, Vec<Vec<u8>>), Fault> {
        let (mut present, mut absent) = (Vec::new(), Vec::new());
        if names.is_empty() {
            return Ok((present, absent));
        }
        let command: &[u8] = match kind {
            Kind::Hash => b"HMGET",
            Kind::Set => b"SMISMEMBER",
            _ => b"ZMSCORE",
        };
        let words = [command, key].into_iter().chain(names.iter().map(Vec::as_slice));
        let values = self.ask(&words.collect::<Vec<_>>())?.array()?;
        for (name, value) in names.into_iter().zip(values) {
            match value {
                Reply::Nil | Reply::Integer(0) => absent.push(name),
                Reply::Integer(_) => present.push(Field::new(name, Vec::new())),
                value => present.push(Field::new(name, value.bytes()?)),
            }
        }
        absent.extend(self.add_deadlines(key, kind, &mut present)?);
        Ok((present, absent))
    }

    /// Takes out the fields that have gone since they were read, and returns their names.
    fn add_deadlines(
        &mut self,
        key: &[u8],
        kind: Kind,
        fields: &mut Vec<Field>,
    ) -> Result<Vec<Vec<u8>>, Fault> {
        if kind != Kind::Hash || fields.is_empty() || !self.traits()?.has_field_expiry {
            return Ok(Vec::new());
        }
        let count = word(fields.len());
        let head = [b"HPEXPIRETIME", key, b"FIELDS", &count].into_iter();
        let words: Vec<_> = head.chain(fields.iter().map(|field| &field.name[..])).collect();
        let dates = self.ask(&words)?.array()?;
        for (field, date) in fields.iter_mut().zip(dates) {
            field.deadline = Some(date.integer()?).filter(|&date| date != -1);
        }
        Ok(fields.extract_if(.., |field| field.deadline == Some(-2)).map(|it| it.name).collect())
    }
}

/// From names alone for a set, and otherwise names and values in turn.
pub(super) fn fields_in(kind: Kind, reply: Reply) -> Result<Vec<Field>> {
    let mut words = reply.list_of_bytes()?.into_iter();
    let fields = std::iter::from_fn(|| {
        let name = words.next()?;
        Some(Field::new(name, if kind == Kind::Set { Vec::new() } else { words.next()? }))
    });
    Ok(fields.collect())
}

fn bytes_of(fields: &[Field]) -> u64 {
    fields.iter().map(|field| field.name.len() + field.value.len()).sum::<usize>() as u64
}
