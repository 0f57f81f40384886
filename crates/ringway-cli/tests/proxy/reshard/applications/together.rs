//! All the applications share one Redis with a cache. It grows to three nodes as `ringway advise`
//! says, and shrinks again.

use super::cache::{self, Cache};
use super::program::Program;
use super::{assert_no_request_failed, relayed_site, reshard_with_rounds};
use crate::reshard::support::*;

const APPLICATIONS: [&str; 7] = [
    "with_bullmq.js",
    "with_celery.py",
    "with_django_redis.py",
    "with_dramatiq.py",
    "with_rq.py",
    "with_socket_io.js",
    "with_watch.py",
];

#[test]
fn one_redis_grows_to_three_and_back_under_every_application() {
    let (site, relays) = relayed_site();
    let cache = Cache::start(site.proxies[0].port);
    let mut programs = APPLICATIONS.map(|file| Program::start(file, site.proxies[0].port));
    Program::await_rounds(&mut programs);

    let [b, c] = [&site.addresses[1], &site.addresses[2]];
    let advise = format!("advise a.toml --add b={b} --add c={c} --seconds 3 --write three.toml");
    succeeded(site.ringway(&advise).output());
    println!("{}", std::fs::read_to_string(site.path("three.toml")).unwrap());

    reshard_with_rounds(&site, &relays[0], "three.toml", &mut programs);
    Program::await_rounds(&mut programs);
    assert_no_strays(&site, "three.toml");
    let held = cached_keys(&site);
    assert_eq!(held.iter().sum::<usize>(), cache::KEYS);
    // Node `a` has a smaller weight, since it also holds the others' keys.
    assert!(held.iter().all(|&keys| keys.abs_diff(cache::KEYS / 3) < cache::KEYS / 12), "{held:?}");

    reshard_with_rounds(&site, &relays[1], "a.toml", &mut programs);
    Program::await_rounds(&mut programs);
    assert_no_strays(&site, "a.toml");
    for &port in &site.ports[1..] {
        assert!(!Wire::to(port).ask("INFO keyspace").contains("keys="));
    }

    Program::finish_all(programs);
    cache.finish();
    assert_no_request_failed(&site);
}

#[track_caller]
fn assert_no_strays(site: &Site, file: &str) {
    let audit = succeeded(site.ringway(&format!("audit {file} --json")).output());
    assert_eq!(serde_json::from_str::<Value>(&audit).unwrap()["strays"], 0);
}

/// How many of the cache's keys each server holds.
fn cached_keys(site: &Site) -> Vec<usize> {
    let keys: Vec<_> = (0..cache::KEYS).map(cache::key).collect();
    let exists = format!("EXISTS {}", keys.join(" "));
    site.ports.iter().map(|&port| Wire::to(port).ask(&exists)[1..].parse().unwrap()).collect()
}
