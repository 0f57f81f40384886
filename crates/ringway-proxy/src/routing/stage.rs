//! What the pool's record means for requests.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use ringway::Placement;
use ringway_backend::Key;
use ringway_reshard::{Changes, Fate, Gate, Journal, Phase, Record};

use super::Pool;
use crate::lock;

/// While it runs, nobody fences this proxy.
pub(crate) trait Lease: Send + Sync {
    fn is_live(&self) -> bool;
    /// Whether a renewal has been missed.
    fn is_fading(&self) -> bool;
}

/// What a member has decided to route by.
pub(crate) struct Adopted<'a> {
    pub(crate) record: &'a Record,
    pub(crate) gate: Gate,
    /// The record's layout, built for lookups.
    pub(crate) old: &'a Placement,
    pub(crate) new: Option<&'a Placement>,
    pub(crate) member: &'a str,
    pub(crate) journal: &'a Arc<Mutex<Journal>>,
    pub(crate) lease: Option<Arc<dyn Lease>>,
}

/// Part of a view. The default is that of a pool with no record.
#[derive(Clone, Default)]
pub(crate) struct Stage {
    pub(crate) epoch: u64,
    /// From a move's first copy to its last deletion.
    pub(crate) is_moving: bool,
    /// Until the commit.
    pub(crate) movement: Option<Movement>,
    /// What the nodes call this proxy's connections, so that a copier can kill them.
    pub(crate) connection_name: Option<Arc<str>>,
    /// With etcd, a connection is used only if this still ran once it was named.
    pub(crate) lease: Option<Arc<dyn Lease>>,
}

#[derive(Clone)]
pub(crate) struct Movement {
    pub(crate) gate: Gate,
    pub(crate) next: Placement,
    fates: Arc<[Fate]>,
    pub(crate) journal: Arc<Mutex<Journal>>,
}

/// A request that a hold must wait for.
#[derive(Default)]
pub(crate) struct Tracked {
    pub(crate) journal: Arc<Mutex<Journal>>,
    pub(crate) written: Vec<Key>,
    /// For those of the keys of which it changes no more.
    pub(crate) changes: BTreeMap<Key, Changes>,
    /// If replies name more members, how many have yet to come.
    pub(crate) awaited_replies: Option<usize>,
    /// Where it runs a script that may make up keys.
    pub(crate) scripted_node: Option<usize>,
    pub(crate) changes_functions: bool,
    /// It blocks, and may have changed its keys even if its wait is interrupted.
    pub(crate) writes_before_waiting: bool,
}

impl Stage {
    /// Whether the move may be committed at any moment, or may have been.
    pub(crate) fn is_holding(&self) -> bool {
        self.movement.as_ref().is_some_and(|it| matches!(it.gate, Gate::Hold | Gate::Refuse))
    }

    pub(crate) fn is_abandoned(&self, node: usize) -> bool {
        self.movement.as_ref().is_some_and(|it| it.fates.get(node) == Some(&Fate::Abandoned))
    }
}

impl Movement {
    /// Whether a key of this node is to be copied to another server.
    pub(crate) fn moves(&self, node: usize, key: &[u8]) -> bool {
        match self.fates[node] {
            Fate::Becomes(next) => super::view::owner_in(&self.next, key) != Some(next),
            Fate::Leaves => true,
            Fate::Abandoned => false,
        }
    }
}

impl Tracked {
    pub(crate) fn note_in_journal(&mut self) {
        if self.written.is_empty() && !self.changes_functions && self.scripted_node.is_none() {
            return;
        }
        if self.awaited_replies > Some(0) {
            self.changes.clear();
        }
        self.written.sort_unstable();
        self.written.dedup();
        let mut journal = lock(&self.journal);
        for key in self.written.drain(..) {
            match self.changes.remove(&key) {
                Some(changes) => journal.note_changes(key, changes),
                None => journal.note(key),
            }
        }
        self.scripted_node.take().into_iter().for_each(|node| journal.note_script(node));
        journal.changed_functions |= std::mem::take(&mut self.changes_functions);
    }
}

impl Pool {
    /// Routes every later request by the record. The engines must then be told, so that they drain.
    pub(crate) fn adopt(
        &self,
        Adopted { record, gate, old, new, member, journal, lease }: Adopted<'_>,
    ) {
        let moving = record.layout.moving.as_ref().zip(new).filter(|_| gate != Gate::Open);
        let movement = moving.map(|(moving, next)| Movement {
            gate,
            next: next.clone(),
            fates: moving.fates.clone().into(),
            journal: Arc::clone(journal),
        });
        if movement.is_none() {
            *lock(journal) = Journal::default();
        }
        let placement = new.filter(|_| record.phase == Phase::Cleaning).unwrap_or(old);
        let stage = Stage {
            epoch: record.epoch,
            is_moving: record.phase != Phase::Idle,
            movement,
            connection_name: Some(record.member_connection(member).into()),
            lease,
        };
        self.set_moving(stage.is_moving);
        self.update(|view| Some(view.at_stage(placement, stage)));
    }

    /// For a proxy that has joined again, having followed the record.
    pub(crate) fn replace_lease(&self, lease: Arc<dyn Lease>) {
        self.update(|view| {
            let stage = Stage { lease: Some(lease), ..view.stage.clone() };
            Some(view.at_stage(&view.settings.placement, stage))
        });
    }
}
