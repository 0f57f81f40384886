//! From a key to the number that a scheme looks up.

pub(crate) mod crc16;
mod tag;

pub(crate) use tag::HashTag;
use xxhash_rust::xxh3::xxh3_64;

/// A 32-bit hash of keys.
pub(crate) trait KeyHash: Send + Sync + 'static {
    /// Equal names promise equal hashes, which lets a plan compare two layouts arc by arc.
    fn name(&self) -> &'static str;

    fn hash(&self, key: &[u8]) -> u32;
}

/// The top half of XXH3-64, as the native schemes use it.
pub(crate) struct Xxh3;

impl KeyHash for Xxh3 {
    fn name(&self) -> &'static str {
        "xxh3"
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u32 {
        (xxh3_64(key) >> 32) as u32
    }
}
