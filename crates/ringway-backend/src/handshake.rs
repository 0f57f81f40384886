//! What is said on a new connection before it is used, and how an old one is killed. No I/O.

use std::io::Write;

use crate::{Access, Error, Protocol, Result, Role};

pub(crate) const NEEDS_USER_AND_PASSWORD: &str =
    "needs a user name and a password; add `username`, and `password_env` or `password_file`";

/// Call [`Self::next`] with no replies, and then with those to each round, until it is done.
pub struct Handshake<'a> {
    access: &'a Access,
    wants: Wants<'a>,
    asked: Vec<Question>,
}

/// On Redis, beyond logging in. The default is what a server allows even while a script runs.
#[derive(Default)]
pub struct Wants<'a> {
    pub resp3: bool,
    /// Counted from the pool's first.
    pub database: Option<u32>,
    /// What a copier finds the connection by, to kill it.
    pub name: Option<&'a str>,
    pub id: bool,
    pub kill: &'a [ConnectionId],
    pub release: bool,
    pub role: bool,
    /// For a connection that one client will have to itself.
    pub census: bool,
}

/// A reply's text, or that of a Redis error.
pub type Answer = std::result::Result<String, String>;

#[expect(clippy::large_enum_variant, reason = "one is made for each round, and never stored")]
pub enum Round {
    Send { requests: Vec<u8>, replies: usize },
    Done(Greeting),
}

#[derive(Default)]
pub struct Greeting {
    pub is_named: bool,
    /// `None` where the server will not say, as on memcached.
    pub id: Option<ConnectionId>,
    /// Those that can apply no more writes.
    pub killed: Vec<ConnectionId>,
    /// The server's name and version, as `HELLO` gives them.
    pub release: Option<(String, String)>,
    /// `None` where the server will not say.
    pub role: Option<Role>,
    pub census: Census,
}

/// Each part is `None` where the server will not say.
#[derive(Default)]
pub struct Census {
    /// What `CLIENT UNBLOCK` knows the connection by.
    pub client_id: Option<u64>,
    /// Tells when two addresses lead to one server.
    pub run_id: Option<String>,
    pub clients: Option<u64>,
    pub max_clients: Option<u64>,
}

/// What Redis needs to kill a connection. An id alone could be a stranger's after a restart.
#[derive(Clone, PartialEq)]
pub struct ConnectionId {
    pub id: String,
    pub address: String,
}

#[derive(Clone, Copy)]
enum Question {
    Password,
    Hello,
    Replication,
    Database,
    Name,
    Id,
    Kill(usize),
    ClientId,
    Server,
    Clients,
    Version,
}

impl<'a> Handshake<'a> {
    pub fn new(access: &'a Access, wants: Wants<'a>) -> Self {
        Self { access, wants, asked: Vec::new() }
    }

    pub fn next(&mut self, answers: &[Answer]) -> Result<Round> {
        match (self.access.protocol, self.asked.is_empty()) {
            // Asking first keeps the password from being stored as a value where none is needed.
            (Protocol::Memcached, true) => Ok(self.ask_one(Question::Version, "version\r\n")),
            (Protocol::Memcached, false) => {
                self.read_memcached(answers[0].as_deref().unwrap_or(""))
            }
            (_, true) => Ok(self.ask_redis()),
            (_, false) => self.read_redis(answers).map(Round::Done),
        }
    }

    fn ask_one(&mut self, question: Question, request: &str) -> Round {
        self.asked = vec![question];
        Round::Send { requests: request.into(), replies: 1 }
    }

    fn read_memcached(&mut self, answer: &str) -> Result<Round> {
        let done = Ok(Round::Done(Greeting::default()));
        match self.asked[0] {
            Question::Password if answer == "STORED" => done,
            Question::Password => refused("did not accept the password; check it and `username`"),
            _ if answer.starts_with("VERSION") => done,
            _ if answer.contains("Too many") => {
                refused("turned the connection away; check its connection limit")
            }
            _ if !answer.starts_with("CLIENT_ERROR") => {
                refused("does not answer as memcached does; check `protocol` and `tls`")
            }
            _ => {
                let Some((user, password)) =
                    self.access.username.as_ref().zip(self.access.password.as_ref())
                else {
                    return refused(NEEDS_USER_AND_PASSWORD);
                };
                let length = user.len() + 1 + password.len();
                let request = format!("set auth 0 0 {length}\r\n{user} {password}\r\n");
                Ok(self.ask_one(Question::Password, &request))
            }
        }
    }

    fn ask_redis(&mut self) -> Round {
        let (access, wants, mut requests) = (self.access, &self.wants, Vec::new());
        let mut ask = |question, words: &[&str]| {
            self.asked.push(question);
            write!(requests, "*{}\r\n", words.len()).ok();
            for word in words {
                write!(requests, "${}\r\n{word}\r\n", word.len()).ok();
            }
        };
        match (&access.username, &access.password) {
            (Some(user), Some(password)) => ask(Question::Password, &["AUTH", user, password]),
            (None, Some(password)) => ask(Question::Password, &["AUTH", password]),
            (_, None) => {}
        }
        if wants.resp3 || wants.release || wants.role {
            ask(Question::Hello, &["HELLO", if wants.resp3 { "3" } else { "2" }]);
        }
        if let Some(db @ 1..) = wants.database.map(|it| access.db + i64::from(it)) {
            ask(Question::Database, &["SELECT", &db.to_string()]);
        }
        if let Some(name) = wants.name {
            ask(Question::Name, &["CLIENT", "SETNAME", name]);
        }
        if wants.id {
            ask(Question::Id, &["CLIENT", "INFO"]);
        }
        for (place, id) in wants.kill.iter().enumerate() {
            ask(Question::Kill(place), &id.kill_command());
        }
        if wants.role {
            ask(Question::Replication, &["INFO", "replication"]);
        }
        if wants.census {
            ask(Question::ClientId, &["CLIENT", "ID"]);
            ask(Question::Server, &["INFO", "server"]);
            ask(Question::Clients, &["INFO", "clients"]);
        }
        match self.asked.len() {
            0 => Round::Done(Greeting::default()),
            replies => Round::Send { requests, replies },
        }
    }

    fn read_redis(&self, answers: &[Answer]) -> Result<Greeting> {
        let mut greeting = Greeting::default();
        for (&question, answer) in self.asked.iter().zip(answers) {
            match (question, answer) {
                (_, Err(error)) if error.contains("max number of clients") => {
                    return refused("turned the connection away; check its maxclients");
                }
                // The error is not repeated, since a server that lacks the command quotes it.
                (Question::Password, Err(_)) => {
                    return refused(
                        "did not accept the password; check it and `username`, or whether the server needs one",
                    );
                }
                (_, Err(error)) if error.starts_with("NOAUTH") => {
                    return refused(
                        "needs a password (NOAUTH); give the pool one, as with `password_env` or `password_file`",
                    );
                }
                (Question::Hello, Err(_)) if self.wants.resp3 => {
                    return refused("does not speak RESP3; have the client use RESP2");
                }
                (Question::Database, Err(error)) => {
                    let error = error.replace(char::is_control, " ");
                    return refused(&format!("refused to select the pool's database ({error})"));
                }
                (Question::Replication, Ok(info)) => {
                    greeting.role = Role::read(info).or(greeting.role)
                }
                (Question::Hello, Ok(hello)) => {
                    let value = |name| hello_field(hello, name);
                    greeting.role = Role::in_hello(hello);
                    let release = value("server").zip(value("version"));
                    greeting.release = release.map(|(name, it)| (name.to_owned(), it.to_owned()));
                }
                (Question::ClientId, Ok(id)) => {
                    greeting.census.client_id = id.trim_start_matches(':').parse().ok();
                }
                (Question::Server, Ok(info)) => greeting.census.run_id = field(info, "run_id:"),
                (Question::Clients, Ok(info)) => {
                    greeting.census.clients = field(info, "connected_clients:");
                    greeting.census.max_clients = field(info, "maxclients:");
                }
                (Question::Name, Ok(_)) => greeting.is_named = true,
                (Question::Id, Ok(info)) => greeting.id = ConnectionId::read(info),
                (Question::Kill(place), Ok(_)) => {
                    greeting.killed.push(self.wants.kill[place].clone())
                }
                _ => {}
            }
        }
        Ok(greeting)
    }
}

impl ConnectionId {
    /// Once Redis has answered this, nothing more from that connection is carried out.
    pub fn kill_command(&self) -> [&str; 6] {
        ["CLIENT", "KILL", "ID", &self.id, "ADDR", &self.address]
    }

    fn read(client_info: &str) -> Option<Self> {
        let field = |name| field::<String>(client_info, name);
        // All clients of a Unix socket have one address.
        Some(Self { id: field("id=")?, address: field("addr=").filter(|it| !it.ends_with(":0"))? })
    }
}

pub(crate) fn hello_field<'a>(hello: &'a str, name: &str) -> Option<&'a str> {
    hello.lines().skip_while(|line| *line != name).nth(2)
}

pub(crate) fn field<T: std::str::FromStr>(text: &str, name: &str) -> Option<T> {
    let mut words = text.split_whitespace().map(|it| it.trim_start_matches("txt:"));
    words.find_map(|word| word.strip_prefix(name))?.parse().ok()
}

fn refused<T>(cause: &str) -> Result<T> {
    Err(Error::Refused(cause.to_owned()))
}
