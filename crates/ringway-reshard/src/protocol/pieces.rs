//! When the copier copies a big key, catches it up, or gives up on it.

use std::time::Duration;

use ringway_backend::{Key, quoted_key};

use super::copier::{Activity, Copier};
use super::rule::Rule;
use super::world::World;
use crate::{Error, Result};

/// For one key, each spoiled before it was whole.
const MAX_COPIES: usize = 5;
const COPIES_BEFORE_THE_HOLD: usize = 2;
/// While other work goes on. It is often enough for a copy to outlive no deadline that keeps moving.
const CATCH_UP_EVERY: Duration = Duration::from_millis(500);

impl<W: World> Copier<'_, W> {
    pub(super) fn add_big_keys(&mut self, keys: &[Key]) {
        keys.iter().for_each(|key| self.big.add(key, self.world.old_node_of(key)));
    }

    /// Copies those that have no sound copy, and are not left for the hold. Returns words for them.
    pub(super) async fn copy_big_keys(&mut self) -> Result<Vec<String>> {
        let due = self.big.spoiled().filter(|(_, big)| !big.awaits_hold);
        let due: Vec<_> = due.map(|(key, _)| key.clone()).collect();
        if due.iter().any(|key| self.big.get(key).cost.is_none()) {
            // This tells the proxies of them. Until then, every write would spoil a copy.
            self.collect().await?;
        }
        for key in &due {
            self.copy_under_traffic(key).await?;
        }
        Ok(due.iter().map(|key| described(key)).collect())
    }

    async fn copy_under_traffic(&mut self, key: &[u8]) -> Result {
        for copies in 1..=MAX_COPIES {
            if self.is_lost() || self.copy_big_key(key, false).await? {
                return Ok(());
            }
            let big = self.big.get(key);
            if copies >= COPIES_BEFORE_THE_HOLD && big.cost <= Some(self.goal.max_pause / 2) {
                big.awaits_hold = true;
                return Ok(());
            }
        }
        Err(Error::Failed(self.why_unsettled(key)))
    }

    /// Returns whether nothing is known to have spoiled it.
    async fn copy_big_key(&mut self, key: &[u8], is_holding: bool) -> Result<bool> {
        self.big.get(key).begin_copy();
        let (mut start, mut took, mut bytes) = (self.world.now(), Duration::ZERO, 0);
        let mut piece = self.world.start_big_copy(key).await?;
        loop {
            (took, bytes) = (took + (self.world.now() - start), bytes + piece.bytes);
            self.count_piece(key, bytes, piece.bytes_left.is_none() && !piece.is_spoiled);
            if piece.is_spoiled {
                self.big.get(key).spoil();
            } else if piece.bytes_left.is_some() && !is_holding {
                self.byte_pace.charge(piece.bytes);
                self.await_byte_rate(Some(key)).await?;
            }
            let is_sound = self.big.get(key).is_sound() && !self.is_lost();
            if !is_sound || piece.bytes_left.is_none() {
                let all = (bytes + piece.bytes_left.unwrap_or(0)).max(1);
                self.big.get(key).cost = Some(took.mul_f64(all as f64 / bytes.max(1) as f64));
                return self.world.abandon_big_copy().await.map(|()| is_sound);
            }
            start = self.world.now();
            piece = self.world.copy_piece(key).await?;
        }
    }

    /// A key that is copied again counts once.
    fn count_piece(&mut self, key: &[u8], bytes: u64, is_whole: bool) {
        if self.progress.step == Activity::Copying {
            let big = self.big.get(key);
            self.progress.bytes += bytes.saturating_sub(big.counted_bytes);
            self.progress.keys +=
                u64::from(is_whole && !std::mem::replace(&mut big.is_counted, true));
            big.counted_bytes = big.counted_bytes.max(bytes);
            self.world.show(self.progress.clone());
        }
    }

    /// For while other work goes on. The key that is being copied has nothing to catch up yet.
    pub(super) async fn catch_up_now_and_then(&mut self, under_way: Option<&[u8]>) -> Result {
        let start = self.world.now();
        if start >= self.next_catch_up {
            self.catch_up_big_keys(under_way).await?;
            self.next_catch_up = start + CATCH_UP_EVERY.max(4 * (self.world.now() - start));
        }
        Ok(())
    }

    /// Returns words for those that had changed.
    pub(super) async fn catch_up_big_keys(&mut self, except: Option<&[u8]>) -> Result<Vec<String>> {
        let changed = self.big.take_changes(except);
        for (key, changes) in changed.iter().filter(|_| Rule::CatchUpByMember.holds()) {
            if !self.world.catch_up(key, changes).await? {
                self.big.get(key).spoil();
            }
        }
        Ok(changed.iter().map(|(key, _)| described(key)).collect())
    }

    /// In the hold. Returns whether every big key's copy is as its source, and if not says why.
    pub(super) async fn settle_big_keys(&mut self) -> Result<bool> {
        if self.big.is_empty() {
            return Ok(true);
        }
        self.catch_up_big_keys(None).await?;
        for key in self.world.unlike_copies().await? {
            self.big.get(&key).spoil();
        }
        let cost = |cost: Option<Duration>| cost.unwrap_or(Duration::MAX);
        let mut spoiled: Vec<_> =
            self.big.spoiled().map(|(key, big)| (cost(big.cost), key.clone())).collect();
        spoiled.sort();
        let total = spoiled.iter().fold(Duration::ZERO, |sum, it| sum.saturating_add(it.0));
        let mut unsettled = spoiled.last().filter(|_| total > self.goal.max_pause / 2);
        for one in &spoiled {
            if unsettled.is_none() && !self.copy_big_key(&one.1, true).await? {
                unsettled = Some(one);
            }
        }
        // No later round could catch up what a copy in this hold still lacks.
        if unsettled.is_none() && !spoiled.is_empty() {
            let unlike = self.world.unlike_copies().await?;
            unlike.iter().for_each(|key| self.big.get(key).spoil());
            unsettled = spoiled.last().filter(|_| !unlike.is_empty());
        }
        // Should the hold be called off for taking too long, this is why.
        if let Some((_, key)) = unsettled.or(spoiled.last()) {
            self.last_wait = Some(self.why_unsettled(key));
        }
        Ok(unsettled.is_none())
    }

    fn why_unsettled(&mut self, key: &[u8]) -> String {
        let others = self.big.spoiled().filter(|(other, big)| big.awaits_hold && *other != key);
        let others: Duration = others.filter_map(|(_, big)| big.cost).sum();
        let cost = self.big.get(key).cost.unwrap_or_default();
        let pause = (3 * (cost + others)).max(2 * self.goal.max_pause).as_secs_f64().ceil();
        format!(
            "the big key {} keeps changing in ways that need a whole new copy, such as by a \
             script, a trim or most list commands, and a copy takes about {} ms. To copy it while \
             its clients wait, use --max-pause {pause}. To leave it where it is, give it a group \
             that is pinned to its present node",
            quoted_key(key),
            cost.as_millis(),
        )
    }
}

fn described(key: &[u8]) -> String {
    format!("{} (a big key, which a pinned group would leave where it is)", quoted_key(key))
}
