//! Other systems' files, read as topologies.
//!
//! Such files hold passwords, so no message repeats text that is not known to be something else.

mod cluster_nodes;
mod haproxy;
mod haproxy_syntax;
mod nginx;
mod nginx_syntax;
pub mod twemproxy;

use std::path::Path;

use ringway::{Node, Topology};

pub struct Imported {
    pub topology: Topology,
    /// What the file says that the topology does not.
    pub notes: Vec<String>,
    /// Where the system may send keys elsewhere than the topology does.
    pub warnings: Vec<String>,
}

pub struct Fault {
    pub line: Option<usize>,
    pub message: String,
}

type Importer = fn(text: &str, pool: Option<&str>) -> Result<Imported, Fault>;

/// Returns the reader for a file, unless it is to be taken for a topology.
pub fn importer(path: &Path, text: &str) -> Option<Importer> {
    let lines =
        || text.lines().map(str::trim).filter(|line| !line.is_empty() && !line.starts_with('#'));
    if lines().any(|line| line.starts_with("[[nodes]]")) {
        None
    } else if lines().any(cluster_nodes::is_node_line) {
        Some(cluster_nodes::read)
    } else if lines().any(|line| line.starts_with("servers:")) {
        Some(twemproxy::read)
    } else if lines().any(haproxy::starts_a_pool) {
        Some(haproxy::read)
    } else if lines().any(|line| {
        line.split([' ', '\t', '{', '}', ';']).any(|word| word == "upstream")
            && !line.starts_with("nodes")
    }) {
        Some(nginx::read)
    } else {
        match path.extension()?.to_str()? {
            "yml" | "yaml" => Some(twemproxy::read),
            "conf" => Some(nginx::read),
            _ => None,
        }
    }
}

/// The readers take one kind of line end.
pub fn with_line_feeds(text: &str) -> String {
    text.replace("\r\n", "\n").replace('\r', "\n")
}

impl Fault {
    fn at(line: usize, message: impl Into<String>) -> Self {
        Self { line: Some(line), message: message.into() }
    }

    fn anywhere(message: impl Into<String>) -> Self {
        Self { line: None, message: message.into() }
    }
}

/// Picks the pool that `--pool` names, or the only one.
fn choose<T>(pools: Vec<(String, T)>, wanted: Option<&str>) -> Result<T, Fault> {
    let names: Vec<_> = pools.iter().map(|(name, _)| name.escape_debug().to_string()).collect();
    let names = names.join(", ");
    let mut chosen =
        pools.into_iter().filter(|(name, _)| wanted.is_none_or(|wanted| wanted == name));
    let message = match (chosen.next(), chosen.next(), wanted) {
        (Some((_, pool)), None, _) => return Ok(pool),
        (None, _, _) if names.is_empty() => "there is no pool in the file".to_owned(),
        (None, _, _) => format!("no pool has that name; give --pool one of: {names}"),
        (_, _, None) => format!("there are several pools; choose one with --pool: {names}"),
        (_, _, Some(name)) => {
            format!("two pools are named {name:?}; copy one to a file of its own")
        }
    };
    Err(Fault::anywhere(message))
}

/// Adds the nodes one by one, so that a refusal has its line.
fn with_nodes(
    mut topology: Topology,
    nodes: impl IntoIterator<Item = (usize, Node)>,
) -> Result<Topology, Fault> {
    for (line, node) in nodes {
        topology.add_node(node).map_err(|error| Fault::at(line, error.message()))?;
    }
    Ok(topology)
}

fn whole_weight(text: &str, line: usize) -> Result<f64, Fault> {
    let weight = text.parse().ok().filter(|&weight: &u32| weight > 0);
    weight
        .map(f64::from)
        .ok_or_else(|| Fault::at(line, "a server's weight must be a whole number from 1 up"))
}
