//! Finds the longest of many prefixes that a key starts with.
//!
//! As in a PATRICIA tree (Morrison, 1968), the search only narrows the prefixes down, and compares
//! one with the key at the end. Each fork hashes up to eight bytes, so one or two usually do.

use xxhash_rust::xxh3::xxh3_64;

const WORD_BYTES: usize = size_of::<u64>();
const HEAD_BYTES: usize = size_of::<u128>();
/// With this much room and this many tries, a fork of up to about 100 ways has no collision.
/// Prefixes that do collide are parted by the next fork.
const SLOTS_A_WAY: usize = 8;
const TRIES: u64 = 128;
/// A search takes up to this many steps without asking whether it has ended. That is cheaper than
/// a branch that no processor can foresee.
const MOST_BLIND_STEPS: usize = 3;

/// Prefixes, each with a value, and a value for the keys that start with none.
pub(crate) struct Prefixes<T> {
    /// In bytewise order. The first is always the empty prefix, which every key starts with.
    entries: Box<[Entry<T>]>,
    /// First an end for each entry, which leads to itself, and then the forks.
    steps: Box<[Step]>,
    /// Places in `steps`.
    slots: Box<[u16]>,
    root: usize,
    blind_steps: usize,
}

struct Entry<T> {
    prefix: Box<[u8]>,
    /// The prefix's first bytes, and the bits of a key's that must be the same.
    head: u128,
    mask: u128,
    /// The longest other entry that this one starts with.
    shorter: u16,
    value: T,
}

/// Picks a slot by the key's word at `offset`, with multiply-shift hashing.
#[derive(Clone, Copy)]
struct Step {
    /// Low zero bits drop the word's last bytes.
    multiplier: u64,
    first_slot: u32,
    offset: u16,
    shift: u8,
}

/// Entries that the search has yet to tell apart.
struct Branch {
    /// In order.
    beyond: Vec<u16>,
    /// The longest entry that they all start with.
    passed: u16,
    depth: usize,
    /// The slot that leads here.
    slot: usize,
}

impl<T: Copy> Prefixes<T> {
    /// The prefixes are distinct, fewer than 2^15, and each shorter than 64 KiB.
    pub(crate) fn new<'a>(listed: impl Iterator<Item = (&'a str, T)>, otherwise: T) -> Self {
        let mut listed: Vec<_> = listed.collect();
        if listed.iter().all(|(prefix, _)| !prefix.is_empty()) {
            listed.push(("", otherwise));
        }
        listed.sort_unstable_by_key(|&(prefix, _)| prefix);
        let mut entries: Box<[_]> = listed
            .into_iter()
            .map(|(prefix, value)| Entry::new(prefix.as_bytes(), value))
            .collect();

        let count = entries.len() as u16;
        let mut steps: Vec<_> = (0..count).map(Step::end).collect();
        let (mut slots, root_slot): (Vec<_>, _) = ((0..count).chain([0]).collect(), count.into());
        let root = Branch { beyond: (1..count).collect(), passed: 0, depth: 0, slot: root_slot };
        let (mut pending, mut depths) = (vec![root], Vec::new());
        while let Some(mut branch) = pending.pop() {
            branch.pass_common_entries(&mut entries);
            if branch.beyond.is_empty() {
                slots[branch.slot] = branch.passed;
                depths.push(branch.depth);
                continue;
            }
            let fork = Step::fork(&branch.prefixes(&entries), slots.len());
            slots[branch.slot] = steps.len() as u16;
            slots.resize(slots.len() + (1 << (64 - fork.shift)), branch.passed);
            steps.push(fork);
            pending.extend(branch.parted_by(fork, &entries));
        }
        // A few deep prefixes are not worth a step for every key.
        depths.sort_unstable();
        let blind_steps = depths[depths.len() * 9 / 10].min(MOST_BLIND_STEPS);
        let root = slots[root_slot].into();
        Self { entries, steps: steps.into(), slots: slots.into(), root, blind_steps }
    }

    /// Returns the value of the longest prefix that `key` starts with.
    #[inline(always)]
    pub(crate) fn longest(&self, key: &[u8]) -> T {
        let (mut place, mut taken) = (self.root, 0);
        while taken < self.blind_steps || place >= self.entries.len() {
            place = self.slots[self.steps[place].slot(key)].into();
            taken += 1;
        }
        // Every prefix of the key was passed on the way here, and perhaps others too.
        let (mut entry, head) = (&self.entries[place], head_of(key));
        while !entry.starts(key, head) {
            entry = &self.entries[usize::from(entry.shorter)];
        }
        entry.value
    }

    pub(crate) fn heap_bytes(&self) -> usize {
        let text: usize = self.entries.iter().map(|entry| entry.prefix.len()).sum();
        size_of_val(&*self.entries) + size_of_val(&*self.steps) + size_of_val(&*self.slots) + text
    }
}

impl Branch {
    /// Takes out each entry that all the others start with.
    fn pass_common_entries<T>(&mut self, entries: &mut [Entry<T>]) {
        let Some(&last) = self.beyond.last() else { return };
        let prefix = |entry: u16| &entries[usize::from(entry)].prefix;
        let common =
            self.beyond.iter().take_while(|&&it| prefix(last).starts_with(prefix(it))).count();
        for entry in self.beyond.drain(..common) {
            entries[usize::from(entry)].shorter = std::mem::replace(&mut self.passed, entry);
        }
    }

    fn prefixes<'a, T>(&self, entries: &'a [Entry<T>]) -> Vec<&'a [u8]> {
        self.beyond.iter().map(|&entry| &*entries[usize::from(entry)].prefix).collect()
    }

    fn parted_by<T>(&self, fork: Step, entries: &[Entry<T>]) -> Vec<Self> {
        let slots = self.prefixes(entries).into_iter().map(|prefix| fork.slot(prefix));
        let mut by_slot: Vec<_> = slots.zip(self.beyond.iter().copied()).collect();
        by_slot.sort_unstable();
        let branch = |alike: &[(usize, u16)]| Self {
            beyond: alike.iter().map(|&(_, entry)| entry).collect(),
            passed: self.passed,
            depth: self.depth + 1,
            slot: alike[0].0,
        };
        by_slot.chunk_by(|a, b| a.0 == b.0).map(branch).collect()
    }
}

impl Step {
    fn end(entry: u16) -> Self {
        Self { multiplier: 0, first_slot: entry.into(), offset: 0, shift: 0 }
    }

    /// Parts sorted prefixes, of which the first is no prefix of the last. It reads only bytes
    /// that they all have, so a key goes the way of each one that it starts with.
    fn fork(prefixes: &[&[u8]], first_slot: usize) -> Self {
        let (first, last) = (prefixes[0], prefixes[prefixes.len() - 1]);
        let shared = first.iter().zip(last).take_while(|(a, b)| a == b).count();
        let end = prefixes.iter().map(|prefix| prefix.len()).fold(shared + WORD_BYTES, usize::min);
        let offset = end.saturating_sub(WORD_BYTES);
        let mut words: Vec<_> = prefixes.iter().map(|it| word_at(&it[..end], offset)).collect();
        words.dedup();

        let slots = (words.len() * SLOTS_A_WAY).next_power_of_two();
        let shift = 64 - slots.ilog2() as u8;
        // The last try that reached each slot, and the best try's multiplier and slots reached.
        let (mut reached_by, mut multiplier, mut most) = (vec![0; slots], 0, 0);
        for attempt in 1u64.. {
            let tried =
                (xxh3_64(&attempt.to_le_bytes()) | 1) << (8 * (WORD_BYTES - (end - offset)));
            let slots = words.iter().map(|word| (word.wrapping_mul(tried) >> shift) as usize);
            let reached = slots
                .filter(|&slot| std::mem::replace(&mut reached_by[slot], attempt) != attempt)
                .count();
            (most, multiplier) = (most, multiplier).max((reached, tried));
            if most == words.len() || (attempt >= TRIES && most > 1) {
                break;
            }
        }
        Self { multiplier, first_slot: first_slot as u32, offset: offset as u16, shift }
    }

    #[inline(always)]
    fn slot(&self, key: &[u8]) -> usize {
        let hash = word_at(key, self.offset.into()).wrapping_mul(self.multiplier);
        self.first_slot as usize + (hash >> self.shift) as usize
    }
}

impl<T> Entry<T> {
    fn new(prefix: &[u8], value: T) -> Self {
        let mask = head_of(&[u8::MAX; HEAD_BYTES][..prefix.len().min(HEAD_BYTES)]);
        Self { prefix: prefix.into(), head: head_of(prefix), mask, shorter: 0, value }
    }

    /// `head` is the key's. Most prefixes are short, and need no call to compare.
    #[inline(always)]
    fn starts(&self, key: &[u8], head: u128) -> bool {
        head & self.mask == self.head
            && key.len() >= self.prefix.len()
            && (self.prefix.len() <= HEAD_BYTES || key.starts_with(&self.prefix))
    }
}

/// Eight bytes as a little-endian number, with zeros for any past the end.
#[inline(always)]
fn word_at(bytes: &[u8], offset: usize) -> u64 {
    if let Some(word) = bytes.get(offset..offset + WORD_BYTES).and_then(<[u8]>::first_chunk) {
        return u64::from_le_bytes(*word);
    }
    let rest = bytes.get(offset..).unwrap_or_default();
    match bytes.last_chunk() {
        Some(last) if !rest.is_empty() => {
            u64::from_le_bytes(*last) >> (8 * (WORD_BYTES - rest.len()))
        }
        _ => rest.iter().rev().fold(0, |word, &byte| word << 8 | u64::from(byte)),
    }
}

#[inline(always)]
fn head_of(bytes: &[u8]) -> u128 {
    match bytes.first_chunk() {
        Some(head) => u128::from_le_bytes(*head),
        None => u128::from(word_at(bytes, 0)) | u128::from(word_at(bytes, WORD_BYTES)) << 64,
    }
}
