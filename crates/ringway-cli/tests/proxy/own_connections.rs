//! Clients that block or watch: their limits, and what becomes of them when something fails.

use ringway_testkit::{Redis, Relay, eventually, pool};

use crate::support::*;

/// Sends a command, and returns once the server has this many blocked clients.
fn block(proxy: &Proxy, command: &str, server: &Redis, count: usize) -> Wire {
    let mut client = proxy.connect();
    client.send(encoded(command));
    await_blocked(server, count);
    client
}

fn await_blocked(server: &Redis, count: usize) {
    eventually(|| {
        server.ask::<String>("INFO clients").contains(&format!("blocked_clients:{count}\r"))
    });
}

#[test]
fn a_client_that_leaves_is_given_no_job() {
    let (server, proxy) = with_one_redis(&[], "");
    drop(block(&proxy, "BLPOP jobs 0", &server, 1));
    await_blocked(&server, 0);
    assert_eq!(proxy.connect().ask("RPUSH jobs a\nLLEN jobs"), ":1 :1");
}

#[test]
fn the_proxys_time_out_counts_on_top_of_the_commands_own() {
    let (server, proxy) = with_one_redis(&[], "--timeout 1");
    let mut for_ever = block(&proxy, "BLPOP jobs 0", &server, 1);
    assert_eq!(proxy.connect().ask("BLPOP none 2.5"), "*-1");
    let mut bounded = block(&proxy, "BLPOP other 2", &server, 2);
    server.process.signal("STOP");
    assert_has(bounded.reply(), &["timed out", "may have been applied"]);
    server.process.signal("CONT");
    server.ask::<()>("RPUSH jobs a");
    assert_eq!(for_ever.reply(), "*2 $4 jobs $1 a");
}

#[test]
fn a_connection_is_lent_again_and_closed_once_it_is_idle() {
    let (server, proxy) = with_one_redis(&[], "--threads 1");
    let mut client = proxy.connect();
    let round =
        "RPUSH jobs a\nBLPOP jobs 0\nWATCH k\nMULTI\nINCR k\nEXEC\nSUBSCRIBE c\nUNSUBSCRIBE\n";
    client.pipeline(&round.repeat(50));
    assert_eq!(client.ask("GET k"), "$2 50");
    let accepted = field(&server.ask::<String>("INFO stats"), "total_connections_received");
    assert!(accepted.parse::<u32>().unwrap() < 20, "{accepted}");
    eventually(|| server.ask::<String>("CLIENT LIST").matches("name=ringway-proxy").count() == 1);
}

#[test]
fn borrowing_stops_short_of_maxclients_and_the_others_go_on() {
    let (server, proxy) = with_one_redis(&["--maxclients", "40"], "");
    let mut clients: Vec<_> = (0..60).map(|_| proxy.connect()).collect();
    let mut other = proxy.connect();
    assert_eq!(other.ask("SET k v"), "+OK");
    let watching =
        clients.iter_mut().map(|client| client.ask("WATCH k")).filter(|it| it == "+OK").count();
    assert!((10..20).contains(&watching), "{watching}");
    for command in ["BLPOP jobs 0", "WATCH k", "SUBSCRIBE c", "WAIT 1 0"] {
        assert_has(other.ask(command), &["-ERR", "raise its maxclients", "was not sent"]);
    }
    assert_eq!(other.ask("MULTI\nSET k unguarded\nEXEC\nGET k"), "+OK +QUEUED *-1 $1 v");
    assert_eq!(server.ask::<String>("GET k"), "v");
    drop(clients);
    eventually(|| other.ask("BLPOP none 0.01") == "*-1");
}

#[test]
fn borrowing_stops_short_of_the_descriptors() {
    let server = Redis::start();
    let proxy = Proxy::start_with(
        with_descriptors("-n 100"),
        pool("redis", [server.address()]),
        "--threads 1",
    );
    let mut clients: Vec<_> = (0..50).map(|_| proxy.connect()).collect();
    assert!(clients.iter_mut().all(|client| client.ask("PING") == "+PONG"));
    let replies: Vec<_> = clients.iter_mut().map(|client| client.ask("WATCH k")).collect();
    assert_eq!(replies[0], "+OK");
    assert_has(&replies[49], &["raise `ulimit -n`"]);
    assert_eq!(clients[49].ask("INCR n"), ":1");
}

#[test]
fn exec_gives_nil_once_the_watching_connection_has_broken() {
    let (server, proxy) = with_one_redis(&[], "");
    let mut client = proxy.connect();
    assert_eq!(client.ask("WATCH k"), "+OK");
    let clients = server.ask::<String>("CLIENT LIST");
    let watching = clients.lines().find(|line| line.contains("cmd=watch")).unwrap();
    server.ask::<()>(&format!("CLIENT KILL ID {}", &watching.split(' ').next().unwrap()[3..]));
    eventually(|| proxy.metric("ringway_node_connections{node=\"a\",pool=\"default\"}") == 0);
    assert_eq!(client.ask("WATCH j\nMULTI\nSET k v\nEXEC\nEXISTS k"), "+OK +OK +QUEUED *-1 :0");
    assert_eq!(client.ask("WATCH k\nMULTI\nSET k v\nEXEC"), "+OK +OK +QUEUED *1 +OK");
}

#[test]
fn a_write_that_timed_out_does_not_land_after_one_on_another_connection() {
    let ways = ["SET k V", "WATCH other\nMULTI\nSET k V\nEXEC", "HELLO 3\nSET k V\nHELLO 2"];
    for (first, second) in [(0, 1), (1, 0), (2, 0)] {
        let server = Redis::start();
        let relay = Relay::to(server.address());
        let proxy = Proxy::start(pool("redis", [relay.address()]), "--timeout 1");
        let mut client = proxy.connect();
        relay.hold(b"stale");
        assert_has(client.ask(&ways[first].replace('V', "stale")), &["may have been applied"]);
        assert!(client.ask(&ways[second].replace('V', "fresh")).ends_with("+OK"));
        relay.release();
        assert_eq!(server.ask::<String>("GET k"), "fresh");
    }
}

#[test]
fn an_exec_that_may_have_published_is_not_to_be_retried() {
    let (server, proxy) = with_one_redis(&[], "--timeout 1");
    let mut client = proxy.connect();
    client.ask("WATCH k\nMULTI\nPUBLISH c m");
    server.process.signal("STOP");
    assert_has(client.ask("EXEC"), &["may have been applied"]);
}

#[test]
fn what_fails_by_itself_in_a_transaction_fails_as_on_one_server() {
    let ((_server, proxy), plain) = (with_one_redis(&[], ""), Redis::with(&["--databases", "1"]));
    for command in ["SCAN x", "MOVE k 99", "SELECT 99", "COPY k j DB 99", "EXEC x"] {
        let commands = format!("MULTI\nINCR k\n{command}\nEXEC\nGET k");
        let [ours, theirs] =
            [proxy.port, plain.port].map(|port| Wire::to(port).pipeline(&commands));
        // The proxy adds the cure.
        assert!(
            ours.iter().zip(&theirs).all(|(ours, theirs)| ours.starts_with(theirs)),
            "{ours:?} {theirs:?}"
        );
    }
}

#[test]
fn stopping_closes_blocked_clients_and_pops_nothing() {
    let (server, mut proxy) = with_one_redis(&[], "");
    let mut client = block(&proxy, "BLPOP jobs 0", &server, 1);
    proxy.process.signal("TERM");
    assert_eq!(client.rest(), "");
    drop(client);
    assert!(proxy.process.wait().success());
    assert_has(proxy.process.log(), &["drained"]);
    assert_eq!(server.ask::<u32>("RPUSH jobs a") + server.ask::<u32>("LLEN jobs"), 2);
}

#[test]
fn wait_counts_the_replicas_of_the_nodes_that_the_client_wrote_to() {
    let (servers, proxy) = with_redis("");
    servers[1].ask::<()>("CONFIG SET repl-diskless-sync-delay 0");
    let replica = Redis::with(&["--replicaof", "127.0.0.1", &servers[1].port.to_string()]);
    let (mut client, [alone, replicated]) = (proxy.connect(), [0, 1].map(|it| proxy.key_of(it)));
    assert_eq!(client.ask(&format!("SET {replicated} 1\nWAIT 1 0")), "+OK :1");
    replica.process.signal("STOP");
    assert_eq!(client.ask(&format!("SET {replicated} 2\nWAIT 1 100")), "+OK :0");
    // Without the right to publish, it writes a key and deletes it.
    servers[1].ask::<()>("ACL SETUSER default resetchannels");
    assert_eq!(client.ask(&format!("SET {replicated} 3\nWAIT 1 100\nDBSIZE")), "+OK :0 :1");
    replica.process.signal("CONT");
    assert_eq!(client.ask("WAIT 1 0"), ":1");
    assert_eq!(replica.ask::<u32>(&format!("GET {replicated}")), 3);
    assert_eq!(client.ask(&format!("SET {alone} 1\nWAIT 1 100")), "+OK :0");
}

#[test]
fn waitaof_waits_for_the_clients_own_write_to_be_logged() {
    let (server, proxy) = with_one_redis(&["--appendonly", "yes", "--appendfsync", "no"], "");
    let mut client = proxy.connect();
    let reply = client.ask("SET k v\nWAITAOF 1 0 200");
    if server.has("WAITAOF") {
        assert_eq!(reply, "+OK *2 :0 :0");
        server.ask::<()>("CONFIG SET appendfsync always");
        assert_eq!(client.ask("SET k v\nWAITAOF 1 0 0\nDBSIZE"), "+OK *2 :1 :0 :1");
    } else {
        assert_has(reply, &["-ERR unknown command"]);
    }
}
