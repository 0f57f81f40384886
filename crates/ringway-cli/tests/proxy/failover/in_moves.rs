//! A source or a destination fails over in the middle of a move, which goes on by itself.

use std::fs;

use ringway::Topology;
use ringway_store::Store;
use ringway_testkit::pool;

use super::support::*;

const STORED_KEYS: usize = 3000;

fn stored_keys() -> Vec<String> {
    (0..STORED_KEYS).map(|number| format!("stored:{number}")).collect()
}

fn fill(topology: &Topology) {
    Store::open(topology)
        .unwrap()
        .set_many(stored_keys().iter().map(|key| (key, key)), None)
        .unwrap();
}

#[track_caller]
fn assert_moved(site: &Site, copier: &mut Process, topology: &Topology) {
    assert!(copier.wait().success(), "{}", copier.log());
    assert_has(copier.log(), &["failed over during the move"]);
    let values = Store::open(topology).unwrap().get_many(stored_keys()).unwrap();
    assert!(
        stored_keys()
            .iter()
            .zip(values)
            .all(|(key, value)| value.as_deref() == Some(key.as_bytes()))
    );
    succeeded(site.ringway("audit new.toml").output());
}

/// Starts a move to `new.toml`, and holds up its copier's next such request to the relay in this step.
fn stopped(site: &Site, relay: &Relay, (step, trigger): (&str, &'static [u8])) -> Process {
    let mut copier = Process::spawn(|folder| {
        let (log, note) = (folder.join("log"), format!("note: {step}"));
        relay.hold_if(trigger, move || fs::read_to_string(&log).unwrap().contains(&note));
        site.reshard("new.toml --yes --timeout 30 --max-pause 30")
    });
    eventually(|| {
        assert!(copier.is_running(), "{}", copier.log());
        relay.is_holding()
    });
    copier
}

const PHASES: [(&str, &[u8]); 3] =
    [("copying", b"DUMP"), ("holding", b"stats"), ("cleaning", b"UNLINK")];

/// The pool grows from `a` and a plain node `r`, which is behind a relay, by `b`.
fn move_through(
    proxies: usize,
    node: usize,
    phase: (&str, &'static [u8]),
    down_after: Duration,
    fail: impl Fn(&mut Watched),
) {
    println!("node {node}, {}", phase.0);
    let (mut pool, plain) = (Watched::over(Sentinels::start(2, down_after)), Redis::start());
    let relay = Relay::to(plain.address());
    let [old, new] = ["a", "ab"].map(|nodes| {
        pool.watch
            .pool(nodes)
            .node(ringway::Node::new("r").with_address(relay.address()))
            .build()
            .unwrap()
    });
    fs::write(pool.path("old.toml"), old.to_string()).unwrap();
    fs::write(pool.path("new.toml"), new.to_string()).unwrap();
    fill(&old);
    pool.watch.nodes[0].await_replicas(0);
    pool.serve(proxies, "old.toml --timeout 60");
    let traffic = pool.traffic(PATIENT);
    let mut copier = stopped(&pool, &relay, phase);
    fail(&mut pool);
    relay.resume();
    assert!(copier.wait().success(), "{}", copier.log());
    traffic.let_run();
    let wrong = traffic.finish().wrong;
    // A crash may lose the last write of each client.
    assert!(wrong.len() <= if down_after == SOON_DOWN { 3 } else { 0 }, "{wrong:?}");
    assert_moved(&pool, &mut copier, &new);
}

#[test]
fn a_source_is_killed_in_each_phase() {
    PHASES.into_iter().for_each(|phase| {
        move_through(1, 0, phase, SOON_DOWN, |pool| _ = pool.watch.kill_primary(0))
    });
}

#[test]
fn a_destination_is_killed_in_each_phase() {
    PHASES.into_iter().for_each(|phase| {
        move_through(3, 1, phase, SOON_DOWN, |pool| _ = pool.watch.kill_primary(1))
    });
}

#[test]
fn an_old_primary_that_lives_on_is_not_copied_from_or_to() {
    for (node, phase) in [(0, PHASES[0]), (1, PHASES[1]), (0, PHASES[2])] {
        move_through(1, node, phase, NEVER_DOWN, |pool| pool.watch.fail_over(node));
    }
}

#[test]
fn a_switchover_costs_a_move_nothing() {
    move_through(3, 0, PHASES[0], NEVER_DOWN, |pool| _ = pool.switch_over("a"));
}

#[test]
fn a_destination_behind_one_address_fails_over_to_a_replica_that_lacks_the_copies() {
    let (source, destination) = (Redis::start(), Replicated::start(1));
    let (relay, forwarder) =
        (Relay::to(source.address()), Forwarder::to(destination.0[0].address()));
    let mut site = Site::with(BINARY, "redis", &[]);
    let [old, new] = [1, 2].map(|count| {
        pool("redis", [relay.address(), forwarder.address()].into_iter().take(count))
            .build()
            .unwrap()
    });
    fs::write(site.path("old.toml"), old.to_string()).unwrap();
    fs::write(site.path("new.toml"), new.to_string()).unwrap();
    fill(&old);
    site.add_proxy("old.toml --timeout 60");
    let traffic = site.traffic(PATIENT);
    let mut copier = stopped(&site, &relay, PHASES[0]);
    destination.0[1].ask::<()>("REPLICAOF NO ONE");
    destination.0[1].ask::<()>("FLUSHALL");
    forwarder.point_at(destination.0[1].address());
    destination.0[0].ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", destination.0[1].port));
    relay.resume();
    assert!(copier.wait().success(), "{}", copier.log());
    let tally = traffic.finish();
    assert_eq!((tally.errors, tally.wrong), (vec![], vec![]));
    assert_moved(&site, &mut copier, &new);
}

#[test]
fn no_commit_comes_while_a_replica_that_could_be_promoted_is_cut_off() {
    let mut site = Watched::over(Sentinels::start(2, NEVER_DOWN));
    fill(&site.topology("a"));
    site.serve(1, "a.toml --timeout 30");
    let [primary, replica] = &site.watch.nodes[1].0[..] else { unreachable!() };
    replica.ask::<()>("CONFIG SET masterauth wrong");
    replica.ask::<()>("CONFIG SET masteruser nobody");
    primary.ask::<()>("CLIENT KILL TYPE replica");
    assert_has(
        failed(site.reshard("ab.toml --yes --timeout 2"), 1),
        &["node \"b\"", "lost a replica", "old owners still serve"],
    );
}

#[test]
fn a_pool_takes_up_its_sentinels_under_traffic() {
    let mut site = Watched::over(Sentinels::start(2, NEVER_DOWN));
    let plain = pool("redis", [0, 1].map(|node| site.watch.primary(node).address()))
        .option("hash_tag", "{}");
    fs::write(site.path("plain.toml"), plain.build().unwrap().to_string()).unwrap();
    site.serve(1, "plain.toml --timeout 30");
    let (traffic, mut subscriber) = (site.traffic(PATIENT), site.connect(0));
    subscriber.ask("SUBSCRIBE news");
    assert_has(succeeded(site.reshard("ab.toml --yes").output()), &["Moved 0 keys"]);
    assert_eq!(site.switch_over("a")["warnings"], json!([]));
    site.connect(0).ask("PUBLISH news x");
    assert_eq!(subscriber.reply(), "*3 $7 message $4 news $1 x");
    site.replace_proxy(0, "plain.toml --timeout 30");
    site.await_primary(&site.watch.nodes[0].0[1]);
    traffic.let_run();
    assert_eq!(traffic.finish().wrong, []);
}

#[test]
fn one_sentinel_name_for_two_servers_is_refused() {
    let mut site = Watched::over(Sentinels::start(1, NEVER_DOWN));
    let other = Redis::start();
    let stranger = Sentinels::one(&format!("sentinel monitor a 127.0.0.1 {} 1\n", other.port));
    fs::write(
        site.path("new.toml"),
        site.watch.pool("a").option("sentinels", stranger.address()).build().unwrap().to_string(),
    )
    .unwrap();
    site.serve(1, "a.toml --timeout 30");
    for flag in ["--copy", "--already-there"] {
        assert_has(
            failed(site.reshard(&format!("new.toml --yes {flag}")), 2),
            &["`sentinel_name`", "different servers"],
        );
    }
}
