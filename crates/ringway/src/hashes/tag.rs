/// The two bytes that mark the part of a key to hash, as `{}` does in `user:{42}:cart`.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct HashTag {
    open: u8,
    close: u8,
}

impl HashTag {
    pub(crate) fn new(tag: &str) -> Option<Self> {
        match *tag.as_bytes() {
            [open, close] => Some(Self { open, close }),
            _ => None,
        }
    }

    /// Returns what lies between the first opener and the next closer, or the whole key if
    /// nothing does. Redis Cluster and twemproxy have the same rule.
    #[inline]
    pub(crate) fn apply(self, key: &[u8]) -> &[u8] {
        if self.may_open_in(key) { self.tagged_part(key).unwrap_or(key) } else { key }
    }

    /// Rules out most keys of a usual length with two vector comparisons and no call.
    #[inline]
    fn may_open_in(self, key: &[u8]) -> bool {
        let holds =
            |block: &[u8; 16]| block.iter().fold(false, |found, &byte| found | (byte == self.open));
        match key.first_chunk().zip(key.last_chunk()) {
            Some((first, last)) if key.len() <= 32 => holds(first) | holds(last),
            _ => true,
        }
    }

    fn tagged_part(self, key: &[u8]) -> Option<&[u8]> {
        let rest = &key[memchr::memchr(self.open, key)? + 1..];
        Some(&rest[..memchr::memchr(self.close, rest)?]).filter(|tagged| !tagged.is_empty())
    }
}
