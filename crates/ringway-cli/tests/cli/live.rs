//! The real systems, on seeded random node lists. Each reads the same file as Ringway where it can.

use std::fmt::Write as _;
use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::process::Stdio;

use fastrand::Rng;
use ringway::{Node, Placement, Scheme, Topology};
use ringway_testkit::{Process, Redis, eventually, free_port, tool};

use crate::support::*;

fn random_keys(rng: &mut Rng, count: usize) -> Vec<String> {
    let alphabet: Vec<char> = "abcxyzABC0123456789:-_{}{}éß中🙂".chars().collect();
    let key = |_| (0..rng.usize(1..40)).map(|_| *rng.choice(&alphabet).unwrap()).collect();
    (0..count).map(key).collect()
}

fn random_weight(rng: &mut Rng, is_weighted: bool) -> u32 {
    if is_weighted { rng.choice([1, 1, 2, 3, 10, 37]).unwrap() } else { 1 }
}

fn imported(sandbox: &Sandbox, arguments: &str) -> Placement {
    Placement::new(&sandbox.run(&format!("import {arguments}")).text().parse().unwrap()).unwrap()
}

#[test]
fn twemproxy_sends_every_key_where_we_say() {
    let (mut rng, sandbox) = (Rng::with_seed(1), Sandbox::new());
    let servers: Vec<_> = (0..8).map(|_| Redis::start()).collect();
    for server in &servers {
        server.ask::<()>(&format!("RPUSH addresses {} {}", server.address(), server.socket()));
    }
    let hashes = Scheme::TWEMPROXY.options().find(|(key, _)| *key == "hash").unwrap().1;
    assert_eq!(hashes.len(), 12);
    let pools: Vec<_> = hashes
        .iter()
        .flat_map(|hash| ["ketama", "modula"].map(|distribution| (hash, distribution)))
        .collect();
    let mut yaml = String::new();
    for (pool, (hash, distribution)) in pools.iter().enumerate() {
        let listen = sandbox.path(&format!("{pool}.sock"));
        writeln!(
            yaml,
            "p{pool}:\n  listen: {}\n  redis: true\n  hash: {hash}\n  distribution: {distribution}",
            listen.display()
        )
        .unwrap();
        yaml += rng
            .choice([
                "  servers:\n",
                "  hash_tag: '{}'\n  servers:\n",
                "  hash_tag: '::'\n  servers:\n",
            ])
            .unwrap();
        let is_weighted = rng.bool();
        // A server can stand behind any number of names, but behind its address only once.
        for number in 0..rng.choice([1, 3, 7, 25, 47]).unwrap() {
            let server = &servers[number % servers.len()];
            let address = if rng.bool() { server.address() } else { server.socket() };
            let name = if number < servers.len() && rng.bool() {
                String::new()
            } else {
                format!(" n{}-{number}", rng.u16(..200))
            };
            writeln!(yaml, "    - {address}:{}{name}", random_weight(&mut rng, is_weighted))
                .unwrap();
        }
    }
    sandbox.write("nutcracker.yml", yaml);
    let stats_port = free_port();
    let _proxy = Process::start(stats_port, |_| {
        let mut command = tool("nutcracker");
        command
            .args(["-o", "log", "-a", "127.0.0.1", "-s", &stats_port.to_string(), "-c"])
            .arg(sandbox.path("nutcracker.yml"));
        command
    });

    for (pool, description) in pools.iter().enumerate() {
        let mut topology =
            imported(&sandbox, &format!("nutcracker.yml --pool p{pool}")).topology().to_string();
        if std::ffi::c_char::MIN == 0 {
            topology = topology.replace("\"signed\"", "\"unsigned\"");
        }
        let (placement, keys) =
            (Placement::new(&topology.parse().unwrap()).unwrap(), random_keys(&mut rng, 500));
        let mut pipeline = redis::pipe();
        for key in &keys {
            pipeline
                .cmd("EVAL")
                .arg("return redis.call('LRANGE', 'addresses', 0, -1)")
                .arg(1)
                .arg(key);
        }
        let url = format!("unix://{}", sandbox.path(&format!("{pool}.sock")).display());
        let info = redis::IntoConnectionInfo::into_connection_info(url).unwrap();
        let settings = info.redis_settings().clone().set_skip_set_lib_name();
        let client = redis::Client::open(info.set_redis_settings(settings)).unwrap();
        eventually(|| client.get_connection().is_ok());
        let reached: Vec<Vec<String>> =
            pipeline.query(&mut client.get_connection().unwrap()).unwrap();
        for (key, addresses) in keys.iter().zip(reached) {
            let owner = placement.locate(key).unwrap().address().unwrap();
            assert!(addresses.iter().any(|address| address == owner), "{description:?}: {key}");
        }
    }
}

#[test]
fn nginx_sends_every_key_where_we_say() {
    const UPSTREAMS: usize = 6;
    let (mut rng, sandbox, port) = (Rng::with_seed(1), Sandbox::new(), free_port());
    let socket = |name: &str| format!("unix:{}", sandbox.path(name).display());
    let mut addresses: Vec<_> = (1..30)
        .map(|host| format!("127.0.0.{host}:{port}"))
        .chain(["a", "b"].map(socket))
        .collect();
    let mut http: String = addresses
        .iter()
        .map(|address| format!("server {{ listen {address}; return 200 '{address}'; }}\n"))
        .collect();
    for upstream in 0..UPSTREAMS {
        rng.shuffle(&mut addresses);
        writeln!(http, "upstream u{upstream} {{\nhash $http_x_key consistent;").unwrap();
        for number in 0..rng.usize(1..addresses.len()) {
            // Now and then a server is down, or is the first one over again. One that is down is
            // light, since nginx gives up on a key whose next 21 points are all down.
            let (address, state) = match rng.u8(..8) {
                0 if number > 0 => (&addresses[number], " down"),
                1 => (&addresses[0], ""),
                _ => (&addresses[number], ""),
            };
            let weight = random_weight(&mut rng, upstream % 2 == 0 && state.is_empty());
            writeln!(http, "server {address} weight={weight}{state};").unwrap();
        }
        writeln!(
            http,
            "}}\nserver {{ listen {}; location / {{ proxy_pass http://u{upstream}; }} }}",
            socket(&format!("u{upstream}"))
        )
        .unwrap();
    }
    let paths: String = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
        .map(|kind| format!("{kind}_temp_path tmp;\n"))
        .concat();
    let config = format!(
        "daemon off; master_process off; pid pid;\nevents {{}}\nhttp {{\naccess_log off;\n{paths}{http}}}"
    );
    sandbox.write("nginx.conf", config);
    let nginx = Process::start(port, |folder| {
        let mut command = tool("nginx");
        command.args(["-e", "stderr", "-p"]).arg(folder).arg("-c").arg(sandbox.path("nginx.conf"));
        command
    });
    // It writes this once it listens everywhere.
    eventually(|| nginx.path("pid").exists());

    for upstream in 0..UPSTREAMS {
        let placement = imported(&sandbox, &format!("nginx.conf --pool u{upstream}"));
        for key in random_keys(&mut rng, 300) {
            let (mut stream, mut response) = (
                UnixStream::connect(sandbox.path(&format!("u{upstream}"))).unwrap(),
                String::new(),
            );
            stream.write_all(format!("GET / HTTP/1.0\r\nX-Key: {key}\r\n\r\n").as_bytes()).unwrap();
            stream.read_to_string(&mut response).unwrap();
            assert_eq!(
                response.lines().last(),
                placement.locate(&key).map(Node::name),
                "u{upstream}: {key}"
            );
        }
    }
}

#[test]
fn uhashring_and_pymemcache_pick_the_owners_that_we_do() {
    for (seed, client) in (0..).zip(["md5", "ketama", "pymemcache"].repeat(4)) {
        let (mut rng, is_pymemcache) = (Rng::with_seed(seed), client == "pymemcache");
        let node = |number| {
            let weight = if number > 0 && rng.u8(..9) == 0 {
                0
            } else {
                random_weight(&mut rng, seed % 2 == 0)
            };
            // In the order of their names, which is how JSON will carry them.
            (
                format!("127.0.0.{}:{}", 100 + number, rng.choice([11_211, 11_212]).unwrap()),
                if is_pymemcache { 1 } else { weight },
            )
        };
        let nodes: Vec<_> = (0..1 + seed * 3).map(node).collect();
        let builder = match client {
            "pymemcache" => Topology::builder().scheme(Scheme::PYMEMCACHE),
            hash => Topology::builder().scheme(Scheme::UHASHRING).option("hash", hash),
        };
        let topology = builder.nodes(
            nodes.iter().map(|(name, weight)| Node::unnamed(name).with_weight((*weight).into())),
        );
        let placement = Placement::new(&topology.build().unwrap()).unwrap();

        let mut keys: Vec<Vec<u8>> =
            random_keys(&mut rng, 300).into_iter().map(Vec::from).collect();
        let raw_key =
            |_| (0..6).map(|_| *rng.choice(b"a'\"\\\n\t\0\x7f").unwrap()).chain([0xFF]).collect();
        keys.extend((0..if is_pymemcache { 100 } else { 0 }).map(raw_key));
        let hex: Vec<String> =
            keys.iter().map(|key| key.iter().map(|byte| format!("{byte:02x}")).collect()).collect();
        let case = serde_json::json!({"client": client, "nodes": nodes.into_iter().collect::<std::collections::BTreeMap<_, _>>(), "keys": hex});
        let mut python = tool("python");
        python
            .args(["-c", include_str!("python_owners.py")])
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut python = python.spawn().expect("scripts/test installs it");
        python.stdin.take().unwrap().write_all(case.to_string().as_bytes()).unwrap();
        let expected: String = placement
            .locate_many(&keys)
            .iter()
            .flat_map(|owner| [owner.unwrap().name(), "\n"])
            .collect();
        assert!(
            Run(python.wait_with_output().unwrap()).text() == expected,
            "{client}, seed {seed}"
        );
    }
}
