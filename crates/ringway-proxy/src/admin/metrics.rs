//! `/metrics`, for Prometheus.

use prometheus::{IntCounterVec, IntGaugeVec, Opts, Registry, TextEncoder};

use super::status::{Checkup, check_up};
use crate::VERSION;
use crate::control::Shared;
use crate::counters::{NodeCounters, PoolCounters};

/// A name, what it means, and how to read it. A name that ends in `_total` is a counter's.
type Metric<T> = (&'static str, &'static str, fn(&T) -> u64);

const OF_POOLS: [Metric<PoolCounters>; 6] = [
    ("clients", "Clients connected now", |it| it.clients.get()),
    ("clients_accepted_total", "Clients accepted", |it| it.accepted.get()),
    ("clients_refused_total", "Clients refused at the limit", |it| it.refused.get()),
    ("client_errors_total", "Clients lost or dropped on an error", |it| it.client_errors.get()),
    ("failed_requests_total", "Requests that failed with their node", |it| {
        it.failed_requests.get()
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

pub(super) async fn report(shared: &Shared) -> String {
    let (checkups, page) = (check_up(shared).await, Page(Registry::new()));
    let nodes = || {
        checkups.iter().flat_map(|checkup| {
            let Checkup { pool, view, faults } = checkup;
            let labels = |node: usize| [&*pool.name, &*view.backends[node].name];
            view.members
                .iter()
                .zip(faults)
                .map(move |(&node, fault)| (labels(node), view, node, fault))
        })
    };
    for (name, help, read) in OF_POOLS {
        page.add(
            name,
            help,
            ["pool"],
            checkups.iter().map(|it| ([&*it.pool.name], read(&it.pool.counters))),
        );
    }
    for (name, help, read) in OF_NODES {
        let values =
            nodes().map(|(labels, view, node, _)| (labels, read(&view.backends[node].counters)));
        page.add(name, help, ["pool", "node"], values);
    }
    let up = nodes().map(|(labels, _, _, fault)| (labels, fault.is_none().into()));
    page.add("node_up", "1 if the node answered just now", ["pool", "node"], up);
    let ejected = nodes().map(|(labels, view, node, _)| (labels, view.is_ejected(node).into()));
    page.add("node_ejected", "1 while the node's keys go elsewhere", ["pool", "node"], ejected);

    let fingerprints: Vec<_> =
        checkups.iter().map(|it| it.view.settings.placement.topology().fingerprint()).collect();
    let pools =
        checkups.iter().zip(&fingerprints).map(|(it, print)| ([&*it.pool.name, print, VERSION], 1));
    page.add("pool_info", "Always 1", ["pool", "fingerprint", "version"], pools);
    let reloads =
        [(["applied"], shared.reloads.get()), (["refused"], shared.refused_reloads.get())];
    page.add("reloads_total", "Reloads of the settings", ["outcome"], reloads);
    TextEncoder::new().encode_to_string(&page.0.gather()).expect("a string takes any write")
}

struct Page(Registry);

impl Page {
    fn add<'a, const N: usize>(
        &self,
        name: &str,
        help: &str,
        labels: [&str; N],
        values: impl IntoIterator<Item = ([&'a str; N], u64)>,
    ) {
        let (options, values) = (Opts::new(name, help).namespace("ringway"), values.into_iter());
        let added = if name.ends_with("_total") {
            IntCounterVec::new(options, &labels).and_then(|family| {
                values.for_each(|(labels, value)| family.with_label_values(&labels).inc_by(value));
                self.0.register(Box::new(family))
            })
        } else {
            IntGaugeVec::new(options, &labels).and_then(|family| {
                values.for_each(|(labels, value)| {
                    family.with_label_values(&labels).set(value as i64)
                });
                self.0.register(Box::new(family))
            })
        };
        added.expect("the names are valid and distinct");
    }
}
