//! A pool of a twemproxy (nutcracker) YAML file.

use std::fmt;
use std::marker::PhantomData;

use ringway::{Node, Scheme, Topology};
use serde::Deserialize;
use serde::de::{DeserializeOwned, IgnoredAny, MapAccess, Visitor};
use serde_saphyr::Spanned;

use super::{Fault, Imported, choose, whole_weight, with_nodes};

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

/// Where an imported topology looks for the pool's password.
const PASSWORD_ENV: &str = "RINGWAY_PASSWORD";

type Text = Spanned<String>;

#[derive(Deserialize)]
struct Pool {
    hash: Option<Text>,
    hash_tag: Option<Text>,
    distribution: Option<Text>,
    redis: Option<Text>,
    redis_db: Option<Text>,
    redis_auth: Option<IgnoredAny>,
    auto_eject_hosts: Option<Text>,
    servers: Option<Vec<Text>>,
}

pub fn read(text: &str, wanted: Option<&str>) -> Result<Imported, Fault> {
    // The keys are checked apart from the values, because the library's own check quotes them.
    let Entries(pools) = parse::<Entries<Entries<IgnoredAny>>>(text)?;
    pools.iter().flat_map(|(_, keys)| &keys.0).try_for_each(|(key, _)| check_key(key))?;
    let Entries(pools) = parse::<Entries<Pool>>(text)?;
    let pools = pools.into_iter().map(|(name, pool)| (name.value.clone(), (line_of(&name), pool)));
    let (line, pool) = choose(pools.collect(), wanted)?;

    let is_redis = flag(pool.redis.as_ref())?;
    let mut builder = Topology::builder()
        .scheme(Scheme::TWEMPROXY)
        .option("protocol", if is_redis { "redis" } else { "memcached" });
    let mut notes = Vec::new();
    if pool.redis_auth.is_some() {
        builder = builder.option("password_env", PASSWORD_ENV);
        notes.push(format!(
            "the password is not copied; put it in the environment variable {PASSWORD_ENV}"
        ));
    }
    if flag(pool.auto_eject_hosts.as_ref())? {
        notes.push("with auto_eject_hosts, keys go elsewhere while a server is down; this is the placement with all up".to_owned());
    }
    let db = pool.redis_db.filter(|_| is_redis);
    for (key, value) in [
        ("distribution", pool.distribution),
        ("hash", pool.hash),
        ("hash_tag", pool.hash_tag),
        ("db", db),
    ] {
        let Some(value) = value else { continue };
        if key == "distribution" && value.value == "random" {
            return Err(Fault::at(
                line_of(&value),
                "`distribution: random` gives no key a fixed owner; only ketama and modula can be imported",
            ));
        }
        builder = builder.option(key, words_of(&value, 1)?[0]);
        builder.clone().build().map_err(|error| Fault::at(line_of(&value), error.message()))?;
    }
    let servers = pool.servers.filter(|servers| !servers.is_empty());
    let servers = servers
        .ok_or_else(|| Fault::at(line, "the pool has no servers; list them under `servers:`"))?;
    let nodes = servers
        .iter()
        .map(|server| Ok((line_of(server), node(server)?)))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Imported {
        topology: with_nodes(builder.build().expect("each option was checked"), nodes)?,
        notes,
    })
}

/// `host:port:weight` or `/path:weight`, and then perhaps a name.
fn node(server: &Text) -> Result<Node, Fault> {
    let (words, line) = (words_of(server, 2)?, line_of(server));
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0)
        })
    };
    let parts = words[0]
        .rsplit_once(':')
        .filter(|(address, _)| address.starts_with('/') || has_port(address));
    let (address, weight) = parts.ok_or_else(|| {
        Fault::at(line, "a server is host:port:weight or /path:weight, and then perhaps a name; the weight is required")
    })?;
    let node = words
        .get(1)
        .map_or_else(|| Node::unnamed(address), |name| Node::new(*name).with_address(address));
    Ok(node.with_weight(whole_weight(weight, line)?))
}

/// YAML folds an over-indented line into the value above it, and that line may be a password's.
fn words_of(text: &Text, most: usize) -> Result<Vec<&str>, Fault> {
    let words: Vec<_> = text.value.split(' ').collect();
    if words.len() > most || text.value.contains("redis_auth") {
        return Err(Fault::at(
            line_of(text),
            "this value has too many spaces, or runs on into the next line; check the indentation",
        ));
    }
    Ok(words)
}

fn flag(text: Option<&Text>) -> Result<bool, Fault> {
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

fn line_of(text: &Text) -> usize {
    text.referenced.line() as usize
}

fn parse<T: DeserializeOwned>(text: &str) -> Result<T, Fault> {
    use serde_saphyr::Error::{AliasError, Budget, DuplicateMappingKey};
    serde_saphyr::from_str_with_options(text, serde_saphyr::options! { with_snippet: false }).map_err(|error| {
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
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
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
