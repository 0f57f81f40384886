//! The operator sees each move through, whatever happens, and the run is then judged.

use std::rc::Rc;
use std::time::Duration;

use super::copier_run::Run;
use super::executor::{self, Call, MS, SECOND, now, one_in, sleep, up_to};
use super::network::FOR_EVER;
use super::pool::Pool;
use super::registry::Change;
use super::servers::KEYS;
use super::setup::Setup;
use ringway_reshard::{Phase, forget};

/// Far longer than all of a run's faults last together.
const TIME_LIMIT: Duration = SECOND.saturating_mul(300);

#[derive(PartialEq, Debug)]
pub(super) enum Failure {
    /// Data was lost, stale or left behind.
    Wrong(String),
    /// A move did not end, or something failed that had no cause to.
    Stuck(String),
}

/// Returns what `script` made of a new pool, unless the checker objects; and the trace.
pub(super) fn simulate<T: 'static>(
    seed: u64,
    keeps_trace: bool,
    setup: impl FnOnce() -> Setup + 'static,
    script: impl AsyncFnOnce(&Rc<Pool>) -> Result<T, Failure> + 'static,
) -> (Result<T, Failure>, Vec<String>) {
    let (verdict, trace) = executor::run(seed, keeps_trace, FOR_EVER, async {
        let pool = Pool::start(setup());
        let own = Rc::clone(&pool);
        let outcome = Call::start(None, async move { script(&own).await }).within(TIME_LIMIT).await;
        // The proxies and the pool keep each other alive.
        pool.proxies.take();
        pool.history.check().and_then(|()| pool.check_workloads()).map_err(Failure::Wrong)?;
        outcome.unwrap_or_else(|| Err(Failure::Stuck("the moves never ended".into())))
    });
    (verdict.expect("the time limit comes first"), trace)
}

impl Pool {
    pub(super) async fn operate(self: &Rc<Self>) -> Result<(), Failure> {
        for topology in &self.setup.topologies[1..] {
            self.move_to(topology).await;
        }
        self.faults_left.set(0);
        sleep(5 * MS).await;
        self.network.calm_down().await;
        // A claim that came late may have begun another move.
        while !self.is_at_rest() || self.runs.borrow().iter().any(|it| !it.process.is_gone.get()) {
            self.run_copier().await;
        }
        self.has_clients.set(false);
        sleep(5 * MS).await;
        self.finish_clients().await?;
        self.check_service().await?;
        self.inspect_owners(&self.target.borrow());
        self.inspect_for_strays(&self.target.borrow());
        Ok(())
    }

    pub(super) async fn move_to(self: &Rc<Self>, topology: &str) {
        self.target.replace(topology.to_owned());
        while !self.is_at_rest() {
            self.run_copier().await;
        }
    }

    fn is_at_rest(&self) -> bool {
        let record = &self.registry.borrow().record;
        record.phase == Phase::Idle && record.serving() == *self.target.borrow()
    }

    /// Returns when the run has ended, or when the operator loses patience with it.
    async fn run_copier(self: &Rc<Self>) {
        let has_faults = self.faults_left.get() > 0 && !self.setup.faults.is_empty();
        let is_moving = self.registry.borrow().record.phase != Phase::Idle;
        let run = Run::start(self, is_moving && self.setup.may_abort && one_in(2));
        let (start, patience) = (now(), up_to(2 * SECOND));
        let is_stalled = || run.process.frozen_until.get() > now() || (has_faults && one_in(50));
        let gives_up = || now() > start + patience && is_stalled();
        while !run.process.is_gone.get() && !gives_up() {
            sleep((now() - start).clamp(10 * MS, 200 * MS)).await;
            self.forget_silent_proxy().await;
        }
        if run.has_failed.get() {
            sleep(up_to(300 * MS)).await;
        }
    }

    /// On Redis that is safe even if it lives. On memcached the operator must be sure.
    async fn forget_silent_proxy(self: &Rc<Self>) {
        let snapshot = self.registry.borrow().snapshot();
        let may_forget = |id: &str| match self.setup.kind.is_redis {
            true => one_in(4),
            false => self.proxies.borrow().get(id).is_some_and(|it| it.process.is_harmless()),
        };
        let silent = snapshot.members.iter().find(|it| !it.is_live && may_forget(&it.id));
        if let Some(Ok((after, id))) = silent.map(|member| forget(&snapshot, &member.id)) {
            let change = Change::new(&snapshot.record, after, Some(id));
            self.swap(&self.new_process("operator"), change).await.ok();
        }
    }

    /// With no faults nothing may have failed. After them, every proxy must serve every key again.
    async fn check_service(&self) -> Result<(), Failure> {
        let unanswered = self.history.requests.get() - self.history.answers.get();
        let errors = unanswered + self.workloads.errors.get();
        let has_failed = self.runs.borrow().iter().any(|run| run.has_failed.get());
        if self.setup.faults.is_empty() && (errors > 0 || has_failed) {
            return Err(Failure::Stuck(format!(
                "with no fault, a run or {errors} requests failed"
            )));
        }
        for proxy in self.serving_proxies() {
            for key in 0..KEYS {
                let give_up = now() + 5 * SECOND;
                while proxy.takes_requests() && !proxy.serve(key, false).await {
                    if now() > give_up {
                        return Err(Failure::Stuck(format!("{} fails k{key}", proxy.listing.id)));
                    }
                    sleep(100 * MS).await;
                }
            }
        }
        Ok(())
    }
}
