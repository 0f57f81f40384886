//! A Redis key in pieces, as ordinary commands read and write it. No piece stalls a server, and
//! every release takes the same ones.

mod reading;
pub(crate) mod stream;

use std::ops::Range;

pub use reading::Reading;
pub(crate) use reading::Step;

use self::stream::{Head, Id, Pending, Span};
use crate::clock::Offset;
use crate::{Field, Item, Result};

/// The size to aim for. A piece is larger only by a large element.
pub const PIECE_BYTES: u64 = 256 << 10;
pub(crate) const MOST_ELEMENTS: usize = 1000;
/// A string's members are its blocks of this size, named by their number in decimal.
pub const BLOCK_BYTES: u64 = 4 << 10;

/// A server that cannot hold or give some part of a key fails with [`Invalid`](crate::Error::Invalid).
pub trait Pieces {
    fn outlines(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<Outline>>>;

    /// The next piece, or `None` if the key has become another.
    fn read(&mut self, key: &[u8], reading: &mut Reading) -> Result<Option<Piece>>;

    /// Returns `false` if the piece does not go with what the key holds.
    fn write(&mut self, key: &[u8], piece: &Piece) -> Result<bool>;

    /// Whether the key has all the members of a piece of a hash, set or sorted set, leaving out
    /// those that expire within `slack` milliseconds.
    fn has_members(&mut self, key: &[u8], piece: &Piece, slack: i64) -> Result<bool>;

    fn set_deadline(&mut self, key: &[u8], source: &Outline) -> Result;

    /// Gives `temporary` the source's deadline, and puts it in place of `key`.
    fn install(&mut self, temporary: &[u8], key: &[u8], source: &Outline) -> Result;

    /// All the pieces of keys that are not big, and that were exported as these items.
    fn contents(&mut self, items: &[(&[u8], &Item)]) -> Result<Vec<Contents>>;

    /// What this server's own `DUMP` gives for each of these keys. It builds them under `temporary`.
    fn serialize(&mut self, temporary: &[u8], keys: &[&[Piece]]) -> Result<Vec<Serialized>>;
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Kind {
    String,
    List,
    Hash,
    Set,
    SortedSet,
    Stream,
    /// A module's type, or another that only `DUMP` can read.
    Opaque,
}

/// What a server can say of a key without walking it.
#[derive(Clone, Copy)]
pub struct Outline {
    pub kind: Kind,
    /// In elements or, for a string, bytes.
    pub length: u64,
    /// In milliseconds on its server's clock.
    pub deadline: Option<i64>,
    pub(crate) last_id: Id,
    pub(crate) clock: Offset,
}

pub struct Piece {
    pub(crate) content: Content,
    pub(crate) clock: Offset,
}

pub(crate) enum Content {
    /// A whole string.
    Value(Vec<u8>),
    /// The next bytes of a string.
    Tail(Vec<u8>),
    /// Parts of a string, each with its offset.
    Blocks(Vec<(u64, Vec<u8>)>),
    /// The next elements of a list.
    Elements(Vec<Vec<u8>>),
    /// Part of a string or a list, which the copy must have already.
    Compared {
        kind: Kind,
        range: Range<u64>,
        parts: Vec<Vec<u8>>,
    },
    /// A sorted set's have their scores for values.
    Members {
        kind: Kind,
        present: Vec<Field>,
        absent: Vec<Vec<u8>>,
    },
    /// Comes before a stream's other pieces: its groups and their consumers.
    Groups(Head),
    /// The next entries of a stream, and which of them are pending.
    Entries(Span),
    /// All of a group's pending entries after the first id and up to the second.
    Pending {
        group: Vec<u8>,
        ids: [Id; 2],
        entries: Vec<Pending>,
    },
    Deleted(Vec<Id>),
    /// Comes last: where a stream begins and ends, and how far each group has read.
    Positions(Head),
}

pub enum Contents {
    Pieces(Vec<Piece>),
    Absent,
    /// Its type changed while it was read.
    Changed,
    /// With the reason that commands cannot read all of it.
    Opaque(String),
}

pub enum Serialized {
    /// `None` if nothing of it is left.
    Payload(Option<Vec<u8>>),
    /// Its pieces do not go together, so it was written while they were read.
    Changed,
    /// With the server's reason.
    Refused(String),
}

impl Kind {
    pub fn has_members(self) -> bool {
        matches!(self, Self::Hash | Self::Set | Self::SortedSet)
    }
}

impl Outline {
    /// Whether a copy on another server expires when this does, to within `slack` milliseconds.
    pub fn expires_with(&self, copy: &Self, slack: i64) -> bool {
        let shift = self.clock.shift_to(copy.clock);
        match (self.deadline, copy.deadline) {
            (Some(own), Some(other)) => own.saturating_add(shift).abs_diff(other) <= slack as u64,
            (own, other) => own == other,
        }
    }
}

impl Piece {
    /// The deadline of each field that it sets, on its source's clock.
    pub fn field_deadlines(&self) -> impl Iterator<Item = Option<i64>> {
        let fields = match &self.content {
            Content::Members { present, .. } => &present[..],
            _ => &[],
        };
        fields.iter().map(|field| field.deadline)
    }

    /// The longest word that writing it takes.
    pub fn longest_word(&self) -> u64 {
        self.word_lengths().max().unwrap_or(0) as u64
    }

    pub fn bytes(&self) -> u64 {
        self.word_lengths().sum::<usize>() as u64
    }

    fn word_lengths(&self) -> Box<dyn Iterator<Item = usize> + '_> {
        match &self.content {
            Content::Value(bytes) | Content::Tail(bytes) => Box::new([bytes.len()].into_iter()),
            Content::Blocks(blocks) => Box::new(blocks.iter().map(|(_, bytes)| bytes.len())),
            Content::Elements(elements) => Box::new(elements.iter().map(Vec::len)),
            Content::Members { present, .. } => {
                Box::new(present.iter().flat_map(|it| [it.name.len(), it.value.len()]))
            }
            Content::Entries(span) => Box::new(span.entries.values().flatten().map(Vec::len)),
            _ => Box::new([].into_iter()),
        }
    }
}
