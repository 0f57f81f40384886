//! Many clients at once use queues, channels and watches, while the pool goes from one node to
//! three and back.

mod events;
mod messages;
mod queues;
mod watches;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};
use std::thread::{self, JoinHandle};
use std::time::Duration;

use fastrand::Rng;

use super::support::*;
use crate::frame::Frame;
use crate::scenarios::{SERVER_ARGUMENTS, seed};

/// The first node by name is home. It stays in some moves, and changes in others.
const TOPOLOGIES: [&str; 6] = ["a", "b", "bcd", "abc", "cd", "a"];
const MOST_STEPS: u64 = 1_000_000;

struct Stress {
    site: Site,
    is_over: Arc<AtomicBool>,
    paces: Vec<(String, Arc<Progress>)>,
    connections: usize,
    rng: Rng,
}

#[derive(Default)]
struct Progress {
    steps: AtomicU64,
    has_ended: AtomicBool,
}

/// A client's side of the run.
struct Pace {
    progress: Arc<Progress>,
    is_over: Arc<AtomicBool>,
    rng: Rng,
}

impl Stress {
    /// One proxy keeps its record in a file, and several keep it in etcd.
    fn start(proxies: usize) -> Self {
        let mut site = Site::with(BINARY, "redis", &[SERVER_ARGUMENTS; 4]).option("databases", 16);
        site.etcd = (proxies > 1).then(|| Etcd::start(1));
        (0..proxies).for_each(|_| site.add_proxy("a.toml --timeout 60 --threads 2"));
        let rng = Rng::with_seed(seed());
        Self { site, is_over: Arc::default(), paces: Vec::new(), connections: 0, rng }
    }

    /// To each proxy in turn, in either protocol.
    fn connect(&mut self) -> Wire {
        self.connections += 1;
        let proxy = &self.site.proxies[self.connections % self.site.proxies.len()];
        Wire::speaking(self.rng.u8(2..=3), proxy.port)
    }

    fn spawn<T: Send + 'static>(
        &mut self,
        name: &str,
        client: impl FnOnce(&mut Pace) -> T + Send + 'static,
    ) -> JoinHandle<T> {
        let (progress, is_over) = (Arc::<Progress>::default(), Arc::clone(&self.is_over));
        self.paces.push((name.to_owned(), Arc::clone(&progress)));
        let mut pace = Pace { progress, is_over, rng: self.rng.fork() };
        thread::Builder::new().name(name.to_owned()).spawn(move || client(&mut pace)).unwrap()
    }

    /// Every client must get on before, between and after the moves. Then they are told to end.
    fn make_moves(&self) {
        for nodes in &TOPOLOGIES[1..] {
            self.await_progress();
            println!("on the way to {nodes}");
            let arguments = format!("{nodes}.toml --yes --timeout 60 --max-pause 30");
            succeeded(self.site.reshard(&arguments).output());
        }
        self.await_progress();
        self.is_over.store(true, Relaxed);
    }

    fn await_progress(&self) {
        let steps: Vec<_> = self.paces.iter().map(|(_, it)| it.steps.load(Relaxed)).collect();
        for ((name, progress), before) in self.paces.iter().zip(steps) {
            let give_up = std::time::Instant::now() + PATIENT;
            while progress.steps.load(Relaxed) < before + 3 {
                assert!(!progress.has_ended.load(Relaxed), "{name} has failed");
                assert!(std::time::Instant::now() < give_up, "{name} is stuck");
                thread::sleep(Duration::from_millis(5));
            }
        }
    }
}

impl Pace {
    fn note_step(&self) -> u64 {
        self.progress.steps.fetch_add(1, Relaxed)
    }

    /// Numbers the steps from 0, until the run is over. It rests before some, so that a hold finds
    /// other clients both busy and waiting.
    fn next_step(&mut self) -> Option<u64> {
        if self.rng.u8(..3) == 0 {
            thread::sleep(Duration::from_millis(self.rng.u64(..12)));
        }
        Some(self.note_step()).filter(|&step| step < MOST_STEPS && !self.is_over.load(Relaxed))
    }
}

impl Drop for Pace {
    fn drop(&mut self) {
        self.progress.has_ended.store(true, Relaxed);
    }
}

/// A subscriber that keeps all that it hears.
struct Listener {
    wire: Wire,
    thread: JoinHandle<Vec<Frame>>,
}

impl Listener {
    /// Each of `subscriptions` is a command with one channel or pattern.
    fn start(stress: &mut Stress, subscriptions: &[String]) -> Self {
        let mut reader = stress.connect();
        subscriptions.iter().for_each(|command| drop(reader.succeed(command)));
        let wire = Wire::over(reader.0.get_ref().try_clone().unwrap());
        let thread = stress.spawn(&subscriptions[0], move |pace| {
            let frames = std::iter::repeat_with(|| reader.frame());
            let heard = frames.take_while(|frame| frame.last_text() != "barrier");
            let check = |frame: &Frame| {
                assert!(frame.is_message(), "{frame:?} is no message");
                pace.note_step();
            };
            heard.inspect(check).collect()
        });
        Self { wire, thread }
    }

    /// The channel and the payload of everything that was published before this call.
    fn finish(mut self) -> Vec<[String; 2]> {
        self.wire.send(encoded("PING barrier"));
        let ends = |frame: &Frame| frame.items.last_chunk().unwrap().clone().map(|it| it.text);
        self.thread.join().unwrap().iter().map(ends).collect()
    }
}

/// Names the first number that is out of place, since the lists are long.
#[track_caller]
fn assert_counts_up(numbers: &[u64], count: u64, what: &str) {
    if let Some(at) = (0..).zip(numbers).position(|(expected, &number)| number != expected) {
        let near = &numbers[at.saturating_sub(3)..numbers.len().min(at + 6)];
        panic!("{what}: {at} is not in its place, amid {near:?}");
    }
    assert_eq!(numbers.len() as u64, count, "{what}: the count is wrong");
}
