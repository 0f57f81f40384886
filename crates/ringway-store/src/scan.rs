use std::collections::VecDeque;

use ringway::Topology;
use ringway_backend::{Db, quoted_key_in};

use crate::link::{Link, Links};
use crate::pool::{Pool, slices};
use crate::{Options, Result};

/// A key, where it was found, and its size.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct StoredKey {
    pub(crate) key: Vec<u8>,
    pub(crate) database: Option<Db>,
    pub(crate) node: std::sync::Arc<str>,
    pub(crate) bytes: u64,
}

impl StoredKey {
    /// Returns the key.
    pub fn key(&self) -> &[u8] {
        &self.key
    }

    /// Returns its Redis database, if the pool has more than one.
    pub fn database(&self) -> Option<u32> {
        self.database
    }

    /// Returns the name of the node that holds it, which need not be its owner.
    pub fn node(&self) -> &str {
        &self.node
    }

    /// Returns roughly how much of the server's memory the key and its value take.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    pub(crate) fn db(&self) -> Db {
        self.database.unwrap_or(0)
    }

    pub(crate) fn quoted(&self) -> String {
        quoted_key_in(&self.key, self.database)
    }
}

/// Lists the keys on a topology's servers, in all its databases, a page from each node in turn,
/// and changes nothing.
///
/// It meets every key that is there throughout. Under traffic it may meet a few twice.
///
/// # Errors
///
/// If a node cannot be reached. After an error, the iterator ends.
pub fn scan(
    topology: &Topology,
    options: &Options,
) -> Result<impl Iterator<Item = Result<StoredKey>> + use<>> {
    let pool = Pool::of(topology, options.timeout)?;
    let links = Links::connect(&pool.hosts, "ringway-scan")?;
    links.on_each(|_, link| link.start_scan(pool.prefix()))?;
    let mut places: VecDeque<_> = (0..pool.hosts.len()).collect();
    let pages = std::iter::from_fn(move || {
        let place = places.pop_front()?;
        Some(match sized_page(&mut links.to(place)) {
            Ok(Some(page)) => {
                places.push_back(place);
                page.into_iter().map(Ok).collect()
            }
            Ok(None) => Vec::new(),
            Err(error) => {
                places.clear();
                vec![Err(error)]
            }
        })
    });
    Ok(pages.flatten())
}

/// The next keys of a scan, less any that have gone since.
pub(crate) fn sized_page(link: &mut Link) -> Result<Option<Vec<StoredKey>>> {
    let Some((db, keys)) = link.next_page()? else { return Ok(None) };
    let sizes = link.run_in(db, |connection| connection.rough_sizes(&slices(&keys)))?;
    let stored = |(key, bytes): (_, Option<u64>)| Some(link.host.stored_key(db, key, bytes?));
    Ok(Some(keys.into_iter().zip(sizes).filter_map(stored).collect()))
}

/// Keeps the `most` biggest of `keys`, the biggest first.
pub(crate) fn keep_biggest(keys: &mut Vec<StoredKey>, most: usize) {
    keys.sort_by(|a, b| (b.bytes, &a.key, a.database).cmp(&(a.bytes, &b.key, b.database)));
    keys.dedup();
    keys.truncate(most);
}
