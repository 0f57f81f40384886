//! What the proxy's sample of keys that are used together costs. Only a proxy with a record keeps one.

use std::sync::Arc;

use ringway_testkit::{Process, Site, free_port};

use crate::command::ringway;
use crate::load::Batch;
use crate::measure::{header, median, peak_memory_of, row};
use crate::proxy;
use crate::workload::Keys;

const CLIENTS: usize = 50;
const ROUNDS: usize = 21;

type Request = fn(&mut Batch, &str, &str);

const CASES: [(&str, Request); 2] = [
    ("`SINTER` of two keys", |batch, a, b| batch.push(&["SINTER", a, b], "*0\r\n")),
    ("`EVAL` on two keys", |batch, a, b| batch.push(&["EVAL", "return 1", "2", a, b], ":1\r\n")),
];

pub fn cost() {
    let (mut site, port) = (Site::new(ringway().get_program(), "redis"), free_port());
    site.add_proxy("a.toml --threads 1");
    let plain = site.ringway(&format!("proxy a.toml --threads 1 --listen {port}"));
    let plain = Process::start(port, |_| plain);
    let contenders = [(port, &plain), (site.proxies[0].port, &site.proxies[0].process)];
    let keys = Keys::new(400_000);
    let keys: Vec<_> = keys.iter().map(|key| str::from_utf8(key).unwrap()).collect();

    header(&[
        "Every request is",
        "Depth",
        "CPU a request, with no sample",
        "With it",
        "Peak memory, without",
        "With",
    ]);
    for ((name, request), depth) in CASES.into_iter().flat_map(|case| [(case, 1), (case, 16)]) {
        let batch = |keys: &[&str]| {
            let mut batch = Batch::default();
            keys.chunks_exact(2).for_each(|pair| request(&mut batch, pair[0], pair[1]));
            batch
        };
        let of_client = |keys: &[&str]| keys.chunks_exact(2 * depth).map(batch).collect();
        let batches: Vec<Arc<[Batch]>> = keys.chunks(keys.len() / CLIENTS).map(of_client).collect();
        let cpu = |(port, process)| {
            let clients: Vec<_> = batches.iter().map(|it| (port, Arc::clone(it))).collect();
            proxy::round(&clients, Some(process), depth).cpu
        };
        let rounds = [(); ROUNDS].map(|()| contenders.map(cpu));
        let of = |figure: fn(&[f64; 2]) -> f64| median(rounds.iter().map(figure).collect());
        let plain = format!("{:.2} µs", of(|it| it[0]) * 1e6);
        let ratio = format!("**{:.3}×**", of(|it| it[1] / it[0]));
        let [without, with] = contenders.map(|(_, it)| peak_memory_of(it.id()).unwrap());
        row(&[&name, &depth, &plain, &ratio, &without, &with]);
    }
}
