//! What is asked of the servers: their traffic, and a sample of their keys.

mod sample;
mod watch;

use std::fmt;
use std::time::Duration;

use ringway::Topology;
use ringway_backend::{Access, Monitor, Server};
pub use sample::Sample;
pub(crate) use sample::Sampled;

use crate::Traffic;

const TIMEOUT: Duration = Duration::from_secs(10);
const CLIENT_NAME: &str = "ringway-advise";

/// The servers of the nodes that hold keys.
pub struct Nodes {
    hosts: Vec<Host>,
    key_prefix: Vec<u8>,
}

struct Host {
    name: String,
    server: Server,
}

#[derive(Debug)]
pub enum Error {
    /// The topology could never work.
    Invalid(String),
    /// A node failed. The text names it.
    Node(String),
    /// It lacks `MONITOR`, or the user may not run that.
    MonitorDenied(String),
    MonitorDropped(String),
    /// It prints more than can be read, and holds the rest in its own memory.
    MonitorBehind(String),
    Interrupted,
}

impl Nodes {
    /// Connects to nothing yet.
    pub fn of(topology: &Topology) -> Result<Self, Error> {
        let access =
            Access::read(topology, TIMEOUT).map_err(|it| Error::Invalid(it.to_string()))?;
        let hosts = topology.nodes().iter().filter(|it| topology.holds_keys(it)).map(|node| {
            let name = node.name().to_owned();
            match node.location() {
                Some(address) => Ok(Host { name, server: Server::new(address, &access) }),
                None => Err(Error::Invalid(format!("node {name:?} has no address; add one"))),
            }
        });
        let key_prefix = topology.option("key_prefix").unwrap_or_default().into();
        Ok(Self { hosts: hosts.collect::<Result<_, _>>()?, key_prefix })
    }

    /// Has the nodes say which words of their commands are keys.
    pub fn describe_commands(&self, traffic: &mut Traffic) -> Result<(), Error> {
        for host in &self.hosts {
            let commands =
                Monitor::connect(&host.server, CLIENT_NAME).and_then(|mut it| it.commands());
            commands.map_err(|error| host.blame(error))?.inspect(|reply| traffic.learn(reply));
        }
        Ok(())
    }
}

impl Host {
    fn blame(&self, error: ringway_backend::Error) -> Error {
        match error {
            ringway_backend::Error::Invalid(_) => Error::Invalid(format!("{self} {error}")),
            ringway_backend::Error::TimedOut => Error::Node(format!(
                "{self} did not answer in {} s; check that it is up",
                TIMEOUT.as_secs()
            )),
            _ => Error::Node(format!("{self} {error}")),
        }
    }
}

impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "node {:?} at {}", self.name, self.server.address())
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Invalid(message) | Self::Node(message) => f.write_str(message),
            Self::MonitorDenied(node) => {
                write!(f, "{node} refuses MONITOR, which is renamed or not allowed to this user")
            }
            Self::MonitorDropped(node) => write!(f, "{node} closed the MONITOR connection"),
            Self::MonitorBehind(node) => write!(
                f,
                "{node} prints commands faster than they can be read, and the backlog uses up its \
                 memory, so MONITOR was ended"
            ),
            Self::Interrupted => f.write_str("interrupted"),
        }
    }
}
