//! How much traffic one client has in flight, as far as that can be known before it arrives.

use super::request_queue::Request;
use crate::routing::Unreplicated;

/// Wide enough that a pipeline of thousands of small requests costs one round trip.
const MAX_BYTES: usize = 8 << 20;
/// A client with no more than this in flight never waits for a turn on a congested connection.
const LIGHT_BYTES: usize = 8 << 10;
const LEAST_GUESS: u32 = 256;
/// High, so that a crowd of new clients cannot flood a node. It costs a first long pipeline one
/// more round trip.
const FIRST_READ_GUESS: u32 = 64 << 10;

#[derive(Default)]
pub(super) struct Window {
    /// Parts of its requests that connections still hold.
    parts: usize,
    bytes: usize,
    /// How long its replies have lately been, to reads and to writes. 0 before the first.
    recent: [u32; 2],
    /// The node that holds all those parts, if one does.
    pub(super) only_node: Option<u16>,
    /// One bit for each node that the client has ever written to.
    pub(super) written_nodes: u64,
    pub(super) unreplicated: Unreplicated,
}

impl Window {
    pub(super) fn parts(&self) -> usize {
        self.parts
    }

    pub(super) fn bytes(&self) -> usize {
        self.bytes
    }

    pub(super) fn has_room(&self) -> bool {
        self.bytes < MAX_BYTES
    }

    pub(super) fn is_light(&self) -> bool {
        self.bytes <= LIGHT_BYTES
    }

    /// For a request of this length and its reply. `others` is what other clients' reads get.
    #[inline]
    pub(super) fn guess(&self, length: usize, is_write: bool, others: u32) -> u32 {
        let reply = match self.recent[usize::from(is_write)] {
            0 if !is_write => others.max(FIRST_READ_GUESS),
            recent => recent.max(LEAST_GUESS),
        };
        reply.saturating_add(length as u32)
    }

    /// Comes before the request is opened.
    #[inline]
    pub(super) fn note_node(&mut self, node: u16, written_bit: u64) {
        self.only_node = Some(node).filter(|_| self.parts == 0 || self.only_node == Some(node));
        self.written_nodes |= written_bit;
    }

    #[inline]
    pub(super) fn open(&mut self, request: Request) {
        self.parts += 1;
        self.bytes += request.expected_bytes as usize;
    }

    #[inline]
    pub(super) fn close(&mut self, request: Request) {
        self.parts -= 1;
        self.bytes -= request.expected_bytes as usize;
    }

    #[inline]
    pub(super) fn note_reply(&mut self, request: Request, length: usize) {
        note_length(&mut self.recent[usize::from(request.is_write)], length.max(1));
    }
}

/// Rises at once and falls slowly, since a guess that is too low costs more than one too high.
#[inline]
pub(super) fn note_length(recent: &mut u32, length: usize) {
    *recent = (*recent - *recent / 8).max(length as u32);
}
