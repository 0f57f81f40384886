//! A blocking connection to a server: TCP or a Unix socket, with time-outs and perhaps TLS.

use std::borrow::Cow;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{Shutdown, TcpStream, ToSocketAddrs};
#[cfg(unix)]
use std::os::unix::net::UnixStream;
use std::sync::Arc;
use std::time::Duration;

use rustls::{ClientConfig, ClientConnection};

use crate::access::Endpoint;
use crate::{Error, Result};

/// Any socket's buffer takes this much without the server reading it.
const BUFFERED_BYTES: usize = 32 << 10;

pub(crate) type Reader = BufReader<Transport>;

pub(crate) struct Stream {
    reader: Reader,
    /// Replies may be outstanding after this, and would be taken for those of later requests.
    failure: Option<Error>,
}

pub(crate) struct Transport {
    socket: Arc<Socket>,
    tls: Option<ClientConnection>,
}

enum Socket {
    Tcp(TcpStream),
    #[cfg(unix)]
    Unix(UnixStream),
}

macro_rules! on_socket {
    ($socket:expr, $stream:ident => $call:expr) => {
        match $socket {
            Socket::Tcp($stream) => $call,
            #[cfg(unix)]
            Socket::Unix($stream) => $call,
        }
    };
}

impl Stream {
    pub(crate) fn connect(
        endpoint: &Endpoint<'_>,
        timeout: Duration,
        tls: Option<Arc<ClientConfig>>,
    ) -> Result<Self> {
        let mut tls = tls.map(|config| start_tls(config, endpoint)).transpose()?;
        let socket = Socket::connect(endpoint, timeout)?;
        while let Some(tls) = tls.as_mut().filter(|tls| tls.is_handshaking()) {
            tls.complete_io(&mut &socket)?;
        }
        let transport = Transport { socket: Arc::new(socket), tls };
        Ok(Self { reader: BufReader::with_capacity(64 << 10, transport), failure: None })
    }

    /// Sends `request`, and then lets `receive` read. Any error is the end of the connection.
    pub(crate) fn exchange<T>(
        &mut self,
        request: &[u8],
        receive: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        self.attempt(|reader| {
            let bytes = reader.get_mut().encrypt(request)?;
            (&*reader.get_ref().socket).write_all(&bytes)?;
            receive(reader)
        })
    }

    /// The same, for a server that stops reading while its replies go unread.
    pub(crate) fn exchange_at_once<T>(
        &mut self,
        request: &[u8],
        receive: impl FnOnce(&mut Reader) -> Result<T>,
    ) -> Result<T> {
        if request.len() <= BUFFERED_BYTES {
            return self.exchange(request, receive);
        }
        self.attempt(|reader| {
            let (bytes, socket) =
                (reader.get_mut().encrypt(request)?, Arc::clone(&reader.get_ref().socket));
            std::thread::scope(|scope| {
                std::thread::Builder::new().spawn_scoped(scope, || (&*socket).write_all(&bytes))?;
                receive(reader).inspect_err(|_| socket.stop_sending())
            })
        })
    }

    /// Whether a read would return at once.
    pub(crate) fn has_input(&mut self) -> Result<bool> {
        self.attempt(|reader| {
            if !reader.buffer().is_empty() {
                return Ok(true);
            }
            on_socket!(&*reader.get_ref().socket, stream => stream.set_nonblocking(true))?;
            let filled = reader.fill_buf().map(drop);
            on_socket!(&*reader.get_ref().socket, stream => stream.set_nonblocking(false))?;
            match filled {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => Ok(false),
                filled => Ok(filled.map(|()| true)?),
            }
        })
    }

    /// The same, after waiting up to `time` for that. `usual` is the time-out to go back to.
    #[cfg(feature = "redis")]
    pub(crate) fn await_input(&mut self, time: Duration, usual: Duration) -> Result<bool> {
        self.attempt(|reader| {
            on_socket!(&*reader.get_ref().socket, stream => stream.set_read_timeout(Some(time)))?;
            let filled = reader.fill_buf().map(drop).map_err(Error::from);
            on_socket!(&*reader.get_ref().socket, stream => stream.set_read_timeout(Some(usual)))?;
            match filled {
                Err(Error::TimedOut) => Ok(false),
                filled => filled.map(|()| true),
            }
        })
    }

    /// The server closes its end once it has dealt with all that was sent.
    pub(crate) fn await_close(&mut self) -> Result {
        self.failure.get_or_insert_with(closed);
        let mut socket = &*self.reader.get_ref().socket;
        socket.stop_sending();
        match io::copy(&mut socket, &mut io::sink()).map_err(Error::from) {
            Err(Error::TimedOut) => Err(Error::TimedOut),
            _ => Ok(()),
        }
    }

    fn attempt<T>(&mut self, work: impl FnOnce(&mut Reader) -> Result<T>) -> Result<T> {
        if let Some(failure) = &self.failure {
            return Err(failure.clone());
        }
        work(&mut self.reader).inspect_err(|error| self.failure = Some(error.clone()))
    }
}

/// Returns a line without its end, or `None` if it is longer than `most`.
pub(crate) fn read_line<'a>(
    reader: &mut Reader,
    line: &'a mut Vec<u8>,
    most: usize,
) -> Result<Option<&'a [u8]>> {
    line.clear();
    match reader.take(most as u64).read_until(b'\n', line)? {
        _ if line.ends_with(b"\n") => Ok(Some(line.trim_ascii_end())),
        length if length == most => Ok(None),
        _ => Err(closed()),
    }
}

/// Reads a value and the line end after it. Memory is taken as the bytes come, and not on trust.
pub(crate) fn read_value(reader: &mut Reader, length: u64) -> Result<Vec<u8>> {
    let mut value = vec![0; length.min(1 << 20) as usize];
    reader.read_exact(&mut value)?;
    if length > value.len() as u64 {
        reader.take(length - value.len() as u64).read_to_end(&mut value)?;
    }
    reader.read_exact(&mut [0; 2])?;
    Ok(value)
}

/// Lends out the bytes of one read.
#[cfg(feature = "redis")]
pub(crate) fn read_some(reader: &mut Reader, take: impl FnOnce(&[u8])) -> Result {
    let bytes = Some(reader.fill_buf()?).filter(|bytes| !bytes.is_empty()).ok_or_else(closed)?;
    let length = bytes.len();
    take(bytes);
    reader.consume(length);
    Ok(())
}

fn closed() -> Error {
    Error::Closed("it closed the connection".to_owned())
}

fn start_tls(config: Arc<ClientConfig>, endpoint: &Endpoint<'_>) -> Result<ClientConnection> {
    let Endpoint::Tcp(host, _) = *endpoint else {
        return Err(Error::Invalid("is a Unix socket, which has no TLS".to_owned()));
    };
    let unnamed = || Error::Invalid("has a host name that is not valid for TLS".to_owned());
    let name = host.to_owned().try_into().map_err(|_| unnamed())?;
    let mut tls = ClientConnection::new(config, name).map_err(io::Error::other)?;
    tls.set_buffer_limit(None);
    Ok(tls)
}

impl Transport {
    /// All at once, so that another thread can send it while this one reads.
    fn encrypt<'a>(&mut self, plain: &'a [u8]) -> io::Result<Cow<'a, [u8]>> {
        let Some(tls) = &mut self.tls else { return Ok(plain.into()) };
        // memcached waits on its socket even while it holds the unread rest of a record. With the
        // last byte in a record of its own, the socket is never empty until all has been read.
        let (most, last) = plain.split_at(plain.len().saturating_sub(1));
        tls.writer().write_all(most)?;
        tls.writer().write_all(last)?;
        let mut records = Vec::new();
        while tls.wants_write() {
            tls.write_tls(&mut records)?;
        }
        Ok(records.into())
    }
}

impl Read for Transport {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut socket = &*self.socket;
        let Some(tls) = &mut self.tls else { return socket.read(buffer) };
        while tls.wants_read() && tls.read_tls(&mut socket)? > 0 {
            tls.process_new_packets().map_err(io::Error::other)?;
        }
        tls.reader().read(buffer)
    }
}

impl Socket {
    fn connect(endpoint: &Endpoint<'_>, timeout: Duration) -> io::Result<Self> {
        let socket = match *endpoint {
            Endpoint::Tcp(host, port) => {
                let mut stream = Err(io::ErrorKind::AddrNotAvailable.into());
                for address in (host, port).to_socket_addrs()? {
                    stream = stream.or_else(|_| TcpStream::connect_timeout(&address, timeout));
                }
                let stream = stream?;
                stream.set_nodelay(true)?;
                Self::Tcp(stream)
            }
            #[cfg(unix)]
            Endpoint::Socket(path) => Self::Unix(UnixStream::connect(path)?),
            #[cfg(not(unix))]
            Endpoint::Socket(_) => return Err(io::ErrorKind::Unsupported.into()),
        };
        on_socket!(&socket, stream => stream.set_read_timeout(Some(timeout)))?;
        on_socket!(&socket, stream => stream.set_write_timeout(Some(timeout)))?;
        Ok(socket)
    }

    fn stop_sending(&self) {
        on_socket!(self, stream => stream.shutdown(Shutdown::Write)).ok();
    }
}

/// On a socket with a time-out, the system does not resume a call after a signal.
fn uninterrupted(mut call: impl FnMut() -> io::Result<usize>) -> io::Result<usize> {
    loop {
        match call() {
            Err(error) if error.kind() == io::ErrorKind::Interrupted => {}
            outcome => return outcome,
        }
    }
}

impl Read for &Socket {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        uninterrupted(|| on_socket!(*self, stream => (&mut &*stream).read(buffer)))
    }
}

impl Write for &Socket {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        uninterrupted(|| on_socket!(*self, stream => (&mut &*stream).write(bytes)))
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
