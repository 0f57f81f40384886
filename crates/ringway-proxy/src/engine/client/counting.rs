//! A client's part in the pool's metrics.

use super::Client;
use crate::engine::Context;
use crate::engine::reply_queue::Answered;

impl Client {
    #[inline]
    pub(in crate::engine) fn count(&self, answered: Option<Answered>, cx: &Context) {
        if let Some(Answered { arrival, is_error }) = answered {
            self.recorder.note_command(
                arrival.command,
                cx.moment.micros_since(arrival.at),
                is_error,
            );
        }
    }

    #[inline]
    pub(in crate::engine) fn update_gauges(&mut self, is_open: bool) {
        let now = [self.is_blocked(), self.is_subscriber()].map(|is| is && is_open);
        if now != self.counted_as {
            let counters = &self.permit.pool.counters;
            for (at, gauge) in [&counters.blocked_clients, &counters.subscribers].iter().enumerate()
            {
                gauge.add(u64::from(now[at]).wrapping_sub(self.counted_as[at].into()));
            }
            self.counted_as = now;
        }
    }
}
