//! A connection that waits for messages, whatever they say.

use std::sync::Arc;
use std::time::Duration;

use super::wire::Wire;
use crate::server::Peer;
use crate::{Access, Result, Wants};

/// Bounds one wait, since more may keep coming.
const MESSAGES_A_WAIT: usize = 1000;

pub struct Subscription(Wire);

impl Subscription {
    /// `name` is what the server calls the connection.
    pub fn open(address: &str, access: &Access, name: &str, channels: &[&str]) -> Result<Self> {
        Self::to(&Peer::new(address, access, None), name, channels)
    }

    pub(super) fn to(peer: &Arc<Peer>, name: &str, channels: &[&str]) -> Result<Self> {
        let mut wire = Wire::connect_for(peer, Wants { name: Some(name), ..Wants::default() })?;
        let words = ["SUBSCRIBE"].iter().chain(channels).map(|word| word.as_bytes());
        wire.call(&Vec::from_iter(words))?;
        (1..channels.len()).try_for_each(|_| wire.receive().map(drop))?;
        Ok(Self(wire))
    }

    /// Returns whether any came within `time`.
    pub fn wait(&mut self, time: Duration) -> Result<bool> {
        let mut count = 0;
        while count < MESSAGES_A_WAIT
            && if count == 0 { self.0.await_input(time)? } else { self.0.has_input()? }
        {
            self.0.receive()?;
            count += 1;
        }
        Ok(count > 0)
    }
}
