//! Published messages, and the keyspace events among them.

use std::borrow::Cow;

use super::reply::{elements, string};
use super::write_string;
use crate::wire::number;

const EVENTS: &[u8] = b"__key";

/// As a node sends it in RESP2.
pub(crate) struct Message<'a> {
    kind: &'a [u8],
    pattern: Option<&'a [u8]>,
    pub(crate) channel: &'a [u8],
    payload: &'a [u8],
}

pub(crate) struct KeyspaceEvent<'a> {
    pub(crate) database: i64,
    pub(crate) key: &'a [u8],
}

impl<'a> Message<'a> {
    pub(crate) fn read(frame: &'a [u8]) -> Option<Self> {
        let mut strings = elements(frame)?.map(string);
        let kind = strings.next()??;
        let pattern = match kind {
            b"message" | b"smessage" => None,
            b"pmessage" => Some(strings.next()??),
            _ => return None,
        };
        Some(Self { kind, pattern, channel: strings.next()??, payload: strings.next()?? })
    }

    pub(crate) fn event(&self) -> Option<KeyspaceEvent<'a>> {
        let (kind, rest) = self.channel.strip_prefix(EVENTS)?.split_at_checked(6)?;
        let (database, name) = rest.split_at(rest.iter().position(|&byte| byte == b'_')?);
        let name = name.strip_prefix(b"__:")?;
        let key = match kind {
            b"space@" => name,
            b"event@" => self.payload,
            _ => return None,
        };
        Some(KeyspaceEvent { database: number(database)?, key })
    }

    /// The frame, with its names as [`swap_database`] gives them.
    pub(crate) fn with_database_swapped(&self, database: i64) -> Vec<u8> {
        let mut frame = format!("*{}\r\n", 3 + usize::from(self.pattern.is_some())).into_bytes();
        write_string(self.kind, &mut frame);
        for name in self.pattern.into_iter().chain([self.channel]) {
            write_string(&swap_database(name, database), &mut frame);
        }
        write_string(self.payload, &mut frame);
        frame
    }
}

/// Exchanges 0 and `database` in a channel or pattern of keyspace events. Clients know a pool's `db`
/// as 0, so this translates either way.
pub(crate) fn swap_database(name: &[u8], database: i64) -> Cow<'_, [u8]> {
    let at = name.iter().position(|&byte| byte == b'@');
    let Some(at) = at.filter(|_| database != 0 && name.starts_with(EVENTS)) else {
        return name.into();
    };
    let [zero, other] = [0, database].map(|number| format!("@{number}_"));
    let swap = |(from, to): (&String, &String)| {
        Some([&name[..at], to.as_bytes(), name[at..].strip_prefix(from.as_bytes())?].concat())
    };
    [(&zero, &other), (&other, &zero)].into_iter().find_map(swap).map_or(name.into(), Cow::Owned)
}

pub(crate) fn may_name_events(name: &[u8], is_pattern: bool) -> bool {
    let wildcard = name.iter().position(|byte| is_pattern && b"*?[\\".contains(byte));
    name.starts_with(EVENTS) || wildcard.is_some_and(|at| EVENTS.starts_with(&name[..at]))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_a_whole_database_number_is_swapped() {
        for (name, swapped) in [
            ("__keyspace@0__:a@0__", "__keyspace@5__:a@0__"),
            ("__key*@5__:*", "__key*@0__:*"),
            ("__keyevent@50__:del", "__keyevent@50__:del"),
            ("__keyevent@*__:del", "__keyevent@*__:del"),
            ("mail@0__", "mail@0__"),
        ] {
            assert_eq!(swap_database(name.as_bytes(), 5), swapped.as_bytes());
        }
    }
}
