//! Hashes a key's content. Equal values can have different `DUMP` payloads: servers differ in
//! their encodings, and each orders a hash table by its own seed.

use std::collections::HashSet;

use redis::Value;
use xxhash_rust::xxh3::Xxh3Default;

use super::wire::{Wire, convert};
use crate::Result;

const PAGE: usize = 1000;

/// Returns `None` for an absent key, or one of a module's type.
pub(super) fn of(wire: &mut Wire, key: &[u8]) -> Result<Option<u128>> {
    let kind: String = wire.call(&[b"TYPE", key])?;
    let mut hasher = Xxh3Default::new();
    hasher.update(kind.as_bytes());
    match kind.as_str() {
        "string" => feed(&mut hasher, &wire.call(&[b"GET", key])?),
        "list" => list(wire, key, &mut hasher)?,
        "stream" => stream(wire, key, &mut hasher)?,
        "set" => hasher.update(&unordered(wire, b"SSCAN", key)?.to_le_bytes()),
        "hash" => hasher.update(&unordered(wire, b"HSCAN", key)?.to_le_bytes()),
        "zset" => hasher.update(&unordered(wire, b"ZSCAN", key)?.to_le_bytes()),
        _ => return Ok(None),
    }
    Ok(Some(hasher.digest128()))
}

/// Lengths keep neighbouring parts apart.
fn feed(hasher: &mut Xxh3Default, value: &Value) {
    match value {
        Value::BulkString(bytes) => {
            hasher.update(&(bytes.len() as u64).to_le_bytes());
            hasher.update(bytes);
        }
        Value::Array(parts) => {
            hasher.update(&(!(parts.len() as u64)).to_le_bytes());
            parts.iter().for_each(|part| feed(hasher, part));
        }
        other => hasher.update(format!("{other:?}").as_bytes()),
    }
}

fn list(wire: &mut Wire, key: &[u8], hasher: &mut Xxh3Default) -> Result {
    for first in (0..).step_by(PAGE) {
        let [first, last] = [first, first + PAGE - 1].map(|index| index.to_string());
        let page: Vec<Value> = wire.call(&[b"LRANGE", key, first.as_bytes(), last.as_bytes()])?;
        page.iter().for_each(|element| feed(hasher, element));
        if page.len() < PAGE {
            break;
        }
    }
    Ok(())
}

/// The entries, and how far each consumer group has come.
fn stream(wire: &mut Wire, key: &[u8], hasher: &mut Xxh3Default) -> Result {
    let mut after = "-".to_owned();
    loop {
        let page: Vec<Value> = wire.call(&[
            b"XRANGE",
            key,
            after.as_bytes(),
            b"+",
            b"COUNT",
            PAGE.to_string().as_bytes(),
        ])?;
        page.iter().for_each(|entry| feed(hasher, entry));
        let Some(last) = page.into_iter().next_back() else { break };
        after = format!("({}", convert::<(String, Value)>(last)?.0);
    }
    for group in wire.call::<Vec<Value>>(&[b"XINFO", b"GROUPS", key])? {
        let fields: std::collections::HashMap<String, Value> = convert(group)?;
        ["name", "pending", "last-delivered-id"]
            .into_iter()
            .filter_map(|name| fields.get(name))
            .for_each(|value| feed(hasher, value));
    }
    Ok(())
}

/// A scan may return an element twice, so the elements' hashes are gathered before they are summed.
fn unordered(wire: &mut Wire, scan: &[u8], key: &[u8]) -> Result<u128> {
    let (mut cursor, mut hashes) = (b"0".to_vec(), HashSet::new());
    loop {
        let page: Vec<Value>;
        (cursor, page) = wire.call(&[scan, key, &cursor, b"COUNT", PAGE.to_string().as_bytes()])?;
        for element in page.chunks(if scan == b"SSCAN" { 1 } else { 2 }) {
            let mut hasher = Xxh3Default::new();
            match element {
                // Servers print one score in different ways.
                [member, score] if scan == b"ZSCAN" => {
                    feed(&mut hasher, member);
                    hasher.update(&(convert::<f64>(score.clone())? + 0.0).to_le_bytes());
                }
                parts => parts.iter().for_each(|part| feed(&mut hasher, part)),
            }
            hashes.insert(hasher.digest128());
        }
        if cursor == b"0" {
            return Ok(hashes.into_iter().fold(0, u128::wrapping_add));
        }
    }
}
