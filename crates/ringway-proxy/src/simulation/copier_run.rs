//! One run of `ringway reshard`: the real copier, in a modelled [`World`].

use std::cell::Cell;
use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use ringway_backend::{Key, SEAL_CHANNEL};

use super::admin;
use super::big_keys::Transfer;
use super::executor::{self, MS, Process, SECOND, below, now, sleep, spawn, up_to};
use super::failover::{Fate, address_of};
use super::faults::Moment;
use super::network::{Leg, TIMEOUT};
use super::pool::Pool;
use super::registry::Change;
use super::servers::{Connection, KEYS, SERVERS, Server, fates, owner, servers_of};
use ringway_reshard::copier::{self, Copied, Goal, PieceCopied, World};
use ringway_reshard::{
    Changes, Error, Journal, Listing, Move, Phase, Progress, Record, Report, Request, Result,
    Snapshot,
};

const KEYS_A_PAGE: usize = 6;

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

fn stored(keys: Vec<usize>) -> Vec<Key> {
    keys.into_iter().map(|key| format!("k{key}").into_bytes()).collect()
}

fn numbered(key: &[u8]) -> usize {
    crate::wire::number(&key[1..]).expect("it is named by number")
}

impl World for Model {
    fn now(&self) -> Duration {
        now()
    }

    async fn sleep(&self, time: Duration) {
        executor::sleep(time).await;
    }

    fn is_interrupted(&self) -> bool {
        self.run.is_interrupted.get()
    }

    fn show(&self, progress: Progress) {
        trace!("{} shows {progress:?}", self.run.process.name);
    }

    async fn read(&mut self) -> Result<Snapshot> {
        self.pool.read(&self.run.process).await
    }

    async fn swap(
        &mut self,
        before: &Record,
        after: &Record,
        leaver: Option<&str>,
    ) -> Result<bool> {
        let moment = match after.phase {
            _ if after.term != before.term => Moment::Claim,
            Phase::Holding => Moment::Hold,
            _ if after.epoch != before.epoch => Moment::Commit,
            _ => Moment::OtherSwap,
        };
        if let Some(server) = self.laggard().filter(|_| moment == Moment::Commit) {
            self.pool.history.note_breach(format!("a failover of s{server} would lose copies"));
        }
        self.reach(moment).await;
        self.pool.swap(&self.run.process, Change::new(before, after.clone(), leaver)).await
    }

    async fn ask(&mut self, members: &[(&Listing, Request)]) -> Vec<Result<Report>> {
        self.reach(Moment::Ask).await;
        admin::ask_all(&self.pool, &self.run.process, members).await
    }

    async fn connect(&mut self, name: &str) -> Result {
        self.reach(Moment::Connect).await;
        (self.links, self.copied) = (Vec::new(), BTreeSet::new());
        for server in self.hosts() {
            let dial = Connection::dial(
                &self.pool,
                &self.run.process,
                (server, self.pool.generation(server)),
                name.to_owned(),
                Vec::new(),
            );
            let link = dial.within(TIMEOUT).await.ok_or(Error::Failed("cannot connect".into()))?;
            self.links.push((link, self.pool.servers[server].borrow().evictions));
        }
        Ok(())
    }

    async fn close(&mut self) -> bool {
        let is_safe = || self.can_kill() || self.run.process.in_flight.get() == 0;
        if !is_safe() {
            sleep(TIMEOUT).await;
        }
        is_safe()
    }

    async fn follow_failover(&mut self) -> bool {
        self.deserted(|_| true).is_some()
    }

    fn disputed_primary(&self, report: &Report) -> Result<Option<String>> {
        for (link, _) in &self.links {
            let (name, own) =
                (format!("s{}", link.server), address_of(link.server, link.generation));
            if report
                .primaries
                .iter()
                .any(|(location, address)| location.ends_with(&name) && *address != own)
            {
                return self
                    .check_not_deposed(link)
                    .map(|()| Some(format!("does not take {own} for a primary")));
            }
        }
        Ok(None)
    }

    fn can_kill(&self) -> bool {
        self.pool.setup.kind.is_redis
    }

    async fn kill(&mut self, matches: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        self.reach(Moment::Kill).await;
        for place in self.hosts().into_iter().filter(|_| self.can_kill()) {
            let mut names = self.call(place, Leg::Other, |server| server.names()).await?;
            names.retain(|name| matches(name));
            if !names.is_empty() {
                trace!("{} kills {names:?} on s{place}", self.run.process.name);
                let is_named = move |name: &str| names.iter().any(|it| it == name);
                self.call(place, Leg::Other, |server| server.kill(is_named)).await?;
            }
        }
        Ok(())
    }

    async fn start_pass(&mut self) -> Result {
        self.cursor = 0;
        for (link, _) in self.links.iter().filter(|_| self.can_kill()) {
            let listener = Rc::clone(link);
            self.call(link.server, Leg::Other, move |_| listener.feed.replace(Some(Vec::new())))
                .await?;
        }
        Ok(())
    }

    async fn scan(&mut self, with_copies: bool) -> Result<Option<Vec<Key>>> {
        if self.cursor >= KEYS {
            return Ok(None);
        }
        self.reach(Moment::Scan).await;
        let (page, mut keys) = (self.cursor..self.cursor + KEYS_A_PAGE, Vec::new());
        for server in self.hosts() {
            let moves =
                |key| self.leaves(server, key) || (with_copies && self.arrives(server, key));
            keys.extend(self.keys_on(server, |key| page.contains(&key) && moves(key)).await?);
        }
        self.cursor = page.end;
        self.has_just_scanned = true;
        Ok(Some(stored(keys)))
    }

    async fn written_keys(&mut self) -> Result<Option<Vec<Key>>> {
        self.reach(Moment::Listen).await;
        let mut keys = Vec::new();
        for (link, _) in self.links.iter().filter(|_| self.can_kill()) {
            let listener = Rc::clone(link);
            let take = move |_: &mut Server| listener.feed.replace(Some(Vec::new()));
            let mut reported = self.call(link.server, Leg::Other, take).await?.unwrap_or_default();
            reported.extend(self.pool.setup.is_feed_noisy.then(|| below(KEYS)));
            keys.extend(reported.into_iter().filter(|&key| self.leaves(link.server, key)));
        }
        Ok((!self.run.has_lost_feed.take()).then(|| stored(keys)))
    }

    async fn copy(&mut self, keys: &[Key]) -> Result<Copied> {
        self.reach(Moment::Copy).await;
        let is_big = |&key: &usize| self.pool.setup.is_big(key);
        let (mut big, keys): (Vec<_>, Vec<_>) =
            keys.iter().map(|it| numbered(it)).partition(is_big);
        big.retain(|&key| self.leaves(self.owners(key).0, key));
        // Later copies are few, and the real engine looks for each as it makes it.
        let is_first_copy = std::mem::take(&mut self.has_just_scanned);
        let lost = (is_first_copy && self.pool.setup.loses_copies).then(|| below(KEYS));
        for source in self.hosts() {
            let keys: Vec<_> =
                keys.iter().copied().filter(|&key| self.leaves(source, key)).collect();
            if keys.is_empty() {
                continue;
            }
            let values = self.call(source, Leg::Other, |server| server.values).await?;
            self.copied.extend(&keys);
            for destination in self.hosts() {
                let bound = keys.iter().filter(|&&key| self.arrives(destination, key));
                let copies = bound.map(|&key| (key, values[key].filter(|_| Some(key) != lost)));
                self.write(destination, copies.collect()).await?;
            }
        }
        Ok(Copied { big: stored(big), ..Copied::default() })
    }

    /// The scan or a journal has to find the others.
    fn known_big_keys(&self) -> Vec<Key> {
        let is_known =
            |&key: &usize| self.pool.setup.is_big(key) && self.leaves(self.owners(key).0, key);
        stored((0..2).filter(is_known).collect())
    }

    fn old_node_of(&self, key: &[u8]) -> Option<usize> {
        servers_of(&self.old).position(|server| server == self.owners(numbered(key)).0)
    }

    async fn start_big_copy(&mut self, key: &[u8]) -> Result<PieceCopied> {
        self.start_transfer(numbered(key)).await
    }

    async fn copy_piece(&mut self, key: &[u8]) -> Result<PieceCopied> {
        self.advance_transfer(numbered(key)).await
    }

    async fn abandon_big_copy(&mut self) -> Result {
        self.transfer = None;
        Ok(())
    }

    async fn catch_up(&mut self, key: &[u8], changes: &Changes) -> Result<bool> {
        self.copy_fields(numbered(key), changes).await
    }

    async fn has_lost_fields_to_expiry(&mut self, _: &[u8], _: bool) -> Result<bool> {
        Ok(false)
    }

    async fn unlike_copies(&mut self) -> Result<Vec<Key>> {
        self.unlike_keys().await.map(stored)
    }

    async fn load(&mut self, _: &Journal) -> Result {
        Ok(())
    }

    async fn confirm(&mut self) -> Result<(Vec<Key>, bool)> {
        let mut lacking = Vec::new();
        for &key in &self.copied {
            let ((old, new), has) =
                (self.owners(key), move |it: &mut Server| it.values[key].is_some());
            if !self.call(new, Leg::Other, has).await? && self.call(old, Leg::Other, has).await? {
                lacking.push(key);
            }
        }
        Ok((stored(lacking), false))
    }

    async fn prepare_hold(&mut self) -> Result {
        Ok(())
    }

    async fn lagging_replica(&mut self, _: bool) -> Result<Option<String>> {
        // A source that is cut off goes on listing the replica that has left it.
        self.lagging(|server| servers_of(&self.new).any(|it| it == server)).await
    }

    async fn check(&mut self) -> Result {
        self.check_servers(true).await
    }

    async fn clean(&mut self, has_copied: bool) -> Result {
        self.reach(Moment::Clean).await;
        self.check_servers(false).await?;
        for server in self.hosts() {
            let is_misplaced = |key| self.owners(key).1 != server;
            let keys = match has_copied {
                true => self.copied.iter().copied().filter(|&it| self.leaves(server, it)).collect(),
                false => self.keys_on(server, is_misplaced).await?,
            };
            self.delete(server, keys).await?;
            // Nobody writes past the proxies after a commit, so the protocol let this one through.
            for key in self.keys_on(server, is_misplaced).await? {
                if self.deserted(|it| it == server).is_none() {
                    self.pool.history.note_breach(format!("cleaning leaves k{key} on s{server}"));
                }
            }
        }
        Ok(())
    }

    async fn delete_copies(&mut self) -> Result {
        self.reach(Moment::Clean).await;
        for server in self.hosts() {
            let copies = self.keys_on(server, |key| self.arrives(server, key)).await?;
            self.delete(server, copies).await?;
        }
        Ok(())
    }

    async fn unreplicated_deletions(&mut self) -> Result<Option<String>> {
        if !self.pool.setup.kind.has_sentinels {
            return Ok(None);
        }
        // An earlier run's too.
        for server in self.hosts() {
            let of_copiers = self.pool.servers[server].borrow().copiers_replicated_at();
            self.replicated_at[server].update(|own| own.max(of_copiers));
        }
        self.lagging(|_| true).await
    }

    async fn finish(&mut self, _: Option<String>) -> Result<(u64, Vec<String>)> {
        if self.pool.setup.kind.has_sentinels {
            self.reach(Moment::Finish).await;
        }
        Ok((0, Vec::new()))
    }
}
