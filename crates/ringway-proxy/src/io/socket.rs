//! Moves bytes between a socket and the engine's buffers.

use std::io::{self, IoSlice};
use std::pin::{Pin, pin};
use std::task::{Context, Poll, Waker, ready};

use bytes::BytesMut;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite};

use crate::engine::{Received, Sent};
use crate::wire::Rope;

const SLICES_A_WRITE: usize = 64;

pub(crate) trait Io: AsyncRead + AsyncWrite + Unpin + Send {}
impl<T: AsyncRead + AsyncWrite + Unpin + Send> Io for T {}
pub(crate) type Stream = Box<dyn Io>;

pub(super) struct Socket<S> {
    pub(super) stream: S,
    pub(super) waker: Waker,
    /// The last write is unfinished.
    pub(super) is_blocked: bool,
    /// Gives the last byte of each write a TLS record of its own. memcached waits on its socket
    /// even while it holds the unread rest of a record.
    pub(super) splits_last_byte: bool,
}

impl<S: Io> Socket<S> {
    pub(super) fn new(stream: S, waker: Waker) -> Self {
        Self { stream, waker, is_blocked: false, splits_last_byte: false }
    }

    #[inline]
    pub(super) fn read(&mut self, buffer: &mut BytesMut) -> io::Result<Received> {
        match pin!(self.stream.read_buf(buffer)).poll(&mut Context::from_waker(&self.waker)) {
            Poll::Pending => Ok(Received::Nothing),
            Poll::Ready(Ok(0)) => Ok(Received::End),
            Poll::Ready(Ok(bytes)) => Ok(Received::Bytes(bytes)),
            // Many peers close TLS without a goodbye. Frames have lengths, so none is cut unseen.
            Poll::Ready(Err(error)) if error.kind() == io::ErrorKind::UnexpectedEof => {
                Ok(Received::End)
            }
            Poll::Ready(Err(error)) => Err(error),
        }
    }

    /// Writes until all is sent or the peer takes no more.
    #[inline]
    pub(super) fn write(&mut self, rope: &mut Rope) -> io::Result<Sent> {
        let before = rope.len();
        self.is_blocked = self.poll_write(rope)?.is_pending();
        Ok(Sent { bytes: before - rope.len(), is_blocked: self.is_blocked })
    }

    fn poll_write(&mut self, rope: &mut Rope) -> Poll<io::Result<()>> {
        let (cx, mut stream) = (&mut Context::from_waker(&self.waker), Pin::new(&mut self.stream));
        while rope.len() > 0 {
            let first = rope.slices().next().unwrap_or_default();
            let written = ready!(if self.splits_last_byte && rope.len() > 1 {
                stream.as_mut().poll_write(cx, &first[..first.len().min(rope.len() - 1)])
            } else if first.len() == rope.len() {
                stream.as_mut().poll_write(cx, first)
            } else {
                let slices: Vec<_> = rope.slices().take(SLICES_A_WRITE).map(IoSlice::new).collect();
                stream.as_mut().poll_write_vectored(cx, &slices)
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            rope.advance(written);
        }
        stream.poll_flush(cx)
    }
}
