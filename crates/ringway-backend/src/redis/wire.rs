//! Greets a server, and sends it pipelines.

use std::sync::Arc;
use std::time::Duration;

use super::monitor::encode;
use super::reply::Reply;
use crate::server::Peer;
use crate::stream::{Stream, read_some};
use crate::{Error, Handshake, Result, Role, Round, Wants};

pub(super) struct Wire {
    stream: Stream,
    peer: Arc<Peer>,
    /// If it was asked for, and told.
    pub(super) role: Option<Role>,
    /// Whether the server took the connection's name.
    pub(super) is_named: bool,
    /// Whether the reply to a keep-alive is still to be read.
    is_owed_echo: bool,
    line: Vec<u8>,
}

/// Commands, encoded as they are added.
#[derive(Default)]
pub(super) struct Pipeline {
    bytes: Vec<u8>,
    commands: usize,
}

impl Pipeline {
    pub(super) fn of(words: &[&[u8]]) -> Self {
        let mut pipeline = Self::default();
        pipeline.push(words);
        pipeline
    }

    pub(super) fn push(&mut self, words: &[&[u8]]) {
        self.push_header(b'*', words.len());
        for word in words {
            self.push_header(b'$', word.len());
            self.bytes.extend_from_slice(word);
            self.bytes.extend_from_slice(b"\r\n");
        }
        self.commands += 1;
    }

    /// Adds `command` with all the keys, if there are any.
    pub(super) fn push_for_all<'a>(
        &mut self,
        command: &'a [u8],
        keys: impl Iterator<Item = &'a [u8]>,
    ) {
        let words: Vec<_> = [command].into_iter().chain(keys).collect();
        if words.len() > 1 {
            self.push(&words);
        }
    }

    pub(super) fn len(&self) -> usize {
        self.commands
    }

    fn push_header(&mut self, kind: u8, count: usize) {
        self.bytes.push(kind);
        self.bytes.extend_from_slice(itoa::Buffer::new().format(count).as_bytes());
        self.bytes.extend_from_slice(b"\r\n");
    }
}

impl Wire {
    pub(super) fn connect(peer: &Arc<Peer>, name: &str) -> Result<Self> {
        // A Sentinel may be out of date.
        let role = peer.follower.is_some();
        let wants = Wants { database: Some(0), name: Some(name), role, ..Wants::default() };
        let wire = Self::connect_for(peer, wants)?;
        if wire.role.as_ref().is_some_and(|role| role.is_replica) {
            Err(Error::Deposed)
        } else {
            Ok(wire)
        }
    }

    pub(super) fn connect_for(peer: &Arc<Peer>, wants: Wants<'_>) -> Result<Self> {
        let (stream, line) = (peer.connect()?, Vec::new());
        let mut wire = Self {
            stream,
            peer: Arc::clone(peer),
            role: None,
            is_named: false,
            is_owed_echo: false,
            line,
        };
        let (mut handshake, mut answers) = (Handshake::new(&peer.access, wants), Vec::new());
        loop {
            let (bytes, commands) = match handshake.next(&answers)? {
                Round::Send { requests, replies } => (requests, replies),
                Round::Done(greeting) => {
                    return Ok(Self { is_named: greeting.is_named, role: greeting.role, ..wire });
                }
            };
            let answer = |reply| match reply {
                Reply::Error(text) => Err(text),
                list @ Reply::Array(_) => {
                    let mut encoded = Vec::new();
                    encode(&list, &mut encoded);
                    Ok(String::from_utf8_lossy(&encoded).into_owned())
                }
                other => Ok(other.text().unwrap_or_default()),
            };
            answers = wire.send(&Pipeline { bytes, commands })?.into_iter().map(answer).collect();
        }
    }

    /// Returns every reply, errors among them.
    pub(super) fn send(&mut self, pipeline: &Pipeline) -> Result<Vec<Reply>> {
        if pipeline.commands == 0 {
            return Ok(Vec::new());
        }
        let (line, is_owed_echo) = (&mut self.line, std::mem::take(&mut self.is_owed_echo));
        let peer = &self.peer;
        self.stream.exchange(&pipeline.bytes, |reader| {
            if is_owed_echo {
                Reply::read(reader, line)?;
            }
            let mut replies = Vec::with_capacity(pipeline.commands);
            for _ in 0..pipeline.commands {
                replies.push(Reply::read(reader, line)?);
            }
            // What a deposed primary has accepted, its successor may lack.
            let is_refused = |reply: &Reply| reply.error_code() == Some("READONLY");
            if peer.is_deposed() && !replies.iter().all(is_refused) {
                Err(Error::Deposed)
            } else {
                Ok(replies)
            }
        })
    }

    /// Returns the reply, even an error.
    pub(super) fn reply_to(&mut self, words: &[&[u8]]) -> Result<Reply> {
        Ok(self.send(&Pipeline::of(words))?.remove(0))
    }

    pub(super) fn call(&mut self, words: &[&[u8]]) -> Result<Reply> {
        self.reply_to(words)?.checked()
    }

    /// Sends `command`, each key and `options`.
    pub(super) fn for_each_key(
        &mut self,
        command: &[&[u8]],
        keys: &[&[u8]],
        options: &[&[u8]],
    ) -> Result<Vec<Reply>> {
        let mut pipeline = Pipeline::default();
        let mut words = [command, &[b""], options].concat();
        for key in keys {
            words[command.len()] = key;
            pipeline.push(&words);
        }
        self.send(&pipeline)
    }

    pub(super) fn has_input(&mut self) -> Result<bool> {
        self.stream.has_input()
    }

    pub(super) fn await_input(&mut self, time: Duration) -> Result<bool> {
        self.stream.await_input(time, self.peer.access.timeout)
    }

    /// The next message that comes unasked.
    pub(super) fn receive(&mut self) -> Result<Reply> {
        self.stream.exchange(&[], |reader| Reply::read(reader, &mut self.line))
    }

    /// Lends out what has arrived unasked, as it is. It waits if nothing has.
    pub(super) fn receive_bytes(&mut self, take: impl FnOnce(&[u8])) -> Result {
        self.stream.exchange(&[], |reader| read_some(reader, take))
    }

    /// Any answer will do, so it does not matter whether the user may run the command.
    pub(super) fn keep_alive(&mut self) -> Result {
        if self.is_owed_echo && self.has_input()? {
            self.is_owed_echo = self.receive().is_err();
        }
        if !self.is_owed_echo {
            self.stream.exchange(&Pipeline::of(&[b"ECHO", b""]).bytes, |_| Ok(()))?;
            self.is_owed_echo = true;
        }
        Ok(())
    }

    pub(super) fn await_close(&mut self) -> Result {
        self.stream.await_close()
    }
}
