//! `ringway advise`, on real servers and on what their `MONITOR` prints.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use ringway::Topology;
use ringway_testkit::{Redis, eventually, free_port};
use serde_json::{Value, json};

use crate::support::*;

const SECRET: &str = "s3cr3t-value";
const GROW: &str = "advise one.toml --add b=127.0.0.1:1 --add c=127.0.0.1:2";

/// Sends each command of a capture, but for those of scripts.
pub fn replay(capture: &str, server: &Redis) {
    let lines = capture.lines().filter_map(|line| line.split_once("] "));
    send(lines.filter(|(head, _)| !head.ends_with("lua")).map(|(_, words)| words), server);
}

fn send(commands: impl IntoIterator<Item = impl std::fmt::Display>, server: &Redis) {
    let text: String = commands.into_iter().map(|command| format!("{command}\r\n")).collect();
    let (mut stream, mut replies) = (TcpStream::connect(server.address()).unwrap(), Vec::new());
    write!(stream, "{text}QUIT\r\n").unwrap();
    stream.read_to_end(&mut replies).unwrap();
    let replies = String::from_utf8_lossy(&replies);
    assert!(!replies.lines().any(|line| line.starts_with('-')), "{replies}");
}

/// A cache in database 1 whose pipelines are transactions, one with binary keys, and two queues.
fn work(server: &Redis) {
    let value = SECRET.repeat(50);
    let page = |id| format!("MULTI\nSET :1:page:{id} {value}\nSET :1:user:{id} {value}\nEXEC");
    let cache = (0..1000).map(page).chain(["SELECT 0".into()]);
    let binary = (0..200).map(|id| format!(r#"SET "blob:\xff\"\n{id}" {value}"#));
    let script = r#""return redis.call('rpush', KEYS[1] .. ':' .. ARGV[1], ARGV[2])""#;
    let queues = (0..200).map(|id| {
        format!(
            "EVAL {script} 1 mail {id} {value}\nRPUSH job:{id} {value}\nRPOPLPUSH job:{id} job:done"
        )
    });
    send(["SELECT 1".into()].into_iter().chain(cache).chain(binary).chain(queues), server);
}

/// As `redis-cli monitor` saves it.
fn capture(server: &Redis, work: impl FnOnce(&Redis)) -> String {
    let mut stream = TcpStream::connect(server.address()).unwrap();
    stream.write_all(b"MONITOR\r\n").unwrap();
    let mut lines = BufReader::new(stream).lines().map(Result::unwrap);
    assert_eq!(lines.next().unwrap(), "+OK");
    work(server);
    server.ask::<()>("ECHO the-end");
    lines.take_while(|line| !line.contains("the-end")).map(|it| it[1..].to_owned() + "\n").collect()
}

fn pool_at(address: &str, settings: &str) -> Sandbox {
    let sandbox = Sandbox::new();
    let node = format!("[[nodes]]\nname = \"a\" # the old one\naddress = \"{address}\"\n");
    sandbox.write("one.toml", format!("protocol = \"redis\"\n{settings}\n{node}"));
    sandbox
}

fn await_monitor(server: &Redis) {
    eventually(|| server.ask::<String>("CLIENT LIST").contains("cmd=monitor"));
}

fn prefix<'a>(report: &'a Value, prefix: &str) -> &'a Value {
    let mut all = report["prefixes"].as_array().unwrap().iter();
    all.find(|it| it["prefix"] == prefix).unwrap_or_else(|| panic!("no {prefix} in {report:#}"))
}

#[test]
fn it_watches_a_server_and_writes_a_topology_that_is_ready_to_use() {
    let server = Redis::start();
    let sandbox = pool_at(&server.address(), "");
    let arguments = format!("{GROW} --seconds 5 --write three.toml --json");
    let child = sandbox.command(&arguments).spawn().unwrap();
    await_monitor(&server);
    work(&server);
    let run = Run(child.wait_with_output().unwrap());
    let (report, file) = (run.json(), sandbox.read("three.toml"));

    assert!(run.stderr().starts_with("note: MONITOR can halve"), "{}", run.stderr());
    assert!([&run.text(), &run.stderr(), &file].iter().all(|text| !text.contains(SECRET)));
    assert_eq!(prefix(&report, ":1:")["keys"], 2000);
    assert_eq!(prefix(&report, "job:")["tied_by"], "RPOPLPUSH");
    assert_eq!(prefix(&report, "mail:")["tied_by"], "EVAL");
    let nodes = report["nodes"].as_array().unwrap();
    let third = nodes[0]["bytes_before"].as_f64().unwrap() / 3.0;
    nodes.iter().for_each(|node| assert_near(&node["bytes_after"], third, third / 6.0));

    let topology: Topology = file.parse().unwrap();
    assert_eq!(topology.spread(), [":1:", "blob:"]);
    assert_eq!(topology.groups(), [ringway::Group::new("main").with_prefixes([""]).with_node("a")]);
    let settings = ["databases", "split_transactions"].map(|key| topology.option(key));
    assert_eq!(settings, [Some("2"), Some("true")]);
    assert!(["# the old one", "atomic on each", "RPOPLPUSH"].iter().all(|it| file.contains(it)));
}

#[test]
fn a_capture_as_people_save_it_gives_the_same_advice() {
    let server = Redis::start();
    let (sandbox, clean) = (pool_at(&server.address(), "databases = 16"), capture(&server, work));
    let advise = |bytes: &[u8]| {
        sandbox.write("capture", bytes);
        let run = sandbox.run(&format!("{GROW} --capture capture --json"));
        (run.json(), run.stderr())
    };
    let expected = advise(clean.as_bytes());
    assert_eq!((&expected.0["spread"], &*expected.1), (&json!([":1:", "blob:"]), ""));
    let saved = format!("OK\n{clean}");
    let cut = format!("{saved}1700000000.000001 [0 127.0.0.1:5] \"RENAME\" \"blob:1\" \"blo");
    for (name, bytes) in as_people_save(&saved).into_iter().chain([("cut short", cut.into())]) {
        assert_eq!(advise(&bytes), expected, "{name}");
    }
    assert_eq!(sandbox.feed(&format!("{GROW} --capture - --json"), saved).json(), expected.0);
}

#[test]
fn advice_on_its_own_file_changes_nothing() {
    let server = Redis::start();
    let sandbox = pool_at(&server.address(), "");
    sandbox.write("capture", capture(&server, work));
    sandbox.run("advise one.toml --capture capture --write first.toml").text();
    let again = sandbox.run("advise first.toml --capture capture --write second.toml").text();
    assert!(again.contains("The topology stays as it is"), "{again}");
    let [first, second] = ["first.toml", "second.toml"].map(|it| sandbox.read(it));
    assert_eq!(first.parse::<Topology>().unwrap(), second.parse().unwrap());
}

#[test]
fn a_capture_is_enough_where_the_nodes_cannot_be_reached() {
    let sandbox = pool_at(&format!("127.0.0.1:{}", free_port()), "");
    let run = sandbox.run(&format!("{GROW} --capture examples/capture.txt --json"));
    assert!(run.stderr().contains("sizes are unknown"), "{}", run.stderr());
    assert_eq!(run.json()["spread"], json!(["cache:page:", "session:"]));
    assert_eq!(run.json()["nodes"][0]["bytes_after"], Value::Null);
    sandbox.run(&format!("{GROW} --seconds 1")).assert_failed(&["node \"a\""]);
}

#[test]
fn a_watch_that_shows_too_little_gives_no_advice() {
    let mut server = Redis::start();
    let sandbox = pool_at(&server.address(), "");
    sandbox.run(&format!("{GROW} --seconds 0.1 --write new.toml")).assert_failed(&["no request"]);

    server.ask::<()>("ACL SETUSER default -monitor");
    sandbox.run(&format!("{GROW} --write new.toml")).assert_failed(&["+monitor", "--capture"]);
    server.ask::<()>("ACL SETUSER default +monitor");

    let child = sandbox.command(&format!("{GROW} --write new.toml")).spawn().unwrap();
    await_monitor(&server);
    work(&server);
    server.process.kill();
    Run(child.wait_with_output().unwrap()).assert_failed(&["closed the connection", "no advice"]);
    assert!(!sandbox.path("new.toml").exists());
}

#[test]
fn bad_input_is_refused_and_no_file_is_replaced() {
    let server = Redis::start();
    let sandbox = pool_at(&server.address(), "");
    sandbox.write("memcached.toml", topology("protocol = \"memcached\"", ["a"]));
    let (capture, own) = ("--capture examples/capture.txt", server.address());
    for (arguments, parts) in [
        ("memcached.toml".into(), &["memcached", "ringway plan"][..]),
        ("one.toml --capture examples/keys.txt".into(), &["keys.txt:1", "redis-cli monitor"]),
        ("one.toml --capture none".into(), &["none", "check the path"]),
        ("one.toml --add b".into(), &["redis-2=10.0.0.2:6379"]),
        ("one.toml --add a=127.0.0.1:1".into(), &["--add", "\"a\""]),
        (format!("one.toml --add b={own}"), &["a server of its own"]),
        (format!("one.toml {capture} --seconds 1"), &["--seconds"]),
        (format!("one.toml {capture} --write one.toml"), &["another file"]),
        (format!("one.toml {capture} --write examples/capture.txt"), &["not a topology"]),
        (format!("one.toml {capture} --write no/new.toml"), &["folder"]),
    ] {
        sandbox.run(&format!("advise {arguments}")).assert_refused(parts);
    }
}
