//! What the proxy's metrics, hot keys and slow log cost, and how soon a hot key is found.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::process::Command;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use ringway::Placement;
use ringway_testkit::{Process, Site, free_port, http_get};
use serde_json::Value;

use crate::command::ringway;
use crate::load::{self, Batch};
use crate::measure::{header, median, row};
use crate::proxy;
use crate::proxy_memory::mib;
use crate::store::fill;
use crate::workload::Keys;

const ROUNDS: usize = 21;
const DISTINCT_KEYS: u64 = 100_000_000;
const HOT_KEY_RUNS: usize = 10;

struct Running {
    port: u16,
    admin: u16,
    process: Process,
}

fn start(site: &Site, mut command: Command) -> Running {
    let (port, admin) = (free_port(), free_port());
    std::fs::write(site.path("pool.toml"), site.topology("abc").to_string()).unwrap();
    command.arg("proxy").arg(site.path("pool.toml"));
    command.args(format!("--threads 1 --listen {port} --admin {admin}").split(' '));
    Running { port, admin, process: Process::start(admin, |_| command) }
}

/// Against the build that `RINGWAY_BASELINE` names. Without one, the ratio shows only the noise.
pub fn cost() {
    header(&["Protocol", "Depth", "CPU a request, in the other build", "In this one"]);
    let keys = Keys::new(100_000);
    for protocol in ["redis", "memcached"] {
        let site = Site::new(ringway().get_program(), protocol);
        fill(&site.topology("abc"), &keys);
        let other = std::env::var_os("RINGWAY_BASELINE").map_or_else(ringway, Command::new);
        let proxies = [other, ringway()].map(|command| start(&site, command));
        let placement = Placement::new(&site.topology("abc")).unwrap();
        for depth in [1, 16] {
            let loads = proxies
                .each_ref()
                .map(|it| proxy::clients(&placement, Some(it.port), &keys, depth));
            let cpu = |at: usize| proxy::round(&loads[at], Some(&proxies[at].process), depth).cpu;
            let rounds = [(); ROUNDS].map(|()| [0, 1].map(cpu));
            let before = median(rounds.iter().map(|it| it[0]).collect());
            let ratio = median(rounds.iter().map(|it| it[1] / it[0]).collect());
            row(&[
                &protocol,
                &depth,
                &format!("{:.2} µs", before * 1e6),
                &format!("**{ratio:.3}×**"),
            ]);
        }
    }
}

pub fn memory() {
    const BATCH: u64 = 2000;
    let site = Site::new(ringway().get_program(), "redis");
    let Running { port, admin, process } = start(&site, ringway());
    let (mut stream, before) =
        (TcpStream::connect(("127.0.0.1", port)).unwrap(), mib(&process, "VmRSS"));
    let (mut requests, mut replies) = (Vec::new(), b"$-1\r\n".repeat(BATCH as usize));
    for first in (0..DISTINCT_KEYS).step_by(BATCH as usize) {
        requests.clear();
        for key in first..first + BATCH {
            write!(requests, "*2\r\n$3\r\nGET\r\n$20\r\nuser:{key:015}\r\n").unwrap();
        }
        stream.write_all(&requests).unwrap();
        stream.read_exact(&mut replies).unwrap();
        if first.is_multiple_of(1_000_000) {
            assert_eq!(http_get(admin, "/overview", "").0, 200);
        }
    }
    header(&["Distinct keys, on one thread", "Resident before", "At its peak"]);
    row(&[&DISTINCT_KEYS, &before, &format!("**{}**", mib(&process, "VmHWM"))]);
}

pub fn hot_key() {
    let site = Site::new(ringway().get_program(), "redis");
    let Running { port, admin, process: _process } = start(&site, ringway());
    header(&["Depth", "In the top ten after", "At worst", "Its share after 3 s"]);
    for depth in [1, 16] {
        let (mut times, mut shares) = (Vec::new(), Vec::new());
        let loads = [false, true].map(|is_hot| clients(port, depth, is_hot));
        for _ in 0..HOT_KEY_RUNS {
            let start = Instant::now();
            load::run(&loads[0], move || start.elapsed() > Duration::from_secs(4));
            let (time, share) = watch(&loads[1], admin);
            times.push(time.unwrap_or(f64::INFINITY));
            shares.push(share * 100.0);
        }
        shares.sort_by(f64::total_cmp);
        let [usual, worst] = [median(times.clone()), times.into_iter().fold(0.0, f64::max)]
            .map(|it| format!("**{it:.1} s**"));
        let range = format!("**{:.2}% to {:.2}%**", shares[0], shares[HOT_KEY_RUNS - 1]);
        row(&[&depth, &usual, &worst, &range]);
    }
}

/// Fifty, which go through a million keys between them. With `is_hot`, one request in 100 is for another.
fn clients(port: u16, depth: usize, is_hot: bool) -> Vec<(u16, Arc<[Batch]>)> {
    let client = |number: usize| {
        let batch = |first: usize| {
            let mut batch = Batch::default();
            for at in first..first + depth {
                let key = if is_hot && (at + 2 * number).is_multiple_of(100) {
                    "hot".into()
                } else {
                    format!("user:{number}:{at}")
                };
                batch.push(&["GET", &key], "$-1\r\n");
            }
            batch
        };
        (port, (0..20_000).step_by(depth).map(batch).collect())
    };
    (0..50).map(client).collect()
}

/// When the key was first in the top ten, and its share at the end.
fn watch(clients: &[(u16, Arc<[Batch]>)], admin: u16) -> (Option<f64>, f64) {
    let (is_over, start) = (Arc::new(AtomicBool::new(false)), Instant::now());
    let share = || {
        let answer: Value = serde_json::from_str(&http_get(admin, "/overview", "").1).unwrap();
        let mut top_ten = answer["overview"]["hot_keys"].as_array()?.iter().take(10);
        top_ten.find(|it| it["key"] == "hot")?["share"].as_f64()
    };
    thread::scope(|scope| {
        let must_end = Arc::clone(&is_over);
        scope.spawn(move || {
            load::run(clients, move || must_end.load(Relaxed) || start.elapsed().as_secs() > 10)
        });
        let mut found_after = None;
        while start.elapsed() < Duration::from_secs(3) {
            thread::sleep(Duration::from_millis(100));
            found_after = found_after.or_else(|| share().map(|_| start.elapsed().as_secs_f64()));
        }
        let share = share().unwrap_or(0.0);
        is_over.store(true, Relaxed);
        (found_after, share)
    })
}
