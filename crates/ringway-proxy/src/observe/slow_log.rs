//! A pool's latest slow requests. It keeps no value.

use std::collections::VecDeque;
use std::sync::Arc;
use std::time::Duration;

use super::recorder::CommandId;
use crate::routing::Backend;

/// Together, as many as Redis keeps.
const MOST_SUSPECTS: usize = 96;
const MOST_QUEUED: usize = 32;

/// Requests that only waited have a list of their own, and so push out none that caused a delay.
#[derive(Default)]
pub(crate) struct SlowLog {
    suspects: VecDeque<(u64, SlowRequest)>,
    queued: VecDeque<(u64, SlowRequest)>,
    next_id: u64,
}

#[derive(Clone)]
pub(crate) struct SlowRequest {
    /// Since 1970, when it ended.
    pub(crate) ended: Duration,
    pub(crate) command: CommandId,
    pub(crate) key: Option<Box<[u8]>>,
    pub(crate) node: Arc<Backend>,
    pub(crate) micros: u32,
    /// The part of that before it was sent.
    pub(crate) proxy_micros: u32,
    /// It cannot have caused its own delay.
    pub(crate) was_queued: bool,
}

/// On other threads' connections, the first to wait look like suspects too. They are mostly of the usual commands.
fn oldest_of_commonest(list: &VecDeque<(u64, SlowRequest)>) -> usize {
    let (mut counts, command) =
        ([0_u8; CommandId::COUNT], |at: usize| usize::from(list[at].1.command.0));
    (0..list.len()).for_each(|at| counts[command(at)] += 1);
    (0..list.len()).max_by_key(|&at| counts[command(at)]).unwrap_or(0)
}

impl SlowLog {
    pub(crate) fn add(&mut self, request: SlowRequest) {
        let (list, most) = match request.was_queued {
            true => (&mut self.queued, MOST_QUEUED),
            false => (&mut self.suspects, MOST_SUSPECTS),
        };
        if list.len() == most {
            list.remove(oldest_of_commonest(list));
        }
        list.push_front((self.next_id, request));
        self.next_id += 1;
    }

    /// Newest first, each after its id.
    pub(crate) fn entries(&self) -> Vec<(u64, SlowRequest)> {
        let mut all: Vec<_> = self.suspects.iter().chain(&self.queued).cloned().collect();
        all.sort_unstable_by_key(|(id, _)| std::cmp::Reverse(*id));
        all
    }

    pub(crate) fn clear(&mut self) {
        *self = Self { next_id: self.next_id, ..Self::default() };
    }
}
