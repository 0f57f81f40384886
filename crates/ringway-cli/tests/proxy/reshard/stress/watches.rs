//! No update is lost between `WATCH` and `EXEC`.

use std::time::Duration;

use super::{Pace, Stress, Wire, assert_counts_up};

const COUNTERS: usize = 4;

/// Each of these is a value that a client raised the counter from.
#[derive(Default)]
struct Raised {
    watched: Vec<u64>,
    unwatched: Vec<u64>,
}

fn try_to_raise(wire: &mut Wire, counter: &str, pause: Duration) -> Option<u64> {
    wire.succeed(&format!("WATCH {counter}"));
    let value = wire.succeed(&format!("GET {counter}")).number();
    // So that holds and other writers come in between.
    std::thread::sleep(pause);
    let queue = format!("MULTI\nSET {counter} {}\nRPUSH {counter}:log {value}", value + 1);
    assert_eq!(wire.ask(&queue), "+OK +QUEUED +QUEUED");
    (!wire.succeed("EXEC").is_nil()).then_some(value)
}

fn raise(mut wire: Wire, pace: &mut Pace, counter: &str) -> Raised {
    let mut raised = Raised::default();
    while pace.next_step().is_some() {
        if pace.rng.u8(..5) == 0 {
            raised.unwatched.push(wire.succeed(&format!("INCR {counter}")).number() - 1);
            continue;
        }
        let mut pauses = (0..10_000).map(|_| Duration::from_micros(pace.rng.u64(..3000)));
        let value = pauses.find_map(|pause| try_to_raise(&mut wire, counter, pause));
        raised.watched.push(value.expect("some try succeeds"));
    }
    raised
}

fn no_watched_update_is_lost(proxies: usize) {
    let mut stress = Stress::start(proxies);
    let start = |database: usize| {
        let counter = format!("{{counter{database}}}");
        let mut connect = || {
            let mut wire = stress.connect();
            wire.succeed(&format!("SELECT {database}"));
            wire
        };
        let mut reader = connect();
        reader.succeed(&format!("SET {counter} 0"));
        let threads = [connect(), connect()].map(|wire| {
            let key = counter.clone();
            stress.spawn(&counter, move |pace| raise(wire, pace, &key))
        });
        (counter, reader, threads)
    };
    let counters: Vec<_> = (0..COUNTERS).map(start).collect();
    stress.make_moves();

    for (counter, mut reader, threads) in counters {
        let [first, second] = threads.map(|it| it.join().unwrap());
        // A transaction that gave nil has left nothing.
        let mut watched = [first.watched, second.watched].concat();
        watched.sort();
        let log = reader.succeed(&format!("LRANGE {counter}:log 0 -1"));
        assert!(log.items.iter().map(|it| it.number()).eq(watched.clone()), "the log of {counter}");

        let mut all = [watched, first.unwatched, second.unwatched].concat();
        all.sort();
        assert_counts_up(&all, reader.succeed(&format!("GET {counter}")).number(), &counter);
    }
}

#[test]
fn no_watched_update_is_lost_by_one_proxy() {
    no_watched_update_is_lost(1);
}

#[test]
fn no_watched_update_is_lost_by_several_proxies() {
    no_watched_update_is_lost(3);
}
