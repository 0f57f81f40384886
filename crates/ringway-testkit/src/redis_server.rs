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
        let port = free_port();
        let process = Process::start(port, |folder| {
            let mut command = tool("redis-server");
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

    /// Runs one command, whose words are split at spaces.
    #[track_caller]
    pub fn ask<T: redis::FromRedisValue>(&self, command: &str) -> T {
        let words: Vec<_> = command.split(' ').collect();
        redis::cmd(words[0]).arg(&words[1..]).query(&mut self.connect()).unwrap()
    }
}
