//! Plays several scenarios at once, a step at a time, in an order that the seed decides.

use std::collections::{BTreeMap, VecDeque};

use fastrand::Rng;
use ringway::Placement;
use ringway_testkit::{Redis, eventually};

use super::compare::canonical_stream;
use super::parse::{Scenario, Step, Verb, scenarios};
use super::seed;
use crate::frame::Frame;
use crate::support::{Wire, encoded};

/// An idle server ends a wait only at a tick of its clock.
pub const SERVER_ARGUMENTS: &[&str] = &["--notify-keyspace-events", "KEA", "--hz", "500"];
/// So that one hold meets clients in many states.
const AT_ONCE: usize = 60;
const BARRIER: &str = "barrier";

pub struct Player {
    /// Of the proxy, and of the plain server.
    ports: [u16; 2],
    /// To each server of the pool, and to the plain one.
    servers: [Vec<Wire>; 2],
    /// Each scenario that fits, with a protocol.
    all: Vec<(Scenario, u8)>,
    left: Vec<(Scenario, u8)>,
    playing: Vec<Run>,
    spare_clients: Vec<[Wire; 2]>,
    /// Every placement that the pool has had or is moving to.
    placements: Vec<Placement>,
    /// Where the last placement that is known to have been in force is among those.
    settled: usize,
    blocked_clients: usize,
    runs: usize,
    rng: Rng,
}

/// One scenario, under way.
struct Run {
    number: usize,
    protocol: u8,
    steps: VecDeque<Step>,
    first_placement: usize,
    clients: BTreeMap<char, Client>,
    transcript: String,
}

struct Client {
    /// To the proxy, and to the plain server.
    wires: [Wire; 2],
    unanswered: Vec<String>,
    watched: Vec<String>,
}

impl Player {
    /// `conditions` are those that the pool meets, as a scenario's `needs` spells them.
    pub fn new(
        proxy: u16,
        servers: &[u16],
        placement: Placement,
        plain: &Redis,
        conditions: &[&str],
    ) -> Self {
        let (version, is_valkey) = (plain.version(), plain.is_valkey());
        let is_met = |need: &str, protocol: u8| match need {
            "Redis 7.0" => version >= (7, 0, 0),
            "Redis 7.2" => version >= (7, 2, 0),
            "no Valkey" => !is_valkey,
            "RESP2" | "RESP3" => need == format!("RESP{protocol}"),
            "one node" | "no move" => conditions.contains(&need),
            _ => panic!("{need:?} is no condition"),
        };
        let mut all: Vec<_> =
            scenarios().into_iter().flat_map(|it| [(it.clone(), 2), (it, 3)]).collect();
        all.retain(|(it, protocol)| it.needs.iter().all(|need| is_met(need, *protocol)));
        Self {
            ports: [proxy, plain.port],
            servers: [servers.iter().copied().map(Wire::to).collect(), vec![Wire::to(plain.port)]],
            all,
            left: Vec::new(),
            playing: Vec::new(),
            spare_clients: Vec::new(),
            placements: vec![placement],
            settled: 0,
            blocked_clients: 0,
            runs: 0,
            rng: Rng::with_seed(seed()),
        }
    }

    /// Call it before the move starts. No scenario spans two moves, after which a proxy cannot tell
    /// that a watched key has stayed.
    pub fn move_begins(&mut self, to: Placement) {
        while !self.playing.is_empty() {
            self.advance_one();
        }
        self.placements.push(to);
    }

    pub fn move_ends(&mut self) {
        self.settled = self.placements.len() - 1;
    }

    /// Goes on until every scenario has been played to its end at least once.
    pub fn finish(&mut self) {
        while self.runs < self.all.len() {
            self.play();
        }
        while !self.playing.is_empty() {
            self.advance_one();
        }
    }

    /// Takes one step. Once all the scenarios have begun, it begins them again.
    pub fn play(&mut self) {
        while self.playing.len() < AT_ONCE {
            self.begin_one();
        }
        self.advance_one();
    }

    fn begin_one(&mut self) {
        if self.left.is_empty() {
            self.left = self.all.clone();
            self.rng.shuffle(&mut self.left);
        }
        let (Scenario { title, steps, .. }, protocol) = self.left.pop().unwrap();
        self.runs += 1;
        self.playing.push(Run {
            number: self.runs,
            protocol,
            steps: steps.into(),
            first_placement: self.settled,
            clients: BTreeMap::new(),
            transcript: format!("{title}, in RESP{protocol}:\n"),
        });
    }

    fn advance_one(&mut self) {
        let mut run = self.playing.swap_remove(self.rng.usize(..self.playing.len()));
        // No other scenario may see the pool between a push and the pop that it wakes.
        let mut next = run.steps.pop_front();
        while let Some(step) = next {
            self.take(&mut run, step);
            next = run.steps.pop_front_if(|step| step.verb == Verb::Wakes);
        }
        if !run.steps.is_empty() {
            return self.playing.push(run);
        }
        // Closing them would end their subscriptions at no known time.
        let names: Vec<_> = run.clients.keys().copied().collect();
        for client in names {
            self.take(&mut run, Step { client, verb: Verb::Streams, commands: Vec::new() });
            self.take(&mut run, Step { client, verb: Verb::Asks, commands: vec!["RESET".into()] });
            self.spare_clients.push(run.clients.remove(&client).unwrap().wires);
        }
    }

    fn take(&mut self, run: &mut Run, Step { client: name, verb, commands }: Step) {
        let (tagged, untagged) = (format!("{{{}}}", run.number), format!("{}/", run.number));
        let fill = |it: &String| it.replace('^', &tagged).replace('%', &untagged);
        let mut commands: Vec<_> = commands.iter().map(fill).collect();
        run.transcript += &format!("{name} {verb:?} {commands:?}\n");
        let _witness = Witness(run.transcript.clone());
        let mut client = run.clients.remove(&name).unwrap_or_else(|| self.connect(run.protocol));
        let [ours, theirs] = match verb {
            Verb::Asks => self.ask(&mut client, &commands, run.first_placement),
            Verb::Waits => {
                client.wires.iter_mut().for_each(|wire| send(wire, &commands));
                client.unanswered = std::mem::take(&mut commands);
                self.blocked_clients += 1;
                self.await_blocked();
                <_>::default()
            }
            Verb::Wakes => {
                commands = std::mem::take(&mut client.unanswered);
                self.blocked_clients -= 1;
                client.wires.each_mut().map(|wire| replies(wire, &commands))
            }
            Verb::Streams | Verb::Hears => {
                let placements = &self.placements[run.first_placement..];
                let is_one_node = placements.iter().all(|it| it.topology().nodes().len() == 1);
                let read = |wire| canonical_stream(stream(wire, &commands), is_one_node);
                client.wires.each_mut().map(read)
            }
        };
        run.clients.insert(name, client);

        let marked = commands.iter().filter(|it| it.starts_with('!')).count();
        let errors = theirs.iter().filter(|it| it.is_error()).count();
        let is_heard = verb != Verb::Hears || theirs.iter().any(Frame::is_message);
        assert!(marked == errors && is_heard, "the scenario is wrong: Redis gave {theirs:?}");
        assert!(ours == theirs, "the pool gave\n{ours:?}\nand Redis gave\n{theirs:?}");
    }

    fn connect(&mut self, protocol: u8) -> Client {
        let mut wires = self.spare_clients.pop().unwrap_or_else(|| self.ports.map(Wire::to));
        // `RESET` has gone back to RESP2.
        if protocol == 3 {
            wires.iter_mut().for_each(|wire| drop(wire.succeed("HELLO 3")));
        }
        Client { wires, unanswered: Vec::new(), watched: Vec::new() }
    }

    /// The pool may call off a transaction whose watched key has changed server. The plain server
    /// is then told to discard it.
    fn ask(&self, client: &mut Client, commands: &[String], since: usize) -> [Vec<Frame>; 2] {
        let [proxy, plain] = &mut client.wires;
        send(proxy, commands);
        let (ours, mut commands) = (replies(proxy, commands), commands.to_vec());
        let has_moved = |key: &String| {
            let owners = self.placements[since..].iter().map(|it| it.locate(key));
            owners.clone().zip(owners.skip(1)).any(|(old, new)| old != new)
        };
        let mut called_off = Vec::new();
        for (at, command) in commands.iter_mut().enumerate() {
            let mut words = command.split(' ');
            match words.next().unwrap() {
                _ if ours[at].text == "QUEUED" => {}
                "WATCH" => client.watched.extend(words.map(Into::into)),
                "EXEC" if ours[at].is_nil() && client.watched.iter().any(has_moved) => {
                    called_off.push(at);
                    client.watched.clear();
                    *command = "DISCARD".into();
                }
                "!EXEC" if ours[at].text.starts_with("EXECABORT") => client.watched.clear(),
                "EXEC" | "DISCARD" | "UNWATCH" | "RESET" => client.watched.clear(),
                _ => {}
            }
        }
        send(plain, &commands);
        let mut theirs = replies(plain, &commands);
        called_off.into_iter().for_each(|at| theirs[at] = ours[at].clone());
        [ours, theirs]
    }

    /// Asks the servers themselves, and twice, since a wait that moves meanwhile counts double.
    fn await_blocked(&mut self) {
        let blocked_on = |server: &mut Wire| {
            let info = server.ask("INFO clients");
            let line = info.lines().find_map(|it| it.strip_prefix("blocked_clients:"));
            line.unwrap().parse::<usize>().unwrap()
        };
        for servers in &mut self.servers {
            let mut is_reached =
                || servers.iter_mut().map(blocked_on).sum::<usize>() == self.blocked_clients;
            eventually(|| (0..5).any(|_| is_reached() && is_reached()));
        }
    }
}

/// Shows the scenario in which a step fails, wherever it does.
struct Witness(String);

impl Drop for Witness {
    fn drop(&mut self) {
        if std::thread::panicking() {
            eprintln!("{}", self.0);
        }
    }
}

fn send(wire: &mut Wire, commands: &[String]) {
    let plain = commands.iter().map(|it| encoded(it.trim_start_matches(['!', '~'])));
    wire.send(plain.collect::<String>());
}

fn replies(wire: &mut Wire, commands: &[String]) -> Vec<Frame> {
    let read = |command: &String| {
        let mut reply = wire.frame();
        if command.starts_with('~') {
            reply.items.sort();
        }
        reply
    };
    commands.iter().map(read).collect()
}

fn stream(wire: &mut Wire, commands: &[String]) -> Vec<Frame> {
    send(wire, &[commands, &[format!("PING {BARRIER}")]].concat());
    let mut frames = vec![wire.frame()];
    while frames.last().unwrap().last_text() != BARRIER {
        frames.push(wire.frame());
    }
    frames
}
