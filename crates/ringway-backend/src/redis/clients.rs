//! A Redis server's other connections.

use super::Redis;
use crate::{Client, Clients, ConnectionId, Error, Result};

/// A worker is between two waits now and then. `XREAD` and `XREADGROUP` need not wait at all.
const BLOCKING_COMMANDS: [&str; 8] =
    ["blpop", "brpop", "brpoplpush", "blmove", "blmpop", "bzpopmin", "bzpopmax", "bzmpop"];

impl Clients for Redis {
    fn list(&mut self) -> Result<Vec<Client>> {
        Ok(parse(&self.wire.call(&[b"CLIENT", b"LIST"])?.text()?))
    }

    fn subscribers(&mut self) -> Result<Vec<Client>> {
        Ok(parse(&self.wire.call(&[b"CLIENT", b"LIST", b"TYPE", b"pubsub"])?.text()?))
    }

    fn kill(&mut self, client: &Client) -> Result {
        let id = ConnectionId { id: client.id.to_string(), address: client.address.clone() };
        self.wire.call(&id.kill_command().map(str::as_bytes)).map(drop)
    }

    fn kill_named(&mut self, matches: &dyn Fn(&str) -> bool) -> Result {
        // The others had the same rights, so they would have no names to be found by.
        if !self.wire.is_named {
            return Err(Error::Denied("refuses CLIENT SETNAME".to_owned()));
        }
        self.list()?.iter().filter(|it| matches(&it.name)).try_for_each(|it| self.kill(it))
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
            output_bytes: field("omem=").parse().unwrap_or(0),
        })
    };
    list.lines().filter_map(client).collect()
}
