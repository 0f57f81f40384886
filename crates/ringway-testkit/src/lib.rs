//! Starts real servers on loopback, for tests and benchmarks. Each ends when it is dropped.

mod cluster;
mod etcd;
mod http;
mod memcached;
mod process;
mod redis_server;
mod relay;
mod site;
mod traffic;

pub use cluster::Cluster;
pub use etcd::Etcd;
pub use http::http_get;
pub use memcached::Memcached;
pub use process::{Process, eventually, free_port, tool};
pub use redis_server::Redis;
pub use relay::Relay;
use ringway::{Node, Topology, TopologyBuilder};
pub use site::Site;
pub use traffic::{Tally, Traffic};

/// Starts a topology of nodes named `a`, `b` and so on, at these addresses.
pub fn pool(protocol: &str, addresses: impl IntoIterator<Item = String>) -> TopologyBuilder {
    let nodes = ('a'..).zip(addresses).map(|(name, address)| Node::new(name).with_address(address));
    Topology::builder().option("protocol", protocol).nodes(nodes)
}

/// Starts four servers of one protocol, and returns their addresses with them.
pub fn four_servers(protocol: &str) -> (Vec<String>, Vec<Process>) {
    let start = |_| {
        if protocol == "redis" {
            let server = Redis::start();
            return (server.address(), server.process);
        }
        // A ceiling, which it takes only as it needs.
        let server = Memcached::with(&["-m", "2048"]);
        (server.address(), server.process)
    };
    (0..4).map(start).unzip()
}
