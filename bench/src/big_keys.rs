//! Moves of keys that are far too big to copy at once.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use ringway_testkit::Site;

use crate::command::ringway;
use crate::measure::{header, row};
use crate::migrate::{Run, watch};

const FIELDS: usize = 1_000_000;
const LONGEST_RUN: Duration = Duration::from_secs(120);

pub fn moved() {
    header(&[
        "A hash of a million fields",
        "Command",
        "Writes a second",
        "Time",
        "Pause",
        "Slowest request",
        "Copier's peak memory",
    ]);
    for (value_bytes, rate) in [(150, Some(1000)), (1000, Some(1000)), (1000, None)] {
        let mut site = Site::with(ringway().get_program(), "redis", &[&[], &[]]);
        let bytes = fill(site.ports[0], value_bytes);
        let (run, traffic) = match rate {
            Some(rate) => {
                site.add_proxy("a.toml --threads 1");
                let (run, traffic) = under_writes(&site, rate);
                (run, Some(traffic))
            }
            None => (watch(site.ringway("migrate a.toml b.toml")), None),
        };
        assert_eq!(redis::cmd("HLEN").arg("big").query(&mut connect(site.ports[1])), Ok(FIELDS));
        let if_live = |cell: fn(&Run, (f64, Duration)) -> String| {
            traffic.map(|traffic| cell(&run, traffic)).unwrap_or_default()
        };
        row(&[
            &format!("{} MB", bytes / 1_000_000),
            &if rate.is_some() { "`reshard`" } else { "`migrate`" },
            &if_live(|_, (rate, _)| format!("{rate:.0}")),
            &format!("{:.1} s", run.seconds),
            &if_live(|run, _| format!("{:.1} ms", run.pause_ms)),
            &if_live(|_, (_, worst)| format!("**{:.1} ms**", worst.as_secs_f64() * 1e3)),
            &format!("**{}**", run.memory),
        ]);
    }
}

fn connect(port: u16) -> redis::Connection {
    redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap()
}

/// Returns the key's size.
fn fill(port: u16, value_bytes: usize) -> u64 {
    let (mut server, value) = (connect(port), "v".repeat(value_bytes));
    for first in (0..FIELDS).step_by(1000) {
        let fields: Vec<_> = (first..first + 1000).map(|field| (field, &value)).collect();
        redis::cmd("HSET").arg("big").arg(fields).exec(&mut server).unwrap();
    }
    redis::cmd("MEMORY").arg(("USAGE", "big")).query(&mut server).unwrap()
}

/// Also returns the writes a second, and the slowest of them.
fn under_writes(site: &Site, rate: u32) -> (Run, (f64, Duration)) {
    let (is_over, mut proxy) = (AtomicBool::new(false), connect(site.proxies[0].port));
    std::thread::scope(|scope| {
        let writer = scope.spawn(|| {
            let (start, mut rng) = (Instant::now(), fastrand::Rng::with_seed(1));
            let (mut writes, mut worst) = (0, Duration::ZERO);
            while !is_over.load(Relaxed) && start.elapsed() < LONGEST_RUN {
                let sent = Instant::now();
                let field = rng.usize(..FIELDS);
                redis::cmd("HSET").arg(("big", field, writes)).exec(&mut proxy).unwrap();
                (writes, worst) = (writes + 1, worst.max(sent.elapsed()));
                let due = Duration::from_secs(writes) / rate;
                std::thread::sleep(due.saturating_sub(start.elapsed()));
            }
            (writes as f64 / start.elapsed().as_secs_f64(), worst)
        });
        let run = watch(site.reshard("b.toml"));
        is_over.store(true, Relaxed);
        (run, writer.join().unwrap())
    })
}
