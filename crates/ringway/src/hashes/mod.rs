//! From a key to the number that a scheme looks up.

pub(crate) mod crc16;
pub(crate) mod haproxy;
pub(crate) mod md5;
mod named;
mod tag;

use std::panic::RefUnwindSafe;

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
    Haproxy(haproxy::HaproxyHash),
    /// With the size of a Maglev table.
    Envoy(EnvoyHash, Option<u32>),
}

/// A hash of keys, of at most 32 bits.
pub(crate) trait KeyHash: Send + Sync + RefUnwindSafe + 'static {
    fn id(&self) -> HashId;

    fn bits(&self) -> u32 {
        32
    }

    fn hash(&self, key: &[u8]) -> u32;

    #[inline]
    fn hash_many(&self, keys: &[&[u8]], hashes: &mut [u32]) {
        keys.iter().zip(hashes).for_each(|(key, hash)| *hash = self.hash(key));
    }

    /// The hash, stretched over 64 bits.
    fn position(&self, key: &[u8]) -> u64 {
        u64::from(self.hash(key)) << (64 - self.bits())
    }
}

/// A hash of more than 32 bits, of which [`KeyHash::hash`] gives the top ones.
pub(crate) trait WideHash: KeyHash {
    /// In the top bits.
    fn whole(&self, key: &[u8]) -> u128;
}

/// All of MD5, as a big-endian number.
pub(crate) struct Md5Digest;

impl KeyHash for Md5Digest {
    fn id(&self) -> HashId {
        HashId::Md5Digest
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        md5::words(key)[0].swap_bytes()
    }

    fn hash_many(&self, keys: &[&[u8]], hashes: &mut [u32]) {
        md5::first_words(keys, hashes);
        hashes.iter_mut().for_each(|hash| *hash = hash.swap_bytes());
    }
}

impl WideHash for Md5Digest {
    fn whole(&self, key: &[u8]) -> u128 {
        md5::number(key)
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum EnvoyHash {
    Xxh64,
    /// MurmurHash64A, seeded as in libstdc++'s `std::hash`.
    Murmur2,
}

impl EnvoyHash {
    #[inline]
    pub(crate) fn of(self, key: &[u8]) -> u64 {
        match self {
            Self::Xxh64 => xxhash_rust::xxh64::xxh64(key, 0),
            Self::Murmur2 => murmur2::murmur64a(key, 0xC70F_6907),
        }
    }
}

impl KeyHash for EnvoyHash {
    fn id(&self) -> HashId {
        HashId::Envoy(*self, None)
    }

    #[inline]
    fn hash(&self, key: &[u8]) -> u32 {
        (self.of(key) >> 32) as u32
    }
}

impl WideHash for EnvoyHash {
    fn whole(&self, key: &[u8]) -> u128 {
        u128::from(self.of(key)) << 64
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
