//! One deep pipeline to nodes that are a network's round trip away, beside twemproxy.

use std::io::{Read, Write};
use std::net::TcpStream;
use std::time::Duration;

use ringway_testkit::{DelayRelay, Redis, tool};

use crate::command::ringway;
use crate::load::VALUE;
use crate::measure::{header, interleaved, median, ms, row};
use crate::proxy::start;

const DEPTH: usize = 1000;
const ROUND_TRIP: Duration = Duration::from_millis(2);
const REPEATS: usize = 7;

pub fn times() {
    header(&["Pipeline", "Ringway", "twemproxy", "Ratio"]);
    let servers = [(); 3].map(|()| Redis::start());
    let relays = servers.each_ref().map(|server| DelayRelay::to(server.address(), ROUND_TRIP));
    let (addresses, mut ours) = (relays.each_ref().map(DelayRelay::address), ringway());
    ours.args(["proxy", "--threads", "1"]);
    let proxies = [ours, tool("nutcracker")].map(|command| start(command, "redis", &addresses));
    let [ours, peer] = proxies.each_ref().map(|(port, _)| {
        let stream = TcpStream::connect(("127.0.0.1", *port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(Duration::from_secs(10))).unwrap();
        stream
    });

    let value = format!("$100\r\n{VALUE}\r\n");
    for (verb, words, rest, reply) in [("SET", 3, &*value, "+OK\r\n"), ("GET", 2, "", &*value)] {
        let request = |key| format!("*{words}\r\n$3\r\n{verb}\r\n$8\r\n{key:04}:key\r\n{rest}");
        let (requests, replies) =
            ((0..DEPTH).map(request).collect::<String>(), reply.repeat(DEPTH));
        let exchange = |mut stream: &TcpStream| {
            let mut received = vec![0; replies.len()];
            stream.write_all(requests.as_bytes()).unwrap();
            stream.read_exact(&mut received).unwrap();
            assert!(received == replies.as_bytes(), "{}", received.escape_ascii());
        };
        let repeats =
            [(); REPEATS].map(|()| interleaved([&mut || exchange(&ours), &mut || exchange(&peer)]));
        let [ours, peer] = [0, 1].map(|at| median(repeats.iter().map(|it| it[at]).collect()));
        let ratio = format!("**{:.2}×**", ours / peer);
        row(&[&format!("{DEPTH} `{verb}`s of 100 bytes"), &ms(ours), &ms(peer), &ratio]);
    }
}
