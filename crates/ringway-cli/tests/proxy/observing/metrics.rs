use std::collections::BTreeSet;
use std::fs;
use std::time::Duration;

use ringway_testkit::{Sentinels, Site, eventually, tool};
use serde_json::json;

use super::*;

fn of_command(proxy: &Proxy, name: &str, command: &str) -> u64 {
    proxy.metric(&format!("ringway_command_{name}_total{{command=\"{command}\",pool=\"default\"}}"))
}

fn of_pool(proxy: &Proxy, name: &str) -> u64 {
    proxy.metric(&format!("ringway_{name}{{pool=\"default\"}}"))
}

#[test]
fn each_request_counts_once_under_its_command_however_it_is_served() {
    let (mut servers, proxy) = with_redis("--threads 2");
    let keys = [0, 1, 2].map(|node| proxy.key_of(node)).join(" ");
    for mut client in [proxy.connect(), proxy.connect()] {
        client.ask(&format!(
            "SET k v\nget k\nGET k\nLPUSH k v\nMGET {keys}\nPING\nOBJECT ENCODING k\nWATCH k\nMULTI\nGET k\nEXEC\nBLPOP k 1\nNOPE"
        ));
    }
    servers[1].process.kill();
    servers[2].process.kill();
    proxy.connect().ask(&format!("MGET {keys}"));
    for (command, counts) in [
        ("set", [2, 0]),
        ("get", [6, 0]),
        ("lpush", [2, 2]),
        ("mget", [3, 1]),
        ("ping", [2, 0]),
        ("object|encoding", [2, 0]),
        ("watch", [2, 0]),
        ("exec", [2, 0]),
        ("blpop", [2, 2]),
        ("other", [2, 2]),
    ] {
        assert_eq!(
            ["requests", "errors"].map(|it| of_command(&proxy, it, command)),
            counts,
            "{command}"
        );
    }
}

#[test]
fn a_command_that_a_node_describes_gets_its_own_name() {
    let server = ringway_testkit::Redis::with_search();
    let proxy = Proxy::start(ringway_testkit::pool("redis", [server.address()]), "--timeout 60");
    proxy.connect().ask("FT.INFO none\nft.info none");
    assert_eq!(of_command(&proxy, "requests", "ft.info"), 2);
}

#[test]
fn no_client_can_add_a_label() {
    let ((_redis, redis), (_memcached, memcached)) = (with_redis(""), with_memcached(""));
    let series = |proxy: &Proxy| http_get(proxy.admin, "/metrics", "").1.lines().count();
    let (mut client, mut other) = (redis.connect(), memcached.connect());
    client.ask("OBJECT made up");
    other.lines("get key");
    let before = [&redis, &memcached].map(series);
    for at in 0..200 {
        client.ask(&format!("made{at} up\nOBJECT made{at} up"));
        other.lines(&format!("made{at} up\nget key{at}"));
    }
    assert_eq!([&redis, &memcached].map(series), before);
    assert_eq!([&redis, &memcached].map(|it| of_command(it, "errors", "other")), [200, 200]);
    assert_eq!(of_command(&memcached, "requests", "get"), 201);
}

#[test]
fn the_histogram_and_the_bytes_are_those_of_the_requests() {
    let (_server, proxy) = with_one_redis(&[], "");
    let (mut client, request) = (proxy.connect(), busy("key", 120_000));
    for _ in 0..3 {
        client.send(&request);
        assert_eq!(client.reply(), "$-1");
    }
    let duration = |end: &str| proxy.metric(&format!("ringway_request_duration_seconds_{end}}}"));
    let buckets = ["0.1", "10", "+Inf"]
        .map(|le| duration(&format!("bucket{{node=\"a\",pool=\"default\",le=\"{le}\"")));
    assert_eq!((buckets, duration("count{node=\"a\",pool=\"default\"")), ([0, 3, 3], 3));
    assert_eq!(of_pool(&proxy, "client_received_bytes_total"), 3 * request.len() as u64);
    eventually(|| of_pool(&proxy, "client_sent_bytes_total") == 15);
    let report = report(&proxy);
    assert!(number(&report["nodes"][0]["p50_ms"]) >= 100.0, "{report}");
    assert!(number(&report["nodes"][0]["memory_bytes"]) > 100_000.0, "{report}");
}

#[test]
fn blocked_clients_and_subscribers_count_while_they_are_so() {
    let (_servers, proxy) = with_redis("");
    let gauges = || ["blocked_clients", "subscribers"].map(|name| of_pool(&proxy, name));
    let [mut served, mut leaving, mut quitting, mut subscriber] = [(); 4].map(|()| proxy.connect());
    served.send(encoded("BLPOP a 0"));
    leaving.send(encoded("BLPOP b 0"));
    quitting.ask("SUBSCRIBE news");
    subscriber.ask("PSUBSCRIBE *");
    eventually(|| gauges() == [2, 2]);
    proxy.connect().ask("RPUSH a job");
    quitting.ask("UNSUBSCRIBE");
    eventually(|| gauges() == [1, 1]);
    drop((leaving, subscriber));
    eventually(|| gauges() == [0, 0]);
}

#[test]
fn the_alerts_and_the_dashboard_are_valid_and_name_only_metrics_that_exist() {
    let (sentinels, site) =
        (Sentinels::start(1, Duration::from_secs(60)), Site::new(BINARY, "redis"));
    let proxy =
        Proxy::start(sentinels.pool("a"), &format!("--state {}", site.path("state").display()));
    let page = http_get(proxy.admin, "/metrics", "").1;
    let promtool = |arguments: &str, input: &str| {
        fs::write(site.path("input"), input).unwrap();
        let mut promtool = tool("promtool");
        promtool.args(arguments.split(' ')).current_dir(script("../../../../monitoring"));
        succeeded(promtool.stdin(fs::File::open(site.path("input")).unwrap()).output());
    };
    promtool("check metrics", &page);
    promtool("check rules alerts.yml", "");
    promtool("test rules alerts-test.yml", "");

    let [alerts, dashboard] = ["alerts.yml", "grafana-dashboard.json"]
        .map(|name| fs::read_to_string(script("../../../../monitoring").join(name)).unwrap());
    let panels: Value = serde_json::from_str(&dashboard).unwrap();
    let queries = list(&panels, "panels").iter().flat_map(|panel| list(panel, "targets"));
    let rule = |query: &Value| json!({ "record": "panel", "expr": query["expr"].as_str().unwrap().replace("$__rate_interval", "1m") });
    let rules =
        json!({ "groups": [{ "name": "dashboard", "rules": Vec::from_iter(queries.map(rule)) }] });
    promtool("check rules --lint=none /dev/stdin", &rules.to_string());

    let names = |text: &str| -> BTreeSet<String> {
        let words = text.split(|it: char| !it.is_ascii_alphanumeric() && it != '_');
        words.filter(|word| word.starts_with("ringway_")).map(String::from).collect()
    };
    let named = names(&(alerts + &dashboard));
    assert!(named.len() > 20);
    assert_eq!(Vec::from_iter(named.difference(&names(&page))), [""; 0]);
}
