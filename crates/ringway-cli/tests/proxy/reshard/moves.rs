//! Every kind of change, and all that it must keep.

use std::fs;

use super::support::*;

#[test]
fn growing_and_shrinking_under_traffic_shows_clients_nothing() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let traffic = rig.traffic(PATIENT);
        for (nodes, removable) in
            [("abcd", json!([])), ("bd", json!(["a", "c"])), ("abd", json!([]))]
        {
            let report = rig.run(&format!("{nodes}.toml --rate 2000"));
            assert!(
                report["moved_keys"].as_u64() > Some(300)
                    && report["pause_ms"].as_f64() > Some(0.0)
            );
            assert_eq!(report["removable"], removable);
            // The full set of servers finds any key left on one that has gone.
            let audit = rig.ringway("audit abcd.toml --json").output().unwrap().stdout;
            let audit: Value = serde_json::from_slice(&audit).unwrap();
            let mut gone = audit["nodes"]
                .as_array()
                .unwrap()
                .iter()
                .filter(|it| !nodes.contains(it["name"].as_str().unwrap()));
            assert!(gone.all(|node| node["keys"] == 0), "{audit}");
        }
        assert_eq!(rig.assert_settled("abd", traffic), NO_ERRORS);
        assert_eq!(rig.status()["epoch"], 4);
    }
}

#[test]
fn weights_servers_names_and_the_scheme_can_all_change() {
    for protocol in PROTOCOLS {
        let rig = Rig::lone(protocol);
        let (traffic, start) = (rig.traffic(PATIENT), rig.topology("abc").to_string());
        let write = |text: String| fs::write(rig.path("next.toml"), text).unwrap();
        for text in [
            start.replacen("weight = 1", "weight = 3", 1),
            start.replace("\"ring\"", "\"table\"").replace("points =", "#"),
            start.replace("name = \"b\"", "name = \"renamed\""),
        ] {
            write(text);
            assert!(rig.run("next.toml")["moved_keys"].as_u64() > Some(100));
        }
        write(start.replace(&rig.addresses[2], &rig.addresses[3]));
        assert_has(failed(rig.reshard("next.toml --yes"), 2), &["--copy", "--already-there"]);
        assert_eq!(rig.run("next.toml --copy")["removable"], json!(["c"]));
        rig.run("abc.toml --copy");
        assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);
    }
}

#[test]
fn every_redis_type_keeps_its_value_and_expiry_when_written_during_the_move() {
    let rig = Rig::lone("redis");
    let (mut client, tag) = (rig.connect(), rig.moving_key());
    let mut ask = |commands: &str| client.ask(&commands.replace('@', &format!("{{{tag}}}")));
    ask("XADD @x 1-1 f v\nXGROUP CREATE @x g 0\nSET @gone 1\nSET @ex 1");
    let mut copier = rig.stopped_at("catching up", b"PING");
    // The servers' own feed does not report the first.
    ask(
        "XREADGROUP GROUP g c STREAMS @x >\nDEL @gone\nGETEX @ex EX 5000\nHSET @h f v\nRPUSH @l a b\nSADD @s m\nZADD @z 1 m\nPFADD @p a",
    );
    let reads = "XPENDING @x g\nEXISTS @gone\nHGETALL @h\nLRANGE @l 0 -1\nSMEMBERS @s\nZRANGE @z 0 -1 WITHSCORES\nPFCOUNT @p\nTTL @h";
    let before = ask(reads);
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(ask(reads), before);
    assert!((4900..=5000).contains(&ask("TTL @ex")[1..].parse().unwrap()));
    assert_eq!(rig.server('d').ask(&format!("LLEN {{{tag}}}l")), ":2");
}

#[test]
fn memcached_keeps_flags_and_expiry_and_old_tokens_match_nothing() {
    let rig = Rig::lone("memcached");
    let (mut client, keys) =
        (rig.connect(), rig.keys_between(["a", "d"]).take(2).collect::<Vec<_>>());
    let [touched, quiet] = &keys[..] else { unreachable!() };
    let token = client.lines(&format!("set {touched} 7 0 1\n1\nmg {touched} c"));
    let mut copier = rig.stopped_in("copying");
    client.lines(&format!("gat 5000 {touched}\nset {quiet} 9 0 1 noreply\n2"));
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(client.lines(&format!("mg {quiet} f t v\nmg {touched} f")), "VA 1 f9 t-1|2|HD f7");
    assert!(
        (4900..=5001).contains(&client.lines(&format!("mg {touched} t"))[4..].parse().unwrap())
    );
    assert_eq!(client.lines(&format!("cas {touched} 0 0 1 {}\nx", &token[11..])), "EXISTS");
}

#[test]
fn held_commands_of_every_shape_go_to_the_new_owners() {
    let rig = Rig::lone("redis");
    let (mut client, moving) = (rig.connect(), rig.moving_key());
    let staying = rig.keys_between(["b", "b"]).next().unwrap();
    let script = client.ask("SCRIPT LOAD return\tredis.call('incr',KEYS[1])")[4..].to_owned();
    let library =
        "#!lua name=l\nredis.register_function('f',function(k) return redis.call('incr',k[1]) end)";
    client
        .send(format!("*3\r\n$8\r\nFUNCTION\r\n$4\r\nLOAD\r\n${}\r\n{library}\r\n", library.len()));
    // Before Redis 7 there are no functions.
    let call = match &*client.reply() {
        "$1 l" => "FCALL f".to_owned(),
        refusal if refusal.contains("unknown command") => format!("EVALSHA {script}"),
        refusal => panic!("{refusal}"),
    };
    let mut copier = rig.stopped_in("holding");

    let commands = format!(
        "MSET {moving} 1 {staying} 1\nMULTI\nINCR {moving}\nINCR {{{moving}}}2\nEXEC\nEVALSHA {script} 1 {moving}\n{call} 1 {moving}\nMGET {staying} {moving}"
    );
    client.send(commands.lines().map(encoded).collect::<String>());
    assert_eq!(rig.connect().ask(&format!("GET {staying}")), "$-1");
    rig.relay.resume();
    let replies: Vec<_> = commands.lines().map(|_| client.reply()).collect();
    assert_eq!(replies.join(" "), "+OK +OK +QUEUED +QUEUED *2 :2 :1 :3 :4 *2 $1 1 $1 4");
    assert_succeeds(&mut copier);
    assert_eq!(rig.server('d').ask(&format!("GET {moving}")), "$1 4");
}

#[test]
fn scans_hide_copies_and_miss_nothing_across_a_commit() {
    let rig = Rig::lone("redis");
    let (mut client, mut copier) = (rig.connect(), rig.stopped_in("cleaning"));
    assert_has(client.ask("KEYS *"), &["*1500 "]);
    rig.relay.resume();
    assert_succeeds(&mut copier);

    let (mut cursor, mut seen) = ("0".to_owned(), std::collections::BTreeSet::new());
    for page in 0..200 {
        if page == 10 {
            rig.run("ab.toml");
        }
        let reply = client.ask(&format!("SCAN {cursor} COUNT 50"));
        seen.extend(reply.split(' ').filter(|it| it.starts_with("stored:")).map(str::to_owned));
        cursor = reply.split(' ').nth(2).unwrap().to_owned();
        if cursor == "0" {
            break;
        }
    }
    assert_eq!(seen, stored_keys().collect());
}

#[test]
fn a_dead_node_is_abandoned_while_the_others_serve() {
    for protocol in PROTOCOLS {
        let mut rig = Rig::lone(protocol);
        let traffic = rig.traffic(PATIENT);
        rig.servers[2].kill();
        assert_has(rig.refused("abd.toml"), &["\"c\"", "--abandon"]);
        assert!(rig.run("abd.toml --abandon c")["abandoned_share"].as_f64() > Some(0.2));
        let before = ringway::Placement::new(&rig.topology("abc")).unwrap();
        let errors =
            rig.assert_settled_but("abd", traffic, |key| before.locate(key).unwrap().name() == "c");
        assert!(
            !errors.is_empty() && errors.iter().all(|it| it.contains("node \"c\"")),
            "{errors:?}"
        );
    }
}

#[test]
fn a_twemproxy_pool_is_cleared_of_strays_and_moved_to_another_scheme() {
    let (site, [port, other, admin]) =
        (Site::new(BINARY, "redis"), [(); 3].map(|()| ringway_testkit::free_port()));
    let servers: String = ('a'..'d')
        .zip(&site.addresses)
        .map(|(name, it)| format!("    - {it}:1 {name}\n"))
        .collect();
    let pool = |name, port| {
        format!("{name}:\n  listen: 127.0.0.1:{port}\n  redis: true\n  servers:\n{servers}")
    };
    fs::write(site.path("n.yml"), pool("alpha", port) + &pool("beta", other) + "  redis_db: 1\n")
        .unwrap();
    let arguments =
        format!("proxy -s 0 -c {} --admin {admin} --state state", site.path("n.yml").display());
    let proxy = Process::start(port, |_| site.ringway(&arguments));
    let traffic = Traffic::start("redis", &[port], PATIENT);
    assert_eq!(Wire::to(other).ask("MSET a 1 b 2 c 3"), "+OK");
    for address in &site.addresses[..2] {
        Wire::to(address.rsplit(':').next().unwrap().parse().unwrap()).ask("SET stray 1");
    }

    let reshard =
        |flags: &str| site.ringway(&format!("reshard abcd.toml --admin {admin} --yes {flags}"));
    assert_has(failed(reshard(""), 2), &["\"alpha\" and \"beta\"", "--pool"]);
    assert_has(failed(reshard("--pool beta"), 2), &["`db`"]);
    assert_has(failed(reshard("--pool alpha"), 1), &["stray", "--delete-strays"]);
    succeeded(site.ringway("audit n.yml --pool alpha --delete-strays --yes").output());
    let output = reshard("--pool alpha").output();
    assert_has(
        String::from_utf8_lossy(&output.as_ref().unwrap().stderr),
        &["the hash_tag changes"],
    );
    succeeded(output);

    proxy.signal("HUP");
    proxy.await_log("so the proxy uses the record");
    traffic.let_run();
    let tally = traffic.finish();
    assert_eq!((tally.errors.len(), tally.wrong), (0, vec![]));
    assert_eq!(Wire::to(other).ask("MGET a b c"), "*3 $1 1 $1 2 $1 3");
    succeeded(site.ringway("audit abcd.toml").output());
}

#[test]
fn an_invalidated_memcached_value_stays_stale_and_a_client_is_told_to_refresh_it() {
    let rig = Rig::lone("memcached");
    let (mut client, keys) =
        (rig.connect(), rig.keys_between(["a", "d"]).take(2).collect::<Vec<_>>());
    let [stale, placeholder] = &keys[..] else { unreachable!() };
    client.lines(&format!("set {stale} 0 0 3\nold\nmd {stale} I\nmg {placeholder} N500"));
    rig.run("abcd.toml --dry-run");
    assert_eq!(client.lines(&format!("mg {stale} v")), "VA 3 X W|old");
    rig.run("abcd.toml");
    assert_eq!(client.lines(&format!("mg {placeholder} v")), "VA 0 X W|");
    succeeded(rig.ringway("migrate abcd.toml abc.toml --yes").output());
    assert_eq!(rig.server('a').lines(&format!("mg {stale} v")), "VA 3 X W|old");
}

#[test]
fn nodes_that_share_a_server_can_be_parted() {
    let mut rig = Rig::without_proxy("redis");
    "abc".chars().for_each(|node| assert_eq!(rig.server(node).ask("FLUSHALL"), "+OK"));
    let text = rig.topology("abc").to_string().replace(&rig.addresses[2], &rig.addresses[1]);
    fs::write(rig.path("shared.toml"), &text).unwrap();
    rig.add_proxy("shared.toml --timeout 30");
    let mut client = rig.connect();
    stored_keys().for_each(|key| assert_eq!(client.ask(&format!("SET {key} {key}")), "+OK"));
    let traffic = rig.traffic(PATIENT);
    rig.server('a').ask(&format!("SET {} stray", rig.keys_between(["c", "c"]).next().unwrap()));
    assert_has(
        failed(rig.ringway("audit shared.toml --abandon c --delete-strays --yes"), 2),
        &["is not dead"],
    );
    assert_has(
        succeeded(rig.ringway("audit shared.toml --delete-strays --yes --json").output()),
        &["\"deleted_keys\": 1"],
    );
    assert_eq!(rig.run("abc.toml --copy")["removable"], json!([]));
    assert_eq!(rig.assert_settled("abc", traffic), NO_ERRORS);

    fs::write(rig.path("bare.toml"), text + "[[nodes]]\nname = 'x'\nweight = 0\n").unwrap();
    assert_has(
        failed(rig.ringway("proxy bare.toml --listen 0 --state other"), 1),
        &["\"x\" has no address"],
    );
    assert!(!rig.path("other").exists());
}

#[test]
fn a_scan_of_one_key_misses_nothing_when_the_key_moves() {
    let rig = Rig::lone("redis");
    let (mut client, keys) = (rig.connect(), rig.keys_between(["a", "d"]));
    let kinds = [
        ("SADD", "SSCAN", ""),
        ("HSET", "HSCAN", ""),
        ("ZADD", "ZSCAN", "1 "),
        ("SADD", "MULTI\nSSCAN", ""),
    ];
    let mut scans: Vec<_> = keys
        .zip(kinds)
        .map(|(key, (add, scan, score))| {
            let value = if add == "HSET" { " v" } else { "" };
            client.ask(&format!(
                "{add} {key}{}",
                String::from_iter((0..2000).map(|it| format!(" {score}m{it}{value}")))
            ));
            (format!("{scan} {key}"), "0".to_owned(), std::collections::BTreeSet::new())
        })
        .collect();
    let mut next_page =
        |(scan, cursor, seen): &mut (String, String, std::collections::BTreeSet<String>)| {
            let end = if scan.starts_with("MULTI") { "\nEXEC" } else { "" };
            let page = client.ask(&format!("{scan} {cursor} COUNT 500{end}"));
            *cursor = page.split(' ').skip_while(|it| *it != "*2").nth(2).unwrap().to_owned();
            seen.extend(page.split(' ').filter(|it| it.starts_with('m')).map(str::to_owned));
            cursor != "0"
        };
    assert!(scans.iter_mut().all(|scan| next_page(scan) && next_page(scan)));
    rig.run("abcd.toml");
    for scan in &mut scans {
        assert!((0..100).any(|_| !next_page(scan)));
        assert_eq!(scan.2.len(), 2000, "{}", scan.0);
    }
}
