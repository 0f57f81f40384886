//! How much of a source's memory `ringway reshard` takes, from three Redis servers to four.

use std::time::Duration;

use redis::{Connection, InfoDict, cmd};
use ringway_store::Store;
use ringway_testkit::{Process, Site, eventually};

use crate::attempt::{Outcome, attempt, median_of, repeated, verdict};
use crate::command::ringway;
use crate::load::VALUE;
use crate::measure::{header, row};
use crate::workload::Keys;
use crate::writer::Writer;

const KEYS: usize = 1_000_000;
const LARGE_KEYS: usize = 4_000;
const FREEZE: Duration = Duration::from_secs(5);
const WRITES_A_SECOND: u64 = 50_000;
const MIB: f64 = (1 << 20) as f64;

struct Trial {
    outcome: Outcome,
    /// In bytes, on the source that had the most.
    extra: f64,
    writes_a_second: f64,
}

pub fn extra() {
    header(&[
        "Keys",
        "Bytes a value",
        "Copier",
        "Writes a second to one source",
        "Outcome",
        "Extra memory",
    ]);
    for (count, length, freezes) in
        [(KEYS, VALUE.len(), false), (LARGE_KEYS, 100_000, false), (KEYS, VALUE.len(), true)]
    {
        let keys = Keys::new(count);
        let trials = repeated(|| trial(&keys, length, freezes), |it| it.outcome.is_err());
        row(&[
            &count,
            &length,
            &if freezes { format!("frozen for {} s", FREEZE.as_secs()) } else { "running".into() },
            &format!("{:.0}", median_of(&trials, |it| it.writes_a_second)),
            &verdict(trials.iter().map(|it| &it.outcome)),
            &format!("**{:.2} MiB**", median_of(&trials, |it| it.extra) / MIB),
        ]);
    }
}

fn trial(keys: &Keys, length: usize, freezes: bool) -> Trial {
    let mut site = filled_site(keys, length);
    site.add_proxy("abc.toml --threads 1");
    let mut servers: Vec<_> = site.ports.iter().map(|port| connect(*port).unwrap()).collect();
    let (sources, destination) = servers.split_at_mut(3);
    let writer = freezes.then(|| {
        Writer::start(site.proxies[0].port, keys, &site.topology("abc"), "a", WRITES_A_SECOND)
    });
    let levels: Vec<_> = sources.iter_mut().map(|it| memory(it, "used_memory")).collect();

    // A quarter of the keys move, so this is a third of the way.
    let (mid_copy, mut must_freeze) = (keys.iter().len() / 12, freezes);
    let freeze = |copier: &Process| {
        if must_freeze && cmd("DBSIZE").query::<usize>(&mut destination[0]).unwrap() > mid_copy {
            copier.signal("STOP");
            std::thread::sleep(FREEZE);
            copier.signal("CONT");
            must_freeze = false;
        }
    };
    let outcome = attempt(site.reshard("abcd.toml"), freeze);
    let (writes_a_second, written) = writer.map_or((0.0, Ok(())), Writer::finish);
    let frozen = if must_freeze { Err("it ended before the freeze".to_owned()) } else { Ok(()) };
    let extras =
        sources.iter_mut().zip(levels).map(|(it, level)| memory(it, "used_memory_peak") - level);
    Trial {
        outcome: outcome.and_then(|run| written.and(frozen).map(|()| run)),
        extra: extras.fold(0.0, f64::max),
        writes_a_second,
    }
}

/// Redis notes its peak after every command, which no sampling can match, but only a restart resets
/// it. So the sources load their keys from a snapshot, and the peak of filling them is forgotten.
fn filled_site(keys: &Keys, length: usize) -> Site {
    let mut site = Site::new(ringway().get_program(), "redis");
    let (store, mut value) = (Store::open(&site.topology("abc")).unwrap(), vec![0; length]);
    fastrand::Rng::with_seed(1).fill(&mut value);
    for batch in keys.iter().collect::<Vec<_>>().chunks(1_000_000 / length) {
        store.set_many(batch.iter().map(|key| (key, &value)), None).unwrap();
    }
    for (server, &port) in site.servers.iter_mut().zip(&site.ports).take(3) {
        cmd("SAVE").exec(&mut connect(port).unwrap()).unwrap();
        server.restart(port);
        eventually(|| connect(port).and_then(|mut it| cmd("DBSIZE").exec(&mut it)).is_ok());
    }
    site
}

fn connect(port: u16) -> redis::RedisResult<Connection> {
    redis::Client::open(("127.0.0.1", port))?.get_connection()
}

fn memory(server: &mut Connection, field: &str) -> f64 {
    cmd("INFO").arg("memory").query::<InfoDict>(server).unwrap().get(field).unwrap()
}
