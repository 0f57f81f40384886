//! Bytes read from a connection, and not yet dealt with.

use std::ops::{Deref, DerefMut};
use std::pin::pin;
use std::task::{Context, Poll};
use std::{io, mem};

use bytes::{Buf, Bytes, BytesMut};
use tokio::io::{AsyncRead, AsyncReadExt};

use crate::rope::{Rope, SMALL};

const READ_SIZE: usize = 64 << 10;

/// A thread's one read buffer. Connections borrow it in turn, so that an idle one holds none.
#[derive(Default)]
pub(crate) struct Spare(BytesMut);

#[derive(Default)]
pub(crate) struct Inbox {
    bytes: BytesMut,
    origin: Origin,
    /// The size of the buffer that the bytes lie in.
    allocated: usize,
}

#[derive(Default, PartialEq)]
enum Origin {
    #[default]
    Remnant,
    Spare,
    Grown,
}

impl Inbox {
    /// Reads once, with room for a frame of `expected` bytes. Returns 0 at the end of the stream.
    pub(crate) fn poll_fill(
        &mut self,
        cx: &mut Context<'_>,
        stream: &mut (impl AsyncRead + Unpin),
        spare: &mut Spare,
        expected: usize,
    ) -> Poll<io::Result<usize>> {
        if self.origin == Origin::Remnant {
            spare.0.reserve(READ_SIZE);
            spare.0.extend_from_slice(&self.bytes);
            let allocated = spare.0.capacity();
            *self = Self { bytes: mem::take(&mut spare.0), origin: Origin::Spare, allocated };
        }
        let missing = expected.saturating_sub(self.len());
        if !self.bytes.try_reclaim(missing.max(SMALL)) {
            self.bytes.reserve(missing + READ_SIZE);
            (self.origin, self.allocated) = (Origin::Grown, self.bytes.capacity());
        }
        pin!(stream.read_buf(&mut self.bytes)).poll(cx).map(|read| match read {
            // Many peers close TLS without a goodbye. Frames have lengths, so none is cut unseen.
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => Ok(0),
            read => read,
        })
    }

    /// Gives the buffer back, unless much is left in it.
    pub(crate) fn settle(&mut self, spare: &mut Spare) {
        if self.origin != Origin::Remnant && self.len() <= SMALL {
            let remnant = Self { bytes: self.bytes[..].into(), ..Self::default() };
            if let Self { mut bytes, origin: Origin::Spare, .. } = mem::replace(self, remnant) {
                bytes.clear();
                spare.0 = bytes;
            }
        }
    }

    pub(crate) fn skip(&mut self, length: usize) {
        self.bytes.advance(length);
    }

    /// A frame is copied if it is small beside its buffer, which it would otherwise keep alive.
    pub(crate) fn take(&mut self, length: usize) -> Bytes {
        if length > SMALL.max(self.allocated / 4) {
            return self.bytes.split_to(length).freeze();
        }
        let frame = Bytes::copy_from_slice(&self[..length]);
        self.skip(length);
        frame
    }

    pub(crate) fn move_to(&mut self, length: usize, rope: &mut Rope) {
        if length > SMALL {
            return rope.push(self.take(length));
        }
        rope.write(&self[..length]);
        self.skip(length);
    }

    #[cfg(any(test, feature = "fuzzing"))]
    pub(crate) fn extend(&mut self, bytes: &[u8]) {
        self.bytes.extend_from_slice(bytes);
    }
}

impl Deref for Inbox {
    type Target = [u8];

    fn deref(&self) -> &[u8] {
        &self.bytes
    }
}

impl DerefMut for Inbox {
    fn deref_mut(&mut self) -> &mut [u8] {
        &mut self.bytes
    }
}

#[cfg(test)]
mod tests {
    use std::task::Waker;

    use super::*;

    #[test]
    fn only_a_frame_that_fills_much_of_its_buffer_keeps_it_alive() {
        let (mut inbox, cx) = (Inbox::default(), &mut Context::from_waker(Waker::noop()));
        let input = vec![0; 1 << 20];
        assert!(
            inbox.poll_fill(cx, &mut &input[..], &mut Spare::default(), input.len()).is_ready()
        );
        let shares =
            [8 << 10, 900 << 10].map(|length| inbox.as_ptr() == inbox.take(length).as_ptr());
        assert_eq!(shares, [false, true]);
    }
}
