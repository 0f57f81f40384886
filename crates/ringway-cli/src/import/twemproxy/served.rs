//! Every pool of a twemproxy file, as the proxy is to serve it. The defaults are twemproxy's.

use std::num::NonZeroUsize;
use std::ops::RangeInclusive;
use std::time::Duration;

use ringway::Placement;
use ringway_backend::{Access, PASSWORD_ENV};
use ringway_proxy::{CONNECT_TIME, Ejection, Listen, PoolSettings, Secret};
use serde::Deserialize;

use super::yaml::{self, Text, address_and_word, flag, line_of};
use super::{Pool, import, number};
use crate::import::{Fault, Imported, choose};
use crate::output;

const ANY: RangeInclusive<u32> = 0..=u32::MAX;
const SERVER_CONNECTIONS: RangeInclusive<u32> = 1..=1024;

/// The keys that do not bear on placement.
#[derive(Deserialize)]
struct Service {
    listen: Option<Text>,
    timeout: Option<Text>,
    backlog: Option<Text>,
    client_connections: Option<Text>,
    #[serde(default, deserialize_with = "yaml::present")]
    redis_auth: Option<Text>,
    preconnect: Option<Text>,
    tcpkeepalive: Option<Text>,
    reuseport: Option<Text>,
    server_connections: Option<Text>,
    server_retry_timeout: Option<Text>,
    server_failure_limit: Option<Text>,
}

/// `wanted` picks one pool out of them all. Values that are not taken as written are warned of.
pub fn read(text: &str, wanted: Option<&str>) -> Result<Vec<PoolSettings>, Fault> {
    let pools = yaml::pools::<Pool>(text)?.into_iter().zip(yaml::pools::<Service>(text)?);
    let mut pools: Vec<_> = pools.collect();
    if wanted.is_some() || pools.is_empty() {
        let named = pools.into_iter().map(|pool| (pool.0.0.value.clone(), pool));
        pools = vec![choose(named.collect(), wanted)?];
    }
    pools.into_iter().map(|((name, pool), (_, service))| settings(name, pool, service)).collect()
}

fn settings(name: Text, mut pool: Pool, service: Service) -> Result<PoolSettings, Fault> {
    let line = line_of(&name);
    let is_random = pool.distribution.take_if(|it| it.value == "random").is_some();
    let ejects = flag(pool.auto_eject_hosts.as_ref())?;
    if let Some(password) =
        service.redis_auth.as_ref().filter(|_| !flag(pool.redis.as_ref()).unwrap_or(true))
    {
        return Err(Fault::at(
            line_of(password),
            "`redis_auth` needs `redis: true`; add that, or remove this",
        ));
    }
    if let Some(password) = service.redis_auth.as_ref().filter(|it| it.value.is_empty()) {
        // To YAML, a password such as `#x` is a comment, and the pool would be left open.
        if password.referenced.span().is_empty() {
            return Err(yaml::no_value(password));
        }
        return Err(Fault::at(
            line_of(password),
            "the password is empty; give one, or remove the key",
        ));
    }
    // Their notes are for whoever imports the pool, and not for who serves it.
    (pool.redis_auth, pool.auto_eject_hosts) = (None, None);
    let Imported { topology, notes: mut warnings, .. } = import(line, pool)?;

    let milliseconds = |number: u32| Duration::from_millis(number.into());
    let mut number = |key, text, range| number_in(range, key, text, &mut warnings);
    let timeout = number("timeout", &service.timeout, ANY)?.filter(|&it| it > 0).map(milliseconds);
    let failure_limit = number("server_failure_limit", &service.server_failure_limit, ANY)?;
    let retry_after = number("server_retry_timeout", &service.server_retry_timeout, ANY)?;
    let ejection = Ejection {
        failure_limit: failure_limit.unwrap_or(2),
        retry_after: milliseconds(retry_after.unwrap_or(30_000)),
    };
    let nonzero = |number: Option<u32>| NonZeroUsize::new(number? as usize);
    let connections_per_node =
        number("server_connections", &service.server_connections, SERVER_CONNECTIONS)?;
    let max_clients = number("client_connections", &service.client_connections, ANY)?;
    let backlog = number("backlog", &service.backlog, 0..=i32::MAX as u32)?.unwrap_or(512);
    for warning in warnings {
        output::warn(format!("pool {:?}: {warning}", name.value));
    }
    let password = service.redis_auth.as_ref().map(|it| it.value.clone());
    let access = Access::read(&topology, timeout.unwrap_or(CONNECT_TIME));
    let access = access.map_err(|error| Fault::at(line, error.to_string()))?;
    // The pool's record is made from this, and whoever saves that needs the password too.
    let topology = match password {
        Some(_) => format!("password_env = {PASSWORD_ENV:?}\n{topology}")
            .parse()
            .expect("it is valid without"),
        None => topology,
    };
    Ok(PoolSettings {
        name: name.value,
        listen: listen(line, &service, backlog)?,
        placement: Placement::new(&topology).map_err(|error| Fault::at(line, error.message()))?,
        is_random,
        access: Access { password: password.clone(), ..access },
        timeout,
        connections_per_node: nonzero(connections_per_node).unwrap_or(NonZeroUsize::MIN),
        preconnect: flag(service.preconnect.as_ref())?,
        ejection: ejects.then_some(ejection),
        allows_flush: topology.option("protocol") == Some("memcached"),
        max_clients: nonzero(max_clients),
        client_password: password.map(Secret::new),
        client_tls: None,
        slow_request: ringway_proxy::SLOW_REQUEST,
        hides_keys: false,
    })
}

fn listen(line: usize, service: &Service, backlog: u32) -> Result<Listen, Fault> {
    let text = service.listen.as_ref();
    let text = text.ok_or_else(|| {
        Fault::at(line, "the pool has no `listen`; add one, such as 127.0.0.1:22121")
    })?;
    address_and_word(text)?;
    // twemproxy's resolver takes `*` for loopback, and not for every address.
    let address = text.value.strip_prefix("*:").unwrap_or(&text.value);
    let mut listen: Listen = address.parse().map_err(|cause| Fault::at(line_of(text), cause))?;
    listen.backlog = backlog as i32;
    listen.keepalive = flag(service.tcpkeepalive.as_ref())?;
    listen.reuse_port = flag(service.reuseport.as_ref())?;
    Ok(listen)
}

/// A number above the range is capped.
fn number_in(
    range: RangeInclusive<u32>,
    key: &str,
    text: &Option<Text>,
    warnings: &mut Vec<String>,
) -> Result<Option<u32>, Fault> {
    let (Some(text), (least, most)) = (text, range.into_inner()) else { return Ok(None) };
    let read = number::read(&format!("`{key}`"), &text.value).filter(|it| it.0 >= least);
    let (number, warning) = read.ok_or_else(|| {
        let cure =
            format!("this value must be a whole number from {least} to {most}, with no unit");
        Fault::at(line_of(text), cure)
    })?;
    warnings.extend(warning);
    warnings.extend((number > most).then(|| format!("`{key}` is capped at {most}")));
    Ok(Some(number.min(most)))
}
