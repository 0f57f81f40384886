//! Seeded commands of every type, whose replies depend neither on chance nor on when they arrive.

use std::collections::BTreeSet;
use std::time::Duration;

use fastrand::Rng;
use redis::{Connection, Value as Reply, cmd};

use super::DATABASES;
use super::contents::has_command;
use super::deadlines::{Deadlines, now};

/// Templates are parted by `|` or a line end, and the commands of one by `;`.
///
/// | Word | Stands for |
/// |---|---|
/// | `@` and one of [`KINDS`] | A key of the template's tag, nearly always of that kind |
/// | `@*`, `@@` | A key of any kind: of that tag, and of any tag |
/// | `V`, `N`, `M`, `F` | A value, a small number, a member or field, and a score |
/// | `AT`, `SECS`, `MILLIS` | A deadline, and a lifetime in each unit |
/// | `ID`, `OLD` | A new stream id, and an earlier one of the tag |
/// | `OTHER` | A database other than 0 |
/// | `PLACE`, `SHA` | A longitude and a latitude, and the digest of [`SCRIPT`] |
///
/// There is no `XTRIM MINID`. If it empties a stream whose last entry was deleted, Redis 8.8 rejects
/// its own `DUMP` of that stream, and whether a move met one would be a matter of timing.
const COMMON: &str = "
SET @s V | GET @s | GETDEL @s | GETSET @s V | APPEND @s V | SETRANGE @s N V | GETRANGE @s N -1
SETNX @s V | INCRBY @n N | DECR @n | INCRBYFLOAT @s F | MSETNX @s V @n N | MSET @@ V @n N
MGET @@ @@ @@ | DEL @@ @@ | UNLINK @@ | EXISTS @@ @@ @@ | TYPE @* | RENAME @l @l | RENAMENX @* @*
COPY @h @h REPLACE | COPY @x @x | COPY @* @*
SETBIT @b N 1 | SETBIT @b 9001 1 | BITCOUNT @b | BITOP XOR @b @b @b | BITFIELD @b INCRBY u5 N 7
PFADD @p M V ID | PFCOUNT @p | PFCOUNT @p @p | PFMERGE @p @p
LPUSH @l V M | RPUSH @l N V | RPOP @l | LSET @l 0 V | LREM @l 1 V | LTRIM @l 0 9 | LRANGE @l 0 -1
LMOVE @l @l LEFT RIGHT | LINSERT @l BEFORE V M | SORT @e ALPHA STORE @l
SADD @e N N | SADD @e M V | SREM @e N M | SMEMBERS @e | SMOVE @e @e N | SUNIONSTORE @e @e @e | SDIFF @e @e
ZADD @z F M F V | ZINCRBY @z F M | ZREM @z M | ZPOPMIN @z | ZRANGE @z 0 -1 WITHSCORES
ZUNIONSTORE @z 2 @z @z AGGREGATE MAX | ZADD @z -inf M
GEOADD @g PLACE M PLACE M | GEOPOS @g M | GEODIST @g M M | GEOSEARCH @g FROMLONLAT PLACE BYRADIUS 900 km ASC
GEOSEARCHSTORE @g @g FROMLONLAT PLACE BYRADIUS 2000 km
HSET @h M V M N | HSETNX @h M V | HINCRBY @h M N | HDEL @h M | HGETALL @h | HMGET @h M M
XADD @x ID M V | XADD @x MAXLEN 4 ID M N | XDEL @x OLD | XTRIM @x MAXLEN N | XRANGE @x - +
XGROUP CREATE @x g 0 MKSTREAM | XGROUP CREATE @x h $ | XGROUP SETID @x g OLD | XGROUP DESTROY @x h
XADD @x ID M V;XGROUP CREATE @x g 0;XREADGROUP GROUP g M COUNT 2 STREAMS @x >
XREADGROUP GROUP g M STREAMS @x > | XREADGROUP GROUP g M STREAMS @x 0 | XACK @x g OLD OLD
XGROUP CREATECONSUMER @x g M | XGROUP DELCONSUMER @x g M | XCLAIM @x g M 0 OLD OLD JUSTID
XAUTOCLAIM @x g M 0 0 JUSTID | XPENDING @x g | XINFO GROUPS @x
EVAL return{redis.call('incr',KEYS[1]),redis.call('rpush',KEYS[2],ARGV[1])} 2 @n @l V
EVAL return(redis.call('pexpireat',KEYS[1],ARGV[1])) 1 @* AT | EVALSHA SHA 1 @s V
MULTI;INCR @n;LPUSH @l V;HSET @h M V;PEXPIREAT @h AT;EXEC | MULTI;DEL @*;SADD @e M;GET @s;EXEC
MULTI;SET @s V;DISCARD
PEXPIREAT @* AT | PEXPIREAT @@ AT | EXPIREAT @* 4102444800 | EXPIRE @* SECS | PEXPIRE @* MILLIS
PEXPIRE @* -1 | PERSIST @* | SET @s V PXAT AT | SET @s V EX SECS | PSETEX @s MILLIS V | SET @s V KEEPTTL
GETEX @s PXAT AT | GETEX @s PX MILLIS | GETEX @s PERSIST
RPUSH @l V;BLPOP @l @l 0.002 | BLMOVE @l @l LEFT RIGHT 0.002 | BRPOPLPUSH @l @l 0.002 | BZPOPMAX @z @z 0.002
XADD @x ID M V;XGROUP CREATE @x g 0;XREADGROUP GROUP g M BLOCK 1 STREAMS @x > | XREAD BLOCK 1 STREAMS @x OLD
MULTI;BRPOP @l 0;PUBLISH M V;EXEC | WAIT 0 0
MOVE @* OTHER | COPY @* @* DB OTHER REPLACE | SELECT OTHER;MOVE @* 0;SELECT 0 | SELECT OTHER;DEL @@ @@;SELECT 0
SELECT OTHER;RPUSH @l V;PEXPIREAT @l AT;BLPOP @l 0.002;SELECT 0 | MULTI;SELECT OTHER;INCR @n;SELECT 0;EXEC";

/// `ZRANGESTORE` is older, but a long first member crashes Redis 6.2.6.
const SINCE_REDIS_7: &str = "
EXPIRE @* SECS NX | EXPIRE @* SECS GT | EXPIRE @* SECS LT | PEXPIREAT @* AT XX | PEXPIREAT @* AT GT
PEXPIREAT @* AT LT | PEXPIRETIME @* | PEXPIRETIME @@ | SET @s V NX GET | LMPOP 2 @l @l LEFT
ZMPOP 2 @z @z MAX | SINTERCARD 2 @e @e | FCALL push 1 @l V | ZRANGESTORE @z @z 0 N";

const FIELD_EXPIRY: &str = "
HSET @h f V;HPEXPIREAT @h 4102444800123 FIELDS 2 f M | HPEXPIREAT @h 70368744177663 GT FIELDS 2 f M
HPEXPIREAT @h AT FIELDS 1 M | HPERSIST @h FIELDS 1 M | HPEXPIRETIME @h FIELDS 2 f M";

/// Each makes a new key `KEY` that falls due at `SOON`, and then tells what is left of it. No reply
/// of the first depends on whether that time has come, and the second is sent only once it has.
const SHORT_LIVED: [[&str; 2]; 3] = [
    ["SET KEY V PXAT SOON", "GET KEY"],
    ["SET KEY V PXAT SOON", "APPEND KEY V"],
    ["RPUSH KEY V;PEXPIREAT KEY SOON", "RPUSH KEY V"],
];
const SHORT_LIVED_FIELD: [&str; 2] = [
    "HSET KEY f V g V;EVAL redis.call('hpexpireat',KEYS[1],ARGV[1],'fields',1,'f') 1 KEY SOON",
    "HGETALL KEY",
];
const LONGEST_SHORT_LIFE: i64 = 500;

const SCRIPT: &str = "return redis.call('append', KEYS[1], ARGV[1])";
const LIBRARY: &str = "#!lua name=lists
redis.register_function('push', function(keys, values) return redis.call('rpush', keys[1], values[1]) end)";

/// Strings, numbers, bitmaps, HyperLogLogs, lists, sets, sorted sets, places, hashes and streams.
const KINDS: &str = "snbplezghx";
const TAGS: usize = 200;
const TEMPLATES_A_BATCH: usize = 50;

pub struct Workload {
    pub deadlines: Deadlines,
    rng: Rng,
    templates: Vec<&'static str>,
    short_lived: Vec<[&'static str; 2]>,
    /// The keys that are left alone until a deadline has passed, and what to ask then.
    falling_due: Vec<(i64, String, &'static str)>,
    short_lived_keys: u64,
    last_ids: Vec<u64>,
    sha: String,
    never_succeeded: BTreeSet<&'static str>,
}

#[derive(Default)]
pub struct Batch {
    pub commands: Vec<Command>,
}

pub struct Command {
    /// Parted by spaces.
    pub words: String,
    template: &'static str,
}

impl Workload {
    /// Loads the scripts through both clients, and uses the commands that their servers have.
    pub fn new(seed: u64, clients: &mut [Connection; 2]) -> Self {
        let (mut lists, mut short_lived) = (vec![COMMON], SHORT_LIVED.to_vec());
        let [sha, _] = clients
            .each_mut()
            .map(|client| cmd("SCRIPT").arg(("LOAD", SCRIPT)).query(client).unwrap());
        if has_command(&mut clients[1], "PEXPIRETIME") {
            lists.push(SINCE_REDIS_7);
            for client in &mut *clients {
                cmd("FUNCTION").arg(("LOAD", LIBRARY)).exec(client).unwrap();
            }
        }
        if has_command(&mut clients[1], "HPEXPIREAT") {
            lists.push(FIELD_EXPIRY);
            short_lived.push(SHORT_LIVED_FIELD);
        }
        let templates: Vec<_> =
            lists.iter().flat_map(|it| it.trim().split(['|', '\n'])).map(str::trim).collect();
        Self {
            deadlines: Deadlines::default(),
            rng: Rng::with_seed(seed),
            never_succeeded: templates.iter().flat_map(|it| it.split(';')).collect(),
            templates,
            short_lived,
            falling_due: Vec::new(),
            short_lived_keys: 0,
            last_ids: vec![0; TAGS],
            sha,
        }
    }

    pub fn batch(&mut self) -> Batch {
        let mut batch = self.fallen_due();
        for _ in 0..TEMPLATES_A_BATCH {
            // Some tags change all the time, and others keep what was first copied.
            let tag = (self.rng.f64().powi(2) * TAGS as f64) as usize;
            let template = *self.rng.choice(&self.templates).unwrap();
            for template in template.split(';') {
                let words: Vec<_> = template.split(' ').map(|word| self.fill(word, tag)).collect();
                batch.commands.push(Command { words: words.join(" "), template });
            }
        }
        self.short_lived_keys += 1;
        let key = format!("short-lived:{}", self.short_lived_keys);
        let [first, then] = *self.rng.choice(&self.short_lived).unwrap();
        let deadline = now() + self.rng.i64(0..LONGEST_SHORT_LIFE);
        for template in first.split(';') {
            let words = template.replace("SOON", &deadline.to_string());
            batch.commands.push(Command { words: with_key(&words, &key), template });
        }
        self.falling_due.push((deadline, key, then));
        batch
    }

    /// Waits until no key is about to expire, and returns the commands that look at those that did.
    pub fn await_short_lived(&mut self) -> Batch {
        while self.falling_due.iter().any(|(deadline, ..)| *deadline >= now()) {
            std::thread::sleep(Duration::from_millis(10));
        }
        self.fallen_due()
    }

    pub fn note_reply(&mut self, command: &Command, reply: &Reply) {
        if !matches!(reply, Reply::ServerError(_)) {
            self.never_succeeded.remove(command.template);
        }
    }

    /// Two servers agree on a misspelt command too, and that would prove nothing.
    pub fn never_succeeded(&self) -> Vec<&'static str> {
        self.never_succeeded.iter().copied().collect()
    }

    /// It draws no random number, so that a seed's commands do not depend on the clock.
    fn fallen_due(&mut self) -> Batch {
        let now = now();
        let due = self.falling_due.extract_if(.., |(deadline, ..)| *deadline < now);
        let ask = |(_, key, template): (_, String, _)| Command {
            words: with_key(template, &key),
            template,
        };
        Batch { commands: due.map(ask).collect() }
    }

    fn fill(&mut self, word: &str, tag: usize) -> String {
        let rng = &mut self.rng;
        match word {
            "V" if rng.u8(..20) == 0 => (0..300).map(|_| rng.alphanumeric()).collect(),
            "V" => rng.choice(["", "1", "-22", "abc", "é\0\r\n"]).unwrap().to_owned(),
            "N" => rng.u8(..9).to_string(),
            "OTHER" => rng.u8(1..DATABASES).to_string(),
            "M" => format!("m{}", rng.u8(..4)),
            "F" => rng.choice(["1", "0.1", "-2.5", "1e-7", "3.141592653589793"]).unwrap().into(),
            "PLACE" => format!("{:.6} {:.6}", rng.f64() * 20.0, 40.0 + rng.f64() * 20.0),
            "AT" => Deadlines::absolute(rng).to_string(),
            "SECS" => self.deadlines.lifetime().to_string(),
            "MILLIS" => (self.deadlines.lifetime() * 1000).to_string(),
            "ID" => {
                self.last_ids[tag] += 1;
                format!("{}-1", self.last_ids[tag])
            }
            "OLD" => format!("{}-1", self.last_ids[tag].saturating_sub(rng.u64(..5))),
            "SHA" => self.sha.clone(),
            _ if word.starts_with('@') => {
                let tag = if word == "@@" { rng.usize(..TAGS) } else { tag };
                let any = rng.choice(KINDS.as_bytes()).map(|it| char::from(*it)).unwrap();
                let kind = word.chars().last().filter(|it| KINDS.contains(*it) && rng.u8(..50) > 0);
                // Mostly the first of two, so that a template's commands tend to meet.
                format!("{{{tag}}}{}{}", kind.unwrap_or(any), u8::from(rng.u8(..4) == 0))
            }
            _ => word.to_owned(),
        }
    }
}

fn with_key(template: &str, key: &str) -> String {
    template.replace(" KEY", &format!(" {key}"))
}
