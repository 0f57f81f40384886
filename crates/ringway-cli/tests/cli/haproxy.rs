//! `haproxy.cfg`, read by Ringway and by a running HAProxy.

use std::fmt::Write as _;
use std::io::{BufRead, BufReader, Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};

use fastrand::Rng;
use ringway::Placement;
use ringway_testkit::{Process, free_port, tool};
use socket2::{Domain, Socket, Type};

use crate::support::*;

const HASH_TYPES: [&str; 6] = ["", "sdbm", "djb2 avalanche", "wt6", "wt6 avalanche", "crc32"];
const BALANCES: [&str; 5] = ["uri", "hdr(X-Key)", "url_param key", "hash req.hdr(x-key)", "source"];

fn start_backend() -> SocketAddr {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    std::thread::spawn(move || {
        for mut stream in listener.incoming().take(100_000).flatten() {
            BufReader::new(&stream).lines().map_while(Result::ok).find(String::is_empty);
            stream.write_all(b"HTTP/1.0 200 OK\r\n\r\n").ok();
        }
    });
    address
}

/// With all that can shift a server's id or weight.
fn random_servers(rng: &mut Rng, address: SocketAddr) -> String {
    let (mut lines, mut ids) =
        (format!("\tserver first {address} enabled no-backup weight 3\n"), Vec::from_iter(1..30));
    rng.shuffle(&mut ids);
    for (number, id) in ids.into_iter().enumerate().take(rng.usize(1..14)) {
        let id = format!("id {id}");
        let parameters = [
            "",
            "",
            &id,
            &id,
            "weight 20",
            "weight 0",
            "backup",
            "disabled",
            "enabled",
            "cookie backup",
            "\"weight\" '7' # weight 9",
        ];
        let parameters = [(); 2].map(|()| *rng.choice(&parameters).unwrap());
        let second = if parameters[0] == id { "" } else { parameters[1] };
        writeln!(lines, "\tserver  s{number} {address} {} {second}", parameters[0]).unwrap();
        match rng.u8(..12) {
            0 => writeln!(lines, "default-server weight {}", rng.u32(1..=256)),
            1 => writeln!(
                lines,
                "default-server {}",
                rng.choice(["disabled", "backup", "enabled no-backup"]).unwrap()
            ),
            2 => writeln!(
                lines,
                "server-template t{number}- {} {address}",
                rng.choice(["3", "4-6"]).unwrap()
            ),
            _ => Ok(()),
        }
        .unwrap();
    }
    lines
}

#[test]
fn haproxy_sends_every_key_where_we_say() {
    let (mut rng, sandbox, port, backend) =
        (Rng::with_seed(1), Sandbox::new(), free_port(), start_backend());
    let common = "mode http\n timeout connect 60s\n timeout client 60s\n timeout server 60s";
    let mut text = format!(
        "global\n nbthread 1\ndefaults base\n {common}\n default-server weight 4\n balance uri\n hash-type consistent djb2\n\
         frontend web\n bind 127.0.0.1:{port}\n use_backend %[req.hdr(x-pool)]\n http-response set-header owner %s\n"
    );
    let mut balances = Vec::new();
    for pool in 0..30 {
        let method = format!(
            "balance {}\n hash-type consistent {}",
            BALANCES[pool % 5],
            HASH_TYPES[pool % 6]
        );
        text += &match rng.u8(..5) {
            0 => format!("defaults\n {common}\n {method}\nbackend p{pool}\n"),
            1 => format!("defaults d{pool} from base\n {method}\nbackend p{pool}\n"),
            _ => format!("backend p{pool} from base\n {method}\n"),
        };
        text += &random_servers(&mut rng, backend);
        balances.push(BALANCES[pool % 5]);
    }
    sandbox.write(
        "haproxy.cfg",
        text + "backend inherited from base\n" + &random_servers(&mut rng, backend),
    );
    let _haproxy = Process::start(port, |_| {
        let mut command = tool("haproxy");
        command.args(["-db", "-f"]).arg(sandbox.path("haproxy.cfg"));
        command
    });

    let pools = balances.into_iter().enumerate().map(|(at, balance)| (format!("p{at}"), balance));
    for (pool, balance) in pools.chain([("inherited".into(), "uri")]) {
        let topology =
            sandbox.run(&format!("import haproxy.cfg --pool {pool}")).text().parse().unwrap();
        let placement = Placement::new(&topology).unwrap();
        for _ in 0..60 {
            let source = Ipv4Addr::new(127, rng.u8(..), rng.u8(..), rng.u8(1..255));
            let path = format!("/{:x}", rng.u64(..) >> rng.u32(..60));
            let socket = Socket::new(Domain::IPV4, Type::STREAM, None).unwrap();
            socket.bind(&SocketAddr::from((source, 0)).into()).unwrap();
            socket.connect(&SocketAddr::from((Ipv4Addr::LOCALHOST, port)).into()).unwrap();
            let (mut stream, mut response) = (TcpStream::from(socket), String::new());
            let request = format!(
                "GET {path}?key={path} HTTP/1.0\r\nX-Pool: {pool}\r\nX-Key: {path}\r\n\r\n"
            );
            stream.write_all(request.as_bytes()).unwrap();
            stream.read_to_string(&mut response).unwrap();
            let key = if balance == "source" { source.to_string() } else { path };
            let reached = response.lines().find_map(|line| line.strip_prefix("owner: "));
            assert_eq!(
                reached,
                placement.locate(&key).map(|it| it.name()),
                "{key} in {pool}:\n{topology}"
            );
        }
    }
}

const POOL: &str = "backend b\n balance uri\n hash-type consistent\n server a 127.0.0.1:1\n";

#[test]
fn what_a_topology_cannot_say_gets_a_warning() {
    let sandbox = Sandbox::new();
    let warnings = |name: &str, text: &str| {
        sandbox.write(name, text);
        sandbox.json(&format!("import {name}"))["warnings"].to_string()
    };
    assert_eq!(
        warnings(
            "h.cfg",
            &format!(
                "peers p\n server x 127.0.0.1:2\n{POOL}hash-balance-factor 0\nlisten stats\n stats enable"
            )
        ),
        "[]"
    );
    for (line, word) in [
        ("hash-balance-factor 150", "hash-balance-factor"),
        ("cookie SERVER insert", "cookie"),
        ("stick on src", "stick"),
        ("use-server a if TRUE", "use-server"),
        ("server c 127.0.0.1:3 agent-check", "agent"),
        ("server c 127.0.0.1:3 hash-key addr-port", "hash-key"),
        ("server c 127.0.0.1:3 track other/c", "track"),
        ("server-template t 3 cache.test:80", "template"),
    ] {
        let found = warnings("h.cfg", &format!("{POOL}{line}"));
        assert!(found.contains("line 5") && found.contains(word), "{found}");
    }
    let upstream = "map $a $b {\nbalance on;\n}\nupstream u { hash $uri consistent; server cache.test:80 service=http resolve; }";
    let found = warnings("nginx.conf", upstream);
    assert!(found.contains("`resolve`") && found.contains("`service`"), "{found}");
    assert_eq!(warnings("topology.cfg", "nodes = [{ name = 'a' }]"), "[]");
    sandbox.write("h.cfg", POOL.replace("uri", "hash path,hmac(sha256,secret)"));
    assert!(!sandbox.json("import h.cfg").to_string().contains("secret"));
}

#[test]
fn what_cannot_be_imported_is_refused_with_its_line() {
    let sandbox = Sandbox::new();
    for (text, words) in [
        (POOL.replace("consistent", "map-based"), ":3: this backend's `hash-type` is map-based"),
        (POOL.replace("hash-type", "#"), ":1: this backend's `hash-type` is map-based"),
        (POOL.replace("uri", "leastconn"), ":2: this backend uses `balance leastconn`"),
        (POOL.replace("consistent", "consistent none"), ":3: after `hash-type consistent`"),
        (POOL.replace("backend b", "backend b from nowhere"), ":1: no earlier `defaults`"),
        (format!("{POOL}server c 127.0.0.1:3 weight 257"), ":5: the weight of \"c\""),
        (format!("{POOL}server c 127.0.0.1:3 weight \"$W\""), ":5: `weight` needs a whole number"),
        (format!("{POOL}server a 127.0.0.1:3"), ":5: two nodes are named"),
        (format!("{POOL}server c"), ":5: a server lacks"),
        (format!("{POOL}server-template t 4000000000 h:1"), ":5: a template has"),
        (format!("{POOL}stats auth 'admin:secret"), ":5: a quote is never closed"),
        (
            format!("{POOL}.if defined(X)\nserver c 127.0.0.1:3\n.endif"),
            ":6: this line depends on an `.if`",
        ),
        (POOL.replace(":1", ":1 backup"), ":1: every server is a backup"),
        (
            format!("{POOL}{}", POOL.replace("backend b", "backend c")),
            "choose one with --pool: b, c",
        ),
    ] {
        sandbox.write("haproxy.cfg", text);
        let output = sandbox.command("import haproxy.cfg").output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2)
                && message.contains(words)
                && !message.contains("secret"),
            "{message}"
        );
    }
}
