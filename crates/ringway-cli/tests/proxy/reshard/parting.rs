//! A move never parts keys that clients use together.

use ringway::Placement;
use ringway_testkit::Redis;

use super::support::*;

const MAKES_UP_A_KEY: &str = "return(redis.call('incr',KEYS[1]..':n'))";
const KEEPS_TO_ITS_KEY: &str = "return(redis.call('incr',KEYS[1]))";
const MAIN: &str = "[[groups]]\nname = 'main'\nprefixes = ['']\nnode = 'a'";

fn one_node() -> (Site, Wire) {
    let mut site = Site::with(BINARY, "redis", &[&[][..]; 3]);
    site.add_proxy("a.toml --timeout 30");
    let client = Wire::to(site.proxies[0].port);
    (site, client)
}

/// Writes `new.toml`, of three nodes.
fn write(site: &Site, settings: &str, groups: &str) {
    let text = format!("{settings}\n{}\n{groups}", site.topology("abc"));
    std::fs::write(site.path("new.toml"), text).unwrap();
}

/// Two keys that start so, and are on different nodes of three.
fn parted(site: &Site, prefix: &str) -> [String; 2] {
    let placement = Placement::new(&site.topology("abc")).unwrap();
    ["b", "c"].map(|node| {
        let mut keys = (0..).map(|number| format!("{prefix}{number}"));
        keys.find(|key| placement.locate(key).unwrap().name() == node).unwrap()
    })
}

#[track_caller]
fn refused(site: &Site, file: &str) -> String {
    failed(site.reshard(&format!("{file} --yes")), 1)
}

/// Returns the warnings.
#[track_caller]
fn moved(site: &Site, arguments: &str) -> String {
    let report = succeeded(site.reshard(&format!("{arguments} --yes --json")).output());
    serde_json::from_str::<Value>(&report).unwrap()["warnings"].to_string()
}

#[test]
fn every_kind_of_request_that_needs_one_node_stops_a_move_until_its_keys_have_a_group() {
    let (site, mut client) = one_node();
    let requests = [
        ("SUNION", "SUNION @A @B"),
        ("BLPOP", "RPUSH @B x\nBLPOP @A @B 1"),
        ("WATCH", "WATCH @A @B\nUNWATCH"),
        ("WATCH+MULTI", "WATCH @A\nMULTI\nSET @B 1\nEXEC"),
        ("MULTI", "MULTI\nHSET @A f v\nSADD @B x\nEXEC"),
        ("SORT", "SORT @A BY @B*"),
        ("the script", "EVAL return(redis.call('exists',KEYS[1],KEYS[2])) 2 @A @B"),
    ];
    let mut play = || {
        let play_one = |(at, (_, request)): (usize, &(_, &str))| {
            let [a, b] = parted(&site, &format!("app:{}:", (b'g' + at as u8) as char));
            let request = request.replace("@A", &a).replace("@B", &b);
            let replies = client.ask(&request);
            assert!(!replies.contains("-ERR"), "{request}: {replies}");
            a
        };
        Vec::from_iter(requests.iter().enumerate().map(play_one))
    };
    let (first_keys, refusal) = (play(), refused(&site, "abc.toml"));
    for ((name, _), key) in requests.iter().zip(first_keys) {
        let names_it = |line: &str| line.contains(&format!("- {name} ")) && line.contains(&key);
        assert!(refusal.lines().any(names_it), "{name}: {refusal}");
    }
    assert_has(&refusal, &[r#"name = "app", prefixes = ["app:"]"#, "--allow-parting", "advise"]);
    assert_has(failed(site.reshard("abc.toml --dry-run"), 1), &["SUNION"]);

    write(&site, "", "[[groups]]\nname = 'app'\nprefixes = ['app:']");
    assert_eq!(moved(&site, "new.toml"), "[]");
    play();
    assert_has(refused(&site, "abc.toml"), &["SUNION"]);
    assert_has(moved(&site, "abc.toml --allow-parting"), &["SUNION"]);
    let [a, b] = parted(&site, "app:");
    let cure = r#"[[groups]] name = "app", prefixes = ["app:"]"#;
    assert_has(client.ask(&format!("SUNION {a} {b}")), &["-ERR", cure]);
    assert_has(client.ask(&format!("WATCH {a} {b}")), &["-ERR", cure]);
    assert_has(client.ask(&format!("MULTI\nSADD {a} x\nSADD {b} x\nEXEC")), &[cure, "EXECABORT"]);
    // What is parted already holds up no later move.
    moved(&site, "ab.toml");
}

#[test]
fn requests_that_the_proxy_can_split_or_that_share_a_tag_stop_nothing() {
    let (site, mut client) = one_node();
    let [a, b] = parted(&site, "cache:");
    client.ask(&format!("MSET {a} 1 {b} 2\nMGET {a} {b}\nDEL {a} {b}\nSUNION {{t}}a {{t}}b"));
    succeeded(site.reshard("abc.toml --dry-run").output());

    let transaction = format!("MULTI\nSET {a} 1\nSET {b} 2\nEXEC");
    let replies = client.ask(&transaction);
    assert_has(refused(&site, "abc.toml"), &["MULTI", "split_transactions = true"]);
    write(
        &site,
        "split_transactions = true",
        &format!("[[groups]]\nname = 'g'\nprefixes = ['{a}']\nnode = 'a'"),
    );
    assert_has(refused(&site, "new.toml"), &["MULTI", r#"the group "g""#]);
    write(&site, "split_transactions = true\nspread = ['cache:']", MAIN);
    assert_eq!(moved(&site, "new.toml"), "[]");
    assert_eq!(client.ask(&transaction), replies);
    assert_has(client.ask(&format!("MULTI\nSET {a} 1\nSET x 2\nEXEC")), &["no key of a group"]);
    assert_has(refused(&site, "abc.toml"), &["MULTI"]);
}

#[test]
fn a_script_that_makes_up_keys_stops_a_move_that_would_spread_them() {
    let (site, mut client) = one_node();
    let (count, keyless) =
        (format!("EVAL {MAKES_UP_A_KEY} 1 app"), "EVAL return(redis.call('incr','n')) 0");
    assert_eq!(client.ask(&format!("{count}\n{keyless}")), ":1 :1");
    let refusal = refused(&site, "abc.toml");
    assert_has(&refusal, &[r#"declared "app""#, r#"prefixes = ["app"]"#]);
    assert_has(&refusal, &["declares no key", r#"prefixes = [""]"#]);

    write(&site, "spread = ['cache:']", &MAIN.replace("'a'", "'c'"));
    assert_has(moved(&site, "new.toml"), &["the script", "declares no key", "`ringway advise`"]);
    assert_eq!(client.ask(&format!("{count}\n{keyless}")), ":2 :2");
    assert_eq!(Wire::to(site.ports[2]).ask("MGET n app:n"), "*2 $1 2 $1 2");
    assert_has(refused(&site, "abc.toml"), &["the script"]);
    moved(&site, "abc.toml --allow-parting");
}

#[test]
fn a_script_with_no_key_ties_its_transaction_to_the_main_node() {
    let (site, mut client) = one_node();
    let [key, _] = parted(&site, "cache:");
    let with = |script: &str| format!("MULTI\nSET {key} 1\nEVAL return({script}) 0\nEXEC");
    let (harmless, counting) = (with("7"), with("redis.call('incr','n')"));
    write(&site, "spread = ['cache:']", MAIN);
    assert_has(client.ask(&harmless), &[":7"]);
    assert_eq!(moved(&site, "new.toml --dry-run"), "[]");
    assert_has(client.ask(&counting), &[":1"]);
    assert_has(refused(&site, "new.toml"), &["MULTI", &key, r#"the group "main""#]);

    moved(&site, "new.toml --allow-parting");
    assert_has(client.ask(&harmless), &[":7"]);
    assert_has(client.ask(&counting), &["-ERR", r#"the group "main""#]);
    assert_has(client.ask(&counting.replace(&key, "other")), &[":2"]);
}

#[test]
fn a_script_with_no_key_runs_on_the_only_node_that_has_weight() {
    let (site, mut client) = one_node();
    let count = "EVAL return(redis.call('incr','n')) 0";
    assert_eq!(client.ask(count), ":1");
    let pinned = format!(
        "{}\n[[nodes]]\nname = '0'\naddress = '{}'\nweight = 0\n{}",
        site.topology("a"),
        site.addresses[1],
        "[[groups]]\nname = 's'\nprefixes = ['s:']\nnode = '0'",
    );
    std::fs::write(site.path("new.toml"), pinned).unwrap();
    moved(&site, "new.toml");
    assert_eq!(client.ask(count), ":2");
}

#[test]
fn a_transaction_that_works_only_on_one_node_stops_a_move_to_several() {
    let (site, mut client) = one_node();
    assert_has(client.ask("MULTI\nKEYS x*\nEXEC"), &["*1 *0"]);
    assert_has(refused(&site, "abc.toml"), &["MULTI+KEYS", "one node"]);
}

#[test]
fn a_script_is_judged_by_its_source_however_it_is_called() {
    let (site, mut client) = one_node();
    let load = |client: &mut Wire, source: &str| {
        client.ask(&format!("SCRIPT LOAD {source}")).split_off("$40 ".len())
    };
    let sha = load(&mut client, KEEPS_TO_ITS_KEY);
    assert_eq!(client.ask(&format!("EVAL {KEEPS_TO_ITS_KEY} 1 a\nEVALSHA {sha} 1 b")), ":1 :1");

    let earlier = "return(redis.call('get',KEYS[1]))";
    let sha = load(&mut Wire::to(site.ports[0]), earlier);
    client.ask(&format!("EVALSHA {} 1 c", sha.to_uppercase()));
    assert_has(refused(&site, "abc.toml"), &[&sha, "SCRIPT LOAD"]);
    load(&mut client, earlier);
    assert_eq!(moved(&site, "abc.toml --dry-run"), "[]");

    let sha = load(&mut client, MAKES_UP_A_KEY);
    client.ask(&format!("MULTI\nEVALSHA {sha} 1 d\nEXEC\nSCRIPT FLUSH"));
    assert_has(refused(&site, "abc.toml"), &[&sha, r#"declared "d""#]);
}

#[test]
fn a_function_is_judged_by_the_source_that_the_node_has() {
    let (mut site, server) = (Site::with(BINARY, "redis", &[&[][..]; 3]), Redis::start());
    site.addresses[0] = server.address();
    site.add_proxy("a.toml --timeout 30");
    let mut client = Wire::to(site.proxies[0].port);
    for (name, key) in [("plain", "keys[1]"), ("inventive", "keys[1]..':n'")] {
        let source = format!(
            "#!lua name={name}\nredis.register_function('{name}', function(keys) return redis.call('incr', {key}) end)"
        );
        let loaded = redis::cmd("FUNCTION").arg("LOAD").arg(source).exec(&mut server.connect());
        assert_eq!(loaded.is_ok(), server.has("FUNCTION"));
        client.ask(&format!("FCALL {name} 1 app"));
        let output = site.reshard("abc.toml --dry-run").output().unwrap();
        let is_named =
            String::from_utf8_lossy(&output.stderr).contains(&format!("function \"{name}\""));
        let stops = name == "inventive" || loaded.is_err();
        assert_eq!((is_named, output.status.success()), (stops, !stops));
    }
}

#[test]
fn what_clients_first_do_during_the_copy_stops_the_move_before_its_commit() {
    let rig = Rig::lone("redis");
    let [stays, moves] = [["a", "a"], ["a", "d"]].map(|it| rig.keys_between(it).next().unwrap());
    let (mut client, request) = (rig.connect(), format!("SUNION {stays} {moves}"));
    let mut copier = rig.stopped_in("copying");
    assert_eq!(client.ask(&request), "*0");
    rig.relay.resume();
    assert_fails(&mut copier, &["SUNION", &stays, &moves, "--allow-parting", "--abort"]);
    assert_eq!(client.ask(&request), "*0");
    rig.run("--abort");
    rig.run("abcd.toml --allow-parting");
    assert_has(client.ask(&request), &["-ERR", "[[groups]]"]);
}
