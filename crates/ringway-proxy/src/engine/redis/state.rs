//! What a Redis client has set on its connection, and how far its present request has got.

use bytes::Bytes;

use super::blocking::Blocked;
use super::exec::Assembly;
use super::pubsub::{Confirmation, Subscriptions};
use super::transaction::Transaction;
use super::watch::Watch;
use crate::engine::session::Answer;
use crate::wire::Dialect;

pub(crate) struct State {
    pub(super) id: u64,
    pub(super) names: Option<Box<Names>>,
    pub(super) wrong_passwords: u8,
    pub(super) is_authenticated: bool,
    pub(super) dialect: Dialect,
    pub(in crate::engine) database: u32,
    pub(super) replies: Replies,
    pub(super) last_command: &'static str,
    pub(super) transaction: Option<Box<Transaction>>,
    pub(super) watch: Option<Box<Watch>>,
    /// A key is not being watched as the client asked, so the next `EXEC` gives nil.
    pub(super) has_failed_watch: bool,
    /// `None` once none is left.
    pub(in crate::engine) subscriptions: Option<Box<Subscriptions>>,
    /// The request at the front of the inbox has asked a question. It is planned again with the answers.
    pub(super) step: Option<Box<Step>>,
    pub(crate) answers: Vec<Answer>,
}

#[derive(Default)]
pub(super) struct Names {
    pub(super) client: String,
    pub(super) library: String,
    pub(super) library_version: String,
}

/// As `CLIENT REPLY` has set them.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Replies {
    On,
    Off,
    /// The next request gets none.
    Skip,
}

pub(super) enum Step {
    /// The request itself says what the answers are to.
    Asked,
    Learning,
    Blocked(Blocked),
    Executing(Assembly),
    Subscribing(Confirmation),
}

impl State {
    pub(super) fn new(id: u64, is_authenticated: bool) -> Self {
        Self {
            id,
            names: None,
            wrong_passwords: 0,
            is_authenticated,
            dialect: Dialect::Resp2,
            database: 0,
            replies: Replies::On,
            last_command: "NULL",
            transaction: None,
            watch: None,
            has_failed_watch: false,
            subscriptions: None,
            step: None,
            answers: Vec::new(),
        }
    }

    #[inline]
    pub(super) fn held_bytes(&self) -> usize {
        self.transaction.as_ref().map_or(0, |it| it.held_bytes())
            + self.watch.as_ref().map_or(0, |it| it.held_bytes())
            + self.subscriptions.as_ref().map_or(0, |it| it.held_bytes())
    }

    /// Whether a command for one node needs only to be passed on.
    #[inline]
    pub(super) fn is_plain(&self) -> bool {
        self.is_authenticated && self.transaction.is_none() && self.subscriptions.is_none()
    }

    /// Of the last request that was looked at.
    #[inline]
    pub(in crate::engine) fn was_about_subscriptions(&self) -> bool {
        self.last_command.ends_with("subscribe")
            || (self.subscriptions.is_some() && self.last_command == "ping")
    }

    pub(super) fn set_step(&mut self, step: Step) {
        self.step = Some(Box::new(step));
    }

    pub(super) fn take_step(&mut self) -> Option<Step> {
        self.step.take().map(|step| *step)
    }

    /// For a question that had one part.
    pub(super) fn take_answer(&mut self) -> Answer {
        std::mem::take(&mut self.answers).pop().unwrap_or(Ok(Bytes::new()))
    }

    pub(in crate::engine) fn is_watching(&self) -> bool {
        self.watch.is_some()
    }

    pub(in crate::engine) fn is_blocked(&self) -> bool {
        matches!(self.step.as_deref(), Some(Step::Blocked(_)))
    }

    /// For another client's `CLIENT UNBLOCK`. Returns whether this one was blocked.
    pub(in crate::engine) fn cancel_wait(&mut self, with_error: bool) -> bool {
        let Some(Step::Blocked(blocked)) = self.step.as_deref_mut() else { return false };
        blocked.cancel(with_error)
    }

    /// Its name, and two runs of the fields in `CLIENT LIST`.
    pub(in crate::engine) fn client_fields(&self) -> [String; 3] {
        let flags = [
            (self.subscriptions.is_some(), 'P'),
            (self.transaction.is_some(), 'x'),
            (self.is_blocked(), 'b'),
        ];
        let flags: String = flags.into_iter().filter_map(|(is, flag)| is.then_some(flag)).collect();
        let flags = if flags.is_empty() { "N" } else { &flags };
        let [sub, psub, ssub] = self.subscriptions.as_ref().map_or([0; 3], |it| it.counts());
        let multi = self.transaction.as_ref().map_or(-1, |it| i64::from(it.count));
        let (none, resp) = (Names::default(), if self.dialect == Dialect::Resp3 { 3 } else { 2 });
        let Names { client, library, library_version } = self.names.as_deref().unwrap_or(&none);
        let (database, command) = (self.database, self.last_command);
        [
            client.clone(),
            format!("flags={flags} db={database} sub={sub} psub={psub} ssub={ssub} multi={multi}"),
            format!(
                "cmd={command} user=default redir=-1 resp={resp} lib-name={library} lib-ver={library_version}"
            ),
        ]
    }
}
