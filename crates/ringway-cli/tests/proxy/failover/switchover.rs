//! `ringway switchover`.

use std::fs;
use std::sync::{Arc, Mutex};

use super::support::*;

/// Clients of every kind on node `a`, each of which insists on the one right reply.
fn applications(pool: &Watched) -> Vec<Repeater> {
    let [queue, counter, watched, batch] =
        ["jobs", "counter", "watched", "batch"].map(|it| pool.key_of("a", it));
    let (mut subscriber, mut listener) = (pool.connect(1), pool.connect(2));
    subscriber.ask("SUBSCRIBE news");
    listener.ask("PSUBSCRIBE from-*");
    let (mut worker, mut loader) = (pool.connect(2), pool.connect(0));
    let source =
        "redis.call('publish', 'from-script', ARGV[1]) return redis.pcall('incr', KEYS[1])";
    loader.send(redis::cmd("SCRIPT").arg("LOAD").arg(source).get_packed_command());
    let sha = loader.reply()[4..].to_owned();
    let ends_with = |reply: String, round: u64| {
        assert!(reply.ends_with(&format!(" {round}")), "round {round}: {reply}")
    };
    vec![
        Repeater::start(pool.connect(0), move |client, round| {
            assert!(client.ask(&format!("PUBLISH news {round}")).starts_with(':'));
            ends_with(subscriber.reply(), round);
        }),
        Repeater::start(loader, move |client, round| {
            assert_eq!(
                client.ask(&format!("EVALSHA {sha} 1 {counter} {round}")),
                format!(":{round}")
            );
            ends_with(listener.reply(), round);
        }),
        Repeater::start(pool.connect(1), move |client, round| {
            worker.send(encoded(&format!("BLPOP {queue} 0")));
            assert_eq!(client.ask(&format!("RPUSH {queue} {round}")), ":1");
            ends_with(worker.reply(), round);
        }),
        Repeater::start(pool.connect(2), move |client, round| {
            let mut tries = (0..10)
                .map(|_| client.ask(&format!("WATCH {watched}\nMULTI\nINCR {watched}\nEXEC")));
            assert_eq!(
                tries.find(|it| it != "+OK +OK +QUEUED *-1"),
                Some(format!("+OK +OK +QUEUED *1 :{round}"))
            );
        }),
        Repeater::start(pool.connect(0), move |client, round| {
            let replies =
                client.pipeline(&format!("INCR {batch}\nGET {batch}\nMULTI\nINCR {batch}\nEXEC"));
            assert_eq!(
                [&replies[0], &replies[4]],
                [&format!(":{}", 2 * round - 1), &format!("*1 :{}", 2 * round)]
            );
            ends_with(replies[1].clone(), 2 * round - 1);
        }),
    ]
}

/// The time-out is long, so that a busy machine fails nothing. The benchmark runs at the default.
fn switch_over_under_traffic(proxies: usize, times: usize) {
    let pool = Watched::start(proxies, NEVER_DOWN, "--timeout 30");
    // Right after a promotion, the new primary has no replica yet.
    for server in pool.watch.nodes[0].0.iter().filter(|_| proxies == 1) {
        server.ask::<()>("CONFIG SET min-replicas-to-write 1");
    }
    let (traffic, mut applications) = (pool.traffic(PATIENT), applications(&pool));
    if proxies > 1 {
        let (store, key) =
            (ringway_store::Store::open(&pool.topology("ab")).unwrap(), pool.key_of("a", "stored"));
        applications.push(Repeater::start(pool.connect(0), move |client, round| {
            store.set(&key, round.to_string(), None).unwrap();
            assert!(client.ask(&format!("GET {key}")).ends_with(&format!(" {round}")));
        }));
    }
    for time in 0..times {
        let report = pool.switch_over("a");
        let [old, new] = [time, time + 1].map(|it| json!(pool.watch.nodes[0].0[it % 2].address()));
        assert_eq!(
            [&report["old_primary"], &report["new_primary"], &report["warnings"]],
            [&old, &new, &json!([])]
        );
        traffic.let_run();
    }
    assert!(applications.into_iter().all(|it| it.finish() > 10));
    let tally = traffic.finish();
    assert_eq!((tally.errors, tally.wrong), (vec![], vec![]));
    let status = pool.status(0);
    assert_eq!(
        [&status["failovers"], &status["last_failover"]["planned"]],
        [&json!(times), &json!(true)]
    );
    assert_eq!(status["replicas"].as_array().unwrap().len(), 1);
}

#[test]
fn no_client_of_one_proxy_notices_twenty() {
    switch_over_under_traffic(1, 20);
}

#[test]
fn no_client_of_three_proxies_notices_twenty() {
    switch_over_under_traffic(3, 20);
}

#[test]
fn writes_that_the_pause_has_held_are_resent_where_no_announcement_gets_through() {
    let mut pool = Watched::over(Sentinels::over(
        vec![Replicated::start(2), Replicated::start(1)],
        NEVER_DOWN,
    ));
    for server in &pool.watch.nodes[0].0 {
        server.ask::<()>("ACL SETUSER default resetchannels &__sentinel__:hello");
    }
    pool.serve(1, "ab.toml --timeout 30");
    let traffic = pool.traffic(PATIENT);
    assert_eq!(pool.switch_over("a")["replicas"].as_array().unwrap().len(), 2);
    traffic.let_run();
    let tally = traffic.finish();
    assert_eq!((tally.errors, tally.wrong), (vec![], vec![]));
    assert!(calls(&pool.watch.nodes[0].0[0], "set") > 0);
    assert!(
        !http_get(pool.proxies[0].admin, "/metrics", "")
            .1
            .contains("resent_requests_total{pool=\"default\"} 0")
    );
}

#[test]
fn it_shows_its_plan_and_changes_nothing_unasked_or_unfit() {
    let pool = Watched::over(Sentinels::start(2, NEVER_DOWN));
    let [primary, replica] = &pool.watch.nodes[0].0[..] else { unreachable!() };
    let refused =
        |arguments: &str, status| failed(pool.ringway(&format!("switchover {arguments}")), status);
    assert_has(
        refused("ab.toml a", 2),
        &["1. Pause writes", &primary.address(), &replica.address(), "--yes"],
    );
    assert_has(
        succeeded(pool.ringway("switchover ab.toml a --dry-run").output()),
        &["Nothing was changed"],
    );
    assert_has(refused("ab.toml aa --yes", 2), &["\"aa\""]);
    fs::write(
        pool.path("plain.toml"),
        ringway_testkit::pool("redis", [primary.address()]).build().unwrap().to_string(),
    )
    .unwrap();
    assert_has(refused("plain.toml a --yes", 2), &["no `sentinel_name`"]);

    primary.ask::<()>("ACL SETUSER default -replicaof");
    assert_has(refused("ab.toml a --yes", 1), &["NOPERM", "Nothing was changed"]);
    primary.ask::<()>("ACL SETUSER default +replicaof");
    replica.process.signal("STOP");
    assert_has(
        refused("ab.toml a --yes --timeout 1", 1),
        &["the replica at", "Nothing was changed"],
    );
    replica.process.signal("CONT");
    assert_eq!(
        (pool.watch.primary_of(0), Wire::to(primary.port).ask("INCR n")),
        (0, ":1".to_owned())
    );

    // Being full is a reason for maintenance.
    primary.ask::<()>("CONFIG SET maxmemory 1");
    assert_eq!(pool.switch_over("a")["new_primary"], replica.address());
}

#[test]
fn a_replica_that_the_sentinels_hide_is_not_overlooked() {
    let node = Replicated::start(2);
    node.0[2].ask::<()>("CONFIG SET replica-announced no");
    let pool = Watched::over(Sentinels::over(vec![node, Replicated::start(1)], NEVER_DOWN));
    eventually(|| {
        pool.watch.sentinels[0].ask::<Vec<redis::Value>>("SENTINEL REPLICAS a").len() == 1
    });
    let message = failed(pool.ringway("switchover ab.toml a --yes --timeout 1"), 1);
    assert_has(message, &["replica-announced", "Nothing was changed"]);
}

/// Increments a key of node `a`, and keeps every count that was acknowledged.
fn ledger(pool: &Watched) -> (Repeater, Arc<Mutex<Vec<u64>>>) {
    let (key, counts) = (pool.key_of("a", "ledger"), Arc::<Mutex<Vec<u64>>>::default());
    let kept = Arc::clone(&counts);
    let increment = move |client: &mut Wire, _| {
        let reply = client.ask(&format!("INCR {key}"));
        kept.lock().unwrap().extend(reply.strip_prefix(':').map(|it| it.parse::<u64>().unwrap()));
    };
    (Repeater::start(pool.connect(0), increment), counts)
}

#[test]
fn writes_resume_and_none_is_lost_wherever_it_is_killed_or_refused() {
    let pool = Watched::start(1, NEVER_DOWN, "");
    let relay = Relay::to(pool.watch.sentinels[0].address());
    let relayed = pool.watch.pool("ab").option("sentinels", relay.address());
    fs::write(pool.path("relayed.toml"), relayed.build().unwrap().to_string()).unwrap();
    let (writer, counts) = ledger(&pool);
    let await_writes = || {
        let before = counts.lock().unwrap().len();
        eventually(|| counts.lock().unwrap().len() > before + 100);
    };
    let stopped_at_failover = || {
        relay.hold(b"FAILOVER");
        let mut command =
            Process::spawn(|_| pool.ringway("switchover relayed.toml a --yes --timeout 60"));
        eventually(|| {
            assert!(command.is_running(), "{}", command.log());
            relay.is_holding()
        });
        command
    };

    // The Sentinel refuses.
    let mut command = stopped_at_failover();
    pool.watch.sentinels[0].ask::<()>("ACL SETUSER default -sentinel");
    relay.resume();
    assert_eq!(command.wait().code(), Some(1));
    assert_has(command.log(), &["NOPERM", "takes writes again"]);
    pool.watch.sentinels[0].ask::<()>("ACL SETUSER default +@all");
    await_writes();

    // Paused, and the Sentinel never hears of it.
    stopped_at_failover().kill();
    await_writes();
    assert_eq!(pool.watch.primary_of(0), 0);
    relay.discard();

    // Promoted, and nobody demotes the old primary.
    stopped_at_failover().kill();
    relay.release();
    pool.await_primary(&pool.watch.nodes[0].0[1]);
    await_writes();
    writer.finish();
    let counts = counts.lock().unwrap();
    assert!(counts.is_sorted_by(|a, b| a < b), "a count was acknowledged twice");
    assert!(
        pool.watch.primary(0).ask::<u64>(&format!("GET {}", pool.key_of("a", "ledger")))
            >= *counts.last().unwrap()
    );
}
