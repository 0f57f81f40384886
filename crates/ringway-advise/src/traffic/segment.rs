//! Where a key's prefixes end, and which of its parts look like ids.

const SEPARATORS: &[u8] = b":_-./|#=@,;~ ";
const LONGEST_NAME: usize = 48;
/// A short word with a digit may yet be a name, such as `v2` or `oauth2`.
const LONGEST_NUMBERED: usize = 8;
/// So many letters and then a digit, as in `user1234`, end a prefix with no separator.
const LEAST_LETTERS: usize = 3;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Shape {
    Name,
    /// It is an id if its siblings are numbered too.
    Numbered,
    /// It is surely an id, or it cannot be written in a topology.
    Opaque,
}

/// The first segment, with its separator.
///
/// Where it ends depends on no later byte. So every key that starts with some segments is cut
/// into those same segments, and a tree of them agrees with a topology's prefixes.
pub(crate) fn first(key: &[u8]) -> Option<&[u8]> {
    let mut is_word = true;
    for (at, byte) in key.iter().enumerate() {
        if byte.is_ascii_alphabetic() {
            continue;
        }
        let is_first_digit = is_word && at >= LEAST_LETTERS && byte.is_ascii_digit();
        if is_first_digit || (!byte.is_ascii_digit() && SEPARATORS.contains(byte)) {
            return Some(&key[..=at]);
        }
        is_word = false;
    }
    None
}

pub(crate) fn shape(segment: &[u8]) -> Shape {
    let is_text = || str::from_utf8(segment).is_ok_and(|it| !it.contains(char::is_control));
    match segment.iter().position(u8::is_ascii_digit) {
        _ if segment.len() > LONGEST_NAME || !is_text() => Shape::Opaque,
        None => Shape::Name,
        Some(at) if segment.len() <= LONGEST_NUMBERED || at + 1 == segment.len() => Shape::Numbered,
        Some(_) => Shape::Opaque,
    }
}

/// Whether it is a plain number and a separator, as a cache's version is.
pub(crate) fn is_number(segment: &str) -> bool {
    segment.len() > 1 && segment.bytes().rev().skip(1).all(|byte| byte.is_ascii_digit())
}

/// Whether every segment that starts so is opaque.
pub(crate) fn is_hopeless(start: &[u8]) -> bool {
    start.len() > LONGEST_NAME
        || (start.len() > LONGEST_NUMBERED && start.iter().any(u8::is_ascii_digit))
}
