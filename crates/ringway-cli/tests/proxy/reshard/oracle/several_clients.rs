//! The scenarios of several clients go on through moves, so each hold meets waits, watches and
//! subscriptions at every stage.

use ringway::Placement;
use ringway_testkit::Redis;

use super::{SlowMove, compare_servers};
use crate::reshard::support::*;
use crate::scenarios::{Player, SERVER_ARGUMENTS};

fn play_through(topologies: &[&str], conditions: &[&str]) {
    let site = Site::with(BINARY, "redis", &[SERVER_ARGUMENTS; 4]);
    let mut site = site.option("databases", 16).option("split_transactions", true);
    site.add_proxy(&format!("{}.toml --timeout 60", topologies[0]));
    let plain = Redis::with(SERVER_ARGUMENTS);
    let placement = |nodes| Placement::new(&site.topology(nodes)).unwrap();
    let mut player = Player::new(
        site.proxies[0].port,
        &site.ports,
        placement(topologies[0]),
        &plain,
        conditions,
    );
    for nodes in &topologies[1..] {
        println!("on the way to {nodes}");
        player.move_begins(placement(nodes));
        let mut slow_move = SlowMove::start(&site, nodes);
        while slow_move.goes_on() {
            player.play();
        }
        player.move_ends();
    }
    player.finish();
    // The scenarios give lifetimes, which the two sides count from different moments.
    let both_expire = |ours: i64, theirs: i64| ours.signum() == theirs.signum();
    assert!(compare_servers(&site, topologies.last().unwrap(), &plain, both_expire) > 100);
}

#[test]
fn they_cannot_tell_that_the_only_node_is_replaced() {
    play_through(&["a", "b", "c", "a", "d"], &["one node"]);
}

#[test]
fn they_cannot_tell_that_the_pool_grows_and_shrinks() {
    play_through(&["b", "bcd", "abc", "cd", "a"], &[]);
}
