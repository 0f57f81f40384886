use std::panic::catch_unwind;
use std::rc::Rc;

use super::at_scale;
use super::operator::{Failure, simulate};
use super::pool::Pool;
use super::setup::{Kind, Setup};
use super::workloads::Role;
use ringway_reshard::{BROKEN, Rule};

const LONE_REDIS: Kind = Kind {
    is_lone: true,
    is_redis: true,
    has_borrowers: false,
    has_sentinels: false,
    has_big_keys: false,
};
const LONE_MEMCACHED: Kind = Kind { is_redis: false, ..LONE_REDIS };
const MANY_REDIS: Kind = Kind { is_lone: false, ..LONE_REDIS };
const MANY_MEMCACHED: Kind = Kind { is_redis: false, ..MANY_REDIS };
const LONE_BORROWERS: Kind = Kind { has_borrowers: true, ..LONE_REDIS };
const MANY_BORROWERS: Kind = Kind { has_borrowers: true, ..MANY_REDIS };
const LONE_SENTINELS: Kind = Kind { has_sentinels: true, ..LONE_REDIS };
const MANY_SENTINELS: Kind = Kind { has_sentinels: true, ..MANY_REDIS };
const LONE_BIG_KEYS: Kind = Kind { has_big_keys: true, ..LONE_REDIS };
const MANY_BIG_KEYS: Kind = Kind { has_big_keys: true, ..MANY_REDIS };
const KINDS: [Kind; 10] = [
    LONE_REDIS,
    LONE_MEMCACHED,
    MANY_REDIS,
    MANY_MEMCACHED,
    LONE_BORROWERS,
    MANY_BORROWERS,
    LONE_SENTINELS,
    MANY_SENTINELS,
    LONE_BIG_KEYS,
    MANY_BIG_KEYS,
];

/// For each kind of pool, unless `RINGWAY_SEEDS` asks for more.
const SEEDS: u64 = 2500;
/// With borrowers, failovers or big keys, each takes several times as long.
const SLOW_SEEDS: u64 = 500;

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
    let is_slow = kind.has_borrowers || kind.has_sentinels || kind.has_big_keys;
    let usual = if is_slow { SLOW_SEEDS } else { SEEDS };
    for seed in 0..setting("RINGWAY_SEEDS").unwrap_or(usual) {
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
fn a_lone_proxy_keeps_waits_watches_and_subscriptions() {
    check_seeds(LONE_BORROWERS);
}

#[test]
fn many_proxies_keep_waits_watches_and_subscriptions() {
    check_seeds(MANY_BORROWERS);
}

#[test]
fn a_lone_proxy_loses_no_more_than_a_failover_does() {
    check_seeds(LONE_SENTINELS);
}

#[test]
fn many_proxies_lose_no_more_than_a_failover_does() {
    check_seeds(MANY_SENTINELS);
}

#[test]
fn a_lone_proxy_loses_no_member_of_a_big_key() {
    check_seeds(LONE_BIG_KEYS);
}

#[test]
fn many_proxies_lose_no_member_of_a_big_key() {
    check_seeds(MANY_BIG_KEYS);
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

/// The kind of client that a rule protects, unless it protects plain requests. Those must show its
/// need themselves: a subscriber that misses the seal says nothing of the need to check the servers.
fn protected_role(rule: Rule) -> Option<Role> {
    use Rule::*;
    match rule {
        DrainBlockedCommands | KeepReplyThatBeatsUnblock | AwaitUnblockBeforeLending => {
            Some(Role::Worker)
        }
        ResolveLastIdBeforeBlocking => Some(Role::StreamReader),
        FailWatchOfMovedKeys | FailWatchOfBrokenConnection => Some(Role::Watcher),
        ListenBeforePublishing
        | HoldPublishes
        | DrainOldHomeFirst
        | DrainLeavingNodes
        | CloseSubscriberThatMayMiss
        | FilterEventsByOwner
        | SwitchFilterAtSeal => Some(Role::Subscriber),
        _ => None,
    }
}

/// Only wrong data counts, not a move that gets stuck.
fn catch(rule: Rule, kind: Kind, seed: u64) -> Option<String> {
    let script = async move |pool: &Rc<Pool>| {
        let may_show = protected_role(rule).is_none_or(|role| pool.setup.roles.contains(&role));
        if may_show { pool.operate().await } else { Ok(()) }
    };
    BROKEN.set(Some(rule));
    let (verdict, _) = simulate(seed, false, move || Setup::draw(kind), script);
    BROKEN.set(None);
    let Err(Failure::Wrong(words)) = verdict else { return None };
    assert_eq!(run(kind, seed, false).0, Ok(()), "seed {seed} of {kind:?} fails unbroken too");
    Some(format!("seed {seed} of {kind:?}: {words}"))
}

fn break_rules(has_borrowers: bool) {
    let kinds: Vec<_> = KINDS.into_iter().filter(|it| it.has_borrowers == has_borrowers).collect();
    let is_caught = |&rule: &Rule| {
        use Rule::*;
        let needs_failovers =
            matches!(rule, DistrustDeposedPrimary | ComparePrimaries | AwaitReplicasAfterDeleting);
        let needs_big_keys = matches!(
            rule,
            CatchUpByMember | RecopySpoiledKeys | DistrustScripts | DistrustUnexplainedReports
        );
        let needs = (needs_failovers, needs_big_keys);
        let kinds = kinds.iter().filter(|it| (it.has_sentinels, it.has_big_keys) == needs);
        let mut runs = (0..SEEDS).flat_map(|seed| kinds.clone().map(move |&kind| (kind, seed)));
        let caught = runs.find_map(|(kind, seed)| catch(rule, kind, seed));
        caught.inspect(|words| println!("{rule:?}: {words}")).is_some()
    };
    let rules = Rule::ALL.iter().filter(|&&rule| protected_role(rule).is_some() == has_borrowers);
    let missed: Vec<_> = std::thread::scope(|scope| {
        let hunts: Vec<_> = rules.map(|rule| (rule, scope.spawn(|| is_caught(rule)))).collect();
        hunts
            .into_iter()
            .filter_map(|(rule, hunt)| (!hunt.join().unwrap()).then_some(rule))
            .collect()
    });
    assert!(missed.is_empty(), "no seed shows the need for {missed:?}");
}

#[test]
fn breaking_any_rule_is_caught_by_plain_requests() {
    break_rules(false);
}

#[test]
fn breaking_any_rule_is_caught_by_borrowers() {
    break_rules(true);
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
