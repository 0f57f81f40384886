//! A TCP or Unix socket with time-outs.

use std::io::{self, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::time::Duration;

use crate::access::Endpoint;

pub(super) trait Socket: Read + Write + Send {
    fn close(&self, how: Shutdown) -> io::Result<()>;
}

impl Socket for TcpStream {
    fn close(&self, how: Shutdown) -> io::Result<()> {
        self.shutdown(how)
    }
}

#[cfg(unix)]
impl Socket for UnixStream {
    fn close(&self, how: Shutdown) -> io::Result<()> {
        self.shutdown(how)
    }
}

/// Returns two handles on one socket, to read and to write at once.
pub(super) fn connect(
    endpoint: &Endpoint<'_>,
    timeout: Duration,
) -> io::Result<[Box<dyn Socket>; 2]> {
    match *endpoint {
        Endpoint::Tcp(host, port) => {
            let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
            for address in (host, port).to_socket_addrs()? {
                stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
            }
            let stream = stream?;
            stream.set_nodelay(true)?;
            stream.set_read_timeout(Some(timeout))?;
            stream.set_write_timeout(Some(timeout))?;
            Ok([Box::new(stream.try_clone()?), Box::new(stream)])
        }
        #[cfg(unix)]
        Endpoint::Socket(path) => {
            let stream = UnixStream::connect(path)?;
            stream.set_read_timeout(Some(timeout))?;
            stream.set_write_timeout(Some(timeout))?;
            Ok([Box::new(stream.try_clone()?), Box::new(stream)])
        }
        #[cfg(not(unix))]
        Endpoint::Socket(_) => Err(io::ErrorKind::Unsupported.into()),
    }
}
