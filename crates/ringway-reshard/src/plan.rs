//! The way into a move: plan, and then run what was checked.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;
use std::time::Instant;

use ringway::Topology;
use ringway_store::__internal::{LiveMove, Outcome, parallel_map};
use ringway_store::Migration;

use crate::driver::Driver;
use crate::intent::{asked_for, destination};
use crate::protocol::copier::{Goal, MAX_FAILOVERS, check_predecessor};
use crate::{
    AdminClient, Error, Fate, Intent, Move, Observer, Phase, Record, Registry, Result, Snapshot,
    parting, routes,
};

/// The ways to a running pool, and to whoever watches its move.
pub struct Reshard<'a> {
    pub registry: &'a dyn Registry,
    pub admin: &'a AdminClient,
    pub observer: Arc<Observer>,
    pub is_interrupted: Arc<AtomicBool>,
}

/// A run that has passed its checks, and has changed nothing yet.
pub struct Checked<'a> {
    pub task: Task,
    pub resumes: bool,
    /// The topology whose owners are the truth now.
    pub serving: Topology,
    reshard: Reshard<'a>,
    seen: Snapshot,
    goal: Goal,
    servers: LiveMove,
    changes_hash_tag: bool,
    proxy_warnings: Vec<String>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Task {
    /// Copy, commit and clean.
    Move,
    /// Finish a move that is committed.
    Clean,
    Abort,
}

pub enum Finished {
    Moved {
        outcome: Outcome,
        pause_ms: f64,
        /// The longest that any client waited for a reply, unless no proxy says.
        worst_wait_ms: Option<f64>,
    },
    Aborted,
}

/// Why a run ended early.
pub struct Stopped {
    pub error: Error,
    /// What the record says now, if it can be read.
    pub phase: Option<Phase>,
}

impl<'a> Reshard<'a> {
    /// Returns `None` if there is nothing to do.
    pub fn plan(self, intent: &Intent) -> Result<Option<Checked<'a>>> {
        let seen = self.registry.read()?;
        let (record, old) = (&seen.record, Record::parse(&seen.record.layout.topology)?);
        let Some(new) = destination(record, &old, intent)? else { return Ok(None) };
        let mut moving = asked_for(record, [&old, &new], intent)?;
        let mut servers = self.reach_servers([&old, &new], &moving, intent)?;
        check_predecessor(record, servers.can_kill() || intent.forgets_copier)?;
        let fate = |successor: Option<Option<_>>| {
            successor.map_or(Fate::Abandoned, |it| it.map_or(Fate::Leaves, Fate::Becomes))
        };
        moving.fates = servers.successors().into_iter().map(fate).collect();

        let (resumes, task) = match record.phase {
            Phase::Cleaning => (true, Task::Clean),
            phase => (phase != Phase::Idle, if intent.aborts { Task::Abort } else { Task::Move }),
        };
        let mut proxy_warnings = Vec::new();
        if task == Task::Move {
            proxy_warnings = self.check_proxies(&seen, &moving, intent)?;
            let mut failovers = 0..MAX_FAILOVERS;
            while let Err(error) = servers.check(resumes) {
                if failovers.next().is_none() || !servers.follow_failover() {
                    return Err(error.into());
                }
            }
        }
        Ok(Some(Checked {
            task,
            resumes,
            changes_hash_tag: task == Task::Move
                && old.option("hash_tag") != new.option("hash_tag"),
            serving: if task == Task::Clean { new } else { old },
            goal: goal(moving, servers.plan(), intent),
            proxy_warnings,
            reshard: self,
            seen,
            servers,
        }))
    }

    fn reach_servers(
        &self,
        [old, new]: [&Topology; 2],
        moving: &Move,
        intent: &Intent,
    ) -> Result<LiveMove> {
        let [counting, waiting] = [(); 2].map(|()| Arc::clone(&self.observer));
        let options =
            intent.options.clone().timeout(intent.timeout).already_there(moving.already_there);
        let options = options
            .progress(move |step, keys, all| counting.count(step, keys, all))
            .waiting(move |whom| waiting.wait_for(whom));
        let options = moving.abandoned.iter().fold(options, |options, name| options.abandon(name));
        Ok(LiveMove::new(old, new, &options, Arc::clone(&self.is_interrupted))?)
    }

    /// Returns their warnings. One that does not answer is left for the move to wait for, or to fence.
    fn check_proxies(
        &self,
        snapshot: &Snapshot,
        moving: &Move,
        intent: &Intent,
    ) -> Result<Vec<String>> {
        let live: Vec<_> = snapshot.members.iter().filter(|member| member.is_live).collect();
        let (admin, time) = (self.admin, intent.timeout.min(routes::REACH_TIME));
        let checked = parallel_map(&live, |_, member| {
            let (address, id) = (&member.address, &member.id);
            match admin.call(address, Some(id), routes::REACH, &moving.topology, time) {
                Ok(()) | Err(Error::Unreachable(_)) => Ok(()),
                Err(cause) => Err(Error::Failed(format!("proxy {id} at {address} {cause}"))),
            }
        });
        checked.into_iter().collect::<Result>()?;
        parting::check(&live, &moving.topology, intent.allows_parting, (admin, time))
    }
}

impl Checked<'_> {
    /// What would be copied, unless the run only cleans or aborts.
    pub fn plan(&self) -> Option<&Migration> {
        self.servers.plan()
    }

    /// By this run, or by an earlier one of the same move.
    pub fn abandoned(&self) -> &[String] {
        &self.goal.moving.abandoned
    }

    /// What the check found amiss and, after a run, what that did.
    pub fn warnings(&self) -> Vec<String> {
        let parted = self.changes_hash_tag.then(|| {
            "the hash_tag changes, so keys that share a node may be separated, and commands over \
             several of them then fail"
                .to_owned()
        });
        parted
            .into_iter()
            .chain(self.proxy_warnings.clone())
            .chain(self.servers.warnings())
            .collect()
    }

    pub fn run(&mut self) -> Result<Finished, Stopped> {
        let Reshard { registry, admin, observer, is_interrupted } = &self.reshard;
        if let Some(refusal) = self.plan().and_then(Migration::refusal) {
            return Err(Stopped { error: refusal.into(), phase: Some(self.seen.record.phase) });
        }
        let mut driver = Driver {
            registry: *registry,
            admin,
            servers: &mut self.servers,
            observer,
            is_interrupted,
            start: Instant::now(),
            outcome: Outcome::default(),
        };
        match driver.run(&self.goal, self.seen.clone()) {
            Ok(Some(summary)) => Ok(Finished::Moved {
                outcome: driver.outcome,
                pause_ms: summary.pause_ms,
                worst_wait_ms: observer.worst_wait_ms(admin),
            }),
            Ok(None) => Ok(Finished::Aborted),
            Err(error) => {
                Err(Stopped { error, phase: registry.read().ok().map(|it| it.record.phase) })
            }
        }
    }
}

fn goal(moving: Move, plan: Option<&Migration>, intent: &Intent) -> Goal {
    let (process, host) = (std::process::id(), gethostname::gethostname());
    Goal {
        copier: format!(
            "{} (process {process} on {})",
            &ringway_backend::nonce()[..12],
            host.display()
        ),
        moving,
        aborts: intent.aborts,
        expected_keys: plan.map_or(0, Migration::moving_keys),
        expected_bytes: plan.map_or(0, Migration::moving_bytes),
        rate: intent.rate,
        byte_rate: intent.byte_rate,
        max_pause: intent.max_pause,
        patience: intent.timeout,
        awaits_registry: intent.awaits_registry,
        forgets_copier: intent.forgets_copier,
        allows_parting: intent.allows_parting,
    }
}
