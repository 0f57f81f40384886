//! The replies that one client is owed, kept in the order of its requests.

use std::collections::VecDeque;

use bytes::Bytes;

use crate::inbox::Inbox;
use crate::protocol::{MAX_REPLY_BYTES, Merge};
use crate::rope::Rope;

/// A link is never left unread, or one client could stall the rest. So what bounds a client's
/// memory is how many requests it may have open, which falls as its replies grow.
const FIRST_WINDOW: usize = 16;
const WIDEST_WINDOW: usize = 64;
const WINDOW_REPLY_BYTES: usize = 8 << 20;
const WINDOW_REQUEST_BYTES: usize = 4 << 20;

pub(super) struct Replies {
    /// In order, and ready to be written.
    pub(super) outbox: Rope,
    slots: VecDeque<Slot>,
    /// The number of the request in the first slot.
    first: u32,
    request_bytes: usize,
    window: usize,
}

/// Where a node's reply belongs.
#[derive(Clone, Copy)]
pub(super) struct Ticket {
    pub(super) client: u32,
    pub(super) request: u32,
    pub(super) part: u32,
}

impl Ticket {
    /// For the proxy's own requests.
    pub(super) const NOBODY: Self = Self { client: u32::MAX, request: 0, part: 0 };
}

struct Slot {
    request_bytes: usize,
    content: Content,
}

enum Content {
    Awaited,
    Ready(Bytes),
    Gathering(Box<Gathering>),
}

struct Gathering {
    replies: Vec<Bytes>,
    missing: usize,
    bytes: usize,
    merge: Merge,
}

impl Replies {
    pub(super) fn new() -> Self {
        let (outbox, slots) = (Rope::default(), VecDeque::new());
        Self { outbox, slots, first: 0, request_bytes: 0, window: FIRST_WINDOW }
    }

    pub(super) fn has_room(&self) -> bool {
        self.slots.len() < self.window && self.request_bytes < WINDOW_REQUEST_BYTES
    }

    /// Whether every request has its reply in the outbox.
    pub(super) fn is_settled(&self) -> bool {
        self.slots.is_empty()
    }

    /// The number that the next request will have.
    pub(super) fn next(&self) -> u32 {
        self.first.wrapping_add(self.slots.len() as u32)
    }

    /// Whether all the requests before this one have their replies in the outbox.
    pub(super) fn has_reached(&self, request: u32) -> bool {
        self.first.wrapping_sub(request).cast_signed() >= 0
    }

    pub(super) fn await_one(&mut self, request_bytes: usize) {
        self.add(request_bytes, Content::Awaited);
    }

    pub(super) fn await_parts(&mut self, request_bytes: usize, parts: usize, merge: Merge) {
        let gathering =
            Gathering { replies: vec![Bytes::new(); parts], missing: parts, bytes: 0, merge };
        self.add(request_bytes, Content::Gathering(Box::new(gathering)));
    }

    pub(super) fn add_own(&mut self, reply: Bytes) {
        if self.is_settled() {
            return self.outbox.push(reply);
        }
        self.add(reply.len(), Content::Ready(reply));
    }

    fn add(&mut self, request_bytes: usize, content: Content) {
        self.request_bytes += request_bytes;
        self.slots.push_back(Slot { request_bytes, content });
    }

    /// Takes a reply of `length` bytes from a link's inbox.
    #[inline]
    pub(super) fn receive(&mut self, ticket: Ticket, inbox: &mut Inbox, length: usize) {
        self.window = (self.window + 1).min(WIDEST_WINDOW);
        if length > WINDOW_REPLY_BYTES / WIDEST_WINDOW {
            self.window = self.window.min(WINDOW_REPLY_BYTES / length).max(2);
        }
        if ticket.request == self.first && matches!(self.slots[0].content, Content::Awaited) {
            inbox.move_to(length, &mut self.outbox);
            self.pop();
            return self.collect();
        }
        self.fill(ticket, inbox.take(length));
    }

    pub(super) fn fill(&mut self, ticket: Ticket, reply: Bytes) {
        match &mut self.slots[ticket.request.wrapping_sub(self.first) as usize].content {
            Content::Gathering(gathering) => {
                gathering.bytes += reply.len();
                if gathering.bytes <= MAX_REPLY_BYTES {
                    gathering.replies[ticket.part as usize] = reply;
                }
                gathering.missing -= 1;
            }
            content => *content = Content::Ready(reply),
        }
        self.collect();
    }

    fn collect(&mut self) {
        while let Some(slot) = self.slots.front_mut() {
            match &mut slot.content {
                Content::Ready(reply) => self.outbox.push(std::mem::take(reply)),
                Content::Gathering(all) if all.missing == 0 => match all.bytes {
                    ..=MAX_REPLY_BYTES => all.merge.write(&all.replies, &mut self.outbox),
                    _ => self.outbox.push(all.merge.too_large()),
                },
                _ => return,
            }
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.request_bytes -= self.slots.pop_front().map_or(0, |slot| slot.request_bytes);
        self.first = self.first.wrapping_add(1);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_add_up_to_over_the_limit_give_an_error() {
        let (mut replies, part) = (Replies::new(), Bytes::from(vec![0; MAX_REPLY_BYTES / 16]));
        replies.await_parts(0, 17, Merge::Memcached(crate::memcached::Merge::Same));
        (0..17)
            .for_each(|at| replies.fill(Ticket { client: 0, request: 0, part: at }, part.clone()));
        let reply = replies.outbox.slices().collect::<Vec<_>>().concat();
        assert!(reply.starts_with(b"SERVER_ERROR the reply is over 1 GiB"));
    }
}
