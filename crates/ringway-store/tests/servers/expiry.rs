//! A key expires when it would have, whatever the servers' clocks say and however they stall.

use std::process::Command;
use std::time::{Duration, Instant};

use ringway_store::{Options, Step};
use ringway_testkit::{Memcached, Process, Redis, Relay, eventually, free_port, tool};

use crate::support::*;

/// Bounds on when a key expires, in milliseconds after `start`.
fn expires(server: &Redis, query: &str, start: Instant) -> [i128; 2] {
    let (asked, ttl) = (start.elapsed(), server.ask::<redis::Value>(query));
    let ttl = match ttl {
        redis::Value::Array(mut ttls) => ttls.remove(0),
        ttl => ttl,
    };
    let ttl: i64 = redis::from_redis_value(ttl).unwrap();
    assert!(ttl > 0, "{query} gave {ttl}");
    [asked, start.elapsed()].map(|at| at.as_millis() as i128 + i128::from(ttl))
}

#[track_caller]
fn assert_within_50_ms(before: [i128; 2], after: [i128; 2]) {
    assert!(
        after[0] <= before[1] + 50 && before[0] <= after[1] + 50,
        "{before:?} became {after:?}"
    );
}

fn with_clock_off_by(seconds: i64) -> Redis {
    let port = free_port();
    let process = Process::start(port, |folder| {
        let (source, library) = (
            concat!(env!("CARGO_MANIFEST_DIR"), "/tests/servers/skewed_clock.c"),
            folder.join("skew.so"),
        );
        assert!(
            Command::new("cc")
                .args(["-shared", "-fPIC", source, "-o"])
                .arg(&library)
                .status()
                .unwrap()
                .success()
        );
        let mut command = tool("redis-server");
        command.args(["--bind", "127.0.0.1", "--port", &port.to_string(), "--save", ""]);
        command.env("LD_PRELOAD", library).env("SKEW_SECONDS", seconds.to_string());
        command
    });
    Redis { process, port }
}

#[test]
fn a_deadline_is_kept_however_far_none_is_added_and_what_expires_stays_gone() {
    for step in [Step::Copying, Step::Cleaning] {
        let ([from, to], [old, new]) = redis_pair(0);
        from.ask::<()>("MSET near 1 lasting 2 brief 3 far 4 farthest 5");
        for command in [
            "EXPIRE near 60",
            "PEXPIRE brief 1500",
            "PEXPIREAT far 9223372036854775000",
            "PEXPIREAT farthest 9223372036854775807",
        ] {
            from.ask::<()>(command);
        }
        let (start, queries) = (Instant::now(), ["PTTL near", "PTTL far", "PTTL farthest"]);
        let before = queries.map(|query| expires(&from, query, start));
        let linger = once_at(step, 0, || std::thread::sleep(Duration::from_millis(1600)));
        migrate(&old, &new, &linger).unwrap();
        queries
            .iter()
            .zip(before)
            .for_each(|(it, before)| assert_within_50_ms(before, expires(&to, it, start)));
        assert_eq!(
            [to.ask::<i64>("PTTL lasting"), to.ask("PTTL brief"), from.ask("DBSIZE")],
            [-1, -2, 0]
        );
    }
}

#[test]
fn a_stall_on_either_side_moves_no_deadline() {
    for trigger in [&b"DUMP\r\n$1\r\nk"[..], b"RESTORE\r\n$1\r\nk"] {
        let [from, to] = redis_servers();
        let relays = [&from, &to].map(|server| Relay::to(server.address()));
        let [old, new] = from_one_to_another("redis", relays[0].address(), relays[1].address());
        from.ask::<()>("SET k v EX 600");
        let start = Instant::now();
        let before = expires(&from, "PTTL k", start);
        relays.iter().for_each(|relay| relay.hold(trigger));
        std::thread::scope(|scope| {
            let running = scope.spawn(|| migrate(&old, &new, &Options::default()));
            eventually(|| relays.iter().any(Relay::is_holding));
            std::thread::sleep(Duration::from_millis(700));
            relays.iter().filter(|relay| relay.is_holding()).for_each(Relay::resume);
            running.join().unwrap().unwrap();
        });
        assert_within_50_ms(before, expires(&to, "PTTL k", start));
    }
}

#[test]
fn deadlines_are_carried_over_to_a_clock_that_is_ahead_or_behind() {
    for skew in [3600, -3600] {
        let (from, to) = (Redis::start(), with_clock_off_by(skew));
        let time = |server: &Redis| server.ask::<(i64, i64)>("TIME").0;
        assert!((time(&to) - time(&from) - skew).abs() < 100);
        let mut queries = vec!["PTTL k", "PTTL h"];
        for command in [
            "SET k v EX 600",
            "HSET h f v g w",
            "EXPIRE h 900",
            "SET far v",
            "PEXPIREAT far 9223372036854775807",
        ] {
            from.ask::<()>(command);
        }
        if from.has("HPEXPIRE") {
            from.ask::<()>("HEXPIRE h 300 FIELDS 2 f g");
            queries.push("HPTTL h FIELDS 1 f");
        }
        let start = Instant::now();
        let before: Vec<_> = queries.iter().map(|query| expires(&from, query, start)).collect();
        let [old, new] = from_one_to_another("redis", from.address(), to.address());
        assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 3);
        queries
            .iter()
            .zip(before)
            .for_each(|(it, before)| assert_within_50_ms(before, expires(&to, it, start)));
        assert!(to.ask::<i64>("PTTL far") > 1 << 62);
    }
}

#[test]
fn a_memcached_copy_expires_no_later_than_its_source_and_within_a_second_or_so() {
    let (from, to) = (Memcached::start(), Memcached::start());
    let relay = Relay::to(to.address());
    let [old, new] = from_one_to_another("memcached", from.address(), relay.address());
    from.ask("ms k 1 T8\nv");
    relay.hold(b"ms k ");
    std::thread::scope(|scope| {
        let running = scope.spawn(|| migrate(&old, &new, &Options::default().copy_only(true)));
        eventually(|| relay.is_holding());
        std::thread::sleep(Duration::from_millis(1500));
        relay.resume();
        running.join().unwrap().unwrap();
    });
    let has = |server: &Memcached| server.ask("mg k") == "HD\n";
    let ttl = |server: &Memcached| {
        server.ask("mg k t").trim().strip_prefix("HD t").map(|it| it.parse::<i64>().unwrap())
    };
    // In this order, time that passes between the two can only narrow the gap.
    if let (Some(copy), Some(source)) = (ttl(&to), ttl(&from)) {
        assert!(source - copy <= 2, "{source} s became {copy}");
    }
    eventually(|| !has(&from));
    assert!(!has(&to));
    assert_eq!(to.stat("total_items"), 2, "the marker and the copy");
}

#[test]
fn what_expires_between_the_copy_and_the_cleaning_is_not_taken_for_a_write() {
    let ([from, to], [old, new]) = redis_pair(0);
    for command in ["HSET some f 1 g 2", "HSET all f 1 g 2", "SET brief v PX 1500"] {
        from.ask::<()>(command);
    }
    let has_fields = from.has("HPEXPIRE");
    if has_fields {
        from.ask::<()>("HPEXPIRE some 1500 FIELDS 1 f");
        from.ask::<()>("HPEXPIRE all 1500 FIELDS 2 f g");
    }
    let linger = once_at(Step::Cleaning, 0, || std::thread::sleep(Duration::from_millis(1900)));
    migrate(&old, &new, &linger).unwrap();
    let fields = ["some", "all"].map(|key| to.ask::<Vec<String>>(&format!("HKEYS {key}")).len());
    assert_eq!((fields, from.ask::<u64>("DBSIZE")), (if has_fields { [1, 0] } else { [2, 2] }, 0));
}

#[test]
fn hashes_that_linger_after_their_last_field_has_expired_stop_no_move() {
    let [from, to] = [(); 2].map(|()| Redis::with_debug());
    from.ask::<()>("DEBUG SET-ACTIVE-EXPIRE 0");
    let expiry =
        if from.has("HPEXPIRE") { "'HPEXPIRE', i, 1, 'FIELDS', 1, 'f'" } else { "'PEXPIRE', i, 1" };
    eval(
        &from,
        &format!("for i = 1, 50 do redis.call('HSET', i, 'f', 'v') redis.call({expiry}) end"),
    );
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), 0);
    assert_eq!([&from, &to].map(|server| server.ask::<u64>("DBSIZE")), [0, 0]);
}
