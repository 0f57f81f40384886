//! `MULTI` to `EXEC`. The commands are kept here, so no node's connection is ever left inside one.

use super::keys::{SharedNode, spread};
use super::merge::Merge;
use super::table::Spec;
use crate::engine::session::{self, Decision, Part};
use crate::routing::{Refusal, Route};
use crate::wire::redis::request::Command;
use crate::wire::{Effect, Expect, Limits, Rope};

#[derive(Default)]
pub(super) struct Transaction {
    requests: Rope,
    count: u32,
    keys: Vec<(Box<[u8]>, Effect)>,
    key_bytes: usize,
    is_aborted: bool,
}

impl Transaction {
    pub(super) fn queue(
        &mut self,
        spec: &Spec,
        command: Command<'_>,
        route: &mut Route<'_>,
    ) -> Result<(), Refusal> {
        let keys = spec.keys().ok_or(Refusal(
            "this command is not for one node, so it cannot be in a transaction; send it alone",
        ))?;
        if self.requests.len() + command.frame.len() > Limits::USUAL.request_bytes
            || self.keys.len() + command.len() > Limits::USUAL.arguments
        {
            return Err(Refusal("the transaction is too large; split it"));
        }
        if !self.is_aborted {
            keys.each_routed(command, route.view, |key| {
                // Only to tell the client early. The placement may change before `EXEC`.
                let first = self.keys.first().map_or(key, |(first, _)| first);
                if route.peek(key)? != route.peek(first)? {
                    return Err(spread(route.view));
                }
                self.key_bytes += key.len() + size_of::<(Box<[u8]>, Effect)>();
                self.keys.push((key.into(), spec.effect));
                Ok(())
            })?;
            self.requests.write(command.frame);
            self.count += 1;
        }
        Ok(())
    }

    pub(super) fn held_bytes(&self) -> usize {
        self.requests.len() + self.key_bytes
    }

    pub(super) fn abort(&mut self) {
        *self = Self { is_aborted: true, ..Self::default() };
    }

    pub(super) fn node(&self, route: &mut Route<'_>) -> Result<usize, Refusal> {
        let mut node = SharedNode::default();
        self.keys.iter().try_for_each(|(key, effect)| node.add(key, *effect, route))?;
        Ok(node.or_any(route))
    }

    pub(super) fn execute(self, node: usize) -> Decision {
        if self.is_aborted {
            return Decision::reply(
                "-EXECABORT Transaction discarded because of previous errors.\r\n",
            );
        }
        let mut request = Rope::default();
        request.write(b"*1\r\n$5\r\nMULTI\r\n");
        request.append(self.requests);
        request.write(b"*1\r\n$4\r\nEXEC\r\n");
        let part = Part { node, request, expect: Expect::Transaction(self.count) };
        Decision::Scatter(vec![part], session::Merge::Redis(Merge::Only))
    }
}
