//! Reading and writing.

use std::collections::HashMap;
use std::time::Duration;

use ringway::{Node, Placement, Topology};
use ringway_store::{ErrorKind, Options, Reply, Store};
use ringway_testkit::{Memcached, Redis, Relay, eventually, pool};

use crate::support::*;

#[test]
fn every_backend_behaves_as_one_map_through_node_changes() {
    for servers in Servers::all() {
        let (store, mut map, mut rng) = (
            Store::open(&servers.topology(3)).unwrap(),
            HashMap::new(),
            fastrand::Rng::with_seed(1),
        );
        let keys: Vec<Vec<u8>> =
            (0..60).map(|_| (0..rng.usize(1..30)).map(|_| rng.u8(..)).collect()).collect();
        for step in 0..600 {
            let batch: Vec<_> = (0..rng.usize(..6)).map(|_| rng.choice(&keys).unwrap()).collect();
            match rng.u8(..40) {
                0 => drop(
                    store.remove_node("d").or_else(|_| store.add_node(servers.fourth())).unwrap(),
                ),
                1 => drop(store.set_weight("b", rng.choice([0.0, 1.0, 2.5]).unwrap()).unwrap()),
                2..15 => {
                    let pairs: Vec<_> = batch
                        .into_iter()
                        .map(|key| (key, b"\r\nEND\r\n".repeat(rng.usize(..3))))
                        .collect();
                    store.set_many(pairs.clone(), None).unwrap();
                    map.extend(pairs);
                }
                15..22 => {
                    let deleted = batch.iter().filter_map(|key| map.remove(key)).count();
                    assert_eq!(store.delete_many(batch).unwrap(), deleted as u64, "step {step}");
                }
                _ => assert!(
                    store
                        .get_many(&batch)
                        .unwrap()
                        .iter()
                        .map(Option::as_ref)
                        .eq(batch.iter().map(|key| map.get(key))),
                    "step {step}"
                ),
            }
        }
    }
}

#[test]
fn values_expire_also_after_they_move() {
    for servers in Servers::all() {
        let store = filled(&servers.topology(1), 1);
        store.set("brief", "x", Some(Duration::from_millis(2500))).unwrap();
        store.add_node(servers.fourth()).unwrap();
        store.remove_node("a").unwrap();
        assert_eq!(store.get("brief").unwrap(), Some(b"x".to_vec()));
        eventually(|| store.get("brief").unwrap().is_none());
        assert!(!store.delete("brief").unwrap());
        assert_whole(&store, 1);
        for ttl in [Duration::ZERO, Duration::MAX] {
            assert_eq!(store.set("k", "v", Some(ttl)).unwrap_err().kind(), ErrorKind::Invalid);
        }
    }
}

#[test]
fn a_batch_larger_than_any_socket_buffer_completes() {
    for servers in Servers::networked() {
        assert_whole(&filled(&servers.topology(1), 300_000), 300_000);
    }
}

#[test]
fn memcached_is_never_sent_a_key_that_it_cannot_carry() {
    let server = Memcached::start();
    let store = filled(&pool("memcached", [server.address()]).build().unwrap(), 1);
    for key in [
        "x 0 0 1\r\nflush_all\r\n".to_owned(),
        "k".repeat(250),
        "\x01".repeat(250),
        " ".repeat(186),
    ] {
        store.set(&key, "v", None).unwrap();
        assert_eq!(store.get(&key).unwrap(), Some(b"v".to_vec()));
    }
    for key in [String::new(), "k".repeat(251), " ".repeat(187)] {
        assert_eq!(
            assert_fails(store.set(key, "v", None), &["cannot carry"]).kind(),
            ErrorKind::Invalid
        );
    }
    assert_fails(store.set("huge", vec![0; 2 << 20], None), &["too large"]);
    assert_whole(&store, 1);
}

#[test]
fn keys_that_no_move_would_carry_are_refused() {
    let store = Store::open(
        &Topology::builder().option("key_prefix", "app:").node(Node::new("a")).build().unwrap(),
    )
    .unwrap();
    store.set("app:k", "v", None).unwrap();
    for key in ["other:k", "app:__ringway__:move"] {
        assert_fails(store.set(key, "v", None), &["key_prefix"]);
    }
}

#[test]
fn addresses_never_silently_mean_memory() {
    let topology = Topology::builder().node(Node::unnamed("127.0.0.1:1")).build().unwrap();
    assert_fails(Store::open(&topology), &["no `protocol`"]);
    Store::open_with(&topology, &Options::default().in_memory(true))
        .unwrap()
        .set("k", "v", None)
        .unwrap();
    let empty = Store::open(&Topology::builder().build().unwrap()).unwrap();
    assert_fails(empty.get("k"), &["no live node"]);
    assert_fails(empty.add_node(Node::unnamed("127.0.0.1:1")), &["would ignore"]);
}

#[test]
fn a_dead_or_frozen_node_fails_its_own_keys_by_name_until_it_is_abandoned() {
    for mut servers in Servers::networked() {
        let topology = servers.topology(3);
        let (placement, store) = (
            Placement::new(&topology).unwrap(),
            Store::open_with(&topology, &Options::default().timeout(BRIEF)).unwrap(),
        );
        filled(&topology, 100);
        let key_of = |name| {
            keys(100).into_iter().find(|key| placement.locate(key).unwrap().name() == name).unwrap()
        };
        servers.processes[1].kill();
        servers.processes[2].signal("STOP");
        for name in ["b", "c"] {
            let error = store.set(key_of(name), "new", None).unwrap_err();
            assert_eq!((error.kind(), error.node()), (ErrorKind::Unreachable, Some(name)));
        }
        assert_fails(store.remove_node("b"), &["node \"c\""]);
        assert_eq!(store.abandon(["b", "c"]).unwrap(), 0);
        assert_eq!(
            store.get_many(["a", "b", "c"].map(key_of)).unwrap(),
            [Some(key_of("a").into()), None, None]
        );
    }
}

#[test]
fn a_restarted_server_is_reached_again_at_once() {
    let mut server = Redis::start();
    let store = filled(&on_redis([&server]), 1);
    server.restart();
    store.set("k", "v", None).unwrap();
    assert_eq!(server.ask::<String>("GET k"), "v");
}

#[test]
fn a_write_that_timed_out_cannot_undo_a_later_one() {
    for servers in Servers::networked() {
        let relay = Relay::to(servers.addresses[0].clone());
        let store = Store::open_with(
            &pool(servers.protocol, [relay.address()]).build().unwrap(),
            &Options::default().timeout(BRIEF),
        )
        .unwrap();
        relay.hold(b"older");
        assert_fails(store.set("k", "older", None), &["did not answer"]);
        // Redis kills the late connection. memcached cannot, so it is not trusted until that closes.
        assert_eq!(store.set("k", "newer", None).is_ok(), servers.protocol == "redis");
        relay.release();
        if servers.protocol == "memcached" {
            store.set("k", "newer", None).unwrap();
        }
        assert_eq!(store.get("k").unwrap(), Some(b"newer".to_vec()));
    }
}

#[test]
fn counters_and_claims_are_atomic_on_every_backend() {
    for servers in Servers::all() {
        let store = Store::open(&servers.topology(3)).unwrap();
        let claims = std::thread::scope(|scope| {
            let work = || {
                (0..50).for_each(|_| _ = store.increment("count", 2).unwrap());
                store.set_if_absent("lock", "mine", None).unwrap()
            };
            [(); 4].map(|()| scope.spawn(work)).map(|it| it.join().unwrap())
        });
        assert_eq!(claims.iter().filter(|&&won| won).count(), 1);
        assert_eq!(store.increment("count", -399).unwrap(), 1);
        let floor =
            if servers.topology(1).option("protocol") == Some("memcached") { 0 } else { -5 };
        assert_eq!(store.increment("new", -5).unwrap(), floor);
        store.add_node(servers.fourth()).unwrap();
        assert_eq!(store.increment("count", 0).unwrap(), 1);
        assert_fails(store.increment("lock", 1), &["integer"]);
        assert!(!store.set_if_absent("lock", vec![0; 2 << 20], None).unwrap());
        assert_eq!(store.get("lock").unwrap().unwrap(), b"mine");
    }
}

#[test]
fn an_expiry_can_be_given_and_taken_away() {
    let brief = Some(Duration::from_secs(3));
    let stores: Vec<_> =
        Servers::all().map(|it| (Store::open(&it.topology(2)).unwrap(), it)).collect();
    for (store, _) in &stores {
        store.set("kept", "v", brief).unwrap();
        assert!(store.expire("kept", None).unwrap() && store.expire("kept", None).unwrap());
        assert!(store.set_if_absent("claimed", "v", brief).unwrap());
        store.increment("count", 1).unwrap();
        assert!(store.expire("count", brief).unwrap());
        store.increment("count", 1).unwrap();
        assert!(!store.expire("absent", brief).unwrap() && !store.expire("absent", None).unwrap());
        assert_eq!(
            store.expire("kept", Some(Duration::ZERO)).unwrap_err().kind(),
            ErrorKind::Invalid
        );
    }
    for (store, _) in &stores {
        eventually(|| store.get_many(["claimed", "count"]).unwrap() == [None, None]);
        assert!(store.get("kept").unwrap().is_some());
    }
}

#[test]
fn any_redis_command_runs_on_its_keys_owner() {
    let servers = redis_servers::<3>();
    let (topology, bytes) = (on_redis(&servers), |text: &str| Reply::Bytes(text.into()));
    let (store, placement) = (Store::open(&topology).unwrap(), Placement::new(&topology).unwrap());
    for key in keys(10) {
        assert_eq!(store.command(&key, ["HSET", &key, "f", "1"]).unwrap(), Reply::Integer(1));
        assert!(
            servers[placement.locate_index(&key).unwrap()].ask::<bool>(&format!("EXISTS {key}"))
        );
        let fields = store.command(&key, ["HMGET", &key, "f", "g"]).unwrap();
        assert_eq!(fields, Reply::Array(vec![bytes("1"), Reply::Nil]));
        assert_fails(store.command(&key, ["LPOP", &key]), &["WRONGTYPE"]);
    }
    assert_eq!(store.command("k", ["SET", "k", "v"]).unwrap(), bytes("OK"));
    assert_fails(store.command("k", ["GET"]), &["is not in the command"]);
    assert_fails(store.command("k", [""; 0]), &["is not in the command"]);
    assert_fails(store.command("1", ["select", "1"]), &["would change a connection"]);
    assert_fails(store.command("k", ["BLPOP", "k", "0"]), &["could block"]);
    assert_fails(
        store.command("k", ["XREAD", "BLOCK", "0", "STREAMS", "k", "$"]),
        &["could block"],
    );
    assert_eq!(store.command("block", ["XREAD", "STREAMS", "block", "0"]).unwrap(), Reply::Nil);
    for (code, count) in ["READONLY", "TRYAGAIN", "MOVED"].into_iter().zip(1..) {
        let script =
            format!("redis.call('INCR', KEYS[1]) return redis.error_reply('{code} by me')");
        assert_fails(store.command("n", ["EVAL", &script, "1", "n"]), &["by me"]);
        assert_eq!(store.increment("n", 0).unwrap(), count);
    }
    let memcached = Memcached::start();
    let store = Store::open(&pool("memcached", [memcached.address()]).build().unwrap()).unwrap();
    assert_fails(store.command("k", ["GET", "k"]), &["not a Redis server"]);
}

#[test]
fn an_increment_is_never_sent_twice_yet_outlives_a_closed_idle_connection() {
    let server = Redis::start();
    let relay = Relay::to(server.address());
    let store = Store::open(&pool("redis", [relay.address()]).build().unwrap()).unwrap();
    store.increment("count", 1).unwrap();
    relay.hold(b"INCRBY");
    std::thread::scope(|scope| {
        let sent = scope.spawn(|| store.increment("count", 1));
        eventually(|| relay.is_holding());
        relay.discard();
        assert_eq!(sent.join().unwrap().unwrap_err().kind(), ErrorKind::Unreachable);
    });
    let direct = Store::open(&on_redis([&server])).unwrap();
    assert_eq!(direct.increment("count", 1).unwrap(), 2);
    server.ask::<()>("CLIENT KILL TYPE normal");
    assert_eq!(direct.increment("count", 1).unwrap(), 3);
}
