//! The functions of HAProxy's `hash-type`.

use std::net::IpAddr;

use super::{HashId, KeyHash};

#[derive(Clone, Copy, PartialEq)]
pub(crate) struct HaproxyHash {
    pub(crate) function: Function,
    pub(crate) avalanches: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Function {
    Sdbm,
    Djb2,
    Wt6,
    Crc32,
    /// `balance source` uses none of those, but the client's address itself.
    Source,
}

impl KeyHash for HaproxyHash {
    fn id(&self) -> HashId {
        HashId::Haproxy(*self)
    }

    fn hash(&self, key: &[u8]) -> u32 {
        let polynomial = |start: u32, factor: u32| {
            key.iter()
                .fold(start, |hash, &byte| hash.wrapping_mul(factor).wrapping_add(byte.into()))
        };
        let hash = match self.function {
            Function::Source if let Some(address) = folded_address(key) => address,
            Function::Sdbm | Function::Source => polynomial(0, 65_599),
            Function::Djb2 => polynomial(5381, 33),
            Function::Wt6 => wt6(key),
            Function::Crc32 => crc32fast::hash(key),
        };
        if self.avalanches { avalanche(hash) } else { hash }
    }
}

/// Bob Jenkins's six-shift hash of an integer, times a large prime.
pub(crate) fn avalanche(number: u32) -> u32 {
    let hash = number.wrapping_mul(4097).wrapping_add(0x7ED5_5D16);
    let hash = hash ^ hash >> 19 ^ 0xC761_C23C;
    let hash = hash.wrapping_mul(33).wrapping_add(0x1656_67B1);
    let hash = hash.wrapping_add(0xD3A2_646C) ^ hash << 9;
    let hash = hash.wrapping_mul(9).wrapping_add(0xFD70_46C5);
    (hash ^ hash >> 16 ^ 0xB55A_4F09).wrapping_mul(3_221_225_473)
}

fn wt6(key: &[u8]) -> u32 {
    let start = ([0xA53C_965A_u32, 0x5CA6_953A], [6, 18]);
    let ([left, right], _) = key.iter().fold(start, |([left, right], turns), &byte| {
        let byte = u32::from(byte);
        let (left, right) = (
            (!right.wrapping_add(byte)).rotate_left(turns[0]),
            (!(left ^ byte)).rotate_left(turns[1]),
        );
        let stirred = (left >> 16 ^ right) & 0xFFFF;
        ([left, right], [stirred & 31, stirred >> 11])
    });
    left ^ right
}

fn folded_address(key: &[u8]) -> Option<u32> {
    Some(match str::from_utf8(key).ok()?.parse().ok()? {
        IpAddr::V4(address) => address.to_bits(),
        IpAddr::V6(address) => {
            (0..4).fold(0, |hash, word| hash ^ (address.to_bits() >> (32 * word)) as u32)
        }
    })
}
