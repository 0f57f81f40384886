//! What a server says of itself.

use std::collections::BTreeMap;
use std::fmt;

use crate::{Capacity, Db, Role};

#[derive(Clone, Default, Debug)]
pub struct Status {
    /// Changes when the server restarts. Two servers may share it, unless `is_id_unique`.
    pub id: String,
    pub is_id_unique: bool,
    pub release: Release,
    pub modules: Vec<String>,
    pub is_clustered: bool,
    pub role: Role,
    /// `None` if there is no limit.
    pub capacity: Option<Capacity>,
    pub evictions: u64,
    pub clients: u64,
    pub max_clients: Option<u64>,
    /// The number of keys in each database. memcached has only the first.
    pub keys_by_database: BTreeMap<i64, u64>,
    /// On Redis, the same from the pool's first database on, as the pool numbers them.
    pub key_counts: BTreeMap<Db, KeyCount>,
    /// Of server-side functions.
    pub libraries: u64,
}

#[derive(Clone, Copy, Default, Debug)]
pub struct KeyCount {
    pub keys: u64,
    pub expiring_keys: u64,
}

#[derive(Clone, Default, PartialEq, Debug)]
pub struct Release {
    pub product: &'static str,
    pub version: [u32; 3],
}

impl Release {
    pub(crate) fn new(product: &'static str, version: &str) -> Self {
        let mut numbers = version.split(|c: char| !c.is_ascii_digit());
        Self {
            product,
            version: [(); 3].map(|()| numbers.next()?.parse().ok()).map(Option::unwrap_or_default),
        }
    }
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let [major, minor, patch] = self.version;
        write!(f, "{} {major}.{minor}.{patch}", self.product)
    }
}
