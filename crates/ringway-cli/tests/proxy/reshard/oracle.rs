//! Seeded commands get the same replies from a pool that is being resharded as from one plain Redis,
//! and leave the same keys.

mod contents;
mod deadlines;
mod several_clients;
mod workload;

use std::collections::BTreeSet;
use std::time::{Duration, Instant};

use redis::{Connection, Value as Reply};
use ringway::Placement;
use ringway_testkit::{DelayRelay, Redis};

use self::contents::{Contents, canonical};
use self::deadlines::now;
use self::workload::{Batch, Workload};
use super::support::*;
use crate::scenarios::seed;

/// Grows, shrinks, and does both at once.
const MOVES: [&str; 3] = ["abcd", "bd", "abc"];
const DATABASES: u8 = 3;
/// An idle server ends a wait only at a tick of its clock.
const QUICK_CLOCK: &[&str] = &["--hz", "500"];
const FIRST_BATCHES: usize = 150;
/// The copier talks to the proxy in every phase, so this makes each last for many commands.
const ADMIN_ROUND_TRIP: Duration = Duration::from_millis(30);

struct SlowMove {
    copier: Process,
    give_up: Instant,
    _relay: DelayRelay,
}

impl SlowMove {
    fn start(site: &Site, nodes: &str) -> Self {
        let relay =
            DelayRelay::to(format!("127.0.0.1:{}", site.proxies[0].admin), ADMIN_ROUND_TRIP);
        let flags = format!("--admin {} --rate 2000 --timeout 60 --max-pause 30", relay.port());
        let copier =
            Process::spawn(|_| site.ringway(&format!("reshard {nodes}.toml --yes {flags}")));
        Self { copier, give_up: Instant::now() + PATIENT * 2, _relay: relay }
    }

    /// It must end in success.
    fn goes_on(&mut self) -> bool {
        assert!(Instant::now() < self.give_up, "it goes on: {}", self.copier.log());
        let is_running = self.copier.is_running();
        if !is_running {
            assert_succeeds(&mut self.copier);
        }
        is_running
    }
}

struct Twins {
    site: Site,
    plain: Redis,
    /// To the proxy, and to the plain server.
    clients: [Connection; 2],
    workload: Workload,
}

impl Twins {
    fn start(seed: u64) -> Self {
        let mut site =
            Site::with(BINARY, "redis", &[QUICK_CLOCK; 4]).option("databases", DATABASES);
        let plain = Redis::with(QUICK_CLOCK);
        site.add_proxy("abc.toml --timeout 60");
        let mut clients = [site.proxies[0].port, plain.port].map(connect);
        let mut workload = Workload::new(seed, &mut clients);
        workload.deadlines.slack = if plain.has("PEXPIRETIME") { 0 } else { 50 };
        Self { site, plain, clients, workload }
    }

    fn compare_replies(&mut self, batch: &Batch, when: &str) {
        let packed: Vec<_> = batch.commands.iter().map(|it| encoded(&it.words)).collect();
        let start = now();
        let [ours, theirs] = self.clients.each_mut().map(|client| {
            client.send_packed_command(packed.concat().as_bytes()).unwrap();
            packed.iter().map(|_| client.recv_response().unwrap()).collect::<Vec<_>>()
        });
        self.workload.deadlines.note_sent(start..=now());
        for ((command, ours), theirs) in batch.commands.iter().zip(ours).zip(theirs) {
            self.workload.note_reply(command, &theirs);
            let agree = match (&ours, &theirs) {
                (Reply::Int(ours), Reply::Int(theirs))
                    if command.words.starts_with("PEXPIRETIME") =>
                {
                    self.workload.deadlines.agree(*ours, *theirs)
                }
                _ => canonical(&ours) == canonical(&theirs),
            };
            assert!(agree, "{when}: {} gave {ours:?}, and not {theirs:?}", command.words);
        }
    }

    /// Returns the phases in which a batch was sent.
    fn reshard(&mut self, nodes: &str) -> BTreeSet<&'static str> {
        let (admin, mut phases) = (self.site.proxies[0].admin, BTreeSet::new());
        let mut slow_move = SlowMove::start(&self.site, nodes);
        while slow_move.goes_on() {
            let (batch, phase) = (self.workload.batch(), phase(admin));
            self.compare_replies(&batch, &format!("{phase}, on the way to {nodes}"));
            phases.insert(phase);
        }
        phases
    }

    fn compare_contents(&mut self, nodes: &str) {
        let last = self.workload.await_short_lived();
        self.compare_replies(&last, &format!("after the move to {nodes}"));

        let keys = compare_servers(&self.site, nodes, &self.plain, |ours, theirs| {
            self.workload.deadlines.agree(ours, theirs)
        });
        assert!(keys > 1000, "only {keys} keys");
    }
}

/// Reads the servers themselves, so that a copy that is left behind shows too. Returns how many
/// keys there are.
fn compare_servers(
    site: &Site,
    nodes: &str,
    plain: &Redis,
    deadlines_agree: impl Fn(i64, i64) -> bool,
) -> usize {
    let mut expected = Contents::of(&mut connect(plain.port)).0;
    let placement = Placement::new(&site.topology(nodes)).unwrap();
    let (keys, mut faults) = (expected.len(), Vec::new());
    for (node, &port) in ["a", "b", "c", "d"].into_iter().zip(&site.ports) {
        for (key, ours) in Contents::of(&mut connect(port)).0 {
            let is_owner = placement.locate(&key.1).unwrap().name() == node;
            match is_owner.then(|| expected.remove(&key)).flatten() {
                None => faults.push(format!("{key:?} should not be on {node}: {ours:?}")),
                Some(theirs)
                    if ours.value != theirs.value
                        || !deadlines_agree(ours.deadline, theirs.deadline) =>
                {
                    faults.push(format!("{key:?} is {ours:?}, and not {theirs:?}"));
                }
                Some(_) => {}
            }
        }
    }
    let lost = expected.iter().map(|(key, theirs)| format!("{key:?} is lost: {theirs:?}"));
    faults.splice(..0, lost);
    let (count, some) = (faults.len(), &faults[..faults.len().min(10)]);
    assert!(faults.is_empty(), "{count} keys differ under {nodes}:\n{}", some.join("\n"));
    keys
}

/// RESP3 tells sets and maps, whose order means nothing, from arrays.
fn connect(port: u16) -> Connection {
    let client = redis::Client::open(format!("redis://127.0.0.1:{port}/?protocol=resp3")).unwrap();
    let connection = client.get_connection().unwrap();
    connection.set_read_timeout(Some(PATIENT)).unwrap();
    connection
}

fn phase(admin: u16) -> &'static str {
    let metrics = http_get(admin, "/metrics", "").1;
    let is_on = |it: &_| metrics.contains(&format!("_phase{{phase=\"{it}\",pool=\"default\"}} 1"));
    PHASES.into_iter().find(is_on).unwrap_or("idle")
}

#[test]
fn a_pool_that_is_being_resharded_answers_and_ends_as_one_server_does() {
    let seed = seed();
    println!("seed {seed}");
    let mut twins = Twins::start(seed);
    for _ in 0..FIRST_BATCHES {
        let batch = twins.workload.batch();
        twins.compare_replies(&batch, "before any move");
    }
    // The client never rests, so it meets every hold. If a busy machine makes it miss another
    // phase, the moves are made again.
    let mut phases = BTreeSet::new();
    let has_spanned_them = (0..5).any(|_| {
        for nodes in MOVES {
            phases.extend(twins.reshard(nodes));
            twins.compare_contents(nodes);
        }
        phases.contains("copying") && phases.contains("cleaning")
    });
    assert!(has_spanned_them, "only {phases:?}");
    assert_eq!(twins.workload.never_succeeded(), [""; 0]);
}
