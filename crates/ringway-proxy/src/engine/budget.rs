//! One limit on the buffers of all clients and nodes.
//!
//! A connection to a node is never left unread, or one client could stall the rest. So from seven
//! eighths of the limit, clients that hold more than a small share get no more requests taken. If
//! the limit is reached even so, or memory stays that tight, those that hold the most are closed.

use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use crate::lock;
use crate::wire::MAX_REPLY_BYTES;

/// How long clients get to read what they are owed, once memory is tight.
const PATIENCE: Duration = Duration::from_secs(1);
/// By then every thread has said what its largest client holds.
const SURVEY_TIME: Duration = Duration::from_millis(20);
const SURVEY_EVERY: Duration = Duration::from_millis(5);
/// Closing a client that holds no more than this would gain less than its connection costs.
const NEGLIGIBLE_BYTES: usize = 8 << 10;

/// Shared by all threads.
pub(crate) struct Budget {
    limit: usize,
    used: AtomicUsize,
    /// The part of that which closing clients would not free.
    used_by_nodes: AtomicUsize,
    /// For each account, while memory is tight, the most that one client holds.
    largest: Mutex<Vec<usize>>,
}

/// One thread's part. It counts in plain numbers, and publishes them once a turn.
pub(super) struct Account {
    budget: Arc<Budget>,
    place: usize,
    limit: usize,
    used: Count,
    used_by_nodes: Count,
    tight_since: Option<Instant>,
    surveyed_at: Option<Instant>,
    is_full: bool,
}

#[derive(Default)]
struct Count {
    bytes: usize,
    published: usize,
}

impl Count {
    #[inline]
    fn publish(&mut self, total: &AtomicUsize) {
        if self.bytes != self.published {
            total.fetch_add(self.bytes.wrapping_sub(self.published), Relaxed);
            self.published = self.bytes;
        }
    }
}

/// What one client or connection has been counted as holding.
#[derive(Default)]
pub(super) struct Charge(usize);

impl Budget {
    pub(crate) fn new(limit: usize) -> Arc<Self> {
        Arc::new(Self { limit, used: 0.into(), used_by_nodes: 0.into(), largest: Mutex::default() })
    }

    pub(crate) fn limit(&self) -> usize {
        self.limit
    }

    pub(crate) fn used(&self) -> usize {
        self.used.load(Relaxed)
    }
}

impl Account {
    pub(super) fn new(budget: Arc<Budget>) -> Self {
        let place = {
            let mut largest = lock(&budget.largest);
            largest.push(0);
            largest.len() - 1
        };
        let (limit, tight_since, surveyed_at) = (budget.limit(), None, None);
        Self {
            budget,
            place,
            limit,
            used: Count::default(),
            used_by_nodes: Count::default(),
            tight_since,
            surveyed_at,
            is_full: false,
        }
    }

    #[inline]
    pub(super) fn charge(&mut self, charge: &mut Charge, bytes: usize) {
        self.used.bytes = self.used.bytes - charge.0 + bytes;
        charge.0 = bytes;
    }

    #[inline]
    pub(super) fn charge_node(&mut self, charge: &mut Charge, bytes: usize) {
        self.used_by_nodes.bytes = self.used_by_nodes.bytes - charge.0 + bytes;
        self.charge(charge, bytes);
    }

    /// Whether it has taken much more since it last balanced.
    #[inline]
    pub(super) fn has_grown(&self) -> bool {
        self.used.bytes > self.used.published + self.small_share()
    }

    /// Publishes this thread's count, and takes in the others'.
    #[inline]
    pub(super) fn balance(&mut self, now: Instant) {
        self.used.publish(&self.budget.used);
        self.used_by_nodes.publish(&self.budget.used_by_nodes);
        let used = self.budget.used();
        self.is_full = used >= self.limit;
        if used >= self.limit / 8 * 7 {
            self.tight_since.get_or_insert(now);
        } else if self.tight_since.take().is_some() {
            lock(&self.budget.largest)[self.place] = 0;
        }
    }

    #[inline]
    pub(super) fn is_tight(&self) -> bool {
        self.tight_since.is_some()
    }

    /// Whether this thread must keep looking at the budget, even if nothing happens on it.
    pub(super) fn is_notable(&self) -> bool {
        self.is_tight() || self.used.bytes > NEGLIGIBLE_BYTES
    }

    /// What a client may hold and still be served while memory is tight.
    pub(super) fn small_share(&self) -> usize {
        (self.limit / 1024).max(NEGLIGIBLE_BYTES)
    }

    pub(super) fn largest_reply(&self) -> usize {
        (self.limit / 4 * 3).min(MAX_REPLY_BYTES)
    }

    /// Whether a buffer of this size, which belongs to no one client, must not grow.
    #[inline]
    pub(super) fn has_no_room_beside(&self, bytes: usize) -> bool {
        self.is_full && (bytes >= self.limit / 16 || self.is_crowding(bytes))
    }

    /// Whether a node's buffer of this size is among those that together hold half of the limit.
    #[inline]
    pub(super) fn is_crowding(&self, bytes: usize) -> bool {
        bytes > self.small_share() && self.nodes_hold_most()
    }

    fn nodes_hold_most(&self) -> bool {
        self.budget.used_by_nodes.load(Relaxed) >= self.limit / 2
    }

    /// How much a client that is reading may have unread before its requests wait.
    pub(super) fn backlog(&self) -> usize {
        (self.limit / 16).min(8 << 20)
    }

    pub(super) fn is_full(&self) -> bool {
        self.is_full
    }

    /// Whether it is time to call [`Self::choose`], which costs a look at every client.
    pub(super) fn is_survey_due(&self, now: Instant) -> bool {
        let pause = if self.is_full { Duration::ZERO } else { SURVEY_EVERY };
        self.is_tight() && self.surveyed_at.is_none_or(|at| now > at + pause)
    }

    /// Takes what each client holds, with its id, and returns those to close.
    pub(super) fn choose(
        &mut self,
        holders: impl Iterator<Item = (usize, usize)>,
        now: Instant,
    ) -> Vec<(usize, usize)> {
        self.surveyed_at = Some(now);
        let mut holders: Vec<_> = holders.filter(|&(bytes, _)| bytes > NEGLIGIBLE_BYTES).collect();
        holders.sort_unstable_by(|one, other| other.cmp(one));
        let mut largest = lock(&self.budget.largest);
        largest[self.place] = holders.first().map_or(0, |&(bytes, _)| bytes);
        let tight_for = self.tight_since.map_or(Duration::ZERO, |since| now - since);
        if !self.is_full && (tight_for < PATIENCE || self.nodes_hold_most()) {
            return Vec::new();
        }
        // Much larger clients on another thread go first.
        let mut least = largest.iter().max().map_or(0, |most| most / 2);
        if tight_for < SURVEY_TIME || self.nodes_hold_most() {
            least = least.max(self.small_share());
        }
        let mut excess = self.budget.used().saturating_sub(self.limit / 4 * 3);
        let is_needed = |&&(bytes, _): &&(usize, usize)| {
            let is_needed = excess > 0 && bytes >= least;
            excess = excess.saturating_sub(bytes);
            is_needed
        };
        let count = holders.iter().take_while(is_needed).count();
        largest[self.place] = holders.get(count).map_or(0, |&(bytes, _)| bytes);
        holders.truncate(count);
        holders
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const MIB: usize = 1 << 20;

    fn account(budget: &Arc<Budget>, used: usize, now: Instant) -> Account {
        let mut account = Account::new(Arc::clone(budget));
        account.charge(&mut Charge::default(), used);
        account.balance(now);
        account
    }

    #[test]
    fn clients_get_time_to_read_before_the_largest_are_closed() {
        let now = Instant::now();
        let mut account = account(&Budget::new(100 * MIB), 90 * MIB, now);
        let holders = || [10, 50, 30].into_iter().map(|size| size * MIB).zip(0..);
        assert_eq!(account.choose(holders(), now), []);
        assert_eq!(account.choose(holders(), now + PATIENCE), [(50 * MIB, 1)]);
    }

    #[test]
    fn a_small_client_is_spared_for_a_large_one_on_another_thread() {
        let (budget, now) = (Budget::new(100 * MIB), Instant::now());
        let (mut busy, mut quiet) = (account(&budget, 95 * MIB, now), account(&budget, MIB, now));
        assert_eq!(busy.choose([(95 * MIB, 0)].into_iter(), now), []);
        assert_eq!(quiet.choose([(MIB, 0)].into_iter(), now + PATIENCE), []);
    }
}
