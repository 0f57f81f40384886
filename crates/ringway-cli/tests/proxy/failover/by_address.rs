//! A failover behind one address, as on a managed service.

use ringway_testkit::pool;

use super::support::*;

const FAILOVERS: &str = "ringway_node_failovers_total{node=\"a\",pool=\"default\"}";

fn start(flags: &str) -> (Replicated, Forwarder, Proxy) {
    let node = Replicated::start(1);
    let forwarder = Forwarder::to(node.0[0].address());
    let proxy = Proxy::start(pool("redis", [forwarder.address()]), flags);
    assert_eq!(proxy.connect().ask("SET n 0"), "+OK");
    node.await_replicas(0);
    (node, forwarder, proxy)
}

/// The old primary holds what `send` sends, and takes it up as a replica.
fn fail_over_during(node: &Replicated, forwarder: &Forwarder, held: usize, send: impl FnOnce()) {
    node.0[0].ask::<()>("CLIENT PAUSE 60000 WRITE");
    send();
    await_blocked(&node.0[0], held);
    node.swap_roles(0, 1);
    forwarder.point_at(node.0[1].address());
    node.0[0].ask::<()>("CLIENT UNPAUSE");
}

fn script(source: &str, rest: &[&str]) -> Vec<u8> {
    redis::cmd("EVAL").arg(source).arg(rest).get_packed_command()
}

#[test]
fn refused_writes_and_all_that_follows_them_are_resent_in_order() {
    for hello in ["HELLO 2", "HELLO 3"] {
        let (node, forwarder, proxy) = start("--timeout 60");
        let mut client = proxy.connect();
        client.ask(hello);
        // Valkey 9.1 never resumes a request that it had read in part when the one before was held.
        let length = if node.0[0].is_valkey() { 300 } else { 300_000 };
        let large = "v".repeat(length);
        let commands = format!(
            "GET n\nINCR n\nGET n\nSET large {large}\nMULTI\nINCR n\nGET n\nEXEC\nSTRLEN large\nINCR n"
        );
        fail_over_during(&node, &forwarder, 1, || {
            client.send(commands.lines().map(encoded).collect::<String>())
        });
        let replies: Vec<_> = commands.lines().map(|_| client.reply()).collect();
        let expected = format!("$1 0|:1|$1 1|+OK|+OK|+QUEUED|+QUEUED|*2 :2 $1 2|:{length}|:3");
        assert_eq!(replies.join("|"), expected);
        assert_eq!(node.0[1].ask::<u64>("GET n"), 3);
        assert_eq!(proxy.metric(FAILOVERS), 1);
        assert_eq!(proxy.metric("ringway_failed_requests_total{pool=\"default\"}"), 0);
        assert!(proxy.metric("ringway_resent_requests_total{pool=\"default\"}") >= 2);
    }
}

#[test]
fn a_request_waits_for_an_address_that_follows_late() {
    let (node, forwarder, proxy) = start("--timeout 60");
    let mut client = proxy.connect();
    node.swap_roles(0, 1);
    client.send(encoded("INCR n"));
    eventually(|| calls(&node.0[0], "hello") > 10);
    forwarder.point_at(node.0[1].address());
    assert_eq!(client.reply(), ":1");
}

#[test]
fn an_address_that_stays_with_a_replica_serves_reads_and_takes_writes_once_it_follows() {
    let (node, forwarder, proxy) = start("--timeout 3");
    let mut client = proxy.connect();
    node.swap_roles(0, 1);
    let replies = client.pipeline("INCR n\nGET n\nINCR n");
    assert!(
        replies[0].starts_with("-READONLY") && replies[2].starts_with("-READONLY"),
        "{replies:?}"
    );
    assert_eq!(replies[1], "$1 0");
    assert_has(client.ask("BLPOP jobs 0"), &["-READONLY"]);
    forwarder.point_at(node.0[1].address());
    assert_eq!(client.ask("INCR n\nRPUSH jobs x\nBLPOP jobs 0"), ":1 :1 *2 $4 jobs $1 x");
}

#[test]
fn a_proxy_that_starts_during_a_failover_finds_the_primary() {
    let node = Replicated::start(1);
    let forwarder = Forwarder::to(node.0[1].address());
    let proxy = Proxy::start(pool("redis", [forwarder.address()]), "--timeout 60");
    let mut client = proxy.connect();
    assert_has(client.ask("INCR n"), &["-READONLY"]);
    forwarder.point_at(node.0[0].address());
    assert_eq!(client.ask("INCR n"), ":1");
}

#[test]
fn reads_alone_leave_a_demoted_primary() {
    let (node, forwarder, proxy) = start("--timeout 60");
    let mut client = proxy.connect();
    assert_eq!(client.ask("GET n"), "$1 0");
    node.0[1].ask::<()>("REPLICAOF NO ONE");
    node.0[0].ask::<()>("REPLICAOF 127.0.0.1 1");
    node.0[1].ask::<()>("SET n 7");
    forwarder.point_at(node.0[1].address());
    let mut reads = 1;
    eventually(|| {
        reads += 1;
        client.ask("GET n") == "$1 7"
    });
    // The questions about its role are no client's requests.
    let requests = proxy.metric("ringway_node_requests_total{node=\"a\",pool=\"default\"}");
    assert_eq!(requests, 1 + reads);
}

#[test]
fn a_write_that_a_crash_leaves_unanswered_is_not_resent_and_says_so() {
    let (mut node, forwarder, proxy) = start("--timeout 60");
    let (mut writer, mut worker, mut waiter) = (proxy.connect(), proxy.connect(), proxy.connect());
    assert!(waiter.ask("SET lost? 1\nWAIT 2 1").starts_with("+OK :"));
    worker.send(encoded("BLPOP jobs 0"));
    await_blocked(&node.0[0], 1);
    node.0[0].ask::<()>("CLIENT PAUSE 60000 WRITE");
    writer.send(encoded("INCR n"));
    await_blocked(&node.0[0], 2);
    node.0[1].ask::<()>("REPLICAOF NO ONE");
    forwarder.point_at(node.0[1].address());
    node.0[0].process.kill();
    assert_has(writer.reply(), &["may have been applied"]);
    assert_has(worker.reply(), &["may have been applied"]);
    assert_eq!(writer.ask("INCR n"), ":1");
    assert_eq!(proxy.metric(FAILOVERS), 1);

    let port = node.0[1].port.to_string();
    let _replica = Redis::with(&["--replicaof", "127.0.0.1", &port]);
    eventually(|| proxy.connect().ask("SET k v\nWAIT 1 100") == "+OK :1");
    // The new primary's replica says nothing of a write that the old one took.
    assert_eq!(waiter.ask("WAIT 1 0\nWAIT 1 0"), ":0 :0");
    assert_eq!(waiter.ask("SET k w\nWAIT 1 0"), "+OK :1");
}

#[test]
fn a_script_is_resent_only_if_it_cannot_have_done_anything() {
    let plain = "return redis.call('incr', KEYS[1])";
    let cases = [
        (plain, true),
        (
            "local call = redis.call if call('get', KEYS[1]) then return call('INCR', KEYS[1]) end",
            true,
        ),
        ("redis.call('publish', 'news', 'x') return redis.call('incr', KEYS[1])", false),
        ("redis.call(ARGV[1], 'news', 'x') return redis.call('incr', KEYS[1])", false),
        ("redis.pcall('set', KEYS[1], 5) return redis.call('incr', KEYS[1])", false),
    ];
    for (source, is_resent) in cases {
        let (node, forwarder, proxy) = start("--timeout 60");
        let mut client = proxy.connect();
        fail_over_during(&node, &forwarder, 1, || {
            client.send(script(source, &["1", "n", "publish"]))
        });
        assert_has(client.reply(), &[if is_resent { ":1" } else { "may have been applied" }]);
        assert_eq!(client.ask("GET n"), format!("$1 {}", u8::from(is_resent)), "{source}");
    }

    // The new primary was never sent it.
    let (node, forwarder, proxy) = start("--timeout 60");
    let mut client = proxy.connect();
    client.send(redis::cmd("SCRIPT").arg("LOAD").arg(plain).get_packed_command());
    let call = encoded(&format!("EVALSHA {} 1 n", &client.reply()[4..]));
    node.await_replicas(0);
    node.0[1].ask::<()>("SCRIPT FLUSH");
    fail_over_during(&node, &forwarder, 1, || client.send(&call));
    assert_eq!(client.reply(), ":1");
}

#[test]
fn a_scripts_own_readonly_error_is_no_failover() {
    let (_node, _forwarder, proxy) = start("--timeout 60");
    let (mut client, mut subscriber) = (proxy.connect(), proxy.connect());
    subscriber.ask("SUBSCRIBE news");
    let source = "redis.call('incr', KEYS[1]) return redis.error_reply(ARGV[1])";
    for (count, error) in (1..).zip(["READONLY account is frozen", "UNBLOCKED force unblock"]) {
        client.send(script(source, &["1", "n", error]));
        assert_eq!(
            (client.reply(), client.ask("GET n")),
            (format!("-{error}"), format!("$1 {count}"))
        );
    }
    assert_eq!((&*client.ask("PUBLISH news x"), proxy.metric(FAILOVERS)), (":1", 0));
}

#[test]
fn a_write_is_not_resent_past_its_clients_later_one_that_got_through() {
    let (node, forwarder, proxy) = start("--timeout 60 --threads 1");
    let (mut client, mut other) = (proxy.connect(), proxy.connect());
    fail_over_during(&node, &forwarder, 1, || {
        client.send(encoded("INCR n") + &encoded("PUBLISH news x"));
        other.send(encoded("INCR m"));
        eventually(|| {
            proxy.metric("ringway_node_waiting_requests{node=\"a\",pool=\"default\"}") == 3
        });
    });
    assert_has(client.reply(), &["-READONLY"]);
    assert_has(client.reply(), &["may have been applied"]);
    assert_eq!((&*other.reply(), &*client.ask("GET n")), (":1", "$1 0"));
}

#[test]
fn blocked_clients_and_watchers_carry_on_and_a_subscriber_is_closed() {
    let (node, forwarder, proxy) = start("--timeout 60");
    let [mut worker, mut reader, mut watcher, mut subscriber, mut client] =
        [(); 5].map(|()| proxy.connect());
    assert_eq!(watcher.ask("WATCH n"), "+OK");
    subscriber.ask("SUBSCRIBE news");
    worker.send(encoded("BLPOP jobs 0"));
    reader.send(encoded("XREAD BLOCK 0 STREAMS log $"));
    await_blocked(&node.0[0], 2);
    forwarder.point_at(node.0[1].address());
    node.swap_roles(0, 1);
    assert_eq!(subscriber.rest(), "");
    assert_eq!(client.ask("RPUSH jobs x\nXADD log 1-1 a b"), ":1 $3 1-1");
    assert_eq!(worker.reply(), "*2 $4 jobs $1 x");
    assert_has(reader.reply(), &["log", "1-1"]);
    assert_eq!(watcher.ask("MULTI\nINCR n\nEXEC"), "+OK +QUEUED *-1");
    assert_eq!(watcher.ask("WATCH n\nMULTI\nINCR n\nEXEC"), "+OK +OK +QUEUED *1 :1");
}

#[test]
fn the_store_finds_the_new_primary() {
    let node = Replicated::start(1);
    let forwarder = Forwarder::to(node.0[0].address());
    let store =
        ringway_store::Store::open(&pool("redis", [forwarder.address()]).build().unwrap()).unwrap();
    store.set("k", "old", None).unwrap();
    node.swap_roles(0, 1);
    forwarder.point_at(node.0[1].address());
    store.set("k", "new", None).unwrap();
    assert_eq!(node.0[1].ask::<String>("GET k"), "new");
}
