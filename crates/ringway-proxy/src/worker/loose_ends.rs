//! What a link must see ended besides its replies: connections given up on, and a move's marks.

use std::collections::VecDeque;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Context;

use tokio::io::AsyncWriteExt;

use crate::dial::{Dialled, Handle};
use crate::moving::Mark;

const MAX_ABANDONED: usize = 16;

#[derive(Default)]
pub(super) struct LooseEnds {
    /// Each after how many of the link's requests must have ended for it to be dropped.
    marks: VecDeque<(u64, Mark)>,
    abandoned: VecDeque<Abandoned>,
}

/// A connection with unanswered writes, which may land until the node closes it.
struct Abandoned {
    handle: Option<Handle>,
    closing: Pin<Box<dyn Future<Output = ()> + Send>>,
    marks: Vec<Mark>,
}

impl LooseEnds {
    pub(super) fn mark(&mut self, requests: u64, mark: &Mark) {
        self.marks.push_back((requests, Arc::clone(mark)));
    }

    /// Keeps `mark` until all that is marked has ended or, given their number, all requests have.
    pub(super) fn mark_last(&mut self, all_requests: Option<u64>, mark: &Mark) {
        if let Some(requests) = all_requests.or(self.marks.back().map(|(requests, _)| *requests)) {
            self.mark(requests, mark);
        }
        let awaited =
            self.abandoned.iter_mut().filter(|it| all_requests.is_some() || !it.marks.is_empty());
        awaited.for_each(|it| it.marks.push(Arc::clone(mark)));
    }

    #[inline]
    pub(super) fn note_ended(&mut self, requests: u64) {
        while self.marks.pop_front_if(|(awaited, _)| *awaited <= requests).is_some() {}
    }

    pub(super) fn abandon(&mut self, Dialled { mut stream, handle, .. }: Dialled) {
        let closing = Box::pin(async move {
            stream.shutdown().await.ok();
            tokio::io::copy(&mut stream, &mut tokio::io::sink()).await.ok();
        });
        let marks = self.marks.drain(..).map(|(_, mark)| mark).collect();
        // One that a move waits for is never forgotten.
        if self.abandoned.len() >= MAX_ABANDONED
            && let Some(oldest) = self.abandoned.iter().rposition(|it| it.marks.is_empty())
        {
            self.abandoned.remove(oldest);
        }
        self.abandoned.push_front(Abandoned { handle, closing, marks });
    }

    pub(super) fn poll_closing(&mut self, cx: &mut Context<'_>) {
        self.abandoned.retain_mut(|it| it.closing.as_mut().poll(cx).is_pending());
    }

    pub(super) fn doomed(&self) -> Vec<Handle> {
        self.abandoned.iter().filter_map(|it| it.handle.clone()).collect()
    }

    pub(super) fn note_killed(&mut self, killed: &[Handle]) {
        self.abandoned
            .retain(|it| !it.handle.as_ref().is_some_and(|handle| killed.contains(handle)));
    }

    pub(super) fn may_still_write(&self) -> bool {
        !self.abandoned.is_empty()
    }

    pub(super) fn keeps_a_move_waiting(&self) -> bool {
        self.abandoned.iter().any(|it| !it.marks.is_empty())
    }
}
