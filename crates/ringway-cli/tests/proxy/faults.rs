use ringway::Node;
use ringway_testkit::{Memcached, Redis, Relay, eventually, pool};

use crate::support::*;

#[test]
fn a_dead_node_fails_only_its_own_keys_until_it_is_back() {
    let (mut servers, proxy) = with_redis("");
    let (mut client, [dead, alive]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    client.ask(&format!("MSET {dead} 1 {alive} 1"));
    servers[0].process.kill();
    for _ in 0..5 {
        let replies = client.pipeline(&format!("SET {dead} 2\nGET {alive}\nMGET {alive} {dead}"));
        assert!(
            replies[0].starts_with("-ERR node \"a\"") && replies[2].starts_with("-ERR node \"a\""),
            "{replies:?}"
        );
        assert_eq!(replies[1], "$1 1");
    }
    assert_has(
        client.ask(&format!("DEL {dead} {alive}")),
        &["is unreachable", "); the request may have been partly applied"],
    );
    assert_has(client.ask(&format!("DEL {dead} {dead}")), &["was not sent"]);
    assert_eq!(servers[1..].iter().map(|server| server.ask::<u32>("DBSIZE")).sum::<u32>(), 0);
    assert!(client.ask("COMMAND COUNT").starts_with(':'));
    assert_eq!(proxy.metric("ringway_node_up{node=\"a\",pool=\"default\"}"), 0);
    assert_eq!(proxy.status()["pools"][0]["nodes"][0]["healthy"], false);

    servers[0].restart();
    assert_eq!(client.ask(&format!("INCR {dead}")), ":1");
}

#[test]
fn a_frozen_node_times_out_and_no_write_is_sent_twice() {
    let (servers, proxy) = with_redis("--timeout 1 --threads 1");
    let (mut client, [frozen, alive]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    assert_eq!(client.ask(&format!("INCR {frozen}")), ":1");
    servers[0].process.signal("STOP");
    client.send(encoded(&format!("INCR {frozen}")).repeat(2000));
    assert_eq!(proxy.connect().ask(&format!("INCR {alive}")), ":1");
    let replies: Vec<_> = (0..2000).map(|_| client.reply()).collect();
    assert!(replies.iter().all(|reply| reply.contains("timed out")));
    let uncertain = replies.iter().filter(|reply| reply.contains("may have been applied")).count();
    assert!(uncertain > 0);
    assert!(proxy.metric("ringway_node_timeouts_total{node=\"a\",pool=\"default\"}") < 10);

    servers[0].process.signal("CONT");
    eventually(|| client.ask(&format!("GET {frozen}")).starts_with('$'));
    assert!(servers[0].ask::<usize>(&format!("GET {frozen}")) <= 1 + uncertain);
}

#[test]
fn a_frozen_memcached_node_fails_its_keys_and_keeps_replies_in_step() {
    let (servers, proxy) = with_memcached("--timeout 1");
    let (mut client, [frozen, alive]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    client.lines(&format!("set {frozen} 0 0 1\n1\nset {alive} 0 0 1\n1"));
    servers[0].process.signal("STOP");
    let replies = client.lines(&format!(
        "incr {frozen} 1 noreply\nget {frozen} {alive}\nmg {frozen} q\nincr {alive} 1"
    ));
    assert_eq!(
        replies.split('|').map(|line| line.split(' ').next().unwrap()).collect::<Vec<_>>(),
        ["SERVER_ERROR", "SERVER_ERROR", "2"]
    );
    servers[0].process.signal("CONT");
    eventually(|| client.lines(&format!("mg {frozen} v")) == "VA 1|2");
}

#[test]
fn a_write_that_timed_out_cannot_undo_a_later_one() {
    let server = Redis::start();
    let relay = Relay::to(server.address());
    let proxy = Proxy::start(pool("redis", [relay.address()]), "--timeout 1");
    let mut client = proxy.connect();
    relay.hold(b"late");
    assert_has(client.ask("SET k late"), &["may have been applied"]);
    eventually(|| client.ask("SET k newer") == "+OK");
    relay.release();
    assert_eq!(server.ask::<String>("GET k"), "newer");
}

#[test]
fn ejection_sends_keys_elsewhere_for_a_while() {
    let (mut servers, proxy) = with_redis("--eject-after 2 --eject-for 3");
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    servers[0].process.kill();
    let replies = [(); 3].map(|()| client.ask(&format!("SET {key} elsewhere")));
    assert_eq!(replies.map(|reply| reply == "+OK"), [false, false, true]);
    let second = proxy.placement.replicas(&key).nth(1).unwrap().address().unwrap();
    assert_eq!(
        servers
            .iter()
            .find(|it| it.address() == second)
            .unwrap()
            .ask::<String>(&format!("GET {key}")),
        "elsewhere"
    );
    assert_eq!(proxy.metric("ringway_ejections_total{pool=\"default\"}"), 1);
    servers[0].restart();
    eventually(|| client.ask(&format!("GET {key}")) == "$-1");
}

#[test]
fn a_host_that_does_not_resolve_does_not_stop_the_start() {
    let server = Redis::start();
    // No resolver is asked for a name with an empty label.
    let topology = pool("redis", [format!("localhost:{}", server.port)])
        .node(Node::new("b").with_address("no..such:1"));
    let proxy = Proxy::start(topology, "");
    assert_eq!(proxy.connect().ask(&format!("INCR {}", proxy.key_of(0))), ":1");
    assert_has(
        proxy.connect().ask(&format!("INCR {}", proxy.key_of(1))),
        &["\"b\" is unreachable", "not sent"],
    );
}

#[test]
fn a_node_of_the_other_protocol_gives_errors() {
    let server = Memcached::start();
    let proxy = Proxy::start(pool("redis", [server.address()]), "");
    assert_has(proxy.connect().ask("GET k"), &["-ERR", "check the pool's protocol"]);
}

#[test]
fn a_connection_that_the_server_closed_while_idle_costs_no_error() {
    let (servers, proxy) = with_redis("");
    let (mut client, key) = (proxy.connect(), proxy.key_of(0));
    assert_eq!(client.ask(&format!("INCR {key}")), ":1");
    assert_has(servers[0].ask::<String>("CLIENT LIST"), &["name=ringway-proxy"]);
    servers[0].ask::<()>("CLIENT KILL TYPE normal");
    eventually(|| proxy.metric("ringway_node_connections{node=\"a\",pool=\"default\"}") == 0);
    assert_eq!(client.ask(&format!("INCR {key}")), ":2");
}

#[test]
fn a_split_write_that_reached_a_frozen_node_is_not_called_unsent() {
    let (mut servers, proxy) = with_memcached("--timeout 0.5");
    let (mut client, [dead, frozen]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    assert_eq!(client.lines(&format!("get {frozen}")), "END");
    servers[0].process.kill();
    servers[1].process.signal("STOP");
    for request in [format!("gat 1 {dead} {frozen}"), "flush_all".to_owned()] {
        assert_has(client.lines(&request), &["SERVER_ERROR", "may have been partly applied"]);
    }
}

#[test]
fn the_rest_of_a_value_that_a_node_refused_is_never_run_as_commands() {
    let server = Redis::with(&["--proto-max-bulk-len", "1mb"]);
    let proxy = Proxy::start(pool("redis", [server.address()]), "--timeout 60 --threads 1");
    let (mut client, value) = (proxy.connect(), "\r\nINCR\tforged".repeat(2 << 20));
    for _ in 0..3 {
        assert!(client.ask("PING\nGET k").ends_with("$-1"));
        client.send(format!("*3\r\n$3\r\nSET\r\n$1\r\nk\r\n${}\r\n{value}\r\n", value.len()));
        assert!(client.reply().starts_with("-ERR"));
        eventually(|| proxy.metric("ringway_node_connections{node=\"a\",pool=\"default\"}") == 0);
    }
    assert_eq!(client.ask("GET forged"), "$-1");
}

#[test]
fn a_transaction_whose_multi_is_refused_is_not_called_discarded() {
    let server = Redis::start();
    server.ask::<()>("ACL SETUSER default -multi");
    let proxy = Proxy::start(pool("redis", [server.address()]), "--timeout 60");
    let replies = proxy.connect().pipeline("MULTI\nINCR k\nEXEC\nGET k");
    assert_has(&replies[2], &["refused MULTI", "may have been applied"]);
    assert_eq!(replies[3], "$1 1");
}

#[test]
fn a_client_that_hangs_up_on_a_frozen_node_gives_up_its_seat() {
    let (servers, proxy) = with_redis("--timeout 600");
    let (mut client, request) = (proxy.connect(), format!("GET {}", proxy.key_of(0)));
    client.ask(&request);
    servers[0].process.signal("STOP");
    client.send(encoded(&request));
    drop(client);
    eventually(|| proxy.status()["pools"][0]["clients"] == 0);
}
