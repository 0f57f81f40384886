//! No source is deleted for a copy that a failover would lose.

use std::sync::{Arc, Mutex};

use ringway::Node;
use ringway_backend::{Access, Server};
use ringway_store::{Options, Store};
use ringway_testkit::{Redis, eventually};

use crate::support::*;

fn frozen_replica_of(primary: &Redis) -> Redis {
    primary.ask::<()>("CONFIG SET repl-diskless-sync-delay 0");
    let replica = Redis::with(&["--replicaof", "127.0.0.1", &primary.port.to_string()]);
    eventually(|| primary.ask::<String>("INFO replication").contains("state=online"));
    replica.process.signal("STOP");
    replica
}

/// Options that note what the move waits for.
fn observed() -> (Options, impl Fn() -> bool) {
    let said = Arc::<Mutex<String>>::default();
    let noted = Arc::clone(&said);
    let options = Options::default().waiting(move |whom| noted.lock().unwrap().extend(whom));
    (options, move || said.lock().unwrap().contains("has a replica"))
}

#[test]
fn a_move_waits_for_a_frozen_replica_and_says_so_with_or_without_wait() {
    for rights in ["+wait", "-wait", "-publish"] {
        let ([from, to], [old, new]) = redis_pair(500);
        to.ask::<()>(&format!("ACL SETUSER default {rights}"));
        let (replica, (options, is_waiting)) = (frozen_replica_of(&to), observed());
        std::thread::scope(|scope| {
            let running = scope.spawn(|| migrate(&old, &new, &options));
            eventually(is_waiting);
            assert_eq!(from.ask::<u64>("DBSIZE"), 501);
            replica.process.signal("CONT");
            assert_eq!(running.join().unwrap().unwrap(), 500);
        });
        assert!(replica.ask::<u64>("DBSIZE") >= 500);
    }
}

#[test]
fn the_wait_covers_the_writes_of_other_connections() {
    let primary = Redis::start();
    let access = Access::read(&on_redis([&primary]), 10 * BRIEF).unwrap();
    let mut connection = Server::new(&primary.address(), &access).connect("test").unwrap();
    let replica = frozen_replica_of(&primary);
    replica.process.signal("CONT");
    connection.mark(b"own", b"write").unwrap();
    let mut wait = || connection.replication().unwrap().wait(1, BRIEF).unwrap();
    eventually(&mut wait);
    replica.process.signal("STOP");
    primary.ask::<()>("SET late write");
    assert!(!wait());
    replica.process.signal("CONT");
    eventually(wait);
    assert!(replica.ask::<bool>("EXISTS late"));
}

#[test]
fn a_replica_that_is_lost_stops_the_move_until_it_is_run_again() {
    let ([from, to], [old, new]) = redis_pair(500);
    let (mut replica, (options, is_waiting)) = (frozen_replica_of(&to), observed());
    std::thread::scope(|scope| {
        let running = scope.spawn(|| migrate(&old, &new, &options.timeout(2 * BRIEF)));
        eventually(is_waiting);
        replica.process.kill();
        assert_fails(running.join().unwrap(), &["node \"z\"", "has lost a replica"]);
    });
    assert_eq!(from.ask::<u64>("DBSIZE"), 501);
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 500);
}

#[test]
fn a_store_does_not_switch_while_a_replica_lags_nor_wait_without_end() {
    let ([_from, to], [old, _]) = redis_pair(500);
    let _replica = frozen_replica_of(&to);
    let store = Store::open_with(&old, &Options::default().timeout(2 * BRIEF)).unwrap();
    let outcome = store.add_node(Node::new("b").with_address(to.address()));
    assert_fails(outcome, &["has a replica", "The old nodes are kept"]);
    assert_eq!(to.ask::<u64>("DBSIZE"), 0);
    assert_settled(&old, 500);
}
