//! Finds a command in the table, or words why it is not there.

use std::sync::LazyLock;

use rustc_hash::FxHashMap;

use super::shown;
use super::table::{HELP, Kind, REFUSED, Spec, TABLE};
use crate::lock;
use crate::routing::Pool;
use crate::wire::redis::request::Command;

/// The refused commands that have a `HELP`.
const REFUSED_FAMILIES: &[&str] = &["cluster", "commandlog", "debug", "hotkeys", "latency"];
const LONGEST_NAME: usize = 24;
/// How much of an unknown command Redis repeats.
const SHOWN_BYTES: usize = 128;

static BY_NAME: LazyLock<FxHashMap<&[u8], &Spec>> =
    LazyLock::new(|| TABLE.iter().map(|spec| (spec.name.as_bytes(), spec)).collect());

/// Returns the command's entry, `None` if only a node could know it, or why it cannot be run.
#[inline]
pub(super) fn find(command: Command<'_>) -> Result<Option<&'static Spec<'static>>, String> {
    let mut spec = by_name(command.word(0)).filter(|spec| !spec.name.contains('|'));
    if spec.is_some_and(|spec| matches!(spec.kind, Kind::Subcommands)) && command.len() > 1 {
        spec = by_name(&[command.word(0), command.word(1)].join(&b'|'));
    }
    match spec {
        Some(spec) if spec.takes(command.len()) => Ok(Some(spec)),
        Some(spec) => Err(wrong_arity(spec.name)),
        None => not_found(command),
    }
}

/// The table's, and then those that the nodes have described.
pub(in crate::engine) fn command_names(pool: &Pool) -> Vec<String> {
    let learned = lock(&pool.learned_commands);
    let mut learned: Vec<_> = learned.iter().map(|(name, (place, _))| (place, &**name)).collect();
    learned.sort_unstable();
    let names = TABLE.iter().map(|spec| spec.name).chain(learned.into_iter().map(|it| it.1));
    names.map(String::from).collect()
}

pub(super) fn wrong_arity(name: &str) -> String {
    format!("wrong number of arguments for '{name}' command")
}

pub(super) fn unsupported(name: &str, reason: &str) -> String {
    format!("'{}' is not supported by the proxy: {reason}", name.replace('|', " "))
}

/// In Redis's words.
pub(super) fn unknown(command: Command<'_>) -> String {
    let cut = |word: &[u8], most: usize| {
        String::from_utf8_lossy(&word[..word.len().min(most)]).into_owned()
    };
    let mut arguments = String::new();
    for word in command.words_from(1) {
        let Some(room @ 1..) = SHOWN_BYTES.checked_sub(arguments.len()) else { break };
        arguments += &format!("'{}' ", cut(word, room));
    }
    format!(
        "unknown command '{}', with args beginning with: {arguments}",
        cut(command.word(0), SHOWN_BYTES)
    )
}

pub(super) fn unknown_subcommand(command: Command<'_>) -> String {
    let [name, subcommand] = [0, 1].map(|at| shown(command.word(at)));
    format!("unknown subcommand '{subcommand}'. Try {} HELP.", name.to_uppercase())
}

#[inline]
fn by_name(name: &[u8]) -> Option<&'static Spec<'static>> {
    let mut lower = [0; LONGEST_NAME];
    let lower = lower.get_mut(..name.len())?;
    lower.iter_mut().zip(name).for_each(|(lower, byte)| *lower = byte.to_ascii_lowercase());
    BY_NAME.get(&*lower).copied()
}

/// Whether the table has some of its subcommands.
pub(super) fn is_family(command: Command<'_>) -> bool {
    by_name(command.word(0)).is_some_and(|spec| spec.kind == Kind::Subcommands)
}

#[cold]
fn not_found(command: Command<'_>) -> Result<Option<&'static Spec<'static>>, String> {
    let [name, subcommand] = [0, 1].map(|at| shown(command.word(at)).to_lowercase());
    let is_family = is_family(command);
    if (is_family || REFUSED_FAMILIES.contains(&&*name))
        && subcommand == "help"
        && command.len() == 2
    {
        return Ok(Some(&HELP));
    }
    let refusal = |name: &str| {
        let (reason, _) =
            REFUSED.iter().find(|(_, names)| names.split(' ').any(|it| it == name))?;
        Some(reason)
    };
    let whole = if is_family { format!("{name}|{subcommand}") } else { name.clone() };
    match refusal(&whole).or_else(|| refusal(&name)) {
        Some(reason) => Err(unsupported(&whole, reason)),

        None => Ok(None),
    }
}
