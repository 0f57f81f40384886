use std::process::{Command, Stdio};

use crate::process::claim;
use crate::{Redis, eventually, free_port, tool};

/// A Redis Cluster of masters.
pub struct Cluster {
    pub nodes: Vec<Redis>,
}

impl Cluster {
    pub fn start(masters: usize) -> Self {
        let cluster = Self { nodes: (0..masters).map(|_| Self::lone_node()).collect() };
        let mut create = tool("redis-cli");
        create
            .args(["--cluster", "create"])
            .args(cluster.nodes.iter().map(Redis::address))
            .arg("--cluster-yes");
        assert!(create.stdout(Stdio::null()).status().unwrap().success());
        cluster.settle();
        cluster
    }

    pub fn lone_node() -> Redis {
        // Before 7.0, the bus is always 10,000 above the clients' port.
        let port = std::iter::repeat_with(|| free_port() - 10_000).find(|&port| claim(port));
        Redis::run(tool("redis-server"), port.unwrap(), &["--cluster-enabled", "yes"])
    }

    /// Adds a master that has no slots.
    pub fn grow(&mut self) {
        let node = Self::lone_node();
        self.nodes[0].ask::<()>(&format!("CLUSTER MEET 127.0.0.1 {}", node.port));
        self.nodes.push(node);
        self.settle();
    }

    /// Starts `redis-cli --cluster ACTION`, for the caller to add its options.
    pub fn cli(&self, action: &str) -> Command {
        let mut command = tool("redis-cli");
        command
            .args(["--cluster", action, &self.nodes[0].address(), "--cluster-yes"])
            .stdout(Stdio::null());
        command
    }

    fn settle(&self) {
        let is_settled = |node: &Redis| {
            let known: String = node.ask("CLUSTER NODES");
            node.ask::<String>("CLUSTER INFO").contains("cluster_state:ok")
                && known.matches("master").count() == self.nodes.len()
        };
        eventually(|| {
            self.nodes.iter().all(is_settled) && self.cli("check").status().unwrap().success()
        });
    }
}
