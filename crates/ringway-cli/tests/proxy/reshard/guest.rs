//! A move under traffic neither fills its servers nor stalls them.

use super::support::*;

fn info(server: &mut Wire, field: &str) -> u64 {
    let info = server.ask("INFO");
    info.lines().find_map(|line| line.strip_prefix(field)?.strip_prefix(':')?.parse().ok()).unwrap()
}

fn feeds(rig: &Rig, node: char) -> usize {
    rig.server(node).ask("CLIENT LIST TYPE pubsub").matches("name=ringway-reshard").count()
}

/// Overwrites a long key of `a` until the feed has reported this many megabytes, or `is_over`.
fn flood_feed(rig: &Rig, megabytes: usize, is_over: impl Fn() -> bool) {
    let (mut server, tag) = (rig.server('a'), rig.keys_between(["a", "a"]).next().unwrap());
    let write = format!("SET {{{tag}}}{} v", "x".repeat(10_000));
    for _ in (0..megabytes * 10).take_while(|_| !is_over()) {
        (0..10).for_each(|_| assert_eq!(server.ask(&write), "+OK"));
        std::thread::sleep(std::time::Duration::from_millis(5));
    }
}

#[test]
fn only_a_node_that_keys_leave_gets_a_feed() {
    let rig = Rig::lone("redis");
    let text = rig.topology("abc").to_string().replace(&rig.addresses[0], &rig.addresses[3]);
    std::fs::write(rig.path("replaced.toml"), text).unwrap();
    rig.relay.hold(b"DUMP\r\n$8\r\nstored:");
    let mut copier = rig.spawn("replaced.toml --copy");
    eventually(|| rig.relay.is_holding());
    assert_eq!(['a', 'b', 'c', 'd'].map(|node| feeds(&rig, node)), [1, 0, 0, 0]);
    rig.relay.resume();
    assert_succeeds(&mut copier);
}

#[test]
fn a_feed_is_read_while_the_copier_is_busy_and_is_gone_before_the_last_scan() {
    let rig = Rig::lone("redis");
    let mut copier = rig.stopped_in("copying");
    // More than the server would hold for a subscriber.
    flood_feed(&rig, 45, || false);
    assert_eq!(feeds(&rig, 'a'), 1);
    rig.stop_again(&copier, "verifying", b"SCAN");
    eventually(|| feeds(&rig, 'a') == 0);
    rig.relay.resume();
    assert_succeeds(&mut copier);
}

#[test]
fn the_proxy_ends_the_feed_of_a_frozen_copier_which_then_starts_again() {
    let rig = Rig::lone("redis");
    let (traffic, mut copier) = (rig.traffic(PATIENT), rig.stopped_in("copying"));
    copier.signal("STOP");
    let has_ended = || rig.proxies[0].process.log().contains("closed an unresponsive copier");
    flood_feed(&rig, 30, has_ended);
    eventually(has_ended);
    let key = rig.moving_key();
    rig.server('a').ask(&format!("SET {key} unheard"));
    copier.signal("CONT");
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(rig.connect().ask(&format!("GET {key}")), "$7 unheard");
    assert_eq!(rig.assert_settled("abcd", traffic), NO_ERRORS);
}

#[test]
fn sources_that_are_over_their_limit_are_moved() {
    let rig = Rig::lone("redis");
    "abc"
        .chars()
        .for_each(|node| assert_eq!(rig.server(node).ask("CONFIG SET maxmemory 1"), "+OK"));
    assert!(rig.run("abcd.toml")["moved_keys"].as_u64() > Some(300));
    "abc"
        .chars()
        .for_each(|node| assert_eq!(rig.server(node).ask("CONFIG SET maxmemory 0"), "+OK"));
    assert_eq!(rig.assert_settled("abcd", rig.traffic(PATIENT)), NO_ERRORS);
}

#[test]
fn it_stops_before_a_destination_that_fills_up_evicts() {
    let rig = Rig::lone("redis");
    let (mut client, mut destination) = (rig.connect(), rig.server('d'));
    let limit = info(&mut destination, "used_memory") + (3 << 20);
    destination
        .ask(&format!("CONFIG SET maxmemory {limit}\nCONFIG SET maxmemory-policy allkeys-lru"));
    let mut copier = rig.stopped_in("copying");
    for key in rig.keys_between(["a", "d"]).take(400) {
        assert_eq!(client.ask(&format!("SET {key} {}", "x".repeat(10_000))), "+OK");
    }
    rig.relay.resume();
    assert_fails(
        &mut copier,
        &["\"d\"", "too little room", "--cache", "The old owners still serve"],
    );
    assert_eq!(info(&mut destination, "evicted_keys"), 0);
}

#[test]
fn a_key_that_grows_big_during_the_move_is_not_dumped() {
    let rig = Rig::lone("redis");
    let (key, mut copier) = (rig.moving_key(), rig.stopped_in("copying"));
    rig.connect().ask(&format!("SETRANGE {key} 9000000 x"));
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert!(rig.server('d').ask("INFO commandstats").contains("cmdstat_rename:calls=1,"));
    assert_eq!(rig.server('d').ask(&format!("STRLEN {key}")), ":9000001");
}
