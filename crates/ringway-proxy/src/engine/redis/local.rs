//! The commands that the proxy answers itself, most of them about a client's own connection.

use super::state::{State, Step};
use super::{
    OK, Planned, SYNTAX_ERROR, ask, client_commands, databases, lookup, server, shown, slow_log,
};
use crate::engine::session::{Decision, MAX_WRONG_PASSWORDS, Part, Question};
use crate::routing::Route;
use crate::wire::redis::request::Command;
use crate::wire::redis::{bulk, encode};
use crate::wire::{Dialect, number};

pub(super) const NO_AUTH: &str = "-NOAUTH Authentication required.\r\n";

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Local {
    Auth,
    Client(client_commands::Subcommand),
    Discard,
    Echo,
    Exec,
    Hello,
    Multi,
    Ping,
    Quit,
    Reset,
    Select,
    SlowLog(slow_log::Subcommand),
    Unwatch,
    Watch,
    WhoAmI,
}

impl Local {
    pub(super) fn is_open_to_strangers(self) -> bool {
        matches!(self, Self::Auth | Self::Hello | Self::Quit | Self::Reset)
    }

    /// Whether it acts at once inside a transaction.
    pub(super) fn is_never_queued(self) -> bool {
        matches!(
            self,
            Self::Multi | Self::Exec | Self::Discard | Self::Watch | Self::Quit | Self::Reset
        )
    }
}

impl State {
    pub(super) fn answer(
        &mut self,
        local: Local,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Planned {
        let has_password = route.view.settings.client_password.is_some();
        Ok(match (local, command.len()) {
            (Local::Ping, 1 | 2) if self.subscriptions.is_some() => {
                self.ping_subscriptions(command, route)
            }
            (Local::Ping, 1) => Decision::reply("+PONG\r\n"),
            (Local::Ping | Local::Echo, 2) => Decision::Reply(bulk(command.word(1))),
            (Local::Ping | Local::Echo, _) => return Err(lookup::wrong_arity("ping")),
            (Local::Auth, 2) if !has_password => {
                return Err("AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?".into());
            }
            (Local::Auth, 2 | 3) => {
                let user = if command.len() == 3 { command.word(1) } else { b"default" };
                self.deny(user, command.word(command.len() - 1), route)
                    .unwrap_or(Decision::reply(OK))
            }
            (Local::Auth, _) => return Err(SYNTAX_ERROR.into()),
            (Local::WhoAmI, _) => Decision::Reply(bulk(b"default")),
            (Local::Hello, _) => self.hello(command, route)?,
            (Local::Client(subcommand), _) => self.client(subcommand, command, route)?,
            (Local::Select, _) => {
                self.database = databases::named(command.word(1), route.view)?;
                Decision::reply(OK)
            }
            // Its own requests may yet prove slow.
            (Local::SlowLog(_), _) if route.has_earlier => Decision::AfterEarlier,
            (Local::SlowLog(subcommand), _) => subcommand.answer(command, route)?,
            (Local::Quit, _) => Decision::ReplyAndClose(OK.into()),
            (Local::Reset, _) if let Some(unfinished) = self.unsubscribe_from_all(route) => {
                unfinished
            }
            (Local::Reset, _) => {
                *self = Self {
                    wrong_passwords: self.wrong_passwords,
                    last_command: self.last_command,
                    ..Self::new(self.id, !has_password)
                };
                Decision::reply("+RESET\r\n")
            }
            // Redis lets the transaction go on after these two errors.
            (Local::Multi, _) if self.transaction.is_some() => {
                Decision::reply("-ERR MULTI calls can not be nested\r\n")
            }
            (Local::Watch, _) if self.transaction.is_some() => {
                Decision::reply("-ERR WATCH inside MULTI is not allowed\r\n")
            }
            (Local::Multi, _) => {
                self.transaction = Some(Box::default());
                Decision::reply(OK)
            }
            (Local::Watch, _) => self.watch(command, route)?,
            (Local::Discard, _) if self.transaction.is_none() => {
                return Err("DISCARD without MULTI".into());
            }
            (Local::Discard | Local::Unwatch, _) => {
                self.transaction = None;
                self.unwatch();
                Decision::reply(OK)
            }
            (Local::Exec, _) => self.exec(route)?,
        })
    }

    /// Returns the refusal, unless the password is right.
    fn deny(&mut self, user: &[u8], guess: &[u8], route: &Route<'_>) -> Option<Decision> {
        let password = route.view.settings.client_password.as_ref();
        if password.is_none_or(|password| password.matches(guess)) && user == b"default" {
            self.is_authenticated = true;
            return None;
        }
        self.wrong_passwords += 1;
        let reply = "-WRONGPASS invalid username-password pair or user is disabled.\r\n".into();
        let may_go_on = self.wrong_passwords < MAX_WRONG_PASSWORDS;
        Some(if may_go_on { Decision::Reply(reply) } else { Decision::ReplyAndClose(reply) })
    }

    fn hello(&mut self, command: Command<'_>, route: &Route<'_>) -> Planned {
        let dialect = match number::<i64>(command.word(1)) {
            _ if command.len() == 1 => self.dialect,
            Some(2) => Dialect::Resp2,
            Some(3) => Dialect::Resp3,
            Some(_) => return Ok(Decision::reply("-NOPROTO unsupported protocol version\r\n")),
            None => return Err("Protocol version is not an integer or out of range".into()),
        };
        let (mut at, mut name) = (2, None);
        while at < command.len() {
            if command.word_is(at, "auth") && at + 2 < command.len() {
                if let Some(refusal) = self.deny(command.word(at + 1), command.word(at + 2), route)
                {
                    return Ok(refusal);
                }
                at += 3;
            } else if command.word_is(at, "setname") && at + 1 < command.len() {
                (name, at) = (Some(command.word(at + 1)), at + 2);
            } else {
                return Err(format!("Syntax error in HELLO option '{}'", shown(command.word(at))));
            }
        }
        if !self.is_authenticated {
            return Ok(Decision::reply(NO_AUTH));
        }
        let release = server::lowest_release(route.view);
        // A node says what it is when it is connected to.
        if release.is_none() && self.step.is_none() {
            if route.has_earlier {
                return Ok(Decision::AfterEarlier);
            }
            self.set_step(Step::Asked);
            return Ok(ask(Question::Shared(
                vec![Part::new(route.view.home(), encode(["PING"]))],
                Dialect::Resp2,
            )));
        }
        name.map(|name| self.set_name(name)).transpose()?;
        self.dialect = dialect;
        let (header, proto) = if dialect == Dialect::Resp3 { ("%7", 3) } else { ("*14", 2) };
        let (server, version) = release.unwrap_or(("redis".into(), server::ASSUMED_VERSION.into()));
        let ([server_length, version_length], id) = ([server.len(), version.len()], self.id);
        let reply = format!(
            "{header}\n$6\nserver\n${server_length}\n{server}\n$7\nversion\n${version_length}\n{version}\n\
             $5\nproto\n:{proto}\n$2\nid\n:{id}\n$4\nmode\n$10\nstandalone\n$4\nrole\n$6\nmaster\n$7\nmodules\n*0\n"
        );
        Ok(Decision::Reply(reply.replace('\n', "\r\n").into()))
    }
}
