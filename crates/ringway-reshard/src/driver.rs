//! Runs the copier against real servers, proxies and a registry.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, Mutex, mpsc};
use std::task::{Context, Poll, Waker};
use std::time::{Duration, Instant};

use ringway_backend::{Key, lock, quoted_key};
use ringway_store::__internal::{LiveMove, parallel_map};

use crate::protocol::copier;
use crate::protocol::world::World;
use crate::{
    AdminClient, Goal, Journal, Listing, Progress, Record, Registry, Report, Request, Result, Roll,
    Step, Summary, routes,
};

/// A proxy answers within a second even if it cannot confirm, so this is mostly for the journal.
const REPORT_TIME: Duration = Duration::from_secs(3);
const TELL_EVERY: Duration = Duration::from_millis(250);

/// How far the move is, for the terminal and for the proxies.
pub struct Observer {
    show: Box<dyn Fn(&Progress) + Send + Sync>,
    /// With the time when its step began.
    latest: Mutex<(Progress, Instant)>,
    members: Mutex<Vec<Listing>>,
}

pub struct Driver<'a> {
    pub registry: &'a dyn Registry,
    pub admin: &'a AdminClient,
    pub servers: &'a mut LiveMove,
    pub observer: &'a Observer,
    pub is_interrupted: &'a AtomicBool,
    pub start: Instant,
}

impl Observer {
    pub fn new(show: impl Fn(&Progress) + Send + Sync + 'static) -> Arc<Self> {
        let latest = Mutex::new((Progress::at(Step::Checking, None), Instant::now()));
        Arc::new(Self { show: Box::new(show), latest, members: Mutex::default() })
    }

    /// For the steps that the servers count themselves.
    pub fn count(&self, step: ringway_store::Step, keys: u64, total_keys: Option<u64>) {
        let step = if step == ringway_store::Step::Verifying {
            Step::Verifying
        } else {
            lock(&self.latest).0.step
        };
        self.note(Progress { keys, ..Progress::at(step, total_keys) });
    }

    fn note(&self, progress: Progress) {
        let mut latest = lock(&self.latest);
        (self.show)(&progress);
        *latest = (
            progress.clone(),
            if progress.step == latest.0.step { latest.1 } else { Instant::now() },
        );
    }

    fn tell_members(&self, admin: &AdminClient) {
        let ((progress, since), members) =
            (lock(&self.latest).clone(), lock(&self.members).clone());
        let rate = progress.keys as f64 / since.elapsed().as_secs_f64().max(0.001);
        parallel_map(&members, |_, member| {
            admin.call::<()>(
                &member.address,
                Some(&member.id),
                routes::PROGRESS,
                &(&progress, rate),
                TELL_EVERY,
            )
        });
    }
}

impl Driver<'_> {
    /// `seen` is what the goal was checked against. Returns `None` after an abort.
    pub fn run(mut self, goal: &Goal, seen: Roll) -> Result<Option<Summary>> {
        let (observer, admin, (running, ended)) =
            (self.observer, self.admin, mpsc::channel::<()>());
        std::thread::scope(|scope| {
            scope.spawn(move || {
                while ended.recv_timeout(TELL_EVERY) == Err(mpsc::RecvTimeoutError::Timeout) {
                    observer.tell_members(admin);
                }
            });
            let _running = running;
            match pin!(copier::run(&mut self, goal, seen))
                .poll(&mut Context::from_waker(Waker::noop()))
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

    async fn read(&mut self) -> Result<Roll> {
        self.registry.read().inspect(|roll| lock(&self.observer.members).clone_from(&roll.members))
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

    fn can_kill(&self) -> bool {
        self.servers.can_kill()
    }

    async fn kill(&mut self, is_doomed: &(dyn Fn(&str) -> bool + Sync)) -> Result {
        Ok(self.servers.kill(is_doomed)?)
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

    async fn copy(&mut self, keys: &[Key]) -> Result<Vec<String>> {
        let heaviest = self.servers.copy(keys)?;
        Ok(heaviest
            .iter()
            .map(|key| format!("{} ({} bytes)", quoted_key(key.key()), key.bytes()))
            .collect())
    }

    async fn load(&mut self, journal: &Journal) -> Result {
        Ok(self.servers.load(
            &journal.scripts.iter().cloned().collect::<Vec<_>>(),
            journal.changed_functions,
        )?)
    }

    async fn check(&mut self) -> Result {
        Ok(self.servers.seal()?)
    }

    async fn clean(&mut self, has_copied: bool) -> Result<u64> {
        if !has_copied {
            self.servers.find_leftovers()?;
        }
        let deleted = self.servers.clean()?;
        Ok(self.servers.unmark().map(|()| deleted)?)
    }

    async fn delete_copies(&mut self) -> Result<u64> {
        let deleted = self.servers.delete_copies()?;
        Ok(self.servers.unmark().map(|()| deleted)?)
    }
}
