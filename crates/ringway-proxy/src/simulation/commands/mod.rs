//! What a modelled server does with a proxy's commands.
//!
//! For `incr` it chooses what to store. To that and to `get` it replies with the place of the
//! request's entry in the history. Its other commands are Redis's own.

mod blocking;
mod pubsub;

use std::mem;
use std::rc::Rc;

use self::blocking::Wait;
use self::pubsub::Subscription;
use super::big_keys::with_field;
use super::executor::{below, one_in};
use super::failover::Fate;
use super::history::Access;
use super::pool::Pool;
use super::servers::{Connection, Server, Value, owner};

const OK: &str = "+OK\r\n";
const NIL: &str = "*-1\r\n";

/// What a server keeps for one connection.
#[derive(Default)]
pub(super) struct Session {
    /// Replies and messages that have yet to set out.
    pub(super) output: String,
    wait: Option<Wait>,
    watched: Vec<usize>,
    has_watched_key_changed: bool,
    transaction: Option<Vec<Vec<String>>>,
    subscriptions: Vec<Subscription>,
}

/// A server, while it serves one connection.
struct Serving<'a> {
    pool: &'a Rc<Pool>,
    server: &'a mut Server,
    connection: &'a Rc<Connection>,
    /// In a script or a transaction.
    is_nested: bool,
}

impl Session {
    pub(super) fn is_borrowed(&self) -> bool {
        self.wait.is_some() || !self.watched.is_empty() || !self.subscriptions.is_empty()
    }

    /// Returns whether a key has changed.
    fn unwatch(&mut self) -> bool {
        self.watched.clear();
        mem::take(&mut self.has_watched_key_changed)
    }
}

impl Pool {
    /// The replies go to the connection's output.
    pub(super) fn carry_out(self: &Rc<Self>, requests: &str, connection: &Rc<Connection>) {
        self.with_server(connection, |server| self.carry_out_on(server, requests, connection));
    }

    fn carry_out_on(
        self: &Rc<Self>,
        server: &mut Server,
        requests: &str,
        connection: &Rc<Connection>,
    ) {
        let mut serving = Serving { pool: self, server, connection, is_nested: false };
        let mut lines = requests.lines();
        while let Some(line) = lines.next() {
            let words: Vec<_> = match line.strip_prefix('*') {
                Some(count) => (0..parse(count)).filter_map(|_| lines.nth(1)).collect(),
                None => line.split(' ').collect(),
            };
            let reply = serving.answer(&words);
            connection.session.borrow_mut().output += &reply;
        }
    }

    /// Tells watchers and subscribers of the write that has this place in the history.
    pub(super) fn announce_write(&self, server: &Server, place: usize, key: usize, entry: usize) {
        if self.setup.kind.has_borrowers {
            server.note_change(key, &self.note_event(place, key, entry));
        }
    }
}

impl Server {
    /// Spoils the key's watches, and publishes its keyspace event.
    pub(super) fn note_change(&self, key: usize, event: &str) {
        for connection in &self.connections {
            let mut session = connection.session.borrow_mut();
            session.has_watched_key_changed |= session.watched.contains(&key);
        }
        self.publish(&event_channel(key), event, false);
    }
}

impl Serving<'_> {
    fn answer(&mut self, words: &[&str]) -> String {
        let (connection, place) = (self.connection, self.connection.server);
        let session = || connection.session.borrow_mut();
        assert!(session().wait.is_none(), "{words:?} is sent behind a blocked command");
        if let Some(queued) = session().transaction.as_mut().filter(|_| words != ["EXEC"]) {
            queued.push(words.iter().map(|&word| word.to_owned()).collect());
            return "+QUEUED\r\n".into();
        }
        trace!(
            "s{place} serves {} on #{}: {}",
            connection.sender.name,
            connection.id,
            words.join(" ")
        );
        let old_primary = self.pool.deposed_of(connection).map(|it| it.fate);
        match *words {
            ["HELLO", _] => {
                let role = if old_primary == Some(Fate::Demoted) { "replica" } else { "master" };
                array(&[bulk("role"), bulk(role)])
            }
            ["incr", ..] if old_primary == Some(Fate::Demoted) => {
                "-READONLY It is a replica.\r\n".into()
            }
            [command @ ("get" | "incr"), key, ..] if old_primary.is_some() => {
                if command == "incr" {
                    // It is lost, unless a move that is as ignorant copies it.
                    let value = Some(self.pool.next_serial());
                    self.server.write(key_number(key), value, true);
                    self.pool.history.note(key_number(key), Access::Write(value));
                }
                self.number(
                    self.pool
                        .history
                        .note(key_number(key), Access::OnDeposed(place, connection.generation)),
                )
            }
            ["get", key] => {
                let (key, history) = (key_number(key), &self.pool.history);
                self.number(history.note(key, Access::Read(self.server.values[key])))
            }
            ["incr", key, ..] => {
                let value = (!one_in(4)).then(|| self.pool.next_serial());
                let entry = self.store(key_number(key), value);
                self.number(entry)
            }
            ["hincrby", key, field, _] => {
                let value = self.with_new_field(key_number(key), parse(field));
                let entry = self.store(key_number(key), value);
                self.number(entry)
            }
            // It makes up a key, if that is this server's. The server always reports such a write.
            ["evalsha", _, "1", declared, key] => {
                let (declared, key) = (key_number(declared), key_number(key));
                let entry = if owner(self.pool.registry.borrow().record.serving(), key) == place {
                    let value = self.with_new_field(key, 0);
                    self.server.report(key);
                    self.store(key, value)
                } else {
                    self.pool.history.note(declared, Access::Read(self.server.values[declared]))
                };
                self.number(entry)
            }
            ["mn"] => "MN\r\n".into(),
            ["PING"] if session().subscriptions.is_empty() => "+PONG\r\n".into(),
            ["PING"] => array(&[bulk("pong"), bulk("")]),
            ["CLIENT", "KILL", "ID", id, ..] => {
                self.server.disconnect(parse(id));
                self.number(1)
            }
            ["CLIENT", "UNBLOCK", id, "ERROR"] => self.unblock(parse(id)),
            ["RPUSH" | "XADD", key, ref item @ ..] => self.append(key_number(key), item),
            ["BLPOP", key, seconds] => self.pop(key_number(key), parse(seconds)),
            ["XREVRANGE", key, "+", "-", "COUNT", "1"] => self.newest_entry(key_number(key)),
            ["XREAD", "COUNT", count, "BLOCK", milliseconds, "STREAMS", key, id] => {
                self.pool.workloads.streams.note_try(parse(count), self.pool.next_serial());
                self.read_stream(key_number(key), id, parse(milliseconds))
            }
            ["WATCH", key] => {
                session().watched.push(key_number(key));
                OK.into()
            }
            ["UNWATCH"] => {
                session().unwatch();
                OK.into()
            }
            ["MULTI"] => {
                session().transaction = Some(Vec::new());
                OK.into()
            }
            ["EXEC"] => {
                let queued = session().transaction.take().expect("MULTI comes first");
                let is_spoilt = session().unwatch();
                let answer = |words: &Vec<String>| {
                    self.answer_nested(&words.iter().map(String::as_str).collect::<Vec<_>>())
                };
                if is_spoilt {
                    NIL.into()
                } else {
                    array(&Vec::from_iter(queued.iter().map(answer)))
                }
            }
            // A script is the name of the one command that it calls with its arguments.
            ["EVAL", script, keys, ref rest @ ..] => {
                self.answer_nested(&[&[script], &rest[parse(keys)..]].concat())
            }
            ["PUBLISH", channel, payload] => self.publish(channel, payload, false),
            ["SPUBLISH", channel, payload] => self.publish(channel, payload, true),
            [command, ref names @ ..] if command.to_lowercase().ends_with("subscribe") => {
                session().change_subscriptions(&command.to_lowercase(), names)
            }
            _ => panic!("the modelled server has no command {words:?}"),
        }
    }

    fn answer_nested(&mut self, words: &[&str]) -> String {
        self.is_nested = true;
        let reply = self.answer(words);
        self.is_nested = false;
        reply
    }

    /// The other fields are checked now, since the new value would hide the loss of one.
    fn with_new_field(&self, key: usize, field: usize) -> Value {
        let (value, history) = (self.server.values[key], &self.pool.history);
        history.note_answered(history.note(key, Access::Read(value)));
        Some(with_field(value.unwrap_or(0), field, self.pool.next_serial() << (16 * field)))
    }

    /// Returns the write's place in the history.
    fn store(&mut self, key: usize, value: Value) -> usize {
        trace!("k{key} is now {value:?}");
        if self.pool.setup.kind.has_sentinels {
            self.server.replicate(key, self.pool.setup.replica_lag, false);
        }
        self.server.write(key, value, below(2) < self.pool.setup.reported_writes);
        let entry = self.pool.history.note(key, Access::Write(value));
        self.pool.announce_write(self.server, self.connection.server, key, entry);
        entry
    }

    fn number(&self, number: usize) -> String {
        format!("{}{number}\r\n", if self.pool.setup.kind.is_redis { ":" } else { "" })
    }
}

pub(super) fn event_channel(key: usize) -> String {
    format!("__keyspace@0__:k{key}")
}

fn key_number(key: &str) -> usize {
    parse(&key[1..])
}

fn parse<T: std::str::FromStr>(word: &str) -> T {
    word.parse().unwrap_or_else(|_| panic!("{word:?} is no number"))
}

fn bulk(text: &str) -> String {
    format!("${}\r\n{text}\r\n", text.len())
}

fn array(elements: &[String]) -> String {
    format!("*{}\r\n{}", elements.len(), elements.concat())
}
