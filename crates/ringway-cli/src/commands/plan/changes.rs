//! Changes to the nodes, as given on the command line.

use ringway::{Node, Topology};

use crate::variants::without_groups;

#[derive(clap::Args)]
pub struct Changes {
    /// Add a node of weight 1
    #[arg(long, value_name = "NAME[=ADDRESS]")]
    add: Vec<String>,
    /// Remove a node
    #[arg(long, value_name = "NAME")]
    remove: Vec<String>,
    /// Set a node's weight; 0 drains it
    #[arg(long, value_name = "NAME=W", value_parser = parse_weight)]
    weight: Vec<(String, f64)>,
}

impl Changes {
    pub fn is_empty(&self) -> bool {
        self.add.is_empty() && self.remove.is_empty() && self.weight.is_empty()
    }

    pub fn applied_to(&self, base: &Topology) -> Result<Topology, String> {
        // Pins are checked at the end, since a node that is removed may be added again.
        let mut topology = without_groups(base);
        for name in &self.remove {
            topology.remove_node(name).map_err(|error| format!("--remove: {error}"))?;
        }
        for text in &self.add {
            topology.add_node(new_node(text, base)).map_err(|error| format!("--add: {error}"))?;
        }
        for (name, weight) in &self.weight {
            topology.set_weight(name, *weight).map_err(|error| format!("--weight: {error}"))?;
        }
        // As one change, which moves fewer listed slots than its steps do.
        let mut changed = base.clone();
        changed.set_nodes(topology.nodes().to_vec()).map_err(|error| error.to_string())?;
        Ok(changed)
    }
}

/// Among nodes that are known by their addresses, a bare address makes another such node.
fn new_node(text: &str, base: &Topology) -> Node {
    let among_unnamed = base.nodes().iter().any(|node| !node.is_named());
    match text.split_once('=') {
        Some((name, address)) => Node::new(name).with_location(address),
        None if among_unnamed && text.contains([':', '/']) => Node::unnamed(text),
        None => Node::new(text),
    }
}

fn parse_weight(text: &str) -> Result<(String, f64), &'static str> {
    let parsed = text
        .rsplit_once('=')
        .and_then(|(name, weight)| Some((name.to_owned(), weight.parse().ok()?)));
    parsed.ok_or("write a name, \"=\" and a number, as in cache-a=2.5")
}
