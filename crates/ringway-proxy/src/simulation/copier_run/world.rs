//! Each step that the copier asks of its [`World`], carried out on the modelled servers.

use std::collections::BTreeSet;
use std::rc::Rc;
use std::time::Duration;

use ringway_backend::Key;
use ringway_reshard::copier::{Copied, PieceCopied, World};
use ringway_reshard::{
    Changes, Error, Journal, Listing, Phase, Progress, Record, Report, Request, Result, Snapshot,
};

use super::Model;
use crate::simulation::admin;
use crate::simulation::executor::{self, below, now, sleep};
use crate::simulation::failover::address_of;
use crate::simulation::faults::Moment;
use crate::simulation::network::{Leg, TIMEOUT};
use crate::simulation::registry::Change;
use crate::simulation::servers::{Connection, KEYS, Server, servers_of};

const KEYS_A_PAGE: usize = 6;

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
