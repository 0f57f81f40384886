use std::time::Duration;

use super::*;

type Entry = (u64, u64, u64, Vec<String>, String, String);

fn slow_log(proxy: &Proxy, count: i32) -> Vec<Entry> {
    let mut client = redis::Client::open(("127.0.0.1", proxy.port)).unwrap();
    redis::cmd("SLOWLOG").arg("GET").arg(count).query(&mut client).unwrap()
}

#[test]
fn the_request_that_caused_a_delay_outlasts_all_that_waited_behind_it() {
    let (_server, proxy) = with_one_redis(&[], "--threads 2 --slow-ms 400");
    let mut clients = [(); 9].map(|()| proxy.connect());
    clients.iter_mut().for_each(|client| drop(client.ask("PING\nGET warm")));
    let gets = encoded("GET bystander").repeat(1000);
    // The node answers the requests before it and after it all at once.
    clients[0].send([gets.as_bytes(), &busy("culprit", 1_500_000), gets.as_bytes()].concat());
    for client in &mut clients[1..] {
        std::thread::sleep(Duration::from_millis(20));
        client.send(&gets);
    }
    for (at, client) in clients.iter_mut().enumerate() {
        (0..if at == 0 { 2001 } else { 1000 }).for_each(|_| drop(client.reply()));
    }
    assert!(proxy.metric("ringway_slow_requests_total{pool=\"default\"}") > 1000);
    let log = slow_log(&proxy, 20);
    let (.., micros, _, node, times) = log.iter().find(|it| it.3 == ["EVAL", "culprit"]).unwrap();
    assert!(*micros >= 1_500_000 && node == "a" && times.ends_with("queued=0"), "{log:?}");

    let report = report(&proxy);
    let culprit = list(&report, "slow").iter().find(|it| it["key"] == "culprit").unwrap();
    let [all, in_proxy, at_node] = ["ms", "proxy_ms", "node_ms"].map(|it| number(&culprit[it]));
    assert!(at_node >= 1500.0 && (all - in_proxy - at_node).abs() < 0.01, "{culprit}");
    assert!(list(&report, "slow").iter().any(|it| it["queued"] == true), "{report}");
}

#[test]
fn it_answers_as_redis_does_and_keeps_no_value() {
    let (server, proxy) = with_one_redis(&[], "--slow-ms 0");
    let mut client = proxy.connect();
    client.ask("INCR rare");
    for at in 1..200 {
        client.ask(&format!("SET key{at} secret"));
    }
    assert_eq!(client.ask("OBJECT ENCODING key1\nSLOWLOG LEN"), "$6 embstr :96");
    let log = slow_log(&proxy, -1);
    assert_eq!((log[0].0, log[1].0, log.len()), (200, 199, 96));
    assert_eq!(
        [&log[0].3[..], &log[1].3],
        [&["OBJECT", "ENCODING", "key1"][..], &["SET", "key199"]]
    );
    assert_eq!(log[95].3, ["INCR", "rare"]);
    assert_has(client.ask("SLOWLOG GET"), &["*10 *6 :200 "]);
    assert!(!http_get(proxy.admin, "/overview", "").1.contains("secret"));
    let same = "SLOWLOG RESET\nSLOWLOG LEN\nSLOWLOG GET\nSLOWLOG GET 0\nSLOWLOG GET -2\nSLOWLOG\nSLOWLOG LEN 1\nSLOWLOG NOPE";
    let replies = client.pipeline(same);
    assert_eq!(replies[..4], ["+OK", ":0", "*0", "*0"]);
    // Older servers word their errors differently.
    if server.version() >= (7, 0, 0) {
        server.ask::<()>("CONFIG SET slowlog-log-slower-than -1");
        assert_eq!(replies, Wire::to(server.port).pipeline(same));
    }
    assert_has(client.ask("MULTI\nSLOWLOG GET\nEXEC"), &["send it alone", "-EXECABORT"]);
}

#[test]
fn a_wait_that_the_client_asked_for_is_not_slow() {
    let (_server, proxy) = with_one_redis(&[], "--slow-ms 900");
    let mut client = proxy.connect();
    assert_eq!(
        client.ask("BLPOP jobs 1\nSET key value\nWAIT 1 1000\nGET key\nSLOWLOG LEN"),
        "*-1 +OK :0 $5 value :0"
    );
}

#[test]
fn a_request_that_times_out_is_logged_on_memcached_too() {
    let (servers, proxy) = with_memcached("--timeout 1 --slow-ms 900");
    let (mut client, key) = (proxy.connect(), proxy.key_of(1));
    client.lines(&format!("get {key}"));
    servers[1].process.signal("STOP");
    assert_has(client.lines(&format!("touch {key} 5")), &["SERVER_ERROR"]);
    let report = report(&proxy);
    let slow = &report["slow"][0];
    assert_eq!([&slow["command"], &slow["key"], &slow["node"]], ["touch", &key, "b"]);
    assert!(number(&slow["node_ms"]) >= 900.0, "{slow}");
    assert_eq!(
        Vec::from_iter(list(&report, "nodes").iter().map(|it| &it["healthy"])),
        [true, false, true]
    );
    assert!(number(&report["nodes"][0]["memory_limit_bytes"]) > 0.0, "{report}");
}

#[test]
fn time_before_a_request_is_sent_is_the_proxys() {
    let (_server, proxy) = with_one_redis(&[], "--slow-ms 500");
    let mut client = proxy.connect();
    // A watch waits for the client's earlier requests.
    client.send([&busy("first", 600_000), encoded("WATCH second").as_bytes()].concat());
    assert_eq!([client.reply(), client.reply()], ["$-1", "+OK"]);
    let report = report(&proxy);
    let held = list(&report, "slow").iter().find(|it| it["key"] == "second").unwrap();
    assert!(number(&held["proxy_ms"]) >= 600.0, "{held}");
}
