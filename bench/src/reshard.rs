//! The whole `ringway reshard` command under steady traffic, beside Redis Cluster doing the same.

use std::time::Duration;

use ringway::Placement;
use ringway_proxy::simulation;
use ringway_testkit::{Etcd, Site, Traffic};

use crate::command::ringway;
use crate::measure::{header, median, peak_memory_of, row, speedup};
use crate::migrate::{self, Run};
use crate::proxy;
use crate::store::fill;
use crate::workload::Keys;

const ROUNDS: usize = 5;
const IDLE_ROUNDS: usize = 21;
pub const PATIENCE: Duration = Duration::from_secs(60);

pub struct Move {
    pub run: Run,
    pub stall_ms: f64,
}

pub fn speed() {
    let keys = Keys::new(1_000_000);
    let rounds = [(); ROUNDS].map(|()| {
        [
            rebalance(&keys),
            reshard(&site("redis", None, &keys)),
            reshard(&site("memcached", None, &keys)),
        ]
    });
    let of = |at: usize, figure: fn(&Move) -> f64| {
        median(rounds.iter().map(|it| figure(&it[at])).collect())
    };
    let (per_key, stall) =
        (|at| of(at, |it| it.run.seconds / it.run.moved), |at| of(at, |it| it.stall_ms));
    header(&[
        "One million keys",
        "Keys moved a second",
        "Speed-up",
        "Pause",
        "Worst stall",
        "Ratio",
    ]);
    let names = [
        "`redis-cli --cluster rebalance`",
        "`ringway reshard` on Redis",
        "`ringway reshard` on memcached",
    ];
    for (at, name) in names.iter().enumerate() {
        let ours = |cell: &str| if at == 0 { String::new() } else { cell.to_owned() };
        row(&[
            name,
            &format!("{:.0}", 1.0 / per_key(at)),
            &ours(&speedup(per_key(at), per_key(0))),
            &ours(&format!("**{:.1} ms**", of(at, |it| it.run.pause_ms))),
            &format!("{:.1} ms", stall(at)),
            &ours(&format!("**{:.2}×**", stall(at) / stall(0))),
        ]);
    }
}

pub fn scale() {
    header(&["Servers", "Keys", "Time", "Pause", "Copier's peak memory", "Proxy's"]);
    for protocol in ["redis", "memcached"] {
        for count in [1_000_000, 10_000_000] {
            let site = site(protocol, None, &Keys::new(count));
            let Run { seconds, pause_ms, memory, .. } = reshard(&site).run;
            let proxy = peak_memory_of(site.proxies[0].process.id()).unwrap();
            row(&[
                &protocol,
                &count,
                &format!("{seconds:.1} s"),
                &format!("{pause_ms:.1} ms"),
                &memory,
                &proxy,
            ]);
        }
    }
}

pub fn proxies() {
    let keys = Keys::new(100_000);
    header(&["Proxies on etcd", "Pause", "Worst stall"]);
    for count in [3, 10, 30] {
        let moves = [(); ROUNDS].map(|()| reshard(&site("redis", Some(count), &keys)));
        let of = |figure: fn(&Move) -> f64| median(moves.iter().map(figure).collect());
        row(&[
            &count,
            &format!("**{:.1} ms**", of(|it| it.run.pause_ms)),
            &format!("{:.1} ms", of(|it| it.stall_ms)),
        ]);
    }
}

pub fn simulated() {
    header(&[
        "Simulated proxies",
        "Pause",
        "Transactions",
        "Lost ones",
        "Reads",
        "Watch events",
        "Keep-alives a second",
    ]);
    for count in [30, 1000] {
        let it = simulation::at_scale(count);
        let (pause, keep_alives) =
            (format!("{:.1} ms", it.pause_ms), format!("{:.0}", it.keep_alives_a_second));
        row(&[
            &count,
            &pause,
            &it.transactions,
            &it.lost_transactions,
            &it.reads,
            &it.watch_events,
            &keep_alives,
        ]);
    }
}

/// With `RINGWAY_BASELINE`, that other build takes the place of the proxy with no record.
pub fn idle() {
    let keys = Keys::new(100_000);
    let mut site = site("redis", None, &keys);
    site.etcd = Some(Etcd::start(1));
    site.add_proxy("abc.toml --threads 1");
    let port = ringway_testkit::free_port();
    let mut plain =
        std::env::var_os("RINGWAY_BASELINE").map_or_else(ringway, std::process::Command::new);
    plain.arg("proxy").arg(site.path("abc.toml")).args([
        "--threads",
        "1",
        "--listen",
        &port.to_string(),
    ]);
    let plain = ringway_testkit::Process::start(port, |_| plain);
    let [lone, member] = [0, 1].map(|at| (site.proxies[at].port, &site.proxies[at].process));
    let (contenders, placement) =
        ([(port, &plain), lone, member], Placement::new(&site.topology("abc")).unwrap());

    header(&[
        "Depth",
        "CPU a request, with no record",
        "With `--state`",
        "With `--etcd`, against `--state`",
    ]);
    for depth in [1, 16] {
        let loads =
            contenders.map(|(port, _)| proxy::clients(&placement, Some(port), &keys, depth));
        let cpu = |at: usize| proxy::round(&loads[at], Some(contenders[at].1), depth).cpu;
        let rounds = [(); IDLE_ROUNDS].map(|()| [0, 1, 2].map(cpu));
        let of = |figure: fn(&[f64; 3]) -> f64| median(rounds.iter().map(figure).collect());
        let ratios =
            [of(|it| it[1] / it[0]), of(|it| it[2] / it[1])].map(|it| format!("**{it:.3}×**"));
        row(&[&depth, &format!("{:.2} µs", of(|it| it[0]) * 1e6), &ratios[0], &ratios[1]]);
    }
}

/// With a number of proxies they share etcd. Without, there is one with a state file.
pub fn site(protocol: &'static str, proxies: Option<usize>, keys: &Keys) -> Site {
    let mut site = Site::new(ringway().get_program(), protocol);
    fill(&site.topology("abc"), keys);
    site.etcd = proxies.map(|_| Etcd::start(1));
    (0..proxies.unwrap_or(1)).for_each(|_| site.add_proxy("abc.toml --threads 1"));
    site
}

fn reshard(site: &Site) -> Move {
    under(site.traffic(PATIENCE), || migrate::watch(site.reshard("abcd.toml")))
}

fn rebalance(keys: &Keys) -> Move {
    let cluster = migrate::grown_cluster(keys);
    under(Traffic::start("redis", &[cluster.nodes[0].port], PATIENCE), || {
        migrate::rebalance(&cluster, &[])
    })
}

pub fn under(traffic: Traffic, run: impl FnOnce() -> Run) -> Move {
    let (run, tally) = (run(), traffic.finish());
    assert!(tally.errors.is_empty() && tally.wrong.is_empty(), "{tally:?}");
    Move { run, stall_ms: tally.worst_stall.as_secs_f64() * 1e3 }
}
