//! `INFO` for the pool: sums over the nodes that answer, home's settings, and the proxy's own clients.

use std::collections::HashSet;

use bytes::Bytes;

use super::server::{ASSUMED_VERSION, version_order};
use crate::VERSION;
use crate::routing::Route;
use crate::wire::Dialect;
use crate::wire::redis::reply::{integer, text};
use crate::wire::redis::request::Command;
use crate::wire::redis::verbatim;

/// In the sections that are summed, how the names of the other fields end.
const NOT_SUMMED: &[&str] = &[
    "_perc",
    "_ratio",
    "_usec",
    "_time",
    "_system_memory",
    "_channels",
    "_patterns",
    "_running",
    "_max",
];

pub(crate) struct Info {
    dialect: Dialect,
    /// Section, name and value, and whether it stands even if the nodes have that field.
    own: Vec<(&'static str, &'static str, String, bool)>,
    /// The pool's, as the nodes number them.
    databases: std::ops::Range<i64>,
    /// During a move, the replies also say how many of Ringway's own keys each node has in this database.
    counted_markers: Option<i64>,
}

struct Section {
    name: String,
    /// Each with every node's value, home's first.
    fields: Vec<(String, Vec<String>)>,
}

impl Info {
    pub(super) fn new(
        command: Command<'_>,
        dialect: Dialect,
        database: u32,
        route: &Route<'_>,
    ) -> Self {
        let (pool, settings) = (route.pool, &route.view.settings);
        let uptime = (route.now - pool.started).as_secs();
        let most_clients = settings
            .max_clients
            .map_or(u64::MAX, |it| it.get() as u64)
            .min(pool.most_sockets.get());
        let mut own = vec![
            ("Server", "redis_version", ASSUMED_VERSION.to_owned(), false),
            ("Server", "redis_mode", "standalone".to_owned(), true),
            ("Server", "ringway_version", VERSION.to_owned(), true),
            ("Server", "process_id", std::process::id().to_string(), true),
            ("Server", "tcp_port", settings.listen.port().to_string(), true),
            ("Server", "uptime_in_seconds", uptime.to_string(), true),
            ("Server", "uptime_in_days", (uptime / 86_400).to_string(), true),
            ("Clients", "connected_clients", pool.counters.clients.get().to_string(), true),
            ("Clients", "maxclients", most_clients.to_string(), true),
            ("Persistence", "loading", "0".to_owned(), false),
            ("Replication", "role", "master".to_owned(), false),
            ("Replication", "connected_slaves", "0".to_owned(), false),
            ("Cluster", "cluster_enabled", "0".to_owned(), true),
        ];
        let is_asked = |name: &str| (1..command.len()).any(|at| command.word_is(at, name));
        let wants_all =
            command.len() == 1 || ["all", "default", "everything"].into_iter().any(is_asked);
        own.retain(|(section, ..)| wants_all || is_asked(section));
        let first = settings.access.db;
        Self {
            dialect,
            own,
            databases: first..first + i64::from(route.view.databases.unwrap_or(1)),
            counted_markers: route.view.stage.is_moving.then_some(first + i64::from(database)),
        }
    }

    pub(super) fn write(&self, replies: &[Bytes]) -> Bytes {
        let texts: Vec<_> =
            replies.iter().filter_map(|reply| text(reply)).map(String::from_utf8_lossy).collect();
        let mut sections = Vec::new();
        texts.iter().for_each(|text| read(text, &mut sections));
        for (section, name, value, outranks) in &self.own {
            let values = values_of(section_named(section, &mut sections), name);
            if *outranks || values.is_empty() {
                *values = vec![value.clone()];
            }
        }
        let markers: i64 = replies.iter().filter_map(|reply| integer(reply)).sum();
        let write = |section: &Section| {
            let lines = match &*section.name {
                "Keyspace" => self.by_database(section, markers),
                "Keysizes" => self.by_database(section, 0),
                _ => section.combine(texts.len() > 1),
            };
            let lines = lines.into_iter().map(|(name, value)| format!("{name}:{value}\r\n"));
            format!("# {}\r\n{}", section.name, lines.collect::<String>())
        };
        verbatim(&sections.iter().map(write).collect::<Vec<_>>().join("\r\n"), self.dialect)
    }

    /// Only the pool's databases, as clients number them.
    fn by_database(&self, section: &Section, markers: i64) -> Vec<(String, String)> {
        let line = |(name, values): &(String, Vec<String>)| {
            let (number, rest) =
                name.strip_prefix("db")?.split_at(name.find('_').unwrap_or(name.len()) - 2);
            let database = number.parse().ok().filter(|it| self.databases.contains(it))?;
            let is_marked = markers > 0 && self.counted_markers == Some(database);
            let markers = is_marked.then(|| format!("keys={}", -markers));
            let sums = sum_lists(&[&values[..], markers.as_slice()].concat());
            (!sums.starts_with("keys=0,"))
                .then(|| (database - self.databases.start, rest.to_owned(), sums))
        };
        let mut lines: Vec<_> = section.fields.iter().filter_map(line).collect();
        lines.sort_by_key(|(database, ..)| *database);
        lines
            .into_iter()
            .map(|(database, rest, sums)| (format!("db{database}{rest}"), sums))
            .collect()
    }
}

fn read(text: &str, sections: &mut Vec<Section>) {
    let mut section = "";
    for line in text.lines() {
        if let Some(name) = line.strip_prefix("# ") {
            section = name;
            section_named(name, sections);
        } else if let Some((name, value)) = line.split_once(':') {
            values_of(section_named(section, sections), name).push(value.to_owned());
        }
    }
}

fn section_named<'a>(name: &str, sections: &'a mut Vec<Section>) -> &'a mut Section {
    let place = sections.iter().position(|it| it.name == name).unwrap_or_else(|| {
        sections.push(Section { name: name.to_owned(), fields: Vec::new() });
        sections.len() - 1
    });
    &mut sections[place]
}

fn values_of<'a>(section: &'a mut Section, name: &str) -> &'a mut Vec<String> {
    let place = section.fields.iter().position(|it| it.0 == name).unwrap_or_else(|| {
        section.fields.push((name.to_owned(), Vec::new()));
        section.fields.len() - 1
    });
    &mut section.fields[place].1
}

impl Section {
    fn combine(&self, is_of_several: bool) -> Vec<(String, String)> {
        let mut lines = Vec::new();
        for (name, values) in &self.fields {
            match (&*self.name, &**name) {
                // One line for each module, all of one name.
                (_, "module") => {
                    let distinct =
                        values.iter().enumerate().filter(|(at, it)| !values[..*at].contains(it));
                    lines.extend(distinct.map(|(_, value)| (name.clone(), value.clone())));
                }
                // No one replica has all of the pool's keys.
                ("Replication", _) if is_of_several && values[0].starts_with("ip=") => {}
                _ if values.len() == 1 => lines.push((name.clone(), values[0].clone())),
                _ => lines.push((
                    name.clone(),
                    self.value(name, values).unwrap_or_else(|| values[0].clone()),
                )),
            }
        }
        lines
    }

    /// `None` where it is home's.
    fn value(&self, name: &str, values: &[String]) -> Option<String> {
        let total = |name: &str| {
            let (name, values) = self.fields.iter().find(|it| it.0 == name)?;
            self.value(name, values).unwrap_or_else(|| values[0].clone()).parse::<f64>().ok()
        };
        match (&*self.name, name) {
            (_, "redis_version" | "valkey_version" | "loading" | "connected_slaves") => {
                values.iter().min_by_key(|it| version_order(it)).cloned()
            }
            // It is unlimited if any is.
            (_, "maxmemory") if values.iter().any(|it| it == "0") => Some("0".to_owned()),
            (_, "mem_fragmentation_ratio") => {
                Some(format!("{:.2}", total("used_memory_rss")? / total("used_memory")?))
            }
            ("Memory", _) if let Some(bytes) = name.strip_suffix("_human") => {
                total(bytes).map(human)
            }
            ("Commandstats" | "Errorstats", _) => Some(sum_lists(values)),
            (
                _,
                "blocked_clients"
                | "clients_in_timeout_table"
                | "total_blocking_keys"
                | "rdb_changes_since_last_save",
            ) => sum(values),
            ("Memory" | "Stats" | "CPU", _)
                if !NOT_SUMMED.iter().any(|end| name.ends_with(end)) =>
            {
                sum(values)
            }
            _ => None,
        }
    }
}

/// With as many decimals as the first has.
fn sum(values: &[impl AsRef<str>]) -> Option<String> {
    let texts = || values.iter().map(AsRef::as_ref);
    match values[0].as_ref().split_once('.') {
        Some((_, decimals)) => {
            let sum: f64 = texts().map(|it| it.parse::<f64>().ok()).sum::<Option<_>>()?;
            Some(format!("{sum:.0$}", decimals.len()))
        }
        None => Some(
            texts()
                .map(|it| it.parse::<i64>().ok().map(i128::from))
                .sum::<Option<i128>>()?
                .to_string(),
        ),
    }
}

/// Of values such as `keys=3,expires=1,avg_ttl=500`.
fn sum_lists(lists: &[String]) -> String {
    let part = |list: &'_ str, name: &str| {
        list.split(',').find_map(|it| it.strip_prefix(name)?.strip_prefix('=')?.parse::<f64>().ok())
    };
    let total =
        |of: &dyn Fn(&str) -> Option<f64>| lists.iter().filter_map(|it| of(it)).sum::<f64>();
    let field = |name: &str| {
        let mean = |weight, decimals| {
            let weighted = total(&|list| Some(part(list, name)? * part(list, weight)?));
            format!("{name}={:.decimals$}", weighted / total(&|list| part(list, weight)).max(1.0))
        };
        match name {
            "avg_ttl" => mean("expires", 0),
            "usec_per_call" => mean("calls", 2),
            _ => format!("{name}={}", total(&|list| part(list, name))),
        }
    };
    let mut seen = HashSet::new();
    let names =
        lists.iter().flat_map(|list| list.split(',')).filter_map(|it| Some(it.split_once('=')?.0));
    names.filter(|name| seen.insert(*name)).map(field).collect::<Vec<_>>().join(",")
}

/// As Redis writes sizes.
fn human(bytes: f64) -> String {
    let power = (1..=5).rfind(|&power| bytes >= 1024_f64.powi(power));
    power.map_or(format!("{bytes}B"), |power| {
        format!(
            "{:.2}{}",
            bytes / 1024_f64.powi(power),
            ["K", "M", "G", "T", "P"][power as usize - 1]
        )
    })
}
