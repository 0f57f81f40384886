//! The names that requests are counted under. No client can add one.

use super::{memcached, redis};
use crate::observe::recorder::CommandId;
use crate::routing::Pool;

/// By [`CommandId`].
pub(crate) fn command_names(pool: &Pool) -> Vec<String> {
    let known = match pool.view().settings.is_redis() {
        true => redis::command_names(pool),
        false => memcached::COMMANDS.map(String::from).into(),
    };
    let other = std::iter::repeat_with(|| "other".to_owned());
    other.take(1).chain(known).chain(other).take(CommandId::COUNT).collect()
}

/// For a place among the protocol's own names.
#[inline]
pub(super) fn command_id(place: Option<usize>) -> CommandId {
    let id = place.map(|place| place + 1).filter(|&id| id < CommandId::COUNT);
    id.map_or(CommandId::OTHER, |id| CommandId(id as u16))
}
