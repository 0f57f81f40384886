//! Servers as people run them: replicated, short of rights, impatient, and shared with others.

use std::fs;
use std::time::Duration;

use ringway_store::Store;
use ringway_testkit::Redis;

use super::support::*;

#[test]
fn the_commit_waits_for_the_new_owners_replica_and_says_so() {
    let rig = Rig::lone("redis");
    rig.server('d').ask("CONFIG SET repl-diskless-sync-delay 0");
    let replica = Redis::with(&["--replicaof", "127.0.0.1", &rig.ports[3].to_string()]);
    eventually(|| rig.server('d').ask("INFO replication").contains("state=online"));
    replica.process.signal("STOP");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.spawn("abcd.toml"));
    copier.await_log("waiting: node \"d\"");
    assert_has(copier.log(), &["has a replica"]);
    assert_eq!(rig.status()["phase"], "copying");
    replica.process.signal("CONT");
    assert_succeeds(&mut copier);
    assert!(replica.ask::<u64>("DBSIZE") > 300);
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_copy_that_goes_missing_before_the_commit_is_made_again() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let placements =
            ["abc", "abcd"].map(|it| ringway::Placement::new(&rig.topology(it)).unwrap());
        let goes_from_b = |key: &String| {
            placements.each_ref().map(|it| it.locate(key).unwrap().name()) == ["b", "d"]
        };
        let (key, store) =
            (stored_keys().find(goes_from_b).unwrap(), Store::open(&rig.topology("d")).unwrap());
        let mut copier = rig.stopped_with("copying", "--timeout 30");
        eventually(|| store.delete(&key).unwrap());
        rig.relay.resume();
        assert_succeeds(&mut copier);
        assert_eq!(rig.assert_settled("abcd", rig.traffic(PATIENT)), NO_ERRORS);
    }
}

#[test]
fn what_expires_after_the_commit_is_not_taken_for_a_writer_and_a_writer_is() {
    for is_written in [false, true] {
        let rig = Rig::lone("redis");
        let (mut client, keys) =
            (rig.connect(), rig.keys_between(["a", "d"]).take(2).collect::<Vec<_>>());
        let [hash, brief] = &keys[..] else { unreachable!() };
        client.ask(&format!("HSET {hash} lasting 1 brief 2 later 3\nSET {brief} v PX 2500"));
        // The proxy need not know the command, and older servers do not.
        let mut source = rig.server('a');
        let expiries =
            format!("HPEXPIRE {hash} 2500 FIELDS 1 brief\nHEXPIRE {hash} 900 FIELDS 1 later");
        let has_fields = source.ask(&expiries) == "*1 :1 *1 :1";
        let mut copier = rig.stopped_at("cleaning", b"stats");
        eventually(|| source.ask(&format!("EXISTS {brief}")) == ":0");
        eventually(|| !has_fields || source.ask(&format!("HEXISTS {hash} brief")) == ":0");
        if is_written {
            source.ask(&format!("HSET {hash} lasting 9"));
        }
        rig.relay.resume();
        match is_written {
            true => assert_fails(&mut copier, &[hash, "bypassing the proxy"]),
            false => assert_succeeds(&mut copier),
        }
        assert_eq!(client.ask(&format!("HGET {hash} later")), "$1 3");
    }
}

#[test]
fn a_slow_move_outlasts_the_servers_idle_time_outs_and_needs_neither_acl_nor_config() {
    let redis = ["--timeout", "1", "--rename-command", "ACL", "", "--rename-command", "CONFIG", ""];
    std::thread::scope(|scope| {
        for (protocol, arguments) in
            [("redis", &redis[..]), ("memcached", &["-o", "idle_timeout=1"])]
        {
            scope.spawn(move || {
                let mut site = Site::with(BINARY, protocol, &[arguments; 4]);
                let keys: Vec<_> = stored_keys().take(900).collect();
                Store::open(&site.topology("abc"))
                    .unwrap()
                    .set_many(keys.iter().map(|it| (it, it)), None)
                    .unwrap();
                site.add_proxy("abc.toml --timeout 30");
                succeeded(site.reshard("bc.toml --yes --rate 80").output());
                let values = Store::open(&site.topology("bc")).unwrap().get_many(&keys).unwrap();
                assert!(values.iter().all(Option::is_some));
            });
        }
    });
}

#[test]
fn functions_that_cannot_be_listed_are_not_left_behind_in_silence() {
    let rig = Rig::lone("redis");
    let library = "#!lua name=l\nredis.register_function('f', function() return 7 end)";
    let load = |node| {
        let mut server = rig.server(node);
        server.send(format!(
            "*3\r\n$8\r\nFUNCTION\r\n$4\r\nLOAD\r\n${}\r\n{library}\r\n",
            library.len()
        ));
        server.reply() == "$1 l"
    };
    // Before Redis 7 there are none, and nothing stands in the way.
    if "abc".chars().all(load) {
        "abc".chars().for_each(|node| {
            assert_eq!(rig.server(node).ask("ACL SETUSER default -function"), "+OK")
        });
        assert_has(rig.refused("abcd.toml"), &["FUNCTION LIST", "first load them on \"d\""]);
        assert!(load('d'));
    }
    assert!(rig.run("abcd.toml")["moved_keys"].as_u64() > Some(300));
}

#[test]
fn the_plan_names_blocked_clients_and_other_databases() {
    let rig = Rig::lone("redis");
    rig.server('c').ask("SELECT 5\nMSET x 1 y 2");
    let mut worker = rig.server('c');
    worker.send("BRPOP jobs 0\r\n");
    eventually(|| rig.server('c').ask("INFO clients").contains("blocked_clients:1"));
    let named = ["1 blocked client ", "--allow-blocked-clients", "2 keys in database 5"];
    assert_has(rig.run("d.toml --dry-run")["warnings"].to_string(), &named);
    assert_has(rig.refused("d.toml"), &named);
    assert_eq!(rig.status()["phase"], "idle");
    let report = rig.run("d.toml --allow-blocked-clients");
    assert_eq!(report["removable"], json!(["a", "b"]));
    assert_has(report["warnings"].to_string(), &["save them before you switch it off"]);
}

#[test]
fn a_client_that_blocks_directly_after_the_check_stops_the_move_too() {
    let rig = Rig::lone("redis");
    let (mut copier, mut worker) = (rig.stopped_in("copying"), rig.server('b'));
    worker.send("BLPOP jobs 0\r\n");
    eventually(|| rig.server('b').ask("INFO clients").contains("blocked_clients:1"));
    rig.relay.resume();
    assert_fails(&mut copier, &["\"b\"", "blocked client", "The old owners still serve"]);
}

#[test]
fn a_signal_during_a_slow_reply_is_an_interruption_and_no_fault_of_the_server() {
    let rig = Rig::lone("redis");
    let mut copier = rig.stopped_in("copying");
    // Stopping and going on interrupts the call in every thread.
    for signal in ["STOP", "CONT", "INT"] {
        copier.signal(signal);
        std::thread::sleep(Duration::from_millis(100));
    }
    rig.relay.resume();
    assert_fails(&mut copier, &["interrupted. The old owners"]);
}

#[test]
fn memcached_with_a_password_and_tls_is_resharded() {
    let folder = tempfile::tempdir().unwrap();
    fs::set_permissions(&folder, std::os::unix::fs::PermissionsExt::from_mode(0o755)).unwrap();
    let [pem, key] = certificate(folder.path(), "node");
    let [users, password] =
        [("users", "app:hunter2\n"), ("password", "hunter2")].map(|(name, text)| {
            fs::write(folder.path().join(name), text).unwrap();
            folder.path().join(name).display().to_string()
        });
    let tls = format!("ssl_chain_cert={pem},ssl_key={key}");
    let mut site = Site::with(BINARY, "memcached", &[&["-Y", &users, "-Z", "-o", &tls][..]; 3]);
    let access = format!(
        "username = 'app'\npassword_file = '{password}'\ntls = true\ntls_ca_file = '{pem}'\n"
    );
    for nodes in ["ab", "abc"] {
        fs::write(site.path(&format!("{nodes}.toml")), format!("{access}{}", site.topology(nodes)))
            .unwrap();
    }
    site.add_proxy("ab.toml --timeout 10");
    let (traffic, mut client) = (site.traffic(PATIENT), Wire::to(site.proxies[0].port));
    // Deep pipelines fill whole TLS records, of which memcached reads only what it needs at once.
    for round in 0..20 {
        let sets: Vec<_> = (0..100)
            .map(|key| format!("set k{round}-{key} 0 0 700\n{}", "x".repeat(700)))
            .collect();
        assert_eq!(client.lines(&sets.join("\n")), ["STORED"; 100].join("|"));
    }
    assert_has(succeeded(site.reshard("abc.toml --yes").output()), &["found no stray"]);
    let tally = traffic.finish();
    assert_eq!((tally.errors, tally.wrong), (vec![], vec![]));
}
