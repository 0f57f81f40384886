//! Servers on which a move is not root.

use ringway_store::{Migration, Options, Step, Store};
use ringway_testkit::{Redis, Relay, pool};

use crate::support::*;

fn deny(server: &Redis, commands: &str) {
    server.ask::<()>(&format!("ACL SETUSER default {commands}"));
}

#[test]
fn a_move_needs_neither_acl_nor_config_and_still_notices_writers() {
    let renamed = ["--rename-command", "ACL", "", "--rename-command", "CONFIG", ""];
    let [from, to] = [(); 2].map(|()| Redis::with(&renamed));
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    filled(&old, 100);
    let write = command_at(Step::Copying, 0, &from, "SET key:0 key:0");
    assert_fails(migrate(&old, &new, &write), &["is taking writes"]);
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 100);
    assert_settled(&new, 100);
}

#[test]
fn a_safeguard_that_cannot_work_is_named_with_its_command() {
    let ([from, to], [old, new]) = redis_pair(100);
    from.ask::<()>("EXPIRE key:0 600");
    deny(&from, "-command -object -client -time -multi -config -acl");
    let migration = Migration::prepare(&old, &new, &Options::default()).unwrap();
    let warnings = migration.warnings().concat();
    for part in ["ACL CAT", "active writers", "OBJECT IDLETIME", "CLIENT SETNAME", "CLIENT LIST"] {
        assert!(warnings.contains(part), "no {part:?} in: {warnings}");
    }
    assert_eq!(migration.run().unwrap(), 100);
    assert!((500..=600).contains(&to.ask::<u64>("TTL key:0")));
}

#[test]
fn a_command_that_a_move_cannot_do_without_is_asked_for_in_the_check() {
    for (server, command) in [(0, "DUMP"), (0, "UNLINK"), (0, "SET"), (1, "RESTORE"), (1, "EXISTS")]
    {
        let (servers, [old, new]) = redis_pair(10);
        deny(&servers[server], &format!("-{command}"));
        let refusal = Migration::prepare(&old, &new, &Options::default());
        assert_fails(refusal, &[&format!("does not allow {command}")]);
    }
}

#[test]
fn a_store_that_may_not_kill_recovers_from_a_time_out_once_the_write_has_landed() {
    let server = Redis::start();
    deny(&server, "-client");
    let relay = Relay::to(server.address());
    let topology = pool("redis", [relay.address()]).build().unwrap();
    let store = Store::open_with(&topology, &Options::default().timeout(BRIEF)).unwrap();
    relay.hold(b"older");
    assert_fails(store.set("k", "older", None), &["did not answer"]);
    assert_fails(store.set("k", "newer", None), &["did not answer"]);
    relay.release();
    store.set("k", "newer", None).unwrap();
    assert_eq!(server.ask::<String>("GET k"), "newer");
}
