//! Sizes some of each node's keys. `SCAN` meets them in the order of their hashes, so the first are
//! as good as any.

use ringway_backend::{Connection, Db, Key, is_reserved};

use super::{CLIENT_NAME, Error, Host, Nodes};
use crate::lines::LONGEST_WORD;

/// Over all the nodes.
const MOST_KEYS: u64 = 200_000;
const MOST_KEY_BYTES: u64 = 24 << 20;
/// Of each database, so that a small one is not lost beside a large one.
const LEAST_KEYS: u64 = 1_000;

#[derive(Default)]
pub struct Sample {
    pub(crate) keys: Vec<Sampled>,
    /// Whether some key was left out.
    pub(crate) is_partial: bool,
    /// Those that hold keys, and are not the pool's.
    pub(crate) other_databases: Vec<Db>,
}

pub(crate) struct Sampled {
    pub(crate) key: Key,
    /// By its place among the nodes that hold keys.
    pub(crate) node: usize,
    /// How many keys it stands for, and their size.
    pub(crate) keys: f64,
    pub(crate) bytes: f64,
}

impl Nodes {
    pub fn sample(&self, databases: Db) -> Result<Sample, Error> {
        let mut sample = Sample::default();
        for (node, host) in self.hosts.iter().enumerate() {
            self.sample_node(node, host, databases, &mut sample).map_err(|it| host.blame(it))?;
        }
        sample.other_databases.sort_unstable();
        sample.other_databases.dedup();
        Ok(sample)
    }

    fn sample_node(
        &self,
        node: usize,
        host: &Host,
        databases: Db,
        sample: &mut Sample,
    ) -> ringway_backend::Result {
        let mut connection = host.server.connect(CLIENT_NAME)?;
        let mut counts = connection.status()?.key_counts;
        let others = counts.split_off(&databases);
        sample.other_databases.extend(others.keys().filter(|_| host.server.access().db == 0));
        let total: u64 = counts.values().map(|count| count.keys).sum();
        for (&database, count) in &counts {
            if let Some(databases) = connection.databases() {
                databases.select(database)?;
            }
            let fair = MOST_KEYS * count.keys / total.max(1);
            let least = LEAST_KEYS.min(MOST_KEYS / counts.len() as u64);
            let wanted = (fair.max(least) / self.hosts.len() as u64).max(1);
            let first = sample.keys.len();
            if let Some(scanned) = self.scan(&mut *connection, node, wanted, &mut sample.keys)? {
                let scale = (count.keys as f64 / scanned as f64).max(1.0);
                sample.is_partial = true;
                for sampled in &mut sample.keys[first..] {
                    (sampled.keys, sampled.bytes) = (scale, sampled.bytes * scale);
                }
            }
        }
        Ok(())
    }

    /// Returns how many keys it met, or `None` if that was all of them.
    fn scan(
        &self,
        connection: &mut dyn Connection,
        node: usize,
        wanted: u64,
        sample: &mut Vec<Sampled>,
    ) -> ringway_backend::Result<Option<u64>> {
        // With no pattern, since only the share of all keys that was met tells the scale.
        connection.start_scan(b"")?;
        let (mut scanned, mut key_bytes) = (0, 0);
        while let Some(mut page) = connection.scan()? {
            if scanned >= wanted || key_bytes > wanted * (MOST_KEY_BYTES / MOST_KEYS) {
                return Ok(Some(scanned));
            }
            scanned += page.len() as u64;
            page.retain(|key| key.starts_with(&self.key_prefix) && !is_reserved(key));
            let sizes =
                connection.rough_sizes(&page.iter().map(Vec::as_slice).collect::<Vec<_>>())?;
            for (key, size) in page.iter().zip(sizes) {
                let key = key[..key.len().min(LONGEST_WORD + 1)].to_vec();
                key_bytes += key.len() as u64;
                sample.extend(size.map(|size| Sampled {
                    key,
                    node,
                    keys: 1.0,
                    bytes: size as f64,
                }));
            }
        }
        Ok(None)
    }
}
