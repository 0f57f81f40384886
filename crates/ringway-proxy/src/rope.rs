//! Bytes waiting to be written.

use std::collections::VecDeque;
use std::io::{self, IoSlice, Write};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::{fmt, mem};

use bytes::{Buf, Bytes};
use tokio::io::AsyncWrite;

/// Up to this size, copying a frame next to its neighbours is cheaper than pointing at it.
pub(crate) const SMALL: usize = 4 << 10;
const TAIL_SIZE: usize = 64 << 10;
const SLICES_A_WRITE: usize = 64;

/// Small frames are packed together, and large ones are kept where they were read.
#[derive(Default)]
pub(crate) struct Rope {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// TLS may still hold some of what it has accepted.
    needs_flush: bool,
}

impl Rope {
    pub(crate) fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
    }

    pub(crate) fn is_sent(&self) -> bool {
        self.len() == 0 && !self.needs_flush
    }

    pub(crate) fn write(&mut self, bytes: &[u8]) {
        if self.tail.len() + bytes.len() > TAIL_SIZE {
            self.seal();
        }
        self.tail.extend_from_slice(bytes);
    }

    /// Makes `write!` work on a rope.
    pub(crate) fn write_fmt(&mut self, text: fmt::Arguments<'_>) {
        self.tail.write_fmt(text).expect("a vector takes any write");
    }

    pub(crate) fn push(&mut self, bytes: Bytes) {
        if bytes.len() <= SMALL {
            return self.write(&bytes);
        }
        self.seal();
        self.chunk_bytes += bytes.len();
        self.chunks.push_back(bytes);
    }

    /// `part` lies within `whole`.
    pub(crate) fn push_part(&mut self, whole: &Bytes, part: &[u8]) {
        if part.len() <= SMALL { self.write(part) } else { self.push(whole.slice_ref(part)) }
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.chunks.into_iter().chain([other.tail.into()]).for_each(|chunk| self.push(chunk));
    }

    /// Writes until all is sent or the peer takes no more.
    pub(crate) fn poll_send(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        let mut stream = Pin::new(stream);
        while self.len() > 0 {
            let written = ready!(if self.chunks.is_empty() {
                stream.as_mut().poll_write(cx, &self.tail)
            } else {
                let slices: Vec<_> = self.slices().take(SLICES_A_WRITE).map(IoSlice::new).collect();
                stream.as_mut().poll_write_vectored(cx, &slices)
            })?;
            if written == 0 {
                return Poll::Ready(Err(io::ErrorKind::WriteZero.into()));
            }
            self.needs_flush = true;
            self.advance(written);
        }
        if self.needs_flush {
            ready!(stream.poll_flush(cx))?;
            self.needs_flush = false;
        }
        Poll::Ready(Ok(()))
    }

    /// The same, with the last byte in a write, and so a TLS record, of its own. memcached waits on
    /// its socket even while it holds the unread rest of a record.
    pub(crate) fn poll_send_with_last_byte_apart(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncWrite + Unpin),
    ) -> Poll<io::Result<()>> {
        while self.len() > 1 {
            let first = self.slices().next().unwrap_or_default();
            let most = &first[..first.len().min(self.len() - 1)];
            match ready!(Pin::new(&mut *stream).poll_write(cx, most))? {
                0 => return Poll::Ready(Err(io::ErrorKind::WriteZero.into())),
                written => self.advance(written),
            }
        }
        self.poll_send(cx, stream)
    }

    /// Frees the buffers of a rope that is sent, unless they are small.
    pub(crate) fn shrink(&mut self) {
        if self.is_sent() && self.tail.capacity() + self.chunks.capacity() * 32 > SMALL {
            *self = Self::default();
        }
    }

    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]])
    }

    fn advance(&mut self, mut count: usize) {
        if count == self.len() {
            self.chunks.clear();
            self.chunk_bytes = 0;
            return self.tail.clear();
        }
        if count > self.chunk_bytes {
            self.seal();
        }
        self.chunk_bytes -= count;
        while let Some(chunk) = self.chunks.pop_front_if(|chunk| chunk.len() <= count) {
            count -= chunk.len();
        }
        if let Some(chunk) = self.chunks.front_mut() {
            chunk.advance(count);
        }
    }

    fn seal(&mut self) {
        if !self.tail.is_empty() {
            self.chunk_bytes += self.tail.len();
            self.chunks.push_back(mem::take(&mut self.tail).into());
        }
    }
}

impl From<Bytes> for Rope {
    fn from(bytes: Bytes) -> Self {
        let mut rope = Self::default();
        rope.push(bytes);
        rope
    }
}
