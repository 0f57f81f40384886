//! `/status`: each pool's placement, and its nodes' health.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use futures_util::StreamExt;
use futures_util::future::join_all;
use ringway_reshard::Follower;
use serde_json::{Value, json};

use crate::VERSION;
use crate::dial::{Fault, dial};
use crate::pool::Pool;
use crate::protocol::Dialect;
use crate::shared::Shared;
use crate::view::View;

const PROBE_TIME: Duration = Duration::from_secs(1);
const PROBES_AT_ONCE: usize = 256;

/// A pool as it is now.
pub(super) struct Checkup {
    pub(super) pool: Arc<Pool>,
    pub(super) view: Arc<View>,
    /// For each of the view's members.
    pub(super) faults: Vec<Option<Fault>>,
}

/// Connects to every node afresh, since a node that gets no requests shows no failures.
pub(super) async fn check_up(shared: &Shared) -> Vec<Checkup> {
    let check = |pool: Arc<Pool>| async move {
        pool.readmit(Instant::now());
        let view = pool.view();
        Checkup { faults: faults_of(&view).await, pool, view }
    };
    join_all(shared.pools().into_iter().map(check)).await
}

pub(super) async fn faults_of(view: &Arc<View>) -> Vec<Option<Fault>> {
    let (view, nodes) = (Arc::clone(view), futures_util::stream::iter(view.members.clone()));
    nodes.map(move |node| probe(Arc::clone(&view), node)).buffered(PROBES_AT_ONCE).collect().await
}

async fn probe(view: Arc<View>, node: usize) -> Option<Fault> {
    let dialect = Dialect::default_of(&view);
    let dialled = tokio::time::timeout(PROBE_TIME, dial(view, node, dialect, Vec::new())).await;
    dialled.unwrap_or(Err(Fault::TimedOut)).err()
}

pub(super) async fn report(shared: &Shared) -> Value {
    json!({
        "version": VERSION,
        "draining": shared.is_draining.load(Relaxed),
        "pools": check_up(shared).await.iter().map(pool).collect::<Vec<_>>(),
    })
}

fn pool(Checkup { pool, view, faults }: &Checkup) -> Value {
    let node = |(&node, fault): (&usize, &Option<Fault>)| {
        json!({
            "name": view.backends[node].name,
            "address": view.backends[node].address,
            "healthy": fault.is_none(),
            "error": fault.as_ref().map(Fault::cause),
            "ejected": view.is_ejected(node),
        })
    };
    let (topology, membership) = (view.settings.placement.topology(), pool.membership.get());
    let record = membership.map(|it| it.record());
    json!({
        "name": pool.name,
        "listen": view.settings.listen.to_string(),
        "protocol": view.settings.protocol_name(),
        "scheme": topology.scheme().name(),
        "fingerprint": topology.fingerprint(),
        "epoch": record.as_ref().map(|it| it.epoch),
        "phase": record.as_ref().map(|it| it.phase),
        "alarm": membership.and_then(|it| it.alarm()),
        "clients": pool.counters.clients.get(),
        "nodes": view.members.iter().zip(faults).map(node).collect::<Vec<_>>(),
    })
}
