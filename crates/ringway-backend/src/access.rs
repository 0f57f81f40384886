//! How to reach a topology's servers.

use std::net::{TcpStream, ToSocketAddrs};
use std::time::Duration;

use ringway::Topology;

use crate::{Error, Result};

/// Stands for the password in a topology that was made from another system's file.
pub const PASSWORD_ENV: &str = "RINGWAY_PASSWORD";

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
        let password = password(topology)?;
        if topology.option("username").is_some() && password.is_none() {
            return invalid("`username` needs a password; add `password_env` or `password_file`");
        }
        Ok(Self {
            protocol,
            timeout,
            db: topology.option("db").and_then(|db| db.parse().ok()).unwrap_or(0),
            username: topology.option("username").map(str::to_owned),
            password,
            tls: tls(topology)?,
        })
    }
}

/// No message repeats either setting, in case the password itself was written there.
fn password(topology: &Topology) -> Result<Option<String>> {
    let password = match (topology.option("password_env"), read(topology, "password_file")?) {
        (None, None) => return Ok(None),
        (Some(_), Some(_)) => Err("give either `password_env` or `password_file`, and not both"),
        (Some(PASSWORD_ENV), None) => std::env::var(PASSWORD_ENV).map_err(|_| "the servers need a password; put it in the environment variable RINGWAY_PASSWORD"),
        (Some(variable), None) => std::env::var(variable).map_err(|_| "the environment variable that `password_env` names is not set; put the password in it"),
        (None, Some(bytes)) => String::from_utf8(bytes)
            .map(|text| text.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']).to_owned())
            .map_err(|_| "the file that `password_file` names is not UTF-8; save it so"),
    };
    password.map(Some).map_err(|message| Error::Invalid(message.to_owned()))
}

fn tls(topology: &Topology) -> Result<Option<Tls>> {
    let [roots, certificate, key] =
        ["tls_ca_file", "tls_cert_file", "tls_key_file"].map(|key| read(topology, key));
    let (roots, certificate, key) = (roots?, certificate?, key?);
    if certificate.is_some() != key.is_some() {
        return Err(Error::Invalid("give `tls_cert_file` and `tls_key_file` together".to_owned()));
    }
    match (topology.option("tls"), roots, certificate.zip(key)) {
        (Some("true"), roots, certificate_and_key) => Ok(Some(Tls { roots, certificate_and_key })),
        (_, None, None) => Ok(None),
        _ => {
            Err(Error::Invalid("certificates are named, but TLS is off; add tls = true".to_owned()))
        }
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
