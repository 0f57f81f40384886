//! A report as lines and tables of text that a terminal cannot act on.

use std::fmt::Write;
use std::time::SystemTime;

use ringway_proxy::overview::{Move, Node, Overview};

use super::Report;
use crate::commands::reshard::words_for;
use crate::output::{self, Table, counted};

/// A piped report gives every node, and this many rows of the other lists.
const PLAIN_ROWS: usize = 10;

pub struct Section {
    pub title: &'static str,
    pub text_columns: &'static [&'static str],
    pub figure_columns: &'static [&'static str],
    pub rows: Vec<Row>,
    /// In place of no rows.
    pub absence: String,
}

pub struct Row {
    pub tone: Tone,
    pub cells: Vec<String>,
}

#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Tone {
    Bad,
    Notable,
    Plain,
    Faint,
}

pub fn plain(report: &Report) -> String {
    let mut text = String::new();
    for (_, line) in summary(report) {
        _ = writeln!(text, "{line}");
    }
    for (place, section) in sections(report).into_iter().enumerate() {
        let Section { title, text_columns, figure_columns, mut rows, absence } = section;
        if rows.is_empty() {
            _ = writeln!(text, "\n{title}: {absence}.");
            continue;
        }
        rows.truncate(if place == 0 { usize::MAX } else { PLAIN_ROWS });
        let mut table = Table::new(text_columns, figure_columns);
        rows.into_iter().for_each(|row| table.row(row.cells, String::new()));
        _ = write!(text, "\n{title}\n{table}");
    }
    text
}

pub fn summary(Report { overview, proxies, warnings, .. }: &Report) -> Vec<(Tone, String)> {
    let Overview { pool, nodes, clients, blocked_clients, subscribers, .. } = overview;
    let healthy = nodes.iter().filter(|node| node.healthy).count();
    let summed = match proxies.len() {
        1 => String::new(),
        all => {
            format!(", {} of {all} proxies", proxies.iter().filter(|it| it.error.is_none()).count())
        }
    };
    let [requests, errors] = [overview.requests_per_second, overview.errors_per_second].map(rate);
    let [p50, p99] = [overview.p50_ms, overview.p99_ms].map(time);
    let mut lines = vec![
        (
            if healthy < nodes.len() { Tone::Bad } else { Tone::Plain },
            format!("Pool {pool}: {healthy} of {} healthy{summed}", counted(nodes.len(), "node")),
        ),
        (
            Tone::Plain,
            format!("{requests} requests/s, {errors} errors/s, p50 {p50} ms, p99 {p99} ms"),
        ),
        (
            Tone::Plain,
            format!(
                "{}, {blocked_clients} blocked, {subscribers} subscribed",
                counted(*clients, "client")
            ),
        ),
    ];
    lines.extend(overview.moving.as_ref().map(|it| (Tone::Notable, progress(it))));
    let faults =
        nodes.iter().filter_map(|it| Some(format!("Node {} {}.", it.name, it.error.as_ref()?)));
    lines.extend(warnings.iter().cloned().chain(faults).map(|line| (Tone::Bad, line)));
    lines.into_iter().map(|(tone, line)| (tone, inert(&line))).collect()
}

fn progress(Move { phase, step, done, seconds_left, waiting_for }: &Move) -> String {
    let Some(step) = step else {
        return format!(
            "Move: {}, with no copier running; run `ringway reshard` again",
            phase.name()
        );
    };
    let mut line = format!("Move: {}", words_for(*step));
    if let Some(done) = done {
        let filled = ((done * 20.0) as usize).min(20);
        _ = write!(line, " [{:<20}] {:.0}%", "#".repeat(filled), done * 100.0);
    }
    seconds_left.inspect(|left| _ = write!(line, ", {left:.0} s left"));
    waiting_for.as_ref().inspect(|who| _ = write!(line, ", waiting for {who}"));
    line
}

/// The nodes come first.
pub fn sections(Report { overview, keys_hidden, .. }: &Report) -> [Section; 5] {
    let no_keys =
        || keys_hidden.as_ref().map_or("none".into(), |why| inert(&format!("hidden, since {why}")));
    let mut nodes: Vec<_> = overview.nodes.iter().map(node).collect();
    nodes.sort_by_key(|row| row.tone);
    let hot_keys = overview
        .hot_keys
        .iter()
        .map(|it| row(Tone::Plain, [&it.key, &it.node, &it.command, &percent(it.share)]));
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap_or_default().as_secs_f64();
    let slow = overview.slow.iter().map(|it| {
        let (key, command) = (
            it.key.clone().unwrap_or("-".into()),
            it.command.clone() + if it.queued { " (queued)" } else { "" },
        );
        let ([all, in_proxy], ago) =
            ([it.ms, it.proxy_ms].map(|ms| time(Some(ms))), age(now - it.unix_time));
        row(
            if it.queued { Tone::Faint } else { Tone::Plain },
            [&key, &it.node, &command, &all, &in_proxy, &ago],
        )
    });
    let large_replies = overview.large_replies.iter().map(|it| {
        row(Tone::Plain, [&it.key, &it.node, &it.command, &output::bytes(it.bytes as f64)])
    });
    let commands = overview.commands.iter().map(|it| {
        let [requests, errors] = [it.requests_per_second, it.errors_per_second].map(rate);
        row(Tone::Plain, [&it.command, &requests, &errors, &time(Some(it.mean_ms))])
    });
    let section = |title, text_columns, figure_columns, rows, absence| Section {
        title,
        text_columns,
        figure_columns,
        rows,
        absence,
    };
    const OF_KEYS: &[&str] = &["key", "node", "command"];
    [
        section(
            "Nodes",
            &["node", "health"],
            &["req/s", "share", "owns", "p50 ms", "p99 ms", "memory"],
            nodes,
            "none".into(),
        ),
        section("Hot keys", OF_KEYS, &["share"], hot_keys.collect(), no_keys()),
        section(
            "Slow requests",
            OF_KEYS,
            &["ms", "in proxy", "ago"],
            slow.collect(),
            "none".into(),
        ),
        section("Largest replies", OF_KEYS, &["reply"], large_replies.collect(), no_keys()),
        section(
            "Commands",
            &["command"],
            &["req/s", "errors/s", "mean ms"],
            commands.collect(),
            "none".into(),
        ),
    ]
}

fn node(node: &Node) -> Row {
    let (tone, health) = match node {
        Node { ejected: true, .. } => (Tone::Bad, "ejected"),
        Node { healthy: false, .. } => (Tone::Bad, "down"),
        Node { hot: true, .. } => (Tone::Notable, "hot"),
        _ => (Tone::Plain, "ok"),
    };
    let memory = node.memory_bytes.map_or("-".into(), |used| {
        let of_limit = node
            .memory_limit_bytes
            .map(|limit| format!(" {:.0}%", 100.0 * used as f64 / limit as f64));
        output::bytes(used as f64) + &of_limit.unwrap_or_default()
    });
    let ([requests, keys], [p50, p99]) =
        ([node.request_share, node.key_share].map(percent), [node.p50_ms, node.p99_ms].map(time));
    row(
        tone,
        [
            &node.name,
            health,
            &rate(node.requests_per_second),
            &requests,
            &keys,
            &p50,
            &p99,
            &memory,
        ],
    )
}

fn row<const N: usize>(tone: Tone, cells: [&str; N]) -> Row {
    Row { tone, cells: cells.map(inert).into() }
}

/// Spells out escape codes, line ends, and the marks that turn the text around.
pub fn inert(text: &str) -> String {
    let spelled = |it: char| match it {
        '\\' | '\'' | '"' => it.to_string(),
        // Alone, a combining mark would be spelled out too.
        _ => format!(" {it}").escape_debug().skip(1).collect(),
    };
    text.chars().map(spelled).collect()
}

fn rate(rate: f64) -> String {
    format!("{rate:.*}", usize::from(rate > 0.0 && rate < 10.0))
}

fn time(ms: Option<f64>) -> String {
    ms.map_or("-".into(), |ms| {
        format!("{ms:.*}", if ms < 10.0 { 2 } else { usize::from(ms < 100.0) })
    })
}

fn percent(share: f64) -> String {
    format!("{:.*}%", if share > 0.0 && share < 0.01 { 2 } else { 1 }, share * 100.0)
}

pub fn age(seconds: f64) -> String {
    match seconds as u64 {
        seconds @ ..120 => format!("{seconds} s"),
        seconds @ ..7200 => format!("{} min", seconds / 60),
        seconds => format!("{} h", seconds / 3600),
    }
}
