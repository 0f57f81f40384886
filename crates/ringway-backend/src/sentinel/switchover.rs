//! A planned failover that loses no write.
//!
//! After a bare `SENTINEL FAILOVER` the old primary goes on accepting writes for ten seconds. Here it is
//! paused first, and is a replica before the pause is lifted. The pause runs out by itself, so no
//! failure leaves the node without writes.

use std::sync::Arc;
use std::thread::sleep;
use std::time::{Duration, Instant};

use super::{Follower, SENTINEL_TIME, Standing};
use crate::redis::{Replicas, Sentinel};
use crate::{Access, Error, Primary, Result};

const CLIENT_NAME: &str = "ringway-switchover";
/// For the proxies to hear the announcement, and to have their last requests answered.
const NOTICE_TIME: Duration = Duration::from_millis(30);
/// A promotion takes a little over a second, and a proxy's requests wait for two.
const CATCH_UP_TIME: Duration = Duration::from_millis(600);
const PAUSE: Duration = Duration::from_secs(5);
/// How long after calling a primary down the Sentinels may still be promoting its replica.
const ELECTION_TIME: Duration = Duration::from_secs(7);
const LOOK_EVERY: Duration = Duration::from_millis(2);
const RETRY_PAUSE: Duration = Duration::from_millis(50);

/// One that has passed its checks, and has changed nothing yet.
pub struct Switchover {
    pub primary: String,
    /// Any of these may be promoted.
    pub replicas: Vec<String>,
    /// The one that will lead the failover.
    pub sentinel: String,
    pub warnings: Vec<String>,
    name: String,
    access: Access,
    follower: Arc<Follower>,
}

pub struct Switched {
    pub primary: String,
    pub pause: Duration,
    pub warnings: Vec<String>,
}

/// The connections to a node that is ready.
struct Ready {
    standing: Standing,
    primary: (String, Primary),
    replicas: Vec<(String, Primary)>,
    leader: (String, Sentinel),
}

impl Switchover {
    /// `name` is the Sentinels' for the node. It waits for the node to be ready, up to the time-out.
    pub fn plan(name: &str, access: &Access) -> Result<Self> {
        let (follower, name, access) =
            (Follower::new(name, access), name.to_owned(), access.clone());
        let Ready { standing, primary, replicas, leader } =
            Ready::within_timeout(&follower, &access).map_err(unchanged)?;
        primary
            .1
            .check_rights()
            .map_err(|error| unchanged(at("the primary", &primary.0, error)))?;
        let mut warnings = standing.troubles;
        if standing.down_after < Duration::from_secs(2) {
            warnings.push("a paused primary looks down to the Sentinels, and with down-after-milliseconds under 2000 they may begin a failover of their own; raise it".to_owned());
        }
        let replicas = replicas.into_iter().map(|it| it.0).collect();
        Ok(Self {
            primary: primary.0,
            replicas,
            sentinel: leader.0,
            warnings,
            name,
            access,
            follower,
        })
    }

    /// `note` is told of each step.
    pub fn run(self, note: &dyn Fn(String)) -> Result<Switched> {
        // The question may have been open for long.
        let mut ready = Ready::within_timeout(&self.follower, &self.access).map_err(unchanged)?;
        if ready.primary.0 != self.primary {
            return Err(unchanged(Error::Refused(format!(
                "it has failed over to {} meanwhile",
                ready.primary.0
            ))));
        }
        let (start, pause) = (Instant::now(), pause_for(ready.standing.down_after));
        // Without the right to publish, the proxies resend what the pause has held.
        if ready.primary.1.announce_switchover().is_ok_and(|proxies| proxies > 0) {
            sleep(NOTICE_TIME + 2 * start.elapsed());
        }
        let mut paused_until = Instant::now() + pause;
        let paused = ready
            .primary
            .1
            .pause_writes(pause)
            .map_err(|error| at("the primary", &self.primary, error));
        paused.and_then(|()| ready.catch_up(CATCH_UP_TIME)).map_err(|error| self.resume(error))?;
        // A process that was stopped meanwhile must not count on its pause.
        if paused_until < Instant::now() + PAUSE / 2 {
            return Err(
                self.resume(Error::Refused("this command was held up for too long".to_owned()))
            );
        }
        match ready.leader.1.fail_over(&self.name) {
            Err(error @ (Error::Refused(_) | Error::Denied(_))) => {
                return Err(self.resume(at("the Sentinel", &ready.leader.0, error)));
            }
            // Without an answer, it may have begun all the same.
            _ => note("writes are paused, and the replicas have them all".to_owned()),
        }
        let successor = self.await_promotion(&mut ready, &mut paused_until)?;
        if ready.replicas.iter().all(|replica| replica.0 != successor) {
            return Err(Error::Refused(format!(
                "the Sentinel has promoted {successor}, which this command did not wait for, so \
                 it may lack writes. {} has every write until the Sentinels demote it, in about \
                 ten seconds; to keep them, run SHUTDOWN SAVE there now",
                self.primary
            )));
        }
        self.step_down(ready.primary.1, &successor).map_err(|error| {
            Error::Refused(format!(
                "{successor} is promoted, but {}. The proxies write to the new primary. Stop any other client of the old one, whose writes would be lost until the Sentinels demote it",
                at("the old primary", &self.primary, error)
            ))
        })?;
        let pause = start.elapsed();
        note(format!("{successor} is the primary, and takes writes"));
        Ok(Switched {
            warnings: self.await_calm(&successor, ready.leader.1),
            primary: successor,
            pause,
        })
    }

    /// For as long as the leader is at work, the pause is kept from running out.
    fn await_promotion(&self, ready: &mut Ready, paused_until: &mut Instant) -> Result<String> {
        let (leader, sentinel) = &mut ready.leader;
        loop {
            let is_at_work = sentinel.is_failing_over(&self.name);
            let said = sentinel.claim(&self.name).map(|claim| claim.address);
            let heard = self.follower.standing().and_then(|it| it.primary.ok());
            if let Some(successor) = said.iter().chain(&heard).find(|it| **it != self.primary) {
                return Ok(successor.clone());
            }
            match (is_at_work, said) {
                (Ok(false), Ok(_)) => {
                    let words =
                        format!("the Sentinel at {leader} gave the failover up; see its log");
                    return Err(self.resume(Error::Refused(words)));
                }
                (Ok(true), _) if *paused_until < Instant::now() + PAUSE / 2 => {
                    *paused_until = Instant::now() + PAUSE;
                    ready.primary.1.pause_writes(PAUSE).ok();
                }
                (Err(error), _) if *paused_until < Instant::now() => {
                    return Err(Error::Refused(format!(
                        "{}, and no other Sentinel names a new primary. The pause has run out, so \
                         {} takes writes again",
                        at("the Sentinel", leader, error),
                        self.primary
                    )));
                }
                (Err(_), _) => {
                    sleep(RETRY_PAUSE);
                    Sentinel::connect(leader, &self.access.sentinels).map(|it| *sentinel = it).ok();
                }
                _ => sleep(LOOK_EVERY),
            }
        }
    }

    /// In this order. A write that the pause has held then gets `READONLY`, and is not lost.
    fn step_down(&self, mut old: Primary, successor: &str) -> Result {
        let step_down =
            |old: &mut Primary| old.become_replica_of(successor).and_then(|()| old.unpause());
        step_down(&mut old).or_else(|_| step_down(&mut self.connect_to_old()?))
    }

    /// For a failure before any promotion.
    fn resume(&self, error: Error) -> Error {
        let outcome = match self.connect_to_old().and_then(|mut old| old.unpause()) {
            Ok(()) => "takes writes again",
            Err(_) => "takes writes again when its pause runs out",
        };
        Error::Refused(format!("{error}. Nothing was switched, and {} {outcome}", self.primary))
    }

    /// Waits until the old primary can be stopped, or be switched back to. Returns what is still amiss.
    fn await_calm(&self, successor: &str, mut leader: Sentinel) -> Vec<String> {
        let give_up = Instant::now() + self.access.timeout;
        let mut old = self.connect_to_old().ok();
        old.iter_mut().for_each(|old| drop(old.save_settings()));
        loop {
            let role = old.as_mut().and_then(|old| old.role().ok());
            let is_linked =
                role.is_some_and(|role| role.primary == Some((successor.to_owned(), true)));
            let subscribers = old.as_mut().and_then(|old| old.subscribers().ok()).unwrap_or(0);
            let is_known = self
                .follower
                .standing()
                .is_some_and(|it| it.primary.as_deref() == Ok(successor) && it.stale == 0);
            let amiss = [
                (
                    !is_linked,
                    format!(
                        "{} has not linked to its new primary yet; check its masterauth, and its log",
                        self.primary
                    ),
                ),
                (
                    subscribers > 0,
                    format!(
                        "{subscribers} subscribers of a proxy still listen on {}",
                        self.primary
                    ),
                ),
                (!is_known, "a Sentinel still names the old primary".to_owned()),
                (
                    leader.is_failing_over(&self.name).unwrap_or(false),
                    "the Sentinel is still pointing the other replicas at the new primary"
                        .to_owned(),
                ),
            ];
            let amiss: Vec<_> =
                amiss.into_iter().filter_map(|(is_so, words)| is_so.then_some(words)).collect();
            if amiss.is_empty() || Instant::now() > give_up {
                return amiss;
            }
            sleep(RETRY_PAUSE);
        }
    }

    fn connect_to_old(&self) -> Result<Primary> {
        Primary::connect(&self.primary, &self.access, CLIENT_NAME)
    }
}

impl Ready {
    fn within_timeout(follower: &Arc<Follower>, access: &Access) -> Result<Self> {
        let give_up = Instant::now() + access.timeout;
        loop {
            let standing = follower.settled(access.timeout)?;
            let primary = standing.primary.clone().map_err(Error::Refused)?;
            match Self::check(standing, primary, &follower.name, access) {
                Err(_) if Instant::now() < give_up => sleep(2 * RETRY_PAUSE),
                ready => return ready,
            }
        }
    }

    fn check(mut standing: Standing, primary: String, name: &str, access: &Access) -> Result<Self> {
        let mut leader = None;
        for address in &access.sentinels.addresses {
            let Ok(mut sentinel) = Sentinel::connect(address, &access.sentinels) else { continue };
            let Ok((claim, is_at_work)) =
                sentinel.claim(name).and_then(|it| Ok((it, sentinel.is_failing_over(name)?)))
            else {
                continue;
            };
            if is_at_work {
                return Err(Error::Refused(format!(
                    "the Sentinel at {address} is in the middle of a failover"
                )));
            } else if leader.is_none() && claim.address == primary && claim.epoch == standing.epoch
            {
                leader = Some((address.clone(), sentinel));
            }
        }
        let mut leader = leader.ok_or_else(|| {
            Error::Refused(format!("no Sentinel that answers names {primary} as the primary"))
        })?;
        let Replicas { candidates, down, can_promote, has_unlisted } =
            leader.1.replicas(name).map_err(|error| at("the Sentinel", &leader.0, error))?;
        if has_unlisted {
            return Err(Error::Refused(
                "the Sentinels know a replica that they do not list, so it cannot be waited for; set its replica-announced to yes".to_owned(),
            ));
        } else if !can_promote {
            return Err(Error::Refused(
                "the Sentinels know no replica to promote; add one that is up, with a replica-priority above 0".to_owned(),
            ));
        }
        let is_down = |address| {
            format!(
                "the replica at {address} is down; keep it down until the switchover is over, or \
                 it might be promoted without the last writes"
            )
        };
        standing.troubles.extend(down.into_iter().map(is_down));
        // Writes will be paused while these are waited for.
        let hurried = Access { timeout: access.timeout.min(SENTINEL_TIME), ..access.clone() };
        let connect =
            |role, address: String| match Primary::connect(&address, &hurried, CLIENT_NAME) {
                Ok(connection) => Ok((address, connection)),
                Err(error) => Err(at(role, &address, error)),
            };
        let replicas = candidates
            .into_iter()
            .map(|address| connect("the replica", address))
            .collect::<Result<_>>()?;
        let mut ready =
            Self { standing, primary: connect("the primary", primary)?, replicas, leader };
        ready.catch_up(CATCH_UP_TIME / 2).map(|()| ready)
    }

    /// Waits for every replica that could be promoted to have all that the primary has now. Each is asked
    /// itself, since one that shows as online may be getting nothing.
    fn catch_up(&mut self, time: Duration) -> Result {
        let (give_up, (address, primary)) = (Instant::now() + time, &mut self.primary);
        let goal = primary.role().map_err(|error| at("the primary", address, error))?;
        if goal.is_replica {
            return Err(Error::Refused(format!(
                "the Sentinels name {address}, which is a replica"
            )));
        }
        for (address, replica) in &mut self.replicas {
            loop {
                let role = replica.role().map_err(|error| at("the replica", address, error))?;
                let follows = role.primary.is_some_and(|it| it.1)
                    && role.replication_id == goal.replication_id;
                let words = match goal.offset.saturating_sub(role.offset) {
                    _ if !follows => {
                        "is not linked to the primary; fix it, or set its replica-priority to 0"
                            .to_owned()
                    }
                    0 => break,
                    bytes => {
                        format!("is {bytes} bytes behind; try again when there are fewer writes")
                    }
                };
                if Instant::now() > give_up {
                    return Err(Error::Refused(format!("the replica at {address} {words}")));
                }
                sleep(LOOK_EVERY / 2);
            }
        }
        Ok(())
    }
}

/// A paused primary looks down to the Sentinels. Should this process die, the pause must end either well
/// before they act on that, or well after: what it accepted while they promoted its replica would be lost.
fn pause_for(down_after: Duration) -> Duration {
    if down_after > PAUSE + SENTINEL_TIME { PAUSE } else { down_after + ELECTION_TIME }
}

fn at(role: &str, address: &str, error: Error) -> Error {
    Error::Refused(format!("{role} at {address} {error}"))
}

fn unchanged(error: Error) -> Error {
    Error::Refused(format!("{error}. Nothing was changed"))
}
