//! Publishing, and a client's subscriptions as the client knows them.

use std::collections::BTreeSet;

use bytes::Bytes;
use ringway_backend::is_reserved;
use ringway_reshard::Rule;

use super::state::{State, Step};
use super::{Planned, ask, pass_on};
use crate::engine::session::{Decision, Question};
use crate::routing::{Refusal, Route};
use crate::wire::Dialect;
use crate::wire::redis::message::{may_name_events, swap_database};
use crate::wire::redis::request::Command;
use crate::wire::redis::{bulk, encode, write_string};

/// Roughly what a set spends on each name.
const NAME_OVERHEAD: usize = 48;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Topic {
    Channel,
    Pattern,
    ShardChannel,
}

#[derive(Default)]
pub(crate) struct Subscriptions {
    /// For each kind of topic.
    names: [BTreeSet<Box<[u8]>>; 3],
    bytes: usize,
    /// How many are shard channels, or may be about keys.
    following_keys: usize,
}

/// What every server is to be told.
pub(crate) struct Change {
    pub(in crate::engine) kind: ChangeKind,
    /// With how many confirmations it gets.
    pub(in crate::engine) request: (Bytes, u32),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChangeKind {
    Subscribe,
    Unsubscribe,
    Ping,
}

/// What the client is told once all have answered.
pub(super) struct Confirmation {
    reply: Bytes,
    /// To be taken back if they refuse.
    added: Vec<(Topic, Box<[u8]>)>,
}

impl Topic {
    const ALL: [Self; 3] = [Self::Channel, Self::Pattern, Self::ShardChannel];

    fn command(self, subscribes: bool) -> &'static str {
        let [on, off] = [
            ["subscribe", "unsubscribe"],
            ["psubscribe", "punsubscribe"],
            ["ssubscribe", "sunsubscribe"],
        ][self as usize];
        if subscribes { on } else { off }
    }

    /// `first_database` is the pool's `db`.
    fn request<'a>(
        self,
        subscribes: bool,
        names: impl Iterator<Item = &'a [u8]>,
        first_database: i64,
    ) -> (Bytes, u32) {
        let names: Vec<_> = names.map(|name| swap_database(name, first_database)).collect();
        let words =
            [self.command(subscribes).as_bytes()].into_iter().chain(names.iter().map(|it| &**it));
        (encode(words), names.len() as u32)
    }

    fn follows_keys(self, name: &[u8]) -> bool {
        self == Self::ShardChannel || may_name_events(name, self == Self::Pattern)
    }
}

impl Subscriptions {
    pub(in crate::engine) fn is_empty(&self) -> bool {
        self.counts() == [0; 3]
    }

    /// Whether where a key lives bears on what the client gets, or on its order.
    pub(in crate::engine) fn follow_keys(&self) -> bool {
        self.following_keys > 0
    }

    /// To subscribe to all of them, or to unsubscribe.
    pub(in crate::engine) fn requests(
        &self,
        subscribes: bool,
        first_database: i64,
    ) -> impl Iterator<Item = (Bytes, u32)> {
        let topics = Topic::ALL.into_iter().zip(&self.names).filter(|(_, names)| !names.is_empty());
        topics.map(move |(topic, names)| {
            topic.request(subscribes, names.iter().map(|it| &**it), first_database)
        })
    }

    pub(super) fn counts(&self) -> [usize; 3] {
        self.names.each_ref().map(BTreeSet::len)
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.bytes
    }

    /// Returns whether that has changed anything.
    fn set(&mut self, topic: Topic, name: &[u8], subscribes: bool) -> bool {
        let names = &mut self.names[topic as usize];
        let has_changed = if subscribes { names.insert(name.into()) } else { names.remove(name) };
        let sign = isize::from(has_changed) * if subscribes { 1 } else { -1 };
        self.bytes = self.bytes.wrapping_add_signed(sign * (name.len() + NAME_OVERHEAD) as isize);
        self.following_keys =
            self.following_keys.wrapping_add_signed(sign * isize::from(topic.follows_keys(name)));
        has_changed
    }

    fn confirm(
        &self,
        topic: Topic,
        subscribes: bool,
        name: Option<&[u8]>,
        dialect: Dialect,
        out: &mut Vec<u8>,
    ) {
        out.extend(if dialect == Dialect::Resp3 { b">3\r\n" } else { b"*3\r\n" });
        write_string(topic.command(subscribes).as_bytes(), out);
        out.extend(name.map_or(dialect.nil().into(), bulk));
        let [channels, patterns, shard_channels] = self.counts();
        let count = if topic == Topic::ShardChannel { shard_channels } else { channels + patterns };
        out.extend(format!(":{count}\r\n").bytes());
    }
}

impl State {
    pub(super) fn subscribe(
        &mut self,
        topic: Topic,
        subscribes: bool,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Planned {
        if let Some(decision) = self.await_nodes(route) {
            return Ok(decision);
        } else if subscribes {
            command.words_from(1).try_for_each(check_channel).map_err(|it| it.0)?;
        }
        let was_subscribed = self.subscriptions.is_some();
        let subscriptions = self.subscriptions.get_or_insert_default();
        let names: Vec<Box<[u8]>> = match command.len() {
            1 => subscriptions.names[topic as usize].iter().cloned().collect(),
            _ => command.words_from(1).map(Box::from).collect(),
        };
        let (mut reply, mut added) = (Vec::new(), Vec::new());
        for name in &names {
            if subscriptions.set(topic, name, subscribes) && subscribes {
                added.push((topic, name.clone()));
            }
            subscriptions.confirm(topic, subscribes, Some(name), self.dialect, &mut reply);
        }
        if names.is_empty() {
            subscriptions.confirm(topic, subscribes, None, self.dialect, &mut reply);
        }
        if names.is_empty() || (!subscribes && !was_subscribed) {
            self.subscriptions.take_if(|it| it.is_empty());
            return Ok(Decision::Reply(reply.into()));
        }
        let kind = if subscribes { ChangeKind::Subscribe } else { ChangeKind::Unsubscribe };
        let request =
            topic.request(subscribes, names.iter().map(|it| &**it), route.view.settings.access.db);
        self.set_step(Step::Subscribing(Confirmation { reply: reply.into(), added }));
        Ok(ask(Question::Subscription(Change { kind, request })))
    }

    /// Whether the request could overtake another client's `SUBSCRIBE`. In a transaction, `PUBLISH` waits
    /// to be queued.
    #[cold]
    pub(super) fn must_await_subscribers(&self, command: Command<'_>, route: &Route<'_>) -> bool {
        let publishes = command.word_is(0, "publish") || command.word_is(0, "spublish");
        // Subscribers would wait for each other.
        let is_subscriber = self.subscriptions.is_some() || is_subscribe(command.word(0));
        let has_begun = self.step.is_some() || !self.answers.is_empty();
        !has_begun
            && (publishes || !is_subscriber)
            && route.pool.late_subscribers.may_be_overtaken(publishes, route.read_at, route.now)
    }

    /// For `RESET`, after which no node may count the client. Returns `None` once that is so.
    pub(super) fn unsubscribe_from_all(&mut self, route: &mut Route<'_>) -> Option<Decision> {
        self.subscriptions.as_ref().filter(|_| self.step.is_none())?;
        self.await_nodes(route).or_else(|| {
            let all = std::mem::take(self.subscriptions.as_mut()?);
            let (requests, counts): (Vec<_>, Vec<_>) =
                all.requests(false, route.view.settings.access.db).unzip();
            let request = (requests.concat().into(), counts.iter().sum());
            self.set_step(Step::Asked);
            Some(ask(Question::Subscription(Change { kind: ChangeKind::Unsubscribe, request })))
        })
    }

    /// As on one Redis, the reply comes behind every message that was published before.
    pub(super) fn ping_subscriptions(
        &mut self,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Decision {
        self.await_nodes(route).unwrap_or_else(|| {
            let reply = match (self.dialect, command.len()) {
                (Dialect::Resp3, 1) => "+PONG\r\n".into(),
                (Dialect::Resp3, _) => bulk(command.word(1)),
                _ => encode([b"pong", command.word(1)]),
            };
            self.set_step(Step::Subscribing(Confirmation { reply, added: Vec::new() }));
            ask(Question::Subscription(Change {
                kind: ChangeKind::Ping,
                request: (encode(["PING"]), 1),
            }))
        })
    }

    /// Returns `None` if the nodes are yet to be told, and can be told now.
    fn await_nodes(&mut self, route: &mut Route<'_>) -> Option<Decision> {
        let Some(Step::Subscribing(Confirmation { reply, added })) = self.take_step() else {
            if route.has_earlier {
                return Some(Decision::AfterEarlier);
            }
            route.join_move();
            return route.is_stopped().then_some(Decision::Held);
        };
        let refusal = Some(self.take_answer()).filter(|it| !it.as_ref().is_ok_and(Bytes::is_empty));
        if let Some(subscriptions) = self.subscriptions.as_mut().filter(|_| refusal.is_some()) {
            added.iter().for_each(|(topic, name)| _ = subscriptions.set(*topic, name, false));
        }
        self.subscriptions.take_if(|it| it.is_empty());
        Some(refusal.map_or(Decision::Reply(reply), pass_on))
    }
}

/// Whether it is the name of a command that subscribes.
pub(in crate::engine) fn is_subscribe(word: &[u8]) -> bool {
    Topic::ALL.iter().any(|topic| word.eq_ignore_ascii_case(topic.command(true).as_bytes()))
}

pub(super) fn check_channel(name: &[u8]) -> Result<(), Refusal> {
    match is_reserved(name) {
        true => Err(Refusal(
            "channel names that contain __ringway__: are reserved for Ringway; use another name",
        )),
        false => Ok(()),
    }
}

/// Where `PUBLISH` goes. One node keeps one order, and has a connection from every subscriber to count.
pub(super) fn home(route: &mut Route<'_>) -> usize {
    let (view, home) = (route.view, route.view.home());
    if (view.home_will_change || home != view.usual_home) && Rule::HoldPublishes.holds() {
        route.join_move();
    }
    home
}

pub(super) fn shard_of(channel: &[u8], route: &mut Route<'_>) -> usize {
    let (view, node) = (route.view, route.view.owner(channel));
    if view.stage.movement.as_ref().is_some_and(|movement| movement.moves(node, channel)) {
        route.join_move();
    }
    node
}
