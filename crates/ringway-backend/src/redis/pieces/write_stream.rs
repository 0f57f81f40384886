//! The commands that write a piece of a stream.

use std::collections::{BTreeMap, HashSet};

use super::read_stream::end_of_full_page;
use super::write::{Writes, check};
use super::{Fault, word};
use crate::pieces::stream::{Group, Head, Id, Pending, Span};
use crate::redis::Redis;
use crate::redis::reply::Reply;
use crate::{Error, RESERVED, Result};

/// Two readings of an entry's idle time that differ by no more are of one delivery.
const IDLE_SLACK_MS: u64 = 250;
const TRIMMED_AT_ONCE: &[u8] = b"10000";

impl Redis {
    pub(super) fn change_pending(
        &mut self,
        key: &[u8],
        group: &[u8],
        [mut after, last]: [Id; 2],
        wanted: &[Pending],
        writes: &mut Writes,
    ) -> Result<(), Fault> {
        let mut wanted: BTreeMap<_, _> = wanted.iter().map(|entry| (entry.id, entry)).collect();
        while after < last {
            let page = self.pending(key, &[group], [after, last])?.remove(0);
            after = end_of_full_page(&page).unwrap_or(last);
            let mut acknowledgements = Writes::new(self)?;
            let acknowledged = page.iter().map(|it| it.id).filter(|id| !wanted.contains_key(id));
            acknowledgements.push_ids(&[b"XACK", key, group], acknowledged);
            self.send_writes(&acknowledgements)?.into_iter().try_for_each(check)?;
            for held in page {
                let is_same = wanted.get(&held.id).is_some_and(|it| {
                    (&it.consumer, it.deliveries) == (&held.consumer, held.deliveries)
                        && it.idle_now().abs_diff(held.idle_now()) <= IDLE_SLACK_MS
                });
                if is_same {
                    wanted.remove(&held.id);
                }
            }
        }
        wanted.values().for_each(|entry| writes.claim(key, group, entry));
        Ok(())
    }

    /// In short steps, so that the exact trim that follows has little to do.
    pub(super) fn trim_most(&mut self, key: &[u8], head: &Head) -> Result<(), Fault> {
        let ((rule, bound), mut writes) = (trim_of(head), Writes::new(self)?);
        writes.push(&[b"XTRIM", key, rule, b"~", &bound, b"LIMIT", TRIMMED_AT_ONCE]);
        loop {
            match self.send_writes(&writes)?.remove(0) {
                Reply::Integer(1..) => {}
                reply => return check(reply),
            }
        }
    }
}

impl Writes {
    pub(super) fn add_groups(&mut self, key: &[u8], head: &Head) -> Result {
        if head.is_update {
            return Ok(());
        }
        // No other command makes a stream without giving it an id.
        self.push(&[b"XGROUP", b"CREATE", key, RESERVED.as_bytes(), b"0", b"MKSTREAM"]);
        self.push(&[b"XGROUP", b"DESTROY", key, RESERVED.as_bytes()]);
        self.change_groups(key, &[], &head.groups);
        if let Some([seconds, ids]) = head.idempotence.map(|it| it.map(word)) {
            if !self.traits.has_idempotent_streams {
                return Err(Error::Invalid(
                    "it has settings for idempotent producers, which need Redis 8.6; upgrade the \
                     server"
                        .to_owned(),
                ));
            }
            self.push(&[b"XCFGSET", key, b"IDMP-DURATION", &seconds, b"IDMP-MAXSIZE", &ids]);
        }
        Ok(())
    }

    pub(super) fn change_groups(&mut self, key: &[u8], held: &[Group], wanted: &[Group]) {
        let mut held: BTreeMap<_, _> = held.iter().map(|it| (&it.name, &it.consumers)).collect();
        for Group { name, consumers, .. } in wanted {
            let earlier = held.remove(name);
            if earlier.is_none() {
                self.push(&[b"XGROUP", b"CREATE", key, name, b"0"]);
            }
            let mut earlier: HashSet<_> = earlier.into_iter().flatten().collect();
            for consumer in consumers.iter().filter(|it| !earlier.remove(it)) {
                self.push(&[b"XGROUP", b"CREATECONSUMER", key, name, consumer]);
            }
            earlier.iter().for_each(|it| self.push(&[b"XGROUP", b"DELCONSUMER", key, name, it]));
        }
        held.keys().for_each(|name| self.push(&[b"XGROUP", b"DESTROY", key, name]));
    }

    /// Only an entry that is there can be made pending, so one that has gone gets a placeholder.
    /// Deleting that leaves a trace, so where the source trimmed it, it waits for the last trim.
    pub(super) fn add_entries(&mut self, key: &[u8], span: &Span) {
        for (id, words) in &span.entries {
            let (id, placeholder) = (id.word(), words.is_empty().then_some([&b""[..]; 2]));
            let words = words.iter().map(Vec::as_slice).chain(placeholder.into_iter().flatten());
            self.push(&[b"XADD", key, &id].into_iter().chain(words).collect::<Vec<_>>());
        }
        for (group, entries) in &span.pending {
            entries.iter().for_each(|entry| self.claim(key, group, entry));
        }
        let gone = span.entries.iter().filter(|(_, words)| words.is_empty()).map(|(id, _)| *id);
        self.push_ids(&[b"XDEL", key], gone.filter(|&id| span.first_id.is_some_and(|it| it < id)));
    }

    pub(super) fn add_positions(&mut self, key: &[u8], head: &Head) {
        let ((rule, bound), last_id) = (trim_of(head), head.last_id.word());
        self.push(&[b"XTRIM", key, rule, &bound]);
        let counters = head.counters.filter(|_| self.traits.has_stream_counters);
        match counters {
            Some((added, deleted)) => self.push(&[
                b"XSETID",
                key,
                &last_id,
                b"ENTRIESADDED",
                &word(added),
                b"MAXDELETEDID",
                &deleted.word(),
            ]),
            None => self.push(&[b"XSETID", key, &last_id]),
        }
        for group in &head.groups {
            let (id, read) = (group.last_delivered.word(), word(group.entries_read));
            let words = [b"XGROUP", &b"SETID"[..], key, &group.name, &id, b"ENTRIESREAD", &read];
            self.push(if counters.is_some() { &words } else { &words[..5] });
        }
    }

    fn claim(&mut self, key: &[u8], group: &[u8], entry: &Pending) {
        let (id, idle, count) = (entry.id.word(), word(entry.idle_now()), word(entry.deliveries));
        let head: [&[u8]; 6] = [b"XCLAIM", key, group, &entry.consumer, b"0", &id];
        let options: [&[u8]; 6] = [b"IDLE", &idle, b"RETRYCOUNT", &count, b"FORCE", b"JUSTID"];
        self.push([head, options].as_flattened());
    }

    pub(super) fn push_ids(&mut self, head: &[&[u8]], ids: impl Iterator<Item = Id>) {
        let ids: Vec<_> = ids.map(Id::word).collect();
        self.push_all(head, ids.iter().map(|id| [&id[..]]));
    }
}

/// How to drop all that comes before the stream's first entry.
fn trim_of(head: &Head) -> (&'static [u8], Vec<u8>) {
    head.first_id.map_or((b"MAXLEN", word(0)), |first| (b"MINID", first.word()))
}
