//! One address that can be pointed at another server, as a managed service's or a Kubernetes Service's is.

use std::io;
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::{Arc, Mutex};
use std::thread;

const MOST_CONNECTIONS: usize = 10_000;

pub struct Forwarder {
    address: String,
    server: Arc<Mutex<String>>,
}

impl Forwarder {
    pub fn to(server: String) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (address, server) =
            (listener.local_addr().unwrap().to_string(), Arc::new(Mutex::new(server)));
        let forwarder = Self { address, server: Arc::clone(&server) };
        thread::spawn(move || {
            for client in listener.incoming().take(MOST_CONNECTIONS).flatten() {
                let server = server.lock().unwrap().clone();
                let Ok(upstream) = TcpStream::connect(server) else { continue };
                for (from, to) in [(&client, &upstream), (&upstream, &client)] {
                    let (mut from, mut to) = (from.try_clone().unwrap(), to.try_clone().unwrap());
                    to.set_nodelay(true).ok();
                    thread::spawn(move || {
                        io::copy(&mut from, &mut to).ok();
                        to.shutdown(Shutdown::Write).ok();
                    });
                }
            }
        });
        forwarder
    }

    pub fn address(&self) -> String {
        self.address.clone()
    }

    /// Connections that are open stay where they are.
    pub fn point_at(&self, server: String) {
        *self.server.lock().unwrap() = server;
    }
}
