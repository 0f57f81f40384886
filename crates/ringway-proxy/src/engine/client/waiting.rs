//! Times how long a client waits during a move, for the move's summary.

use std::time::Instant;

use super::{Client, Pause};

impl Client {
    /// Ends a turn. It is told whether the turn began with all that was being timed answered.
    #[cold]
    pub(super) fn time_wait(&mut self, was_answered: bool, now: Instant) {
        let pool = &self.permit.pool;
        // One that blocks has asked to wait.
        let is_blocked = self.is_blocked();
        let since = self.waiting_since.take().filter(|_| !is_blocked);
        since.inspect(|&since| pool.note_wait(now.saturating_duration_since(since)));
        if pool.is_moving() && !is_blocked && (!self.replies.is_settled() || self.is_kept_back()) {
            self.waiting_since = since.filter(|_| !was_answered).or(Some(now));
        }
    }

    /// Whether it has a request that has not been taken, or that takes more steps.
    pub(super) fn is_kept_back(&self) -> bool {
        matches!(self.pause, Pause::Held | Pause::UntilTick | Pause::AwaitsAnswers)
    }
}
