//! What a failover costs a client of the proxy, beside one of redis-py's own Sentinel client.

use std::io::{BufRead, BufReader};
use std::process::{Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringway::Placement;
use ringway_testkit::{Sentinels, Site};

use crate::client::{Client, encoded};
use crate::command::ringway;
use crate::measure::{header, median, row};

const ROUNDS: usize = 5;
const SWITCHOVERS: usize = 20;
const LONGEST_RUN: Duration = Duration::from_secs(600);

type Failure = fn(&mut Sentinels);

fn start(nodes: &str, down_after: Duration) -> (Sentinels, Site) {
    let watch = Sentinels::start(nodes.len(), down_after);
    let mut site = Site::with(ringway().get_program(), "redis", &[]);
    std::fs::write(site.path("pool.toml"), watch.pool(nodes).build().unwrap().to_string()).unwrap();
    site.add_proxy("pool.toml --threads 1");
    (watch, site)
}

pub fn follow() {
    header(&[
        "Failure",
        "Client",
        "Announcement to first write",
        "At worst",
        "Writes acknowledged",
        "Lost",
        "At worst",
    ]);
    let failures: [(_, Failure, _); 2] = [
        ("The primary is killed", |watch| _ = watch.kill_primary(0), 6),
        ("A bare `SENTINEL FAILOVER`", |watch| watch.fail_over(0), 15),
    ];
    for (name, fail, seconds) in failures {
        let rounds = [(); ROUNDS].map(|()| write_through(fail, seconds));
        for (at, client) in ["The proxy's", "redis-py's `Sentinel`"].into_iter().enumerate() {
            let all = |figure: usize| Vec::from_iter(rounds.iter().map(|it| it[at][figure]));
            let worst = |figure| all(figure).into_iter().fold(0.0, f64::max);
            let [usual, slowest] = [median(all(0)), worst(0)].map(|it| format!("{it:.0} ms"));
            row(&[&name, &client, &usual, &slowest, &median(all(1)), &median(all(2)), &worst(2)]);
        }
    }
}

/// For each client, the three figures that `failover.py` prints.
fn write_through(fail: Failure, seconds: u32) -> Vec<Vec<f64>> {
    let (mut watch, site) = start("a", Duration::from_secs(2));
    let mut writers = Command::new(std::env::var_os("PYTHON").expect("scripts/bench sets PYTHON"));
    writers.arg(concat!(env!("CARGO_MANIFEST_DIR"), "/failover.py")).arg(seconds.to_string());
    writers
        .arg(site.proxies[0].port.to_string())
        .args(watch.sentinels.iter().map(|it| it.port.to_string()));
    let mut writers = writers.stdout(Stdio::piped()).spawn().unwrap();
    let mut lines = BufReader::new(writers.stdout.take().unwrap()).lines().map(Result::unwrap);
    assert_eq!(lines.next().as_deref(), Some("writing"));
    fail(&mut watch);
    let figures =
        lines.map(|line| line.split(' ').map(|it| it.parse().unwrap()).collect()).collect();
    assert!(writers.wait().unwrap().success());
    figures
}

pub fn switchover() {
    let (watch, site) = start("ab", Duration::from_secs(30));
    let placement = Placement::new(&watch.pool("ab").build().unwrap()).unwrap();
    let key_of = |node| {
        (0..).map(|it| format!("k{it}")).find(|it| placement.locate(it).unwrap().name() == node)
    };
    let switch = |_| {
        let is_over = AtomicBool::new(false);
        thread::scope(|scope| {
            let (port, is_over) = (site.proxies[0].port, &is_over);
            let writers = ["a", "b"]
                .map(|node| key_of(node).unwrap())
                .map(|key| scope.spawn(move || worst_wait(port, &key, is_over)));
            let output = site.ringway("switchover pool.toml a --yes").output().unwrap();
            is_over.store(true, Relaxed);
            assert!(output.status.success(), "{}", String::from_utf8_lossy(&output.stderr));
            writers.map(|it| it.join().unwrap())
        })
    };
    let rounds: Vec<_> = (0..SWITCHOVERS).map(switch).collect();
    header(&["A key of", "Longest wait in a switchover", "In the worst of 20"]);
    for (at, name) in ["The node that switches", "Another node"].into_iter().enumerate() {
        let waits: Vec<_> = rounds.iter().map(|it| it[at].as_secs_f64() * 1e3).collect();
        let worst = waits.iter().copied().fold(0.0, f64::max);
        row(&[&name, &format!("{:.1} ms", median(waits)), &format!("{worst:.1} ms")]);
    }
}

/// An error, or a count that is not the next, ends the benchmark.
fn worst_wait(port: u16, key: &str, is_over: &AtomicBool) -> Duration {
    let (mut client, request, start) =
        (Client::to(port), encoded(&format!("INCR {key}")), Instant::now());
    let (mut last, mut worst) = (None, Duration::ZERO);
    while !is_over.load(Relaxed) && start.elapsed() < LONGEST_RUN {
        let sent = Instant::now();
        client.send(&request);
        let count = client.number();
        assert!(last.replace(count).is_none_or(|last| count == last + 1));
        worst = worst.max(sent.elapsed());
        thread::sleep(Duration::from_millis(1));
    }
    worst
}
