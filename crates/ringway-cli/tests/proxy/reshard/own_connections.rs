//! Clients that block, watch or subscribe, where a move or etcd goes wrong.

use ringway_testkit::Redis;

use super::support::*;

fn blocked(rig: &Rig, command: &str) -> Wire {
    let (mut client, mut asker) = (rig.connect(), rig.connect());
    client.send(encoded(command));
    eventually(|| field(&asker.ask("INFO clients"), "blocked_clients") != "0");
    client
}

fn subscribed(rig: &Rig) -> Wire {
    let mut client = rig.connect();
    assert_eq!(client.ask("SUBSCRIBE c"), "*3 $9 subscribe $1 c :1");
    client
}

#[track_caller]
fn assert_served(rig: &Rig, key: &str, [mut worker, mut listener]: [Wire; 2]) {
    assert_eq!(rig.connect().ask(&format!("RPUSH {key} job\nPUBLISH c m")), ":1 :1");
    assert_has(worker.reply(), &["$3 job"]);
    assert_eq!(listener.reply(), "*3 $7 message $1 c $1 m");
}

#[test]
fn a_new_node_that_dies_and_an_abort_cost_them_nothing() {
    let mut rig = Rig::lone("redis");
    let key = rig.moving_key();
    let clients = [blocked(&rig, &format!("BLPOP {key} 0")), subscribed(&rig)];
    let mut copier = rig.stopped_in("copying");
    rig.restart_server(3);
    copier.kill();
    rig.run("--abort");
    assert_served(&rig, &key, clients);
}

#[test]
fn a_move_is_not_committed_while_a_subscriber_cannot_listen_on_a_new_node() {
    let rig = Rig::lone("redis");
    let key = rig.moving_key();
    let clients = [blocked(&rig, &format!("BLPOP {key} 0")), subscribed(&rig)];
    rig.server('d').ask("ACL SETUSER default resetchannels &__r*");
    assert_has(
        rig.refused("abcd.toml --max-pause 0.4"),
        &["did not finish within --max-pause", "subscriber"],
    );
    assert_has(rig.proxies[0].process.log(), &["a subscriber cannot follow the move"]);
    rig.server('d').ask("ACL SETUSER default allchannels");
    rig.run("abcd.toml");
    assert_served(&rig, &key, clients);
}

#[test]
fn a_client_that_leaves_during_the_hold_is_given_no_job() {
    let rig = Rig::lone("redis");
    let key = rig.moving_key();
    let worker = blocked(&rig, &format!("BLPOP {key} 0"));
    let mut copier = rig.stopped_in("holding");
    let mut producer = rig.connect();
    producer.send(encoded(&format!("RPUSH {key} job")));
    drop(worker);
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(producer.reply(), ":1");
    assert_eq!(producer.ask(&format!("LLEN {key}")), ":1");
}

/// As Celery does: it subscribes to a task's result, and sends the task without awaiting the confirmation.
#[test]
fn no_request_overtakes_a_subscription_that_is_held() {
    for is_subscribed in [false, true] {
        let rig = Rig::lone("redis");
        let staying = rig.keys_between(["b", "b"]).next().unwrap();
        let mut listener = if is_subscribed { subscribed(&rig) } else { rig.connect() };
        let mut copier = rig.stopped_in("holding");
        let mut worker = rig.connect();
        listener.send(encoded("SUBSCRIBE result"));
        std::thread::sleep(std::time::Duration::from_millis(200));
        worker.send(encoded(&format!("EVAL redis.call('PUBLISH','result','m') 1 {staying}")));
        std::thread::sleep(std::time::Duration::from_millis(200));
        rig.relay.resume();
        assert_succeeds(&mut copier);
        assert_eq!(worker.reply(), "$-1");
        assert_has(listener.reply(), &["subscribe", "result"]);
        listener.send(encoded("PING"));
        assert_eq!(listener.reply(), "*3 $7 message $6 result $1 m");
    }
}

#[test]
fn a_wait_keeps_its_deadline_through_a_move() {
    let rig = Rig::lone("redis");
    let mut worker = blocked(&rig, &format!("BLPOP {} 8", rig.moving_key()));
    let mut copier = rig.stopped_in("holding");
    std::thread::sleep(std::time::Duration::from_secs(8));
    let mut monitor = rig.server('d');
    monitor.ask("MONITOR");
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(worker.reply(), "*-1");
    assert_has(
        std::iter::repeat_with(|| monitor.line()).find(|it| it.contains("BLPOP")).unwrap(),
        &["\"0.0015\""],
    );
}

#[test]
fn a_consumer_that_a_wait_has_created_moves_with_its_stream() {
    for (hello, time) in [("HELLO 2", 0), ("HELLO 3", 600_000)] {
        let rig = Rig::lone("redis");
        let (key, mut client, mut worker) = (rig.moving_key(), rig.connect(), rig.connect());
        for node in ['a', 'b', 'c', 'd'] {
            rig.server(node).ask("CONFIG SET notify-keyspace-events Et");
        }
        assert_eq!(client.ask(&format!("XGROUP CREATE {key} g $ MKSTREAM")), "+OK");
        let mut listeners = ['a', 'd'].map(|node| rig.server(node));
        for listener in &mut listeners {
            listener.ask("SUBSCRIBE __keyevent@0__:xgroup-createconsumer");
        }

        let mut copier = rig.stopped_at("catching up", b"\r\n");
        assert_eq!(rig.server('d').ask(&format!("XINFO CONSUMERS {key} g")), "*0");
        worker.ask(hello);
        worker.send(encoded(&format!("XREADGROUP GROUP g reader BLOCK {time} STREAMS {key} >")));
        eventually(|| field(&client.ask("INFO clients"), "blocked_clients") != "0");
        rig.relay.resume();
        assert_succeeds(&mut copier);

        client.ask(&format!("XADD {key} 1-1 f job"));
        assert_has(worker.reply(), &["1-1", "job"]);
        // Before Redis 7.2, a consumer is created only when it is served.
        let have_created = listeners.map(|mut it| it.ask("PING").contains("createconsumer"));
        assert_ne!(have_created, [true, true], "the consumer was created again");
        assert_has(client.ask(&format!("XINFO CONSUMERS {key} g")), &["reader"]);
    }
}

#[test]
fn a_groups_reader_waits_as_long_as_it_asked_during_a_move() {
    let rig = Rig::lone("redis");
    let (key, mut worker) = (rig.moving_key(), rig.connect());
    worker.ask(&format!("XGROUP CREATE {key} g $ MKSTREAM"));
    let _copier = rig.stopped_in("copying");
    let read = |time| format!("XREADGROUP GROUP g c BLOCK {time} STREAMS {key} >");
    assert_has(worker.ask(&read(-1)), &["negative"]);
    for (protocol, nil, time) in [(2, "*-1", 1), (2, "*-1", 500), (3, "_", 500)] {
        worker.ask(&format!("HELLO {protocol}"));
        let start = std::time::Instant::now();
        assert_eq!(worker.ask(&read(time)), nil);
        assert!(start.elapsed().as_millis() as i64 + 2 >= time);
    }
}

#[test]
fn a_groups_reader_that_waits_for_ever_outlasts_a_stall_during_a_move() {
    let mut rig = Rig::without_proxy("redis");
    rig.add_proxy("abc.toml --timeout 2 --threads 1");
    let (key, mut worker) = (rig.moving_key(), rig.connect());
    worker.ask(&format!("XGROUP CREATE {key} g $ MKSTREAM"));
    let _copier = rig.stopped_in("copying");
    let read = |time| format!("XREADGROUP GROUP g c BLOCK {time} STREAMS {key} >");
    // This opens the connection, which a stalled node would not allow.
    assert_eq!(worker.ask(&read(1)), "*-1");
    rig.servers[0].signal("STOP");
    worker.send(encoded(&read(0)));
    std::thread::sleep(std::time::Duration::from_secs(3));
    rig.servers[0].signal("CONT");
    rig.connect().ask(&format!("XADD {key} 1-1 f job"));
    assert_has(worker.reply(), &["1-1", "job"]);
}

#[test]
fn a_user_that_may_not_unblock_is_named_and_loses_nothing() {
    let rig = Rig::lone("redis");
    let key = rig.moving_key();
    let clients = [blocked(&rig, &format!("BLPOP {key} 0")), subscribed(&rig)];
    let rights = "-client +client|id +client|setname +client|info +client|list +client|kill +client|tracking";
    assert_eq!(rig.server('a').ask(&format!("ACL SETUSER default {rights}")), "+OK");
    assert_has(rig.refused("abcd.toml --timeout 3"), &["CLIENT UNBLOCK"]);
    assert_served(&rig, &key, clients);
}

#[test]
fn spare_connections_serve_them_while_etcd_is_down() {
    let mut rig = Rig::many("redis", 1, "--lease 2");
    let key = rig.moving_key();
    eventually(|| {
        rig.server('a').ask("CLIENT LIST").matches("ringway-proxy").count() >= 3 * (2 + 4)
    });
    rig.etcd.as_mut().unwrap().members[0].kill();
    eventually(|| {
        http_get(rig.proxies[0].admin, "/metrics", "").1.contains("record_up{pool=\"carts\"} 0")
    });
    let clients = [blocked(&rig, &format!("BLPOP {key} 0")), subscribed(&rig)];
    let mut watchers: Vec<_> = (0..3).map(|_| rig.connect()).collect();
    let replies: Vec<_> = watchers.iter_mut().map(|it| it.ask(&format!("WATCH {key}"))).collect();
    assert_eq!(replies[..2], ["+OK", "+OK"]);
    assert_has(&replies[2], &["-TRYAGAIN", "etcd"]);
    assert_served(&rig, &key, clients);
}

#[test]
fn a_command_for_the_whole_server_stops_a_move_to_several_nodes() {
    let servers = [(); 3].map(|()| Redis::with_search());
    for is_used_before in [true, false] {
        let mut site = Site::with(BINARY, "redis", &[]);
        let relay = Relay::to(servers[0].address());
        site.addresses = vec![relay.address(), servers[1].address(), servers[2].address()];
        site.add_proxy("a.toml --timeout 30");
        let mut client = Wire::to(site.proxies[0].port);
        client.pipeline(&(0..100).map(|it| format!("SET k{it} v\n")).collect::<String>());
        let mut search = || assert_has(client.ask("FT.SEARCH books dune"), &["ndex"]);
        if is_used_before {
            search();
            assert_has(failed(site.reshard("ab.toml --yes"), 1), &["FT.SEARCH", "one node"]);
        } else {
            relay.hold(b"__ringway__:move\r\n$");
            let mut copier = Process::spawn(|_| site.reshard("ab.toml --yes --timeout 30"));
            eventually(|| relay.is_holding());
            search();
            relay.resume();
            assert_fails(&mut copier, &["FT.SEARCH", "one node"]);
        }
    }
}

#[test]
fn a_consumer_that_only_waits_does_not_have_its_stream_copied_again() {
    let rig = Rig::lone("redis");
    let key = rig.moving_key();
    rig.connect().ask(&format!("XGROUP CREATE {key} g $ MKSTREAM"));
    let mut consumer = blocked(&rig, &format!("XREADGROUP GROUP g c BLOCK 0 STREAMS {key} >"));
    let mut monitor = rig.server('d');
    monitor.ask("MONITOR");
    rig.run("abcd.toml");
    rig.server('d').ask("ECHO done");
    let commands = std::iter::repeat_with(|| monitor.line()).take_while(|it| !it.contains("done"));
    assert_eq!(commands.filter(|it| it.contains(&format!("\"RESTORE\" \"{key}\""))).count(), 1);
    rig.connect().ask(&format!("XADD {key} 1-1 f v"));
    assert_has(consumer.reply(), &["1-1"]);
}

#[test]
fn a_channel_that_only_a_new_node_accepts_is_not_subscribed_to() {
    let rig = Rig::lone("redis");
    "abc"
        .chars()
        .for_each(|node| drop(rig.server(node).ask("ACL SETUSER default resetchannels &c &__r*")));
    let (mut listener, mut copier) = (subscribed(&rig), rig.stopped_in("copying"));
    assert_has(listener.ask("SUBSCRIBE secret"), &["-NOPERM"]);
    rig.relay.resume();
    assert_succeeds(&mut copier);
    assert_eq!(rig.server('d').ask("PUBLISH secret m\nPUBLISH c m"), ":0 :1");
    assert_eq!(listener.reply(), "*3 $7 message $1 c $1 m");
}
