//! What goes wrong in the middle of a move.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use ringway::Topology;
use ringway_store::{Audit, Migration, OnConflict, Options, Step, Store};
use ringway_testkit::{DelayRelay, Memcached, Redis, Relay, eventually, pool};

use crate::support::*;

const KEYS: usize = 5000;

fn full_source(protocol: &str, from: String, to: String) -> [Topology; 2] {
    let topologies = from_one_to_another(protocol, from, to);
    filled(&topologies[0], KEYS);
    topologies
}

#[test]
fn a_restore_whose_reply_is_lost_leaves_one_copy_when_run_again() {
    let [from, to] = redis_servers();
    let relay = Relay::to(to.address());
    let [old, new] = full_source("redis", from.address(), relay.address());
    relay.hold(b"RESTORE\r\n$8\r\nkey:");
    assert_fails(
        migrate(&old, &new, &Options::default().timeout(BRIEF)),
        &["did not answer", "No source key was deleted"],
    );
    relay.release();
    assert!(to.ask::<u64>("DBSIZE") > 1);
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), KEYS as u64);
    assert_settled(&new, KEYS);
    assert_eq!(from.ask::<u64>("DBSIZE"), 0);
}

#[test]
fn a_restore_that_lands_late_revives_nothing() {
    let [from, to] = redis_servers();
    let relay = Relay::to(to.address());
    let [old, new] = full_source("redis", from.address(), relay.address());
    relay.hold(b"RESTORE\r\n$8\r\nkey:");
    assert_fails(migrate(&old, &new, &Options::default().timeout(BRIEF)), &["did not answer"]);
    migrate(&old, &new, &Options::default()).unwrap();
    to.ask::<()>("FLUSHALL");
    relay.release();
    assert_eq!(to.ask::<u64>("DBSIZE"), 0);
}

#[test]
fn a_destination_that_restarts_or_loses_a_copy_keeps_the_source() {
    let [from, to] = redis_servers();
    let [old, new] = full_source("redis", from.address(), to.address());
    assert_fails(
        migrate(&old, &new, &command_at(Step::Cleaning, 0, &to, "FLUSHALL")),
        &["has lost its copy"],
    );
    let to = Arc::new(Mutex::new(to));
    let restarting = Arc::clone(&to);
    assert_fails(
        migrate(
            &old,
            &new,
            &once_at(Step::Copying, KEYS as u64, move || restarting.lock().unwrap().restart()),
        ),
        &["has restarted"],
    );
    assert_whole(&Store::open(&old).unwrap(), KEYS);
    migrate(&old, &new, &Options::default()).unwrap();
    assert_settled(&new, KEYS);
}

#[test]
fn a_write_during_the_move_is_never_deleted_and_never_passes_for_success() {
    for servers in Servers::networked() {
        let [old, new] = from_one_to_another(
            servers.protocol,
            servers.addresses[0].clone(),
            servers.addresses[1].clone(),
        );
        for (step, done, key, complaint) in [
            (Step::Copying, 100, "key:7", "is taking writes"),
            (Step::Cleaning, 0, "key:7", "took a write to \"key:7\""),
            (Step::Cleaning, 0, "fresh", "on the wrong node"),
        ] {
            let writer = filled(&old, 100);
            let options =
                once_at(step, done, move || writer.set(key, "written late", None).unwrap());
            assert_fails(migrate(&old, &new, &options), &[complaint, "writers are still active"]);
            migrate(&old, &new, &Options::default().on_conflict(OnConflict::KeepSource)).unwrap();
            let store = Store::open(&new).unwrap();
            assert_eq!(store.get(key).unwrap(), Some("written late".into()));
            store.delete(key).unwrap();
        }
    }
}

#[test]
fn overlapping_batches_from_a_distant_source_keep_a_late_write() {
    for servers in Servers::networked() {
        let relay = DelayRelay::to(servers.addresses[0].clone(), Duration::from_millis(2));
        let [old, new] =
            full_source(servers.protocol, relay.address(), servers.addresses[1].clone());
        let writer = Store::open(&old).unwrap();
        let options =
            once_at(Step::Cleaning, 0, move || writer.set("key:7", "late", None).unwrap());
        assert_fails(migrate(&old, &new, &options), &["took a write to \"key:7\""]);
        migrate(&old, &new, &Options::default().on_conflict(OnConflict::KeepSource)).unwrap();
        let store = Store::open(&new).unwrap();
        assert_eq!(store.get("key:7").unwrap(), Some("late".into()));
        store.set("key:7", "key:7", None).unwrap();
        assert_settled(&new, KEYS);
    }
}

#[test]
fn an_unfinished_move_blocks_all_but_itself_and_its_reverse() {
    for servers in Servers::networked() {
        let (old, new) = (servers.topology(3), servers.topology(4));
        let writer = filled(&old, KEYS);
        let options =
            once_at(Step::Copying, 1, move || writer.set("key:0", "key:0", None).unwrap());
        assert!(migrate(&old, &new, &options.labels("three.toml", "four.toml")).is_err());

        let advice =
            ["ringway migrate three.toml four.toml", "ringway migrate four.toml three.toml"];
        let options = Options::default();
        for topology in [&old, &new] {
            assert_fails(Audit::run(topology, &options).unwrap().delete_strays(), &advice);
            assert_fails(Migration::of_strays(topology, &options), &advice);
        }
        assert_fails(migrate(&old, &servers.topology(2), &options), &advice);
        assert_fails(Store::open(&old).unwrap().remove_node("c"), &advice);
        migrate(&new, &old, &options).unwrap();
        assert_settled(&old, KEYS);
        assert_eq!(Audit::run(&new, &options).unwrap().nodes()[3].keys(), 0);
    }
}

#[test]
fn a_run_that_is_taken_over_by_its_reverse_deletes_nothing_more() {
    for servers in Servers::networked() {
        let [old, new] = full_source(
            servers.protocol,
            servers.addresses[0].clone(),
            servers.addresses[1].clone(),
        );
        let (back_from, back_to) = (new.clone(), old.clone());
        let options = once_at(Step::Cleaning, 1, move || {
            migrate(&back_from, &back_to, &Options::default()).unwrap();
        });
        assert!(migrate(&old, &new, &options).is_err());
        assert_settled(&old, KEYS);
    }
}

#[test]
fn a_marker_of_the_first_format_is_read_and_one_of_a_later_format_stops_everything() {
    let server = Redis::start();
    let audit = |marker: &str| {
        redis::cmd("SET").arg("__ringway__:move").arg(marker).exec(&mut server.connect()).unwrap();
        Audit::run(&on_redis([&server]), &Options::default())
    };
    let found = audit("ringway move 1\n0123456789abcdef\nx-1\ny-2\nold.toml\nnew.toml\n").unwrap();
    assert!(
        found.unfinished_move().unwrap().to_string().contains("ringway migrate old.toml new.toml")
    );
    assert_eq!(found.nodes()[0].keys(), 0);
    assert_fails(audit("ringway move 2\n"), &["cannot read"]);
}

/// Leaves a move unfinished, with every copy made and nothing deleted.
fn stop_after_copying(old: &Topology, new: &Topology) {
    let writer = Store::open(old).unwrap();
    let write = once_at(Step::Copying, 0, move || writer.set("key:0", "key:0", None).unwrap());
    assert_fails(migrate(old, new, &write.already_there(Some(false))), &["is taking writes"]);
}

#[test]
fn a_key_deleted_during_the_move_is_named() {
    let [from, to] = redis_servers();
    let [old, new] = full_source("redis", from.address(), to.address());
    let options = command_at(Step::Cleaning, 0, &from, "UNLINK key:7");
    assert_fails(migrate(&old, &new, &options), &["no longer has \"key:7\"", "delete it on \"z\""]);
}

#[test]
fn a_move_can_be_finished_without_a_node_that_died_during_it() {
    for mut servers in Servers::networked() {
        let (old, new) = (servers.topology(3), servers.topology(4));
        filled(&old, KEYS);
        stop_after_copying(&old, &new);
        servers.processes[2].kill();
        let options = Options::default().abandon("c");
        migrate(&old, &new, &options).unwrap();
        let mut rest = new.clone();
        rest.remove_node("c").unwrap();
        migrate(&new, &rest, &options).unwrap();
        let kept =
            Store::open(&rest).unwrap().get_many(keys(KEYS)).unwrap().iter().flatten().count();
        assert_eq!(kept as u64, KEYS as u64 - moving(&new, &rest, KEYS));
    }
}

#[test]
fn a_copy_between_two_databases_resumes_but_is_never_taken_to_be_there_already() {
    let server = Redis::start();
    let [old, new] =
        [1, 2].map(|db| pool("redis", [server.address()]).option("db", db).build().unwrap());
    filled(&old, KEYS);
    let claim = |is_there| Options::default().already_there(Some(is_there));
    assert_fails(migrate(&old, &new, &claim(true)), &["its new server holds none"]);
    stop_after_copying(&old, &new);
    assert_fails(migrate(&old, &new, &claim(true)), &["a move is unfinished"]);
    migrate(&old, &new, &claim(false)).unwrap();
    assert_settled(&new, KEYS);
}

#[test]
fn a_store_that_has_written_since_adopts_no_copies_of_an_unfinished_move() {
    for servers in Servers::networked() {
        let store = filled(&servers.topology(3), 200);
        stop_after_copying(&servers.topology(3), &servers.topology(4));
        assert_fails(store.add_node(servers.fourth()), &["stale or deleted"]);
        Store::open(&servers.topology(3)).unwrap().add_node(servers.fourth()).unwrap();
        assert_settled(&servers.topology(4), 200);
    }
}

#[test]
fn copies_from_before_and_a_lost_marker_get_warnings() {
    let [from, mut to] = redis_servers();
    let [old, new] = full_source("redis", from.address(), to.address());
    let warnings =
        || Migration::prepare(&old, &new, &Options::default()).unwrap().warnings().concat();
    assert_eq!(warnings(), "");
    migrate(&old, &new, &Options::default().copy_only(true)).unwrap();
    assert!(warnings().contains("on their new owner already"));
    stop_after_copying(&old, &new);
    to.restart();
    assert!(warnings().contains("\"z\" lacks the earlier run's marker"));
}

#[test]
fn a_new_cas_token_on_an_unchanged_item_does_not_stop_the_move() {
    let (from, to) = (Memcached::start(), Memcached::start());
    let relay = Relay::to(from.address());
    let [old, new] = from_one_to_another("memcached", relay.address(), to.address());
    filled(&old, 1);
    // Storing it again gives a new token, as the server does when it moves an item to free a page.
    relay.hold(b"md key:0");
    let moved = std::thread::scope(|scope| {
        let running = scope.spawn(|| migrate(&old, &new, &Options::default().ignore_writers(true)));
        eventually(|| relay.is_holding());
        from.ask("ms key:0 5\nkey:0");
        relay.resume();
        running.join().unwrap()
    });
    assert_eq!(moved.unwrap(), 1);
    assert_settled(&new, 1);
}
