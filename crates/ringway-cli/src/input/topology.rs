use std::path::{Path, PathBuf};

use ringway::{Placement, Topology};

use crate::failure::{Failure, Result};
use crate::figures::live_nodes;

/// A topology, and the text that it was read from.
#[derive(Clone)]
pub struct TopologyFile {
    pub path: PathBuf,
    pub text: String,
    pub topology: Topology,
}

impl TopologyFile {
    pub fn read(path: &Path) -> Result<Self> {
        let text = super::read_text(path)?;
        let topology = text.parse().map_err(|error| refused(path, &error))?;
        Ok(Self { path: path.to_owned(), text, topology })
    }

    /// Reads a file for the sake of its nodes. If its scheme cannot serve them, they come under
    /// one that takes any weights, together with the refusal.
    pub fn read_nodes(path: &Path) -> Result<(Self, Option<Failure>)> {
        let text = super::read_text(path)?;
        let (topology, refusal) = match text.parse::<Topology>() {
            Ok(topology) => (topology, None),
            Err(error) => match under_any_weights(&text) {
                Some(topology) => (topology, Some(refused(path, &error))),
                None => return Err(refused(path, &error)),
            },
        };
        Ok((Self { path: path.to_owned(), text, topology }, refusal))
    }

    pub fn require_live_nodes(&self) -> Result {
        let message = match self.topology.nodes() {
            _ if live_nodes(&self.topology).next().is_some() => return Ok(()),
            [] => "there are no nodes, so no key has an owner; add a [[nodes]] table with a name",
            _ => "every node is drained (weight 0), so no key has an owner; give one a weight",
        };
        Err(Failure::in_file(&self.path, None, message))
    }

    /// Builds the placement, which then has an owner for every key.
    pub fn place(&self) -> Result<Placement> {
        self.require_live_nodes()?;
        Placement::new(&self.topology).map_err(|error| refused(&self.path, &error))
    }
}

/// Returns `None` unless the file is sound apart from how its nodes suit its scheme.
fn under_any_weights(text: &str) -> Option<Topology> {
    let mut document: toml_edit::DocumentMut = text.parse().ok()?;
    let nodes = document.remove("nodes")?;
    let without_nodes: Topology = document.to_string().parse().ok()?;
    let mut document: toml_edit::DocumentMut = "scheme = 'rendezvous'".parse().ok()?;
    if let Some(tag) = without_nodes.option("hash_tag") {
        document["hash_tag"] = toml_edit::value(tag);
    }
    document["nodes"] = nodes;
    document.to_string().parse().ok()
}

fn refused(path: &Path, error: &ringway::Error) -> Failure {
    Failure::in_file(path, error.line(), error.message())
}
