//! The commands that name a database. Clients number the pool's from 0.

use bytes::Bytes;

use super::{NOT_AN_INTEGER, strict_integer};
use crate::routing::View;
use crate::wire::redis::encode;
use crate::wire::redis::request::Command;

const OUT_OF_RANGE: &str = "DB index is out of range";

/// The database that `word` names, if the pool has it.
pub(super) fn named(word: &[u8], view: &View) -> Result<u32, String> {
    let number =
        strict_integer(word).filter(|&it| i32::try_from(it).is_ok()).ok_or(NOT_AN_INTEGER)?;
    match view.databases {
        _ if view.has_database(number) => Ok(number as u32),
        Some(_) => Err(OUT_OF_RANGE.into()),
        None => Err(format!(
            "{OUT_OF_RANGE}: the pool has one database; for more, set `databases = 16` in its topology"
        )),
    }
}

/// Keeps `MOVE` and `COPY` from reaching a database of the server's that is not the pool's.
pub(super) fn check_destination(command: Command<'_>, view: &View) -> Result<(), String> {
    let is_destination = |&at: &usize| match command.word_is(0, "move") {
        true => at == 2,
        false => at > 3 && command.word_is(at - 1, "db"),
    };
    for at in (2..command.len()).filter(is_destination) {
        named(command.word(at), view)?;
        if view.settings.access.db != 0 {
            return Err(
                "the pool's topology sets `db`, so a command cannot name a destination database"
                    .into(),
            );
        }
    }
    Ok(())
}

pub(super) fn select(database: u32, view: &View) -> Bytes {
    encode(["SELECT", &(view.settings.access.db + i64::from(database)).to_string()])
}

/// What `FLUSHALL` becomes, since other databases are not the pool's. It ends in `current`.
pub(super) fn flush_each(command: Command<'_>, current: u32, view: &View) -> Vec<Bytes> {
    let flush = command.with_words(&[(0, "FLUSHDB")]);
    let Some(count) = view.databases else { return vec![flush] };
    let each = (0..count).flat_map(|database| [select(database, view), flush.clone()]);
    each.chain([select(current, view)]).collect()
}
