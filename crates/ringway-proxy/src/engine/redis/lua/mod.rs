//! Tells by a script's source which keys it uses, and whether it can be repeated. In doubt, the answer is no.

#[cfg(test)]
mod tests;
mod tokens;
mod variables;

use std::ops::Range;

use self::tokens::{Tokens, text};
use self::variables::{Role, Variables};
use super::keys::Keys;
use super::local::Local;
use super::lookup;
use super::spread::Span;
use super::table::Kind;
use crate::routing::Refusal;
use crate::wire::redis::encode;
use crate::wire::redis::request::Parser;
use crate::wire::{Limits, number};

/// A longer source is not read, so that no client waits for it.
pub const LONGEST_SOURCE: usize = 128 << 10;
/// Through these, a script can reach anything under another name.
const REFLECTION: &[&str] = &["_G", "getfenv", "setfenv", "load", "loadstring"];
/// A list that is unpacked is tried at each length up to this, which no command needs more than.
const MOST_UNPACKED: usize = 8;
/// Stand for arguments that are not known until the script runs.
const KEY: &str = "\0key";
const VALUE: &str = "\0value";

/// `source` is a script, or a library of functions.
pub(crate) fn uses_only_declared_keys(source: &[u8]) -> bool {
    has_only_calls(source, &[], keeps_to_keys)
}

/// Whether a script that has failed with `READONLY` can have done nothing before. It might have
/// published, which a replica allows, or have caught an earlier error and gone on.
pub(crate) fn stops_at_first_write(source: &[u8]) -> bool {
    let is_silent = |arguments: &[Range<usize>], tokens: &Tokens<'_>, _: &Variables<'_, '_>| {
        let name = match arguments.first().map(|name| tokens.within(name.clone())) {
            Some([literal]) => text(literal),
            _ => None,
        };
        name.is_some_and(|name| !name.to_ascii_lowercase().ends_with("publish"))
    };
    has_only_calls(source, &["pcall", "xpcall", "coroutine"], is_silent)
}

/// Whether every call to Redis can be seen and `is_allowed`, and no token is among the `forbidden`.
fn has_only_calls(
    source: &[u8],
    forbidden: &[&str],
    is_allowed: impl Fn(&[Range<usize>], &Tokens<'_>, &Variables<'_, '_>) -> bool,
) -> bool {
    if source.len() > LONGEST_SOURCE {
        return false;
    }
    let source = String::from_utf8_lossy(source);
    let Some(tokens) = Tokens::read(&source) else { return false };
    if (0..tokens.len()).any(|at| forbidden.contains(&tokens.at(at))) {
        return false;
    }
    let variables = Variables::of(&tokens);
    let is_safe_call = |start: usize, end: usize| match tokens.at(end) {
        "(" => is_allowed(&tokens.expressions(end + 1), &tokens, &variables),
        _ => variables.is_named_call(start),
    };
    (0..tokens.len()).filter(|&at| tokens.is_variable(at)).all(|at| match tokens.at(at) {
        name if REFLECTION.contains(&name) => false,
        _ if variables.role(at..at + 3) == Some(Role::Call) => is_safe_call(at, at + 3),
        "redis" | "server" => tokens.at(at + 1) == ".",
        _ if variables.role(at..at + 1) == Some(Role::Call) => {
            variables.is_target(at) || is_safe_call(at, at + 1)
        }
        _ => true,
    })
}

fn keeps_to_keys(
    arguments: &[Range<usize>],
    tokens: &Tokens<'_>,
    variables: &Variables<'_, '_>,
) -> bool {
    let word = |range: &Range<usize>| match tokens.within(range.clone()) {
        _ if variables.role(range.clone()) == Some(Role::Key) => KEY,
        [literal] if number::<u64>(literal.as_bytes()).is_some() => literal,
        [literal] => text(literal).unwrap_or(VALUE),
        _ => VALUE,
    };
    let mut words: Vec<_> = arguments.iter().map(word).collect();
    let Some(last) = arguments.last() else { return true };
    let repeated = match tokens.within(last.clone()) {
        ["unpack", "(", _, "," | ")", ..]
            if tokens.partner(last.start + 1) + 1 == last.end
                && variables.role(last.start + 2..last.start + 3) == Some(Role::KeyList) =>
        {
            KEY
        }
        ["unpack", ..] | ["table", ".", "unpack", ..] | ["..."] => VALUE,
        _ => return names_only_keys(&words) == Some(true),
    };
    words.pop();
    let mut verdicts = (0..MOST_UNPACKED).filter_map(|_| {
        words.push(repeated);
        names_only_keys(&words)
    });
    verdicts.next() == Some(true) && verdicts.all(|is_safe| is_safe)
}

/// `None` if the table has no such command.
fn names_only_keys(words: &[&str]) -> Option<bool> {
    let (frame, mut parser) = (encode(words), Parser::default());
    parser.parse(&frame, Limits::USUAL).ok()??;
    let command = parser.command(&frame);
    let spec = lookup::find(command).ok()??;
    let mut count = 0;
    let checked = spec.keys().each(command, |at| {
        count += 1;
        if words[at] == KEY { Ok(()) } else { Err(Refusal("it is not a declared key")) }
    });
    Some(match (spec.kind, spec.keys()) {
        (Kind::Span(span), _) => span == Span::Info,
        (Kind::Local(Local::Ping | Local::Echo | Local::Select), _) => true,
        (Kind::Local(_), _) => false,
        (_, Keys::None) => true,
        // Their options can name keys, and an option may come from `ARGV`.
        (_, Keys::Sort) => false,
        (_, Keys::Geo(options)) => checked.is_ok() && !words[options..].contains(&VALUE),
        // With a count that is not known, only the destination shows.
        (_, Keys::StoreCounted) => checked.is_ok() && count > 1,
        _ => checked.is_ok() && count > 0,
    })
}
