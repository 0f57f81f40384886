//! Commands that wait for a key.
//!
//! A move ends such a wait at the node. The command is then sent again, to whoever owns its keys by
//! then, with the time that is left.

use std::time::{Duration, Instant};

use bytes::Bytes;
use ringway_reshard::Rule;

use super::keys::{self, Keys};
use super::state::{State, Step};
use super::table::Spec;
use super::{Planned, ask, pass_on, strict_integer, ties};
use crate::engine::Fault;
use crate::engine::session::{Answer, Decision, Part, Question};
use crate::routing::Route;
use crate::wire::redis::reply::{elements, is_error, string};
use crate::wire::redis::request::Command;
use crate::wire::redis::{UNBLOCKED, encode};
use crate::wire::{Dialect, Effect, number};

/// Where a command says how long it may wait.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Timeout {
    FirstInSeconds,
    LastInSeconds,
    LastInMilliseconds,
    /// In milliseconds. Without that option, it does not wait.
    AfterBlock,
    /// A module's. After a move, it starts its wait afresh.
    Unknown,
}

/// A blocking request, from its first try to its reply.
#[derive(Default)]
pub(super) struct Blocked {
    /// `None` before the first try, and if it waits for ever.
    deadline: Option<Instant>,
    /// By another client, and whether with an error.
    cancelled: Option<bool>,
    /// For each `$`, its position and the id that it stood for.
    ids: Vec<(usize, Vec<u8>)>,
    is_resolving_ids: bool,
    consumer: Consumer,
    /// For `WAIT`, where the user may not publish.
    pub(super) must_write: bool,
}

/// `XREADGROUP` creates its consumer before it waits. During a move its first try is brief, so that
/// the journal hears of that at once, and the hold need not copy the stream of every idle reader.
#[derive(Clone, Copy, PartialEq, Default)]
enum Consumer {
    #[default]
    Unknown,
    Creating,
    /// Or the command has none.
    Created,
}

impl Timeout {
    pub(super) fn position(self, command: Command<'_>) -> Option<usize> {
        match self {
            Self::FirstInSeconds => Some(1),
            Self::LastInSeconds | Self::LastInMilliseconds => Some(command.len() - 1),
            Self::AfterBlock => keys::stream_options(command).1,
            Self::Unknown => None,
        }
    }

    /// `None` is for ever. So is whatever the node will refuse at once.
    fn read(self, word: &[u8]) -> Option<Duration> {
        let time = match self {
            Self::FirstInSeconds | Self::LastInSeconds => {
                Duration::try_from_secs_f64(number(word)?).ok()?
            }
            _ => Duration::from_millis(strict_integer(word)?.try_into().ok()?),
        };
        Some(time).filter(|time| time.as_millis() > 0)
    }

    /// 0 would be for ever, and Redis 7.0 rounds a thousandth of a second down to that.
    fn write(self, time: Duration) -> Vec<u8> {
        let milliseconds = time.as_millis() + 1;
        match self {
            Self::FirstInSeconds | Self::LastInSeconds => {
                format!("{}.{:03}5", milliseconds / 1000, milliseconds % 1000).into()
            }
            _ => milliseconds.to_string().into(),
        }
    }
}

impl Blocked {
    pub(super) fn cancel(&mut self, with_error: bool) -> bool {
        self.cancelled.replace(with_error).is_none()
    }

    /// The request for the next try, and how long that may wait.
    pub(super) fn next_try(
        &mut self,
        command: Command<'_>,
        timeout: Timeout,
        now: Instant,
    ) -> (Bytes, Duration) {
        let (mut words, position) = (self.ids.clone(), timeout.position(command));
        if self.cancelled.is_some() {
            self.deadline = Some(now);
        }
        match self.deadline.zip(position) {
            Some((deadline, at)) => words.push((at, timeout.write(deadline - now))),
            None => {
                self.deadline =
                    position.and_then(|at| now.checked_add(timeout.read(command.word(at))?))
            }
        }
        if let (Consumer::Creating, Some(at)) = (self.consumer, position) {
            // It keeps all the time that is left, since an idle node ends a wait only at its next tick.
            words = vec![(at, timeout.write(Duration::ZERO))];
        }
        let request = if words.is_empty() {
            Bytes::copy_from_slice(command.frame)
        } else {
            command.with_words(&words)
        };
        (request, self.deadline.map_or(Duration::MAX, |deadline| deadline - now))
    }

    /// Whether a brief try has found nothing, and the client has time left.
    fn outlasts(&self, answer: &Answer, dialect: Dialect, now: Instant) -> bool {
        self.consumer == Consumer::Creating
            && answer.as_ref().is_ok_and(|reply| reply == dialect.nil_array())
            && self.deadline.is_none_or(|deadline| now < deadline)
    }

    /// What the client gets in place of another try, if there is to be none.
    pub(super) fn refusal(&self, route: &Route<'_>) -> Option<Decision> {
        match self.cancelled {
            Some(true) => Some(Decision::reply(UNBLOCKED)),
            _ => route.is_leaving.then(|| Decision::ReplyAndClose(Bytes::new())),
        }
    }
}

pub(super) fn is_interrupted(answer: &Answer) -> bool {
    answer.as_ref().is_err_and(|failure| failure.cause == Fault::Interrupted)
}

impl State {
    pub(super) fn block(
        &mut self,
        &Spec { name, effect, .. }: &Spec<'_>,
        (keys, timeout): (Keys<'_>, Timeout),
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Planned {
        if route.has_earlier {
            return Ok(Decision::AfterEarlier);
        }
        let (answers, dialect) = (std::mem::take(&mut self.answers), self.dialect);
        let blocked = self.blocked();
        let last_ids = || {
            keys::last_ids(command)
                .filter(|_| timeout == Timeout::AfterBlock && effect == Effect::Read)
        };
        if std::mem::take(&mut blocked.is_resolving_ids) {
            for ((_, at), answer) in last_ids().zip(answers) {
                match last_id(at, command, answer) {
                    Ok(id) => blocked.ids.push((at, id)),
                    Err(answer) => return Ok(pass_on(answer)),
                }
            }
        } else if let Some(answer) = answers.into_iter().find(|it| !is_interrupted(it)) {
            if !blocked.outlasts(&answer, dialect, route.now) {
                return Ok(pass_on(answer));
            }
            blocked.consumer = Consumer::Created;
        }
        if let Some(refusal) = blocked.refusal(route) {
            return Ok(refusal);
        } else if blocked.cancelled.is_some() {
            return Ok(Decision::reply(dialect.nil_array()));
        }

        let node = ties::node_of(name, (keys, effect), command, route)?;
        if route.is_stopped() {
            return Ok(Decision::Held);
        }
        // On a second try, `$` would pass over whatever has been added since the first.
        if blocked.ids.is_empty()
            && last_ids().next().is_some()
            && Rule::ResolveLastIdBeforeBlocking.holds()
        {
            blocked.is_resolving_ids = true;
            let newest =
                |key| encode([b"XREVRANGE", command.word(key), b"+", b"-", b"COUNT", b"1"]);
            let parts = last_ids().map(|(key, _)| Part::new(node, newest(key)));
            return Ok(ask(Question::Shared(parts.collect(), Dialect::Resp2)));
        }
        blocked.consumer = match &mut route.tracked {
            Some(tracked)
                if blocked.consumer != Consumer::Created && reads_group(name, command) =>
            {
                tracked.writes_before_waiting = true;
                Consumer::Creating
            }
            _ => Consumer::Created,
        };
        let (request, time) = blocked.next_try(command, timeout, route.now);
        Ok(ask(Question::Blocking(vec![Part::new(node, request)], time)))
    }

    pub(super) fn blocked(&mut self) -> &mut Blocked {
        if !self.is_blocked() {
            self.set_step(Step::Blocked(Blocked::default()));
        }
        match self.step.as_deref_mut() {
            Some(Step::Blocked(blocked)) => blocked,
            _ => unreachable!("it has just been set"),
        }
    }
}

/// Not with a bad time, which the node must see in order to refuse it.
fn reads_group(name: &str, command: Command<'_>) -> bool {
    let time = || strict_integer(command.word(Timeout::AfterBlock.position(command)?));
    name == "xreadgroup" && time().is_some_and(|time| (0..i64::MAX / 2).contains(&time))
}

/// Reads the reply to `XREVRANGE`. An error that the command itself need not get is the client's answer.
fn last_id(at: usize, command: Command<'_>, answer: Answer) -> Result<Vec<u8>, Answer> {
    match &answer {
        Ok(reply) if reply.starts_with(b"-NOPERM") || reply.starts_with(b"-WRONGTYPE") => {
            Ok(command.word(at).into())
        }
        Ok(reply) if !is_error(reply) => {
            let id = || string(elements(elements(reply)?.next()?)?.next()?);
            Ok(id().unwrap_or(b"0-0").into())
        }
        _ => Err(answer),
    }
}
