//! A connection on which a Redis server repeats every command that it runs.

use super::reply::Reply;
use super::wire::Wire;
use crate::{Result, Server};

pub struct Monitor(Wire);

impl Monitor {
    /// The server repeats nothing until [`start`](Self::start).
    pub fn connect(server: &Server, name: &str) -> Result<Self> {
        server.with_primary(|peer| Wire::connect(peer, name)).map(Self)
    }

    /// The server's account of its commands, in RESP2, or `None` if it refuses to give one.
    pub fn commands(&mut self) -> Result<Option<Vec<u8>>> {
        let (reply, mut encoded) = (self.0.reply_to(&[b"COMMAND"])?, Vec::new());
        encode(&reply, &mut encoded);
        Ok(matches!(reply, Reply::Array(_)).then_some(encoded))
    }

    pub fn start(&mut self) -> Result {
        self.0.call(&[b"MONITOR"]).map(drop)
    }

    /// Lends `take` the next piece of the server's lines, and returns whether there was one.
    /// It does not wait.
    pub fn poll(&mut self, take: impl FnOnce(&[u8])) -> Result<bool> {
        let has_input = self.0.has_input()?;
        if has_input {
            self.0.receive_bytes(take)?;
        }
        Ok(has_input)
    }
}

pub(super) fn encode(reply: &Reply, out: &mut Vec<u8>) {
    match reply {
        Reply::Nil | Reply::Error(_) => out.extend(b"$-1\r\n"),
        Reply::Ok => out.extend(b"+OK\r\n"),
        Reply::Integer(number) => out.extend(format!(":{number}\r\n").bytes()),
        Reply::Bytes(bytes) => {
            out.extend([format!("${}\r\n", bytes.len()).as_bytes(), bytes, b"\r\n"].concat())
        }
        Reply::Array(parts) => {
            out.extend(format!("*{}\r\n", parts.len()).bytes());
            parts.iter().for_each(|part| encode(part, out));
        }
    }
}
