//! Ends blocking commands with `CLIENT UNBLOCK`.
//!
//! Closing the connection would end one too, but could lose a job that was popped just then.

use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use tracing::warn;

use super::{Connections, Table};
use crate::engine::clients::Clients;
use crate::engine::connection::Unblock;
use crate::engine::reply_queue::Ticket;
use crate::engine::{Context, Target};
use crate::routing::{ConnectionKind, Purpose};
use crate::wire::redis::encode;
use crate::wire::{Dialect, Expect};

const REPEAT_AFTER: Duration = Duration::from_millis(2);
const RETRY_AFTER: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq)]
pub(in crate::engine) enum UnblockOutcome {
    Answered,
    Refused,
    /// It may yet arrive, and end another client's wait.
    Unknown,
}

impl Table {
    pub(super) fn unblock_if_due(&mut self, id: usize, clients: &mut Clients, cx: &mut Context) {
        let connection = self.get(id);
        let is_due = matches!(connection.own().unblock, Unblock::Due(at) if at <= cx.now);
        if !is_due || !connection.is_blocking() {
            return;
        } else if !connection.is_connected() {
            return connection.recall(clients, cx);
        }
        let Some(client_id) = connection.own().census.client_id else {
            return self.note_unblock(id, UnblockOutcome::Refused, cx);
        };
        connection.own().unblock = Unblock::Sent;
        let kind =
            ConnectionKind { purpose: Purpose::Control, dialect: Dialect::Resp2, database: 0 };
        let (pool, target) =
            (Arc::clone(&connection.pool), Target { kind, ..connection.target.clone() });
        // On another server, the id would be a stranger's.
        let primary = Arc::as_ptr(&target.primary).addr();
        let unblocker = self.unblockers.get(&primary).copied();
        let recorder = Arc::clone(self.get(id).recorder());
        let unblocker = unblocker.unwrap_or_else(|| self.insert(&pool, &recorder, target));
        self.unblockers.insert(primary, unblocker);
        self.get(unblocker).pin();
        self.retire(unblocker);
        // A time-out's nil would not show whose doing it was.
        let request = encode(["CLIENT", "UNBLOCK", &client_id.to_string(), "ERROR"]);
        if !self.get(unblocker).tell(Ticket::unblocking(id), Expect::One, &request, cx) {
            self.note_unblock(id, UnblockOutcome::Unknown, cx);
        }
    }

    fn note_unblock(&mut self, id: usize, outcome: UnblockOutcome, cx: &Context) {
        let Some(entry) = self.entries.get_mut(id) else { return };
        let Some(own) = entry.connection.own.as_mut().filter(|it| it.unblock != Unblock::Unwanted)
        else {
            return;
        };
        let pause = if outcome == UnblockOutcome::Answered { REPEAT_AFTER } else { RETRY_AFTER };
        (own.unblock, own.has_news) = (Unblock::Due(cx.now + pause), true);
        entry.is_retired |= outcome == UnblockOutcome::Unknown;
        let connection = self.marked(id);
        let backend = connection.target.backend();
        if outcome == UnblockOutcome::Refused && !backend.has_refused_unblock.swap(true, Relaxed) {
            warn!(
                pool = connection.pool.name,
                node = backend.name,
                "the node refuses CLIENT ID or CLIENT UNBLOCK, so a move must wait until blocked clients are served; allow both"
            );
        }
    }
}

impl Connections {
    /// Returns whether there was an outcome to note.
    #[inline]
    pub(in crate::engine) fn note_next_unblock(&mut self, cx: &mut Context) -> bool {
        let next = cx.unblock_outcomes.pop_front();
        next.map(|(id, outcome)| self.table.note_unblock(id, outcome, cx)).is_some()
    }
}
