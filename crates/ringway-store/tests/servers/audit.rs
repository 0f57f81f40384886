use std::collections::HashSet;
use std::sync::atomic::{AtomicBool, Ordering};

use ringway_store::{Audit, Migration, NodeAudit, Options, Store, scan};
use ringway_testkit::{Memcached, pool};

use crate::support::*;

fn totals(audit: &Audit) -> [u64; 3] {
    [NodeAudit::keys, NodeAudit::strays, NodeAudit::held_twice]
        .map(|count| audit.nodes().iter().map(count).sum())
}

#[test]
fn strays_are_counted_and_then_moved_home() {
    for servers in Servers::networked() {
        let (old, new, options) = (servers.topology(3), servers.topology(4), Options::default());
        filled(&old, 2000).set("big", vec![b'x'; 100_000], None).unwrap();
        let audit = Audit::run(&old, &options).unwrap();
        assert_eq!((totals(&audit), audit.biggest_keys()[0].key()), ([2001, 0, 0], &b"big"[..]));
        assert!(
            audit.biggest_keys().len() == 10
                && audit.nodes().iter().map(|node| node.bytes()).sum::<u64>() > 150_000
        );
        Store::open(&old).unwrap().delete("big").unwrap();

        filled(&new, 500);
        let (strays, twice) = (moving(&old, &new, 2000), moving(&old, &new, 500));
        assert_eq!(totals(&Audit::run(&new, &options).unwrap()), [2000 + twice, strays, twice]);
        assert_eq!(Migration::of_strays(&new, &options).unwrap().run().unwrap(), strays);
        assert_settled(&new, 2000);
    }
}

#[test]
fn deleting_strays_under_traffic_touches_no_live_key() {
    for servers in Servers::networked() {
        let (old, new) = (servers.topology(3), servers.topology(4));
        filled(&old, 5000);
        let (store, is_done) = (filled(&new, 5000), AtomicBool::new(false));
        let deleted = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..10_000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| assert_whole(&store, 5000))
            });
            let deleted = Audit::run(&new, &Options::default()).and_then(Audit::delete_strays);
            is_done.store(true, Ordering::Relaxed);
            deleted.unwrap()
        });
        assert_eq!(deleted, moving(&old, &new, 5000));
        assert_settled(&new, 5000);
    }
}

#[test]
fn scans_that_run_together_under_traffic_and_are_read_slowly_miss_nothing() {
    const KEYS: usize = 30_000;
    for servers in Servers::networked() {
        let topology = servers.topology(1);
        let (store, is_done) = (filled(&topology, KEYS), AtomicBool::new(false));
        let scanned = || {
            let mut found = scan(&topology, &Options::default())
                .unwrap()
                .map(|stored| stored.unwrap().key().to_vec());
            let first = found.next();
            // The server goes on answering while the scan is left unread.
            assert_whole(&store, KEYS);
            first.into_iter().chain(found).collect::<HashSet<_>>().len()
        };
        let counts = std::thread::scope(|scope| {
            scope.spawn(|| {
                (0..1000)
                    .take_while(|_| !is_done.load(Ordering::Relaxed))
                    .for_each(|_| assert_whole(&store, KEYS))
            });
            let counts = [(); 3].map(|()| scope.spawn(scanned)).map(|thread| thread.join().ok());
            is_done.store(true, Ordering::Relaxed);
            counts
        });
        assert_eq!(counts, [Some(KEYS); 3]);
    }
}

#[test]
fn no_dump_is_asked_of_a_memcached_whose_table_is_about_to_grow() {
    let server = Memcached::with(&["-o", "hashpower=13"]);
    let topology = pool("memcached", [server.address()]).build().unwrap();
    filled(&topology, 13_000);
    assert_eq!(scan(&topology, &Options::default()).unwrap().count(), 13_000);
    assert_eq!([server.stat("hash_power_level"), server.stat("hash_is_expanding")], [14, 0]);
}
