//! MD5 (RFC 1321) for keys that fit one block, one at a time or many across vector lanes.
//! Longer keys go to the `md-5` crate.

use md5::{Digest, Md5};

/// As many as the widest vector holds.
const WIDTH: usize = 16;
/// Vectors in flight together, which hide each other's latency.
const CHAINS: usize = 2;
const LANES: usize = WIDTH * CHAINS;

/// A block also holds a marker byte and the length.
const LONGEST_IN_ONE_BLOCK: usize = 55;

const START: [u32; 4] = [0x6745_2301, 0xEFCD_AB89, 0x98BA_DCFE, 0x1032_5476];
const ROTATIONS: [[u32; 4]; 4] =
    [[7, 12, 17, 22], [5, 9, 14, 20], [4, 11, 16, 23], [6, 10, 15, 21]];

/// ⌊2^32 × |sin(i + 1)|⌋.
const SINES: [u32; 64] = [
    0xD76A_A478,
    0xE8C7_B756,
    0x2420_70DB,
    0xC1BD_CEEE,
    0xF57C_0FAF,
    0x4787_C62A,
    0xA830_4613,
    0xFD46_9501,
    0x6980_98D8,
    0x8B44_F7AF,
    0xFFFF_5BB1,
    0x895C_D7BE,
    0x6B90_1122,
    0xFD98_7193,
    0xA679_438E,
    0x49B4_0821,
    0xF61E_2562,
    0xC040_B340,
    0x265E_5A51,
    0xE9B6_C7AA,
    0xD62F_105D,
    0x0244_1453,
    0xD8A1_E681,
    0xE7D3_FBC8,
    0x21E1_CDE6,
    0xC337_07D6,
    0xF4D5_0D87,
    0x455A_14ED,
    0xA9E3_E905,
    0xFCEF_A3F8,
    0x676F_02D9,
    0x8D2A_4C8A,
    0xFFFA_3942,
    0x8771_F681,
    0x6D9D_6122,
    0xFDE5_380C,
    0xA4BE_EA44,
    0x4BDE_CFA9,
    0xF6BB_4B60,
    0xBEBF_BC70,
    0x289B_7EC6,
    0xEAA1_27FA,
    0xD4EF_3085,
    0x0488_1D05,
    0xD9D4_D039,
    0xE6DB_99E5,
    0x1FA2_7CF8,
    0xC4AC_5665,
    0xF429_2244,
    0x432A_FF97,
    0xAB94_23A7,
    0xFC93_A039,
    0x655B_59C3,
    0x8F0C_CC92,
    0xFFEF_F47D,
    0x8584_5DD1,
    0x6FA8_7E4F,
    0xFE2C_E6E0,
    0xA301_4314,
    0x4E08_11A1,
    0xF753_7E82,
    0xBD3A_F235,
    0x2AD7_D2BB,
    0xEB86_D391,
];

/// The digest, as four little-endian words.
#[inline(always)]
pub fn words(key: &[u8]) -> [u32; 4] {
    if key.len() > LONGEST_IN_ONE_BLOCK {
        return of_long_key(key);
    }
    let mut block = [[0]; 16];
    load(key, &mut block, 0);
    let [[a], [b], [c], [d]] = compress(|word, _| block[word][0]);
    [a, b, c, d]
}

/// The digest, as one big-endian number.
pub(crate) fn number(key: &[u8]) -> u128 {
    words(key).iter().fold(0, |number, word| number << 32 | u128::from(word.swap_bytes()))
}

pub(crate) fn first_words(keys: &[&[u8]], words: &mut [u32]) {
    leading_words::<1>(keys, words.as_chunks_mut().0);
}

/// The first N words of each key's digest, with the widest vectors that this processor has.
#[multiversion::multiversion(targets("x86_64+avx512f", "x86_64+avx2"))]
pub fn leading_words<const N: usize>(keys: &[&[u8]], digests: &mut [[u32; N]]) {
    across_lanes(keys, digests);
}

#[inline(always)]
fn across_lanes<const N: usize>(keys: &[&[u8]], digests: &mut [[u32; N]]) {
    for (keys, digests) in keys.chunks(LANES).zip(digests.chunks_mut(LANES)) {
        let mut block = [[0; LANES]; 16];
        for (lane, key) in
            keys.iter().enumerate().filter(|(_, key)| key.len() <= LONGEST_IN_ONE_BLOCK)
        {
            load(key, &mut block, lane);
        }
        let mut leading = [[0; LANES]; N];
        // The compiler turns this loop into vector instructions.
        for lane in 0..WIDTH {
            let state = compress::<CHAINS>(|word, chain| block[word][chain * WIDTH + lane]);
            for (word, chains) in leading.iter_mut().zip(state) {
                for (chain, value) in chains.into_iter().enumerate() {
                    word[chain * WIDTH + lane] = value;
                }
            }
        }
        for (lane, (digest, key)) in digests.iter_mut().zip(keys).enumerate() {
            if key.len() <= LONGEST_IN_ONE_BLOCK {
                *digest = std::array::from_fn(|word| leading[word][lane]);
            } else {
                digest.copy_from_slice(&of_long_key(key)[..N]);
            }
        }
    }
}

#[inline(never)]
fn of_long_key(key: &[u8]) -> [u32; 4] {
    let digest: [u8; 16] = Md5::digest(key).into();
    std::array::from_fn(|word| u32::from_le_bytes(digest.as_chunks().0[word]))
}

/// Pads `key` into one lane of a zeroed block.
#[inline(always)]
fn load<const N: usize>(key: &[u8], block: &mut [[u32; N]; 16], lane: usize) {
    let (whole, rest) = key.as_chunks();
    for (word, bytes) in block.iter_mut().zip(whole) {
        word[lane] = u32::from_le_bytes(*bytes);
    }
    block[whole.len()][lane] = rest.iter().rfold(0x80, |word, &byte| word << 8 | u32::from(byte));
    block[14][lane] = key.len() as u32 * 8;
}

/// Hashes N blocks, given as `block(word, chain)`. Every step is spelled out, so that its
/// constants are known.
#[inline(always)]
fn compress<const N: usize>(block: impl Fn(usize, usize) -> u32 + Copy) -> [[u32; N]; 4] {
    let mut state = [[START[0]; N], [START[1]; N], [START[2]; N], [START[3]; N]];
    macro_rules! steps {
        ($($eighth:literal)*) => { $(steps!(@ $eighth: 0 1 2 3 4 5 6 7);)* };
        (@ $eighth:literal: $($offset:literal)*) => { $(step::<N, { 8 * $eighth + $offset }>(&mut state, block);)* };
    }
    steps!(0 1 2 3 4 5 6 7);
    for (words, start) in state.iter_mut().zip(START) {
        words.iter_mut().for_each(|word| *word = word.wrapping_add(start));
    }
    state
}

#[inline(always)]
fn step<const N: usize, const STEP: usize>(
    state: &mut [[u32; N]; 4],
    block: impl Fn(usize, usize) -> u32,
) {
    let [mut a, b, c, d] = *state;
    let word = [STEP, 5 * STEP + 1, 3 * STEP + 5, 7 * STEP][STEP / 16] % 16;
    for (chain, a) in a.iter_mut().enumerate() {
        let (b, c, d) = (b[chain], c[chain], d[chain]);
        // Only `b` is fresh from the last step, so each form uses it as late as it can.
        let early = a.wrapping_add(block(word, chain)).wrapping_add(SINES[STEP]);
        let sum = match STEP / 16 {
            0 => early.wrapping_add(d ^ (b & (c ^ d))),
            1 => early.wrapping_add(c & !d).wrapping_add(b & d),
            2 => early.wrapping_add(b ^ (c ^ d)),
            _ => early.wrapping_add(c ^ (b | !d)),
        };
        *a = sum.rotate_left(ROTATIONS[STEP / 16][STEP % 4]).wrapping_add(b);
    }
    *state = [d, a, b, c];
}

#[cfg(test)]
mod tests {
    use super::*;

    #[multiversion::multiversion(targets("x86_64+avx2"))]
    fn at_most_avx2(keys: &[&[u8]], digests: &mut [[u32; 4]]) {
        across_lanes(keys, digests);
    }

    /// On x86-64 these are AVX-512, AVX2 and SSE2, each as far as the machine has it.
    #[test]
    fn every_lane_width_matches_the_md5_crate_at_every_length() {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut keys: Vec<Vec<u8>> = (0..=130)
            .flat_map(|length| [length; LANES])
            .map(|length| (0..length).map(|_| rng.u8(..)).collect())
            .collect();
        // First with each length in every lane, and then with lengths mixed and lanes to spare.
        for _ in 0..2 {
            let slices: Vec<&[u8]> = keys.iter().map(Vec::as_slice).collect();
            let expected: Vec<_> = slices.iter().map(|key| of_long_key(key)).collect();
            for width in [leading_words, at_most_avx2, across_lanes] {
                let mut words = vec![[0; 4]; slices.len()];
                width(&slices, &mut words);
                assert_eq!(words, expected);
            }
            for key in slices {
                assert_eq!(number(key).to_be_bytes(), <[u8; 16]>::from(Md5::digest(key)));
            }
            rng.shuffle(&mut keys);
            keys.pop();
        }
    }
}
