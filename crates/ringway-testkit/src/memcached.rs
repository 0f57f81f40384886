use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::process::Command;

use crate::process::{tool_of_version, version_after};
use crate::{Process, free_port, tool};

pub struct Memcached {
    pub process: Process,
    pub port: u16,
}

impl Memcached {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// `arguments` are as for `memcached`.
    pub fn with(arguments: &[&str]) -> Self {
        Self::run(tool("memcached"), arguments)
    }

    /// `version` is `debian-unstable`, which only `scripts/test-versions` unpacks.
    pub fn of_version(version: &str, arguments: &[&str]) -> Self {
        Self::run(tool_of_version(version, "memcached"), arguments)
    }

    fn run(mut command: Command, arguments: &[&str]) -> Self {
        let port = free_port();
        let process = Process::start(port, |_| {
            // The user matters only to root, which must name one.
            command
                .args(["-l", "127.0.0.1", "-p", &port.to_string(), "-U", "0", "-u", "nobody"])
                .args(arguments);
            command
        });
        Self { process, port }
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    /// Sends lines, and returns those of the replies, each ended by `\n`.
    pub fn ask(&self, lines: &str) -> String {
        let mut stream = TcpStream::connect(self.address()).unwrap();
        stream.write_all(format!("{lines}\nmn\n").replace('\n', "\r\n").as_bytes()).unwrap();
        let replies = BufReader::new(stream).lines().map(Result::unwrap);
        replies.take_while(|line| line != "MN").map(|line| line + "\n").collect()
    }

    pub fn version(&self) -> (u32, u32, u32) {
        version_after("VERSION ", &self.ask("version"))
    }

    pub fn stat(&self, name: &str) -> u64 {
        let prefix = format!("STAT {name} ");
        self.ask("stats").lines().find_map(|line| line.strip_prefix(&prefix)?.parse().ok()).unwrap()
    }
}
