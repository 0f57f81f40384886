//! Takes a Redis client's requests one at a time, and decides what becomes of each.

use bytes::Bytes;
use ringway_reshard::Gate;

use super::blocking::{self, Timeout};
use super::keys::Keys;
use super::learning::{self, Learned};
use super::local::{Local, NO_AUTH};
use super::merge::Merge;
use super::spread::{Shares, Span};
use super::state::{Replies, State};
use super::table::{Kind, Spec, TABLE};
use super::{changes, databases, key_scan, lookup, pubsub, ties};
use crate::engine::commands::command_id;
use crate::engine::session::{self, Decision, Part, UNSETTLED};
use crate::routing::Route;
use crate::wire::redis::request::{Command, Parser};
use crate::wire::redis::{aborted_for, error};
use crate::wire::{Dialect, Effect, Expect, Inbox, Limits};

pub(crate) struct Session {
    parser: Parser,
    pub(in crate::engine) state: State,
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
        self.parser.held_bytes() + self.state.held_bytes()
    }

    pub(crate) fn next(&mut self, inbox: &mut Inbox, route: &mut Route<'_>) -> Decision {
        let length = match self.parser.parse(inbox, Limits::of(self.is_authenticated())) {
            Ok(Some(length)) => length,
            Ok(None) => return Decision::Incomplete,
            Err(cause) => {
                return Decision::ReplyAndClose(error(&format!("Protocol error: {cause}")));
            }
        };
        let (command, replies) = (self.parser.command(inbox), self.state.replies);
        if route.pool.late_subscribers.has_any()
            && self.state.must_await_subscribers(command, route)
        {
            return Decision::Later;
        }
        let plan = plan(&mut self.state, command, route)
            .unwrap_or_else(|cause| Plan::Decided(refuse(&mut self.state, command, &cause)));
        let decision = match plan {
            _ if route.gate() == Gate::Hold => return Decision::Held,
            Plan::Decided(unfinished @ (Decision::AfterEarlier | Decision::Ask(_))) => {
                return unfinished;
            }
            Plan::Whole(node)
                if !route.is_stopped()
                    && self.parser.encoded().is_none()
                    && replies == Replies::On =>
            {
                self.parser.reset();
                return Decision::Forward { node, length, expect: Expect::One };
            }
            _ if route.is_stopped() => {
                inbox.skip(length);
                Decision::Reply(self.dialect().try_again(UNSETTLED))
            }
            Plan::Whole(node) => {
                let merge = session::Merge::Redis(Merge::Same(Effect::Read));
                Decision::Scatter(vec![Part::new(node, self.take_frame(inbox, length))], merge)
            }
            Plan::Split(shares) => {
                let frame = self.take_frame(inbox, length);
                shares.scatter(&frame, self.parser.command(&frame)).into()
            }
            Plan::Decided(decision) => {
                inbox.skip(length);
                decision
            }
        };
        self.parser.reset();
        (self.state.step, self.state.answers) = (None, Vec::new());
        if replies == Replies::On { decision } else { self.mute(decision, replies) }
    }

    /// `before` is what `CLIENT REPLY` had set when the request came.
    #[cold]
    fn mute(&mut self, decision: Decision, before: Replies) -> Decision {
        let state = &mut self.state;
        if ["client|reply", "reset"].contains(&state.last_command) {
            return decision;
        } else if before == Replies::Skip {
            state.replies = Replies::On;
        }
        match decision {
            // To Redis, these are no replies.
            _ if state.last_command.ends_with("subscribe") => decision,
            Decision::Scatter(parts, _) => {
                Decision::Scatter(parts, session::Merge::Redis(Merge::Nothing))
            }
            Decision::ReplyAndClose(_) => Decision::ReplyAndClose(Bytes::new()),
            _ => Decision::reply(""),
        }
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
    state.last_command = "unknown";
    let Some(spec) = lookup::find(command)? else { return plan_unknown(state, command, route) };
    state.last_command = spec.name;
    route.command = command_id(TABLE.element_offset(spec));
    if state.is_authenticated {
        ties::note_script(spec.name, command, route);
    }
    let plan = match spec.kind {
        Kind::Whole(keys) if state.is_plain() => whole(spec, keys, command, route),
        _ => plan_any(state, spec, command, route),
    };
    if route.view.stage.movement.is_some() && spec.effect == Effect::Write {
        let node = if let Ok(Plan::Whole(node)) = plan { Some(node) } else { None };
        changes::note_command(spec, command, node, route);
    }
    plan
}

#[cold]
fn plan_unknown(
    state: &mut State,
    command: Command<'_>,
    route: &mut Route<'_>,
) -> Result<Plan, String> {
    // A web page can make a browser post commands here, after headers that would be mere errors.
    if command.word_is(0, "post") || command.word_is(0, "host:") {
        return Ok(Plan::Decided(Decision::ReplyAndClose(error(
            "this port speaks the Redis protocol, not HTTP",
        ))));
    }
    match state.learn(command, route)? {
        Learned::Command(info) => plan_any(state, &learning::spec(&info, command)?, command, route),
        Learned::NotYet(decision) => {
            let has_failed = matches!(decision, Decision::Reply(_));
            state.transaction.iter_mut().filter(|_| has_failed).for_each(|it| it.abort());
            Ok(Plan::Decided(decision))
        }
    }
}

fn plan_any(
    state: &mut State,
    spec: &Spec<'_>,
    command: Command<'_>,
    route: &mut Route<'_>,
) -> Result<Plan, String> {
    if !state.is_authenticated
        && !matches!(spec.kind, Kind::Local(local) if local.is_open_to_strangers())
    {
        return Ok(Plan::Decided(Decision::reply(NO_AUTH)));
    }
    check(state, spec, command, route)?;
    let effect = spec.effect;
    let decision = match (spec.kind, &mut state.transaction) {
        (Kind::Local(local), open) if open.is_none() || local.is_never_queued() => {
            state.answer(local, command, route)?
        }
        (_, Some(transaction)) => {
            transaction.queue(spec, command, state.watch.as_deref(), route)?;
            Decision::reply("+QUEUED\r\n")
        }
        (Kind::Whole(keys) | Kind::ToDatabase(keys), None) => {
            return whole(spec, keys, command, route);
        }
        (Kind::Block(keys, Timeout::AfterBlock), None)
            if Timeout::AfterBlock.position(command).is_none() =>
        {
            return whole(spec, keys, command, route);
        }
        (Kind::Block(keys, timeout), None) => state.block(spec, (keys, timeout), command, route)?,
        (Kind::KeyScan, None) => {
            let node = route.owner(command.word(1), effect).map_err(|it| it.0)?;
            if !route.view.has_record() {
                return Ok(Plan::Whole(node));
            }
            key_scan::scatter(command, node, route.view).into()
        }
        (Kind::OneNode(false), None) => return whole(spec, Keys::None, command, route),
        (Kind::OneNode(true), None) => {
            state.block(spec, (Keys::None, Timeout::Unknown), command, route)?
        }
        (Kind::Split(split), None) => {
            split.check(command)?;
            let shares = split.share(command, effect, route).map_err(|it| it.0)?;
            return Ok(shares.only_node().map_or(Plan::Split(shares), Plan::Whole));
        }
        (Kind::Span(Span::Kill), None) if route.has_earlier => Decision::AfterEarlier,
        (Kind::Span(span), None) => {
            span.scatter(command, effect, (state, state.database, false), route)?.into()
        }
        (Kind::Wait, None) => state.wait(command, route),
        (Kind::Publish, None) => return Ok(publish(pubsub::home(route), route)),
        (Kind::PublishToShard, None) => {
            return Ok(publish(pubsub::shard_of(command.word(1), route), route));
        }
        (Kind::Subscribe(topic, subscribes), None) => {
            state.subscribe(topic, subscribes, command, route)?
        }
        (Kind::Local(_) | Kind::Subcommands, None) => return Err(lookup::wrong_arity(spec.name)),
    };
    Ok(Plan::Decided(decision))
}

/// What is refused both inside a transaction and outside.
fn check(
    state: &State,
    spec: &Spec<'_>,
    command: Command<'_>,
    route: &Route<'_>,
) -> Result<(), String> {
    match spec.kind {
        Kind::Subscribe(..) | Kind::Local(Local::Ping | Local::Quit | Local::Reset) => Ok(()),
        _ if state.subscriptions.is_some() && state.dialect == Dialect::Resp2 => Err(format!(
            "Can't execute '{}': only (P|S)SUBSCRIBE / (P|S)UNSUBSCRIBE / PING / QUIT / RESET are allowed in this context",
            spec.name
        )),
        Kind::ToDatabase(_) if state.transaction.is_none() => {
            databases::check_destination(command, route.view)
        }
        // One that is blocked may have its reply already.
        Kind::OneNode(_) if state.answers.iter().all(blocking::is_interrupted) => {
            learning::check_one_node(spec, route)
        }
        Kind::Publish | Kind::PublishToShard => {
            Ok(pubsub::check_channel(command.word(1)).map_err(|it| it.0)?)
        }
        _ => Ok(()),
    }
}

#[inline]
fn whole(
    spec: &Spec<'_>,
    keys: Keys<'_>,
    command: Command<'_>,
    route: &mut Route<'_>,
) -> Result<Plan, String> {
    ties::node_of(spec.name, (keys, spec.effect), command, route).map(Plan::Whole)
}

/// Whoever gets the message must find what the client wrote before it.
fn publish(node: usize, route: &mut Route<'_>) -> Plan {
    route.is_write = true;
    if route.has_earlier && route.earlier_node != Some(node) {
        Plan::Decided(Decision::AfterEarlier)
    } else {
        Plan::Whole(node)
    }
}

#[cold]
fn refuse(state: &mut State, command: Command<'_>, cause: &str) -> Decision {
    if command.word_is(0, "exec") && command.len() > 1 {
        state.transaction = None;
        state.unwatch();
        return Decision::Reply(aborted_for(format!("-{cause}\r\n").as_bytes()));
    }
    if let Some(transaction) = &mut state.transaction {
        transaction.abort();
    }
    Decision::Reply(error(cause))
}
