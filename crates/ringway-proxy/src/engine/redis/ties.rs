//! Keeps the keys of a request on one node, and tells the pool which keys clients use together.

use super::keys::{self, Keys, SharedNode};
use super::lua::uses_only_declared_keys;
use super::shown;
use crate::lock;
use crate::routing::{GroupCure, Route, Script, Scripts, Shape, TieKind, View, shares_one_owner};
use crate::wire::Effect;
use crate::wire::redis::request::Command;

const SHA_LENGTH: usize = 40;
const LONGEST_FUNCTION_NAME: usize = 256;

/// The node for a command that goes whole to one.
#[inline]
pub(super) fn node_of(
    name: &str,
    (keys, effect): (Keys<'_>, Effect),
    command: Command<'_>,
    route: &mut Route<'_>,
) -> Result<usize, String> {
    let mut node = SharedNode::default();
    route.is_write = effect == Effect::Write;
    keys.each(command, |at| node.add(command.word(at), effect, route)).map_err(|it| it.0)?;
    if node.has_several_keys() || keys.reaches_further() {
        for start in pattern_starts(keys, command, route.view)? {
            node.add(start, effect, route).map_err(|it| it.0)?;
        }
        if node.is_crossed() {
            return Err(across_nodes(all_keys(keys, command).into_iter(), route.view));
        }
        note_command(name, keys, command, route);
    }
    Ok(node.or_home(route))
}

/// What stands for the keys that a `SORT` names by patterns, where the node could matter.
#[inline]
pub(super) fn pattern_starts<'a>(
    keys: Keys<'_>,
    command: Command<'a>,
    view: &View,
) -> Result<Vec<&'a [u8]>, String> {
    if keys != Keys::Sort || view.members.len() == 1 {
        return Ok(Vec::new());
    }
    let starts: Vec<_> = keys::sort_patterns(command).collect();
    match starts.iter().all(|start| shares_one_owner(start, &view.settings.placement)) {
        true => Ok(starts),
        false => Err(across_nodes(all_keys(keys, command).into_iter(), view)),
    }
}

pub(super) fn note_command(name: &str, keys: Keys<'_>, command: Command<'_>, route: &Route<'_>) {
    if !route.view.has_record() {
        return;
    }
    let mut shape = Shape::of(name, (keys == Keys::Script).then(|| command.word(1)));
    _ = keys.each(command, |at| {
        shape = shape.with(command.word(at));
        Ok(())
    });
    if keys == Keys::Sort {
        shape = keys::sort_patterns(command).fold(shape, Shape::with);
    }
    if is_wanted(shape, route) {
        note_wanted(name, keys, command, route);
    }
}

#[cold]
fn note_wanted(name: &str, keys: Keys<'_>, command: Command<'_>, route: &Route<'_>) {
    let (ties, placement) = (&route.pool.ties, &route.view.settings.placement);
    let (all, first) = (all_keys(keys, command), command.word(1));
    let kind = script_of(name, command, route).map_or(TieKind::Whole, TieKind::Script);
    for start in keys::sort_patterns(command).filter(|_| keys == Keys::Sort).take(8) {
        ties.note(name, [first, start].into_iter(), TieKind::Pattern, placement);
    }
    ties.note(name, all.into_iter(), kind, placement);
}

fn script_of(name: &str, command: Command<'_>, route: &Route<'_>) -> Option<Script> {
    let first = command.word(1);
    Some(match name {
        "eval" | "eval_ro" => route.pool.ties.read_script(first, uses_only_declared_keys),
        "evalsha" | "evalsha_ro" if first.len() == SHA_LENGTH => {
            Script::Lua(shown(first).to_lowercase(), None)
        }
        "fcall" | "fcall_ro" => {
            Script::Function(first[..first.len().min(LONGEST_FUNCTION_NAME)].into())
        }
        _ => return None,
    })
}

pub(super) fn may_make_up_keys(name: &str, command: Command<'_>, route: &Route<'_>) -> bool {
    script_of(name, command, route).is_some_and(|it| route.pool.ties.may_make_up_keys(&it))
}

/// For a `WATCH` or a transaction.
pub(super) fn note_keys<'a>(
    name: &str,
    keys: impl Iterator<Item = &'a [u8]> + Clone,
    kind: TieKind,
    route: &Route<'_>,
) {
    if route.view.has_record() && keys.clone().nth(1).is_some() {
        let shape = Shape::of(name, (kind == TieKind::Splittable).then_some(b"split"));
        if is_wanted(keys.clone().fold(shape, Shape::with), route) {
            route.pool.ties.note(name, keys, kind, &route.view.settings.placement);
        }
    }
}

/// Keeps the source for new nodes and primaries, and reads it for the calls that give only its SHA-1.
#[inline]
pub(super) fn note_script(name: &str, command: Command<'_>, route: &Route<'_>) {
    let (source, is_loaded) = match name {
        "eval" | "eval_ro" => (command.word(1), false),
        "script|load" => (command.word(2), true),
        "script|flush" => return *lock(&route.pool.scripts) = Scripts::default(),
        _ => return,
    };
    let is_new = lock(&route.pool.scripts).remember(source, is_loaded);
    if (is_new || is_loaded) && route.view.has_record() {
        route.pool.ties.read_script(source, uses_only_declared_keys);
    }
}

#[inline]
fn is_wanted(shape: Shape, route: &Route<'_>) -> bool {
    route.pool.ties.wants(shape, route.now.saturating_duration_since(route.pool.started).as_secs())
}

fn all_keys<'a>(keys: Keys<'_>, command: Command<'a>) -> Vec<&'a [u8]> {
    let mut all = Vec::new();
    _ = keys.each(command, |at| {
        all.push(command.word(at));
        Ok(())
    });
    all.extend(keys::sort_patterns(command).filter(|_| keys == Keys::Sort));
    all
}

#[cold]
pub(super) fn across_nodes<'a>(
    keys: impl Iterator<Item = &'a [u8]> + Clone,
    view: &View,
) -> String {
    format!("the keys of this request are on different nodes; {}", cures(keys, view))
}

#[cold]
pub(super) fn transaction_across_nodes<'a>(
    keys: impl Iterator<Item = &'a [u8]> + Clone,
    view: &View,
) -> String {
    let cures = cures(keys, view);
    match view.splits_transactions {
        true => format!(
            "the keys of this transaction are on different nodes, and split_transactions splits only plain string commands, expiries and deletes, with no WATCH and no key of a group; {cures}"
        ),
        false => format!(
            "the keys of this transaction are on different nodes; {cures}, or set split_transactions = true if it need not be atomic"
        ),
    }
}

fn cures<'a>(mut keys: impl Iterator<Item = &'a [u8]> + Clone, view: &View) -> String {
    let placement = &view.settings.placement;
    let group = GroupCure::for_keys(keys.clone(), placement);
    let tag = match placement.topology().option("hash_tag") {
        // A group outranks a tag.
        _ if keys.any(|key| placement.group(key).is_some()) => "",
        Some(_) => ", or give them one hash tag, as in {user1}:a and {user1}:b",
        None => {
            ", or set hash_tag for the pool and give them one hash tag, as in {user1}:a and {user1}:b"
        }
    };
    format!("in the topology, {group} and reshard{tag}")
}
