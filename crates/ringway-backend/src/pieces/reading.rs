//! Which pieces of a key are still to be read.

use std::collections::VecDeque;
use std::ops::Range;

use super::stream::{Head, Id};
use super::{BLOCK_BYTES, Kind, MOST_ELEMENTS, Outline, PIECE_BYTES};

const COMPARED_ELEMENTS: u64 = 2;
const COMPARED_BYTES: u64 = 64;

pub struct Reading {
    pub(crate) kind: Kind,
    pub(crate) steps: VecDeque<Step>,
    /// How many elements to ask for next.
    pub(crate) count: usize,
    /// A stream's, from the first step on. Whatever comes later is left for catching up.
    pub(crate) head: Head,
    length: u64,
    done: u64,
}

pub(crate) enum Step {
    /// Of a string's bytes, or a list's elements.
    Range(Range<u64>),
    Blocks(Vec<Range<u64>>),
    /// Of what the copy has. If it differs, someone has written past the proxies.
    Compared(Range<u64>),
    Scan {
        cursor: Vec<u8>,
    },
    Members(Vec<Vec<u8>>),
    /// The copy has every entry up to this id, if there is a copy.
    Groups {
        copied: Option<Id>,
        /// Whether to read again which of those are pending.
        with_pending: bool,
    },
    Pending {
        group: Vec<u8>,
        ids: [Id; 2],
    },
    Entries {
        after: Id,
    },
    Deleted(Vec<Id>),
    Positions,
}

impl Reading {
    /// `bytes` is about what the key takes.
    pub fn whole(source: &Outline, bytes: u64) -> Self {
        let steps = match source.kind {
            Kind::String | Kind::List => vec![Step::Range(0..source.length)],
            Kind::Stream => vec![
                Step::Groups { copied: None, with_pending: false },
                Step::Entries { after: Id::default() },
                Step::Positions,
            ],
            _ => vec![Step::Scan { cursor: b"0".to_vec() }],
        };
        Self::new(source, bytes, steps)
    }

    /// What brings a copy up to date, if only these members have been written, or its end added to.
    /// `None` if the key has plainly changed in some other way.
    pub fn changes(
        source: &Outline,
        bytes: u64,
        copy: &Outline,
        members: Vec<Vec<u8>>,
        with_pending: bool,
    ) -> Option<Self> {
        let tail = (copy.length <= source.length).then_some(copy.length..source.length);
        let steps = match source.kind {
            kind if kind != copy.kind || copy.last_id > source.last_id => return None,
            Kind::List => {
                let last = copy.length.saturating_sub(COMPARED_ELEMENTS)..copy.length;
                vec![Step::Compared(last), Step::Range(tail?)]
            }
            Kind::String => {
                let starts = members.iter().filter_map(|name| {
                    str::from_utf8(name).ok()?.parse::<u64>().ok()?.checked_mul(BLOCK_BYTES)
                });
                let blocks = starts.filter(|&start| start < copy.length);
                let blocks = blocks.map(|start| start..copy.length.min(start + BLOCK_BYTES));
                // A write that has yet to be noted is likeliest at either end.
                let middle = copy.length / 2..copy.length.min(copy.length / 2 + COMPARED_BYTES);
                vec![Step::Blocks(blocks.collect()), Step::Compared(middle), Step::Range(tail?)]
            }
            // An entry can be claimed only while it is there, so the deletions come late.
            Kind::Stream => vec![
                Step::Groups { copied: Some(copy.last_id), with_pending },
                Step::Entries { after: copy.last_id },
                Step::Deleted(members.iter().filter_map(|name| Id::parse(name)).collect()),
                Step::Positions,
            ],
            _ => vec![Step::Members(members)],
        };
        Some(Self::new(source, bytes, steps))
    }

    fn new(source: &Outline, bytes: u64, mut steps: Vec<Step>) -> Self {
        steps.retain(|step| !step.is_empty());
        Self {
            kind: source.kind,
            steps: steps.into(),
            count: count_for(source.length, bytes),
            head: Head::default(),
            length: source.length,
            done: 0,
        }
    }

    pub fn is_done(&self) -> bool {
        self.steps.is_empty()
    }

    /// How much of a whole key has been read, from 0 to 1.
    pub fn share(&self) -> f64 {
        if self.is_done() { 1.0 } else { (self.done as f64 / self.length.max(1) as f64).min(1.0) }
    }

    pub(crate) fn go_on_with(&mut self, step: Step) {
        if !step.is_empty() {
            self.steps.push_front(step);
        }
    }

    /// Elements may differ in size along a key, so the count follows the last piece.
    pub(crate) fn note(&mut self, elements: u64, bytes: u64) {
        self.done += elements;
        self.count = count_for(elements, bytes).min(2 * self.count);
    }
}

impl Step {
    fn is_empty(&self) -> bool {
        match self {
            Self::Range(range) | Self::Compared(range) => range.is_empty(),
            Self::Blocks(blocks) => blocks.is_empty(),
            Self::Members(members) => members.is_empty(),
            Self::Deleted(ids) => ids.is_empty(),
            Self::Pending { ids: [after, last], .. } => after >= last,
            _ => false,
        }
    }
}

fn count_for(elements: u64, bytes: u64) -> usize {
    let each = bytes / elements.max(1);
    ((PIECE_BYTES / each.max(1)) as usize).clamp(1, MOST_ELEMENTS)
}
