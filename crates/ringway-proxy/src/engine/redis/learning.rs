//! Commands that the table lacks: those of modules and of later releases. The nodes describe them.

use std::sync::Arc;

use super::blocking::Timeout;
use super::keys::Keys;
use super::state::{State, Step};
use super::table::{self, Kind, Spec};
use super::{ask, lookup, pass_on, shown};
use crate::engine::commands::command_id;
use crate::engine::session::{Decision, Part, Question};
use crate::lock;
use crate::routing::Route;
use crate::wire::redis::command_info::CommandInfo;
use crate::wire::redis::encode;
use crate::wire::redis::reply::{elements, is_error};
use crate::wire::redis::request::Command;
use crate::wire::{Dialect, Effect};

const LONGEST_NAME: usize = 128;
/// By how their names start. Whatever key they declare, they read or write others.
const SERVER_WIDE: &[&str] = &[
    "ft.",
    "_ft.",
    "search.",
    "ts.mget",
    "ts.mrange",
    "ts.mrevrange",
    "ts.queryindex",
    "rg.",
    "tfcall",
    "tfunction",
];

pub(super) enum Learned {
    Command(Arc<CommandInfo>),
    /// It is being asked about, or could not be.
    NotYet(Decision),
}

impl State {
    #[cold]
    pub(super) fn learn(
        &mut self,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Result<Learned, String> {
        let is_name =
            |it: &&str| it.len() <= LONGEST_NAME && !it.contains('|') && self.is_authenticated;
        let name = str::from_utf8(command.word(0))
            .ok()
            .filter(is_name)
            .ok_or_else(|| lookup::unknown(command))?;
        let name = name.to_ascii_lowercase();
        if self.step.take_if(|step| matches!(**step, Step::Learning)).is_some() {
            let answers = std::mem::take(&mut self.answers);
            let read = |reply| CommandInfo::read(elements(reply)?.next()?);
            let Some(info) = answers.iter().flatten().find_map(|reply| read(reply)) else {
                return match &answers[0] {
                    _ if answers.iter().flatten().any(|reply| !is_error(reply)) => {
                        Err(lookup::unknown(command))
                    }
                    Ok(_) => Err(format!(
                        "{}(the nodes refuse COMMAND INFO, so the proxy cannot look this command \
                         up; allow COMMAND INFO)",
                        lookup::unknown(command)
                    )),
                    Err(_) => Ok(Learned::NotYet(pass_on(answers[0].clone()))),
                };
            };
            let mut learned = lock(&route.pool.learned_commands);
            let place = learned.len();
            learned.entry(name.clone()).or_insert_with(|| (place, Arc::new(info)));
        }
        if let Some((place, info)) = lock(&route.pool.learned_commands).get(&name) {
            route.command = command_id(Some(table::TABLE.len() + place));
            return Ok(Learned::Command(Arc::clone(info)));
        } else if route.has_earlier {
            return Ok(Learned::NotYet(Decision::AfterEarlier));
        }
        self.set_step(Step::Learning);
        let request = encode(["COMMAND", "INFO", &name]);
        let parts = route.view.servers().map(|node| Part::new(node, request.clone()));
        Ok(Learned::NotYet(ask(Question::Shared(parts.collect(), Dialect::Resp2))))
    }
}

/// Its arity is left to the node, which may be upgraded at any time.
pub(super) fn spec<'a>(info: &'a CommandInfo, command: Command<'_>) -> Result<Spec<'a>, String> {
    let is_named = |it: &&CommandInfo| {
        it.name.split_once('|').is_some_and(|(_, name)| command.word_is(1, name))
    };
    let info = match info.subcommands.iter().find(is_named) {
        None if !info.subcommands.is_empty() || lookup::is_family(command) => {
            return Err(lookup::unknown_subcommand(command));
        }
        subcommand => subcommand.unwrap_or(info),
    };
    let refuse = |reason| Err(lookup::unsupported(&shown(info.name.as_bytes()), reason));
    if info.is("admin") {
        return refuse(table::ADMINISTRATION);
    } else if ["@connection", "@transaction", "pubsub"].into_iter().any(|flag| info.is(flag)) {
        return refuse("it may change a connection that other clients share; connect to a node");
    }
    // Before 7.0 only the category says so.
    let (keys, blocks) = (Keys::Listed(&info.keys), info.is("blocking") || info.is("@blocking"));
    let is_server_wide =
        info.keys.is_empty() || SERVER_WIDE.iter().any(|start| info.name.starts_with(start));
    let kind = match is_server_wide {
        true => Kind::OneNode(blocks),
        false if blocks => Kind::Block(keys, Timeout::Unknown),
        false => Kind::Whole(keys),
    };
    let effect = if info.is("readonly") { Effect::Read } else { Effect::Write };
    Ok(Spec { name: &info.name, arity: -1, effect, kind })
}

/// Lets through a command that is for the whole server, and has later moves keep to one node.
pub(super) fn check_one_node(spec: &Spec<'_>, route: &Route<'_>) -> Result<(), String> {
    if route.view.members.len() > 1 {
        let reason = "it is for the whole server, or the proxy cannot tell which arguments are keys; use \
             it on a pool of one node";
        return Err(lookup::unsupported(spec.name, reason));
    }
    route.pool.ties.note_one_node_command(spec.name);
    Ok(())
}
