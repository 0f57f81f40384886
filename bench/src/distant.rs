//! Moves between Redis servers that are a network's round trip away.

use std::time::{Duration, Instant};

use ringway_testkit::Site;

use crate::attempt::{Outcome, attempt, median_of, repeated, verdict};
use crate::command::ringway;
use crate::measure::{header, median, ms, row};
use crate::migrate::Run;
use crate::store::fill;
use crate::workload::Keys;
use crate::writer::Writer;

const KEYS: usize = 1_000_000;
const FAR: Duration = Duration::from_millis(2);
const NEAR: Duration = Duration::from_micros(500);
const WRITES_A_SECOND: u64 = 10_000;

struct Trial {
    outcome: Outcome,
    /// In seconds, as measured before the move.
    round_trip: f64,
    writes_a_second: f64,
}

pub fn moves() {
    header(&[
        "Command",
        "Nodes",
        "Keys",
        "Round trip",
        "Outcome",
        "Keys moved",
        "Time",
        "Keys moved a second",
        "Against 3 → 4",
    ]);
    // With four times the keys, 16 → 15 moves about as many as 3 → 4.
    let shapes = [([3, 4], KEYS), ([16, 15], KEYS), ([16, 15], 4 * KEYS)];
    rates("reshard", &shapes);
    rates("migrate", &shapes[..2]);
    println!();
    under_writes();
}

/// The first shape is the one that the others are held against.
fn rates(command: &str, shapes: &[([usize; 2], usize)]) {
    let mut first = None;
    for (at, &(nodes, count)) in shapes.iter().enumerate() {
        let keys = Keys::new(count);
        let trials = repeated(|| quiet(command, nodes, &keys), |it| it.outcome.is_err());
        let rate = figure(&trials, |it| it.moved / it.seconds);
        let ratio = rate.zip(first).map(|(rate, first)| rate / first);
        if at == 0 {
            first = rate;
        }
        row(&[
            &format!("`{command}`"),
            &format!("{} → {}", nodes[0], nodes[1]),
            &count,
            &ms(median_of(&trials, |it| it.round_trip)),
            &verdict(trials.iter().map(|it| &it.outcome)),
            &cell(figure(&trials, |it| it.moved), |it| format!("{it:.0}")),
            &cell(figure(&trials, |it| it.seconds), |it| format!("{it:.1} s")),
            &cell(rate, |it| format!("{it:.0}")),
            &cell(ratio, |it| format!("**{it:.2}×**")),
        ]);
    }
}

fn under_writes() {
    let keys = Keys::new(KEYS);
    let trials = repeated(|| busy(&keys), |it| it.outcome.is_err());
    header(&[
        "Nodes",
        "Round trip",
        "Writes a second to the leaving node",
        "Outcome",
        "Time",
        "Pause",
    ]);
    row(&[
        &"16 → 15",
        &ms(median_of(&trials, |it| it.round_trip)),
        &format!("{:.0}", median_of(&trials, |it| it.writes_a_second)),
        &verdict(trials.iter().map(|it| &it.outcome)),
        &cell(figure(&trials, |it| it.seconds), |it| format!("{it:.1} s")),
        &cell(figure(&trials, |it| it.pause_ms), |it| format!("**{it:.1} ms**")),
    ]);
}

/// `reshard` runs under the light, checked traffic of the other sections.
fn quiet(command: &str, nodes: [usize; 2], keys: &Keys) -> Trial {
    let [old, new] = nodes.map(Site::first_nodes);
    let (mut site, round_trip) = site(nodes, keys, FAR);
    let outcome = if command == "migrate" {
        attempt(site.ringway(&format!("migrate {old}.toml {new}.toml")), |_| ())
    } else {
        site.add_proxy(&format!("{old}.toml --threads 1"));
        let traffic = site.traffic(Duration::from_secs(60));
        // A pool whose move has failed may not answer the last reads.
        attempt(site.reshard(&format!("{new}.toml")), |_| ()).and_then(|run| {
            let tally = traffic.finish();
            match (tally.errors.len(), tally.wrong.len()) {
                (0, 0) => Ok(run),
                (errors, wrong) => Err(format!("{errors} errors and {wrong} wrong replies")),
            }
        })
    };
    Trial { outcome, round_trip, writes_a_second: 0.0 }
}

fn busy(keys: &Keys) -> Trial {
    let [old, new] = [16, 15].map(Site::first_nodes);
    let (mut site, round_trip) = site([16, 15], keys, NEAR);
    site.add_proxy(&format!("{old}.toml --threads 1"));
    let (port, leaving) = (site.proxies[0].port, &old[new.len()..]);
    let writer = Writer::start(port, keys, &site.topology(old), leaving, WRITES_A_SECOND);
    let outcome = attempt(site.reshard(&format!("{new}.toml")), |_| ());
    let (writes_a_second, written) = writer.finish();
    Trial { outcome: outcome.and_then(|run| written.map(|()| run)), round_trip, writes_a_second }
}

/// Returns the median time of a `PING` with it.
fn site([old, new]: [usize; 2], keys: &Keys, round_trip: Duration) -> (Site, f64) {
    let servers = vec![&[][..]; old.max(new)];
    let site = Site::with(ringway().get_program(), "redis", &servers).distant(round_trip);
    fill(&site.direct_topology(Site::first_nodes(old)), keys);
    let client = redis::Client::open(format!("redis://{}", site.addresses[0])).unwrap();
    let mut connection = client.get_connection().unwrap();
    let ping = |_| {
        let start = Instant::now();
        redis::cmd("PING").exec(&mut connection).unwrap();
        start.elapsed().as_secs_f64()
    };
    (site, median((0..51).map(ping).collect()))
}

/// The median, unless a run failed.
fn figure(trials: &[Trial], of: fn(&Run) -> f64) -> Option<f64> {
    trials.iter().map(|it| it.outcome.as_ref().ok().map(of)).collect::<Option<_>>().map(median)
}

fn cell(figure: Option<f64>, show: fn(f64) -> String) -> String {
    figure.map(show).unwrap_or_default()
}
