//! `ringway reshard` beside the atomic slot migration of Redis 8.4 and later.

use std::process::Command;
use std::time::{Duration, Instant};

use ringway_testkit::{Cluster, Traffic};

use crate::measure::{header, median, row, speedup};
use crate::migrate::{Run, grown_cluster, watch};
use crate::reshard::{Move, PATIENCE, site, under};
use crate::workload::Keys;

const ROUNDS: usize = 3;
const SLOTS: u16 = 16_384;

pub fn speed() {
    // The servers are chosen by the environment, so this section runs in a process of its own.
    if let Some(folder) = std::env::var_os("REDIS_8") {
        let mut own = Command::new(std::env::current_exe().unwrap());
        own.arg("reshard-slot-migration").env_remove("REDIS_8").env("RINGWAY_TOOLS", folder);
        let table = String::from_utf8(own.output().unwrap().stdout).unwrap();
        let (_, table) = table.split_once('\n').filter(|it| it.1.contains('|')).expect("it failed");
        return println!("{}", table.trim_end());
    }
    let keys = Keys::new(1_000_000);
    header(&[
        "Redis 8.8",
        "`CLUSTER MIGRATION`, keys a second",
        "`reshard`",
        "Ratio",
        "The peer's worst stall",
        "`reshard`'s",
        "Ratio",
    ]);
    for (name, has_traffic) in [("Idle", false), ("Under traffic", true)] {
        let timed = |traffic: Option<Traffic>, run: &dyn Fn() -> Run| match traffic {
            Some(traffic) => under(traffic, run),
            None => Move { run: run(), stall_ms: 0.0 },
        };
        let rounds = [(); ROUNDS].map(|()| {
            let cluster = grown_cluster(&keys);
            let start = || Traffic::start("redis", &[cluster.nodes[0].port], PATIENCE);
            let peer = timed(has_traffic.then(start), &|| import_a_quarter(&cluster));
            drop(cluster);
            let site = site("redis", None, &keys);
            let traffic = has_traffic.then(|| site.traffic(PATIENCE));
            [peer, timed(traffic, &|| watch(site.reshard("abcd.toml")))]
        });
        let of = |figure: fn(&Move) -> f64| {
            [0, 1].map(|at| median(rounds.iter().map(|it| figure(&it[at])).collect()))
        };
        let ([peer, ours], stalls) = (of(|it| it.run.seconds / it.run.moved), of(|it| it.stall_ms));
        let if_timed = |cell: String| if has_traffic { cell } else { String::new() };
        row(&[
            &name,
            &format!("{:.0}", 1.0 / peer),
            &format!("{:.0}", 1.0 / ours),
            &speedup(ours, peer),
            &if_timed(format!("{:.1} ms", stalls[0])),
            &if_timed(format!("{:.1} ms", stalls[1])),
            &if_timed(format!("**{:.2}×**", stalls[1] / stalls[0])),
        ]);
    }
}

/// A server imports from one source at a time.
fn import_a_quarter(cluster: &Cluster) -> Run {
    let (start, importer) = (Instant::now(), &cluster.nodes[3]);
    for source in 0..3 {
        let first = source * (SLOTS / 3) + 2;
        let slots = format!("{first} {}", first + SLOTS / 12 - 1);
        let task: String = importer.ask(&format!("CLUSTER MIGRATION IMPORT {slots}"));
        let status = format!("CLUSTER MIGRATION STATUS ID {task}");
        while !format!("{:?}", importer.ask::<redis::Value>(&status)).contains("completed") {
            assert!(start.elapsed() < PATIENCE, "the import of {slots} has not ended");
            std::thread::sleep(Duration::from_millis(2));
        }
    }
    Run { seconds: start.elapsed().as_secs_f64(), moved: importer.ask("DBSIZE"), ..Run::default() }
}
