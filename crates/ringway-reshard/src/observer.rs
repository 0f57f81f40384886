//! How far a move is, for the terminal and for the proxies.

use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use ringway_backend::lock;
use ringway_store::__internal::parallel_map;

use crate::{Activity, AdminClient, Listing, MemberStatus, Progress, routes};

/// This is also how the proxies know that the copier is not frozen.
pub(crate) const TELL_EVERY: Duration = Duration::from_millis(250);
const STATUS_TIME: Duration = Duration::from_secs(1);

pub struct Observer {
    show: Box<dyn Fn(&Progress) + Send + Sync>,
    /// With the time when its step began.
    latest: Mutex<(Progress, Instant)>,
    pub(crate) members: Mutex<Vec<Listing>>,
}

impl Observer {
    pub fn new(show: impl Fn(&Progress) + Send + Sync + 'static) -> Arc<Self> {
        let latest = Mutex::new((Progress::at(Activity::Checking, None), Instant::now()));
        Arc::new(Self { show: Box::new(show), latest, members: Mutex::default() })
    }

    /// For the steps that the servers count themselves.
    pub(crate) fn count(&self, step: ringway_store::Step, keys: u64, total_keys: Option<u64>) {
        let step = if step == ringway_store::Step::Verifying {
            Activity::Verifying
        } else {
            lock(&self.latest).0.step
        };
        self.note(Progress { keys, ..Progress::at(step, total_keys) });
    }

    /// The same for what they wait for.
    pub(crate) fn wait_for(&self, whom: Option<&str>) {
        let latest = lock(&self.latest).0.clone();
        self.note(Progress { waiting_for: whom.map(str::to_owned), ..latest });
    }

    pub(crate) fn note(&self, progress: Progress) {
        let mut latest = lock(&self.latest);
        (self.show)(&progress);
        *latest = (
            progress.clone(),
            if progress.step == latest.0.step { latest.1 } else { Instant::now() },
        );
    }

    pub(crate) fn worst_wait_ms(&self, admin: &AdminClient) -> Option<f64> {
        let waits = parallel_map(&lock(&self.members), |_, Listing { id, address, .. }| {
            admin.call::<MemberStatus>(address, Some(id), routes::STATUS, &(), STATUS_TIME).ok()
        });
        waits.into_iter().filter_map(|status| status?.worst_wait_ms).reduce(f64::max)
    }

    pub(crate) fn tell_members(&self, admin: &AdminClient) {
        let ((progress, since), members) =
            (lock(&self.latest).clone(), lock(&self.members).clone());
        let seconds = since.elapsed().as_secs_f64().max(0.001);
        let rate = progress.keys as f64 / seconds;
        let progress = Progress { seconds: Some(seconds), ..progress };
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
