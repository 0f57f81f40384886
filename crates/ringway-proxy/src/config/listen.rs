//! An address to listen on: TCP, or a path.

use std::fmt;
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::path::PathBuf;
use std::str::FromStr;

#[derive(Clone, PartialEq)]
pub struct Listen {
    pub(crate) address: Address,
    pub backlog: i32,
    pub reuse_port: bool,
    pub keepalive: bool,
}

#[derive(Clone, PartialEq)]
pub(crate) enum Address {
    Tcp(SocketAddr),
    /// With the file's mode, if one is asked for.
    Path(PathBuf, Option<u32>),
}

impl Listen {
    /// 0 on a path.
    pub(crate) fn port(&self) -> u16 {
        if let Address::Tcp(address) = self.address { address.port() } else { 0 }
    }
}

impl FromStr for Listen {
    type Err = String;

    /// `PORT` on loopback, `HOST:PORT`, or a socket's path and perhaps its mode in octal.
    fn from_str(text: &str) -> Result<Self, String> {
        let address = if let Ok(port) = text.trim_start_matches(':').parse() {
            Address::Tcp((Ipv4Addr::LOCALHOST, port).into())
        } else if text.contains('/') || text.starts_with("unix:") {
            let text = text.trim_start_matches("unix:");
            let with_mode = text.rsplit_once(' ').and_then(|(path, mode)| {
                Some((path, Some(u32::from_str_radix(mode, 8).ok().filter(|&it| it <= 0o777)?)))
            });
            let (path, mode) = with_mode.unwrap_or((text, None));
            Address::Path(path.into(), mode)
        } else {
            // twemproxy takes an IPv6 address without brackets.
            let found = text.rsplit_once(':').and_then(|(host, port)| {
                let found = (host.trim_matches(['[', ']']), port.parse().ok()?).to_socket_addrs();
                found.ok()?.min_by_key(SocketAddr::is_ipv6)
            });
            Address::Tcp(found.ok_or(
                "this is not an address to listen on; write PORT, HOST:PORT or the path of a \
                 socket",
            )?)
        };
        Ok(Self { address, backlog: 4096, reuse_port: false, keepalive: true })
    }
}

impl fmt::Display for Listen {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match &self.address {
            Address::Tcp(address) => address.fmt(f),
            Address::Path(path, _) => path.display().fmt(f),
        }
    }
}

impl Listen {
    pub(crate) fn is_local(&self) -> bool {
        !matches!(self.address, Address::Tcp(address) if !address.ip().to_canonical().is_loopback())
    }

    pub(crate) fn names_a_host(&self) -> bool {
        matches!(self.address, Address::Tcp(address) if !address.ip().is_unspecified())
    }

    /// Whether the two name one socket. Port 0 is a new one each time.
    pub(crate) fn meets(&self, other: &Self) -> bool {
        self.to_string() == other.to_string()
            && !matches!(self.address, Address::Tcp(address) if address.port() == 0)
    }

    pub(crate) fn is_bound_like(&self, other: &Self) -> bool {
        *self == Self { keepalive: self.keepalive, ..other.clone() }
    }
}
