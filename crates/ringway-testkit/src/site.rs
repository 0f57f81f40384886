//! Four servers and their proxies, ready to be resharded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ringway::{Node, Topology};
use tempfile::TempDir;

use crate::{Etcd, Process, Traffic, four_servers, free_port};

/// Its nodes are `a` to `d`. A topology is named by its nodes, and is in a file of that name.
pub struct Site {
    pub protocol: &'static str,
    pub addresses: Vec<String>,
    pub proxies: Vec<Proxy>,
    pub servers: Vec<Process>,
    /// Without it, the one proxy has a state file.
    pub etcd: Option<Etcd>,
    binary: PathBuf,
    folder: TempDir,
}

pub struct Proxy {
    pub process: Process,
    pub port: u16,
    pub admin: u16,
}

impl Site {
    /// `binary` is the `ringway` command.
    pub fn new(binary: impl AsRef<Path>, protocol: &'static str) -> Self {
        let ((addresses, servers), folder) = (four_servers(protocol), tempfile::tempdir().unwrap());
        let binary = binary.as_ref().canonicalize().unwrap();
        Self { protocol, addresses, proxies: Vec::new(), servers, etcd: None, binary, folder }
    }

    pub fn topology(&self, nodes: &str) -> Topology {
        let all = ('a'..).zip(&self.addresses).filter(|(name, _)| nodes.contains(*name));
        let nodes = all.map(|(name, address)| Node::new(name).with_address(address));
        let builder =
            Topology::builder().option("protocol", self.protocol).option("hash_tag", "{}");
        builder.nodes(nodes).build().unwrap()
    }

    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    /// `arguments` are split at spaces. One such as `abc.toml` is written unless it exists.
    pub fn ringway(&self, arguments: &str) -> Command {
        let mut command = Command::new(&self.binary);
        command.current_dir(&self.folder);
        for argument in arguments.split_whitespace() {
            match argument.strip_suffix(".toml").map(|nodes| (nodes, self.path(argument))) {
                Some((nodes, path)) => {
                    if !path.exists() {
                        fs::write(&path, self.topology(nodes).to_string()).unwrap();
                    }
                    command.arg(path)
                }
                None => command.arg(argument),
            };
        }
        command
    }

    /// Starts a proxy, and returns before it has joined its pool.
    pub fn spawn_proxy(&mut self, arguments: &str) {
        let (port, admin) = (free_port(), free_port());
        let record =
            self.etcd_flags().unwrap_or(format!("--state {}", self.path("state").display()));
        let command =
            self.ringway(&format!("proxy {arguments} --listen {port} --admin {admin} {record}"));
        self.proxies.push(Proxy { process: Process::spawn(|_| command), port, admin });
    }

    pub fn add_proxy(&mut self, arguments: &str) {
        self.spawn_proxy(arguments);
        self.proxies.last_mut().unwrap().process.await_log("the admin port is");
    }

    pub fn reshard(&self, arguments: &str) -> Command {
        let record =
            self.etcd_flags().unwrap_or_else(|| format!("--admin {}", self.proxies[0].admin));
        self.ringway(&format!("reshard {arguments} {record}"))
    }

    /// Checked traffic, through all the proxies.
    pub fn traffic(&self, patience: Duration) -> Traffic {
        let ports: Vec<_> = self.proxies.iter().map(|proxy| proxy.port).collect();
        Traffic::start(self.protocol, &ports, patience)
    }

    fn etcd_flags(&self) -> Option<String> {
        self.etcd.as_ref().map(|etcd| format!("--etcd {} --pool carts", etcd.urls()))
    }
}
