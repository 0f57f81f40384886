//! Finds the longest of many prefixes that a key starts with.
//!
//! As in a PATRICIA tree (Morrison, 1968), the search reads only those bytes of the key at which
//! the prefixes differ, and compares the rest once, at the end.

use std::ops::Range;

/// Prefixes, each with a value, and a value for the keys that start with none.
pub(crate) struct Prefixes<T> {
    root: Step,
    steps: Box<[Step]>,
    /// In bytewise order. The first is always the empty prefix, which ends every search.
    entries: Box<[Entry<T>]>,
}

struct Entry<T> {
    prefix: Box<[u8]>,
    /// The longest other entry that this one starts with.
    shorter: u32,
    value: T,
}

/// A fork on one byte of the key, or the end of the search if it has no ways.
#[derive(Clone, Copy)]
struct Step {
    /// A fork's first way in `steps`, or the entry that an end has found.
    target: u32,
    position: u16,
    /// Way n is for the byte `lowest + n`. One more follows, for all other bytes and for none.
    lowest: u8,
    ways: u8,
}

impl Step {
    fn end(entry: u32) -> Self {
        Self { target: entry, position: 0, lowest: 0, ways: 0 }
    }
}

impl<T: Copy> Prefixes<T> {
    /// The prefixes are distinct, and shorter than 64 KiB.
    pub(crate) fn new<'a>(listed: impl Iterator<Item = (&'a str, T)>, otherwise: T) -> Self {
        let mut listed: Vec<_> = listed.collect();
        if listed.iter().all(|(prefix, _)| !prefix.is_empty()) {
            listed.push(("", otherwise));
        }
        listed.sort_unstable_by_key(|&(prefix, _)| prefix);
        let entry = |(prefix, value): (&str, T)| Entry {
            prefix: prefix.as_bytes().into(),
            shorter: 0,
            value,
        };
        let mut entries: Box<[_]> = listed.into_iter().map(entry).collect();

        let mut steps = vec![Step::end(0)];
        // A step to fill in, the entries that lie beyond it, and the last entry on the way to it.
        let mut pending = vec![(0, 1..entries.len(), 0)];
        while let Some((step, mut beyond, mut passed)) = pending.pop() {
            let mut position = shared_length(&entries, &beyond);
            while !beyond.is_empty() && entries[beyond.start].prefix.len() == position {
                entries[beyond.start].shorter = passed;
                passed = beyond.start as u32;
                beyond.start += 1;
                position = shared_length(&entries, &beyond);
            }
            if beyond.is_empty() {
                steps[step] = Step::end(passed);
                continue;
            }
            let byte = |entry: &Entry<T>| entry.prefix[position];
            let lowest = byte(&entries[beyond.start]);
            // UTF-8 has no byte 255, so this fits.
            let ways = byte(&entries[beyond.end - 1]) - lowest + 1;
            let first_way = steps.len();
            steps[step] =
                Step { target: first_way as u32, position: position as u16, lowest, ways };
            steps.resize(first_way + usize::from(ways) + 1, Step::end(passed));
            let mut start = beyond.start;
            for alike in entries[beyond].chunk_by(|a, b| byte(a) == byte(b)) {
                let way = first_way + usize::from(byte(&alike[0]) - lowest);
                pending.push((way, start..start + alike.len(), passed));
                start += alike.len();
            }
        }
        Self { root: steps[0], steps: steps.into(), entries }
    }

    /// Returns the value of the longest prefix that `key` starts with.
    #[inline]
    pub(crate) fn longest(&self, key: &[u8]) -> T {
        let mut step = self.root;
        while step.ways > 0 {
            let byte = key.get(usize::from(step.position));
            let way = byte.map_or(step.ways, |byte| byte.wrapping_sub(step.lowest).min(step.ways));
            step = self.steps[step.target as usize + usize::from(way)];
        }
        // Every prefix of the key lay on the way here, but the bytes between forks are unread.
        let mut entry = &self.entries[step.target as usize];
        while !key.starts_with(&entry.prefix) {
            entry = &self.entries[entry.shorter as usize];
        }
        entry.value
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let text: usize = self.entries.iter().map(|entry| entry.prefix.len()).sum();
        size_of_val(&*self.steps) + size_of_val(&*self.entries) + text
    }
}

/// How many leading bytes the sorted entries in `range` all have in common.
fn shared_length<T>(entries: &[Entry<T>], range: &Range<usize>) -> usize {
    let entries = &entries[range.clone()];
    entries.first().zip(entries.last()).map_or(0, |(first, last)| {
        first.prefix.iter().zip(&last.prefix).take_while(|(a, b)| a == b).count()
    })
}
