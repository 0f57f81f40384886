//! One subscriber never reads, while others on its channel must get every message.

use std::io::{self, ErrorKind};
use std::time::Instant;

use ringway_testkit::{Process, Site};

use crate::client::{Client, encoded};
use crate::command::ringway;
use crate::measure::{header, row};
use crate::proxy_memory::mib;

const BUDGET_MIB: usize = 64;
const READERS: usize = 4;
const MESSAGE_BYTES: usize = 16 << 10;
const MESSAGES: usize = 4 * (BUDGET_MIB << 20) / MESSAGE_BYTES;
const BATCH: usize = 16;

pub fn closed() {
    // With no proxy, the server's own limit is the budget.
    let limit: &[&str] = &["--client-output-buffer-limit", &format!("pubsub {BUDGET_MIB}mb 0 0")];
    let mut site = Site::with(ringway().get_program(), "redis", &[limit; 2]);
    site.add_proxy(&format!("b.toml --max-memory {BUDGET_MIB}mb"));
    header(&[
        &format!("With a budget of {BUDGET_MIB} MiB"),
        "Closed once this was published",
        "Peak resident",
        "Messages that each other got",
        "Messages a second",
        "Ratio",
    ]);
    let proxy = &site.proxies[0];
    let contenders: [(_, _, &Process); 2] =
        [("no proxy", site.ports[0], &site.servers[0]), ("Ringway", proxy.port, &proxy.process)];
    let runs = contenders.map(|(_, port, _)| publish(port));
    for ((name, _, process), (closed_at, rate)) in contenders.iter().zip(runs) {
        row(&[
            name,
            &format!("**{} MiB**", (closed_at * MESSAGE_BYTES) >> 20),
            &mib(process, "VmHWM"),
            &format!("All {MESSAGES}, in order"),
            &format!("{rate:.0}"),
            &format!("{:.2}×", rate / runs[0].1),
        ]);
    }
}

/// Returns how many messages were published before the one that never reads was gone, and the rate.
fn publish(port: u16) -> (usize, f64) {
    let mut stalled = Client::subscribed(port, "news");
    let mut readers = [(); READERS].map(|()| Client::subscribed(port, "news"));
    let (mut publisher, filler) = (Client::to(port), "x".repeat(MESSAGE_BYTES - 8));
    let (start, mut heard_by_all) = (Instant::now(), 0);
    for first in (0..MESSAGES).step_by(BATCH) {
        let batch = |word| -> String {
            (first..first + BATCH)
                .map(|it| encoded(&format!("{word} news {it:08}{filler}")))
                .collect()
        };
        publisher.send(&batch("PUBLISH"));
        heard_by_all += (0..BATCH).filter(|_| publisher.number() > READERS).count();
        let messages = batch("message");
        readers.iter_mut().for_each(|reader| reader.expect(&messages));
    }
    let rate = MESSAGES as f64 / start.elapsed().as_secs_f64();
    let end = io::copy(&mut stalled.0, &mut io::sink()).map_err(|error| error.kind());
    assert!(matches!(end, Ok(_) | Err(ErrorKind::ConnectionReset)), "it was not closed: {end:?}");
    (heard_by_all, rate)
}
