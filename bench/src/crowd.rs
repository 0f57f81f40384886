//! A pool's only node is replaced while thousands of clients are blocked on it or subscribed.

use std::thread;
use std::time::{Duration, Instant};

use ringway_testkit::{Etcd, Process, Site};

use crate::client::{Client, allow_many_clients, encoded};
use crate::command::ringway;
use crate::measure::{header, median, row};
use crate::migrate;
use crate::store::fill;
use crate::workload::Keys;

/// Of each kind.
const CROWD: usize = 5000;
const ROUNDS: usize = 3;
const KEYS: usize = 10_000;
/// The plain client rests this long after each reply.
const GAP: Duration = Duration::from_millis(1);
/// In a move, a client takes one for itself, and one for each of the two servers.
const DESCRIPTORS_A_CLIENT: usize = 3;
const SPARE_DESCRIPTORS: usize = 500;
const MIB: f64 = (1 << 20) as f64;

#[derive(Clone, Copy, Debug)]
struct Crowd {
    blocked: usize,
    subscribers: usize,
    /// As few as the limit on descriptors allows. Several share etcd.
    proxies: usize,
}

struct Round {
    proxies_mib: f64,
    server_mib: f64,
    pause_ms: f64,
    worst_wait_ms: f64,
}

pub fn moved() {
    let clients_a_proxy = (allow_many_clients() - SPARE_DESCRIPTORS) / DESCRIPTORS_A_CLIENT;
    let crowds = [(0, 0), (CROWD, 0), (0, CROWD), (CROWD, CROWD)].map(|(blocked, subscribers)| {
        let proxies = (blocked + subscribers).div_ceil(clients_a_proxy).max(1);
        Crowd { blocked, subscribers, proxies }
    });
    let keys = Keys::new(KEYS);
    let rounds = [(); ROUNDS].map(|()| crowds.map(|crowd| round(crowd, &keys)));
    header(&[
        "Blocked clients",
        "Subscribers",
        "Proxies",
        "Their peak memory",
        "Against the server's",
        "Pause",
        "A plain client's worst wait",
        "Against no crowd",
    ]);
    let of = |at: usize, figure: fn(&Round) -> f64| {
        median(rounds.iter().map(|it| figure(&it[at])).collect())
    };
    let wait = |at| of(at, |it| it.worst_wait_ms);
    for (at, crowd) in crowds.iter().enumerate() {
        row(&[
            &crowd.blocked,
            &crowd.subscribers,
            &crowd.proxies,
            &format!("**{:.1} MiB**", of(at, |it| it.proxies_mib)),
            &format!("{:.2}×", of(at, |it| it.proxies_mib / it.server_mib)),
            &format!("**{:.1} ms**", of(at, |it| it.pause_ms)),
            &format!("{:.1} ms", wait(at)),
            &if at == 0 { String::new() } else { format!("{:.1}×", wait(at) / wait(0)) },
        ]);
    }
}

fn round(crowd: Crowd, keys: &Keys) -> Round {
    let roomy: &[&str] = &["--maxclients", &(3 * CROWD).to_string()];
    let mut site = Site::with(ringway().get_program(), "redis", &[roomy; 2]);
    fill(&site.topology("a"), keys);
    site.etcd = (crowd.proxies > 1).then(|| Etcd::start(1));
    (0..crowd.proxies).for_each(|_| site.add_proxy("a.toml"));
    let port = |number: usize| site.proxies[number % crowd.proxies].port;
    let block = |number| {
        let mut consumer = Client::to(port(number));
        consumer.send(&encoded(&format!("BLPOP jobs:{number} 0")));
        consumer
    };
    let subscribe = |number| Client::subscribed(port(number), &format!("news:{number}"));
    let mut consumers: Vec<_> = (0..crowd.blocked).map(block).collect();
    let mut subscribers: Vec<_> = (0..crowd.subscribers).map(subscribe).collect();
    Client::to(site.ports[0]).await_blocked(crowd.blocked);

    let mut plain = Client::to(port(0));
    let (pause_ms, worst_wait) = replace_node(&site, &mut plain);
    let peak_mib = |process: &Process| process.memory("VmHWM") as f64 / MIB;
    let server_mib = peak_mib(&site.servers[0]);
    site.servers[0].kill();

    for (number, consumer) in consumers.iter_mut().enumerate() {
        plain.send(&encoded(&format!("RPUSH jobs:{number} job")));
        plain.expect(":1\r\n");
        consumer.expect(&encoded(&format!("jobs:{number} job")));
    }
    for (number, subscriber) in subscribers.iter_mut().enumerate() {
        plain.send(&encoded(&format!("PUBLISH news:{number} news")));
        let proxy = &site.proxies[number % crowd.proxies].process;
        assert_eq!(plain.number(), 1, "subscriber {number} of {crowd:?} is gone: {}", proxy.log());
        subscriber.expect(&encoded(&format!("message news:{number} news")));
    }
    let proxies_mib = site.proxies.iter().map(|proxy| peak_mib(&proxy.process)).sum();
    Round { proxies_mib, server_mib, pause_ms, worst_wait_ms: worst_wait.as_secs_f64() * 1e3 }
}

/// Returns the pause in milliseconds, and the plain client's worst wait.
fn replace_node(site: &Site, plain: &mut Client) -> (f64, Duration) {
    let reshard = site.reshard("b.toml");
    let copier = thread::spawn(|| migrate::watch(reshard));
    let mut worst_wait = Duration::ZERO;
    for count in (1..1_000_000).take_while(|_| !copier.is_finished()) {
        let start = Instant::now();
        plain.send(&encoded("INCR plain"));
        assert_eq!(plain.number(), count);
        worst_wait = worst_wait.max(start.elapsed());
        thread::sleep(GAP);
    }
    (copier.join().unwrap().pause_ms, worst_wait)
}
