//! A Redis client that keeps its connection to a proxy for more than one request.

use std::cell::{Cell, RefCell};
use std::rc::Rc;
use std::time::Duration;

use super::executor::Signal;
use super::network::FOR_EVER;
use super::proxy::Proxy;
use crate::engine::{Engine, Received};
use crate::routing::ClientPermit;
use crate::wire::Framed;
use crate::wire::redis::reply::{elements, is_error, string};
use crate::wire::redis::{Framer, encode};

pub(super) struct Client {
    pub(super) proxy: Rc<Proxy>,
    pub(super) name: String,
    id: usize,
    socket: Rc<ClientSocket>,
}

#[derive(Default)]
pub(super) struct ClientSocket {
    requests: RefCell<Vec<u8>>,
    replies: RefCell<Vec<u8>>,
    has_hung_up: Cell<bool>,
    is_closed: Cell<bool>,
    changed: Signal,
}

/// Why a request has no proper reply.
#[derive(PartialEq)]
pub(super) enum NoReply {
    NotApplied,
    MaybeApplied,
}

impl Client {
    pub(super) fn connect(proxy: &Rc<Proxy>, role: &str) -> Self {
        let (socket, mut id) = (Rc::new(ClientSocket::default()), 0);
        proxy.tell(|engine| {
            id = engine.accept(ClientPermit::take(&proxy.served));
            proxy.client_sockets.borrow_mut().insert(id, Rc::clone(&socket));
        });
        let name = format!("{role}{}", proxy.pool.next_serial());
        Self { proxy: Rc::clone(proxy), name, id, socket }
    }

    /// Sends a pipeline, each command with spaces between its words.
    pub(super) fn send(&self, commands: &[&str]) {
        trace!("{} sends {commands:?} to {}", self.name, self.proxy.listing.id);
        for command in commands {
            self.socket.requests.borrow_mut().extend(encode(command.split(' ')));
        }
        self.flush();
    }

    /// Returns the last command's reply.
    pub(super) async fn ask(&self, commands: &[&str]) -> Result<Vec<u8>, NoReply> {
        self.send(commands);
        for _ in 1..commands.len() {
            self.receive().await?;
        }
        self.receive().await
    }

    pub(super) async fn receive(&self) -> Result<Vec<u8>, NoReply> {
        self.has_input_within(FOR_EVER).await;
        let (name, pool) = (&self.name, &self.proxy.pool);
        let reply = self
            .socket
            .next_length()
            .map(|length| self.socket.replies.borrow_mut().drain(..length).collect::<Vec<_>>());
        let error = match reply {
            Some(reply) if !is_error(&reply) => {
                trace!("{name} gets {}", reply.escape_ascii());
                return Ok(reply);
            }
            Some(error) => String::from_utf8_lossy(error.trim_ascii_end()).into_owned(),
            None => "closed, and its request may have been applied".into(),
        };
        trace!("{name} gets {error}");
        if error.starts_with("-UNBLOCKED") {
            pool.history.note_breach(format!("{name} gets {error}"));
        }
        pool.workloads.errors.update(|count| count + 1);
        Err(if error.contains("may have been") {
            NoReply::MaybeApplied
        } else {
            NoReply::NotApplied
        })
    }

    /// Being closed counts as input.
    pub(super) async fn has_input_within(&self, time: Duration) -> bool {
        let socket = &self.socket;
        socket.changed.wait(time, || socket.is_closed.get() || socket.next_length().is_some()).await
    }

    pub(super) fn hang_up(&self) {
        self.socket.has_hung_up.set(true);
        self.flush();
    }

    fn flush(&self) {
        // The engine gives a closed client's id to another.
        if !self.socket.is_closed.get() {
            self.proxy.tell(|engine| self.socket.be_read(self.id, engine));
        }
    }
}

impl ClientSocket {
    /// Gives the engine as much as it will take.
    pub(super) fn be_read(&self, id: usize, engine: &mut Engine) {
        if !self.requests.borrow().is_empty() {
            let Some(buffer) = engine.client_buffer(id) else { return };
            let requests = self.requests.take();
            buffer.extend_from_slice(&requests);
            engine.client_received(id, Received::Bytes(requests.len()));
        }
        if self.has_hung_up.get() && engine.client_buffer(id).is_some() {
            engine.client_received(id, Received::End);
        }
    }

    pub(super) fn deliver(&self, replies: &[u8]) {
        self.replies.borrow_mut().extend(replies);
        self.changed.notify();
    }

    pub(super) fn close(&self) {
        self.is_closed.set(true);
        self.changed.notify();
    }

    fn next_length(&self) -> Option<usize> {
        match Framer::default().frame(&self.replies.borrow()) {
            Framed::Whole { length, .. } => Some(length),
            Framed::Partial { .. } => None,
            Framed::Malformed => panic!("a proxy has sent a malformed reply"),
        }
    }
}

/// The strings and integers of a reply, however deeply nested. A nil has none.
pub(super) fn words(reply: &[u8]) -> Vec<String> {
    match elements(reply) {
        Some(elements) => elements.flat_map(words).collect(),
        None => {
            let word = string(reply).unwrap_or(reply[1..].trim_ascii_end());
            vec![String::from_utf8_lossy(word).into_owned()]
        }
    }
}
