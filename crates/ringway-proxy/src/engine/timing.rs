//! When requests came and were sent, and what they were, for as long as they await a node.

use std::collections::VecDeque;
use std::time::Duration;

use crate::observe::recorder::CommandId;

/// Dropping keys moves the rest, so a busy connection does it only for this much.
const MOST_ANSWERED_BYTES: usize = 16 << 10;
const KEPT_WRITES: usize = 256;

/// In microseconds. It wraps after 71 minutes.
#[derive(Clone, Copy, Default)]
pub(super) struct Moment(u32);

/// A client's request, as it is counted.
#[derive(Clone, Copy)]
pub(super) struct Arrival {
    pub(super) command: CommandId,
    pub(super) at: Moment,
}

/// Goes with each request on a connection.
#[derive(Clone, Copy)]
pub(super) struct Trace {
    /// `None` for the proxy's own requests, and for those that may block.
    pub(super) arrival: Option<Arrival>,
    key_length: Option<u16>,
    key_position: u32,
}

/// What the traces of one connection refer to.
#[derive(Default)]
pub(super) struct Traces {
    keys: Vec<u8>,
    /// How many bytes have been dropped from before those.
    dropped: u32,
    /// For each write, how many bytes had then been sent in all.
    writes: VecDeque<(u64, Moment)>,
}

impl Moment {
    pub(super) fn after(time: Duration) -> Self {
        Self(time.as_micros() as u32)
    }

    #[inline]
    pub(super) fn micros_since(self, earlier: Self) -> u32 {
        self.0.wrapping_sub(earlier.0)
    }
}

impl Trace {
    pub(super) fn untimed(self) -> Self {
        Self { arrival: None, ..self }
    }
}

impl Traces {
    #[inline]
    pub(super) fn untimed(&self) -> Trace {
        let key_position = self.dropped.wrapping_add(self.keys.len() as u32);
        Trace { arrival: None, key_length: None, key_position }
    }

    #[inline]
    pub(super) fn add(&mut self, arrival: Arrival, key: Option<&[u8]>) -> Trace {
        let key_length = key.map(|key| key.len() as u16);
        let trace = Trace { arrival: Some(arrival), key_length, ..self.untimed() };
        self.keys.extend_from_slice(key.unwrap_or_default());
        trace
    }

    pub(super) fn key(&self, trace: Trace) -> Option<&[u8]> {
        let from_start = self.keys.get(trace.key_position.wrapping_sub(self.dropped) as usize..)?;
        from_start.get(..trace.key_length?.into())
    }

    #[inline]
    pub(super) fn note_write(&mut self, sent_bytes: u64, now: Moment) {
        self.writes.push_back((sent_bytes, now));
    }

    /// When the byte at this position was sent, if it has been.
    pub(super) fn sent_at(&self, position: u64) -> Option<Moment> {
        let write = self.writes.partition_point(|&(end, _)| end <= position);
        self.writes.get(write).map(|&(_, at)| at)
    }

    /// It is told of the oldest request that is left, and where its bytes start.
    #[inline]
    pub(super) fn forget_before(&mut self, oldest: Option<(Trace, u64)>) {
        let (trace, start) = oldest.unwrap_or((self.untimed(), u64::MAX));
        while self.writes.pop_front_if(|(end, _)| *end <= start).is_some() {}
        let answered = trace.key_position.wrapping_sub(self.dropped) as usize;
        let is_worth_it = answered > MOST_ANSWERED_BYTES.max(self.keys.len() / 2);
        if oldest.is_none() || (is_worth_it && answered <= self.keys.len()) {
            self.keys.drain(..answered);
            self.dropped = trace.key_position;
        }
        if oldest.is_none() {
            self.keys.shrink_to(4 * MOST_ANSWERED_BYTES);
            self.writes.shrink_to(KEPT_WRITES);
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.keys.len()
    }
}
