//! Every command that writes to a key of each type. `K` is the key, `O` another on its node, `M` a
//! member, `N` a small number, `L` a large one, `I` an entry's id, `NEW` the next id, `G` a group, `C`
//! a consumer and `T` a time. `;` parts the commands of a transaction.

/// They say what they change, so the copy catches up.
pub fn by_member(kind: &str) -> &'static [&'static str] {
    match kind {
        "string" => &[
            "APPEND K M",
            "SETRANGE K L M",
            "SETBIT K L 1",
            "BITFIELD K SET u8 #L N INCRBY i5 L 1",
            "APPEND K M;SETBIT K L 0",
        ],
        "list" => &["RPUSH K M M", "RPUSHX K M", "RPUSH K M;LLEN K"],
        "hash" => &[
            "HSET K M N M N",
            "HMSET K M N",
            "HSETNX K M N",
            "HDEL K M M",
            "HINCRBY K M N",
            "HINCRBYFLOAT K M 0.5",
            "HEXPIRE K T FIELDS 2 M M",
            "HPEXPIRE K T000 FIELDS 1 M",
            "HEXPIREAT K 4000000000 FIELDS 1 M",
            "HPEXPIREAT K 1 FIELDS 1 M",
            "HPERSIST K FIELDS 1 M",
            "HGETDEL K FIELDS 1 M",
            "HGETEX K EX T FIELDS 1 M",
            "HSETEX K EX T FIELDS 2 M N M N",
            "HSETEX K FIELDS 1 M N KEEPTTL",
            "HDEL K M;HSET K M N",
        ],
        "set" => &["SADD K M M", "SREM K M", "SPOP K", "SPOP K 2", "SMOVE K O M", "SMOVE O K M"],
        "zset" => &[
            "ZADD K N.1 M L M",
            "ZADD K XX GT CH L M",
            "ZADD K INCR 0.3 M",
            "ZINCRBY K 1e-9 M",
            "ZREM K M M",
            "ZPOPMIN K",
            "ZPOPMAX K 2",
            "ZMPOP 1 K MIN COUNT 2",
            "BZPOPMIN K 1",
            "BZPOPMAX K 1",
            "BZMPOP 1 1 K MAX",
            "GEOADD K N N M",
            "ZPOPMIN K;ZADD K N M",
        ],
        _ => &[
            "XADD K NEW f M",
            "XADD K NOMKSTREAM NEW f M g N",
            "XADD K MINID N NEW f M",
            "XTRIM K MINID N",
            "XDEL K I",
            "XREADGROUP GROUP G C COUNT 3 STREAMS K >",
            "XREADGROUP GROUP G C COUNT 1 BLOCK 1 NOACK STREAMS K >",
            "XREADGROUP GROUP G C COUNT 2 STREAMS K 0",
            "XACK K G I I",
            "XCLAIM K G C 0 I",
            "XAUTOCLAIM K G C 0 I COUNT 2",
            "XGROUP CREATE K g2 I",
            "XGROUP SETID K g2 I",
            "XGROUP DESTROY K g2",
            "XGROUP CREATECONSUMER K G C",
            "XGROUP DELCONSUMER K g1 C",
            "XDELEX K DELREF IDS 1 I",
            "XACKDEL K G IDS 1 I",
        ],
    }
}

pub const EXPIRIES: &[&str] = &[
    "EXPIRE K T",
    "PEXPIRE K T000",
    "EXPIREAT K 4000000000",
    "PEXPIREAT K 4100000000000",
    "PERSIST K",
];

/// The whole key must be copied again.
pub fn spoiling(kind: &str) -> &'static [&'static str] {
    match kind {
        "string" => &["GETEX K EX T", "BITOP NOT K K", "RENAME K O;RENAME O K", "COPY K O;DEL O"],
        "list" => &[
            "LPUSH K M",
            "LPUSHX K M",
            "LPOP K",
            "RPOP K 2",
            "LSET K N M",
            "LINSERT K BEFORE M M",
            "LREM K 1 M",
            "LTRIM K 1 -2",
            "LMOVE K K LEFT RIGHT",
            "RPOPLPUSH K O",
            "LMPOP 1 K LEFT",
            "BLPOP K 1",
            "BRPOP K 1",
            "BLMOVE K K RIGHT LEFT 1",
            "BRPOPLPUSH K O 1",
            "BLMPOP 1 1 K RIGHT",
        ],
        "hash" => &[
            "EVAL redis.call('HSET',KEYS[1],ARGV[1],1) 1 K M",
            "HSET K M N;EVAL redis.call('HDEL',KEYS[1],ARGV[1]) 1 K M",
        ],
        "set" => &["SUNIONSTORE K K O", "SDIFFSTORE K K O", "SINTERSTORE K K K"],
        "zset" => &[
            "ZREMRANGEBYRANK K N N",
            "ZREMRANGEBYSCORE K N N",
            "ZUNIONSTORE K 1 K WEIGHTS -1",
            "ZINTERSTORE K 1 K",
            "ZDIFFSTORE K 1 K",
            "ZRANGESTORE K K 1 -1",
        ],
        _ => &["XSETID K NEW"],
    }
}
