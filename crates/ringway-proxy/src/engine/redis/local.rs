//! The commands that the proxy answers itself.

use bytes::Bytes;
use ringway_reshard::Gate;

use super::transaction::Transaction;
use super::{shown, table};
use crate::VERSION;
use crate::engine::session::{Decision, MAX_WRONG_PASSWORDS};
use crate::routing::Route;
use crate::wire::redis::request::Command;
use crate::wire::redis::write_string;
use crate::wire::{Dialect, number};

/// Clients choose features by this. The table has every command of that release.
const REDIS_VERSION: &str = "7.0.0";
const MAX_NAME_BYTES: usize = 1024;
const OK: &str = "+OK\r\n";
pub(super) const NO_AUTH: &str = "-NOAUTH Authentication required.\r\n";

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Local {
    Auth,
    Discard,
    Echo,
    Exec,
    GetName,
    Hello,
    Id,
    Info,
    Multi,
    Ping,
    Quit,
    Reset,
    Select,
    SetInfo,
    SetName,
    Unwatch,
}

/// What a client has set on its connection.
pub(super) struct State {
    id: u64,
    name: Option<Box<[u8]>>,
    wrong_passwords: u8,
    pub(super) is_authenticated: bool,
    pub(super) dialect: Dialect,
    pub(super) transaction: Option<Box<Transaction>>,
}

impl Local {
    pub(super) fn is_open_to_strangers(self) -> bool {
        matches!(self, Self::Auth | Self::Hello | Self::Quit | Self::Reset)
    }

    /// Whether it acts at once inside a transaction.
    pub(super) fn is_never_queued(self) -> bool {
        matches!(self, Self::Multi | Self::Exec | Self::Discard | Self::Quit | Self::Reset)
    }
}

impl State {
    pub(super) fn new(id: u64, is_authenticated: bool) -> Self {
        let dialect = Dialect::Resp2;
        Self { id, name: None, wrong_passwords: 0, is_authenticated, dialect, transaction: None }
    }

    /// An error is the text after `ERR`.
    pub(super) fn answer(
        &mut self,
        local: Local,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Result<Decision, String> {
        let has_password = route.view.settings.client_password.is_some();
        Ok(match (local, command.len()) {
            (Local::Ping, 1) => Decision::reply("+PONG\r\n"),
            (Local::Ping | Local::Echo, 2) => Decision::Reply(string(command.word(1))),
            (Local::Ping | Local::Echo, _) => return Err(table::wrong_arity("ping")),
            (Local::Auth, 2) if !has_password => {
                return Err("AUTH <password> called without any password configured for the default user. Are you sure your configuration is correct?".into());
            }
            (Local::Auth, 2 | 3) => {
                let user = if command.len() == 3 { command.word(1) } else { b"default" };
                self.deny(user, command.word(command.len() - 1), route)
                    .unwrap_or(Decision::reply(OK))
            }
            (Local::Auth, _) => return Err("syntax error".into()),
            (Local::Hello, _) => self.hello(command, route)?,
            (Local::Info, _) => Decision::Reply(self.info(command, route)),
            (Local::Select, _) if command.word(1) != b"0" => {
                return Err("DB index is out of range: a pool has one database, 0".into());
            }
            (Local::Select | Local::SetInfo | Local::Unwatch, _) => Decision::reply(OK),
            (Local::SetName, _) => self.set_name(command.word(2)).map(|()| Decision::reply(OK))?,
            (Local::GetName, _) => match (&self.name, self.dialect) {
                (Some(name), _) => Decision::Reply(string(name)),
                (None, Dialect::Resp3) => Decision::reply("_\r\n"),
                (None, _) => Decision::reply("$-1\r\n"),
            },
            (Local::Id, _) => Decision::Reply(format!(":{}\r\n", self.id).into()),
            (Local::Quit, _) => Decision::ReplyAndClose(OK.into()),
            (Local::Reset, _) => {
                *self = Self {
                    wrong_passwords: self.wrong_passwords,
                    ..Self::new(self.id, !has_password)
                };
                Decision::reply("+RESET\r\n")
            }
            // Redis lets the transaction go on after this error.
            (Local::Multi, _) if self.transaction.is_some() => {
                Decision::reply("-ERR MULTI calls can not be nested\r\n")
            }
            (Local::Multi, _) => {
                self.transaction = Some(Box::default());
                Decision::reply(OK)
            }
            (Local::Discard, _) => self
                .transaction
                .take()
                .map(|_| Decision::reply(OK))
                .ok_or("DISCARD without MULTI")?,
            (Local::Exec, _) => {
                let node = self.transaction.as_ref().ok_or("EXEC without MULTI")?.node(route);
                match self.transaction.take_if(|_| route.gate() != Gate::Hold) {
                    Some(transaction) => transaction.execute(node.map_err(|it| it.0)?),
                    None => Decision::Held,
                }
            }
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

    fn set_name(&mut self, name: &[u8]) -> Result<(), String> {
        if name.len() > MAX_NAME_BYTES || !name.iter().all(u8::is_ascii_graphic) {
            return Err(
                "Client names cannot contain spaces, newlines or special characters.".into()
            );
        }
        self.name = (!name.is_empty()).then(|| name.into());
        Ok(())
    }

    fn hello(&mut self, command: Command<'_>, route: &Route<'_>) -> Result<Decision, String> {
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
        name.map(|name| self.set_name(name)).transpose()?;
        self.dialect = dialect;
        let (header, proto) = if dialect == Dialect::Resp3 { ("%7", 3) } else { ("*14", 2) };
        let (length, id) = (REDIS_VERSION.len(), self.id);
        let reply = format!(
            "{header} $6 server $5 redis $7 version ${length} {REDIS_VERSION} $5 proto :{proto} \
             $2 id :{id} $4 mode $10 standalone $4 role $6 master $7 modules *0 "
        );
        Ok(Decision::Reply(reply.replace(' ', "\r\n").into()))
    }

    fn info(&self, command: Command<'_>, route: &Route<'_>) -> Bytes {
        let (uptime, process) = (route.pool.started.elapsed().as_secs(), std::process::id());
        let sections = [
            (
                "Server",
                format!(
                    "redis_version:{REDIS_VERSION} redis_mode:standalone ringway_version:{VERSION} \
                     process_id:{process} uptime_in_seconds:{uptime}"
                ),
            ),
            ("Clients", format!("connected_clients:{}", route.pool.counters.clients.get())),
            ("Persistence", "loading:0".to_owned()),
            ("Replication", "role:master connected_slaves:0".to_owned()),
            ("Cluster", "cluster_enabled:0".to_owned()),
        ];
        let is_asked = |name: &str| (1..command.len()).any(|at| command.word_is(at, name));
        let wants_all =
            command.len() == 1 || ["all", "default", "everything"].into_iter().any(is_asked);
        let wanted = sections.iter().filter(|(name, _)| wants_all || is_asked(name));
        let texts = wanted.map(|(name, it)| format!("# {name}\r\n{}\r\n", it.replace(' ', "\r\n")));
        let text = texts.collect::<Vec<_>>().join("\r\n");
        match self.dialect {
            Dialect::Resp3 => format!("={}\r\ntxt:{text}\r\n", text.len() + 4).into(),
            _ => string(text.as_bytes()),
        }
    }
}

fn string(bytes: &[u8]) -> Bytes {
    let mut reply = Vec::new();
    write_string(bytes, &mut reply);
    reply.into()
}
