//! Subscribers, when nodes fail, are shared with other pools, or are reached by two names.

use std::io::Read;
use std::time::Duration;

use ringway_testkit::{DelayRelay, Redis, eventually, pool};

use crate::support::*;

fn subscriber(proxy: &Proxy, command: &str) -> Wire {
    let mut client = proxy.connect();
    assert_has(client.ask(command), &["subscribe", ":1"]);
    client
}

/// The messages that come before the reply to a `PING`.
fn heard(client: &mut Wire) -> Vec<String> {
    client.send(encoded("PING"));
    std::iter::repeat_with(|| client.reply()).take_while(|reply| !reply.contains("pong")).collect()
}

#[test]
fn one_is_closed_when_its_connection_to_any_node_breaks() {
    let (mut servers, proxy) = with_redis("");
    let mut client = subscriber(&proxy, "SUBSCRIBE c");
    assert_eq!(proxy.connect().ask("PUBLISH c first"), ":1");
    assert_eq!(heard(&mut client), ["*3 $7 message $1 c $5 first"]);
    servers[2].process.kill();
    assert_eq!(client.rest(), "");

    let mut client = proxy.connect();
    assert_has(client.ask("SUBSCRIBE c"), &["-ERR node \"c\" is unreachable"]);
    assert_eq!(client.ask("ECHO plain"), "$5 plain");
    servers[2].restart();
    assert_eq!(client.ask("SUBSCRIBE c"), "*3 $9 subscribe $1 c :1");
}

#[test]
fn a_refused_channel_changes_nothing() {
    let (servers, proxy) = with_redis("");
    servers.iter().for_each(|server| server.ask::<()>("ACL SETUSER default resetchannels &open*"));
    let mut client = subscriber(&proxy, "SUBSCRIBE open");
    assert_has(client.ask("SUBSCRIBE open2 closed"), &["-NOPERM"]);
    assert_eq!(proxy.connect().ask("PUBLISH open2 m\nPUBLISH open m"), ":0 :1");
    assert_eq!(heard(&mut client), ["*3 $7 message $4 open $1 m"]);
    assert_eq!(client.ask("UNSUBSCRIBE"), "*3 $11 unsubscribe $4 open :0");
}

#[test]
fn a_server_with_two_names_is_listened_to_once() {
    let server = Redis::start();
    let proxy =
        Proxy::start(pool("redis", [server.address(), server.address(), server.socket()]), "");
    let mut client = subscriber(&proxy, "SUBSCRIBE c");
    assert_eq!(proxy.connect().ask("PUBLISH c m"), ":1");
    assert_eq!(heard(&mut client).len(), 1);
}

#[test]
fn keyspace_events_are_those_of_the_pools_own_keys_and_database() {
    let servers = [(); 2].map(|()| Redis::with(&["--notify-keyspace-events", "KEA"]));
    let proxy = Proxy::start(redis_pool(&servers).option("db", 3).option("key_prefix", "key"), "");
    let (mut all, key) = (subscriber(&proxy, "PSUBSCRIBE __key*__:*"), proxy.key_of(0));
    let mut one = subscriber(&proxy, "SUBSCRIBE __keyevent@0__:set");
    let write = |node: usize, database: u32, key: &str| {
        Wire::to(servers[node].port).ask(&format!("SELECT {database}\nSET {key} v"))
    };
    for (node, database, key) in
        [(0, 0, &*key), (1, 3, &key), (0, 3, "theirs"), (0, 3, "key__ringway__:move")]
    {
        write(node, database, key);
    }
    proxy.connect().ask(&format!("SET {key} v"));
    let channels = heard(&mut all).into_iter().map(|it| it.split(' ').nth(6).unwrap().to_owned());
    assert_eq!(
        Vec::from_iter(channels),
        [format!("__keyspace@0__:{key}"), "__keyevent@0__:set".into()]
    );
    assert_eq!(
        heard(&mut one),
        [format!("*3 $7 message $18 __keyevent@0__:set ${} {key}", key.len())]
    );
}

#[test]
fn one_that_never_reads_is_closed_and_the_others_lose_nothing() {
    for flags in ["--max-memory 8mb", "--max-memory 1gb"] {
        let (_server, proxy) = with_one_redis(&[], flags);
        let [mut deaf, mut reader] = [(); 2].map(|()| subscriber(&proxy, "SUBSCRIBE c"));
        let (mut publisher, message) = (proxy.connect(), "x".repeat(100_000));
        for number in 0..500 {
            publisher.ask(&format!("PUBLISH c {message}{number}"));
            assert!(reader.reply().ends_with(&format!("x{number}")));
        }
        eventually(|| publisher.ask("PUBSUB NUMSUB c").ends_with(":1"));
        assert_eq!(proxy.metric("ringway_clients_evicted_total{pool=\"default\"}"), 1);
        assert!(deaf.0.read_to_end(&mut Vec::new()).map_or(true, |length| length < 40_000_000));
    }
}

#[test]
fn a_large_message_to_many_stays_within_the_budget() {
    let (server, proxy) = with_one_redis(&[], "--max-memory 16mb --threads 1");
    let _deaf: Vec<_> = (0..200).map(|_| subscriber(&proxy, "SUBSCRIBE c")).collect();
    let before = proxy.process.memory("VmRSS");
    // So that it finds all of them at once.
    proxy.process.signal("STOP");
    Wire::to(server.port).pipeline(&format!("PUBLISH c {}\n", "x".repeat(20_000)).repeat(50));
    proxy.process.signal("CONT");
    eventually(|| proxy.metric("ringway_clients_evicted_total{pool=\"default\"}") > 100);
    assert!(proxy.process.memory("VmHWM") < before + (64 << 20));
    assert_eq!(proxy.connect().ask("SET k v"), "+OK");
}

#[test]
fn a_message_does_not_overtake_a_subscriber_that_is_being_connected() {
    let server = Redis::start();
    // Connecting takes a round trip more than publishing.
    let relay = DelayRelay::to(server.address(), Duration::from_millis(2));
    let proxy = Proxy::start(pool("redis", [relay.address()]), "--threads 1 --timeout 60");
    let mut publisher = proxy.connect();
    // The wait is bounded, so a stall of the machine can lose one.
    let heard = (0..20).filter(|number| {
        let mut listener = proxy.connect();
        listener.ask("PING");
        listener.send(encoded(&format!("SUBSCRIBE c{number}")));
        publisher.ask(&format!("PUBLISH c{number} m")) == ":1"
    });
    assert!(heard.count() > 10);
}

#[test]
fn a_message_does_not_overtake_a_subscription_that_waits_behind_others() {
    let server = Redis::start();
    let relay = DelayRelay::to(server.address(), Duration::from_millis(1));
    let proxy = Proxy::start(pool("redis", [relay.address()]), "--threads 1 --timeout 60");
    let (mut listener, mut publisher) = (subscriber(&proxy, "SUBSCRIBE c"), proxy.connect());
    // The wait is bounded, so a long stall of the machine can lose one.
    let heard = (0..20).filter(|number| {
        let earlier = encoded("UNSUBSCRIBE other").repeat(10);
        listener.send(earlier + &encoded(&format!("SUBSCRIBE c{number}")));
        listener.reply();
        let replies = publisher.pipeline(&format!("MULTI\nSET k v\nPUBLISH c{number} m\nEXEC"));
        let is_heard = replies[3] == "*2 +OK :1";
        (0..10 + usize::from(is_heard)).for_each(|_| drop(listener.reply()));
        is_heard
    });
    assert!(heard.count() > 10);
}
