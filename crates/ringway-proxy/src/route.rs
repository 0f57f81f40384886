//! Where one request's keys go.

use std::fmt;
use std::sync::Arc;

use crate::pool::Pool;
use crate::view::View;

pub(crate) struct Route<'a> {
    pub(crate) pool: &'a Pool,
    pub(crate) view: &'a Arc<View>,
    /// Whether the request may change anything.
    pub(crate) is_write: bool,
    /// Under random distribution, the one node for all the request's keys.
    drawn: Option<usize>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) enum Effect {
    Read,
    Write,
}

/// Why a request is not sent on.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(crate) struct Refusal(pub(crate) &'static str);

impl<'a> Route<'a> {
    pub(crate) fn new(pool: &'a Pool, view: &'a Arc<View>) -> Self {
        Self { pool, view, is_write: false, drawn: None }
    }

    #[inline]
    pub(crate) fn owner(&mut self, key: &[u8], effect: Effect) -> Result<usize, Refusal> {
        // A move would leave such keys behind.
        if !self.view.has_prefix(key) {
            return Err(Refusal("this key lacks the pool's key_prefix; start it with that"));
        }
        if ringway_backend::is_reserved(key) {
            return Err(Refusal("keys that hold __ringway__: are Ringway's own; use another"));
        }
        self.is_write |= effect == Effect::Write;
        if self.view.settings.is_random {
            return Ok(*self.drawn.get_or_insert_with(|| self.view.random_node()));
        }
        Ok(self.view.owner(key))
    }

    /// Checks that a request may wipe every server.
    pub(crate) fn allow_flush(&mut self) -> Result<(), Refusal> {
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
