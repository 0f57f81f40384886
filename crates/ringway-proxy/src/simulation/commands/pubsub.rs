//! Subscriptions, and the messages that match them.

use super::{Serving, Session, array, bulk};
use crate::simulation::servers::Server;

#[derive(PartialEq)]
pub(super) enum Subscription {
    Channel(String),
    /// What comes before its one `*`, which ends it.
    Pattern(String),
    ShardChannel(String),
}

impl Session {
    pub(super) fn change_subscriptions(&mut self, command: &str, names: &[&str]) -> String {
        let confirm = |&name: &&str| {
            let subscription = match command {
                "subscribe" | "unsubscribe" => Subscription::Channel(name.into()),
                "ssubscribe" | "sunsubscribe" => Subscription::ShardChannel(name.into()),
                _ => Subscription::Pattern(name.trim_end_matches('*').into()),
            };
            self.subscriptions.retain(|it| *it != subscription);
            self.subscriptions.extend((!command.contains("un")).then_some(subscription));
            array(&[bulk(command), bulk(name), format!(":{}\r\n", self.subscriptions.len())])
        };
        names.iter().map(confirm).collect()
    }
}

impl Subscription {
    /// The words that start a message, if it gets one.
    fn heading(&self, channel: &str, is_shard: bool) -> Option<Vec<String>> {
        match self {
            Self::Channel(name) if !is_shard && name == channel => Some(vec![bulk("message")]),
            Self::ShardChannel(name) if is_shard && name == channel => Some(vec![bulk("smessage")]),
            Self::Pattern(start) if !is_shard && channel.starts_with(start) => {
                Some(vec![bulk("pmessage"), bulk(&format!("{start}*"))])
            }
            _ => None,
        }
    }
}

impl Server {
    /// Returns how many subscriptions got it.
    pub(in crate::simulation) fn publish(
        &self,
        channel: &str,
        payload: &str,
        is_shard: bool,
    ) -> usize {
        let mut count = 0;
        for connection in &self.connections {
            let session = connection.session.borrow();
            let headings =
                session.subscriptions.iter().filter_map(|it| it.heading(channel, is_shard));
            let headings: Vec<_> = headings.collect();
            drop(session);
            for mut words in headings {
                words.extend([bulk(channel), bulk(payload)]);
                connection.push(&array(&words));
                count += 1;
            }
        }
        count
    }
}

impl Serving<'_> {
    pub(super) fn publish(&self, channel: &str, payload: &str, is_shard: bool) -> String {
        self.pool.note_message(self.connection.server, channel, payload, is_shard, self.is_nested);
        self.number(self.server.publish(channel, payload, is_shard))
    }
}
