//! Keys that are copied in pieces. Such a value has four fields, of 16 bits each, and a piece is one.

use std::time::Duration;

use bytes::Bytes;
use ringway_reshard::copier::PieceCopied;
use ringway_reshard::{Changes, Result};

use super::copier_run::Model;
use super::executor::{MS, below, sleep, up_to};
use super::faults::Moment;
use super::network::Leg;
use super::servers::{KEYS, Value};
use super::setup::Setup;
use crate::wire::number;
use crate::wire::redis::encode;

const BIG_KEYS: usize = 4;
const FIELDS: usize = 4;
const PIECE_TIME: Duration = MS.saturating_mul(20);
/// No proxy has seen its source, so it may make up keys.
const UNKNOWN_SCRIPT: &str = "0000000000000000000000000000000000000000";

/// A copy that is under way.
pub(super) struct Transfer {
    fields_read: usize,
    value: usize,
}

impl Setup {
    pub(super) fn is_big(&self, key: usize) -> bool {
        self.kind.has_big_keys && key < BIG_KEYS
    }

    /// Among its writes by member, one past the proxies could go unnoticed.
    pub(super) fn is_written_by_member(&self, key: usize) -> bool {
        self.is_big(key) && key > 0
    }
}

/// For a key that is written by member. Now and then it is one that spoils the key's copy.
pub(super) fn draw_write(key: &str) -> Bytes {
    match below(8) {
        0 => encode(["incr", key]),
        1 => {
            let declared = format!("k{}", BIG_KEYS + below(KEYS - BIG_KEYS));
            encode(["evalsha", UNKNOWN_SCRIPT, "1", &declared, key])
        }
        _ => encode(["hincrby", key, &below(FIELDS).to_string(), "1"]),
    }
}

pub(super) fn with_field(value: usize, field: usize, from: usize) -> usize {
    let mask = 0xffff << (16 * field);
    value & !mask | from & mask
}

impl Model {
    async fn value_on(&self, server: usize, key: usize) -> Result<Value> {
        self.call(server, Leg::Other, move |server| server.values[key]).await
    }

    pub(super) async fn start_transfer(&mut self, key: usize) -> Result<PieceCopied> {
        self.reach(Moment::Copy).await;
        self.write(self.owners(key).1, vec![(key, None)]).await?;
        self.copied.insert(key);
        let source = self.value_on(self.owners(key).0, key).await?;
        self.transfer = source.map(|_| Transfer { fields_read: 0, value: 0 });
        Ok(self.progress(0, false))
    }

    pub(super) async fn advance_transfer(&mut self, key: usize) -> Result<PieceCopied> {
        self.reach(Moment::Copy).await;
        sleep(up_to(PIECE_TIME)).await;
        let ((old, new), transfer) = (self.owners(key), self.transfer.take());
        let Transfer { fields_read, value } = transfer.expect("one has been started");
        let Some(source) = self.value_on(old, key).await? else {
            return Ok(self.progress(0, true));
        };
        let value = with_field(value, fields_read, source);
        match fields_read + 1 {
            FIELDS => self.write(new, vec![(key, Some(value))]).await?,
            fields_read => self.transfer = Some(Transfer { fields_read, value }),
        }
        Ok(self.progress(1, false))
    }

    fn progress(&self, bytes: u64, is_spoiled: bool) -> PieceCopied {
        let bytes_left = self.transfer.as_ref().map(|it| (FIELDS - it.fields_read) as u64);
        PieceCopied { bytes, bytes_left, is_spoiled }
    }

    pub(super) async fn copy_fields(&mut self, key: usize, changes: &Changes) -> Result<bool> {
        self.reach(Moment::Copy).await;
        let (old, new) = self.owners(key);
        let (source, copy) = (self.value_on(old, key).await?, self.value_on(new, key).await?);
        let Some((source, copy)) = source.zip(copy) else { return Ok(false) };
        let fields = changes.members.iter().filter_map(|field| number(field));
        let value = fields.fold(copy, |value, field| with_field(value, field, source));
        self.write(new, vec![(key, Some(value))]).await.map(|()| true)
    }

    /// All values have the same length, so only one that is missing on one side differs.
    pub(super) async fn unlike_keys(&self) -> Result<Vec<usize>> {
        let mut unlike = Vec::new();
        for &key in self.copied.iter().filter(|&&key| self.pool.setup.is_big(key)) {
            let (old, new) = self.owners(key);
            let (source, copy) = (self.value_on(old, key).await?, self.value_on(new, key).await?);
            unlike.extend((source.is_some() != copy.is_some()).then_some(key));
        }
        Ok(unlike)
    }
}
