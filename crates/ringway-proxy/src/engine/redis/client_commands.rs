//! `CLIENT`, which is about the proxy's own clients.

use std::time::Duration;

use super::state::{Replies, State, Step};
use super::{NOT_AN_INTEGER, OK, Planned, SYNTAX_ERROR, ask, shown, strict_integer};
use crate::engine::client::{ClientQuery, ClientType, Filter, Verb};
use crate::engine::session::{Decision, Question};
use crate::routing::Route;
use crate::wire::redis::request::Command;
use crate::wire::redis::{bulk, verbatim};

const MAX_NAME_BYTES: usize = 1024;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Subcommand {
    GetName,
    GetRedirect,
    Id,
    Info,
    Kill,
    List,
    Reply,
    SetInfo,
    SetName,
    Unblock,
}

impl Subcommand {
    pub(super) fn may_be_queued(self) -> bool {
        matches!(self, Self::GetName | Self::GetRedirect | Self::Id | Self::SetInfo | Self::SetName)
    }
}

impl State {
    pub(super) fn client(
        &mut self,
        subcommand: Subcommand,
        command: Command<'_>,
        route: &Route<'_>,
    ) -> Planned {
        let name = self.names.as_ref().map(|it| &it.client).filter(|it| !it.is_empty());
        let (verb, filters) = match subcommand {
            Subcommand::GetName => {
                return Ok(name.map_or(Decision::reply(self.dialect.nil()), |it| {
                    Decision::Reply(bulk(it.as_bytes()))
                }));
            }
            Subcommand::GetRedirect => return Ok(Decision::reply(":-1\r\n")),
            Subcommand::Id => return Ok(Decision::Reply(format!(":{}\r\n", self.id).into())),
            Subcommand::SetName => {
                return self.set_name(command.word(2)).map(|()| Decision::reply(OK));
            }
            Subcommand::SetInfo => return self.set_info(command),
            Subcommand::Reply => return self.set_replies(command),
            Subcommand::Info => (Verb::List, vec![Filter::Ids(vec![self.id])]),
            Subcommand::List => (Verb::List, list_filters(command)?),
            Subcommand::Kill => (Verb::Kill, kill_filters(command, self.id)?),
            Subcommand::Unblock => {
                let id = strict_integer(command.word(2)).ok_or(NOT_AN_INTEGER)?;
                (unblock_verb(command)?, vec![Filter::Ids(vec![id.cast_unsigned()])])
            }
        };
        if route.has_earlier {
            return Ok(Decision::AfterEarlier);
        } else if self.step.is_some() {
            return self.report(verb, command);
        }
        self.set_step(Step::Asked);
        Ok(ask(Question::Clients(Box::new(ClientQuery {
            pool: route.pool.id,
            asker: self.id,
            filters,
            verb,
        }))))
    }

    fn report(&mut self, verb: Verb, command: Command<'_>) -> Planned {
        let answer = self.take_answer().unwrap_or_default();
        let answer = String::from_utf8_lossy(&answer);
        let id_in = |line: &str| line.strip_prefix("id=")?.split(' ').next()?.parse::<u64>().ok();
        let mut lines: Vec<_> = answer.split_inclusive('\n').collect();
        lines.sort_by_cached_key(|line| id_in(line));
        let reply = match verb {
            Verb::List => verbatim(&lines.concat(), self.dialect),
            Verb::Kill if command.len() == 3 && lines.is_empty() => {
                return Err("No such client".into());
            }
            Verb::Kill if command.len() == 3 => OK.into(),
            _ => format!(":{}\r\n", lines.len()).into(),
        };
        let is_killed = verb == Verb::Kill && lines.iter().any(|line| id_in(line) == Some(self.id));
        Ok(if is_killed { Decision::ReplyAndClose(reply) } else { Decision::Reply(reply) })
    }

    pub(super) fn set_name(&mut self, name: &[u8]) -> Result<(), String> {
        self.names.get_or_insert_default().client = printable(name, "Client names")?;
        Ok(())
    }

    fn set_info(&mut self, command: Command<'_>) -> Planned {
        let (names, attribute) = (self.names.get_or_insert_default(), shown(command.word(2)));
        let field = match &*attribute.to_lowercase() {
            "lib-name" => &mut names.library,
            "lib-ver" => &mut names.library_version,
            _ => return Err(format!("Unrecognized option '{attribute}'")),
        };
        *field = printable(command.word(3), &attribute)?;
        Ok(Decision::reply(OK))
    }

    fn set_replies(&mut self, command: Command<'_>) -> Planned {
        let modes = [("on", Replies::On), ("off", Replies::Off), ("skip", Replies::Skip)];
        let (_, mode) =
            modes.into_iter().find(|(name, _)| command.word_is(2, name)).ok_or(SYNTAX_ERROR)?;
        if (self.replies, mode) != (Replies::Off, Replies::Skip) {
            self.replies = mode;
        }
        Ok(Decision::reply(if mode == Replies::On { OK } else { "" }))
    }
}

fn printable(text: &[u8], what: &str) -> Result<String, String> {
    match text.len() <= MAX_NAME_BYTES && text.iter().all(u8::is_ascii_graphic) {
        true => Ok(String::from_utf8_lossy(text).into_owned()),
        false => Err(format!("{what} cannot contain spaces, newlines or special characters.")),
    }
}

fn client_type(name: &[u8]) -> Result<Filter, String> {
    Ok(Filter::Type(match &name.to_ascii_lowercase()[..] {
        b"normal" => ClientType::Normal,
        b"pubsub" => ClientType::Subscriber,
        b"master" | b"primary" | b"replica" | b"slave" => ClientType::Replication,
        _ => return Err(format!("Unknown client type '{}'", shown(name))),
    }))
}

fn list_filters(command: Command<'_>) -> Result<Vec<Filter>, String> {
    match command.len() {
        2 => Ok(Vec::new()),
        4 if command.word_is(2, "type") => Ok(vec![client_type(command.word(3))?]),
        4.. if command.word_is(2, "id") => {
            let ids = command.words_from(3).map(|id| strict_integer(id).map(i64::cast_unsigned));
            Ok(vec![Filter::Ids(ids.collect::<Option<_>>().ok_or("Invalid client ID")?)])
        }
        _ => Err(SYNTAX_ERROR.into()),
    }
}

fn kill_filters(command: Command<'_>, own_id: u64) -> Result<Vec<Filter>, String> {
    let text = |at| String::from_utf8_lossy(command.word(at)).into_owned();
    if command.len() == 3 {
        return Ok(vec![Filter::Address(text(2))]);
    } else if !command.len().is_multiple_of(2) {
        return Err(SYNTAX_ERROR.into());
    }
    let (mut filters, mut skips_itself) = (Vec::new(), true);
    for at in (3..command.len()).step_by(2) {
        let positive =
            || strict_integer(command.word(at)).filter(|&it| it > 0).map(i64::cast_unsigned);
        match &command.word(at - 1).to_ascii_lowercase()[..] {
            b"id" => filters
                .push(Filter::Ids(vec![positive().ok_or("client-id should be greater than 0")?])),
            b"type" => filters.push(client_type(command.word(at))?),
            b"addr" => filters.push(Filter::Address(text(at))),
            b"laddr" => filters.push(Filter::LocalAddress(text(at))),
            b"maxage" => {
                let age = positive().ok_or("maxage should be greater than 0")?;
                filters.push(Filter::OlderThan(Duration::from_secs(age)));
            }
            b"user" if command.word(at) == b"default" => {}
            b"user" => return Err(format!("No such user '{}'", shown(command.word(at)))),
            b"skipme" if command.word_is(at, "yes") => skips_itself = true,
            b"skipme" if command.word_is(at, "no") => skips_itself = false,
            _ => return Err(SYNTAX_ERROR.into()),
        }
    }
    filters.extend(skips_itself.then_some(Filter::NotId(own_id)));
    Ok(filters)
}

fn unblock_verb(command: Command<'_>) -> Result<Verb, String> {
    match command.len() {
        3 => Ok(Verb::Unblock { with_error: false }),
        4 if command.word_is(3, "timeout") => Ok(Verb::Unblock { with_error: false }),
        4 if command.word_is(3, "error") => Ok(Verb::Unblock { with_error: true }),
        4 => Err("CLIENT UNBLOCK reason should be TIMEOUT or ERROR".into()),
        _ => Err(SYNTAX_ERROR.into()),
    }
}
