//! Copies keys with `DUMP` and `RESTORE`. It uses no `MULTI`, which a full server refuses.

use std::sync::atomic::Ordering;
use std::time::Duration;

use super::Redis;
use super::reply::{Reply, unexpected};
use super::status::micros_in;
use super::wire::Pipeline;
use crate::clock::Offset;
use crate::{
    Collections, Copying, Error, Existing, Inspecting, Item, Result, Scanning, Stored, Usage,
};

/// Half of this, on each of two servers, is the most that a deadline can be off by.
const CLOCK_ERROR: Duration = Duration::from_millis(20);
const CLOCK_TRIES: usize = 5;
/// The first byte of a payload is its type. These are the hashes whose fields can expire.
const EXPIRING_FIELDS: std::ops::RangeInclusive<u8> = 22..=25;
const UNREADABLE: [&str; 2] = ["DUMP payload version", "Bad data format"];

impl Copying for Redis {
    fn export(&mut self, keys: &[&[u8]], with_usage: bool) -> Result<Vec<Option<Item>>> {
        if keys.is_empty() {
            return Ok(Vec::new());
        }
        let (clock, traits) = (self.clock()?, self.traits()?);
        self.stop_touching()?;
        let dated = if traits.has_expiretime { None } else { Some(self.dated_ttls(keys)?) };
        let (measure, usage): (&[u8], fn(u64) -> Usage) = match traits.counts_frequency {
            true => (b"FREQ", Usage::Frequency),
            false => (b"IDLETIME", Usage::IdleSeconds),
        };
        let mut pipeline = Pipeline::default();
        for key in keys {
            if with_usage {
                pipeline.push(&[b"OBJECT", measure, key]);
            }
            if dated.is_none() {
                pipeline.push(&[b"PEXPIRETIME", key]);
            }
            pipeline.push(&[b"DUMP", key]);
        }
        let (mut replies, mut items) = (self.wire.send(&pipeline)?.into_iter(), Vec::new());
        let mut next = || replies.next().unwrap_or_default();
        for place in 0..keys.len() {
            let usage = match with_usage.then(&mut next) {
                Some(Reply::Integer(count)) => Some(usage(count.unsigned_abs())),
                _ => None,
            };
            let deadline = match dated.as_ref().map_or_else(|| next().integer(), |it| Ok(it[place]))
            {
                Err(Error::Denied(_)) => {
                    self.forgo_expiretime();
                    return self.export(keys, with_usage);
                }
                deadline => deadline?,
            };
            // One that was made between the two reads counts as absent, as it was at the first.
            items.push(next().optional_bytes()?.filter(|_| deadline != -2).map(|payload| Item {
                deadline: Some(deadline).filter(|&deadline| deadline >= 0),
                stored_bytes: payload.len() as u64,
                payload,
                usage,
                clock,
                ..Item::default()
            }));
        }
        self.add_fields(keys, &mut items).map(|()| items)
    }

    fn import(&mut self, items: &[(&[u8], &Item)], existing: Existing) -> Result<Vec<Stored>> {
        if items.is_empty() {
            return Ok(Vec::new());
        }
        let (clock, mut pipeline) = (self.clock()?, Pipeline::default());
        let keys: Vec<_> = items.iter().map(|(key, _)| *key).collect();
        let unlinks = existing == Existing::Unlink;
        pipeline.push_for_all(b"UNLINK", keys.iter().copied().filter(|_| unlinks));
        items
            .iter()
            .for_each(|(key, item)| push_restore(&mut pipeline, key, item, clock, existing));
        pipeline.push_for_all(b"EXISTS", keys.iter().copied());
        let mut replies = self.wire.send(&pipeline)?;
        let present = replies.pop().unwrap_or_default().integer()?;
        replies.drain(..usize::from(unlinks)).try_for_each(|reply| reply.checked().map(drop))?;
        let stored = replies.into_iter().map(|reply| match reply {
            Reply::Ok => Stored::Yes,
            _ if reply.error_code() == Some("BUSYKEY") => Stored::Taken,
            Reply::Error(text) if UNREADABLE.iter().any(|it| text.contains(it)) => {
                Stored::Unreadable
            }
            _ => Stored::Refused(reply.checked().err().unwrap_or_else(unexpected).to_string()),
        });
        let mut stored: Vec<_> = stored.collect();

        self.shift_fields(items, &stored, clock)?;
        if present != keys.len() as i64 {
            let (are_there, now) = (self.contains(&keys)?, clock.now());
            for ((outcome, is_there), (_, item)) in stored.iter_mut().zip(are_there).zip(items) {
                let is_due = item.gone_at().is_some_and(|at| shifted(at, item, clock) <= now + 1);
                if *outcome == Stored::Yes && !is_there && !is_due {
                    *outcome = Stored::Lost;
                }
            }
        }
        Ok(stored)
    }

    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64> {
        let mut pipeline = Pipeline::default();
        pipeline.push_for_all(b"UNLINK", keys.iter().map(|(key, _)| *key));
        let deleted = self.wire.send(&pipeline)?.pop().map_or(Ok(0), Reply::integer)?;
        Ok(deleted.unsigned_abs())
    }

    fn sync_clock(&mut self) -> Result {
        for _ in 0..CLOCK_TRIES {
            // One slow reading may be a stall. Several are the distance, which no more will shorten.
            let traits = self.traits()?;
            let distance =
                if traits.readings < CLOCK_TRIES { Duration::ZERO } else { traits.round_trip };
            if self.peer.clock.is_known_within(CLOCK_ERROR + distance) {
                break;
            }
            self.status()?;
        }
        Ok(())
    }
}

impl Redis {
    pub(super) fn clock(&mut self) -> Result<Offset> {
        self.sync_clock()?;
        self.peer.clock.offset().ok_or_else(|| {
            Error::Denied(
                "does not report its time in INFO or TIME, so expiries cannot be kept".to_owned(),
            )
        })
    }

    /// From Redis 7.2 on, this keeps a read from counting as a use.
    pub(super) fn stop_touching(&mut self) -> Result {
        if !std::mem::replace(&mut self.is_untouching, true) && self.traits()?.has_no_touch {
            self.wire.reply_to(&[b"CLIENT", b"NO-TOUCH", b"ON"])?;
        }
        Ok(())
    }

    /// As `PEXPIRETIME` gives them.
    pub(super) fn deadlines(&mut self, keys: &[&[u8]]) -> Result<Vec<i64>> {
        if self.traits()?.has_expiretime {
            let replies = self.wire.for_each_key(&[b"PEXPIRETIME"], keys, &[])?;
            match replies.into_iter().map(Reply::integer).collect() {
                Err(Error::Denied(_)) => self.forgo_expiretime(),
                deadlines => return deadlines,
            }
        }
        self.dated_ttls(keys)
    }

    /// What `PEXPIRETIME` would give, from times to live between two readings of the clock.
    fn dated_ttls(&mut self, keys: &[&[u8]]) -> Result<Vec<i64>> {
        let mut pipeline = Pipeline::of(self.traits()?.time_command);
        keys.iter().for_each(|key| pipeline.push(&[b"PTTL", key]));
        pipeline.push(self.traits()?.time_command);
        for _ in 0..4 * CLOCK_TRIES {
            let mut replies = self.wire.send(&pipeline)?;
            let (end, start) =
                (micros_in(replies.pop().unwrap_or_default())?, micros_in(replies.remove(0))?);
            let ttls = replies.into_iter().map(Reply::integer).collect::<Result<Vec<_>>>()?;
            if end.abs_diff(start) <= CLOCK_ERROR.as_micros() as u64
                || ttls.iter().all(|&it| it < 0)
            {
                let date = |ttl: i64| if ttl < 0 { ttl } else { ttl.saturating_add(start / 1000) };
                return Ok(ttls.into_iter().map(date).collect());
            }
        }
        Err(Error::Refused(
            "keeps stalling, so expiries cannot be read; try again later".to_owned(),
        ))
    }

    /// A hash whose last field has expired lingers for a while, and counts as absent.
    fn add_fields(&mut self, keys: &[&[u8]], items: &mut [Option<Item>]) -> Result {
        let has_expiring_fields = |(_, item): &(_, &mut Option<Item>)| {
            item.as_ref()
                .and_then(|it| it.payload.first())
                .is_some_and(|it| EXPIRING_FIELDS.contains(it))
        };
        let (keys, items): (Vec<&[u8]>, Vec<_>) =
            keys.iter().copied().zip(items).filter(has_expiring_fields).unzip();
        for (item, fields) in items.into_iter().zip(self.fields(&keys)?) {
            *item = item.take().filter(|_| !fields.is_empty()).map(|item| Item { fields, ..item });
        }
        Ok(())
    }

    /// A payload has its fields' deadlines by the source's clock. Where this one differs, they are
    /// set again, and so are the values, which it may have dropped as expired.
    fn shift_fields(
        &mut self,
        items: &[(&[u8], &Item)],
        stored: &[Stored],
        clock: Offset,
    ) -> Result {
        let is_off = |item: &Item| !item.fields.is_empty() && item.clock.shift_to(clock) != 0;
        let items =
            items.iter().zip(stored).filter(|((_, item), it)| **it == Stored::Yes && is_off(item));
        let mut pipeline = Pipeline::default();
        for (&(key, item), _) in items {
            let date = |at| shifted(at, item, clock).to_string().into_bytes();
            for (field, at) in item.fields.iter().filter_map(|it| Some((it, it.deadline?))) {
                pipeline.push(&[b"HSET", key, &field.name, &field.value]);
                pipeline.push(&[b"HPEXPIREAT", key, &date(at), b"FIELDS", b"1", &field.name]);
            }
            item.deadline.into_iter().for_each(|at| pipeline.push(&[b"PEXPIREAT", key, &date(at)]));
        }
        if pipeline.len() > 0 {
            self.stop_touching()?;
            self.peer.own_writes.fetch_add(pipeline.len() as u64, Ordering::Relaxed);
        }
        self.wire.send(&pipeline)?.into_iter().try_for_each(|reply| reply.checked().map(drop))
    }
}

fn push_restore(
    pipeline: &mut Pipeline,
    key: &[u8],
    item: &Item,
    clock: Offset,
    existing: Existing,
) {
    let (mut date, mut count) = (itoa::Buffer::new(), itoa::Buffer::new());
    let date = date.format(item.deadline.map_or(0, |at| shifted(at, item, clock)));
    let (mut words, mut length) =
        ([b"RESTORE", key, date.as_bytes(), &item.payload, b"", b"", b"", b""], 4);
    let (measure, count) = match item.usage {
        Some(Usage::IdleSeconds(seconds @ 1..)) => ("IDLETIME", count.format(seconds)),
        Some(Usage::Frequency(frequency)) => ("FREQ", count.format(frequency)),
        _ => ("", ""),
    };
    let dated = if item.deadline.is_some() { "ABSTTL" } else { "" };
    let replacing = if existing == Existing::Replace { "REPLACE" } else { "" };
    for option in [dated, replacing, measure, count].into_iter().filter(|it| !it.is_empty()) {
        words[length] = option.as_bytes();
        length += 1;
    }
    pipeline.push(&words[..length]);
}

/// One of the item's deadlines, on the clock `to`. It is never 0, which would mean for ever.
fn shifted(deadline: i64, item: &Item, to: Offset) -> i64 {
    deadline.saturating_add(item.clock.shift_to(to)).max(1)
}
