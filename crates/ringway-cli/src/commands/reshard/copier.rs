//! Starts, resumes or aborts a move.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ringway::{Placement, Topology};
use ringway_backend::lock;
use ringway_reshard::{
    Driver, Error, Fate, Goal, Move, Observer, Phase, Record, Roll, Step, Summary,
    check_predecessor, routes,
};
use ringway_store::__internal::{LiveMove, parallel_map};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::intent::{asked_for, destination};
use super::{Args, Pool};
use crate::failure::{Failure, Result};
use crate::output::{self, counted};
use crate::servers::{MoveReport, Progress, warn_of_abandoning};

#[derive(Default, serde::Serialize)]
struct Report {
    #[serde(flatten)]
    plan: MoveReport,
    pause_ms: f64,
    removable: Vec<String>,
    aborted: bool,
}

pub fn run(pool: &Pool, args: &Args) -> Result {
    let roll = pool.registry.read()?;
    let (record, old) = (&roll.record, Record::parse(&roll.record.layout.topology)?);
    let mut report = Report::default();
    (report.plan.dry_run, report.plan.resumed) = (args.flags.dry_run, record.phase != Phase::Idle);
    let Some(new) = destination(record, &old, args)? else {
        let words = if args.abort {
            "No move is under way, so there is nothing to abort."
        } else {
            "The pool has this topology already, so the move is complete."
        };
        return conclude(&report, args, words);
    };

    let (progress, is_interrupted) = (Progress::new(), Arc::<AtomicBool>::default());
    let observer = observe(&progress);
    let mut moving = asked_for(record, [&old, &new], args)?;
    let counter = Arc::clone(&observer);
    let options =
        args.flags.options().progress(move |step, keys, all| counter.count(step, keys, all));
    let options = options.already_there(moving.already_there);
    let options = moving.abandoned.iter().fold(options, |options, name| options.abandon(name));
    let mut servers = LiveMove::new(&old, &new, &options, Arc::clone(&is_interrupted))?;
    check_predecessor(record, servers.can_kill() || args.forget_copier)?;
    let fate = |successor: Option<Option<_>>| {
        successor.map_or(Fate::Abandoned, |it| it.map_or(Fate::Leaves, Fate::Becomes))
    };
    moving.fates = servers.successors().into_iter().map(fate).collect();

    let copies = !args.abort && record.phase != Phase::Cleaning;
    if copies {
        check_proxies(pool, &roll, &moving, args)?;
        let survey = progress.during(|| servers.survey(report.plan.resumed))?;
        report.plan = MoveReport::show(survey, args.flags.dry_run)?;
        if old.option("hash_tag") != new.option("hash_tag") {
            output::warn(
                "the hash_tag changes, so keys that share a node may be parted, and commands over several of them then fail",
            );
        }
    }
    if !moving.abandoned.is_empty() {
        let serving = Placement::new(if record.phase == Phase::Cleaning { &new } else { &old });
        let serving = serving.map_err(|error| Failure::Failed(error.to_string()))?;
        report.plan.abandoned_share = warn_of_abandoning(&serving, &moving.abandoned);
    }
    let keys = counted(report.plan.moving_keys, "key");
    let (question, would) = match (copies, args.abort) {
        (true, _) => (format!("Move {keys} under traffic?"), format!("{keys} would move")),
        (_, true) => ("Delete the move's copies?".into(), "The copies would be deleted".into()),
        _ => ("Finish cleaning the old owners?".into(), "The old owners would be cleaned".into()),
    };
    if args.flags.dry_run {
        return conclude(&report, args, &format!("{would}. Nothing was changed."));
    }
    // Undoing a move, or finishing a committed one, risks nothing that was not agreed to.
    if copies || !args.nodes.abandon.is_empty() {
        args.flags.ask(&question)?;
    }

    stop_cleanly_on_signals(&is_interrupted);
    let mut goal = goal(&old, moving, report.plan.moving_keys, args);
    if record.phase == Phase::Cleaning && !args.nodes.abandon.is_empty() {
        // They may hold the last copies of an abandoned node's keys.
        goal.removable.clear();
    }
    let (registry, admin, start) = (&*pool.registry, &pool.admin, Instant::now());
    let driver = Driver {
        registry,
        admin,
        servers: &mut servers,
        observer: &observer,
        is_interrupted: &is_interrupted,
        start,
    };
    let outcome = progress.during(|| driver.run(&goal, roll).map_err(|it| with_cure(it, pool)));
    servers.warnings().iter().for_each(output::warn);
    let Some(Summary { moved_keys, pause_ms, removable }) = outcome? else {
        report.aborted = true;
        return conclude(
            &report,
            args,
            "Aborted. The copies are deleted, and the pool is as it was.",
        );
    };
    output::note(format!("it took {:.1} s", start.elapsed().as_secs_f64()));
    let mut words = format!(
        "Moved {}, with a pause of {pause_ms:.1} ms. A fresh scan found no stray.",
        counted(moved_keys, "key")
    );
    if !removable.is_empty() {
        words += &format!(
            "\nThe old servers of these nodes can be switched off: {}.",
            removable.join(", ")
        );
    }
    report.plan.moved_keys = moved_keys;
    conclude(&Report { pause_ms, removable, ..report }, args, &words)
}

/// One that does not answer is left for the move to wait for, or to fence.
fn check_proxies(pool: &Pool, roll: &Roll, moving: &Move, args: &Args) -> Result {
    let live: Vec<_> = roll.members.iter().filter(|member| member.is_live).collect();
    let checked = parallel_map(&live, |_, member| {
        let (address, id) = (&member.address, &member.id);
        let time = args.flags.timeout.min(routes::REACH_TIME);
        match pool.admin.call(address, Some(id), routes::REACH, &moving.topology, time) {
            Ok(()) | Err(Error::Unreachable(_)) => Ok(()),
            Err(cause) => Err(Failure::Failed(format!("proxy {id} at {address} {cause}"))),
        }
    });
    checked.into_iter().collect()
}

fn goal(old: &Topology, moving: Move, expected_keys: u64, args: &Args) -> Goal {
    let leavers = old.nodes().iter().zip(&moving.fates).filter(|(_, fate)| **fate == Fate::Leaves);
    let (process, host) = (std::process::id(), gethostname::gethostname());
    Goal {
        copier: format!(
            "{} (process {process} on {})",
            &ringway_backend::nonce()[..12],
            host.display()
        ),
        removable: leavers.map(|(node, _)| node.name().to_owned()).collect(),
        moving,
        aborts: args.abort,
        expected_keys,
        rate: args.flags.rate,
        max_pause: args.max_pause,
        patience: args.flags.timeout,
        awaits_registry: args.admin.is_none(),
        forgets_copier: args.forget_copier,
    }
}

/// Draws the bar, and also says in a line each step and each wait, for those who read a log.
fn observe(progress: &Progress) -> Arc<Observer> {
    let (draw, progress) = (progress.reporter(), progress.clone());
    let said = Mutex::new((Step::Checking, None));
    Observer::new(move |now| {
        let (step, waiting_for) = &mut *lock(&said);
        if std::mem::replace(step, now.step) != now.step {
            progress.note(super::status::words_for(now.step));
        }
        if let Some(whom) = now.waiting_for.as_ref().filter(|_| now.waiting_for != *waiting_for) {
            progress.note(&format!("waiting: {whom}"));
        }
        waiting_for.clone_from(&now.waiting_for);
        draw(super::status::words_for(now.step), now.keys, now.total_keys);
    })
}

/// A second signal ends the process at once.
fn stop_cleanly_on_signals(is_interrupted: &Arc<AtomicBool>) {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(is_interrupted)).ok();
        signal_hook::flag::register(signal, Arc::clone(is_interrupted)).ok();
    }
}

fn with_cure(error: Error, pool: &Pool) -> Failure {
    let cure = match pool.registry.read().map(|roll| roll.record.phase) {
        Ok(Phase::Idle) => return Failure::Failed(error.to_string()),
        Ok(Phase::Copying | Phase::Holding) => {
            "The old owners still serve every key. Run the same command again to go on, or add --abort to undo the move"
        }
        Ok(Phase::Cleaning) => {
            "The move is committed, and the new owners serve. Run the same command again to finish it"
        }
        Ok(Phase::Aborting) | Err(_) => "Run the same command again to go on",
    };
    Failure::Failed(format!("{error}. {cure}"))
}

fn conclude(report: &Report, args: &Args, words: &str) -> Result {
    if args.json { output::print_json(report) } else { output::print(&format!("{words}\n")) }
}
