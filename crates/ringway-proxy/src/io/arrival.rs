//! The start and the end of a client's connection, each a small task of its own.

use std::time::Duration;

use tokio::io::{AsyncReadExt, AsyncWriteExt};
use tokio::time::timeout;
use tracing::debug;

use super::listen::Accepted;
use super::socket::Stream;
use super::worker::{Command, Commands};
use crate::routing::ClientPermit;

const HANDSHAKE_TIME: Duration = Duration::from_secs(10);
const LINGER_QUIET: Duration = Duration::from_millis(100);
const LINGER_MOST: Duration = Duration::from_secs(2);

pub(super) fn greet(accepted: Accepted, mut permit: ClientPermit, commands: &Commands) {
    let [peer, local] =
        [accepted.socket.peer_addr(), accepted.socket.local_addr()].map(|it| it.ok()?.as_socket());
    permit.addresses = peer.zip(local).map(Into::into);
    let settings = &permit.pool.view().settings;
    let Ok(stream) = accepted.into_stream(settings.listen.keepalive) else { return };
    let Some(identity) = &settings.client_tls else {
        return drop(commands.send(Command::Serve(stream, permit)));
    };
    let (handshake, commands) =
        (timeout(HANDSHAKE_TIME, identity.0.accept(stream)), commands.clone());
    tokio::spawn(async move {
        match handshake.await.unwrap_or_else(|elapsed| Err(elapsed.into())) {
            Ok(stream) => drop(commands.send(Command::Serve(Box::new(stream), permit))),
            Err(error) => {
                debug!(pool = permit.pool.name, "a client's TLS handshake failed: {error}");
                permit.pool.counters.client_errors.add(1);
            }
        }
    });
}

/// Closing a socket with unread input resets it, and the client could lose its last replies.
pub(super) fn close_gracefully(mut stream: Stream, permit: ClientPermit) {
    tokio::spawn(timeout(LINGER_MOST, async move {
        stream.shutdown().await.ok();
        let mut ignored = [0; 4096];
        while let Ok(Ok(1..)) = timeout(LINGER_QUIET, stream.read(&mut ignored)).await {}
        drop(permit);
    }));
}
