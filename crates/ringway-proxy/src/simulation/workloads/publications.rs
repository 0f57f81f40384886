//! All that the servers published, against all that each subscriber heard.

use std::cell::RefCell;
use std::collections::{BTreeMap, BTreeSet};
use std::ops::Range;
use std::rc::Rc;

use crate::simulation::commands::event_channel;
use crate::simulation::history::History;
use crate::simulation::pool::Pool;
use crate::simulation::servers::{owner, servers_of};

#[derive(Default)]
pub(super) struct Publications {
    /// In the order of publishing, whichever server it was. The copier's events are left out.
    log: RefCell<Vec<Publication>>,
    /// The payloads whose publishers were answered.
    answered: RefCell<BTreeSet<String>>,
    subscribers: RefCell<Vec<Rc<RefCell<Hearing>>>>,
}

struct Publication {
    channel: String,
    /// No two have the same.
    payload: String,
    server: usize,
    /// An order that holds across moves.
    order: Option<Order>,
    /// For a keyspace event, its write's place in the history.
    write: Option<usize>,
}

/// Messages that share one are heard in the order of publishing, with no gap.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord, Debug)]
enum Order {
    Server(usize),
    Home,
    /// A shard channel, or a key's events.
    Channel(String),
}

/// One subscriber's side.
#[derive(Default)]
pub(super) struct Hearing {
    name: String,
    pub(super) payloads: Vec<String>,
    pub(super) spans: Vec<Span>,
    pub(super) checkpoints: Vec<Checkpoint>,
}

/// From a subscription's confirmation to the request that ends it.
pub(super) struct Span {
    pub(super) topic: &'static str,
    pub(super) publications: Range<usize>,
}

/// Whatever it is owed of the first `published` must be among the first `heard`.
pub(super) struct Checkpoint {
    pub(super) published: usize,
    pub(super) heard: usize,
}

impl Pool {
    /// `is_nested` is in a script or a transaction.
    pub(in crate::simulation) fn note_message(
        &self,
        server: usize,
        channel: &str,
        payload: &str,
        is_shard: bool,
        is_nested: bool,
    ) {
        // While home is failing, `PUBLISH` goes to another node, and has only that node's order.
        let is_home = servers_of(self.registry.borrow().record.serving()).min() == Some(server);
        let order = match is_shard {
            true => Some(Order::Channel(channel.into())),
            false => (is_home && !is_nested).then_some(Order::Home),
        };
        let (channel, payload) = (channel.into(), payload.into());
        let publication = Publication { channel, payload, server, order, write: None };
        self.workloads.publications.log.borrow_mut().push(publication);
    }

    /// Returns the payload for the event of the write that has this place in the history.
    pub(in crate::simulation) fn note_event(
        &self,
        server: usize,
        key: usize,
        entry: usize,
    ) -> String {
        if owner(self.registry.borrow().record.serving(), key) != server {
            return format!("a write to k{key} on s{server}, which is not its owner");
        }
        let (channel, payload) = (event_channel(key), format!("w{entry}"));
        let (order, write) = (Some(Order::Channel(channel.clone())), Some(entry));
        let publication = Publication { channel, payload: payload.clone(), server, order, write };
        self.workloads.publications.log.borrow_mut().push(publication);
        payload
    }
}

impl Publications {
    pub(super) fn len(&self) -> usize {
        self.log.borrow().len()
    }

    pub(super) fn note_answered(&self, payload: String) {
        self.answered.borrow_mut().insert(payload);
    }

    pub(super) fn add_subscriber(&self, name: &str) -> Rc<RefCell<Hearing>> {
        let hearing = Rc::new(RefCell::new(Hearing { name: name.into(), ..Hearing::default() }));
        self.subscribers.borrow_mut().push(Rc::clone(&hearing));
        hearing
    }

    pub(super) fn check(&self, history: &History) -> Result<(), String> {
        let (log, answered) = (self.log.borrow(), self.answered.borrow());
        let is_answered = |it: &Publication| match it.write {
            Some(entry) => history.is_answered(entry),
            None => answered.contains(&it.payload),
        };
        let log: Vec<_> = log.iter().map(|it| (it, is_answered(it))).collect();
        self.subscribers.borrow().iter().try_for_each(|hearing| {
            let hearing = hearing.borrow();
            hearing.check(&log).map_err(|words| format!("{} {words}", hearing.name))
        })
    }
}

impl Hearing {
    /// Each publication comes with whether it was answered. If not, it is owed to nobody, since it may
    /// have landed late on a node that has left.
    fn check(&self, log: &[(&Publication, bool)]) -> Result<(), String> {
        let mut heard = BTreeMap::new();
        for (turn, payload) in self.payloads.iter().enumerate() {
            if heard.insert(&**payload, turn).is_some() {
                return Err(format!("hears {payload} twice"));
            }
        }
        // For each order, its latest message so far, and when that was heard.
        let mut latest = BTreeMap::<_, (&str, Option<usize>)>::new();
        for (place, &(publication, is_answered)) in log.iter().enumerate() {
            let Publication { channel, payload, server, order, .. } = publication;
            let turn = heard.remove(&**payload);
            let is_owed = is_answered && self.spans.iter().any(|span| span.covers(place, channel));
            if !is_owed && turn.is_none() {
                continue;
            }
            let checkpoint = self.checkpoints.iter().find(|it| is_owed && it.published > place);
            if checkpoint.is_some_and(|it| turn.is_none_or(|turn| turn >= it.heard)) {
                return Err(format!("misses {payload}, from {channel} on s{server}"));
            }
            let orders = [Some(Order::Server(*server)), order.clone().filter(|_| is_answered)];
            for order in orders.into_iter().flatten() {
                if let Some((earlier, its_turn)) = latest.insert(order.clone(), (payload, turn))
                    && turn.is_some_and(|turn| its_turn.is_none_or(|it| it > turn))
                {
                    return Err(format!("hears {payload} and not yet {earlier}, of {order:?}"));
                }
            }
        }
        // What is left was published by no client.
        heard.into_keys().next().map_or(Ok(()), |payload| Err(format!("hears of {payload}")))
    }
}

impl Span {
    fn covers(&self, place: usize, channel: &str) -> bool {
        let start = self.topic.strip_suffix('*');
        self.publications.contains(&place)
            && start.map_or(channel == self.topic, |start| channel.starts_with(start))
    }
}
