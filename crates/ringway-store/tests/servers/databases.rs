//! Pools that own several Redis databases.

use ringway::{Node, Placement, Topology};
use ringway_store::{Audit, Migration, Options, Step, Store};
use ringway_testkit::Redis;

use crate::support::*;

const USED: [u32; 3] = [0, 1, 15];
const KEYS: usize = 600;

fn owning(databases: u32, topology: &Topology) -> Topology {
    format!("databases = {databases}\n{topology}").parse().unwrap()
}

fn only(db: u32, topology: &Topology) -> Topology {
    format!("db = {db}\n{topology}").parse().unwrap()
}

fn in_db<T: redis::FromRedisValue>(server: &Redis, db: u32, command: &str) -> T {
    let (mut connection, words) = (server.connect(), Vec::from_iter(command.split(' ')));
    redis::cmd("SELECT").arg(db).exec(&mut connection).unwrap();
    redis::cmd(words[0]).arg(&words[1..]).query(&mut connection).unwrap()
}

/// The same keys in each database, with values that differ.
fn fill(topology: &Topology) {
    for db in USED {
        let pairs = keys(KEYS).into_iter().map(|key| (key.clone(), format!("{db} {key}")));
        Store::open(&only(db, topology)).unwrap().set_many(pairs, None).unwrap();
    }
}

#[track_caller]
fn assert_all_settled(topology: &Topology) {
    for db in USED {
        let values = Store::open(&only(db, topology)).unwrap().get_many(keys(KEYS)).unwrap();
        let wanted = keys(KEYS).into_iter().map(|key| Some(format!("{db} {key}").into_bytes()));
        assert!(values.into_iter().eq(wanted), "in database {db}");
    }
    let audit = Audit::run(&owning(16, topology), &Options::default()).unwrap();
    assert_eq!(audit.nodes().iter().map(|it| it.keys()).sum::<u64>(), 3 * KEYS as u64);
    assert!(audit.unfinished_move().is_none());
}

#[test]
fn a_migration_moves_and_counts_every_database_and_marks_only_the_first() {
    let servers: [Redis; 3] = redis_servers();
    let [old, new] = [on_redis(&servers[..2]), on_redis(&servers)];
    fill(&old);
    let mut watcher = servers[2].connect();
    let options = once_at(Step::Cleaning, 0, move || {
        for db in USED {
            redis::cmd("SELECT").arg(db).exec(&mut watcher).unwrap();
            let is_marked = redis::cmd("EXISTS").arg("__ringway__:move").query(&mut watcher);
            assert_eq!(is_marked, Ok(db == 0));
        }
    });
    let migration = Migration::prepare(&owning(16, &old), &owning(16, &new), &options).unwrap();
    let moves = 3 * moving(&old, &new, KEYS);
    assert_eq!((migration.keys(), migration.moving_keys()), (3 * KEYS as u64, moves));
    assert_eq!(migration.warnings(), [""; 0]);
    assert_eq!(migration.run().unwrap(), moves);
    assert_all_settled(&new);
}

#[test]
fn empty_databases_are_not_visited_and_a_pool_of_one_selects_nothing() {
    for (databases, selects) in [(None, 0), (Some(1000), 2)] {
        let [from, to] = [(); 2].map(|()| Redis::with(&["--databases", "1000"]));
        let plain = from_one_to_another("redis", from.address(), to.address());
        filled(&plain[0], KEYS);
        let [old, new] = plain.map(|it| databases.map_or(it.clone(), |count| owning(count, &it)));
        assert_eq!(migrate(&old, &new, &Options::default()).unwrap(), KEYS as u64);
        for server in [from, to] {
            let stats = server.ask::<String>("INFO commandstats");
            let calls = stats.split("cmdstat_select:calls=").nth(1).unwrap_or("0");
            assert_eq!(calls.split(',').next().unwrap().parse(), Ok(selects));
        }
    }
}

#[test]
fn a_move_that_was_cut_short_is_finished_or_reversed_and_known_by_its_databases() {
    for is_reversed in [false, true] {
        let servers: [Redis; 3] = redis_servers();
        let [old, new] = [on_redis(&servers[..2]), on_redis(&servers)];
        fill(&old);
        let (grown, options) = (owning(16, &new), Options::default());
        let cut = command_at(Step::Cleaning, 1, &servers[0], "CLIENT KILL TYPE normal");
        assert_fails(migrate(&old, &grown, &cut), &["unfinished"]);
        assert_fails(migrate(&old, &new, &options), &["a move is unfinished"]);
        let [from, to] = if is_reversed { [&grown, &old] } else { [&old, &grown] };
        migrate(from, to, &options).unwrap();
        assert_all_settled(if is_reversed { &old } else { &new });
    }
}

#[test]
fn a_store_uses_database_0_and_its_changes_move_them_all() {
    let servers: [Redis; 3] = redis_servers();
    let [old, new] = [on_redis(&servers[..2]), on_redis(&servers)];
    fill(&old);
    let store = Store::open(&owning(16, &old)).unwrap();
    let added = store.add_node(Node::new("c").with_address(servers[2].address()));
    assert_eq!(added.unwrap(), 3 * moving(&old, &new, KEYS));
    assert_all_settled(&new);
    assert_eq!(store.get("key:7").unwrap().unwrap(), b"0 key:7");
    store.delete_many(keys(KEYS)).unwrap();
    assert!(store.is_empty().unwrap());
    assert_eq!(Store::open(&only(1, &new)).unwrap().keys().unwrap().len(), KEYS);
}

#[test]
fn an_audit_finds_fixes_and_deletes_strays_in_their_own_database() {
    let servers: [Redis; 2] = redis_servers();
    let (plain, options) = (on_redis(&servers), Options::default());
    let (topology, placement) = (owning(16, &plain), Placement::new(&plain).unwrap());
    let key = keys(99).into_iter().find(|it| placement.locate(it).unwrap().name() == "a").unwrap();
    servers[0].ask::<()>(&format!("SET {key} live"));
    in_db::<()>(&servers[1], 3, &format!("SET {key} {}", "x".repeat(999)));
    let audit = Audit::run(&topology, &options).unwrap();
    assert_eq!((audit.nodes()[1].strays(), audit.nodes()[1].held_twice()), (1, 0));
    let databases: Vec<_> = audit.biggest_keys().iter().map(|it| it.database()).collect();
    assert_eq!(databases, [Some(3), Some(0)]);
    assert_eq!(Audit::run(&plain, &options).unwrap().biggest_keys()[0].database(), None);

    assert_eq!(Migration::of_strays(&topology, &options).unwrap().run().unwrap(), 1);
    in_db::<()>(&servers[1], 3, &format!("SET {key} stale"));
    let audit = Audit::run(&topology, &options).unwrap();
    assert_eq!(audit.nodes()[1].held_twice(), 1);
    assert_eq!(audit.delete_strays().unwrap(), 1);
    assert_eq!(in_db::<u64>(&servers[1], 3, "DBSIZE"), 0);
    assert_eq!(in_db::<u64>(&servers[0], 3, &format!("STRLEN {key}")), 999);
    assert_eq!(servers[0].ask::<String>(&format!("GET {key}")), "live");
}

#[test]
fn the_check_wants_every_database_and_the_right_to_select_it() {
    let (from, few) = (Redis::start(), Redis::with(&["--databases", "4"]));
    let plain = from_one_to_another("redis", from.address(), few.address());
    let prepare = |count| {
        let [old, new] = plain.each_ref().map(|it| owning(count, it));
        Migration::prepare(&old, &new, &Options::default())
    };
    assert_fails(prepare(5), &["node \"z\"", "has no database 4", "`databases 5`"]);
    prepare(4).unwrap();
    from.ask::<()>("ACL SETUSER default -select");
    assert_fails(prepare(4), &["node \"a\"", "does not allow SELECT"]);
    let shifted =
        Migration::prepare(&only(3, &plain[0]), &owning(4, &plain[1]), &Options::default());
    assert_fails(shifted, &["another `db`", "db = 0"]);
}

#[test]
fn big_keys_conflicts_and_room_are_checked_in_every_database() {
    let ([from, to], plain) = redis_pair(1);
    let ([old, new], options) = (plain.map(|it| owning(2, &it)), Options::default());
    in_db::<()>(&from, 1, "SETRANGE big 9000000 x");
    let big_keys = Migration::prepare(&old, &new, &options).unwrap().big_keys();
    assert_eq!((big_keys[0].key(), big_keys[0].database()), (&b"big"[..], Some(1)));
    to.ask::<()>("CONFIG SET maxmemory 8mb");
    assert_fails(Migration::prepare(&old, &new, &options), &["too little room"]);
    in_db::<()>(&from, 1, "SET big small");
    in_db::<()>(&to, 1, "SET big other");
    assert_fails(migrate(&old, &new, &options), &["different value for \"big\" in database 1"]);
}

#[test]
fn the_plan_names_databases_that_join_leave_or_stay_behind() {
    let ([from, _to], [old, new]) = redis_pair(1);
    [1, 5].into_iter().for_each(|db| in_db::<()>(&from, db, "SET k v"));
    let warnings = |old: &Topology, new: &Topology| {
        Migration::prepare(old, new, &Options::default()).unwrap().warnings()
    };
    let [outside] = &warnings(&owning(2, &old), &owning(2, &new))[..] else { panic!() };
    assert!(outside.contains("database 5, which is outside") && outside.contains("databases = 6"));
    assert!(warnings(&old, &owning(2, &new))[0].contains("database 1, which joins the pool"));
    assert!(warnings(&owning(2, &old), &new)[0].contains("database 1, which the new topology"));
}
