//! What later releases must keep: the names that programs use, and the files that they have stored.
//!
//! The lists in `promised/` may gain lines, and never lose one. `UPDATE_DOCS=1` writes them afresh.
//! The stored files there never change; a new format adds one.

use std::collections::BTreeSet;
use std::fs;

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use ringway_testkit::{Etcd, Process, Redis, Site, eventually, free_port, http_get};
use serde_json::{Value, json};

use crate::support::*;

fn promised(name: &str) -> String {
    fs::read_to_string(repository().join("crates/ringway-cli/tests/promised").join(name)).unwrap()
}

#[track_caller]
fn assert_listed(name: &str, lines: impl IntoIterator<Item = String>) {
    let text: String = lines.into_iter().map(|line| line + "\n").collect();
    if std::env::var_os("UPDATE_DOCS").is_some() {
        fs::write(repository().join("crates/ringway-cli/tests/promised").join(name), &text)
            .unwrap();
    }
    assert!(text == promised(name), "{name} has changed; see how with UPDATE_DOCS=1 and git diff");
}

/// Adds the path of every field.
fn add_fields(path: &str, value: &Value, fields: &mut BTreeSet<String>) {
    match value {
        Value::Object(map) => map.iter().for_each(|(key, it)| {
            fields.insert(format!("{path}.{key}"));
            add_fields(&format!("{path}.{key}"), it, fields);
        }),
        Value::Array(items) => {
            items.iter().for_each(|it| add_fields(&format!("{path}[]"), it, fields))
        }
        _ => {}
    }
}

#[test]
fn the_help_is_as_listed() {
    let sandbox = Sandbox::new();
    let help = |command: String| {
        let output =
            sandbox.command(&format!("{command} --help")).env("COLUMNS", "100").output().unwrap();
        format!("$ ringway {command} --help\n{}", Run(output).text())
    };
    assert_listed("help.txt", [String::new()].into_iter().chain(commands()).map(help));
}

#[test]
fn the_json_fields_and_the_metrics_are_as_listed() {
    let (sandbox, mut site, mut fields) =
        (Sandbox::new(), Site::new(BINARY, "redis"), BTreeSet::new());
    let mut add = |command: &str, report: &Value| {
        add_fields(&format!("{} ", command.split(' ').next().unwrap()), report, &mut fields)
    };
    for command in [
        "locate examples/zones.toml key --replicas 2",
        "locate examples/cluster.toml key",
        "locate examples/groups.toml key",
        "show examples/zones.toml",
        "show examples/groups.toml",
        "plan examples/groups.toml --add e",
        "plan examples/zones.toml --add e --keys examples/keys.txt",
        "compare examples/zones.toml --keys examples/keys.txt",
        "import examples/nutcracker.yml --pool sessions",
    ] {
        add(command, &sandbox.json(command));
    }
    add(
        "identify",
        &sandbox
            .feed(&format!("identify {THREE} --json"), sandbox.read("examples/seen.tsv"))
            .json(),
    );

    let store = ringway_store::Store::open(&site.topology("ab")).unwrap();
    store.set_many((0..200).map(|key| (key.to_string(), "value")), None).unwrap();
    let report =
        |mut command: std::process::Command| Run(command.arg("--json").output().unwrap()).json();
    for command in
        ["plan ab.toml abc.toml --scan", "migrate ab.toml abc.toml --yes", "audit abc.toml"]
    {
        add(command, &report(site.ringway(command)));
    }
    fs::write(site.path("several.toml"), format!("databases = 2\n{}", site.topology("abc")))
        .unwrap();
    add("audit", &report(site.ringway("audit several.toml")));
    fs::write(site.path("capture.txt"), sandbox.read("examples/capture.txt")).unwrap();
    add("advise", &report(site.ringway("advise abc.toml --capture capture.txt")));
    site.add_proxy("abc.toml --slow-ms 0");
    add("reshard", &report(site.reshard("abd.toml --yes")));
    let _copier = Process::spawn(|_| site.reshard("abc.toml --yes --rate 2"));
    eventually(|| {
        let status = report(site.reshard("--status"));
        let is_under_way =
            status["progress"]["seconds_left"].is_number() && status["waiting_for"] == json!([]);
        is_under_way.then(|| add("reshard--status", &status)).is_some()
    });
    let admin = |path| http_get(site.proxies[0].admin, path, "").1;
    add("/status", &serde_json::from_str(&admin("/status")).unwrap());
    let mut client = redis::Client::open(("127.0.0.1", site.proxies[0].port)).unwrap();
    redis::cmd("GET").arg("key").exec(&mut client).unwrap();
    add("top", &report(site.ringway(&format!("top --admin {}", site.proxies[0].admin))));
    let (_sentinels, port) = (sandbox.with_sentinels(), free_port());
    let mut proxy = sandbox.command(&format!("proxy --listen 0 --admin {port}"));
    proxy.arg(sandbox.path("examples/sentinel.toml"));
    let _proxy = Process::start(port, |_| proxy);
    let followed = |path| http_get(port, path, "").1;
    followed("/status");
    add("switchover", &report(sandbox.command("switchover examples/sentinel.toml redis-1 --yes")));
    add("/status", &serde_json::from_str(&followed("/status")).unwrap());
    assert_listed("json-fields.txt", fields);

    let series = |line: &str| {
        let series = line.split(' ').next().filter(|it| it.starts_with("ringway_"))?;
        let (name, labels) = series.split_once('{').unwrap_or((series, ""));
        let labels: Vec<_> =
            labels.split(',').filter_map(|label| Some(label.split_once('=')?.0)).collect();
        Some(format!("{name}{{{}}}", labels.join(",")))
    };
    assert_listed(
        "metrics.txt",
        (admin("/metrics") + &followed("/metrics"))
            .lines()
            .filter_map(series)
            .collect::<BTreeSet<_>>(),
    );
}

#[test]
fn a_topology_file_of_format_1_opens() {
    let sandbox = Sandbox::new();
    sandbox.write("pool.toml", promised("topology-1.toml"));
    assert_eq!(sandbox.json("show pool.toml")["fingerprint"], "155377fe7ef76dd6");
    assert_eq!(
        sandbox.run("locate pool.toml app:1 app:{2}:cart --replicas 3").text(),
        "app:1\t[::1]:7003\tcache-b\tcache-a\napp:{2}:cart\tcache-b\t[::1]:7003\tcache-a\n"
    );
}

#[test]
fn a_topology_file_of_format_2_opens() {
    let topology: ringway::Topology = promised("topology-2.toml").parse().unwrap();
    let settings = ["databases", "split_transactions"].map(|key| topology.option(key));
    assert_eq!(settings, [Some("16"), Some("true")]);
    let main = ringway::Group::new("main").with_prefixes([""]).with_node("cache-a");
    assert_eq!(topology.groups(), [main]);
    assert_eq!(topology.spread(), ["cache:"]);
}

#[test]
fn a_topology_file_of_format_2_with_sentinels_opens() {
    let topology: ringway::Topology = promised("topology-2-sentinels.toml").parse().unwrap();
    assert_eq!(topology.option("sentinels"), Some("10.0.0.1:26379,[::1]:26380"));
    assert_eq!(topology.options().filter(|(key, _)| key.starts_with("sentinel_")).count(), 7);
    let locations = topology.nodes().iter().map(|it| (it.address(), it.sentinel_name()));
    assert_eq!(Vec::from_iter(locations), [(None, Some("orders")), (Some("127.0.0.1:7002"), None)]);
    assert_eq!(topology.to_string().parse::<ringway::Topology>().unwrap(), topology);
    assert!(topology.to_string().starts_with("version = 2"));
}

#[test]
fn a_state_file_of_format_1_opens() {
    let (sandbox, admin) = (Sandbox::new(), free_port());
    sandbox.write("state", promised("state-1.json"));
    finish_stored_move(
        &sandbox,
        &format!("--state {} --admin {admin}", sandbox.path("state").display()),
        &format!("--admin {admin}"),
    );
}

#[test]
fn an_etcd_record_of_format_1_opens() {
    let (sandbox, etcd) = (Sandbox::new(), Etcd::start(1));
    for (key, value) in promised("etcd-1.tsv").lines().map(|line| line.split_once('\t').unwrap()) {
        let [key, value] = [key, value].map(|text| BASE64_STANDARD.encode(text));
        assert!(
            etcd.post(0, "kv/put", &json!({ "key": key, "value": value }).to_string())
                .contains("header")
        );
    }
    let record = format!("--etcd {}", etcd.urls());
    finish_stored_move(&sandbox, &format!("{record} --admin {}", free_port()), &record);
}

/// Each stored record has been through one move, and is in the middle of another, from `a` and `b`
/// to `a` and `c`. Its servers are sockets in the working directory.
fn finish_stored_move(sandbox: &Sandbox, proxy_flags: &str, record_flags: &str) {
    let servers = [(); 3].map(|()| Redis::start());
    let link_servers = |folder: &std::path::Path| {
        for (name, server) in ["a", "b", "c"].iter().zip(&servers) {
            std::os::unix::fs::symlink(server.socket(), folder.join(name)).unwrap();
        }
    };
    link_servers(&sandbox.path(""));
    let node = |name: &str| ringway::Node::new(name).with_address(format!("unix:{name}"));
    let pool = |names: [&str; 2]| {
        ringway::Topology::builder().option("protocol", "redis").nodes(names.map(node))
    };
    let (old, new) =
        (sandbox.save("old.toml", pool(["a", "b"])), sandbox.save("new.toml", pool(["a", "c"])));
    let key = (0..).map(|key| key.to_string()).find(|key| {
        [&old, &new]
            .iter()
            .all(|it| ringway::Placement::new(it).unwrap().locate(key).unwrap().name() != "a")
    });
    servers[1].ask::<()>(&format!("SET {} value", key.unwrap()));
    let proxy = Process::spawn(|folder| {
        link_servers(folder);
        sandbox.command(&format!(
            "proxy {} --listen 0 --pool carts {proxy_flags}",
            sandbox.path("new.toml").display()
        ))
    });
    proxy.await_log("the admin port is");

    let reshard =
        |arguments: &str| sandbox.json(&format!("reshard {arguments} --pool carts {record_flags}"));
    let status = reshard("--status");
    assert_eq!(
        ["phase", "epoch", "fingerprint", "new_fingerprint"].map(|field| status[field].clone()),
        [json!("copying"), json!(2), json!(old.fingerprint()), json!(new.fingerprint())]
    );
    assert_eq!(status["last_move"]["removable"], json!(["c"]));
    let words = sandbox.run(&format!("reshard --status --pool carts {record_flags}")).text();
    assert!(words.contains("Its nodes are a, c.") && words.contains("command again"), "{words}");
    assert_eq!(reshard("new.toml --yes")["removable"], json!(["b"]));
    assert_eq!(servers.each_ref().map(|server| server.ask::<u32>("DBSIZE")), [0, 0, 1]);
}
