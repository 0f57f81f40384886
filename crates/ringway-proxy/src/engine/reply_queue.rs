//! The replies that one client is owed, kept in the order of its requests.

use std::collections::VecDeque;

use bytes::Bytes;

use super::failure::Failure;
use super::session::{Answer, Merge};
use super::timing::Arrival;
use crate::wire::{Dialect, Inbox, Rope};

/// How far one client may run ahead of the nodes. The rest of its pipeline waits in its socket.
const MAX_OPEN_REQUESTS: usize = 16 << 10;
const KEPT_SLOTS: usize = 64;

#[derive(Default)]
pub(super) struct ReplyQueue {
    /// In order, and ready to be written.
    pub(super) outbox: Rope,
    slots: VecDeque<Slot>,
    /// The number of the request in the first slot.
    first: u32,
    /// Of the replies in the slots, and of the answers.
    waiting_bytes: usize,
    /// To the parts of a question that the session has asked. There are then no slots.
    answers: Option<Box<[Option<Answer>]>>,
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

    /// For those of them that no count includes.
    pub(super) const ROLE_CHECK: Self = Self { client: u32::MAX - 2, request: 0, part: 0 };
    pub(super) const SCRIPT_LOAD: Self = Self { part: 1, ..Self::ROLE_CHECK };

    #[inline]
    pub(super) fn is_uncounted(self) -> bool {
        self.client == Self::ROLE_CHECK.client
    }

    pub(super) fn is_of_client(self) -> bool {
        self.client < Self::ROLE_CHECK.client
    }

    /// For the `CLIENT UNBLOCK` that is aimed at this connection.
    pub(super) fn unblocking(connection: usize) -> Self {
        Self { client: u32::MAX - 1, request: connection as u32, part: 0 }
    }

    pub(super) fn unblocked_connection(self) -> Option<usize> {
        (self.client == u32::MAX - 1).then_some(self.request as usize)
    }
}

enum Slot {
    Awaited(Dialect, Arrival),
    Ready(Bytes),
    Gathering(Box<Gathering>),
}

/// A request that has got the last of its replies.
pub(super) struct Answered {
    pub(super) arrival: Arrival,
    pub(super) is_error: bool,
}

struct Gathering {
    arrival: Arrival,
    replies: Vec<Bytes>,
    /// The parts whose replies are the proxy's own.
    failures: Vec<(usize, Failure)>,
    missing: usize,
    /// Of the replies that are kept.
    bytes: usize,
    is_too_large: bool,
    merge: Merge,
}

impl ReplyQueue {
    pub(super) fn has_room(&self) -> bool {
        self.slots.len() < MAX_OPEN_REQUESTS
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.outbox.len() + self.waiting_bytes + self.slots.len() * size_of::<Slot>()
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

    pub(super) fn await_one(&mut self, dialect: Dialect, arrival: Arrival) {
        // Most clients never have two.
        if self.slots.capacity() == 0 {
            self.slots.reserve_exact(1);
        }
        self.slots.push_back(Slot::Awaited(dialect, arrival));
    }

    pub(super) fn await_parts(&mut self, parts: usize, merge: Merge, arrival: Arrival) {
        let (replies, failures) = (vec![Bytes::new(); parts], Vec::new());
        self.waiting_bytes += merge.held_bytes() + parts * size_of::<Bytes>();
        let gathering = Gathering {
            arrival,
            replies,
            failures,
            missing: parts,
            bytes: 0,
            is_too_large: false,
            merge,
        };
        self.slots.push_back(Slot::Gathering(Box::new(gathering)));
    }

    pub(super) fn await_answers(&mut self, parts: usize) {
        self.answers = Some(vec![None; parts].into());
    }

    #[inline]
    pub(super) fn awaits_answers(&self) -> bool {
        self.answers.is_some()
    }

    pub(super) fn answer(&mut self, part: u32, answer: Answer) {
        if let Some(answers) = &mut self.answers {
            self.waiting_bytes += answer.as_ref().map_or(0, Bytes::len);
            answers[part as usize] = Some(answer);
        }
    }

    pub(super) fn has_all_answers(&self) -> bool {
        self.answers.iter().flatten().all(Option::is_some)
    }

    /// Those that come later are dropped.
    pub(super) fn take_answers(&mut self) -> Vec<Answer> {
        self.waiting_bytes = 0;
        self.answers.take().into_iter().flatten().flatten().collect()
    }

    pub(super) fn add_own(&mut self, reply: Bytes) {
        if self.is_settled() {
            return self.outbox.push(reply);
        }
        self.waiting_bytes += reply.len();
        self.slots.push_back(Slot::Ready(reply));
    }

    /// Takes a reply of `length` bytes from a connection's inbox. Parts may add up to `most`.
    #[inline]
    pub(super) fn receive(
        &mut self,
        ticket: Ticket,
        inbox: &mut Inbox,
        length: usize,
        most: usize,
    ) -> Option<Answered> {
        if ticket.request == self.first
            && let Some(&Slot::Awaited(dialect, arrival)) = self.slots.front()
        {
            let is_error = dialect.is_error(&inbox[..length]);
            inbox.move_to(length, &mut self.outbox);
            self.pop();
            self.collect();
            return Some(Answered { arrival, is_error });
        }
        self.fill(ticket, Ok(inbox.take(length)), most)
    }

    pub(super) fn fill(&mut self, ticket: Ticket, answer: Answer, most: usize) -> Option<Answered> {
        let Some(slot) = self.slots.get_mut(ticket.request.wrapping_sub(self.first) as usize)
        else {
            self.answer(ticket.part, answer);
            return None;
        };
        let answered = match slot {
            Slot::Gathering(all) => {
                let reply = answer.unwrap_or_else(|failure| {
                    all.failures.push((ticket.part as usize, failure.clone()));
                    failure.reply(all.merge.dialect())
                });
                all.missing -= 1;
                all.is_too_large |= all.bytes + reply.len() > most;
                if !all.is_too_large {
                    all.bytes += reply.len();
                    self.waiting_bytes += reply.len();
                    all.replies[ticket.part as usize] = reply;
                }
                (all.missing == 0).then(|| {
                    let has_error = all.replies.iter().any(|it| all.merge.dialect().is_error(it));
                    Answered { arrival: all.arrival, is_error: has_error || all.is_too_large }
                })
            }
            &mut Slot::Awaited(dialect, arrival) => {
                let reply = answer.unwrap_or_else(|failure| failure.reply(dialect));
                self.waiting_bytes += reply.len();
                let is_error = dialect.is_error(&reply);
                *slot = Slot::Ready(reply);
                Some(Answered { arrival, is_error })
            }
            Slot::Ready(_) => unreachable!("a ticket is redeemed once"),
        };
        self.collect();
        answered
    }

    fn collect(&mut self) {
        while let Some(slot) = self.slots.front_mut() {
            match slot {
                Slot::Ready(reply) => {
                    self.waiting_bytes -= reply.len();
                    self.outbox.push(std::mem::take(reply));
                }
                Slot::Gathering(all) if all.missing == 0 => {
                    self.waiting_bytes -=
                        all.bytes + all.merge.held_bytes() + size_of_val(&all.replies[..]);
                    match all.is_too_large {
                        true => self.outbox.push(all.merge.too_large()),
                        false => all.merge.write(&all.replies, &all.failures, &mut self.outbox),
                    }
                }
                _ => return,
            }
            self.pop();
        }
    }

    fn pop(&mut self) {
        self.slots.pop_front();
        self.first = self.first.wrapping_add(1);
    }

    /// Frees what a burst has left, once all is sent.
    #[inline]
    pub(super) fn shrink(&mut self) {
        self.outbox.shrink();
        if self.slots.capacity() > KEPT_SLOTS {
            self.slots = VecDeque::new();
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn parts_that_add_up_to_over_the_limit_give_an_error() {
        let mut replies = ReplyQueue::default();
        let arrival = Arrival { command: Default::default(), at: Default::default() };
        replies.await_parts(3, Merge::Memcached(crate::engine::memcached::Merge::Same), arrival);
        for part in 0..3 {
            replies.fill(Ticket { client: 0, request: 0, part }, Ok(vec![0; 40].into()), 100);
        }
        let reply = replies.outbox.to_bytes();
        assert!(reply.starts_with(b"SERVER_ERROR the reply is over 1 GiB"));
        assert_eq!(replies.held_bytes(), reply.len());
    }
}
