//! The proxy and the commands follow the primaries that Sentinels name.

use std::fs;

use ringway::{Node, Topology, TopologyBuilder};
use ringway_store::Store;
use ringway_testkit::{Tally, free_port};

use super::support::*;

fn monitoring(server: &Redis, epoch: u64) -> String {
    format!("sentinel monitor a 127.0.0.1 {} 2\nsentinel config-epoch a {epoch}\n", server.port)
}

fn under(sentinels: &[&Redis]) -> TopologyBuilder {
    let addresses: Vec<_> = sentinels.iter().map(|it| it.address()).collect();
    let builder =
        Topology::builder().option("protocol", "redis").option("sentinels", addresses.join(","));
    builder.node(Node::new("a").with_sentinel_name("a"))
}

/// A crash may lose the last write of each client, and nothing else may go wrong.
#[track_caller]
fn assert_only_a_suffered(pool: &Watched, Tally { errors, wrong, .. }: Tally) {
    assert!(errors.iter().all(|error| error.contains("node \"a\"")), "{errors:?}");
    assert!(
        wrong.len() <= 3 && wrong.iter().all(|(key, _)| pool.owner("ab", key) == "a"),
        "{wrong:?}"
    );
}

#[test]
fn writes_resume_after_a_primary_is_killed() {
    for proxies in [1, 3] {
        let mut pool = Watched::start(proxies, SOON_DOWN, "--timeout 30");
        let (traffic, mut subscriber) = (pool.traffic(PATIENT), pool.connect(0));
        subscriber.ask("SUBSCRIBE news");
        traffic.let_run();
        pool.watch.kill_primary(0);
        assert_eq!(subscriber.rest(), "");
        let [old, new] = &pool.watch.nodes[0].0[..] else { unreachable!() };
        pool.await_primary(new);
        traffic.let_run();
        assert_only_a_suffered(&pool, traffic.finish());

        let status = pool.status(0);
        assert_eq!(
            [&status["role"], &status["failovers"], &status["sentinel_name"]],
            [&json!("primary"), &json!(1), &json!("a")]
        );
        assert_eq!(
            [&status["last_failover"]["from"], &status["last_failover"]["planned"]],
            [&json!(old.address()), &json!(false)]
        );
        let metrics = http_get(pool.proxies[0].admin, "/metrics", "").1;
        let info = format!("ringway_node_info{{address=\"{}\",node=\"a\",", new.address());
        assert_has(
            metrics,
            &[
                &info,
                "role=\"primary\"} 1",
                "ringway_node_replicas{node=\"b\"",
                "ringway_node_up{node=\"a\",",
            ],
        );
        assert_has(
            pool.proxies[0].process.log(),
            &["has failed over", &old.address(), &new.address(), "replicas="],
        );
    }
}

#[test]
fn a_frozen_primary_that_returns_is_neither_heard_nor_written_to() {
    for proxies in [1, 3] {
        let pool = Watched::start(proxies, SOON_DOWN, "--timeout 60");
        let [old, new] = &pool.watch.nodes[0].0[..] else { unreachable!() };
        let (traffic, key) = (pool.traffic(PATIENT), pool.key_of("a", "n"));
        let [mut early, mut reader, mut late] = [0, 1, 2].map(|proxy| pool.connect(proxy));
        assert_eq!(early.ask(&format!("INCR {key}\nWAIT 1 0")), ":1 :1");
        reader.ask(&format!("GET {key}"));
        old.process.signal("STOP");
        early.send(encoded(&format!("INCR {key}")));
        reader.send(encoded(&format!("EXISTS {key}")));
        pool.await_primary(new);
        // It does not wait for those that the frozen one has.
        assert_eq!(late.ask(&format!("INCRBY {key} 10")), ":11");
        // The one proxy hears the old primary's answers, and the three give up on them.
        (proxies == 1).then(|| old.process.signal("CONT"));
        assert_has(early.reply(), &["has failed over", "may have been applied"]);
        assert_eq!(reader.reply(), ":1");
        old.process.signal("CONT");
        assert_eq!(early.ask(&format!("INCR {key}")), ":12");
        traffic.let_run();
        assert_only_a_suffered(&pool, traffic.finish());
    }
}

#[test]
fn a_bare_failover_is_followed_before_the_old_primary_hears_of_it() {
    let pool = Watched::start(1, NEVER_DOWN, "--timeout 30");
    let [old, new] = &pool.watch.nodes[0].0[..] else { unreachable!() };
    let (traffic, queue, mut worker) =
        (pool.traffic(PATIENT), pool.key_of("a", "jobs"), pool.connect(0));
    worker.send(encoded(&format!("BLPOP {queue} 0")));
    await_blocked(old, 1);
    pool.watch.fail_over(0);
    pool.await_primary(new);
    traffic.let_run();
    assert_eq!(pool.connect(0).ask(&format!("RPUSH {queue} x")), ":1");
    assert_has(worker.reply(), &["*2", " x"]);
    assert_eq!(old.ask::<u64>(&format!("LLEN {queue}")), 0);
    assert_only_a_suffered(&pool, traffic.finish());
}

#[test]
fn the_primaries_serve_on_with_every_sentinel_down() {
    for proxies in [1, 3] {
        let mut pool = Watched::start(proxies, SOON_DOWN, "--timeout 30");
        let traffic = pool.traffic(PATIENT);
        pool.watch.sentinels[0].process.signal("STOP");
        pool.watch.sentinels[1..].iter_mut().for_each(|it| it.process.kill());
        eventually(|| pool.status(0)["sentinels"]["agreeing"] == 0);
        traffic.let_run();
        let tally = traffic.finish();
        assert_eq!((tally.errors, tally.wrong), (vec![], vec![]));
        pool.watch.nodes[0].0[0].ask::<()>("CLIENT KILL TYPE normal");
        eventually(|| pool.connect(0).ask(&format!("SET {} v", pool.key_of("a", "k"))) == "+OK");
        assert_has(pool.proxies[0].process.log(), &["WARN", "is unreachable", "does not answer"]);
    }
}

#[test]
fn a_stale_or_wrong_sentinel_sends_no_write_astray() {
    let (node, stale) = (Replicated::start(1), Redis::start());
    node.0[1].ask::<()>("CONFIG SET replica-read-only no");
    // Sentinels that reach one server meet, and come to agree. These cannot.
    node.0.iter().for_each(|it| it.ask("ACL SETUSER default -publish"));
    let [right, old, wrong] = [(&node.0[0], 5), (&stale, 4), (&node.0[1], 9)]
        .map(|(server, epoch)| Sentinels::one(&monitoring(server, epoch)));
    let topology = under(&[&old, &wrong, &right]);
    let (proxy, store) = (
        Proxy::start(topology.clone(), "--timeout 60"),
        Store::open(&topology.build().unwrap()).unwrap(),
    );
    assert_eq!(proxy.connect().ask("INCR n"), ":1");
    store.set("k", "1", None).unwrap();
    drop(right);
    eventually(|| proxy.status()["pools"][0]["nodes"][0]["sentinels"]["agreeing"] == 0);
    node.0[0].ask::<()>("CLIENT KILL TYPE normal");
    eventually(|| proxy.connect().ask("INCR n") == ":2");
    store.set("k", "2", None).unwrap();
    assert_eq!(node.0[0].ask::<[u64; 2]>("MGET n k"), [2, 2]);
    assert_eq!(stale.ask::<u64>("DBSIZE"), 0);
    assert_has(proxy.process.log(), &["which is a replica"]);

    let misled = Proxy::start(under(&[&wrong]), "--timeout 60");
    assert_has(misled.connect().ask("INCR other"), &["which is a replica", "was not sent"]);
    assert_eq!(node.0[1].ask::<u64>("EXISTS other"), 0);
}

#[test]
fn a_user_that_may_not_subscribe_polls() {
    let node = Replicated::start(1);
    let user = "user ringway on >s3cret +sentinel|master +sentinel|get-master-addr-by-name\n";
    let sentinel = Sentinels::one(&(monitoring(&node.0[0], 0) + user));
    let topology = under(&[&sentinel])
        .option("sentinel_username", "ringway")
        .option("sentinel_password_env", "SECRET");
    let proxy = Proxy::start(topology, "--timeout 60");
    assert_eq!(proxy.connect().ask("INCR n\nWAIT 1 0"), ":1 :1");
    eventually(|| Wire::to(sentinel.port).ask("SENTINEL FAILOVER a") == "+OK");
    eventually(|| proxy.status()["pools"][0]["nodes"][0]["address"] == node.0[1].address());
    assert_eq!(proxy.connect().ask("INCR n"), ":2");
}

#[test]
fn sentinels_have_their_own_password_and_tls() {
    let (folder, port) = (tempfile::tempdir().unwrap(), free_port());
    let ([certificate, key], server) = (certificate(folder.path(), "own"), Redis::start());
    let password = folder.path().join("password");
    fs::write(&password, "of-sentinels\n").unwrap();
    let _sentinel = Sentinels::one(&format!(
        "{}requirepass of-sentinels\ntls-port {port}\ntls-cert-file {certificate}\ntls-key-file {key}\ntls-auth-clients no\n",
        monitoring(&server, 0)
    ));
    let plain = under(&[]).option("sentinels", format!("127.0.0.1:{port}"));
    let secure =
        plain.clone().option("sentinel_tls", true).option("sentinel_tls_ca_file", &certificate);
    let ask = |topology| {
        let proxy = Proxy::start(topology, "--timeout 60");
        let reply = proxy.connect().ask("INCR n");
        assert!(!(proxy.process.log() + &reply).contains("s3cret"));
        reply
    };
    assert_eq!(ask(secure.clone().option("sentinel_password_file", password.display())), ":1");
    assert_has(ask(secure.clone()), &["needs a password", "`sentinel_password_env`"]);
    assert_has(
        ask(secure.option("sentinel_password_env", "SECRET")),
        &["did not accept the password"],
    );
    assert_has(ask(plain), &["no primary of \"a\" is known", "sentinel_tls"]);
}

#[test]
fn a_mistake_in_the_set_up_is_named_and_a_reload_mends_it() {
    let server = Redis::start();
    let (unaware, sentinel) = (Sentinels::one(""), Sentinels::one(&monitoring(&server, 0)));
    let proxy = Proxy::start(under(&[&unaware, &server]), "--timeout 60");
    assert_has(
        proxy.connect().ask("INCR n"),
        &["does not know \"a\"", "is not a Sentinel", "was not sent"],
    );
    fs::write(proxy.process.path("pool.toml"), under(&[&sentinel]).build().unwrap().to_string())
        .unwrap();
    proxy.process.signal("HUP");
    eventually(|| proxy.connect().ask("INCR n") == ":1");
}

#[test]
fn the_store_and_the_commands_follow_the_sentinels() {
    let pool = Watched::over(Sentinels::start(2, NEVER_DOWN));
    let (store, keys) = (
        Store::open(&pool.topology("a")).unwrap(),
        Vec::from_iter((0..200).map(|it| format!("k{it}"))),
    );
    store.set_many(keys.iter().map(|key| (key, "old")), None).unwrap();
    pool.watch.nodes[0].await_replicas(0);
    pool.watch.fail_over(0);
    eventually(|| {
        store.set_many(keys.iter().map(|key| (key, "new")), None).ok();
        pool.watch.primary(0).ask::<String>("GET k199") == "new"
    });
    let reader = Repeater::start(Wire::to(pool.watch.primary(0).port), |client, _| {
        drop(client.ask("GET k1"))
    });
    let advise = "advise a.toml --seconds 0.5 --add b=sentinel://b --write advised";
    succeeded(pool.ringway(advise).output());
    assert_has(
        fs::read_to_string(pool.path("advised")).unwrap(),
        &["sentinel_name = \"b\"", "sentinels = ["],
    );
    reader.finish();
    succeeded(pool.ringway("migrate a.toml ab.toml --yes").output());
    assert_has(succeeded(pool.ringway("audit ab.toml --json").output()), &["\"keys\": 200"]);
    let values = Store::open(&pool.topology("ab")).unwrap().get_many(&keys).unwrap();
    assert!(values.iter().all(|value| value.as_deref() == Some(b"new")));
    assert!(pool.watch.primary(1).ask::<u64>("DBSIZE") > 50);
}
