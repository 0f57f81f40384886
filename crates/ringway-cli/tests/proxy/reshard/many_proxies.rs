//! Three proxies on etcd, under checked traffic that is spread over all of them.

use std::time::Duration;

use super::support::*;

/// So that clients of a frozen proxy go on to the others.
const BRIEF: Duration = Duration::from_millis(300);

/// This proxy's entry in the status.
fn listed(rig: &Rig, proxy: usize) -> Value {
    let (status, address) = (rig.status(), format!("127.0.0.1:{}", rig.proxies[proxy].admin));
    status["proxies"]
        .as_array()
        .unwrap()
        .iter()
        .find(|it| it["address"] == address)
        .cloned()
        .unwrap_or_default()
}

#[test]
fn all_proxies_switch_as_one_and_a_later_one_adopts_the_record() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::many(protocol, 1, "");
        let traffic = rig.traffic(PATIENT);
        assert_eq!(rig.status()["proxies"].as_array().unwrap().len(), 3);
        for nodes in ["abcd", "bd", "abd"] {
            rig.run(&format!("{nodes}.toml --rate 2000"));
        }
        rig.add_proxy("abc.toml");
        rig.proxies[3].process.await_log("so the proxy uses the record");
        assert_eq!(rig.assert_settled("abd", traffic), NO_ERRORS);
    }
}

#[test]
fn proxies_join_and_leave_in_any_phase() {
    each_case(|protocol, phase| {
        let mut rig = Rig::many(protocol, 1, "");

        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        rig.add_proxy("abc.toml --timeout 30");
        let (mut client, key) = (Wire::to(rig.proxies[3].port), rig.moving_key());
        let (write, read) = match protocol {
            "redis" => (format!("SET {key} 1\r\n"), format!("INCR {key}\r\n")),
            _ => (format!("set {key} 0 0 1\r\n1\r\n"), format!("incr {key} 1\r\n")),
        };
        client.send(write);
        rig.proxies[1].process.signal("TERM");
        rig.relay.resume();
        assert_succeeds(&mut copier);
        assert!(rig.proxies[1].process.wait().success());
        client.send(read);
        assert!([client.line(), client.line()][1].ends_with('2'));
        assert_eq!(listed(&rig, 1), Value::Null);
        rig.assert_settled("abcd", traffic);
    });
}

#[test]
fn a_proxy_that_is_frozen_through_a_move_never_reaches_an_old_owner() {
    let rig = Rig::many("redis", 1, "--lease 2");
    let (traffic, key, mut client) =
        (rig.traffic(BRIEF), rig.moving_key(), Wire::to(rig.proxies[2].port));
    assert_eq!(client.ask(&format!("INCR {key}")), ":1");
    rig.proxies[2].process.signal("STOP");
    client.send(encoded(&format!("INCR {key}")).repeat(10));
    rig.run("abcd.toml");
    assert_eq!(listed(&rig, 2), Value::Null);
    rig.proxies[2].process.signal("CONT");

    let replies: Vec<_> = (0..10).map(|_| client.reply()).collect();
    assert!(
        replies.iter().all(|it| it.starts_with(':') || it.starts_with("-TRYAGAIN")),
        "{replies:?}"
    );
    let count = 1 + replies.iter().filter(|it| it.starts_with(':')).count();
    eventually(|| client.ask(&format!("GET {key}")).ends_with(&format!(" {count}")));
    assert_eq!(rig.server('a').ask(&format!("EXISTS {key}")), ":0");
    assert_eq!(listed(&rig, 2)["live"], true);
    rig.assert_settled("abcd", traffic);
}

#[test]
fn a_killed_proxy_is_named_and_then_fenced_or_forgotten() {
    let cases = [
        ("redis", "copying", false),
        ("redis", "holding", false),
        ("redis", "cleaning", false),
        ("redis", "copying", true),
        ("redis", "holding", true),
    ];
    for (protocol, phase, aborts) in cases.into_iter().chain([
        ("memcached", "copying", false),
        ("memcached", "holding", true),
        ("memcached", "cleaning", false),
    ]) {
        println!("{protocol}, {phase}, aborts: {aborts}");
        let mut rig = Rig::many(protocol, 1, "--lease 2");
        let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        let id = listed(&rig, 2)["id"].clone();
        rig.proxies[2].process.kill();
        copier.kill();
        assert!(rig.status()["waiting_for"].as_array().unwrap().contains(&id));

        let id = id.as_str().unwrap();
        let mut copier =
            rig.spawn(if aborts { "--abort --forget-copier" } else { "abcd.toml --forget-copier" });
        if protocol == "memcached" && !aborts {
            copier.await_log(&format!("--forget-proxy {id}"));
            let live = listed(&rig, 0)["id"].clone();
            assert_has(
                rig.refused(&format!("--forget-proxy {}", live.as_str().unwrap())),
                &["is live"],
            );
            succeeded(rig.reshard(&format!("--forget-proxy {id}")).output());
        }
        assert_succeeds(&mut copier);
        eventually(|| listed(&rig, 2)["live"] != true);
        rig.assert_settled(if aborts { "abc" } else { "abcd" }, traffic);
    }
}

#[test]
fn a_proxy_that_restarts_at_once_needs_no_forgetting() {
    let mut rig = Rig::many("memcached", 1, "--lease 2");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in("copying"));
    rig.restart_proxy(2);
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(rig.status()["proxies"].as_array().unwrap().len(), 3);
    rig.assert_settled("abcd", traffic);
}

#[test]
fn nothing_is_cleaned_until_a_proxy_frozen_at_the_commit_confirms() {
    let rig = Rig::many("memcached", 1, "--lease 2");
    let (traffic, mut copier) = (rig.traffic(BRIEF), rig.stopped_in("holding"));
    let id = listed(&rig, 2)["id"].clone();
    rig.proxies[2].process.signal("STOP");
    rig.relay.resume();
    copier.await_log("is silent");
    let status = rig.status();
    assert_eq!([&status["phase"], &status["waiting_for"]], [&json!("cleaning"), &json!([id])]);
    let old = ringway_store::Store::open(&rig.topology("abc")).unwrap();
    assert!(old.get_many(stored_keys().collect::<Vec<_>>()).unwrap().iter().all(Option::is_some));
    rig.proxies[2].process.signal("CONT");
    assert_succeeds(&mut copier);
    rig.assert_settled("abcd", traffic);
}

#[test]
fn of_two_copiers_one_wins() {
    let rig = Rig::many("redis", 1, "");
    let traffic = rig.traffic(PATIENT);
    let mut copiers = ["abcd.toml --rate 1000", "ab.toml --rate 1000"].map(|it| rig.spawn(it));
    let won = copiers.each_mut().map(|copier| copier.wait().success());
    assert!(won[0] != won[1], "{:?}", copiers.each_ref().map(Process::log));
    assert_eq!(rig.assert_settled(if won[0] { "abcd" } else { "ab" }, traffic), NO_ERRORS);
}

#[test]
fn a_copier_that_is_frozen_replaced_and_thawed_changes_nothing() {
    for phase in PHASES {
        let rig = Rig::many("redis", 1, "");
        let (traffic, mut first) = (rig.traffic(PATIENT), rig.stopped_in(phase));
        first.signal("STOP");
        rig.relay.resume();
        rig.run("abcd.toml");
        // Back again, so that a late copy or deletion would hit keys in use.
        rig.run("abc.toml");
        first.signal("CONT");
        assert_fails(&mut first, &[]);
        assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
    }
}

#[test]
fn the_death_of_etcds_leader_during_the_hold_leaves_one_outcome() {
    let mut rig = Rig::many("redis", 3, "");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in("holding"));
    let etcd = rig.etcd.as_mut().unwrap();
    let leader = etcd.leader();
    etcd.members[leader].kill();
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_frozen_member_of_etcd_keeps_no_proxy_from_hearing_of_a_hold() {
    let rig = Rig::many("redis", 3, "");
    let traffic = rig.traffic(PATIENT);
    rig.etcd.as_ref().unwrap().members[0].signal("STOP");
    rig.run("abcd.toml --max-pause 0.5 --rate 100");
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_proxy_that_fails_to_start_is_no_member() {
    let mut rig = Rig::many("memcached", 1, "");
    rig.spawn_proxy("abc.toml --pid-file no/such/folder");
    assert_eq!(rig.proxies[3].process.wait().code(), Some(2));
    assert_eq!(listed(&rig, 3), Value::Null);
}

#[test]
fn thirty_seconds_without_etcd_cost_no_request_and_a_move_waits() {
    let mut rig = Rig::many("redis", 1, "");
    // Idle connections that a server closes could not be opened again.
    "abc".chars().for_each(|node| assert_eq!(rig.server(node).ask("CONFIG SET timeout 15"), "+OK"));
    let traffic = rig.traffic(PATIENT);
    rig.etcd.as_mut().unwrap().members[0].kill();
    std::thread::sleep(Duration::from_secs(30));
    assert_has(
        http_get(rig.proxies[0].admin, "/metrics", "").1,
        &["ringway_record_up{pool=\"carts\"} 0"],
    );
    assert_has(rig.connect().ask("HELLO 3\nEXISTS stored:1 stored:2 stored:3 stored:4"), &[" :4"]);
    assert_has(rig.refused("abcd.toml"), &["etcd at", "does not answer"]);

    let etcd = rig.etcd.as_mut().unwrap();
    etcd.members[0].restart(etcd.ports[0]);
    eventually(|| rig.reshard("--status").output().unwrap().status.success());
    rig.run("abcd.toml");
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}
