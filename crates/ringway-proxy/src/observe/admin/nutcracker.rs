//! twemproxy's statistics, with exactly its fields: monitoring tools break on any other.

use std::sync::Arc;
use std::time::Duration;

use serde_json::{Map, Value, json};
use tokio::io::AsyncWriteExt;

use crate::VERSION;
use crate::io::listen::Listener;
use crate::io::service::Service;
use crate::observe::counters::{Counter, NodeCounters, PoolCounters};
use crate::routing::{Pool, unix_time};

const WRITE_TIME: Duration = Duration::from_secs(5);

type Field<T> = (&'static str, &'static str, fn(&T) -> &Counter);

const OF_POOLS: [Field<PoolCounters>; 6] = [
    ("client_eof", "clients that hung up", |it| &it.client_eofs),
    ("client_err", "clients lost or dropped on an error", |it| &it.client_errors),
    ("client_connections", "clients connected now", |it| &it.clients),
    ("server_ejects", "times that a server was ejected", |it| &it.ejections),
    ("forward_error", "requests that failed with their server", |it| &it.failed_requests),
    ("fragments", "parts that requests were split into", |it| &it.fragments),
];

const OF_SERVERS: [Field<NodeCounters>; 13] = [
    ("server_eof", "connections that the server closed", |it| &it.eofs),
    ("server_err", "connections that failed", |it| &it.errors),
    ("server_timedout", "times that the server timed out", |it| &it.timeouts),
    ("server_connections", "connections open now", |it| &it.connections),
    ("server_ejected_at", "its last ejection, in microseconds since 1970", |it| &it.ejected_at),
    ("requests", "requests given to the server", |it| &it.traffic.requests),
    ("request_bytes", "bytes of those requests", |it| &it.traffic.request_bytes),
    ("responses", "replies from the server", |it| &it.traffic.replies),
    ("response_bytes", "bytes of those replies", |it| &it.traffic.reply_bytes),
    ("in_queue", "requests not yet sent", |it| &it.traffic.unsent),
    ("in_queue_bytes", "bytes of those requests", |it| &it.traffic.unsent_bytes),
    ("out_queue", "requests sent and not yet answered", |it| &it.traffic.unanswered),
    ("out_queue_bytes", "bytes of those requests", |it| &it.traffic.unanswered_bytes),
];

pub fn describe_nutcracker_stats() -> String {
    fn lines<T>(fields: &[Field<T>]) -> String {
        fields.iter().map(|(name, meaning, _)| format!("  {name:20}\"{meaning}\"\n")).collect()
    }
    format!("pool stats:\n{}\nserver stats:\n{}", lines(&OF_POOLS), lines(&OF_SERVERS))
}

pub(crate) async fn serve_nutcracker_stats(listener: Listener, service: Arc<Service>) {
    loop {
        let Ok(mut stream) = listener.accept().await.into_stream(false) else { continue };
        let line = format!("{}\n", report(&service.pools()));
        let send = async move {
            stream.write_all(line.as_bytes()).await?;
            stream.shutdown().await
        };
        // One at a time, so that readers cannot pile up.
        tokio::time::timeout(WRITE_TIME, send).await.ok();
    }
}

fn report(pools: &[Arc<Pool>]) -> Value {
    let views: Vec<_> = pools.iter().map(|pool| pool.view()).collect();
    let backends = views.iter().flat_map(|view| &view.backends);
    let others = pools.len() as u64 + backends.map(|it| it.counters.connections.get()).sum::<u64>();
    let sum = |read: fn(&PoolCounters) -> &Counter| {
        pools.iter().map(|it| read(&it.counters).get()).sum::<u64>()
    };
    let mut report = json!({
        "service": "nutcracker",
        "source": gethostname::gethostname().to_string_lossy(),
        "version": VERSION,
        "uptime": pools[0].started.elapsed().as_secs(),
        "timestamp": unix_time().as_secs(),
        // Both count listeners and connections to servers too.
        "total_connections": others + sum(|it| &it.accepted),
        "curr_connections": others + sum(|it| &it.clients),
    });
    for (pool, view) in pools.iter().zip(&views) {
        let mut fields = read(&OF_POOLS, &pool.counters);
        for (node, backend) in view.settings.placement.topology().nodes().iter().zip(&view.backends)
        {
            let name = match node.name() {
                name if node.is_named() => name.to_owned(),
                path if path.starts_with('/') => format!("{path}:"),
                address => address.strip_suffix(":11211").unwrap_or(address).to_owned(),
            };
            fields.insert(name, read(&OF_SERVERS, &backend.counters).into());
        }
        report[&pool.name] = fields.into();
    }
    report
}

fn read<T>(fields: &[Field<T>], counters: &T) -> Map<String, Value> {
    fields.iter().map(|(name, _, read)| ((*name).to_owned(), read(counters).get().into())).collect()
}
