//! Runs the copier against real servers, proxies and a registry.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc;
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ringway_backend::{Key, lock, quoted_key_in};
use ringway_store::__internal::{KeysCopied, LiveMove, Outcome, PieceCopied, Writes, parallel_map};

use crate::observer::TELL_EVERY;
use crate::protocol::copier::{self, Goal};
use crate::protocol::world::{Copied, World};
use crate::{
    AdminClient, Changes, Journal, Listing, Observer, Progress, Record, Registry, Report, Request,
    Result, Snapshot, Summary, routes,
};

/// A proxy answers within a second even if it cannot confirm, so this is mostly for the journal.
const REPORT_TIME: Duration = Duration::from_secs(3);

pub(crate) struct Driver<'a> {
    pub(crate) registry: &'a dyn Registry,
    pub(crate) admin: &'a AdminClient,
    pub(crate) servers: &'a mut LiveMove,
    pub(crate) observer: &'a Observer,
    pub(crate) is_interrupted: &'a AtomicBool,
    pub(crate) start: Instant,
    /// Set by cleaning.
    pub(crate) outcome: Outcome,
}

impl Driver<'_> {
    /// `seen` is what the goal was checked against. Returns `None` after an abort.
    pub(crate) fn run(&mut self, goal: &Goal, seen: Snapshot) -> Result<Option<Summary>> {
        let (observer, admin, (running, ended)) =
            (self.observer, self.admin, mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(TELL_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                    observer.tell_members(admin);
                }
            });
            let _running = running;
            match pin!(copier::run(self, goal, seen)).poll(&mut Context::from_waker(Waker::noop()))
            {
                Poll::Ready(outcome) => outcome,
                Poll::Pending => unreachable!("every step of the driver blocks until it is done"),
            }
        })
    }
}

impl World for Driver<'_> {
    fn now(&self) -> Duration {
        self.start.elapsed()
    }

    async fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }

    fn is_interrupted(&self) -> bool {
        self.is_interrupted.load(Relaxed)
    }

    fn show(&self, progress: Progress) {
        self.observer.note(progress);
    }

    async fn read(&mut self) -> Result<Snapshot> {
        self.registry
            .read()
            .inspect(|snapshot| lock(&self.observer.members).clone_from(&snapshot.members))
    }

    async fn swap(
        &mut self,
        before: &Record,
        after: &Record,
        leaver: Option<&str>,
    ) -> Result<bool> {
        self.registry.swap(before, after, leaver)
    }

    async fn ask(&mut self, members: &[(&Listing, Request)]) -> Vec<Result<Report>> {
        let admin = self.admin;
        parallel_map(members, |_, (member, request)| {
            let time = if member.is_live { REPORT_TIME } else { REPORT_TIME / 10 };
            admin.call(&member.address, Some(&member.id), routes::REPORT, request, time)
        })
    }

    async fn connect(&mut self, name: &str) -> Result {
        Ok(self.servers.connect(name)?)
    }

    async fn close(&mut self) -> bool {
        self.servers.close()
    }

    async fn follow_failover(&mut self) -> bool {
        self.servers.follow_failover()
    }

    fn disputed_primary(&self, report: &Report) -> Result<Option<String>> {
        Ok(self.servers.disputed_primary(&report.primaries)?)
    }

    fn can_kill(&self) -> bool {
        self.servers.can_kill()
    }

    async fn kill(&mut self, matches: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        Ok(self.servers.kill(matches)?)
    }

    async fn start_pass(&mut self) -> Result {
        Ok(self.servers.start_pass()?)
    }

    async fn scan(&mut self, with_copies: bool) -> Result<Option<Vec<Key>>> {
        Ok(self.servers.scan(with_copies)?)
    }

    async fn written_keys(&mut self) -> Result<Option<Vec<Key>>> {
        Ok(self.servers.written_keys()?)
    }

    async fn copy(&mut self, keys: &[Key]) -> Result<Copied> {
        Ok(in_words(self.servers.copy(keys)?))
    }

    async fn copy_scanned(&mut self, keys: &[Key]) -> Result<Copied> {
        Ok(in_words(self.servers.copy_scanned(keys)?))
    }

    fn known_big_keys(&self) -> Vec<Key> {
        self.servers.big_keys()
    }

    fn old_node_of(&self, key: &[u8]) -> Option<usize> {
        self.servers.old_node_of(key)
    }

    async fn start_big_copy(&mut self, key: &[u8]) -> Result<PieceCopied> {
        Ok(self.servers.start_big_copy(key)?)
    }

    async fn copy_piece(&mut self, key: &[u8]) -> Result<PieceCopied> {
        Ok(self.servers.copy_piece(key)?)
    }

    async fn abandon_big_copy(&mut self) -> Result {
        Ok(self.servers.abandon_big_copy()?)
    }

    async fn catch_up(&mut self, key: &[u8], changes: &Changes) -> Result<bool> {
        let Changes { may_change_pending, shortest_ttl, earliest_deadline, .. } = *changes;
        let members = changes.members.iter().cloned().collect();
        Ok(self.servers.catch_up(
            key,
            &Writes { members, may_change_pending, shortest_ttl, earliest_deadline },
        )?)
    }

    async fn has_lost_fields_to_expiry(&mut self, key: &[u8], is_behind: bool) -> Result<bool> {
        Ok(self.servers.has_lost_fields_to_expiry(key, is_behind)?)
    }

    async fn unlike_copies(&mut self) -> Result<Vec<Key>> {
        Ok(self.servers.unlike_copies()?)
    }

    async fn load(&mut self, journal: &Journal) -> Result {
        Ok(self.servers.load(
            &journal.scripts.iter().cloned().collect::<Vec<_>>(),
            journal.changed_functions,
        )?)
    }

    async fn confirm(&mut self) -> Result<(Vec<Key>, bool)> {
        Ok(self.servers.confirm()?)
    }

    async fn prepare_hold(&mut self) -> Result {
        Ok(self.servers.prepare_hold()?)
    }

    async fn lagging_replica(&mut self, is_holding: bool) -> Result<Option<String>> {
        Ok(self.servers.lagging_replica(is_holding)?)
    }

    async fn check(&mut self) -> Result {
        Ok(self.servers.seal()?)
    }

    async fn clean(&mut self, has_copied: bool) -> Result {
        Ok(self.servers.clean(has_copied)?)
    }

    async fn delete_copies(&mut self) -> Result {
        Ok(self.servers.abort()?)
    }

    async fn unreplicated_deletions(&mut self) -> Result<Option<String>> {
        Ok(self.servers.unreplicated_deletions()?)
    }

    async fn finish(&mut self, warning: Option<String>) -> Result<(u64, Vec<String>)> {
        self.outcome = self.servers.finish(warning)?;
        Ok((self.outcome.moved_keys, self.outcome.removable.clone()))
    }
}

fn in_words(KeysCopied { bytes, heaviest, big }: KeysCopied) -> Copied {
    let heaviest = heaviest
        .iter()
        .map(|key| format!("{} ({} bytes)", quoted_key_in(key.key(), key.database()), key.bytes()));
    Copied { bytes, heaviest: heaviest.collect(), big }
}
