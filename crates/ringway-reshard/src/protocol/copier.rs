//! The copier's part: claim the move, take it through its phases, and finish or stop cleanly.

use std::collections::BTreeMap;
use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use ringway_store::__internal::{Count, Pace};
use serde::{Deserialize, Serialize};

use super::big_keys::BigKeys;
use super::journal::Journal;
use super::record::{Move, Phase, Record, Snapshot, Summary};
use super::rule::Rule;
use super::world::World;
use crate::{Error, Result};

pub(super) const RETRY_PAUSE: Duration = Duration::from_millis(100);
pub(crate) const MAX_FAILOVERS: usize = 20;

pub struct Goal {
    /// Names this run.
    pub copier: String,
    pub moving: Move,
    pub aborts: bool,
    pub expected_keys: u64,
    pub expected_bytes: u64,
    pub rate: Option<NonZeroU32>,
    pub byte_rate: Option<NonZeroU64>,
    pub max_pause: Duration,
    /// How long a proxy may leave the copier without an answer, beyond its lease.
    pub patience: Duration,
    /// Whether to wait without end for the registry, or only with that patience.
    pub awaits_registry: bool,
    pub forgets_copier: bool,
    pub allows_parting: bool,
}

#[derive(Clone, PartialEq, Debug, Serialize, Deserialize)]
pub struct Progress {
    pub step: Activity,
    pub keys: u64,
    pub total_keys: Option<u64>,
    #[serde(default)]
    pub bytes: u64,
    #[serde(default)]
    pub total_bytes: Option<u64>,
    /// How long the step has taken, when the proxies are told.
    #[serde(default)]
    pub seconds: Option<f64>,
    /// Whoever keeps it from going on, in words.
    pub waiting_for: Option<String>,
}

#[derive(Clone, Copy, PartialEq, Debug, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Activity {
    Checking,
    Tracking,
    Copying,
    CatchingUp,
    Holding,
    Cleaning,
    Verifying,
    Aborting,
}

pub(super) struct Copier<'a, W> {
    pub(super) world: &'a mut W,
    pub(super) goal: &'a Goal,
    pub(super) snapshot: Snapshot,
    pub(super) progress: Progress,
    /// What must be copied again.
    pub(super) dirty: Journal,
    pub(super) big: BigKeys,
    pub(super) byte_pace: Pace,
    /// When the journals were last collected during long work, and when big keys next catch up.
    pub(super) collected_at: Duration,
    pub(super) next_catch_up: Duration,
    /// The last hand-over that arrived from each member, in this pass.
    pub(super) received: BTreeMap<String, u64>,
    /// The record's count when this pass began, or `None` between passes.
    pub(super) losses: Option<u64>,
    pub(super) has_missed_writes: bool,
    pub(super) pause_ms: f64,
    /// Whoever it last had to wait for, in words.
    pub(super) last_wait: Option<String>,
}

/// `seen` is what the goal was checked against. Returns `None` after an abort.
pub async fn run(world: &mut impl World, goal: &Goal, seen: Snapshot) -> Result<Option<Summary>> {
    check_predecessor(&seen.record, world.can_kill() || goal.forgets_copier)?;

    let mut copier = Copier {
        world,
        goal,
        snapshot: seen,
        progress: Progress::at(Activity::Tracking, None),
        dirty: Journal::default(),
        big: BigKeys::default(),
        byte_pace: Pace::new(goal.byte_rate),
        collected_at: Duration::ZERO,
        next_catch_up: Duration::ZERO,
        received: BTreeMap::new(),
        losses: None,
        has_missed_writes: false,
        pause_ms: 0.0,
        last_wait: None,
    };
    let mut failovers = 0..MAX_FAILOVERS;
    loop {
        copier.claim().await?;
        let term = copier.snapshot.record.term;
        let outcome = copier.carry_out().await;
        let Err(error) = &outcome else { return outcome };
        copier.stop().await;
        // In a new term, it goes on as any successor would: before the commit it copies every key
        // again, and after it, it copies none and scans for what to delete.
        let goes_on = !needs_operator(error, copier.snapshot.record.phase)
            && failovers.next().is_some()
            && copier.world.follow_failover().await
            && copier.snapshot.record.term == term
            && copier.refresh().await.is_ok()
            && copier.snapshot.record.phase != Phase::Idle;
        if !goes_on {
            return outcome;
        }
    }
}

/// Whether going on would pass over a refusal. In cleaning, one that names a key is about a write to it.
fn needs_operator(error: &Error, phase: Phase) -> bool {
    match error {
        Error::Parting(_) => true,
        Error::Servers(error) => phase == Phase::Cleaning && error.key().is_some(),
        _ => false,
    }
}

/// Fails if a run may not take over from the record's copier.
pub(crate) fn check_predecessor(record: &Record, is_fenced: bool) -> Result {
    match &record.copier {
        Some(copier) if !is_fenced => Err(Error::Failed(format!(
            "the copier {copier} did not stop cleanly, and memcached cannot end its connections; \
             once you are sure that its process is gone, add --forget-copier"
        ))),
        _ => Ok(()),
    }
}

/// The swap that removes a silent member on the operator's word, and that member's id.
pub fn forget<'a>(snapshot: &'a Snapshot, id_or_address: &str) -> Result<(Record, &'a str)> {
    let named = snapshot
        .members
        .iter()
        .filter(|it| [&it.id, &it.address].iter().any(|it| *it == id_or_address));
    match named.min_by_key(|member| member.is_live) {
        Some(member) if member.is_live => Err(Error::Failed(format!(
            "proxy {} is live, so it cannot be forgotten; stop it, and let its lease run out",
            member.id
        ))),
        Some(member) => Ok((snapshot.record.having_lost(Some(&member.id)), &member.id)),
        None => Err(Error::Invalid(format!(
            "the pool has no proxy {id_or_address:?}; --status lists them"
        ))),
    }
}

impl<W: World> Copier<'_, W> {
    async fn claim(&mut self) -> Result {
        let Goal { copier, moving, aborts, max_pause, .. } = self.goal;
        let Record { term, phase, .. } = self.snapshot.record;
        while !self.is_ours() || self.snapshot.record.term == term {
            let record = &self.snapshot.record;
            let is_same_stage =
                record.phase == phase || (record.phase.keeps_journals() && phase.keeps_journals());
            if record.term != term || !is_same_stage {
                return Err(Error::failed(
                    "another run has advanced the move meanwhile, so this one changed nothing; \
                     see --status",
                ));
            }
            let claimed =
                record.claimed(copier, moving.clone(), *aborts, max_pause.as_millis() as u64);
            if !self.try_swap(claimed, None).await? {
                self.snapshot = self.read().await?;
            }
        }
        Ok(())
    }

    async fn carry_out(&mut self) -> Result<Option<Summary>> {
        self.world.connect(&self.snapshot.record.copier_connection()).await?;
        // A successor that came before this could not have killed these connections.
        if Rule::CheckRecordAfterConnecting.holds() {
            self.refresh().await?;
        }
        let record = self.snapshot.record.clone();
        if Rule::KillEarlierCopiers.holds() {
            self.world.kill(&|name| record.is_earlier_copier(name)).await?;
        }
        let summary = match record.phase {
            Phase::Aborting => {
                self.show(Activity::Aborting, None);
                self.world.delete_copies().await?;
                self.finish().await.map(|_| None)?
            }
            Phase::Cleaning => Some(self.clean(false).await?),
            _ => {
                self.copy_and_commit().await?;
                Some(self.clean(true).await?)
            }
        };
        while self.snapshot.record.phase != Phase::Idle {
            if !self.try_swap(self.snapshot.record.finished(summary.clone()), None).await? {
                self.refresh().await?;
            }
        }
        Ok(summary)
    }

    async fn clean(&mut self, has_copied: bool) -> Result<Summary> {
        self.show(Activity::Cleaning, None);
        // No server is called removable while a proxy may not have heard of the commit.
        self.gather().await?;
        self.world.clean(has_copied).await?;
        let (moved_keys, removable) = self.finish().await?;
        Ok(Summary { moved_keys, pause_ms: self.pause_ms, removable })
    }

    /// A failover just after the end would bring back, as strays, the keys that its replica still has.
    /// That loses nothing, so a replica that stays behind is only warned of.
    async fn finish(&mut self) -> Result<(u64, Vec<String>)> {
        let (give_up, mut laggard) = (self.world.now() + self.goal.patience / 2, None);
        while Rule::AwaitReplicasAfterDeleting.holds() {
            laggard = self.world.unreplicated_deletions().await?;
            if laggard.is_none() || self.world.now() >= give_up {
                break;
            }
        }
        self.world.finish(laggard).await
    }

    /// Lets go of any held requests, and says so if nothing of this run is in flight.
    async fn stop(&mut self) {
        self.try_stop(|record| (record.phase == Phase::Holding).then(|| record.released())).await;
        if self.world.close().await {
            self.try_stop(|record| Some(Record { copier: None, ..record.released() })).await;
        }
    }

    async fn try_stop(&mut self, change: impl Fn(&Record) -> Option<Record>) {
        for _ in 0..5 {
            let Ok(snapshot) = self.world.read().await else { return };
            self.snapshot = snapshot;
            let Some(changed) = change(&self.snapshot.record).filter(|_| self.is_ours()) else {
                return;
            };
            if let Ok(true) = self.try_swap(changed, None).await {
                return;
            }
        }
    }

    fn is_ours(&self) -> bool {
        self.snapshot.record.copier.as_ref() == Some(&self.goal.copier)
    }

    /// Returns `false` if it lost, or if its outcome is unknown. Only the record can then tell.
    pub(super) async fn try_swap(&mut self, after: Record, leaver: Option<&str>) -> Result<bool> {
        match self.world.swap(&self.snapshot.record, &after, leaver).await {
            Ok(true) => {
                self.snapshot.record = after;
                self.snapshot.members.retain(|member| Some(&*member.id) != leaver);
                Ok(true)
            }
            Ok(false) => Ok(false),
            Err(Error::Unreachable(_)) => self.pause().await.map(|()| false),
            Err(error) => Err(error),
        }
    }

    /// Reads the record again, and fails if this run has been replaced.
    pub(super) async fn refresh(&mut self) -> Result {
        let snapshot = self.read().await?;
        if snapshot.record.id != self.snapshot.record.id
            || snapshot.record.revision < self.snapshot.record.revision
        {
            return Err(Error::failed(
                "the pool's record has gone backwards, as after restoring a backup; see the proxies' logs",
            ));
        }
        if snapshot.record.term != self.snapshot.record.term {
            return Err(Error::failed("another run has taken this move over"));
        }
        self.snapshot = snapshot;
        Ok(())
    }

    async fn read(&mut self) -> Result<Snapshot> {
        let give_up = self.world.now() + self.goal.patience;
        loop {
            match self.world.read().await {
                Err(Error::Unreachable(cause))
                    if self.goal.awaits_registry || self.world.now() < give_up =>
                {
                    self.wait_for(Some(cause));
                    self.pause().await?;
                }
                outcome => return outcome,
            }
        }
    }

    pub(super) async fn pause(&mut self) -> Result {
        self.world.sleep(RETRY_PAUSE).await;
        self.check_interrupted()
    }

    pub(super) fn check_interrupted(&self) -> Result {
        if self.world.is_interrupted() { Err(Error::failed("interrupted")) } else { Ok(()) }
    }

    pub(super) fn show(&mut self, step: Activity, total_keys: Option<u64>) {
        self.progress = Progress::at(step, total_keys);
        self.world.show(self.progress.clone());
    }

    pub(super) fn wait_for(&mut self, whom: Option<String>) {
        self.last_wait = whom.clone().or(self.last_wait.take());
        if self.progress.waiting_for != whom {
            self.progress.waiting_for = whom;
            self.world.show(self.progress.clone());
        }
    }
}

impl Progress {
    pub fn at(step: Activity, total_keys: Option<u64>) -> Self {
        Self {
            step,
            keys: 0,
            total_keys,
            bytes: 0,
            total_bytes: None,
            seconds: None,
            waiting_for: None,
        }
    }

    pub fn count(&self) -> Count {
        let Self { keys, total_keys, bytes, total_bytes, .. } = *self;
        Count { keys, total_keys, bytes, total_bytes }
    }

    /// How long the step has taken. A copier of an earlier release gives only the rate.
    pub fn seconds_taken(&self, keys_per_second: f64) -> f64 {
        self.seconds.unwrap_or(self.keys as f64 / keys_per_second).max(0.001)
    }

    pub fn seconds_left(&self, keys_per_second: f64) -> Option<f64> {
        let (done, total) = self.count().work();
        let left = total.filter(|_| done > 0)?.saturating_sub(done);
        Some(left as f64 * self.seconds_taken(keys_per_second) / done as f64)
    }
}
