//! Whatever one client sends, a second on the same connection to the node gets exactly its own replies.

use std::io::{Read, Write};
use std::net::Shutdown;

use fastrand::Rng;
use ringway_testkit::{Memcached, Redis, pool};

use crate::support::*;

const MEMCACHED_LINES: &str = "set K N N 2;add K N N 2;append K N N 2;cas K N N 2 N;set K N N 2 noreply;\
get K;gets K K;gat N K;gats N K K;delete K;delete K 0;delete K noreply;incr K N;decr K N noreply;touch K N;\
ms K 2;ms K 2 F;ms K 2 F F F;mg K;mg K F F F;md K;md K F F;ma K;ma K F F;me K;me K F;verbosity N;stats K";
const KEYS: [&str; 9] = ["k", "k2", "noreply", "noreply2", "2", "aw==", "END", "k\r", "\tk\u{7f}"];
const NUMBERS: [&str; 12] =
    ["0", "0", "1", "2", "+2", "02", "-0", "-1", "2\t", "2147483648", "18446744073709551615", "x"];
const ODD_WORDS: [&str; 8] = ["", "", "noreply", "\r", "\t", "0", "q", "\0"];

fn memcached_request(rng: &mut Rng) -> String {
    let template = rng.choice(MEMCACHED_LINES.split(';').collect::<Vec<_>>()).unwrap();
    let mut words = Vec::new();
    for word in template.split(' ') {
        words.extend((rng.u8(..25) == 0).then(|| rng.choice(ODD_WORDS).unwrap().to_owned()));
        words.push(match word {
            "K" if rng.u8(..30) == 0 => "k".repeat(rng.usize(249..253)),
            "K" => rng.choice(KEYS).unwrap().to_owned(),
            "N" => rng.choice(NUMBERS).unwrap().to_owned(),
            "2" if rng.u8(..4) == 0 => rng.choice(["+2", "02", "-2", "2\r"]).unwrap().to_owned(),
            "F" => {
                let letter = rng
                    .choice("bcfhklqstuvxINRTDJFCEMOLPnZ\u{e9}".chars().collect::<Vec<_>>())
                    .unwrap();
                let values = [
                    "",
                    "",
                    "A",
                    "noreply",
                    &"o".repeat(31),
                    &"o".repeat(32),
                    rng.choice(NUMBERS).unwrap(),
                ];
                format!(
                    "{letter}{}",
                    if letter.is_uppercase() { rng.choice(values).unwrap() } else { "" }
                )
            }
            _ => word.to_owned(),
        });
    }
    words.extend((rng.u8(..10) == 0).then(|| rng.choice(ODD_WORDS).unwrap().to_owned()));
    // A server that takes the value for a command answers once too often.
    let value = if template.contains(" 2") { "mn\r\n" } else { "" };
    format!("{}{}{value}", words.join(" "), rng.choice(["\r\n", "\r\n", "\n"]).unwrap())
}

const REDIS_LINES: &str = "SET k v;GET k;MGET k k2;MULTI;EXEC;DISCARD;RESET;HELLO 3;HELLO 2;SELECT 1;\
CLIENT REPLY OFF;CLIENT REPLY SKIP;CLIENT TRACKING ON;SUBSCRIBE c;MONITOR;SCRIPT DEBUG YES;BLPOP k 0;WATCH k;\
XREAD BLOCK 0 STREAMS s $;XREAD COUNT 1 BLOCK\0 0 STREAMS s $;XREADGROUP GROUP g c NOACK BLOCK 0 STREAMS s >;\
XGROUP CREATE s g $ MKSTREAM;EVAL redis.setresp(3)return{map={a=1}} 0;EVAL return{err='a\\r\\n+OK'} 0;\
EVAL return{ok='a\\r\\n+OK'} 1 k;COMMAND COUNT;COMMAND GETKEYS GET k;SCAN 0 MATCH k;LOLWUT;OBJECT HELP;\
POST /;SYNC;PSYNC ? -1;REPLCONF ACK 0;TIME\0;GET\0x k;FUNCTION LIST;SCRIPT KILL;PING";

fn redis_request(rng: &mut Rng) -> String {
    let line = rng.choice(REDIS_LINES.split(';').collect::<Vec<_>>()).unwrap();
    let request = if rng.u8(..4) == 0 { format!("{line}\r\n") } else { encoded(line) };
    if rng.u8(..12) > 0 {
        return request;
    }
    let at = rng.usize(..request.len());
    let odd =
        rng.choice(["", "\r", "\n", "+", "-", "0", " ", "*", "$", "\"", "\0", "*0\r\n"]).unwrap();
    format!("{}{odd}{}", &request[..at], &request[at + rng.usize(..2)..])
}

/// Sends seeded batches, each from a new client. After each, `check` must find its own replies.
fn assert_isolated(proxy: &Proxy, request: fn(&mut Rng) -> String, mut check: impl FnMut(&str)) {
    let mut rng = Rng::with_seed(std::env::var("RINGWAY_SEED").map_or(1, |it| it.parse().unwrap()));
    for _ in 0..std::env::var("RINGWAY_ROUNDS").map_or(1500, |it| it.parse().unwrap()) {
        let batch: String = (0..8).map(|_| request(&mut rng)).collect();
        let mut stream = proxy.connect().0.into_inner();
        stream.write_all(batch.as_bytes()).unwrap();
        stream.shutdown(Shutdown::Write).unwrap();
        check(&batch);
        stream.read_to_end(&mut Vec::new()).unwrap();
        check(&batch);
    }
    // A reply too many, or too few, ends the connection.
    for count in ["errors", "timeouts"] {
        assert_eq!(
            proxy.metric(&format!("ringway_node_{count}_total{{node=\"a\",pool=\"default\"}}")),
            0
        );
    }
}

#[test]
fn on_memcached() {
    let server = Memcached::start();
    let proxy = Proxy::start(pool("memcached", [server.address()]), "--threads 1 --timeout 20");
    let mut other = proxy.connect();
    other.lines("set own 0 0 4\nmine");
    assert_isolated(&proxy, memcached_request, |batch| {
        assert_eq!(other.lines("get own"), "VALUE own 0 4|mine|END", "after {batch:?}");
    });
}

#[test]
fn on_redis() {
    let server = Redis::start();
    let proxy = Proxy::start(pool("redis", [server.address()]), "--threads 1 --timeout 20");
    let mut others = [proxy.connect(), proxy.connect()];
    others[1].ask("HELLO 3\nSET own mine");
    assert_isolated(&proxy, redis_request, |batch| {
        others
            .iter_mut()
            .for_each(|it| assert_eq!(it.ask("GET own"), "$4 mine", "after {batch:?}"));
    });
}
