//! Passes on what the Sentinels say of a pool's nodes, and what a switchover announces.

use std::sync::{Arc, Mutex, Weak};
use std::thread;
use std::time::{Duration, Instant};

use ringway::Topology;
use ringway_backend::{
    self as backend, Access, Follower, RESERVED, SWITCHOVER_CHANNEL, Sentinels, Standing,
    Subscription,
};
use tracing::{info, warn};

use super::worker::{Commands, refresh};
use crate::lock;
use crate::routing::{Backend, Pool, Primary, View};

const LOOK_EVERY: Duration = Duration::from_millis(25);
const RESUBSCRIBE_AFTER: Duration = Duration::from_secs(1);
/// By then a switchover has had a Sentinel begin, or has given up.
const ANNOUNCEMENT_LIFE: Duration = Duration::from_secs(1);
const ATTACH_TIME: Duration = Duration::from_millis(700);
/// How long a deposed primary may take to become a replica, and its subscribers to move on.
const DEMOTION_TIME: Duration = Duration::from_secs(3);
const HANDOVER_TIME: Duration = Duration::from_secs(10);

/// Follows one node, for as long as a view has it.
struct Following {
    pool: Weak<Pool>,
    backend: Weak<Backend>,
    workers: Vec<Commands>,
    logged_troubles: Mutex<Vec<String>>,
}

/// Has the view's nodes followed, through the Sentinels that it lists for each.
pub(crate) fn follow(pool: &Arc<Pool>, view: &View, workers: &[Commands]) {
    for backend in &view.backends {
        let Some(name) = backend.sentinel_name() else { continue };
        let mut access = view.settings.access.clone();
        access.sentinels.addresses = sentinels_of(backend, view);
        let follower = backend.follower.get_or_init(|| {
            let following = Arc::new(Following {
                pool: Arc::downgrade(pool),
                backend: Arc::downgrade(backend),
                workers: workers.to_vec(),
                logged_troubles: Mutex::default(),
            });
            let (follower, listener) = (Follower::new(name, &access), Arc::clone(&following));
            follower.tell(move |standing| _ = listener.hear(standing));
            thread::spawn(move || following.keep_listening_for_switchovers());
            follower
        });
        follower.ask(&access);
    }
}

/// Those of the topologies that have the node. The file's count too if they are of the same set, so
/// that a reload can add one where a record outranks the file.
fn sentinels_of(backend: &Backend, view: &View) -> Vec<String> {
    let next = view.stage.movement.iter().map(|it| it.next.topology());
    let has_node =
        |it: &&Topology| it.nodes().iter().any(|it| it.location() == Some(&backend.address));
    let topologies = next.chain([view.settings.placement.topology()]).filter(has_node);
    let mut all: Vec<_> = topologies.flat_map(Sentinels::listed_in).map(str::to_owned).collect();
    let of_file = &view.settings.access.sentinels.addresses;
    if of_file.iter().any(|it| all.contains(it)) {
        all.extend_from_slice(of_file);
    }
    all.sort_unstable();
    all.dedup();
    all
}

impl Following {
    /// `None` once the node is gone.
    fn hear(self: &Arc<Self>, standing: &Standing) -> Option<()> {
        let (pool, backend) = self.pool.upgrade().zip(self.backend.upgrade())?;
        let is_new = |address: &&String| backend.primary().address.as_ref() != Ok(address);
        if let Some(successor) = standing.primary.as_ref().ok().filter(is_new)
            && lock(&backend.succession).is_switching_over(Instant::now())
        {
            // Under `min-replicas-to-write`, it takes none until the old primary has become its replica.
            let view = pool.view();
            let key =
                [view.key_prefix.as_deref().unwrap_or_default(), RESERVED.as_bytes(), b"probe"]
                    .concat();
            backend::Primary::await_writable(successor, &view.settings.access, &key, ATTACH_TIME)
                .ok();
        }
        let deposed =
            pool.note_primary(&backend, &standing.primary, standing.is_promoting, Instant::now());
        refresh(&self.workers, &pool);
        if let Some((deposed, Ok(successor))) =
            deposed.filter(|it| it.keeps_subscribers()).zip(Some(standing.primary.clone()))
        {
            let own = Arc::clone(self);
            thread::spawn(move || own.hand_subscribers_over(&deposed, &successor));
        }
        let mut logged = lock(&self.logged_troubles);
        let troubles = standing.troubles.clone();
        for trouble in troubles.iter().filter(|it| standing.primary.is_ok() && !logged.contains(it))
        {
            warn!(pool = pool.name, node = backend.name, "{trouble}");
        }
        if troubles.is_empty() && !logged.is_empty() {
            info!(pool = pool.name, node = backend.name, "every Sentinel answers again");
        }
        *logged = troubles;
        Some(())
    }

    fn hand_subscribers_over(&self, deposed: &Primary, successor: &str) -> Option<()> {
        let (pool, start) = (self.pool.upgrade()?, Instant::now());
        let (address, access) =
            (deposed.address.as_ref().ok()?, pool.view().settings.access.clone());
        let mut role = None;
        while role.is_none() && start.elapsed() < DEMOTION_TIME {
            let follows = |it: &backend::Role| it.primary == Some((successor.to_owned(), true));
            role = backend::Primary::role_at(address, &access).ok().flatten().filter(follows);
            thread::sleep(if role.is_some() { Duration::ZERO } else { LOOK_EVERY });
        }
        // After a full resynchronization it has no earlier history, and has skipped messages.
        if role.is_some_and(|it| it.earlier_replication_id.is_some()) {
            pool.note_relaying(deposed, true);
            refresh(&self.workers, &pool);
            thread::sleep(HANDOVER_TIME);
        }
        pool.note_relaying(deposed, false);
        refresh(&self.workers, &pool);
        Some(())
    }

    fn keep_listening_for_switchovers(&self) -> Option<()> {
        loop {
            let (primary, access) = (
                self.backend.upgrade()?.primary(),
                self.pool.upgrade()?.view().settings.access.clone(),
            );
            self.listen(&primary, &access)?;
            self.pool.upgrade()?.end_switchover(&primary);
            let retry_at = Instant::now() + RESUBSCRIBE_AFTER;
            while !primary.has_ended() && Instant::now() < retry_at {
                thread::sleep(LOOK_EVERY);
            }
        }
    }

    /// Returns when the primary has ended, or cannot be listened to.
    fn listen(&self, primary: &Primary, access: &Access) -> Option<()> {
        let open = |address: &String| {
            Subscription::open(address, access, "ringway-watch", &[SWITCHOVER_CHANNEL]).ok()
        };
        let Some(mut subscription) = primary.address.as_ref().ok().and_then(open) else {
            return Some(());
        };
        let mut heard_at = None::<Instant>;
        while !primary.has_ended()
            && let Ok(is_announced) = subscription.wait(LOOK_EVERY)
        {
            let (pool, backend) = self.pool.upgrade().zip(self.backend.upgrade())?;
            if is_announced {
                heard_at = Some(Instant::now());
                pool.note_switchover(&backend, primary, Instant::now());
            } else if heard_at.take_if(|at| at.elapsed() >= ANNOUNCEMENT_LIFE).is_some() {
                pool.end_switchover(primary);
            }
        }
        Some(())
    }
}
