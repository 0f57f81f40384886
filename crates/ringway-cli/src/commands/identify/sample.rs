//! Keys, and the node that each was seen on.

use std::collections::{HashMap, HashSet};

use ringway::Topology;

use crate::failure::{Failure, Result};
use crate::input::KeyReader;
use crate::output::{self, counted, key_text};
use crate::{servers, variants};

const MOST_KEYS: usize = 200_000;

pub struct Sample {
    pub keys: Vec<Vec<u8>>,
    /// For each key, a place among the topology's nodes.
    pub nodes: Vec<usize>,
}

impl Sample {
    pub fn scan(topology: &Topology) -> Result<Self> {
        let places: HashMap<_, _> =
            topology.nodes().iter().map(|node| node.name()).zip(0..).collect();
        let (keys, nodes) = servers::scanned(topology, |stored| {
            stored
                .take(MOST_KEYS)
                .map(|stored| (stored.key().to_vec(), places[stored.node()]))
                .unzip()
        })?;
        Ok(Self { keys, nodes })
    }

    pub fn read(reader: KeyReader, topology: &Topology) -> Result<Self> {
        // Names come last, so that they win over an address that is spelled the same.
        let places = || topology.nodes().iter().enumerate();
        let addresses =
            places().filter_map(|(place, node)| Some((node.address()?.as_bytes(), place)));
        let places: HashMap<_, _> = addresses
            .chain(places().map(|(place, node)| (node.name().as_bytes(), place)))
            .collect();

        let (mut sample, mut seen) = (Self { keys: Vec::new(), nodes: Vec::new() }, HashSet::new());
        let refused = |message| Failure::BadInput(format!("standard input: {message}"));
        reader.stream(|lines| {
            for mut line in lines.filter(|line| seen.insert(line.clone())) {
                if sample.keys.len() == MOST_KEYS {
                    output::note(format!("only the first {MOST_KEYS} distinct lines are used"));
                    break;
                }
                let shown = |text: &[u8]| key_text(text).chars().take(80).collect::<String>();
                let tab = memchr::memrchr(b'\t', line.trim_ascii_end()).ok_or_else(|| {
                    refused(format!("the line {:?} has no tab; write a key, a tab and its node", shown(&line)))
                })?;
                let node = &line[tab + 1..];
                let place = places.get(node).or_else(|| places.get(node.trim_ascii())).ok_or_else(|| {
                    refused(format!("no node has the name or address {:?}; add it to the topology, or drop the line", shown(node)))
                })?;
                line.truncate(tab);
                sample.keys.push(line);
                sample.nodes.push(*place);
            }
            Ok::<(), Failure>(())
        })??;
        Ok(sample)
    }

    /// Leaves out the keys of groups, which say next to nothing about the scheme.
    pub fn of_spread_keys(self, topology: &Topology) -> Result<Self> {
        let (is_spread, all) = (variants::spread_filter(topology), self.keys.len());
        let (keys, nodes): (Vec<_>, _) =
            self.keys.into_iter().zip(self.nodes).filter(|(key, _)| is_spread(key)).unzip();
        if keys.is_empty() {
            let message =
                "all the keys are in groups, so none shows the scheme; sample spread keys";
            return Err(Failure::BadInput(message.to_owned()));
        }
        if keys.len() < all {
            output::note(format!("{} in groups left out", counted(all - keys.len(), "key")));
        }
        Ok(Self { keys, nodes })
    }
}
