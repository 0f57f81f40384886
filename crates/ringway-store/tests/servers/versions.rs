//! Moves between different releases.

use ringway_store::Options;
use ringway_testkit::{Memcached, Redis, build_key};

use crate::big_keys::{BIG, build_all, describe_all};
use crate::fidelity::store_every_type;
use crate::support::*;

fn start(version: &str) -> Redis {
    if version == "redis-7" { Redis::start() } else { Redis::of_version(version, &[]) }
}

#[test]
#[ignore = "needs other releases; run scripts/test-versions"]
fn a_key_is_as_idle_on_another_release() {
    for (older, newer) in [("redis-6", "redis-7"), ("redis-7", "redis-8"), ("redis-8", "valkey-9")]
    {
        let (from, to) = (start(older), start(newer));
        store_every_type(&from);
        eval(&from, "redis.replicate_commands() for _, key in ipairs(redis.call('KEYS', '*')) do
            redis.call('RESTORE', key, 0, redis.call('DUMP', key), 'REPLACE', 'IDLETIME', 86400) end");
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 12, "{older} to {newer}");
        for key in to.ask::<Vec<Vec<u8>>>("KEYS *") {
            let idle: u64 =
                redis::cmd("OBJECT").arg("IDLETIME").arg(&key).query(&mut to.connect()).unwrap();
            assert!(idle >= 86_400, "{older} to {newer}: {}", key.escape_ascii());
        }
    }
}

#[test]
#[ignore = "needs other releases; run scripts/test-versions"]
fn every_type_moves_between_any_two_releases_small_or_big() {
    let releases = ["redis-6", "redis-7", "redis-8", "valkey-9"];
    let pairs = releases.iter().flat_map(|from| releases.iter().map(move |to| (*from, *to)));
    for (source, destination) in pairs.filter(|(from, to)| from != to) {
        let (from, to) = (start(source), start(destination));
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        let described = |server| {
            let mut lines = describe_all(server).concat();
            let has_counters = ![source, destination].contains(&"redis-6");
            lines.retain(|line| has_counters || !line.starts_with("counters"));
            lines
        };
        for count in [40, BIG] {
            [&from, &to].iter().for_each(|server| server.ask::<()>("FLUSHALL"));
            build_all(&from, count);
            filled(&old, 500).set_many([("empty", "")], None).unwrap();
            from.ask::<()>("EXPIRE zset 500000");
            from.ask::<()>("XGROUP CREATE bare group $ MKSTREAM");
            if from.has("HEXPIRE") && to.has("HEXPIRE") {
                from.ask::<()>("HEXPIRE hash 700000 FIELDS 1 m3");
            }
            let before = described(&from);
            assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 508);
            assert_eq!(described(&to), before, "{source} to {destination}");
            assert_eq!(to.ask::<u64>("EXISTS empty bare"), 2);
            assert_eq!([&from, &to].map(|it| it.ask::<u64>("DBSIZE")), [0, 508]);
            assert_whole(&ringway_store::Store::open(&new).unwrap(), 500);
        }
    }
}

#[test]
#[ignore = "needs other releases; run scripts/test-versions"]
fn what_a_destination_cannot_hold_is_refused_by_key() {
    for (kind, count, command, cause) in [
        ("hash", 40, "HEXPIRE odd 9999 FIELDS 1 m3", "HPERSIST"),
        ("hash", BIG, "HEXPIRE odd 9999 FIELDS 1 m3", "HPERSIST"),
        ("stream", 40, "XADD odd IDMP producer 1 * f v", "idempotent"),
        ("stream", 40, "XCFGSET odd IDMP-MAXSIZE 5", "idempotent"),
        ("stream", 40, "XNACK odd g0 FAIL IDS 1 6-1", "XNACK"),
        ("list", 0, "ARSET odd 0 v", "only DUMP"),
    ] {
        let (from, to) = (start("redis-8"), start("redis-7"));
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        build_key(&mut from.connect(), "odd", kind, count);
        from.ask::<()>(command);
        let refusal = migrate(&old, &new, &Options::default());
        let refusal = assert_fails(refusal, &[cause, "No source key was deleted"]);
        assert_eq!(refusal.key(), Some(&b"odd"[..]));
        assert_eq!([&from, &to].map(|it| it.ask::<u64>("EXISTS odd")), [1, 0]);
    }
}

#[test]
#[ignore = "needs other releases; run scripts/test-versions"]
fn data_moves_to_the_newest_memcached_and_back() {
    let (older, newer) = (Memcached::start(), Memcached::of_version("debian-unstable", &[]));
    let [old, new] = from_one_to_another("memcached", older.address(), newer.address());
    filled(&old, 1000);
    for (from, to) in [(&old, &new), (&new, &old)] {
        assert_eq!(migrate(from, to, &Options::default()).unwrap(), 1000);
        assert_settled(to, 1000);
    }
}
