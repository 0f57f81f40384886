//! Starting, watching, reloading and stopping.

use std::fs;
use std::io::{BufRead, Write};
use std::net::TcpStream;
use std::process::Command;

use ringway::Node;
use ringway_testkit::{Redis, eventually, pool};

use crate::support::*;

#[test]
fn the_admin_port_shows_health_placement_and_counts() {
    let (servers, proxy) = with_redis("--pool a\"b");
    proxy.connect().pipeline(&format!("GET {}\n", proxy.key_of(1)).repeat(5));
    assert_eq!(http_get(proxy.admin, "/healthz", ""), (200, "ok\n".to_owned()));
    assert_eq!(http_get(proxy.admin, "/other", "").0, 404);
    let pool = &proxy.status()["pools"][0];
    assert_eq!(pool["fingerprint"], proxy.topology().fingerprint());
    assert_eq!(
        (&pool["nodes"][1]["address"], &pool["nodes"][1]["healthy"]),
        (&servers[1].address().into(), &true.into())
    );
    eventually(|| proxy.metric(r#"ringway_node_replies_total{node="b",pool="a\"b"}"#) == 5);
}

#[test]
fn increments_across_reloads_all_count() {
    let (servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    for round in 0..10 {
        // The same servers at other addresses, and in another order.
        let address =
            |server: &Redis| if round % 2 == 0 { server.socket() } else { server.address() };
        let nodes =
            ('a'..).zip(&servers).map(|(name, it)| Node::new(name).with_address(address(it)));
        let mut nodes: Vec<_> = nodes.collect();
        nodes.rotate_left(round % 3);
        let topology = redis_pool(&[]).nodes(nodes).build().unwrap();
        fs::write(proxy.process.path("pool.toml"), topology.to_string()).unwrap();
        client.send(encoded("INCR n").repeat(1000));
        proxy.process.signal("HUP");
        assert!((1..=1000).all(|count| client.reply() == format!(":{}", round * 1000 + count)));
        eventually(|| proxy.metric("ringway_reloads_total{outcome=\"applied\"}") > round as u64);
    }
    assert_eq!(client.ask("GET n"), "$5 10000");
}

#[test]
fn a_reload_that_is_broken_or_would_move_keys_changes_nothing() {
    let (servers, proxy) = with_redis("");
    let (mut client, key) = (proxy.connect(), proxy.key_of(2));
    client.ask(&format!("SET {key} v"));
    let swapped = pool("redis", servers.iter().rev().map(Redis::address)).option("hash_tag", "{}");
    let text = |builder: ringway::TopologyBuilder| builder.build().unwrap().to_string();
    for (file, cause) in [
        ("[[nodes".to_owned(), "pool.toml:1"),
        (text(redis_pool(&servers[..2])), "% of the keys"),
        (text(swapped), "to the server of"),
        (text(redis_pool(&servers).option("db", 1)), "database"),
        (text(redis_pool(&servers).option("hash_tag", "[]")), "hash_tag"),
    ] {
        fs::write(proxy.process.path("pool.toml"), file).unwrap();
        proxy.process.signal("HUP");
        proxy.process.await_log(cause);
        assert_eq!(client.ask(&format!("GET {key}")), "$1 v");
    }
    assert_eq!(proxy.metric("ringway_reloads_total{outcome=\"refused\"}"), 5);
}

#[test]
fn sigterm_answers_what_was_asked_and_then_exits() {
    let (servers, mut proxy) = with_redis("");
    let (mut idle, mut waiting, key) = (proxy.connect(), proxy.connect(), proxy.key_of(0));
    assert_eq!(idle.ask("PING"), "+PONG");
    waiting.ask(&format!("GET {key}"));
    servers[0].process.signal("STOP");
    waiting.send(encoded(&format!("INCR {key}")).repeat(100));
    proxy.process.signal("TERM");
    assert_eq!(idle.rest(), "");
    assert_eq!(http_get(proxy.admin, "/healthz", "").0, 503);
    assert!(TcpStream::connect(("127.0.0.1", proxy.port)).is_err());
    servers[0].process.signal("CONT");
    assert_eq!(waiting.rest().lines().last(), Some(":100"));
    assert!(proxy.process.wait().success());
}

#[test]
fn a_drain_under_traffic_applies_exactly_what_it_acknowledged() {
    let servers = [Redis::start()];
    let proxy = Proxy::start(redis_pool(&servers), "--timeout 60");
    let count_replies = |mut client: Wire| {
        let mut is_answered = || {
            client.0.get_mut().write_all(b"INCR n\r\n").is_ok()
                && client.0.read_line(&mut String::new()).is_ok_and(|length| length > 0)
        };
        (0..1_000_000).take_while(|_| is_answered()).count()
    };
    let acknowledged: usize = std::thread::scope(|scope| {
        let clients = [(); 4]
            .map(|()| proxy.connect())
            .map(|client| scope.spawn(move || count_replies(client)));
        eventually(|| servers[0].ask::<Option<u32>>("GET n") > Some(500));
        proxy.process.signal("TERM");
        clients.map(|client| client.join().unwrap()).iter().sum()
    });
    assert_eq!(servers[0].ask::<usize>("GET n"), acknowledged);
}

#[test]
fn bad_settings_are_refused_with_their_cure() {
    let folder = tempfile::tempdir().unwrap();
    let good = "protocol = 'redis'\n[[nodes]]\naddress = '127.0.0.1:1'";
    for (topology, flags, cure) in [
        ("[[nodes]]\naddress = '127.0.0.1:1'", "", "add protocol"),
        ("protocol = 'redis'\n[[nodes]]\nname = 'a'", "", "node \"a\" has no address"),
        ("protocol = 'redis'", "", "no nodes"),
        (good, "--admin 0.0.0.0:9900", "needs a token"),
        (good, "--listen nonsense", "HOST:PORT"),
        (good, "--password-env hunter2", "--password-env names is missing"),
        (good, "--tls-cert-file pool.toml --tls-key-file pool.toml", "PEM"),
    ] {
        fs::write(folder.path().join("pool.toml"), topology).unwrap();
        let mut command = Command::new(BINARY);
        command
            .args(["proxy", "pool.toml", "-t"])
            .args(flags.split_whitespace())
            .current_dir(&folder);
        let output = command.output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2)
                && message.contains(cure)
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}
