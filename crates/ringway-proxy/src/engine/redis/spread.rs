//! Requests that go to several nodes: split by their keys, or spanning the pool.

use std::sync::Arc;

use bytes::Bytes;
use ringway_backend::{MARKER, RESERVED};
use rustc_hash::FxHashMap;

use super::merge::{Cursor, Merge};
use super::table;
use crate::engine::session::{self, Decision, Part};
use crate::routing::{Purpose, Refusal, Route};
use crate::wire::redis::encode;
use crate::wire::redis::request::Command;
use crate::wire::{Effect, Expect, Rope, number};

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Split {
    Values,
    Pairs,
    Count,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Span {
    /// Every server gets it, and gives the same reply.
    Same,
    Flush,
    /// Becomes `FLUSHDB`, since other databases are not the pool's.
    FlushAll,
    Kill,
    ScriptExists,
    Size,
    Keys,
    Scan,
}

/// Which part of a split request each key goes in.
pub(super) struct Shares {
    split: Split,
    effect: Effect,
    part_of_key: Vec<u16>,
    /// Each part's node, and its number of keys.
    parts: Vec<(usize, usize)>,
}

impl Split {
    /// How many words go with each key.
    pub(super) fn step(self) -> usize {
        if self == Self::Pairs { 2 } else { 1 }
    }

    pub(super) fn check(self, command: Command<'_>) -> Result<(), String> {
        let is_whole = (command.len() - 1).is_multiple_of(self.step());
        if is_whole { Ok(()) } else { Err(table::wrong_arity("mset")) }
    }

    pub(super) fn share(
        self,
        command: Command<'_>,
        effect: Effect,
        route: &mut Route<'_>,
    ) -> Result<Shares, Refusal> {
        let mut shares = Shares { split: self, effect, part_of_key: Vec::new(), parts: Vec::new() };
        let mut part_of_node = FxHashMap::default();
        for at in (1..command.len()).step_by(self.step()) {
            let node = route.owner(command.word(at), effect)?;
            let part = *part_of_node.entry(node).or_insert_with(|| {
                shares.parts.push((node, 0));
                shares.parts.len() - 1
            });
            shares.parts[part].1 += 1;
            shares.part_of_key.push(part as u16);
        }
        Ok(shares)
    }
}

impl Shares {
    pub(super) fn only_node(&self) -> Option<usize> {
        (self.parts.len() == 1).then(|| self.parts[0].0)
    }

    /// `command` lies in `frame`.
    pub(super) fn scatter(self, frame: &Bytes, command: Command<'_>) -> Decision {
        let (step, name) = (self.split.step(), command.word(0));
        let start = |&(node, keys): &(usize, usize)| {
            let mut request = Rope::default();
            write!(
                request,
                "*{}\r\n${}\r\n{}\r\n",
                1 + keys * step,
                name.len(),
                name.escape_ascii()
            );
            Part { node, request, expect: Expect::One }
        };
        let mut parts: Vec<_> = self.parts.iter().map(start).collect();
        for (at, &part) in (1..).step_by(step).zip(&self.part_of_key) {
            parts[usize::from(part)].request.push_part(frame, command.framed(at..at + step));
        }
        let merge = match self.split {
            Split::Values => Merge::Values(self.part_of_key),
            Split::Pairs => Merge::Same(self.effect),
            Split::Count => Merge::Sum(self.effect),
        };
        Decision::Scatter(parts, session::Merge::Redis(merge))
    }
}

impl Span {
    pub(super) fn scatter(
        self,
        command: Command<'_>,
        effect: Effect,
        route: &mut Route<'_>,
    ) -> Result<Decision, Refusal> {
        let view = route.view;
        let with_word = |replaced: usize, word: &[u8]| {
            encode(
                (0..command.len()).map(|at| if at == replaced { word } else { command.word(at) }),
            )
        };
        let mut request = Bytes::copy_from_slice(command.frame);
        let mut nodes: Vec<_> = view.servers().collect();
        route.is_write = effect == Effect::Write;
        if let Some(tracked) = (self != Self::Kill).then(|| route.join_move()).flatten() {
            tracked.changes_functions = self == Self::Same && effect == Effect::Write;
        }
        let merge = match self {
            Self::Same => Merge::Same(effect),
            Self::Kill if route.has_earlier => return Ok(Decision::AfterEarlier),
            Self::Kill => {
                route.purpose = Purpose::Control;
                Merge::Killed
            }
            Self::ScriptExists => Merge::Everywhere,
            Self::Flush | Self::FlushAll => {
                route.allow_flush()?;
                if self == Self::FlushAll {
                    request = with_word(0, b"FLUSHDB");
                }
                Merge::Same(effect)
            }
            Self::Size if view.key_prefix.is_some() => {
                return Err(Refusal(
                    "DBSIZE would also count keys outside the pool's key_prefix; count with SCAN",
                ));
            }
            Self::Size if view.stage.is_moving => {
                return Ok(count_without_markers(&nodes, &request));
            }
            Self::Size => Merge::Sum(effect),
            Self::Keys => {
                nodes = view.serving().collect();
                Merge::Keys(Arc::clone(view), nodes.clone())
            }
            Self::Scan => {
                let cursor = number(command.word(1)).ok_or(Refusal("invalid cursor"))?;
                let Some(cursor) = Cursor::read(cursor, view) else {
                    return Ok(Decision::reply("*2\r\n$1\r\n0\r\n*0\r\n"));
                };
                request = with_word(1, cursor.inner.to_string().as_bytes());
                nodes = vec![view.members[cursor.member]];
                Merge::Scan(Arc::clone(view), cursor.member)
            }
        };
        let part = |node| Part { node, request: request.clone().into(), expect: Expect::One };
        Ok(Decision::Scatter(nodes.into_iter().map(part).collect(), session::Merge::Redis(merge)))
    }
}

fn count_without_markers(nodes: &[usize], count: &Bytes) -> Decision {
    let requests = [count.clone(), encode(["EXISTS", &format!("{RESERVED}{MARKER}")])];
    let parts =
        |&node| requests.clone().map(|it| Part { node, request: it.into(), expect: Expect::One });
    Decision::Scatter(
        nodes.iter().flat_map(parts).collect(),
        session::Merge::Redis(Merge::Differences),
    )
}
