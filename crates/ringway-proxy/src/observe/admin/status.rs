//! `/status`: each pool's placement, and its nodes' health.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use ringway_reshard::Follower;
use serde_json::{Value, json};

use crate::VERSION;
use crate::io::membership::Membership;
use crate::io::probe::{Health, probe_members};
use crate::io::service::Service;
use crate::routing::{Pool, View};

/// A pool as it is now.
pub(super) struct Checkup {
    pub(super) pool: Arc<Pool>,
    pub(super) view: Arc<View>,
    /// For each of the view's members.
    pub(super) health: Vec<Health>,
    pub(super) membership: Option<Arc<Membership>>,
}

pub(super) async fn check_up(service: &Service) -> Vec<Checkup> {
    let check = |pool: Arc<Pool>| async move {
        let view = pool.view();
        Checkup {
            health: probe_members(&view).await,
            membership: service.membership(&pool),
            pool,
            view,
        }
    };
    join_all(service.pools().into_iter().map(check)).await
}

pub(super) async fn report(service: &Service) -> Value {
    json!({
        "version": VERSION,
        "draining": service.is_draining.load(Relaxed),
        "pools": check_up(service).await.iter().map(pool).collect::<Vec<_>>(),
    })
}

fn pool(Checkup { pool, view, health, membership }: &Checkup) -> Value {
    let node = |(&node, Health { fault, warning }): (&usize, &Health)| {
        json!({
            "name": view.backends[node].name,
            "address": view.backends[node].address,
            "healthy": fault.is_none(),
            "error": fault.as_ref().map(ToString::to_string),
        "warning": warning,
            "ejected": view.is_ejected(node),
        })
    };
    let (topology, membership) = (view.settings.placement.topology(), membership.as_ref());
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
        "nodes": view.members.iter().zip(health).map(node).collect::<Vec<_>>(),
    })
}
