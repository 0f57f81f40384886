//! A lone proxy's records, in one locked file that is synced before any change takes effect.

use std::collections::BTreeMap;
use std::fs::{self, File, TryLockError};
use std::io::{self, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};

use atomic_write_file::AtomicWriteFile;
use ringway_backend::lock;
use serde::Serialize;
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Registry;
use crate::{Error, Record, Result, Snapshot};

const FORMAT_VERSION: u64 = 1;
const MAX_BYTES: u64 = 256 << 20;

pub struct StateFile {
    path: PathBuf,
    pools: Mutex<BTreeMap<String, Entry>>,
    /// On a file beside it, since each write replaces the file itself.
    _lock: File,
}

#[derive(Clone, Serialize)]
struct Entry {
    /// The run of the proxy that last served it.
    member: String,
    record: Record,
}

pub struct StateOfPool {
    file: Arc<StateFile>,
    pool: String,
}

impl StateFile {
    /// A file that does not exist holds no pool yet.
    pub fn open(path: &Path) -> Result<Arc<Self>> {
        let refuse = |cause: String| Error::Invalid(format!("{}: {cause}", path.display()));
        // Through a link, the same file has the same lock.
        let path = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let unusable = |error| {
            refuse(format!(
                "cannot use this state file: {error}; check that its folder is writable"
            ))
        };
        let held = File::options()
            .append(true)
            .create(true)
            .open(path.with_added_extension("lock"))
            .map_err(unusable)?;
        held.try_lock().map_err(|error| match error {
            TryLockError::WouldBlock => refuse(
                "another proxy is using this state file; proxies share a pool through etcd".into(),
            ),
            TryLockError::Error(error) => unusable(error),
        })?;
        let pools = match fs::metadata(&path) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => BTreeMap::new(),
            Ok(file) if !file.is_file() || file.len() > MAX_BYTES => {
                return Err(refuse("this is not a state file; check the path".into()));
            }
            _ => decode(&fs::read(&path).map_err(unusable)?)
                .map_err(|error| refuse(error.to_string()))?,
        };
        Ok(Arc::new(Self { path, pools: Mutex::new(pools), _lock: held }))
    }

    pub fn pools(&self) -> Vec<String> {
        lock(&self.pools).keys().cloned().collect()
    }

    /// Takes the pool over from the proxy's last run, or makes its record from `topology`.
    pub fn join(
        self: &Arc<Self>,
        pool: &str,
        member: &str,
        topology: String,
    ) -> Result<StateOfPool> {
        self.update(pool, |entry| {
            let record = entry.map_or_else(
                || Record::new(topology),
                |it| it.record.having_lost(Some(&it.member)),
            );
            Some(Entry { member: member.to_owned(), record })
        })?;
        Ok(StateOfPool { file: Arc::clone(self), pool: pool.to_owned() })
    }

    fn update(
        &self,
        pool: &str,
        change: impl FnOnce(Option<&Entry>) -> Option<Entry>,
    ) -> Result<bool> {
        let mut pools = lock(&self.pools);
        let Some(entry) = change(pools.get(pool)) else { return Ok(false) };
        let mut changed = pools.clone();
        changed.insert(pool.to_owned(), entry);
        let write = || {
            let mut file = AtomicWriteFile::open(&self.path)?;
            file.write_all(encode(&changed).as_bytes())?;
            file.commit()
        };
        write().map_err(|error| {
            Error::Failed(format!("cannot write the state file {}: {error}", self.path.display()))
        })?;
        *pools = changed;
        Ok(true)
    }
}

fn encode(pools: &BTreeMap<String, Entry>) -> String {
    let pools = json!(pools);
    format!(
        "{:#}\n",
        json!({ "version": FORMAT_VERSION, "checksum": checksum(&pools), "pools": pools })
    )
}

fn decode(bytes: &[u8]) -> Result<BTreeMap<String, Entry>> {
    let damaged = || {
        Error::failed(
            "this state file is damaged, and it is the only record of where the keys are. Restore \
             its latest version; or find the topology that `ringway audit` shows no strays for, \
             start the proxy with that, and delete this file",
        )
    };
    let file: Value = serde_json::from_slice(bytes).map_err(|_| damaged())?;
    match file["version"].as_u64() {
        Some(FORMAT_VERSION) if file["checksum"] == checksum(&file["pools"]) => {}
        Some(version) if version > FORMAT_VERSION => {
            return Err(Error::Failed(format!(
                "this state file has format {version}, and this release reads up to \
                 {FORMAT_VERSION}; upgrade Ringway"
            )));
        }
        _ => return Err(damaged()),
    }
    let entry = |(pool, entry): (&String, &Value)| {
        let member = entry["member"].as_str().ok_or_else(damaged)?.to_owned();
        Ok((pool.clone(), Entry { member, record: Record::from_json(entry["record"].clone())? }))
    };
    file["pools"].as_object().ok_or_else(damaged)?.iter().map(entry).collect()
}

/// Over compact JSON with sorted keys, so that spacing and order play no part.
fn checksum(pools: &Value) -> String {
    let mut pools = pools.clone();
    pools.sort_all_objects();
    format!("{:016x}", xxh3_64(pools.to_string().as_bytes()))
}

impl Registry for StateOfPool {
    fn read(&self) -> Result<Snapshot> {
        Ok(Snapshot {
            record: lock(&self.file.pools)[&self.pool].record.clone(),
            members: Vec::new(),
        })
    }

    fn swap(&self, before: &Record, after: &Record, _: Option<&str>) -> Result<bool> {
        self.file.update(&self.pool, |entry| {
            let entry =
                entry.filter(|it| it.record.stamp() == before.stamp() && after.id == before.id)?;
            Some(Entry { member: entry.member.clone(), record: after.clone() })
        })
    }
}
