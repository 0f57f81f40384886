//! `SLOWLOG`: the proxy's own, in the form that Redis gives its.

use super::{OK, Planned, lookup, strict_integer};
use crate::engine::command_names;
use crate::engine::session::Decision;
use crate::lock;
use crate::observe::keys::shown;
use crate::observe::slow_log::SlowRequest;
use crate::routing::Route;
use crate::wire::redis::request::Command;
use crate::wire::redis::{encode, write_string};

const USUAL_COUNT: i64 = 10;

#[derive(Clone, Copy, PartialEq, Debug)]
pub(super) enum Subcommand {
    Get,
    Len,
    Reset,
}

impl Subcommand {
    pub(super) fn answer(self, command: Command<'_>, route: &Route<'_>) -> Planned {
        let entries = || lock(&route.pool.slow_log).entries();
        let count = match (self, command.len()) {
            (Self::Len, _) => {
                return Ok(Decision::Reply(format!(":{}\r\n", entries().len()).into()));
            }
            (Self::Reset, _) => {
                lock(&route.pool.slow_log).clear();
                return Ok(Decision::reply(OK));
            }
            (Self::Get, 2) => USUAL_COUNT,
            (Self::Get, 3) => strict_integer(command.word(2))
                .filter(|&count| count >= -1)
                .ok_or("count should be greater than or equal to -1")?,
            (Self::Get, _) => return Err(lookup::wrong_arity("slowlog|get")),
        };
        let (mut entries, names) = (entries(), command_names(route.pool));
        entries.truncate(count.try_into().unwrap_or(usize::MAX));
        let mut reply = format!("*{}\r\n", entries.len()).into_bytes();
        for (id, SlowRequest { ended, command, key, node, micros, proxy_micros, was_queued }) in
            entries
        {
            reply.extend(format!("*6\r\n:{id}\r\n:{}\r\n:{micros}\r\n", ended.as_secs()).bytes());
            let name = names[usize::from(command.0)].to_uppercase();
            let key = key.filter(|_| !route.view.settings.hides_keys).map(|key| shown(&key));
            reply.extend(encode(name.split('|').map(str::as_bytes).chain(key.as_deref())));
            // In place of the client's address and name.
            write_string(node.name.as_bytes(), &mut reply);
            let (node_micros, queued) = (micros - proxy_micros, u8::from(was_queued));
            let times = format!("proxy_us={proxy_micros},node_us={node_micros},queued={queued}");
            write_string(times.as_bytes(), &mut reply);
        }
        Ok(Decision::Reply(reply.into()))
    }
}
