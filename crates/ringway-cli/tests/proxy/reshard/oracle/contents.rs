//! All that a Redis server holds, in a form that does not depend on how it is encoded.

use std::collections::BTreeMap;

use redis::{Connection, Value as Reply, cmd};

/// All that a server has by default.
const DATABASES: u8 = 16;

/// By database and key.
pub struct Contents(pub BTreeMap<(u8, String), Entry>);

#[derive(Debug)]
pub struct Entry {
    /// Starts with the type.
    pub value: String,
    /// In Unix milliseconds, or -1.
    pub deadline: i64,
}

impl Contents {
    pub fn of(server: &mut Connection) -> Self {
        Self((0..DATABASES).flat_map(|database| Self::of_database(server, database).0).collect())
    }

    fn of_database(server: &mut Connection, database: u8) -> Self {
        cmd("SELECT").arg(database).exec(server).unwrap();
        let keys: Vec<String> = cmd("KEYS").arg("*").query(server).unwrap();
        let [tells_deadlines, expires_fields] =
            ["PEXPIRETIME", "HPEXPIRETIME"].map(|name| has_command(server, name));
        let (kinds, mut reads) = (of_each::<String>(server, "TYPE", &keys), redis::pipe());
        for (key, kind) in keys.iter().zip(&kinds) {
            match kind.as_str() {
                "string" => reads.cmd("GET").arg(key),
                "list" => reads.cmd("LRANGE").arg((key, 0, -1)),
                "set" => reads.cmd("SMEMBERS").arg(key),
                "zset" => reads.cmd("ZRANGE").arg((key, 0, -1, "WITHSCORES")),
                "hash" if expires_fields => reads.cmd("EVAL").arg((FIELDS, 1, key)),
                "hash" => reads.cmd("HGETALL").arg(key),
                "stream" => reads.cmd("XINFO").arg(("STREAM", key, "FULL", "COUNT", 0)),
                _ => panic!("{key} is a {kind}"),
            };
        }
        if keys.is_empty() {
            return Self(BTreeMap::new());
        }
        let mut values: Vec<Reply> = reads.query(server).unwrap();
        let deadlines = if tells_deadlines {
            of_each(server, "PEXPIRETIME", &keys)
        } else {
            keys.iter().map(|key| deadline_by_the_clock(server, key)).collect()
        };
        let entries =
            kinds.iter().zip(&mut values).zip(deadlines).map(|((kind, value), deadline)| {
                if kind == "stream" {
                    drop_incidentals(value);
                }
                Entry { value: format!("{kind} {}", canonical(value)), deadline }
            });
        Self(keys.into_iter().map(|key| (database, key)).zip(entries).collect())
    }
}

/// Each field of a hash, in order, with its value and its deadline.
const FIELDS: &str = "
    local fields = redis.call('HKEYS', KEYS[1])
    table.sort(fields)
    for at, field in ipairs(fields) do
        local deadline = redis.call('HPEXPIRETIME', KEYS[1], 'FIELDS', 1, field)
        fields[at] = {field, redis.call('HGET', KEYS[1], field), deadline}
    end
    return fields";

pub fn has_command(server: &mut Connection, name: &str) -> bool {
    cmd("COMMAND").arg(("INFO", name)).query::<Vec<Reply>>(server).unwrap() != [Reply::Nil]
}

/// Shows a reply, with its sets and maps sorted.
pub fn canonical(reply: &Reply) -> String {
    let sorted = |mut items: Vec<String>| {
        items.sort();
        items.join(", ")
    };
    match reply {
        Reply::Array(items) => {
            format!("[{}]", items.iter().map(canonical).collect::<Vec<_>>().join(", "))
        }
        Reply::Set(items) => format!("set({})", sorted(items.iter().map(canonical).collect())),
        Reply::Map(pairs) => {
            let pair = |(key, value): &_| format!("{}: {}", canonical(key), canonical(value));
            format!("map({})", sorted(pairs.iter().map(pair).collect()))
        }
        Reply::BulkString(bytes) => format!("'{}'", bytes.escape_ascii()),
        _ => format!("{reply:?}"),
    }
}

fn of_each<T: redis::FromRedisValue>(
    server: &mut Connection,
    command: &str,
    keys: &[String],
) -> Vec<T> {
    let mut pipeline = redis::pipe();
    keys.iter().for_each(|key| _ = pipeline.cmd(command).arg(key));
    if keys.is_empty() { Vec::new() } else { pipeline.query(server).unwrap() }
}

/// Redis 6 tells only the time that is left. That is exact if the clock did not tick meanwhile.
fn deadline_by_the_clock(server: &mut Connection, key: &str) -> i64 {
    let millisecond = |(seconds, micros): (i64, i64)| seconds * 1000 + micros / 1000;
    let read = |_| {
        let (before, left, after): (_, i64, _) =
            redis::pipe().cmd("TIME").cmd("PTTL").arg(key).cmd("TIME").query(server).unwrap();
        let now = millisecond(before);
        (now == millisecond(after)).then(|| if left < 0 { left } else { now + left })
    };
    (0..1000).find_map(read).unwrap()
}

/// Takes the size of a stream's index, and the times when it was read, out of its description.
fn drop_incidentals(reply: &mut Reply) {
    match reply {
        Reply::Int(time @ 1_000_000_000_000..) => *time = 0,
        Reply::Array(items) => items.iter_mut().for_each(drop_incidentals),
        Reply::Map(pairs) => {
            pairs.retain(|(name, _)| !canonical(name).contains("radix-tree"));
            pairs.iter_mut().for_each(|(_, value)| drop_incidentals(value));
        }
        _ => {}
    }
}
