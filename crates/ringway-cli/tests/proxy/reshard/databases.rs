//! Moves of pools that own several databases. The tests write to the servers themselves.

use ringway::Topology;
use ringway_store::Store;

use super::support::*;

const KEYS: usize = 300;

fn write_topology(rig: &Rig, nodes: &str, settings: &str) {
    let text = format!("{settings}\n{}", rig.topology(nodes));
    std::fs::write(rig.path(&format!("{nodes}.toml")), text).unwrap();
}

fn store_in(rig: &Rig, nodes: &str, db: u32) -> Store {
    Store::open(&format!("db = {db}\n{}", rig.direct_topology(nodes)).parse().unwrap()).unwrap()
}

/// Database 1 has some of the keys of database 0, with other values. Only the move's file says
/// `databases`.
fn growing() -> Rig {
    let rig = Rig::lone("redis");
    let pairs = stored_keys().take(KEYS).map(|key| (key.clone(), format!("one {key}")));
    store_in(&rig, "abc", 1).set_many(pairs, None).unwrap();
    write_topology(&rig, "abcd", "databases = 16");
    rig
}

#[track_caller]
fn assert_whole(rig: &Rig, nodes: &str) {
    for (db, prefix, count) in [(0, "", stored_keys().count()), (1, "one ", KEYS)] {
        let values = store_in(rig, nodes, db).get_many(stored_keys().take(count)).unwrap();
        let wanted =
            stored_keys().take(count).map(|key| Some(format!("{prefix}{key}").into_bytes()));
        assert!(values.into_iter().eq(wanted), "in database {db}");
    }
    write_topology(rig, nodes, "databases = 16");
    succeeded(rig.ringway(&format!("audit {nodes}.toml")).output());
}

fn in_force(rig: &Rig) -> Topology {
    rig.status()["topology"].as_str().unwrap().parse().unwrap()
}

#[test]
fn databases_that_join_the_pool_move_with_it_under_traffic() {
    let rig = growing();
    let traffic = rig.traffic(PATIENT);
    let report = rig.run("abcd.toml");
    assert_has(report["warnings"].to_string(), &["in database 1, which joins the pool"]);
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
    assert_whole(&rig, "abcd");
    assert_eq!(in_force(&rig).option("databases"), Some("16"));
}

#[test]
fn a_key_of_a_joining_database_that_is_not_on_its_owner_stops_the_move() {
    let rig = growing();
    let key = rig.keys_between(["b", "d"]).next().unwrap();
    rig.server('a').ask(&format!("SELECT 7\nSET {key} foreign"));
    assert_has(rig.refused("abcd.toml"), &[&key, "in database 7", "would join the pool", "--fix"]);
    write_topology(&rig, "abc", "databases = 16");
    succeeded(rig.ringway("audit abc.toml --fix --yes").output());
    rig.run("abcd.toml");
    assert_eq!(rig.server('d').ask(&format!("SELECT 7\nGET {key}")), "+OK $7 foreign");
}

#[test]
fn a_reported_key_is_copied_or_deleted_in_every_database_even_one_that_was_empty() {
    let rig = growing();
    let keys: Vec<_> = rig.keys_between(["a", "d"]).take(4).collect();
    let [moved, deleted, changed, last] = &keys[..] else { panic!() };
    let mut a = rig.server('a');
    a.ask(&format!("MSET {deleted} zero {changed} zero\nSELECT 1\nSET {changed} one"));
    a.ask(&format!("SELECT 2\nMSET {moved} two {deleted} two"));
    let mut copier = rig.stopped_at("catching up", b"LIST");
    // It leaves database 2 empty at the source.
    assert_eq!(a.ask(&format!("MOVE {moved} 9\nDEL {deleted}")), ":1 :1");
    a.ask(&format!("SELECT 1\nSET {changed} new"));
    rig.stop_again(&copier, "holding", b"PING");
    a.ask(&format!("SELECT 15\nSET {last} fifteen"));
    rig.relay.resume();
    assert_succeeds(&mut copier);

    let mut d = rig.server('d');
    assert_eq!(d.ask(&format!("MGET {deleted} {changed} {last}")), "*3 $4 zero $4 zero $-1");
    assert_eq!(d.ask(&format!("SELECT 1\nGET {changed}\nSELECT 2\nDBSIZE")), "+OK $3 new +OK :0");
    assert_eq!(d.ask(&format!("SELECT 9\nGET {moved}")), "+OK $3 two");
    assert_eq!(d.ask(&format!("SELECT 15\nGET {last}")), "+OK $7 fifteen");
    assert_whole(&rig, "abcd");
}

#[test]
fn a_move_that_is_killed_in_any_phase_is_resumed_in_every_database() {
    for phase in PHASES {
        let rig = growing();
        let key = rig.moving_key();
        rig.server('a').ask(&format!("SELECT 2\nSET {key} two"));
        rig.stopped_in(phase).kill();
        let owner = if phase == "cleaning" { 'd' } else { 'a' };
        assert_eq!(rig.server(owner).ask(&format!("SELECT 2\nDEL {key}")), "+OK :1");
        rig.run("abcd.toml");
        assert_eq!(rig.server('d').ask("SELECT 2\nDBSIZE"), "+OK :0", "{phase}");
        assert_whole(&rig, "abcd");
    }
}

#[test]
fn an_abort_deletes_the_copies_in_every_database_and_keeps_the_old_count() {
    let rig = growing();
    rig.stopped_in("holding").kill();
    assert_has(rig.server('d').ask("INFO keyspace"), &["db0:", "db1:"]);
    rig.run("--abort");
    assert!(!rig.server('d').ask("INFO keyspace").contains("db"));
    assert_eq!(in_force(&rig).option("databases"), None);
    assert_whole(&rig, "abc");
}

#[test]
fn a_late_write_is_kept_and_named_with_its_database() {
    let rig = growing();
    let key = rig.moving_key();
    rig.server('a').ask(&format!("SET {key} copied"));
    let mut copier = rig.stopped_in("holding");
    rig.server('a').ask(&format!("SELECT 4\nSET {key} copied"));
    rig.relay.resume();
    assert_fails(&mut copier, &[&format!("took a write to \"{key}\" in database 4")]);
    assert_eq!(rig.server('a').ask(&format!("SELECT 4\nEXISTS {key}")), "+OK :1");
}

#[test]
fn settings_change_at_a_commit_that_moves_no_key_and_databases_only_grow() {
    let mut rig = Rig::lone("redis");
    for (epoch, settings, wanted) in [
        (2, "databases = 2", [Some("2"), None]),
        (3, "databases = 2\nsplit_transactions = true", [Some("2"), Some("true")]),
        (4, "databases = 4", [Some("4"), None]),
        (4, "databases = 4\nsplit_transactions = false", [Some("4"), None]),
    ] {
        write_topology(&rig, "abc", settings);
        assert_eq!(rig.run("abc.toml")["moved_keys"], 0);
        let topology = in_force(&rig);
        assert_eq!(["databases", "split_transactions"].map(|key| topology.option(key)), wanted);
        assert_eq!(rig.status()["proxies"][0]["epoch"], epoch);
    }
    for settings in ["databases = 3", "db = 0", ""] {
        write_topology(&rig, "abc", settings);
        assert_has(failed(rig.reshard("abc.toml --yes"), 2), &["write databases = 4 or more"]);
    }
    rig.restart_proxy(0);
    assert_eq!(in_force(&rig).option("databases"), Some("4"));
}

#[test]
fn a_proxy_whose_file_has_databases_follows_a_record_that_has_none() {
    let mut rig = Rig::lone("redis");
    rig.run("abcd.toml");
    write_topology(&rig, "abc", "databases = 16");
    rig.restart_proxy(0);
    assert_eq!(in_force(&rig).option("databases"), None);
    assert_eq!(rig.connect().ask("GET stored:1"), "$8 stored:1");
}
