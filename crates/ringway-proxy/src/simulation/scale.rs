//! One move of a pool with more proxies than a machine can run.

use std::time::Duration;

use super::executor::{SECOND, now, sleep};
use super::operator::simulate;
use super::registry::Load;
use super::setup::{Kind, Setup};

/// What a simulated move cost. The counts are of etcd's work, from the move's start to its end.
#[derive(Clone, PartialEq, Debug)]
pub struct Figures {
    /// The longest that any proxy held requests for moving keys.
    pub pause_ms: f64,
    /// How long the move took.
    pub duration: Duration,
    pub transactions: u64,
    pub lost_transactions: u64,
    pub reads: u64,
    pub watch_events: u64,
    pub keep_alives_a_second: f64,
}

/// Simulates a move from three Redis nodes to four, with no faults. The result never varies.
///
/// It assumes that:
///
/// - a message takes 0.1 to 0.4 ms each way, and the copier asks 64 proxies at a time;
/// - etcd takes 2 ms to store a swap, and 20 µs to send each watcher its event, one after another;
/// - reads never queue in etcd, and proxies and servers take no time to work;
/// - leases last 10 s, and only a few keys change during the move.
///
/// # Panics
///
/// If the checker finds the move wrong.
pub fn at_scale(proxies: usize) -> Figures {
    let setup = move || Setup {
        kind: Kind {
            is_lone: false,
            is_redis: true,
            has_borrowers: false,
            has_sentinels: false,
            has_big_keys: false,
        },
        proxies,
        topologies: vec!["012".into(), "0123".into()],
        lease: 10 * SECOND,
        max_pause: SECOND,
        rate: None,
        writes: 2,
        reported_writes: 2,
        is_feed_noisy: false,
        loses_copies: false,
        replica_lag: std::time::Duration::ZERO,
        may_abort: false,
        roles: Vec::new(),
        workers_leave: false,
        push_lag: Duration::ZERO,
        faults: Vec::new(),
    };
    let (figures, _) = simulate(0, false, setup, async |pool| {
        let start = now();
        pool.move_to(&pool.setup.topologies[1]).await;
        // The proxies have yet to hear that it is over.
        sleep(SECOND / 10).await;
        let (load, duration) = (pool.registry.borrow().load, now() - start);
        let Load { transactions, lost_transactions, reads, watch_events, keep_alives } = load;
        // The move is too short to show the rate of renewals.
        sleep(pool.setup.lease).await;
        let registry = pool.registry.borrow();
        Ok(Figures {
            pause_ms: registry.record.last_move.as_ref().expect("it has moved").pause_ms,
            duration,
            transactions,
            lost_transactions,
            reads,
            watch_events,
            keep_alives_a_second: (registry.load.keep_alives - keep_alives) as f64
                / pool.setup.lease.as_secs_f64(),
        })
    });
    figures.expect("a move with no faults succeeds")
}
