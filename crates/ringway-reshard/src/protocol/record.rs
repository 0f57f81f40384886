//! The one record of a pool: its topology, and how far any move has come. It is a stored format.

use std::sync::Arc;

use ringway::Topology;
use ringway_backend::Sentinels;
use serde::{Deserialize, Serialize};

use crate::{Error, Result, Rule};

const FORMAT_VERSION: u64 = 1;
const KEPT_DEPARTURES: usize = 16;

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Record {
    pub(super) version: u64,
    /// Drawn when the record is made, so that connections of other pools are never taken for ours.
    pub id: String,
    /// Rises with every swap. A swap or a confirmation counts only for the revision that it names.
    pub revision: u64,
    /// Rises with every commit.
    pub epoch: u64,
    pub phase: Phase,
    /// Rises whenever a copier starts or takes over.
    pub term: u64,
    /// `None` if the last one stopped with nothing in flight.
    pub copier: Option<String>,
    /// Rises whenever a member's journal is lost.
    pub losses: u64,
    /// Members that left with connections that nobody has seen closed.
    pub departed: Vec<String>,
    pub max_pause_ms: u64,
    pub last_move: Option<Summary>,
    pub layout: Arc<Layout>,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Phase {
    Idle,
    /// Members keep journals, while the copier copies and catches up.
    Copying,
    Holding,
    /// The move is committed, and the old owners' keys are being deleted.
    Cleaning,
    Aborting,
}

/// The large part, which changes only when a move begins or ends. Topologies are in TOML.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Layout {
    pub topology: String,
    #[serde(rename = "move")]
    pub moving: Option<Move>,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Move {
    pub topology: String,
    /// One for each old node.
    pub fates: Vec<Fate>,
    pub abandoned: Vec<String>,
    pub already_there: Option<bool>,
}

/// A key moves when its server changes, not its node's name.
#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fate {
    /// The new node at this place has the same server.
    Becomes(usize),
    Leaves,
    /// Its address is dead, or has been failed over. Nothing waits for what was sent there.
    Abandoned,
}

#[derive(Clone, Default, PartialEq, Debug, Serialize, Deserialize)]
pub struct Summary {
    pub moved_keys: u64,
    pub pause_ms: f64,
    /// The old nodes whose servers are no longer used.
    pub removable: Vec<String>,
}

/// The record and its members, as they were at one moment.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Snapshot {
    pub record: Record,
    pub members: Vec<Listing>,
}

/// One run of one proxy. Only a swap adds or removes one.
#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Listing {
    pub id: String,
    /// Of its admin port.
    pub address: String,
    pub host: String,
    pub lease_ms: u64,
    /// Whether its lease is running. It is not stored with the rest.
    #[serde(skip)]
    pub is_live: bool,
}

impl Record {
    pub fn new(topology: String) -> Self {
        Self {
            version: FORMAT_VERSION,
            id: ringway_backend::nonce(),
            revision: 1,
            epoch: 1,
            phase: Phase::Idle,
            term: 0,
            copier: None,
            losses: 0,
            departed: Vec::new(),
            max_pause_ms: 0,
            last_move: None,
            layout: Arc::new(Layout { topology, moving: None }),
        }
    }

    pub fn from_json(json: serde_json::Value) -> Result<Self> {
        match json["version"].as_u64() {
            Some(version) if version > FORMAT_VERSION => Err(Error::Failed(format!(
                "the pool's record has format {version}, and this release reads up to \
                 {FORMAT_VERSION}; upgrade Ringway"
            ))),
            _ => serde_json::from_value(json)
                .map_err(|error| Error::Failed(format!("the pool's record is damaged ({error})"))),
        }
    }

    /// The topology whose owners are the truth.
    pub fn serving(&self) -> &str {
        match (self.phase, &self.layout.moving) {
            (Phase::Cleaning, Some(moving)) => &moving.topology,
            _ => &self.layout.topology,
        }
    }

    pub fn parse(topology: &str) -> Result<Topology> {
        let unreadable = |error| {
            Error::Failed(format!(
                "the record's topology cannot be read ({error}); upgrade Ringway"
            ))
        };
        topology.parse().map_err(unreadable)
    }

    /// Whether the two put every key on the same address and serve it alike, however they are written.
    pub fn are_alike(a: &Topology, b: &Topology) -> bool {
        let [a_nodes, b_nodes] = [a, b].map(|topology| {
            let nodes = topology.nodes().iter().map(|node| (node.name(), node.location()));
            nodes.collect::<std::collections::BTreeSet<_>>()
        });
        let [a_settings, b_settings] = [a, b].map(|it| {
            let sentinels: std::collections::BTreeSet<_> = Sentinels::listed_in(it).collect();
            (it.option("databases"), it.option("split_transactions") == Some("true"), sentinels)
        });
        a.fingerprint() == b.fingerprint() && a_nodes == b_nodes && a_settings == b_settings
    }

    /// The first setting that tells one pool's keys from another's, and that the two differ in.
    /// `databases` is not among them: it starts at 0, and the record alone says how many there are.
    pub fn other_pool(a: &Topology, b: &Topology) -> Option<&'static str> {
        let settings = [("protocol", ""), ("db", "0"), ("key_prefix", "")].into_iter();
        let mut differing = settings.filter(|&(key, unset)| {
            a.option(key).unwrap_or(unset) != b.option(key).unwrap_or(unset)
        });
        differing.next().map(|(key, _)| key)
    }

    pub fn member_connection(&self, member: &str) -> String {
        format!("ringway-proxy-{}-{member}", self.id)
    }

    /// What a registry compares in a swap. Comparing values would let a late swap land on a later
    /// record that merely looks the same.
    pub fn stamp(&self) -> String {
        match Rule::SwapByRevision.holds() {
            true => format!("{}/{}", self.id, self.revision),
            false => format!("{:?}", (self.phase, self.term, self.epoch, self.losses)),
        }
    }

    pub(crate) fn copier_connection(&self) -> String {
        format!("ringway-reshard-{}-{}", self.id, self.term)
    }

    pub(crate) fn is_earlier_copier(&self, connection: &str) -> bool {
        self.term_of_copier(connection).is_some_and(|term| term < self.term)
    }

    /// `None` unless the connection is that of one of this pool's copiers.
    pub(crate) fn term_of_copier(&self, connection: &str) -> Option<u64> {
        connection.strip_prefix(&format!("ringway-reshard-{}-", self.id))?.parse().ok()
    }

    /// The next revision, as it is for a member that joins or leaves cleanly.
    pub fn next(&self) -> Self {
        Self { revision: self.revision + 1, ..self.clone() }
    }

    /// A member is gone with its journal. `departed` is its id, unless its connections are closed.
    pub fn having_lost(&self, departed: Option<&str>) -> Self {
        let mut next = Self { losses: self.losses + 1, ..self.released() };
        next.departed.splice(..0, departed.map(str::to_owned));
        next.departed.truncate(KEPT_DEPARTURES);
        next
    }

    /// The opposite of the commit. Of the two, exactly one swap wins.
    pub(crate) fn released(&self) -> Self {
        let phase = if self.phase == Phase::Holding { Phase::Copying } else { self.phase };
        Self { phase, ..self.next() }
    }

    pub(crate) fn claimed(
        &self,
        copier: &str,
        moving: Move,
        aborts: bool,
        max_pause_ms: u64,
    ) -> Self {
        let phase = match self.phase {
            Phase::Cleaning => Phase::Cleaning,
            Phase::Aborting => Phase::Aborting,
            _ if aborts => Phase::Aborting,
            Phase::Idle | Phase::Copying | Phase::Holding => Phase::Copying,
        };
        let layout =
            Arc::new(Layout { topology: self.layout.topology.clone(), moving: Some(moving) });
        let (term, copier) = (self.term + 1, Some(copier.to_owned()));
        Self { phase, term, copier, max_pause_ms, layout, ..self.next() }
    }

    pub(crate) fn held(&self) -> Option<Self> {
        (self.phase == Phase::Copying).then(|| Self { phase: Phase::Holding, ..self.next() })
    }

    pub(crate) fn committed(&self) -> Self {
        Self { phase: Phase::Cleaning, epoch: self.epoch + 1, ..self.next() }
    }

    /// `summary` is `None` after an abort.
    pub(crate) fn finished(&self, summary: Option<Summary>) -> Self {
        let layout = Arc::new(Layout { topology: self.serving().to_owned(), moving: None });
        let last_move = summary.or_else(|| self.last_move.clone());
        Self { phase: Phase::Idle, copier: None, last_move, layout, ..self.next() }
    }
}

impl Phase {
    pub const ALL: [Self; 5] =
        [Self::Idle, Self::Copying, Self::Holding, Self::Cleaning, Self::Aborting];

    pub fn name(self) -> &'static str {
        ["idle", "copying", "holding", "cleaning", "aborting"][self as usize]
    }

    pub fn keeps_journals(self) -> bool {
        matches!(self, Self::Copying | Self::Holding)
    }
}
