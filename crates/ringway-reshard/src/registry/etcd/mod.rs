//! A pool's record in etcd, under `/ringway/POOL/`.
//!
//! It is spread over keys so that a swap sends each proxy only a few hundred bytes:
//!
//! | Key | Holds |
//! |---|---|
//! | `revision` | The record's id and revision, which every swap compares |
//! | `record` | The record, with a digest in place of its layout |
//! | `layout` | The topologies |
//! | `members/ID` | One member |
//! | `live/ID` | Nothing, under that member's lease |
//! | `alarm` | Why the record is not to be trusted, if a proxy has seen it go backwards |

mod alarm;
mod gateway;
mod lease;
mod presence;

use std::collections::BTreeMap;

use alarm::Alarm;
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
pub use gateway::EtcdAccess;
use gateway::{Gateway, number};
pub use lease::Lease;
pub use presence::{Follower, Presence};
use serde_json::{Value, json};
use xxhash_rust::xxh3::xxh3_64;

use super::Registry;
use crate::{Error, Listing, Record, Result, Snapshot};

pub struct Etcd {
    gateway: Gateway,
    pool: String,
}

/// Keys without the pool's prefix, and their values.
type Entries = BTreeMap<String, Vec<u8>>;

impl Etcd {
    pub fn new(access: &EtcdAccess, pool: &str) -> Result<Self> {
        if pool.is_empty() || pool.contains('/') {
            return Err(Error::Invalid("a pool in etcd needs a name without a slash".into()));
        }
        Ok(Self { gateway: Gateway::new(access)?, pool: pool.to_owned() })
    }

    fn prefix(&self) -> String {
        format!("/ringway/{}/", self.pool)
    }

    fn key(&self, name: &str) -> String {
        BASE64_STANDARD.encode(self.prefix() + name)
    }

    /// Reads these keys at one moment, and returns etcd's own revision too.
    fn get(&self, names: &[&str]) -> Result<(Entries, i64)> {
        let read = |name: &&str| json!({ "request_range": { "key": self.key(name) } });
        let reads: Vec<_> = names.iter().map(read).collect();
        let answer = self.gateway.call("kv/txn", &json!({ "success": reads }))?;
        let answers = answer["responses"].as_array().into_iter().flatten();
        let entries = answers.filter_map(|it| self.entry(&it["response_range"]["kvs"][0]));
        Ok((entries.collect(), number(&answer["header"]["revision"])))
    }

    fn entry(&self, pair: &Value) -> Option<(String, Vec<u8>)> {
        let decode = |text: &Value| BASE64_STANDARD.decode(text.as_str().unwrap_or_default()).ok();
        let key = String::from_utf8(decode(&pair["key"])?).ok()?;
        Some((key.strip_prefix(&self.prefix())?.to_owned(), decode(&pair["value"])?))
    }

    /// Returns `None` if the pool has no record.
    fn find(&self) -> Result<Option<Snapshot>> {
        // `0` comes right after `/`.
        let end = BASE64_STANDARD.encode(format!("/ringway/{}0", self.pool));
        let answer =
            self.gateway.call("kv/range", &json!({ "key": self.key(""), "range_end": end }))?;
        let pairs = answer["kvs"].as_array().into_iter().flatten();
        self.decode(&pairs.filter_map(|it| self.entry(it)).collect())
    }

    /// Leaves out the members, or every proxy would read every other's entry.
    fn find_record(&self) -> Result<Option<Record>> {
        let (entries, _) = self.get(&["alarm", "layout", "record", "revision"])?;
        Ok(self.decode(&entries)?.map(|snapshot| snapshot.record))
    }

    fn decode(&self, entries: &Entries) -> Result<Option<Snapshot>> {
        if let Some(alarm) = Alarm::among(entries) {
            return Err(alarm.error());
        }
        if entries.is_empty() {
            return Ok(None);
        }
        let damaged =
            || Error::Failed(format!("the record under {} in etcd is damaged", self.prefix()));
        let parse = |name: &str| {
            entries.get(name).and_then(|bytes| serde_json::from_slice::<Value>(bytes).ok())
        };
        let mut record = parse("record").filter(Value::is_object).ok_or_else(damaged)?;
        record["layout"] = parse("layout").ok_or_else(damaged)?;
        let record = Record::from_json(record)?;
        if entries.get("revision") != Some(&record.stamp().into_bytes()) {
            return Err(damaged());
        }
        let member = |(_, listing): (_, &Vec<u8>)| {
            let listing: Listing = serde_json::from_slice(listing).map_err(|_| damaged())?;
            Ok(Listing {
                is_live: entries.contains_key(&format!("live/{}", listing.id)),
                ..listing
            })
        };
        let members = entries.iter().filter(|(key, _)| key.starts_with("members/")).map(member);
        Ok(Some(Snapshot { record, members: members.collect::<Result<_>>()? }))
    }

    fn put(&self, name: &str, value: &str, lease: i64) -> Value {
        json!({ "request_put": { "key": self.key(name), "value": BASE64_STANDARD.encode(value), "lease": lease.to_string() } })
    }

    fn removal(&self, member: &str) -> Vec<Value> {
        let delete = |folder| json!({ "request_delete_range": { "key": self.key(&format!("{folder}/{member}")) } });
        ["members", "live"].map(delete).into()
    }

    /// With no record `before`, it succeeds only if there is none.
    fn transact(
        &self,
        before: Option<&Record>,
        after: &Record,
        mut changes: Vec<Value>,
    ) -> Result<bool> {
        let compare = match before {
            Some(before) => {
                json!({ "key": self.key("revision"), "target": "VALUE", "value": BASE64_STANDARD.encode(before.stamp()) })
            }
            None => {
                json!({ "key": self.key("revision"), "target": "CREATE", "create_revision": "0" })
            }
        };
        changes.extend([
            self.put("revision", &after.stamp(), 0),
            self.put("record", &head(after).to_string(), 0),
        ]);
        if before.is_none_or(|before| before.layout != after.layout) {
            changes.push(self.put("layout", &json!(after.layout).to_string(), 0));
        }
        let answer = self
            .gateway
            .call_once("kv/txn", &json!({ "compare": [compare], "success": changes }))?;
        Ok(answer["succeeded"] == true)
    }
}

fn head(record: &Record) -> Value {
    let mut head = json!(record);
    head["layout"] = format!("{:016x}", xxh3_64(head["layout"].to_string().as_bytes())).into();
    head
}

impl Registry for Etcd {
    fn read(&self) -> Result<Snapshot> {
        self.find()?.ok_or_else(|| {
            Error::Failed(format!(
                "etcd has no pool {:?}; check --pool, or start a proxy with it first",
                self.pool
            ))
        })
    }

    fn topology_in_alarm(&self) -> Option<String> {
        Some(Alarm::among(&self.get(&["alarm"]).ok()?.0)?.topology)
    }

    fn swap(&self, before: &Record, after: &Record, leaver: Option<&str>) -> Result<bool> {
        self.transact(
            Some(before),
            after,
            leaver.map(|member| self.removal(member)).unwrap_or_default(),
        )
    }
}
