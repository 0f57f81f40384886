//! A Redis client that overwrites one node's keys at a steady rate, and never grows the data.

use std::io::{BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use ringway::{Placement, Topology};

use crate::attempt::Outcome;
use crate::load::VALUE;
use crate::workload::Keys;

const LONGEST_RUN: Duration = Duration::from_secs(120);
const WARM_UP: Duration = Duration::from_millis(500);
const LARGEST_BATCH: u64 = 500;

pub struct Writer {
    thread: JoinHandle<std::io::Result<()>>,
    shared: Arc<Shared>,
    /// When it had warmed up, and its writes until then.
    start: (Instant, u64),
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    writes: AtomicU64,
}

impl Writer {
    /// Writes at random to those of `keys` that `node` owns. Returns once it has warmed up.
    pub fn start(port: u16, keys: &Keys, topology: &Topology, node: &str, rate: u64) -> Self {
        let placement = Placement::new(topology).unwrap();
        let owned = keys.iter().filter(|key| placement.locate(key).unwrap().name() == node);
        let owned: Vec<_> = owned.map(|key| String::from_utf8_lossy(key).into_owned()).collect();
        let shared = Arc::<Shared>::default();
        let theirs = Arc::clone(&shared);
        let thread = thread::spawn(move || write(port, &owned, rate, &theirs));
        thread::sleep(WARM_UP);
        Self { thread, start: (Instant::now(), shared.writes.load(Relaxed)), shared }
    }

    /// Returns the writes that were acknowledged each second, and the error that ended them, if any.
    pub fn finish(self) -> (f64, Outcome<()>) {
        let writes = self.shared.writes.load(Relaxed) - self.start.1;
        let rate = writes as f64 / self.start.0.elapsed().as_secs_f64();
        self.shared.is_over.store(true, Relaxed);
        (rate, self.thread.join().unwrap().map_err(|error| format!("a write got {error}")))
    }
}

/// Each millisecond it sends what is due, so after a stall it catches up.
fn write(port: u16, keys: &[String], rate: u64, shared: &Shared) -> std::io::Result<()> {
    let mut stream = BufReader::new(TcpStream::connect(("127.0.0.1", port))?);
    stream.get_ref().set_nodelay(true)?;
    stream.get_ref().set_read_timeout(Some(Duration::from_secs(60)))?;
    let (start, mut rng, mut sent) = (Instant::now(), fastrand::Rng::with_seed(1), 0);
    let (mut requests, mut reply) = (Vec::new(), String::new());
    while !shared.is_over.load(Relaxed) && start.elapsed() < LONGEST_RUN {
        let due = (start.elapsed().as_secs_f64() * rate as f64) as u64;
        let batch = sent..due.min(sent + LARGEST_BATCH);
        requests.clear();
        for number in batch.clone() {
            // As long as the stored value, and never the same.
            let (key, rest) = (rng.choice(keys).unwrap(), &VALUE[10..]);
            write!(requests, "*3\r\n$3\r\nSET\r\n${}\r\n{key}\r\n", key.len())?;
            write!(requests, "${}\r\n{number:010}{rest}\r\n", VALUE.len())?;
        }
        stream.get_mut().write_all(&requests)?;
        sent = batch.end;
        for _ in batch {
            reply.clear();
            stream.read_line(&mut reply)?;
            if reply != "+OK\r\n" {
                return Err(std::io::Error::other(format!("{reply:?}")));
            }
        }
        shared.writes.store(sent, Relaxed);
        if sent == due {
            thread::sleep(Duration::from_millis(1));
        }
    }
    Ok(())
}
