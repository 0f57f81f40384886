//! What a seed decides before its run starts.

use std::num::NonZeroU32;
use std::time::Duration;

use super::executor::{MS, SECOND, below, one_in, pick};
use super::faults::{self, Fault, Moment};
use super::servers::{KEYS, SERVERS};
use super::workloads::{self, Role};

#[derive(Clone, Copy, Debug)]
pub(super) struct Kind {
    /// One proxy with a state file, or else several on etcd.
    pub(super) is_lone: bool,
    /// Or else memcached, which has no feed and kills no connection.
    pub(super) is_redis: bool,
    /// Whether clients also block, watch and subscribe, and so borrow connections.
    pub(super) has_borrowers: bool,
    /// Whether nodes have Sentinel names, and so may fail over.
    pub(super) has_sentinels: bool,
    /// Whether some keys are copied in pieces.
    pub(super) has_big_keys: bool,
}

#[derive(Debug)]
pub(super) struct Setup {
    pub(super) kind: Kind,
    pub(super) proxies: usize,
    /// The first, and then one for each move.
    pub(super) topologies: Vec<String>,
    pub(super) lease: Duration,
    pub(super) max_pause: Duration,
    pub(super) rate: Option<NonZeroU32>,
    /// Of every four requests.
    pub(super) writes: usize,
    /// Of every two writes. A feed that missed none would hide the journals' faults.
    pub(super) reported_writes: usize,
    /// Whether the feed also reports expiry and other databases.
    pub(super) is_feed_noisy: bool,
    /// Whether a server may answer a copy with OK, and not keep it.
    pub(super) loses_copies: bool,
    /// The most that replicas lag behind.
    pub(super) replica_lag: Duration,
    pub(super) may_abort: bool,
    /// What clients do, besides plain requests.
    pub(super) roles: Vec<Role>,
    /// Whether a worker may hang up while it waits, which can cost a job.
    pub(super) workers_leave: bool,
    /// The most that a slow connection takes to carry a message or the end of a wait.
    pub(super) push_lag: Duration,
    pub(super) faults: Vec<(Moment, Fault)>,
}

impl Setup {
    pub(super) fn draw(kind: Kind) -> Self {
        let topology = |_| {
            let set = 1 + below((1 << SERVERS) - 1);
            (0..SERVERS).filter(|server| set >> server & 1 == 1).map(|it| it.to_string()).collect()
        };
        let roles = if kind.has_borrowers { workloads::draw_roles() } else { Vec::new() };
        let fault = |_| {
            if kind.has_sentinels && one_in(2) {
                faults::draw_failover()
            } else {
                faults::draw(&roles)
            }
        };
        let faults: Vec<_> = (0..below(7)).map(fault).collect();
        Self {
            kind,
            proxies: if kind.is_lone { 1 } else { 2 + below(2) },
            topologies: (0..3 + below(2)).map(topology).collect(),
            lease: pick(&[SECOND, SECOND, 5 * SECOND]),
            max_pause: if kind.has_big_keys { SECOND } else { pick(&[50 * MS, SECOND]) },
            rate: NonZeroU32::new(pick(&[0, 0, 0, 30])),
            writes: 1 + below(3),
            reported_writes: pick(&[0, 0, 1, 2]),
            is_feed_noisy: one_in(2),
            loses_copies: one_in(4),
            replica_lag: match (kind.is_redis, faults.is_empty()) {
                (false, _) => Duration::ZERO,
                (true, true) => 5 * MS,
                // Its writes queue up behind each other, and must still fit in the shorter pause.
                _ if kind.has_sentinels => pick(&[Duration::ZERO, 5 * MS, 15 * MS]),
                (true, false) => pick(&[Duration::ZERO, 5 * MS, 60 * MS]),
            },
            may_abort: one_in(2),
            roles,
            workers_leave: kind.has_borrowers && one_in(4),
            push_lag: match (kind.has_borrowers, faults.is_empty()) {
                (false, _) => Duration::ZERO,
                (true, true) => pick(&[Duration::ZERO, 15 * MS]),
                (true, false) => pick(&[Duration::ZERO, 15 * MS, 60 * MS]),
            },
            faults,
        }
    }

    /// How many keys, from the first, take plain requests.
    pub(super) fn plain_keys(&self) -> usize {
        if self.kind.has_borrowers { workloads::STRINGS.end } else { KEYS }
    }
}
