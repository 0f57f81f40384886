//! Adding, changing or repinning a group is a move like any other.

use ringway::{Group, Topology};
use ringway_store::{Audit, Migration, Options, Store};
use ringway_testkit::Redis;

use crate::support::*;

const KEYS: usize = 2000;

fn pinned(prefix: &str, node: &str) -> Group {
    Group::new(format!("of {prefix}")).with_prefixes([prefix]).with_node(node)
}

fn grouped(base: &Topology, groups: &[Group], spread: &[&str]) -> Topology {
    let mut topology = base.clone();
    topology.set_groups(groups.to_vec(), spread.to_vec()).unwrap();
    topology
}

/// Each is a change from the one before, and the first from no groups.
fn changes() -> [(Vec<Group>, Vec<&'static str>); 6] {
    let unpinned = Group::new("jobs").with_prefixes(["key:1", "key:2"]);
    [
        (vec![pinned("key:1", "a")], vec![]),
        (vec![pinned("key:1", "d")], vec![]),
        (vec![pinned("key:1", "d")], vec!["key:12"]),
        (vec![pinned("", "b"), pinned("key:1", "d")], vec!["key:12"]),
        (vec![unpinned], vec![]),
        (vec![], vec![]),
    ]
}

/// Node `d` has weight 0.
fn with_a_drained_node(servers: &Servers) -> Topology {
    let mut topology = servers.topology(4);
    topology.set_weight("d", 0.0).unwrap();
    topology
}

#[test]
fn a_migration_follows_every_change_to_the_groups() {
    for servers in Servers::networked() {
        let mut old = with_a_drained_node(&servers);
        filled(&old, KEYS);
        for (groups, spread) in changes() {
            let new = grouped(&old, &groups, &spread);
            let moved = migrate(&old, &new, &Options::default()).unwrap();
            assert!(moved > 100 && moved == moving(&old, &new, KEYS), "{new}");
            assert_settled(&new, KEYS);
            old = new;
        }
    }
}

#[test]
fn a_store_follows_every_change_to_the_groups() {
    for servers in Servers::all() {
        let store = filled(&with_a_drained_node(&servers), KEYS);
        for (groups, spread) in changes() {
            let old = store.topology();
            let moved = store.set_groups(groups, spread).unwrap();
            assert_eq!(moved, moving(&old, &store.topology(), KEYS));
            assert_whole(&store, KEYS);
            assert_eq!(store.keys().unwrap().len(), KEYS);
        }
    }
}

#[test]
fn a_pinned_group_stays_while_the_nodes_change() {
    for servers in Servers::all() {
        let store = filled(&grouped(&servers.topology(3), &[pinned("", "a")], &[]), KEYS);
        assert_eq!(store.add_node(servers.fourth()).unwrap(), 0);
        assert_fails(store.remove_node("a"), &["pinned", "another node"]);
        assert_fails(store.abandon(["a"]), &["pinned", "another node"]);
        for node in ["b", "c", "d"] {
            assert_eq!(store.remove_node(node).unwrap(), 0);
        }
        assert_eq!(store.set_weight("a", 0.0).unwrap(), 0);
        assert_fails(store.set_groups([pinned("", "a")], ["key:1"]), &["no live node"]);
        assert_whole(&store, KEYS);
    }
}

#[test]
fn a_dead_pinned_node_can_be_left_out_and_given_up() {
    let mut servers = Servers::networked().next().unwrap();
    let old = grouped(&servers.topology(4), &[pinned("key:1", "d")], &[]);
    filled(&old, KEYS);
    servers.processes[3].kill();
    let options = Options::default().abandon("d");
    let left: u64 = Audit::run(&old, &options).unwrap().nodes().iter().map(|it| it.keys()).sum();
    let new = grouped(&servers.topology(3), &[pinned("key:1", "a")], &[]);
    migrate(&old, &new, &options).unwrap();
    assert_eq!(Store::open(&new).unwrap().keys().unwrap().len() as u64, left);
}

/// Node `b` gets ten keys that a group pinned to `a` owns, four of them long unused.
fn with_strays(servers: &[Redis; 2]) -> Topology {
    eval(
        &servers[1],
        "for n = 1, 10 do redis.call('SET', 'made:' .. n, 'job') end \
         for n = 1, 4 do redis.call('RESTORE', 'made:' .. n, 0, redis.call('DUMP', 'made:' .. n), 'REPLACE', 'IDLETIME', 86400) end",
    );
    grouped(&on_redis(servers), &[pinned("made:", "a")], &[])
}

#[test]
fn strays_are_said_to_be_in_use_and_are_not_touched() {
    let servers = redis_servers();
    let (topology, options) = (with_strays(&servers), Options::default());
    for _ in 0..2 {
        assert_eq!(Audit::run(&topology, &options).unwrap().recently_used_strays(), Some(6));
        let words = ["may be in use", "6 were read or written in the last hour"];
        let message =
            assert_fails(Migration::prepare(&topology, &topology, &options), &words).to_string();
        assert!(message.find("ringway advise").unwrap() < message.find("--delete-strays").unwrap());
    }
    // The group that they need makes them no strays, and nothing is lost.
    let mended = grouped(&topology, &[pinned("made:", "b")], &[]);
    assert_eq!(migrate(&topology, &mended, &options).unwrap(), 0);
    assert_eq!(Store::open(&mended).unwrap().keys().unwrap().len(), 10);
}

#[test]
fn a_server_that_tells_no_idle_times_is_not_taken_to_have_idle_strays() {
    for command in ["CONFIG SET maxmemory-policy allkeys-lfu", "ACL SETUSER default -object"] {
        let servers = redis_servers();
        let (topology, options) = (with_strays(&servers), Options::default());
        servers[1].ask::<()>(command);
        assert_eq!(Audit::run(&topology, &options).unwrap().recently_used_strays(), None);
        assert_fails(
            Migration::prepare(&topology, &topology, &options),
            &["may be in use", "does not say when they were last used"],
        );
    }
}

#[test]
fn memcached_tells_of_its_strays_too() {
    let servers = Servers::networked().nth(1).unwrap();
    filled(&servers.topology(1), 50);
    let topology = grouped(&servers.topology(2), &[pinned("", "b")], &[]);
    let caution = Audit::run(&topology, &Options::default()).unwrap().stray_caution().unwrap();
    assert!(
        caution.contains("50 were read or written") && !caution.contains("advise"),
        "{caution}"
    );
}
