//! A Redis client that takes one step at a time, and checks every byte that it is sent.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;
use std::time::{Duration, Instant};

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

const PATIENCE: Duration = Duration::from_secs(60);

pub struct Client(pub BufReader<TcpStream>);

impl Client {
    pub fn to(port: u16) -> Self {
        let stream = TcpStream::connect(("127.0.0.1", port)).unwrap();
        stream.set_nodelay(true).unwrap();
        stream.set_read_timeout(Some(PATIENCE)).unwrap();
        Self(BufReader::new(stream))
    }

    pub fn subscribed(port: u16, channel: &str) -> Self {
        let mut client = Self::to(port);
        client.send(&encoded(&format!("SUBSCRIBE {channel}")));
        client
            .expect(&format!("*3\r\n$9\r\nsubscribe\r\n${}\r\n{channel}\r\n:1\r\n", channel.len()));
        client
    }

    pub fn send(&mut self, bytes: &str) {
        self.0.get_mut().write_all(bytes.as_bytes()).unwrap();
    }

    #[track_caller]
    pub fn expect(&mut self, bytes: &str) {
        let mut received = vec![0; bytes.len()];
        self.0.read_exact(&mut received).unwrap();
        assert!(received == bytes.as_bytes(), "{:.200}", received.escape_ascii().to_string());
    }

    /// Reads an integer, or a string's length.
    #[track_caller]
    pub fn number(&mut self) -> usize {
        let mut line = String::new();
        self.0.read_line(&mut line).unwrap();
        let number = line.get(1..).and_then(|it| it.trim_end().parse().ok());
        number.unwrap_or_else(|| panic!("{line:?} is no number"))
    }

    /// Waits until the server that this is connected to has so many clients blocked.
    pub fn await_blocked(&mut self, count: usize) {
        let (start, wanted) = (Instant::now(), format!("\nblocked_clients:{count}\r"));
        loop {
            self.send(&encoded("INFO clients"));
            let mut info = vec![0; self.number() + 2];
            self.0.read_exact(&mut info).unwrap();
            let info = String::from_utf8_lossy(&info);
            if info.contains(&wanted) {
                return;
            }
            assert!(start.elapsed() < PATIENCE, "{count} are not blocked: {info}");
        }
    }
}

/// An array of strings, from words that are parted by spaces.
pub fn encoded(command: &str) -> String {
    let words = command.split(' ').map(|word| format!("${}\r\n{word}\r\n", word.len()));
    format!("*{}\r\n{}", command.split(' ').count(), words.collect::<String>())
}

/// Raises the limit on descriptors, here and in the processes that are started afterwards.
/// Returns the new limit.
pub fn allow_many_clients() -> usize {
    let most = getrlimit(Resource::Nofile).maximum;
    setrlimit(Resource::Nofile, Rlimit { current: most, maximum: most }).unwrap();
    most.map_or(usize::MAX, |it| it as usize)
}
