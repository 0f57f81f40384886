//! One run of `ringway reshard`: the real copier, in a modelled world.

mod world;

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use ringway_backend::SEAL_CHANNEL;
use ringway_reshard::copier::{self, Goal};
use ringway_reshard::{Error, Move, Result};

use super::big_keys::Transfer;
use super::executor::{MS, Process, SECOND, now, sleep, spawn, up_to};
use super::failover::Fate;
use super::faults::Moment;
use super::network::{Leg, TIMEOUT};
use super::pool::Pool;
use super::servers::{Connection, KEYS, SERVERS, Server, fates, owner, servers_of};

pub(super) struct Run {
    pub(super) process: Rc<Process>,
    pub(super) is_interrupted: Cell<bool>,
    pub(super) has_lost_feed: Cell<bool>,
    pub(super) has_failed: Cell<bool>,
}

pub(super) struct Model {
    pub(super) pool: Rc<Pool>,
    run: Rc<Run>,
    old: String,
    new: String,
    /// Each with its server's evictions on connecting.
    links: Vec<(Rc<Connection>, u64)>,
    cursor: usize,
    has_just_scanned: bool,
    pub(super) copied: BTreeSet<usize>,
    pub(super) transfer: Option<Transfer>,
    /// When each server's replica will have all that this run has written.
    replicated_at: [Cell<Duration>; SERVERS],
}

impl Run {
    /// Resumes or aborts the move that is under way, or else starts the one to the pool's target.
    pub(super) fn start(pool: &Rc<Pool>, aborts: bool) -> Rc<Self> {
        let run = Rc::new(Self {
            process: pool.new_process("copier"),
            is_interrupted: false.into(),
            has_lost_feed: false.into(),
            has_failed: false.into(),
        });
        pool.runs.borrow_mut().push(Rc::clone(&run));
        let (pool, own) = (Rc::clone(pool), Rc::clone(&run));
        spawn(Some(&run.process), async move {
            let outcome = own.carry_out(pool, aborts).await;
            trace!("{} ends: {outcome:?}", own.process.name);
            own.has_failed.set(outcome.is_err());
            own.process.is_gone.set(true);
        });
        run
    }

    async fn carry_out(self: &Rc<Self>, pool: Rc<Pool>, aborts: bool) -> Result {
        let seen = pool.read(&self.process).await?;
        let (record, old) = (&seen.record, seen.record.layout.topology.clone());
        let new = match &record.layout.moving {
            Some(moving) => moving.topology.clone(),
            None if aborts || *pool.target.borrow() == old => return Ok(()),
            None => pool.target.borrow().clone(),
        };
        trace!("{} starts on {old} to {new}, aborting: {aborts}", self.process.name);
        let is_forgotten = |run: &Rc<Self>| {
            record.copier.as_ref() == Some(&run.process.name) && run.process.is_harmless()
        };
        let (topology, fates, abandoned) = (new.clone(), fates(&old, &new), Vec::new());
        let goal = Goal {
            copier: self.process.name.clone(),
            moving: Move { topology, fates, abandoned, already_there: None },
            aborts,
            expected_keys: KEYS as u64,
            expected_bytes: 0,
            rate: pool.setup.rate,
            byte_rate: None,
            max_pause: pool.setup.max_pause,
            patience: 2 * SECOND,
            allows_parting: true,
            awaits_registry: !pool.setup.kind.is_lone,
            forgets_copier: pool.runs.borrow().iter().any(is_forgotten),
        };
        let (run, links, copied) = (Rc::clone(self), Vec::new(), BTreeSet::new());
        let mut model = Model {
            pool,
            run,
            old,
            new,
            links,
            cursor: 0,
            has_just_scanned: false,
            copied,
            transfer: None,
            replicated_at: <_>::default(),
        };
        copier::run(&mut model, &goal, seen).await.map(drop)
    }
}

impl Model {
    /// Faults and clients are aimed at what the copier is about to do.
    pub(super) async fn reach(&self, moment: Moment) {
        self.pool.strike(moment, &self.run);
        self.pool.network.note_step();
        self.pool.send_requests();
        sleep(Duration::ZERO).await;
    }

    fn hosts(&self) -> Vec<usize> {
        let used = || servers_of(&self.old).chain(servers_of(&self.new));
        (0..SERVERS).filter(|&server| used().any(|it| it == server)).collect()
    }

    pub(super) fn owners(&self, key: usize) -> (usize, usize) {
        (owner(&self.old, key), owner(&self.new, key))
    }

    fn leaves(&self, server: usize, key: usize) -> bool {
        matches!(self.owners(key), (old, new) if old == server && new != old)
    }

    fn arrives(&self, server: usize, key: usize) -> bool {
        matches!(self.owners(key), (old, new) if new == server && new != old)
    }

    pub(super) async fn call<T: 'static>(
        &self,
        server: usize,
        leg: Leg,
        request: impl FnOnce(&mut Server) -> T + 'static,
    ) -> Result<T> {
        let (link, _) = self.links.iter().find(|it| it.0.server == server).expect("it is a host");
        let reply = link.send(&self.pool, leg, request).within(TIMEOUT).await;
        self.check_not_deposed(link)?;
        let is_demoted = self.pool.deposed_of(link).is_some_and(|it| it.fate == Fate::Demoted);
        let reply = reply.filter(|_| leg != Leg::Copy || !is_demoted);
        reply.flatten().ok_or_else(|| Error::Failed(format!("s{server} timed out or hung up")))
    }

    fn check_not_deposed(&self, link: &Connection) -> Result {
        match self.pool.deposed_of(link) {
            Some(it) if now() >= it.known_to_copiers_at => {
                Err(Error::Failed(format!("s{} has failed over", link.server)))
            }
            _ => Ok(()),
        }
    }

    async fn keys_on(
        &self,
        server: usize,
        is_wanted: impl Fn(usize) -> bool,
    ) -> Result<Vec<usize>> {
        let values = self.call(server, Leg::Other, |server| server.values).await?;
        Ok((0..KEYS).filter(|&key| values[key].is_some() && is_wanted(key)).collect())
    }

    pub(super) async fn write(&self, place: usize, items: Vec<(usize, Option<usize>)>) -> Result {
        let (process, count) = (Rc::clone(&self.run.process), items.len());
        let (has_sentinels, lag) =
            (self.pool.setup.kind.has_sentinels, self.pool.setup.replica_lag);
        let write = move |server: &mut Server| {
            trace!("s{place} serves {}: writes {items:?}", process.name);
            for (key, value) in items {
                if value.or(server.values[key]).is_some() {
                    server.note_change(key, "the copier's write");
                }
                if has_sentinels {
                    server.replicate(key, lag, true);
                }
                server.write(key, value, true);
            }
        };
        if count > 0 {
            self.call(place, Leg::Copy, write).await?;
            let of_server = self.pool.servers[place].borrow().replicated_at();
            self.replicated_at[place].set(if has_sentinels {
                of_server
            } else {
                now() + up_to(lag)
            });
        }
        Ok(())
    }

    async fn delete(&self, server: usize, keys: Vec<usize>) -> Result {
        self.write(server, keys.into_iter().map(|key| (key, None)).collect()).await
    }

    /// A server whose replica lacks one of this run's writes.
    fn laggard(&self) -> Option<usize> {
        (0..SERVERS).find(|&server| self.replicated_at[server].get() > now())
    }

    /// One of the servers that `has_keys`, whose replica has left it to be promoted.
    fn deserted(&self, has_keys: impl Fn(usize) -> bool) -> Option<usize> {
        let deposed = self.links.iter().filter(|(link, _)| self.pool.deposed_of(link).is_some());
        deposed.map(|(link, _)| link.server).find(|&server| has_keys(server))
    }

    /// Waits a moment, as `WAIT` does.
    async fn lagging(&self, is_awaited: impl Fn(usize) -> bool) -> Result<Option<String>> {
        self.links.iter().try_for_each(|(link, _)| self.check_not_deposed(link))?;
        let laggard = self.laggard().or(self.deserted(is_awaited));
        if laggard.is_some() {
            sleep(5 * MS).await;
        }
        Ok(laggard.map(|server| format!("the replica of s{server} lags")))
    }

    async fn check_servers(&self, seals: bool) -> Result {
        let check = move |server: &mut Server| {
            if seals {
                server.publish(SEAL_CHANNEL, "", false);
            }
            server.evictions
        };
        for (link, evictions) in &self.links {
            if self.call(link.server, Leg::Other, check).await? != *evictions {
                return Err(Error::Failed(format!("s{} has evicted keys", link.server)));
            }
        }
        Ok(())
    }
}
