//! A relay that makes a server on loopback seem far away.

use std::collections::VecDeque;
use std::io::{self, ErrorKind, Read, Write};
use std::net::{Shutdown, SocketAddr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::thread;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;

const READ_BYTES: usize = 256 << 10;

/// Delays every byte, and every half-close, by half the round trip in each direction.
///
/// Any amount may be on its way, so it limits no throughput. A receiver that stops reading stops
/// its sender. A connection's first request waits one more round trip, as for TCP's handshake.
pub struct DelayRelay {
    address: SocketAddr,
    is_dropped: Arc<AtomicBool>,
}

/// One direction of a connection.
struct Direction<'a> {
    from: &'a TcpStream,
    to: &'a TcpStream,
    /// Each with the time when it is due. An empty one is the end of the stream.
    packets: VecDeque<(Instant, Vec<u8>)>,
    /// How much of the first packet is delivered.
    written: usize,
    has_ended: bool,
    is_blocked: bool,
}

impl DelayRelay {
    pub fn to(server: String, round_trip: Duration) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self { address: listener.local_addr().unwrap(), is_dropped: Arc::default() };
        let is_dropped = Arc::clone(&relay.is_dropped);
        thread::spawn(move || {
            for client in listener.incoming().take_while(|_| !is_dropped.load(Relaxed)) {
                let (client, server) = (client.unwrap(), server.clone());
                thread::spawn(move || carry(&client, &TcpStream::connect(server)?, round_trip));
            }
        });
        relay
    }

    pub fn port(&self) -> u16 {
        self.address.port()
    }

    pub fn address(&self) -> String {
        self.address.to_string()
    }
}

impl Drop for DelayRelay {
    fn drop(&mut self) {
        self.is_dropped.store(true, Relaxed);
        // Wakes the listener, so that it sees the flag.
        TcpStream::connect(self.address).ok();
    }
}

/// Waits in `poll`, because its time-out is not rounded to a millisecond as tokio's timers are.
fn carry(client: &TcpStream, server: &TcpStream, round_trip: Duration) -> io::Result<()> {
    // By default a timer may be 50 µs late, which is a fifth of the shortest delay in use.
    #[cfg(target_os = "linux")]
    rustix::thread::set_current_timer_slack(std::num::NonZero::new(1))?;
    for stream in [client, server] {
        stream.set_nodelay(true)?;
        stream.set_nonblocking(true)?;
    }
    let (connected, mut buffer) = (Instant::now() + round_trip, vec![0; READ_BYTES]);
    let mut directions = [Direction::new(client, server), Direction::new(server, client)];
    while !directions.iter().all(Direction::is_over) {
        let next = directions.iter().filter_map(Direction::next_due).min();
        let timeout = next.map(|due| due.saturating_duration_since(Instant::now()));
        let timeout = timeout.map(|it| Timespec::try_from(it).unwrap());
        let mut awaited: Vec<_> = directions.iter().filter_map(Direction::awaited).collect();
        if let Err(error) = poll(&mut awaited, timeout.as_ref())
            && error != Errno::INTR
        {
            return Err(error.into());
        }
        let mut events = awaited.iter().map(PollFd::revents);
        for direction in &mut directions {
            let is_ready = direction.awaited().is_some() && !events.next().unwrap().is_empty();
            if is_ready && !direction.is_blocked {
                direction.receive(&mut buffer, Instant::now().max(connected) + round_trip / 2);
            }
            direction.deliver();
        }
    }
    Ok(())
}

impl<'a> Direction<'a> {
    fn new(from: &'a TcpStream, to: &'a TcpStream) -> Self {
        Self { from, to, packets: VecDeque::new(), written: 0, has_ended: false, is_blocked: false }
    }

    fn is_over(&self) -> bool {
        self.has_ended && self.packets.is_empty()
    }

    fn next_due(&self) -> Option<Instant> {
        self.packets.front().filter(|_| !self.is_blocked).map(|(due, _)| *due)
    }

    fn awaited(&self) -> Option<PollFd<'a>> {
        if self.is_blocked {
            return Some(PollFd::new(self.to, PollFlags::OUT));
        }
        (!self.has_ended).then(|| PollFd::new(self.from, PollFlags::IN))
    }

    fn receive(&mut self, buffer: &mut [u8], due: Instant) {
        let length = match self.from.read(buffer) {
            Err(error) if error.kind() == ErrorKind::WouldBlock => return,
            outcome => outcome.unwrap_or(0),
        };
        self.has_ended = length == 0;
        self.packets.push_back((due, buffer[..length].to_vec()));
    }

    fn deliver(&mut self) {
        self.is_blocked = false;
        while let Some((_, bytes)) = self.packets.front().filter(|it| it.0 <= Instant::now()) {
            let outcome = if bytes.is_empty() {
                self.to.shutdown(Shutdown::Write).map(|()| 0)
            } else {
                self.to.write(&bytes[self.written..])
            };
            match outcome {
                Ok(length) if self.written + length < bytes.len() => self.written += length,
                Ok(_) => {
                    self.packets.pop_front();
                    self.written = 0;
                }
                Err(error) if error.kind() == ErrorKind::WouldBlock => {
                    self.is_blocked = true;
                    return;
                }
                Err(_) => {
                    self.packets.clear();
                    self.has_ended = true;
                }
            }
        }
    }
}
