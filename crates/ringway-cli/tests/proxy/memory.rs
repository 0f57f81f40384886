//! `--max-memory`: one budget for the buffers of all clients and nodes.

use std::io::{Read, Write};
use std::process::Command;
use std::thread;
use std::time::Duration;

use ringway_testkit::{Memcached, Redis, eventually, pool};

use crate::support::*;

const CLIENTS: &str = "ringway_clients{pool=\"default\"}";
const EVICTED: &str = "ringway_clients_evicted_total{pool=\"default\"}";
const HELD: &str = "ringway_buffer_bytes";
const LIMIT: &str = "ringway_buffer_limit_bytes";
const SMALL: &str = "--max-memory 32mb --threads 2";
/// The small budget, and what the process needs beside it.
const MOST_RESIDENT: u64 = (32 + 64) << 20;

/// Each of `count` clients sends `requests`, and never reads. `is_served` asks as another client.
fn crowd(proxy: &Proxy, count: usize, requests: &str, mut is_served: impl FnMut() -> bool) {
    let before = proxy.process.memory("VmRSS");
    let join = || {
        let mut stream = proxy.connect().0.into_inner();
        // The proxy may stop reading this client, or close it.
        stream.set_write_timeout(Some(Duration::from_secs(5))).unwrap();
        stream.write_all(requests.as_bytes()).ok();
        stream
    };
    let clients: Vec<_> = thread::scope(|scope| {
        let joining: Vec<_> = (0..count).map(|_| scope.spawn(join)).collect();
        eventually(|| {
            assert!(is_served());
            proxy.metric(EVICTED) > 0
        });
        joining.into_iter().map(|client| client.join().unwrap()).collect()
    });
    proxy.process.await_log("closed a client that held the most memory");
    assert!((0..20).all(|_| is_served()));

    drop(clients);
    eventually(|| proxy.metric(CLIENTS) == 1 && proxy.metric(HELD) < 1 << 20);
    assert!(is_served());
    let peak = proxy.process.memory("VmHWM");
    assert!(peak < MOST_RESIDENT, "{} MiB", peak >> 20);
    eventually(|| proxy.process.memory("VmRSS") < before + (16 << 20));
}

#[test]
fn redis_clients_that_never_read_are_closed_and_the_rest_are_served() {
    let (_servers, proxy) = with_redis(SMALL);
    let mut other = proxy.connect();
    other.ask(&format!("SET {{k}}big {}\nSET {{k}}small v", "x".repeat(500_000)));
    crowd(&proxy, 80, &encoded("GET {k}big").repeat(20), || other.ask("GET {k}small") == "$1 v");
}

#[test]
fn memcached_clients_that_never_read_are_closed_and_the_rest_are_served() {
    let (_servers, proxy) = with_memcached(SMALL);
    let (mut other, keys) = (proxy.connect(), proxy.keys_of(0).take(2).collect::<Vec<_>>());
    let (big, small) = (&keys[0], &keys[1]);
    other.lines(&format!("ms {big} 500000\n{}\nms {small} 1\nv", "x".repeat(500_000)));
    let requests = format!("get {big} {big}\r\n").repeat(10);
    crowd(&proxy, 80, &requests, || other.lines(&format!("mg {small} v")) == "VA 1|v");
}

#[test]
fn requests_and_transactions_that_are_never_finished_count_too() {
    let value = "x".repeat(4 << 20);
    for requests in [
        format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n{value}", value.len() + 1),
        encoded("MULTI") + &encoded(&format!("SET k {}", &value[..100_000])).repeat(40),
    ] {
        let (_servers, proxy) = with_redis(SMALL);
        let mut other = proxy.connect();
        crowd(&proxy, 30, &requests, || other.ask("GET k") == "$-1");
    }
}

#[test]
fn requests_for_a_frozen_node_stay_within_the_budget() {
    let (servers, proxy) = with_redis(SMALL);
    let (mut other, [frozen, alive]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    let mut writer = proxy.connect();
    assert_eq!(writer.ask(&format!("GET {frozen}")), "$-1");
    servers[0].process.signal("STOP");
    let request = encoded(&format!("SET {frozen} {}", "x".repeat(1 << 20)));
    let stream = writer.0.get_mut();
    stream.set_write_timeout(Some(Duration::from_millis(500))).unwrap();
    let sent = (0..200).take_while(|_| stream.write_all(request.as_bytes()).is_ok()).count();
    assert!(sent < 200, "it neither stopped reading nor closed the client");
    assert_eq!(other.ask(&format!("INCR {alive}")), ":1");
    assert!(proxy.process.memory("VmHWM") < MOST_RESIDENT);
}

#[test]
fn a_redis_reply_beyond_the_budget_fails_alone() {
    let servers = [Redis::start()];
    servers[0].ask::<()>("SETRANGE big 120000000 x");
    let proxy = Proxy::start(redis_pool(&servers), "--max-memory 32mb --threads 1 --timeout 60");
    let (mut client, mut other) = (proxy.connect(), proxy.connect());
    assert_eq!(client.ask("INCR n"), ":1");
    // So that the other client's request is behind the large reply, on the same connection.
    servers[0].process.signal("STOP");
    client.send(["INCR n", "GET big", "INCR n"].map(encoded).concat());
    eventually(|| proxy.metric("ringway_node_requests_total{node=\"a\",pool=\"default\"}") > 1);
    other.send(encoded("INCR m"));
    servers[0].process.signal("CONT");

    assert_eq!(client.reply(), ":2");
    assert_has(client.line(), &["-ERR", "--max-memory"]);
    assert_eq!([client.reply(), other.reply()], [":3", ":1"]);
    assert!(proxy.process.memory("VmHWM") < MOST_RESIDENT);
}

#[test]
fn a_reply_of_many_small_parts_beyond_the_budget_fails_alone() {
    let servers = [Redis::start()];
    servers[0].ask::<()>("SETRANGE part 99999 x");
    let proxy = Proxy::start(redis_pool(&servers), "--max-memory 32mb --timeout 60");
    let mut client = proxy.connect();
    client.send(encoded(&format!("MGET{}", " part".repeat(1000))) + &encoded("INCR n"));
    assert_has(client.line(), &["-ERR", "--max-memory"]);
    assert_eq!(client.reply(), ":1");
    assert!(proxy.process.memory("VmHWM") < MOST_RESIDENT);
}

#[test]
fn a_memcached_reply_beyond_the_budget_fails_alone() {
    let server = Memcached::with(&["-m", "256", "-I", "64m"]);
    let stored = server.ask(&format!("ms big 40000000\n{}\nms n 1\n0", "x".repeat(40_000_000)));
    assert_eq!(stored, "HD\nHD\n");
    let proxy =
        Proxy::start(pool("memcached", [server.address()]), "--max-memory 32mb --timeout 60");
    let mut client = proxy.connect();
    for (count, request) in (1..).zip(["get big", "get n big n", "mg big v"]) {
        client.send(format!("{request}\r\nincr n 1\r\n"));
        assert_has(client.line(), &["SERVER_ERROR", "--max-memory"]);
        assert_eq!(client.line(), count.to_string());
    }
}

#[test]
fn a_client_may_send_a_whole_pipeline_before_it_reads() {
    let (flags, value) = ("--max-memory 256mb", "x".repeat(10_000));
    let ((_redis, redis), (_memcached, memcached)) = (with_redis(flags), with_memcached(flags));
    let pair = |is_redis, key: &str| match is_redis {
        true => (
            encoded(&format!("SET {key} {key}{value}")) + &encoded(&format!("GET {key}")),
            format!("+OK\r\n$10004\r\n{key}{value}\r\n"),
        ),
        false => (
            format!("set {key} 0 0 10004\r\n{key}{value}\r\nget {key}\r\n"),
            format!("STORED\r\nVALUE {key} 0 10004\r\n{key}{value}\r\nEND\r\n"),
        ),
    };
    for (proxy, is_redis) in [(&redis, true), (&memcached, false)] {
        let (requests, replies): (String, String) =
            (0..6000).map(|number| pair(is_redis, &format!("{number:04}"))).unzip();
        let (mut client, mut received) = (proxy.connect(), vec![0; replies.len()]);
        client.0.get_ref().set_write_timeout(Some(Duration::from_secs(60))).unwrap();
        client.send(requests);
        client.0.read_exact(&mut received).unwrap();
        assert!(received == replies.as_bytes());
        assert_eq!(proxy.metric(EVICTED), 0);
    }
}

#[test]
fn a_client_that_keeps_reading_may_ask_for_more_than_the_budget() {
    let (_servers, proxy) = with_redis(SMALL);
    let mut client = proxy.connect();
    client.ask(&format!("SET big {}", "x".repeat(100_000)));
    for _ in 0..20 {
        assert!(client.pipeline(&"GET big\n".repeat(50)).iter().all(|it| it.len() == 100_008));
    }
    assert_eq!(proxy.metric(EVICTED), 0);
}

#[test]
fn the_budget_is_spelt_as_redis_spells_sizes() {
    let servers = [Redis::start()];
    for size in ["256mb", "2gb", "64MB", "100m", "1g", "65536kb", "50000000"] {
        servers[0].ask::<()>(&format!("CONFIG SET maxmemory {size}"));
        let (_, bytes): (String, u64) = servers[0].ask("CONFIG GET maxmemory");
        let proxy = Proxy::start(redis_pool(&servers), &format!("--max-memory {size}"));
        assert_eq!(proxy.metric(LIMIT), bytes, "{size}");
    }
    for size in ["much", "mb", "12xb", "99999999999999999999gb"] {
        let arguments = ["proxy", "pool.toml", "-t", "--max-memory", size];
        let output = Command::new(BINARY).args(arguments).output().unwrap();
        assert_eq!(output.status.code(), Some(2));
        assert_has(String::from_utf8_lossy(&output.stderr), &["--max-memory", size]);
    }
}

#[test]
fn the_default_budget_is_below_the_limit_on_address_space() {
    let (servers, mut shell) = ([Redis::start()], Command::new("sh"));
    shell.args(["-c", "ulimit -v 1048576 && exec \"$0\" \"$@\"", BINARY]);
    let proxy = Proxy::start_with(shell, redis_pool(&servers), "--threads 1");
    assert!((1..1 << 30).contains(&proxy.metric(LIMIT)));
}

#[test]
fn a_client_that_reads_slowly_is_served_at_its_own_pace() {
    let (_servers, proxy) = with_redis(SMALL);
    let mut client = proxy.connect();
    client.ask(&format!("SET big {}", "x".repeat(100_000)));
    client.ask("GET big");
    client.send(encoded("GET big").repeat(1000));
    for reply in 0..1000 {
        assert_eq!(client.reply().matches('x').count(), 100_000);
        thread::sleep(Duration::from_millis(if reply < 100 { 25 } else { 0 }));
    }
    assert_eq!(proxy.metric(EVICTED), 0);
}

#[test]
fn a_frozen_node_costs_the_other_nodes_no_client_and_keeps_none_that_has_left() {
    let (servers, proxy) = with_redis("--max-memory 64mb --threads 1 --timeout 600");
    let (mut other, [frozen, alive]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    assert_eq!(other.ask(&format!("GET {frozen}")), "$-1");
    servers[0].process.signal("STOP");
    for _ in 0..80 {
        proxy.connect().send(encoded(&format!("SET {frozen} {}", "x".repeat(950_000))));
        assert_eq!(other.ask(&format!("SET {alive} {}", "x".repeat(200_000))), "+OK");
    }
    assert_eq!(proxy.metric(EVICTED), 0);
    thread::sleep(Duration::from_secs(8));
    eventually(|| proxy.metric(CLIENTS) == 1);
}
