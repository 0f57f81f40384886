//! Copy, confirm, catch up, hold and commit.

use std::mem;
use std::time::Duration;

use ringway_store::__internal::Pace;

use super::copier::{Activity, Copier};
use super::record::{Phase, Snapshot};
use super::rule::Rule;
use super::world::World;
use crate::{Error, Result};

const MAX_PASSES: usize = 20;
const MAX_TRIES: usize = 5;
/// A round of catching up that takes less goes straight on to the hold.
const QUICK_ROUND: Duration = Duration::from_millis(5);
const COLLECT_EVERY: Duration = Duration::from_millis(100);
/// Replicas that are merely far away are not worth a word.
const QUIET_WAIT: Duration = Duration::from_millis(500);
const KEYS_A_STEP: usize = 8192;

impl<W: World> Copier<'_, W> {
    pub(super) async fn copy_and_commit(&mut self) -> Result {
        for _ in 0..MAX_PASSES {
            self.start_pass().await?;
            // On the first pass too, since an ejection may have left a stray after the check.
            self.copy_all(Rule::DeleteOrphanedCopies.holds()).await?;
            if self.catch_up().await? {
                return Ok(());
            }
        }
        Err(Error::Failed(format!(
            "the copy had to start again {MAX_PASSES} times, because proxies kept going missing or their journals overflowed"
        )))
    }

    async fn start_pass(&mut self) -> Result {
        self.show(Activity::Tracking, None);
        self.received.clear();
        self.gather().await?;
        // The scan will see all that was written up to here.
        self.dirty.forget_keys();
        (self.losses, self.has_missed_writes) = (Some(self.snapshot.record.losses), false);
        let Snapshot { record, members } = &self.snapshot;
        // One that was forgotten and came back answers for its own connections.
        let departed = record.departed.iter().filter(|&id| members.iter().all(|it| it.id != *id));
        let departed: Vec<_> = departed.map(|id| record.member_connection(id)).collect();
        if !departed.is_empty() && Rule::KillDepartedMembers.holds() {
            self.world.kill(&|name| departed.iter().any(|it| it == name)).await?;
        }
        self.world.start_pass().await
    }

    async fn copy_all(&mut self, with_copies: bool) -> Result {
        self.show(Activity::Copying, Some(self.goal.expected_keys));
        let (mut collected, mut pace) = (self.world.now(), Pace::new(self.goal.rate));
        while let Some(keys) = self.world.scan(with_copies).await? {
            // An empty page takes a turn too, so that journals are collected all through a long scan.
            let steps = keys.chunks(pace.batch_size(KEYS_A_STEP));
            for keys in steps.chain(keys.is_empty().then_some(&[][..])) {
                if self.goal.rate.is_some() {
                    self.world.sleep(pace.delay(self.world.now(), keys.len())).await;
                }
                self.check_interrupted()?;
                self.world.copy_scanned(keys).await?;
                self.progress.keys += keys.len() as u64;
                self.world.show(self.progress.clone());
                if !self.keep_up(&mut collected).await? {
                    return Ok(());
                }
            }
        }
        Ok(())
    }

    /// Whatever copy has gone missing is made again.
    async fn confirm_copies(&mut self) -> Result {
        let (mut collected, mut has_more) = (self.world.now(), Rule::ConfirmCopies.holds());
        while has_more && self.keep_up(&mut collected).await? {
            let lacking;
            (lacking, has_more) = self.world.confirm().await?;
            lacking.into_iter().for_each(|key| self.dirty.note(key));
        }
        Ok(())
    }

    /// Waits outside the hold for what would have it called off. That can be long, so the copies
    /// are looked for afterwards.
    async fn prepare_hold(&mut self) -> Result {
        let (start, mut collected) = (self.world.now(), self.world.now());
        while self.keep_up(&mut collected).await?
            && let Some(laggard) = self.world.lagging_replica(false).await?
        {
            self.check_interrupted()?;
            if self.world.now() >= start + QUIET_WAIT {
                self.wait_for(Some(laggard));
            }
        }
        self.wait_for(None);
        self.confirm_copies().await?;
        self.world.prepare_hold().await
    }

    /// Keeps the journals from overflowing during long work. Returns whether the pass can go on.
    async fn keep_up(&mut self, collected: &mut Duration) -> Result<bool> {
        if self.world.now() >= *collected + COLLECT_EVERY {
            self.collect().await?;
            *collected = self.world.now();
        }
        if self.dirty.is_long() && !self.is_lost() {
            self.copy_dirty().await?;
        }
        Ok(!self.is_lost())
    }

    /// Returns whether it committed. If not, the pass is lost.
    async fn catch_up(&mut self) -> Result<bool> {
        let (mut previous, mut tries) = (Duration::MAX, 0);
        while !self.is_lost() {
            self.show(Activity::CatchingUp, None);
            if previous == Duration::MAX {
                self.prepare_hold().await?;
            }
            self.collect().await?;
            let (start, count) = (self.world.now(), self.dirty.keys.len());
            let heaviest = self.copy_dirty().await?;
            let took = self.world.now() - start;
            if took >= QUICK_ROUND && took < previous - previous / 10 {
                previous = took;
                continue;
            }
            self.last_wait = None;
            if took <= (self.goal.max_pause / 2).max(QUICK_ROUND) && self.hold().await? {
                return Ok(true);
            }
            (previous, tries) = (Duration::MAX, tries + 1);
            if tries == MAX_TRIES && !self.is_lost() {
                if let Some(cause) = &self.last_wait {
                    return Err(Error::Failed(format!(
                        "after {MAX_TRIES} tries, no hold ended within --max-pause, because {cause}"
                    )));
                }
                return Err(Error::Failed(format!(
                    "after {MAX_TRIES} tries, the keys that keep changing could not be copied within --max-pause. \
                     The last round took {} ms for {count} keys, and the heaviest were: {}. \
                     Raise --max-pause, or wait for fewer writes",
                    took.as_millis(),
                    if heaviest.is_empty() { "none".to_owned() } else { heaviest.join(", ") }
                )));
            }
        }
        Ok(false)
    }

    /// Returns whether it committed.
    async fn hold(&mut self) -> Result<bool> {
        self.show(Activity::Holding, None);
        while let Some(held) = self.snapshot.record.held().filter(|_| !self.is_lost()) {
            if !self.try_swap(held, None).await? {
                self.refresh().await?;
            }
        }
        let give_up = self.world.now() + self.goal.max_pause / 2;
        while self.snapshot.record.phase == Phase::Holding {
            self.collect().await?;
            if self.snapshot.record.phase != Phase::Holding {
                break;
            }
            let next = if self.is_lost() {
                self.snapshot.record.released()
            } else {
                self.copy_dirty().await?;
                if Rule::CheckServersBeforeCommit.holds() {
                    self.world.check().await?;
                }
                match self.are_copies_replicated(give_up).await? {
                    true => self.snapshot.record.committed(),
                    false => self.snapshot.record.released(),
                }
            };
            if !self.try_swap(next, None).await? {
                self.settle().await?;
            }
        }
        Ok(self.snapshot.record.phase == Phase::Cleaning)
    }

    /// A failover just after the commit would lose every copy that its replica lacks.
    async fn are_copies_replicated(&mut self, give_up: Duration) -> Result<bool> {
        while Rule::AwaitReplicasBeforeCommit.holds()
            && let Some(laggard) = self.world.lagging_replica(true).await?
        {
            if self.world.now() >= give_up {
                self.last_wait = Some(laggard);
                return Ok(false);
            }
        }
        Ok(true)
    }

    /// A commit that failed may yet land, and a copy made after it would undo a client's write.
    /// So this returns only once the record is past the revision that the commit named.
    async fn settle(&mut self) -> Result {
        let revision = self.snapshot.record.revision;
        self.refresh().await?;
        while self.snapshot.record.revision == revision && Rule::SettleDoubtfulCommit.holds() {
            if !self.try_swap(self.snapshot.record.next(), None).await? {
                self.refresh().await?;
            }
        }
        Ok(())
    }

    async fn collect(&mut self) -> Result {
        self.gather().await?;
        // After a commit whose answer was lost, what the servers report is for cleaning to judge.
        if self.snapshot.record.phase.keeps_journals() {
            match self.world.written_keys().await? {
                Some(keys) => keys.into_iter().for_each(|key| self.dirty.note(key)),
                None => self.has_missed_writes = true,
            }
        }
        Ok(())
    }

    async fn copy_dirty(&mut self) -> Result<Vec<String>> {
        let mut dirty = mem::take(&mut self.dirty);
        self.has_missed_writes |= dirty.has_overflowed;
        self.world.load(&dirty).await?;
        self.world.copy(&mem::take(&mut dirty.keys).into_iter().collect::<Vec<_>>()).await
    }
}
