//! What gets a node ejected, and what lets it return.

use std::fs;
use std::io::Write;
use std::process::Command;
use std::thread::{self, sleep};
use std::time::Duration;

use ringway_testkit::{Redis, eventually};

use crate::support::*;

const EJECTIONS: &str = "ringway_ejections_total{pool=\"default\"}";
const EJECTED: &str = "ringway_node_ejected{node=\"a\",pool=\"default\"}";
const FOR_LONG: &str = "--threads 1 --eject-after 2 --eject-for 600";
const BRIEFLY: &str = "--threads 1 --eject-after 2 --eject-for 0.1";
const CODES: [&str; 3] = ["-LOADING", "-BUSY", "-OOM"];

/// Node `a` answers writes with an error of this code. The client is connected since before.
fn ailing(code: &str, flags: &str) -> ([Redis; 2], Proxy, Wire) {
    let mut servers = [Redis::with(&["--lua-time-limit", "10"]), Redis::start()];
    let proxy = Proxy::start(redis_pool(&servers), &format!("--timeout 60 {flags}"));
    let (mut client, mut direct) = (proxy.connect(), Wire::to(servers[0].port));
    assert_eq!(client.ask(&format!("GET {}", proxy.key_of(0))), "$-1");
    match code {
        "-LOADING" => keep_loading(&mut servers[0]),
        "-BUSY" => direct.send("EVAL \"while true do end\" 0\r\n"),
        _ => assert_eq!(direct.ask("CONFIG SET maxmemory 1"), "+OK"),
    }
    eventually(|| Wire::to(servers[0].port).ask("SET probe v").starts_with(code));
    (servers, proxy, client)
}

/// Restarts the server on a snapshot that is a pipe, fed with fields that it ignores.
fn keep_loading(server: &mut Redis) {
    let path = server.process.path("dump.rdb");
    succeeded(Command::new("mkfifo").arg(&path).output());
    thread::spawn(move || {
        // While it loads, a server answers only after every 2 MiB.
        let length = 1_u32 << 20;
        let field =
            [&b"\xfa\x01x\x80"[..], &length.to_be_bytes(), &vec![b'x'; length as usize]].concat();
        let mut pipe = fs::File::create(path)?;
        pipe.write_all(b"REDIS0009")?;
        (0..20_000).try_for_each(|_| {
            sleep(Duration::from_millis(3));
            pipe.write_all(&field)
        })
    });
    server.restart();
}

/// Asks through several of `BRIEFLY`'s periods.
#[track_caller]
fn assert_stays_served(mut ask: impl FnMut() -> String, expected: &str) {
    for _ in 0..30 {
        assert_eq!(ask(), expected);
        sleep(Duration::from_millis(20));
    }
}

#[test]
fn replies_that_say_a_node_cannot_serve_count_towards_ejection() {
    for code in CODES {
        let (_servers, proxy, mut client) = ailing(code, FOR_LONG);
        let write = format!("SET {} v", proxy.key_of(0));
        let replies = [(); 10].map(|()| client.ask(&write));
        assert!(replies[..2].iter().all(|reply| reply.starts_with(code)), "{replies:?}");
        assert_eq!(replies[2..], ["+OK"; 8]);
        assert_eq!([proxy.metric(EJECTIONS), proxy.metric(EJECTED)], [1, 1]);
    }
}

#[test]
fn without_ejection_such_replies_are_passed_on_as_they_are() {
    for code in CODES {
        let (servers, proxy, mut client) = ailing(code, "--threads 1");
        let write = format!("SET {} v", proxy.key_of(0));
        let theirs = Wire::to(servers[0].port).ask(&write);
        assert_eq!([(); 5].map(|()| client.ask(&write)), [&*theirs; 5]);
        assert_eq!(servers[1].ask::<u32>("DBSIZE"), 0);
    }
}

#[test]
fn a_clients_own_mistakes_eject_nothing() {
    let (_servers, proxy) = with_redis(FOR_LONG);
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    client.ask(&format!("SET {key} OOM\nXGROUP CREATE {{{key}}}s g $ MKSTREAM"));
    for (mistake, code) in [
        (format!("LPOP {key}"), "-WRONGTYPE"),
        (format!("INCR {key}"), "-ERR"),
        (format!("EVALSHA {} 1 {key}", "0".repeat(40)), "-NOSCRIPT"),
        // These two only start as BUSY does.
        (format!("XGROUP CREATE {{{key}}}s g $"), "-BUSYGROUP"),
        (format!("RESTORE {key} 0 x"), "-BUSYKEY"),
    ] {
        assert!((0..3).all(|_| client.ask(&mistake).starts_with(code)), "{mistake}");
    }
    assert_eq!((&*client.ask(&format!("GET {key}")), proxy.metric(EJECTIONS)), ("$3 OOM", 0));
}

#[test]
fn only_failures_in_a_row_count() {
    let (_servers, proxy, mut client) = ailing("-OOM", FOR_LONG);
    for _ in 0..5 {
        assert_has(client.ask(&format!("SET {} v", proxy.key_of(0))), &["-OOM"]);
        assert_eq!(client.ask(&format!("GET {}", proxy.key_of(0))), "$-1");
    }
    assert_eq!(proxy.metric(EJECTIONS), 0);
}

#[test]
fn a_dead_redis_node_returns_only_once_it_answers() {
    let (mut servers, proxy) = with_redis(BRIEFLY);
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    servers[0].process.kill();
    eventually(|| client.ask(&format!("SET {key} v")) == "+OK");
    assert_stays_served(|| client.ask(&format!("GET {key}")), "$1 v");
    assert_eq!([proxy.metric(EJECTIONS), proxy.metric(EJECTED)], [1, 1]);
    servers[0].restart();
    eventually(|| client.ask(&format!("GET {key}")) == "$-1");
    assert_eq!(proxy.metric(EJECTED), 0);
}

#[test]
fn a_memcached_node_that_accepts_but_is_frozen_does_not_return() {
    let (servers, proxy) = with_memcached(&format!("{BRIEFLY} --timeout 1"));
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    servers[0].process.signal("STOP");
    eventually(|| client.lines(&format!("get {key}")) == "END");
    assert_eq!(client.lines(&format!("ms {key} 1\nv")), "HD");
    assert_stays_served(|| client.lines(&format!("mg {key} v")), "VA 1|v");
    servers[0].process.signal("CONT");
    eventually(|| client.lines(&format!("mg {key} v")) == "EN");
}

#[test]
fn a_node_that_is_still_loading_or_busy_does_not_return() {
    for code in ["-LOADING", "-BUSY"] {
        let (mut servers, proxy, mut client) = ailing(code, BRIEFLY);
        let key = proxy.key_of(0);
        let replies = [(); 3].map(|()| client.ask(&format!("SET {key} v")));
        assert_eq!(replies[2], "+OK");
        assert_stays_served(|| client.ask(&format!("GET {key}")), "$1 v");
        fs::remove_file(servers[0].process.path("dump.rdb")).ok();
        servers[0].restart();
        eventually(|| client.ask(&format!("GET {key}")) == "$-1");
    }
}

#[test]
fn a_reload_keeps_a_node_ejected_until_it_answers() {
    for flags in [FOR_LONG, BRIEFLY] {
        let (mut servers, proxy) = with_redis(flags);
        let (mut client, key) = (proxy.connect(), proxy.key_of(0));
        servers[0].process.kill();
        eventually(|| client.ask(&format!("SET {key} v")) == "+OK");
        proxy.process.signal("HUP");
        proxy.process.await_log("reloaded the settings");
        assert_stays_served(|| client.ask(&format!("GET {key}")), "$1 v");
        assert_eq!(proxy.status()["pools"][0]["nodes"][0]["ejected"], true);
        if flags == BRIEFLY {
            servers[0].restart();
            eventually(|| client.ask(&format!("GET {key}")) == "$-1");
        }
    }
}

#[test]
fn a_reload_that_gives_an_ejected_node_a_new_server_readmits_it() {
    let (mut servers, proxy) = with_redis(FOR_LONG);
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    servers[0].process.kill();
    eventually(|| client.ask(&format!("SET {key} elsewhere")) == "+OK");
    servers[0] = Redis::start();
    servers[0].ask::<()>(&format!("SET {key} new"));
    let topology = redis_pool(&servers).build().unwrap();
    fs::write(proxy.process.path("pool.toml"), topology.to_string()).unwrap();
    proxy.process.signal("HUP");
    eventually(|| client.ask(&format!("GET {key}")) == "$3 new");
}
