//! The proxy in front of a pool with groups.

use ringway::{Group, Node, Topology, TopologyBuilder};
use ringway_testkit::{Redis, eventually};

use crate::support::*;

/// Node `c` has no weight, and holds all keys but those under `cache:`.
fn grouped(servers: &[Redis; 3]) -> TopologyBuilder {
    let node = |((name, weight), server): ((_, f64), &Redis)| {
        Node::new(name).with_address(server.address()).with_weight(weight)
    };
    Topology::builder()
        .option("protocol", "redis")
        .nodes([("a", 1.0), ("b", 1.0), ("c", 0.0)].into_iter().zip(servers).map(node))
        .spread(["cache:"])
        .group(Group::new("main").with_prefixes([""]).with_node("c"))
}

fn start() -> ([Redis; 3], Proxy) {
    let servers = [(); 3].map(|()| Redis::start());
    let proxy = Proxy::start(grouped(&servers), "--timeout 60");
    (servers, proxy)
}

#[test]
fn a_node_of_no_weight_serves_its_group_and_counts_as_part_of_the_pool() {
    let (servers, proxy) = start();
    let mut client = proxy.connect();
    client.ask(&(0..50).map(|it| format!("SET cache:{it} v\n")).collect::<String>());
    assert_eq!(client.ask("RPUSH ids 1 2\nMSET w:1 9 w:2 3\nRENAME ids list"), ":2 +OK +OK");
    assert_eq!(servers[2].ask::<u32>("DBSIZE"), 3);
    assert_eq!(client.ask("DBSIZE\nKEYS l*"), ":53 *1 $4 list");
    assert_eq!(client.ask("SORT list BY w:*"), "*2 $1 2 $1 1");
    for pattern in ["cache:*", "c*", "*"] {
        assert_has(client.ask(&format!("SORT list GET {pattern}")), &["-ERR", "different nodes"]);
    }
    let cure =
        r#"add ["cache:"] to the prefixes of the group "main" and list ["cache:"] nowhere else"#;
    assert_has(client.ask("RENAME list cache:1"), &["-ERR", cure]);
}

#[test]
fn home_is_the_node_of_the_group_that_takes_all_the_rest() {
    let (mut servers, proxy) = start();
    let (mut client, mut subscriber) = (proxy.connect(), proxy.connect());
    let script = "EVAL return(redis.call('incr','n')) 0";
    subscriber.ask("SUBSCRIBE news");
    assert_eq!(client.ask(&format!("{script}\nGET n\nPUBLISH news x")), ":1 $1 1 :1");
    assert_eq!(subscriber.reply(), "*3 $7 message $4 news $1 x");
    assert_has(servers[2].ask::<String>("INFO commandstats"), &["cmdstat_publish"]);

    // On another node, the script would count from nothing.
    servers[2].process.kill();
    eventually(|| client.ask("PUBLISH news x").starts_with(':'));
    assert_has(client.ask(script), &["-ERR", "\"c\""]);
    assert_eq!(servers[..2].iter().map(|it| it.ask::<u32>("DBSIZE")).sum::<u32>(), 0);
}

#[test]
fn a_reload_that_would_move_a_group_is_refused() {
    let (servers, proxy) = start();
    let mut client = proxy.connect();
    client.ask("SET k v");
    let repinned =
        grouped(&servers).build().unwrap().to_string().replace("node = \"c\"", "node = \"a\"");
    std::fs::write(proxy.process.path("pool.toml"), repinned).unwrap();
    proxy.process.signal("HUP");
    proxy.process.await_log("other groups would move keys");
    assert_eq!(client.ask("GET k"), "$1 v");
}
