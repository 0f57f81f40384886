//! Redis keys of every type that are too big to copy at once, and a way to compare them.

use redis::Connection;

pub const TYPES: [&str; 6] = ["string", "list", "hash", "set", "zset", "stream"];

/// Beside each long element is a short one, `m<i>`, for tests to name.
const BUILD: &str = "
    local key, kind, count = KEYS[1], ARGV[1], tonumber(ARGV[2])
    local padding = {}
    for i = 1, 25 do padding[i] = redis.sha1hex(i) end
    padding = table.concat(padding)
    local function noise(i)
        local parts = {}
        for j = 1, 25 do parts[j] = redis.sha1hex(i .. ':' .. j) end
        return table.concat(parts)
    end
    for i = 1, count do
        local name, value = 'm' .. i, i % 4 == 0 and noise(i) or i .. padding
        if kind == 'string' then redis.call('APPEND', key, value)
        elseif kind == 'list' then redis.call('RPUSH', key, name, value)
        elseif kind == 'hash' then redis.call('HSET', key, name, i, value, i)
        elseif kind == 'set' then redis.call('SADD', key, name, value)
        elseif kind == 'zset' then redis.call('ZADD', key, i / 7, name, -i / 3, value)
        else redis.call('XADD', key, i .. '-1', 'f', value, 'f', i) end
    end
    if kind == 'zset' then redis.call('ZADD', key, '+inf', 'top', '1e-300', 'tiny') end
    if kind == 'stream' then
        local some = math.floor(count / 4)
        redis.call('XGROUP', 'CREATE', key, 'g0', 0)
        redis.call('XGROUP', 'CREATE', key, 'g1', 0)
        redis.call('XGROUP', 'CREATECONSUMER', key, 'g1', 'idle')
        redis.call('XREADGROUP', 'GROUP', 'g0', 'c0', 'COUNT', some, 'STREAMS', key, '>')
        redis.call('XREADGROUP', 'GROUP', 'g1', 'c1', 'COUNT', 9, 'STREAMS', key, '>')
        redis.call('XCLAIM', key, 'g0', 'c2', 0, '7-1', 'RETRYCOUNT', 5)
        -- These leave entries that are pending and gone, and a last id that no entry has.
        redis.call('XTRIM', key, 'MINID', 4)
        redis.call('XDEL', key, '8-1', count .. '-1')
    end";

const DESCRIBE: &str = "
    local key = KEYS[1]
    local kind, lines = redis.call('TYPE', key).ok, {}
    local function say(...) lines[#lines + 1] = table.concat({...}, ' ') end
    local function named(list)
        local map = {}
        for i = 1, #list, 2 do map[list[i]] = list[i + 1] end
        return map
    end
    local function rough(ttl) return ttl < 0 and ttl or math.floor(ttl / 1e7 + 0.5) end
    local parts = {}
    if kind == 'string' then parts = {redis.call('GET', key)}
    elseif kind == 'list' then parts = redis.call('LRANGE', key, 0, -1)
    elseif kind == 'set' then parts = redis.call('SMEMBERS', key)
    elseif kind == 'hash' then
        local has_expiry = not redis.pcall('HPTTL', key, 'FIELDS', 1, 'f').err
        for field, value in pairs(named(redis.call('HGETALL', key))) do
            local ttl = has_expiry and redis.call('HPTTL', key, 'FIELDS', 1, field)[1] or -1
            parts[#parts + 1] = field .. '=' .. value .. '@' .. rough(ttl)
        end
    elseif kind == 'zset' then
        parts = redis.call('ZRANGE', key, 0, -1, 'WITHSCORES')
        for i = 2, #parts, 2 do parts[i] = string.format('%.17g', tonumber(parts[i])) end
    elseif kind == 'stream' then
        for i, entry in ipairs(redis.call('XRANGE', key, '-', '+')) do
            parts[i] = entry[1] .. table.concat(entry[2], ' ')
        end
        local info = named(redis.call('XINFO', 'STREAM', key))
        say('last', info['last-generated-id'])
        say('counters', info['entries-added'] or '', info['max-deleted-entry-id'] or '')
        for _, group in ipairs(redis.call('XINFO', 'GROUPS', key)) do
            group = named(group)
            local pending = redis.call('XPENDING', key, group.name, '-', '+', 1000000)
            for i, it in ipairs(pending) do pending[i] = it[1] .. it[2] .. it[4] end
            say('group', group.name, group['last-delivered-id'], #pending, redis.sha1hex(table.concat(pending)))
            say('counters', group.name, group['entries-read'] or '')
            for _, it in ipairs(redis.call('XINFO', 'CONSUMERS', key, group.name)) do
                say('consumer', named(it).name, named(it).pending)
            end
        end
    end
    for i, part in ipairs(parts) do parts[i] = redis.sha1hex(part) end
    if kind == 'set' or kind == 'hash' then table.sort(parts) end
    say(kind, #parts, redis.sha1hex(table.concat(parts)), 'expires', rough(redis.call('PTTL', key)))
    return lines";

/// It takes a kilobyte for each of `count`. A stream has groups, consumers and pending entries.
pub fn build_key(server: &mut Connection, key: &str, kind: &str, count: usize) {
    run::<()>(server, BUILD, key, (kind, count));
}

/// All that a key holds, in lines that do not depend on its encoding. Times to live are to the nearest
/// 10,000 s. The lines that start with `counters` differ between releases.
pub fn describe_key(server: &mut Connection, key: &str) -> Vec<String> {
    run(server, DESCRIBE, key, ("", ""))
}

fn run<T: redis::FromRedisValue>(
    server: &mut Connection,
    script: &str,
    key: &str,
    arguments: impl redis::ToRedisArgs,
) -> T {
    let script = format!("redis.replicate_commands() {script}");
    redis::cmd("EVAL").arg((script, 1, key)).arg(arguments).query(server).unwrap()
}
