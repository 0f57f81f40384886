use std::panic::catch_unwind;

use super::at_scale;
use super::operator::{Failure, simulate};
use super::pool::Pool;
use super::setup::{Kind, Setup};
use ringway_reshard::{BROKEN, Rule};

const LONE_REDIS: Kind = Kind { is_lone: true, is_redis: true };
const LONE_MEMCACHED: Kind = Kind { is_lone: true, is_redis: false };
const MANY_REDIS: Kind = Kind { is_lone: false, is_redis: true };
const MANY_MEMCACHED: Kind = Kind { is_lone: false, is_redis: false };
const KINDS: [Kind; 4] = [LONE_REDIS, LONE_MEMCACHED, MANY_REDIS, MANY_MEMCACHED];

/// For each kind of pool, unless `RINGWAY_SEEDS` asks for more.
const SEEDS: u64 = 2500;

fn run(kind: Kind, seed: u64, keeps_trace: bool) -> (Result<(), Failure>, Vec<String>) {
    simulate(seed, keeps_trace, move || Setup::draw(kind), Pool::operate)
}

fn setting(name: &str) -> Option<u64> {
    std::env::var(name).ok().map(|it| it.parse().unwrap_or_else(|_| panic!("{name} is no number")))
}

fn check_seeds(kind: Kind) {
    if let Some(seed) = setting("RINGWAY_SEED") {
        let (verdict, trace) = run(kind, seed, true);
        println!("{}", trace.join("\n"));
        return assert_eq!(verdict, Ok(()));
    }
    for seed in 0..setting("RINGWAY_SEEDS").unwrap_or(SEEDS) {
        let verdict = catch_unwind(|| run(kind, seed, false).0).ok();
        assert_eq!(verdict, Some(Ok(())), "replay this test with RINGWAY_SEED={seed}");
    }
}

#[test]
fn a_lone_proxy_on_redis_loses_nothing() {
    check_seeds(LONE_REDIS);
}

#[test]
fn a_lone_proxy_on_memcached_loses_nothing() {
    check_seeds(LONE_MEMCACHED);
}

#[test]
fn many_proxies_on_redis_lose_nothing() {
    check_seeds(MANY_REDIS);
}

#[test]
fn many_proxies_on_memcached_lose_nothing() {
    check_seeds(MANY_MEMCACHED);
}

#[test]
fn a_seed_always_gives_the_same_run() {
    for kind in KINDS {
        for seed in 0..10 {
            assert_eq!(run(kind, seed, true), run(kind, seed, true), "{kind:?}, seed {seed}");
        }
        assert_ne!(run(kind, 0, true), run(kind, 1, true));
    }
}

/// Only wrong data counts, not a move that gets stuck. The seeds are those that pass unbroken.
#[test]
fn breaking_any_rule_is_caught() {
    let is_caught = |&rule: &Rule| {
        BROKEN.set(Some(rule));
        let mut runs = (0..SEEDS).flat_map(|seed| KINDS.map(|kind| (kind, seed)));
        let caught = runs.find_map(|(kind, seed)| match run(kind, seed, false).0 {
            Err(Failure::Wrong(words)) => Some(format!("seed {seed} of {kind:?}: {words}")),
            _ => None,
        });
        BROKEN.set(None);
        caught.inspect(|words| println!("{rule:?}: {words}")).is_some()
    };
    let missed: Vec<_> = Rule::ALL.iter().filter(|rule| !is_caught(rule)).collect();
    assert!(missed.is_empty(), "no seed shows the need for {missed:?}");
}

#[test]
fn confirmations_write_nothing_to_the_registry() {
    for proxies in [1, 30, 1000] {
        let figures = at_scale(proxies);
        println!("{proxies} proxies: {figures:?}");
        // Claim, hold, commit and finish.
        assert_eq!((figures.transactions, figures.lost_transactions), (4, 0));
        assert_eq!(figures.watch_events, 4 * proxies as u64);
    }
}
