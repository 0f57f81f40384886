//! What arrives is what was there.

use std::time::Duration;

use redis::Value;
use ringway::Scheme;
use ringway_store::{OnConflict, Options, Store};
use ringway_testkit::{Memcached, Redis, pool};

use crate::support::*;

pub fn store_every_type(server: &Redis) {
    let many: String = (0..1500).map(|number| format!(" {number} m{number}")).collect();
    for command in [
        "SET string text",
        "RPUSH list a b a",
        "SADD set 1 2 3",
        "HSET hash f v g w",
        "ZADD zset 0.1 a inf b",
        "XADD stream 1-1 f v",
        "XGROUP CREATE stream group 0",
        "XREADGROUP GROUP group reader STREAMS stream >",
        "PFADD log a b",
    ] {
        server.ask::<()>(command);
    }
    for command in ["RPUSH long-list", "SADD long-set", "HSET long-hash", "ZADD long-zset"] {
        server.ask::<()>(&format!("{command}{many}"));
    }
    redis::cmd("SET")
        .arg(b"\xff\0 \r\n*")
        .arg(b"\0\xfe")
        .arg("EX")
        .arg(500)
        .exec(&mut server.connect())
        .unwrap();
}

#[test]
fn every_redis_type_binary_keys_and_functions_arrive() {
    let (from, to) = (Redis::with_debug(), Redis::with_debug());
    store_every_type(&from);
    let is_loaded = redis::cmd("FUNCTION")
        .arg(&["LOAD", "#!lua name=lib\nredis.register_function('seven', function() return 7 end)"])
        .exec(&mut from.connect())
        .is_ok();
    let digest: String = from.ask("DEBUG DIGEST");
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 12);
    assert_eq!((to.ask::<String>("DEBUG DIGEST"), from.ask::<u64>("DBSIZE")), (digest, 0));
    assert_eq!(to.ask::<Vec<Value>>("XPENDING stream group")[0], Value::Int(1));
    assert_eq!(to.has("FCALL").then(|| to.ask::<u64>("FCALL seven 0")), is_loaded.then_some(7));
}

#[test]
fn an_equal_value_is_no_conflict_however_it_is_serialized_and_a_different_one_is() {
    let from = Redis::start();
    let to = Redis::with(&[
        "--hash-max-ziplist-entries",
        "0",
        "--zset-max-ziplist-entries",
        "0",
        "--set-max-intset-entries",
        "0",
        "--list-max-ziplist-size",
        "2",
    ]);
    [&from, &to].into_iter().for_each(store_every_type);
    assert_ne!(from.ask::<Value>("DUMP hash"), to.ask::<Value>("DUMP hash"));
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    let options = Options::default().copy_only(true).ignore_writers(true);
    assert_eq!(migrate(&old, &new, &options).unwrap(), 12);
    for change in [
        "APPEND string s",
        "LSET long-list 2500 x",
        "SADD long-set x",
        "HSET long-hash 7 x",
        "ZINCRBY long-zset 1 m7",
        "XADD stream 2-1 f v",
    ] {
        to.ask::<()>(change);
        assert_fails(
            migrate(&old, &new, &options),
            &[&format!("different value for \"{}\"", change.split(' ').nth(1).unwrap())],
        );
        migrate(&old, &new, &options.clone().on_conflict(OnConflict::KeepSource)).unwrap();
    }
    assert_eq!(from.ask::<u64>("DBSIZE"), 12);
}

#[test]
fn a_conflict_stops_the_move_until_a_winner_is_named() {
    for servers in Servers::networked() {
        let [old, new] = from_one_to_another(
            servers.protocol,
            servers.addresses[0].clone(),
            servers.addresses[1].clone(),
        );
        let [source, destination] = [&old, &new].map(|topology| Store::open(topology).unwrap());
        for (winner, expected) in
            [(OnConflict::KeepSource, "source"), (OnConflict::KeepDestination, "destination")]
        {
            source.set("k", "source", None).unwrap();
            destination.set("k", "destination", None).unwrap();
            let error = assert_fails(
                migrate(&old, &new, &Options::default()),
                &["\"k\"", "No source key was deleted"],
            );
            assert_eq!(
                (error.kind(), source.get("k").unwrap()),
                (ringway_store::ErrorKind::Conflict, Some("source".into()))
            );
            assert_eq!(migrate(&old, &new, &Options::default().on_conflict(winner)).unwrap(), 1);
            assert_eq!(
                [&source, &destination].map(|store| store.get("k").unwrap()),
                [None, Some(expected.into())]
            );
        }
    }
}

#[test]
fn memcached_flags_and_expiries_of_any_length_are_kept() {
    const FORTY_DAYS: u64 = 40 * 86_400;
    let (from, to) = (Memcached::start(), Memcached::start());
    from.ask(&format!(
        "ms long 1 F4294967295 T{}\nx\nms short 1 F7 T60\ny\nms lasting 0 F1 T0\n",
        from.stat("time") + FORTY_DAYS
    ));
    let [old, new] = from_one_to_another("memcached", from.address(), to.address());
    Store::open(&old)
        .unwrap()
        .set_many(
            [(&b"a b\n\xff"[..], "z"), (b"100%41", "z")],
            Some(Duration::from_secs(FORTY_DAYS)),
        )
        .unwrap();
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 5);
    assert_eq!(
        to.ask("mg long v f\nmg short v f\nmg lasting s f t"),
        "VA 1 f4294967295\nx\nVA 1 f7\ny\nHD s0 f1 t-1\n"
    );
    for (key, expected) in [("long", FORTY_DAYS), ("short", 60), ("100%41", FORTY_DAYS)] {
        let ttl: u64 =
            to.ask(&format!("mg {key} t")).trim().strip_prefix("HD t").unwrap().parse().unwrap();
        assert!(ttl.abs_diff(expected) < 30, "{key}: {ttl}");
    }
    assert_eq!(Store::open(&new).unwrap().get(b"a b\n\xff").unwrap(), Some(b"z".to_vec()));
}

#[test]
fn data_moves_between_any_two_schemes() {
    for servers in Servers::networked() {
        let mut old = servers.topology(3);
        filled(&old, 500);
        for (scheme, nodes) in Scheme::all().zip([4, 2, 3].into_iter().cycle()) {
            let new = pool(servers.protocol, servers.addresses[..nodes].to_vec())
                .scheme(scheme)
                .build()
                .unwrap();
            assert_eq!(
                migrate(&old, &new, &Options::default().ignore_writers(true)).unwrap(),
                moving(&old, &new, 500),
                "{scheme}"
            );
            assert_settled(&new, 500);
            old = new;
        }
    }
}

#[test]
fn a_node_that_is_renamed_but_stays_on_its_server_loses_nothing() {
    for servers in Servers::networked() {
        let address = &servers.addresses[0];
        // Another spelling of the address, so that only the server can say that it is the same.
        let [old, new] = from_one_to_another(
            servers.protocol,
            address.clone(),
            address.replace("127.0.0.1", "localhost"),
        );
        filled(&old, 100);
        assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 0);
        assert_settled(&new, 100);
    }
}

#[test]
fn another_pools_keys_are_left_alone() {
    let [from, to] = redis_servers();
    from.ask::<()>("MSET a*[:1 x aa[:1 y other z");
    let [old, new] = from_one_to_another("redis", from.address(), to.address())
        .map(|topology| format!("key_prefix = 'a*[:'\n{topology}").parse().unwrap());
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 1);
    assert_eq!(
        (to.ask::<Vec<String>>("KEYS *"), from.ask::<u64>("DBSIZE")),
        (vec!["a*[:1".to_owned()], 2)
    );
}

#[test]
fn idle_time_and_frequency_are_kept() {
    for (policy, option, value) in
        [("allkeys-lru", "IDLETIME", 86_400), ("allkeys-lfu", "FREQ", 200)]
    {
        let [from, to] = [(); 2].map(|()| Redis::with(&["--maxmemory-policy", policy]));
        eval(&from, &format!(
            "redis.call('SET', 'k', 'v') local payload = redis.call('DUMP', 'k') redis.call('DEL', 'k')
             for i = 1, 50 do redis.call('RESTORE', 'k' .. i, i % 2 * 900000, payload, '{option}', {value}) end"
        ));
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        ringway_store::Migration::prepare(&old, &new, &Options::default()).unwrap();
        migrate(&old, &new, &Options::default()).unwrap();
        for key in 1..=50 {
            let kept: u64 = to.ask(&format!("OBJECT {option} k{key}"));
            assert!(kept.abs_diff(value) < 100, "{option} of k{key} is {kept}");
        }
    }
}
