//! Makes the proxy's settings from its files and flags, at the start and at each reload.

use std::num::NonZeroUsize;
use std::path::Path;
use std::time::Duration;

use ringway_backend::{Access, Protocol};
use ringway_proxy::{
    Admin, Ejection, EtcdSettings, Identity, Keeping, PoolSettings, Secret, Settings,
};

use super::{Args, ClientFlags, Flush, KeepingFlags};
use crate::failure::{Failure, Result};
use crate::import::{self, twemproxy};
use crate::input::{Opener, read_text};
use crate::secrets;

const DEFAULT_PORT: &str = "22121";
const DEFAULT_STATS_PORT: u16 = 22222;
const DEFAULT_TIMEOUT: Duration = Duration::from_secs(2);

pub fn load(args: &Args) -> Result<Settings> {
    let (path, mut pools) = match (&args.conf_file, &args.topology) {
        (Some(path), _) => (path, twemproxy_pools(path, args)?),
        (None, path) => {
            let path = path.as_ref().expect("one file is required");
            (path, vec![topology_pool(path, args)?])
        }
    };
    let ClientFlags { password_file, password_env, .. } = &args.clients;
    let password = secrets::read("--password", password_file.as_deref(), password_env.as_deref())?;
    let identity = identity(&args.clients)?;
    // A flag outranks the file.
    for pool in &mut pools {
        pool.timeout = args.timeout.or(pool.timeout);
        pool.access.timeout = args.timeout.unwrap_or(pool.access.timeout);
        pool.allows_flush = args.flush.map_or(pool.allows_flush, |flush| flush == Flush::Allow);
        pool.max_clients = args.max_clients.or(pool.max_clients);
        let ejection =
            |limit| Ejection { failure_limit: u32::from(limit), retry_after: args.eject_for };
        pool.ejection = args.eject_after.map(ejection).or(pool.ejection);
        pool.client_password = password.clone().map(Secret::new).or(pool.client_password.take());
        pool.client_tls.clone_from(&identity);
        pool.slow_request = args.watching.slow_ms.unwrap_or(pool.slow_request);
        pool.hides_keys = args.watching.hide_keys;
        pool.check().map_err(|cause| Failure::in_file(path, None, cause))?;
    }

    let watching = &args.watching;
    let token = watching.token.read()?.map(Secret::new);
    let stats_port = watching.stats_port.or(args.conf_file.as_ref().map(|_| DEFAULT_STATS_PORT));
    let stats = stats_port.map(|port| format!("{}:{port}", watching.stats_addr).parse());
    let no_host =
        |_| Failure::BadInput("--stats-addr is not a known host; give an IP address".to_owned());
    let settings = Settings {
        max_memory: args.max_memory.unwrap_or_default(),
        pools,
        admin: watching.admin.clone().map(|listen| Admin { listen, token }),
        stats: stats.transpose().map_err(no_host)?,
        keeping: keeping(&args.keeping)?,
    };
    settings.check().map_err(Failure::BadInput)?;
    Ok(settings)
}

fn keeping(flags: &KeepingFlags) -> Result<Option<Keeping>> {
    let (advertise, lease) = (flags.advertise.clone(), Duration::from_secs(flags.lease));
    let etcd = flags.etcd.read()?.map(|access| EtcdSettings { access, advertise, lease });
    Ok(etcd.map(Keeping::Etcd).or(flags.state.clone().map(Keeping::File)))
}

fn twemproxy_pools(path: &Path, args: &Args) -> Result<Vec<PoolSettings>> {
    let text = import::with_line_feeds(&read_text(path)?);
    if text.contains("[[nodes]]") {
        return Err(Failure::in_file(
            path,
            None,
            "this is a topology, and -c is for twemproxy's YAML; leave out -c",
        ));
    }
    let pools = twemproxy::served::read(&text, args.pool.as_deref())
        .map_err(|fault| Failure::in_file(path, fault.line, fault.message))?;
    for pool in pools.iter().filter(|pool| pool.access.password.is_some() && pool.access.db != 0) {
        crate::output::warn(format!("pool {:?}: {}", pool.name, twemproxy::IGNORED_DB));
    }
    Ok(pools)
}

fn topology_pool(path: &Path, args: &Args) -> Result<PoolSettings> {
    let file = Opener { pool: args.pool.clone() }.open(path)?;
    let access = Access::read(&file.topology, DEFAULT_TIMEOUT);
    let access = access.map_err(|error| Failure::in_file(path, None, error))?;
    Ok(PoolSettings {
        name: args.pool.clone().unwrap_or_else(|| "default".to_owned()),
        listen: args.listen.clone().unwrap_or_else(|| DEFAULT_PORT.parse().expect("it is a port")),
        placement: file.place()?,
        is_random: false,
        timeout: Some(DEFAULT_TIMEOUT),
        connections_per_node: NonZeroUsize::MIN,
        preconnect: false,
        ejection: None,
        allows_flush: access.protocol == Protocol::Memcached,
        max_clients: None,
        client_password: None,
        client_tls: None,
        slow_request: ringway_proxy::SLOW_REQUEST,
        hides_keys: false,
        access,
    })
}

fn identity(flags: &ClientFlags) -> Result<Option<Identity>> {
    let (Some(certificate), Some(key)) = (&flags.tls_cert_file, &flags.tls_key_file) else {
        return Ok(None);
    };
    let identity =
        Identity::from_pem(read_text(certificate)?.as_bytes(), read_text(key)?.as_bytes());
    identity.map(Some).map_err(Failure::BadInput)
}
