//! Keys as they are kept for operators to see: cut short, but still told apart.

use xxhash_rust::xxh3::xxh3_64;

const SHOWN_BYTES: usize = 256;
/// Of one request. Any more count towards no hot key.
const MOST_KEYS: usize = 1024;

/// The keys of the request that is being planned, each with its node.
#[derive(Default)]
pub(crate) struct RequestKeys {
    bytes: Vec<u8>,
    /// Where each ends, and its node.
    ends: Vec<(u32, u16)>,
}

impl RequestKeys {
    #[inline]
    pub(crate) fn clear(&mut self) {
        self.bytes.clear();
        self.ends.clear();
    }

    #[inline]
    pub(crate) fn is_empty(&self) -> bool {
        self.ends.is_empty()
    }

    #[inline]
    pub(crate) fn add(&mut self, key: &[u8], node: usize) {
        if self.ends.len() < MOST_KEYS {
            self.bytes.extend_from_slice(&key[..key.len().min(SHOWN_BYTES)]);
            if key.len() > SHOWN_BYTES {
                self.bytes.extend_from_slice(&xxh3_64(key).to_le_bytes());
            }
            self.ends.push((self.bytes.len() as u32, node as u16));
        }
    }

    #[inline]
    pub(crate) fn iter(&self) -> impl Iterator<Item = (&[u8], usize)> {
        let mut start = 0;
        self.ends.iter().map(move |&(end, node)| {
            (&self.bytes[std::mem::replace(&mut start, end as usize)..end as usize], node.into())
        })
    }

    #[inline]
    pub(crate) fn first_on(&self, node: usize) -> Option<&[u8]> {
        self.iter().find(|&(_, owner)| owner == node).map(|(key, _)| key)
    }
}

/// For a key that [`RequestKeys`] gave.
pub(crate) fn shown(kept: &[u8]) -> Vec<u8> {
    match kept.split_at_checked(SHOWN_BYTES) {
        Some((start, [_, ..])) => {
            // Half a character would get the whole key escaped.
            let half = str::from_utf8(start).err().filter(|it| it.error_len().is_none());
            [&start[..half.map_or(SHOWN_BYTES, |it| it.valid_up_to())], b"..."].concat()
        }
        _ => kept.to_vec(),
    }
}

pub(crate) fn text(kept: &[u8]) -> String {
    ringway_backend::key_text(&shown(kept)).into_owned()
}
