//! What is refused before anything is touched.

use std::sync::atomic::{AtomicBool, Ordering};

use ringway::Node;
use ringway_store::{Migration, Options, Store};
use ringway_testkit::{Memcached, Redis, eventually, pool};

use crate::support::*;

fn prepare(from: &Redis, to: &Redis, options: &Options) -> Result<Migration, ringway_store::Error> {
    let [old, new] = from_one_to_another("redis", from.address(), to.address());
    Migration::prepare(&old, &new, options)
}

#[test]
fn preparing_changes_nothing_and_an_unfit_destination_is_refused() {
    let [from, mut to] = redis_servers();
    filled(&on_redis([&from]), 20_000);
    let options = Options::default();
    let changes = |server: &Redis| {
        server.ask::<redis::InfoDict>("INFO persistence").get::<u64>("rdb_changes_since_last_save")
    };
    assert_eq!(prepare(&from, &to, &options).unwrap().moving_keys(), 20_000);
    assert_eq!((changes(&from), changes(&to)), (Some(20_000), Some(0)));

    let used: u64 = to.ask::<redis::InfoDict>("INFO memory").get("used_memory").unwrap();
    to.ask::<()>(&format!("CONFIG SET maxmemory {}", used + 300_000));
    assert_fails(prepare(&from, &to, &options), &["node \"z\"", "too little room"]);
    to.ask::<()>(&format!("REPLICAOF 127.0.0.1 {}", from.port));
    assert_fails(prepare(&from, &to, &options), &["node \"z\"", "read-only replica"]);
    to.process.kill();
    assert_fails(prepare(&from, &to, &options), &["node \"z\"", "unreachable"]);
    assert_eq!(changes(&from), Some(20_000));
}

#[test]
fn a_memcached_without_room_is_refused() {
    let (from, to) = (Memcached::start(), Memcached::with(&["-m", "2"]));
    let [old, new] = from_one_to_another("memcached", from.address(), to.address());
    filled(&old, 40_000);
    assert_fails(migrate(&old, &new, &Options::default()), &["too little room"]);
    assert_eq!(to.stat("cmd_set"), 0);
}

#[test]
fn a_destination_that_rejects_the_dump_is_refused() {
    // A server of another version is not always to be had, but one that rejects payloads is.
    let (from, to) = (Redis::start(), Redis::with(&["--rename-command", "RESTORE", ""]));
    from.ask::<()>("SET k v");
    assert_fails(
        prepare(&from, &to, &Options::default()),
        &["node \"z\"", "does not allow RESTORE"],
    );
    assert_eq!(to.ask::<u64>("DBSIZE"), 0);
}

#[test]
fn two_names_for_one_server_are_refused() {
    for servers in Servers::networked() {
        let address = &servers.addresses[0];
        let twice =
            pool(servers.protocol, [address.clone(), address.replace("127.0.0.1", "localhost")])
                .build()
                .unwrap();
        filled(&servers.topology(1), 50);
        assert_fails(
            migrate(&servers.topology(1), &twice, &Options::default()),
            &["\"a\" and \"b\" are one server"],
        );
        assert_settled(&servers.topology(1), 50);
    }
}

#[test]
fn a_key_on_neither_owner_is_a_stray() {
    for servers in Servers::networked() {
        filled(&servers.topology(1), 100);
        assert_fails(
            migrate(&servers.topology(2), &servers.topology(3), &Options::default()),
            &["node \"a\"", "strays in all", "ringway audit"],
        );
        assert_settled(&servers.topology(1), 100);
    }
}

#[test]
fn a_new_server_that_is_not_empty_is_named_as_such() {
    for servers in Servers::networked() {
        filled(&servers.topology(3), 100);
        let mut grown = servers.topology(2);
        let address = servers.topology(3).node("c").unwrap().address().unwrap().to_owned();
        grown.add_node(ringway::Node::new("other").with_address(address)).unwrap();
        assert_fails(
            migrate(&servers.topology(2), &grown, &Options::default()),
            &["node \"other\"", "is new to the pool, but is not empty", "restored backup"],
        );
        assert_settled(&servers.topology(3), 100);
    }
}

#[test]
fn active_writers_are_noticed() {
    for servers in Servers::networked() {
        let (store, is_done) = (filled(&servers.topology(3), 10), AtomicBool::new(false));
        let outcome = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..1_000_000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| store.set("key:0", "key:0", None).unwrap())
            });
            let outcome =
                Migration::prepare(&servers.topology(3), &servers.topology(4), &Options::default());
            is_done.store(true, Ordering::Relaxed);
            outcome
        });
        assert_fails(outcome, &["writers are still active"]);
    }
}

#[test]
fn a_known_name_on_another_server_needs_a_word_on_where_its_keys_are() {
    for mut servers in Servers::networked() {
        let at = |server: usize| {
            pool(servers.protocol, [servers.addresses[server].clone()]).build().unwrap()
        };
        let (first, second, third) = (at(0), at(1), at(2));
        filled(&first, 50);
        assert_fails(
            migrate(&first, &second, &Options::default()),
            &["already_there(Some(false))", "already_there(Some(true))"],
        );
        assert_eq!(
            migrate(&first, &second, &Options::default().already_there(Some(false))).unwrap(),
            50
        );
        filled(&third, 50);
        servers.processes[1].kill();
        assert_eq!(
            migrate(&second, &third, &Options::default().already_there(Some(true))).unwrap(),
            0
        );
        assert_settled(&third, 50);
    }
}

#[test]
fn a_dead_node_is_left_out_only_when_it_is_abandoned() {
    for mut servers in Servers::networked() {
        let (old, mut new) = (servers.topology(3), servers.topology(2));
        new.add_node(Node::new("c").with_address(&servers.addresses[3])).unwrap();
        new.set_weight("a", 3.0).unwrap();
        filled(&old, 600);
        servers.processes[2].kill();
        assert_fails(migrate(&old, &new, &Options::default()), &["node \"c\"", "`abandon`"]);
        assert_fails(
            migrate(&old, &new, &Options::default().abandon("x")),
            &["no node is named \"x\""],
        );
        assert_fails(
            migrate(&old, &old, &Options::default().abandon("c")),
            &["is in the new topology"],
        );
        assert!(migrate(&old, &new, &Options::default().abandon("c")).unwrap() > 0);
        let kept =
            Store::open(&new).unwrap().get_many(keys(600)).unwrap().iter().flatten().count() as u64;
        assert_eq!(kept, 600 - moving(&old, &servers.topology(2), 600));
    }
}

#[test]
fn a_key_that_is_big_in_a_few_fields_is_named_and_one_that_only_seems_so_is_not() {
    let [from, to] = redis_servers();
    let mut fields: Vec<_> = (0..5000).map(|field| (field, Vec::new())).collect();
    fields.push((-1, vec![b'x'; 10 << 20]));
    redis::cmd("HSET").arg("lumpy").arg(fields).exec(&mut from.connect()).unwrap();
    // A sample of these fields is likely to hold the large one.
    for number in 0..10 {
        let mut fields: Vec<_> = (0..100).map(|field| (field, vec![b'x'; 100])).collect();
        fields.push((-1, vec![b'x'; 6_500_000]));
        redis::cmd("HSET").arg(number).arg(fields).exec(&mut from.connect()).unwrap();
    }
    let big_keys = prepare(&from, &to, &Options::default()).unwrap().big_keys();
    assert_eq!(big_keys.iter().map(|it| it.key()).collect::<Vec<_>>(), [b"lumpy"]);
}

#[test]
fn a_big_key_is_sized_by_a_sample_and_never_walked() {
    let [from, to] = redis_servers();
    eval(
        &from,
        "for i = 1, 400000 do redis.call('SADD', 'huge', 'member:' .. i .. string.rep('x', 20)) end",
    );
    from.ask::<()>("SLOWLOG RESET");
    from.ask::<()>("CONFIG SET slowlog-log-slower-than 0");
    assert_eq!(prepare(&from, &to, &Options::default()).unwrap().big_keys().len(), 1);
    let log: Vec<(u64, u64, u64, Vec<String>, String, String)> = from.ask("SLOWLOG GET 128");
    let is_constant = |call: &str| ["TYPE", "SCARD", "PTTL", "PEXPIRETIME"].contains(&call);
    let calls = log.iter().filter(|it| !is_constant(&it.3[0])).map(|it| it.3.join(" "));
    let calls: Vec<_> = calls.filter(|it| it.contains("huge")).collect();
    assert_eq!(calls, ["MEMORY USAGE huge SAMPLES 4096", "MEMORY USAGE huge SAMPLES 64"]);
}

#[test]
fn an_item_too_large_for_its_new_owner_is_named_and_only_a_cache_drops_it() {
    let (from, to) = (Memcached::with(&["-I", "4m"]), Memcached::start());
    let [old, new] = from_one_to_another("memcached", from.address(), to.address());
    // With its key and header, the first is exactly the limit.
    let sizes = [("fits", (1 << 20) - 63), ("over", (1 << 20) - 62), ("wide", 2 << 20)];
    filled(&old, 100).set_many(sizes.map(|(key, size)| (key, vec![b'x'; size])), None).unwrap();
    let refusal = Migration::prepare(&old, &new, &Options::default());
    assert_fails(refusal, &["node \"z\"", "\"wide\"", "-I", "`cache`", "in all: 2"]);
    assert_eq!(to.stat("cmd_set"), 0);

    to.ask("ms wide 5\nstale");
    let migration = Migration::prepare(&old, &new, &Options::default().cache(true)).unwrap();
    assert!(migration.warnings().concat().contains("larger ones are dropped"));
    migration.run().unwrap();
    assert_eq!((from.stat("curr_items"), to.stat("curr_items")), (0, 101));
}

#[test]
fn a_dump_over_the_destinations_limit_is_named_but_one_that_compresses_moves() {
    let (from, to) = (Redis::start(), Redis::with(&["--proto-max-bulk-len", "1mb"]));
    let (store, mut rng) = (filled(&on_redis([&from]), 0), fastrand::Rng::with_seed(1));
    let noise: Vec<u8> = std::iter::repeat_with(|| rng.u8(..)).take(2 << 20).collect();
    store.set_many([("plain", vec![b'x'; 3 << 20]), ("noise", noise)], None).unwrap();
    assert_fails(prepare(&from, &to, &Options::default()), &["\"noise\"", "proto-max-bulk-len"]);
    store.delete("noise").unwrap();
    assert_eq!(prepare(&from, &to, &Options::default()).unwrap().run().unwrap(), 1);
}

#[test]
fn blocked_clients_and_other_databases_are_named_and_the_clients_stop_the_move() {
    let ([from, to], [old, new]) = redis_pair(10);
    eval(&from, "redis.call('SELECT', 3) for i = 1, 5 do redis.call('SET', i, i) end");
    let block = |server: &Redis, db: u8| {
        let mut worker = server.connect();
        redis::cmd("SELECT").arg(db).exec(&mut worker).unwrap();
        worker.send_packed_command(b"BLPOP jobs 0\r\n").unwrap();
        worker
    };
    let _elsewhere = block(&from, 3);
    for (server, name, others) in [(&from, "\"a\"", 1), (&to, "\"z\"", 0)] {
        let workers = [(); 2].map(|()| block(server, 0));
        eventually(|| info::<u64>(server, "blocked_clients") == 2 + others);
        let migration = Migration::prepare(&old, &new, &Options::default()).unwrap();
        assert!(migration.warnings().concat().contains("5 keys in database 3"));
        assert_fails(migration.run(), &[name, "2 blocked clients", "`allow_blocked_clients`"]);
        assert_eq!(to.ask::<u64>("DBSIZE"), 0);
        drop(workers);
        eventually(|| info::<u64>(server, "blocked_clients") == others);
    }
    let _worker = block(&from, 0);
    assert_eq!(migrate(&old, &new, &Options::default().allow_blocked_clients(true)).unwrap(), 10);
}

#[test]
fn a_destination_that_sends_fewer_keyspace_events_gets_a_warning() {
    let ([from, to], [old, new]) = redis_pair(10);
    let warnings =
        || Migration::prepare(&old, &new, &Options::default()).unwrap().warnings().concat();
    from.ask::<()>("CONFIG SET notify-keyspace-events Ex");
    to.ask::<()>("CONFIG SET notify-keyspace-events Kg");
    assert!(warnings().contains("`CONFIG SET notify-keyspace-events 'EKgx'`"), "{}", warnings());
    to.ask::<()>("ACL SETUSER default -config");
    assert!(warnings().contains("its notify-keyspace-events has Ex"), "{}", warnings());
    from.ask::<()>("ACL SETUSER default -config");
    assert_eq!(warnings(), "");
}
