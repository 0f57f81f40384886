//! What has gone wrong in other tools.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use super::support::*;

#[test]
fn a_key_that_appears_on_a_leaving_node_keeps_the_move_from_succeeding() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let (key, mut copier) = (rig.moving_key(), rig.stopped_in("cleaning"));
        let mut server = rig.server('a');
        match protocol {
            "redis" => server.ask(&format!("SET {key} late")),
            _ => server.lines(&format!("set {key} 0 0 4\nlate")),
        };
        rig.relay.resume();
        assert_fails(&mut copier, &[&key, "bypassing the proxy"]);
        assert_eq!(rig.status()["phase"], "cleaning");
    }
}

#[test]
fn an_old_snapshot_cannot_revive_a_deleted_key() {
    let mut rig = Rig::lone("redis");
    let (mut client, key) = (rig.connect(), rig.moving_key());
    client.ask(&format!("SET {key} old"));
    rig.server('a').ask("SAVE");
    rig.run("abcd.toml");
    assert_eq!(client.ask(&format!("DEL {key}")), ":1");
    rig.restart_server(0);
    eventually(|| rig.server('a').ask(&format!("GET {key}")) == "$3 old");

    assert_has(rig.refused("abc.toml"), &["stray", "--delete-strays"]);
    succeeded(rig.ringway("audit abcd.toml --delete-strays --yes").output());
    rig.run("abc.toml");
    assert_eq!(client.ask(&format!("GET {key}")), "$-1");
}

#[test]
fn a_restore_that_lands_late_loses_to_the_newer_value() {
    let mut rig = Rig::lone("redis");
    let relay = Relay::to(rig.addresses[3].clone());
    rig.addresses[3] = relay.address();
    let (mut client, key) = (rig.connect(), rig.moving_key());
    client.ask(&format!("SET {key} outdated"));
    relay.hold(b"outdated");
    assert_has(rig.refused("abcd.toml --timeout 1"), &["\"d\"", "The old owners still serve"]);
    client.ask(&format!("SET {key} newer"));
    rig.run("abcd.toml");
    relay.release();
    assert_eq!(client.ask(&format!("GET {key}")), "$5 newer");
}

#[test]
fn one_counter_that_takes_all_the_writes_moves_and_stays_exact() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let (mut client, key, is_over) = (rig.connect(), rig.moving_key(), AtomicBool::new(false));
        let is_redis = protocol == "redis";
        let request =
            if is_redis { format!("INCR {key}\r\n") } else { format!("incr {key} 1\r\n") };
        if !is_redis {
            client.lines(&format!("set {key} 0 0 1\n0"));
        }
        std::thread::scope(|scope| {
            scope.spawn(|| {
                for start in (0..10_000_000).step_by(20).take_while(|_| !is_over.load(Relaxed)) {
                    client.send(request.repeat(20));
                    (1..=20).for_each(|at| {
                        assert_eq!(client.line().trim_start_matches(':'), (start + at).to_string())
                    });
                }
            });
            let output = rig.reshard("abcd.toml --yes").output();
            is_over.store(true, Relaxed);
            succeeded(output);
        });
    }
}

#[test]
fn a_write_past_the_proxy_is_copied_before_the_commit_and_reported_after() {
    let rig = Rig::lone("redis");
    let (key, mut copier) = (rig.moving_key(), rig.stopped_at("catching up", b"PING"));
    rig.server('a').ask(&format!("SET {key} direct"));
    rig.stop_again(&copier, "cleaning", b"stats");
    assert_eq!(rig.connect().ask(&format!("GET {key}")), "$6 direct");

    rig.server('a').ask(&format!("SET {key} again"));
    rig.relay.resume();
    assert_fails(&mut copier, &[&key, "bypassing the proxy"]);
    assert_eq!(rig.server('a').ask(&format!("GET {key}")), "$5 again");
}

#[test]
fn a_proxy_that_restarts_with_the_old_file_serves_the_new_owners() {
    let mut rig = Rig::lone("redis");
    rig.run("abcd.toml");
    rig.restart_proxy(0);
    rig.proxies[0].process.await_log("so the proxy uses the record");
    assert!(stored_keys().all({
        let mut client = rig.connect();
        move |key| client.ask(&format!("GET {key}")).ends_with(&key)
    }));
}

#[test]
fn keys_that_cannot_be_caught_up_with_are_named() {
    let rig = Rig::lone("redis");
    let (mut client, key, is_over) = (rig.connect(), rig.moving_key(), AtomicBool::new(false));
    client.ask(&format!("EVAL for\ti=1,60000\tdo\tredis.call('hset',KEYS[1],i,i)\tend 1 {key}"));
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let writes = (0..1_000_000).take_while(|_| !is_over.load(Relaxed));
            writes
                .for_each(|_| assert!(client.ask(&format!("HINCRBY {key} 1 1")).starts_with(':')));
        });
        let output = rig.reshard("abcd.toml --yes --max-pause 0.002").output().unwrap();
        is_over.store(true, Relaxed);
        assert_has(
            String::from_utf8_lossy(&output.stderr),
            &["after 5 tries", &format!("heaviest were: \"{key}\"")],
        );
    });
}
