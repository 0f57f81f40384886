use std::fmt;

use ringway::Topology;

use crate::marker::Marker;
use crate::migration::{Counter, Fleet, Links};
use crate::pool::{Pool, owners};
use crate::scan::{keep_biggest, sized_page};
use crate::spool::{Entry, Spool, keys_of};
use crate::{Error, Options, Result, Step, StoredKey, parallel};

const BIGGEST_KEYS: usize = 10;
const KEYS_A_BATCH: usize = 1000;
const CONNECTION: &str = "ringway-audit";

/// What a topology's servers hold, and which of it is on a node that does not own it.
pub struct Audit {
    pool: Pool,
    options: Options,
    nodes: Vec<NodeAudit>,
    biggest: Vec<StoredKey>,
    strays: Vec<Spool>,
    unfinished: Option<Error>,
    is_clustered: bool,
}

/// What one node holds.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct NodeAudit {
    keys: u64,
    bytes: u64,
    strays: u64,
    held_twice: u64,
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
        let mut unfinished = unfinished_move(&pool, options)?;
        let counter = Counter::new(options, Step::Scanning, None);
        let (mut nodes, mut biggest, mut strays) = (Vec::new(), Vec::new(), Vec::new());
        for (node, its_biggest, its_strays) in parallel::try_map(&pool.hosts, |place, _| {
            scan_node(&pool, place, &fleet.of_new, &counter)
        })? {
            nodes.push(node);
            biggest.extend(its_biggest);
            strays.push(its_strays);
        }
        keep_biggest(&mut biggest, BIGGEST_KEYS);
        unfinished = unfinished.or(unfinished_move(&pool, options)?);
        let is_clustered = fleet.statuses.iter().any(|status| status.is_clustered);
        Ok(Self {
            pool,
            options: options.clone(),
            nodes,
            biggest,
            strays,
            unfinished,
            is_clustered,
        })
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

    /// Deletes the strays that were found, and returns how many. This is safe under traffic.
    ///
    /// If the topology is not the one that the clients use, it deletes live data.
    ///
    /// # Errors
    ///
    /// If a move is unfinished or begins, the servers are in cluster mode, or a node fails.
    pub fn delete_strays(self) -> Result<u64> {
        if let Some(unfinished) = self
            .unfinished
            .map_or_else(|| unfinished_move(&self.pool, &self.options), |found| Ok(Some(found)))?
        {
            return Err(unfinished);
        }
        if self.is_clustered {
            return Err(Error::failed(
                "the servers are in cluster mode, where keys are wherever the cluster says; import its CLUSTER NODES again",
            ));
        }
        let (marker_key, total) =
            (Marker::key(&self.pool), self.strays.iter().map(Spool::len).sum());
        let counter = Counter::new(&self.options, Step::Cleaning, Some(total));
        let deleted = parallel::try_map(&self.strays, |place, strays| {
            if strays.len() == 0 {
                return Ok(0);
            }
            let (mut link, mut deleted) = (self.pool.hosts[place].connect(CONNECTION)?, 0);
            strays.read(counter.batch_size(), |batch| {
                counter.pace(batch.len());
                Marker::read(&mut link, &marker_key)?
                    .map_or(Ok(()), |marker| Err(marker.unfinished(&link.host)))?;
                let keys: Vec<_> = keys_of(batch).into_iter().map(|key| (key, 0)).collect();
                deleted += link.run(|connection| connection.discard(&keys))?;
                counter.advance(batch.len());
                Ok(())
            })?;
            Ok(deleted)
        });
        Ok(deleted?.iter().sum())
    }
}

fn unfinished_move(pool: &Pool, options: &Options) -> Result<Option<Error>> {
    let living: Vec<_> = pool.hosts.iter().filter(|host| !options.abandons(host)).collect();
    let refusals = parallel::try_map(&living, |_, host| {
        let marker = Marker::read(&mut host.connect(CONNECTION)?, &Marker::key(pool))?;
        Ok(marker.map(|marker| marker.unfinished(host)))
    })?;
    Ok(refusals.into_iter().flatten().next())
}

/// `servers` has each node's server, unless it is abandoned. One that nodes share counts for the first.
fn scan_node(
    pool: &Pool,
    place: usize,
    servers: &[Option<usize>],
    counter: &Counter,
) -> Result<(NodeAudit, Vec<StoredKey>, Spool)> {
    let (mut node, mut biggest, mut strays) = (NodeAudit::default(), Vec::new(), Spool::default());
    let host = &pool.hosts[place];
    if servers[place].is_none() || servers[..place].contains(&servers[place]) {
        return Ok((node, biggest, strays));
    }
    let mut link = host.connect(CONNECTION)?;
    link.run(|connection| connection.start_scan(pool.prefix()))?;
    while let Some(page) = sized_page(&mut link)? {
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
                Error::invalid("every node is drained, so no key has an owner; give one a weight")
            })?;
            if servers[owner] != servers[place] {
                strays.push(&Entry { key: stored.key.clone(), to: owner, ..Entry::default() })?;
            }
        }
        keep_biggest(&mut biggest, BIGGEST_KEYS);
    }
    node.strays = strays.len();
    let mut owners = Links::new(&pool.hosts, CONNECTION);
    strays.read(KEYS_A_BATCH, |batch| {
        let groups = batch.chunk_by(|a, b| a.to == b.to);
        for group in groups.filter(|group| servers[group[0].to].is_some()) {
            let held =
                owners.to(group[0].to)?.run(|connection| connection.contains(&keys_of(group)))?;
            node.held_twice += held.into_iter().map(u64::from).sum::<u64>();
        }
        Ok(())
    })?;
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
}

impl fmt::Debug for Audit {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Audit").field("nodes", &self.nodes).finish_non_exhaustive()
    }
}
