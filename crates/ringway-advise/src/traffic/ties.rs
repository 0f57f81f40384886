//! Notes what it means that keys were used together.

use std::cell::LazyCell;
use std::rc::Rc;

use xxhash_rust::xxh3::xxh3_64;

use super::links::Part;
use super::segment::{self, Shape};
use super::{Keys, Tie, TieKind};
use crate::lines::LONGEST_WORD;

const MOST_MAYBE_KEYS: usize = 100_000;
const MOST_UNKNOWN_COMMANDS: usize = 10;
/// A little more than a message shows of a key.
const EXAMPLE_BYTES: usize = 104;

fn example(command: &str, kind: TieKind, keys: &[&[u8]]) -> Rc<Tie> {
    let start = |key: &[u8]| match str::from_utf8(key) {
        Ok(text) => text.chars().take(EXAMPLE_BYTES).collect::<String>().into_bytes(),
        Err(_) => key[..key.len().min(EXAMPLE_BYTES)].to_vec(),
    };
    let keys = keys.iter().map(|key| start(key)).collect();
    Rc::new(Tie { command: shown_command(command), kind, keys })
}

pub(super) fn shown_command(name: &str) -> String {
    name.replace('|', " ").to_uppercase()
}

/// Keys that were cut may differ in what is missing.
pub(super) fn is_same(a: &[u8], b: &[u8]) -> bool {
    a == b && a.len() <= LONGEST_WORD
}

fn tag_of(key: &[u8], [open, close]: [u8; 2]) -> Option<&[u8]> {
    let rest = &key[memchr::memchr(open, key)? + 1..];
    Some(&rest[..memchr::memchr(close, rest)?]).filter(|tag| !tag.is_empty())
}

fn share_tag(a: &[u8], b: &[u8], marks: [u8; 2]) -> bool {
    tag_of(a, marks).is_some_and(|tag| tag_of(b, marks) == Some(tag))
}

fn shared_length(a: &[u8], b: &[u8]) -> usize {
    a.iter().zip(b).take_while(|(a, b)| a == b).count()
}

impl Keys {
    /// Two keys of one request. Returns whether only splitting it would let them be spread.
    pub(super) fn pair(&mut self, keys: [&[u8]; 2], command: &str, kind: TieKind) -> bool {
        let [a, b] = keys;
        if is_same(a, b) {
            return false;
        }
        let [first, second] = keys.map(|key| &self.regions[self.region_of(key)]);
        let may_be_spread = first.group == second.group && !first.is_kept() && !second.is_kept();
        let is_spread = first.group.is_none();
        if may_be_spread && self.hash_tag.is_some_and(|marks| share_tag(a, b, marks)) {
            self.link_by_tag(keys, command);
        } else if may_be_spread
            && kind == TieKind::Splittable
            && (!is_spread || self.splits_transactions || self.is_one_part(a, b))
        {
            self.link_by_transaction(keys, command);
            return true;
        } else {
            let kind = match kind {
                TieKind::Undeclared => kind,
                _ if self.hash_tag.is_none() && share_tag(a, b, *b"{}") => TieKind::UnusedTag,
                _ => TieKind::Together,
            };
            self.tie(keys, command, kind);
        }
        false
    }

    fn link_by_tag(&mut self, keys: [&[u8]; 2], command: &str) {
        let tie = LazyCell::new(|| example(command, TieKind::Tagged, &keys));
        let [a, b] = keys.map(|key| match &self.reach(key).0.tagged {
            Some((set, _)) => *set,
            None => {
                let set = self.room.tagged.add();
                self.reach(key).0.tagged = Some((set, Rc::clone(&tie)));
                set
            }
        });
        self.room.tagged.join(a, b);
        self.link_parts(keys);
    }

    fn link_by_transaction(&mut self, keys: [&[u8]; 2], command: &str) {
        let tie = LazyCell::new(|| example(command, TieKind::Splittable, &keys));
        let shared = shared_length(keys[0], keys[1]);
        for key in keys {
            let known = &mut self.reach(key).0.own.transaction;
            if known.as_ref().is_none_or(|(shortest, _)| shared < *shortest) {
                *known = Some((shared, Rc::clone(&tie)));
            }
        }
        self.link_parts(keys);
    }

    /// If a group takes one of them, it must take both.
    fn link_parts(&mut self, [a, b]: [&[u8]; 2]) {
        if !self.is_one_part(a, b) {
            let (a, b) = (self.part_of(a), self.part_of(b));
            self.links.sets.join(a, b);
        }
    }

    fn tie(&mut self, keys: [&[u8]; 2], command: &str, kind: TieKind) {
        let tie = LazyCell::new(|| example(command, kind, &keys));
        for key in keys {
            self.reach(key).0.own.tie.get_or_insert_with(|| Rc::clone(&tie));
        }
        let parts = keys.map(|key| self.part_of(key));
        self.tie_parts(parts, keys[0], || Rc::clone(&tie));
        // A script that builds names on the start of its key may build others, on another day.
        let start = &keys[0][..shared_length(keys[0], keys[1])];
        if kind == TieKind::Undeclared && (start == keys[0] || self.stem_of(start).is_some()) {
            let (branch, rest) = self.reach(start);
            branch.tie_start(rest, || Rc::clone(&tie));
        }
    }

    /// What the script did this time says little, and a move would refuse to spread the key.
    pub(super) fn tie_to_unknown(&mut self, key: &[u8], command: &str) {
        if self.hash_tag.and_then(|marks| tag_of(key, marks)).is_none() {
            let tie = || example(command, TieKind::MayMakeUp, &[key]);
            self.reach(key).0.own.tie.get_or_insert_with(tie);
        }
    }

    /// A script with no key runs on the home node, which is that of the `""` group.
    pub(super) fn tie_to_home(&mut self, key: &[u8], command: &str) {
        let tie = LazyCell::new(|| example(command, TieKind::NoneDeclared, &[key]));
        self.reach(key).0.own.tie.get_or_insert_with(|| Rc::clone(&tie));
        let parts = [self.part_of_region(0), self.part_of(key)];
        self.tie_parts(parts, b"", || Rc::clone(&tie));
        let nodes = self.placement.topology().nodes().iter().enumerate();
        let home = nodes.filter(|(_, it)| it.weight() > 0.0).min_by_key(|(_, it)| it.name());
        self.links.parts[parts[0]].node = home.map(|(place, _)| place);
    }

    /// Every key that matches must be on the node of `key`, or else on the home node.
    pub(super) fn tie_pattern(&mut self, key: Option<&[u8]>, pattern: &[u8], command: &str) {
        let fixed = pattern.iter().take_while(|byte| !b"*?[\\".contains(byte)).count();
        let start = match &pattern[..fixed] {
            start if self.key_prefix.as_bytes().starts_with(start) => {
                self.key_prefix.clone().into()
            }
            start if self.owns(start) => start.to_vec(),
            _ => return,
        };
        let keys: Vec<_> = key.into_iter().chain([&*start]).collect();
        let tie = example(command, TieKind::Pattern, &keys);
        let (branch, rest) = self.reach(&start);
        branch.tie_start(rest, || Rc::clone(&tie));
        let mut parts = vec![self.part_of(&start)];
        for place in 0..self.regions.len() {
            if self.regions[place].prefix.as_bytes().starts_with(&start) {
                self.regions[place].root.tie_start(b"", || Rc::clone(&tie));
                parts.push(self.part_of_region(place));
            }
        }
        let first = match key {
            Some(key) => {
                self.reach(key).0.own.tie.get_or_insert_with(|| Rc::clone(&tie));
                self.part_of(key)
            }
            None => self.part_of_region(0),
        };
        for part in parts {
            self.tie_parts([first, part], keys[0], || Rc::clone(&tie));
        }
    }

    pub(crate) fn tie_all(&mut self, command: &str) {
        let tie = Tie { command: command.to_owned(), kind: TieKind::WholeServer, keys: Vec::new() };
        self.tie_of_all = Some(Rc::new(tie));
    }

    /// `first_key` is the one that the request was routed by.
    fn tie_parts(&mut self, parts: [usize; 2], first_key: &[u8], tie: impl Fn() -> Rc<Tie>) {
        let linked = &mut self.links.parts[parts[0]];
        if parts[0] == parts[1] && matches!(linked.part, Part::Group(_)) {
            return;
        }
        let nodes = self.placement.topology().nodes();
        linked.node = self.placement.locate(first_key).and_then(|it| nodes.element_offset(it));
        for part in parts {
            self.links.parts[part].tie.get_or_insert_with(&tie);
        }
        self.links.sets.join(parts[0], parts[1]);
    }

    /// Keeps the prefix of any word from being spread, without keeping the word.
    pub(super) fn doubt<'a>(&mut self, words: impl Iterator<Item = &'a [u8]>, command: &str) {
        let tie = LazyCell::new(|| example(command, TieKind::UnknownCommand, &[]));
        if self.unknown_commands.len() < MOST_UNKNOWN_COMMANDS {
            self.unknown_commands.insert(shown_command(command));
        }
        for word in words {
            let Some(stem) = self.stem_of(word).filter(|_| self.owns(word)) else { continue };
            let start = self.regions[self.region_of(word)].prefix.len();
            if segment::shape(&stem[start..]) == Shape::Opaque {
                continue;
            } else if self.maybe_keys.len() < MOST_MAYBE_KEYS {
                self.maybe_keys.entry(xxh3_64(stem)).or_insert_with(|| Rc::clone(&tie));
            } else {
                self.tie_of_all.get_or_insert_with(|| Rc::clone(&tie));
            }
        }
    }

    /// Its region's prefix, and the segment after that.
    fn stem_of<'a>(&self, key: &'a [u8]) -> Option<&'a [u8]> {
        let start = self.regions[self.region_of(key)].prefix.len();
        Some(&key[..start + segment::first(key.get(start..)?)?.len()])
    }

    fn is_one_part(&self, a: &[u8], b: &[u8]) -> bool {
        let place = self.region_of(a);
        let region = &self.regions[place];
        place == self.region_of(b)
            && (region.group.is_some()
                || !region.is_rest
                || self.stem_of(a).is_some_and(|stem| b.starts_with(stem)))
    }

    fn part_of(&mut self, key: &[u8]) -> usize {
        let place = self.region_of(key);
        let region = &self.regions[place];
        let prefix = self.stem_of(key).unwrap_or(key);
        let name = prefix.get(region.prefix.len()..).unwrap_or_default();
        if region.group.is_some()
            || !region.is_rest
            || name.is_empty()
            || segment::shape(name) == Shape::Opaque
        {
            return self.part_of_region(place);
        }
        self.links.place(Part::Spread(String::from_utf8_lossy(prefix).into()), false)
    }

    fn part_of_region(&mut self, place: usize) -> usize {
        let region = &self.regions[place];
        let part = match region.group {
            Some(group) => Part::Group(group),
            None if region.is_rest => Part::Spread(String::new()),
            None => Part::Spread(region.prefix.clone()),
        };
        self.links.place(part, true)
    }
}
