//! One node's primary, as the Sentinels name it.

use std::collections::BTreeMap;
use std::sync::{Arc, Condvar, Mutex, MutexGuard, OnceLock, PoisonError};
use std::time::Duration;

use super::SENTINEL_TIME;
use super::belief::{Belief, Claim, revise};
use super::role_of;
use super::watcher::Watcher;
use crate::{Access, Error, Result, lock};

/// The Sentinels are asked for as long as it lives, from its first use on.
pub struct Follower {
    pub(super) name: String,
    state: Mutex<State>,
    changed: Condvar,
    /// Held while a server is asked for its role, which readers of the state need not wait for.
    belief: Mutex<Option<Belief>>,
    listener: OnceLock<Listener>,
}

type Listener = Box<dyn Fn(&Standing) + Send + Sync>;

/// A Sentinel's claim or its excuse, once it has been asked.
type LastAnswer = Option<Result<Claim, String>>;

struct State {
    access: Access,
    /// Each with its last answer: a claim, or words that follow its address.
    sentinels: Vec<(Arc<Watcher>, LastAnswer)>,
    /// `None` until every Sentinel has answered or failed once, since the first might be out of date.
    standing: Option<Standing>,
}

#[derive(Clone, PartialEq, Debug)]
pub struct Standing {
    /// Its address, or why none is known.
    pub primary: Result<String, String>,
    pub epoch: u64,
    /// A replica is being promoted, so writes to the primary would be lost.
    pub is_promoting: bool,
    /// How long the Sentinels take to call the primary down.
    pub down_after: Duration,
    /// How many of them confirm it.
    pub agreeing: usize,
    /// How many name an earlier primary, as some do for a moment after any failover.
    pub stale: usize,
    /// What is amiss with the others.
    pub troubles: Vec<String>,
}

impl Follower {
    pub fn new(name: &str, access: &Access) -> Arc<Self> {
        let state = State { access: access.clone(), sentinels: Vec::new(), standing: None };
        Arc::new(Self {
            name: name.to_owned(),
            state: Mutex::new(state),
            changed: Condvar::new(),
            belief: Mutex::default(),
            listener: OnceLock::new(),
        })
    }

    /// Has `listener` told of every change, in order. It must come before [`Self::ask`].
    pub fn tell(&self, listener: impl Fn(&Standing) + Send + Sync + 'static) {
        self.listener.get_or_init(|| Box::new(listener));
    }

    /// Asks these Sentinels from now on, and keeps what it has learned from others.
    pub fn ask(self: &Arc<Self>, access: &Access) {
        self.ask_with(&mut lock(&self.state), access);
    }

    fn ask_with(self: &Arc<Self>, state: &mut State, access: &Access) {
        let sentinel = |address: &String| {
            let watcher = access.sentinels.watcher(address);
            let known = state.sentinels.iter().find(|it| it.0.address == *address);
            if !known.is_some_and(|it| Arc::ptr_eq(&it.0, &watcher)) {
                watcher.add(self);
            }
            (watcher, known.and_then(|it| it.1.clone()))
        };
        state.sentinels = access.sentinels.addresses.iter().map(sentinel).collect();
        state.access = access.clone();
    }

    /// Has the Sentinels asked again now, since the primary seems to have changed.
    pub fn urge(&self) {
        lock(&self.state).sentinels.iter().for_each(|it| it.0.urge());
    }

    /// Waits for the Sentinels' first answers, and then up to `patience` for a promotion to end.
    pub fn settled(self: &Arc<Self>, patience: Duration) -> Result<Standing> {
        let mut state = lock(&self.state);
        if state.sentinels.is_empty() {
            let access = state.access.clone();
            self.ask_with(&mut state, &access);
        }
        let state = self.wait(state, 4 * SENTINEL_TIME, |it| it.is_none());
        let state = self.wait(state, patience, |it| it.is_some_and(|it| it.is_promoting));
        state.standing.clone().ok_or(Error::TimedOut)
    }

    pub(crate) fn primary(self: &Arc<Self>, patience: Duration) -> Result<String> {
        match self.settled(patience)? {
            Standing { is_promoting: true, .. } => {
                Err(Error::Closed("its Sentinels are still promoting a replica".to_owned()))
            }
            Standing { primary, .. } => primary.map_err(Error::Closed),
        }
    }

    /// How many replicas are up that the Sentinels could promote, linked to the primary or not.
    pub fn promotable_replicas(&self) -> usize {
        let access = lock(&self.state).access.clone();
        let is_replica =
            |address: &&String| role_of(address, &access).is_some_and(|it| it.is_replica);
        super::candidates(&self.name, &access).iter().filter(is_replica).count()
    }

    pub fn standing(&self) -> Option<Standing> {
        lock(&self.state).standing.clone()
    }

    pub(crate) fn is_primary(&self, address: &str) -> bool {
        lock(&self.state).standing.as_ref().is_some_and(|it| it.primary.as_deref() == Ok(address))
    }

    fn wait<'a>(
        &self,
        state: MutexGuard<'a, State>,
        most: Duration,
        goes_on: impl Fn(Option<&Standing>) -> bool,
    ) -> MutexGuard<'a, State> {
        let waited =
            self.changed.wait_timeout_while(state, most, |it| goes_on(it.standing.as_ref()));
        waited.unwrap_or_else(PoisonError::into_inner).0
    }

    pub(super) fn hear(&self, from: &Watcher, answer: Result<Claim, String>) {
        let mut belief = lock(&self.belief);
        let (access, answers) = {
            let mut state = lock(&self.state);
            let Some(sentinel) = state.sentinels.iter_mut().find(|it| std::ptr::eq(&*it.0, from))
            else {
                return;
            };
            sentinel.1 = Some(answer);
            let answers =
                state.sentinels.iter().map(|(it, answer)| (it.address.clone(), answer.clone()));
            (state.access.clone(), Vec::from_iter(answers))
        };
        if belief.is_none() && answers.iter().any(|it| it.1.is_none()) {
            return;
        }
        let claims: Vec<_> = answers.iter().map(|it| it.1.as_ref()?.as_ref().ok()).collect();
        *belief = revise(belief.take(), &claims, |address| role_of(address, &access));
        let standing = self.standing_of(belief.as_ref(), &answers);
        if lock(&self.state).standing.as_ref() != Some(&standing) {
            // First, so that whoever waits for the standing finds it acted on.
            self.listener.get().inspect(|listener| listener(&standing));
            lock(&self.state).standing = Some(standing);
            self.changed.notify_all();
        }
    }

    fn standing_of(
        &self,
        belief: Option<&Belief>,
        answers: &[(String, Option<Result<Claim, String>>)],
    ) -> Standing {
        let (mut agreeing, mut stale, mut alike) = (Vec::new(), 0, BTreeMap::<_, Vec<_>>::new());
        for (sentinel, answer) in answers {
            let trouble = match (answer, belief) {
                (None, _) => continue,
                (Some(Ok(claim)), Some(belief)) if claim.address == belief.address => {
                    agreeing.push(claim);
                    continue;
                }
                (Some(Ok(claim)), Some(belief)) if claim.epoch <= belief.epoch => {
                    stale += 1;
                    continue;
                }
                (Some(Ok(Claim { address, .. })), _) => {
                    format!("names {address}, which is a replica")
                }
                (Some(Err(words)), _) => words.clone(),
            };
            alike.entry(trouble).or_default().push(sentinel.as_str());
        }
        let sentence = |(trouble, sentinels): (String, Vec<&str>)| {
            let article = if sentinels.len() == 1 { "the" } else { "each" };
            format!("{article} Sentinel at {} {trouble}", sentinels.join(", "))
        };
        let troubles: Vec<_> = alike.into_iter().map(sentence).collect();
        let unknown =
            || format!("no primary of {:?} is known: {}", self.name, troubles.join(", and "));
        Standing {
            primary: belief.map(|it| it.address.clone()).ok_or_else(unknown),
            epoch: belief.map_or(0, |it| it.epoch),
            is_promoting: agreeing.iter().any(|it| it.is_promoting),
            down_after: agreeing.iter().map(|it| it.down_after).max().unwrap_or_default(),
            agreeing: agreeing.len(),
            stale,
            troubles,
        }
    }
}
