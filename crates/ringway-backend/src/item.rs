//! A key's content, on its way between servers.

use crate::clock::Offset;

/// All that a key holds, in its server's own form. Deadlines are milliseconds on that server's clock.
#[derive(Clone, Default)]
pub struct Item {
    pub payload: Vec<u8>,
    pub flags: u32,
    pub deadline: Option<i64>,
    /// All the fields of a hash in which some expire, and otherwise none.
    pub fields: Vec<Field>,
    pub usage: Option<Usage>,
    /// A number that every write to the key changes, or 0 if the server has none.
    pub revision: u64,
    /// memcached's mark that the next reader should compute the value again.
    pub is_stale: bool,
    /// The size that a server holds against its limit for one item.
    pub stored_bytes: u64,
    pub(crate) clock: Offset,
}

#[derive(Clone)]
pub struct Field {
    pub name: Vec<u8>,
    pub value: Vec<u8>,
    pub deadline: Option<i64>,
}

/// What Redis evicts by.
#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Usage {
    IdleSeconds(u64),
    Frequency(u64),
}

impl Field {
    pub(crate) fn new(name: Vec<u8>, value: Vec<u8>) -> Self {
        Self { name, value, deadline: None }
    }
}

impl Item {
    /// On Redis, whether it has no parts that could be sent one by one.
    pub fn is_indivisible(&self) -> bool {
        self.payload.first() == Some(&0) || self.is_of_module()
    }

    /// The same key, as another server has serialized it.
    pub fn with_payload(&self, payload: Vec<u8>) -> Self {
        Self { stored_bytes: payload.len() as u64, payload, fields: self.fields.clone(), ..*self }
    }

    /// On Redis, whether only a server with the right module can read it.
    pub fn is_of_module(&self) -> bool {
        matches!(self.payload.first(), Some(6 | 7))
    }

    /// When the key goes by itself: at its own deadline, or with its last field.
    pub fn gone_at(&self) -> Option<i64> {
        let deadlines: Option<Vec<_>> = self.fields.iter().map(|field| field.deadline).collect();
        let last_field = deadlines.and_then(|deadlines| deadlines.into_iter().max());
        last_field.into_iter().chain(self.deadline).min()
    }
}
