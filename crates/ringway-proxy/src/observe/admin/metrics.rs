//! `/metrics`, for Prometheus.

use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use ringway_backend::Role;
use ringway_reshard::{Follower, MemberStatus, Phase, Summary};

use super::status::{Checkup, check_up};
use crate::io::probe::Health;
use crate::io::service::Service;
use crate::observe::counters::{NodeCounters, PoolCounters};
use crate::routing::{Backend, Pool};
use crate::{VERSION, lock};

/// A name, what it means, and how to read it. A name that ends in `_total` is a counter's.
type Metric<T, V = u64> = (&'static str, &'static str, fn(&T) -> V);

const OF_POOLS: [Metric<PoolCounters>; 8] = [
    ("clients", "Clients connected now", |it| it.clients.get()),
    ("clients_accepted_total", "Clients accepted", |it| it.accepted.get()),
    ("clients_refused_total", "Clients refused at the limit", |it| it.refused.get()),
    ("client_errors_total", "Clients lost or dropped on an error", |it| it.client_errors.get()),
    ("clients_evicted_total", "Clients closed for holding the most memory", |it| it.evicted.get()),
    ("failed_requests_total", "Requests that failed with their node", |it| {
        it.failed_requests.get()
    }),
    ("resent_requests_total", "Requests sent again, to a node's new primary", |it| {
        it.resent_requests.get()
    }),
    ("ejections_total", "Times that a node was ejected", |it| it.ejections.get()),
];

const OF_NODES: [Metric<NodeCounters>; 8] = [
    ("node_connections", "Connections open to the node", |it| it.connections.get()),
    ("node_requests_total", "Requests given to the node", |it| it.traffic.requests.get()),
    ("node_request_bytes_total", "Bytes of those requests", |it| it.traffic.request_bytes.get()),
    ("node_replies_total", "Replies from the node", |it| it.traffic.replies.get()),
    ("node_reply_bytes_total", "Bytes of those replies", |it| it.traffic.reply_bytes.get()),
    ("node_waiting_requests", "Requests that await the node", |it| {
        it.traffic.unsent.get() + it.traffic.unanswered.get()
    }),
    ("node_timeouts_total", "Times that the node timed out", |it| it.timeouts.get()),
    ("node_errors_total", "Connections that failed or that the node closed", |it| {
        it.errors.get() + it.eofs.get()
    }),
];

const OF_RECORDS: [Metric<Facts, f64>; 8] = [
    ("epoch", "Rises with every commit", |it| it.status.epoch as f64),
    ("record_up", "0 if the lease has run out, or the record has gone backwards", |it| {
        it.is_trusted.into()
    }),
    ("reshard_copier_up", "1 while a copier reports progress", |it| {
        it.status.progress.is_some().into()
    }),
    ("reshard_keys", "Keys done in the copier's step", |it| {
        it.status.progress.as_ref().map_or(0, |it| it.0.keys) as f64
    }),
    ("reshard_total_keys", "Keys expected in that step", |it| {
        it.status.progress.as_ref().and_then(|it| it.0.total_keys).unwrap_or(0) as f64
    }),
    ("reshard_keys_per_second", "The rate of that step", |it| {
        it.status.progress.as_ref().map_or(0.0, |it| it.1)
    }),
    ("reshard_moved_keys", "Keys moved by the last move", |it| it.last_move.moved_keys as f64),
    ("reshard_pause_seconds", "The longest pause of the last move", |it| {
        it.last_move.pause_ms / 1e3
    }),
];

struct Facts {
    status: MemberStatus,
    last_move: Summary,
    is_trusted: bool,
}

pub(super) async fn report(service: &Service) -> String {
    let (checkups, page) = (check_up(service).await, Page(Registry::new()));
    let nodes = || {
        checkups.iter().flat_map(|checkup| {
            let Checkup { pool, view, health, .. } = checkup;
            let labels = |node: usize| [&*pool.name, &*view.backends[node].name];
            view.members
                .iter()
                .zip(health)
                .map(move |(&node, health)| (labels(node), view, node, &health.fault))
        })
    };
    for (name, help, read) in OF_POOLS {
        page.add(
            name,
            help,
            ["pool"],
            checkups.iter().map(|it| ([&*it.pool.name], read(&it.pool.counters) as f64)),
        );
    }
    for (name, help, read) in OF_NODES {
        let values = nodes()
            .map(|(labels, view, node, _)| (labels, read(&view.backends[node].counters) as f64));
        page.add(name, help, ["pool", "node"], values);
    }
    let up = nodes().map(|(labels, _, _, fault)| (labels, f64::from(fault.is_none())));
    page.add("node_up", "1 if the node answered just now, and is no replica", ["pool", "node"], up);
    let ejected = nodes().map(|(labels, view, node, _)| (labels, f64::from(view.is_ejected(node))));
    page.add("node_ejected", "1 while the node's keys go elsewhere", ["pool", "node"], ejected);

    let fingerprints: Vec<_> =
        checkups.iter().map(|it| it.view.settings.placement.topology().fingerprint()).collect();
    let pools = checkups
        .iter()
        .zip(&fingerprints)
        .map(|(it, print)| ([&*it.pool.name, print, VERSION], 1.0));
    page.add("pool_info", "Always 1", ["pool", "fingerprint", "version"], pools);
    let reloads =
        [(["applied"], service.reloads.get()), (["refused"], service.refused_reloads.get())];
    page.add(
        "reloads_total",
        "Reloads of the settings",
        ["outcome"],
        reloads.map(|(labels, count)| (labels, count as f64)),
    );
    let (used, limit) = (service.budget.used() as f64, service.budget.limit() as f64);
    page.add("buffer_bytes", "Bytes in the buffers of all clients and nodes", [], [([], used)]);
    page.add("buffer_limit_bytes", "The most that those may hold", [], [([], limit)]);
    add_primaries(&page, &checkups);
    add_records(&page, &checkups);
    TextEncoder::new().encode_to_string(&page.0.gather()).expect("a string takes any write")
}

fn add_primaries(page: &Page, checkups: &[Checkup]) {
    let nodes = || {
        checkups.iter().flat_map(|Checkup { pool, view, health, .. }| {
            let backends = view.members.iter().map(|&node| &*view.backends[node]);
            backends.zip(health).map(move |(backend, health)| (&**pool, backend, health))
        })
    };
    let add = |name, help, read: &dyn Fn(&Pool, &Backend, &Health) -> Option<f64>| {
        let values = nodes().filter_map(|(pool, backend, health)| {
            Some(([&*pool.name, &*backend.name], read(pool, backend, health)?))
        });
        page.add(name, help, ["pool", "node"], values);
    };
    add("node_replicas", "Replicas connected to the node", &|_, _, health| {
        Some(health.role.as_ref().map_or(0, |it| it.replicas.len()) as f64)
    });
    add("node_failovers_total", "Times that the node has had a new primary", &|_, backend, _| {
        Some(lock(&backend.succession).failovers as f64)
    });
    add("node_last_failover_timestamp_seconds", "When that last was, or 0", &|pool, backend, _| {
        let at = lock(&backend.succession).last_failover.as_ref().map(|it| it.at);
        Some(at.map_or(0.0, |at| pool.unix_time_at(at).as_secs_f64()))
    });
    add("node_sentinels", "Sentinels that confirm the node's primary", &|_, backend, _| {
        Some(backend.follower.get()?.standing().map_or(0, |it| it.agreeing) as f64)
    });
    let addresses: Vec<_> = nodes()
        .map(|(_, backend, _)| backend.primary().address.clone().unwrap_or_default())
        .collect();
    let infos = nodes().zip(&addresses).map(|((pool, backend, health), address)| {
        ([&*pool.name, &*backend.name, address, health.role.as_ref().map_or("", Role::name)], 1.0)
    });
    page.add("node_info", "Always 1", ["pool", "node", "address", "role"], infos);
}

fn add_records(page: &Page, checkups: &[Checkup]) {
    let kept = checkups.iter().filter_map(|it| Some((it, it.membership.as_ref()?)));
    let kept: Vec<_> = kept
        .map(|(Checkup { pool, view, .. }, membership)| {
            let facts = Facts {
                status: membership.status(),
                last_move: membership.record().last_move.unwrap_or_default(),
                is_trusted: membership.alarm().is_none()
                    && view.stage.lease.as_ref().is_none_or(|it| it.is_live()),
            };
            (&*pool.name, facts)
        })
        .collect();
    for (name, help, read) in OF_RECORDS {
        page.add(name, help, ["pool"], kept.iter().map(|(pool, facts)| ([*pool], read(facts))));
    }
    let phases = kept.iter().flat_map(|(pool, it)| {
        Phase::ALL.map(|phase| ([*pool, phase.name()], f64::from(phase == it.status.phase)))
    });
    page.add("reshard_phase", "1 for the phase that the pool is in", ["pool", "phase"], phases);
}

struct Page(Registry);

impl Page {
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], f64)>,
    ) {
        let (options, values) = (Opts::new(name, help).namespace("ringway"), values.into_iter());
        let added = if name.ends_with("_total") {
            CounterVec::new(options, &labels).and_then(|family| {
                values.for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
                self.0.register(Box::new(family))
            })
        } else {
            GaugeVec::new(options, &labels).and_then(|family| {
                values.for_each(|(labels, value)| family.with_label_values(&labels).set(value));
                self.0.register(Box::new(family))
            })
        };
        added.expect("the names are valid and distinct");
    }
}
