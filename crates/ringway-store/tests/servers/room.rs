//! A move is a guest in the servers' memory.

use ringway_store::{Migration, Options, Step, Store};
use ringway_testkit::{Memcached, Redis, pool};

use crate::support::*;

fn leave_room(server: &Redis, bytes: i64, policy: &str) {
    server.ask::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
    server
        .ask::<()>(&format!("CONFIG SET maxmemory {}", info::<i64>(server, "used_memory") + bytes));
}

#[track_caller]
fn assert_untroubled(server: &Redis) {
    assert_eq!(info::<u64>(server, "evicted_keys"), 0);
    assert!(!server.ask::<String>("INFO errorstats").contains("OOM"));
}

#[test]
fn the_room_that_the_check_asks_for_is_enough_even_as_tables_double() {
    let ([from, to], [old, new]) = redis_pair(0);
    eval(&from, "for i = 1, 66000 do redis.call('SET', 'key:' .. i, 'ten  bytes', 'EX', 9000) end");
    leave_room(&to, 2 << 20, "allkeys-lru");
    let refusal =
        assert_fails(migrate(&old, &new, &Options::default()), &["too little room"]).to_string();
    let needed = refusal.split("needs about ").nth(1).unwrap().split(';').next().unwrap();
    leave_room(&to, needed.parse::<i64>().unwrap() + (300 << 10), "allkeys-lru");
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 66_000);
    assert_untroubled(&to);
}

#[test]
fn it_stops_before_the_room_runs_out_unless_it_is_a_cache_that_can_evict() {
    for policy in ["allkeys-random", "noeviction"] {
        let ([from, to], [old, new]) = redis_pair(5000);
        let padding = (0..4000).map(|number| (format!("padding:{number}"), [b'x'; 1000]));
        Store::open(&old).unwrap().set_many(padding, None).unwrap();
        to.ask::<()>(&format!("CONFIG SET maxmemory-policy {policy}"));
        let shrink =
            format!("CONFIG SET maxmemory {}", info::<u64>(&to, "used_memory") + 2_500_000);
        let outcome = migrate(&old, &new, &command_at(Step::Copying, 0, &to, &shrink));
        assert_fails(outcome, &["node \"z\"", "too little room", "No source key was deleted"]);
        assert_whole(&Store::open(&old).unwrap(), 5000);

        assert_untroubled(&to);
        let as_cache = migrate(&old, &new, &Options::default().cache(true));
        if policy == "noeviction" {
            assert_fails(as_cache, &["too little room"]);
            assert_untroubled(&to);
        } else {
            assert_eq!((as_cache.is_ok(), from.ask::<u64>("DBSIZE")), (true, 0));
        }
    }
}

#[test]
fn a_source_that_is_full_or_nearly_so_is_moved() {
    for (room, policy) in [
        (-100_000, "noeviction"),
        (-100_000, "volatile-lru"),
        (1_000_000, "allkeys-lru"),
        (700_000, "noeviction"),
    ] {
        let ([from, _to], [old, new]) = redis_pair(0);
        let mut rng = fastrand::Rng::with_seed(1);
        let mut noise = || std::iter::repeat_with(|| rng.u8(..)).take(20_000).collect::<Vec<_>>();
        Store::open(&old)
            .unwrap()
            .set_many(keys(500).into_iter().map(|key| (key, noise())), None)
            .unwrap();
        leave_room(&from, room, policy);
        assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 500, "{room} {policy}");
        assert_untroubled(&from);
    }
}

#[test]
fn a_source_that_would_evict_for_a_reply_is_refused() {
    let ([from, to], [old, new]) = redis_pair(100);
    Store::open(&old).unwrap().set("large", vec![b'x'; 2 << 20], None).unwrap();
    // The first is too little even for what the check's own commands take.
    for room in [400 << 10, 1 << 20] {
        leave_room(&from, room, "allkeys-lru");
        let refusal = Migration::prepare(&old, &new, &Options::default());
        assert_fails(refusal, &["node \"a\"", "too little room", "noeviction"]);
        assert_untroubled(&from);
    }
    assert_eq!(to.ask::<u64>("DBSIZE"), 0);
}

#[test]
fn an_eviction_is_no_success_on_whichever_node_and_however_late() {
    let servers: [Redis; 3] = redis_servers();
    let [old, new] =
        [1, 2].map(|it| pool("redis", [0, it].map(|it| servers[it].address())).build().unwrap());
    filled(&old, 1000);
    servers[0].ask::<()>("CONFIG SET maxmemory-policy volatile-random");
    servers[0].ask::<()>("SET __ringway__:victim v EX 999");
    let mut bystander = servers[0].connect();
    let evict = once_at(Step::Verifying, 0, move || {
        for limit in [1, 0] {
            redis::cmd("CONFIG")
                .arg("SET")
                .arg("maxmemory")
                .arg(limit)
                .exec(&mut bystander)
                .unwrap();
        }
    });
    assert_fails(
        migrate(&old, &new, &evict.already_there(Some(false))),
        &["node \"a\"", "evicted keys"],
    );
}

#[test]
fn memcached_has_room_only_in_chunks_of_the_right_size() {
    let (from, to) = (Memcached::start(), Memcached::with(&["-m", "8"]));
    let [old, new] = from_one_to_another("memcached", from.address(), to.address());
    let [source, destination] = [&old, &new].map(|topology| Store::open(topology).unwrap());
    // Every page is now that of one size, though nothing is stored.
    destination.set_many(keys(7000).iter().map(|key| (key, [b'x'; 1000])), None).unwrap();
    destination.delete_many(keys(7000)).unwrap();
    let evictions = to.stat("evictions");

    source.set_many(keys(4000).iter().map(|key| (key, [b'x'; 700])), None).unwrap();
    assert_fails(migrate(&old, &new, &Options::default()), &["too little room"]);
    source.set_many(keys(4000).iter().map(|key| (key, [b'x'; 1000])), None).unwrap();
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 4000);
    assert_eq!(to.stat("evictions"), evictions);
}
