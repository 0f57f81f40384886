//! The hashes that twemproxy and libmemcached offer by name. Several differ from the published
//! function of the same name, and those are written out here.

use super::{HashId, KeyHash, crc16, md5};
use crate::topology::Options;

#[derive(Clone, Copy, PartialEq, Debug)]
enum Function {
    Crc16,
    Crc32,
    Crc32a,
    Fnv1_32,
    Fnv1_64,
    Fnv1a32,
    Fnv1a64,
    Hsieh,
    Jenkins,
    Md5,
    Murmur,
    Murmur3,
    OneAtATime,
}

const NAMES: [(&str, Function); 13] = [
    ("crc16", Function::Crc16),
    ("crc32", Function::Crc32),
    ("crc32a", Function::Crc32a),
    ("fnv1_32", Function::Fnv1_32),
    ("fnv1_64", Function::Fnv1_64),
    ("fnv1a_32", Function::Fnv1a32),
    ("fnv1a_64", Function::Fnv1a64),
    ("hsieh", Function::Hsieh),
    ("jenkins", Function::Jenkins),
    ("md5", Function::Md5),
    ("murmur", Function::Murmur),
    ("murmur3", Function::Murmur3),
    ("one_at_a_time", Function::OneAtATime),
];

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct NamedHash {
    function: Function,
    /// Whether C's `char` is signed, as on x86-64. It matters to bytes from 0x80 up.
    signed: bool,
}

impl NamedHash {
    pub(crate) const MD5: Self = Self { function: Function::Md5, signed: true };
    pub(crate) const CRC32A: Self = Self { function: Function::Crc32a, signed: true };

    /// Takes options that have a checked `hash`.
    pub(crate) fn of(options: &Options) -> Self {
        let named = NAMES.iter().find(|(name, _)| Some(*name) == options.get("hash"));
        let function = named.expect("a scheme offers only known hashes").1;
        Self { function, signed: options.get("char") != Some("unsigned") }
    }

    pub(crate) fn depends_on_char(self) -> bool {
        use Function::*;
        matches!(self.function, Fnv1_32 | Fnv1_64 | Fnv1a32 | Fnv1a64 | Hsieh | OneAtATime)
    }

    fn widen(self, byte: u8) -> u32 {
        if self.signed { byte.cast_signed() as u32 } else { byte.into() }
    }

    fn fnv1(self, key: &[u8], start: u32, prime: u32) -> u32 {
        key.iter().fold(start, |hash, &byte| hash.wrapping_mul(prime) ^ self.widen(byte))
    }

    fn fnv1a(self, key: &[u8], start: u32, prime: u32) -> u32 {
        key.iter().fold(start, |hash, &byte| (hash ^ self.widen(byte)).wrapping_mul(prime))
    }

    fn one_at_a_time(self, key: &[u8]) -> u32 {
        let hash = key.iter().fold(0u32, |hash, &byte| {
            let hash = hash.wrapping_add(self.widen(byte)).wrapping_mul(1025);
            hash ^ hash >> 6
        });
        let hash = hash.wrapping_mul(9);
        (hash ^ hash >> 11).wrapping_mul(32_769)
    }

    /// Paul Hsieh's SuperFastHash, but started from 0 and not from the length.
    fn hsieh(self, key: &[u8]) -> u32 {
        let half = |low, high| u32::from(u16::from_le_bytes([low, high]));
        let stir = |hash: u32, left: u32, right: u32, extra: u32| {
            let hash = hash ^ hash << left ^ extra;
            hash.wrapping_add(hash >> right)
        };
        let (words, rest) = key.as_chunks();
        let hash = words.iter().fold(0u32, |hash, &[a, b, c, d]| {
            stir(hash.wrapping_add(half(a, b)), 16, 11, half(c, d) << 11)
        });
        let hash = match *rest {
            [a] => stir(hash.wrapping_add(a.into()), 10, 1, 0),
            [a, b] => stir(hash.wrapping_add(half(a, b)), 11, 17, 0),
            [a, b, c] => stir(hash.wrapping_add(half(a, b)), 16, 11, self.widen(c) << 18),
            _ => hash,
        };
        stir(stir(stir(hash, 3, 5, 0), 4, 17, 0), 25, 6, 0)
    }

    #[inline(never)]
    fn hash_by_any(self, key: &[u8]) -> u32 {
        // The "64-bit" FNVs keep only the low halves of the constants.
        let (fnv32, fnv64) = ((0x811C_9DC5, 0x0100_0193), (0x8422_2325, 0x1B3));
        let murmur_seed = 0xDEAD_BEEFu32.wrapping_mul(key.len() as u32);
        match self.function {
            Function::Crc16 => crc16::with_leftover_state(key),
            Function::Crc32 => crc32fast::hash(key) >> 16 & 0x7FFF,
            Function::Crc32a => crc32fast::hash(key),
            Function::Fnv1_32 => self.fnv1(key, fnv32.0, fnv32.1),
            Function::Fnv1_64 => self.fnv1(key, fnv64.0, fnv64.1),
            Function::Fnv1a32 => self.fnv1a(key, fnv32.0, fnv32.1),
            Function::Fnv1a64 => self.fnv1a(key, fnv64.0, fnv64.1),
            Function::Hsieh => self.hsieh(key),
            Function::Jenkins => lookup3(key),
            Function::Md5 => md5::words(key)[0],
            Function::Murmur => murmur2::murmur2(key, murmur_seed),
            Function::Murmur3 => mur3::murmurhash3_x86_32(key, murmur_seed),
            Function::OneAtATime => self.one_at_a_time(key),
        }
    }
}

impl KeyHash for NamedHash {
    fn id(&self) -> HashId {
        HashId::Named(*self)
    }

    fn bits(&self) -> u32 {
        if self.function == Function::Crc32 { 15 } else { 32 }
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        // The one that is fast enough for the choice itself to matter.
        if self.function == Function::Crc32a { crc32fast::hash(key) } else { self.hash_by_any(key) }
    }

    fn hash_many(&self, keys: &[&[u8]], hashes: &mut [u32]) {
        match self.function {
            Function::Md5 => md5::first_words(keys, hashes),
            _ => keys.iter().zip(hashes).for_each(|(key, hash)| *hash = self.hash(key)),
        }
    }
}

/// Bob Jenkins's `hashlittle`, with 13 as its initial value.
fn lookup3(key: &[u8]) -> u32 {
    let mut state = [0xDEAD_BEEFu32.wrapping_add(key.len() as u32).wrapping_add(13); 3];
    let mut blocks = key.chunks(12).peekable();
    while let Some(block) = blocks.next() {
        for (word, bytes) in state.iter_mut().zip(block.chunks(4)) {
            *word =
                word.wrapping_add(bytes.iter().rfold(0, |word, &byte| word << 8 | u32::from(byte)));
        }
        if blocks.peek().is_some() {
            for (round, rotation) in [4, 6, 8, 16, 19, 4].into_iter().enumerate() {
                let (x, y, z) = (round % 3, (round + 1) % 3, (round + 2) % 3);
                state[x] = state[x].wrapping_sub(state[z]) ^ state[z].rotate_left(rotation);
                state[z] = state[z].wrapping_add(state[y]);
            }
        } else {
            for (round, rotation) in [14, 11, 25, 16, 4, 14, 24].into_iter().enumerate() {
                let (x, y) = ((round + 2) % 3, (round + 1) % 3);
                state[x] = (state[x] ^ state[y]).wrapping_sub(state[y].rotate_left(rotation));
            }
        }
    }
    state[2]
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Recorded from the C code on x86-64, in the order of [`NAMES`].
    const CHECK_VALUES: [[u32; 3]; 13] = [
        [0x00007C87, 0x869031C3, 0xF11B2A1D],
        [0x000068B7, 0x00004BF4, 0x0000323F],
        [0xE8B7BE43, 0xCBF43926, 0x323F3C31],
        [0x050C5D7E, 0x24148816, 0x913E3AB3],
        [0x8601B7BE, 0x2BF916D6, 0xEBA71413],
        [0xE40C292C, 0xBB86B11C, 0x44B561AB],
        [0x8601EC8C, 0x23C6CDFC, 0x8B0774CB],
        [0x93642E87, 0xE4FC1670, 0xB1ADCBC0],
        [0xE0A38690, 0x19777AF6, 0x322C7152],
        [0xB975C10C, 0x94E7F925, 0xC85E0066],
        [0x4B41757C, 0xB7760690, 0x639CE006],
        [0x8872DBC8, 0x36AE260F, 0x0B9A4433],
        [0xCA2E9442, 0xC66B58C5, 0xCF798910],
    ];

    #[test]
    fn every_hash_gives_its_check_values_and_only_some_depend_on_char() {
        for ((name, function), expected) in NAMES.into_iter().zip(CHECK_VALUES) {
            let [signed, unsigned] = [true, false].map(|signed| NamedHash { function, signed });
            let hashes =
                |hash: NamedHash, keys: [&str; 3]| keys.map(|key| hash.hash(key.as_bytes()));
            assert_eq!(hashes(signed, ["a", "123456789", "user:中"]), expected, "{name}");
            assert_eq!(hashes(signed, ["", "a", "abc"]), hashes(unsigned, ["", "a", "abc"]));
            assert_eq!(
                signed.hash("中".as_bytes()) != unsigned.hash("中".as_bytes()),
                signed.depends_on_char(),
                "{name}"
            );
        }
    }

    #[test]
    fn unsigned_fnv_is_the_published_function() {
        let unsigned = |function| NamedHash { function, signed: false }.hash(b"\xff");
        assert_eq!(unsigned(Function::Fnv1a32), (0x811C_9DC5u32 ^ 0xFF).wrapping_mul(16_777_619));
        assert_eq!(
            unsigned(Function::Fnv1a64),
            (0xCBF2_9CE4_8422_2325u64 ^ 0xFF).wrapping_mul(0x100_0000_01B3) as u32
        );
    }
}
