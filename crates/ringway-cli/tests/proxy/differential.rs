//! Seeded requests get the same bytes back from a pool as from one plain server.

use fastrand::Rng;
use ringway_testkit::{Memcached, Redis};

use crate::scenarios::{Player, SERVER_ARGUMENTS};
use crate::support::*;

/// `K` is any key, `T` a key of the line's tag, `V` a value and `N` a small number.
const REDIS: &str = "SET K V,GET K,GETDEL K,APPEND K V,INCRBY K N,SETRANGE K N V,GETRANGE K N N,SET K V NX GET,\
MGET K K K K,MSET K V K V K V,DEL K K K,UNLINK K K,EXISTS K K K K,TOUCH K K K,TYPE K,PERSIST K,DBSIZE,\
EXPIREAT K 4000000000,EXPIRETIME K,LPUSH K V V,RPOP K N,LRANGE K 0 -1,LMOVE T T LEFT RIGHT,LMPOP 2 T T LEFT,\
HSET K N V,HGETALL K,HDEL K N,SADD K N N,SMEMBERS K,SINTERCARD 2 T T,SMOVE T T N,SORT T DESC ALPHA,\
ZADD K N V,ZRANGE K 0 -1 WITHSCORES,ZSCORE K V,ZUNIONSTORE T 2 T T,ZPOPMIN K,RENAME T T,COPY T T REPLACE,\
MSETNX T V T V,XADD K N-* f V,XRANGE K - +,XREAD COUNT N STREAMS T T 0 0,EVAL return{KEYS,ARGV}-- 2 T T V,\
ZUNION N T T,GET,GET K K,PING,ECHO V,EXEC,MULTI;INCR T;MGET T T;LPUSH T V;EXEC,MULTI;SET T V;GET;EXEC,\
MULTI;SET T V;DISCARD,MULTI;MSET T V T;EXEC";

/// The proxy refuses these itself, as Redis 7 does. Redis 6.2 and Valkey 9 each differ on one.
const ODD_PAIRS: &str = ",MSET K V K";
const NESTED: &str = ",MULTI;MULTI;DEL T T;EXEC";

/// One client goes back and forth between shared connections, its own, and databases.
const SWITCHING: &str = ",SELECT N,SELECT N,MOVE K N,COPY T T DB N,MULTI;SELECT N;APPEND T V;MOVE T N;EXEC,\
RPUSH T V;BLPOP T T T 0.002,BLMOVE T T LEFT RIGHT 0.002,ZADD T N V;BZPOPMAX T T 0.002,XREAD BLOCK 1 STREAMS T T 0 $,\
MULTI;BRPOP T 0;EXEC,WAIT 0 0,PUBLISH K V,MULTI;INCR T;PUBLISH K V;EXEC,UNWATCH,WATCH T T;SET K V;MULTI;INCR T;EXEC,\
WATCH T;APPEND T V;MULTI;GET T;EXEC,WATCH T;MULTI;DISCARD,WATCH T;GET K;UNWATCH,MULTI;SET K V;GET K;DEL K K;EXEC";

/// `D` is a length, and then that much data on the next line. No number ever loses a digit, since
/// memcached pads it or not depending on who else is reading it.
const MEMCACHED: &str = "set K N 0 D,set K N 0 D noreply,add K N 0 D,replace K N 0 D,append K 0 0 D,prepend K 0 0 D noreply,\
get K,get K K K K K,gat 0 K K K,delete K,delete K noreply,incr K N,decr K 0 noreply,touch K 0,touch K 0 noreply,\
cas K 0 0 D 0,mg K v f s k,mg K v q k ON,mg K,ms K D FN,ms K D q ME,md K,md K q,ma K v,ma K q N0 J5,mg K v v,nosuch K,incr K x";

fn request(templates: &str, rng: &mut Rng) -> String {
    let templates = templates.replace("KEYS,ARGV", "KEYS;;ARGV");
    let template = rng.choice(templates.split(',').collect::<Vec<_>>()).unwrap().replace(";;", ",");
    let (tag, mut data) = (rng.u8(..4), String::new());
    let mut fill = |word: &str| match word {
        "K" if rng.bool() => format!("k{}", rng.u8(..12)),
        "K" => format!("{{{}}}{}", rng.u8(..4), rng.u8(..3)),
        "T" => format!("{{{tag}}}{}", rng.u8(..3)),
        "V" => rng.choice(["1", "22", "abc", "é", &"x".repeat(5000)]).unwrap().to_owned(),
        "N" | "N-*" | "ON" | "FN" => word.replace('N', &rng.u8(..5).to_string()),
        "D" => {
            data =
                format!("\n{}", rng.choice(["", "7", "END", "get k1", &"y".repeat(5000)]).unwrap());
            (data.len() - 1).to_string()
        }
        _ => word.to_owned(),
    };
    let lines = template
        .split(';')
        .map(|line| line.split(' ').map(&mut fill).collect::<Vec<_>>().join(" "));
    lines.collect::<Vec<_>>().join("\n") + &data
}

fn batch(templates: &str, rng: &mut Rng) -> String {
    (0..rng.usize(1..100)).map(|_| request(templates, rng)).collect::<Vec<_>>().join("\n")
}

#[test]
fn a_redis_pool_answers_as_one_server_does() {
    // Small hashes are listed in a fixed order, whatever their values.
    let start = |()| Redis::with(&["--hash-max-ziplist-value", "10000"]);
    let (servers, plain) = ([(); 3].map(start), start(()));
    let proxy = Proxy::start(redis_pool(&servers), "--flush allow --timeout 60");
    assert_eq!(
        proxy.connect().ask("MSET a 1 b\nMULTI\nMULTI\nDEL a\nEXEC"),
        "-ERR wrong number of arguments for 'mset' command \
         +OK -ERR MULTI calls can not be nested +QUEUED *1 :0"
    );
    let odd_pairs = if plain.version() >= (7, 0, 0) { ODD_PAIRS } else { "" };
    let templates = [REDIS, odd_pairs, if plain.is_valkey() { "" } else { NESTED }].concat();
    for seed in 0..6 {
        let (mut rng, mut clients) =
            (Rng::with_seed(seed), [proxy.connect(), Wire::to(plain.port)]);
        clients
            .iter_mut()
            .for_each(|client| drop(client.ask(&format!("HELLO {}\nFLUSHDB", 2 + seed % 2))));
        for _ in 0..40 {
            compare(&mut clients, &batch(&templates, &mut rng), seed);
        }
    }
}

/// Only the pool gets a pipeline. Valkey 9.1 can stall in a long one, after a wait in it times out.
fn compare([proxy, plain]: &mut [Wire; 2], batch: &str, seed: u64) {
    for (command, ours) in batch.lines().zip(proxy.pipeline(batch)) {
        assert_eq!(ours, plain.ask(command), "seed {seed}: {command}");
    }
}

/// Returns a pool's servers, its proxy and a plain server.
fn with_databases(nodes: usize) -> (Vec<Redis>, Proxy, Redis) {
    let start =
        || Redis::with(&[SERVER_ARGUMENTS, &["--hash-max-ziplist-value", "10000"]].concat());
    let servers: Vec<_> = (0..nodes).map(|_| start()).collect();
    let topology = redis_pool(&servers).option("databases", 16).option("split_transactions", true);
    (servers, Proxy::start(topology, "--flush allow --timeout 60"), start())
}

#[test]
fn a_pipeline_that_blocks_watches_and_selects_is_answered_as_by_one_server() {
    for nodes in [1, 3] {
        let (_servers, proxy, plain) = with_databases(nodes);
        for seed in 0..4 {
            let mut rng = Rng::with_seed(seed);
            let mut clients =
                [proxy.port, plain.port].map(|it| Wire::speaking(2 + seed as u8 % 2, it));
            compare(&mut clients, "FLUSHALL", seed);
            for _ in 0..15 {
                compare(&mut clients, &batch(&[REDIS, SWITCHING].concat(), &mut rng), seed);
            }
        }
    }
}

fn play_scenarios(nodes: usize, conditions: &[&str]) {
    let (servers, proxy, plain) = with_databases(nodes);
    let ports: Vec<_> = servers.iter().map(|server| server.port).collect();
    Player::new(proxy.port, &ports, proxy.placement.clone(), &plain, conditions).finish();
}

#[test]
fn clients_that_block_watch_and_subscribe_cannot_tell_one_node_from_a_plain_server() {
    play_scenarios(1, &["one node", "no move"]);
}

#[test]
fn clients_that_block_watch_and_subscribe_cannot_tell_three_nodes_from_a_plain_server() {
    play_scenarios(3, &["no move"]);
}

#[test]
fn a_memcached_pool_answers_as_one_server_does() {
    let ((_servers, proxy), plain) = (with_memcached(""), Memcached::start());
    let (mut rng, mut clients) = (Rng::with_seed(1), [proxy.connect(), Wire::to(plain.port)]);
    for _ in 0..200 {
        let batch = batch(MEMCACHED, &mut rng);
        let [ours, theirs] = clients.each_mut().map(|client| client.lines(&batch));
        assert_eq!(ours, theirs, "{batch}");
    }
}
