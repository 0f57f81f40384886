//! Keyspace events, and messages that mark a place among them.

use super::Redis;
use crate::{EventFlags, Notifying, Result};

const SETTING: &str = "notify-keyspace-events";

impl Notifying for Redis {
    fn event_flags(&mut self) -> Result<Option<EventFlags>> {
        let reply = self.wire.reply_to(&[b"CONFIG", b"GET", SETTING.as_bytes()])?;
        Ok(reply.field(SETTING).text().ok().map(|flags| EventFlags::new(&flags)))
    }

    fn mark_and_publish(&mut self, key: &[u8], value: &[u8], channel: &str) -> Result<bool> {
        let reply = self.mark_then(key, value, Some(&[b"PUBLISH", channel.as_bytes(), b""]))?;
        Ok(reply.is_some_and(|reply| reply.checked().is_ok()))
    }
}
