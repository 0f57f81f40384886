//! Starts, resumes or aborts a move: shows the plan, asks, and says how it ended.

use std::sync::atomic::AtomicBool;
use std::sync::{Arc, Mutex};
use std::time::Instant;

use ringway::{Placement, Topology};
use ringway_backend::lock;
use ringway_reshard::{
    Activity, Checked, Error, Finished, Intent, Observer, Phase, Reshard, Stopped, Task,
};
use signal_hook::consts::{SIGINT, SIGTERM};

use super::{Args, Pool};
use crate::failure::{Failure, Result};
use crate::output::{self, counted};
use crate::servers::{MoveReport, Progress, warn_of_abandoning};

#[derive(Default, serde::Serialize)]
struct Report {
    #[serde(flatten)]
    plan: MoveReport,
    pause_ms: f64,
    /// `None` unless a move has ended, and some proxy has timed its clients.
    worst_wait_ms: Option<f64>,
    removable: Vec<String>,
    aborted: bool,
}

pub fn run(pool: &Pool, args: &Args) -> Result {
    let (intent, progress, is_interrupted) =
        (intent(args)?, Progress::new(), Arc::<AtomicBool>::default());
    let reshard = Reshard {
        registry: &*pool.registry,
        admin: &pool.admin,
        observer: observe(&progress),
        is_interrupted: Arc::clone(&is_interrupted),
    };
    let mut report = Report::default();
    report.plan.dry_run = args.flags.dry_run;
    let Some(mut checked) = progress.during(|| reshard.plan(&intent))? else {
        let words = if args.abort {
            "No move is under way, so there is nothing to abort."
        } else {
            "The pool has this topology already, so the move is complete."
        };
        return conclude(&report, args, words);
    };
    report.plan = show(&checked, args)?;

    let moving = report.plan.moving_keys;
    let (question, would) = match checked.task {
        Task::Move => (
            move_question(&checked, &intent, moving),
            format!("{} would move", counted(moving, "key")),
        ),
        Task::Abort => ("Delete the move's copies?".into(), "The copies would be deleted".into()),
        Task::Clean => (
            "Finish deleting the moved keys from their old owners?".into(),
            "The moved keys would be deleted from their old owners".into(),
        ),
    };
    if args.flags.dry_run {
        return conclude(&report, args, &format!("{would}. Nothing was changed."));
    }
    // Undoing a move, or finishing a committed one, risks nothing that was not agreed to.
    if checked.task == Task::Move || !args.nodes.abandon.is_empty() {
        args.flags.ask(&question)?;
    }

    stop_cleanly_on_signals(&is_interrupted);
    let start = Instant::now();
    let finished = progress.during(|| checked.run());
    report.plan.warn(checked.warnings());
    let Finished::Moved { outcome, pause_ms, worst_wait_ms } = finished? else {
        report.aborted = true;
        return conclude(
            &report,
            args,
            "Aborted. The copies are deleted, and the pool is as it was.",
        );
    };
    output::note(format!("it took {:.1} s", start.elapsed().as_secs_f64()));
    checked.plan().inspect(|plan| report.plan.recount(plan));
    report.plan.finish(&outcome);
    let mut words = format!(
        "Moved {}, with a pause of {pause_ms:.1} ms. {}.",
        counted(outcome.moved_keys, "key"),
        report.plan.verdict()
    );
    // It is 0 if no client sent a request.
    if let Some(wait) = worst_wait_ms.filter(|&wait| wait > 0.0) {
        words += &format!("\nThe longest that a client waited for a reply was {wait:.1} ms.");
    }
    if !checked.abandoned().is_empty() {
        words += &format!("\nThe keys of {} were given up.", checked.abandoned().join(" and "));
    }
    if !outcome.removable.is_empty() {
        let nodes = outcome.removable.join(", ");
        words += &format!("\nThe old servers of these nodes can be switched off: {nodes}.");
    }
    conclude(
        &Report { pause_ms, worst_wait_ms, removable: outcome.removable, ..report },
        args,
        &words,
    )
}

/// Names what is at stake besides the keys that move, of which there may be none.
fn move_question(checked: &Checked<'_>, intent: &Intent, moving: u64) -> String {
    let keys = counted(moving, "key");
    let readdressed = intent.new.iter().flat_map(Topology::nodes).filter_map(|node| {
        let (was, is) = (checked.serving.node(node.name())?.location()?, node.location()?);
        (was != is).then(|| format!("{} changes from {was} to {is}.\n", node.name()))
    });
    readdressed.collect::<String>()
        + &match checked.abandoned() {
            [] if moving == 0 => "No key has to move. Switch to the new topology?".into(),
            [] => format!("Move {keys} under traffic?"),
            lost => {
                format!("Give up the keys of {} for good, and move {keys}?", lost.join(" and "))
            }
        }
}

fn intent(args: &Args) -> Result<Intent> {
    let file = args.new.as_ref().map(|path| args.opener.open(path)).transpose()?;
    file.iter().try_for_each(|file| file.place().map(drop))?;
    Ok(Intent {
        new: file.map(|file| file.topology),
        aborts: args.abort,
        abandon: args.nodes.abandon.clone(),
        already_there: args.nodes.already_there(),
        forgets_copier: args.forget_copier,
        allows_parting: args.allow_parting,
        max_pause: args.max_pause,
        rate: args.flags.rate,
        byte_rate: args.flags.byte_rate,
        timeout: args.flags.timeout,
        awaits_registry: args.admin.is_none(),
        options: args.flags.options(),
    })
}

fn show(checked: &Checked<'_>, args: &Args) -> Result<MoveReport> {
    let mut report = match checked.plan() {
        Some(plan) => MoveReport::show(plan, checked.warnings(), args.flags.dry_run)?,
        None => MoveReport::default(),
    };
    (report.dry_run, report.resumed) = (args.flags.dry_run, checked.resumes);
    if !checked.abandoned().is_empty() {
        let serving =
            Placement::new(&checked.serving).map_err(|it| Failure::Failed(it.to_string()))?;
        report.abandoned_share = warn_of_abandoning(&serving, checked.abandoned());
    }
    Ok(report)
}

/// Draws the bar, and also says in a line each step and each wait, for those who read a log.
fn observe(progress: &Progress) -> Arc<Observer> {
    let (draw, progress) = (progress.reporter(), progress.clone());
    let said = Mutex::new((Activity::Checking, None));
    Observer::new(move |now| {
        let (step, waiting_for) = &mut *lock(&said);
        if std::mem::replace(step, now.step) != now.step {
            progress.note(super::status::words_for(now.step));
            *waiting_for = None;
        }
        if let Some(whom) = now.waiting_for.as_ref().filter(|_| now.waiting_for != *waiting_for) {
            progress.note(&format!("waiting: {whom}"));
            *waiting_for = Some(whom.clone());
        }
        draw(super::status::words_for(now.step), now.count());
    })
}

/// A second signal ends the process at once.
fn stop_cleanly_on_signals(is_interrupted: &Arc<AtomicBool>) {
    for signal in [SIGINT, SIGTERM] {
        signal_hook::flag::register_conditional_default(signal, Arc::clone(is_interrupted)).ok();
        signal_hook::flag::register(signal, Arc::clone(is_interrupted)).ok();
    }
}

impl From<Stopped> for Failure {
    fn from(Stopped { error, phase }: Stopped) -> Self {
        let is_parting = matches!(error, Error::Parting(_));
        let cause = Self::from(error);
        let cure = match phase {
            Some(Phase::Idle) => return Self::Failed(cause.to_string()),
            Some(Phase::Copying | Phase::Holding) if is_parting => {
                "The old owners still serve every key. Before a move to another topology, undo this one with --abort"
            }
            Some(Phase::Copying | Phase::Holding) => {
                "The old owners still serve every key. Run the same command again to go on, or add --abort to undo the move"
            }
            Some(Phase::Cleaning) => {
                "The move is committed, and the new owners serve the keys. Run the same command \
                 again to finish it"
            }
            Some(Phase::Aborting) | None => "Run the same command again to go on",
        };
        Self::Failed(format!("{cause}. {cure}"))
    }
}

fn conclude(report: &Report, args: &Args, words: &str) -> Result {
    if args.json { output::print_json(report) } else { output::print(&format!("{words}\n")) }
}
