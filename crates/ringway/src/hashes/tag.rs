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
    pub(crate) fn apply(self, key: &[u8]) -> &[u8] {
        let tagged = memchr::memchr(self.open, key).and_then(|open| {
            let rest = &key[open + 1..];
            Some(&rest[..memchr::memchr(self.close, rest)?])
        });
        tagged.filter(|tagged| !tagged.is_empty()).unwrap_or(key)
    }
}
