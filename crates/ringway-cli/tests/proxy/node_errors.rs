//! Nodes that answer, but cannot serve: clients and operators learn why.

use ringway_testkit::{Cluster, Redis, eventually};

use crate::support::*;

const FAILED: &str = "ringway_failed_requests_total{pool=\"default\"}";
const UP: &str = "ringway_node_up{node=\"a\",pool=\"default\"}";

#[test]
fn a_discarded_transaction_has_the_nodes_reason() {
    let primary = Redis::start();
    for (ailment, code) in [
        ("CONFIG SET maxmemory 1".to_owned(), "-OOM"),
        (format!("REPLICAOF 127.0.0.1 {}", primary.port), "-READONLY"),
        ("CONFIG SET min-replicas-to-write 1".to_owned(), "-NOREPLICAS"),
        ("ACL SETUSER default -set".to_owned(), "-NOPERM"),
    ] {
        let servers = [Redis::start()];
        let proxy = Proxy::start(redis_pool(&servers), "--timeout 3");
        servers[0].ask::<()>(&ailment);
        let reason = Wire::to(servers[0].port).pipeline("MULTI\nSET x 1").remove(1);
        assert!(reason.starts_with(code), "{reason}");
        let expected = format!("-EXECABORT Transaction discarded because of: {}", &reason[1..]);
        for hello in ["HELLO 2", "HELLO 3"] {
            let mut client = proxy.connect();
            client.ask(hello);
            for queued in ["SET x 1", "GET x\nSET x 1\nGET x"] {
                let replies = client.pipeline(&format!("MULTI\n{queued}\nEXEC\nEXISTS x"));
                assert_eq!(replies[replies.len() - 2..], [&expected, ":0"]);
            }
        }
    }
}

#[test]
fn an_error_while_a_transaction_runs_stays_in_its_place() {
    let (_servers, proxy) = with_redis("");
    let replies = proxy.connect().pipeline("MULTI\nSET x 1\nLPOP x\nINCR x\nEXEC");
    assert!(replies[4].starts_with("*3 +OK -WRONGTYPE") && replies[4].ends_with(":2"));
}

#[test]
fn a_node_that_became_a_replica_is_unhealthy_until_it_is_promoted() {
    let ((servers, proxy), primary) = (with_redis(""), Redis::start());
    let (mut client, write) = (proxy.connect(), format!("SET {} v", proxy.key_of(0)));
    assert_eq!((&*client.ask(&write), proxy.metric(UP)), ("+OK", 1));
    servers[0].ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    // No write has failed yet, so the check itself must find it.
    let nodes = &proxy.status()["pools"][0]["nodes"];
    assert_eq!([&nodes[0]["healthy"], &nodes[1]["healthy"]], [false, true]);
    assert_has(nodes[0]["error"].as_str().unwrap(), &["replica"]);
    assert_eq!(proxy.metric(UP), 0);

    servers[0].ask::<()>("REPLICAOF NO ONE");
    assert_eq!((&*client.ask(&write), proxy.metric(UP)), ("+OK", 1));
    assert!(proxy.status()["pools"][0]["nodes"][0]["error"].is_null());
}

#[test]
fn writes_that_a_replica_refuses_count_as_failed_and_a_clients_mistakes_do_not() {
    let ((servers, proxy), primary) = (with_redis("--timeout 3"), Redis::start());
    let (mut client, [key, other]) = (proxy.connect(), [0, 1].map(|node| proxy.key_of(node)));
    assert_has(client.ask(&format!("SET {other} v\nLPOP {other}")), &["-WRONGTYPE"]);
    servers[0].ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", primary.port));
    for write in [format!("SET {key} v"), format!("DEL {key}"), format!("MSET {key} v {other} v")] {
        assert_has(client.ask(&write), &["READONLY"]);
    }
    eventually(|| proxy.metric(FAILED) >= 3);
    assert_eq!(proxy.metric(FAILED), 3);
}

#[test]
fn a_node_in_cluster_mode_is_warned_of_before_any_request() {
    let servers = [Cluster::lone_node(), Redis::start()];
    let proxy = Proxy::start(redis_pool(&servers), "--timeout 60");
    proxy.process.await_log("cluster mode");
    let log = proxy.process.log();
    assert_has(log.lines().find(|line| line.contains("cluster mode")).unwrap(), &["WARN"]);
    let nodes = &proxy.status()["pools"][0]["nodes"];
    assert_has(nodes[0]["warning"].as_str().unwrap(), &["cluster"]);
    assert!(nodes[1]["warning"].is_null());
    assert_eq!(proxy.connect().ask(&format!("INCR {}", proxy.key_of(1))), ":1");
}

#[test]
fn a_node_that_may_not_be_asked_about_itself_is_healthy_and_has_no_warning() {
    let servers = [Redis::start()];
    servers[0].ask::<()>("ACL SETUSER default -info -role -cluster");
    let proxy = Proxy::start(redis_pool(&servers), "--timeout 60");
    assert_eq!((&*proxy.connect().ask("INCR n"), proxy.metric(UP)), (":1", 1));
    assert!(proxy.status()["pools"][0]["nodes"][0]["warning"].is_null());
    assert!(!proxy.process.log().contains("cluster mode"));
}
