//! Where one request's keys go.

use std::fmt;
use std::sync::Arc;
use std::time::{Duration, Instant};

use ringway_reshard::Gate;

use super::{Pool, Tracked, View};
use crate::observe::keys::RequestKeys;
use crate::observe::recorder::CommandId;
use crate::wire::Effect;

pub(crate) struct Route<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) view: &'a Arc<View>,
    pub(crate) now: Instant,
    /// When the request came from its client.
    pub(crate) read_at: Instant,
    /// Whether the client has requests in flight.
    pub(crate) has_earlier: bool,
    /// The node that all of those went to, if there is one.
    pub(crate) earlier_node: Option<usize>,
    /// The [`Backend::bit`](super::Backend::bit) of each node that the client has written to.
    pub(crate) written_nodes: u64,
    /// A `WAIT` that ends changes it.
    pub(crate) unreplicated: Unreplicated,
    /// The client has hung up, or the proxy is stopping. No wait may begin.
    pub(crate) is_leaving: bool,
    pub(crate) purpose: Purpose,
    /// Whether the request may change anything.
    pub(crate) is_write: bool,
    pub(crate) command: CommandId,
    /// Those that [`Self::owner`] has been asked about.
    keys: &'a mut RequestKeys,
    /// Under random distribution, the one node for all the request's keys.
    drawn: Option<usize>,
    /// Once the request is known to bear on a move.
    pub(crate) tracked: Option<Box<Tracked>>,
}

/// Which of a client's writes no `WAIT` has yet found on a replica.
#[derive(Clone, Copy, Default)]
pub(crate) enum Unreplicated {
    #[default]
    Nothing,
    Since(Instant),
    /// A `WAIT` has said that a failover may have lost them, and says so until the client writes again.
    MaybeLost,
}

/// Which kind of connection to a node a request takes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub(crate) enum Purpose {
    /// Many clients' requests go down it, one behind another.
    Shared,
    /// For killing a script or ending a wait, so it must not queue behind others. It touches no key.
    Control,
    /// One client has it to itself while it blocks, watches or subscribes.
    Own,
}

impl Purpose {
    /// Redis looks at no request until a script has run for 5 s.
    pub(crate) fn stretch(self, timeout: Duration) -> Duration {
        if self == Self::Control { timeout.max(Duration::from_secs(10)) } else { timeout }
    }
}

/// Why a request is not sent on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct Refusal(pub(crate) &'static str);

impl<'a> Route<'a> {
    pub(crate) fn new(
        pool: &'a Pool,
        view: &'a Arc<View>,
        keys: &'a mut RequestKeys,
        has_earlier: bool,
        now: Instant,
    ) -> Self {
        keys.clear();
        Self {
            pool,
            view,
            now,
            read_at: now,
            has_earlier,
            earlier_node: None,
            written_nodes: 0,
            unreplicated: Unreplicated::Nothing,
            is_leaving: false,
            purpose: Purpose::Shared,
            is_write: false,
            command: CommandId::OTHER,
            keys,
            drawn: None,
            tracked: None,
        }
    }

    #[inline]
    pub(crate) fn owner(&mut self, key: &[u8], effect: Effect) -> Result<usize, Refusal> {
        let node = self.peek(key)?;
        self.keys.add(key, node);
        self.is_write |= effect == Effect::Write;
        if self.view.stage.movement.as_ref().is_some_and(|movement| movement.moves(node, key)) {
            self.join_move()
                .into_iter()
                .filter(|_| effect == Effect::Write)
                .for_each(|it| it.written.push(key.to_vec()));
        }
        Ok(node)
    }

    /// As [`Self::owner`], for a request that is not being sent yet.
    #[inline]
    pub(crate) fn peek(&mut self, key: &[u8]) -> Result<usize, Refusal> {
        // A move would leave such keys behind.
        if !self.view.has_prefix(key) {
            return Err(Refusal(
                "this key lacks the pool's key_prefix; start the key with that prefix",
            ));
        }
        if ringway_backend::is_reserved(key) {
            return Err(Refusal(
                "keys that contain __ringway__: are reserved for Ringway; use another name",
            ));
        }
        if self.view.settings.is_random {
            return Ok(*self.drawn.get_or_insert_with(|| self.view.random_node()));
        }
        Ok(self.view.owner(key))
    }

    /// Makes it one of the requests that a move holds and waits for, if one is being tracked.
    pub(crate) fn join_move(&mut self) -> Option<&mut Tracked> {
        let journal = &self.view.stage.movement.as_ref()?.journal;
        let tracked = || Tracked { journal: Arc::clone(journal), ..Tracked::default() };
        Some(self.tracked.get_or_insert_with(|| Box::new(tracked())))
    }

    /// What a move says of the request, once all its keys have been routed.
    #[inline]
    pub(crate) fn gate(&self) -> Gate {
        self.tracked
            .as_ref()
            .and(self.view.stage.movement.as_ref())
            .map_or(Gate::Open, |it| it.gate)
    }

    /// Whether a move keeps the request from being sent now.
    pub(crate) fn is_stopped(&self) -> bool {
        matches!(self.gate(), Gate::Hold | Gate::Refuse)
    }

    /// Checks that a request may wipe every server.
    pub(crate) fn allow_flush(&mut self) -> Result<(), Refusal> {
        if self.view.stage.is_moving {
            return Err(Refusal(
                "flushing is refused while a move is under way; finish or abort it",
            ));
        }
        if !self.view.settings.allows_flush {
            return Err(Refusal("flushing is forbidden; start the proxy with --flush allow"));
        }
        if self.view.key_prefix.is_some() {
            return Err(Refusal(
                "a flush would also delete keys outside the pool's key_prefix; delete keys by name",
            ));
        }
        self.is_write = true;
        Ok(())
    }
}

impl fmt::Display for Refusal {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.0)
    }
}
