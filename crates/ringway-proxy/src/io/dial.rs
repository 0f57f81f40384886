//! Opens a connection to a node, and readies it for clients' requests.

use std::io;
use std::mem::MaybeUninit;
use std::sync::Arc;
use std::time::Duration;

use bytes::{Bytes, BytesMut};
use ringway_backend::{Answer, ConnectionId, Endpoint, Greeting, Handshake, Round, Wants};
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::net::{TcpStream, UnixStream};

use super::socket::Io;
use crate::engine::{Fault, Target};
use crate::lock;
use crate::routing::{ConnectionKind, Purpose};
use crate::wire::{Dialect, Expect, Framed, Framer};

const KEEPALIVE: TcpKeepalive =
    TcpKeepalive::new().with_time(Duration::from_secs(30)).with_interval(Duration::from_secs(10));
const MAX_GREETING_BYTES: usize = 64 << 10;

pub(super) type NodeStream = Box<dyn NodeIo>;

pub(super) trait NodeIo: Io {
    fn socket(&self) -> SockRef<'_>;
}

/// Resolves the node's host afresh, and kills the connections in `kill` where the node can.
pub(super) async fn dial(
    target: &Target,
    kill: &[ConnectionId],
) -> Result<(NodeStream, Greeting), Fault> {
    let dialling = async {
        let mut stream = connect(target).await?;
        shake_hands(&mut stream, target, kill).await.map(|greeting| (stream, greeting))
    };
    let time = target.kind.purpose.stretch(target.view.settings.access.timeout);
    tokio::time::timeout(time, dialling).await.map_err(|_| Fault::TimedOut)?
}

async fn connect(Target { view, primary, .. }: &Target) -> Result<NodeStream, Fault> {
    let address =
        primary.address.as_ref().map_err(|cause| Fault::Unreachable(cause.as_str().into()))?;
    match view.settings.endpoint(address).map_err(refused)? {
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

async fn shake_hands(
    stream: &mut NodeStream,
    target: &Target,
    kill: &[ConnectionId],
) -> Result<Greeting, Fault> {
    let Target { view, kind: ConnectionKind { purpose, dialect, database }, .. } = target;
    let name = Some(view.stage.connection_name.as_deref().unwrap_or("ringway-proxy"));
    let wants = match purpose {
        Purpose::Control => Wants::default(),
        _ => Wants {
            resp3: *dialect == Dialect::Resp3,
            database: Some(*database),
            name,
            id: true,
            kill,
            release: *purpose == Purpose::Shared,
            role: true,
            census: *purpose == Purpose::Own,
        },
    };
    let needs_name = view.stage.lease.is_some() && wants.name.is_some() && view.settings.is_redis();
    let (mut handshake, mut answers) = (Handshake::new(&view.settings.access, wants), Vec::new());
    loop {
        match handshake.next(&answers).map_err(|error| refused(error.to_string()))? {
            Round::Send { requests, replies } => {
                answers = exchange(stream, *dialect, &requests, replies)
                    .await?
                    .iter()
                    .map(answer)
                    .collect();
            }
            Round::Done(greeting) if needs_name && !greeting.is_named => {
                return Err(refused(
                    "refused CLIENT SETNAME, which a move needs in order to disconnect an \
                     unresponsive proxy; allow that command",
                ));
            }
            Round::Done(greeting) => {
                if greeting.release.is_some() {
                    lock(&target.backend().release).clone_from(&greeting.release);
                }
                return Ok(greeting);
            }
        }
    }
}

fn answer(reply: &Bytes) -> Answer {
    let text = String::from_utf8_lossy(reply.trim_ascii_end());
    text.strip_prefix(['-', '!'])
        .map_or_else(|| Ok(text.to_string()), |error| Err(error.to_owned()))
}

fn refused(cause: impl Into<Arc<str>>) -> Fault {
    Fault::Refused(cause.into())
}

/// Sends the requests, and returns `count` replies.
pub(super) async fn exchange(
    stream: &mut NodeStream,
    dialect: Dialect,
    requests: &[u8],
    count: usize,
) -> Result<Vec<Bytes>, Fault> {
    stream.write_all(requests).await?;
    stream.flush().await?;
    let (mut framer, mut input, mut replies) = (Framer::new(dialect), BytesMut::new(), Vec::new());
    while replies.len() < count {
        match framer.frame(&input, Expect::One) {
            Framed::Whole { length, .. } => replies.push(input.split_to(length).freeze()),
            Framed::Partial { at_least } if at_least < MAX_GREETING_BYTES => {
                input.reserve(1024);
                if stream.read_buf(&mut input).await? == 0 {
                    return Err(Fault::Closed);
                }
            }
            _ => return Err(Fault::Malformed),
        }
    }
    Ok(replies)
}

/// Whether there is something to read, or the node has closed. It asks the system afresh.
pub(super) fn has_input(stream: &NodeStream) -> bool {
    let peeked = stream.socket().peek(&mut [MaybeUninit::uninit()]);
    !peeked.is_err_and(|error| error.kind() == io::ErrorKind::WouldBlock)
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
