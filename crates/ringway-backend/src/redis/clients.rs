//! A Redis server's other connections.

use super::Redis;
use super::wire::Pipeline;
use crate::{Client, ClientKind, Clients, ConnectionId, Error, Result};

/// A worker is between two waits now and then. `XREAD` and `XREADGROUP` need not wait at all.
const BLOCKING_COMMANDS: [&str; 8] =
    ["blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop"];
/// For each kill, the server walks all its clients.
const KILLS_A_ROUND_TRIP: usize = 32;

impl Clients for Redis {
    fn list(&mut self, kind: ClientKind<'_>) -> Result<Vec<Client>> {
        let filter = match kind {
            ClientKind::All => String::new(),
            ClientKind::Normal => "TYPE normal".to_owned(),
            ClientKind::Subscribers => "TYPE pubsub".to_owned(),
            ClientKind::Among([]) => return Ok(Vec::new()),
            ClientKind::Among(known) => {
                known.iter().fold("ID".to_owned(), |words, it| format!("{words} {}", it.id))
            }
        };
        let words = ["CLIENT", "LIST"].into_iter().chain(filter.split_whitespace());
        Ok(parse(&self.wire.call(&words.map(str::as_bytes).collect::<Vec<_>>())?.text()?))
    }

    fn kill(&mut self, clients: &[Client]) -> Result {
        for some in clients.chunks(KILLS_A_ROUND_TRIP) {
            let mut pipeline = Pipeline::default();
            for Client { id, address, .. } in some {
                let id = ConnectionId { id: id.to_string(), address: address.clone() };
                pipeline.push(&id.kill_command().map(str::as_bytes));
            }
            self.wire.send(&pipeline)?.into_iter().try_for_each(|it| it.checked().map(drop))?;
        }
        Ok(())
    }

    fn kill_named(&mut self, matches: &dyn Fn(&str) -> bool) -> Result {
        // The others had the same rights, so they would have no names to be found by.
        if !self.wire.is_named {
            return Err(Error::Denied("refuses CLIENT SETNAME".to_owned()));
        }
        let mut clients = self.list(ClientKind::All)?;
        clients.retain(|it| matches(&it.name));
        self.kill(&clients)
    }
}

fn parse(list: &str) -> Vec<Client> {
    let client = |line: &str| {
        let field = |name| line.split(' ').find_map(|it| it.strip_prefix(name)).unwrap_or_default();
        let command = field("cmd=");
        Some(Client {
            id: field("id=").parse().ok()?,
            name: field("name=").to_owned(),
            address: field("addr=").to_owned(),
            db: field("db=").parse().unwrap_or(0),
            is_blocking: BLOCKING_COMMANDS.contains(&command)
                || (field("flags=").contains('b') && command.starts_with("xread")),
            is_subscriber: field("flags=").contains('P'),
            output_bytes: field("omem=").parse().unwrap_or(0),
        })
    };
    list.lines().filter_map(client).collect()
}
