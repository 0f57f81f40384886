//! The commands from `MULTI` on. They are kept here, so no node's connection is ever left inside one.

use bytes::Bytes;

use super::keys::Keys;
use super::local::Local;
use super::spread::Span;
use super::table::{Kind, Spec};
use super::watch::Watch;
use super::{databases, ties};
use crate::engine::session::Part;
use crate::routing::{Refusal, Route, TieKind, View, has_main_node};
use crate::wire::redis::request::Command;
use crate::wire::{Effect, Expect, Limits, Rope};

/// A transaction of these alone may be split. None hands work to another client, as a push does.
pub(super) const SPLITTABLE: &[&str] = &[
    "append",
    "decr",
    "decrby",
    "del",
    "exists",
    "expire",
    "expireat",
    "expiretime",
    "get",
    "getdel",
    "getex",
    "getrange",
    "getset",
    "incr",
    "incrby",
    "incrbyfloat",
    "mget",
    "mset",
    "persist",
    "pexpire",
    "pexpireat",
    "pexpiretime",
    "psetex",
    "pttl",
    "set",
    "setex",
    "setnx",
    "setrange",
    "strlen",
    "touch",
    "ttl",
    "type",
    "unlink",
];

#[derive(Default)]
pub(super) struct Transaction {
    pub(super) requests: Rope,
    pub(super) count: u32,
    pub(super) keys: Vec<(Box<[u8]>, Effect)>,
    key_bytes: usize,
    /// Of the first `SPUBLISH`. It places a transaction that has no key.
    pub(super) shard_channel: Option<Box<[u8]>>,
    pub(super) is_aborted: bool,
    /// Even with no key, it may change something or publish.
    pub(super) is_write: bool,
    /// Some command needs more than to be passed on.
    pub(super) needs_assembly: bool,
    /// Some command is for all nodes, so there must be only one.
    pub(super) spans_pool: bool,
    is_unsplittable: bool,
    crosses_nodes: bool,
    has_key_of_group: bool,
    /// Some script declares no key, and may use some.
    has_keyless_script: bool,
}

impl Transaction {
    pub(super) fn queue(
        &mut self,
        spec: &Spec<'_>,
        command: Command<'_>,
        watch: Option<&Watch>,
        route: &mut Route<'_>,
    ) -> Result<(), String> {
        if self.requests.len() + command.frame.len() > Limits::USUAL.request_bytes
            || self.keys.len() + command.len() > Limits::USUAL.arguments
        {
            return Err("the transaction is too large; split it".into());
        }
        self.admit(spec, command, route).map_err(|it| it.0)?;
        if self.is_aborted {
            return Ok(());
        }
        self.is_unsplittable |= watch.is_some() || !SPLITTABLE.contains(&spec.name);
        let (keys, watched, view) = (spec.keys(), watch.and_then(Watch::first_key), route.view);
        let earlier_keys = self.keys.len();
        let mut add = |key: &[u8]| {
            // Only to tell the client early. The placement may change before `EXEC`.
            let first = watched.or(self.keys.first().map(|(first, _)| &**first));
            self.crosses_nodes |= route.peek(key)? != route.peek(first.unwrap_or(key))?;
            self.has_key_of_group |= view.settings.placement.group(key).is_some();
            self.key_bytes += key.len() + size_of::<(Box<[u8]>, Effect)>();
            self.keys.push((key.into(), spec.effect));
            Ok(())
        };
        keys.each(command, |at| add(command.word(at))).map_err(|it| it.0)?;
        let starts = ties::pattern_starts(keys, command, view)?;
        starts.into_iter().try_for_each(add).map_err(|it| it.0)?;
        if self.crosses_nodes && (self.has_key_of_group || !self.is_splittable(view)) {
            return Err(ties::transaction_across_nodes(self.keys_with(watch), view));
        } else if keys.reaches_further() {
            ties::note_command(spec.name, keys, command, route);
        }
        self.has_keyless_script |= keys == Keys::Script
            && self.keys.len() == earlier_keys
            && ties::may_make_up_keys(spec.name, command, route);
        self.is_write |= spec.effect == Effect::Write
            || matches!(spec.kind, Kind::Publish | Kind::PublishToShard);
        self.requests.write(command.frame);
        self.count += 1;
        Ok(())
    }

    /// Fails if the command cannot be in a transaction.
    fn admit(
        &mut self,
        spec: &Spec<'_>,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Result<(), Refusal> {
        let view = route.view;
        let alone = Err(Refusal(
            "this command cannot be in a transaction through the proxy; send it alone",
        ));
        match spec.kind {
            Kind::Local(Local::Client(subcommand)) if !subcommand.may_be_queued() => return alone,
            Kind::Local(Local::Auth | Local::Hello | Local::SlowLog(_))
            | Kind::Subscribe(..)
            | Kind::Span(Span::Kill) => {
                return alone;
            }
            Kind::Local(Local::Ping | Local::Echo | Local::Unwatch) => {}
            Kind::Local(_) => self.needs_assembly = true,
            Kind::ToDatabase(_) => {
                self.needs_assembly |= databases::check_destination(command, view).is_err()
            }
            Kind::KeyScan => self.needs_assembly |= view.has_record(),
            Kind::Span(span) if span.needs_only_home() => self.needs_assembly = true,
            Kind::Span(_) | Kind::OneNode(_) => {
                if let Kind::Span(span) = spec.kind {
                    self.needs_assembly = true;
                    span.check_allowed(route)?;
                }
                self.spans_pool = true;
                self.check_one_node(view)?;
                route.pool.ties.note_one_node_command(&format!("multi+{}", spec.name));
            }
            Kind::PublishToShard => {
                _ = self.shard_channel.get_or_insert_with(|| command.word(1).into())
            }
            _ => {}
        }
        Ok(())
    }

    pub(super) fn check_one_node(&self, view: &View) -> Result<(), Refusal> {
        match self.spans_pool && view.members.len() > 1 {
            true => Err(Refusal(
                "this command is not for one node, so it cannot be in a transaction; send it alone",
            )),
            false => Ok(()),
        }
    }

    fn is_splittable(&self, view: &View) -> bool {
        view.splits_transactions && !self.is_unsplittable
    }

    /// For one whose keys are on several nodes.
    pub(super) fn check_splittable(&self, view: &View) -> Result<(), String> {
        let is_spread = |key| view.settings.placement.group(key).is_none();
        match self.is_splittable(view) && self.keys_with(None).all(is_spread) {
            true => Ok(()),
            false => Err(ties::transaction_across_nodes(self.keys_with(None), view)),
        }
    }

    pub(super) fn note_ties(&self, watch: Option<&Watch>, route: &Route<'_>) {
        let kind = if self.is_unsplittable { TieKind::Whole } else { TieKind::Splittable };
        let name = if watch.is_some() { "watch+multi" } else { "multi" };
        ties::note_keys(name, self.keys_with(watch).chain(self.main_key(route.view)), kind, route);
    }

    /// A script that declares no key would silently miss its data on any node but the main one.
    pub(super) fn check_main_node(
        &self,
        watch: Option<&Watch>,
        route: &mut Route<'_>,
    ) -> Result<(), String> {
        let view = route.view;
        let Some(main_key) = self.main_key(view) else { return Ok(()) };
        route.join_move();
        match self.keys_with(watch).all(|key| view.owner(key) == view.home_of_keys()) {
            true => Ok(()),
            false => {
                Err(ties::transaction_across_nodes(self.keys_with(watch).chain([main_key]), view))
            }
        }
    }

    /// Stands for the keys that a script does not declare.
    fn main_key(&self, view: &View) -> Option<&[u8]> {
        (self.has_keyless_script && has_main_node(&view.settings.placement)).then_some(b"")
    }

    fn keys_with<'a>(&'a self, watch: Option<&'a Watch>) -> impl Iterator<Item = &'a [u8]> + Clone {
        let watched = watch.and_then(Watch::first_key);
        watched.into_iter().chain(self.keys.iter().map(|(key, _)| &**key))
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.requests.len() + self.key_bytes
    }

    pub(super) fn abort(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }
}

/// Wraps `count` commands in `MULTI` and `EXEC`.
pub(super) fn wrap(node: usize, commands: Rope, count: u32) -> Part {
    let mut request = Rope::default();
    request.write(b"*1\r\n$5\r\nMULTI\r\n");
    request.append(commands);
    request.write(b"*1\r\n$4\r\nEXEC\r\n");
    Part { node, request, expect: Expect::Transaction(count) }
}

pub(super) fn part(node: usize, commands: impl IntoIterator<Item = Bytes>) -> Part {
    let mut rope = Rope::default();
    let count = commands.into_iter().map(|command| rope.push(command)).count();
    wrap(node, rope, count as u32)
}
