//! `WAIT` and `WAITAOF`, which are asked of each node that the client has written to.
//!
//! They cover only their own connection's writes, and the client's went down another. So something
//! that changes nothing, but is replicated or logged behind those, is sent first.

use bytes::Bytes;
use ringway_backend::RESERVED;

use super::blocking::{Timeout, is_interrupted};
use super::state::State;
use super::{ask, pass_on, transaction};
use crate::engine::session::{Decision, Part, Question};
use crate::lock;
use crate::routing::{Route, Unreplicated, View};
use crate::wire::number;
use crate::wire::redis::encode;
use crate::wire::redis::reply::{elements, integer, is_error};
use crate::wire::redis::request::Command;

impl State {
    pub(super) fn wait(&mut self, command: Command<'_>, route: &mut Route<'_>) -> Decision {
        if route.has_earlier {
            return Decision::AfterEarlier;
        }
        let answers = std::mem::take(&mut self.answers);
        let (blocked, has_written) = (self.blocked(), route.written_nodes != 0);
        // A message is replicated, but not logged.
        blocked.must_write |= command.word_is(0, "waitaof");
        if !answers.is_empty() && !answers.iter().any(is_interrupted) {
            let is_failure =
                |answer: &&Result<Bytes, _>| answer.as_ref().map_or(true, |it| is_error(it));
            let step = 1 + usize::from(has_written);
            let counts = || answers.iter().skip(step - 1).step_by(step);
            match counts().find(is_failure).or(answers.iter().find(is_failure)) {
                None => return Decision::Reply(answer(least(counts().flatten()), command, route)),
                Some(Ok(error)) if error.starts_with(b"-NOPERM") && !blocked.must_write => {
                    blocked.must_write = true
                }
                Some(failure) => return pass_on(failure.clone()),
            }
        }
        if let Some(refusal) = blocked.refusal(route) {
            return refusal;
        }
        let (request, time) = blocked.next_try(command, Timeout::LastInMilliseconds, route.now);
        let parts = written_nodes(route).into_iter().flat_map(|node| {
            let no_op = has_written.then(|| no_op(node, blocked.must_write, route.view));
            no_op.into_iter().chain([Part::new(node, request.clone())])
        });
        ask(Question::Blocking(parts.collect(), time))
    }
}

/// A new primary's replicas say nothing of what the old one had acknowledged.
fn answer(mut counts: Vec<i64>, command: Command<'_>, route: &mut Route<'_>) -> Bytes {
    let written = route.view.backends.iter().filter(|it| it.bit & route.written_nodes != 0);
    let last_loss = written.filter_map(|it| lock(&it.succession).last_loss).max();
    let wanted = number(command.word(command.len() - 2)).unwrap_or(1).max(1);
    route.unreplicated = match route.unreplicated {
        Unreplicated::Since(written_at) if last_loss > Some(written_at) => Unreplicated::MaybeLost,
        Unreplicated::Since(_) if counts.last() >= Some(&wanted) => Unreplicated::Nothing,
        unchanged => unchanged,
    };
    if matches!(route.unreplicated, Unreplicated::MaybeLost) {
        counts.fill(0);
    }
    match counts[..] {
        [local, replicas] => format!("*2\r\n:{local}\r\n:{replicas}\r\n").into(),
        [replicas] => format!(":{replicas}\r\n").into(),
        _ => ":0\r\n".into(),
    }
}

/// All servers, if it has written to one that the pool no longer has.
fn written_nodes(route: &Route<'_>) -> Vec<usize> {
    let (view, written) = (route.view, route.written_nodes);
    let bit = |node: usize| view.backends[node].bit;
    match view.serving().fold(written, |others, node| others & !bit(node)) {
        _ if written == 0 => vec![view.home()],
        0 => view.serving().filter(|&node| bit(node) & written != 0).collect(),
        _ => view.servers().collect(),
    }
}

fn no_op(node: usize, must_write: bool, view: &View) -> Part {
    let name =
        [view.key_prefix.as_deref().unwrap_or_default(), RESERVED.as_bytes(), b"wait"].concat();
    match must_write {
        true => {
            transaction::part(node, [encode([b"SET", &name[..], b""]), encode([b"DEL", &name[..]])])
        }
        false => Part::new(node, encode([b"PUBLISH", &name[..], b""])),
    }
}

/// Of counts, or for `WAITAOF` of each in a pair of them.
fn least<'a>(replies: impl Iterator<Item = &'a Bytes>) -> Vec<i64> {
    let counts = |reply: &Bytes| match elements(reply) {
        Some(pair) => pair.filter_map(integer).collect(),
        None => Vec::from_iter(integer(reply)),
    };
    let lesser = |one: Vec<i64>, other: Vec<i64>| {
        one.into_iter().zip(other).map(|(a, b)| a.min(b)).collect()
    };
    replies.map(counts).reduce(lesser).unwrap_or_default()
}
