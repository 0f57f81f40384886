//! Listening sockets, on TCP or a path.

use std::fs::{self, Permissions};
use std::net::{Ipv4Addr, SocketAddr, ToSocketAddrs};
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::path::PathBuf;
use std::str::FromStr;
use std::time::Duration;
use std::{fmt, io};

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

/// How long to leave connections waiting when there is no descriptor for them.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
pub(crate) type Stream = Box<dyn Io>;

#[derive(Clone, PartialEq)]
pub struct Listen {
    address: Address,
    pub backlog: i32,
    pub reuse_port: bool,
    pub keepalive: bool,
}

#[derive(Clone, PartialEq)]
enum Address {
    Tcp(SocketAddr),
    /// With the file's mode, if one is asked for.
    Path(PathBuf, Option<u32>),
}

pub(crate) struct Listener {
    socket: Listening,
    listen: Listen,
}

enum Listening {
    Tcp(TcpListener),
    Path(UnixListener),
}

/// A connection that no thread's runtime has taken yet.
pub(crate) struct Accepted {
    pub(crate) socket: Socket,
    is_tcp: bool,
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
                "this is no address to listen on; write PORT, HOST:PORT or the path of a socket",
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

    pub(crate) fn bind(&self) -> Result<Listener, String> {
        let listener = self.open().and_then(|socket| {
            socket.listen(self.backlog)?;
            socket.set_nonblocking(true)?;
            let mut listen = self.clone();
            let Some(bound) = socket.local_addr()?.as_socket() else {
                return Ok(Listener {
                    socket: Listening::Path(UnixListener::from_std(socket.into())?),
                    listen,
                });
            };
            listen.address = Address::Tcp(bound);
            Ok(Listener { socket: Listening::Tcp(TcpListener::from_std(socket.into())?), listen })
        });
        listener.map_err(|error| {
            format!("cannot listen on {self}: {error}; free that address, or choose another")
        })
    }

    fn open(&self) -> io::Result<Socket> {
        match &self.address {
            Address::Tcp(address) => {
                let socket = Socket::new(Domain::for_address(*address), Type::STREAM, None)?;
                socket.set_reuse_address(true)?;
                socket.set_reuse_port(self.reuse_port)?;
                socket.bind(&(*address).into())?;
                Ok(socket)
            }
            Address::Path(path, mode) => {
                // A crash leaves its socket behind. Anything else there is not ours to remove.
                let is_refused =
                    |error: io::Error| error.kind() == io::ErrorKind::ConnectionRefused;
                if fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
                    && UnixStream::connect(path).is_err_and(is_refused)
                {
                    fs::remove_file(path)?;
                }
                let socket = Socket::new(Domain::UNIX, Type::STREAM, None)?;
                socket.bind(&SockAddr::unix(path)?)?;
                mode.map(|mode| fs::set_permissions(path, Permissions::from_mode(mode)))
                    .transpose()?;
                Ok(socket)
            }
        }
    }
}

impl Listener {
    /// With the port that the system chose, if it was asked to.
    pub(crate) fn bound(&self) -> &Listen {
        &self.listen
    }

    pub(crate) async fn accept(&self) -> Accepted {
        let mut has_warned = false;
        loop {
            match self.socket.accept().await {
                Ok(accepted) => return accepted,
                Err(error) if error.kind() == io::ErrorKind::ConnectionAborted => {}
                Err(error) => {
                    if !std::mem::replace(&mut has_warned, true) {
                        warn!("cannot accept on {}: {error}; raise `ulimit -n`", self.listen);
                    }
                    tokio::time::sleep(ACCEPT_PAUSE).await;
                }
            }
        }
    }
}

impl Listening {
    async fn accept(&self) -> io::Result<Accepted> {
        let socket = match self {
            Self::Tcp(listener) => listener.accept().await?.0.into_std()?.into(),
            Self::Path(listener) => listener.accept().await?.0.into_std()?.into(),
        };
        Ok(Accepted { socket, is_tcp: matches!(self, Self::Tcp(_)) })
    }
}

impl Drop for Listener {
    fn drop(&mut self) {
        if let Address::Path(path, _) = &self.listen.address {
            fs::remove_file(path).ok();
        }
    }
}

impl Accepted {
    /// Hands the connection to the current thread's runtime.
    pub(crate) fn into_stream(self, keepalive: bool) -> io::Result<Stream> {
        if !self.is_tcp {
            return Ok(Box::new(tokio::net::UnixStream::from_std(self.socket.into())?));
        }
        self.socket.set_tcp_nodelay(true)?;
        self.socket.set_keepalive(keepalive)?;
        Ok(Box::new(tokio::net::TcpStream::from_std(self.socket.into())?))
    }
}
