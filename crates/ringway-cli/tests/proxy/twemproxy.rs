//! `-c`, beside Debian's nutcracker on the same file.

use std::fs;
use std::io::{Read, Write};
use std::net::TcpStream;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::UnixStream;
use std::process::Command;

use ringway_testkit::{Memcached, Process, Redis, eventually, free_port, tool};
use serde_json::Value;

use crate::support::*;

struct Running {
    process: Process,
    port: u16,
    stats: u16,
}

fn ringway() -> Command {
    let mut command = Command::new(BINARY);
    command.arg("proxy");
    command
}

/// `PORT` in the file becomes a free one.
fn start(mut command: Command, yaml: &str) -> Running {
    let (port, stats) = (free_port(), free_port());
    let process = Process::start(stats, |folder| {
        let yaml =
            yaml.replace("PORT", &port.to_string()).replace("FOLDER", folder.to_str().unwrap());
        fs::write(folder.join("pools.yml"), yaml).unwrap();
        command.args([
            "-c",
            "pools.yml",
            "-o",
            "log",
            "-a",
            "127.0.0.1",
            "-i",
            "10",
            "-s",
            &stats.to_string(),
        ]);
        command
    });
    let running = Running { process, port, stats };
    running.stats();
    running
}

impl Running {
    /// twemproxy opens its pools' ports after that of its stats, and would count a probe as a client.
    fn connect(&self) -> Wire {
        let mut stream = None;
        eventually(|| {
            stream = TcpStream::connect(("127.0.0.1", self.port)).ok();
            stream.is_some()
        });
        Wire::over(stream.unwrap())
    }

    fn stats(&self) -> Value {
        serde_json::from_str(&Wire::to(self.stats).rest()).unwrap()
    }
}

fn redis_yaml(servers: &[Redis], settings: &str) -> String {
    let lines = servers
        .iter()
        .zip(1..)
        .map(|(server, weight)| format!("    - {}:{weight}\n", server.address()));
    let settings = settings.replace("; ", "\n  ");
    format!(
        "p:\n  listen: 127.0.0.1:PORT\n  redis: true\n  {settings}\n  servers:\n{}",
        lines.collect::<String>()
    )
}

fn commands(verb: &str, value: &str) -> String {
    (0..300).map(|number| format!("{verb} user:{{{}}}:{number}{value}\n", number / 2)).collect()
}

#[test]
fn it_finds_every_key_that_twemproxy_stored() {
    for (settings, password) in [
        ("redis_auth: s3cret; server_connections: 2", "s3cret"),
        ("hash: md5; hash_tag: '{}'; redis_db: 1", ""),
        ("hash: murmur; distribution: modula", ""),
    ] {
        let servers = [(); 4].map(|()| Redis::with(&["--requirepass", password]));
        let yaml = redis_yaml(&servers, settings);
        let proxies = [tool("nutcracker"), ringway()].map(|command| start(command, &yaml));
        let [mut theirs, mut ours] = proxies.each_ref().map(Running::connect);
        if !password.is_empty() {
            assert_has(ours.ask("GET k\nAUTH s3cret"), &["-NOAUTH", "+OK"]);
            theirs.ask("AUTH s3cret");
        }
        theirs.ask(&commands("SET", " v"));
        assert_eq!(ours.pipeline(&commands("GET", "")), ["$1 v"; 300]);
    }
}

#[test]
fn it_warns_that_twemproxy_ignores_the_database_behind_a_password() {
    let servers = [Redis::with(&["--requirepass", "s3cret"])];
    let yaml = redis_yaml(&servers, "redis_auth: s3cret; redis_db: 1");
    let proxies = [tool("nutcracker"), ringway()].map(|command| start(command, &yaml));
    for (proxy, db) in proxies.iter().zip(0..) {
        proxy.connect().ask(&format!("AUTH s3cret\nSET k{db} v"));
        let keys = Wire::to(servers[0].port).ask(&format!("AUTH s3cret\nSELECT {db}\nKEYS *"));
        assert_eq!(keys, format!("+OK +OK *1 $2 k{db}"));
    }
    proxies[1].process.await_log("may be in database 0");
}

#[test]
fn ejection_sends_keys_where_twemproxy_does() {
    let mut servers = [(); 4].map(|()| Redis::start());
    servers[1].process.kill();
    for distribution in ["ketama", "modula"] {
        let settings = format!(
            "distribution: {distribution}; auto_eject_hosts: true; server_failure_limit: 1; server_retry_timeout: 600000"
        );
        let proxies = [tool("nutcracker"), ringway()]
            .map(|command| start(command, &redis_yaml(&servers, &settings)));
        let [mut theirs, mut ours] = proxies.each_ref().map(Running::connect);
        for client in [&mut theirs, &mut ours] {
            commands("GET", "").lines().for_each(|command| drop(client.ask(command)));
        }
        theirs.ask(&commands("SET", &format!(" {distribution}")));
        assert_eq!(ours.pipeline(&commands("GET", "")), vec![format!("$6 {distribution}"); 300]);
        assert_eq!(proxies[1].stats()["p"]["server_ejects"], 1);
    }
}

fn shape(value: &Value) -> Value {
    match value {
        Value::Object(fields) => {
            fields.iter().map(|(name, value)| (name.clone(), shape(value))).collect()
        }
        value => value.is_number().into(),
    }
}

#[test]
fn every_pool_is_served_and_the_stats_have_exactly_twemproxys_fields() {
    let (redis, memcached) = (Redis::start(), Memcached::start());
    let yaml = format!(
        "p:\n  listen: 127.0.0.1:PORT\n  redis: true\n  servers:\n    - {}:1 named\n\
         q:\n  listen: FOLDER/q.sock 0660\n  servers:\n    - {}:1\n\
         unused:\n  listen: FOLDER/unused.sock\n  servers:\n    - 127.0.0.1:11211:1\n    - {}:1\n",
        redis.address(),
        memcached.address(),
        redis.socket()
    );
    let [theirs, ours] = [tool("nutcracker"), ringway()].map(|command| {
        let proxy = start(command, &yaml);
        assert_eq!(proxy.connect().ask("SET k v\nGET k"), "+OK $1 v");
        let (socket, mut reply) = (proxy.process.path("q.sock"), [0; 5]);
        assert_eq!(fs::metadata(&socket).unwrap().permissions().mode() & 0o777, 0o660);
        let mut client = UnixStream::connect(socket).unwrap();
        client.write_all(b"get k\r\n").and_then(|()| client.read_exact(&mut reply)).unwrap();
        assert_eq!(&reply, b"END\r\n");
        eventually(|| {
            // twemproxy adds up its counts only when something happens.
            client.write_all(b"get k\r\n").and_then(|()| client.read_exact(&mut reply)).unwrap();
            proxy.stats()["p"]["client_eof"] == 1
        });
        proxy.stats()
    });
    assert_eq!(shape(&ours), shape(&theirs));
    assert_eq!(
        (&ours["service"], &ours["source"], &ours["p"]),
        (&theirs["service"], &theirs["source"], &theirs["p"])
    );
}

#[test]
fn the_other_pool_settings_are_honoured() {
    let servers = [(); 2].map(|()| Redis::start());
    let settings = "distribution: random; preconnect: true; server_connections: 3; client_connections: 1; \
                    timeout: 700; backlog: 64; tcpkeepalive: true; reuseport: true";
    let mut command = ringway();
    command.args(["--threads", "1"]);
    let (yaml, proxy) =
        (redis_yaml(&servers, settings), start(command, &redis_yaml(&servers, settings)));
    eventually(|| servers[0].ask::<String>("CLIENT LIST").matches("ringway-proxy").count() == 3);
    let mut client = proxy.connect();
    client.ask(&"INCR n\n".repeat(100));
    assert!(servers.iter().all(|server| server.ask::<u32>("GET n") > 10));
    assert_has(proxy.connect().rest(), &["max number of clients"]);
    let _beside = start(ringway(), &yaml.replace("PORT", &proxy.port.to_string()));
    servers.iter().for_each(|server| server.process.signal("STOP"));
    assert_has(client.ask("GET n"), &["timed out"]);
}

#[test]
fn a_reload_can_add_a_pool_but_not_remove_one() {
    let servers = [Redis::start()];
    let (proxy, port) = (start(ringway(), &redis_yaml(&servers, "timeout: 60000")), free_port());
    let (path, added) = (proxy.process.path("pools.yml"), redis_yaml(&servers, "redis_db: 1"));
    let added = added.replace("p:\n", "q:\n").replace("PORT", &port.to_string());
    fs::write(&path, fs::read_to_string(&path).unwrap() + &added).unwrap();
    proxy.process.signal("HUP");
    proxy.process.await_log("reloaded the settings");
    assert_eq!(Wire::to(port).ask("INCR n"), ":1");
    fs::write(&path, added).unwrap();
    proxy.process.signal("HUP");
    proxy.process.await_log("pool \"p\" is gone");
    assert_eq!(proxy.connect().ask("INCR n"), ":1");
}

#[test]
fn every_flag_of_nutcracker_is_accepted() {
    let theirs =
        String::from_utf8(tool("nutcracker").arg("--help").output().unwrap().stderr).unwrap();
    let flags: Vec<_> = theirs
        .lines()
        .filter_map(|line| line.strip_prefix("  -")?.split([' ', '=']).nth(1))
        .collect();
    assert_eq!(flags.len(), 13);
    for (line, long) in theirs.lines().filter(|line| line.starts_with("  -")).zip(flags) {
        let value = line.contains("=").then_some("1").filter(|_| long != "--conf-file");
        for flag in [&line[2..4], long] {
            let mut command = ringway();
            command.current_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/samples"));
            let file = if long == "--conf-file" { flag } else { "-c" };
            command.args([file, "nutcracker.yml"]).args((file != flag).then_some(flag)).args(value);
            succeeded(command.args((long != "--test-conf").then_some("-t")).output());
        }
    }
}

#[test]
fn it_goes_to_the_background_with_a_pid_file_and_a_log() {
    let (servers, folder, port) = ([Redis::start()], tempfile::tempdir().unwrap(), free_port());
    let path = |name: &str| folder.path().join(name);
    fs::write(
        path("p.yml"),
        redis_yaml(&servers, "timeout: 60000").replace("PORT", &port.to_string()),
    )
    .unwrap();
    let run = || {
        ringway().args("-d -c p.yml -p pid -o log -s 0".split(' ')).current_dir(&folder).output()
    };
    succeeded(run());
    let id =
        rustix::process::Pid::from_raw(fs::read_to_string(path("pid")).unwrap().parse().unwrap())
            .unwrap();
    let (reply, second) = (Wire::to(port).ask("INCR n"), run().unwrap());
    fs::rename(path("log"), path("log.1")).unwrap();
    rustix::process::kill_process(id, rustix::process::Signal::HUP).unwrap();
    eventually(|| path("log").exists());
    rustix::process::kill_process(id, rustix::process::Signal::TERM).unwrap();
    eventually(|| !path("pid").exists());

    assert_eq!((&*reply, second.status.code()), (":1", Some(1)));
    assert_has(String::from_utf8_lossy(&second.stderr), &["cannot listen on"]);
    assert_has(fs::read_to_string(path("log.1")).unwrap(), &["listening on"]);
    assert_has(fs::read_to_string(path("log")).unwrap(), &["drained"]);
}

#[test]
fn a_mistake_in_the_file_is_named_by_its_line() {
    let file = tempfile::NamedTempFile::new().unwrap();
    let good = "p:\n  listen: 127.0.0.1:1\n  servers:\n    - 127.0.0.1:2:1\n";
    for (yaml, cause) in [
        (format!("{good}  timeout: 400ms"), ":5: this value must be a whole number"),
        (format!("{good}  server_connections: 0"), ":5: this value must be a whole number from 1"),
        (format!("{good}  redis_auth: hunter2"), ":5: `redis_auth` needs `redis: true`"),
        (format!("{good}  redis: true\n  redis_auth: #hunter2"), ":6: this key has no value"),
        (format!("{good}  redis: true\n  redis_auth: ''"), ":6: the password is empty"),
        (good.replace("127.0.0.1:1", "nowhere"), ":2: this is not an address"),
        (good.replace("  listen: 127.0.0.1:1\n", ""), ":1: the pool has no `listen`"),
        (good.to_owned() + &good.replace("p:", "q:"), "both listen on"),
        (String::new(), "no pool"),
    ] {
        fs::write(&file, yaml).unwrap();
        let output = ringway().args(["-t", "-c"]).arg(file.path()).output().unwrap();
        let message = String::from_utf8(output.stderr).unwrap();
        assert!(
            output.status.code() == Some(2)
                && message.contains(cause)
                && !message.contains("hunter2"),
            "{message}"
        );
    }
}
