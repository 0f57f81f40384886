//! The copier collects every member's confirmation and journal, and fences those that are silent.

use std::collections::BTreeSet;
use std::time::Duration;

use super::copier::Copier;
use super::journal::{Report, Request};
use super::record::{Listing, Phase};
use super::rule::Rule;
use super::world::World;
use crate::{Error, Result};

const UNSETTLED: &str = "has requests that a node has not answered, a blocked client that CLIENT UNBLOCK \
    has not ended, or a subscriber that cannot listen on a new node; see its log";

impl<W: World> Copier<'_, W> {
    /// Returns once all members have confirmed the record as it then is, which may be a later one.
    pub(super) async fn gather(&mut self) -> Result {
        let (start, mut confirmed) = (self.world.now(), BTreeSet::new());
        let mut answering_since = start;
        loop {
            self.check_interrupted()?;
            let Some((laggard, cause)) = self.ask_all(&mut confirmed).await? else {
                self.wait_for(None);
                return Ok(());
            };
            let (revision, asked) = (self.snapshot.record.revision, self.world.now());
            self.refresh().await?;
            if self.snapshot.record.phase == Phase::Holding
                && self.world.now() > start + self.goal.max_pause
            {
                // A frozen member cannot let go for itself.
                self.try_swap(self.snapshot.record.released(), None).await?;
            }
            let silent = self
                .snapshot
                .members
                .iter()
                .find(|it| !it.is_live && !confirmed.contains(&it.id))
                .cloned();
            match silent {
                _ if self.snapshot.record.revision != revision => {}
                Some(silent) if self.world.can_kill() => self.fence(&silent).await?,
                Some(Listing { id, address, .. }) => {
                    self.wait_for(Some(format!(
                        "proxy {id} at {address} is silent, and memcached cannot end its connections; \
                         once you are sure that its process is gone, run `ringway reshard --forget-proxy {id}` on this pool"
                    )));
                    self.pause().await?;
                    answering_since = self.world.now();
                }
                None => {
                    let cause = format!("proxy {} at {} {cause}", laggard.id, laggard.address);
                    if asked
                        > answering_since
                            + self.goal.patience
                            + 2 * Duration::from_millis(laggard.lease_ms)
                    {
                        return Err(Error::Failed(cause));
                    }
                    self.wait_for(Some(cause));
                    self.pause().await?;
                    // Time spent waiting for the registry is not the member's.
                    answering_since +=
                        (self.world.now() - asked).saturating_sub(Duration::from_secs(1));
                }
            }
            if self.snapshot.record.revision != revision {
                confirmed.clear();
                answering_since = self.world.now();
            }
        }
    }

    /// Asks those that have not confirmed, and returns one that still has not, with the reason.
    async fn ask_all(
        &mut self,
        confirmed: &mut BTreeSet<String>,
    ) -> Result<Option<(Listing, String)>> {
        let (revision, term) = (self.snapshot.record.revision, self.snapshot.record.term);
        let pending: Vec<_> = self
            .snapshot
            .members
            .iter()
            .filter(|it| !confirmed.contains(&it.id))
            .cloned()
            .collect();
        let request = |member: &Listing| Request {
            revision,
            term,
            received: self.received.get(&member.id).copied(),
            big_keys: self.big.names(),
        };
        let requests: Vec<_> = pending.iter().map(|member| (member, request(member))).collect();
        let mut laggard = None;
        for (member, answer) in pending.iter().zip(self.world.ask(&requests).await) {
            let cause = match answer {
                Ok(Report { objection: Some(objection), .. })
                    if !self.goal.allows_parting && self.snapshot.record.phase.keeps_journals() =>
                {
                    return Err(Error::Parting(vec![objection]));
                }
                // One of the two works on a server whose writes no longer count.
                Ok(report)
                    if Rule::ComparePrimaries.holds()
                        && let Some(cause) = self.world.disputed_primary(&report)? =>
                {
                    self.absorb(&member.id, report);
                    self.has_missed_writes = true;
                    cause
                }
                Ok(report) => {
                    let is_current =
                        report.revision == revision || !Rule::ConfirmByRevision.holds();
                    let is_settled = report.is_settled;
                    // It kept the question waiting until the hold was called off.
                    if report.revision > revision && self.snapshot.record.phase == Phase::Holding {
                        self.last_wait =
                            Some(format!("proxy {} at {} {UNSETTLED}", member.id, member.address));
                    }
                    self.absorb(&member.id, report);
                    match (is_current, is_settled) {
                        (true, true) => {
                            confirmed.insert(member.id.clone());
                            continue;
                        }
                        (true, false) => UNSETTLED.to_owned(),
                        (false, _) => {
                            "has not yet seen the latest change to the pool's record".to_owned()
                        }
                    }
                }
                Err(Error::Unreachable(cause)) => cause,
                Err(error) => {
                    return Err(Error::Failed(format!(
                        "proxy {} at {} {error}",
                        member.id, member.address
                    )));
                }
            };
            laggard = Some((member.clone(), cause));
        }
        Ok(laggard)
    }

    fn absorb(&mut self, member: &str, report: Report) {
        self.pause_ms = self.pause_ms.max(if self.snapshot.record.phase == Phase::Cleaning {
            report.pause_ms
        } else {
            0.0
        });
        let before = self.received.insert(member.to_owned(), report.hand_overs).unwrap_or(0);
        let has_gap = report.hand_overs != before + u64::from(!report.journal.is_empty());
        self.has_missed_writes |= (has_gap && Rule::NoticeMissedHandOver.holds())
            || (report.journal.has_overflowed && Rule::NoticeOverflow.holds());
        self.big.has_earlier_proxy |= !report.notes_members;
        self.dirty.absorb(report.journal);
    }

    /// Without a lease it opens no connection, and a new lease takes a swap, which this one would lose to.
    async fn fence(&mut self, member: &Listing) -> Result {
        let connection = self.snapshot.record.member_connection(&member.id);
        if Rule::KillSilentMembers.holds() {
            self.world.kill(&|name| name == connection).await?;
        }
        if !self.try_swap(self.snapshot.record.having_lost(None), Some(&member.id)).await? {
            self.refresh().await?;
        }
        Ok(())
    }

    /// Whether the pass has missed a write, and must start again.
    pub(super) fn is_lost(&self) -> bool {
        self.has_missed_writes
            || self.dirty.has_overflowed
            || (self.losses != Some(self.snapshot.record.losses) && Rule::NoticeLostMember.holds())
    }
}
