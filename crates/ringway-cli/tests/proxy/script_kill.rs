//! Ending a script that keeps its node from answering.

use ringway_testkit::{Redis, eventually};

use crate::support::*;

const ENDLESS: &str = "while true do end";

/// One thread, so that all clients share the connection on which the script runs.
fn start(db: u32) -> ([Redis; 2], Proxy) {
    let servers = [(); 2].map(|()| Redis::with(&["--lua-time-limit", "10"]));
    let proxy = Proxy::start(redis_pool(&servers).option("db", db), "--threads 1 --timeout 60");
    (servers, proxy)
}

/// Sends an inline `call` with a key of the last node, and returns once that node is busy.
fn occupy(servers: &[Redis; 2], proxy: &Proxy, call: &str) -> Wire {
    let mut caller = proxy.connect();
    caller.send(format!("{call} 1 {}\r\n", proxy.key_of(1)));
    eventually(|| Wire::to(servers[1].port).ask("PING").starts_with("-BUSY"));
    caller
}

#[test]
fn script_kill_overtakes_the_script() {
    for (db, hello) in [(0, "HELLO 2"), (1, "HELLO 2"), (1, "HELLO 3")] {
        let (servers, proxy) = start(db);
        let mut killer = proxy.connect();
        killer.ask(hello);
        for count in 1..=2 {
            let mut caller = occupy(&servers, &proxy, &format!("EVAL \"{ENDLESS}\""));
            assert_eq!(killer.ask("SCRIPT KILL"), "+OK");
            assert_has(caller.reply(), &["-ERR", "killed"]);
            assert_eq!(killer.ask(&format!("INCR {}", proxy.key_of(1))), format!(":{count}"));
        }
        let stored = Wire::to(servers[1].port).ask(&format!("SELECT {db}\nDBSIZE"));
        assert_eq!(stored, "+OK :1");
    }
}

#[test]
fn script_kill_reaches_a_node_that_was_busy_before_the_proxy_connected() {
    let (servers, proxy) = start(1);
    let mut caller = Wire::to(servers[0].port);
    caller.send(format!("EVAL \"{ENDLESS}\" 0\r\n"));
    eventually(|| Wire::to(servers[0].port).ask("PING").starts_with("-BUSY"));
    assert_eq!(proxy.connect().ask("SCRIPT KILL"), "+OK");
    assert_has(caller.reply(), &["killed"]);
}

#[test]
fn function_kill_overtakes_the_function() {
    for db in [0, 1] {
        let (servers, proxy) = start(db);
        let mut killer = proxy.connect();
        if servers[0].version() < (7, 0, 0) {
            assert_has(killer.ask("FUNCTION KILL"), &["-ERR unknown command"]);
            continue;
        }
        let code = format!("#!lua name=l\\nredis.register_function('f', function() {ENDLESS} end)");
        killer.send(format!("FUNCTION LOAD \"{code}\"\r\n"));
        assert_eq!(killer.reply(), "$1 l");
        let mut caller = occupy(&servers, &proxy, "FCALL f");
        assert_eq!(killer.ask("FUNCTION KILL"), "+OK");
        assert_has(caller.reply(), &["-ERR", "killed"]);
    }
}

#[test]
fn a_kill_that_ends_nothing_says_why_in_its_turn() {
    let (servers, proxy) = start(1);
    let mut killer = proxy.connect();
    let replies = killer.pipeline("INCR n\nSCRIPT KILL\nINCR n");
    assert_eq!([&replies[0], &replies[1][..8], &replies[2]], [":1", "-NOTBUSY", ":2"]);
    let call = format!("EVAL \"redis.call('SET', KEYS[1], 1) {ENDLESS}\"");
    let _caller = occupy(&servers, &proxy, &call);
    // The idle node's NOTBUSY comes first, and would mislead.
    assert_has(killer.ask("SCRIPT KILL"), &["-UNKILLABLE"]);
}
