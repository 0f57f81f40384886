use std::path::{Path, PathBuf};

use ringway::{Placement, Scheme, Topology};
use toml_edit::{DocumentMut, Value, value};

use crate::failure::{Failure, Result};
use crate::figures::live_nodes;
use crate::{import, output, variants};

/// How every command opens its topologies.
#[derive(clap::Args)]
pub struct Opener {
    /// The pool, upstream or backend to use, if the file is twemproxy's, nginx's or HAProxy's and has several
    #[arg(long, value_name = "NAME")]
    pub pool: Option<String>,
}

/// A topology, and the TOML that it was read from or imported as.
pub struct TopologyFile {
    pub path: PathBuf,
    pub text: String,
    pub topology: Topology,
    /// For another system's file, what it says that the topology does not.
    pub import_notes: Option<Vec<String>>,
    /// They have been printed.
    pub import_warnings: Vec<String>,
}

impl Opener {
    pub fn open(&self, path: &Path) -> Result<TopologyFile> {
        self.parse(path, super::read_text(path)?)
    }

    /// Opens a file for the sake of its nodes. If its scheme cannot serve them, they come under
    /// one that can, together with the refusal.
    pub fn open_nodes(&self, path: &Path) -> Result<(TopologyFile, Option<Failure>)> {
        let text = super::read_text(path)?;
        let (file, refusal) = match self.parse(path, text.clone()) {
            Ok(file) => (file, None),
            Err(refusal) => match under_another_scheme(&text) {
                Some(topology) => {
                    (TopologyFile::own(path.to_owned(), text, topology), Some(refusal))
                }
                None => return Err(refusal),
            },
        };
        file.require_live_nodes()?;
        Ok((file, refusal))
    }

    fn parse(&self, path: &Path, text: String) -> Result<TopologyFile> {
        let path = path.to_owned();
        let lines = import::with_line_feeds(&text);
        let Some(read) = import::importer(&path, &lines) else {
            let topology = text.parse().map_err(|error| refused(&path, &error))?;
            return Ok(TopologyFile::own(path, text, topology));
        };
        let imported = read(&lines, self.pool.as_deref())
            .map_err(|fault| Failure::in_file(&path, fault.line, fault.message))?;
        let (text, topology) = (imported.topology.to_string(), imported.topology);
        imported.warnings.iter().for_each(output::warn);
        let (import_notes, import_warnings) = (Some(imported.notes), imported.warnings);
        Ok(TopologyFile { path, text, topology, import_notes, import_warnings })
    }
}

impl TopologyFile {
    fn own(path: PathBuf, text: String, topology: Topology) -> Self {
        Self { path, text, topology, import_notes: None, import_warnings: Vec::new() }
    }

    /// Builds the placement, which then has an owner for every key.
    pub fn place(&self) -> Result<Placement> {
        let placement =
            Placement::new(&self.topology).map_err(|error| refused(&self.path, &error))?;
        if !placement.owns_every_key() {
            self.require_live_nodes()?;
        }
        Ok(placement)
    }

    fn require_live_nodes(&self) -> Result {
        let message = match self.topology.nodes() {
            _ if live_nodes(&self.topology).next().is_some() => return Ok(()),
            [] => "there are no nodes, so no key has an owner; add a [[nodes]] table with a name",
            _ if !self.topology.groups().is_empty() => {
                "every node is drained (weight 0), so spread keys have no owner; give one a weight"
            }
            _ => "every node is drained (weight 0), so no key has an owner; give one a weight",
        };
        Err(Failure::in_file(&self.path, None, message))
    }
}

/// Returns `None` unless the file is sound apart from how its nodes suit its scheme.
fn under_another_scheme(text: &str) -> Option<Topology> {
    let mut document: DocumentMut = text.parse().ok()?;
    let nodes = document.remove("nodes")?;
    // A group may be pinned to a node, so the two are set aside together.
    let groups = document.remove("groups");
    let without_nodes: Topology = document.to_string().parse().ok()?;
    // One takes any weights, and the other listed slots.
    [Scheme::RENDEZVOUS, Scheme::REDIS_CLUSTER].into_iter().find_map(|scheme| {
        let mut document: DocumentMut = variants::settings_under(&without_nodes, scheme, true)
            .build()
            .ok()?
            .to_string()
            .parse()
            .ok()?;
        document["nodes"] = nodes.clone();
        document.extend(groups.clone().map(|groups| ("groups", groups)));
        document["spread"] = value(without_nodes.spread().iter().collect::<Value>());
        document.to_string().parse().ok()
    })
}

fn refused(path: &Path, error: &ringway::Error) -> Failure {
    Failure::in_file(path, error.line(), error.message())
}
