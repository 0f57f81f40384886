//! Which words of a command are keys.

use crate::routing::{Refusal, Route};
use crate::wire::redis::command_info::KeySpec;
use crate::wire::redis::request::Command;
use crate::wire::{Effect, number};

/// Positions count from the command's name, which is word 0.
#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Keys<'a> {
    None,
    At(usize),
    FirstTwo,
    /// From this word to the end, in steps.
    From(usize, usize),
    /// All but the name and the last, which is a time-out.
    AllButLast,
    /// This word counts the keys that follow it, in steps.
    Counted(usize, usize),
    /// Those that a script declares.
    Script,
    /// A destination, and then a count of sources.
    StoreCounted,
    /// The first half of what follows `STREAMS`.
    Streams,
    Sort,
    /// The first, and any `STORE` among the options that start at this word.
    Geo(usize),
    /// As a node has described them.
    Listed(&'a [KeySpec]),
}

impl Keys<'_> {
    /// Visits the position of each key. A command that is too malformed to tell may have none:
    /// any node then gives it Redis's own error.
    #[inline]
    pub(super) fn each(
        self,
        command: Command<'_>,
        mut visit: impl FnMut(usize) -> Result<(), Refusal>,
    ) -> Result<(), Refusal> {
        let end = command.len();
        let counted = |at: usize, step: usize| {
            let count = number::<usize>(command.word(at)).filter(|&it| it <= (end - at - 1) / step);
            (at + 1..end).step_by(step).take(count.unwrap_or(0))
        };
        match self {
            Self::None => Ok(()),
            Self::At(at) => visit(at),
            Self::FirstTwo => (1..3).try_for_each(visit),
            Self::From(first, step) => (first..end).step_by(step).try_for_each(visit),
            Self::AllButLast => (1..end - 1).try_for_each(visit),
            Self::Counted(at, step) => counted(at, step).try_for_each(visit),
            Self::Script => counted(2, 1).try_for_each(visit),
            Self::StoreCounted => (1..2).chain(counted(2, 1)).try_for_each(visit),
            Self::Streams => stream_options(command).0.try_for_each(visit),
            Self::Sort => (1..2).chain(sort_values(command, &["store"])).try_for_each(visit),
            Self::Geo(options) => {
                let stores = values(command, options, &["store", "storedist"], &[("count", 1)]);
                (1..2).chain(stores).try_for_each(visit)
            }
            Self::Listed(specs) => {
                specs.iter().flat_map(|it| it.positions(command)).try_for_each(visit)
            }
        }
    }

    /// Whether the command may use keys that none of its words names.
    #[inline]
    pub(super) fn reaches_further(self) -> bool {
        matches!(self, Self::Script | Self::Sort)
    }
}

/// The node that all of a request's keys must share.
#[derive(Default, Clone, Copy)]
pub(super) struct SharedNode {
    first: Option<usize>,
    has_several_keys: bool,
    is_crossed: bool,
}

impl SharedNode {
    #[inline]
    pub(super) fn add(
        &mut self,
        key: &[u8],
        effect: Effect,
        route: &mut Route<'_>,
    ) -> Result<(), Refusal> {
        let node = route.owner(key, effect)?;
        if let Some(first) = self.first {
            (self.has_several_keys, self.is_crossed) = (true, self.is_crossed || node != first);
        } else {
            self.first = Some(node);
        }
        Ok(())
    }

    #[inline]
    pub(super) fn has_several_keys(self) -> bool {
        self.has_several_keys
    }

    /// Whether the keys are on different nodes.
    pub(super) fn is_crossed(self) -> bool {
        self.is_crossed
    }

    /// Whether no key is on another node.
    pub(super) fn fits(self, node: usize) -> bool {
        !self.is_crossed && self.first.is_none_or(|first| first == node)
    }

    #[inline]
    pub(super) fn or_home(self, route: &mut Route<'_>) -> usize {
        self.first.unwrap_or_else(|| {
            // A script may use keys that it does not declare.
            route.join_move();
            route.view.home_of_keys()
        })
    }
}

/// The fixed start of each pattern by which a `SORT` names other keys.
pub(super) fn sort_patterns(command: Command<'_>) -> impl Iterator<Item = &[u8]> {
    let patterns = sort_values(command, &["by", "get"]).map(move |at| command.word(at));
    patterns.filter_map(|it| Some(&it[..memchr::memchr(b'*', it)?]))
}

/// The positions of the streams in `XREAD` or `XREADGROUP`, and that of the time to block.
pub(super) fn stream_options(command: Command<'_>) -> (std::ops::Range<usize>, Option<usize>) {
    let (others, mut block) = (&[("group", 2), ("count", 1), ("claim", 1)], None);
    for at in values(command, 1, &["streams", "block"], others) {
        if command.word_is(at - 1, "streams") {
            return (at..at + (command.len() - at) / 2, block);
        }
        block = Some(at);
    }
    (0..0, block)
}

/// The position of each stream that is to be read from `$`, and that of the `$`.
pub(super) fn last_ids(command: Command<'_>) -> impl Iterator<Item = (usize, usize)> {
    let (streams, _) = stream_options(command);
    streams.clone().zip(streams.end..).filter(move |&(_, id)| command.word_is(id, "$"))
}

fn sort_values(command: Command<'_>, wanted: &[&str]) -> impl Iterator<Item = usize> {
    values(command, 2, wanted, &[("by", 1), ("get", 1), ("store", 1), ("limit", 2)])
}

/// The positions of the values of the `wanted` options. The `others` take that many values,
/// which could be mistaken for options.
fn values(
    command: Command<'_>,
    mut at: usize,
    wanted: &[&str],
    others: &[(&str, usize)],
) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        while at + 1 < command.len() {
            if wanted.iter().any(|name| command.word_is(at, name)) {
                at += 2;
                return Some(at - 1);
            }
            at +=
                1 + others.iter().find(|(name, _)| command.word_is(at, name)).map_or(0, |it| it.1);
        }
        None
    })
}
