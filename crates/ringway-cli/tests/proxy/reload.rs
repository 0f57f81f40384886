//! A reload of several pools is applied whole, or not at all.

use std::fs;
use std::net::{TcpListener, TcpStream};
use std::process::Command;

use ringway_testkit::{Process, Redis, free_port};
use serde_json::Value;

use crate::support::*;

struct Running {
    process: Process,
    admin: u16,
}

fn pool(name: &str, port: u16, db: u32, server: &Redis) -> String {
    let server = server.address();
    format!(
        "{name}:\n  listen: 127.0.0.1:{port}\n  redis: true\n  redis_db: {db}\n  servers:\n    - {server}:1\n"
    )
}

impl Running {
    fn start(yaml: &str, flags: &str) -> Self {
        let (admin, mut command) = (free_port(), Command::new(BINARY));
        let arguments = format!("proxy -c pools.yml -s 0 --threads 1 --admin {admin} {flags}");
        command.args(arguments.split_whitespace());
        let process = Process::start(admin, |folder| {
            fs::write(folder.join("pools.yml"), yaml).unwrap();
            command
        });
        process.await_log("the admin port is");
        Self { process, admin }
    }

    #[track_caller]
    fn reload(&self, pools: &[&str], outcome: &str) {
        fs::write(self.process.path("pools.yml"), pools.concat()).unwrap();
        self.process.signal("HUP");
        self.process.await_log(outcome);
    }

    /// Each pool's name and address.
    fn pools(&self) -> Vec<[Value; 2]> {
        let status: Value = serde_json::from_str(&http_get(self.admin, "/status", "").1).unwrap();
        let pools = status["pools"].as_array().unwrap().iter();
        pools.map(|pool| ["name", "listen"].map(|field| pool[field].clone())).collect()
    }
}

/// A reload moves `p`'s listener, adds `q`, and ends with `wrong`. Then one ends with `right`.
fn assert_all_or_nothing(server: &Redis, flags: &str, [first, wrong, right]: [&str; 3]) {
    let [old, new, added] = [(); 3].map(|()| free_port());
    let proxy = Running::start(&(pool("p", old, 0, server) + first), flags);
    let (before, changes) =
        (proxy.pools(), pool("p", new, 0, server) + &pool("q", added, 1, server));

    proxy.reload(&[&changes, wrong], "not reloaded");
    assert_eq!(proxy.pools(), before);
    assert_eq!(Wire::to(old).ask("SET k v"), "+OK");
    for port in [new, added] {
        assert!(TcpStream::connect(("127.0.0.1", port)).is_err());
    }

    proxy.reload(&[&changes, right], "reloaded the settings");
    assert_eq!(proxy.pools().len(), 3);
    assert_eq!([new, added].map(|port| Wire::to(port).ask("GET k")), ["$1 v", "$-1"]);
}

#[test]
fn a_later_pool_that_would_lose_its_keys_stops_the_whole_reload() {
    let (server, port) = (Redis::start(), free_port());
    let [right, wrong] = [2, 3].map(|db| pool("r", port, db, &server));
    assert_all_or_nothing(&server, "", [&right, &wrong, &right]);
}

#[test]
fn a_later_pool_whose_port_is_taken_stops_the_whole_reload() {
    let (server, taken) = (Redis::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let [wrong, right] =
        [taken.local_addr().unwrap().port(), free_port()].map(|port| pool("r", port, 2, &server));
    assert_all_or_nothing(&server, "", ["", &wrong, &right]);
}

#[test]
fn a_second_new_pool_that_cannot_join_its_record_stops_the_whole_reload() {
    let (server, port, folder) = (Redis::start(), free_port(), tempfile::tempdir().unwrap());
    let flags = format!("--state {}", folder.path().join("state").display());
    let [right, wrong] = [2, 3].map(|db| pool("r", port, db, &server));
    // It leaves a record of `r`, with which `wrong` disagrees.
    let mut earlier = Running::start(&(pool("p", free_port(), 0, &server) + &right), &flags);
    earlier.process.signal("TERM");
    assert!(earlier.process.wait().success());
    assert_all_or_nothing(&server, &flags, ["", &wrong, &right]);
}
