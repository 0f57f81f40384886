//! Clients that each send a batch, wait for its replies, and check every byte of them.

use std::sync::Arc;
use std::time::{Duration, Instant};

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::TcpStream;

/// Requests, and the replies that they must get.
#[derive(Default)]
pub struct Batch {
    requests: Vec<u8>,
    replies: Vec<u8>,
}

/// Every key holds these 100 bytes, which no server can compress.
pub const VALUE: &str = "9cQ2xWm4Lr7ZbT0eYh5NsK8uAo3VdGf6JiPz1XwEqRt8ynB4McHl7UaDk2SgOv5FjIp0ZxCe3WbQm6TrNy9LhKs1AuVo4GdJi7Pf";

impl Batch {
    /// One request in ten is a write.
    pub fn of<'a>(
        protocol: &str,
        keys: impl Iterator<Item = &'a [u8]>,
        rng: &mut fastrand::Rng,
    ) -> Self {
        let mut batch = Self::default();
        for key in keys.map(String::from_utf8_lossy) {
            let (request, reply) = match (protocol, rng.u8(..10), key.len()) {
                ("redis", 0, length) => {
                    (format!("*3\n$3\nSET\n${length}\n{key}\n$100\n{VALUE}\n"), "+OK\n".into())
                }
                ("redis", _, length) => {
                    (format!("*2\n$3\nGET\n${length}\n{key}\n"), format!("$100\n{VALUE}\n"))
                }
                (_, 0, _) => (format!("set {key} 0 0 100\n{VALUE}\n"), "STORED\n".into()),
                _ => (format!("get {key}\n"), format!("VALUE {key} 0 100\n{VALUE}\nEND\n")),
            };
            batch.requests.extend(request.replace('\n', "\r\n").bytes());
            batch.replies.extend(reply.replace('\n', "\r\n").bytes());
        }
        batch
    }

    /// Adds a command, and the reply that it must get.
    pub fn push(&mut self, words: &[&str], reply: &str) {
        let words = words.iter().fold(format!("*{}\r\n", words.len()), |text, word| {
            format!("{text}${}\r\n{word}\r\n", word.len())
        });
        self.requests.extend(words.bytes());
        self.replies.extend(reply.bytes());
    }
}

/// Runs one client for each port and its batches, until `is_over`. Returns each batch's time.
pub fn run(
    clients: &[(u16, Arc<[Batch]>)],
    is_over: impl Fn() -> bool + Clone + Send + Sync + 'static,
) -> Vec<Duration> {
    let runtime = tokio::runtime::Builder::new_current_thread().enable_io().build().unwrap();
    let start = |(port, batches): &(u16, Arc<[Batch]>)| {
        runtime.spawn(client(*port, Arc::clone(batches), is_over.clone()))
    };
    let tasks: Vec<_> = clients.iter().map(start).collect();
    let mut times: Vec<_> =
        tasks.into_iter().flat_map(|task| runtime.block_on(task).unwrap()).collect();
    times.sort();
    times
}

async fn client(port: u16, batches: Arc<[Batch]>, is_over: impl Fn() -> bool) -> Vec<Duration> {
    let mut stream = TcpStream::connect(("127.0.0.1", port)).await.unwrap();
    stream.set_nodelay(true).unwrap();
    let (mut times, mut received) = (Vec::new(), Vec::with_capacity(1 << 16));
    for Batch { requests, replies } in batches.iter().cycle().take_while(|_| !is_over()) {
        let start = Instant::now();
        stream.write_all(requests).await.unwrap();
        received.clear();
        while received.len() < replies.len() {
            assert!(stream.read_buf(&mut received).await.unwrap() > 0);
            assert!(replies.starts_with(&received), "{}", received.escape_ascii());
        }
        times.push(start.elapsed());
    }
    times
}
