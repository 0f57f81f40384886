//! The big keys of a move under traffic. The protocol knows a key by its name, in all databases.

use std::collections::{BTreeMap, VecDeque};

use ringway_backend::Key;

use super::LiveMove;
use crate::Result;
use crate::engine::{Advance, BigCopy, Transfer, Writes};
use crate::pool::owners;

#[derive(Default)]
pub(super) struct BigKeys {
    copies: BTreeMap<Key, Vec<BigCopy>>,
    /// Of one key, in each database where it is big.
    transfers: VecDeque<Transfer>,
}

/// How far the copy of a big key is.
#[derive(Clone, Copy, Debug)]
pub struct PieceCopied {
    /// What this call has copied.
    pub bytes: u64,
    /// `None` once it is whole.
    pub bytes_left: Option<u64>,
    /// The key has become another meanwhile.
    pub is_spoiled: bool,
}

impl LiveMove {
    /// Those that the check found.
    pub fn big_keys(&self) -> Vec<Key> {
        self.plan.iter().flat_map(|plan| plan.big_keys()).map(|it| it.key).collect()
    }

    /// The place of a key's old owner in its topology.
    pub fn old_node_of(&self, key: &[u8]) -> Option<usize> {
        owners(&self.job.old.placement, &[key.to_vec()]).pop().flatten()
    }

    /// Gives up any copy that is under way, and starts on this key's. Where it is not big, it is
    /// copied at once.
    pub fn start_big_copy(&mut self, key: &[u8]) -> Result<PieceCopied> {
        self.abandon_big_copy()?;
        self.big.copies.remove(key);
        let copied = self.copy_entries(self.run()?.find_moving(&[key.to_vec()])?)?;
        let transfers = copied.big.into_iter().map(|(from, entry)| Transfer::new(from, entry));
        self.big.transfers = transfers.collect();
        Ok(self.big.progress(copied.bytes, false))
    }

    /// Goes on with the copy that was last started.
    pub fn copy_piece(&mut self, key: &[u8]) -> Result<PieceCopied> {
        let Some(mut transfer) = self.big.transfers.pop_front() else {
            return Ok(self.big.progress(0, false));
        };
        let (run, before) = (self.run()?, transfer.copied_bytes());
        run.unseal()?;
        Ok(match run.advance(&mut transfer)? {
            Advance::Unfinished => {
                let bytes = transfer.copied_bytes().saturating_sub(before);
                self.big.transfers.push_front(transfer);
                self.big.progress(bytes, false)
            }
            Advance::Finished(copy) => {
                self.big.copies.entry(key.to_vec()).or_default().extend(copy.map(|it| *it));
                self.big.progress(transfer.bytes() - before, false)
            }
            Advance::Changed => self.big.progress(0, true),
        })
    }

    /// Deletes the pieces of a copy that will not be finished.
    pub fn abandon_big_copy(&mut self) -> Result {
        let transfers = std::mem::take(&mut self.big.transfers);
        transfers.front().map_or(Ok(()), |transfer| self.run()?.abandon_transfer(transfer))
    }

    /// Returns `false` if the whole key must be copied again.
    pub fn catch_up(&mut self, key: &[u8], writes: &Writes) -> Result<bool> {
        let mut copies = self.big.copies.remove(key).unwrap_or_default();
        let (run, mut is_current) = (self.run()?, true);
        run.unseal()?;
        let mut others = run.find_moving(&[key.to_vec()])?;
        for entries in others.values_mut() {
            entries.retain(|entry| copies.iter().all(|copy| copy.db() != entry.db));
        }
        for copy in &mut copies {
            is_current &= run.catch_up(copy, writes)?;
        }
        is_current &= self.copy_entries(others)?.big.is_empty();
        self.big.copies.insert(key.to_vec(), copies);
        Ok(is_current)
    }

    /// Whether fields of it have expired since it was last looked at. If it `is_behind` writes that
    /// were noted, its length cannot tell.
    pub fn has_lost_fields_to_expiry(&mut self, key: &[u8], is_behind: bool) -> Result<bool> {
        let (Some(run), BigKeys { copies, transfers }) = (&self.run, &mut self.big) else {
            return Ok(false);
        };
        let under_way = transfers.iter_mut().filter_map(|transfer| transfer.copy_of(key));
        let mut has_lost = false;
        for copy in copies.get_mut(key).into_iter().flatten().chain(under_way) {
            has_lost |= run.has_lost_fields_to_expiry(copy, is_behind)?;
        }
        Ok(has_lost)
    }

    /// The big keys whose copies differ from them in length or deadline.
    pub fn unlike_copies(&self) -> Result<Vec<Key>> {
        self.run()?.unlike_copies(self.big.copies.values().flatten().cloned().collect())
    }
}

impl BigKeys {
    fn progress(&self, bytes: u64, is_spoiled: bool) -> PieceCopied {
        let left = self.transfers.iter().map(|it| it.bytes() - it.copied_bytes());
        PieceCopied { bytes, bytes_left: left.reduce(|a, b| a + b), is_spoiled }
    }
}
