//! Changing a store's nodes.

use std::sync::atomic::{AtomicBool, Ordering};

use ringway::{Node, Scheme};
use ringway_store::{Step, Store};
use ringway_testkit::{Redis, pool};

use crate::support::*;

#[test]
fn each_change_moves_exactly_the_keys_whose_owner_changes() {
    for servers in Servers::all() {
        let store = filled(&servers.topology(3), 3000);
        let changes: [&dyn Fn() -> _; 3] =
            [&|| store.add_node(servers.fourth()), &|| store.set_weight("b", 3.0), &|| {
                store.remove_node("a")
            }];
        for change in changes {
            let old = store.topology();
            let moved = change().unwrap();
            assert!(moved > 0 && moved == moving(&old, &store.topology(), 3000));
            assert_whole(&store, 3000);
        }
        if servers.protocol != "memory" {
            assert_settled(&store.topology(), 3000);
        }
    }
}

#[test]
fn threads_lose_no_write_and_miss_no_read_during_changes() {
    for servers in Servers::all() {
        let (store, is_done) = (filled(&servers.topology(3), 500), AtomicBool::new(false));
        let count_up = |thread: usize| {
            for round in (0..100_000).take_while(|_| !is_done.load(Ordering::Relaxed)) {
                let key = format!("counter:{thread}:{}", round % 20);
                let expected = (round >= 20).then(|| (round - 20).to_string().into_bytes());
                assert_eq!(store.get(&key).unwrap(), expected);
                store.set(&key, round.to_string(), None).unwrap();
            }
        };
        std::thread::scope(|scope| {
            (0..2).for_each(|thread| drop(scope.spawn(move || count_up(thread))));
            scope.spawn(|| {
                (0..10_000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| assert_whole(&store, 500))
            });
            let changed = (0..4).try_for_each(|_| {
                store.add_node(servers.fourth()).and_then(|_| store.remove_node("d")).map(drop)
            });
            is_done.store(true, Ordering::Relaxed);
            changed.unwrap();
        });
    }
}

#[test]
fn the_last_node_goes_only_when_it_is_empty() {
    for servers in Servers::all() {
        let store = filled(&servers.topology(1), 1);
        assert_fails(store.remove_node("a"), &["no live node would be left"]);
        assert_fails(store.set_weight("a", 0.0), &["no live node would be left"]);
        store.delete("key:0").unwrap();
        assert_eq!(store.remove_node("a").unwrap(), 0);
        assert_eq!(store.add_node(servers.fourth()).unwrap(), 0);
    }
}

#[test]
fn a_failure_before_the_switch_keeps_the_old_nodes_and_takes_its_copies_back() {
    // Under modulo, the old nodes receive copies too.
    let servers: [Redis; 3] = redis_servers();
    let old = pool("redis", servers[..2].iter().map(Redis::address))
        .scheme(Scheme::MODULO)
        .build()
        .unwrap();
    filled(&old, 9000);
    let mut newcomer = servers[2].connect();
    let options = once_at(Step::Copying, 1000, move || {
        redis::cmd("CONFIG").arg(&["SET", "maxmemory", "1"]).exec(&mut newcomer).unwrap()
    });
    let store = Store::open_with(&old, &options).unwrap();
    let third = || Node::new("c").with_address(servers[2].address());
    assert_fails(
        store.add_node(third()),
        &["node \"c\"", "too little room", "The old nodes are kept"],
    );
    assert_eq!(store.topology(), old);
    assert_settled(&old, 9000);
    assert_eq!(servers[2].ask::<u64>("DBSIZE"), 0);

    servers[2].ask::<()>("CONFIG SET maxmemory 0");
    store.add_node(third()).unwrap();
    assert_settled(&store.topology(), 9000);
}

#[test]
fn a_node_that_rejoins_with_old_keys_cannot_revive_them() {
    for servers in Servers::networked() {
        let store = filled(&servers.topology(4), 200);
        store.abandon(["d"]).unwrap();
        assert_fails(store.add_node(servers.fourth()), &["node \"d\"", "stale or deleted"]);
        assert_eq!(store.topology(), servers.topology(3));
    }
}

#[test]
fn taking_copies_back_spares_a_value_that_was_there_before() {
    let (servers, [old, _]) = redis_pair(200);
    let node = Node::new("b").with_address(servers[1].address());
    let new = ringway::Placement::new(&on_redis(&servers)).unwrap();
    let key = keys(200).into_iter().find(|key| new.locate(key).unwrap().name() == "b").unwrap();
    let options = command_at(Step::Copying, 0, &servers[1], &format!("SET {key} newer"));
    assert_fails(Store::open_with(&old, &options).unwrap().add_node(node), &["different value"]);
    assert_eq!(servers[1].ask::<Vec<String>>("KEYS *"), [key]);
}
