//! `ringway proxy` beside twemproxy, on one file and the same three servers.

use std::fs;
use std::process::Command;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway::{Placement, Scheme};
use ringway_testkit::{Process, four_servers, free_port, pool, tool};

use crate::command::ringway;
use crate::load::{self, Batch};
use crate::measure::{header, median, row};
use crate::store::fill;
use crate::workload::Keys;

const CLIENTS: usize = 50;
const ROUNDS: usize = 7;
const ROUND_TIME: Duration = Duration::from_millis(1500);

pub struct Round {
    pub cpu: f64,
    rate: f64,
    p99: f64,
}

pub fn requests() {
    header(&["Protocol", "Depth", "Through", "CPU a request", "Ratio", "Requests a second", "p99"]);
    let keys = Keys::new(100_000);
    for protocol in ["redis", "memcached"] {
        let (addresses, _servers) = four_servers(protocol);
        let topology =
            pool(protocol, addresses[..3].to_vec()).scheme(Scheme::TWEMPROXY).build().unwrap();
        fill(&topology, &keys);
        let (placement, mut ours) = (Placement::new(&topology).unwrap(), ringway());
        ours.args(["proxy", "--threads", "1"]);
        let [ours, peer] =
            [ours, tool("nutcracker")].map(|command| start(command, protocol, &addresses[..3]));
        let contenders = [("Ringway", Some(&ours)), ("twemproxy", Some(&peer)), ("no proxy", None)];
        for depth in [1, 16] {
            let loads = contenders
                .map(|(_, proxy)| clients(&placement, proxy.map(|it| it.0), &keys, depth));
            let rounds = [(); ROUNDS].map(|()| {
                [0, 1, 2].map(|at| round(&loads[at], contenders[at].1.map(|it| &it.1), depth))
            });
            let of = |at: usize, figure: fn(&Round) -> f64| {
                median(rounds.iter().map(|it| figure(&it[at])).collect())
            };
            let ratio = median(rounds.iter().map(|[ours, peer, _]| ours.cpu / peer.cpu).collect());
            for (at, (name, proxy)) in contenders.iter().enumerate() {
                let cpu = proxy
                    .map(|_| format!("{:.2} µs", of(at, |it| it.cpu) * 1e6))
                    .unwrap_or_default();
                let ratio = if at == 0 { format!("**{ratio:.2}×**") } else { String::new() };
                let (rate, p99) = (
                    format!("{:.0}", of(at, |it| it.rate)),
                    format!("{:.1} ms", of(at, |it| it.p99) * 1e3),
                );
                row(&[&protocol, &depth, name, &cpu, &ratio, &rate, &p99]);
            }
        }
    }
}

/// Starts either proxy on a twemproxy file, and returns its port with it.
pub fn start(mut command: Command, protocol: &str, addresses: &[String]) -> (u16, Process) {
    let (port, is_redis) = (free_port(), protocol == "redis");
    let servers: String =
        ('a'..).zip(addresses).map(|(name, it)| format!("    - {it}:1 {name}\n")).collect();
    let yaml = format!(
        "p:\n  listen: 127.0.0.1:{port}\n  redis: {is_redis}\n  timeout: 5000\n  servers:\n{servers}"
    );
    let process = Process::start(port, |folder| {
        fs::write(folder.join("p.yml"), yaml).unwrap();
        command.args([
            "-c",
            "p.yml",
            "-o",
            "log",
            "-a",
            "127.0.0.1",
            "-s",
            &free_port().to_string(),
        ]);
        command
    });
    (port, process)
}

/// With no proxy, each client keeps to one server and its keys.
pub fn clients(
    placement: &Placement,
    proxy: Option<u16>,
    keys: &Keys,
    depth: usize,
) -> Vec<(u16, Arc<[Batch]>)> {
    let (topology, mut rng) = (placement.topology(), fastrand::Rng::with_seed(1));
    let client = |number: usize| {
        let node = &topology.nodes()[number % topology.nodes().len()];
        let own = keys.iter().skip(number).step_by(CLIENTS);
        let own: Vec<_> =
            own.filter(|key| proxy.is_some() || placement.locate(key) == Some(node)).collect();
        let batch = |keys: &[&[u8]]| {
            Batch::of(topology.option("protocol").unwrap(), keys.iter().copied(), &mut rng)
        };
        let direct = node.address().unwrap().rsplit(':').next().unwrap().parse().unwrap();
        (proxy.unwrap_or(direct), own.chunks_exact(depth).map(batch).collect())
    };
    (0..CLIENTS).map(client).collect()
}

pub fn round(clients: &[(u16, Arc<[Batch]>)], proxy: Option<&Process>, depth: usize) -> Round {
    let cpu = || proxy.map_or(0.0, |process| cpu_seconds(process.id()));
    let (start, cpu_before) = (Instant::now(), cpu());
    let times = load::run(clients, move || start.elapsed() > ROUND_TIME);
    let requests = (times.len() * depth) as f64;
    Round {
        cpu: (cpu() - cpu_before) / requests,
        rate: requests / start.elapsed().as_secs_f64(),
        p99: times[times.len() * 99 / 100].as_secs_f64(),
    }
}

/// Over all its threads, in the kernel too.
fn cpu_seconds(process: u32) -> f64 {
    let threads = fs::read_dir(format!("/proc/{process}/task")).unwrap();
    let stats =
        threads.filter_map(|thread| fs::read_to_string(thread.ok()?.path().join("schedstat")).ok());
    stats.map(|stat| stat.split(' ').next().unwrap().parse::<f64>().unwrap()).sum::<f64>() / 1e9
}
