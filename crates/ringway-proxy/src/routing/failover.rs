//! What the Sentinels, and the servers themselves, say of a node's primary.
//!
//! The end of a primary makes a new view. So a client's later requests wait for those that it has
//! sent to the old one, and other clients' do not.

use std::mem;
use std::sync::Arc;
use std::time::Instant;

use ringway_backend::Role;
use tracing::{info, warn};

use super::primary::{
    DEPOSED, MAY_RELAY, PROMOTING, RELAYS, REPLACED, SWITCHING, SeenRole, Succession,
};
use super::{Admission, Backend, Failover, Pool, Primary};
use crate::{CONNECT_TIME, lock};

const KEPT_HISTORIES: usize = 8;

/// From the Sentinels.
impl Pool {
    /// Returns the primary that this has deposed. The engines must be refreshed if the view has changed.
    pub(crate) fn note_primary(
        &self,
        backend: &Backend,
        address: &Result<String, String>,
        is_promoting: bool,
        now: Instant,
    ) -> Option<Arc<Primary>> {
        let mut succession = lock(&backend.succession);
        if succession.primary.address == *address {
            succession.primary.set(PROMOTING, is_promoting);
            return None;
        }
        let next = Primary::new(address.clone(), if is_promoting { PROMOTING } else { 0 });
        let old = mem::replace(&mut succession.primary, next);
        let is_planned = succession.is_switching_over(now);
        succession.switchover_at = None;
        let (pool, node) = (&self.name, &backend.name);
        match (&old.address, address) {
            (_, Err(cause)) => warn!(pool, node, "{cause}"),
            (Err(_), Ok(address)) => {
                info!(pool, node, address, "the Sentinels name the node's primary")
            }
            (Ok(from), Ok(_)) => {
                self.count_failover(backend, &mut succession, from, is_planned, now)
            }
        }
        old.set(DEPOSED | if is_planned { MAY_RELAY } else { 0 }, true);
        self.update(|view| Some(view.clone()));
        old.address.is_ok().then_some(old)
    }

    /// Requests wait in the proxy meanwhile. One that the paused server held could not always be resent.
    pub(crate) fn note_switchover(&self, backend: &Backend, primary: &Primary, now: Instant) {
        primary.set(SWITCHING, true);
        lock(&backend.succession).switchover_at = Some(now);
        info!(
            pool = self.name,
            node = backend.name,
            "a switchover begins, so the node's requests wait"
        );
    }

    pub(crate) fn end_switchover(&self, primary: &Primary) {
        primary.set(SWITCHING, false);
    }

    /// Subscribers move on from a deposed primary that relays, and are closed on one that does not.
    pub(crate) fn note_relaying(&self, deposed: &Primary, relays: bool) {
        deposed.set(if relays { RELAYS } else { RELAYS | MAY_RELAY }, relays);
        self.update(|view| Some(view.clone()));
    }
}

/// From the servers. The engines must be refreshed if the view has changed.
impl Pool {
    /// For a connection that was opened under `primary`.
    pub(crate) fn note_role(
        &self,
        backend: &Backend,
        primary: &Arc<Primary>,
        role: &Role,
        now: Instant,
    ) -> Admission {
        if role.is_replica {
            self.note_demotion(backend, primary, now);
        }
        let mut succession = lock(&backend.succession);
        if backend.sentinel_name().is_some() {
            if role.is_replica || primary.has_ended() {
                return Admission::Refused;
            }
            self.log_role(backend, &mut succession, role);
            return Admission::Under(Arc::clone(primary));
        }
        if !role.is_replica {
            self.note_promotion(backend, &mut succession, role, now);
        } else if succession.role == SeenRole::Unknown {
            succession.role = SeenRole::Replica;
        } else if succession.role == SeenRole::Primary || succession.awaits_successor(now) {
            return Admission::Refused;
        }
        self.log_role(backend, &mut succession, role);
        Admission::Under(Arc::clone(&succession.primary))
    }

    /// The server of a connection that was opened under `primary` is a replica.
    pub(crate) fn note_demotion(&self, backend: &Backend, primary: &Primary, now: Instant) {
        if let Some(follower) = backend.follower.get() {
            return follower.urge();
        }
        let mut succession = lock(&backend.succession);
        if succession.role == SeenRole::Primary && !primary.has_ended() {
            // A little less than the time-out, so that reads are then served and writes get the real error.
            let patience = self.view().settings.access.timeout.min(CONNECT_TIME).mul_f32(0.9);
            succession.role = SeenRole::Demoted { until: now + patience };
            warn!(
                pool = self.name,
                node = backend.name,
                "the node has become a replica, so its address is looked up again"
            );
            self.replace_primary(&mut succession);
        }
    }

    /// A plain address leads to a primary. It is another one if it continues a history under a new id.
    fn note_promotion(
        &self,
        backend: &Backend,
        succession: &mut Succession,
        role: &Role,
        now: Instant,
    ) {
        let new_history =
            role.replication_id.as_ref().filter(|id| !succession.histories.contains(id));
        let is_successor = new_history.is_some()
            && role.earlier_replication_id.is_some()
            && !succession.histories.is_empty();
        new_history.into_iter().for_each(|id| succession.histories.push_front(id.clone()));
        succession.histories.truncate(KEPT_HISTORIES);
        // Until its time is up, a demoted node has no connection but those that have ended already.
        let has_stale_connections = !succession.awaits_successor(now);
        match mem::replace(&mut succession.role, SeenRole::Primary) {
            SeenRole::Unknown => return,
            SeenRole::Primary if !is_successor => return,
            _ => self.count_failover(backend, succession, &backend.address, false, now),
        }
        if has_stale_connections {
            self.replace_primary(succession);
        }
    }

    fn replace_primary(&self, succession: &mut Succession) {
        let next = Primary::new(succession.primary.address.clone(), 0);
        mem::replace(&mut succession.primary, next).set(REPLACED, true);
        self.update(|view| Some(view.clone()));
    }

    fn count_failover(
        &self,
        backend: &Backend,
        succession: &mut Succession,
        from: &str,
        is_planned: bool,
        now: Instant,
    ) {
        succession.failovers += 1;
        succession.last_failover =
            Some(Failover { at: now, from: from.to_owned(), is_planned, first_used_at: None });
        succession.last_loss = if is_planned { succession.last_loss } else { Some(now) };
        succession.logged.clear();
        let (pool, node, to) =
            (&self.name, &backend.name, succession.primary.address.as_deref().ok());
        match is_planned {
            true => info!(pool, node, from, to, "the node has switched over"),
            false => {
                warn!(pool, node, from, to, "the node has failed over; its last writes may be lost")
            }
        }
        // A copier may have read what the new primary lacks, or written what it lacks.
        if let Some(movement) = self.view().stage.movement.as_ref() {
            lock(&movement.journal).overflow();
        }
    }

    /// Says nothing of a lone server, and nothing twice.
    fn log_role(&self, backend: &Backend, succession: &mut Succession, role: &Role) {
        let replicas: Vec<_> = role.replicas.iter().map(|it| it.address.as_str()).collect();
        let (replicas, role) = (replicas.join(","), role.name());
        let is_notable = !replicas.is_empty()
            || !succession.logged.is_empty()
            || succession.failovers > 0
            || backend.sentinel_name().is_some();
        let words = format!("{role} {replicas}");
        if is_notable && mem::replace(&mut succession.logged, words) != succession.logged {
            let address = succession.primary.address.as_deref().ok();
            info!(pool = self.name, node = backend.name, address, role, replicas, "connected");
        }
    }
}
