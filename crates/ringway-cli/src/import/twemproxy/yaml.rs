//! The YAML of a twemproxy file: its keys, and values as twemproxy reads them.

use std::fmt;
use std::marker::PhantomData;

use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde::{Deserialize, Deserializer};
use serde_saphyr::{NonFiniteFloatPolicy, Spanned};

use crate::import::Fault;

const POOL_KEYS: [&str; 18] = [
    "listen",
    "hash",
    "hash_tag",
    "distribution",
    "timeout",
    "backlog",
    "client_connections",
    "redis",
    "redis_auth",
    "redis_db",
    "preconnect",
    "tcpkeepalive",
    "reuseport",
    "server_connections",
    "auto_eject_hosts",
    "server_retry_timeout",
    "server_failure_limit",
    "servers",
];

pub type Text = Spanned<String>;

/// Returns each pool's name and the keys of it that `T` has, in the file's order.
pub fn pools<T: DeserializeOwned>(text: &str) -> Result<Vec<(Text, T)>, Fault> {
    // The keys are checked apart from the values, because the library's own check quotes them.
    let Entries(pools) = parse::<Entries<Entries<Option<IgnoredAny>>>>(text)?;
    pools.iter().flat_map(|(_, keys)| &keys.0).try_for_each(|(key, value)| {
        check_key(key)?;
        if value.is_none() && !["servers", "redis_auth"].contains(&key.value.as_str()) {
            return Err(no_value(key));
        }
        Ok(())
    })?;
    Ok(parse::<Entries<T>>(text)?.0)
}

pub fn no_value(place: &Text) -> Fault {
    Fault::at(line_of(place), "this key has no value; put one in quotes, or remove the key")
}

/// For a field whose value may be `null` or `~`, which to twemproxy are text like any other.
pub fn present<'de, D: Deserializer<'de>>(deserializer: D) -> Result<Option<Text>, D::Error> {
    Text::deserialize(deserializer).map(Some)
}

/// YAML folds an over-indented line into the value above it, and that line may be a password's.
pub fn words_of(text: &Text, most: usize) -> Result<Vec<&str>, Fault> {
    let words: Vec<_> = text.value.split(' ').collect();
    // As the last word it is a server's name, with no password after it.
    let before_name = text.value.strip_suffix(" redis_auth").unwrap_or(&text.value);
    if words.len() > most || before_name.contains("redis_auth") {
        return Err(Fault::at(
            line_of(text),
            "this value has too many spaces, or runs on into the next line; check the indentation",
        ));
    }
    Ok(words)
}

/// As [`words_of`], for an address and perhaps one more word. A socket's path may have spaces.
pub fn address_and_word(text: &Text) -> Result<(&str, Option<&str>), Fault> {
    words_of(text, if text.value.starts_with('/') { usize::MAX } else { 2 })?;
    Ok(text.value.rsplit_once(' ').map_or((&text.value, None), |(rest, last)| (rest, Some(last))))
}

pub fn flag(text: Option<&Text>) -> Result<bool, Fault> {
    text.map_or(Ok(false), |text| {
        text.value
            .to_ascii_lowercase()
            .parse()
            .map_err(|_| Fault::at(line_of(text), "this value must be true or false"))
    })
}

fn check_key(key: &Text) -> Result<(), Fault> {
    if POOL_KEYS.contains(&key.value.as_str()) {
        return Ok(());
    }
    let distance = |known: &&str| {
        strsim::damerau_levenshtein(known, &key.value.chars().take(40).collect::<String>())
    };
    let nearest = POOL_KEYS.into_iter().min_by_key(distance).unwrap_or_default();
    Err(Fault::at(line_of(key), format!("twemproxy has no such key; did you mean `{nearest}`?")))
}

pub fn line_of(text: &Text) -> usize {
    text.referenced.line() as usize
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    use serde_saphyr::Error::{AliasError, Budget, DuplicateMappingKey};
    // To twemproxy, every scalar is text.
    let options = serde_saphyr::options! {
        with_snippet: false,
        null_as_string: true,
        non_finite_float_policy: NonFiniteFloatPolicy::AsString,
    };
    serde_saphyr::from_str_with_options(text, options).map_err(|error| {
        // The library's messages can quote a value, so only their kind and place are used.
        let cause = match error {
            DuplicateMappingKey { .. } => "a key is given twice; remove one",
            Budget { .. } | AliasError { .. } => {
"the YAML is too deep, or its aliases expand too far; write the pools out plainly"
            }
            _ => "this is not YAML as twemproxy takes it; check the indentation (spaces only), the quotes, and the space after each colon",
        };
        let line = error.location().map(|location| location.line() as usize);
        unquoted_bracket(text).unwrap_or(Fault { line, message: cause.to_owned() })
    })
}

/// To YAML, a value that starts with a bracket is a list or a map.
fn unquoted_bracket(text: &str) -> Option<Fault> {
    text.lines().map(str::trim_start).zip(1..).find_map(|(line, number)| {
        let starts = |prefix| {
            line.strip_prefix(prefix)
                .is_some_and(|value: &str| value.trim_start().starts_with(['[', '{']))
        };
        let example = [("-", "- \"[::1]:7001:1 name\""), ("hash_tag:", "hash_tag: \"{}\"")]
            .into_iter()
            .find(|(prefix, _)| starts(*prefix))?
            .1;
        Some(Fault::at(
            number,
            format!("a value that starts with a bracket needs quotes, as in {example}"),
        ))
    })
}

/// A map, in the file's order and with the place of each key.
struct Entries<V>(Vec<(Text, V)>);

impl<'de, V: Deserialize<'de>> Deserialize<'de> for Entries<V> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        struct Collect<V>(PhantomData<V>);

        impl<'de, V: Deserialize<'de>> Visitor<'de> for Collect<V> {
            type Value = Entries<V>;

            fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.write_str("a map")
            }

            fn visit_map<A: MapAccess<'de>>(self, mut map: A) -> Result<Entries<V>, A::Error> {
                std::iter::from_fn(|| map.next_entry().transpose())
                    .collect::<Result<_, _>>()
                    .map(Entries)
            }
        }
        deserializer.deserialize_map(Collect(PhantomData))
    }
}
