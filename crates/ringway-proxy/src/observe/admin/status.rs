//! `/status`: each pool's placement, and its nodes' health.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;

use futures_util::future::join_all;
use ringway_backend::Role;
use ringway_reshard::Follower;
use serde_json::{Value, json};

use crate::io::membership::Membership;
use crate::io::probe::{Health, probe_members};
use crate::io::service::Service;
use crate::routing::{Failover, Pool, View};
use crate::{VERSION, lock};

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
    let node = |(&place, health)| node(pool, view, place, health);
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

fn node(pool: &Pool, view: &View, place: usize, health: &Health) -> Value {
    let (backend, Health { fault, warning, role, present_address, .. }) =
        (&view.backends[place], health);
    let (failovers, last_failover) = {
        let succession = lock(&backend.succession);
        (succession.failovers, succession.last_failover.clone())
    };
    let failover = |Failover { at, from, is_planned, .. }| json!({ "unix_time": pool.unix_time_at(at).as_secs_f64(), "from": from, "planned": is_planned });
    let replicas = role.iter().flat_map(|role| {
        role.replicas.iter().map(|it| json!({ "address": it.address, "lag_bytes": role.offset.saturating_sub(it.offset) }))
    });
    let standing = backend.follower.get().and_then(|it| it.standing());
    json!({
        "name": backend.name,
        "address": backend.primary().address.as_ref().ok(),
        "present_address": present_address,
        "healthy": fault.is_none(),
        "error": fault.as_ref().map(ToString::to_string),
        "warning": warning,
        "ejected": view.is_ejected(place),
        "role": role.as_ref().map(Role::name),
        "replicas": replicas.collect::<Vec<_>>(),
        "failovers": failovers,
        "last_failover": last_failover.map(failover),
        "sentinel_name": backend.sentinel_name(),
        "sentinels": standing.map(|it| json!({ "agreeing": it.agreeing, "stale": it.stale, "config_epoch": it.epoch, "errors": it.troubles })),
    })
}
