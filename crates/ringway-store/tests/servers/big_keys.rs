//! Keys that go in pieces, with writers stopped.

use std::num::NonZeroU64;
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringway::Topology;
use ringway_store::{ErrorKind, Migration, OnConflict, Options, Step};
use ringway_testkit::{Redis, TYPES, build_key, describe_key};

use crate::support::*;

/// Of elements, for a key of just over 8 MiB.
pub const BIG: usize = 9500;

/// Each is named after its type.
pub fn build_all(server: &Redis, count: usize) {
    TYPES.iter().for_each(|kind| build_key(&mut server.connect(), kind, kind, count));
}

pub fn describe_all(server: &Redis) -> Vec<Vec<String>> {
    TYPES.iter().map(|key| describe_key(&mut server.connect(), key)).collect()
}

pub fn calls(server: &Redis, command: &str) -> u64 {
    let stats: redis::InfoDict = server.ask("INFO commandstats");
    let line = stats.get::<String>(&format!("cmdstat_{command}"));
    line.map_or(0, |it| it.split(['=', ',']).nth(1).unwrap().parse().unwrap())
}

fn pair_with(kind: &str) -> ([Redis; 2], [Topology; 2]) {
    let (servers, topologies) = redis_pair(0);
    build_key(&mut servers[0].connect(), "big", kind, BIG);
    (servers, topologies)
}

/// Options that run `action` once, when the first pieces have been copied.
fn amid_pieces(action: impl FnOnce() + Send + 'static) -> Options {
    let action = Mutex::new(Some(action));
    Options::default().counting(move |_, count| {
        let due = action.lock().unwrap().take_if(|_| count.bytes > 1 << 20);
        due.into_iter().for_each(|action| action());
    })
}

#[test]
fn every_type_arrives_whole_with_no_dump_and_leaves_no_other_key() {
    let ([from, to], [old, new]) = redis_pair(0);
    build_all(&from, BIG);
    from.ask::<()>("PEXPIREAT list 4000000000123");
    if from.has("HEXPIRE") {
        from.ask::<()>("HEXPIRE hash 500000 FIELDS 2 m1 m77");
    }
    let before = describe_all(&from);
    let migration = Migration::prepare(&old, &new, &Options::default()).unwrap();
    assert_eq!(migration.big_keys().len(), TYPES.len());
    from.ask::<()>("CONFIG RESETSTAT");
    assert_eq!(migration.run().unwrap(), 6);
    assert_eq!((describe_all(&to), calls(&from, "dump")), (before, 0));
    assert_eq!([&from, &to].map(|it| it.ask::<u64>("DBSIZE")), [0, 6]);
    if to.has("PEXPIRETIME") {
        assert_eq!(to.ask::<u64>("PEXPIRETIME list"), 4_000_000_000_123);
    }
    let idle: Vec<(String, String, u64, u64)> = to.ask("XPENDING stream g1 - + 1");
    assert!(idle[0].2 > 250, "a pending entry has become fresh: {idle:?}");
}

#[test]
fn a_collection_whose_dump_is_over_the_destinations_limit_goes_in_pieces() {
    let (from, to) = (Redis::start(), Redis::with(&["--proto-max-bulk-len", "1mb"]));
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    from.ask::<()>("CONFIG SET rdbcompression no");
    TYPES[1..].iter().for_each(|kind| build_key(&mut from.connect(), kind, kind, 2000));
    let before = describe_all(&from);
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 5);
    assert_eq!(describe_all(&to), before);

    // No command could build these.
    from.ask::<()>("SETRANGE long 9000000 x");
    let refusal = Migration::prepare(&old, &new, &Options::default());
    assert_fails(refusal, &["\"long\"", "proto-max-bulk-len"]);
    eval(&from, "redis.call('DEL', 'long') redis.call('RPUSH', 'wide', 'x', string.rep('x', 2e6))");
    let refusal = assert_fails(migrate(&old, &new, &Options::default()), &["proto-max-bulk-len"]);
    assert_eq!((refusal.key(), from.ask::<u64>("LLEN wide")), (Some(&b"wide"[..]), 2));
    migrate(&old, &new, &Options::default().cache(true)).unwrap();
    assert_eq!([&from, &to].map(|it| it.ask::<u64>("DBSIZE")), [0, 5]);
}

#[test]
fn an_equal_copy_is_no_conflict_and_one_that_differs_by_an_element_is() {
    for (kind, change) in [
        ("string", "SETRANGE big 9000000 !"),
        ("list", "LSET big 9000 x"),
        ("hash", "HSET big m7 x"),
        ("set", "SADD big x"),
        ("zset", "ZINCRBY big 1 m7"),
        ("stream", "XACK big g0 20-1"),
    ] {
        let ([from, to], [old, new]) = pair_with(kind);
        let (copying, before) =
            (Options::default().copy_only(true), describe_key(&mut from.connect(), "big"));
        migrate(&old, &new, &copying).unwrap();
        migrate(&old, &new, &copying).unwrap();
        assert_eq!(calls(&to, "rename"), 1, "{kind}");
        to.ask::<()>(change);
        let conflict = assert_fails(migrate(&old, &new, &copying), &["different value"]);
        assert_eq!(conflict.kind(), ErrorKind::Conflict);
        let changed = describe_key(&mut to.connect(), "big");
        migrate(&old, &new, &copying.on_conflict(OnConflict::KeepDestination)).unwrap();
        assert_eq!(describe_key(&mut to.connect(), "big"), changed);
        migrate(&old, &new, &Options::default().on_conflict(OnConflict::KeepSource)).unwrap();
        assert_eq!(describe_key(&mut to.connect(), "big"), before);
    }
}

#[test]
fn a_write_after_the_copy_keeps_the_source() {
    for (kind, write) in
        [("hash", "HSET big m7 x"), ("string", "SETRANGE big 5 !"), ("set", "EXPIRE big 9999")]
    {
        let ([from, _to], [old, new]) = pair_with(kind);
        let options = command_at(Step::Cleaning, 0, &from, write).ignore_writers(true);
        assert_fails(migrate(&old, &new, &options), &["took a write to \"big\""]);
        assert_eq!(from.ask::<u64>("EXISTS big"), 1);
    }
}

#[test]
fn pieces_that_go_missing_never_make_a_short_copy() {
    for kind in TYPES {
        let ([from, to], [old, new]) = pair_with(kind);
        let (before, mut destination) = (describe_key(&mut from.connect(), "big"), to.connect());
        let evict = move || {
            let deleted = redis::cmd("UNLINK").arg("__ringway__:transfer").query(&mut destination);
            assert_eq!(deleted, Ok(1));
        };
        migrate(&old, &new, &amid_pieces(evict)).unwrap();
        assert_eq!(describe_key(&mut to.connect(), "big"), before);
    }
}

#[test]
fn a_run_that_is_cut_short_leaves_no_piece_once_it_is_finished_or_reversed() {
    for reverses in [false, true] {
        let ([from, to], [old, new]) = pair_with("hash");
        let (before, mut destination) = (describe_key(&mut from.connect(), "big"), to.connect());
        let kill = move || {
            redis::cmd("CLIENT").arg(("KILL", "TYPE", "normal")).exec(&mut destination).unwrap()
        };
        assert_fails(migrate(&old, &new, &amid_pieces(kill)), &["No source key was deleted"]);
        assert_eq!(to.ask::<u64>("EXISTS big __ringway__:transfer"), 1);
        let ([a, b], [holder, other]) =
            if reverses { ([&new, &old], [&from, &to]) } else { ([&old, &new], [&to, &from]) };
        migrate(a, b, &Options::default()).unwrap();
        assert_eq!([holder, other].map(|it| it.ask::<u64>("DBSIZE")), [1, 0]);
        assert_eq!(describe_key(&mut holder.connect(), "big"), before);
    }
}

#[test]
fn a_key_that_expires_while_it_is_copied_does_not_arrive() {
    let ([from, to], [old, new]) = pair_with("list");
    let mut source = from.connect();
    let expire = move || {
        redis::cmd("PEXPIRE").arg(("big", 1)).exec(&mut source).unwrap();
        std::thread::sleep(Duration::from_millis(5));
    };
    migrate(&old, &new, &amid_pieces(expire).ignore_writers(true)).unwrap();
    assert_eq!([&from, &to].map(|it| it.ask::<u64>("DBSIZE")), [0, 0]);
}

#[test]
fn a_key_that_cannot_go_in_pieces_is_named_and_goes_whole_if_allowed() {
    for (denied_at, command) in [(0, "hlen"), (0, "hscan"), (1, "hset")] {
        let (servers, [old, new]) = pair_with("hash");
        let before = describe_key(&mut servers[0].connect(), "big");
        servers[denied_at].ask::<()>(&format!("ACL SETUSER default -{command}"));
        assert_fails(migrate(&old, &new, &Options::default()), &["\"big\"", "`allow_big_keys`"]);
        assert_eq!(migrate(&old, &new, &Options::default().allow_big_keys(true)).unwrap(), 1);
        assert_eq!(describe_key(&mut servers[1].connect(), "big"), before);
    }
}

#[test]
fn it_needs_room_for_a_big_key_only_once() {
    let ([from, to], [old, new]) = pair_with("list");
    let [source_limit, limit] = [
        info::<u64>(&from, "used_memory") + (3 << 20),
        info::<u64>(&to, "used_memory") + (16 << 20),
    ];
    from.ask::<()>("CONFIG SET maxmemory-policy allkeys-lru");
    from.ask::<()>(&format!("CONFIG SET maxmemory {source_limit}"));
    to.ask::<()>(&format!("CONFIG SET maxmemory {limit}"));
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 1);
}

#[test]
fn bytes_are_counted_and_never_get_ahead_of_their_rate() {
    let ([from, _to], [old, new]) = pair_with("string");
    eval(&from, "for i = 1, 500 do redis.call('SET', i, string.rep('x', 16000)) end");
    let (rate, counts) = (20_000_000, Arc::new(Mutex::new(Vec::new())));
    let noted = Arc::clone(&counts);
    let options =
        Options::default().byte_rate(NonZeroU64::new(rate)).counting(move |step, count| {
            noted.lock().unwrap().extend((step == Step::Copying).then(|| (Instant::now(), count)))
        });
    let migration = Migration::prepare(&old, &new, &options).unwrap();
    let bytes = migration.moving_bytes();
    migration.run().unwrap();
    let counts = counts.lock().unwrap();
    for (at, count) in counts.iter() {
        let allowed = ((*at - counts[0].0).as_secs_f64() + 0.15) * rate as f64;
        assert!(count.bytes as f64 <= allowed, "{count:?} is over {allowed}");
    }
    let last = counts.last().unwrap().1;
    assert_eq!((last.keys, last.bytes, last.total_bytes), (501, bytes, Some(bytes)));
}
