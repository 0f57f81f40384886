//! `WATCH`, on a connection that the client keeps until its `EXEC`.
//!
//! Where that connection can no longer vouch for the keys, `EXEC` gives nil, which clients retry.

use std::sync::Arc;

use bytes::Bytes;
use ringway_reshard::{Gate, Rule};

use super::blocking::is_interrupted;
use super::keys::SharedNode;
use super::state::{State, Step};
use super::{OK, Planned, ask, databases, pass_on, ties};
use crate::engine::session::{Decision, Part, Question};
use crate::routing::{Backend, Refusal, Route, TieKind};
use crate::wire::redis::reply::is_error;
use crate::wire::redis::request::Command;
use crate::wire::{Dialect, Effect};

pub(super) struct Watch {
    keys: Vec<Box<[u8]>>,
    key_bytes: usize,
    /// Where the connection leads, which database it is in, and since when.
    backend: Arc<Backend>,
    pub(super) database: u32,
    epoch: u64,
    pub(super) dialect: Dialect,
}

impl Watch {
    pub(super) fn held_bytes(&self) -> usize {
        self.key_bytes + size_of_val(&self.keys[..])
    }

    pub(super) fn first_key(&self) -> Option<&[u8]> {
        self.keys.first().map(|key| &**key)
    }

    /// Has a move treat the keys as the request's own. Returns their node, if it is still the one that watches them.
    pub(super) fn node(&self, route: &mut Route<'_>) -> Result<Option<usize>, Refusal> {
        // After two moves, a key may have been away and come back.
        let (mut node, mut has_stayed) = (None, route.view.stage.epoch <= self.epoch + 1);
        for key in &self.keys {
            let owner = *node.insert(route.owner(key, Effect::Read)?);
            has_stayed &= Arc::ptr_eq(&route.view.backends[owner], &self.backend);
        }
        Ok(node.filter(|_| has_stayed || !Rule::FailWatchOfMovedKeys.holds()))
    }
}

impl State {
    pub(super) fn watch(&mut self, command: Command<'_>, route: &mut Route<'_>) -> Planned {
        if route.has_earlier {
            return Ok(Decision::AfterEarlier);
        } else if self.is_first_watch() && self.answers.iter().any(is_interrupted) {
            // A failover has taken it back, and nothing was being watched yet.
            (self.watch, self.step, self.answers) = (None, None, Vec::new());
        } else if self.step.is_some() {
            return Ok(self.note_watched(command));
        }
        let mut node = SharedNode::default();
        let keys = self
            .watch
            .as_ref()
            .and_then(|it| it.first_key())
            .into_iter()
            .chain(command.words_from(1));
        for key in keys.clone() {
            node.add(key, Effect::Read, route).map_err(|it| it.0)?;
        }
        if node.is_crossed() {
            return Err(ties::across_nodes(keys, route.view));
        }
        ties::note_keys("watch", keys, TieKind::Whole, route);
        let (node, view) = (node.or_home(route), route.view);
        if route.is_stopped() {
            self.has_failed_watch |= route.gate() == Gate::Refuse;
            return Ok(Decision::Held);
        }
        let watch = self.watch.get_or_insert_with(|| {
            let (backend, database, epoch) =
                (Arc::clone(&view.backends[node]), self.database, view.stage.epoch);
            Box::new(Watch {
                keys: Vec::new(),
                key_bytes: 0,
                backend,
                database,
                epoch,
                dialect: self.dialect,
            })
        });
        if !Arc::ptr_eq(&view.backends[node], &watch.backend) {
            self.has_failed_watch = true;
            return Ok(Decision::reply(OK));
        }
        let (request, database) = (Bytes::copy_from_slice(command.frame), watch.database);
        let requests = match database == self.database {
            true => vec![request],
            false => vec![
                databases::select(self.database, view),
                request,
                databases::select(database, view),
            ],
        };
        self.set_step(Step::Asked);
        Ok(ask(Question::Watching(
            requests.into_iter().map(|it| Part::new(node, it)).collect(),
            database,
        )))
    }

    pub(in crate::engine) fn is_first_watch(&self) -> bool {
        self.watch.as_ref().is_some_and(|watch| watch.keys.is_empty())
    }

    pub(super) fn unwatch(&mut self) {
        (self.watch, self.has_failed_watch) = (None, false);
    }

    fn note_watched(&mut self, command: Command<'_>) -> Decision {
        let mut answers = std::mem::take(&mut self.answers).into_iter();
        let failure = answers.find(|answer| answer.as_ref().map_or(true, |it| is_error(it)));
        let has_no_keys =
            self.watch.take_if(|watch| failure.is_some() && watch.keys.is_empty()).is_some();
        // A client may have sent its transaction without waiting for this reply. One Redis cannot fail so.
        self.has_failed_watch |= failure.as_ref().is_some_and(|it| it.is_err() || !has_no_keys);
        let Some(watch) = &mut self.watch else {
            return failure.map_or(Decision::reply(OK), pass_on);
        };

        watch.key_bytes += command.frame.len();
        watch.keys.extend(command.words_from(1).map(Box::from));
        // A connection that has broken shows as a nil from `EXEC`.
        failure.filter(Result::is_ok).map_or(Decision::reply(OK), pass_on)
    }
}
