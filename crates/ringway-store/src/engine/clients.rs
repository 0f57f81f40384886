//! The servers' other clients. Listing thousands stalls a server, so none of this runs in a hold.

use std::collections::BTreeMap;

use ringway_backend::{Client, ClientKind, lendable_clients};

use super::Run;
use crate::error::Setting;
use crate::link::Link;
use crate::{Error, Result};

const NAMED_CLIENTS: usize = 3;

impl Run {
    /// The refusal to move a queue from under clients that wait for it on a server itself. One on a
    /// destination would take the copy, and the same job would then run twice.
    pub(crate) fn blocked_clients(&self) -> Result<Option<Error>> {
        let options = &self.job.options;
        // The servers do not say which keys a client waits for.
        let may_be_strangers = options.ignore_writers && !self.job.new.prefix().is_empty();
        let refusals = self.links.on_each(|place, link| {
            if !self.job.is_source(place) && !self.job.is_destination(place) {
                return Ok(None);
            }
            let Some(mut clients) = list(link, ClientKind::Normal)? else {
                self.job.warn(
                    place,
                    "does not allow CLIENT LIST, so clients that are blocked on its keys cannot \
                     be detected",
                );
                return Ok(None);
            };
            clients.retain(|it| it.is_blocking && link.host.owns(it.db) && !is_of_proxy(it));
            if clients.is_empty() {
                return Ok(None);
            }
            if options.allow_blocked_clients || may_be_strangers {
                self.job.warn(
                    place,
                    "has blocked clients connected directly, which will keep waiting on this node \
                     if their keys move",
                );
                return Ok(None);
            }
            let error = Error::failed(blocked_words(&clients))
                .suggest("; stop them or, if their keys stay, use", Setting::AllowBlockedClients);
            Ok(Some(link.host.blame(error)))
        })?;
        Ok(refusals.into_iter().flatten().next())
    }

    /// Blocked clients and subscribers have connections of their own, which follow the keys.
    pub(super) fn warn_of_client_limits(&self) -> Result {
        let (mut sources, mut counted) = (BTreeMap::<_, Vec<_>>::new(), BTreeMap::new());
        self.job
            .flows()
            .into_iter()
            .for_each(|(from, to)| sources.entry(to).or_default().push(from));
        for (to, sources) in sources {
            let all = sources.iter().map(|&from| self.servers[from].at_start.clients).sum();
            let Some(limit) =
                self.servers[to].at_start.max_clients.filter(|&it| lendable_clients(it) < all)
            else {
                continue;
            };
            let (mut subscribers, mut others) = (0, 0);
            for from in sources {
                let [listening, rest] = match counted.get(&from) {
                    Some(&counts) => counts,
                    None => self.count_proxy_connections(from)?,
                };
                counted.insert(from, [listening, rest]);
                // A subscriber listens on every node, so it counts once.
                (subscribers, others) = (subscribers.max(listening), others + rest);
            }
            if lendable_clients(limit) < subscribers + others {
                self.job.warn(to, format!(
                    "takes at most {limit} clients, some of them reserved, and the proxies hold {} connections on the nodes whose keys it takes; raise its maxclients",
                    subscribers + others
                ));
            }
        }
        Ok(())
    }

    /// The subscribers, and the others.
    fn count_proxy_connections(&self, place: usize) -> Result<[u64; 2]> {
        let clients = list(&mut self.links.to(place), ClientKind::All)?.unwrap_or_default();
        let count = |is_subscriber| {
            clients.iter().filter(|it| is_of_proxy(it) && it.is_subscriber == is_subscriber).count()
        };
        Ok([true, false].map(|is_subscriber| count(is_subscriber) as u64))
    }
}

/// `None` if that is not allowed.
fn list(link: &mut Link, kind: ClientKind<'_>) -> Result<Option<Vec<Client>>> {
    link.run_if_allowed(|it| it.clients().map_or(Ok(Vec::new()), |it| it.list(kind)))
}

fn is_of_proxy(client: &Client) -> bool {
    client.name.starts_with("ringway-proxy")
}

fn blocked_words(clients: &[Client]) -> String {
    let addresses: Vec<_> =
        clients.iter().take(NAMED_CLIENTS).map(|it| it.address.as_str()).collect();
    format!(
        "has {} blocked client{} connected directly ({}{}), which would keep waiting on this node \
         after their keys move",
        clients.len(),
        if clients.len() == 1 { "" } else { "s" },
        addresses.join(", "),
        if clients.len() > NAMED_CLIENTS { ", ..." } else { "" },
    )
}
