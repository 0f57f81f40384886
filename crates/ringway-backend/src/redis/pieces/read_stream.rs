//! Reads the next piece of a stream.

use std::time::Instant;

use super::{Fault, id_in, of_same_key, word};
use crate::pieces::stream::{Group, Head, Id, Pending, Span};
use crate::pieces::{Content, MOST_ELEMENTS, Step};
use crate::redis::Redis;
use crate::redis::reply::Reply;
use crate::redis::wire::Pipeline;
use crate::{Error, Reading, Result};

/// What Redis 8.6 gives a new stream, in seconds and in ids.
const USUAL_IDEMPOTENCE: [i64; 2] = [100, 100];

impl Redis {
    pub(super) fn read_groups(
        &mut self,
        key: &[u8],
        copied: Option<Id>,
        with_pending: bool,
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let info = self.ask(&[b"XINFO", b"STREAM", key])?;
        let number = |name| info.field(name).integer().ok();
        if number("iids-tracked") > Some(0) {
            return Err(unreadable("it remembers the ids of idempotent producers"));
        }
        let first_entry = Some(info.field("first-entry")).filter(|it| *it != Reply::Nil);
        let settings = number("idmp-duration").zip(number("idmp-maxsize"));
        let head = Head {
            first_id: first_entry.map(|it| it.first().and_then(|[id]| id_in(id))).transpose()?,
            last_id: id_in(info.field("last-generated-id"))?,
            counters: number("entries-added").zip(id_in(info.field("max-deleted-entry-id")).ok()),
            idempotence: settings.map(<[_; 2]>::from).filter(|it| *it != USUAL_IDEMPOTENCE),
            groups: self.groups(key)?,
            is_update: copied.is_some(),
        };
        if copied > Some(head.last_id) {
            return Err(Fault::Changed);
        }
        let compared = copied.filter(|_| with_pending);
        for (group, last) in head.groups.iter().filter_map(|group| Some((group, compared?))) {
            let ids = [Id::default(), last];
            reading.go_on_with(Step::Pending { group: group.name.clone(), ids });
        }
        reading.head = head.clone();
        Ok(Content::Groups(head))
    }

    pub(super) fn groups(&mut self, key: &[u8]) -> Result<Vec<Group>, Fault> {
        let (mut groups, mut pipeline) = (Vec::new(), Pipeline::default());
        for info in self.ask(&[b"XINFO", b"GROUPS", key])?.array()? {
            let name = info.field("name").bytes()?;
            pipeline.push(&[b"XINFO", b"CONSUMERS", key, &name]);
            groups.push(Group {
                name,
                last_delivered: id_in(info.field("last-delivered-id"))?,
                entries_read: info.field("entries-read").integer().unwrap_or(-1),
                consumers: Vec::new(),
            });
        }
        for (group, reply) in groups.iter_mut().zip(self.wire.send(&pipeline)?) {
            let names = of_group(reply)?.into_iter().map(|it| it.field("name").bytes());
            group.consumers = names.collect::<Result<_>>()?;
        }
        Ok(groups)
    }

    pub(super) fn read_pending(
        &mut self,
        key: &[u8],
        group: Vec<u8>,
        [after, last]: [Id; 2],
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let entries = self.pending(key, &[&group], [after, last])?.remove(0);
        let end = end_of_full_page(&entries).unwrap_or(last);
        reading.go_on_with(Step::Pending { group: group.clone(), ids: [end, last] });
        Ok(Content::Pending { group, ids: [after, end], entries })
    }

    /// An entry that has gone cannot become pending. So reading the entries first misses none that
    /// will need a placeholder.
    pub(super) fn read_entries(
        &mut self,
        key: &[u8],
        after: Id,
        reading: &mut Reading,
    ) -> Result<Content, Fault> {
        let (last, count, mut span) = (reading.head.last_id, reading.count, Span::default());
        if after >= last {
            return Ok(Content::Entries(span));
        }
        let page =
            self.ask(&[b"XRANGE", key, &after.exclusive(), &last.word(), b"COUNT", &word(count)])?;
        for entry in page.array()? {
            let [id, words] = entry.first()?;
            span.entries.insert(id_in(id)?, words.list_of_bytes()?);
        }
        let last_read = span.entries.keys().next_back().filter(|_| span.entries.len() == count);
        let (groups, end) = (&reading.head.groups, *last_read.unwrap_or(&last));
        let names: Vec<_> = groups.iter().map(|group| &group.name[..]).collect();
        let pending = self.pending(key, &names, [after, end])?;
        let end = pending.iter().filter_map(|it| end_of_full_page(it)).fold(end, Id::min);

        span.entries.retain(|id, _| *id <= end);
        let present = span.entries.len();
        for (name, mut entries) in names.into_iter().zip(pending) {
            entries.retain(|entry| entry.id <= end);
            entries.iter().for_each(|entry| _ = span.entries.entry(entry.id).or_default());
            span.pending.push((name.to_vec(), entries));
        }
        if span.entries.len() > present {
            let first = self.ask(&[b"XRANGE", key, b"-", b"+", b"COUNT", b"1"])?.array()?.pop();
            span.first_id = first.map(|it| it.first().and_then(|[id]| id_in(id))).transpose()?;
        }
        let bytes: usize = span.entries.values().flatten().map(Vec::len).sum();
        reading.note(present as u64, bytes as u64);
        if end < last {
            reading.go_on_with(Step::Entries { after: end });
        }
        Ok(Content::Entries(span))
    }

    /// Those of the ids that have no entry.
    pub(super) fn read_deleted(&mut self, key: &[u8], ids: Vec<Id>) -> Result<Content, Fault> {
        let (mut pipeline, mut deleted) = (Pipeline::default(), Vec::new());
        ids.iter().for_each(|id| pipeline.push(&[b"XRANGE", key, &id.word(), &id.word()]));
        for (id, reply) in ids.into_iter().zip(self.wire.send(&pipeline)?) {
            deleted.extend(of_same_key(reply)?.array()?.is_empty().then_some(id));
        }
        Ok(Content::Deleted(deleted))
    }

    /// A page for each group, of those after the first id and up to the second.
    pub(super) fn pending(
        &mut self,
        key: &[u8],
        groups: &[&[u8]],
        [after, last]: [Id; 2],
    ) -> Result<Vec<Vec<Pending>>, Fault> {
        let (mut pipeline, count) = (Pipeline::default(), word(MOST_ELEMENTS));
        for group in groups {
            pipeline.push(&[b"XPENDING", key, group, &after.exclusive(), &last.word(), &count]);
        }
        let (replies, read_at) = (self.wire.send(&pipeline)?, Instant::now());
        let pending = |entry: Reply| {
            let [id, consumer, idle, deliveries] = entry.first()?;
            let Ok(idle @ 0..) = idle.integer() else {
                return Err(unreadable("it has entries that XNACK has released"));
            };
            let (id, consumer, deliveries) = (id_in(id)?, consumer.bytes()?, deliveries.integer()?);
            Ok(Pending { id, consumer, deliveries, idle, read_at })
        };
        replies.into_iter().map(|it| of_group(it)?.into_iter().map(pending).collect()).collect()
    }
}

pub(super) fn end_of_full_page(page: &[Pending]) -> Option<Id> {
    page.get(MOST_ELEMENTS - 1).map(|last| last.id)
}

/// A group that has just been destroyed has nothing.
fn of_group(reply: Reply) -> Result<Vec<Reply>, Fault> {
    if reply.error_code() == Some("NOGROUP") {
        return Ok(Vec::new());
    }
    Ok(of_same_key(reply)?.array()?)
}

fn unreadable(cause: &str) -> Fault {
    Fault::Failed(Error::Invalid(format!("{cause}, which only DUMP carries")))
}
