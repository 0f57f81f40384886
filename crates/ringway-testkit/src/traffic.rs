//! Clients that know what every reply must be, because each is the only writer of its keys.

use std::collections::HashMap;
use std::collections::hash_map::Entry;
use std::io::{self, BufRead, BufReader, Write};
use std::net::TcpStream;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use crate::eventually;

const CLIENTS: usize = 3;
const KEYS_A_CLIENT: usize = 100;
const LONGEST_RUN: Duration = Duration::from_secs(900);
const GAP: Duration = Duration::from_micros(300);

pub struct Traffic {
    clients: Vec<JoinHandle<Client>>,
    shared: Arc<Shared>,
}

#[derive(Default, Debug)]
pub struct Tally {
    pub requests: u64,
    /// Error replies, and connections that broke.
    pub errors: Vec<String>,
    /// Each key that was lost, stale or revived, with what was seen.
    pub wrong: Vec<(String, String)>,
    pub worst_stall: Duration,
}

#[derive(Default)]
struct Shared {
    is_over: AtomicBool,
    requests: AtomicU64,
}

struct Client {
    is_redis: bool,
    ports: Vec<u16>,
    patience: Duration,
    connections: HashMap<u16, BufReader<TcpStream>>,
    keys: Vec<Key>,
    rng: fastrand::Rng,
    tally: Tally,
}

#[derive(Default)]
struct Key {
    name: String,
    is_counter: bool,
    value: Option<u64>,
    /// Writes that got no answer. Each may land once, at any time.
    unanswered: Vec<Op>,
    /// Where a Redis Cluster has said that it is.
    port: Option<u16>,
}

#[derive(Clone, Copy, PartialEq, Debug)]
enum Op {
    Get,
    Set(u64),
    Delete,
    Increment,
}

impl Traffic {
    /// Each request goes to any of `ports`, and is given up after `patience`.
    pub fn start(protocol: &str, ports: &[u16], patience: Duration) -> Self {
        let shared = Arc::<Shared>::default();
        let start = |number: usize| {
            let key = |at| Key {
                name: format!("checked:{number}:{at}"),
                is_counter: at % 4 == 0,
                ..Key::default()
            };
            let mut client = Client {
                is_redis: protocol == "redis",
                ports: ports.to_vec(),
                patience,
                connections: HashMap::new(),
                keys: (0..KEYS_A_CLIENT).map(key).collect(),
                rng: fastrand::Rng::with_seed(number as u64),
                tally: Tally::default(),
            };
            (0..KEYS_A_CLIENT).for_each(|at| client.insist(at, Op::Set(0)));
            let shared = Arc::clone(&shared);
            thread::spawn(move || client.run(&shared))
        };
        Self { clients: (0..CLIENTS).map(start).collect(), shared }
    }

    /// Waits until every key has had about one more request.
    pub fn let_run(&self) {
        let goal = self.shared.requests.load(Relaxed) + (CLIENTS * KEYS_A_CLIENT) as u64;
        eventually(|| self.shared.requests.load(Relaxed) >= goal);
    }

    /// Stops, and reads every key once more.
    pub fn finish(mut self) -> Tally {
        self.shared.is_over.store(true, Relaxed);
        let mut all = Tally::default();
        for mut client in self.clients.drain(..).map(|client| client.join().unwrap()) {
            all.worst_stall = all.worst_stall.max(client.tally.worst_stall);
            (0..KEYS_A_CLIENT).for_each(|at| client.insist(at, Op::Get));
            all.requests += client.tally.requests;
            all.errors.extend(client.tally.errors);
            all.wrong.extend(client.tally.wrong);
        }
        all
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.shared.is_over.store(true, Relaxed);
    }
}

impl Client {
    fn run(mut self, shared: &Shared) -> Self {
        let end = Instant::now() + LONGEST_RUN;
        self.tally = Tally::default();
        while !shared.is_over.load(Relaxed) && Instant::now() < end {
            let at = self.rng.usize(..KEYS_A_CLIENT);
            let op = match self.rng.u8(..10) {
                0..5 => Op::Get,
                _ if self.keys[at].is_counter => Op::Increment,
                5 => Op::Delete,
                _ => Op::Set(self.tally.requests + 1),
            };
            let is_answered = self.check(at, op);
            shared.requests.fetch_add(1, Relaxed);
            thread::sleep(if is_answered { GAP } else { GAP * 10 });
        }
        self
    }

    fn insist(&mut self, at: usize, op: Op) {
        eventually(|| self.check(at, op));
    }

    /// Returns whether it was answered.
    fn check(&mut self, at: usize, op: Op) -> bool {
        let start = Instant::now();
        let outcome = self.ask(at, op);
        self.tally.worst_stall = self.tally.worst_stall.max(start.elapsed());
        self.tally.requests += 1;
        let key = &mut self.keys[at];
        match outcome {
            Ok(seen) => {
                self.tally.wrong.extend(key.learn(op, seen).map(|why| (key.name.clone(), why)));
                true
            }
            Err(error) => {
                let is_unsent =
                    error.contains("was not sent") || error.contains("refused (os error");
                key.unanswered.extend((op != Op::Get && !is_unsent).then_some(op));
                self.tally.errors.push(error);
                false
            }
        }
    }

    /// Returns the key's value, where the reply has it.
    fn ask(&mut self, at: usize, op: Op) -> Result<Option<u64>, String> {
        let name = &self.keys[at].name;
        let request = match (op, self.is_redis) {
            (Op::Get, _) => format!("get {name}\r\n"),
            (Op::Set(value), true) => format!("set {name} {value}\r\n"),
            (Op::Set(value), false) => format!("set {name} 0 0 20\r\n{value:020}\r\n"),
            (Op::Delete, true) => format!("del {name}\r\n"),
            (Op::Delete, false) => format!("delete {name}\r\n"),
            (Op::Increment, true) => format!("incr {name}\r\n"),
            (Op::Increment, false) => format!("incr {name} 1\r\n"),
        };
        let mut port = self.keys[at].port.unwrap_or_else(|| *self.rng.choice(&self.ports).unwrap());
        let mut reply = self.exchange(port, &request)?;
        while reply.starts_with("-MOVED") || reply.starts_with("-ASK") {
            port = reply.rsplit(':').next().unwrap().parse().unwrap();
            if reply.starts_with("-ASK") {
                self.exchange(port, "asking\r\n")?;
            } else {
                self.keys[at].port = Some(port);
            }
            reply = self.exchange(port, &request)?;
        }
        let is_error = reply.starts_with('-') || reply.contains("ERROR");
        if is_error { Err(reply) } else { Ok(reply.trim_start_matches(':').parse().ok()) }
    }

    /// Returns the reply's value, or its one line.
    fn exchange(&mut self, port: u16, request: &str) -> Result<String, String> {
        let mut attempt = || {
            let connection = match self.connections.entry(port) {
                Entry::Occupied(open) => open.into_mut(),
                Entry::Vacant(vacant) => {
                    let stream = TcpStream::connect(("127.0.0.1", port))?;
                    stream.set_read_timeout(Some(self.patience))?;
                    vacant.insert(BufReader::new(stream))
                }
            };
            connection.get_mut().write_all(request.as_bytes())?;
            let mut line = || connection.lines().next().ok_or(io::ErrorKind::UnexpectedEof)?;
            let value = match line()? {
                first if first.starts_with("VALUE") => (line()?, line()?).0,
                first if first.starts_with('$') && first != "$-1" => line()?,
                first => first,
            };
            io::Result::Ok(value.trim().to_owned())
        };
        attempt().map_err(|error| {
            self.connections.remove(&port);
            error.to_string()
        })
    }
}

impl Key {
    /// Returns what is wrong with having seen this, if anything.
    fn learn(&mut self, op: Op, seen: Option<u64>) -> Option<String> {
        let expected = op.applied_to(self.value);
        if matches!(op, Op::Set(_) | Op::Delete) {
            self.value = expected;
            return None;
        }
        self.value = seen;
        let landed = match seen.zip(expected) {
            _ if seen == expected => return None,
            Some((seen, expected)) if self.is_counter => {
                Some(0..seen.wrapping_sub(expected) as usize)
                    .filter(|it| it.end <= self.unanswered.len())
            }
            _ if self.is_counter => None,
            _ => self
                .unanswered
                .iter()
                .position(|it| it.applied_to(None) == seen)
                .map(|at| at..at + 1),
        };
        let is_explained = landed.map(|landed| drop(self.unanswered.drain(landed))).is_some();
        (!is_explained).then(|| format!("{op:?} gave {seen:?}, and not {expected:?}"))
    }
}

impl Op {
    fn applied_to(self, value: Option<u64>) -> Option<u64> {
        match self {
            Self::Get => value,
            Self::Set(value) => Some(value),
            Self::Delete => None,
            Self::Increment => Some(value.unwrap_or(0) + 1),
        }
    }
}
