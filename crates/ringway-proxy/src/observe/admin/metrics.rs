//! `/metrics`, for Prometheus.

use std::collections::BTreeMap;

use prometheus::proto::{self, Bucket, LabelPair, MetricFamily, MetricType};
use prometheus::{CounterVec, GaugeVec, Opts, Registry, TextEncoder};
use ringway_backend::Role;
use ringway_reshard::{Follower, MemberStatus, Phase, Summary};

use super::status::{Checkup, check_up};
use crate::engine::command_names;
use crate::io::probe::Health;
use crate::io::service::Service;
use crate::observe::counters::{NodeCounters, PoolCounters};
use crate::observe::histogram::{BOUNDS, Histogram};
use crate::observe::recorder::{CommandCounts, Recorder, sum_commands};
use crate::routing::{Backend, Pool};
use crate::{VERSION, lock};

/// A name, what it means, and how to read it. A name that ends in `_total` is a counter's.
type Metric<T, V = u64> = (&'static str, &'static str, fn(&T) -> V);

const OF_POOLS: [Metric<PoolCounters>; 11] = [
    ("clients", "Clients connected now", |it| it.clients.get()),
    ("blocked_clients", "Clients that wait in a blocking command", |it| it.blocked_clients.get()),
    ("subscribers", "Clients that are subscribed", |it| it.subscribers.get()),
    ("slow_requests_total", "Requests to nodes that took --slow-ms or longer", |it| {
        it.slow_requests.get()
    }),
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

const OF_THREADS: [Metric<Recorder>; 2] = [
    ("client_received_bytes_total", "Bytes read from clients", |it| it.received_bytes.get()),
    ("client_sent_bytes_total", "Bytes written to clients", |it| it.sent_bytes.get()),
];

const OF_COMMANDS: [Metric<CommandCounts, f64>; 3] = [
    ("command_requests_total", "Clients' requests that have been answered", |it| {
        it.requests as f64
    }),
    ("command_errors_total", "Those that got an error", |it| it.errors as f64),
    ("command_seconds_total", "The time that they took, apart from blocking", |it| {
        it.micros as f64 / 1e6
    }),
];

/// Which of each decade's ten buckets Prometheus gets: those of 1, 2.5 and 5.
const EXPORTED_BUCKETS: [usize; 3] = [0, 4, 7];
/// That of 100 µs.
const FIRST_EXPORTED_BUCKET: usize = 10;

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
    add_traffic(&page, &checkups);
    let durations = nodes()
        .map(|(labels, view, node, _)| durations(labels, &view.backends[node].counters.latency));
    let mut family = MetricFamily::default();
    family.set_name("ringway_request_duration_seconds".into());
    family
        .set_help("From reading a request to the node's reply, apart from those that block".into());
    family.set_field_type(MetricType::HISTOGRAM);
    family.set_metric(durations.collect());
    let families = [page.0.gather(), vec![family]].concat();
    TextEncoder::new().encode_to_string(&families).expect("a string takes any write")
}

fn durations([pool, node]: [&str; 2], latency: &Histogram) -> proto::Metric {
    let (mut buckets, mut requests) = (Vec::new(), 0);
    for (at, count) in latency.counts().into_iter().enumerate() {
        requests += count;
        if (FIRST_EXPORTED_BUCKET..BOUNDS.len()).contains(&at)
            && EXPORTED_BUCKETS.contains(&(at % 10))
        {
            let bucket = buckets.push_mut(Bucket::default());
            bucket.set_upper_bound(f64::from(BOUNDS[at]) / 1e6);
            bucket.set_cumulative_count(requests);
        }
    }
    let mut histogram = proto::Histogram::default();
    histogram.set_bucket(buckets);
    histogram.set_sample_count(requests);
    histogram.set_sample_sum(latency.micros.get() as f64 / 1e6);
    let labels = [("node", node), ("pool", pool)].map(|(name, value)| {
        let mut label = LabelPair::default();
        label.set_name(name.into());
        label.set_value(value.into());
        label
    });
    let mut metric = proto::Metric::from_label(labels.into());
    metric.set_histogram(histogram);
    metric
}

fn add_traffic(page: &Page, checkups: &[Checkup]) {
    let pools: Vec<_> =
        checkups.iter().map(|it| (&*it.pool, lock(&it.pool.recorders).clone())).collect();
    for (name, help, read) in OF_THREADS {
        let values = pools.iter().map(|(pool, recorders)| {
            ([&*pool.name], recorders.iter().map(|it| read(it)).sum::<u64>() as f64)
        });
        page.add(name, help, ["pool"], values);
    }
    let mut commands = BTreeMap::new();
    for (pool, recorders) in &pools {
        let counts = sum_commands(recorders.iter().map(|it| &**it));
        let used = command_names(pool).into_iter().zip(counts).enumerate();
        // `other` is always there, so that the metrics are.
        let used = used.filter(|(id, (_, counts))| *id == 0 || counts.requests > 0);
        commands.extend(used.map(|(_, (command, counts))| ((&*pool.name, command), counts)));
    }
    for (name, help, read) in OF_COMMANDS {
        let values =
            commands.iter().map(|((pool, command), counts)| ([*pool, command], read(counts)));
        page.add(name, help, ["pool", "command"], values);
    }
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
