//! Seeded commands get the same replies from a pool that is being resharded as from one plain Redis,
//! and leave the same keys.

mod contents;
mod deadlines;
mod workload;

use std::collections::BTreeSet;
use std::time::Duration;

use redis::{Connection, Value as Reply};
use ringway::Placement;
use ringway_testkit::{DelayRelay, Redis};

use self::contents::{Contents, canonical};
use self::deadlines::now;
use self::workload::{Batch, Workload};
use super::support::*;

/// Grows, shrinks, and does both at once.
const MOVES: [&str; 3] = ["abcd", "bd", "abc"];
const FIRST_BATCHES: usize = 150;
/// The copier talks to the proxy in every phase, so this makes each last for many commands.
const ADMIN_ROUND_TRIP: Duration = Duration::from_millis(30);

struct Twins {
    site: Site,
    plain: Redis,
    /// To the proxy, and to the plain server.
    clients: [Connection; 2],
    workload: Workload,
}

impl Twins {
    fn start(seed: u64) -> Self {
        let (mut site, plain) = (Site::new(BINARY, "redis"), Redis::start());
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
        let admin = self.site.proxies[0].admin;
        let relay = DelayRelay::to(format!("127.0.0.1:{admin}"), ADMIN_ROUND_TRIP);
        let flags = format!("--admin {} --rate 2000 --timeout 60 --max-pause 30", relay.port());
        let command = self.site.ringway(&format!("reshard {nodes}.toml --yes {flags}"));
        let (mut copier, mut phases) = (Process::spawn(|_| command), BTreeSet::new());
        let give_up = std::time::Instant::now() + PATIENT * 2;
        while copier.is_running() {
            assert!(std::time::Instant::now() < give_up, "it goes on: {}", copier.log());
            let (batch, phase) = (self.workload.batch(), phase(admin));
            self.compare_replies(&batch, &format!("{phase}, on the way to {nodes}"));
            phases.insert(phase);
        }
        assert_succeeds(&mut copier);
        phases
    }

    /// Reads the servers themselves, so that a copy that is left behind shows too.
    fn compare_contents(&mut self, nodes: &str) {
        let last = self.workload.await_short_lived();
        self.compare_replies(&last, &format!("after the move to {nodes}"));

        let mut expected = Contents::of(&mut connect(self.plain.port)).0;
        assert!(expected.len() > 1000, "only {} keys", expected.len());
        let placement = Placement::new(&self.site.topology(nodes)).unwrap();
        let mut faults = Vec::new();
        for (node, &port) in ["a", "b", "c", "d"].into_iter().zip(&self.site.ports) {
            for (key, ours) in Contents::of(&mut connect(port)).0 {
                let is_owner = placement.locate(&key).unwrap().name() == node;
                match is_owner.then(|| expected.remove(&key)).flatten() {
                    None => faults.push(format!("{key} should not be on {node}: {ours:?}")),
                    Some(theirs)
                        if ours.value != theirs.value
                            || !self.workload.deadlines.agree(ours.deadline, theirs.deadline) =>
                    {
                        faults.push(format!("{key} is {ours:?}, and not {theirs:?}"));
                    }
                    Some(_) => {}
                }
            }
        }
        let lost = expected.iter().map(|(key, theirs)| format!("{key} is lost: {theirs:?}"));
        faults.splice(..0, lost);
        let (count, some) = (faults.len(), &faults[..faults.len().min(10)]);
        assert!(faults.is_empty(), "{count} keys differ under {nodes}:\n{}", some.join("\n"));
    }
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
    let seed = std::env::var("RINGWAY_SEED").map_or(1, |it| it.parse().unwrap());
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
