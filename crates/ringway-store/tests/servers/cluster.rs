//! A store on a real Redis Cluster.

use ringway::{Group, Node, Scheme, Topology};
use ringway_store::{Audit, Options, Store};
use ringway_testkit::{Cluster, Redis, pool};

use crate::support::*;

fn seeded_by(server: &Redis) -> Topology {
    pool("redis", [server.address()]).scheme(Scheme::REDIS_CLUSTER).build().unwrap()
}

#[test]
fn single_and_batched_calls_stay_right_while_the_cluster_reshards() {
    const KEYS: usize = 5000;
    let cluster = Cluster::start(3);
    let store = filled(&seeded_by(&cluster.nodes[0]), KEYS);
    let [from, to] = [0, 2].map(|node| cluster.nodes[node].ask::<String>("CLUSTER MYID"));
    let mut reshard = cluster.cli("reshard");
    let mut reshard = reshard
        .args(["--cluster-from", &from, "--cluster-to", &to, "--cluster-slots", "2000"])
        .spawn()
        .unwrap();
    let (keys, mut rounds) = (keys(KEYS), 0);
    while reshard.try_wait().unwrap().is_none() && rounds < 10_000 {
        rounds += 1;
        let value = rounds.to_string();
        store
            .set_many(keys.iter().flat_map(|key| [(key, "overwritten"), (key, &*value)]), None)
            .unwrap();
        assert!(
            store
                .get_many(&keys)
                .unwrap()
                .iter()
                .all(|found| found.as_deref() == Some(value.as_bytes()))
        );
        for key in keys.iter().skip(rounds % 50).step_by(50) {
            assert!(store.delete(key).unwrap() && store.get(key).unwrap().is_none());
            store.set(key, &value, None).unwrap();
        }
    }
    assert!(reshard.wait().unwrap().success() && rounds > 1);
    assert!(cluster.nodes[0].ask::<String>("INFO errorstats").contains("errorstat_MOVED"));
    assert_eq!(cluster.nodes.iter().map(|node| node.ask::<usize>("DBSIZE")).sum::<usize>(), KEYS);
}

#[test]
fn a_half_moved_slot_is_followed_and_node_changes_are_refused() {
    let cluster = Cluster::start(3);
    let (source, target) = (&cluster.nodes[2], &cluster.nodes[0]);
    let store = Store::open(&seeded_by(target)).unwrap();
    // These are in slot 12182.
    store.set_many([("{foo}stays", "1"), ("{foo}goes", "2")], None).unwrap();
    target.ask::<()>(&format!(
        "CLUSTER SETSLOT 12182 IMPORTING {}",
        source.ask::<String>("CLUSTER MYID")
    ));
    source.ask::<()>(&format!(
        "CLUSTER SETSLOT 12182 MIGRATING {}",
        target.ask::<String>("CLUSTER MYID")
    ));
    source.ask::<()>(&format!("MIGRATE 127.0.0.1 {} {{foo}}goes 0 5000", target.port));
    store.set("{foo}new", "3", None).unwrap();
    assert_eq!(
        store.get_many(["{foo}stays", "{foo}goes", "{foo}new"]).unwrap(),
        [b"1", b"2", b"3"].map(|value| Some(value.to_vec()))
    );
    assert_eq!(target.ask::<u64>("DBSIZE"), 2);
    assert_eq!(store.keys().unwrap(), ["{foo}goes", "{foo}new", "{foo}stays"].map(str::as_bytes));

    assert_fails(store.add_node(Node::unnamed("127.0.0.1:1")), &["changes its own nodes"]);
    let ring = on_redis(&cluster.nodes);
    assert_fails(Store::open(&ring).unwrap().get_many(keys(50)), &["cluster mode"]);
    assert_fails(
        migrate(&ring, &on_redis(&cluster.nodes[..2]), &Options::default()),
        &["cluster mode"],
    );
    assert_fails(
        Audit::run(&ring, &Options::default()).unwrap().delete_strays(),
        &["cluster mode"],
    );
}

#[test]
fn plain_servers_under_the_cluster_scheme_take_node_changes() {
    let [first, second] = redis_servers();
    let store = filled(&seeded_by(&first), 500);
    assert!(store.add_node(Node::new("b").with_address(second.address())).unwrap() > 200);
    assert_settled(&store.topology(), 500);
}

#[test]
fn a_real_cluster_refuses_groups() {
    let cluster = Cluster::start(3);
    let mut topology = seeded_by(&cluster.nodes[0]);
    topology.set_groups([Group::new("main").with_prefixes([""])], ["cache:"]).unwrap();
    assert_fails(Store::open(&topology), &["Redis Cluster", "remove the groups", "hash tags"]);
}
