//! A client that is subscribed: its connection to every server, kept up through a move.
//!
//! A script can publish on any node, so it listens on all. It does so on a move's new nodes before it
//! lets the move go on, and on the old ones until they have sent all that was published before the
//! commit. If it may have missed a message, the client is closed, as Redis would have closed it.

mod handover;
mod links;
mod messages;

use std::mem;
use std::sync::Arc;

use bytes::Bytes;
use ringway_reshard::Rule;

use self::links::{Link, listeners};
use self::messages::Deferred;
pub(super) use self::messages::Delivery;
use crate::engine::Context;
use crate::engine::connections::{PoolConnections, Table};
use crate::engine::hold::Pending;
use crate::engine::redis::{Change, ChangeKind, Subscriptions};
use crate::engine::session::Answer;
use crate::routing::View;
use crate::wire::Rope;
use crate::wire::redis::encode;

pub(super) struct Subscriber {
    client: usize,
    /// Keyspace events are passed on from this view's owners.
    view: Arc<View>,
    links: Vec<Link>,
    /// What the client has asked for, until every node has answered.
    change: Option<ChangeKind>,
    stage: Stage,
    deferred: Deferred,
    /// Messages that must follow the confirmation of a subscription.
    early: Option<Rope>,
    barrier: Option<Pending>,
    has_news: bool,
    /// The nodes have confirmed that no subscription is left.
    is_unsubscribed: bool,
}

enum Stage {
    /// Nothing has been confirmed, so nothing can have been missed.
    New,
    Listening,
    /// During a hold, if the outcome decides the order of messages or which events count.
    Deferring,
    /// Each node has been sent a `PING`, behind all that it published before this view.
    Draining(Arc<View>),
}

impl Subscriber {
    pub(super) fn new(client: usize, view: &Arc<View>) -> Self {
        Self {
            client,
            view: Arc::clone(view),
            links: Vec::new(),
            change: None,
            stage: Stage::New,
            deferred: Deferred::default(),
            early: None,
            barrier: None,
            has_news: true,
            is_unsubscribed: false,
        }
    }

    pub(super) fn held_bytes(&self) -> usize {
        let handed_over: usize = self.links.iter().map(Link::held_bytes).sum();
        self.deferred.bytes + self.early.as_ref().map_or(0, Rope::len) + handed_over
    }

    pub(super) fn is_changing(&self) -> bool {
        self.change.is_some()
    }

    /// Whether the change under way is a subscription, and has gone to every node for the last time.
    pub(super) fn has_sent_subscribe(&self) -> bool {
        let may_start_afresh = matches!(self.stage, Stage::New) && self.view.stage.is_holding();
        self.change == Some(ChangeKind::Subscribe) && !may_start_afresh && !self.is_connecting()
    }

    pub(super) fn is_connecting(&self) -> bool {
        self.links.iter().any(|link| link.is_member && !link.is_subscribed)
    }

    pub(super) fn is_draining(&self) -> bool {
        matches!(self.stage, Stage::Draining(_))
    }

    pub(super) fn wake(&mut self, barrier: Option<Pending>, cx: &mut Context) {
        self.has_news = true;
        let barrier = barrier.map(|barrier| cx.hold.share(barrier));
        if let Some(earlier) = barrier.and_then(|barrier| self.barrier.replace(barrier)) {
            cx.end(earlier);
        }
    }

    /// The session's subscriptions have the change already, so a link that is opened later gets it too.
    pub(super) fn start(&mut self, change: Change, table: &mut Table, cx: &mut Context) {
        for link in self.links.iter().filter(|link| link.is_subscribed) {
            table.marked(link.connection).subscribe(
                &change.request,
                change.kind == ChangeKind::Ping,
                cx,
            );
        }
        self.early = (change.kind == ChangeKind::Subscribe).then(Rope::default);
        (self.change, self.has_news) = (Some(change.kind), true);
    }

    /// Returns the answer to the client's request once there is one, or why the client must be closed.
    pub(super) fn advance(
        &mut self,
        subscriptions: &Subscriptions,
        delivery: &mut Delivery<'_>,
        nodes: &mut PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) -> Result<Option<Answer>, String> {
        let is_current = |view: &Arc<View>| Arc::ptr_eq(view, &nodes.view);
        if !mem::take(&mut self.has_news) && (self.is_draining() || is_current(&self.view)) {
            return Ok(None);
        }
        if self.links.is_empty() && matches!(self.stage, Stage::New) {
            self.view = Arc::clone(&nodes.view);
            self.arrange_links(nodes, table, cx);
        }
        self.hand_over(subscriptions, delivery, nodes, table, cx)?;
        loop {
            if let Some(answer) = self.check_links(subscriptions, table, cx)? {
                return Ok(Some(answer));
            }
            match &self.stage {
                Stage::Draining(next) if self.are_answered(true, table) => {
                    let next = Arc::clone(next);
                    self.stage = Stage::Listening;
                    self.pass_deferred(&next, delivery);
                    self.view = next;
                }
                Stage::Draining(_) => return Ok(None),
                _ if Arc::ptr_eq(&self.view, &nodes.view) => break,
                _ => self.follow_view(subscriptions, delivery, nodes, table, cx)?,
            }
            if !self.is_draining() {
                self.arrange_links(nodes, table, cx);
            }
        }
        if self.barrier.is_some() && self.is_ready_for_move(table) {
            self.barrier.take().into_iter().for_each(|barrier| cx.end(barrier));
        }
        self.finish_change(subscriptions, table, cx)
    }

    fn follow_view(
        &mut self,
        subscriptions: &Subscriptions,
        delivery: &mut Delivery<'_>,
        nodes: &PoolConnections,
        table: &mut Table,
        cx: &mut Context,
    ) -> Result<(), String> {
        let next = Arc::clone(&nodes.view);
        let is_committed = next.stage.epoch != self.view.stage.epoch;
        let stays = |link: &Link| listeners(&next).any(|(it, _)| link.leads_to(it));
        let leaving = self.links.iter().find(|link| link.is_member && !stays(link));
        let is_deferring = matches!(self.stage, Stage::Deferring);
        if matches!(self.stage, Stage::New) {
            // It is owed nothing yet, so after a commit it starts afresh.
            for link in self.links.extract_if(.., |_| is_committed) {
                link.give_back(false, table, cx.now);
            }
            self.early.iter_mut().filter(|_| is_committed).for_each(|it| *it = Rope::default());
        } else {
            // A move must not wait for a node that it has given up.
            if let Some(link) = leaving.filter(|_| !is_committed) {
                return Err(format!("node {:?} is no longer used", link.backends[0].name));
            }
            self.check_has_listened(&next)?;
            if is_committed
                && (is_deferring || (leaving.is_some() && Rule::DrainLeavingNodes.holds()))
            {
                for link in self.links.iter().filter(|link| link.is_subscribed) {
                    table.marked(link.connection).subscribe(&(encode(["PING"]), 1), true, cx);
                }
                self.stage = Stage::Draining(next);
                return Ok(());
            }
            self.stage = Stage::Listening;
        }
        let must_defer = next.stage.is_holding()
            && ((next.home_will_change && Rule::DrainOldHomeFirst.holds())
                || subscriptions.follow_keys());
        if must_defer && !matches!(self.stage, Stage::New) {
            self.stage = Stage::Deferring;
        } else {
            self.pass_deferred(&Arc::clone(&self.view), delivery);
        }
        self.view = next;
        Ok(())
    }

    /// Fails if a member of `next` may have been published to before this listened there.
    fn check_has_listened(&self, next: &View) -> Result<(), String> {
        for (backend, _) in listeners(next).filter(|&(_, is_member)| is_member) {
            let link = self.links.iter().find(|link| link.leads_to(backend));
            let has_listened = link.is_some_and(|link| link.is_listening);
            if !has_listened
                && Rule::CloseSubscriberThatMayMiss.holds()
                && Rule::ListenBeforePublishing.holds()
            {
                return Err(format!(
                    "node {:?} came into use before the proxy had subscribed there",
                    backend.name
                ));
            }
        }
        Ok(())
    }

    /// A new node that cannot be listened to keeps a hold from being confirmed, and so the move from
    /// being committed.
    fn is_ready_for_move(&self, table: &mut Table) -> bool {
        let is_linked = |(backend, _)| self.links.iter().any(|link| link.leads_to(backend));
        self.view.stage.movement.is_none()
            || !Rule::ListenBeforePublishing.holds()
            || (self.are_answered(true, table)
                && (!self.view.stage.is_holding() || listeners(&self.view).all(is_linked)))
    }

    fn finish_change(
        &mut self,
        subscriptions: &Subscriptions,
        table: &mut Table,
        cx: &Context,
    ) -> Result<Option<Answer>, String> {
        // During a hold, a confirmation could promise messages from nodes that it has not heard from.
        let is_due = !self.view.stage.is_holding() && self.are_answered(false, table);
        let Some(change) = self.change.filter(|_| is_due) else { return Ok(None) };
        let members = self.links.iter().filter(|link| link.is_member);
        let refusals: Vec<_> =
            members.map(|link| table.get(link.connection).own().refusal.take()).collect();
        let Some(refusal) = refusals.iter().flatten().next() else {
            (self.stage, self.change) = (Stage::Listening, None);
            self.is_unsubscribed = subscriptions.is_empty();
            return Ok(Some(Ok(Bytes::new())));
        };
        let has_changed_nothing =
            change == ChangeKind::Subscribe && refusals.iter().all(Option::is_some);
        match has_changed_nothing || matches!(self.stage, Stage::New) {
            true => {
                // A new node may have accepted it. The hold opens those links again.
                for link in self.links.extract_if(.., |link| !link.is_member) {
                    link.give_back(false, table, cx.now);
                }
                self.change = None;
                Ok(Some(Ok(refusal.clone())))
            }
            false => {
                Err(format!("a node answered {}", refusal[1..].trim_ascii_end().escape_ascii()))
            }
        }
    }

    pub(super) fn end(self, table: &mut Table, cx: &mut Context) {
        for link in self.links {
            let connection = table.get(link.connection);
            let is_quiet = connection.is_answered()
                && connection.own().fault.is_none()
                && connection.own().refusal.is_none();
            let is_clean = self.is_unsubscribed && is_quiet && !link.hears_seal;
            link.give_back(is_clean, table, cx.now);
        }
        self.barrier.into_iter().for_each(|barrier| cx.end(barrier));
    }
}
