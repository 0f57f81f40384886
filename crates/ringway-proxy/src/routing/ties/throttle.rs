//! Picks the few requests that are worth a closer look, without a lock.

use std::sync::atomic::{AtomicU16, AtomicU32, Ordering::Relaxed};

const SLOTS: usize = 2048;
/// Each is for one second. The first request of a shape is always looked at.
const LOOKS_A_SHAPE: u16 = 32;
const REPEATS: u32 = 512;
const COUNT_BITS: u32 = 6;
const MIXER: u64 = 0x9e37_79b9_7f4a_7c15;

pub(super) struct Throttle {
    /// Each has a second, and how many requests of its shapes came in it.
    by_shape: [AtomicU16; SLOTS],
    /// For when random words in keys give one kind of request shapes enough to fill the other.
    by_start: [AtomicU16; SLOTS],
    repeats: AtomicU32,
}

impl Default for Throttle {
    fn default() -> Self {
        let slots = || std::array::from_fn(|_| AtomicU16::default());
        Self { by_shape: slots(), by_start: slots(), repeats: AtomicU32::default() }
    }
}

impl Throttle {
    /// Threads may miss each other's counts, which costs only a few more looks.
    #[inline]
    pub(super) fn admits(&self, shape: u64, start: u64, second: u16) -> bool {
        let earlier = count(&self.by_shape, shape, second, LOOKS_A_SHAPE);
        count(&self.by_start, start, second, 1) == 0
            || earlier == 0
            || (earlier < LOOKS_A_SHAPE && self.admits_repeat(second))
    }

    fn admits_repeat(&self, second: u16) -> bool {
        let (held, stamp) = (self.repeats.load(Relaxed), u32::from(second) << 16);
        let earlier = if held & !0xffff == stamp { held & 0xffff } else { 0 };
        (earlier < REPEATS).then(|| self.repeats.store(stamp + earlier + 1, Relaxed)).is_some()
    }
}

/// Returns how many came before it in this second. A full slot is only read, so threads share it freely.
#[inline]
fn count(slots: &[AtomicU16; SLOTS], hash: u64, second: u16, most: u16) -> u16 {
    // Shapes that share a slot in one second do not in the next.
    let slot = &slots[(mix(hash, second.into()) >> 40) as usize % SLOTS];
    let (held, stamp) = (slot.load(Relaxed), second << COUNT_BITS);
    let earlier = if (held ^ stamp) >> COUNT_BITS == 0 { held - stamp } else { 0 };
    if earlier < most {
        slot.store(stamp + earlier + 1, Relaxed);
    }
    earlier
}

#[inline]
pub(super) fn mix(hash: u64, word: u64) -> u64 {
    (hash.rotate_left(23) ^ word).wrapping_mul(MIXER)
}

/// Hashes a key without its digits, hexadecimal ones too, so that keys that differ by an id are alike.
#[inline]
pub(super) fn shape(seed: u64, key: &[u8]) -> u64 {
    const ONES: u64 = u64::MAX / 0xff;
    let add = |hash: u64, word: u64| {
        let is_from_g = ((word | (ONES * 0x20)) & (ONES * 0x7f)) + ONES * (0x80 - b'g' as u64);
        mix(hash, word & (((is_from_g >> 7) & ONES) * 0xff))
    };
    let hash = seed.wrapping_add(key.len() as u64);
    let Some(&last) = key.last_chunk() else {
        return add(hash, key.iter().fold(0, |word, &byte| word << 8 | u64::from(byte)));
    };
    let words = key[..key.len() - 1].as_chunks().0.iter();
    add(
        words.fold(hash, |hash, &word| add(hash, u64::from_le_bytes(word))),
        u64::from_le_bytes(last),
    )
}
