//! The parts of a stream.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Instant;

#[derive(Clone, Copy, Default, PartialEq, Eq, PartialOrd, Ord, Debug)]
pub(crate) struct Id(u64, u64);

/// All of a stream but its entries, pending or not.
#[derive(Clone, Default)]
pub(crate) struct Head {
    /// `None` if it is empty.
    pub(crate) first_id: Option<Id>,
    pub(crate) last_id: Id,
    /// From Redis 7 on: how many entries it has ever had, and the greatest id that was deleted.
    pub(crate) counters: Option<(i64, Id)>,
    /// How long, and how many, ids of idempotent producers it would keep, unless that is as usual.
    pub(crate) idempotence: Option<[i64; 2]>,
    pub(crate) groups: Vec<Group>,
    /// Whether it is for a copy that exists.
    pub(crate) is_update: bool,
}

#[derive(Clone)]
pub(crate) struct Group {
    pub(crate) name: Vec<u8>,
    pub(crate) last_delivered: Id,
    /// -1 if the server does not know.
    pub(crate) entries_read: i64,
    pub(crate) consumers: Vec<Vec<u8>>,
}

#[derive(Default)]
pub(crate) struct Span {
    /// An entry that is gone but still pending has no words.
    pub(crate) entries: BTreeMap<Id, Vec<Vec<u8>>>,
    /// By group.
    pub(crate) pending: Vec<(Vec<u8>, Vec<Pending>)>,
    /// Those that are gone and come after this were deleted, and the rest may have been trimmed.
    pub(crate) first_id: Option<Id>,
}

pub(crate) struct Pending {
    pub(crate) id: Id,
    pub(crate) consumer: Vec<u8>,
    pub(crate) deliveries: i64,
    /// In milliseconds, when it was read.
    pub(crate) idle: i64,
    pub(crate) read_at: Instant,
}

impl Id {
    pub(crate) fn parse(word: &[u8]) -> Option<Self> {
        let text = str::from_utf8(word).ok()?;
        let (time, sequence) = text.split_once('-').unwrap_or((text, "0"));
        Some(Self(time.parse().ok()?, sequence.parse().ok()?))
    }

    pub(crate) fn word(self) -> Vec<u8> {
        self.to_string().into()
    }

    /// As the start of a range that leaves it out.
    pub(crate) fn exclusive(self) -> Vec<u8> {
        format!("({self}").into()
    }
}

impl fmt::Display for Id {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}", self.0, self.1)
    }
}

impl Pending {
    pub(crate) fn idle_now(&self) -> i64 {
        self.idle.saturating_add(self.read_at.elapsed().as_millis() as i64)
    }
}
