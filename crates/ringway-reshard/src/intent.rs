//! Which move a command means, given the one that may be under way.

use std::num::{NonZeroU32, NonZeroU64};
use std::time::Duration;

use ringway::{Node, Topology};
use ringway_store::Options;

use crate::{Error, Move, Phase, Record, Result};

/// What the operator asks for.
pub struct Intent {
    /// It may be left out to abort.
    pub new: Option<Topology>,
    pub aborts: bool,
    pub abandon: Vec<String>,
    pub already_there: Option<bool>,
    pub forgets_copier: bool,
    /// Go on even if the move parts keys that clients use together.
    pub allows_parting: bool,
    pub max_pause: Duration,
    pub rate: Option<NonZeroU32>,
    pub byte_rate: Option<NonZeroU64>,
    pub timeout: Duration,
    /// Whether to wait without end for the registry, or only for the time-out.
    pub awaits_registry: bool,
    /// What the servers are allowed to do and to lack.
    pub options: Options,
}

/// The topology that this run moves towards or away from, or `None` if there is nothing to do.
pub(crate) fn destination(
    record: &Record,
    old: &Topology,
    intent: &Intent,
) -> Result<Option<Topology>> {
    let given = intent.new.clone();
    if let Some(key) = given.as_ref().and_then(|new| Record::other_pool(old, new)) {
        return Err(Error::Invalid(format!(
            "the new topology differs from the pool in `{key}`, which a reshard cannot change; make it agree"
        )));
    }
    given.iter().try_for_each(|new| check_databases_stay(old, new))?;
    let Some(moving) = &record.layout.moving else {
        return Ok(given.filter(|new| !intent.aborts && !Record::are_alike(old, new)));
    };
    let recorded = Record::parse(&moving.topology)?;
    let refusal = match record.phase {
        Phase::Cleaning if intent.aborts => {
            "the move is committed, so it cannot be aborted; run its `ringway reshard` command \
             again to finish it, and then reshard back"
                .into()
        }
        Phase::Aborting if !intent.aborts => {
            "a move is being aborted; finish that first, with --abort".into()
        }
        _ if given.as_ref().is_some_and(|new| !Record::are_alike(&recorded, new)) => format!(
            "a different move is under way, to the topology with fingerprint {}; finish it or --abort it first, and see --status",
            recorded.fingerprint()
        ),
        _ => return Ok(given.or(Some(recorded))),
    };
    Err(Error::Failed(refusal))
}

/// Clients may have selected any of them, and their keys would be out of reach.
fn check_databases_stay(old: &Topology, new: &Topology) -> Result {
    let count = |it: &Topology| it.option("databases").and_then(|it| it.parse::<u32>().ok());
    match count(old) {
        Some(owned) if count(new) < Some(owned) => Err(Error::Invalid(format!(
            "the pool has databases = {owned}, and a reshard cannot take any away, since their keys would be out of reach; \
             write databases = {owned} or more in the new topology. An empty database costs next to nothing"
        ))),
        _ => Ok(()),
    }
}

/// What was said when the move began still holds. The fates are left for the servers to tell.
pub(crate) fn asked_for(
    record: &Record,
    [old, new]: [&Topology; 2],
    intent: &Intent,
) -> Result<Move> {
    let (mut abandoned, mut already_there) = (intent.abandon.clone(), intent.already_there);
    if let Some(earlier) = &record.layout.moving {
        if earlier.already_there.zip(already_there).is_some_and(|(then, now)| then != now) {
            return Err(Error::Failed("a move cannot change between --copy and --already-there once it has begun; use the flag that it began with, or --abort it first".into()));
        }
        abandoned.retain(|name| !earlier.abandoned.contains(name));
        let all = [&abandoned[..], &earlier.abandoned].concat();
        if earlier.already_there == Some(true) {
            abandoned.iter().try_for_each(|name| check_not_failed_over(name, [old, new], &all))?;
        }
        (abandoned, already_there) = (all, earlier.already_there);
    }
    Ok(Move { topology: new.to_string(), fates: Vec::new(), abandoned, already_there })
}

/// Abandoning a node would make the keys on its new server pass for stale copies.
fn check_not_failed_over(name: &str, topologies: [&Topology; 2], abandoned: &[String]) -> Result {
    match topologies
        .map(|it| it.nodes().iter().find(|node| node.name() == name).and_then(Node::location))
    {
        [Some(old), Some(new)] if old != new && !abandoned.iter().any(|it| it == new) => {
            Err(Error::Failed(format!(
                "the keys of node {name:?} are on {new} already, and abandoning it would delete them there; \
                 leave out --abandon or, if that server is dead too, add --abandon {new}"
            )))
        }
        _ => Ok(()),
    }
}
