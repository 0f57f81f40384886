//! A relay to a real server, for the one fault that a server cannot be made to show: a request
//! that is delayed, or a reply that is lost, on the way.

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const MOST_CONNECTIONS: usize = 10_000;

pub struct Relay {
    address: String,
    state: Arc<Mutex<State>>,
}

type Trigger = Box<dyn Fn(&[u8]) -> bool + Send>;

#[derive(Default)]
struct State {
    trigger: Option<Trigger>,
    held: Option<Held>,
    lists_indexes: bool,
}

struct Held {
    request: Vec<u8>,
    client: TcpStream,
    upstream: TcpStream,
}

impl Relay {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay =
            Self { address: listener.local_addr().unwrap().to_string(), state: Arc::default() };
        let state = Arc::clone(&relay.state);
        thread::spawn(move || {
            for client in listener.incoming().take(MOST_CONNECTIONS).flatten() {
                let Ok(upstream) = TcpStream::connect(&server) else { continue };
                for stream in [&client, &upstream] {
                    stream.set_nodelay(true).ok();
                }
                let (mut to_client, mut from_server) =
                    (client.try_clone().unwrap(), upstream.try_clone().unwrap());
                thread::spawn(move || {
                    std::io::copy(&mut from_server, &mut to_client).ok();
                    to_client.shutdown(Shutdown::Both).ok();
                });
                let state = Arc::clone(&state);
                thread::spawn(move || forward(client, upstream, &state));
            }
        });
        relay
    }

    /// Stands in for a Redis whose search indexes are not keys: `FT._LIST` gives the members of
    /// its set `__ringway__:indexes`.
    pub fn listing_indexes(server: String) -> Self {
        let relay = Self::to(server);
        relay.state.lock().unwrap().lists_indexes = true;
        relay
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Holds back the next request that has these bytes, and all after it on its connection.
    pub fn hold(&self, trigger: &'static [u8]) {
        self.hold_if(trigger, || true);
    }

    /// The same, for the next such request that comes while `condition` holds.
    pub fn hold_if(&self, trigger: &'static [u8], condition: impl Fn() -> bool + Send + 'static) {
        let is_met = move |request: &[u8]| {
            request.windows(trigger.len()).any(|it| it == trigger) && condition()
        };
        self.state.lock().unwrap().trigger = Some(Box::new(is_met));
    }

    pub fn is_holding(&self) -> bool {
        self.state.lock().unwrap().held.is_some()
    }

    /// Delivers the request, and lets its connection go on.
    pub fn resume(&self) {
        let (Held { request, client, mut upstream }, state) =
            (self.take_held(), Arc::clone(&self.state));
        upstream.write_all(&request).ok();
        thread::spawn(move || forward(client, upstream, &state));
    }

    /// Ends its connection, and never delivers it.
    pub fn discard(&self) {
        self.take_held().upstream.shutdown(Shutdown::Both).ok();
    }

    fn take_held(&self) -> Held {
        self.state.lock().unwrap().held.take().expect("a request is held")
    }

    /// Delivers the request at last, and returns once the server has had the chance to apply it.
    pub fn release(&self) {
        let Held { request, mut upstream, .. } = self.take_held();
        upstream.write_all(&request).ok();
        thread::sleep(std::time::Duration::from_millis(200));
        upstream.shutdown(Shutdown::Write).ok();
    }
}

fn forward(mut client: TcpStream, mut upstream: TcpStream, state: &Mutex<State>) {
    let mut buffer = vec![0; 1 << 20];
    while let Ok(length @ 1..) = client.read(&mut buffer) {
        let (request, mut state) = (&buffer[..length], state.lock().unwrap());
        if state.trigger.take_if(|trigger| trigger(request)).is_some() {
            state.held = Some(Held { request: request.to_vec(), client, upstream });
            return;
        }
        let is_listing = state.lists_indexes && request == b"*1\r\n$8\r\nFT._LIST\r\n";
        drop(state);
        upstream
            .write_all(if is_listing { b"SMEMBERS __ringway__:indexes\r\n" } else { request })
            .ok();
    }
    upstream.shutdown(Shutdown::Write).ok();
}
