//! A server inside this process.

use std::collections::BTreeMap;
use std::ops::Bound;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use crate::clock::Offset;
use crate::server::lock;
use crate::{
    Answered, Clients, Collections, Connection, Copying, Databases, Error, Existing, Fencing,
    Inspecting, Item, Key, Modules, Need, Notifying, Op, Outcome, Replication, Result, Scanning,
    Scripting, SlotRange, Status, Stored, Tracking, Values,
};

const KEYS_A_PAGE: usize = 1000;

#[derive(Default)]
pub(crate) struct Memory(Arc<Mutex<Items>>);

/// Ordered, so that a scan can go on from its last key.
#[derive(Default)]
struct Items {
    by_key: BTreeMap<Key, Item>,
    writes_until_sweep: usize,
}

pub(crate) struct MemoryConnection {
    items: Arc<Mutex<Items>>,
    prefix: Key,
    cursor: Bound<Key>,
}

impl Memory {
    pub(crate) fn connect(&self) -> MemoryConnection {
        MemoryConnection {
            items: Arc::clone(&self.0),
            prefix: Key::new(),
            cursor: Bound::Unbounded,
        }
    }
}

fn now() -> i64 {
    Offset::default().now()
}

fn is_alive(item: &Item) -> bool {
    item.deadline.is_none_or(|deadline| deadline > now())
}

impl Items {
    fn get(&self, key: &[u8]) -> Option<&Item> {
        self.by_key.get(key).filter(|item| is_alive(item))
    }

    fn insert(&mut self, key: &[u8], item: Item) {
        // Once in as many writes as there are items, so that sweeping costs a constant for each.
        self.writes_until_sweep = self.writes_until_sweep.checked_sub(1).unwrap_or_else(|| {
            self.by_key.retain(|_, item| is_alive(item));
            self.by_key.len()
        });
        self.by_key.insert(key.to_vec(), item);
    }

    fn increment(&mut self, key: &[u8], amount: i64) -> Result<i64> {
        let item =
            self.get(key).cloned().unwrap_or(Item { payload: b"0".into(), ..Item::default() });
        let count = str::from_utf8(&item.payload)
            .ok()
            .and_then(|it| it.parse::<i64>().ok()?.checked_add(amount));
        let count = count.ok_or_else(|| {
            Error::Refused("holds a value that is not an integer, or would overflow".into())
        })?;
        self.insert(key, Item { payload: count.to_string().into(), ..item });
        Ok(count)
    }

    fn remove(&mut self, key: &[u8]) -> bool {
        self.by_key.remove(key).is_some_and(|item| is_alive(&item))
    }
}

impl Connection for MemoryConnection {
    fn keep_alive(&mut self) {}

    fn clients(&mut self) -> Option<&mut dyn Clients> {
        None
    }

    fn collections(&mut self) -> Option<&mut dyn Collections> {
        None
    }

    fn databases(&mut self) -> Option<&mut dyn Databases> {
        None
    }

    fn modules(&mut self) -> Option<&mut dyn Modules> {
        None
    }

    fn notifying(&mut self) -> Option<&mut dyn Notifying> {
        None
    }

    fn pieces(&mut self) -> Option<&mut dyn crate::Pieces> {
        None
    }

    fn replication(&mut self) -> Option<&mut dyn Replication> {
        None
    }

    fn scripting(&mut self) -> Option<&mut dyn Scripting> {
        None
    }

    fn tracking(&mut self) -> Option<&mut dyn Tracking> {
        None
    }
}

impl Values for MemoryConnection {
    fn execute(&mut self, ops: &[Op<'_>], _: bool) -> Result<Vec<Outcome>> {
        let mut items = lock(&self.items);
        let deadline =
            |ttl: Option<Duration>| ttl.map(|ttl| now() + ttl.as_micros().div_ceil(1000) as i64);
        let outcome = |op: &Op<'_>| {
            Ok(match *op {
                Op::Get(key) => Outcome::Value(items.get(key).map(|item| item.payload.clone())),
                Op::SetIfAbsent(key, ..) if items.get(key).is_some() => Outcome::Done(false),
                Op::Set(key, value, ttl) | Op::SetIfAbsent(key, value, ttl) => {
                    items.insert(
                        key,
                        Item {
                            payload: value.to_vec(),
                            deadline: deadline(ttl),
                            ..Item::default()
                        },
                    );
                    Outcome::Done(true)
                }
                Op::Delete(key) => Outcome::Done(items.remove(key)),
                Op::Increment(key, amount) => {
                    Outcome::Answer(Answered::Integer(items.increment(key, amount)?))
                }
                Op::Expire(key, ttl) => {
                    let item = items.by_key.get_mut(key).filter(|item| is_alive(item));
                    Outcome::Done(item.map(|item| item.deadline = deadline(ttl)).is_some())
                }
                Op::Command(..) => return Err(Error::runs_no_commands()),
            })
        };
        ops.iter().map(outcome).collect()
    }

    fn is_open(&mut self) -> bool {
        true
    }

    fn mark(&mut self, key: &[u8], value: &[u8]) -> Result {
        self.execute(&[Op::Set(key, value, None)], false).map(drop)
    }
}

impl Scanning for MemoryConnection {
    fn start_scan(&mut self, prefix: &[u8]) -> Result {
        (self.prefix, self.cursor) = (prefix.to_vec(), Bound::Included(prefix.to_vec()));
        Ok(())
    }

    fn scan(&mut self) -> Result<Option<Vec<Key>>> {
        let items = lock(&self.items);
        let rest = items.by_key.range((self.cursor.clone(), Bound::Unbounded));
        let rest = rest
            .take_while(|(key, _)| key.starts_with(&self.prefix))
            .filter(|(_, item)| is_alive(item));
        let page: Vec<Key> = rest.take(KEYS_A_PAGE).map(|(key, _)| key.clone()).collect();
        let Some(last) = page.last() else { return Ok(None) };
        self.cursor = Bound::Excluded(last.clone());
        Ok(Some(page))
    }

    fn sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        let items = lock(&self.items);
        Ok(keys
            .iter()
            .map(|key| items.get(key).map(|item| (key.len() + item.payload.len()) as u64))
            .collect())
    }

    fn rough_sizes(&mut self, keys: &[&[u8]]) -> Result<Vec<Option<u64>>> {
        self.sizes(keys)
    }

    fn contains(&mut self, keys: &[&[u8]]) -> Result<Vec<bool>> {
        Ok(self.sizes(keys)?.iter().map(Option::is_some).collect())
    }

    fn idle_seconds(&mut self, _: &[&[u8]]) -> Result<Option<Vec<u64>>> {
        Ok(None)
    }
}

impl Copying for MemoryConnection {
    fn export(&mut self, keys: &[&[u8]], _: bool) -> Result<Vec<Option<Item>>> {
        let items = lock(&self.items);
        Ok(keys.iter().map(|key| items.get(key).cloned()).collect())
    }

    fn import(&mut self, arrivals: &[(&[u8], &Item)], existing: Existing) -> Result<Vec<Stored>> {
        let mut items = lock(&self.items);
        let import = |&(key, item): &(&[u8], &Item)| {
            if existing == Existing::Keep && items.get(key).is_some() {
                return Stored::Taken;
            }
            items.insert(key, item.clone());
            Stored::Yes
        };
        Ok(arrivals.iter().map(import).collect())
    }

    fn discard(&mut self, keys: &[(&[u8], u64)]) -> Result<u64> {
        let mut items = lock(&self.items);
        Ok(keys.iter().filter(|(key, _)| items.remove(key)).count() as u64)
    }

    /// Every server in memory has this process's clock.
    fn sync_clock(&mut self) -> Result {
        Ok(())
    }
}

impl Inspecting for MemoryConnection {
    fn status(&mut self) -> Result<Status> {
        Ok(Status {
            id: format!("{:p}", Arc::as_ptr(&self.items)),
            is_id_unique: true,
            ..Status::default()
        })
    }

    /// Only its own store can write to it.
    fn writes(&mut self) -> Result<u64> {
        Ok(0)
    }

    fn item_limit(&mut self) -> Result<Option<u64>> {
        Ok(None)
    }

    fn denied_command(&mut self, _: Need, _: &[u8]) -> Result<Option<&'static str>> {
        Ok(None)
    }

    fn slot_map(&mut self) -> Result<Option<Vec<SlotRange>>> {
        Ok(None)
    }
}

impl Fencing for MemoryConnection {
    /// Nothing is ever in flight.
    fn await_close(&mut self) -> Result {
        Ok(())
    }
}
