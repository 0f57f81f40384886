//! Each fault in each phase, under checked traffic, with one proxy.

use super::support::*;

#[test]
fn a_killed_copier_is_resumed() {
    each_case(|protocol, phase| {
        let rig = Rig::lone(protocol);
        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        assert_eq!(rig.status()["phase"], phase);
        copier.kill();
        if protocol == "memcached" {
            assert_has(rig.refused("abcd.toml"), &["did not stop cleanly", "--forget-copier"]);
        }
        let flag = if protocol == "memcached" { "--forget-copier" } else { "" };
        assert_eq!(rig.run(&format!("abcd.toml {flag}"))["resumed"], true);
        assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
    });
}

#[test]
fn a_killed_proxy_restarts_into_the_move() {
    each_case(|protocol, phase| {
        let mut rig = Rig::lone(protocol);
        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        rig.restart_proxy(0);
        traffic.let_run();
        rig.relay.resume();
        assert_succeeds(&mut copier);
        rig.assert_settled("abcd", traffic);
    });
}

#[test]
fn a_frozen_source_stops_the_move_and_loses_nothing() {
    each_case(|protocol, phase| {
        let mut rig = Rig::without_proxy(protocol);
        rig.add_proxy("abc.toml --timeout 0.5");
        let traffic = rig.traffic(PATIENT);
        let mut copier = rig.stopped_with(phase, "--timeout 2 --max-pause 1");
        rig.servers[0].signal("STOP");
        rig.relay.resume();
        assert_fails(&mut copier, &["\"a\"", "Run the same command again"]);
        rig.servers[0].signal("CONT");
        traffic.let_run();
        rig.run("abcd.toml --forget-copier");
        rig.assert_settled("abcd", traffic);
    });
}

#[test]
fn a_restarted_destination_blocks_the_commit() {
    each_case(|protocol, phase| {
        let mut rig = Rig::lone(protocol);
        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        // In the hold, its last check may have passed already. From then on the keys are its own.
        rig.restart_server(3);
        rig.relay.resume();
        assert_fails(&mut copier, &["\"d\""]);
        let is_committed = rig.status()["phase"] == "cleaning";
        assert!(phase == "holding" || is_committed == (phase == "cleaning"));
        rig.run(if is_committed {
            "abcd.toml --forget-copier --cache"
        } else {
            "abcd.toml --forget-copier"
        });
        let after = ringway::Placement::new(&rig.topology("abcd")).unwrap();
        rig.assert_settled_but("abcd", traffic, |key| {
            is_committed && after.locate(key).unwrap().name() == "d"
        });
    });
}

#[test]
fn the_sources_are_kept_if_a_destination_is_emptied_just_as_the_move_commits() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::lone(protocol);
        let mut copier = rig.stopped_at("cleaning", b"stats");
        copier.kill();
        rig.restart_server(3);
        assert_has(
            rig.refused("abcd.toml --forget-copier"),
            &["lost or evicted data since the commit"],
        );
        let store = ringway_store::Store::open(&rig.topology("abc")).unwrap();
        assert!(
            store.get_many(stored_keys().collect::<Vec<_>>()).unwrap().iter().all(Option::is_some)
        );
    }
}

#[test]
fn an_eviction_blocks_the_commit() {
    let rig = Rig::lone("redis");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_at("catching up", b"PING"));
    // Any command makes Redis evict. A write that got in between two rounds would be a stray.
    rig.server('d').ask(
        "CONFIG SET maxmemory-policy allkeys-random\nCONFIG SET maxmemory 1\nPING\nCONFIG SET maxmemory 0",
    );
    rig.relay.resume();
    assert_fails(&mut copier, &["evicted keys", "The old owners still serve"]);
    rig.run("abcd.toml");
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_proxy_calls_off_a_hold_that_lasts_too_long() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let (traffic, mut copier) =
            (rig.traffic(PATIENT), rig.stopped_with("holding", "--timeout 30 --max-pause 1"));
        rig.proxies[0].process.await_log("it is called off");
        traffic.let_run();
        rig.relay.resume();
        assert_succeeds(&mut copier);
        assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
    }
}
