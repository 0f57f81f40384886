//! A new node must be able to do what the old one did.

use ringway_testkit::Redis;

use super::support::*;

#[test]
fn one_that_sends_fewer_keyspace_events_is_refused_at_the_check_and_before_the_hold() {
    let rig = Rig::lone("redis");
    rig.server('b').ask("CONFIG SET notify-keyspace-events Ex");
    let cure = ["node \"d\"", "`CONFIG SET notify-keyspace-events 'Ex'`"];
    assert_has(rig.refused("abcd.toml"), &cure);
    assert_eq!(rig.status()["phase"], "idle");
    rig.server('d').ask("CONFIG SET notify-keyspace-events Ex");
    let mut copier = rig.stopped_in("copying");
    rig.server('d').ask("CONFIG SET notify-keyspace-events E");
    rig.relay.resume();
    assert_fails(&mut copier, &cure);
    rig.server('d').ask("CONFIG SET notify-keyspace-events KEA");
    rig.run("abcd.toml");
}

#[test]
fn one_that_takes_fewer_clients_than_the_proxies_have_gets_a_warning() {
    let rig = Rig::lone("redis");
    rig.server('d').ask("CONFIG SET maxclients 40");
    let connect = |node, name| {
        let mut wire = rig.server(node);
        wire.ask(&format!("CLIENT SETNAME {name}"));
        wire
    };
    let mut open: Vec<_> = (0..45).map(|_| connect('a', "another")).collect();
    for node in ['a', 'b', 'c'].repeat(15) {
        open.push(connect(node, "ringway-proxy-x"));
        open.last_mut().unwrap().ask("SUBSCRIBE news");
    }
    assert_eq!(rig.run("abcd.toml --dry-run")["warnings"], json!([]));
    open.extend(['a', 'b'].repeat(15).into_iter().map(|node| connect(node, "ringway-proxy-x")));
    let warnings = rig.run("abcd.toml --dry-run")["warnings"].to_string();
    assert_has(warnings, &["at most 40 clients", "raise its maxclients"]);
}

#[test]
fn a_search_index_of_keys_works_on_the_new_node_with_what_changed_during_the_move() {
    let [from, to] = [(); 2].map(|()| Redis::with_search());
    let rig = Rig::replacing(Relay::to(from.address()), to.address());
    let mut source = Wire::to(from.port);
    source.ask("FT.CREATE books SCHEMA title TEXT year NUMERIC");
    let add = |wire: &mut Wire, id| {
        let command = format!("FT.ADD books book{id} 1 FIELDS title ring year {id}");
        assert_eq!(wire.ask(&command), "+OK");
    };
    (0..50).for_each(|id| add(&mut source, id));
    let mut copier = rig.stopped_at("catching up", b"LIST");
    (50..60).for_each(|id| add(&mut source, id));
    rig.stop_again(&copier, "holding", b"PING");
    assert_eq!(source.ask("FT.DEL books book3"), ":1");
    rig.relay.resume();
    assert_succeeds(&mut copier);

    let mut new = Wire::to(to.port);
    add(&mut new, 60);
    let found = new.ask("FT.SEARCH books ring NOCONTENT LIMIT 0 100");
    assert!(found.starts_with("*61 :60 ") && !found.contains("book3 "), "{found}");
    assert_eq!(
        new.pipeline("FT.SEARCH books ring FILTER year 55 55 NOCONTENT"),
        ["*2 :1 $6 book55"]
    );
    assert_eq!(source.ask("DBSIZE"), ":0");
}

#[test]
fn a_module_key_that_appears_during_the_move_stops_it_before_the_commit() {
    let (from, to) = (Redis::with_search(), Redis::start());
    let rig = Rig::replacing(Relay::to(from.address()), to.address());
    let mut copier = rig.stopped_at("catching up", b"LIST");
    from.ask::<()>("FT.CREATE books SCHEMA title TEXT");
    rig.relay.resume();
    assert_fails(&mut copier, &["idx:books", "load that module", "The old owners still serve"]);
}

#[test]
fn a_search_index_that_appears_during_the_move_stops_it_before_the_hold() {
    let [from, to] = [(); 2].map(|()| Redis::start());
    let rig = Rig::replacing(Relay::listing_indexes(from.address()), to.address());
    from.ask::<()>("SET key value");
    let mut copier = rig.stopped_in("copying");
    from.ask::<()>("SADD __ringway__:indexes books");
    rig.relay.resume();
    assert_fails(&mut copier, &["lacks search indexes", "\"books\"", "The old owners still serve"]);
}
