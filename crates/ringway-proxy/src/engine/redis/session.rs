//! Takes a Redis client's requests one at a time, and decides what becomes of each.

use bytes::Bytes;
use ringway_reshard::Gate;

use super::keys::SharedNode;
use super::local::{NO_AUTH, State};
use super::merge::Merge;
use super::spread::Shares;
use super::table::{self, Kind};
use crate::engine::session::{self, Decision, Part, UNSETTLED};
use crate::lock;
use crate::routing::{Route, Scripts};
use crate::wire::redis::error;
use crate::wire::redis::request::{Command, Parser};
use crate::wire::{Dialect, Effect, Expect, Inbox, Limits};

pub(crate) struct Session {
    parser: Parser,
    state: State,
}

enum Plan {
    Whole(usize),
    Split(Shares),
    /// The request's own bytes are not needed.
    Decided(Decision),
}

impl Session {
    pub(crate) fn new(id: u64, is_authenticated: bool) -> Self {
        Self { parser: Parser::default(), state: State::new(id, is_authenticated) }
    }

    pub(crate) fn dialect(&self) -> Dialect {
        self.state.dialect
    }

    pub(crate) fn is_authenticated(&self) -> bool {
        self.state.is_authenticated
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        self.parser.held_bytes() + self.state.transaction.as_ref().map_or(0, |it| it.held_bytes())
    }

    pub(crate) fn next(&mut self, inbox: &mut Inbox, route: &mut Route<'_>) -> Decision {
        let length = match self.parser.parse(inbox, Limits::of(self.is_authenticated())) {
            Ok(Some(length)) => length,
            Ok(None) => return Decision::Incomplete,
            Err(cause) => {
                return Decision::ReplyAndClose(error(&format!("Protocol error: {cause}")));
            }
        };
        let command = self.parser.command(inbox);
        let plan = plan(&mut self.state, command, route)
            .unwrap_or_else(|cause| Plan::Decided(refuse(&mut self.state, command, &cause)));
        let decision = match plan {
            _ if route.gate() == Gate::Hold => return Decision::Held,
            _ if route.gate() == Gate::Refuse => {
                inbox.skip(length);
                Decision::Reply(self.dialect().try_again(UNSETTLED))
            }
            Plan::Decided(Decision::AfterEarlier) => return Decision::AfterEarlier,
            Plan::Whole(node) if self.parser.encoded().is_none() => {
                Decision::Forward { node, length, expect: Expect::One }
            }
            Plan::Whole(node) => {
                let request = self.take_frame(inbox, length).into();
                let merge = session::Merge::Redis(Merge::Only);
                Decision::Scatter(vec![Part { node, request, expect: Expect::One }], merge)
            }
            Plan::Split(shares) => {
                let frame = self.take_frame(inbox, length);
                shares.scatter(&frame, self.parser.command(&frame))
            }
            Plan::Decided(decision) => {
                inbox.skip(length);
                decision
            }
        };
        self.parser.reset();
        decision
    }

    fn take_frame(&self, inbox: &mut Inbox, length: usize) -> Bytes {
        let taken = inbox.take(length);
        self.parser.encoded().cloned().unwrap_or(taken)
    }
}

/// An error is the text after `ERR`.
#[inline]
fn plan(state: &mut State, command: Command<'_>, route: &mut Route<'_>) -> Result<Plan, String> {
    if command.len() == 0 {
        return Ok(Plan::Decided(Decision::reply("")));
    }
    let spec = table::find(command)?;
    let is_open = |kind| matches!(kind, Kind::Local(local) if local.is_open_to_strangers());
    if route.view.stage.connection_name.is_some() && state.is_authenticated {
        note_script(spec.name, command, route);
    }
    let plan = match (spec.kind, &mut state.transaction) {
        (kind, _) if !state.is_authenticated && !is_open(kind) => {
            Ok(Plan::Decided(Decision::reply(NO_AUTH)))
        }
        (Kind::Local(local), open) if open.is_none() || local.is_never_queued() => {
            Ok(Plan::Decided(state.answer(local, command, route)?))
        }
        (_, Some(transaction)) => transaction
            .queue(spec, command, route)
            .map(|()| Plan::Decided(Decision::reply("+QUEUED\r\n"))),
        (Kind::Whole(keys), None) => {
            let mut node = SharedNode::default();
            route.is_write = spec.effect == Effect::Write;
            keys.each_routed(command, route.view, |key| node.add(key, spec.effect, route))
                .map(|()| Plan::Whole(node.or_any(route)))
        }
        (Kind::Split(split), None) => {
            split.check(command)?;
            let shares = split.share(command, spec.effect, route);
            shares.map(|shares| shares.only_node().map_or(Plan::Split(shares), Plan::Whole))
        }
        (Kind::Span(span), None) => span.scatter(command, spec.effect, route).map(Plan::Decided),
        (Kind::Local(_) | Kind::Subcommands, None) => return Err(table::wrong_arity(spec.name)),
    };
    Ok(plan.map_err(|it| it.0)?)
}

#[inline]
fn note_script(name: &str, command: Command<'_>, route: &Route<'_>) {
    match name {
        "eval" | "eval_ro" => lock(&route.pool.scripts).remember(command.word(1), false),
        "script|load" => lock(&route.pool.scripts).remember(command.word(2), true),
        "script|flush" => *lock(&route.pool.scripts) = Scripts::default(),
        _ => {}
    }
}

#[cold]
fn refuse(state: &mut State, command: Command<'_>, cause: &str) -> Decision {
    // A web page can make a browser post commands here, after headers that would be mere errors.
    if command.word_is(0, "post") || command.word_is(0, "host:") {
        return Decision::ReplyAndClose(error("this port speaks the Redis protocol, not HTTP"));
    }
    if let Some(transaction) = &mut state.transaction {
        transaction.abort();
    }
    Decision::Reply(error(cause))
}
