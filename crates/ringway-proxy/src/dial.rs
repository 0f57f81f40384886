//! Opens a connection to a node, and readies it for clients' requests.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ringway_backend::Endpoint;
use ringway_reshard::Lease;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use crate::listen::Io;
use crate::protocol::{Dialect, Expect, Framed, Framer};
use crate::redis::encode;
use crate::view::View;

const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
const MAX_GREETING_BYTES: usize = 64 << 10;

type Stream = Box<dyn NodeIo>;

pub(crate) trait NodeIo: Io {
    fn socket(&self) -> SockRef<'_>;
}

pub(crate) struct Dialled {
    pub(crate) stream: Stream,
    /// `None` where the node will not say, as on memcached.
    pub(crate) handle: Option<Handle>,
    pub(crate) killed: Vec<Handle>,
    /// That of the view that it was dialled under.
    pub(crate) lease: Option<Arc<Lease>>,
}

/// What Redis needs to kill a connection. An id alone could be a stranger's after a restart.
#[derive(Clone, PartialEq)]
pub(crate) struct Handle {
    id: String,
    address: String,
}

/// What went wrong, worded to follow "the node".
pub(crate) enum Fault {
    TimedOut,
    Closed,
    /// The proxy may have been fenced, so it must not use a new connection.
    Unleased,
    Other(String),
}

/// Resolves the node's host afresh, and kills the `doomed` connections where the node can.
pub(crate) async fn dial(
    view: Arc<View>,
    node: usize,
    dialect: Dialect,
    doomed: Vec<Handle>,
) -> Result<Dialled, Fault> {
    let dialling = async {
        let mut dialled = Dialled {
            stream: connect(&view, node).await?,
            handle: None,
            killed: Vec::new(),
            lease: view.stage.lease.clone(),
        };
        match dialect {
            Dialect::Memcached => greet_memcached(&mut dialled.stream, &view).await?,
            _ => greet_redis(&mut dialled, &view, dialect, doomed).await?,
        }
        Ok(dialled)
    };
    tokio::time::timeout(view.settings.access.timeout, dialling)
        .await
        .map_err(|_| Fault::TimedOut)?
}

async fn connect(view: &View, node: usize) -> Result<Stream, Fault> {
    match view.settings.endpoint(&view.backends[node].address).map_err(Fault::Other)? {
        Endpoint::Socket(path) => Ok(Box::new(UnixStream::connect(path).await?)),
        Endpoint::Tcp(host, port) => {
            let stream = TcpStream::connect((host, port)).await?;
            stream.set_nodelay(true)?;
            SockRef::from(&stream).set_tcp_keepalive(&KEEPALIVE)?;
            let Some(connector) = &view.connector else { return Ok(Box::new(stream)) };
            let name = host.to_owned().try_into().map_err(io::Error::other)?;
            Ok(Box::new(connector.connect(name, stream).await?))
        }
    }
}

async fn greet_redis(
    dialled: &mut Dialled,
    view: &View,
    dialect: Dialect,
    doomed: Vec<Handle>,
) -> Result<(), Fault> {
    let access = &view.settings.access;
    let db = access.db.to_string();
    // No reply to these is repeated, since a server that does not know a command quotes it.
    let mut required = Vec::new();
    if let Some(password) = &access.password {
        let words = ["AUTH"].into_iter().chain(access.username.as_deref()).chain([&**password]);
        required.push((encode(words), "refused the proxy's password; check it"));
    }
    if dialect == Dialect::Resp3 {
        required.push((encode(["HELLO", "3"]), "does not speak RESP3; have the client use RESP2"));
    }
    if access.db != 0 {
        required.push((encode(["SELECT", &db]), "refused to select the pool's database"));
    }
    let name = view.stage.connection_name.as_deref().unwrap_or("ringway-proxy");
    let optional = [encode(["CLIENT", "SETNAME", name]), encode(["CLIENT", "INFO"])];
    let kills =
        doomed.iter().map(|it| encode(["CLIENT", "KILL", "ID", &it.id, "ADDR", &it.address]));
    let requests = required.iter().map(|(request, _)| request.clone()).chain(optional).chain(kills);
    let replies = exchange(&mut dialled.stream, dialect, requests.collect()).await?;

    if replies.iter().any(|reply| reply.starts_with(b"-NOAUTH")) && access.password.is_none() {
        return Err(Fault::other("needs a password; give the pool one"));
    }
    if let Some(((_, cause), _)) = required.iter().zip(&replies).find(|(_, it)| it[0] == b'-') {
        return Err(Fault::other(cause));
    }
    if view.stage.lease.is_some() && replies[required.len()][0] == b'-' {
        return Err(Fault::other(
            "refused CLIENT SETNAME, without which a proxy cannot be fenced; allow it",
        ));
    }
    let (info, kills) = (&replies[required.len() + 1], &replies[required.len() + 2..]);
    dialled.handle = Handle::read(&String::from_utf8_lossy(info));
    let outcomes = doomed.into_iter().zip(kills);
    dialled.killed = outcomes.filter(|(_, reply)| reply[0] == b':').map(|(it, _)| it).collect();
    Ok(())
}

async fn greet_memcached(stream: &mut Stream, view: &View) -> Result<(), Fault> {
    let access = &view.settings.access;
    let mut ask = async |request: String| {
        Ok::<_, Fault>(exchange(stream, Dialect::Memcached, vec![request.into()]).await?.remove(0))
    };
    // Asking first keeps the password from being stored as a value by a server that needs none.
    let reply = ask("version\r\n".to_owned()).await?;
    if reply.starts_with(b"VERSION") {
        return Ok(());
    }
    if !reply.starts_with(b"CLIENT_ERROR") {
        return Err(Fault::other("turned the connection away; check its connection limit"));
    }
    let (Some(username), Some(password)) = (&access.username, &access.password) else {
        return Err(Fault::other("needs a user name and a password; give the pool both"));
    };
    let length = username.len() + 1 + password.len();
    match &ask(format!("set auth 0 0 {length}\r\n{username} {password}\r\n")).await?[..] {
        b"STORED\r\n" => Ok(()),
        _ => Err(Fault::other("refused the proxy's password; check it")),
    }
}

async fn exchange(
    stream: &mut Stream,
    dialect: Dialect,
    requests: Vec<Bytes>,
) -> Result<Vec<Bytes>, Fault> {
    stream.write_all(&requests.concat()).await?;
    stream.flush().await?;
    let (mut framer, mut input, mut replies) = (Framer::new(dialect), BytesMut::new(), Vec::new());
    while replies.len() < requests.len() {
        match framer.frame(&input, Expect::One) {
            Framed::Whole { length, .. } => replies.push(input.split_to(length).freeze()),
            Framed::Partial { at_least } if at_least < MAX_GREETING_BYTES => {
                input.reserve(1024);
                if stream.read_buf(&mut input).await? == 0 {
                    return Err(Fault::Closed);
                }
            }
            _ => return Err(Fault::malformed()),
        }
    }
    Ok(replies)
}

impl Dialled {
    /// Whether there is something to read, or the node has closed. It asks the system afresh.
    pub(crate) fn has_news(&self) -> bool {
        let peeked = self.stream.socket().peek(&mut [MaybeUninit::uninit()]);
        !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
    }
}

impl NodeIo for TcpStream {
    fn socket(&self) -> SockRef<'_> {
        self.into()
    }
}

impl NodeIo for UnixStream {
    fn socket(&self) -> SockRef<'_> {
        self.into()
    }
}

impl NodeIo for tokio_rustls::client::TlsStream<TcpStream> {
    fn socket(&self) -> SockRef<'_> {
        self.get_ref().0.socket()
    }
}

impl Handle {
    fn read(client_info: &str) -> Option<Self> {
        let field = |name| {
            let mut words = client_info.split_whitespace().map(|it| it.trim_start_matches("txt:"));
            words.find_map(|word| word.strip_prefix(name)).map(str::to_owned)
        };
        // All clients of a Unix socket have one address.
        Some(Self { id: field("id=")?, address: field("addr=").filter(|it| !it.ends_with(":0"))? })
    }
}

impl Fault {
    pub(crate) fn other(cause: &str) -> Self {
        Self::Other(cause.to_owned())
    }

    pub(crate) fn malformed() -> Self {
        Self::other("sent a reply that is malformed or over 1 GiB; check the pool's protocol")
    }

    pub(crate) fn cause(&self) -> &str {
        match self {
            Self::TimedOut => "timed out",
            Self::Closed => "closed the connection",
            Self::Unleased => "cannot be connected to while the proxy is out of touch with etcd",
            Self::Other(cause) => cause,
        }
    }
}

impl From<io::Error> for Fault {
    fn from(error: io::Error) -> Self {
        Self::Other(format!("is unreachable ({error})"))
    }
}
