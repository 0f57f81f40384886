//! Bytes read from a connection, and not yet dealt with.

use std::mem;
use std::ops::{Deref, DerefMut};

use bytes::{Buf, Bytes, BytesMut};

use super::rope::{Rope, SMALL};

/// The allocator maps a buffer of this size afresh, so its room costs nothing until it is filled.
pub(crate) const MAPPED_BYTES: usize = 4 << 20;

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
    pub(crate) const READ_SIZE: usize = 64 << 10;

    /// Where to read to, with room for a frame of `expected` bytes.
    #[inline]
    pub(crate) fn buffer(&mut self, spare: &mut Spare, expected: usize) -> &mut BytesMut {
        if self.origin == Origin::Remnant && self.len() > Self::READ_SIZE {
            (self.origin, self.allocated) = (Origin::Grown, self.bytes.capacity());
        } else if self.origin == Origin::Remnant {
            spare.0.reserve(Self::READ_SIZE);
            spare.0.extend_from_slice(&self.bytes);
            let allocated = spare.0.capacity();
            *self = Self { bytes: mem::take(&mut spare.0), origin: Origin::Spare, allocated };
        }
        let missing = expected.saturating_sub(self.len());
        if !self.bytes.try_reclaim(missing.max(SMALL)) {
            self.bytes.reserve(missing + Self::READ_SIZE);
            (self.origin, self.allocated) = (Origin::Grown, self.bytes.capacity());
        }
        &mut self.bytes
    }

    #[inline]
    pub(crate) fn held_bytes(&self) -> usize {
        self.allocated.min(self.len() + MAPPED_BYTES).max(self.len())
    }

    /// Gives the buffer back, unless much is left in it.
    #[inline]
    pub(crate) fn settle(&mut self, spare: &mut Spare) {
        let is_mostly_used_up = self.bytes.capacity() < self.allocated / 4;
        let little = if self.origin == Origin::Spare { Self::READ_SIZE / 4 } else { SMALL };
        if self.origin != Origin::Remnant && (self.len() <= little || is_mostly_used_up) {
            let remnant = Self::from(&self[..]);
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

impl From<&[u8]> for Inbox {
    fn from(bytes: &[u8]) -> Self {
        Self { bytes: bytes.into(), ..Self::default() }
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
    use super::*;

    #[test]
    fn only_a_frame_that_fills_much_of_its_buffer_keeps_it_alive() {
        let mut inbox = Inbox::default();
        inbox.buffer(&mut Spare::default(), 1 << 20).resize(1 << 20, 0);
        let shares =
            [8 << 10, 900 << 10].map(|length| inbox.as_ptr() == inbox.take(length).as_ptr());
        assert_eq!(shares, [false, true]);
    }
}
