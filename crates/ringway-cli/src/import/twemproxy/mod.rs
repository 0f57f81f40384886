//! A pool of a twemproxy (nutcracker) YAML file.

mod number;
#[cfg(unix)]
pub mod served;
mod yaml;

use ringway::{Node, Scheme, Topology};
use ringway_backend::PASSWORD_ENV;
use serde::Deserialize;

use self::yaml::{Text, address_and_word, flag, line_of, words_of};
use super::{Fault, Imported, choose, whole_weight, with_nodes};

/// It selects the database before it authenticates, and goes on after the refusal.
pub const IGNORED_DB: &str = "twemproxy 0.5.0 ignores redis_db when the servers need redis_auth, so \
    its keys may be in database 0; if they are, remove redis_db";

#[derive(Deserialize)]
struct Pool {
    hash: Option<Text>,
    hash_tag: Option<Text>,
    distribution: Option<Text>,
    redis: Option<Text>,
    redis_db: Option<Text>,
    #[serde(default, deserialize_with = "yaml::present")]
    redis_auth: Option<Text>,
    auto_eject_hosts: Option<Text>,
    servers: Option<Vec<Text>>,
}

pub fn read(text: &str, wanted: Option<&str>) -> Result<Imported, Fault> {
    let pools = yaml::pools::<Pool>(text)?.into_iter();
    let pools = pools.map(|(name, pool)| (name.value.clone(), (line_of(&name), pool)));
    let (line, pool) = choose(pools.collect(), wanted)?;
    import(line, pool)
}

fn import(line: usize, pool: Pool) -> Result<Imported, Fault> {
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
        notes.push("with auto_eject_hosts, keys go elsewhere while a server is down; this topology is the placement with all servers up".to_owned());
    }
    let mut db = pool.redis_db.filter(|_| is_redis);
    if let Some(db) = &mut db
        && let Some((number, warning)) = number::read("`redis_db`", &db.value)
    {
        db.value = number.to_string();
        notes.extend(warning);
    }
    if pool.redis_auth.is_some() && db.as_ref().is_some_and(|db| db.value != "0") {
        notes.push(IGNORED_DB.to_owned());
    }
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
        // Either character of a tag may be a space.
        if value.value.len() > 2 {
            words_of(&value, 1)?;
        }
        builder = builder.option(key, &value.value);
        builder.clone().build().map_err(|error| Fault::at(line_of(&value), error.message()))?;
    }
    let servers = pool.servers.filter(|servers| !servers.is_empty());
    let servers = servers
        .ok_or_else(|| Fault::at(line, "the pool has no servers; list them under `servers:`"))?;
    let nodes = servers
        .iter()
        .map(|server| Ok((line_of(server), node(server, &mut notes)?)))
        .collect::<Result<Vec<_>, _>>()?;
    Ok(Imported {
        warnings: Vec::new(),
        topology: with_nodes(builder.build().expect("each option was checked"), nodes)?,
        notes,
    })
}

/// `host:port:weight` or `/path:weight`, and then perhaps a name.
fn node(server: &Text, notes: &mut Vec<String>) -> Result<Node, Fault> {
    let ((weighted, name), line) = (address_and_word(server)?, line_of(server));
    let has_port = |address: &str| {
        address.rsplit_once(':').is_some_and(|(host, port)| {
            !host.is_empty() && port.parse().is_ok_and(|port: u16| port > 0)
        })
    };
    let parts = weighted
        .rsplit_once(':')
        .filter(|(address, _)| address.starts_with('/') || has_port(address));
    let (address, weight) = parts.ok_or_else(|| {
        Fault::at(line, "a server is host:port:weight or /path:weight, optionally followed by a name; the weight is required")
    })?;
    let node =
        name.map_or_else(|| Node::unnamed(address), |name| Node::new(name).with_address(address));
    let (weight, warning) = number::read("a server's weight", weight).unwrap_or_default();
    notes.extend(warning);
    Ok(node.with_weight(whole_weight(&weight.to_string(), line)?))
}
