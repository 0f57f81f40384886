use ringway_testkit::{Etcd, Site};
use serde_json::json;

use super::*;

#[test]
fn the_hottest_keys_come_first_with_their_nodes_and_shares_on_both_protocols() {
    let ((_redis, redis), (_memcached, memcached)) = (with_redis(""), with_memcached(""));
    for (proxy, is_redis) in [(&redis, true), (&memcached, false)] {
        let (mut client, mut random) = (proxy.connect(), fastrand::Rng::with_seed(1));
        for _ in 0..20 {
            let request = |at: usize| match at % 10 {
                0..3 => "get hottest".to_owned(),
                // On several nodes, and one key twice.
                3 => format!("{}get warm a{at} b{at} c{at} warm", if is_redis { "m" } else { "" }),
                _ => format!("get cold{}", random.u64(..)),
            };
            let requests = (0..500).map(request).collect::<Vec<_>>().join("\n");
            _ = if is_redis { client.ask(&requests) } else { client.lines(&requests) };
        }
        let report = report(proxy);
        for (found, (key, share)) in
            list(&report, "hot_keys")[..2].iter().zip([("hottest", 0.3), ("warm", 0.1)])
        {
            let owner = proxy.placement.locate(key).unwrap().name();
            assert_eq!((&found["key"], &found["node"]), (&json!(key), &json!(owner)), "{report}");
            assert!((number(&found["share"]) / share - 1.0).abs() < 0.2, "{report}");
        }
    }
}

#[test]
fn the_largest_reply_is_found_among_many_and_long_keys_are_cut_but_told_apart() {
    let (_servers, proxy) = with_redis("");
    let (mut client, long) = (proxy.connect(), "é".repeat(200));
    client.ask(&format!("SET large {}", "v".repeat(100_000)));
    let others: Vec<_> = (0..100).map(|at| format!("GET small{at}")).collect();
    let others = others.join("\n");
    client.ask(&format!("{others}\nGET large\n{others}"));
    client.ask(&format!("GET x{long}1\nGET x{long}1\nGET x{long}2\n").repeat(10));
    let report = report(&proxy);
    let owner = proxy.placement.locate("large").unwrap().name();
    let largest = json!({ "key": "large", "node": owner, "command": "get", "bytes": 100_011 });
    assert_eq!(report["large_replies"][0], largest);
    assert_eq!(report["hot_keys"][0]["key"], format!("x{}...", "é".repeat(127)));
    assert!(number(&report["hot_keys"][0]["share"]) < 25.0 / 232.0 + 0.03, "{report}");
}

#[test]
fn a_key_that_is_no_longer_asked_for_leaves_the_list() {
    let (_servers, proxy) = with_redis("");
    let mut client = proxy.connect();
    client.ask(&"GET before\n".repeat(2000));
    ringway_testkit::eventually(|| {
        client.ask(&"GET after\n".repeat(2000));
        matches!(list(&report(&proxy), "hot_keys"), [only] if only["key"] == "after")
    });
}

#[test]
fn hidden_keys_are_shown_nowhere() {
    let (_servers, proxy) = with_redis("--hide-keys --slow-ms 0");
    let mut client = proxy.connect();
    client.ask("SET private value\nGET private");
    assert_eq!(list(&report(&proxy), "slow").len(), 2);
    let pages =
        ["/", "/overview", "/status", "/metrics"].map(|path| http_get(proxy.admin, path, "").1);
    let plain = succeeded(top(proxy.admin, "").output());
    assert_has(&plain, &["Hot keys: hidden, since the proxy runs with --hide-keys"]);
    for text in pages.into_iter().chain([plain, client.ask("SLOWLOG GET")]) {
        assert!(!text.contains("private"), "{text}");
    }
}

#[test]
fn keys_need_loopback_or_the_token() {
    let (_servers, open) = with_redis("");
    let (_others, locked) = with_redis("--admin-token-env SECRET");
    let shows_key = |proxy: &Proxy, path, headers: &str| {
        proxy.connect().ask("GET private");
        let (status, body) = http_get(proxy.admin, path, headers);
        (status, body.contains("private"))
    };
    for host in ["localhost", "LOCALHOST:9900", "127.0.0.1:9900", "[::1]:9900"] {
        assert_eq!(shows_key(&open, "/overview", &format!("Host: {host}\r\n")), (200, true));
    }
    for header in ["Host: localhost.example", "Host: 192.0.2.1:9900", "X-Forwarded-For: 192.0.2.1"]
    {
        assert_eq!(shows_key(&open, "/overview", &format!("{header}\r\n")), (200, false));
        let with_token = format!("{header}\r\nAuthorization: Bearer s3cret\r\n");
        assert_eq!(shows_key(&locked, "/overview", &with_token), (200, true));
    }
    assert_eq!(shows_key(&locked, "/overview", ""), (401, false));
    assert_eq!(shows_key(&locked, "/", ""), (200, false));
    let refused = top(locked.admin, "").output().unwrap();
    assert_eq!(refused.status.code(), Some(1));
    assert_has(String::from_utf8_lossy(&refused.stderr), &["--admin-token-file"]);
    assert_has(succeeded(top(locked.admin, "--admin-token-env SECRET").output()), &["private"]);
}

#[test]
fn proxies_on_etcd_are_summed_and_one_that_is_gone_is_named() {
    let mut site = Site::new(BINARY, "redis");
    site.etcd = Some(Etcd::start(1));
    (0..3).for_each(|_| site.add_proxy("abc.toml"));
    site.proxies[2].process.kill();
    let mut clients = [0, 1].map(|at| Wire::to(site.proxies[at].port));
    let command = format!("top --json --pool carts --etcd {}", site.etcd.as_ref().unwrap().urls());
    ringway_testkit::eventually(|| {
        clients[0].ask(&"GET both\nGET first\nGET first\n".repeat(200));
        clients[1].ask(&"GET both\n".repeat(400));
        let report: Value =
            serde_json::from_str(&succeeded(site.ringway(&command).output())).unwrap();
        assert_eq!((report["clients"].as_u64(), list(&report, "nodes").len()), (Some(2), 3));
        let gone = list(&report, "proxies").iter().filter(|it| it["error"].is_string());
        let gone: Vec<_> = gone.map(|it| it["address"].clone()).collect();
        assert_eq!(gone, [format!("127.0.0.1:{}", site.proxies[2].admin)]);
        let hottest = &report["hot_keys"][0];
        hottest["key"] == "both" && (number(&hottest["share"]) - 0.6).abs() < 0.02
    });
}
