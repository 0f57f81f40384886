//! Every pool of a twemproxy file, as the proxy is to serve it. The defaults are twemproxy's.

use std::num::NonZeroUsize;
use std::time::Duration;

use ringway::{Placement, Topology};
use ringway_backend::{Access, PASSWORD_ENV};
use ringway_proxy::{CONNECT_TIME, Ejection, Listen, PoolSettings, Secret};
use serde::Deserialize;

use super::yaml::{self, Text, flag, line_of, words_of};
use super::{Pool, import};
use crate::import::{Fault, choose};

const MAX_SERVER_CONNECTIONS: u32 = 1024;

/// The keys that do not bear on placement.
#[derive(Deserialize)]
struct Service {
    listen: Option<Text>,
    timeout: Option<Text>,
    backlog: Option<Text>,
    client_connections: Option<Text>,
    redis_auth: Option<Text>,
    preconnect: Option<Text>,
    tcpkeepalive: Option<Text>,
    reuseport: Option<Text>,
    server_connections: Option<Text>,
    server_retry_timeout: Option<Text>,
    server_failure_limit: Option<Text>,
}

/// `wanted` picks one pool out of them all.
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
        return Err(Fault::at(
            line_of(password),
            "the password is empty; give one, or remove the key",
        ));
    }
    pool.redis_auth = None;
    let topology: Topology = import(line, pool)?.topology;

    let milliseconds = |number: u32| Duration::from_millis(number.into());
    let timeout = number(&service.timeout, 0, u32::MAX)?.filter(|&it| it > 0).map(milliseconds);
    let ejection = Ejection {
        failure_limit: number(&service.server_failure_limit, 0, u32::MAX)?.unwrap_or(2),
        retry_after: milliseconds(
            number(&service.server_retry_timeout, 0, u32::MAX)?.unwrap_or(30_000),
        ),
    };
    let nonzero = |number: Option<u32>| NonZeroUsize::new(number? as usize);
    let lanes = number(&service.server_connections, 1, MAX_SERVER_CONNECTIONS)?;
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
        listen: listen(line, &service)?,
        placement: Placement::new(&topology).map_err(|error| Fault::at(line, error.message()))?,
        is_random,
        access: Access { password: password.clone(), ..access },
        timeout,
        lanes: nonzero(lanes).unwrap_or(NonZeroUsize::MIN),
        preconnect: flag(service.preconnect.as_ref())?,
        ejection: ejects.then_some(ejection),
        allows_flush: topology.option("protocol") == Some("memcached"),
        max_clients: nonzero(number(&service.client_connections, 0, u32::MAX)?),
        client_password: password.map(Secret::new),
        client_tls: None,
    })
}

fn listen(line: usize, service: &Service) -> Result<Listen, Fault> {
    let text = service.listen.as_ref();
    let text = text.ok_or_else(|| {
        Fault::at(line, "the pool has no `listen`; add one, such as 127.0.0.1:22121")
    })?;
    words_of(text, 2)?;
    let mut listen: Listen = text.value.parse().map_err(|cause| Fault::at(line_of(text), cause))?;
    listen.backlog = number(&service.backlog, 0, i32::MAX as u32)?.unwrap_or(512) as i32;
    listen.keepalive = flag(service.tcpkeepalive.as_ref())?;
    listen.reuse_port = flag(service.reuseport.as_ref())?;
    Ok(listen)
}

fn number(text: &Option<Text>, least: u32, most: u32) -> Result<Option<u32>, Fault> {
    let read = |text: &Text| {
        let number = text.value.parse().ok().filter(|number| (least..=most).contains(number));
        let cure =
            format!("this value must be a whole number from {least} to {most}, with no unit");
        number.ok_or_else(|| Fault::at(line_of(text), cure))
    };
    text.as_ref().map(read).transpose()
}
