//! A large plain cache, and a client that keeps checking and rewriting it.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread::JoinHandle;
use std::time::{Duration, Instant};

use crate::support::Wire;

pub const KEYS: usize = 20_000;
const KEYS_A_BATCH: usize = 100;
const VALUE_BYTES: usize = 500;
/// Leaves most of a small machine to the other applications.
const PAUSE: Duration = Duration::from_millis(20);
const LONGEST_RUN: Duration = Duration::from_secs(600);

pub struct Cache {
    is_over: Arc<AtomicBool>,
    client: Option<JoinHandle<()>>,
}

impl Cache {
    /// Returns once every key is stored.
    pub fn start(port: u16) -> Self {
        let (mut wire, mut versions) = (Wire::to(port), [0; KEYS / KEYS_A_BATCH]);
        (0..versions.len()).for_each(|batch| write(&mut wire, batch, 0));
        let is_over = Arc::new(AtomicBool::new(false));
        let (stop, start) = (Arc::clone(&is_over), Instant::now());
        let client = std::thread::spawn(move || {
            let goes_on = |_: &usize| !stop.load(Relaxed) && start.elapsed() < LONGEST_RUN;
            for batch in (0..versions.len()).cycle().take_while(goes_on) {
                check(&mut wire, batch, versions[batch]);
                versions[batch] += 1;
                write(&mut wire, batch, versions[batch]);
                std::thread::sleep(PAUSE);
            }
            (0..).zip(versions).for_each(|(batch, version)| check(&mut wire, batch, version));
        });
        Self { is_over, client: Some(client) }
    }

    /// Asserts that no read was ever stale or missed, and that every key has its last value.
    #[track_caller]
    pub fn finish(mut self) {
        self.is_over.store(true, Relaxed);
        self.client.take().unwrap().join().unwrap();
    }
}

impl Drop for Cache {
    fn drop(&mut self) {
        self.is_over.store(true, Relaxed);
    }
}

pub fn key(number: usize) -> String {
    format!("cache:{number}")
}

fn numbers(batch: usize) -> std::ops::Range<usize> {
    batch * KEYS_A_BATCH..(batch + 1) * KEYS_A_BATCH
}

fn value(number: usize, version: u64) -> String {
    format!("{:x<VALUE_BYTES$}", format!("{number}/{version}"))
}

fn write(wire: &mut Wire, batch: usize, version: u64) {
    let sets = numbers(batch).map(|it| format!("SET {} {} EX 3600", key(it), value(it, version)));
    assert_eq!(wire.pipeline(&sets.collect::<Vec<_>>().join("\n")), ["+OK"; KEYS_A_BATCH]);
}

fn check(wire: &mut Wire, batch: usize, version: u64) {
    let gets: Vec<_> = numbers(batch).map(|it| format!("GET {}", key(it))).collect();
    for (number, reply) in numbers(batch).zip(wire.pipeline(&gets.join("\n"))) {
        assert_eq!(reply, format!("${VALUE_BYTES} {}", value(number, version)));
    }
}
