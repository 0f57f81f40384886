//! Asks a Redis server about itself. All that a move needs is in `INFO`.

use std::collections::{BTreeMap, HashMap, HashSet};
use std::sync::atomic::Ordering;
use std::time::Duration;

use super::reply::{Reply, unexpected};
use super::wire::Pipeline;
use super::{Redis, rights};
use crate::capacity::Allocator;
use crate::clock::{Precision, local_micros};
use crate::{
    Capacity, Db, Error, Inspecting, KeyCount, Need, Release, Result, Role, SlotRange, Status,
};

/// Before Redis 7, `INFO` takes one at a time. Others cost more, and say nothing of use here.
const SECTIONS: [&str; 8] =
    ["server", "clients", "memory", "stats", "replication", "cluster", "keyspace", "modules"];
/// What a move itself sends. Others hardly do, so leaving them out hides no usual writer.
const OWN_WRITES: [&str; 2] = ["restore", "unlink"];
/// The server reads its clock once for a run of commands.
const PRECISION: Precision = Precision { resolution_micros: 2000, lag_micros: 100 };
const ROOMY_BYTES: u64 = 64 << 20;
const INFO_TIME: &[&[u8]] = &[b"INFO", b"server"];
const TIME: &[&[u8]] = &[b"TIME"];

/// What decides which commands a connection sends.
#[derive(Clone, Copy)]
pub(super) struct Traits {
    pub(super) has_expiretime: bool,
    pub(super) has_no_touch: bool,
    pub(super) has_stream_counters: bool,
    pub(super) has_field_expiry: bool,
    pub(super) has_idempotent_streams: bool,
    pub(super) counts_frequency: bool,
    pub(super) is_full: bool,
    /// For longer replies than usual.
    pub(super) has_room: bool,
    pub(super) time_command: &'static [&'static [u8]],
    /// How often the status has been read, and the least time that it took.
    pub(super) readings: usize,
    pub(super) round_trip: Duration,
}

struct Info<'a>(HashMap<&'a str, &'a str>);

impl Inspecting for Redis {
    fn status(&mut self) -> Result<Status> {
        let mut pipeline = Pipeline::default();
        SECTIONS.iter().for_each(|section| pipeline.push(&[b"INFO", section.as_bytes()]));
        let (asked, replies) = (local_micros(), self.wire.send(&pipeline)?);
        let window = [asked, local_micros()];
        let text = replies.into_iter().map(Reply::text).collect::<Result<String>>()?;
        let (info, db) = (Info::of(&text), self.peer.access.db);
        let run_id = info.0.get("run_id").ok_or_else(|| {
            Error::Refused(
                "has no run_id in its INFO, so it cannot be told apart from other servers"
                    .to_owned(),
            )
        })?;
        let modules =
            text.lines().filter_map(|line| line.strip_prefix("module:name=")?.split(',').next());
        let status = Status {
            id: format!("{run_id}/{db}"),
            is_id_unique: true,
            release: match info.0.get("valkey_version") {
                Some(version) => Release::new("Valkey", version),
                None => Release::new("Redis", info.text("redis_version")),
            },
            modules: modules.map(str::to_owned).collect(),
            is_clustered: info.number("cluster_enabled") == 1,
            role: Role::read(&text).unwrap_or(Role { is_replica: true, ..Role::default() }),
            capacity: info.capacity(db),
            clients: info.number("connected_clients"),
            max_clients: info.text("maxclients").parse().ok(),
            evictions: info.number("evicted_keys"),
            keys_by_database: info
                .databases()
                .map(|(db, name)| (db, info.part(name, "keys")))
                .collect(),
            key_counts: info.key_counts(db),
            libraries: info.number("number_of_libraries"),
        };
        self.note_time(&info, window)?;
        self.note_traits(&info, &status, window);
        Ok(status)
    }

    fn writes(&mut self) -> Result<u64> {
        let text = self.wire.call(&[b"INFO", b"commandstats"])?.text()?;
        let info = Info::of(&text);
        let commands: Vec<_> = info.0.keys().filter_map(|it| it.strip_prefix("cmdstat_")).collect();
        let writing = self.write_commands(&commands)?;
        let counted = commands
            .iter()
            .filter(|it| writing.contains(it.as_bytes()) && !OWN_WRITES.contains(it));
        let calls: u64 =
            counted.map(|command| info.part(&format!("cmdstat_{command}"), "calls")).sum();
        Ok(calls.wrapping_sub(self.peer.own_writes.load(Ordering::Relaxed)))
    }

    fn item_limit(&mut self) -> Result<Option<u64>> {
        let settings = ["proto-max-bulk-len", "client-query-buffer-limit"];
        let replies =
            self.wire.for_each_key(&[b"CONFIG", b"GET"], &settings.map(str::as_bytes), &[])?;
        let limits =
            settings.iter().zip(replies).filter_map(|(name, it)| it.field(name).integer().ok());
        Ok(limits.min().map(i64::unsigned_abs))
    }

    fn denied_command(&mut self, need: Need, spare_key: &[u8]) -> Result<Option<&'static str>> {
        rights::denied_command(self, need, spare_key)
    }

    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>> {
        let reply = self.wire.reply_to(&[b"CLUSTER", b"SLOTS"])?;
        // A user without the right can still be told by INFO that there is no cluster.
        if reply.error_code() == Some("ERR")
            || (reply.error_code().is_some()
                && self.wire.call(&[b"INFO", b"cluster"])?.text()?.contains("cluster_enabled:0"))
        {
            return Ok(None);
        }
        let range = |range: Reply| {
            let [low, high, master] = range.first()?;
            let [host, port] = master.first()?;
            let host = host.text().ok().filter(|host| !host.is_empty());
            let address = format!("{}:{}", host.as_deref().unwrap_or(self.host()), port.integer()?);
            Ok((low.integer()? as u16..=high.integer()? as u16, address))
        };
        reply.array()?.into_iter().map(range).collect::<Result<_>>().map(Some)
    }
}

impl Redis {
    pub(super) fn traits(&mut self) -> Result<Traits> {
        if self.traits.is_none() {
            self.status()?;
        }
        self.traits.ok_or_else(unexpected)
    }

    pub(super) fn forgo_expiretime(&mut self) {
        self.traits.iter_mut().for_each(|traits| traits.has_expiretime = false);
    }

    fn note_traits(&mut self, info: &Info<'_>, status: &Status, [asked, answered]: [i64; 2]) {
        let took = Duration::from_micros(answered.abs_diff(asked));
        let (version, is_valkey) = (status.release.version, status.release.product == "Valkey");
        self.traits = Some(Traits {
            has_expiretime: self.traits.map_or(version >= [7, 0, 0], |it| it.has_expiretime),
            has_no_touch: version >= [7, 2, 0],
            has_stream_counters: version >= [7, 0, 0],
            has_field_expiry: version >= if is_valkey { [9, 0, 0] } else { [7, 4, 0] },
            has_idempotent_streams: !is_valkey && version >= [8, 6, 0],
            counts_frequency: info.text("maxmemory_policy").ends_with("lfu"),
            is_full: status.capacity.as_ref().is_some_and(|it| it.free_bytes == 0),
            has_room: status.capacity.as_ref().is_none_or(|it| it.free_bytes > ROOMY_BYTES),
            time_command: if info.0.contains_key("server_time_usec") { INFO_TIME } else { TIME },
            readings: self.traits.map_or(1, |it| it.readings + 1),
            round_trip: self.traits.map_or(took, |it| it.round_trip.min(took)),
        });
    }

    fn note_time(&mut self, info: &Info<'_>, window: [i64; 2]) -> Result {
        if let Ok(micros) = info.text("server_time_usec").parse() {
            self.peer.clock.observe(window, micros, PRECISION);
            return Ok(());
        }
        let asked = local_micros();
        if let Ok(micros) = micros_in(self.wire.reply_to(TIME)?) {
            self.peer.clock.observe([asked, local_micros()], micros, PRECISION);
        }
        Ok(())
    }

    /// Managed services take away `ACL`, and confined users often lack `COMMAND`.
    fn write_commands(&mut self, commands: &[&str]) -> Result<HashSet<Vec<u8>>> {
        let names: Vec<_> = commands.iter().map(|command| command.as_bytes()).collect();
        let reply = self.wire.reply_to(&[&[&b"COMMAND"[..], b"INFO"], &names[..]].concat())?;
        if let Reply::Array(descriptions) = reply {
            let is_write = |description: Reply| {
                let flags = description.first().and_then(|[_, _, flags]| flags.list_of_bytes());
                flags.is_ok_and(|flags| flags.iter().any(|flag| flag == b"write"))
            };
            let writing = names
                .iter()
                .zip(descriptions)
                .filter_map(|(name, it)| is_write(it).then_some(name));
            return Ok(writing.map(|name| name.to_vec()).collect());
        }
        let listed = self.wire.reply_to(&[b"ACL", b"CAT", b"write"])?.list_of_bytes();
        let denied = |_| Error::Denied("refuses both COMMAND INFO and ACL CAT".to_owned());
        Ok(listed.map_err(denied)?.into_iter().collect())
    }
}

/// The time in the reply to a [`Traits::time_command`].
pub(super) fn micros_in(reply: Reply) -> Result<i64> {
    if let Reply::Bytes(_) = reply {
        return Info::of(&reply.text()?).text("server_time_usec").parse().map_err(|_| unexpected());
    }
    let [seconds, micros] = reply.first()?;
    Ok(seconds.integer()?.saturating_mul(1_000_000).saturating_add(micros.integer()?))
}

/// From `INFO keyspace`, counted from the database `first`.
pub(super) fn occupied_databases(text: &str, first: i64) -> BTreeMap<Db, KeyCount> {
    Info::of(text).key_counts(first)
}

impl<'a> Info<'a> {
    fn of(text: &'a str) -> Self {
        Self(text.lines().filter_map(|line| line.split_once(':')).collect())
    }

    fn text(&self, name: &str) -> &'a str {
        self.0.get(name).copied().unwrap_or_default()
    }

    fn number(&self, name: &str) -> u64 {
        self.text(name).parse().unwrap_or(0)
    }

    /// Of a field such as `db0:keys=5,expires=1`.
    fn part_text(&self, name: &str, part: &str) -> &'a str {
        let mut parts = self.text(name).split(',').filter_map(|it| it.split_once('='));
        parts.find(|(it, _)| *it == part).map_or("", |(_, value)| value)
    }

    fn part(&self, name: &str, part: &str) -> u64 {
        self.part_text(name, part).parse().unwrap_or(0)
    }

    /// Each with the name of its field.
    fn databases(&self) -> impl Iterator<Item = (i64, &'a str)> {
        self.0.keys().filter_map(|&name| Some((name.strip_prefix("db")?.parse().ok()?, name)))
    }

    fn key_counts(&self, first: i64) -> BTreeMap<Db, KeyCount> {
        let count = |(db, name): (i64, _)| {
            let [keys, expiring_keys] = ["keys", "expires"].map(|part| self.part(name, part));
            Some((Db::try_from(db - first).ok()?, KeyCount { keys, expiring_keys }))
        };
        self.databases().filter_map(count).collect()
    }

    fn capacity(&self, first: i64) -> Option<Capacity> {
        let (limit, policy) = (self.number("maxmemory"), self.text("maxmemory_policy"));
        let used =
            self.number("used_memory").saturating_sub(self.number("mem_not_counted_for_evict"));
        let evictable = if policy.starts_with("volatile") { "expires" } else { "keys" };
        let backlog = self.number("repl_backlog_size") * self.number("repl_backlog_active");
        let (evicts, unused_backlog) =
            (policy != "noeviction", backlog.saturating_sub(self.number("repl_backlog_histlen")));
        // Valkey's tables have seven keys in the space of eight.
        let full_at_eighths = if self.0.contains_key("valkey_version") { 7 } else { 8 };
        (limit > 0).then(|| Capacity {
            free_bytes: limit.saturating_sub(used),
            evicts,
            has_evictable_keys: evicts
                && self.databases().any(|(_, it)| self.part(it, evictable) > 0),
            allocator: Allocator::Heap {
                limit,
                tables: self.key_counts(first),
                full_at_eighths,
                unused_backlog,
            },
        })
    }
}
