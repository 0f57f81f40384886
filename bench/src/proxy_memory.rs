//! The proxy's resident memory, under clients that never read and under idle ones.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::thread;
use std::time::{Duration, Instant};

use ringway_testkit::{Process, Redis};

use crate::client::{allow_many_clients, encoded};
use crate::command::ringway;
use crate::measure::{header, ms, row};
use crate::proxy::start;

const GREEDY_CLIENTS: usize = 400;
const GETS_A_CLIENT: usize = 100;
const VALUE_BYTES: usize = 100_000;
const IDLE_CLIENTS: usize = 10_000;
const CROWDED_TIME: Duration = Duration::from_secs(10);
const SETTLING_TIME: Duration = Duration::from_secs(3);
/// The other client keeps to this schedule, one request at a time.
const GAP: Duration = Duration::from_millis(5);

pub fn resident() {
    header(&["Clients", "Figure", "Ringway"]);
    let servers = [(); 3].map(|()| Redis::start());
    let start = || {
        let mut command = ringway();
        command.args(["proxy", "--max-memory", "256mb"]);
        start(command, "redis", &servers.each_ref().map(Redis::address))
    };
    never_reading(start());
    idle(start());
}

fn never_reading((port, proxy): (u16, Process)) {
    let (mut writer, value) = (BufReader::new(connect(port)), "x".repeat(VALUE_BYTES));
    for key in 0..GETS_A_CLIENT {
        assert_eq!(ask(&mut writer, &format!("SET {key}:big {value}")).unwrap(), "+OK\r\n");
    }
    let requests: String =
        (0..GETS_A_CLIENT).map(|key| encoded(&format!("GET {key}:big"))).collect();
    let before = mib(&proxy, "VmRSS");

    let other = thread::spawn(move || bystander(port));
    let join = |_| {
        let mut stream = connect(port);
        stream.write_all(requests.as_bytes()).unwrap();
        stream
    };
    let clients: Vec<_> = (0..GREEDY_CLIENTS).map(join).collect();
    let (times, lateness, errors) = other.join().unwrap();
    drop(clients);
    thread::sleep(SETTLING_TIME);

    let megabytes = GETS_A_CLIENT * VALUE_BYTES / 1_000_000;
    let crowd = format!("{GREEDY_CLIENTS} that each ask for {megabytes} MB and never read");
    let later = format!("Resident {SETTLING_TIME:?} after they have gone");
    let p99 = |times: &[Duration]| ms(times[times.len() * 99 / 100].as_secs_f64());
    row(&[&crowd, &"Resident before", &before]);
    row(&[&"", &"Peak resident", &mib(&proxy, "VmHWM")]);
    row(&[&"", &later, &mib(&proxy, "VmRSS")]);
    row(&[&"", &"Another client's errors", &format!("{errors} of {}", times.len())]);
    row(&[&"", &"Its p99", &p99(&times)]);
    row(&[&"", &"The same, from when each was due", &p99(&lateness)]);
}

/// Returns its requests' times in order, from when each was sent and from when it was due, and how many failed.
fn bystander(port: u16) -> (Vec<Duration>, Vec<Duration>, usize) {
    let (mut client, start) = (BufReader::new(connect(port)), Instant::now());
    let (mut times, mut lateness, mut errors) = (Vec::new(), Vec::new(), 0);
    for number in (0..).take_while(|&number| GAP * number < CROWDED_TIME) {
        let due = start + GAP * number;
        thread::sleep(due.saturating_duration_since(Instant::now()));
        let sent = Instant::now();
        let is_late = start.elapsed() > 2 * CROWDED_TIME;
        if is_late || !ask(&mut client, &format!("INCR {number}:n")).is_ok_and(|it| it == ":1\r\n")
        {
            errors += 1;
        }
        times.push(sent.elapsed());
        lateness.push(due.elapsed());
    }
    times.sort();
    lateness.sort();
    (times, lateness, errors)
}

fn idle((port, proxy): (u16, Process)) {
    allow_many_clients();
    let join = |_| {
        let (mut stream, mut reply) = (connect(port), [0; 5]);
        stream.write_all(encoded("GET none").as_bytes()).unwrap();
        stream.read_exact(&mut reply).unwrap();
        assert_eq!(&reply, b"$-1\r\n");
        stream
    };
    let clients: Vec<_> = (0..IDLE_CLIENTS).map(join).collect();
    thread::sleep(SETTLING_TIME);
    let crowd = format!("{} idle, after one request each", clients.len());
    row(&[&crowd, &"Resident", &mib(&proxy, "VmRSS")]);
}

fn connect(port: u16) -> TcpStream {
    let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
    stream.set_nodelay(true).unwrap();
    stream.set_read_timeout(Some(Duration::from_secs(5))).unwrap();
    stream
}

/// For commands whose reply is one line.
fn ask(client: &mut BufReader<TcpStream>, command: &str) -> io::Result<String> {
    let mut reply = String::new();
    client.get_mut().write_all(encoded(command).as_bytes())?;
    client.read_line(&mut reply).map(|_| reply)
}

pub fn mib(process: &Process, field: &str) -> String {
    format!("{:.1} MiB", process.memory(field) as f64 / f64::from(1 << 20))
}
