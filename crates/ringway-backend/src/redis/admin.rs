//! Asks a Redis server about itself.

use std::collections::{HashMap, HashSet};

use redis::Value;

use super::wire::{Wire, convert, error_code};
use crate::{Error, Result, SlotRange, Status};

/// What a move itself sends. Others hardly do, so leaving them out hides no usual writer.
const OWN_WRITES: [&str; 2] = ["restore", "unlink"];

pub(super) fn status(wire: &mut Wire, db: i64) -> Result<Status> {
    let info: String = wire.call(&[b"INFO", b"all"])?;
    let fields: HashMap<_, _> = info.lines().filter_map(|line| line.split_once(':')).collect();
    let number = |name| fields.get(name).and_then(|value| value.parse::<u64>().ok()).unwrap_or(0);
    let run_id = fields.get("run_id").ok_or_else(|| {
        Error::Refused(
            "has no run_id in its INFO, so it cannot be told from other servers".to_owned(),
        )
    })?;

    let write_commands: HashSet<String> = wire.call(&[b"ACL", b"CAT", b"write"])?;
    let writes = fields.iter().filter_map(|(name, value)| {
        let command = name
            .strip_prefix("cmdstat_")
            .filter(|command| write_commands.contains(*command) && !OWN_WRITES.contains(command));
        command.and(value.strip_prefix("calls="))?.split(',').next()?.parse::<u64>().ok()
    });
    Ok(Status {
        id: format!("{run_id}/{db}"),
        is_id_unique: true,
        is_clustered: number("cluster_enabled") == 1,
        is_replica: fields.get("role") != Some(&"master"),
        free_bytes: Some(number("maxmemory"))
            .filter(|&limit| limit > 0)
            .map(|limit| limit.saturating_sub(number("used_memory"))),
        evictions: number("evicted_keys"),
        writes: writes.sum(),
    })
}

pub(super) fn evictions(wire: &mut Wire) -> Result<u64> {
    let info: String = wire.call(&[b"INFO", b"stats"])?;
    Ok(info.lines().find_map(|line| line.strip_prefix("evicted_keys:")?.parse().ok()).unwrap_or(0))
}

pub(super) fn libraries(wire: &mut Wire) -> Result<Vec<(String, Vec<u8>)>> {
    let reply = wire.reply_to(&[b"FUNCTION", b"LIST", b"WITHCODE"])?;
    // A server before Redis 7 has none, and a user who may not list them has no use for them.
    if error_code(&reply).is_some() {
        return Ok(Vec::new());
    }
    let library = |library: Value| {
        let mut fields: HashMap<String, Value> = convert(library)?;
        let mut take = |name| fields.remove(name).unwrap_or_default();
        Ok((convert(take("library_name"))?, convert(take("library_code"))?))
    };
    convert::<Vec<Value>>(reply)?.into_iter().map(library).collect()
}

pub(super) fn slot_map(wire: &mut Wire, own_host: &str) -> Result<Option<Vec<SlotRange>>> {
    let reply = wire.reply_to(&[b"CLUSTER", b"SLOTS"])?;
    // A user without the right can still be told by INFO that there is no cluster.
    if error_code(&reply) == Some("ERR")
        || (error_code(&reply).is_some()
            && wire.call::<String>(&[b"INFO", b"cluster"])?.contains("cluster_enabled:0"))
    {
        return Ok(None);
    }
    let first = |list: Value, count| {
        convert::<Vec<Value>>(list).map(|list| Value::Array(list.into_iter().take(count).collect()))
    };
    let range = |range: Value| {
        let (low, high, master): (u16, u16, Value) = convert(first(range, 3)?)?;
        let (host, port): (Option<String>, u16) = convert(first(master, 2)?)?;
        Ok((
            low..=high,
            format!(
                "{}:{port}",
                host.as_deref().filter(|host| !host.is_empty()).unwrap_or(own_host)
            ),
        ))
    };
    convert::<Vec<Value>>(reply)?.into_iter().map(range).collect::<Result<_>>().map(Some)
}

/// Goes by name, because a server that has restarted hands out the same ids again.
pub(super) fn kill(wire: &mut Wire, is_doomed: &dyn Fn(&str) -> bool) -> Result {
    let clients: Vec<u8> = wire.call(&[b"CLIENT", b"LIST"])?;
    for client in String::from_utf8_lossy(&clients).lines() {
        let field = |name| client.split(' ').find_map(|field| field.strip_prefix(name));
        if let Some(id) = field("id=").filter(|_| field("name=").is_some_and(is_doomed)) {
            wire.call::<()>(&[b"CLIENT", b"KILL", b"ID", id.as_bytes()])?;
        }
    }
    Ok(())
}
