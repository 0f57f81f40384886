//! The thread that listens to one Sentinel.

use std::sync::Weak;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use super::Claim;
use super::watcher::Watcher;
use crate::redis::Sentinel;
use crate::{Error, Result, Subscription, lock};

const LOOK_EVERY: Duration = Duration::from_millis(25);
const ASK_EVERY: Duration = Duration::from_millis(500);

struct Connections {
    questions: Sentinel,
    /// `None` if the user may not subscribe.
    announcements: Option<Subscription>,
}

pub(super) fn keep_watching(watcher: &Weak<Watcher>) {
    let (mut connections, mut ask_at) = (None::<Connections>, Instant::now());
    while let Some(watcher) = watcher.upgrade() {
        if watcher.is_urged.swap(false, Relaxed) || Instant::now() >= ask_at {
            let pause = watcher.ask(&mut connections);
            ask_at = Instant::now() + pause;
        }
        drop(watcher);
        match connections.as_mut().and_then(|it| Some(it.announcements.as_mut()?.wait(LOOK_EVERY)))
        {
            Some(Ok(false)) => {}
            Some(Ok(true)) => ask_at = Instant::now(),
            Some(Err(_)) => (connections, ask_at) = (None, Instant::now() + LOOK_EVERY),
            None => std::thread::sleep(LOOK_EVERY),
        }
    }
}

impl Watcher {
    /// Tells each follower what the Sentinel says now. Returns when to ask again.
    fn ask(&self, connections: &mut Option<Connections>) -> Duration {
        let followers: Vec<_> = lock(&self.followers).iter().filter_map(Weak::upgrade).collect();
        let names: Vec<_> = followers.iter().map(|it| it.name.as_str()).collect();
        let answers: Vec<_> = match self.claims(connections, &names) {
            Ok(answers) => answers.into_iter().map(|it| it.map_err(words)).collect(),
            Err(error) => vec![Err(words(error)); names.len()],
        };
        let is_promoting = answers.iter().flatten().any(|claim| claim.is_promoting);
        followers.iter().zip(answers).for_each(|(follower, answer)| follower.hear(self, answer));
        match connections {
            _ if is_promoting => LOOK_EVERY,
            Some(Connections { announcements: None, .. }) => 2 * LOOK_EVERY,
            _ => ASK_EVERY,
        }
    }

    fn claims(&self, kept: &mut Option<Connections>, names: &[&str]) -> Result<Vec<Result<Claim>>> {
        let mut connections = kept.take().map_or_else(|| self.connect(), Ok)?;
        let claims = connections.questions.claims(names)?;
        *kept = Some(connections);
        Ok(claims)
    }

    fn connect(&self) -> Result<Connections> {
        let questions = Sentinel::connect_with(&self.address, &self.access)?;
        let announcements = match questions.announcements() {
            Err(Error::Denied(_) | Error::Refused(_)) => None,
            subscribed => Some(subscribed?),
        };
        Ok(Connections { questions, announcements })
    }
}

/// They follow the Sentinel's address.
fn words(error: Error) -> String {
    match error {
        Error::TimedOut => "does not answer".to_owned(),
        Error::Closed(_) => "closed the connection".to_owned(),
        error => error.to_string(),
    }
}
