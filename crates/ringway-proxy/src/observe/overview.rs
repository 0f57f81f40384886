//! A pool in the last few seconds, as one proxy tells it to the live page and to `ringway top`.

use std::cmp::Reverse;
use std::collections::{HashMap, HashSet};
use std::hash::Hash;

use ringway_reshard::{Activity, Phase};
use serde::{Deserialize, Serialize};

use super::histogram::{add_counts, percentiles};

/// It is for Ringway's own use, and takes `?pool=NAME`.
pub const ROUTE: &str = "/overview";
const SHOWN_KEYS: usize = 20;
const SHOWN_SLOW_REQUESTS: usize = 128;
const RECENT_SECONDS: f64 = 300.0;
/// A node is hot with this many times its share of the keys.
const HOT_LOAD: f64 = 1.5;
/// Below this rate, chance alone could make one look so.
const LEAST_HOT_RATE: f64 = 20.0;

#[derive(Serialize, Deserialize)]
pub struct Answer {
    pub version: String,
    /// All that the proxy serves.
    pub pools: Vec<String>,
    pub protocol: String,
    pub scheme: String,
    pub draining: bool,
    pub alarm: Option<String>,
    pub unix_time: f64,
    pub buffer_bytes: u64,
    pub buffer_limit_bytes: u64,
    pub slow_ms: f64,
    /// Why no key is shown.
    pub keys_hidden: Option<String>,
    pub groups: Vec<Group>,
    pub history: Vec<Point>,
    /// For each of the overview's nodes, the counts in its histogram.
    pub latency: Vec<Vec<u64>>,
    /// The rate of the requests that the hot keys' shares are of.
    pub sampled_per_second: f64,
    pub overview: Overview,
}

/// `ringway top --json` prints it, so its fields are public.
#[derive(Default, Serialize, Deserialize)]
pub struct Overview {
    pub pool: String,
    pub requests_per_second: f64,
    pub errors_per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    pub clients: u64,
    pub blocked_clients: u64,
    pub subscribers: u64,
    pub nodes: Vec<Node>,
    pub commands: Vec<Command>,
    pub hot_keys: Vec<HotKey>,
    pub large_replies: Vec<LargeReply>,
    pub slow: Vec<Slow>,
    #[serde(rename = "move")]
    pub moving: Option<Move>,
}

#[derive(Clone, Default, Serialize, Deserialize)]
pub struct Node {
    pub name: String,
    pub healthy: bool,
    pub error: Option<String>,
    pub ejected: bool,
    pub hot: bool,
    pub requests_per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
    /// Of the keys that are in no group.
    pub key_share: f64,
    pub request_share: f64,
    pub memory_bytes: Option<u64>,
    pub memory_limit_bytes: Option<u64>,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Command {
    pub command: String,
    pub requests_per_second: f64,
    pub errors_per_second: f64,
    pub mean_ms: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct HotKey {
    pub key: String,
    pub node: String,
    /// The last that was seen.
    pub command: String,
    pub share: f64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct LargeReply {
    pub key: String,
    pub node: String,
    pub command: String,
    pub bytes: u64,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Slow {
    pub unix_time: f64,
    pub command: String,
    pub key: Option<String>,
    pub node: String,
    pub ms: f64,
    pub proxy_ms: f64,
    pub node_ms: f64,
    /// It only waited behind others.
    pub queued: bool,
}

#[derive(Clone, Serialize, Deserialize)]
pub struct Move {
    pub phase: Phase,
    /// `None` unless a copier is running.
    pub step: Option<Activity>,
    /// Of the step, from 0 to 1.
    pub done: Option<f64>,
    pub seconds_left: Option<f64>,
    pub waiting_for: Option<String>,
}

#[derive(Serialize, Deserialize)]
pub struct Group {
    pub name: String,
    pub prefixes: Vec<String>,
    pub node: Option<String>,
}

/// One second.
#[derive(Clone, Serialize, Deserialize)]
pub struct Point {
    pub unix_time: f64,
    pub requests_per_second: f64,
    pub errors_per_second: f64,
    pub p50_ms: Option<f64>,
    pub p99_ms: Option<f64>,
}

impl Overview {
    /// Of all these proxies together. It also works out what follows from the counts, and ranks the lists.
    pub fn sum(answers: &[Answer]) -> Self {
        let all = || answers.iter().map(|it| &it.overview);
        let (nodes, latency) = sum_nodes(answers);
        let [p50_ms, p99_ms] = percentiles(&latency);
        let mut commands = merged(
            all().flat_map(|it| it.commands.iter().cloned()),
            |it| it.command.clone(),
            |sum, it| {
                let time =
                    sum.mean_ms * sum.requests_per_second + it.mean_ms * it.requests_per_second;
                sum.requests_per_second += it.requests_per_second;
                sum.errors_per_second += it.errors_per_second;
                sum.mean_ms = ratio(time, sum.requests_per_second);
            },
        );
        let mut large_replies = merged(
            all().flat_map(|it| it.large_replies.iter().cloned()),
            |it| it.key.clone(),
            |most, it| {
                if it.bytes > most.bytes {
                    *most = it
                }
            },
        );
        rank(&mut commands, |it| it.requests_per_second, usize::MAX);
        rank(&mut large_replies, |it| it.bytes as f64, SHOWN_KEYS);
        Self {
            pool: all().map(|it| it.pool.clone()).next().unwrap_or_default(),
            requests_per_second: all().map(|it| it.requests_per_second).sum(),
            errors_per_second: all().map(|it| it.errors_per_second).sum(),
            p50_ms,
            p99_ms,
            clients: all().map(|it| it.clients).sum(),
            blocked_clients: all().map(|it| it.blocked_clients).sum(),
            subscribers: all().map(|it| it.subscribers).sum(),
            nodes,
            commands,
            hot_keys: sum_hot_keys(answers),
            large_replies,
            slow: rank_slow(answers),
            moving: all().filter_map(|it| it.moving.clone()).max_by_key(|it| it.step.is_some()),
        }
    }
}

/// Also returns the counts of all their histograms.
fn sum_nodes(answers: &[Answer]) -> (Vec<Node>, Vec<u64>) {
    let each =
        answers.iter().flat_map(|it| it.overview.nodes.iter().cloned().zip(it.latency.clone()));
    let nodes = merged(
        each,
        |(node, _)| node.name.clone(),
        |(sum, latency), (node, counts)| {
            sum.requests_per_second += node.requests_per_second;
            sum.healthy &= node.healthy;
            sum.ejected |= node.ejected;
            sum.error = sum.error.take().or(node.error);
            sum.memory_bytes = sum.memory_bytes.or(node.memory_bytes);
            sum.memory_limit_bytes = sum.memory_limit_bytes.or(node.memory_limit_bytes);
            add_counts(latency, &counts);
        },
    );
    let rate: f64 = nodes.iter().map(|(node, _)| node.requests_per_second).sum();
    let (even_share, mut whole) = (1.0 / nodes.len() as f64, Vec::new());
    let complete = |(node, latency): (Node, Vec<u64>)| {
        add_counts(&mut whole, &latency);
        let ([p50_ms, p99_ms], request_share) =
            (percentiles(&latency), ratio(node.requests_per_second, rate));
        // One that holds only groups has no share of the keys.
        let fair_share = if node.key_share > 0.0 { node.key_share } else { even_share };
        let hot =
            request_share > HOT_LOAD * fair_share && node.requests_per_second >= LEAST_HOT_RATE;
        Node { p50_ms, p99_ms, request_share, hot, ..node }
    };
    (nodes.into_iter().map(complete).collect(), whole)
}

fn sum_hot_keys(answers: &[Answer]) -> Vec<HotKey> {
    let rate: f64 = answers.iter().map(|it| it.sampled_per_second).sum();
    let each = answers.iter().flat_map(|answer| {
        let weight = ratio(answer.sampled_per_second, rate);
        answer
            .overview
            .hot_keys
            .iter()
            .map(move |it| HotKey { share: it.share * weight, ..it.clone() })
    });
    let add = |sum: &mut HotKey, it: HotKey| *sum = HotKey { share: sum.share + it.share, ..it };
    let mut keys = merged(each, |it| it.key.clone(), add);
    keys.retain(|it| it.share > 0.0);
    keys.iter_mut().for_each(|it| it.share = it.share.min(1.0));
    rank(&mut keys, |it| it.share, SHOWN_KEYS);
    keys
}

/// The likeliest causes first: recent ones before old, the slowest of each command on each node before
/// the rest of its kind, and those that only queued last.
fn rank_slow(answers: &[Answer]) -> Vec<Slow> {
    let each = answers.iter().flat_map(|answer| {
        answer.overview.slow.iter().map(|it| (answer.unix_time - it.unix_time > RECENT_SECONDS, it))
    });
    let (mut all, mut kinds) = (Vec::from_iter(each), HashSet::new());
    let mut counts = HashMap::<_, usize>::new();
    all.iter().for_each(|(_, it)| *counts.entry(&it.command).or_default() += 1);
    // A batch takes one time, and its rarest command is the likeliest to have taken it.
    all.sort_by_key(|(_, it)| (Reverse(it.node_ms as u64), counts[&it.command]));
    all.sort_by_cached_key(|&(is_old, it)| {
        let is_repeat = !kinds.insert((is_old, it.queued, &it.command, &it.node));
        (is_old, it.queued, is_repeat)
    });
    all.into_iter().take(SHOWN_SLOW_REQUESTS).map(|(_, it)| it.clone()).collect()
}

/// Keeps the order in which each first came.
fn merged<T, K: Hash + Eq>(
    items: impl Iterator<Item = T>,
    identity: impl Fn(&T) -> K,
    add: impl Fn(&mut T, T),
) -> Vec<T> {
    let (mut sums, mut places) = (Vec::new(), HashMap::new());
    for item in items {
        let place = *places.entry(identity(&item)).or_insert(sums.len());
        match sums.get_mut(place) {
            Some(sum) => add(sum, item),
            None => sums.push(item),
        }
    }
    sums
}

fn rank<T>(items: &mut Vec<T>, size: impl Fn(&T) -> f64, most: usize) {
    items.sort_by(|a, b| size(b).total_cmp(&size(a)));
    items.truncate(most);
}

pub(super) fn ratio(part: f64, whole: f64) -> f64 {
    if whole > 0.0 { part / whole } else { 0.0 }
}
