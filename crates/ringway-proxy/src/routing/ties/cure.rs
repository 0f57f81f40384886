//! Words for the group that would keep some keys on one node.

use std::fmt;

use ringway::{Group, Placement};

use super::tie::listed_prefixes;

const MOST_PREFIXES: usize = 8;
const LONGEST_PREFIX: usize = 64;

pub(crate) struct GroupCure {
    pub(super) name: String,
    pub(super) is_new: bool,
    pub(super) prefixes: Vec<String>,
    /// Those of them that the topology lists already, and may list only once.
    pub(super) listed: Vec<String>,
}

impl GroupCure {
    pub(crate) fn for_keys<'k>(
        keys: impl Iterator<Item = &'k [u8]> + Clone,
        placement: &Placement,
    ) -> Self {
        let topology = placement.topology();
        let group = keys.clone().find_map(|key| placement.group(key)).map(Group::name);
        let is_outside =
            |key: &&[u8]| group.is_none() || placement.group(key).map(Group::name) != group;
        let (mut prefixes, mut listed) = (Vec::<String>::new(), Vec::new());
        for key in keys.filter(is_outside).take(MOST_PREFIXES * MOST_PREFIXES) {
            let matching = listed_prefixes(topology).filter(|it| key.starts_with(it.as_bytes()));
            let deciding = matching.max_by_key(|prefix| prefix.len());
            let stem = stem(key, deciding.map_or(0, String::len));
            let prefix = stem.or(deciding.map(String::as_str)).unwrap_or_default().to_owned();
            if !prefixes.contains(&prefix) && prefixes.len() < MOST_PREFIXES {
                listed.extend(deciding.filter(|it| **it == prefix).cloned());
                prefixes.push(prefix);
            }
        }
        let name = group.map_or_else(|| unused_name(&prefixes, topology.groups()), str::to_owned);
        Self { name, is_new: group.is_none(), prefixes, listed }
    }
}

/// The key's start, past `skipped` bytes and to the end of the next word, unless that is an id.
fn stem(key: &[u8], skipped: usize) -> Option<&str> {
    let text = key.utf8_chunks().next()?.valid();
    // What needs an escape could not be copied from a message to a file.
    let is_end = |(at, c): &(usize, char)| *at >= LONGEST_PREFIX || c.escape_debug().len() > 1;
    let text = &text[..text.char_indices().find(is_end).map_or(text.len(), |it| it.0)];
    let rest = text.get(skipped..)?;
    let word = if skipped == 0 { rest.find(char::is_alphabetic).unwrap_or(0) } else { 0 };
    let length = rest[word..].find(|c: char| !c.is_alphabetic()).unwrap_or(rest.len() - word);
    let end = skipped + word + length;
    let is_separated = text[end..].starts_with(|c: char| c.is_ascii_punctuation() && c != '{');
    match (skipped, length) {
        (0, 0) => text.get(..text.chars().next()?.len_utf8()),
        (0, _) => Some(&text[..end + usize::from(is_separated)]),
        _ => (length > 0 && is_separated).then(|| &text[..=end]),
    }
}

fn unused_name(prefixes: &[String], groups: &[Group]) -> String {
    let mut words = prefixes.iter().flat_map(|it| it.split(|c: char| !c.is_alphabetic()));
    let mut name = words.find(|word| !word.is_empty()).unwrap_or("main").to_owned();
    while groups.iter().any(|group| group.name() == name) {
        name += "-2";
    }
    name
}

impl fmt::Display for GroupCure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self { name, is_new, prefixes, listed } = self;
        match is_new {
            true => write!(f, "add a group ([[groups]] name = {name:?}, prefixes = {prefixes:?})"),
            // Only a longer prefix that is listed elsewhere can then be in the way.
            false if prefixes.is_empty() => write!(f, "keep them all in the group {name:?}"),
            false => write!(f, "add {prefixes:?} to the prefixes of the group {name:?}"),
        }?;
        match listed.is_empty() {
            true => Ok(()),
            false => write!(f, " and list {listed:?} nowhere else"),
        }
    }
}
