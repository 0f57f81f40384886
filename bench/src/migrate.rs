//! The whole `ringway migrate` command, from three servers to four, beside Redis's own ways.

use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use ringway::{Placement, Scheme};
use ringway_testkit::{Cluster, Redis, Site, four_servers, pool};

use crate::command::ringway;
use crate::load::VALUE;
use crate::measure::{header, median, peak_memory_of, row, speedup};
use crate::store::{fill, fill_with};
use crate::workload::Keys;

const ROUNDS: usize = 3;

#[derive(Default)]
pub struct Run {
    pub moved: f64,
    pub seconds: f64,
    pub pause_ms: f64,
    pub memory: String,
}

pub fn speed() {
    let keys = Keys::new(1_000_000);
    let contenders: [(&str, &dyn Fn() -> Run); 5] = [
        ("`redis-cli --cluster rebalance`", &|| rebalance(&grown_cluster(&keys), &[])),
        ("The same, at `--cluster-pipeline 1000`", &|| {
            rebalance(&grown_cluster(&keys), &["--cluster-pipeline", "1000"])
        }),
        ("`ringway migrate` on Redis", &|| migrate("redis", &keys)),
        ("`ringway migrate` on memcached", &|| migrate("memcached", &keys)),
        ("Raw `MIGRATE` in batches of 1,000: the limit", &|| raw(&keys, VALUE.as_bytes())),
    ];
    let rounds = [(); ROUNDS].map(|()| contenders.map(|(_, run)| run()));
    let per_key = |place: usize| {
        median(rounds.iter().map(|runs| runs[place].seconds / runs[place].moved).collect())
    };
    header(&["One million keys", "Keys moved a second", "Speed-up"]);
    for (place, (name, _)) in contenders.iter().enumerate() {
        row(&[name, &format!("{:.0}", 1.0 / per_key(place)), &speedup(per_key(place), per_key(0))]);
    }
}

/// The values do not compress.
pub fn large_values() {
    let (keys, mut rng) = (Keys::new(100_000), fastrand::Rng::with_seed(1));
    let value: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(16_000).collect();
    let filled = || {
        let site = Site::new(ringway().get_program(), "redis");
        fill_with(&site.topology("abc"), &keys, &value);
        site
    };
    let contenders: [(&str, &dyn Fn() -> Run); 3] = [
        ("Raw `MIGRATE`", &|| raw(&keys, &value)),
        ("`ringway migrate`", &|| watch(filled().ringway("migrate abc.toml abcd.toml"))),
        ("`ringway reshard`", &|| {
            let mut site = filled();
            site.add_proxy("abc.toml --threads 1");
            watch(site.reshard("abcd.toml"))
        }),
    ];
    let rounds = [(); ROUNDS].map(|()| contenders.map(|(_, run)| run()));
    let per_key =
        |at: usize| median(rounds.iter().map(|it| it[at].seconds / it[at].moved).collect());
    header(&["100,000 values of 16 kB", "Moved a second", "Ratio"]);
    for (at, (name, _)) in contenders.iter().enumerate() {
        let rate = format!("{:.0} MB", value.len() as f64 / per_key(at) / 1e6);
        row(&[name, &rate, &speedup(per_key(at), per_key(0))]);
    }
}

pub fn scale() {
    header(&["Servers", "Keys", "Time", "For each key moved", "Peak memory"]);
    for protocol in ["redis", "memcached"] {
        for count in [1_000_000, 10_000_000] {
            let Run { moved, seconds, memory, .. } = migrate(protocol, &Keys::new(count));
            row(&[
                &protocol,
                &count,
                &format!("{seconds:.1} s"),
                &format!("{:.1} µs", seconds * 1e6 / moved),
                &memory,
            ]);
        }
    }
}

fn migrate(protocol: &str, keys: &Keys) -> Run {
    let (addresses, servers) = four_servers(protocol);
    let [old, new] = [3, 4].map(|nodes| {
        let (topology, path) = (
            pool(protocol, addresses[..nodes].to_vec()).build().unwrap(),
            servers[nodes - 1].path("pool.toml"),
        );
        std::fs::write(&path, topology.to_string()).unwrap();
        (topology, path)
    });
    fill(&old.0, keys);

    let mut command = ringway();
    command.arg("migrate").args([old.1, new.1]);
    watch(command)
}

/// Runs a command that moves keys.
pub fn watch(mut command: Command) -> Run {
    let start = Instant::now();
    command.args(["--yes", "--json"]).stdout(Stdio::piped()).stderr(Stdio::piped());
    let (child, mut memory) = (command.spawn().unwrap(), String::new());
    while let Some(peak) = peak_memory_of(child.id()) {
        memory = peak;
        std::thread::sleep(Duration::from_millis(10));
    }
    let output = child.wait_with_output().unwrap();
    assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
    let seconds = start.elapsed().as_secs_f64();
    let report: serde_json::Value = serde_json::from_slice(&output.stdout).unwrap();
    let pause_ms = report["pause_ms"].as_f64().unwrap_or(0.0);
    Run { moved: report["moved_keys"].as_f64().unwrap(), seconds, pause_ms, memory }
}

/// Three masters that hold the keys, and a fourth that has no slots yet.
pub fn grown_cluster(keys: &Keys) -> Cluster {
    let mut cluster = Cluster::start(3);
    fill(
        &pool("redis", [cluster.nodes[0].address()]).scheme(Scheme::REDIS_CLUSTER).build().unwrap(),
        keys,
    );
    cluster.grow();
    cluster
}

pub fn rebalance(cluster: &Cluster, flags: &[&str]) -> Run {
    let start = Instant::now();
    assert!(
        cluster
            .cli("rebalance")
            .arg("--cluster-use-empty-masters")
            .args(flags)
            .status()
            .unwrap()
            .success()
    );
    Run {
        seconds: start.elapsed().as_secs_f64(),
        moved: cluster.nodes[3].ask("DBSIZE"),
        ..Run::default()
    }
}

/// The keys to move are known beforehand, and nothing is checked.
fn raw(keys: &Keys, value: &[u8]) -> Run {
    let servers = [(); 4].map(|()| Redis::start());
    let [old, new] = [3, 4].map(|nodes| {
        Placement::new(&pool("redis", servers[..nodes].iter().map(Redis::address)).build().unwrap())
            .unwrap()
    });
    fill_with(old.topology(), keys, value);
    let moving: Vec<_> = keys.iter().filter(|key| new.locate(key).unwrap().name() == "d").collect();
    let lists = ["a", "b", "c"].map(|name| {
        moving.iter().filter(|key| old.locate(key).unwrap().name() == name).collect::<Vec<_>>()
    });
    let (start, port) = (Instant::now(), servers[3].port);
    std::thread::scope(|scope| {
        for (mut source, list) in servers.iter().map(Redis::connect).zip(&lists) {
            scope.spawn(move || {
                for batch in list.chunks(1000) {
                    redis::cmd("MIGRATE")
                        .arg(("127.0.0.1", port, "", 0, 10_000, "KEYS"))
                        .arg(batch)
                        .exec(&mut source)
                        .unwrap();
                }
            });
        }
    });
    Run {
        seconds: start.elapsed().as_secs_f64(),
        moved: servers[3].ask("DBSIZE"),
        ..Run::default()
    }
}
