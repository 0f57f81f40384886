//! Listening sockets, on TCP or a path.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::{FileTypeExt, PermissionsExt};
use std::os::unix::net::UnixStream;
use std::time::Duration;

use socket2::{Domain, SockAddr, Socket, Type};
use tokio::net::{TcpListener, UnixListener};
use tracing::warn;

use super::socket::Stream;
use crate::config::listen::{Address, Listen};

/// How long to leave connections waiting when there is no descriptor for them.
const ACCEPT_PAUSE: Duration = Duration::from_millis(100);
/// The system would take megabytes for each client that does not read, outside the memory budget.
#[cfg(target_os = "linux")]
const MAX_UNSENT_BYTES: u32 = 128 << 10;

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

impl Listen {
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
        #[cfg(target_os = "linux")]
        self.socket.set_tcp_notsent_lowat(MAX_UNSENT_BYTES).ok();
        Ok(Box::new(tokio::net::TcpStream::from_std(self.socket.into())?))
    }
}
