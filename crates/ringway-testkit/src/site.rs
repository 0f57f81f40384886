//! Servers and their proxies, ready to be resharded.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::Duration;

use ringway::{Node, Topology};
use tempfile::TempDir;

use crate::{DelayRelay, Etcd, Process, Traffic, free_port, start_server};

const NAMES: &str = "abcdefghijklmnopqrstuvwxyz";

/// Its nodes are `a`, `b` and so on. A topology is named by its nodes, and is in a file of that name.
pub struct Site {
    pub protocol: &'static str,
    /// Where topologies say that the servers are.
    pub addresses: Vec<String>,
    /// Each server's own port, past any relay.
    pub ports: Vec<u16>,
    pub proxies: Vec<Proxy>,
    pub servers: Vec<Process>,
    /// Without it, the one proxy has a state file.
    pub etcd: Option<Etcd>,
    options: Vec<(&'static str, String)>,
    relays: Vec<DelayRelay>,
    binary: PathBuf,
    folder: TempDir,
}

pub struct Proxy {
    pub process: Process,
    pub port: u16,
    pub admin: u16,
}

impl Site {
    /// Starts four servers. `binary` is the `ringway` command.
    pub fn new(binary: impl AsRef<Path>, protocol: &'static str) -> Self {
        Self::with(binary, protocol, &[&[][..]; 4])
    }

    /// Starts one server for each list of arguments, up to 26.
    pub fn with(binary: impl AsRef<Path>, protocol: &'static str, servers: &[&[&str]]) -> Self {
        assert!(servers.len() <= NAMES.len(), "each node is named by a letter");
        let (ports, servers): (Vec<_>, _) =
            servers.iter().map(|arguments| start_server(protocol, arguments)).unzip();
        Self {
            protocol,
            addresses: ports.iter().map(on_loopback).collect(),
            ports,
            proxies: Vec::new(),
            servers,
            etcd: None,
            options: Vec::new(),
            relays: Vec::new(),
            binary: binary.as_ref().canonicalize().unwrap(),
            folder: tempfile::tempdir().unwrap(),
        }
    }

    /// Puts every server this far from the proxies and commands that are started afterwards.
    pub fn distant(mut self, round_trip: Duration) -> Self {
        for address in &mut self.addresses {
            let relay = DelayRelay::to(address.clone(), round_trip);
            *address = relay.address();
            self.relays.push(relay);
        }
        self
    }

    /// Gives every topology this option, such as `databases`.
    pub fn option(mut self, key: &'static str, value: impl ToString) -> Self {
        self.options.push((key, value.to_string()));
        self
    }

    /// The name of the topology of the first `count` nodes, such as `abc`.
    pub fn first_nodes(count: usize) -> &'static str {
        &NAMES[..count]
    }

    /// Later proxies and commands are run by this other build.
    pub fn use_binary(&mut self, binary: impl AsRef<Path>) {
        self.binary = binary.as_ref().canonicalize().unwrap();
    }

    pub fn topology(&self, nodes: &str) -> Topology {
        self.topology_at(nodes, self.addresses.iter().cloned())
    }

    /// The same owners, reached past any relay.
    pub fn direct_topology(&self, nodes: &str) -> Topology {
        self.topology_at(nodes, self.ports.iter().map(on_loopback))
    }

    fn topology_at(&self, nodes: &str, addresses: impl Iterator<Item = String>) -> Topology {
        let all = NAMES.chars().zip(addresses).filter(|(name, _)| nodes.contains(*name));
        let nodes = all.map(|(name, address)| Node::new(name).with_address(address));
        let builder =
            Topology::builder().option("protocol", self.protocol).option("hash_tag", "{}");
        let builder = self.options.iter().fold(builder, |it, (key, value)| it.option(key, value));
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
        self.proxies.push(self.proxy_on(free_port(), free_port(), arguments));
    }

    /// Kills a proxy, and starts another on its ports and its record.
    pub fn replace_proxy(&mut self, at: usize, arguments: &str) {
        self.proxies[at].process.kill();
        self.proxies[at] = self.proxy_on(self.proxies[at].port, self.proxies[at].admin, arguments);
        self.proxies[at].process.await_log("the admin port is");
    }

    fn proxy_on(&self, port: u16, admin: u16, arguments: &str) -> Proxy {
        let record =
            self.etcd_flags().unwrap_or(format!("--state {}", self.path("state").display()));
        let command =
            self.ringway(&format!("proxy {arguments} --listen {port} --admin {admin} {record}"));
        Proxy { process: Process::spawn(|_| command), port, admin }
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

fn on_loopback(port: &u16) -> String {
    format!("127.0.0.1:{port}")
}
