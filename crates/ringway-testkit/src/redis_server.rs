use std::process::Command;

use crate::process::{installed, tool_of_version, version_after};
use crate::{Process, free_port, tool};

/// A Redis server that saves nothing. It also listens on a Unix socket.
pub struct Redis {
    pub process: Process,
    pub port: u16,
}

impl Redis {
    pub fn start() -> Self {
        Self::with(&[])
    }

    /// `arguments` are as for `redis-server`.
    pub fn with(arguments: &[&str]) -> Self {
        Self::run(tool("redis-server"), free_port(), arguments)
    }

    /// `version` is `redis-6`, `redis-8` or `valkey-9`, which only `scripts/test-versions` unpacks.
    pub fn of_version(version: &str, arguments: &[&str]) -> Self {
        Self::run(tool_of_version(version, "redis-server"), free_port(), arguments)
    }

    /// One that allows `DEBUG`. Before 7.0 all do, and none knows the setting.
    pub fn with_debug() -> Self {
        let account = tool("redis-server").arg("--version").output().unwrap().stdout;
        let has_setting = version_after(" v=", &String::from_utf8_lossy(&account)) >= (7, 0, 0);
        Self::with(if has_setting { &["--enable-debug-command", "yes"] } else { &[] })
    }

    /// One with RediSearch 1.2, whose indexes are keys of the module's own types.
    pub fn with_search() -> Self {
        let module = installed("usr/lib/redis/modules/redisearch.so");
        assert!(module.exists(), "there is no {module:?}; scripts/test unpacks it");
        Self::with(&["--loadmodule", module.to_str().unwrap()])
    }

    pub(crate) fn run(mut command: Command, port: u16, arguments: &[&str]) -> Self {
        let process = Process::start(port, |folder| {
            command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
            command.arg("--unixsocket").arg(folder.join("socket")).args(arguments);
            command
        });
        Self { process, port }
    }

    /// Kills the server, and starts an empty one in its place.
    pub fn restart(&mut self) {
        self.process.restart(self.port);
    }

    pub fn address(&self) -> String {
        format!("127.0.0.1:{}", self.port)
    }

    pub fn socket(&self) -> String {
        self.process.path("socket").display().to_string()
    }

    pub fn connect(&self) -> redis::Connection {
        redis::Client::open(("127.0.0.1", self.port)).unwrap().get_connection().unwrap()
    }

    /// The Redis that it is, or answers as: every Valkey says 7.2.4.
    pub fn version(&self) -> (u32, u32, u32) {
        version_after("redis_version:", &self.ask::<String>("INFO server"))
    }

    pub fn is_valkey(&self) -> bool {
        self.ask::<String>("INFO server").contains("valkey_version:")
    }

    /// Whether it knows a command, such as `HEXPIRE`.
    pub fn has(&self, command: &str) -> bool {
        self.ask::<Vec<redis::Value>>(&format!("COMMAND INFO {command}")) != [redis::Value::Nil]
    }

    /// Runs one command, whose words are split at spaces.
    #[track_caller]
    pub fn ask<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()).unwrap()
    }
}
