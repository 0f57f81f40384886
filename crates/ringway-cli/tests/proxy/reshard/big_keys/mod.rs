//! Big keys move under traffic, and end as they do on one plain Redis that had the same writes.

mod writes;

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use redis::{Connection, Value as Reply};
use ringway_testkit::{Redis, TYPES, build_key, describe_key};

use super::support::*;
use crate::scenarios::seed;

/// Of elements, for a key of just over 8 MiB.
const BIG: usize = 9500;

/// Node `a` holds every key, and `b` is to.
fn one_node(proxies: usize) -> Site {
    let mut site = Site::with(BINARY, "redis", &[&[], &[]]);
    site.etcd = (proxies > 1).then(|| Etcd::start(1));
    (0..proxies).for_each(|_| site.add_proxy("a.toml --timeout 30 --threads 1"));
    site
}

fn connect(port: u16) -> Connection {
    redis::Client::open(("127.0.0.1", port)).unwrap().get_connection().unwrap()
}

fn start_move(site: &Site, flags: &str) -> Process {
    Process::spawn(|_| site.reshard(&format!("b.toml --yes --timeout 30 {flags}")))
}

fn calls(port: u16, command: &str) -> u64 {
    let stats: redis::InfoDict =
        redis::cmd("INFO").arg("commandstats").query(&mut connect(port)).unwrap();
    let line = stats.get::<String>(&format!("cmdstat_{command}"));
    line.map_or(0, |it| it.split(['=', ',']).nth(1).unwrap().parse().unwrap())
}

/// Gives the pool and one plain server the same writes.
struct Twins {
    proxies: Vec<Connection>,
    plain: Connection,
    rng: fastrand::Rng,
    last_id: usize,
}

impl Twins {
    fn write(&mut self, key: &str, template: &str) {
        let mut request = redis::pipe();
        if template.contains(';') {
            request.atomic();
        }
        for command in template.split(';') {
            let mut words = command.split(' ');
            request.cmd(words.next().unwrap());
            words.for_each(|word| _ = request.arg(self.fill(word, key)));
        }
        let proxy = self.rng.usize(..self.proxies.len());
        let reply = request.query::<Vec<Reply>>(&mut self.proxies[proxy]);
        if template.starts_with("SPOP") {
            let popped: Vec<Vec<u8>> = redis::from_redis_value(reply.unwrap().remove(0)).unwrap();
            return redis::cmd("SREM").arg(key).arg(popped).exec(&mut self.plain).unwrap();
        }
        let expected = request.query::<Vec<Reply>>(&mut self.plain);
        let is_down = expected.as_ref().is_err_and(redis::RedisError::is_io_error);
        assert!(!is_down, "{template} has crashed the plain server");
        assert_eq!(reply.as_ref().ok(), expected.as_ref().ok(), "{template}: {reply:?}");
    }

    fn fill(&mut self, word: &str, key: &str) -> String {
        let rng = &mut self.rng;
        match word {
            "K" => key.to_owned(),
            "O" => format!("{{{key}}}:other"),
            "M" => format!("m{}", rng.usize(..BIG + BIG / 4)),
            "N" => rng.usize(1..60).to_string(),
            "N.1" => format!("{}.1", rng.usize(..60)),
            "L" => rng.usize(..10_000_000).to_string(),
            "#L" => format!("#{}", rng.usize(..10_000_000)),
            "I" => format!("{}-1", rng.usize(1..BIG / 3)),
            "G" => format!("g{}", rng.usize(..3)),
            "C" => format!("c{}", rng.usize(..4)),
            "T" => (rng.usize(1..9) * 100_000).to_string(),
            "T000" => (rng.usize(1..9) * 100_000_000).to_string(),
            "NEW" => {
                self.last_id += 1;
                format!("{}-1", self.last_id)
            }
            _ => word.to_owned(),
        }
    }
}

/// Returns how many copies in pieces were finished.
fn move_under_writes(proxies: usize, spoils_one_in: Option<usize>, flags: &str) -> u64 {
    let (site, plain) = (one_node(proxies), Redis::start());
    for (kind, port) in TYPES.into_iter().flat_map(|it| [(it, site.ports[0]), (it, plain.port)]) {
        build_key(&mut connect(port), kind, kind, BIG);
    }
    let known = |templates: Vec<&'static str>| -> Vec<_> {
        // Redis 6.2.6 crashes on this use of it.
        let is_fatal = |name: &str| name == "ZRANGESTORE" && plain.version() < (7, 0, 0);
        let is_usable = |name: &str| plain.has(name) && !is_fatal(name);
        templates.into_iter().filter(|it| is_usable(it.split(' ').next().unwrap())).collect()
    };
    let templates = TYPES.map(|kind| {
        [[writes::by_member(kind), writes::EXPIRIES].concat(), writes::spoiling(kind).into()]
            .map(known)
    });
    let mut twins = Twins {
        proxies: site.proxies.iter().map(|proxy| connect(proxy.port)).collect(),
        plain: plain.connect(),
        rng: fastrand::Rng::with_seed(seed()),
        last_id: BIG,
    };
    let (mut copier, give_up, mut count) = (start_move(&site, flags), Instant::now() + PATIENT, 0);
    while copier.is_running() {
        assert!(Instant::now() < give_up, "it goes on: {}", copier.log());
        let kind = twins.rng.usize(..TYPES.len());
        let spoils = spoils_one_in.is_some_and(|it| twins.rng.usize(..it) == 0);
        let template = twins.rng.choice(&templates[kind][usize::from(spoils)]).unwrap();
        twins.write(TYPES[kind], template);
        std::thread::sleep(Duration::from_micros(500));
        count += 1;
    }
    assert_succeeds(&mut copier);
    assert!(count > 100, "only {count} writes fell in the move");
    let (mut destination, mut keys) = (connect(site.ports[1]), plain.ask::<Vec<String>>("KEYS *"));
    for key in &keys {
        assert_eq!(
            describe_key(&mut destination, key),
            describe_key(&mut twins.plain, key),
            "{key}"
        );
    }
    let mut held: Vec<String> = redis::cmd("KEYS").arg("*").query(&mut destination).unwrap();
    [&mut keys, &mut held].into_iter().for_each(|it| it.sort());
    assert_eq!((held, Wire::to(site.ports[0]).ask("DBSIZE")), (keys, ":0".into()));
    calls(site.ports[1], "rename")
}

#[test]
fn writes_by_member_are_caught_up_with_and_need_no_second_copy() {
    for proxies in [1, 2] {
        let copies = move_under_writes(proxies, None, "--byte-rate 30mb --max-pause 30");
        // A write that is in flight as the proxies first hear of its key may cost one.
        assert!((6..9).contains(&copies), "{copies} copies with {proxies} proxies");
    }
}

#[test]
fn writes_of_every_kind_leave_the_right_copy() {
    move_under_writes(1, Some(30), "--byte-rate 60mb --max-pause 60");
}

/// Sends `write` over and over while `work` runs.
fn while_written<T>(port: u16, write: &[&str], work: impl FnOnce() -> T) -> T {
    let is_over = AtomicBool::new(false);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let mut client = connect(port);
            for number in (0..30_000).take_while(|_| !is_over.load(Relaxed)) {
                for command in write {
                    let command = command.replace("NUMBER", &number.to_string());
                    let words: Vec<_> = command.split(' ').collect();
                    redis::cmd(words[0]).arg(&words[1..]).exec(&mut client).unwrap();
                }
                std::thread::sleep(Duration::from_millis(1));
            }
        });
        let outcome = work();
        is_over.store(true, Relaxed);
        outcome
    })
}

#[test]
fn a_key_that_cannot_settle_is_named_before_the_rest_are_copied_and_each_cure_works() {
    for pins in [false, true] {
        let site = one_node(1);
        build_key(&mut connect(site.ports[0]), "queue", "list", BIG);
        Wire::to(site.ports[0]).ask("SET small 1");
        while_written(site.proxies[0].port, &["LMOVE queue queue LEFT RIGHT"], || {
            let mut copier = start_move(&site, "--byte-rate 5mb --max-pause 0.004");
            assert_fails(&mut copier, &["the big key \"queue\"", "--max-pause", "pinned"]);
            assert_eq!(Wire::to(site.ports[1]).ask("KEYS *").matches("__ringway__:").count(), 1);
            assert_eq!(Wire::to(site.ports[1]).ask("DBSIZE"), ":1");
            if !pins {
                return assert_succeeds(&mut start_move(&site, "--byte-rate 5mb --max-pause 30"));
            }
            succeeded(site.reshard("--abort").output());
            let group = "\n[[groups]]\nname = \"q\"\nprefixes = [\"queue\"]\nnode = \"a\"\n";
            std::fs::write(site.path("ab.toml"), site.topology("ab").to_string() + group).unwrap();
            succeeded(site.reshard("ab.toml --yes --max-pause 0.5").output());
        });
        let holder = site.ports[usize::from(!pins)];
        assert_eq!(Wire::to(holder).ask("LLEN queue"), format!(":{}", 2 * BIG));
    }
}

#[test]
fn a_script_that_makes_up_the_key_is_noticed_among_writes_by_member() {
    let site = one_node(1);
    build_key(&mut connect(site.ports[0]), "big", "hash", BIG);
    // Neither changes its length.
    let script = "EVAL redis.call('HINCRBY','bi'..'g','m2',1) 1 {big}:other";
    while_written(site.proxies[0].port, &["HINCRBY big m1 1", script], || {
        assert_succeeds(&mut start_move(&site, "--byte-rate 20mb --max-pause 30"));
    });
    let counts: [u64; 2] =
        redis::cmd("HMGET").arg(("big", "m1", "m2")).query(&mut connect(site.ports[1])).unwrap();
    assert_eq!(counts[0] + 1, counts[1]);
}

/// Makes writes while the copier is frozen, just after a big key's copy has landed. Those that start
/// with `!` go past the proxy.
fn assert_noticed(kind: &str, before: Option<&str>, writes: &[&str]) {
    let (site, plain) = (one_node(1), Redis::start());
    for port in [site.ports[0], plain.port] {
        build_key(&mut connect(port), "big", kind, BIG);
        before.inspect(|command| drop(Wire::to(port).ask(command)));
    }
    for name in ["one", "two", "three"] {
        build_key(&mut connect(site.ports[0]), name, "hash", 6000);
    }
    let mut copier = start_move(&site, "--byte-rate 15mb --max-pause 30");
    eventually(|| Wire::to(site.ports[1]).ask("EXISTS big") == ":1");
    copier.signal("STOP");
    for write in writes {
        let direct = write.strip_prefix('!');
        let port = direct.map_or(site.proxies[0].port, |_| site.ports[0]);
        let write = direct.unwrap_or(write);
        assert_eq!(Wire::to(port).ask(write), Wire::to(plain.port).ask(write));
        std::thread::sleep(Duration::from_millis(5));
    }
    copier.signal("CONT");
    assert_succeeds(&mut copier);
    let [moved, expected] = [site.ports[1], plain.port].map(connect);
    let [moved, expected] = [moved, expected].map(|mut it| describe_key(&mut it, "big"));
    assert_eq!(moved, expected, "{writes:?}");
}

#[test]
fn a_write_past_the_proxy_is_noticed() {
    assert_noticed("string", None, &["!SETRANGE big 5 !"]);
    assert_noticed("list", None, &["RPUSH big j1", "!LPOP big", "RPUSH big j2"]);
    // Where the server has no such command, this is a hash like any other.
    assert_noticed("hash", Some("HPEXPIRE big 300 FIELDS 1 m9"), &["!HSET big m1 x added 1"]);
}

#[test]
fn a_key_that_expires_and_is_made_anew_keeps_nothing_of_before() {
    assert_noticed("string", None, &["PEXPIRE big 1", "SETRANGE big 9999999 !"]);
}

#[test]
fn pieces_that_are_evicted_are_not_made_up_for_at_the_end() {
    for (kind, write) in [("list", "RPUSH big x"), ("string", "APPEND big x")] {
        let site = one_node(1);
        build_key(&mut connect(site.ports[0]), "big", kind, BIG);
        let mut copier = start_move(&site, "--cache --byte-rate 10mb --max-pause 30");
        eventually(|| Wire::to(site.ports[1]).ask("UNLINK __ringway__:transfer") == ":1");
        Wire::to(site.proxies[0].port).ask(write);
        let expected = describe_key(&mut connect(site.ports[0]), "big");
        assert_succeeds(&mut copier);
        assert_eq!(describe_key(&mut connect(site.ports[1]), "big"), expected);
    }
}

#[test]
fn no_client_sees_the_pieces_and_a_crash_leaves_none_once_resumed_or_aborted() {
    for ending in ["b.toml", "--abort"] {
        let site = one_node(1);
        build_key(&mut connect(site.ports[0]), "big", "set", BIG);
        let (before, mut client) =
            (describe_key(&mut connect(site.ports[0]), "big"), Wire::to(site.proxies[0].port));
        let mut copier = start_move(&site, "--byte-rate 1mb");
        eventually(|| Wire::to(site.ports[1]).ask("EXISTS __ringway__:transfer") == ":1");
        let status = || succeeded(site.reshard("--status --json").output());
        eventually(|| {
            let progress = &serde_json::from_str::<Value>(&status()).unwrap()["progress"];
            progress["bytes"].as_u64() > Some(0) && progress["seconds_left"].as_f64() > Some(1.0)
        });
        for listing in ["KEYS *", "SCAN 0 COUNT 100", "RANDOMKEY"] {
            assert!(!client.ask(listing).contains("__ringway__"), "{listing}");
        }
        assert_eq!(client.ask("DBSIZE"), ":1");
        copier.kill();
        succeeded(site.reshard(&format!("{ending} --yes")).output());
        let holder = usize::from(ending == "b.toml");
        assert_eq!(describe_key(&mut connect(site.ports[holder]), "big"), before);
        let sizes = [holder, 1 - holder].map(|it| Wire::to(site.ports[it]).ask("DBSIZE"));
        assert_eq!(sizes, [":1", ":0"]);
    }
}

#[test]
fn the_summary_gives_a_wait_that_was_no_part_of_the_pause_and_not_one_that_was_asked_for() {
    let rig = Rig::lone("redis");
    let (key, mut blocked) = (rig.keys_between(["a", "a"]).next().unwrap(), rig.connect());
    let mut copier = rig.stopped_with("copying", "--json --timeout 30 --max-pause 30");
    assert_eq!(blocked.ask("BLPOP nothing 3"), "*-1");
    rig.servers[0].signal("STOP");
    std::thread::scope(|scope| {
        let mut client = rig.connect();
        scope.spawn(move || client.ask(&format!("GET {key}")));
        std::thread::sleep(Duration::from_millis(800));
        rig.servers[0].signal("CONT");
    });
    rig.relay.resume();
    assert_succeeds(&mut copier);
    let log = copier.log();
    let report: Value = serde_json::from_str(&log[log.find("{\n").unwrap()..]).unwrap();
    assert!((400.0..2900.0).contains(&report["worst_wait_ms"].as_f64().unwrap()), "{report}");
}
