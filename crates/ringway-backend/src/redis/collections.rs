//! Reads a key's content in pieces. Equal values can have different `DUMP` payloads: servers differ
//! in their encodings, each orders a hash table by its own seed, and fields expire.

use std::collections::HashSet;

use xxhash_rust::xxh3::Xxh3Default;

use super::Redis;
use super::reply::{Reply, unexpected};
use super::wire::{Pipeline, Wire};
use crate::{Collections, Field, Item, Result};

const PAGE: usize = 128;
const STRING_PIECE: usize = 256 << 10;

impl Collections for Redis {
    fn digest(&mut self, key: &[u8]) -> Result<Option<u128>> {
        self.stop_touching()?;
        let (wire, mut hasher) = (&mut self.wire, Xxh3Default::new());
        let kind = wire.call(&[b"TYPE", key])?.text()?;
        hasher.update(kind.as_bytes());
        match kind.as_str() {
            "string" => ranges(wire, b"GETRANGE", key, STRING_PIECE, &mut hasher)?,
            "list" => ranges(wire, b"LRANGE", key, PAGE, &mut hasher)?,
            "stream" => stream(wire, key, &mut hasher)?,
            "set" => hasher.update(&unordered(wire, b"SSCAN", key)?.to_le_bytes()),
            "hash" => hasher.update(&unordered(wire, b"HSCAN", key)?.to_le_bytes()),
            "zset" => hasher.update(&unordered(wire, b"ZSCAN", key)?.to_le_bytes()),
            _ => return Ok(None),
        }
        Ok(Some(hasher.digest128()))
    }

    fn fields(&mut self, keys: &[&[u8]]) -> Result<Vec<Vec<Field>>> {
        let mut fields = vec![Vec::new(); keys.len()];
        let mut cursors: Vec<_> = (0..keys.len()).map(|place| (place, b"0".to_vec())).collect();
        // Each round takes the next page of every key, and then those fields' deadlines.
        while !cursors.is_empty() {
            self.stop_touching()?;
            let (mut scans, mut dates, mut pages) = <(Pipeline, Pipeline, Vec<_>)>::default();
            for (place, cursor) in &cursors {
                scans.push(&[
                    b"HSCAN",
                    keys[*place],
                    cursor,
                    b"COUNT",
                    PAGE.to_string().as_bytes(),
                ]);
            }
            for ((place, _), reply) in
                std::mem::take(&mut cursors).into_iter().zip(self.wire.send(&scans)?)
            {
                if reply.error_code() == Some("WRONGTYPE") {
                    continue;
                }
                let [cursor, page] = reply.first()?;
                let (cursor, page) = (cursor.bytes()?, page.list_of_bytes()?);
                cursors.extend((cursor != b"0").then_some((place, cursor)));
                if !page.is_empty() {
                    let count = (page.len() / 2).to_string();
                    let head = [b"HPEXPIRETIME", keys[place], b"FIELDS", count.as_bytes()];
                    let names = page.iter().step_by(2).map(Vec::as_slice);
                    dates.push(&head.into_iter().chain(names).collect::<Vec<_>>());
                    pages.push((place, page));
                }
            }
            for ((place, page), dates) in pages.into_iter().zip(self.wire.send(&dates)?) {
                if dates.error_code() != Some("WRONGTYPE") {
                    add_fields(&mut fields[place], page, dates.array()?)?;
                }
            }
        }
        Ok(fields)
    }

    fn understands(&mut self, spare_key: &[u8], item: &Item) -> Result<bool> {
        // With a deadline in the past, the server loads the payload and then drops it.
        let reply = self.wire.reply_to(&[b"RESTORE", spare_key, b"1", &item.payload, b"ABSTTL"])?;
        if reply.error_code() == Some("ERR") && !reply.is_denial() {
            return Ok(false);
        }
        reply.checked().map(|_| true)
    }
}

/// Leaves out the fields that have gone since the page was read.
fn add_fields(fields: &mut Vec<Field>, page: Vec<Vec<u8>>, dates: Vec<Reply>) -> Result {
    let mut page = page.into_iter();
    for date in dates {
        let ((name, value), date) =
            (page.next().zip(page.next()).ok_or_else(unexpected)?, date.integer()?);
        if date != -2 {
            fields.push(Field { name, value, deadline: (date >= 0).then_some(date) });
        }
    }
    Ok(())
}

/// Lengths keep neighbouring parts apart.
fn feed(hasher: &mut Xxh3Default, value: &Reply) {
    match value {
        Reply::Bytes(bytes) => {
            hasher.update(&(bytes.len() as u64).to_le_bytes());
            hasher.update(bytes);
        }
        Reply::Array(parts) => {
            hasher.update(&(!(parts.len() as u64)).to_le_bytes());
            parts.iter().for_each(|part| feed(hasher, part));
        }
        other => hasher.update(format!("{other:?}").as_bytes()),
    }
}

/// The bytes of a string, or the elements of a list.
fn ranges(
    wire: &mut Wire,
    command: &[u8],
    key: &[u8],
    step: usize,
    hasher: &mut Xxh3Default,
) -> Result {
    for first in (0..).step_by(step) {
        let [first, last] = [first, first + step - 1].map(|index| index.to_string());
        let page = wire.call(&[command, key, first.as_bytes(), last.as_bytes()])?;
        feed(hasher, &page);
        match page {
            Reply::Bytes(bytes) if bytes.len() == step => {}
            Reply::Array(elements) if elements.len() == step => {}
            _ => break,
        }
    }
    Ok(())
}

/// The entries, and how far each consumer group has come.
fn stream(wire: &mut Wire, key: &[u8], hasher: &mut Xxh3Default) -> Result {
    let (mut after, count) = ("-".to_owned(), PAGE.to_string());
    loop {
        let page =
            wire.call(&[b"XRANGE", key, after.as_bytes(), b"+", b"COUNT", count.as_bytes()])?;
        let mut page = page.array()?;
        page.iter().for_each(|entry| feed(hasher, entry));
        let Some([id]) = page.pop().map(Reply::first).transpose()? else { break };
        after = format!("({}", id.text()?);
    }
    for group in wire.call(&[b"XINFO", b"GROUPS", key])?.array()? {
        for name in ["name", "pending", "last-delivered-id"] {
            feed(hasher, &group.field(name));
        }
    }
    Ok(())
}

/// A scan may return an element twice, so the elements' hashes are gathered before they are summed.
fn unordered(wire: &mut Wire, scan: &[u8], key: &[u8]) -> Result<u128> {
    let (mut cursor, mut hashes) = (b"0".to_vec(), HashSet::new());
    loop {
        let [next, page] =
            wire.call(&[scan, key, &cursor, b"COUNT", PAGE.to_string().as_bytes()])?.first()?;
        for element in page.array()?.chunks(if scan == b"SSCAN" { 1 } else { 2 }) {
            let mut hasher = Xxh3Default::new();
            match element {
                // Servers print one score in different ways.
                [member, score] if scan == b"ZSCAN" => {
                    let score: f64 = score.clone().text()?.parse().map_err(|_| unexpected())?;
                    feed(&mut hasher, member);
                    hasher.update(&(score + 0.0).to_le_bytes());
                }
                parts => parts.iter().for_each(|part| feed(&mut hasher, part)),
            }
            hashes.insert(hasher.digest128());
        }
        cursor = next.bytes()?;
        if cursor == b"0" {
            return Ok(hashes.into_iter().fold(0, u128::wrapping_add));
        }
    }
}
