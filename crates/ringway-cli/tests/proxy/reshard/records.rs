//! The state file and etcd, as places to keep a record.

use std::fs;
use std::time::Duration;

use ringway::{Node, Topology};
use ringway_testkit::free_port;

use super::support::*;

#[test]
fn a_state_file_that_is_damaged_newer_or_in_use_stops_the_start() {
    let mut rig = Rig::lone("redis");
    let start = || rig.ringway("proxy abc.toml --listen 0 --state state");
    assert_has(failed(start(), 1), &["another proxy is using"]);
    rig.proxies[0].process.kill();
    let (start, good) = (
        || rig.ringway("proxy abc.toml --listen 0 --state state"),
        fs::read_to_string(rig.path("state")).unwrap(),
    );
    for (text, cause) in [
        (String::new(), "is damaged"),
        (good[..good.len() / 2].to_owned(), "is damaged"),
        (good.replace("\"epoch\": 1", "\"epoch\": 2"), "is damaged"),
        (good.replace("\"version\": 1", "\"version\": 2"), "has format 2"),
    ] {
        fs::write(rig.path("state"), &text).unwrap();
        assert_has(failed(start(), 1), &[cause]);
        assert_eq!(fs::read_to_string(rig.path("state")).unwrap(), text);
    }
}

#[test]
fn a_pool_goes_from_a_state_file_to_etcd_and_no_key_moves() {
    let mut rig = Rig::lone("redis");
    rig.run("abcd.toml");
    rig.run("--status --write now.toml");
    rig.etcd = Some(Etcd::start(1));
    rig.add_proxy("now.toml");
    let traffic = rig.traffic(PATIENT);
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn a_record_that_goes_backwards_is_refused_loudly() {
    let mut rig = Rig::many("redis", 1, "");
    let data = rig.etcd.as_ref().unwrap().members[0].path("data");
    let copy = |from: &std::path::Path, to: &std::path::Path| {
        fs::remove_dir_all(to).ok();
        succeeded(std::process::Command::new("cp").arg("-a").args([from, to]).output());
    };
    copy(&data, &rig.path("backup"));
    rig.run("abcd.toml");
    let (traffic, backup) = (rig.traffic(PATIENT), rig.path("backup"));
    // Frozen, they cannot raise the alarm before a newcomer has joined the old record.
    rig.proxies.iter().for_each(|proxy| proxy.process.signal("STOP"));
    let etcd = rig.etcd.as_mut().unwrap();
    etcd.members[0].kill();
    copy(&backup, &data);
    etcd.members[0].restart(etcd.ports[0]);
    rig.add_proxy("abcd.toml");
    rig.proxies[..3].iter().for_each(|proxy| proxy.process.signal("CONT"));

    rig.proxies[..3].iter().for_each(|proxy| proxy.process.await_log("has gone backwards"));
    assert_fails(&mut rig.proxies[3].process, &["stopping, to avoid sending requests"]);
    eventually(|| !rig.reshard("--status").output().unwrap().status.success());
    assert_has(rig.refused("ab.toml"), &["has gone backwards"]);
    assert_has(rig.refused("--status --write saved"), &["wrote saved"]);
    assert_eq!(fs::read_to_string(rig.path("saved")).unwrap(), rig.topology("abcd").to_string());
    rig.spawn_proxy("abc.toml");
    assert_fails(&mut rig.proxies[4].process, &["has gone backwards"]);
    let tally = traffic.finish();
    assert_eq!((tally.errors.len(), tally.wrong), (0, vec![]));
}

#[test]
fn a_proxy_whose_watch_was_compacted_catches_up() {
    let rig = Rig::many("redis", 1, "--lease 30");
    let etcd = rig.etcd.as_ref().unwrap();
    let relay = Relay::to(format!("127.0.0.1:{}", etcd.ports[0]));
    relay.hold(b"create_request");
    let (port, admin) = (free_port(), free_port());
    let arguments = format!(
        "proxy abc.toml --listen {port} --admin {admin} --pool carts --etcd {}",
        relay.address()
    );
    let _late = Process::start(port, |_| rig.ringway(&arguments));
    eventually(|| relay.is_holding());
    rig.run("abcd.toml --max-pause 30");
    let answer: Value = serde_json::from_str(&etcd.post(0, "kv/put", r#"{"key":"eA=="}"#)).unwrap();
    assert_has(
        etcd.post(
            0,
            "kv/compaction",
            &json!({ "revision": answer["header"]["revision"] }).to_string(),
        ),
        &["header"],
    );
    relay.resume();
    rig.run("abc.toml");
    assert_eq!(rig.assert_settled("abc", Traffic::start("redis", &[port], PATIENT)), NO_ERRORS);
}

fn add_root(etcd: &Etcd) {
    as_root(etcd, "auth/user/add", json!({ "name": "root", "password": "s3cret" }));
    as_root(etcd, "auth/role/add", json!({ "name": "root" }));
    as_root(etcd, "auth/user/grant", json!({ "user": "root", "role": "root" }));
}

/// It has no token to show while passwords are off.
#[track_caller]
fn as_root(etcd: &Etcd, route: &str, body: Value) -> Value {
    let login = etcd.post(0, "auth/authenticate", r#"{"name":"root","password":"s3cret"}"#);
    let login: Value = serde_json::from_str(&login).unwrap();
    let header = login["token"].as_str().map(|token| format!("Authorization: {token}\r\n"));
    let answer = etcd.post_with(0, route, &header.unwrap_or_default(), &body.to_string());
    assert_has(&answer, &["header"]);
    serde_json::from_str(&answer).unwrap()
}

/// Runs a proxy with a password, on an etcd that gives out `tokens`. Its lease must outlast each of
/// the `changes`, and its watch must work after them.
fn assert_stays_logged_in(tokens: &str, changes: &[(&str, Value)]) {
    const LEASE: u64 = 4;
    let site = Site::new(BINARY, "redis");
    fs::write(site.path("key"), "what etcd signs its tokens with").unwrap();
    fs::write(site.path("password"), "s3cret").unwrap();
    let tokens = tokens.replace("KEY", site.path("key").to_str().unwrap());
    let etcd = Etcd::with(1, "", &["--auth-token", &tokens, "--bcrypt-cost", "4"]);
    add_root(&etcd);
    as_root(&etcd, "auth/enable", json!({}));

    // The watch is held back, so that it comes with the first token.
    let relay = Relay::to(format!("127.0.0.1:{}", etcd.ports[0]));
    relay.hold(b"create_request");
    let access = format!(
        "--etcd {} --pool carts --etcd-user root --etcd-password-file password",
        relay.address()
    );
    let arguments = format!("--listen 0 --admin {} --lease {LEASE} {access}", free_port());
    let password = site.path("password");
    let proxy = Process::spawn(|folder| {
        fs::copy(password, folder.join("password")).unwrap();
        site.ringway(&format!("proxy abc.toml {arguments}"))
    });
    eventually(|| relay.is_holding());

    let leases = || as_root(&etcd, "lease/leases", json!({}))["leases"].clone();
    let first = leases();
    assert!(first[0]["ID"].is_string(), "{first}");
    for (route, body) in changes {
        as_root(&etcd, route, body.clone());
        std::thread::sleep(Duration::from_secs(LEASE + 1));
        assert_eq!(leases(), first, "after {route}: {}", proxy.log());
    }
    assert!(!proxy.log().contains("etcd refused"), "{}", proxy.log());
    relay.resume();
    eventually(|| http_get(etcd.ports[0], "/metrics", "").1.contains("mvcc_watcher_total 1\n"));
    succeeded(site.ringway(&format!("reshard abcd.toml --yes {access}")).output());
}

#[test]
fn a_proxy_keeps_its_lease_when_its_token_expires_or_roles_change() {
    let changes = [("auth/role/add", json!({ "name": "other" }))];
    assert_stays_logged_in("jwt,priv-key=KEY,sign-method=HS256,ttl=3s", &changes);
}

#[test]
fn a_proxy_keeps_its_lease_when_its_token_is_revoked_or_passwords_go_off_and_on() {
    let changes = [
        // Setting a password revokes the user's tokens, even if it is the same one.
        ("auth/user/changepw", json!({ "name": "root", "password": "s3cret" })),
        ("auth/disable", json!({})),
        ("auth/enable", json!({})),
    ];
    assert_stays_logged_in("simple", &changes);
}

#[test]
fn an_etcd_whose_gateway_is_off_is_named_with_the_cure() {
    let mut rig = Rig::without_proxy("redis");
    let off = Etcd::from_file("enable-grpc-gateway: false");
    let refusal =
        failed(rig.ringway(&format!("reshard --status --pool carts --etcd {}", off.urls())), 1);
    assert_has(refusal, &[&off.urls(), "JSON gateway is off", "`enable-grpc-gateway: true`"]);

    // That is the cure, and one endpoint that has it is enough.
    let mut both = Etcd::from_file("enable-grpc-gateway: true");
    both.ports.insert(0, off.ports[0]);
    rig.etcd = Some(both);
    rig.add_proxy("abc.toml");
    assert_eq!(rig.status()["phase"], "idle");
}

#[test]
fn etcd_takes_tls_and_a_password_and_stores_no_secret() {
    let site = Site::new(BINARY, "redis");
    let [certificate, key] = certificate(&site.path(""), "etcd");
    let secure = format!("https://127.0.0.1:{}", free_port());
    let mut etcd =
        Etcd::with(1, &format!(",{secure}"), &["--cert-file", &certificate, "--key-file", &key]);
    add_root(&etcd);
    as_root(&etcd, "auth/enable", json!({}));
    // The first endpoint is down.
    let access = format!(
        "--etcd https://127.0.0.1:{},{secure} --etcd-ca-file {certificate} --pool carts",
        free_port()
    );
    let ringway = |arguments: &str, password: &str| {
        let mut command = site
            .ringway(&format!("{arguments} {access} --etcd-user root --etcd-password-env SECRET"));
        command.env("SECRET", password);
        command
    };
    let proxy = Process::spawn(|_| {
        ringway(&format!("proxy abc.toml --listen 0 --admin {}", free_port()), "s3cret")
    });
    proxy.await_log("the admin port is");
    assert_has(failed(site.ringway(&format!("reshard --status {access}")), 1), &["--etcd-user"]);
    let refusal = failed(ringway("reshard --status", "wr0ng"), 1);
    assert!(refusal.contains("authentication failed") && !refusal.contains("wr0ng"));
    // A restart forgets the tokens that it gave out.
    etcd.members[0].restart(etcd.ports[0]);
    eventually(|| ringway("reshard --status", "s3cret").output().unwrap().status.success());
    succeeded(ringway("reshard abcd.toml --yes", "s3cret").output());
    let stored = fs::read(etcd.members[0].path("data/member/snap/db")).unwrap();
    assert!(
        memchr::memmem::find(&stored, b"/ringway/carts/layout").is_some()
            && memchr::memmem::find(&stored, b"s3cret").is_none()
    );
}

#[test]
fn a_move_of_a_thousand_nodes_and_a_thousand_proxies_fits_in_etcd() {
    use ringway_reshard::{EtcdAccess, Fate, Layout, Listing, Move, Presence, Record, Registry};
    let etcd = Etcd::start(1);
    let tls = ringway_backend::Tls { roots: None, certificate_and_key: None };
    let access = EtcdAccess { endpoints: vec![etcd.urls()], user_and_password: None, tls };
    let open = || ringway_reshard::Etcd::new(&access, "large").unwrap();
    let node = |at| {
        Node::new(format!("sessions-{at:04}"))
            .with_address(format!("sessions-{at:04}.cache.region-one.internal.example:6379"))
    };
    let topology = Topology::builder().nodes((0..1000).map(node)).build().unwrap().to_string();
    let listing = |id: usize| Listing {
        id: format!("{id:012}"),
        address: "application-0000.internal.example:9900".into(),
        host: "application-0000".into(),
        lease_ms: 60_000,
        is_live: true,
    };
    let (_, record) = Presence::join(open(), listing(0), &topology, |_| Ok(())).unwrap();
    let put = |id| {
        let encode = |text: String| base64::Engine::encode(&base64::prelude::BASE64_STANDARD, text);
        json!({ "request_put": { "key": encode(format!("/ringway/large/members/{id:012}")), "value": encode(json!(listing(id)).to_string()) } })
    };
    for puts in (1..1000).map(put).collect::<Vec<_>>().chunks(128) {
        assert_has(etcd.post(0, "kv/txn", &json!({ "success": puts }).to_string()), &["succeeded"]);
    }

    let moving = Move {
        topology: topology.clone(),
        fates: (0..1000).map(Fate::Becomes).collect(),
        abandoned: Vec::new(),
        already_there: None,
    };
    let mut after: Record = record.next();
    after.layout = Layout { topology, moving: Some(moving) }.into();
    assert!(open().swap(&record, &after, None).unwrap());
    let roll = open().read().unwrap();
    assert_eq!((roll.record, roll.members.len()), (after, 1000));
}
