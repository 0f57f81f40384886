//! From a key to the number that a scheme looks up.

pub(crate) mod crc16;
pub(crate) mod md5;
mod named;
mod tag;

pub(crate) use named::NamedHash;
pub(crate) use tag::HashTag;
use xxhash_rust::xxh3::xxh3_64;

/// Equal ids promise equal hashes, which lets a plan compare two layouts arc by arc.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum HashId {
    Xxh3,
    RedisSlot,
    Md5Digest,
    Named(NamedHash),
    Mirrored(NamedHash),
}

/// A hash of keys, of at most 32 bits.
pub(crate) trait KeyHash: Send + Sync + 'static {
    fn id(&self) -> HashId;

    fn bits(&self) -> u32 {
        32
    }

    fn hash(&self, key: &[u8]) -> u32;

    #[inline]
    fn hash_many(&self, keys: &[&[u8]], hashes: &mut [u32]) {
        keys.iter().zip(hashes).for_each(|(key, hash)| *hash = self.hash(key));
    }
}

/// Runs a hash the other way round the ring.
pub(crate) struct Mirrored(pub(crate) NamedHash);

impl KeyHash for Mirrored {
    fn id(&self) -> HashId {
        HashId::Mirrored(self.0)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        !self.0.hash(key)
    }
}

/// The top half of XXH3-64, as the native schemes use it.
pub(crate) struct Xxh3;

impl KeyHash for Xxh3 {
    fn id(&self) -> HashId {
        HashId::Xxh3
    }

    #[inline(always)]
    fn hash(&self, key: &[u8]) -> u32 {
        (xxh3_64(key) >> 32) as u32
    }
}
