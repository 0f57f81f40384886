//! How long a job or a message takes to reach a client that waits for it, with the proxy and without.

use std::time::Instant;

use ringway_testkit::Site;

use crate::client::{Client, encoded};
use crate::command::ringway;
use crate::load::VALUE;
use crate::measure::{header, median, row};

const ROUNDS: usize = 15;
const DELIVERIES: usize = 1000;

/// Takes the ports of the clients' address and of the server, and returns each delivery's time.
type Work = fn(u16, u16) -> Vec<f64>;

pub fn times() {
    let mut site = Site::with(ringway().get_program(), "redis", &[&[]]);
    site.add_proxy("a.toml --threads 1");
    let (proxy, server) = (site.proxies[0].port, site.ports[0]);
    header(&["From", "No proxy", "Ringway", "Ratio", "p99, no proxy", "p99, Ringway"]);
    let works: [(_, Work); 2] =
        [("`RPUSH` to a waiting `BLPOP`'s reply", jobs), ("`PUBLISH` to a subscriber", messages)];
    for (name, work) in works {
        let rounds = [(); ROUNDS].map(|()| {
            [server, proxy].map(|port| {
                let mut times = work(port, server);
                times.sort_by(f64::total_cmp);
                [times[DELIVERIES / 2], times[DELIVERIES * 99 / 100]]
            })
        });
        let of = |at: usize, figure: usize| {
            format!("{:.0} µs", median(rounds.iter().map(|it| it[at][figure]).collect()) * 1e6)
        };
        let ratio = median(rounds.iter().map(|[direct, ours]| ours[0] / direct[0]).collect());
        row(&[&name, &of(0, 0), &of(1, 0), &format!("**{ratio:.2}×**"), &of(0, 1), &of(1, 1)]);
    }
}

fn jobs(port: u16, server: u16) -> Vec<f64> {
    let [mut consumer, mut producer, mut server] = [port, port, server].map(Client::to);
    let [pop, push, job] =
        ["BLPOP jobs 0".into(), format!("RPUSH jobs {VALUE}"), format!("jobs {VALUE}")]
            .map(|it| encoded(&it));
    let deliver = |_| {
        consumer.send(&pop);
        server.await_blocked(1);
        time(&mut producer, &push, &mut consumer, &job)
    };
    (0..DELIVERIES).map(deliver).collect()
}

fn messages(port: u16, _server: u16) -> Vec<f64> {
    // The last round's subscriber may not be gone yet.
    let channel = format!("news:{}", fastrand::u32(..));
    let (mut subscriber, mut publisher) = (Client::subscribed(port, &channel), Client::to(port));
    let [publish, message] =
        ["PUBLISH", "message"].map(|it| encoded(&format!("{it} {channel} {VALUE}")));
    (0..DELIVERIES).map(|_| time(&mut publisher, &publish, &mut subscriber, &message)).collect()
}

fn time(sender: &mut Client, request: &str, receiver: &mut Client, delivery: &str) -> f64 {
    let start = Instant::now();
    sender.send(request);
    receiver.expect(delivery);
    let seconds = start.elapsed().as_secs_f64();
    sender.expect(":1\r\n");
    seconds
}
