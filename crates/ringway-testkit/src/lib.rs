//! Starts real servers on loopback, for tests and benchmarks. Each ends when it is dropped.

mod big_keys;
mod cluster;
mod delay;
mod etcd;
mod forwarder;
mod http;
mod memcached;
mod process;
mod redis_server;
mod relay;
mod sentinels;
mod site;
mod traffic;

pub use big_keys::{TYPES, build_key, describe_key};
pub use cluster::Cluster;
pub use delay::DelayRelay;
pub use etcd::Etcd;
pub use forwarder::Forwarder;
pub use http::http_get;
pub use memcached::Memcached;
pub use process::{Process, eventually, free_port, tool};
pub use redis_server::Redis;
pub use relay::Relay;
use ringway::{Node, Topology, TopologyBuilder};
pub use sentinels::{Replicated, Sentinels};
pub use site::Site;
pub use traffic::{Tally, Traffic};

/// Starts a topology of nodes named `a`, `b` and so on, at these addresses.
pub fn pool(protocol: &str, addresses: impl IntoIterator<Item = String>) -> TopologyBuilder {
    let nodes = ('a'..).zip(addresses).map(|(name, address)| Node::new(name).with_address(address));
    Topology::builder().option("protocol", protocol).nodes(nodes)
}

/// Starts four servers of one protocol, and returns their addresses with them.
pub fn four_servers(protocol: &str) -> (Vec<String>, Vec<Process>) {
    let start = |_| start_server(protocol, &[]);
    (0..4).map(start).map(|(port, process)| (format!("127.0.0.1:{port}"), process)).unzip()
}

/// Returns the server's port with it.
fn start_server(protocol: &str, arguments: &[&str]) -> (u16, Process) {
    if protocol == "redis" {
        let server = Redis::with(arguments);
        return (server.port, server.process);
    }
    // A ceiling, which it takes only as it needs. A later `-m` replaces it.
    let server = Memcached::with(&[&["-m", "2048"], arguments].concat());
    (server.port, server.process)
}
