//! Every command that the proxy knows: its arity, whether it writes, and where it goes.

use super::blocking::Timeout::{self, AfterBlock, FirstInSeconds, LastInSeconds};
use super::client_commands::Subcommand;
use super::keys::Keys::{
    self, AllButLast, At, Counted, FirstTwo, From, Geo, Script, Sort, StoreCounted, Streams,
};
use super::local::Local;
use super::pubsub::Topic::{self, Channel, Pattern, ShardChannel};
use super::slow_log;
use super::spread::{Span, Split};
use crate::wire::Effect::{self, Read, Write};

pub(super) struct Spec<'a> {
    /// In lower case. A subcommand's is as in `object|encoding`.
    pub(super) name: &'a str,
    /// As Redis gives it: the number of words, or if negative the least.
    pub(super) arity: i8,
    pub(super) effect: Effect,
    pub(super) kind: Kind<'a>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Kind<'a> {
    /// Goes whole to the node that its keys share, or if it has none to home.
    Whole(Keys<'a>),
    /// The same, but it may name another database.
    ToDatabase(Keys<'a>),
    /// The same, on a connection of its own.
    Block(Keys<'a>, Timeout),
    /// Goes to the owner of the first word, with a cursor in the second.
    KeyScan,
    /// Works only on a pool of one node. It says whether it may block.
    OneNode(bool),
    Wait,
    Publish,
    PublishToShard,
    /// Or, if false, unsubscribe.
    Subscribe(Topic, bool),
    Split(Split),
    Span(Span),
    Local(Local),
    Subcommands,
}

const KEY: Keys = At(1);
const ALL: Keys = From(1, 1);

#[rustfmt::skip]
pub(super) static TABLE: &[Spec] = &[
    // Keys of any type
    other("copy", -3, Write, Kind::ToDatabase(FirstTwo)), other("move", 3, Write, Kind::ToDatabase(KEY)),
    split("del", -2, Write, Split::Count), read("dump", 2, KEY),
    split("exists", -2, Read, Split::Count), write("expire", -3, KEY), write("expireat", -3, KEY),
    read("expiretime", 2, KEY), write("persist", 2, KEY), write("pexpire", -3, KEY),
    write("pexpireat", -3, KEY), read("pexpiretime", 2, KEY), read("pttl", 2, KEY),
    write("rename", 3, FirstTwo), write("renamenx", 3, FirstTwo), write("restore", -4, KEY),
    write("sort", -2, Sort), read("sort_ro", -2, Sort), split("touch", -2, Read, Split::Count),
    read("ttl", 2, KEY), read("type", 2, KEY), split("unlink", -2, Write, Split::Count),
    family("memory"), read("memory|usage", -3, At(2)),
    family("object"), read("object|encoding", 3, At(2)), read("object|freq", 3, At(2)),
    read("object|idletime", 3, At(2)), read("object|refcount", 3, At(2)),
    // Strings
    write("append", 3, KEY), write("decr", 2, KEY), write("decrby", 3, KEY), write("delex", -2, KEY),
    read("digest", 2, KEY), read("get", 2, KEY), write("getdel", 2, KEY), write("getex", -2, KEY),
    read("getrange", 4, KEY), write("getset", 3, KEY), write("incr", 2, KEY), write("incrby", 3, KEY),
    write("incrbyfloat", 3, KEY), read("lcs", -3, FirstTwo), split("mget", -2, Read, Split::Values),
    split("mset", -3, Write, Split::Pairs), write("msetex", -4, Counted(1, 2)),
    write("msetnx", -3, From(1, 2)), write("psetex", 4, KEY), write("set", -3, KEY),
    write("setex", 4, KEY), write("setnx", 3, KEY), write("setrange", 4, KEY), read("strlen", 2, KEY),
    read("substr", 4, KEY), write("delifeq", 3, KEY), write("increx", -2, KEY),
    // Bits and HyperLogLogs
    read("bitcount", -2, KEY), write("bitfield", -2, KEY), read("bitfield_ro", -2, KEY),
    write("bitop", -4, From(2, 1)), read("bitpos", -3, KEY), read("getbit", 3, KEY),
    write("setbit", 4, KEY), write("pfadd", -2, KEY), read("pfcount", -2, ALL), write("pfmerge", -2, ALL),
    // Hashes
    write("hdel", -3, KEY), read("hexists", 3, KEY), write("hexpire", -6, KEY),
    write("hexpireat", -6, KEY), read("hexpiretime", -5, KEY), read("hget", 3, KEY),
    read("hgetall", 2, KEY), write("hgetdel", -5, KEY), write("hgetex", -5, KEY),
    write("hincrby", 4, KEY), write("hincrbyfloat", 4, KEY), read("hkeys", 2, KEY), read("hlen", 2, KEY),
    read("hmget", -3, KEY), write("hmset", -4, KEY), write("hpersist", -5, KEY),
    write("hpexpire", -6, KEY), write("hpexpireat", -6, KEY), read("hpexpiretime", -5, KEY),
    read("hpttl", -5, KEY), read("hrandfield", -2, KEY), other("hscan", -3, Read, Kind::KeyScan), write("hset", -4, KEY),
    write("hsetex", -6, KEY), write("hsetnx", 4, KEY), read("hstrlen", 3, KEY), read("httl", -5, KEY),
    read("hvals", 2, KEY),
    // Lists
    read("lindex", 3, KEY), write("linsert", 5, KEY), read("llen", 2, KEY), write("lmove", 5, FirstTwo),
    write("lmpop", -4, Counted(1, 1)), write("lpop", -2, KEY), read("lpos", -3, KEY),
    write("lpush", -3, KEY), write("lpushx", -3, KEY), read("lrange", 4, KEY), write("lrem", 4, KEY),
    write("lset", 4, KEY), write("ltrim", 4, KEY), write("rpop", -2, KEY),
    write("rpoplpush", 3, FirstTwo), write("rpush", -3, KEY), write("rpushx", -3, KEY),
    block("blmove", 6, FirstTwo, LastInSeconds), block("blmpop", -5, Counted(2, 1), FirstInSeconds),
    block("blpop", -3, AllButLast, LastInSeconds), block("brpop", -3, AllButLast, LastInSeconds),
    block("brpoplpush", 4, FirstTwo, LastInSeconds),
    // Sets
    write("sadd", -3, KEY), read("scard", 2, KEY), read("sdiff", -2, ALL), write("sdiffstore", -3, ALL),
    read("sinter", -2, ALL), read("sintercard", -3, Counted(1, 1)), write("sinterstore", -3, ALL),
    read("sismember", 3, KEY), read("smembers", 2, KEY), read("smismember", -3, KEY),
    write("smove", 4, FirstTwo), write("spop", -2, KEY), read("srandmember", -2, KEY),
    write("srem", -3, KEY), other("sscan", -3, Read, Kind::KeyScan), read("sunion", -2, ALL), write("sunionstore", -3, ALL),
    // Sorted sets
    write("zadd", -4, KEY), read("zcard", 2, KEY), read("zcount", 4, KEY), read("zdiff", -3, Counted(1, 1)),
    write("zdiffstore", -4, StoreCounted), write("zincrby", 4, KEY), read("zinter", -3, Counted(1, 1)),
    read("zintercard", -3, Counted(1, 1)), write("zinterstore", -4, StoreCounted),
    read("zlexcount", 4, KEY), write("zmpop", -4, Counted(1, 1)), read("zmscore", -3, KEY),
    write("zpopmax", -2, KEY), write("zpopmin", -2, KEY), read("zrandmember", -2, KEY),
    read("zrange", -4, KEY), read("zrangebylex", -4, KEY), read("zrangebyscore", -4, KEY),
    write("zrangestore", -5, FirstTwo), read("zrank", -3, KEY), write("zrem", -3, KEY),
    write("zremrangebylex", 4, KEY), write("zremrangebyrank", 4, KEY), write("zremrangebyscore", 4, KEY),
    read("zrevrange", -4, KEY), read("zrevrangebylex", -4, KEY), read("zrevrangebyscore", -4, KEY),
    read("zrevrank", -3, KEY), other("zscan", -3, Read, Kind::KeyScan), read("zscore", 3, KEY),
    read("zunion", -3, Counted(1, 1)), write("zunionstore", -4, StoreCounted),
    block("bzmpop", -5, Counted(2, 1), FirstInSeconds), block("bzpopmax", -3, AllButLast, LastInSeconds),
    block("bzpopmin", -3, AllButLast, LastInSeconds),
    // Places
    write("geoadd", -5, KEY), read("geodist", -4, KEY), read("geohash", -2, KEY), read("geopos", -2, KEY),
    write("georadius", -6, Geo(6)), read("georadius_ro", -6, KEY), write("georadiusbymember", -5, Geo(5)),
    read("georadiusbymember_ro", -5, KEY), read("geosearch", -7, KEY), write("geosearchstore", -8, FirstTwo),
    // Streams
    write("xack", -4, KEY), write("xackdel", -6, KEY), write("xadd", -5, KEY), write("xautoclaim", -6, KEY),
    write("xclaim", -6, KEY), write("xdel", -3, KEY), write("xdelex", -5, KEY), read("xlen", 2, KEY),
    read("xpending", -3, KEY), read("xrange", -4, KEY), other("xread", -4, Read, Kind::Block(Streams, AfterBlock)),
    block("xreadgroup", -7, Streams, AfterBlock), read("xrevrange", -4, KEY), write("xsetid", -3, KEY),
    write("xtrim", -4, KEY), write("xcfgset", -2, KEY), write("xidmprecord", 5, KEY), write("xnack", -7, KEY),
    family("xgroup"), write("xgroup|create", -5, At(2)), write("xgroup|createconsumer", 5, At(2)),
    write("xgroup|delconsumer", 5, At(2)), write("xgroup|destroy", 4, At(2)), write("xgroup|setid", -5, At(2)),
    family("xinfo"), read("xinfo|consumers", 4, At(2)), read("xinfo|groups", 3, At(2)),
    read("xinfo|stream", -3, At(2)),
    // Arrays
    read("arcount", 2, KEY), write("ardel", -3, KEY), write("ardelrange", -4, KEY), read("arget", 3, KEY),
    read("argetrange", 4, KEY), read("argrep", -6, KEY), read("arinfo", -2, KEY), write("arinsert", -3, KEY),
    read("arlastitems", -3, KEY), read("arlen", 2, KEY), read("armget", -3, KEY), write("armset", -4, KEY),
    read("arnext", 2, KEY), read("arop", -5, KEY), write("arring", -4, KEY), read("arscan", -4, KEY),
    write("arseek", 3, KEY), write("arset", -4, KEY),
    // Vector sets
    write("vadd", -5, KEY), read("vcard", 2, KEY), read("vdim", 2, KEY), read("vemb", -3, KEY),
    read("vgetattr", 3, KEY), read("vinfo", 2, KEY), read("vismember", 3, KEY), read("vlinks", -3, KEY),
    read("vrandmember", -2, KEY), read("vrange", -4, KEY), write("vrem", 3, KEY), write("vsetattr", 4, KEY),
    read("vsim", -4, KEY),
    // Scripts and functions
    write("eval", -3, Script), read("eval_ro", -3, Script), write("evalsha", -3, Script),
    read("evalsha_ro", -3, Script), write("fcall", -3, Script), read("fcall_ro", -3, Script),
    family("script"), span("script|exists", -3, Read, Span::ScriptExists),
    span("script|flush", -2, Read, Span::Same), span("script|kill", 2, Read, Span::Kill),
    span("script|load", 3, Read, Span::Same),
    family("function"), span("function|delete", 3, Write, Span::Same), read("function|dump", 2, Keys::None),
    span("function|flush", -2, Write, Span::Flush), span("function|kill", 2, Read, Span::Kill),
    read("function|list", -2, Keys::None), span("function|load", -3, Write, Span::Same),
    span("function|restore", -3, Write, Span::Same),
    read("function|stats", 2, Keys::None),
    // Pub/sub
    other("publish", 3, Read, Kind::Publish), other("spublish", 3, Read, Kind::PublishToShard),
    subscribe("subscribe", Channel), subscribe("psubscribe", Pattern), subscribe("ssubscribe", ShardChannel),
    unsubscribe("unsubscribe", Channel), unsubscribe("punsubscribe", Pattern),
    unsubscribe("sunsubscribe", ShardChannel),
    family("pubsub"), span("pubsub|channels", -2, Read, Span::Channels), read("pubsub|numpat", 2, Keys::None),
    read("pubsub|numsub", -2, Keys::None), read("pubsub|shardchannels", -2, Keys::None),
    read("pubsub|shardnumsub", -2, Keys::None),
    // The pool
    read("command", -1, Keys::None), span("dbsize", 1, Read, Span::Size),
    span("flushall", -1, Write, Span::FlushAll), span("flushdb", -1, Write, Span::Flush),
    span("keys", 2, Read, Span::Keys), read("lolwut", -1, Keys::None), span("scan", -2, Read, Span::Scan),
    read("time", 1, Keys::None), span("randomkey", 1, Read, Span::RandomKey),
    span("swapdb", 3, Write, Span::SwapDatabases), span("info", -1, Read, Span::Info),
    span("lastsave", 1, Read, Span::LastSave), span("role", 1, Read, Span::Role),
    span("memory|stats", 2, Read, Span::MemoryStats), read("memory|doctor", 2, Keys::None),
    family("config"), span("config|get", -3, Read, Span::Settings),
    family("module"), read("module|list", 2, Keys::None),
    other("wait", 3, Read, Kind::Wait), other("waitaof", 4, Read, Kind::Wait),
    family("slowlog"), local("slowlog|get", -2, Local::SlowLog(slow_log::Subcommand::Get)),
    local("slowlog|len", 2, Local::SlowLog(slow_log::Subcommand::Len)),
    local("slowlog|reset", 2, Local::SlowLog(slow_log::Subcommand::Reset)),
    // The connection
    local("auth", -2, Local::Auth), local("discard", 1, Local::Discard), local("echo", 2, Local::Echo),
    local("exec", 1, Local::Exec), local("hello", -1, Local::Hello), local("watch", -2, Local::Watch),
    local("multi", 1, Local::Multi), local("ping", -1, Local::Ping), local("quit", -1, Local::Quit),
    local("reset", 1, Local::Reset), local("select", 2, Local::Select), local("unwatch", 1, Local::Unwatch),
    family("acl"), local("acl|whoami", 2, Local::WhoAmI),
    family("client"), client("client|getname", 2, Subcommand::GetName), client("client|id", 2, Subcommand::Id),
    client("client|getredir", 2, Subcommand::GetRedirect), client("client|info", 2, Subcommand::Info),
    client("client|kill", -3, Subcommand::Kill), client("client|list", -2, Subcommand::List),
    client("client|reply", 3, Subcommand::Reply), client("client|setinfo", 4, Subcommand::SetInfo),
    client("client|setname", 3, Subcommand::SetName), client("client|unblock", -3, Subcommand::Unblock),
];

/// Home answers `HELP` for every command that has subcommands, refused or not.
pub(super) const HELP: Spec = read("help", 2, Keys::None);

pub(super) const ADMINISTRATION: &str = "it administers one server; connect to that node";

/// Commands that Redis has and the proxy refuses, after the reason and the cure. Where a command has
/// subcommands, that stands for those that are not named elsewhere.
#[rustfmt::skip]
pub(super) const REFUSED: &[(&str, &str)] = &[
    ("This instance has cluster support disabled; use a client in standalone mode",
     "asking cluster clusterscan readonly readwrite restore-asking trimslots"),
    ("it is for replication; connect to a node", "failover psync replconf replicaof slaveof sync"),
    ("it would change one node alone; set it on each node", "config|set"),
    ("it moves keys without the proxy knowing; use `ringway reshard`, or DUMP and RESTORE", "migrate"),
    ("the proxy sends no invalidations; turn client-side caching off",
     "client|caching client|tracking client|trackinginfo"),
    (ADMINISTRATION,
     "acl bgrewriteaof bgsave client|no-evict client|no-touch client|pause client|unpause commandlog config \
      debug hotkeys latency memory|malloc-stats memory|purge module monitor pfdebug pfselftest save \
      script|debug shutdown"),
    ("Redis 7.0 replaced it; use LCS there, or connect to a node", "stralgo"),
];
impl<'a> Spec<'a> {
    pub(super) fn takes(&self, words: usize) -> bool {
        let least = usize::from(self.arity.unsigned_abs());
        words == least || (words > least && self.arity < 0)
    }

    /// Where its keys are when it goes whole to one node, as inside a transaction.
    pub(super) fn keys(&self) -> Keys<'a> {
        match self.kind {
            Kind::Whole(keys) | Kind::ToDatabase(keys) | Kind::Block(keys, _) => keys,
            Kind::KeyScan => KEY,
            Kind::Split(split) => From(1, split.step()),
            Kind::Local(Local::Watch) => ALL,
            _ => Keys::None,
        }
    }
}

type Row = Spec<'static>;

const fn other(name: &'static str, arity: i8, effect: Effect, kind: Kind<'static>) -> Row {
    Spec { name, arity, effect, kind }
}

const fn read(name: &'static str, arity: i8, keys: Keys<'static>) -> Row {
    other(name, arity, Read, Kind::Whole(keys))
}

const fn write(name: &'static str, arity: i8, keys: Keys<'static>) -> Row {
    other(name, arity, Write, Kind::Whole(keys))
}

const fn block(name: &'static str, arity: i8, keys: Keys<'static>, timeout: Timeout) -> Row {
    other(name, arity, Write, Kind::Block(keys, timeout))
}

const fn split(name: &'static str, arity: i8, effect: Effect, split: Split) -> Row {
    other(name, arity, effect, Kind::Split(split))
}

const fn span(name: &'static str, arity: i8, effect: Effect, span: Span) -> Row {
    other(name, arity, effect, Kind::Span(span))
}

const fn subscribe(name: &'static str, topic: Topic) -> Row {
    other(name, -2, Read, Kind::Subscribe(topic, true))
}

const fn unsubscribe(name: &'static str, topic: Topic) -> Row {
    other(name, -1, Read, Kind::Subscribe(topic, false))
}

const fn local(name: &'static str, arity: i8, local: Local) -> Row {
    other(name, arity, Read, Kind::Local(local))
}

const fn client(name: &'static str, arity: i8, subcommand: Subcommand) -> Row {
    local(name, arity, Local::Client(subcommand))
}

const fn family(name: &'static str) -> Row {
    other(name, -2, Read, Kind::Subcommands)
}
