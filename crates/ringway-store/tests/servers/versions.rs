//! Moves between different releases.

use ringway_store::{Migration, Options};
use ringway_testkit::{Memcached, Redis};

use crate::fidelity::store_every_type;
use crate::support::*;

fn start(version: &str) -> Redis {
    if version == "redis-7" { Redis::start() } else { Redis::of_version(version, &[]) }
}

#[test]
#[ignore = "needs other releases; run scripts/test-versions"]
fn a_later_release_takes_every_type_and_the_key_that_the_check_tried_is_still_idle() {
    for (older, newer) in [("redis-6", "redis-7"), ("redis-7", "redis-8"), ("redis-7", "valkey-9")]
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
fn releases_that_reject_each_others_dumps_are_named_with_one_that_would_do() {
    for (source, destination, advice) in [
        ("redis-8", "valkey-9", ["is Valkey 9.", "or a later Redis"]),
        ("valkey-9", "redis-8", ["is Redis 8.", "or a later Valkey"]),
        ("redis-8", "redis-7", ["give it Redis 8.", "or a later Redis"]),
    ] {
        let (from, to) = (start(source), start(destination));
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        filled(&old, 10);
        let refusal = assert_fails(Migration::prepare(&old, &new, &Options::default()), &advice);
        assert_eq!((refusal.node(), to.ask::<u64>("DBSIZE")), (Some("z"), 0));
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
