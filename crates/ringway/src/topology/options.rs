//! The keys above the nodes in a topology file: which exist, their values and their defaults.

use std::ops::RangeInclusive;

use super::node::{holds_credentials, unprintable};
use crate::error::{Error, quoted, suggest};
use crate::schemes::Scheme;

/// One option, as a scheme declares it.
pub(crate) struct OptionRule {
    pub(crate) key: &'static str,
    pub(crate) values: Values,
    pub(crate) default: Fallback,
}

pub(crate) enum Fallback {
    Absent,
    Fixed(&'static str),
    /// From the options before this one. `None` means that with those it would have no effect.
    Depends(fn(&Options) -> Option<&'static str>),
}

pub(crate) enum Values {
    Number(RangeInclusive<u32>),
    OneOf(&'static [&'static str]),
    /// An opening and a closing character.
    Tag,
    Text,
    Flag,
    /// A list in a file, and parted by commas elsewhere.
    Addresses,
}

const MAX_ADDRESSES: usize = 64;

const HASH_TAG: OptionRule = optional("hash_tag", Values::Tag);

/// Takes the place of [`HASH_TAG`] in a scheme whose original always has tags.
pub(crate) const BRACES_ONLY: OptionRule =
    OptionRule { key: "hash_tag", values: Values::OneOf(&["{}"]), default: Fallback::Fixed("{}") };

/// How to reach the data. These never change an owner.
const ACCESS: &[OptionRule] = &[
    optional("protocol", Values::OneOf(&["redis", "memcached"])),
    optional("db", Values::Number(0..=u32::MAX >> 1)),
    optional("databases", Values::Number(1..=1024)),
    optional("split_transactions", Values::Flag),
    optional("key_prefix", Values::Text),
    optional("username", Values::Text),
    optional("password_env", Values::Text),
    optional("password_file", Values::Text),
    optional("tls", Values::Flag),
    optional("tls_ca_file", Values::Text),
    optional("tls_cert_file", Values::Text),
    optional("tls_key_file", Values::Text),
    optional("sentinels", Values::Addresses),
    optional("sentinel_username", Values::Text),
    optional("sentinel_password_env", Values::Text),
    optional("sentinel_password_file", Values::Text),
    optional("sentinel_tls", Values::Flag),
    optional("sentinel_tls_ca_file", Values::Text),
    optional("sentinel_tls_cert_file", Values::Text),
    optional("sentinel_tls_key_file", Values::Text),
];

/// These came with format 2 of the file, too.
pub(super) fn is_for_redis_only(key: &str) -> bool {
    ["databases", "split_transactions"].contains(&key) || key.starts_with("sentinel")
}

const fn optional(key: &'static str, values: Values) -> OptionRule {
    OptionRule { key, values, default: Fallback::Absent }
}

pub(crate) const fn points_rule(default: &'static str) -> OptionRule {
    OptionRule {
        key: "points",
        values: Values::Number(1..=u32::MAX),
        default: Fallback::Fixed(default),
    }
}

fn rules_of(scheme: Scheme) -> impl Iterator<Item = &'static OptionRule> {
    let own = scheme.rules().options();
    own.iter().chain(Some(&HASH_TAG).filter(|tag| !own.contains(tag))).chain(ACCESS)
}

/// Every key that some scheme takes.
pub(super) fn known_keys() -> Vec<&'static str> {
    let mut keys: Vec<_> = Scheme::all().flat_map(rules_of).map(|rule| rule.key).collect();
    keys.sort_unstable();
    keys.dedup();
    keys
}

/// Checked options with their defaults filled in, in the order in which they are written.
#[derive(Clone, Default, PartialEq, Debug)]
pub(crate) struct Options(Vec<(&'static OptionRule, String)>);

impl Options {
    /// Checks `given` against `scheme`. Of two values for one key, the last counts.
    pub(super) fn resolve(scheme: Scheme, given: &[(String, String)]) -> Result<Self, Error> {
        for (key, _) in given {
            if !rules_of(scheme).any(|rule| rule.key == key) {
                return Err(not_taken(scheme, key));
            }
        }
        let mut options = Self::default();
        for rule in rules_of(scheme) {
            let given = given.iter().rfind(|(key, _)| key == rule.key);
            let default = match rule.default {
                Fallback::Absent => None,
                Fallback::Fixed(value) => Some(value),
                Fallback::Depends(default) => default(&options),
            };
            if given.is_some() && default.is_none() && matches!(rule.default, Fallback::Depends(_))
            {
                let message =
                    format!("`{}` would be ignored with the other options; remove it", rule.key);
                return Err(Error::in_option(rule.key, message));
            }
            if let Some(value) = given.map(|(_, value)| value.as_str()).or(default) {
                options.0.push((rule, rule.accept(value)?));
            }
        }
        options.check_redis_keys().map(|()| options)
    }

    fn check_redis_keys(&self) -> Result<(), Error> {
        let given = self.iter().map(|(rule, _)| rule.key).find(|key| is_for_redis_only(key));
        if let Some(key) = given.filter(|_| self.get("protocol") == Some("memcached")) {
            return Err(Error::in_option(key, format!("`{key}` works only with Redis; remove it")));
        }
        if self.get("db").is_some() && self.get("databases").is_some() {
            let message = "`db` names the pool's only database, and `databases` gives it several, \
                           from 0 up; remove one of the two";
            return Err(Error::in_option("db", message));
        }
        Ok(())
    }

    pub(crate) fn get(&self, key: &str) -> Option<&str> {
        self.iter().find(|(rule, _)| rule.key == key).map(|(_, value)| value)
    }

    /// The value of a numeric option that has a default.
    pub(crate) fn number(&self, key: &str) -> u32 {
        self.get(key).and_then(|value| value.parse().ok()).expect("resolved to a number")
    }

    pub(super) fn iter(&self) -> impl Iterator<Item = (&'static OptionRule, &str)> {
        self.0.iter().map(|(rule, value)| (*rule, value.as_str()))
    }

    /// The options that bear on who owns a key.
    pub(super) fn of_placement(&self) -> impl Iterator<Item = (&'static OptionRule, &str)> {
        self.iter().filter(|(rule, _)| !ACCESS.contains(rule))
    }
}

impl OptionRule {
    /// Returns `value` in its one spelling.
    fn accept(&self, value: &str) -> Result<String, Error> {
        let cure = match &self.values {
            Values::Number(range) => match value.parse() {
                Ok(number) if range.contains(&number) => return Ok(number.to_string()),
                _ => format!("write a whole number from {} to {}", range.start(), range.end()),
            },
            Values::OneOf(words) if words.contains(&value) => return Ok(value.to_owned()),
            Values::OneOf([only]) => {
                format!("this scheme always uses \"{only}\", so remove the line")
            }
            Values::OneOf(words) => suggest(value, words.iter().copied()),
            Values::Text if !value.is_empty() => return Ok(value.to_owned()),
            Values::Text => "write some text, or remove the line".into(),
            Values::Flag if ["true", "false"].contains(&value) => return Ok(value.to_owned()),
            Values::Flag => "write true or false".into(),
            Values::Addresses => return self.accept_addresses(value),
            Values::Tag if value.len() == 2 && value.is_ascii() => return Ok(value.to_owned()),
            Values::Tag => "write an opening and a closing ASCII character, such as \"{}\"".into(),
        };
        Err(Error::in_option(
            self.key,
            format!("`{}` cannot be {}; {cure}", self.key, quoted(value)),
        ))
    }

    fn accept_addresses(&self, value: &str) -> Result<String, Error> {
        let (key, mut addresses) = (self.key, Vec::new());
        for address in value.split(',').map(str::trim).filter(|it| !it.is_empty()) {
            let fault = match address {
                // Never echoed.
                _ if holds_credentials(address) => Some(format!(
                    "`{key}` holds a user or a password; write only host:port, and add `sentinel_password_env`"
                )),
                _ if addresses.len() == MAX_ADDRESSES => {
                    Some(format!("`{key}` lists over {MAX_ADDRESSES} addresses; list a few"))
                }
                _ => unprintable("address", address),
            };
            fault.map_or(Ok(()), |fault| Err(Error::in_option(key, fault)))?;
            addresses.extend((!addresses.contains(&address)).then_some(address));
        }
        let empty =
            format!("`{key}` is empty; write {key} = [\"10.0.0.1:26379\"], or remove the line");
        if addresses.is_empty() {
            Err(Error::in_option(key, empty))
        } else {
            Ok(addresses.join(","))
        }
    }
}

impl PartialEq for OptionRule {
    fn eq(&self, other: &Self) -> bool {
        self.key == other.key
    }
}

impl std::fmt::Debug for OptionRule {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(self.key)
    }
}

fn not_taken(scheme: Scheme, key: &str) -> Error {
    let takers: Vec<_> = Scheme::all()
        .filter(|other| rules_of(*other).any(|rule| rule.key == key))
        .map(Scheme::name)
        .collect();
    let message = if takers.is_empty() {
        let keys = rules_of(scheme).map(|rule| rule.key);
        format!("unknown option {}; {}", quoted(key), suggest(key, keys))
    } else {
        format!(
            "the {scheme} scheme would ignore `{key}`; remove it, or use a scheme that takes it: {}",
            takers.join(", ")
        )
    };
    Error::in_option(key, message)
}
