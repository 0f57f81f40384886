//! Requests that go to several nodes: split by their keys, or spanning the pool.

use std::sync::Arc;

use bytes::Bytes;
use ringway_backend::{MARKER, RESERVED, SCRATCH, TRANSFER};
use rustc_hash::FxHashMap;

use super::info::Info;
use super::merge::{Cursor, Merge};
use super::state::State;
use super::{OK, databases, lookup, transaction};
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
    FlushAll,
    Kill,
    ScriptExists,
    Size,
    Keys,
    Scan,
    RandomKey,
    SwapDatabases,
    Info,
    LastSave,
    MemoryStats,
    Role,
    /// These two are asked of home alone.
    Settings,
    Channels,
}

pub(super) struct Scattered {
    pub(super) parts: Vec<Part>,
    pub(super) merge: Merge,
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
        if is_whole { Ok(()) } else { Err(lookup::wrong_arity("mset")) }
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
    pub(super) fn scatter(self, frame: &Bytes, command: Command<'_>) -> Scattered {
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
        Scattered { parts, merge }
    }
}

impl From<Scattered> for Decision {
    fn from(Scattered { parts, merge }: Scattered) -> Self {
        match merge {
            Merge::Fixed(reply) => Self::reply(reply),
            _ => Self::Scatter(parts, session::Merge::Redis(merge)),
        }
    }
}

impl Span {
    pub(super) fn needs_only_home(self) -> bool {
        matches!(self, Self::Settings | Self::Channels)
    }

    pub(super) fn check_allowed(self, route: &mut Route<'_>) -> Result<(), Refusal> {
        let wipes = matches!(self, Self::Flush | Self::FlushAll | Self::SwapDatabases);
        if wipes { route.allow_flush() } else { Ok(()) }
    }

    /// The client is in `database` by then. If the command `is_queued`, no part is a transaction.
    pub(super) fn scatter(
        self,
        command: Command<'_>,
        effect: Effect,
        (state, database, is_queued): (&State, u32, bool),
        route: &mut Route<'_>,
    ) -> Result<Scattered, String> {
        let (view, fixed) =
            (route.view, |reply| Ok(Scattered { parts: Vec::new(), merge: Merge::Fixed(reply) }));
        let mut requests = vec![Bytes::copy_from_slice(command.frame)];
        let mut nodes: Vec<_> =
            if self.needs_only_home() { vec![view.home()] } else { view.servers().collect() };
        let count_own_keys = || {
            let prefix = view.key_prefix.as_deref().unwrap_or_default();
            let keys = [MARKER, TRANSFER, SCRATCH]
                .map(|name| [prefix, RESERVED.as_bytes(), name.as_bytes()].concat());
            encode([&b"EXISTS"[..], &keys[0], &keys[1], &keys[2]])
        };
        route.is_write |= effect == Effect::Write;
        // These two must answer even when a move is stuck.
        if let Some(tracked) =
            (!matches!(self, Self::Kill | Self::Info)).then(|| route.join_move()).flatten()
        {
            tracked.changes_functions |= self == Self::Same && effect == Effect::Write;
        }
        self.check_allowed(route).map_err(|it| it.0)?;
        let merge = match self {
            Self::Same | Self::Flush => Merge::Same(effect),
            Self::Kill => {
                route.purpose = Purpose::Control;
                Merge::Killed
            }
            Self::ScriptExists => Merge::Everywhere,
            Self::FlushAll => {
                requests = databases::flush_each(command, database, view);
                if requests.len() > 1 && !is_queued {
                    let parts = nodes.iter().map(|&node| transaction::part(node, requests.clone()));
                    return Ok(Scattered { parts: parts.collect(), merge: Merge::Flushed });
                }
                Merge::Same(effect)
            }
            Self::SwapDatabases => {
                command
                    .words_from(1)
                    .try_for_each(|word| databases::named(word, view).map(drop))?;
                match nodes.len() {
                    _ if view.databases.is_none() => return fixed(OK),
                    1 => Merge::Same(effect),
                    _ => {
                        return Err(
                            "SWAPDB cannot be atomic across nodes; use it on a pool of one node"
                                .into(),
                        );
                    }
                }
            }
            Self::Size if view.key_prefix.is_some() => {
                return Err(
                    "DBSIZE would also count keys outside the pool's key_prefix; count with SCAN"
                        .into(),
                );
            }
            Self::Size if view.stage.is_moving => {
                requests.push(count_own_keys());
                Merge::Differences
            }
            Self::Size => Merge::Sum(effect),
            Self::Keys => {
                nodes = view.serving().collect();
                Merge::Keys(Arc::clone(view), nodes.clone())
            }
            Self::Scan => {
                let cursor = number(command.word(1)).ok_or("invalid cursor")?;
                let Some(cursor) = Cursor::read(cursor, view) else {
                    return fixed("*2\r\n$1\r\n0\r\n*0\r\n");
                };
                requests = vec![command.with_words(&[(1, cursor.inner.to_string())])];
                nodes = vec![view.members[cursor.member]];
                Merge::Scan(Arc::clone(view), cursor.member)
            }
            Self::RandomKey => {
                // A draw may be a copy, a marker or another pool's key.
                let draws = if view.stage.is_moving || view.key_prefix.is_some() { 32 } else { 3 };
                requests = [encode(["DBSIZE"])]
                    .into_iter()
                    .chain(vec![requests.remove(0); draws])
                    .collect();
                nodes = view.serving().collect();
                Merge::RandomKey(Arc::clone(view), nodes.clone(), state.dialect.nil())
            }
            Self::Info => {
                requests.extend(view.stage.is_moving.then(count_own_keys));
                Merge::Info(Box::new(Info::new(command, state.dialect, database, route)))
            }
            Self::LastSave => Merge::Least,
            Self::MemoryStats => Merge::MemoryStats,
            Self::Role if nodes.len() > 1 => return fixed("*3\r\n$6\r\nmaster\r\n:0\r\n*0\r\n"),
            Self::Role => Merge::Same(effect),
            Self::Settings => Merge::Settings(view.databases.unwrap_or(1)),
            Self::Channels => Merge::Channels,
        };
        let parts = |node| requests.iter().map(move |request| Part::new(node, request.clone()));
        Ok(Scattered { parts: nodes.into_iter().flat_map(parts).collect(), merge })
    }
}
