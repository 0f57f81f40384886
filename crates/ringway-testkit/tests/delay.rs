//! The benchmarks' figures rest on the relay that delays.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::thread;
use std::time::{Duration, Instant};

use ringway_testkit::DelayRelay;

const ROUND_TRIP: Duration = Duration::from_millis(20);

/// The two ends of one connection through a relay.
fn connection() -> [TcpStream; 2] {
    let listener = TcpListener::bind("127.0.0.1:0").unwrap();
    let relay = DelayRelay::to(listener.local_addr().unwrap().to_string(), ROUND_TRIP);
    let ends = [TcpStream::connect(relay.address()).unwrap(), listener.accept().unwrap().0];
    ends.iter().for_each(|end| end.set_read_timeout(Some(Duration::from_secs(60))).unwrap());
    ends
}

#[test]
fn no_byte_arrives_early_in_either_direction() {
    let ends = connection();
    for turn in 0..6 {
        let start = Instant::now();
        (&ends[turn % 2]).write_all(b"x").unwrap();
        (&ends[1 - turn % 2]).read_exact(&mut [0]).unwrap();
        assert!(start.elapsed() >= ROUND_TRIP / 2);
    }
}

#[test]
fn a_late_reader_gets_every_byte_and_can_answer_after_a_half_close() {
    let ([client, server], mut sent) = (connection(), vec![0; 32 << 20]);
    fastrand::Rng::with_seed(1).fill(&mut sent);
    for (mut from, mut to) in [(&client, &server), (&server, &client)] {
        let mut received = Vec::new();
        thread::scope(|scope| {
            scope.spawn(|| {
                from.write_all(&sent).unwrap();
                from.shutdown(Shutdown::Write).unwrap();
            });
            thread::sleep(ROUND_TRIP * 5);
            to.read_to_end(&mut received).unwrap();
        });
        assert!(received == sent);
    }
}
