//! How to reach a topology's servers.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use ringway::Topology;

use crate::sentinel::SENTINEL_PORT;
use crate::{Error, Result, Sentinels};

/// Stands for the password in a topology that was made from another system's file.
pub const PASSWORD_ENV: &str = "RINGWAY_PASSWORD";

/// Starts the keys of the Sentinels' own login and TLS.
const SENTINEL: &str = "sentinel_";

#[derive(Clone, Copy, PartialEq, Debug)]
pub enum Protocol {
    Memory,
    Redis,
    Memcached,
}

impl Protocol {
    pub fn default_port(self) -> u16 {
        if self == Self::Redis { 6379 } else { 11_211 }
    }
}

/// It holds secrets, and so has no `Debug`.
#[derive(Clone)]
pub struct Access {
    pub protocol: Protocol,
    /// The longest wait for a connection, or for a server to go on with a reply.
    pub timeout: Duration,
    pub db: i64,
    pub username: Option<String>,
    pub password: Option<String>,
    pub tls: Option<Tls>,
    pub sentinels: Sentinels,
}

/// Each part is PEM.
#[derive(Clone)]
pub struct Tls {
    pub roots: Option<Vec<u8>>,
    pub certificate_and_key: Option<(Vec<u8>, Vec<u8>)>,
}

pub enum Endpoint<'a> {
    Tcp(&'a str, u16),
    Socket(&'a str),
}

impl Access {
    pub fn memory() -> Self {
        Self {
            protocol: Protocol::Memory,
            timeout: Duration::MAX,
            db: 0,
            username: None,
            password: None,
            tls: None,
            sentinels: Sentinels::default(),
        }
    }

    /// Reads the topology's settings, and the secrets that they name.
    pub fn read(topology: &Topology, timeout: Duration) -> Result<Self> {
        let invalid = |message: &str| Err(Error::Invalid(message.to_owned()));
        let protocol = match topology.option("protocol") {
            Some("redis") => Protocol::Redis,
            Some(_) => Protocol::Memcached,
            None => {
                return invalid(
                    "the topology has no `protocol`; add protocol = \"redis\" or \"memcached\"",
                );
            }
        };
        if protocol == Protocol::Memcached && topology.option("db").is_some() {
            return invalid("`db` works only with Redis; remove it");
        }
        if timeout.is_zero() {
            return invalid("a time-out must be longer than zero");
        }
        let (username, password) = login(topology, "")?;
        let (sentinel_username, sentinel_password) = login(topology, SENTINEL)?;
        let (tls, sentinel_tls) = (tls(topology, "")?, tls(topology, SENTINEL)?);
        // One authority usually signs for both.
        let sentinel_tls = sentinel_tls.map(|own| match &tls {
            Some(of_nodes) if own.roots.is_none() && own.certificate_and_key.is_none() => {
                of_nodes.clone()
            }
            _ => own,
        });
        let sentinels = Sentinels::new(sentinel_username, sentinel_password, sentinel_tls);
        Self {
            protocol,
            timeout,
            db: topology.option("db").and_then(|db| db.parse().ok()).unwrap_or(0),
            username,
            password,
            tls,
            sentinels,
        }
        .with_sentinels_of(topology)
    }

    /// The same credentials, for the Sentinels that another topology lists.
    pub fn with_sentinels_of(&self, topology: &Topology) -> Result<Self> {
        let mut access = self.clone();
        access.sentinels.addresses = Sentinels::listed_in(topology).map(str::to_owned).collect();
        for address in &access.sentinels.addresses {
            Endpoint::parse(address, SENTINEL_PORT).map_err(|_| {
                Error::Invalid(format!("`sentinels` lists {address:?}; write each as host:port"))
            })?;
        }
        Ok(access)
    }
}

/// The user name and the password whose keys start with `prefix`. No message repeats a setting,
/// in case the password itself was written there.
fn login(topology: &Topology, prefix: &str) -> Result<(Option<String>, Option<String>)> {
    let [user, env, file] =
        ["username", "password_env", "password_file"].map(|key| format!("{prefix}{key}"));
    let password = match (topology.option(&env), read(topology, &file)?) {
        (None, None) if topology.option(&user).is_none() => return Ok((None, None)),
        (None, None) => Err(format!("`{user}` needs a password; add `{env}` or `{file}`")),
        (Some(_), Some(_)) => Err(format!("give either `{env}` or `{file}`, and not both")),
        (Some(PASSWORD_ENV), None) => std::env::var(PASSWORD_ENV).map_err(|_| {
            format!(
                "the servers need a password; put it in the environment variable {PASSWORD_ENV}"
            )
        }),
        (Some(variable), None) => std::env::var(variable).map_err(|_| {
            format!(
                "the environment variable that `{env}` names is not set; put the password in it"
            )
        }),
        (None, Some(bytes)) => String::from_utf8(bytes)
            .map(|text| {
                text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned()
            })
            .map_err(|_| format!("the file that `{file}` names is not UTF-8; save it as UTF-8")),
    };
    Ok((topology.option(&user).map(str::to_owned), Some(password.map_err(Error::Invalid)?)))
}

fn tls(topology: &Topology, prefix: &str) -> Result<Option<Tls>> {
    let [roots, certificate, key] = ["tls_ca_file", "tls_cert_file", "tls_key_file"]
        .map(|key| read(topology, &format!("{prefix}{key}")));
    let (roots, certificate, key) = (roots?, certificate?, key?);
    if certificate.is_some() != key.is_some() {
        return Err(Error::Invalid(format!(
            "give `{prefix}tls_cert_file` and `{prefix}tls_key_file` together"
        )));
    }
    match (topology.option(&format!("{prefix}tls")), roots, certificate.zip(key)) {
        (Some("true"), roots, certificate_and_key) => Ok(Some(Tls { roots, certificate_and_key })),
        (_, None, None) => Ok(None),
        _ => Err(Error::Invalid(format!(
            "certificates are named, but TLS is off; add {prefix}tls = true"
        ))),
    }
}

fn read(topology: &Topology, key: &str) -> Result<Option<Vec<u8>>> {
    let unreadable =
        |error| Error::Invalid(format!("cannot read the file that `{key}` names: {error}"));
    topology.option(key).map(std::fs::read).transpose().map_err(unreadable)
}

impl<'a> Endpoint<'a> {
    /// Whether anything takes a connection there.
    pub fn is_listening(&self, timeout: Duration) -> bool {
        match *self {
            Self::Tcp(host, port) => (host, port)
                .to_socket_addrs()
                .into_iter()
                .flatten()
                .any(|address| TcpStream::connect_timeout(&address, timeout).is_ok()),
            #[cfg(unix)]
            Self::Socket(path) => std::os::unix::net::UnixStream::connect(path).is_ok(),
            #[cfg(not(unix))]
            Self::Socket(_) => false,
        }
    }

    pub fn parse(address: &'a str, default_port: u16) -> Result<Self> {
        if let Some(path) =
            address.strip_prefix("unix:").or(address.starts_with('/').then_some(address))
        {
            return Ok(Self::Socket(path));
        }
        let (host, port) = match address.rsplit_once(':').filter(|_| !address.ends_with(']')) {
            Some((host, port)) => {
                (host, port.parse().ok().filter(|_| !host.is_empty() && !host.contains('/')))
            }
            None => (address, Some(default_port)),
        };
        let port = port.ok_or_else(|| {
            Error::Invalid(
                "has an address that is neither host:port nor the path of a socket".to_owned(),
            )
        })?;
        Ok(Self::Tcp(host.trim_matches(['[', ']']), port))
    }
}
