//! Tells a move's journal what a write changes, so that a big key can catch up by member.

use std::collections::{BTreeMap, BTreeSet};

use ringway_backend::{BLOCK_BYTES, Key};
use ringway_reshard::Changes;

use super::keys::Keys;
use super::table::Spec;
use super::{lookup, ties};
use crate::routing::Route;
use crate::wire::redis::request::{Command, Parser};
use crate::wire::{Effect, Limits, number};

/// Notes one command, whose keys have been routed. `node` is where it goes, if it goes whole to one.
#[cold]
pub(super) fn note_command(
    spec: &Spec<'_>,
    command: Command<'_>,
    node: Option<usize>,
    route: &mut Route<'_>,
) {
    let mut notes = Notes::default();
    notes.add(spec, command, route);
    notes.hand_to(node, route);
}

/// The same for those of a transaction.
#[cold]
pub(super) fn note_transaction(mut requests: &[u8], node: Option<usize>, route: &mut Route<'_>) {
    let (mut notes, mut parser) = (Notes::default(), Parser::default());
    while let Ok(Some(length)) = parser.parse(requests, Limits::USUAL) {
        let command = parser.command(requests);
        match lookup::find(command) {
            Ok(Some(spec)) => notes.add(spec, command, route),
            // A module's command may write any of the transaction's keys.
            _ => notes.is_opaque = true,
        }
        requests = &requests[length..];
        parser.reset();
    }
    notes.hand_to(node, route);
}

#[derive(Default)]
struct Notes {
    changes: BTreeMap<Key, Changes>,
    /// The keys of the writes that do not say what they change.
    spoiled: BTreeSet<Key>,
    is_opaque: bool,
    pops: bool,
    has_script: bool,
}

impl Notes {
    fn add(&mut self, spec: &Spec<'_>, command: Command<'_>, route: &Route<'_>) {
        if spec.effect != Effect::Write {
            return;
        }
        let keys = spec.keys();
        self.has_script |=
            keys == Keys::Script && ties::may_make_up_keys(spec.name, command, route);
        if route.tracked.as_ref().is_none_or(|tracked| tracked.written.is_empty()) {
            return;
        }
        self.pops |= POPS.contains(&spec.name);
        let changes = changes_of(spec.name, command);
        _ = keys.each(command, |at| {
            let key = command.word(at).to_vec();
            match changes.clone() {
                Some(changes) => _ = self.changes.entry(key).or_default().absorb(changes),
                None => _ = self.spoiled.insert(key),
            }
            Ok(())
        });
    }

    fn hand_to(mut self, node: Option<usize>, route: &mut Route<'_>) {
        if self.has_script && node.is_some() {
            route.join_move();
        }
        let Some(tracked) = &mut route.tracked else { return };
        self.changes.retain(|key, _| !self.is_opaque && !self.spoiled.contains(key));
        tracked.changes = self.changes;
        tracked.awaited_replies = self.pops.then_some(0);
        tracked.scripted_node = node.filter(|_| self.has_script);
    }
}

/// They name their members in their replies.
const POPS: [&str; 7] = ["spop", "zpopmin", "zpopmax", "zmpop", "bzpopmin", "bzpopmax", "bzmpop"];

/// `None` if it may change more than it names. To name too much does no harm, so options are not
/// told from members.
fn changes_of(name: &str, command: Command<'_>) -> Option<Changes> {
    let integer = |at| number::<i64>(command.word(at));
    // Every `step`th word, counted from the `back`th from the end.
    let words = |back: usize, step: usize| {
        let places = (2..=command.len().saturating_sub(back)).rev().step_by(step);
        places.map(|at| command.word(at).to_vec()).collect()
    };
    let members = match name {
        "hset" | "hmset" | "hsetnx" | "hincrby" | "hincrbyfloat" => words(2, 2),
        // Its options may come on either side of its fields.
        "hsetex" => {
            let at = (2..command.len() - 1).find(|&at| command.word_is(at, "fields"))?;
            let fields = command.words_from(at + 2).step_by(2).take(number(command.word(at + 1))?);
            fields.map(<[u8]>::to_vec).collect()
        }
        "zadd" | "zincrby" => words(1, 2),
        "geoadd" => words(1, 3),
        "hdel" | "hgetdel" | "hgetex" | "hexpire" | "hexpireat" | "hpexpire" | "hpexpireat"
        | "hpersist" | "sadd" | "srem" | "smove" | "zrem" | "xdel" | "xdelex" | "xackdel" => {
            words(1, 1)
        }
        "setrange" => blocks(number(command.word(2))?, command.word(3).len() as u64)?,
        "setbit" => blocks(number::<u64>(command.word(2))? / 8, 1)?,
        "bitfield" => bitfield_blocks(command)?,
        "expire" | "pexpire" | "expireat" | "pexpireat" => {
            let time = integer(2)?.saturating_mul(if name.starts_with('p') { 1 } else { 1000 });
            let is_date = name.ends_with("at");
            return Some(Changes {
                shortest_ttl: (!is_date).then_some(time),
                earliest_deadline: is_date.then_some(time),
                ..Changes::default()
            });
        }
        // Catching up always reads the deadline, the end, and where a stream starts.
        "persist" | "append" | "rpush" | "rpushx" | "xadd" | "xtrim" | "xreadgroup" | "xack"
        | "xclaim" | "xautoclaim" => BTreeSet::new(),
        _ if name.starts_with("xgroup|") || POPS.contains(&name) => BTreeSet::new(),
        _ => return None,
    };
    let may_change_pending = match name {
        "xadd" | "xtrim" => (2..command.len()).any(|at| command.word_is(at, "delref")),
        _ => name.starts_with('x') && name != "xdel",
    };
    Some(Changes { members, may_change_pending, ..Changes::default() })
}

fn blocks(offset: u64, length: u64) -> Option<BTreeSet<Vec<u8>>> {
    let numbers = offset / BLOCK_BYTES..=offset.checked_add(length)? / BLOCK_BYTES;
    Some(numbers.map(|number| number.to_string().into()).collect())
}

fn bitfield_blocks(command: Command<'_>) -> Option<BTreeSet<Vec<u8>>> {
    let is_write = |&at: &usize| command.word_is(at, "set") || command.word_is(at, "incrby");
    let mut all = BTreeSet::new();
    for at in (2..command.len().saturating_sub(2)).filter(is_write) {
        let (bits, offset) = (number::<u64>(command.word(at + 1).get(1..)?)?, command.word(at + 2));
        let bit = match offset.strip_prefix(b"#") {
            Some(index) => number::<u64>(index)?.checked_mul(bits)?,
            None => number(offset)?,
        };
        all.extend(blocks(bit / 8, 9)?);
    }
    Some(all)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::wire::redis::encode;

    fn members(line: &str) -> Option<String> {
        let (frame, mut parser) = (encode(line.split(' ')), Parser::default());
        parser.parse(&frame, Limits::USUAL).unwrap();
        let command = parser.command(&frame);
        let changes = changes_of(lookup::find(command).unwrap().unwrap().name, command)?;
        Some(String::from_utf8(Vec::from_iter(changes.members).join(&b' ')).unwrap())
    }

    #[test]
    fn a_write_names_its_members_and_not_its_values() {
        for (line, named) in [
            ("hset k a 1 b 2", Some("a b")),
            ("hsetex k EX 9 FIELDS 1 a value", Some("a")),
            ("hsetex k FIELDS 2 a 1 b 2 KEEPTTL", Some("a b")),
            ("zadd k 1 a 2 b", Some("a b")),
            ("zadd k GT 1 a", Some("GT a")),
            ("geoadd k 1 2 a 3 4 b", Some("a b")),
            ("setrange k 4095 xy", Some("0 1")),
            ("setbit k 65536 1", Some("2")),
            ("bitfield k GET u8 0 SET u8 #8192 1 INCRBY i64 32760 1", Some("0 1 2")),
            ("setrange k 18446744073709551615 xy", None),
            ("xadd k * a 1", Some("")),
            ("lpop k", None),
            ("zremrangebyrank k 0 1", None),
            ("xsetid k 5-5", None),
        ] {
            assert_eq!(members(line).as_deref(), named, "{line}");
        }
    }
}
