//! `reshard --already-there`, after a failover by hand.

use std::fs;

use ringway_store::Store;
use ringway_testkit::pool;

use super::support::*;

#[test]
fn it_scans_no_node_and_minds_no_stray() {
    let (mut node, other) = (Replicated::start(1), Replicated::start(1));
    let mut site = Site::with(BINARY, "redis", &[]);
    let topologies =
        [("old", &node.0[0]), ("new", &node.0[1]), ("wrong", &other.0[1])].map(|(name, server)| {
            let topology = pool("redis", [server.address(), other.0[0].address()]).build().unwrap();
            fs::write(site.path(&format!("{name}.toml")), topology.to_string()).unwrap();
            topology
        });
    let keys: Vec<_> = (0..100_000).map(|number| format!("key{number}")).collect();
    Store::open(&topologies[0]).unwrap().set_many(keys.iter().map(|key| (key, "v")), None).unwrap();
    let [key, stray] = [(); 2].map(|()| node.0[0].ask::<String>("RANDOMKEY"));
    other.0[0].ask::<()>(&format!("SET {stray} stray"));
    [&node, &other].iter().for_each(|it| it.await_replicas(0));
    site.add_proxy("old.toml --timeout 60");
    node.0[0].process.kill();
    [&node, &other].iter().for_each(|it| it.0[1].ask("REPLICAOF NO ONE"));

    assert_has(
        failed(site.reshard("wrong.toml --already-there --yes"), 1),
        &["node \"a\"", "which it does not own"],
    );
    assert_has(
        succeeded(site.reshard("new.toml --already-there --yes").output()),
        &["none was scanned"],
    );
    assert_eq!(Wire::to(site.proxies[0].port).ask(&format!("APPEND {key} w")), ":2");
    assert_eq!(calls(&other.0[0], "scan"), 0);
    assert!(calls(&node.0[1], "scan") <= 2);
    assert_eq!(other.0[0].ask::<String>(&format!("GET {stray}")), "stray");
}
