//! Stands for what a key held, so that a later write to it can be told from the passing of time.

use std::collections::HashSet;

use ringway_backend::{Field, Item};
use xxhash_rust::xxh3::xxh3_64_with_seed;

/// It leaves out the revision: memcached gives an item a new one when it moves it to free a page.
#[derive(Clone)]
pub(crate) struct Fingerprint {
    pub(crate) payload: u64,
    pub(crate) deadline: Option<i64>,
    /// Each field's hash and deadline, for a hash in which some expire.
    pub(crate) fields: Vec<(u64, Option<i64>)>,
    /// Only the deadlines are known, so it is the copy that shows what the content was.
    pub(crate) is_of_pieces: bool,
}

impl Fingerprint {
    pub(super) fn of(item: &Item) -> Self {
        let payload = xxh3_64_with_seed(&item.payload, item.flags.into());
        Self {
            payload,
            deadline: item.deadline,
            fields: of_fields(&item.fields),
            is_of_pieces: false,
        }
    }

    /// If some fields expire, the one that lasts longest stands for them all.
    pub(super) fn of_pieces(deadline: Option<i64>, last_field: Option<Option<i64>>) -> Self {
        let fields = last_field.map(|deadline| (0, deadline)).into_iter().collect();
        Self { payload: 0, deadline, fields, is_of_pieces: true }
    }

    /// Whether the key goes by itself by then: at its own deadline, or with its last field.
    pub(super) fn is_due(&self, horizon: i64) -> bool {
        let is_due = |deadline: Option<i64>| deadline.is_some_and(|it| it <= horizon);
        is_due(self.deadline)
            || (!self.fields.is_empty() && self.fields.iter().all(|it| is_due(it.1)))
    }

    pub(super) fn has_deadline(&self, other: Option<i64>, slack: i64) -> bool {
        self.deadline
            .zip(other)
            .map_or(self.deadline == other, |(a, b)| a.abs_diff(b) <= slack as u64)
    }

    /// Whether each has all the fields of the other that outlast that one's horizon.
    pub(super) fn has_fields(&self, horizon: i64, other: &[Field], other_horizon: i64) -> bool {
        let other = of_fields(other);
        let covers = |all: &[(u64, _)], some: &[(u64, Option<i64>)], horizon| {
            let all: HashSet<_> = all.iter().map(|field| field.0).collect();
            some.iter().all(|(hash, deadline)| {
                all.contains(hash) || deadline.is_some_and(|it| it <= horizon)
            })
        };
        covers(&other, &self.fields, horizon) && covers(&self.fields, &other, other_horizon)
    }
}

fn of_fields(fields: &[Field]) -> Vec<(u64, Option<i64>)> {
    let hash = |field: &Field| {
        xxh3_64_with_seed(
            &field.value,
            xxh3_64_with_seed(&field.name, field.deadline.is_some().into()),
        )
    };
    fields.iter().map(|field| (hash(field), field.deadline)).collect()
}
