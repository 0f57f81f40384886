//! Copy, confirm, catch up, hold and commit.

use std::mem;
use std::time::Duration;

use ringway_store::__internal::Pace;

use super::big_keys::BigKeys;
use super::copier::{Activity, Copier, Goal};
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
const KEYS_A_STEP: u64 = 16_384;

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
            "the copy had to start again {MAX_PASSES} times, because proxies kept dropping out, \
             or their journals of written keys overflowed"
        )))
    }

    async fn start_pass(&mut self) -> Result {
        self.show(Activity::Tracking, None);
        self.received.clear();
        self.big = BigKeys::default();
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
        let Goal { expected_keys, expected_bytes, rate, .. } = *self.goal;
        self.show(Activity::Copying, Some(expected_keys));
        self.progress.total_bytes = Some(expected_bytes);
        let mut pace = Pace::new(rate.map(Into::into));
        let usual_bytes = (expected_bytes / expected_keys.max(1)).max(1);
        let step = pace.portion(KEYS_A_STEP).min(self.byte_pace.portion(u64::MAX) / usual_bytes);
        self.collected_at = self.world.now();
        // First, so that one that cannot settle is named early.
        self.add_big_keys(&self.world.known_big_keys());
        self.copy_big_keys().await?;
        while !self.is_lost()
            && let Some(mut keys) = self.world.scan(with_copies).await?
        {
            keys.retain(|key| !self.big.contains(key));
            // An empty page takes a turn too, so that journals are collected all through a long scan.
            let steps = keys.chunks(step.max(1) as usize);
            for keys in steps.chain(keys.is_empty().then_some(&[][..])) {
                if rate.is_some() {
                    self.world.sleep(pace.delay(self.world.now(), keys.len() as u64)).await;
                }
                self.check_interrupted()?;
                let copied = self.world.copy_scanned(keys).await?;
                self.progress.keys += keys.len().saturating_sub(copied.big.len()) as u64;
                self.progress.bytes += copied.bytes;
                self.world.show(self.progress.clone());
                self.byte_pace.charge(copied.bytes);
                if !self.await_byte_rate(None).await? {
                    return Ok(());
                }
                if !copied.big.is_empty() {
                    self.add_big_keys(&copied.big);
                    self.copy_big_keys().await?;
                }
            }
        }
        Ok(())
    }

    /// Keeps up meanwhile, and at least once. Returns whether the pass can go on.
    pub(super) async fn await_byte_rate(&mut self, under_way: Option<&[u8]>) -> Result<bool> {
        while self.keep_up(under_way).await? {
            let delay = self.byte_pace.delay(self.world.now(), 0);
            if delay.is_zero() {
                return Ok(true);
            }
            self.world.sleep(delay.min(COLLECT_EVERY)).await;
            self.check_interrupted()?;
        }
        Ok(false)
    }

    /// Whatever copy has gone missing is made again.
    async fn confirm_copies(&mut self) -> Result {
        let mut has_more = Rule::ConfirmCopies.holds();
        self.collected_at = self.world.now();
        while has_more && self.keep_up(None).await? {
            let lacking;
            (lacking, has_more) = self.world.confirm().await?;
            lacking.into_iter().for_each(|key| self.dirty.note(key));
        }
        Ok(())
    }

    /// Waits outside the hold for what would have it called off. That can be long, so the copies
    /// are looked for afterwards.
    async fn prepare_hold(&mut self) -> Result {
        let start = self.world.now();
        self.collected_at = start;
        while self.keep_up(None).await?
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
    async fn keep_up(&mut self, under_way: Option<&[u8]>) -> Result<bool> {
        if self.world.now() >= self.collected_at + COLLECT_EVERY {
            self.collect().await?;
            self.collected_at = self.world.now();
            if !self.is_lost() {
                self.catch_up_now_and_then(under_way).await?;
            }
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
            let small = self.copy_dirty().await?;
            let changed = self.catch_up_big_keys(None).await?;
            let heaviest = [self.copy_big_keys().await?, changed, small].concat();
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
                        "after {MAX_TRIES} tries, the switch to the new owners did not finish \
                         within --max-pause, because {cause}"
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
            let next = if self.is_lost() || !self.copy_the_rest().await? {
                self.snapshot.record.released()
            } else {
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

    /// Returns whether nothing is left to copy.
    async fn copy_the_rest(&mut self) -> Result<bool> {
        self.copy_dirty().await?;
        self.settle_big_keys().await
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

    pub(super) async fn collect(&mut self) -> Result {
        self.gather().await?;
        // After a commit whose answer was lost, what the servers report is for cleaning to judge.
        if !self.snapshot.record.phase.keeps_journals() {
            return Ok(());
        }
        self.big.take_notes(&mut self.dirty);
        let (written, now) = (self.world.written_keys().await?, self.world.now());
        self.has_missed_writes |= written.is_none();
        for key in written.into_iter().flatten() {
            if !self.big.take_report(&key, now) {
                self.dirty.note(key);
            }
        }
        let now = Some(now).filter(|_| self.snapshot.record.phase != Phase::Holding);
        let scripted_nodes = mem::take(&mut self.dirty.scripted_nodes);
        for key in self.big.judge_reports(&scripted_nodes, now) {
            let is_behind = self.big.get(&key).is_behind();
            if Rule::DistrustUnexplainedReports.holds()
                && !self.world.has_lost_fields_to_expiry(&key, is_behind).await?
            {
                self.big.get(&key).spoil();
            }
        }
        Ok(())
    }

    /// Big keys are only noted as needing a copy.
    async fn copy_dirty(&mut self) -> Result<Vec<String>> {
        self.big.take_notes(&mut self.dirty);
        let mut dirty = mem::take(&mut self.dirty);
        self.has_missed_writes |= dirty.has_overflowed;
        self.world.load(&dirty).await?;
        let copied = self.world.copy(&Vec::from_iter(mem::take(&mut dirty.keys))).await?;
        self.add_big_keys(&copied.big);
        Ok(copied.heaviest)
    }
}
