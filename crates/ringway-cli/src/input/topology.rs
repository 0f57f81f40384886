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

    /// Builds the placement, which then has an owner for every key.
    pub fn place(&self) -> Result<Placement> {
        if live_nodes(&self.topology).next().is_none() {
            let message = if self.topology.nodes().is_empty() {
                "there are no nodes, so no key has an owner; add a [[nodes]] table with a name"
            } else {
                "every node is drained (weight 0), so no key has an owner; give one a weight"
            };
            return Err(Failure::in_file(&self.path, None, message));
        }
        Placement::new(&self.topology).map_err(|error| refused(&self.path, &error))
    }
}

fn refused(path: &Path, error: &ringway::Error) -> Failure {
    Failure::in_file(path, error.line(), error.message())
}
