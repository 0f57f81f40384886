//! Servers that are emptied, restored, failed over or abandoned. No last copy of a key may be deleted.

use super::support::*;

#[test]
fn a_destination_that_is_emptied_blocks_the_commit() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in("copying"));
        match protocol {
            "redis" => rig.server('d').ask("FLUSHALL"),
            _ => rig.server('d').lines("flush_all"),
        };
        rig.relay.resume();
        assert_fails(&mut copier, &["\"d\"", "was emptied"]);
        rig.run("abcd.toml");
        assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
    }
}

#[test]
fn the_sources_are_kept_if_a_destination_comes_back_from_a_snapshot_of_mid_copy() {
    let mut rig = Rig::lone("redis");
    let mut copier = rig.stopped_in("copying");
    rig.server('d').ask("SAVE");
    rig.stop_again(&copier, "cleaning", b"UNLINK");
    copier.kill();
    rig.restart_server(3);
    eventually(|| rig.server('d').ask("PING") == "+PONG");
    assert_has(rig.refused("abcd.toml"), &["\"d\"", "lost or evicted data since the commit"]);
}

#[test]
fn copies_are_kept_if_their_source_comes_back_empty() {
    let mut rig = Rig::lone("redis");
    rig.stopped_at("catching up", b"PING").kill();
    rig.restart_server(1);
    let copies = rig.server('d').ask("DBSIZE");
    assert_has(rig.refused("abcd.toml"), &["\"b\"", "all that is left", "--abort"]);
    assert_eq!(rig.server('d').ask("DBSIZE"), copies);
}

#[test]
fn abandoning_a_new_owner_after_the_commit_keeps_its_keys_and_leaves_a_way_on() {
    let mut rig = Rig::lone("redis");
    rig.stopped_in("cleaning").kill();
    rig.servers[3].kill();
    let keys = |rig: &Rig| rig.server('a').ask("DBSIZE")[1..].parse::<u32>().unwrap();
    let before = keys(&rig);
    // This run is cut short too, and the next one must remember what it was told.
    rig.relay.hold(b"ringway-reshard-");
    let mut copier = rig.spawn("abcd.toml --abandon d");
    eventually(|| {
        rig.status()["copier"].to_string().contains(&format!("process {} ", copier.id()))
    });
    copier.kill();
    let summary = succeeded(rig.reshard("abcd.toml").output());
    assert_has(&summary, &["Left on the old owners", " on a"]);
    assert!(!summary.contains("no stray"), "{summary}");
    assert_eq!(keys(&rig), before - 1, "only the marker goes");

    assert_has(rig.refused("abc.toml --abandon d"), &["stray", "--status --write OLD"]);
    succeeded(rig.ringway("audit abcd.toml --abandon d --delete-strays --yes").output());
    rig.run("abc.toml --abandon d");
    succeeded(rig.ringway("audit abc.toml").output());
}

/// Makes `d` a promoted replica of `b`, and writes a topology that has it in `b`'s place.
fn promote_replica(rig: &Rig) {
    rig.server('b').ask("CONFIG SET repl-diskless-sync-delay 0");
    rig.server('d').ask(&format!("REPLICAOF 127.0.0.1 {}", rig.ports[1]));
    eventually(|| rig.server('d').ask("INFO replication").contains("master_link_status:up"));
    rig.server('d').ask("REPLICAOF NO ONE");
    let text = rig.topology("abc").to_string().replace(&rig.addresses[1], &rig.addresses[3]);
    std::fs::write(rig.path("promoted.toml"), text).unwrap();
}

#[test]
fn a_failover_waits_for_no_frozen_master_and_trusts_no_live_one() {
    let mut rig = Rig::without_proxy("redis");
    rig.add_proxy("abc.toml --timeout 1");
    let (mut client, key) = (rig.connect(), rig.keys_between(["b", "b"]).next().unwrap());
    assert_eq!(client.ask(&format!("SET {key} 1")), "+OK");
    promote_replica(&rig);
    assert_has(rig.refused("promoted.toml --already-there"), &["still takes the proxies' writes"]);

    let mut master = rig.server('b');
    master.ask("CONFIG SET maxclients 1");
    assert_has(rig.refused("promoted.toml --already-there"), &["still takes the proxies' writes"]);

    rig.servers[1].signal("STOP");
    assert_has(client.ask(&format!("SET {key} 2")), &["may have been applied"]);
    assert_eq!(rig.run("promoted.toml --already-there --timeout 2")["moved_keys"], 0);
    assert_eq!(client.ask(&format!("GET {key}")), "$1 1");
}

#[test]
fn a_resumed_failover_cannot_be_turned_against_the_promoted_server() {
    let mut rig = Rig::lone("redis");
    promote_replica(&rig);
    rig.servers[1].kill();
    rig.relay.hold(b"ringway-reshard-");
    let mut copier = rig.spawn("promoted.toml --already-there");
    eventually(|| rig.relay.is_holding());
    copier.kill();

    let keys = rig.server('d').ask("DBSIZE");
    assert_has(rig.refused("promoted.toml --copy"), &["--abort it first"]);
    for flags in ["promoted.toml --abandon b", "--abort --abandon b"] {
        assert_has(rig.refused(flags), &["would delete them there"]);
    }
    rig.run("promoted.toml");
    assert_eq!(rig.server('d').ask("DBSIZE"), keys);
}

#[test]
fn a_stray_that_appears_after_the_check_is_not_revived() {
    let rig = Rig::lone("redis");
    rig.relay.hold(b"ringway-reshard-");
    let (key, mut copier) = (rig.moving_key(), rig.spawn("abcd.toml"));
    eventually(|| rig.relay.is_holding());
    rig.server('d').ask(&format!("SET {key} deleted"));
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(rig.connect().ask(&format!("GET {key}")), "$-1");
}

#[test]
fn the_sources_are_kept_if_a_destination_evicts_after_the_commit() {
    let rig = Rig::lone("redis");
    rig.stopped_in("cleaning").kill();
    let key = rig.moving_key();
    rig.server('d').ask(&format!("SET {key} v EX 999\nCONFIG SET maxmemory-policy volatile-random\nCONFIG SET maxmemory 1\nPING\nCONFIG SET maxmemory 0"));
    assert_has(rig.refused("abcd.toml"), &["\"d\"", "evicted data since the commit", "--cache"]);
}

#[test]
fn copies_are_kept_if_their_source_is_emptied() {
    let rig = Rig::lone("redis");
    let mut copier = rig.stopped_at("copying", b"DUMP");
    rig.server('b').ask("FLUSHALL");
    rig.relay.resume();
    assert_fails(&mut copier, &["\"b\"", "was emptied"]);
    assert_has(rig.refused("abcd.toml"), &["all that is left"]);
}

#[test]
fn the_dead_new_server_of_an_old_node_is_abandoned_by_its_address() {
    let mut rig = Rig::lone("redis");
    let text = rig.topology("abc").to_string().replace(&rig.addresses[1], &rig.addresses[3]);
    std::fs::write(rig.path("replaced.toml"), text).unwrap();
    rig.relay.hold(b"ringway-reshard-");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.spawn("replaced.toml --copy"));
    eventually(|| rig.relay.is_holding());
    copier.kill();
    rig.servers[3].kill();
    assert_has(rig.refused("--abort"), &["give its address"]);
    rig.run(&format!("--abort --abandon {}", rig.addresses[3]));
    assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
}
