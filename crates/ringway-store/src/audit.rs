use std::fmt;

use ringway::Topology;

use crate::engine::Fleet;
use crate::link::Links;
use crate::marker::Marker;
use crate::pool::{Pool, owners};
use crate::progress::{Counter, KEYS_A_BATCH};
use crate::recency::Recency;
use crate::scan::{keep_biggest, sized_page};
use crate::spool::{Entry, Spool, db_of, keys_of};
use crate::{Error, Options, Result, Step, StoredKey, parallel};

const BIGGEST_KEYS: usize = 10;
const CONNECTION: &str = "ringway-audit";

/// What a topology's servers hold, and which of it is on a node that does not own it.
pub struct Audit {
    pool: Pool,
    options: Options,
    nodes: Vec<NodeAudit>,
    biggest: Vec<StoredKey>,
    strays: Vec<Spool>,
    unfinished: Option<Error>,
    fleet: Fleet,
}

/// What one node holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAudit {
    keys: u64,
    bytes: u64,
    strays: u64,
    held_twice: u64,
    grouped_keys: u64,
    stray_recency: Recency,
}

impl Audit {
    /// Scans every node, and changes nothing. Under traffic, the counts are approximate.
    ///
    /// # Errors
    ///
    /// If a node cannot be reached.
    pub fn run(topology: &Topology, options: &Options) -> Result<Self> {
        let pool = Pool::of(topology, options.timeout)?;
        let fleet = Fleet::of_one(&pool, &options.abandoned)?;
        let links = Links::connect(&fleet.hosts, CONNECTION)?;
        let mut unfinished = unfinished_move(&pool, &links)?;
        let counter = Counter::new(options, Step::Scanning, None);
        let (mut nodes, mut biggest, mut strays) = (Vec::new(), Vec::new(), Vec::new());
        for (node, its_biggest, its_strays) in parallel::try_map(&pool.hosts, |place, _| {
            scan_node(&pool, place, &fleet.of_new, &links, &counter)
        })? {
            nodes.push(node);
            biggest.extend(its_biggest);
            strays.push(its_strays);
        }
        keep_biggest(&mut biggest, BIGGEST_KEYS);
        unfinished = unfinished.or(unfinished_move(&pool, &links)?);
        Ok(Self { pool, options: options.clone(), nodes, biggest, strays, unfinished, fleet })
    }

    /// Returns what each node holds, in the topology's order.
    pub fn nodes(&self) -> &[NodeAudit] {
        &self.nodes
    }

    /// Returns the ten biggest keys, the biggest first.
    pub fn biggest_keys(&self) -> &[StoredKey] {
        &self.biggest
    }

    /// Says how to finish or reverse a move that was under way, if one was. Its copies count as strays.
    pub fn unfinished_move(&self) -> Option<&Error> {
        self.unfinished.as_ref()
    }

    /// Returns how many strays were read or written in the last hour, if every server says.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn recently_used_strays(&self) -> Option<u64> {
        self.stray_recency().count()
    }

    /// Says that the strays may be in use, and how to find out, if there are any.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn stray_caution(&self) -> Option<String> {
        let (host, _) =
            self.pool.hosts.iter().zip(&self.nodes).find(|(_, node)| node.strays > 0)?;
        Some(self.stray_recency().caution(host.server.access().protocol, &self.options.labels[0]))
    }

    fn stray_recency(&self) -> Recency {
        Recency::total(self.nodes.iter().map(|node| node.stray_recency))
    }

    /// Deletes the strays that were found, and returns how many. This is safe under traffic.
    ///
    /// If the topology is not the one that the clients use, it deletes live data. So it does if a
    /// script makes up key names, and no group keeps them with the keys that it declares.
    ///
    /// # Errors
    ///
    /// If a move is unfinished or begins, the servers are in cluster mode, or a node fails.
    pub fn delete_strays(self) -> Result<u64> {
        if let Some(unfinished) = self.unfinished {
            return Err(unfinished);
        }
        let links = Links::connect(&self.fleet.hosts, CONNECTION)?;
        unfinished_move(&self.pool, &links)?.map_or(Ok(()), Err)?;
        if self.fleet.statuses.iter().any(|status| status.is_clustered) {
            return Err(Error::failed(
                "the servers are in cluster mode, where the cluster decides where keys go; import \
                 its CLUSTER NODES again",
            ));
        }
        let (marker_key, total) =
            (Marker::key(&self.pool), self.strays.iter().map(Spool::len).sum());
        let counter = Counter::new(&self.options, Step::Cleaning, Some(total));
        let deleted = parallel::try_map(&self.strays, |node, strays| {
            let (Some(place), mut deleted) = (self.fleet.of_new[node], 0) else { return Ok(0) };
            for batch in strays.batches(counter.batch_size()) {
                let batch = batch?;
                counter.pace(batch.len());
                let mut link = links.to(place);
                Marker::read(&mut link, &marker_key)?
                    .map_or(Ok(()), |marker| Err(marker.unfinished(&link.host)))?;
                deleted += link.delete(db_of(&batch), &keys_of(&batch))?;
                counter.advance(batch.len());
            }
            Ok(deleted)
        });
        Ok(deleted?.iter().sum())
    }
}

fn unfinished_move(pool: &Pool, links: &Links) -> Result<Option<Error>> {
    let refusals = links.on_each(|_, link| {
        Ok(Marker::read(link, &Marker::key(pool))?.map(|marker| marker.unfinished(&link.host)))
    })?;
    Ok(refusals.into_iter().flatten().next())
}

/// `servers` has each node's server, unless it is abandoned. One that nodes share counts for the first.
fn scan_node(
    pool: &Pool,
    place: usize,
    servers: &[Option<usize>],
    links: &Links,
    counter: &Counter,
) -> Result<(NodeAudit, Vec<StoredKey>, Spool)> {
    let (mut node, mut biggest, strays) = (NodeAudit::default(), Vec::new(), Spool::default());
    let Some(here) = servers[place].filter(|_| !servers[..place].contains(&servers[place])) else {
        return Ok((node, biggest, strays));
    };
    links.to(here).start_scan(pool.prefix())?;
    let next_page = || sized_page(&mut links.to(here));
    while let Some(page) = next_page()? {
        counter.advance(page.len());
        let smallest_kept = biggest.get(BIGGEST_KEYS - 1).map_or(0, StoredKey::bytes);
        for (stored, owner) in
            page.iter().zip(owners(&pool.placement, page.iter().map(StoredKey::key)))
        {
            (node.keys, node.bytes) = (node.keys + 1, node.bytes + stored.bytes);
            if stored.bytes > smallest_kept {
                biggest.push(stored.clone());
            }
            let owner = owner.ok_or_else(|| {
                Error::invalid(
                    "every node is drained, so spread keys have no owner; give one a weight",
                )
            })?;
            if servers[owner] != servers[place] {
                strays.push(&Entry::new(stored.db(), stored.key.clone(), owner))?;
            } else if pool.placement.group(stored.key()).is_some() {
                node.grouped_keys += 1;
            }
        }
        keep_biggest(&mut biggest, BIGGEST_KEYS);
    }
    node.strays = strays.len();
    for batch in strays.batches(KEYS_A_BATCH) {
        let batch = batch?;
        node.stray_recency.add(&mut links.to(here), db_of(&batch), &keys_of(&batch))?;
        for run in batch.chunk_by(|a, b| a.to == b.to) {
            let Some(owner) = servers[run[0].to] else { continue };
            let held = links.to(owner).run_in(db_of(run), |it| it.contains(&keys_of(run)))?;
            node.held_twice += held.into_iter().map(u64::from).sum::<u64>();
        }
    }
    Ok((node, biggest, strays))
}

impl NodeAudit {
    /// Returns how many keys the node holds, strays among them.
    pub fn keys(&self) -> u64 {
        self.keys
    }

    /// Returns roughly how much memory they take.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Returns how many of them another node owns.
    pub fn strays(&self) -> u64 {
        self.strays
    }

    /// Returns how many of those strays their owner holds too.
    pub fn held_twice(&self) -> u64 {
        self.held_twice
    }

    /// Returns how many of its own keys are in groups.
    #[doc(hidden)] // For the command line. Any release may change it.
    pub fn grouped_keys(&self) -> u64 {
        self.grouped_keys
    }
}

impl fmt::Debug for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audit").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}
