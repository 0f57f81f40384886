//! Bytes waiting to be written.

use std::collections::VecDeque;
use std::io::Write;
use std::{fmt, mem};

use bytes::{Buf, Bytes};

/// Up to this size, copying a frame next to its neighbours is cheaper than pointing at it.
pub(crate) const SMALL: usize = 4 << 10;
const TAIL_SIZE: usize = 64 << 10;
/// A larger frame fills most of its buffer.
const COMPACTED_BELOW: usize = 1 << 20;

/// Small frames are packed together, and large ones are kept where they were read.
#[derive(Default)]
pub(crate) struct Rope {
    chunks: VecDeque<Bytes>,
    chunk_bytes: usize,
    tail: Vec<u8>,
    /// How many have been added since the last compaction.
    new_chunks: usize,
}

impl Rope {
    pub(crate) fn len(&self) -> usize {
        self.chunk_bytes + self.tail.len()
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
        self.new_chunks += 1;
    }

    /// `part` lies within `whole`.
    pub(crate) fn push_part(&mut self, whole: &Bytes, part: &[u8]) {
        if part.len() <= SMALL { self.write(part) } else { self.push(whole.slice_ref(part)) }
    }

    pub(crate) fn append(&mut self, other: Self) {
        other.chunks.into_iter().chain([other.tail.into()]).for_each(|chunk| self.push(chunk));
    }

    /// Adds the last `count` bytes of `other`, sharing those of its large frames.
    #[inline]
    pub(crate) fn push_end_of(&mut self, other: &Self, count: usize) {
        if let Some(start) = other.tail.len().checked_sub(count) {
            return self.write(&other.tail[start..]);
        }
        let mut unwanted = other.len() - count;
        for chunk in &other.chunks {
            let start = unwanted.min(chunk.len());
            unwanted -= start;
            self.push_part(chunk, &chunk[start..]);
        }
        self.write(&other.tail);
    }

    /// For one that will wait: copies its frames out of the larger buffers that they keep alive.
    pub(crate) fn compact(&mut self) {
        let shared = self.chunks.iter_mut().rev().take(mem::take(&mut self.new_chunks));
        for chunk in shared.filter(|chunk| chunk.len() < COMPACTED_BELOW) {
            *chunk = Bytes::copy_from_slice(chunk);
        }
    }

    /// Frees the buffers of a rope that is sent, unless they are small.
    pub(crate) fn shrink(&mut self) {
        self.shrink_below(SMALL);
    }

    pub(crate) fn shrink_below(&mut self, most: usize) {
        if self.len() == 0 && self.tail.capacity() + self.chunks.capacity() * 32 > most {
            *self = Self::default();
        }
    }

    pub(crate) fn slices(&self) -> impl Iterator<Item = &[u8]> {
        self.chunks.iter().map(|chunk| &chunk[..]).chain([&self.tail[..]])
    }

    pub(crate) fn to_bytes(&self) -> Bytes {
        self.slices().collect::<Vec<_>>().concat().into()
    }

    pub(crate) fn advance(&mut self, mut count: usize) {
        if count == self.len() {
            self.chunks.clear();
            (self.chunk_bytes, self.new_chunks) = (0, 0);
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
            self.new_chunks += 1;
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
