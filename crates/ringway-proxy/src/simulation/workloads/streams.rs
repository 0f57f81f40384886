//! `XREAD` with `$`: once it has reached a server, it passes over no entry, however often it is sent.
//!
//! An entry's id is the pool's serial number when it was added, so ids also tell the time.

use std::cell::RefCell;
use std::collections::BTreeMap;

use super::{STREAMS, any_of, block_time, inspect_timeout};
use crate::simulation::client::{Client, NoReply, words};
use crate::simulation::executor::now;

/// A read is known to the servers by its `COUNT`, which is more than any stream's length.
const LEAST_COUNT: usize = 1_000_000;

#[derive(Default)]
pub(in crate::simulation) struct Streams {
    /// The key and id of each entry whose writer was answered.
    added: RefCell<Vec<(usize, usize)>>,
    /// For each read, when it first and last reached a server.
    tries: RefCell<BTreeMap<usize, (usize, usize)>>,
    answered: RefCell<Vec<Read>>,
}

struct Read {
    reader: String,
    key: usize,
    count: usize,
    ids: Vec<usize>,
}

impl Streams {
    pub(in crate::simulation) fn note_try(&self, count: usize, serial: usize) {
        self.tries.borrow_mut().entry(count).or_insert((serial, serial)).1 = serial;
    }

    pub(super) fn check(&self) -> Result<(), String> {
        for Read { reader, key, count, ids } in self.answered.borrow().iter() {
            let tries = self.tries.borrow().get(count).copied();
            let (first, last) = tries.ok_or(format!("{reader} is answered by no server"))?;
            let due = first..ids.last().map_or(last, |&id| id.max(last));
            let is_skipped =
                |(stream, id): &&_| stream == key && due.contains(id) && !ids.contains(id);
            if let Some((_, id)) = self.added.borrow().iter().find(is_skipped) {
                return Err(format!("{reader} gets {ids:?} of k{key}, and so skips {id}"));
            }
            if let Some(id) = ids.iter().find(|&&id| id < count - LEAST_COUNT) {
                return Err(format!("{reader} gets {id} of k{key}, which is from before it asked"));
            }
        }
        Ok(())
    }
}

pub(super) async fn write(client: &Client) -> Result<(), NoReply> {
    let key = any_of(STREAMS);
    let reply = client.ask(&[&format!("XADD k{key} * field value")]).await?;
    client.proxy.pool.workloads.streams.added.borrow_mut().push((key, ids(&reply)[0]));
    Ok(())
}

pub(super) async fn read(client: &Client) -> Result<(), NoReply> {
    let pool = &client.proxy.pool;
    let (key, count, time) = (any_of(STREAMS), LEAST_COUNT + pool.next_serial(), block_time());
    let command = format!("XREAD COUNT {count} BLOCK {} STREAMS k{key} $", time.as_millis());
    let sent_at = now();
    let ids = ids(&client.ask(&[&command]).await?);
    if ids.is_empty() {
        inspect_timeout(client, sent_at, time);
    }
    let read = Read { reader: client.name.clone(), key, count, ids };
    pool.workloads.streams.answered.borrow_mut().push(read);
    Ok(())
}

fn ids(reply: &[u8]) -> Vec<usize> {
    words(reply).iter().filter_map(|word| word.strip_suffix("-0")?.parse().ok()).collect()
}
