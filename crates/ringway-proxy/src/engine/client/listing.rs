//! A client as `CLIENT LIST` shows it, and the filters that pick clients out.

use std::net::SocketAddr;
use std::time::{Duration, Instant};

use super::Client;

/// What one client asks about all of its pool's.
pub(crate) struct ClientQuery {
    pub(crate) pool: usize,
    /// It is never killed by this: its session closes it, after the reply.
    pub(crate) asker: u64,
    pub(crate) filters: Vec<Filter>,
    pub(crate) verb: Verb,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Verb {
    List,
    Kill,
    Unblock { with_error: bool },
}

pub(crate) enum Filter {
    Ids(Vec<u64>),
    NotId(u64),
    Address(String),
    LocalAddress(String),
    Type(ClientType),
    OlderThan(Duration),
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ClientType {
    Normal,
    Subscriber,
    /// No client of the proxy is a primary or a replica.
    Replication,
}

impl Client {
    pub(in crate::engine) fn matches(&self, query: &ClientQuery, now: Instant) -> bool {
        let passes = |filter: &Filter| match filter {
            Filter::Ids(ids) => ids.contains(&self.permit.id),
            Filter::NotId(id) => *id != self.permit.id,
            Filter::Address(address) => self.addresses()[0] == *address,
            Filter::LocalAddress(address) => self.addresses()[1] == *address,
            Filter::Type(ClientType::Replication) => false,
            Filter::Type(kind) => self.is_subscriber() == (*kind == ClientType::Subscriber),
            Filter::OlderThan(age) => now - self.connected_at >= *age,
        };
        self.permit.pool.id == query.pool && query.filters.iter().all(passes)
    }

    /// Redis shows both ends of a Unix socket as its path and port 0.
    fn addresses(&self) -> [String; 2] {
        let path = || [(); 2].map(|()| format!("{}:0", self.permit.pool.view().settings.listen));
        self.permit.addresses.map_or_else(path, |both| both.each_ref().map(SocketAddr::to_string))
    }

    /// Redis 7's fields. Those for which the proxy has nothing are 0.
    pub(in crate::engine) fn line(&self, now: Instant) -> String {
        let Some(state) = self.session.redis() else { return String::new() };
        let (id, [address, local]) = (self.permit.id, self.addresses());
        let [age, idle] = [self.connected_at, self.input.read_at].map(|at| (now - at).as_secs());
        let (unread, unsent, all) =
            (self.input.inbox.len(), self.replies.outbox.len(), self.held_bytes());
        let [name, settings, ending] = state.client_fields();
        format!(
            "id={id} addr={address} laddr={local} fd={} name={name} age={age} idle={idle} {settings} \
             qbuf={unread} qbuf-free=0 argv-mem=0 multi-mem=0 rbs=0 rbp=0 obl=0 oll=0 omem={unsent} \
             tot-mem={all} events=r {ending}\n",
            self.id
        )
    }

    /// Returns whether it was blocked. Its wait must then be interrupted.
    pub(in crate::engine) fn cancel_wait(&mut self, with_error: bool) -> bool {
        self.session.redis_mut().is_some_and(|state| state.cancel_wait(with_error))
    }
}
