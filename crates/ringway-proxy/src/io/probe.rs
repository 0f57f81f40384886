//! Asks nodes how they are, since one that gets no requests shows no failures.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use ringway_backend::{Greeting, Role};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tracing::warn;

use super::dial::{NodeStream, dial, exchange};
use super::service::Service;
use super::worker::Command;
use crate::engine::{Fault, Target};
use crate::routing::{ConnectionKind, Pool, Primary, Purpose, View};
use crate::wire::Dialect;
use crate::wire::redis::reply::{elements, string};
use crate::wire::redis::{NodeError, encode, node_error};

const PROBE_TIME: Duration = Duration::from_secs(1);
/// For the Sentinels of a node that is new.
const FIRST_ANSWER_TIME: Duration = Duration::from_secs(3);
const PROBES_AT_ONCE: usize = 256;
const LOOK_EVERY: Duration = Duration::from_millis(50);
const MAX_STATS_BYTES: u64 = 64 << 10;
const CLUSTER_MODE: &str = "is in cluster mode, so clients will get MOVED and CROSSSLOT; set cluster-enabled no, or use a cluster client without the proxy";

#[derive(Default)]
pub(crate) struct Health {
    pub(crate) fault: Option<Fault>,
    /// Its words follow "the node".
    pub(crate) warning: Option<&'static str>,
    pub(crate) role: Option<Role>,
    /// What its host name has led to.
    pub(crate) present_address: Option<SocketAddr>,
    pub(crate) memory: Memory,
}

/// In bytes, if the node was asked and would say.
#[derive(Default)]
pub(crate) struct Memory {
    pub(crate) used: Option<u64>,
    pub(crate) limit: Option<u64>,
}

/// For each of the view's members.
pub(crate) async fn probe_members(view: &Arc<View>) -> Vec<Health> {
    probe_each(view, false).await
}

pub(crate) async fn probe_with_memory(view: &Arc<View>) -> Vec<Health> {
    probe_each(view, true).await
}

async fn probe_each(view: &Arc<View>, wants_memory: bool) -> Vec<Health> {
    let (view, nodes) = (Arc::clone(view), futures_util::stream::iter(view.members.clone()));
    nodes
        .map(move |node| probe(Arc::clone(&view), node, wants_memory))
        .buffered(PROBES_AT_ONCE)
        .collect()
        .await
}

async fn probe(view: Arc<View>, node: usize, wants_memory: bool) -> Health {
    let kind = ConnectionKind { purpose: Purpose::Shared, dialect: view.dialect(), database: 0 };
    let (backend, give_up) = (&view.backends[node], Instant::now() + FIRST_ANSWER_TIME);
    let is_pending = |primary: Arc<Primary>| primary.address.is_err() && primary.is_suspended();
    while is_pending(backend.primary()) && Instant::now() < give_up {
        tokio::time::sleep(LOOK_EVERY / 10).await;
    }
    let target = Target::new(&view, node, kind);
    let asked = tokio::time::timeout(PROBE_TIME, ask(&target, wants_memory))
        .await
        .unwrap_or(Err(Fault::TimedOut));
    asked.unwrap_or_else(|fault| Health { fault: Some(fault), ..Health::default() })
}

async fn ask(target: &Target, wants_memory: bool) -> Result<Health, Fault> {
    let (mut stream, Greeting { role, .. }) = dial(target, &[]).await?;
    let present_address = stream.socket().peer_addr().ok().and_then(|it| it.as_socket());
    let memory = match wants_memory {
        true => ask_memory(&mut stream, target.kind.dialect).await?,
        false => Memory::default(),
    };
    if target.kind.dialect == Dialect::Memcached {
        return Ok(Health { present_address, memory, ..Health::default() });
    }
    // Every user may send HELLO, which is not so of INFO or ROLE.
    let requests = [encode(["PING"]), encode(["HELLO", "2"])].concat();
    let replies = exchange(&mut stream, target.kind.dialect, &requests, 2).await?;
    if node_error(&replies[0]) == Some(NodeError::Unavailable) {
        let error = replies[0][1..].trim_ascii_end().escape_ascii();
        return Err(Fault::Refused(format!("answers {error}").into()));
    }
    let words: Vec<_> = elements(&replies[1]).into_iter().flatten().map(string).collect();
    let says = |name: &str, value: &str| {
        words.chunks(2).any(|pair| pair == [Some(name.as_bytes()), Some(value.as_bytes())])
    };
    Ok(Health {
        fault: role.as_ref().is_some_and(|it| it.is_replica).then_some(Fault::Replica),
        role,
        present_address,
        memory,
        warning: says("mode", "cluster").then_some(CLUSTER_MODE),
    })
}

async fn ask_memory(stream: &mut NodeStream, dialect: Dialect) -> Result<Memory, Fault> {
    let (lines, names): (Vec<String>, _) = if dialect == Dialect::Memcached {
        stream.write_all(b"stats\r\n").await?;
        stream.flush().await?;
        let (mut reply, mut stats) =
            (BufReader::new(stream.take(MAX_STATS_BYTES)).lines(), Vec::new());
        while let Some(line) = reply.next_line().await?.filter(|it| it.starts_with("STAT ")) {
            stats.push(line);
        }
        (stats, ["STAT bytes ", "STAT limit_maxbytes "])
    } else {
        let reply = exchange(stream, dialect, &encode(["INFO", "memory"]), 1).await?.concat();
        (
            String::from_utf8_lossy(&reply).lines().map(String::from).collect(),
            ["used_memory:", "maxmemory:"],
        )
    };
    let [used, limit] =
        names.map(|name| lines.iter().find_map(|it| it.strip_prefix(name)?.parse().ok()));
    Ok(Memory { used, limit: limit.filter(|&limit| limit > 0) })
}

/// Logs what would otherwise show only in clients' errors.
pub(crate) async fn warn_of_unfit_nodes(pool: Arc<Pool>) {
    let view = pool.view();
    if !view.settings.is_redis() {
        return;
    }
    for (&node, health) in view.members.iter().zip(probe_members(&view).await) {
        let backend = &view.backends[node];
        health.role.inspect(|role| {
            drop(pool.note_role(backend, &backend.primary(), role, Instant::now()))
        });
        let replica = health.fault.filter(|it| *it == Fault::Replica).map(|it| it.to_string());
        for words in health.warning.into_iter().chain(replica.as_deref()) {
            warn!(pool = pool.name, node = backend.name, "the node {words}");
        }
    }
}

/// Probes each ejected node when its time has come.
pub(crate) async fn keep_probing_ejected(pool: Arc<Pool>, service: Arc<Service>) {
    loop {
        let view = pool.view();
        let due = view.ejected.iter().filter(|(_, probe_at)| *probe_at <= Instant::now());
        join_all(due.map(async |&(node, _)| {
            // A pool of replicas serves reads.
            let has_answered = matches!(
                probe(Arc::clone(&view), node, false).await.fault,
                None | Some(Fault::Replica)
            );
            pool.note_probe(&view.backends[node], has_answered, Instant::now());
            if has_answered {
                service.tell_workers(|| Command::Refresh(Arc::clone(&pool)));
            }
        }))
        .await;
        tokio::time::sleep(if view.settings.ejection.is_some() { LOOK_EVERY } else { PROBE_TIME })
            .await;
    }
}
