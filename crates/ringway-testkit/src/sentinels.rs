//! Primaries with their replicas, and the Sentinels that watch them.

use std::fs;
use std::time::Duration;

use ringway::{Node, Topology, TopologyBuilder};

use crate::{Process, Redis, eventually, free_port, tool};

/// One node: a primary and its replicas, in the order in which they were started.
pub struct Replicated(pub Vec<Redis>);

/// Three Sentinels, which know their nodes as `a`, `b` and so on.
pub struct Sentinels {
    pub sentinels: Vec<Redis>,
    pub nodes: Vec<Replicated>,
}

impl Replicated {
    /// Returns once the replicas get the primary's writes.
    pub fn start(replicas: usize) -> Self {
        let common = ["--repl-diskless-sync-delay", "0"];
        let mut servers = vec![Redis::with(&common)];
        let port = servers[0].port.to_string();
        servers.extend(
            (0..replicas).map(|_| {
                Redis::with(&[&common[..], &["--replicaof", "127.0.0.1", &port]].concat())
            }),
        );
        let node = Self(servers);
        node.await_replicas(0);
        node
    }

    /// Waits until all the others have what the server at this place has.
    pub fn await_replicas(&self, primary: usize) {
        // While the primary has streamed nothing, `WAIT` counts a replica that has yet to load its snapshot.
        for replica in (0..self.0.len()).filter(|&it| it != primary).map(|it| &self.0[it]) {
            eventually(|| {
                replica.ask::<String>("INFO replication").contains("master_link_status:up")
            });
        }
        let (mut connection, count) = (self.0[primary].connect(), self.0.len() - 1);
        let mut wait = redis::pipe();
        wait.cmd("PUBLISH").arg(&["__ringway__:test", ""]).ignore().cmd("WAIT").arg(count).arg(100);
        eventually(|| wait.query::<(usize,)>(&mut connection).unwrap().0 == count);
    }

    /// Makes the server at `new` the primary, and then that at `old` its replica.
    pub fn swap_roles(&self, old: usize, new: usize) {
        self.0[new].ask::<()>("REPLICAOF NO ONE");
        self.0[old].ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", self.0[new].port));
    }
}

impl Sentinels {
    /// Each node has one replica.
    pub fn start(nodes: usize, down_after: Duration) -> Self {
        Self::over(Vec::from_iter((0..nodes).map(|_| Replicated::start(1))), down_after)
    }

    /// Returns once every Sentinel knows the others, and could promote every replica.
    pub fn over(nodes: Vec<Replicated>, down_after: Duration) -> Self {
        let monitor = |(name, node): (char, &Replicated)| {
            format!(
                "sentinel monitor {name} 127.0.0.1 {} 2\nsentinel down-after-milliseconds {name} {}\nsentinel failover-timeout {name} 3000\n",
                node.0[0].port,
                down_after.as_millis()
            )
        };
        let settings: String = ('a'..).zip(&nodes).map(monitor).collect();
        let all = Self { sentinels: (0..3).map(|_| Self::one(&settings)).collect(), nodes };
        for (sentinel, node) in
            all.sentinels.iter().flat_map(|it| (0..all.nodes.len()).map(move |node| (it, node)))
        {
            let replicas = (all.nodes[node].0.len() - 1).to_string();
            eventually(|| {
                Self::field(sentinel, node, "num-other-sentinels") == "2"
                    && Self::field(sentinel, node, "num-slaves") == replicas
            });
        }
        all
    }

    /// A Sentinel by itself. `settings` are lines of its file.
    pub fn one(settings: &str) -> Redis {
        let port = free_port();
        let process = Process::start(port, |folder| {
            let file = folder.join("sentinel.conf");
            fs::write(&file, format!("bind 127.0.0.1\nport {port}\n{settings}")).unwrap();
            // Debian's `redis-sentinel` is a link to this, under another name.
            let mut command = tool("redis-server");
            command.arg(file).arg("--sentinel");
            command
        });
        Redis { process, port }
    }

    pub fn addresses(&self) -> String {
        Vec::from_iter(self.sentinels.iter().map(Redis::address)).join(",")
    }

    /// Starts a topology of these nodes, such as `ab`.
    pub fn pool(&self, nodes: &str) -> TopologyBuilder {
        let builder = Topology::builder().option("protocol", "redis").option("hash_tag", "{}");
        builder
            .option("sentinels", self.addresses())
            .nodes(nodes.chars().map(|it| Node::new(it).with_sentinel_name(it)))
    }

    /// The place of a node's primary among its servers, by the first Sentinel.
    pub fn primary_of(&self, node: usize) -> usize {
        let (_, port): (String, u16) =
            self.sentinels[0].ask(&format!("SENTINEL GET-MASTER-ADDR-BY-NAME {}", name_of(node)));
        self.nodes[node].0.iter().position(|it| it.port == port).unwrap()
    }

    pub fn primary(&self, node: usize) -> &Redis {
        &self.nodes[node].0[self.primary_of(node)]
    }

    /// Has the first Sentinel promote a replica, with no care for the old primary, and waits until it has.
    pub fn fail_over(&self, node: usize) {
        let (before, mut connection) = (self.primary_of(node), self.sentinels[0].connect());
        eventually(|| {
            redis::cmd("SENTINEL").arg("FAILOVER").arg(name_of(node)).exec(&mut connection).is_ok()
        });
        eventually(|| self.primary_of(node) != before);
    }

    /// Kills a node's primary, and returns its place.
    pub fn kill_primary(&mut self, node: usize) -> usize {
        let place = self.primary_of(node);
        self.nodes[node].0[place].process.kill();
        place
    }

    fn field(sentinel: &Redis, node: usize, name: &str) -> String {
        let fields: std::collections::HashMap<String, String> =
            sentinel.ask(&format!("SENTINEL MASTER {}", name_of(node)));
        fields[name].clone()
    }
}

fn name_of(node: usize) -> String {
    char::from(b'a' + node as u8).to_string()
}
